"""Defines `retinue.branch`. `engine/branches` explains how a branch runs.

`source.py` reads the tree that is branched, `plan.py` works out the branch from the arguments, and
`run.py` runs the branch on an engine.
"""
