"""The `demo` command, which runs a tree, kills its process, recovers it and audits the log.

The program that it runs is in `demo_tree.py`, and needs no API key.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from rich.console import Console

from ..adapters.store.opening import open_store
from ..domain.errors import EngineClosed, NotFound
from ..handles.reader import Reader, read
from . import agent_table
from .audit import describe_replay
from .readers import console
from .shared import FAILED, AsJson, print_json, until_signalled
from .verify import describe_verification

KeptStore = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help="Keep the demo's events in this store, so that you can look at them afterwards."
        "  [default: a temporary file]",
    ),
]
TIMEOUT_SECONDS = 60


def demo(store: KeptStore = None, as_json: AsJson = False) -> None:
    """Run a tree of agents, kill it, recover it and audit it.

    The demo uses a scripted model, so it needs no API key.
    """
    # `demo_tree` is also run with `python -m`, which must not find it already imported.
    from . import demo_tree

    out = Console(stderr=True, highlight=False) if as_json else console()
    name = demo_tree.ROOT if store is None else f"{demo_tree.ROOT}-{os.urandom(3).hex()}"
    with TemporaryDirectory(prefix="retinue-demo-") as folder:
        workspace, location = Path(folder, "workspace"), store or str(Path(folder, "store.db"))
        for path, text in demo_tree.PRICE_LISTS.items():
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (workspace / path).write_text(text)
        open_store(location, "create").close()

        with read(location) as reader:
            out.print("[bold]1. A root starts two buyers. Each has two children read price lists.")
            command = [sys.executable, "-m", demo_tree.__name__, str(workspace), name]
            with subprocess.Popen(command, env=os.environ | {"RETINUE_STORE": location}) as process:
                try:
                    _wait_until_midway(reader, name, process)
                    out.print(agent_table.tree(reader.agents(name), out.width))
                finally:
                    process.kill()

            out.print(f"\n[bold]2. The tree's process, {process.pid}, is killed with SIGKILL.")
            out.print(agent_table.tree(reader.agents(name), out.width))

            out.print("\n[bold]3. The same program is run again, and continues from the log.")
            result = until_signalled(demo_tree.shop(location, str(workspace), name, stall=False))
            rows = reader.agents(name)
            out.print(agent_table.tree(rows, out.width))
            out.print(f"\n{result.output}\n", markup=False)

            events = [event for row in rows for event in reader.events(agent=row.id)]
            verified, replayed = reader.verify(), reader.replay(name)
            evidence = sum(citation.evidence for citation in reader.cite(name))
    out.print("[bold]4. The audit checks the log, and replays it through the engine.")
    out.print(
        describe_verification(verified),
        describe_replay(replayed),
        sep="\n",
        markup=False,
        soft_wrap=True,
    )
    counts = Counter(event.type for event in events)
    reads = sum(e.type == "tool.started" and (e.data or {})["name"] == "Read" for e in events)
    out.print(
        f"The answer is based on {evidence} results. {counts['run.abandoned']} runs were resumed."
        f"\nThe agents made {reads} Read calls for {len(demo_tree.PRICE_LISTS)} files."
    )
    if as_json:
        print_json({"result": result, "agents": rows, "verify": verified, "replay": replayed})
    succeeded = result.status == "completed" and reads == len(demo_tree.PRICE_LISTS)
    if not (succeeded and verified.ok and replayed.ok):
        raise typer.Exit(FAILED)


def _wait_until_midway(reader: Reader, name: str, process: subprocess.Popen[bytes]) -> None:
    """Waits for the moment at which the demo kills its process.

    At that moment, every agent that can finish has finished. The one slow agent has read its file,
    and is waiting for its model.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(NotFound):
            rows = reader.agents(name)
            busy = [row for row in rows if row.activity == "running"]
            ended = sum(row.status is not None for row in rows)
            if ended == 4 and len(busy) == 1 and len(reader.transcript(busy[0].id).messages) == 3:
                return
        time.sleep(0.02)
    raise EngineClosed(
        "the demo's first process exited or timed out before the point at which the demo kills it"
    )
