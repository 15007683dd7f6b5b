"""Sends several statements to PostgreSQL in one round trip.

This uses libpq's pipeline mode directly. psycopg's own pipeline flushes the socket after each
statement, so a client could freeze between a statement that takes a lock and the `COMMIT` that
releases the lock. Here the two leave the client together.
"""

from collections import deque
from collections.abc import Generator, Sequence
from itertools import count
from typing import Any, TypeAlias

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait

from .database import Sql

# The server keeps the plans of this many statements. Any further statement is planned each time.
STATEMENTS_PREPARED = 200

_Exchange: TypeAlias = Generator[Wait, Any, list[PGresult]]


class Pipeline:
    """One connection's statements, with `?` for each parameter.

    After an error, the connection must be closed.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._values = Transformer(connection)
        self._prepared: dict[tuple[str, tuple[int, ...] | None], bytes] = {}
        # For each answer that the server still owes, whether the caller wants that answer.
        self._owed: deque[bool] = deque()
        # Whether a statement has changed anything since the transaction began.
        self.has_written = False

    def begin(self, statements: Sequence[Sql]) -> list[list[Any]]:
        """Runs the first statements of a transaction, and returns the rows of each."""
        self.has_written = False
        self.add(*statements)
        return self.answers()

    def add(self, *statements: Sql) -> None:
        """Queues statements whose last bytes are sent together."""
        if not self._libpq.pipeline_status:
            self._libpq.enter_pipeline_mode()
        for statement, parameters in statements:
            self._queue(statement, parameters)
        # At this mark, the server starts the timer that disconnects a frozen client.
        self._libpq.pipeline_sync()
        self._owed.append(False)

    def answers(self) -> list[list[Any]]:
        """Waits for the server, and returns the rows of each statement that was added."""
        return [self._rows(result) for result in self._connection.wait(self._exchange())]

    def send_without_waiting(self, statement: str) -> None:
        """Sends a statement whose answer is read, and dropped, before the next answers."""
        self.add((statement, ()))
        self._owed = deque([False] * len(self._owed))

    def leave(self) -> None:
        """Makes the connection ready for psycopg's own cursors."""
        if self._libpq.pipeline_status:
            self.answers()
            self._libpq.exit_pipeline_mode()

    def _queue(self, statement: str, parameters: Sequence[Any]) -> None:
        wanted = [PyFormat.BINARY if type(each) is list else PyFormat.AUTO for each in parameters]
        values = self._values.dump_sequence(parameters, wanted)
        types, formats, libpq = self._values.types, self._values.formats, self._libpq
        if (name := self._prepared.get((statement, types))) is None:
            name = b""
            if len(self._prepared) < STATEMENTS_PREPARED:
                name = self._prepared[statement, types] = b"retinue_%d" % len(self._prepared)
            libpq.send_prepare(name, _numbered(statement) if values else statement.encode(), types)
            self._owed.append(False)
        libpq.send_query_prepared(name, values, formats, pq.Format.BINARY)
        self._owed.append(True)

    def _exchange(self) -> _Exchange:
        """Sends what is queued and reads what is owed, as a generator for psycopg's `wait`."""
        libpq, results = self._libpq, []
        while self._owed:
            is_sent = libpq.flush() == 0
            if libpq.is_busy():
                if (yield Wait.R if is_sent else Wait.RW):
                    libpq.consume_input()
            elif (result := libpq.get_result()) is not None:  # None ends each statement's results.
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    raise error_from_result(result)
                if self._owed.popleft():
                    results.append(result)
        return results

    def _rows(self, result: PGresult) -> list[Any]:
        if not (result.command_status or b"").startswith((b"SELECT", b"BEGIN")):
            self.has_written = True
        if not (result.ntuples and result.nfields):
            return []
        self._values.set_pgresult(result)
        return self._values.load_rows(0, result.ntuples, tuple)


def _numbered(statement: str) -> bytes:
    """The statement with PostgreSQL's own marks for parameters: $1, $2 and so on."""
    first, *parts = statement.split("?")
    return "".join((first, *map("${}{}".format, count(1), parts))).encode()
