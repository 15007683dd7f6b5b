"""Sends several statements to PostgreSQL in one round trip.

This uses libpq's pipeline mode directly, to control where a client that freezes can leave the
server. psycopg's own pipeline flushes the socket after each statement, so a client could freeze
between a statement that takes a lock and the `COMMIT` that releases the lock.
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
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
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
        """Sends statements, and does not wait for their answers."""
        for statement, parameters in statements:
            self._queue(statement, parameters)
            if parameters:  # libpq may send a part of a large statement before the next is queued.
                self._sync()
        if not statements[-1][1]:
            self._sync()

    def add_inseparably(self, *statements: str) -> None:
        """Sends a few short statements with one system call, after all that came before."""
        names = [self._prepare(statement, ()) for statement in statements]
        self._connection.wait(self._flush())
        for name in names:
            self._libpq.send_query_prepared(name, (), (), pq.Format.BINARY)
            self._owed.append(True)
        self._sync()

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
        formats = self._values.formats
        name = self._prepare(statement, self._values.types or (), always=False)
        self._libpq.send_query_prepared(name, values, formats, pq.Format.BINARY)
        self._owed.append(True)

    def _prepare(self, statement: str, types: tuple[int, ...], *, always: bool = True) -> bytes:
        """Returns the statement's name on the server, which is empty if it is not to be kept."""
        if not self._libpq.pipeline_status:
            self._libpq.enter_pipeline_mode()
        if (name := self._prepared.get((statement, types))) is None:
            name = b""
            if always or len(self._prepared) < STATEMENTS_PREPARED:
                name = self._prepared[statement, types] = b"retinue_%d" % len(self._prepared)
            self._libpq.send_prepare(
                name, _numbered(statement) if types else statement.encode(), types
            )
            self._owed.append(False)
            self._sync()
        return name

    def _sync(self) -> None:
        """Sends the mark at which the server starts the timer that disconnects a frozen client."""
        self._libpq.pipeline_sync()
        self._owed.append(False)

    def _flush(self) -> Generator[Wait, Any, None]:
        while self._libpq.flush():
            if (yield Wait.RW):
                self._libpq.consume_input()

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
