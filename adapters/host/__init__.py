"""Manages what agents own on this machine: processes, git worktrees and MCP clients.

Read `local.py` first. It implements the engine's `Host` port by calling the other modules:

- `processes.py` starts programs, and explains why no process outlives its agent.
- `worktrees.py` creates and removes git worktrees.
- `mcp.py` connects to MCP servers.
- `hooks.py` runs hooks.
"""
