"""Runs outside agents as children, with one adapter for each protocol.

Read `connect.py` first: it chooses the adapter. The adapters are `acp.py`, `claude_code.py`,
`codex.py` and `deepseek.py`. They share `program.py` (the agent's process), `rpc.py` (JSON-RPC) and
`questions.py` (requests for permission).
"""
