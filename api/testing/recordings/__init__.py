"""Turns a recorded tree into a test.

A test of a recording is a branch of the tree from its first commit (see `retinue.branching`). The
branch gives the recorded inputs again, keeps the recorded order, and takes each model response and
tool result from the record. The one difference is that calls of the tools under test run again.

`stand_ins.py` has the model and the tools that answer once a crash has made an agent leave the
record. `differences.py` compares today's code with the record. Start with `recording.py`.
"""
