"""The front door for MCP clients. Each is one root."""
