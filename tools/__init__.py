"""The evidence sources, the MCP servers over them, and the vetted actions."""
