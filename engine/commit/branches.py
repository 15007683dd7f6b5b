"""What a unit of work needs of the code that runs branches, which is in `engine/branches`."""

from typing import Protocol

from ...domain.aggregates.agent import Agent
from ...domain.decisions.context import SourceRecord
from ...projections.directory.entries import Entry


class Branches(SourceRecord, Protocol):
    """The branches that one unit of work takes through their records."""

    def begin(self) -> None:
        """Starts a transaction."""

    def wake(self, entry: Entry) -> None:
        """Notes a woken agent of a branch, which only `play` advances."""

    def play(self) -> None:
        """Advances the woken agents, as far as the order of each branch's source allows."""

    def has(self, root_id: str) -> bool:
        """Whether this engine has worked in the branch that has this root."""

    def busy(self) -> tuple[str, ...]:
        """The roots of the branches that can go on in the next transaction."""

    def holds(self, agent: Agent) -> bool:
        """Whether the agent must wait for others, whatever its own deadlines are."""

    def forget(self, root_id: str) -> None: ...
