"""Implements tools: the wrapper for typed Python functions, and the built-in tools.

Read `function.py` first, because the built-in tools use it too. They are in `reading.py` (Read),
`searching.py` (Glob and Grep), `editing.py` (Write and Edit), `shell.py` (Bash) and `memory.py`.
`outputs.py` validates agents' structured results.

The docstrings of the functions `read`, `glob`, `grep`, `write`, `edit` and `bash` are the tool
descriptions that models read and that the log stores.
"""
