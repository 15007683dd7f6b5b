"""Keeps each tree's output tokens in a table, live, under eventsourcing's ProjectionRunner.

    python projection.py postgresql://retinue@db/agents

It can be killed and run again, because each position is stored with the change that it made.
"""

import sys

from eventsourcing.application import Application
from eventsourcing.postgres import PostgresTrackingRecorder
from eventsourcing.projection import Projection, ProjectionRunner
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL

import retinue

CHECK_SECONDS = 1


class Retinue(Application):
    """The library finds the table of events by this class's name."""

    def construct_mapper(self):
        return retinue.EventMapper()


class TokenTable(PostgresTrackingRecorder):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.sql_create_statements.append(
            SQL("CREATE TABLE IF NOT EXISTS tokens (root text PRIMARY KEY, output bigint)")
        )

    def add(self, root, tokens, tracking):
        with self.datastore.transaction(commit=True) as cursor:
            self._insert_tracking(cursor, tracking)
            cursor.execute(
                "INSERT INTO tokens VALUES (%s, %s)"
                " ON CONFLICT (root) DO UPDATE SET output = tokens.output + excluded.output",
                (root, tokens),
            )


class Tokens(Projection):
    topics = ("model.responded",)

    def process_event(self, event, tracking):
        erased = event.data is None
        self.view.add(event.root, 0 if erased else event.data["usage"]["output_tokens"], tracking)


def runner(url):
    """The table of tokens goes in the store's database here, and could go in any other."""
    connection = {"password": "", "port": "5432"} | conninfo_to_dict(url)
    env = {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "RETINUE_ORIGINATOR_ID_TYPE": "text",
        "RETINUE_CREATE_TABLE": "no",
        **{f"POSTGRES_{name.upper()}": value for name, value in connection.items()},
    }
    return ProjectionRunner(
        application_class=Retinue, projection_class=Tokens, view_class=TokenTable, env=env
    )


def main(url):
    with runner(url) as running:
        while True:
            running.run_forever(timeout=CHECK_SECONDS)
            # The library reads the log before it listens, so it can miss a commit as it starts.
            with running.app.recorder.datastore.transaction(commit=True) as cursor:
                cursor.execute("NOTIFY retinue_events")


if __name__ == "__main__":
    main(sys.argv[1])
