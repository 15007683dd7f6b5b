"""Decisions about a model's tool calls: whether a call may start, and what Retinue's own tools do.

`permissions` is the gate that every call passes. `dispatch` runs the tools of `agent_tools` and
`team_tools`, which are decisions. All other tools are effects, which the engine runs.
"""
