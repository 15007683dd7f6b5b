"""Decides when an engine looks for orphaned runs."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ...domain.errors import EngineClosed, StoreUnavailable
from ..commit.store_view import StoreView
from ..commit.tree_locks import Needs
from ..commit.unit_of_work import UnitOfWork
from ..commit.writer import Writer
from ..inputs.catalog import Catalog
from ..lookups import NotReady, until_ready
from . import orphans
from .approval_relay import ApprovalRelay
from .orphans import Orphan

log = logging.getLogger("retinue")

UNRESPONSIVE_SECONDS = 10.0
SWEEP_SECONDS = 1.0
ADOPTED_PER_COMMIT = 500


class Recoverer:
    """Looks for orphaned runs and has them taken over.

    The regular sweep covers the trees that this engine works in or waits on. If `continuous` is
    true, it covers every tree.
    """

    def __init__(
        self,
        writer: Writer,
        catalog: Catalog,
        relay: ApprovalRelay,
        working_in: Callable[[], Iterable[str]],
        redact: Callable[[str], str],
        *,
        continuous: bool,
    ) -> None:
        self._writer, self._catalog, self._relay = writer, catalog, relay
        self._working_in, self._continuous = working_in, continuous
        self._redact = redact
        # When a sweep last came to its end, on the event loop's clock.
        self.swept_at = asyncio.get_running_loop().time()
        self._opened: set[str] = set()
        self._found_at_rest: set[str] = set()
        self._awaited: dict[str, Counter[str]] = {}
        self._soon: dict[str, None] = {}
        self._due = asyncio.Event()
        # For each run that this engine could not take: its agent's version and the catalog's
        # generation at that time. The run is examined again only when one of those has changed,
        # or if the value is None.
        self._skipped: dict[str, tuple[int, object] | None] = {}
        self._explained: dict[str, str | None] = {}
        self._skipped_in_tree: dict[str, set[str]] = {}
        self._halting_since: dict[str, float] = {}

    def opened(self, root: str) -> bool:
        """Notes that the program works with the tree. Returns whether that is news."""
        is_new = root not in self._opened
        self._opened.add(root)
        return is_new

    def forget(self, root: str) -> None:
        self._opened.discard(root)
        self._found_at_rest.discard(root)

    async def look_after_resting_trees(self) -> None:
        """Has this engine take the runs that are resting now, when they are woken."""
        self._found_at_rest |= await self._writer.read(orphans.resting_trees)

    def looks_after(self, root: str) -> bool:
        """Whether this engine takes the tree's runs when they need an owner."""
        is_ours = root in self._opened or root in self._awaited or root in self._found_at_rest
        return self._continuous or is_ours

    def look_soon(self, root: str) -> None:
        """Starts a sweep of the tree now, if the tree concerns this engine."""
        if self.looks_after(root) or root in self._catalog.launcher.roots():
            self._soon[root] = None
            self._due.set()

    def reconsider(self, root: str) -> None:
        """Sweeps the tree again, in case the program has supplied what a skipped run lacked."""
        if self._skipped:
            self.look_soon(root)

    def is_awaited(self, root: str, agent_id: str) -> bool:
        return agent_id in self._awaited.get(root, ())

    @contextmanager
    def awaiting(self, root: str, agent_id: str) -> Iterator[None]:
        """Includes the tree in the sweeps for as long as a caller waits on this agent."""
        waits = self._awaited.get(root) or self._awaited.setdefault(root, Counter())
        waits[agent_id] += 1
        try:
            yield
        finally:
            waits[agent_id] -= 1
            if not waits[agent_id]:
                del waits[agent_id]
            if not waits:
                del self._awaited[root]

    async def survey(self) -> list[Orphan]:
        """Lists every run that has no live engine."""
        return await orphans.examine_all(self._writer.read)

    async def recover(
        self, trees: Collection[str] | None = None, *, again: bool = True, explains: bool = True
    ) -> list[Orphan]:
        """Takes over the runs that it can, in these trees or in all. Returns every orphan found.

        If `again` is false, this leaves out the runs that were skipped before and have not changed.
        It then also leaves a run that needs a slow lookup to a later sweep, and does not wait. With
        `explains`, the log records what this engine lacks for each run that it skips.

        This also passes the trees' relayed requests for approval to this engine's approver.
        """
        found, left = dict[str, Orphan](), trees
        while True:
            examined, slow = await self._writer.read(partial(self._examine, left, again))
            found |= {orphan.agent_id: orphan for orphan in examined}
            await self._adopt([each for each in examined if not each.reason], patient=again)
            if not (slow and again):
                break
            await asyncio.gather(*map(until_ready, slow.values()))
            left = slow
        self._soon |= dict.fromkeys(slow)
        if explains:
            await self._explain([each for each in found.values() if each.run_id in self._skipped])
        if any(orphan.reason == orphans.FOR_A_WORKER for orphan in found.values()):
            self._catalog.launcher.want_worker()
        await self._relay.look(trees)
        return list(found.values())

    async def take_if_able(self, root: str, agent_ids: Iterable[str]) -> None:
        """Takes over these runs if they have no owner, and says nothing about those it cannot."""
        await self._adopt([Orphan(each, root, "", "", None) for each in agent_ids], patient=False)

    def _examine(
        self, trees: Collection[str] | None, again: bool, view: StoreView
    ) -> tuple[list[Orphan], dict[str, NotReady]]:
        """Returns the orphans, and the lookups that hold some trees back, by root id."""
        found, slow, seen_one = list[Orphan](), dict[str, NotReady](), False
        unowned = set[str]()
        for entry in orphans.unowned(view, trees, with_due=again):
            run, state = entry.run or "", (entry.version, self._catalog.generation(entry.root))
            unowned.add(run)
            if orphans.is_for_a_worker(entry):
                found += [orphans.examine(view, entry)] if again or not seen_one else []
                seen_one = True
            elif again or self._skipped.get(run) != state:
                try:
                    found.append(orphan := orphans.examine(view, entry))
                except NotReady as not_ready:
                    slow[entry.root] = not_ready
                    continue
                if not orphan.reason:
                    self._skipped.pop(run, None)
                    self._explained.pop(run, None)
                    continue
                if run not in self._skipped:
                    log.warning("%r (%s) is not resumed: %s", entry.label, entry.id, orphan.reason)
                self._skipped[run] = state
                self._skipped_in_tree.setdefault(entry.root, set()).add(run)
        self._forget_skipped(trees, unless_in=unowned)
        return found, slow

    def _forget_skipped(self, trees: Collection[str] | None, unless_in: set[str]) -> None:
        """Forgets the skipped runs of these trees that have ended, or that have an owner now."""
        for root in [each for each in self._skipped_in_tree if trees is None or each in trees]:
            for run in (runs := self._skipped_in_tree.pop(root)) - unless_in:
                self._skipped.pop(run, None)
                self._explained.pop(run, None)
            if runs := runs & unless_in:
                self._skipped_in_tree[root] = runs

    async def _explain(self, skipped: list[Orphan]) -> None:
        """Records why these runs wait, unless this engine has recorded the same reason before.

        The store may be away, or a decision may need a slow lookup. A later sweep then tries again.
        """
        new = [each for each in skipped if self._explained.get(each.run_id) != each.reason]
        if new and self._catalog.runs_agents:
            self._skipped |= dict.fromkeys(each.run_id for each in new)
            self._soon |= dict.fromkeys(each.root_id for each in new)
            record = partial(orphans.record_what_is_missing, orphans=new, redact=self._redact)
            slow = await self._writer.execute("recover", record)
            self._explained |= {each.run_id: each.reason for each in new if each not in slow}

    async def sweep(self) -> None:
        """Waits until a sweep is due, and then makes one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SWEEP_SECONDS):
                await self._due.wait()
        self._due.clear()
        lent_in, soon, self._soon = self._catalog.launcher.roots(), self._soon, {}
        trees = dict.fromkeys((*soon, *self._awaited, *self._working_in(), *lent_in))
        with suppress(StoreUnavailable, EngineClosed):
            try:
                if self._continuous or trees:
                    await self.recover(None if self._continuous else trees, again=False)
            except Exception:
                self._soon |= soon
                raise
            await self._end_unresponsive_stations(list(lent_in))
            for root in list(self._awaited) if self._skipped else ():
                waited_on = list(self._awaited.get(root, ()))
                await self._writer.execute("wait", partial(_fail_waits_if_stuck, root, waited_on))
        self.swept_at = asyncio.get_running_loop().time()

    async def _adopt(self, ours: list[Orphan], *, patient: bool) -> None:
        """Takes runs over. A postponed run is waited for, or left to a sweep."""
        while ours:
            slow = dict[Orphan, NotReady]()
            for at in range(0, len(ours), ADOPTED_PER_COMMIT):
                page = ours[at : at + ADOPTED_PER_COMMIT]
                adopt = partial(orphans.adopt, orphans=page)
                needs = Needs([orphan.agent_id for orphan in page])
                slow |= await self._writer.execute("recover", adopt, needs)
            if not patient:
                self._soon |= dict.fromkeys(orphan.root_id for orphan in slow)
                return
            await asyncio.gather(*map(until_ready, set(slow.values())))
            ours = list(slow)

    async def _end_unresponsive_stations(self, roots: list[str]) -> None:
        """Ends the stations that have not obeyed a stop in time, as when a tool blocks them.

        Once a station is gone, this engine takes its run over and ends it.
        """
        halting = await self._writer.read(partial(orphans.halting_stations, roots)) if roots else []
        now = asyncio.get_running_loop().time()
        self._halting_since = {token: self._halting_since.get(token, now) for token in halting}
        unresponsive = [
            token
            for token, since in self._halting_since.items()
            if now - since > UNRESPONSIVE_SECONDS
        ]
        await asyncio.gather(*map(self._catalog.launcher.end, unresponsive))


def _fail_waits_if_stuck(root: str, waited_on: list[str], unit: UnitOfWork) -> None:
    try:
        reason = orphans.why_stuck(unit, root)
    except NotReady:  # The sweep must not wait for one tree's lookup.
        return
    if reason:
        unit.scheduler.stuck[root] = reason
        for agent_id in waited_on:
            unit.scheduler.wake(agent_id)
