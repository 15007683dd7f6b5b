"""Readers for the logs of other harnesses: Claude Code, Codex and DeepSeek Harness.

Each reader makes two passes. The first pass scans every file, to find the agents and link children
to their parents, and gives a `ForeignLog` for each agent. The second pass translates one agent's
records into the items of `domain.events.imported_items`, which `engine.importing` turns into
events. Between the passes, `copies.py` decides which agent counts each response that is in more
than one file. Read `finding.py` first.
"""
