"""Keeps a live table of each tree's output tokens, using eventsourcing's ProjectionRunner.

    python projection.py postgresql://retinue@db/agents

You can kill this program and run it again. It stores each event's position in the same transaction
as the change that the event caused, so no event is missed or counted twice.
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
    """Retinue's log. The eventsourcing library finds the table of events by this class's name."""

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
    """This example puts the table of tokens in the store's database. Any other would also work."""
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
            # The library reads the log before it listens for notifications, so it can miss a commit
            # that is made while it starts. This notification makes it read the log again.
            with running.app.recorder.datastore.transaction(commit=True) as cursor:
                cursor.execute("NOTIFY retinue_events")


if __name__ == "__main__":
    main(sys.argv[1])
