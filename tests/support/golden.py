"""Saves, loads and audits the golden stores, which are kept as text in tests/golden.

The text loads into either SQLite or PostgreSQL. `OPTIONS` holds the model and the tool that a test
needs to continue a golden store's agents.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

import retinue
from retinue.testing import ScriptedModel, call
from support.stores import on_postgres, sql

GOLDEN = Path(__file__).parents[1] / "golden"
# These are the names of the log's table and of its position column. True stands for PostgreSQL.
LOGS = {False: ("stored_events", "rowid"), True: ("retinue_events", "notification_id")}


@retinue.tool(effect="write", needs_approval=True)
def refund(ctx: retinue.Context) -> str:
    return f"Paid {ctx.metadata['customer']}."


def respond(request):
    if request.label == "asking" and request.step == 0:
        return call("refund")
    return f"{len(request.messages)} messages, the last: {request.messages[-1].text[:20]}"


OPTIONS = {"model": ScriptedModel(respond), "tools": [refund], "approver": "defer"}


def load(folder, store):
    """Creates the tables in an empty store, and inserts the rows that are saved in the folder."""
    postgres = on_postgres(store)
    log, position = LOGS[postgres]
    with closing(psycopg.connect(store) if postgres else sqlite3.connect(store)) as connection:
        run = connection.execute if postgres else connection.executescript
        run((folder / ("postgres.sql" if postgres else "sqlite.sql")).read_text())
        for line in (folder / "rows.jsonl").read_text().splitlines():
            table, row = json.loads(line)
            row |= {"state": row["state"].encode()} if "state" in row else {}
            columns = ", ".join(position if name == "rowid" else name for name in row)
            places = ", ".join(["%s" if postgres else "?"] * len(row))
            into = log if table == "stored_events" else table
            if not (postgres and table == "retinue_scrubbing"):
                connection.execute(
                    f"INSERT INTO {into} ({columns}) VALUES ({places})", [*row.values()]
                )
        connection.commit()


def dump(path, folder):
    """Saves a SQLite store's schema and rows in the folder. Each `state` is JSON, saved as text."""
    schema = sql(path, "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'")
    (folder / "sqlite.sql").write_text("".join(f"{statement};\n" for *_, statement in schema))
    with closing(sqlite3.connect(path)) as connection, (folder / "rows.jsonl").open("w") as file:
        connection.row_factory = sqlite3.Row
        for table in (name for kind, name, _ in schema if kind == "table"):
            for row in map(dict, connection.execute(f"SELECT * FROM {table}")):
                row |= {"state": row["state"].decode()} if "state" in row else {}
                print(json.dumps([table, row]), file=file)


def restore(name, store):
    """Loads a golden store, and returns what was recorded about it when it was written."""
    load(GOLDEN / name, store)
    return json.loads((GOLDEN / name / "expected.json").read_text())


def _requests_that_differ(reader):
    """Returns the model requests that cannot be rebuilt from the log as they were recorded."""
    made = [each for each in reader.events(type="model.requested") if each.cause != "import"]
    made = [(each.stream, each.data["step"], each.data["attempt"]) for each in made if each.data]
    assert made
    return [request for request in made if not reader.request(*request).ok]


def assert_it_passes_every_audit(store, digest):
    with retinue.read(store) as reader:
        assert reader.verify(digest).problems == ()
        replayed = reader.replay()
        assert (replayed.divergence, replayed.ok) == (None, True)
        assert _requests_that_differ(reader) == []
