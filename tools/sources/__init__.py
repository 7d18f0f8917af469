"""Where evidence comes from. A source overrides the methods of `base.Source` that it can answer."""
