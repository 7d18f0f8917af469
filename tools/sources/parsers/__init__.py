"""Turn each service's own JSON into records. A live source and an exported file share these."""
