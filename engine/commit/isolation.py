"""Keeps a fault in the decisions for one agent from reaching any other tree.

One transaction holds the decisions of many trees. If a decision raises an unexpected exception, the
transaction is rolled back, because the decision may have emitted only some of its events. The
writer then decides the transaction again, and this module keeps the fault from happening again:

1. The agent is not advanced. Its run is halted with the error code `internal_error`, and suspended.
   The run's effects are dropped, as they would be by a crash.
2. Recovery takes the suspended run over like any other orphan, releases its resources and ends it.
   The run's parent and its callers get a failed result that names the exception.
3. If winding the run down raises an exception too, the agent is *set aside*. This engine does no
   more with its run, and waits on the agent or on its ancestors raise `InternalError`. Another
   engine, such as one with corrected code, can still take the run over.

A tree whose decision needs a slow lookup (see `lookups.py`) is *postponed* in much the same way.
Its agents are not advanced until the answer has come, and nothing fails. The same goes for a tree
that another engine has locked (see `tree_locks.py`).
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar

from ...domain.aggregates.agent import Agent
from ...domain.decisions import runs
from ...domain.errors import Damaged, StoreUnavailable
from ...projections.directory.entries import Entry
from ..background import is_lack_of_descriptors
from ..lookups import NotReady, ask_on_behalf_of
from .slow_decisions import SlowDecisions
from .tree_locks import TreeBusy

if TYPE_CHECKING:
    from .unit_of_work import UnitOfWork

T = TypeVar("T")
_Step: TypeAlias = Callable[["UnitOfWork", Agent], None]

# Each fault costs a rollback. After this many faults of one tree in one transaction, every run of
# that tree which the transaction would advance is given up at once.
FAULTS_OF_A_TREE = 20


class DecideAgain(Exception):
    """The transaction must be rolled back, and decided again without what has just failed."""


class FaultReporter(Protocol):
    """Turns exceptions into text and log records that hold no secret, as `Sanitizer` does."""

    def diagnostic(self, error: BaseException) -> str: ...

    def log_traceback(self, level: int, message: str, error: BaseException) -> None: ...


class FaultIsolation:
    """One engine's record of the agents and trees that it must not decide for as usual.

    Without a `reporter`, as in an import or a replay, an exception in a decision is simply raised.
    """

    def __init__(self, reporter: FaultReporter | None = None) -> None:
        self._reporter, self.slow = reporter, SlowDecisions()
        # The agents whose current run has had a fault, each with its root.
        self._faulty: dict[str, str] = {}
        # Those of them that are set aside, each with the reason.
        self.set_aside: dict[str, str] = {}
        # The roots of the postponed trees, and the agents that were passed over in those trees.
        self.postponed: dict[str, NotReady] = {}
        self.passed_over: dict[str, None] = {}
        # These last until the commit. The first holds the steps that are left to try for each run
        # that must be given up. The second holds the reasons of each tree's faults.
        self._giving_up: dict[str, list[_Step]] = {}
        self._reasons_in_tree: dict[str, list[str]] = {}

    def guarded(
        self, unit: "UnitOfWork", entry: Entry, decision: Callable[["UnitOfWork", Agent], T]
    ) -> T | None:
        """Makes a decision for one agent, or returns None if the agent must be left alone."""
        if entry.id in self._giving_up or entry.id in self.set_aside:
            return None
        emitted = unit.emitted
        ask_on_behalf_of(entry.id)
        try:
            if entry.root not in self.postponed:
                if not self.slow.is_retrying:
                    return decision(unit, unit.agent(entry.id))
                return self.slow.timed(entry.id, lambda: decision(unit, unit.agent(entry.id)))
        except NotReady as not_ready:
            self.postponed[entry.root] = not_ready
            if unit.emitted > emitted:
                raise DecideAgain from None
        except BaseException as error:
            if isinstance(error, Damaged) or affects_every_tree(error):
                raise
            self.note_fault(entry, error)
            raise DecideAgain from None
        self.passed_over[entry.id] = None
        return None

    def report(self, what: str, error: BaseException) -> str:
        """Logs an unexpected exception in `what`. Returns a sentence that is safe to store."""
        if self._reporter is None:
            raise error
        self._reporter.log_traceback(logging.ERROR, f"{what} failed", error)
        return f"{what} failed: {self._reporter.diagnostic(error)}"

    def note_fault(self, entry: Entry, error: BaseException) -> None:
        """Logs an agent's fault, so that the transaction, or its next attempt, gives its run up."""
        reason = self.report(f"a decision for agent {entry.id}", error)
        self._reasons_in_tree.setdefault(entry.root, []).append(reason)
        if entry.id not in self._giving_up:
            if entry.id in self._faulty:
                self._set_aside(entry, reason)
            self._plan_to_give_up(entry, reason)

    def faulty_trees(self) -> tuple[str, ...]:
        """The roots of the trees in which a run that has had a fault has yet to end."""
        return tuple(self._faulty.values())

    def root_of(self, faulty: str) -> str | None:
        return self._faulty.get(faulty)

    def is_ending(self, entry: Entry) -> bool:
        """Whether the agent's run was given up, and is waiting for this engine to take it over."""
        return entry.id in self._faulty and entry.suspended and entry.placement != "remote"

    def needing_attention(self) -> Iterable[str]:
        """The agents that each attempt at the transaction must wake, because they had a fault."""
        return tuple(self._giving_up)

    def give_up_if_due(self, unit: "UnitOfWork", agent_id: str) -> None:
        """Halts and suspends the agent's run if the agent has had a fault in this transaction."""
        if not self._giving_up or not (entry := unit.find(agent_id)) or not entry.run:
            return
        reasons = self._reasons_in_tree.get(entry.root, [])
        is_unharmed = entry.engine == unit.engine and agent_id not in self._faulty
        if is_unharmed and len(reasons) >= FAULTS_OF_A_TREE:
            self._plan_to_give_up(entry, reasons[-1])
        if not (steps := self._giving_up.get(agent_id)):
            return
        ask_on_behalf_of(agent_id)
        try:
            unit.decide("fault", lambda _: steps[0](unit, unit.agent(agent_id)))
        except BaseException as error:
            if isinstance(error, NotReady) or affects_every_tree(error):
                raise
            self._set_aside(entry, self.report("giving it up", error))
            del steps[0]
            raise DecideAgain from None
        unit.scheduler.trees_to_check[entry.root] = None

    def committed(self, ended: Iterable[str]) -> None:
        """Notes that a transaction is on disk, and that it saw these agents' runs end."""
        self.slow.committed()
        if self._faulty:
            self._giving_up, self._reasons_in_tree = {}, {}
            for agent_id in ended:
                self._faulty.pop(agent_id, None)
                self.set_aside.pop(agent_id, None)

    def end_postponements(self) -> Iterable[str]:
        """Lets every tree be decided for again, and returns the agents that were passed over."""
        self.postponed.clear()
        passed_over, self.passed_over = self.passed_over, {}
        return passed_over

    def stop_waiting_for(self, *, busy_trees: bool) -> None:
        """Lets this transaction decide for the trees that were busy, or else for all the others."""
        for root, reason in tuple(self.postponed.items()):
            if isinstance(reason, TreeBusy) == busy_trees:
                del self.postponed[root]

    def _plan_to_give_up(self, entry: Entry, reason: str) -> None:
        # If not even halting the run works, suspending it still lets another engine take it.
        self._giving_up[entry.id] = [partial(runs.give_up, diagnostic=reason), _suspend_if_ours]
        self._faulty[entry.id] = entry.root

    def _set_aside(self, entry: Entry, reason: str) -> None:
        self.set_aside[entry.id] = f"this engine cannot end the run of {entry.label!r}: {reason}"


def _suspend_if_ours(unit: "UnitOfWork", agent: Agent) -> None:
    if agent.is_run_by(unit.engine):
        runs.suspend(unit, agent)


def affects_every_tree(error: BaseException) -> bool:
    """Whether an exception in a decision is about the whole transaction, and not that decision."""
    return isinstance(error, StoreUnavailable | DecideAgain) or is_lack_of_descriptors(error)
