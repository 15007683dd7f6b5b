"""Stores the event log and its projections in SQLite or PostgreSQL.

Start with `sql.py`, which implements the engine's `Store` and explains its locks.
`database.py` defines what the store needs from a database, and `sqlite.py` and `postgres.py`
provide that. `leases.py` explains how engines know which other engines are alive, and
`copying.py` explains how a store moves to another database.
"""
