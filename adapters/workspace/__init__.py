"""Works out which files and commands a tool call acts on, and confines file tools to a workspace.

Read `file_access.py` first for files: it checks every path that a model gives. For permission
rules, start at `call_subjects.py`, which finds the paths and commands that the rules are matched
against.
"""
