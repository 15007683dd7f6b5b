"""Turns the log into flat tables of events, agents, runs, calls, messages and decisions.

`adapters/exporters` writes these tables out. Read `rows.py` first for the tables' columns, and then
`agent_fold.py` for how events become rows. `fold.py` runs that fold over a whole log.
"""
