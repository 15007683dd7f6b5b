"""What agents own on this machine: processes, worktrees and MCP clients."""
