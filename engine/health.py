"""Finds out whether an engine can work, and whether any run of its store is left with no engine."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from ..domain.errors import RetinueError
from .commit.store_view import StoreView
from .commit.writer import Writer
from .lookups import NotReady
from .recovery import orphans
from .recovery.orphans import Orphan

# A loop that should come round every few seconds counts as stuck after this long.
SILENT_SECONDS = 15.0
STRANDED_LISTED = 100
# Runs that merely wait for a worker are passed over, and this bounds how many.
RUNS_READ = 2_000
REASONS_LISTED = 5


@dataclass(frozen=True, slots=True)
class Health:
    """The outcome of `Engine.health`.

    `problems` says in words what is wrong, and `ok` is true if nothing is. `can_work` is true if
    the store and the engine's own loops work, even though some runs may be stranded.

    `stranded` lists up to 100 runs that have no live engine. Each entry has `agent_id`, `root_id`,
    `label`, `run_id`, and a `reason` if something is known to be missing for the run.
    """

    ok: bool
    can_work: bool
    problems: tuple[str, ...]
    stranded: tuple[Orphan, ...]


async def check_health(writer: Writer, silences: Mapping[str, float], timeout: float) -> Health:
    """Tries a write and a read, which may take `timeout` seconds together.

    `silences` says for each of the engine's loops how many seconds ago it last did its work.
    """
    attempts = {
        "write to": writer.execute("wait", lambda unit: ()),
        "read": writer.read(lambda view: tuple(islice(_stranded(view), STRANDED_LISTED))),
    }
    answers = await asyncio.gather(
        *(asyncio.wait_for(each, timeout) for each in attempts.values()), return_exceptions=True
    )
    faults, stranded = [], tuple[Orphan, ...]()
    for verb, answer in zip(attempts, answers, strict=True):
        if isinstance(answer, RetinueError | TimeoutError):
            cause = str(answer) or f"there was no answer in {timeout:g} s"
            faults.append(f"this engine cannot {verb} the store: {cause}")
        elif isinstance(answer, BaseException):
            raise answer
        else:
            stranded += answer
    faults += (
        f"this engine has not {work} for {seconds:.0f} s"
        for work, seconds in silences.items()
        if seconds > SILENT_SECONDS
    )
    problems = (*faults, *_describe(stranded))
    return Health(not problems, not faults, problems, stranded)


def count_stranded(view: StoreView) -> int:
    return sum(1 for _ in _stranded(view))


def _stranded(view: StoreView) -> Iterator[Orphan]:
    """The unowned runs, without those that are only queued for an engine which can take them."""
    has_peers = len(view.alive()) > 1
    for entry in islice(orphans.unowned(view, None), RUNS_READ):
        try:
            orphan = orphans.examine(view, entry)
        except NotReady:
            orphan = Orphan(entry.id, entry.root, entry.label, entry.run or "", entry.declined)
        is_expected = not orphan.reason or (orphan.reason == orphans.FOR_A_WORKER and has_peers)
        if entry.engine or not is_expected:
            yield orphan


def _describe(stranded: tuple[Orphan, ...]) -> Iterator[str]:
    labels: dict[str | None, list[str]] = {}
    for orphan in stranded:
        labels.setdefault(orphan.reason, []).append(orphan.label)
    for reason, (first, *others) in islice(labels.items(), REASONS_LISTED):
        runs = (
            f"the runs of {first!r} and {len(others)} more" if others else f"the run of {first!r}"
        )
        yield f"no engine has taken {runs}" + (f": {reason}" if reason else " over yet")
