"""Scenarios: YAML files that each script one tree of agents and state the expected outcome.

Read `format.py` first, which defines the file. `player.py` acts out a scenario on the real engine,
with `scripted_operator.py` for its actions. `expectations.py` checks the outcome, and `runner.py`
does both for `retinue scenario`. The folder `library` holds the scenarios that ship with Retinue.
The `simulator` package runs scenarios, and users' own programs, with crashes.
"""
