"""The TUI: it draws the core's events and passes on a person's decisions."""
