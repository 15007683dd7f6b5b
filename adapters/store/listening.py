"""Hearing of other engines' commits to PostgreSQL, on a connection that does nothing else."""

import select
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

CHANNEL = "retinue"
# A notification can be missed, and a connection pooler may pass on none at all.
POLL_SECONDS = 0.5


class Listener:
    """The database's `Changes`. Each notification holds a schema and its log's last position."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], schema: str) -> None:
        self._connect, self._schema = connect, schema
        self._connection: psycopg.Connection[Any] | None = None

    def wait(self, unless: int) -> int | None:
        try:
            if self._connection is None:
                self._connection = self._connect()
                self._connection.execute(f"LISTEN {CHANNEL}")
                return None
            _wait_until_readable(unless, self._connection.fileno())
            payloads = (
                each.payload.rpartition(" ") for each in self._connection.notifies(timeout=0)
            )
            positions = [
                at for schema, _, at in payloads if schema == self._schema and at.isdecimal()
            ]
        except psycopg.Error:
            self.close()
            _wait_until_readable(unless)
            return None
        return max(map(int, positions), default=None)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(psycopg.Error):
                connection.close()


def _wait_until_readable(*descriptors: int) -> None:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    poll.poll(POLL_SECONDS * 1000)
