"""Runs the workload as raw `sqlite3` inserts with no engine, to show an upper bound on speed.

A child costs four commits of one row each, and children that run together share their commits.
"""

import sqlite3
from contextlib import closing
from time import perf_counter

import workload

STEPS = (workload.query, workload.look_up, workload.answer)
SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE steps (child INTEGER, step INTEGER, text TEXT, PRIMARY KEY (child, step));
"""


def measure(store: str, children: int, concurrency: int) -> float:
    with closing(sqlite3.connect(store)) as connection:
        connection.executescript(SET_UP)

        def commit(step: int, texts: dict[int, str]) -> None:
            rows = [(child, step, text) for child, text in texts.items()]
            with connection:
                connection.executemany("INSERT INTO steps VALUES (?, ?, ?)", rows)

        started = perf_counter()
        for first in range(0, children, concurrency):
            together = range(first, min(first + concurrency, children))
            texts = {child: workload.prompt(child) for child in together}
            commit(0, texts)
            for step, function in enumerate(STEPS, 1):
                texts = {child: function(text) for child, text in texts.items()}
                commit(step, texts)
        seconds = perf_counter() - started

        last = "SELECT text FROM steps WHERE step = ? ORDER BY child"
        workload.check((text for (text,) in connection.execute(last, [len(STEPS)])), children)
    return seconds
