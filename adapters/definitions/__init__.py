"""Reads agent definitions from Markdown and TOML files, including Claude Code's and Codex's.

Start with `sources.py`, which finds the files, and then `fields.py`, which turns one file's fields
into a `Definition`. The parsing is lenient, with one exception: a mistake that could drop a
restriction rejects the file, because the agent would get more authority than its author intended.
"""
