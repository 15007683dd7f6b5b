"""The audit commands, which use the log to show afterwards what happened.

`verify.py` checks that the log is intact, and is the file to read first. `request.py` rebuilds what
a model was sent, `explain.py` explains an agent's permissions, `cite.py` lists the evidence behind
an answer, and `what_if.py` tries another policy on the recorded tool calls. `diff.py`
compares two trees.
"""
