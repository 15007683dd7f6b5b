"""Read models (projections): everything that Retinue computes from the event log.

Each projection is a fold, which applies events one at a time to some state. The log is the only
source of truth, so every projection can be dropped and rebuilt. Three projections are stored:

- the directory, a table with one entry for each agent (`directory/`);
- the bookmarks, an index from a lookup key to an event (`Bookmark` in `tables.py`);
- the snapshots, which save the state of agents that have many events (`resume.py`).

The other projections are computed on demand: `conversation/` for models, `views/` for people and
programs, `analytics/` for exports, and `audit/` for checking what happened. Read `tables.py` first,
and then `resume.py`.
"""
