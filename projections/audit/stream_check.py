"""The half of a verification that looks at each agent's events alone.

It checks the hash chains, the order of the events, the erasures and the snapshots.
"""

from contextlib import suppress
from itertools import islice, takewhile

from ...domain.aggregates.agent import Agent
from ...domain.errors import Damaged
from ...domain.events.codec import Record, Row, has_exact_envelope
from ..directory.entries import Entry
from ..resume import SNAPSHOT_EVERY, fold, load_agent, read_snapshot, save_snapshot
from ..tables import ProjectionStore, stream_rows
from .blanks import BlankEventCheck
from .problems import REBUILD_HINT, Problems

AGENTS_IN_MEMORY = 5_000


class StreamCheck:
    """Call `row` for each row of the log in order, and then `check_erasures` and `check_snapshots`.

    The states of the agents that do not fit into memory are kept in the store `scratch`.
    """

    def __init__(
        self, tables: ProjectionStore, scratch: ProjectionStore, problems: Problems
    ) -> None:
        self.blanks = BlankEventCheck()
        self._tables, self._scratch, self._problems = tables, scratch, problems
        self._agents: dict[str, Agent] = {}
        self._may_have_a_snapshot: list[str] = []

    def row(self, row: Row) -> Record | None:
        """Returns the row's record, or None if it belongs to an erased tree.

        Raises `Damaged`, and notes the problem, if the row cannot follow its agent's earlier rows.
        """
        agent, record = self._agents.get(row.stream) or self._take_in(row), None
        try:
            if row.position < 1:
                raise Damaged(f"event {row.version} has the impossible position {row.position}")
            if self.blanks.applies_to(agent, row):
                self.blanks.fold(agent, row)
            else:
                record = fold(agent, row)
        except Damaged as damage:
            self._problems.add(row.stream, agent.version + 1, str(damage))
            raise
        # Checkpoints and erasures rely on the exact form of an envelope.
        if not has_exact_envelope(row):
            reason = "this event's envelope is not written as an engine writes it"
            self._problems.add(row.stream, row.version, reason)
        if record:
            agent.root = record.root
            if row.version == SNAPSHOT_EVERY:
                self._may_have_a_snapshot.append(agent.id)
            elif agent.phase.life == "done" and row.version < SNAPSHOT_EVERY:
                del self._agents[agent.id]
        return record

    def check_erasures(self) -> None:
        for stream, reason in self.blanks.unexplained():
            if stream not in self._problems:
                self._problems.add(stream, 1, reason)

    def check_snapshots(self) -> None:
        for stream in self._may_have_a_snapshot:
            if stream not in self._problems and (stored := self._tables.entry(stream)):
                entry = Entry.from_row(stored)
                agent = self._agents.get(stream) or read_snapshot(self._scratch, stream)
                try:
                    if load_agent(self._tables, entry) != agent:
                        raise Damaged("its state differs from the state that the events give")
                except Damaged as damage:
                    reason = f"this agent's snapshot is wrong: {damage}"
                    self._problems.add(stream, entry.version, reason + REBUILD_HINT)

    def _take_in(self, row: Row) -> Agent:
        """Puts the row's agent into memory, and moves the oldest agents to scratch if needed."""
        if len(self._agents) >= AGENTS_IN_MEMORY:
            for oldest in list(islice(self._agents.values(), AGENTS_IN_MEMORY // 10)):
                save_snapshot(self._scratch, self._agents.pop(oldest.id))
        agent = Agent(row.stream, "") if row.version == 1 else self._reload(row)
        self._agents[row.stream] = agent
        return agent

    def _reload(self, row: Row) -> Agent:
        """Restores the state of an agent that was dropped from memory.

        A finished one-shot agent with few events is dropped without a snapshot, because it rarely
        has further events. If it does have more, its stream is folded again here.
        """
        agent = read_snapshot(self._scratch, row.stream) or Agent(row.stream, "")
        rows = stream_rows(self._tables, row.stream, agent.version)
        with suppress(Damaged):  # Any damage in these earlier events has already been reported.
            for earlier in takewhile(lambda each: each.position < row.position, rows):
                fold(agent, earlier)
        return agent
