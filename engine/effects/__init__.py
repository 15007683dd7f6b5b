"""Effects: the work outside the log that agents need, such as model calls and tool calls.

An effect starts only after its intent is committed, and ends by giving the writer a command that
records its outcome. `runner` starts and cancels effects, and `base` defines their interface.
"""
