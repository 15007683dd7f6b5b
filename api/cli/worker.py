"""The `worker` command, which runs children whose placement is `remote`."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from ..adapters.placement import cluster
from ..adapters.store.leases import LEASE_SECONDS
from ..adapters.store.opening import open_store
from ..bootstrap.worker import CONCURRENCY, WorkerSettings, log_as_json, work, work_as_replica
from ..domain.errors import InvalidInput
from .engines import AppOption
from .policies import ConfigFile
from .shared import AlwaysJson, StoreOption, locate, on_signals


def worker(
    app: AppOption = None,
    config: ConfigFile = None,
    concurrency: Annotated[
        int,
        typer.Option(
            min=1,
            metavar="N",
            help="Limit how many model calls and tool calls the worker makes at the same time.",
        ),
    ] = CONCURRENCY,
    lease: Annotated[
        float,
        typer.Option(
            min=1,
            max=3600,
            metavar="SECONDS",
            help="If this worker does not renew its lease for this many seconds, other engines"
            " treat it as dead and can take over its runs.",
        ),
    ] = LEASE_SECONDS,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Run the workers on the Ray cluster at this address. Pass `auto` to let Ray"
            " find a running cluster.",
        ),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Run this many workers on the Ray cluster.  [default: 1]"
        ),
    ] = None,
    store: StoreOption = None,
    as_json: AlwaysJson = False,
) -> None:
    """Run the children whose placement is remote.

    The worker takes their runs from the store until it gets SIGTERM or Ctrl-C. It logs JSON lines
    on stderr.
    """
    settings = WorkerSettings(
        locate(store), app, config.absolute() if config else None, concurrency, lease
    )
    if replicas and not ray:
        raise InvalidInput(
            "--replicas goes with --ray; without Ray, run `retinue worker` once for each worker"
        )
    log_as_json()
    with suppress(asyncio.CancelledError):
        if ray:
            _work_on_ray(settings, ray, replicas or 1)
        else:
            on_signals(work(settings))


def _work_on_ray(settings: WorkerSettings, address: str, replicas: int) -> None:
    if "://" not in settings.store:
        raise InvalidInput("--ray needs a store that every node reaches: --store postgresql://...")
    # A replica keeps retrying a database that refuses it, so check here that the URL works.
    open_store(settings.store, "create").close()
    with cluster.connected(address):
        on_signals(cluster.replicate(partial(work_as_replica, settings), replicas))
