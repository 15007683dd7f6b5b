"""Programs that the tests of `retinue copy` run in separate processes, with `Cli.fork`."""

import asyncio
import sys
import tracemalloc
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from retinue.adapters.store import copying, paged_store
from retinue.adapters.store.postgres import Postgres
from retinue.adapters.store.sqlite import Sqlite
from retinue.cli import main
from support import bakery
from support.programs import die
from support.script import wait_for


def bake(store, repository):
    asyncio.run(bakery.bake(store, repository))


def _copy(source, target):
    sys.argv = ["retinue", "copy", target, "--store", source]
    main()


def die_before_a_commit(source, target, number):
    """Copies in small pages, and is killed just before the commit with this number, from 0."""
    commits = count()

    def dying(transaction):
        @contextmanager
        def wrapped(database, *, write, **options):
            with transaction(database, write=write, **options) as rows:
                yield rows
                if write and database.location and next(commits) == number:
                    die()

        return wrapped

    paged_store.PAGE_BYTES = 4000
    for kind in (Sqlite, Postgres):
        kind.transaction = dying(kind.transaction)
    _copy(source, target)


def pause_before(step, source, target):
    """Copies, but before this step creates the file `paused`, and waits until it is deleted."""
    usual = getattr(copying._Copy, step)

    def paused(self):
        (file := Path("paused")).touch()
        wait_for(lambda: not file.exists())
        return usual(self)

    setattr(copying._Copy, step, paused)
    _copy(source, target)


def print_peak_memory(source, target):
    tracemalloc.start()
    copying.copy_store(source, target, lambda stage, done: None)
    print(tracemalloc.get_traced_memory()[1])
