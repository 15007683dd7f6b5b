"""Finds orphans, which are runs with no live owner, and takes them over."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ...domain.aggregates.agent import Agent
from ...domain.decisions.runs import missing_for_takeover, take_over
from ...domain.errors import Damaged, InternalError
from ...domain.values.resources import STATIONS
from ...projections.directory.entries import Entry
from ...projections.tables import Selection
from ..commit.isolation import affects_every_tree
from ..commit.store_view import StoreView
from ..commit.unit_of_work import UnitOfWork
from ..commit.worker_claims import decline
from ..lookups import NotReady, ask_on_behalf_of, until_ready

FOR_A_WORKER = "it waits for a worker"
TREES_ASKED_SINGLY = 20
# A wait that has timed out looks for its cause among this many runs.
RUNS_EXPLAINED = 50
_AWAKE = Selection(awake=True)


@dataclass(frozen=True, slots=True)
class Orphan:
    """A run with no live engine. `reason` says why this engine cannot take it, if it cannot."""

    agent_id: str
    root_id: str
    label: str
    run_id: str
    reason: str | None


def live_in(
    view: StoreView, roots: Iterable[str] | None, wanted: Selection = _AWAKE
) -> Iterator[Entry]:
    """The agents whose run is awake, in these trees or in all. Parents come before children."""
    directory, trees = view.directory, None if roots is None else dict.fromkeys(roots)
    if trees is None or len(trees) > TREES_ASKED_SINGLY:
        yield from (e for e in directory.select(wanted) if trees is None or e.root in trees)
    else:
        for root in filter(None, map(directory.find, trees)):  # A tree may have been erased.
            yield from directory.select(replace(wanted, within=root.path))


def unowned(
    view: StoreView, roots: Collection[str] | None, *, with_due: bool = True
) -> Iterator[Entry]:
    """The runs that need an owner and have none.

    A resting run needs one if it is due, or if this engine has an approver for its request. A
    caller that leaves due runs to the alarm, which wakes a page at a time, turns `with_due` off.
    """
    yield from live_in(view, roots, replace(_AWAKE, not_owned_by=view.alive()))
    if with_due:
        due = view.directory.select(Selection(due_by=view.now))
        yield from (entry for entry in due if roots is None or entry.root in roots)
    if view.environment.has_approver():
        for entry in live_in(view, roots, Selection(awaiting_approval=True)):
            if entry.approval and (entry.due or 0) > view.now and not is_for_a_worker(entry):
                yield entry


def resting_trees(view: StoreView) -> set[str]:
    """The ids of the roots in whose trees a run rests."""
    return {entry.root for entry in view.directory.select(Selection(live=True)) if entry.due}


def is_for_a_worker(entry: Entry) -> bool:
    """Whether only a worker may take the run. Any engine may wind down a halted remote run."""
    return entry.placement == "remote" and not entry.halting


def examine(view: StoreView, entry: Entry) -> Orphan:
    """Describes an unowned run, and says why this engine cannot take it, if it cannot."""
    run_id = entry.run or ""
    if is_for_a_worker(entry):
        return Orphan(entry.id, entry.root, entry.label, run_id, entry.declined or FOR_A_WORKER)
    ask_on_behalf_of(run_id)
    try:
        missing = missing_for_takeover(view, view.agent(entry.id))
        lacks = f"this engine lacks {'; '.join(missing)}" if missing else None
        reason = view.isolation.set_aside.get(entry.id, lacks)
    except (Damaged, InternalError) as error:
        reason = str(error)
    except Exception as error:  # One run's fault must not keep the others from being recovered.
        if isinstance(error, NotReady) or affects_every_tree(error):
            raise
        reason = view.isolation.report(f"examining the run of agent {entry.id}", error)
    return Orphan(entry.id, entry.root, entry.label, run_id, reason)


async def examine_all(read: Callable[[Callable[[StoreView], Any]], Awaitable[Any]]) -> list[Orphan]:
    """Describes every unowned run of the store. The slow lookups are waited for together."""
    found: dict[str, Orphan] = {}

    def look(trees: Collection[str] | None, view: StoreView) -> dict[str, NotReady]:
        slow = {}
        for entry in unowned(view, trees):
            try:
                found[entry.path] = examine(view, entry)
            except NotReady as not_ready:
                slow[entry.root] = not_ready
        return slow

    trees = None
    while trees := await read(partial(look, trees)):
        await asyncio.gather(*map(until_ready, trees.values()))
    return [orphan for _, orphan in sorted(found.items())]


def adopt(unit: UnitOfWork, orphans: Collection[Orphan]) -> dict[Orphan, NotReady]:
    """Takes over the orphans that are still unowned. Returns those that had to be postponed.

    This runs under the trees' locks, so if two engines try at once, only the first gets each run.
    """

    def take(unit: UnitOfWork, agent: Agent) -> None:
        if not unit.draining and not missing_for_takeover(unit, agent):
            take_over(unit, agent)

    return _decide_for_each(unit, orphans, take)


def record_what_is_missing(
    unit: UnitOfWork, orphans: Collection[Orphan], redact: Callable[[str], str]
) -> dict[Orphan, NotReady]:
    """Records what this engine lacks for each of the orphans that is still unowned.

    Returns the orphans that had to be postponed, for which nothing was recorded.
    """

    def explain(unit: UnitOfWork, agent: Agent) -> None:
        if missing := missing_for_takeover(unit, agent):
            decline(unit, agent, missing, redact)

    return _decide_for_each(unit, orphans, explain)


def _decide_for_each(
    unit: UnitOfWork, orphans: Collection[Orphan], decision: Callable[[UnitOfWork, Agent], None]
) -> dict[Orphan, NotReady]:
    """Makes a decision for each orphan that is still unowned.

    Returns the orphans that wait for a slow lookup or for a busy tree.
    """
    held = set(unit.hold(orphan.agent_id for orphan in orphans))
    # An engine joins before it takes a run, so every owner of a locked run is known by now.
    alive = unit.alive()

    def decide_if_free(unit: UnitOfWork, agent: Agent) -> None:
        if agent.run is not None and (agent.suspended or agent.run.engine not in alive):
            decision(unit, agent)

    postponed = {}
    for orphan in orphans:
        if orphan.agent_id in held and (entry := unit.find(orphan.agent_id)):
            unit.for_agent(decide_if_free, entry)
        if not_ready := unit.isolation.postponed.get(orphan.root_id):
            postponed[orphan] = not_ready
    return postponed


def delegated_here(view: StoreView, root: str) -> list[str]:
    """The foreground children that a program started, and that this engine runs."""
    found = []
    for entry in view.directory.select(Selection(parent=root, awake=True)):
        with suppress(Damaged):
            if entry.route == "foreground" and view.engine in (entry.engine, entry.lender):
                found += [entry.id] if view.agent(entry.id).call is None else []
    return found


def halting_stations(roots: Iterable[str], view: StoreView) -> list[str]:
    """The tokens of this engine's stations whose runs have been halted."""
    return [
        station.id
        for entry in live_in(view, roots)
        if entry.lender == view.engine and entry.halting
        if (station := view.agent(entry.id).ledger.station)
    ]


def has_work_here(unit: UnitOfWork, root: str) -> bool:
    """Whether this engine owns a run in the tree, and something in the tree can still move."""
    unit.advance_woken()
    if root in unit.isolation.postponed or (unit.branches and root in unit.branches.busy()):
        return True
    alive, owns, progresses = unit.alive(), False, False
    for entry in live_in(unit, [root]):
        if entry.id in unit.isolation.set_aside:
            continue
        if unit.isolation.is_ending(entry):
            return True
        owns = (
            owns
            or entry.lender == unit.engine
            or (entry.engine == unit.engine and not entry.suspended)
        )
        progresses = progresses or _can_make_progress(unit, entry, alive)
        if owns and progresses:
            return True
    return False


def _can_make_progress(view: StoreView, entry: Entry, alive: Container[str]) -> bool:
    if entry.engine not in alive or entry.suspended:
        return entry.placement in STATIONS and not examine(view, entry).reason
    if entry.activity == "awaiting-approval" and view.environment.has_approver():
        return True
    if entry.lender == view.engine and entry.activity == "waiting":
        return not entry.live_descendants  # The station has not advanced the run yet.
    is_moving = entry.activity == "running" or entry.delay is not None
    # A tool that waits has yet to be put to rest, and its other tasks may be at work.
    is_moving = is_moving or bool(entry.waits and entry.running_calls)
    return is_moving or view.engine not in (entry.engine, entry.lender)


def why_stuck(unit: UnitOfWork, root: str) -> str | None:
    """The reason that the tree is stuck, if no live engine can run any of its remaining work."""
    if unit.alive() != {unit.engine} or has_work_here(unit, root):
        return None
    entries = list(unowned(unit, [root]))
    found = [] if any(map(is_for_a_worker, entries)) else [examine(unit, each) for each in entries]
    if found and all(orphan.reason for orphan in found):
        return f"cannot run {found[0].label!r}: {found[0].reason}"
    return None


def why_held_up(view: StoreView, root: str) -> str | None:
    """What a run of the tree is waiting for, if that is something other than its own work."""
    for entry in islice(unowned(view, [root]), RUNS_EXPLAINED):
        try:
            reason = examine(view, entry).reason
        except NotReady:
            reason = entry.declined or "this engine is still getting its model and tools"
        if reason:
            return f"{entry.label!r} cannot run: {reason}"
    for entry in islice(live_in(view, [root], Selection(live=True)), RUNS_EXPLAINED):
        if cause := "an approval" if entry.approval else entry.waiting_for():
            return f"{entry.label!r} waits for {cause}"
    return None
