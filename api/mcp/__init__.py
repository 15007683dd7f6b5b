"""The MCP server, through which an MCP client delegates to Retinue's agents.

Each client acts as one root. All the code is in `server.py`.
"""
