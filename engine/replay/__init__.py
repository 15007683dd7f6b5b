"""Replays a log through the current decisions, to show that they give the same events.

`replayer` explains the method. A new command needs a case in `recorded_commands`.
"""
