"""The `Agent` aggregate: one agent's state, folded from the events of its stream."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, get_args

from .. import events as e
from .. import ids
from ..errors import IllegalTransition, Unsupported
from ..values.base import JsonObject
from ..values.branches import OPEN_AT_THE_CUT
from ..values.definitions import Isolation
from ..values.messages import text_of
from ..values.resources import Placement
from ..values.results import Result
from ..values.team_messages import PlanRequest, ShutdownAnswer, TeammateState
from .inbox import Inbox, InboxItem
from .lifecycle import CallState, Phase, transition
from .open_calls import OpenCall
from .resources import OwnedResources, ResourceEvent
from .run_state import Run, Turn
from .state_tables import variant_of
from .team import TeamEvent, TeamState
from .waits import SignalEvent, Signals

_RequestAnswer: TypeAlias = e.PlanApproved | e.PlanRefused | e.ShutdownApproved | e.ShutdownRefused


@dataclass(slots=True)
class Agent:
    """All that decisions need to know about one agent. It does not include the transcript.

    The state changes only through `apply`, both when a decision emits an event and when the agent
    is loaded from the log. An event's *version* is its number within the agent's stream, from 1.
    Fields whose names end in `_at` hold such a version. The exceptions are `Turn.retry_at` and
    `Turn.give_up_at`, which are times.

    Snapshots store these fields by name. `projections/layouts.py` notices any change to them.
    """

    id: str
    root: str
    # The version and the hash of the stream's last event, and the state in each state table.
    version: int = 0
    hash: str = ""
    phase: Phase = field(default_factory=Phase)

    parent: str | None = None
    depth: int = 0
    route: e.Route = "root"
    # The index of the parent's tool call that started the agent, or None if a program did.
    call: int | None = None
    # The program's idempotency key for the agent, or the key of the tool's wait for the agent.
    key: str | None = None
    # The agent's name for people. A root's label is also the name by which programs find it.
    label: str = ""
    # The id of the preset for the agent's next turn.
    preset: str = ""
    output_schema: JsonObject | None = None
    agent_type: str | None = None
    isolation: Isolation | None = None
    placement: Placement = "local"
    # The worktree of an ancestor, in which the agent works instead of the preset's workspace.
    borrowed: str | None = None
    borrowed_branch: str | None = None
    is_fork: bool = False

    # The worktree, processes, MCP clients and station that the agent owns.
    ledger: OwnedResources = field(default_factory=OwnedResources)
    inbox: Inbox = field(default_factory=Inbox)
    run: Run | None = None
    turn: Turn | None = None
    # Whether an outside provider has been given the prompt.
    launched: bool = False
    # How many runs the agent has had and has ended, and how many responses from its model.
    runs: int = 0
    runs_ended: int = 0
    steps: int = 0
    # How many model requests have been made for the next step, in this turn or earlier.
    attempts: int = 0
    children: int = 0
    turn_ended_at: int = 0
    run_ended_at: int = 0
    # The version at which a run last ended and left no work behind.
    settled_at: int = 0
    result: Result[Any] | None = None
    # What a resume goes on from: the prompt or follow-up that the current or last run took, whether
    # a stop discarded it unread, whether that run began a turn, and whether the conversation ends
    # with the model's own message.
    request_at: int = 0
    request_was_discarded: bool = False
    began_turn: bool = False
    has_last_word: bool = False
    # The structured result that was accepted for the latest request, until a run completes with it.
    structured: JsonObject | None = None
    # The ids of the steering messages that the current or last run has read. An attempt begins with
    # those of the child that it resumes.
    steered_by: list[str] = field(default_factory=list)
    has_background_children: bool = False
    # The version of the latest summary (`context.replaced`).
    replaced_at: int = 0
    # What `replaced_at` was when the last turn ended. A fork starts from that summary.
    replaced_by_turn_end: int = 0
    # The size in tokens of the last request that the model refused as too long.
    window: int | None = None

    # Whether the agent was imported from another harness's log, whether its project is recorded,
    # and how far the import has come.
    imported: bool = False
    located: bool = False
    reached: e.ImportReached | None = None

    # For a root: the tree's signals, and the waits for them.
    signals: Signals | None = None
    # For a lead: its latest team.
    team: TeamState | None = None
    # For a teammate: its counts of plan and shutdown requests, and its latest plan's message id.
    plans: int = 0
    shutdowns: int = 0
    plan_message: str = ""
    # In a branch: whether the agent has done something that its source did not, the agent and step
    # in the source that its last response belongs to, and the text for its next request.
    has_left_source: bool = False
    source_step: tuple[str, int] | None = None
    new_prompt: str | None = None
    # For a branch's root: the position in the source up to which the branch has come.
    followed: int = 0

    @property
    def parked(self) -> bool:
        """Whether the agent ignores its inbox until it gets its next prompt or follow-up."""
        return self.phase.mail == "parked"

    @property
    def suspended(self) -> bool:
        """Whether the run's owner has closed cleanly and left the run to another engine."""
        return self.phase.owner == "suspended"

    @property
    def can_take_request(self) -> bool:
        """Whether the current run may read another prompt or follow-up.

        A root answers one prompt in each run, so that each prompt gets the result of its own work.
        """
        return not (self.route == "root" and self.run and self.run.answers)

    @property
    def has_work(self) -> bool:
        """Whether the inbox holds a message that should start a turn."""
        if self.parked or self.phase.life == "done":
            return False
        return bool(self.inbox.waking_news or (self.inbox.orders and self.can_take_request))

    @property
    def ended_before_its_request(self) -> bool:
        """Whether the last run began no turn, and left its request in the inbox."""
        return bool(self.inbox.orders) and not self.began_turn

    @property
    def has_answered(self) -> bool:
        """Whether the model has given its final answer, and has read every steering message."""
        return self.open_turn.answered and not self.inbox.steering

    @property
    def awaits_model(self) -> bool:
        return self.phase.turn == "asking"

    @property
    def at_work(self) -> bool:
        """Whether a model, a provider or a tool is working for the agent.

        An agent that only waits for other agents, people, a time or a recorded result is not.
        """
        if self.awaits_model or self.awaits_provider:
            return True
        calls = self.turn.running.values() if self.turn else ()
        return any(call.reused is None and not call.is_waiting for call in calls)

    @property
    def awaits_provider(self) -> bool:
        """Whether an outside provider is running the agent's turn."""
        return self.phase.turn == "away"

    @property
    def awaits_hook_or_resource(self) -> bool:
        """Whether a hook is running, or a resource is being acquired or released."""
        return bool(self.live_run.hook_at or (self.ledger.resources and self.ledger.unsettled()))

    @property
    def awaits_recorded_answer(self) -> bool:
        """Whether the open request to a model or a provider waits for a branch's record."""
        is_open = self.awaits_model or self.awaits_provider
        return is_open and self.open_turn.reused is not None

    @property
    def only_awaits_record(self) -> bool:
        """Whether the run waits for a branch's record, and a crash would lose nothing of it."""
        run, calls = self.live_run, self.turn.running.values() if self.turn else ()
        if any((each.kind, each.state) != ("worktree", "ready") for each in self.ledger.held()):
            return False
        if calls:
            return all(call.reused is not None for call in calls)
        return self.awaits_recorded_answer or run.hook_reused is not None

    @property
    def due_call(self) -> OpenCall | None:
        """The next tool call to begin. Only this call can be at the permission gate."""
        return self.turn.pending[0] if self.turn and self.turn.pending else None

    @property
    def open_approval(self) -> e.ApprovalRequested | None:
        call = self.due_call
        return call.approval if call and call.state == "awaiting_approval" else None

    @property
    def is_teammate(self) -> bool:
        return self.phase.team not in ("outsider", "left")

    @property
    def in_a_team(self) -> bool:
        return self.is_teammate or bool(self.team and not self.team.closed)

    @property
    def open_plan(self) -> str | None:
        """The id of the teammate's plan request, while the request has no answer."""
        waits = self.phase.plan == "submitted"
        return ids.request_id(self.id, "plan", self.plans) if waits else None

    @property
    def open_shutdown(self) -> str | None:
        """The id of the request that the teammate shuts down, while the request has no answer."""
        waits = self.phase.team == "asked"
        return ids.request_id(self.id, "shutdown", self.shutdowns) if waits else None

    @property
    def open_requests(self) -> list[str]:
        return [request for request in (self.open_plan, self.open_shutdown) if request]

    @property
    def teammate_state(self) -> TeammateState:
        if not self.is_teammate:
            return "left"
        if self.parked:
            return "stopped"
        if self.open_requests:
            return "asked-to-shut-down" if self.open_shutdown else "awaiting-plan-approval"
        return "working" if self.run or self.has_work else "idle"

    @property
    def worktree(self) -> str | None:
        """The folder in which the agent works, if that is not its preset's workspace."""
        return self.ledger.checkout.workspace if self.ledger.checkout else self.borrowed

    @property
    def worktree_branch(self) -> str | None:
        if checkout := self.ledger.checkout:
            return checkout.shown.branch
        return self.borrowed and self.borrowed_branch

    @property
    def live_run(self) -> Run:
        """The current run, for code that knows that there is one."""
        if self.run is None:
            raise IllegalTransition(f"agent {self.id} has no run")
        return self.run

    @property
    def open_turn(self) -> Turn:
        """The current turn, for code that knows that there is one."""
        if self.turn is None:
            raise IllegalTransition(f"agent {self.id} has no open turn")
        return self.turn

    def is_run_by(self, engine: str) -> bool:
        run = self.run
        return run is not None and run.engine == engine and self.phase.owner != "suspended"

    def check_not_imported(self) -> None:
        if self.imported:
            raise Unsupported(
                f"agent {self.id} was imported: it can be read, and not run or steered"
            )

    def apply(self, event: e.DomainEvent) -> None:
        """Applies the next event, or raises `IllegalTransition` and changes nothing.

        The state tables check the order of events. The event's fold in `_FOLDS` then checks the ids
        and counts, and updates the fields.
        """
        kind = type(event)
        phase = transition(self.route, self.phase, kind, variant_of(event))
        if fold := _FOLDS.get(kind):
            fold(self, event)
        self.phase = phase
        self.version += 1

    # The folds. Each makes its checks before it changes anything. While a fold runs, `self.version`
    # is still the version of the previous event.

    # Creation, children, presets and messages.

    def _spawned(self, event: e.AgentSpawned) -> None:
        self.parent, self.depth, self.route = event.parent, event.depth, event.route
        self.call, self.preset, self.borrowed = event.call, event.preset, event.workspace
        self.key, self.borrowed_branch = event.key, event.workspace_branch
        if event.seed:
            self.steps, self.attempts = event.seed.steps, event.seed.attempts
            self.steered_by = list(event.seed.steered_by)
        if kept := event.worktree:
            self.ledger = OwnedResources({}, kept.checkout, kept.host, kept.made_by)

    def _described(self, event: e.AgentDescribed) -> None:
        self.label, self.agent_type, self.isolation = event.label, event.agent_type, event.isolation
        self.placement, self.is_fork = event.placement, event.provider == "fork"

    def _stopped(self, event: e.AgentStopped | e.TeammateLeft) -> None:
        self._take_mail(event.discarded, read=False)

    def _reset_message_counts(self, event: e.DomainEvent) -> None:
        """Lets a team's members send mail again, because input has come from outside the team."""
        if self.team:
            self.team.sent.clear()

    def _child_added(self, event: e.ChildAdded) -> None:
        if event.call is not None and event.route == "foreground" and not event.by_tool:
            self.open_turn.delegate(event.call, event)
        self.children = event.ordinal
        self.has_background_children |= event.route != "foreground"

    def _preset_changed(self, event: e.PresetChanged) -> None:
        self.preset, self.window = event.preset, None

    def _preset_adapted(self, event: e.PresetAdapted) -> None:
        turn = self.open_turn
        self._require(not turn.running, "a tool call is running")
        self.preset = event.preset if self.preset == turn.preset else self.preset
        turn.preset = event.preset

    def _message_accepted(self, event: e.MessageAccepted) -> None:
        self._require(self.turn is not None or not event.steers, "it has no turn to steer")
        if event.kind in e.REQUESTS:
            self._reset_message_counts(event)
        elif self.team and type(event.envelope) is PlanRequest:
            self.team.count_message(event.sender)
        elif self.team and type(event.envelope) is ShutdownAnswer and not event.envelope.approved:
            self.team.count_message(self.id)
        if event.kind in e.REQUESTS and event.parts and not event.resumes:
            self.new_prompt = None
        joins = event.resumes is not None and self.ended_before_its_request
        self.inbox.add(self.version + 1, event, joins=joins)

    def _message_read(self, event: e.MessageRead) -> None:
        self._take_mail(event.read)

    # Runs.

    def _run_started(self, event: e.RunStarted) -> None:
        self._require(event.continues == (self.run and self.run.id), "it continues the wrong run")
        if self.run:
            self.run.id, self.run.engine = event.run, event.engine
        else:
            self.run = Run(event.run, event.engine)
            self.request_at, self.request_was_discarded, self.began_turn = 0, False, False
            self.steered_by = [] if self.runs else self.steered_by
        self.runs += 1

    def _run_claimed(self, event: e.RunClaimed) -> None:
        run = self._run(event.run)
        if run.engine is not None:
            self._require(self.only_awaits_record, "its run has an owner")
            run.declined = []
        run.engine = event.engine

    def _run_moved(self, event: e.RunMoved) -> None:
        run = self._run(event.run)
        self._require(not (self.turn and self.turn.running), "a tool call is running")
        run.lender = None if run.lender else run.engine
        run.engine, run.moved_at = event.engine, self.version + 1

    def _run_declined(self, event: e.RunDeclined) -> None:
        self._run(event.run).declined.append(event.reason)

    def _check_run(self, event: e.RunSuspended | e.RunWoken) -> None:
        self._run(event.run)

    def _run_released(self, event: e.RunReleased) -> None:
        run = self._run(event.run)
        self._require(not (self.awaits_model or (self.turn and self.turn.running)), "it is at work")
        run.released_by, run.engine, run.declined = run.engine, None, []

    def _run_abandoned(self, event: e.RunAbandoned) -> None:
        run = self._run(event.run)
        # Crashes are counted so that a run which keeps killing its engine fails in the end. A run
        # that was only waiting cannot have caused the crash.
        could_have_caused_it = self.awaits_model or run.hook_at or (self.turn and self.turn.running)
        station_did_nothing = run.lender and run.moved_at == self.version
        if event.reason == "crashed" and (could_have_caused_it or station_did_nothing):
            run.crashes += 1
        run.hook_at, run.hook_reused, run.lender, run.declined = 0, None, None, []
        if self.turn:
            self.turn.abandon(event)

    def _run_halted(self, event: e.RunHalted) -> None:
        self._run(event.run).ending = event.ending
        # A single message was too long, so the refusal says nothing about the window.
        if event.ending.error_code == "context_full":
            self.window = None

    def _run_ended(self, event: e.RunEnded) -> None:
        self._require(not self.ledger.held(), "it still holds a resource")
        self.result = event.result(self.id, self._run(event.run).output)
        self.run, self.run_ended_at = None, self.version + 1
        self.runs_ended += 1
        if event.status == "completed":
            self.structured = None
        if self.route == "root":
            self.output_schema = None
        if not self.has_work:
            self.settled_at = self.version + 1

    # Turns, model calls and outside providers.

    def _turn_started(self, event: e.TurnStarted) -> None:
        self._take_mail(event.read)
        self.turn, self.live_run.owes_hooks = Turn(preset=self.preset), True
        self.began_turn = True

    def _turn_ended(self, event: e.TurnEnded) -> None:
        self._require(not self.open_turn.has_open_calls, "a tool call has no result")
        self.turn = None
        self.inbox.steering.clear()
        self.turn_ended_at, self.replaced_by_turn_end = self.version + 1, self.replaced_at

    def _model_deferred(self, event: e.ModelDeferred) -> None:
        turn = self.open_turn
        self._require(not (turn.has_open_calls or turn.deferred), "no new model call is due")
        turn.deferred, turn.retry_at = True, None

    def _model_requested(self, event: e.ModelRequested) -> None:
        turn = self.open_turn
        self._require(not turn.has_open_calls, "a tool call has no result")
        self._require_step(event.step, self.steps)
        self.attempts, turn.requested_at, turn.retry_at = event.attempt, self.version + 1, None
        turn.cut, turn.overflow, turn.deferred = event.cut, None, False
        self.has_last_word, turn.reused = False, event.reused

    def _model_responded(self, event: e.ModelResponded) -> None:
        run, turn = self.live_run, self.open_turn
        self._require(turn.cut is None, "a summary was asked for")
        self._require_step(event.step, self.steps)
        if self.window and event.usage.input_tokens > self.window:
            self.window = None
        calls = [part for part in event.parts if part.type == "tool_call"]
        turn.pending.extend(
            [OpenCall(i, call.name, call.arguments, call.redacted) for i, call in enumerate(calls)]
        )
        turn.answered = self.has_last_word = not calls
        turn.forget_failures()
        self.attempts = run.crashes = 0
        turn.steps += 1
        self.steps += 1
        self.source_step = (event.reused.stream, event.reused.step) if event.reused else None
        self._set_output(text_of(event.parts))

    def _model_failed(self, event: e.ModelFailed) -> None:
        turn = self.open_turn
        self._require_step(event.step, self.steps)
        turn.failures[event.kind] = turn.failures.get(event.kind, 0) + 1
        turn.retry_at, turn.give_up_at = event.retry_at, event.give_up_at or turn.give_up_at
        if event.kind == "context-full":
            turn.overflow, self.window = event.error, event.tokens
        elif turn.cut and event.kind != "cancelled" and event.retry_at is None:
            # The server refuses a smaller request too, so its window may not be the cause.
            turn.summary_failed, self.window = True, None
            turn.forget_failures()
        self._set_output(event.text, partly=True)

    def _context_replaced(self, event: e.ContextReplaced) -> None:
        run, turn = self.live_run, self.open_turn
        asked = turn.cut and (turn.cut.upto, turn.cut.plus)
        self._require(asked == (event.upto, event.plus), "it was not asked for")
        turn.forget_failures()
        run.crashes, self.replaced_at = 0, self.version + 1

    def _provider_started(self, event: e.ProviderStarted) -> None:
        self._require(not self.launched, "its provider was started before")
        self.launched, self.open_turn.requested_at = True, self.version + 1
        self.open_turn.reused = event.reused

    def _provider_progressed(self, event: e.ProviderProgressed) -> None:
        self.open_turn.progress = event.serial
        self.live_run.tool_calls += bool(event.part and event.part.type == "tool_call")
        self._set_output(event.part.text if event.part and event.part.type == "text" else "")

    def _provider_asked(self, event: e.ProviderAsked) -> None:
        self._require(not self.due_call, "its last request has no answer")
        self._require_step(event.step, self.steps)
        state: CallState = "denied" if event.objection else "pending"
        request = OpenCall(0, event.name, event.arguments, state=state, from_provider=True)
        self.open_turn.pending.append(request)
        self.steps += 1

    def _provider_finished(self, event: e.ProviderFinished) -> None:
        self.open_turn.answered = True
        self._set_output(event.text, partly=event.stop_reason != "completed")

    def _set_output(self, text: str, *, partly: bool = False) -> None:
        """Makes the text the run's output. Partial text never replaces a complete message."""
        run = self.live_run
        if text.strip() and (not partly or run.output_at is None or run.output_is_partial):
            run.output, run.output_at, run.output_is_partial = text, self.version + 1, partly

    # Tool calls, their waits and the permission gate.

    def _tool_started(self, event: e.ToolStarted) -> None:
        self._require_step(event.step, self.steps - 1)
        self.open_turn.start(event, self.version + 1)

    def _tool_finished(self, event: e.ToolFinished) -> None:
        run, turn = self.live_run, self.open_turn
        self._require_step(event.step, self.steps - 1)
        self._require(all(map(self.inbox.holds, event.read)), "its notice is not in the inbox")
        call = turn.finish(event)
        self._take_mail(event.read)
        if event.outcome != "unknown":
            run.crashes = 0
        run.tool_calls += not call.from_provider
        turn.granted = event.outcome == "ok"
        valid = event.outcome == "ok" and call.builtin == "structured_output"
        if valid and isinstance(call.arguments, dict):
            self.structured = run.structured = call.arguments
            turn.answered = True

    def _wait_opened(self, event: e.WaitOpened) -> None:
        self._require_step(event.step, self.steps - 1)
        self.open_turn.open_wait(event)

    def _wait_closed(self, event: e.WaitClosed) -> None:
        self.open_turn.close_wait(event, self.version + 1)
        if event.has_result:
            self.live_run.crashes = 0

    def _tool_suspended(self, event: e.ToolSuspended) -> None:
        self.open_turn.put_to_rest(event)
        self.live_run.crashes = 0

    def _tool_woken(self, event: e.ToolWoken) -> None:
        self.open_turn.wake(event)

    def _signal_moved(self, event: SignalEvent) -> None:
        (signals := self.signals or Signals()).apply(event, self.version + 1)
        self.signals = signals

    def _gate_event(self, event: e.ToolJudged | e.ApprovalRequested) -> None:
        self._require_step(event.step, self.steps - 1)
        self.open_turn.pass_gate(event.call, event)

    def _hook_started(self, event: e.HookStarted) -> None:
        if event.call is None:
            self._require(self.turn is None, "the hooks at the end must wait for the turn to end")
        else:
            self.open_turn.pass_gate(event.call, event)
        self.live_run.hook_at, self.live_run.hook_reused = self.version + 1, event.reused

    def _hook_finished(self, event: e.HookFinished) -> None:
        run = self.live_run
        if event.call is None:
            self._require(self.turn is None, "the hooks that run are those of a call")
            run.owes_hooks = False
            run.objections += event.answer.wants_more
        else:
            self.open_turn.pass_gate(event.call, event)
        run.hook_at, run.hook_reused = 0, None

    def _approval_answered(self, event: e.ApprovalAnswered) -> None:
        asked = self.open_approval
        if asked is None or asked.id != event.id:
            raise IllegalTransition(f"approval {event.id} is not open")
        self.open_turn.pass_gate(asked.call, event)

    # Resources.

    def _resource_moved(self, event: ResourceEvent) -> None:
        if (probed := self.ledger.apply(event, self.version + 1)) and (call := self.due_call):
            call.probed += (probed,)

    def _worktree_removed(self, event: e.WorktreeRemoved) -> None:
        self._require(self.ledger.checkout is not None, "it has no worktree")
        self.ledger.checkout, self.ledger.was_removed = None, True

    # Branches and imports.

    def _tree_branched(self, event: e.TreeBranched) -> None:
        self._require(not self.imported, "it was imported")
        self.followed = event.position

    def _source_followed(self, event: e.SourceFollowed) -> None:
        self._require(0 < self.followed < event.position, "the branch is already further on")
        self.followed = event.position

    def _source_left(self, event: e.SourceLeft) -> None:
        self.has_left_source = True

    def _branched(self, event: e.AgentBranched) -> None:
        """Forgets the source's worktree, processes and engine, without releasing anything."""
        self.isolation = "worktree" if self.borrowed or self.ledger.host else self.isolation
        self.ledger, self.borrowed = OwnedResources(listings=self.ledger.listings), None
        self.placement, self.preset = "local", event.preset or self.preset
        self.has_left_source, self.source_step = False, (self.id, self.steps - 1)
        self.new_prompt = event.prompt or self.new_prompt
        self.window = None if event.preset else self.window
        if run := self.run:
            run.engine = run.lender = run.hook_reused = None
            run.hook_at, run.crashes, run.declined = 0, 0, []
        if turn := self.turn:
            turn.preset, turn.reused = event.turn_preset or turn.preset, OPEN_AT_THE_CUT
            turn.retry_at, turn.give_up_at, turn.deferred = None, None, False
            turn.part_from_source(event)

    def _imported(self, event: e.AgentImported) -> None:
        self.imported = True

    def _located(self, event: e.AgentLocated) -> None:
        self._require(self.imported, "it was not imported")
        self._require(not self.located, "its project is already recorded")
        self.located = True

    def _import_reached(self, event: e.ImportReached) -> None:
        self._require(self.imported, "it was not imported")
        self.reached = event

    # Teams.

    def _team_opened(self, event: e.TeamOpened) -> None:
        self._require(self.parent is None, "only a root leads a team")
        self._require(self.team is None or self.team.closed, "its team is open")
        self.team = TeamState()

    def _team_changed(self, event: TeamEvent) -> None:
        if self.team is None:
            raise IllegalTransition(f"agent {self.id} leads no team")
        self.team.apply(event, self.version + 1)

    def _plan_submitted(self, event: e.PlanSubmitted) -> None:
        self.plans, self.plan_message = self.plans + 1, event.message

    def _shutdown_requested(self, event: e.ShutdownRequested) -> None:
        self.shutdowns += 1

    def _request_answered(self, event: _RequestAnswer) -> None:
        self._require(event.id in self.open_requests, f"request {event.id} is not open")

    # What several folds share.

    def _take_mail(self, message_ids: tuple[str, ...], *, read: bool = True) -> None:
        """Removes messages from the inbox, and notes the requests that the run must answer."""
        self._require(all(map(self.inbox.holds, message_ids)), "a message is not in the inbox")
        for message_id in message_ids:
            steers, mail = message_id in self.inbox.steering, self.inbox.take(message_id)
            if mail.kind == "prompt" and (read or self.route != "root"):
                self.output_schema = mail.output_schema
            if mail.kind in e.REQUESTS:
                # No caller holds the id of a child's first prompt, so nobody waits for its answer.
                if self.run and (self.route == "root" or mail.kind == "followup"):
                    self.run.answers.append(message_id)
                if steers and read:
                    self._take_steering(message_id)
                elif not mail.joins:
                    self._take_request(mail, read=read)

    def _take_steering(self, message_id: str) -> None:
        """Reopens the turn, because an answer from before the message may no longer hold.

        As with any request, the limit on the turn's steps begins again.
        """
        run, turn = self.live_run, self.open_turn
        self.steered_by.append(message_id)
        if run.structured is not None:
            run.output, run.output_at = "", None
        turn.answered, turn.steps, self.structured, run.structured = False, 0, None, None

    def _take_request(self, request: InboxItem, *, read: bool) -> None:
        """Notes what a resume goes on from. A stop may discard that after the run has ended."""
        if self.run:
            self.run.structured = request.structured if read else None
        if read or not (self.began_turn or self.request_at):
            self.request_at, self.request_was_discarded = request.version, not read
            self.structured = request.structured

    def _run(self, run_id: str) -> Run:
        self._require(self.live_run.id == run_id, f"{run_id} is not its run")
        return self.live_run

    def _require_step(self, step: int, expected: int) -> None:
        if step != expected:
            raise IllegalTransition(f"agent {self.id} is at step {expected}, and not at {step}")

    def _require(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise IllegalTransition(f"agent {self.id} refuses the event: {otherwise}")


_FOLDS: dict[type[e.DomainEvent], Callable[[Agent, Any], None]] = {
    e.AgentSpawned: Agent._spawned,
    e.AgentDescribed: Agent._described,
    e.AgentStopped: Agent._stopped,
    e.CallMade: Agent._reset_message_counts,
    e.RecordStarted: Agent._reset_message_counts,
    e.ChildAdded: Agent._child_added,
    e.PresetChanged: Agent._preset_changed,
    e.PresetAdapted: Agent._preset_adapted,
    e.MessageAccepted: Agent._message_accepted,
    e.MessageRead: Agent._message_read,
    e.RunStarted: Agent._run_started,
    e.RunClaimed: Agent._run_claimed,
    e.RunMoved: Agent._run_moved,
    e.RunDeclined: Agent._run_declined,
    e.RunSuspended: Agent._check_run,
    e.RunReleased: Agent._run_released,
    e.RunWoken: Agent._check_run,
    e.RunAbandoned: Agent._run_abandoned,
    e.RunHalted: Agent._run_halted,
    e.RunEnded: Agent._run_ended,
    e.TurnStarted: Agent._turn_started,
    e.TurnEnded: Agent._turn_ended,
    e.ModelDeferred: Agent._model_deferred,
    e.ModelRequested: Agent._model_requested,
    e.ModelResponded: Agent._model_responded,
    e.ModelFailed: Agent._model_failed,
    e.ContextReplaced: Agent._context_replaced,
    e.ProviderStarted: Agent._provider_started,
    e.ProviderProgressed: Agent._provider_progressed,
    e.ProviderAsked: Agent._provider_asked,
    e.ProviderFinished: Agent._provider_finished,
    e.ToolStarted: Agent._tool_started,
    e.ToolFinished: Agent._tool_finished,
    e.WaitOpened: Agent._wait_opened,
    e.WaitClosed: Agent._wait_closed,
    e.ToolSuspended: Agent._tool_suspended,
    e.ToolWoken: Agent._tool_woken,
    **dict.fromkeys(get_args(SignalEvent), Agent._signal_moved),
    e.ToolJudged: Agent._gate_event,
    e.HookStarted: Agent._hook_started,
    e.HookFinished: Agent._hook_finished,
    e.ApprovalRequested: Agent._gate_event,
    e.ApprovalAnswered: Agent._approval_answered,
    **dict.fromkeys(get_args(ResourceEvent), Agent._resource_moved),
    e.WorktreeRemoved: Agent._worktree_removed,
    e.TreeBranched: Agent._tree_branched,
    e.SourceFollowed: Agent._source_followed,
    e.SourceLeft: Agent._source_left,
    e.AgentBranched: Agent._branched,
    e.AgentImported: Agent._imported,
    e.AgentLocated: Agent._located,
    e.ImportReached: Agent._import_reached,
    e.TeamOpened: Agent._team_opened,
    e.TeamCommanded: Agent._reset_message_counts,
    **dict.fromkeys(get_args(TeamEvent), Agent._team_changed),
    e.TeammateLeft: Agent._stopped,
    e.PlanSubmitted: Agent._plan_submitted,
    e.ShutdownRequested: Agent._shutdown_requested,
    **dict.fromkeys(get_args(_RequestAnswer), Agent._request_answered),
}
