"""Takes one branch through its source's cues. The package's docstring explains the rules."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.run_state import Turn
from ...domain.decisions import branches, budgets, control, outcomes, places, wait_endings
from ...domain.decisions.agent_loop import advance, take_next_action
from ...domain.errors import Damaged, Refusal
from ...domain.values.branches import OPEN_AT_THE_CUT, Reused
from ...projections.directory.entries import Entry
from ...projections.tables import Selection
from ..commit.unit_of_work import UnitOfWork
from .record import BranchRecord, Cue, RecordedInput
from .reuse import REUSE, Reuse

# The cause of the events of a single action of the agent loop.
ACTION = "action"
_OTHER_WORK = "its work went another way than in the source"


class Follower:
    """One branch's place in the source's order, within one unit of work.

    `is_busy` is true once the follower has done its share of the current transaction. It commits
    where the source did, so that a branch has as many points to look at and to branch from.
    """

    def __init__(self, unit: UnitOfWork, root_id: str, record: BranchRecord) -> None:
        self.reuse, self.is_busy = Reuse(unit, root_id, record), False
        self._unit, self._root_id, self._record, self._cues = unit, root_id, record, record.cues
        # The agents that were woken and have not been advanced since.
        self._woken = dict.fromkeys(entry.id for entry in self._live_entries())
        self._next, self._skipped = self._first_open_cue(), list[str]()

    def wake(self, agent_id: str) -> None:
        self._woken[agent_id] = None

    def holds(self, agent: Agent) -> bool:
        """Whether the agent waits for a later cue, and so needs no timer."""
        return not self._is_free(agent) and self._cues[self._next].agent != agent.id

    def play(self) -> None:
        """Goes through the cues until one has to wait, or until a commit is due."""
        unit, cues, emitted = self._unit, self._cues, self._unit.emitted
        root = unit.directory.get(self._root_id)
        first = self._next = max(self._next, self._first_open_cue())
        while self._next < len(cues) and not self.is_busy and self._pass(cue := cues[self._next]):
            self._next += 1
            ends_commit = self._next < len(cues) and cues[self._next].commit != cue.commit
            # With no run, nothing would show a recovering engine that cues are left.
            if ends_commit and unit.emitted > emitted and (root.run or root.live_descendants):
                self.is_busy = True
        if self._next > first:
            position, skipped = cues[self._next - 1].position, tuple(self._skipped)
            followed = e.SourceFollowed(position=position, skipped=skipped)
            unit.decide(REUSE, lambda _: unit.emit(unit.agent(self._root_id), followed))
            self._skipped = []
        if self._next == len(cues):
            self._advance_free_agents()

    def _first_open_cue(self) -> int:
        followed = self._unit.agent(self._root_id).followed
        return bisect_right(self._cues, followed, key=attrgetter("position"))

    def _pass(self, cue: Cue) -> bool:
        """Acts on the cue, and returns whether the next cue is due."""
        if not self._reopen_requests(cue):
            return False
        while not self._act_on(cue):
            if self._advance_free_agents():
                continue
            if self._may_change(cue):
                return False
            if self._free_a_place(cue):
                continue
            if agent := self._with_run(cue.agent):
                self._leave(agent)
            break
        for _, agent in self._cut_off_by(cue):
            if agent.live_run.ending and not agent.only_awaits_record:
                self.reuse.give_all(agent)
        return True

    def _cut_off_by(self, cue: Cue) -> Iterator[tuple[Cue, Agent]]:
        """The requests to a model that the cue's commit left unanswered, each with its agent.

        The text that such a request streamed becomes the run's output. A takeover drops the request
        if the run holds a resource, and a halted run cannot make it again. So the request must be
        open when the halt comes, and must then get its text in the same commit.
        """
        for request in self._record.open_at_halts.get(cue.commit, ()):
            agent, answer = self._with_run(request.agent), request.answer
            if not (agent and answer) or answer.is_complete or agent.has_left_source:
                continue
            is_made = request.position < cue.position and agent.runs_ended == request.runs_ended
            if is_made and agent.turn and agent.is_run_by(self._unit.engine):
                yield request, agent

    def _reopen_requests(self, cue: Cue) -> bool:
        """Makes again what a takeover dropped of `_cut_off_by`. Returns False if it must wait."""
        for request, agent in self._cut_off_by(cue):
            if not (agent.awaits_model or agent.awaits_provider or agent.live_run.ending):
                self._follow(request, agent)
                if agent.run and agent.awaits_hook_or_resource:
                    return False
        return True

    def _free_a_place(self, cue: Cue) -> bool:
        """Has an agent that only waits for a later cue give its place to a run in the queue.

        An agent that has left the source takes places in an order of its own. So the run that the
        cue waits for may be in a queue, behind agents that wait for that cue.
        """
        unit, live = self._unit, list(self._live_entries())
        holders = {entry.placeless_under for entry in live if entry.ticket}
        for entry in live:
            if entry.id == cue.agent or entry.placeless_under:
                continue
            is_below = holders.intersection(each.id for each in unit.lineage(entry.id)[1:])
            if is_below and (agent := self._with_run(entry.id)) and self.holds(agent):
                unit.decide(REUSE, partial(places.release, agent=agent))
                return True
        return False

    def _act_on(self, cue: Cue) -> bool:
        if cue.input:
            self._give_again(cue, cue.input)
            return True
        if (agent := self._with_run(cue.agent)) is None:
            return True
        follows = not agent.has_left_source and agent.is_run_by(self._unit.engine)
        if follows and self._follow(cue, agent):
            return True
        return agent.has_left_source and _has_caught_up(agent, cue)

    def _give_again(self, cue: Cue, given: RecordedInput) -> None:
        entry, halted = self._unit.find(cue.agent), given.halts and self._unit.find(given.halts)
        try:
            if entry and entry.label != given.label:
                self._skipped.append(f"{given.what}: {entry.label!r} was started in its place")
            elif halted and halted.subtree_has_left_source:
                self._skipped.append(f"{given.what}: its work is not what it was in the source")
            else:
                self._unit.decide(given.cause, given.command)
        except Refusal as refusal:
            self._skipped.append(f"{given.what}: {refusal}")

    # An agent that follows the source.

    def _follow(self, cue: Cue, agent: Agent) -> bool:
        """Has the agent do what it did in the source. Returns False if it cannot do so yet."""
        unit = self._unit
        if isinstance(cue.event, e.RunHalted):
            self._halt_as_recorded(agent, cue.event)
            return True
        if cue.kind == "release":
            unit.decide(ACTION, lambda _: places.release_if_only_waiting(unit, agent))
            return True
        if cue.kind == "queue":
            unit.decide(REUSE, lambda _: places.take(unit, agent))
            return True
        if cue.kind == "request" and agent.turn and agent.turn.reused == OPEN_AT_THE_CUT:
            self._drop_attempt_of_the_source(agent)
        self.reuse.expected = cue.answer
        try:
            while agent.run and not (agent.has_left_source or _has_reached(agent, cue)):
                if not self._take_action(agent):
                    return False
        finally:
            self.reuse.expected = None
        return not agent.run or (not agent.has_left_source and self._complete(cue, agent))

    def _drop_attempt_of_the_source(self, agent: Agent) -> None:
        """Gives up a request that was open at the cut, and that the source then made again."""
        if agent.awaits_recorded_answer:
            self.reuse.restart(agent)

    def _take_action(self, agent: Agent) -> bool:
        """Has the agent take one action, and returns whether it could."""
        unit, version = self._unit, agent.version
        if agent.awaits_recorded_answer and agent.live_run.ending:
            self.reuse.give_all(agent)
        elif agent.awaits_recorded_answer:  # The source made no request here.
            self._leave(agent)
        elif agent.is_run_by(unit.engine):
            unit.decide(ACTION, lambda _: take_next_action(unit, agent))
        return agent.version > version

    def _complete(self, cue: Cue, agent: Agent) -> bool:
        """Gives the agent the cue's outcome, if any. Returns whether the cue is done."""
        if cue.answer and self.reuse.answer_of(agent) is not cue.answer:
            self._leave(agent)
        elif cue.kind in ("answer", "hooks"):
            self.reuse.give_all(agent)
        elif isinstance(cue.event, e.ToolFinished) and agent.turn and agent.steps == cue.step + 1:
            return self._finish_call(cue, agent, cue.event)
        return True

    def _finish_call(self, cue: Cue, agent: Agent, recorded: e.ToolFinished) -> bool:
        turn = agent.open_turn
        while cue.call in turn.resting or (turn.has_waited and _runs_anew(turn, cue)):
            if not self._take_action(agent):  # The call's own waits must end first.
                return False
        if call := turn.running.get(cue.call):
            if call.reused is None:  # The call runs again.
                return False
            intent = outcomes.intent_of(agent, call)
            self.reuse.give(agent, intent)
            is_open = agent.turn and agent.due_call and agent.due_call.index <= cue.call
            return self._follow(cue, agent) if is_open else True
        if (call := turn.watching.get(cue.call)) and call.awaits:
            timed_out = call.deadline and recorded.outcome == "ok" and recorded.run is None
            if timed_out and not self._unit.directory.get(call.awaits).subtree_has_left_source:
                mark = Reused(position=cue.position, stream=cue.agent, step=cue.step)
                self.reuse.time_out(agent, call, recorded, mark)
            while agent.turn and cue.call in agent.turn.watching:
                if not self._take_action(agent):
                    return False
        return True

    def _halt_as_recorded(self, agent: Agent, halted: e.RunHalted) -> None:
        """Fails a run that failed in the source for a reason of its own, such as its budget."""
        unit = self._unit
        if agent.live_run.ending:
            return
        lineage = unit.lineage(agent.id)
        is_of_budget = halted.ending.error_code == "budget_exceeded"
        if is_of_budget and not budgets.is_as_in_source(lineage):
            self._take_action(agent)  # The agent fails only if the budget is used up here too.
            if not (agent.run and agent.run.ending):
                self._leave(agent)
        elif halted.by or lineage[0].subtree_has_left_source:
            self._leave(agent)
        else:
            unit.decide(REUSE, lambda _: control.fail(unit, agent, halted.ending))

    def _leave(self, agent: Agent) -> None:
        self._unit.decide(REUSE, lambda unit: branches.leave_source(unit, agent, _OTHER_WORK))
        self.wake(agent.id)

    # The agents that no cue holds back.

    def _is_free(self, agent: Agent) -> bool:
        """Whether the agent has left the source, has no cue left, or was halted by somebody new."""
        if agent.has_left_source or self._next == len(self._cues):
            return True
        cue = self._cues[self._next]
        halted_in = self._record.halts.get((agent.id, agent.runs_ended), cue.commit + 1)
        is_halted_anew = agent.live_run.ending is not None and halted_in > cue.commit
        return is_halted_anew or self._record.last_cue.get(agent.id, 0) < cue.position

    def _advance_free_agents(self) -> bool:
        """Advances the woken agents that no cue holds back, and returns whether any acted."""
        unit, emitted = self._unit, self._unit.emitted
        of_tree = (each for each in unit.scheduler.woken if self._is_in_tree(each))
        self._woken |= dict.fromkeys(of_tree)
        for agent_id in list(self._woken):
            agent = self._with_run(agent_id)
            if agent and agent.is_run_by(unit.engine):
                if not self._is_free(agent):
                    continue
                self.reuse.give_all(agent)
                unit.decide("advance", partial(advance, agent=agent))
            elif agent is None:
                self.reuse.rest(agent_id)
            del self._woken[agent_id]
        return unit.emitted > emitted

    def _may_change(self, cue: Cue) -> bool:
        """Whether anything is going on in the tree that could still bring the cue about."""
        own = self._unit.directory.get(cue.agent)
        return self._is_at_work(own) or any(map(self._is_at_work, self._live_entries()))

    def _is_at_work(self, entry: Entry) -> bool:
        if entry.run and (entry.engine != self._unit.engine or entry.suspended):
            return True
        if entry.activity in ("running", "awaiting-approval") or entry.delay or entry.running_calls:
            return True
        agent = self._with_run(entry.id)
        if agent is None or agent.turn is None or self.holds(agent):
            return False
        if any(wait.kind != "child" for _, _, wait in wait_endings.open_waits(agent)):
            return True
        return any(call.deadline for call in agent.turn.watching.values())

    def _live_entries(self) -> Iterator[Entry]:
        directory = self._unit.directory
        return directory.select(Selection(within=directory.get(self._root_id).path, awake=True))

    def _is_in_tree(self, agent_id: str) -> bool:
        return (entry := self._unit.find(agent_id)) is not None and entry.root == self._root_id

    def _with_run(self, agent_id: str) -> Agent | None:
        with suppress(Damaged):
            if (entry := self._unit.find(agent_id)) and entry.run:
                return self._unit.agent(agent_id)
        return None


def _has_reached(agent: Agent, cue: Cue) -> bool:
    """Whether an agent that follows the source has done the cue's action, or awaits its outcome."""
    match cue.kind:
        case "turn":
            return agent.turn is not None
        case "turn-end":
            return agent.turn is None
        case "request" | "answer":
            return agent.awaits_model or agent.awaits_provider
        case "call" | "result":
            return not _is_pending(agent, cue)
        case "hooks":
            return bool(agent.live_run.hook_at) or not agent.live_run.owes_hooks
    return agent.runs_ended >= cue.runs_ended


def _has_caught_up(agent: Agent, cue: Cue) -> bool:
    """Whether an agent that has left the source has come as far as the others must wait for."""
    if cue.kind == "run-end":
        return agent.run is None or agent.runs_ended >= cue.runs_ended
    if cue.kind == "halt" and cue.affects_others and agent.turn:
        return agent.live_run.ending is not None or agent.steps > cue.step
    if cue.kind == "call" and cue.affects_others and agent.turn:
        return agent.steps > cue.step and not _is_pending(agent, cue)
    return True


def _runs_anew(turn: Turn, cue: Cue) -> bool:
    return (call := turn.running.get(cue.call)) is not None and call.reused is None


def _is_pending(agent: Agent, cue: Cue) -> bool:
    due = agent.due_call
    return agent.steps == cue.step + 1 and due is not None and due.index <= cue.call
