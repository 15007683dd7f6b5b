"""Helpers that inspect a store, or tamper with it, without going through an engine."""

import hashlib
import json
import sqlite3
from contextlib import closing, suppress

import psycopg

import retinue
from retinue.adapters.store.opening import open_store
from retinue.projections.directory.fold import Directory
from retinue.projections.rebuild import rebuild
from retinue.projections.tables import Selection


def events(store, type=None, agent=None):
    with retinue.read(store) as reader:
        return list(reader.events(type=type, agent=agent))


def agents(store):
    with retinue.read(store) as reader:
        return {row.label: row for row in reader.agents()}


def on_postgres(store):
    return store.startswith("postgresql://")


def sql(store, statement, *parameters):
    """Runs one SQL statement, in which `{log}` stands for the table of events."""
    if on_postgres(store):
        with psycopg.connect(store, autocommit=True) as connection:
            statement = statement.format(log="retinue_events").replace("?", "%s")
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(store, isolation_level=None)) as connection:
        return connection.execute(statement.format(log="stored_events"), parameters).fetchall()


def unguard(store):
    """Drops the triggers that keep the log append-only."""
    if on_postgres(store):
        for trigger in ("append_only", "no_update"):
            sql(store, f"DROP TRIGGER IF EXISTS retinue_{trigger} ON {{log}}")
        return
    for action in ("update", "delete", "replace"):
        sql(store, f"DROP TRIGGER IF EXISTS retinue_no_{action}")


def edit(store, stream, version, old, new):
    """Replaces bytes in a stored event, and leaves the hashes as they are."""
    unguard(store)
    where = "WHERE originator_id = ? AND originator_version = ?"
    [(state,)] = sql(store, f"SELECT state FROM {{log}} {where}", stream, version)
    assert old in state
    sql(store, f"UPDATE {{log}} SET state = ? {where}", state.replace(old, new), stream, version)


def rebuild_store(store):
    with closing(open_store(store, "write")) as opened, opened.writing():
        return rebuild(opened)


def rehash(store, stream, after=None):
    """Hides an edit, by recomputing the stream's hashes and rebuilding the projections.

    If an event is given as `after`, only the later events are hashed again.
    """
    previous = after.hash if after else ""
    query = "SELECT originator_version, topic, state FROM {log} WHERE originator_id = ? ORDER BY 1"
    for version, topic, state in sql(store, query, stream)[after.version if after else 0 :]:
        envelope, body = state[: state.index(b',"hash":')], state[state.index(b'"data":') + 7 : -1]
        lines = [
            previous,
            stream,
            str(version),
            topic,
            envelope.decode(),
            hashlib.sha256(body).hexdigest(),
        ]
        previous = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        edit(store, stream, version, json.loads(state)["hash"].encode(), previous.encode())
    rebuild_store(store)


class _RolledBack(Exception):
    """Raised to roll a transaction back."""


def assert_projections_equal_a_refold(store):
    """Asserts that rebuilding the projections changes nothing. The rebuild is rolled back."""

    def projected():
        index_rows = opened.database.execute(
            "SELECT * FROM retinue_bookmarks ORDER BY stream, name"
        )
        entries = list(Directory(opened).select(Selection()))
        return entries, opened.entries(Selection(limit=10**6)), index_rows

    with closing(open_store(store, "write")) as opened, suppress(_RolledBack), opened.writing():
        before = projected()
        assert rebuild(opened).damaged == ()
        assert projected() == before
        raise _RolledBack
