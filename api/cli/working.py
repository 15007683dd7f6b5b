"""The command that serves remote runs."""

import asyncio
from contextlib import suppress
from typing import Annotated

import typer

from ..adapters.store.presence import LEASE_SECONDS
from ..worker import CONCURRENCY, Orders, log_as_json, work
from .engines import App
from .permissions import ConfigFile
from .shared import Store, locate, on_signals


def worker(
    app: App = None,
    config: ConfigFile = None,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="Model and tool calls at once.")
    ] = CONCURRENCY,
    lease: Annotated[
        float,
        typer.Option(min=1, max=3600, metavar="SECONDS", help="Until others take it for dead."),
    ] = LEASE_SECONDS,
    store: Store = None,
) -> None:
    """Serve remote runs until SIGTERM or Ctrl-C. It logs JSON lines on stderr."""
    orders = Orders(locate(store), app, str(config) if config else None, concurrency, lease)
    log_as_json()
    with suppress(asyncio.CancelledError):
        on_signals(work(orders))
