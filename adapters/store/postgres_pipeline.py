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

# libpq begins to send by itself at 8,192 bytes. The messages of a statement need at most 100
# bytes, apart from its text and its parameters.
_BYTES_SENT_WHOLE, _BYTES_OF_MESSAGES = 8_000, 100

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
        self._queued_bytes = 0
        # Whether a statement has changed anything since the transaction began.
        self.has_written = False

    def begin(self, statements: Sequence[Sql]) -> list[list[Any]]:
        """Runs the first statements of a transaction, and returns the rows of each."""
        self.has_written = False
        self.add(*statements)
        return self.answers()

    def add(self, *statements: Sql) -> None:
        """Queues statements. They are sent no later than when their answers are asked for."""
        for statement, parameters in statements:
            wanted = [PyFormat.BINARY if type(it) is list else PyFormat.AUTO for it in parameters]
            values = self._values.dump_sequence(parameters, wanted)
            name = self._prepare(statement, self._values.types or ())
            self._make_room(_BYTES_OF_MESSAGES + sum(len(each or b"") + 8 for each in values))
            self._libpq.send_query_prepared(name, values, self._values.formats, pq.Format.BINARY)
            self._owed.append(True)
            self._make_room(0)

    def add_inseparably(self, *statements: str) -> None:
        """Queues a few short statements that will be sent with one system call."""
        names = [self._prepare(statement, (), always=True) for statement in statements]
        self._make_room(_BYTES_OF_MESSAGES * len(statements))
        for name in names:
            self._libpq.send_query_prepared(name, (), (), pq.Format.BINARY)
            self._owed.append(True)

    def answers(self) -> list[list[Any]]:
        """Waits for the server, and returns the rows of each statement that was added."""
        self._sync()
        return [self._rows(result) for result in self._connection.wait(self._exchange())]

    def send_without_waiting(self, statement: str) -> None:
        """Sends a statement whose answer is read, and dropped, before the next answers."""
        self.add((statement, ()))
        self._sync()
        self._owed = deque([False] * len(self._owed))

    def leave(self) -> None:
        """Makes the connection ready for psycopg's own cursors."""
        if self._libpq.pipeline_status:
            self.answers()
            self._libpq.exit_pipeline_mode()

    def _make_room(self, size: int) -> None:
        """Counts the bytes of the next messages, after sending the queue if they would overfill it.

        libpq would otherwise send only whole blocks. If the client then froze, the server would be
        left in the middle of a statement, where its timer for idle transactions does not run.
        """
        if self._queued_bytes and self._queued_bytes + size > _BYTES_SENT_WHOLE:
            self._sync()
            self._connection.wait(self._flush())
        self._queued_bytes += size

    def _prepare(self, statement: str, types: tuple[int, ...], *, always: bool = False) -> bytes:
        """Returns the statement's name on the server, which is empty if it is not to be kept."""
        if not self._libpq.pipeline_status:
            self._libpq.enter_pipeline_mode()
        if (name := self._prepared.get((statement, types))) is None:
            name = b""
            if always or len(self._prepared) < STATEMENTS_PREPARED:
                name = self._prepared[statement, types] = b"retinue_%d" % len(self._prepared)
            self._make_room(_BYTES_OF_MESSAGES + 2 * len(statement))
            self._libpq.send_prepare(
                name, _numbered(statement) if types else statement.encode(), types
            )
            self._owed.append(False)
        return name

    def _sync(self) -> None:
        """Sends the queue, and the mark at which the server starts its timer for idle clients."""
        if self._queued_bytes:
            self._libpq.pipeline_sync()
            self._owed.append(False)
            self._queued_bytes = 0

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
