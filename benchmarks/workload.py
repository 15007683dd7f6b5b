"""Defines the workload that every benchmarked system runs.

A parent delegates to its children. Each child makes a model step, one tool call and a second model
step. The model and the tool answer immediately, and every step is synced to disk.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from functools import wraps
from hashlib import shake_128

CHILDREN = 500
SCALE = 10  # Retinue is also measured with this many times as many children.
CONCURRENCIES = (1, 50)
ROUND_TRIPS_MS = (0, 5, 20)
# In the case with jitter, each model step takes between 0 and this many milliseconds.
JITTER_MS = 10

# These add up to 1,100 bytes of text for each child.
PROMPT_BYTES = 200
QUERY_BYTES = 100
TOOL_RESULT_BYTES = 500
ANSWER_BYTES = 300


def prompt(child: int) -> str:
    return _text(str(child), PROMPT_BYTES)


def query(prompt: str) -> str:
    """Performs the first model step, and returns the argument of the tool call."""
    return _text(prompt, QUERY_BYTES)


def look_up(query: str) -> str:
    """Performs the tool call, and returns its result."""
    return _text(query, TOOL_RESULT_BYTES)


def answer(tool_result: str) -> str:
    """Performs the second model step, and returns the child's answer."""
    return _text(tool_result, ANSWER_BYTES)


def latency(heard: str) -> float:
    """Returns the seconds that a model step takes with jitter, the same in every system."""
    return int(heard[:4], 16) / 0xFFFF * JITTER_MS / 1000


def jitters() -> bool:
    return os.environ.get("JITTER") == "1"


def as_model(step: Callable[[str], str]) -> Callable[[str], str]:
    """Adds the jitter, if it is on, to a model step, for systems that run steps in threads."""

    @wraps(step)
    def slowly(heard: str) -> str:
        time.sleep(latency(heard))
        return step(heard)

    return slowly if jitters() else step


def check(answers: Iterable[str], children: int) -> None:
    """Checks the answers, which must be given in the order of the children.

    Each answer depends on all three of its child's steps, so a skipped step is detected.
    """
    if list(answers) != [answer(look_up(query(prompt(child)))) for child in range(children)]:
        raise AssertionError("a child's answer is missing or wrong")


def check_synced(connection: sqlite3.Connection) -> None:
    """Checks that this connection syncs every commit to disk.

    Some builds of SQLite default to a `synchronous` setting below FULL in WAL mode.
    """
    connection.execute("SELECT * FROM sqlite_master").fetchall()
    if connection.execute("PRAGMA synchronous").fetchone()[0] < 2:
        raise AssertionError("this SQLite does not sync every commit")


def on_postgres(store: str) -> bool:
    return store.startswith("postgresql://")


def _text(seed: str, size: int) -> str:
    return shake_128(seed.encode()).hexdigest(size // 2)
