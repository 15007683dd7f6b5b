"""Connects the branches of a store to an engine's transactions."""

from ...domain.aggregates.agent import Agent
from ...domain.aggregates.open_calls import OpenCall
from ...domain.decisions.context import RecordedRequest
from ...domain.events import WaitClosed
from ...domain.presets.preset import Preset
from ...projections.directory.entries import Entry
from ..commit.unit_of_work import UnitOfWork
from .follower import Follower
from .reading import read_record
from .record import BranchRecord


class Followers:
    """The `Branches` of a running engine: a `Follower` for each branch that the engine works in.

    `records` outlives the unit of work, because a record never changes and is slow to read.
    """

    def __init__(self, records: dict[str, BranchRecord], unit: UnitOfWork) -> None:
        self._records, self._unit = records, unit
        self._followers: dict[str, Follower] = {}
        # The roots of the branches in which an agent has been woken.
        self._due: dict[str, None] = {}

    def begin(self) -> None:
        if busy := self.busy():
            for root_id in busy:
                self._followers[root_id].is_busy = False
            self._unit.wake_all(busy)

    def has(self, root_id: str) -> bool:
        return root_id in self._records

    def busy(self) -> tuple[str, ...]:
        return tuple([root_id for root_id, each in self._followers.items() if each.is_busy])

    def wake(self, entry: Entry) -> None:
        is_ours = entry.engine == self._unit.engine and not entry.suspended
        if follower := self._followers.get(entry.root):
            follower.wake(entry.id)
        if is_ours or entry.root in self._records or entry.id in self._unit.scheduler.new_branches:
            self._due[entry.root] = None

    def play(self) -> None:
        unit, due, self._due = self._unit, self._due, {}
        for root in filter(None, map(unit.find, due)):
            if not root.damage:
                unit.for_agent(lambda _, agent: self._of(agent).play(), root)

    def holds(self, agent: Agent) -> bool:
        return agent.root in self._followers and self._of(agent).holds(agent)

    def forget(self, root_id: str) -> None:
        self._followers.pop(root_id, None)
        self._records.pop(root_id, None)

    # The domain's `SourceRecord`.

    def answer(self, agent: Agent, preset: Preset) -> RecordedRequest | None:
        return self._of(agent).reuse.answer(agent, preset)

    def result(self, agent: Agent, call: OpenCall, preset: Preset) -> int | None:
        return self._of(agent).reuse.result(agent, call, preset)

    def permission(self, agent: Agent, call: OpenCall) -> int | None:
        return self._of(agent).reuse.permission(agent, call)

    def hook_answer(self, agent: Agent) -> int | None:
        return self._of(agent).reuse.hook_answer(agent)

    def wait_outcome(
        self, agent: Agent, call: OpenCall, preset: Preset, key: str
    ) -> WaitClosed | None:
        return self._of(agent).reuse.wait_outcome(agent, call, preset, key)

    def _of(self, agent: Agent) -> Follower:
        if (follower := self._followers.get(root_id := agent.root)) is None:
            if root_id not in self._records:
                self._records[root_id] = read_record(self._unit, root_id)
            follower = Follower(self._unit, root_id, self._records[root_id])
            self._followers[root_id] = follower
        return follower
