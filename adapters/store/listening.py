"""Listens for PostgreSQL's notifications that an engine has committed events."""

import select
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg

CHANNEL = "retinue"
# The longest wait before the caller queries the log itself. Polling is still needed, because a
# notification can be missed, and a connection pooler may forward no notifications at all.
POLL_SECONDS = 0.5


class Listener:
    """The `Changes` of a PostgreSQL store, on a connection that is used only for listening.

    Each notification holds the name of a schema and the last position of the log in that schema.
    Notifications about other schemas are ignored. After an error, the next `wait` reconnects.
    """

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], schema: str) -> None:
        self._connect, self._schema = connect, schema
        self._connection: psycopg.Connection[Any] | None = None
        self._heard_at = 0.0

    def wait(self, unless: int, *, seconds_apart: float) -> int | None:
        try:
            if self._connection is None:
                self._connection = self._connect()
                self._connection.execute(f"LISTEN {CHANNEL}")
                return None
            if (pause := self._heard_at + seconds_apart - time.monotonic()) > 0:
                _wait_until_readable(unless, seconds=pause)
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
        if positions:
            self._heard_at = time.monotonic()
        return max(map(int, positions), default=None)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with suppress(psycopg.Error):
                connection.close()


def _wait_until_readable(*descriptors: int, seconds: float = POLL_SECONDS) -> None:
    """Waits until one of the file descriptors is readable, for at most this long."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    poll.poll(seconds * 1000)
