"""Helpers for testing exports: a sample store, ways to run an export, and a trace receiver.

The sample store has rows for every exported table but `waits` and `archived`.
"""

import asyncio
import os
import signal
import sys
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import retinue
from retinue import Usage
from retinue.adapters.exporters import folder
from retinue.adapters.store.opening import open_store
from retinue.cli import main
from retinue.projections.analytics import fold
from retinue.projections.analytics.rows import TABLES
from retinue.testing import ModelFailure, Reply, call
from support.script import Gate, Script, foreground

PHRASE = "marzipan"
# This text has an escape sequence, a terminal library's markup and the end of an SQL string.
ODD_TEXT = "\x1b[2J[bold]x'); DROP TABLE runs; --é"


@retinue.tool(effect="read", needs_approval=True)
async def weigh(what: str) -> str:
    """Weigh something."""
    return f"2 kg of {what}"


async def _refuse(approval):
    return False


def _priced(said):
    return Reply(said, usage=Usage(100, 20, 10, 7, 0.25))


@asynccontextmanager
async def bakery(store):
    """Writes the sample tree to the store, and pauses the tree for the length of the block.

    During the block, the lead waits for the buyer, the buyer for the scout, and the scout for its
    model. All three finish when the block ends.
    """
    gate = Gate(f"Found {PHRASE}.")
    model = Script(
        lead=[
            _priced([foreground(f"broken {PHRASE}"), call("weigh", what=PHRASE)]),
            _priced(foreground("buyer", f"Buy {PHRASE}.")),
            _priced(ODD_TEXT),
        ],
        buyer=[_priced(foreground("scout")), _priced(f"Bought {PHRASE}.")],
        scout=[gate],
        **{f"broken {PHRASE}": [Reply(failure=ModelFailure("permanent", f"no {PHRASE}"))]},
    )
    async with retinue.open(store, model=model, tools=[weigh], approver=_refuse) as engine:
        running = asyncio.ensure_future((await engine.root("lead")).run(f"Get {PHRASE}."))
        await gate.reached.wait()
        yield
        gate.open()
        await running


async def baked(store):
    """Writes the finished sample tree to the store, and returns the store."""
    async with bakery(store):
        return store


def export(store, target, form=folder.JSON_LINES, text=True):
    with closing(open_store(store, "read")) as opened, opened.reading():
        return folder.export_tables(opened, (), target, form, dict.fromkeys(TABLES, text))


def killed_at(sync, *arguments):
    """Runs the command with small part files, and kills the process at its `sync`-th fsync."""
    syncs = count(1)
    os.fsync = lambda _: next(syncs) == sync and os.kill(os.getpid(), signal.SIGKILL)
    folder.PART_BYTES, fold.EVENTS_AT_A_TIME = 1, 10
    sys.argv = ["retinue", *arguments]
    main()


def without(package, *arguments):
    """Runs the command as if the package were not installed."""
    for name in [name for name in sys.modules if name.startswith(f"{package}.")]:
        del sys.modules[name]
    sys.modules[package] = None
    sys.argv = ["retinue", *arguments]
    main()


class Receiver(HTTPServer):
    """An OTLP/HTTP server on loopback that collects the spans that it accepts.

    It first replies with the `answers`, each a status and a body, and then accepts every request.
    """

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests, self.spans = list(answers), [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """Handles one request to a `Receiver`."""

    def do_POST(self):
        body, receiver = self.rfile.read(int(self.headers["content-length"])), self.server
        receiver.requests.append((self.path, self.headers))
        status, answer = receiver.answers.pop(0) if receiver.answers else (200, b"")
        if status == 200:
            [service] = ExportTraceServiceRequest.FromString(body).resource_spans
            receiver.spans += service.scope_spans[0].spans
        self.send_response(status)
        self.send_header("retry-after", "0")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@contextmanager
def queried(store, contents=None, *, cached=True, watcher=None):
    """Provides a function that runs a query over the store's tables, and returns the rows."""
    # Imported here, so that `without` can hide DuckDB from the command.
    from retinue.adapters.exporters.queries import Watcher, database

    with database() as opened, closing(open_store(store, "read")) as source:
        wanted = contents or dict.fromkeys(TABLES, True)
        opened.load(source, wanted, watcher or Watcher(), cached=cached)
        yield lambda query: list(opened.ask(query).rows)


def killed_in_the_cache(batches, *arguments):
    """Runs the command with small batches, and kills it inside a transaction on the cache."""
    begun, long_folds = count(), fold.Tabulation.long_folds

    def dying(self):
        if next(begun) == batches:
            os.kill(os.getpid(), signal.SIGKILL)
        return long_folds(self)

    from retinue.adapters.exporters import cache

    cache.BATCH_BYTES, fold.EVENTS_AT_A_TIME, fold.Tabulation.long_folds = 1, 10, dying
    sys.argv = ["retinue", *arguments]
    main()
