"""Checks that a recorded erasure accounts for every blank event.

Erasing a tree blanks its events, which means that it removes their bodies. It then appends a
`tree.erased` event that says how many agents and events were blanked.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...domain.aggregates.agent import Agent
from ...domain.aggregates.lifecycle import Phase
from ...domain.errors import Damaged
from ...domain.events import TreeErased
from ...domain.events.codec import Row, check_blank_row, is_blank, is_erased
from ..resume import check_order, next_record
from ..views.erasures import Erasure, erasure_of

_BLANK, _ERASED = Phase(life="blank"), Phase(life="erased")


@dataclass(slots=True)
class _ErasedTree:
    """The counts of one tree's blank agents and events. `stream` has the first blank event."""

    stream: str
    agents: int = 0
    events: int = 0


class BlankEventCheck:
    """Counts each tree's blank events, and compares the counts with its `tree.erased` event."""

    def __init__(self) -> None:
        self.erasures: list[Erasure] = []
        self._unexplained: dict[str, _ErasedTree] = {}

    def applies_to(self, agent: Agent, row: Row) -> bool:
        """Says whether the row is blank, records an erasure, or follows such a row of its agent."""
        return is_erased(row) or agent.phase in (_BLANK, _ERASED)

    def fold(self, agent: Agent, row: Row) -> None:
        """Checks and counts one row, and raises `Damaged` if the row is not valid here.

        Only the agent's version, hash and phase are updated.
        """
        where = f"event {row.version} of agent {row.stream}"
        if is_blank(row) and (agent.version == 0 or agent.phase == _BLANK):
            check_order(row, agent.version)
            root, agent.hash = check_blank_row(row, agent.hash)
            tree = self._unexplained.setdefault(root, _ErasedTree(row.stream))
            tree.agents += row.version == 1
            tree.events += 1
            agent.phase = _BLANK
        elif is_blank(row):
            raise Damaged(f"{where} was blanked (its body removed) without a recorded erasure")
        elif row.type != TreeErased.type or agent.phase == _ERASED:
            raise Damaged(f"{where} has a body, although the events before it were blanked")
        else:
            record = next_record(row, agent.version, agent.hash)
            if record.root != row.stream:
                raise Damaged(f"{where} records the erasure of another tree than its own")
            erasure, tree = erasure_of(record), self._unexplained.pop(row.stream, _ErasedTree(""))
            if (tree.agents, tree.events) != (erasure.agents, erasure.events) or not tree.events:
                raise Damaged(
                    f"{where} records the erasure of {erasure.events} events of {erasure.agents}"
                    f" agents, but {tree.events} events of {tree.agents} agents were blanked"
                )
            self.erasures.append(erasure)
            agent.phase, agent.hash = _ERASED, record.hash
        agent.version = row.version

    def unexplained(self) -> Iterator[tuple[str, str]]:
        """Yields a stream and a reason for each tree that has blank events but no erasure."""
        for root, tree in self._unexplained.items():
            yield (
                tree.stream,
                f"{tree.events} events of the tree {root} were blanked (their bodies removed)"
                " without a recorded erasure",
            )
