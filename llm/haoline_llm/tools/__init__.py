"""Read-only tools over the jobs, for the assistant and for the MCP server."""
