"""The files that the demo copies into its folder."""
