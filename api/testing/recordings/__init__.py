"""Turns a recorded tree into a test.

A test of a recording is a branch of the tree from its first commit (see `retinue.branching`). The
branch gives the recorded inputs again, keeps the recorded order, and takes each model response and
tool result from the record. The one difference is that calls of the tools under test run again.

`answers.py` has what answers once a crash has made an agent leave the record, and `stand_ins.py`
runs the tools under test. `differences.py` compares today's code with the record. Start with
`recording.py`.
"""
