"""The state tables that say which events may follow which in an agent's stream.

An agent is in one state of each of nine tables at once, and `Phase` holds those nine states. One
table would need a state for every combination, so each table tracks one question:

    LIFE      Does the agent exist, and does it have a run? Each route has its own table.
    OWNER     Does the run have an owner, or is it queued, lent, suspended or resting?
    TURN      Is a turn open, and is it waiting for a model or a provider?
    HALT      Has the run been told to end early, and with which status?
    HOOK      Is a hook running?
    MAIL      Do new messages wake the agent?
    TEAMMATE  Is the agent in a team, and has it been asked to leave?
    PLAN      Does the agent need a plan approved before it changes anything?
    PLACE     Does the run hold a place under `max_running`, or wait for one?

**How the tables decide together.** The life table judges every event, so an event that no life
table names is illegal everywhere. Each of the other eight judges only the events that it names in
at least one of its states, and ignores the rest. An event is legal if every table that judges it
allows it. All those tables then move at once (see `transition`).

Take `model.requested`. LIFE allows it while "running", OWNER while "owned" or "lent", TURN while
"acting", HALT while "working", HOOK while "idle" and PLACE while "held". MAIL, TEAMMATE and PLAN
never name it. So no model is called without a run, in a queued or suspended run, twice at once,
after a stop, during a hook, or without a place. Only TURN changes its state, to "asking". The other
five tables list a move from a state to itself, which is how a table restricts an event without
reacting to it.

**Tables for things that an agent has many of.** Each tool call, wait, resource and task has its
own state, in TOOL_CALL, WAIT, RESOURCE and TASK. The object carries that state, not `Phase`.

**Variants.** Some moves depend on an event's content. `(ToolJudged, "deny")` stands for only those
`tool.judged` events that `state_tables.variant_of` calls "deny".

**What the tables leave out.** They know no ids, names or counts, which the folds in `agent.py`
check. They also choose nothing: the functions in `decisions` choose the next event, and the tables
catch a wrong choice before it is stored.

**Be careful when making a table stricter.** The same tables are consulted when an event is written,
when an agent is loaded and by `audit verify`. A table that is too strict makes a good log look
damaged, so every table must accept all that any released engine or importer has written. The golden
stores test that.

The diagrams in docs/internals/states.md are drawn from this file.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from .. import events as e
from .state_tables import StateTable, Trigger, all_to

# "blank" is the state of a stream whose event bodies have been erased. Only `audit verify` uses it.
LifeState: TypeAlias = Literal[
    "new", "spawned", "ready", "running", "abandoned", "done", "blank", "erased"
]
OwnerState: TypeAlias = Literal["absent", "queued", "owned", "lent", "suspended", "resting"]
TurnState: TypeAlias = Literal["between", "acting", "away", "asking"]
HaltState: TypeAlias = Literal["working", "interrupted", "lost", "failed", "killed"]
HookState: TypeAlias = Literal["idle", "running"]
MailState: TypeAlias = Literal["parked", "awake"]
TeammateRole: TypeAlias = Literal["outsider", "member", "asked", "leaving", "left"]
PlanState: TypeAlias = Literal["free", "planning", "submitted"]
PlaceState: TypeAlias = Literal["held", "requested", "released"]
CallState: TypeAlias = Literal[
    "pending",
    "held",
    "in_hooks",
    "held_in_hooks",
    "awaiting_approval",
    "denied",
    "running",
    "delegated",
    "watching",
    "resting",
    "finished",
]
WaitState: TypeAlias = Literal["absent", "open", "closed"]
ResourceState: TypeAlias = Literal["absent", "acquiring", "ready", "releasing"]
TaskStatus: TypeAlias = Literal["pending", "in_progress", "completed"]

# The events that need a run with an owner. The decisions check that the writer is that owner.
_WORK = (
    *(e.TurnStarted, e.TurnEnded, e.ReportSent, e.PlaceReleased, e.PresetAdapted),
    *(e.ModelDeferred, e.ModelRequested, e.ModelResponded, e.ModelFailed, e.ContextReplaced),
    *(e.ProviderStarted, e.ProviderProgressed, e.ProviderAsked, e.ProviderFinished),
    *(e.ToolJudged, e.HookStarted, e.HookFinished, e.ApprovalRequested, e.ToolStarted),
    *(e.WaitOpened, e.ToolSuspended, e.ToolWoken),
)
_DURING_A_RUN = (
    *_WORK,
    *(e.ApprovalAnswered, e.ToolFinished, e.PlaceRequested, e.PlaceTaken),
    *(e.RunClaimed, e.RunMoved, e.RunDeclined, e.RunSuspended, e.RunHalted),
    *(e.RunReleased, e.RunWoken, e.WaitClosed),
)
# These are legal while an agent is "ready" or "running", but not once a one-shot child is "done".
_OF_ANY_AGENT = (
    *(e.AgentStopped, e.BudgetSet, e.ChildAdded, e.MessageAccepted, e.MessageRead),
    *(e.ResourceAcquired, e.ResourceReady, e.ResourceReleasing, e.ResourceReleased),
)
_IN_A_BRANCH = (e.AgentBranched, e.SourceLeft)
OF_AN_IMPORT = (e.AgentImported, e.AgentLocated, e.UsageAdded, e.ImportReached)
_OF_A_TEAMMATE = (
    *(e.TeammateJoined, e.TeammateLeft),
    *(e.PlanRequired, e.PlanSubmitted, e.PlanApproved, e.PlanRefused),
    *(e.ShutdownRequested, e.ShutdownApproved, e.ShutdownRefused),
)
_OF_A_ROOT = (
    *(e.PresetStored, e.RosterStored, e.GrantAdded, e.RecordFinished),
    *(e.SignalReceived, e.SignalAwaited, e.SignalSettled),
    *(e.TreeBranched, e.SourceStored, e.SourceFollowed),
    *(e.TeamOpened, e.TeamClosed, e.TeamCommanded, e.TeammateAdded, e.MailSent),
    *(e.TaskCreated, e.TaskUpdated, e.TaskOffered, e.TaskClaimed, e.TaskCompleted, e.TaskReleased),
)


def _life(
    *also: Trigger, after_run: LifeState = "ready"
) -> dict[LifeState, dict[Trigger, LifeState]]:
    """The moves that all agents share. `also` are further events, legal with or without a run."""
    return {
        "new": {e.AgentSpawned: "spawned"},
        "spawned": {e.AgentDescribed: "ready"},
        "ready": {e.RunStarted: "running", **all_to("ready", *_OF_ANY_AGENT, *also)},
        "running": {
            e.RunEnded: after_run,
            e.RunAbandoned: "abandoned",
            **all_to("running", *_OF_ANY_AGENT, *_DURING_A_RUN, *also),
        },
        "abandoned": {e.RunStarted: "running"},
    }


def _life_of_a_root() -> dict[LifeState, dict[Trigger, LifeState]]:
    moves = _life(e.PresetChanged, *_OF_A_ROOT, *OF_AN_IMPORT, *_IN_A_BRANCH)
    moves["ready"] |= {e.CallMade: "ready", e.RecordStarted: "ready", e.TreeErased: "erased"}
    return {**moves, "erased": {}}


def _life_of_a_continuable_child() -> dict[LifeState, dict[Trigger, LifeState]]:
    moves = _life(e.PresetChanged, *_OF_A_TEAMMATE, *_IN_A_BRANCH)
    moves["ready"][e.WorktreeRemoved] = "ready"
    return moves


ONE_SHOT = StateTable[LifeState](
    "a one-shot child",
    {
        **_life(*_IN_A_BRANCH, after_run="done"),
        "done": all_to("done", (e.MessageAccepted, "news"), e.AgentBranched, e.WorktreeRemoved),
    },
)
CONTINUABLE = StateTable("a continuable child", _life_of_a_continuable_child())
IMPORTED = StateTable("an imported child", _life(e.PresetChanged, *OF_AN_IMPORT))
ROOT = StateTable("a root", _life_of_a_root())

# Foreground children and jobs differ in who gets the result, not in their states.
LIFE: dict[e.Route, StateTable[LifeState]] = {
    "foreground": ONE_SHOT,
    "job": ONE_SHOT,
    "continuable": CONTINUABLE,
    "imported": IMPORTED,
    "root": ROOT,
}

# A run is "lent" while its owner has passed it to a station, and "resting" while it only waits and
# needs no owner. A run with no owner allows `tool.finished`, because a foreground child finishes
# its parent's call when the child ends. Only in a branch can a run be claimed from its owner, which
# the fold of `run.claimed` checks.
OWNER = StateTable[OwnerState](
    "its run",
    {
        "absent": {
            (e.RunStarted, "queued"): "queued",
            (e.RunStarted, "owned"): "owned",
            **all_to("absent", e.MessageRead, e.AgentBranched),
        },
        "queued": {e.RunClaimed: "owned", **all_to("queued", e.AgentBranched, e.ToolFinished)},
        "owned": {
            e.RunReleased: "resting",
            e.RunMoved: "lent",
            e.RunSuspended: "suspended",
            e.RunAbandoned: "absent",
            e.RunEnded: "absent",
            e.AgentBranched: "queued",
            **all_to("owned", *_WORK, e.MessageRead, e.ToolFinished, e.RunClaimed),
        },
        "lent": {
            e.RunMoved: "owned",
            e.RunSuspended: "suspended",
            e.RunAbandoned: "absent",
            e.AgentBranched: "queued",
            **all_to("lent", *_WORK, e.MessageRead, e.ToolFinished),
        },
        "suspended": {
            e.RunAbandoned: "absent",
            e.RunClaimed: "owned",
            e.AgentBranched: "queued",
            e.ToolFinished: "suspended",
        },
        "resting": {**all_to("queued", e.RunWoken, e.AgentBranched), e.ToolFinished: "resting"},
    },
)

_AT_THE_GATE = (e.ToolJudged, e.ApprovalRequested, e.ApprovalAnswered, e.ToolFinished)
# A turn survives `run.abandoned`, so the next run continues it. A turn is "asking" while it waits
# for a model, and "away" while an outside provider runs it. A fork copies its parent's history up
# to the last time that the parent's turn was "between".
TURN = StateTable[TurnState](
    "its turn",
    {
        "between": {
            e.TurnStarted: "acting",
            **all_to("between", e.MessageRead, e.RunMoved, e.RunAbandoned, e.RunEnded),
        },
        "acting": {
            e.ModelRequested: "asking",
            e.ProviderStarted: "away",
            e.TurnEnded: "between",
            **all_to("acting", *_AT_THE_GATE, e.ToolStarted, e.MessageRead, e.ReportSent),
            **all_to("acting", e.ModelDeferred, e.PresetAdapted, e.RunMoved, e.RunAbandoned),
        },
        "away": {
            **all_to("acting", e.ProviderFinished, e.RunAbandoned),
            **all_to("away", *_AT_THE_GATE, e.ProviderProgressed, e.ProviderAsked),
        },
        "asking": all_to(
            "acting", e.ModelResponded, e.ModelFailed, e.ContextReplaced, e.RunAbandoned
        ),
    },
)

# A stop, an interrupt or a failure halts a run. From then on the run only cleans up, and it ends
# with the status that halted it. A stop overrides a halt that would have spared the descendants.
HALT = StateTable[HaltState](
    "its run",
    {
        "working": {
            (e.RunHalted, "interrupted"): "interrupted",
            (e.RunHalted, "lost"): "lost",
            (e.RunHalted, "failed"): "failed",
            (e.RunHalted, "killed"): "killed",
            **all_to("working", e.TurnStarted, e.ModelRequested, e.RunEnded),
            **all_to("working", e.ProviderStarted, e.ProviderAsked),
            **all_to("working", e.ApprovalRequested, e.ToolStarted, e.WaitOpened),
            **all_to("working", e.ModelDeferred, e.PlaceRequested, e.PlaceTaken),
        },
        "interrupted": {(e.RunHalted, "killed"): "killed", (e.RunEnded, "interrupted"): "working"},
        "lost": {(e.RunHalted, "killed"): "killed", (e.RunEnded, "lost"): "working"},
        "failed": {(e.RunEnded, "failed"): "working"},
        "killed": {(e.RunEnded, "killed"): "working"},
    },
)

# While a hook runs, its run begins nothing else and does not end.
HOOK = StateTable[HookState](
    "a hook",
    {
        "idle": {
            e.HookStarted: "running",
            **all_to("idle", e.TurnStarted, e.TurnEnded, e.ModelRequested, e.ToolStarted),
            **all_to("idle", e.RunMoved, e.RunAbandoned, e.RunEnded, e.AgentBranched),
        },
        "running": all_to("idle", e.HookFinished, e.RunAbandoned, e.AgentBranched),
    },
)

_PARKING = (e.AgentStopped, e.RunHalted, e.TeammateLeft, e.CallMade, e.RecordStarted)
# While an agent is "parked", messages do not wake it. A new agent is parked, and a prompt or a
# follow-up (an "order") wakes it. The log of an imported agent may begin with any kind of message,
# so an imported agent is awake from the start.
MAIL = StateTable[MailState](
    "the agent",
    {
        "parked": {
            **all_to("awake", (e.MessageAccepted, "order"), e.AgentImported),
            **all_to("parked", (e.MessageAccepted, "news"), *_PARKING),
        },
        "awake": {
            **all_to("parked", *_PARKING),
            **all_to("awake", e.MessageAccepted, e.TurnStarted),
        },
    },
)

# Whether a teammate is working, idle or stopped is in the tables above, as for any child.
_TAKING_PART = (e.TurnStarted, e.MessageAccepted, e.PlanSubmitted)
TEAMMATE = StateTable[TeammateRole](
    "its place in a team",
    {
        "outsider": {
            e.TeammateJoined: "member",
            **all_to("outsider", e.TurnStarted, e.MessageAccepted),
        },
        "member": {
            e.ShutdownRequested: "asked",
            e.TeammateLeft: "left",
            **all_to("member", *_TAKING_PART, e.PlanRequired),
        },
        "asked": {
            e.ShutdownApproved: "leaving",
            e.ShutdownRefused: "member",
            **all_to("asked", *_TAKING_PART),
        },
        "leaving": {e.TeammateLeft: "left"},
        "left": {(e.MessageAccepted, "news"): "left"},
    },
)

PLAN = StateTable[PlanState](
    "its plan",
    {
        "free": {e.PlanRequired: "planning"},
        "planning": {e.PlanSubmitted: "submitted"},
        "submitted": {e.PlanApproved: "free", e.PlanRefused: "planning"},
    },
)

# Outside a budget that queues, every run stays "held". A run that waits under one ancestor's budget
# may go on to wait under another's. `decisions/places.py` explains the rules.
PLACE = StateTable[PlaceState](
    "its place",
    {
        "held": {
            e.PlaceRequested: "requested",
            e.PlaceReleased: "released",
            **all_to("held", e.ModelDeferred, e.ModelRequested, e.ProviderStarted, e.ToolStarted),
            e.RunEnded: "held",
        },
        "requested": {e.PlaceRequested: "requested", **all_to("held", e.PlaceTaken, e.RunEnded)},
        "released": {
            e.PlaceRequested: "requested",
            (e.ToolStarted, "reuses"): "released",
            **all_to("held", e.PlaceTaken, e.RunEnded),
        },
    },
)


def _at_the_gate(
    cleared: Mapping[Trigger, CallState],
) -> dict[CallState, Mapping[Trigger, CallState]]:
    """The states of a call before it begins. `cleared` are the moves by which the call begins.

    A call becomes "held" after a verdict of "ask", and after a hook has asked about it or rewritten
    it. It is also held after an approval, because a rule may have denied the call while the request
    was open. Only a verdict of "allow" releases a held call.

    A takeover makes a held call "pending" again. The new owner may then start the call with no
    verdict, if the policy that held the call has gone. A denial is final. In a branch, a call that
    was at the gate passes the gate again from its start.
    """
    undecided: dict[Trigger, CallState] = {
        (e.ToolJudged, "allow"): "pending",
        (e.ToolJudged, "ask"): "held",
        (e.ToolJudged, "deny"): "denied",
        (e.ToolFinished, "not ok"): "finished",
        **all_to("pending", e.RunAbandoned, e.AgentBranched),
    }
    objected: dict[Trigger, CallState] = {
        (e.HookFinished, "ask"): "held",
        (e.HookFinished, "deny"): "denied",
        **all_to("pending", e.RunAbandoned, e.AgentBranched),
    }
    return {
        "pending": {**cleared, e.HookStarted: "in_hooks", **undecided},
        "held": {
            e.HookStarted: "held_in_hooks",
            e.ApprovalRequested: "awaiting_approval",
            **undecided,
        },
        "in_hooks": {(e.HookFinished, "pass"): "pending", **objected},
        "held_in_hooks": {(e.HookFinished, "pass"): "held", **objected},
        "awaiting_approval": {
            (e.ApprovalAnswered, "approved"): "held",
            (e.ApprovalAnswered, "refused"): "denied",
            e.AgentBranched: "pending",
            **all_to("awaiting_approval", e.ToolJudged, e.RunAbandoned),
        },
        "denied": {
            (e.ToolFinished, "not ok"): "finished",
            e.AgentBranched: "pending",
            **all_to("denied", (e.ToolJudged, "deny"), e.RunAbandoned),
        },
    }


# A call is "delegated" while a foreground child works on it, "watching" while it waits for another
# agent, and "resting" while its tool has been put to rest. None of these has an effect in flight,
# so a takeover leaves them as they are.
TOOL_CALL = StateTable[CallState](
    "the call",
    {
        **_at_the_gate(
            {
                **all_to("running", (e.ToolStarted, "runs"), (e.ToolStarted, "reuses")),
                (e.ToolStarted, "waits"): "watching",
            }
        ),
        "running": {
            e.ToolFinished: "finished",
            e.ChildAdded: "delegated",
            e.ToolSuspended: "resting",
            e.RunAbandoned: "pending",
        },
        "delegated": {e.ToolFinished: "finished"},
        "watching": {e.ToolFinished: "finished"},
        "resting": {
            (e.ToolFinished, "not ok"): "finished",
            **all_to("pending", e.ToolWoken, e.AgentBranched),
        },
    },
)

WAIT = StateTable[WaitState](
    "the wait",
    {"absent": {e.WaitOpened: "open"}, "open": {e.WaitClosed: "closed"}, "closed": {}},
)

# An outside provider asks for permission, and then makes the call itself. So its request passes
# the same gate, and finishes with no `tool.started`.
PROVIDER_REQUEST = StateTable("the request", _at_the_gate({(e.ToolFinished, "ok"): "finished"}))

# Releasing a pending task ends its reservation.
TASK = StateTable[TaskStatus](
    "the task",
    {
        "pending": {
            e.TaskClaimed: "in_progress",
            **all_to("pending", e.TaskUpdated, e.TaskReleased),
        },
        "in_progress": {
            e.TaskCompleted: "completed",
            e.TaskReleased: "pending",
            e.TaskUpdated: "in_progress",
        },
        "completed": {},
    },
)

# After a takeover a worktree is acquired again, which checks it.
RESOURCE = StateTable[ResourceState](
    "the resource",
    {
        "absent": {e.ResourceAcquired: "acquiring"},
        "acquiring": {
            e.ResourceReady: "ready",
            e.ResourceReleasing: "releasing",
            e.ResourceReleased: "absent",
        },
        "ready": {
            e.ResourceAcquired: "acquiring",
            e.ResourceReleasing: "releasing",
            e.ResourceReleased: "absent",
        },
        "releasing": {e.ResourceReleased: "absent"},
    },
)


class Phase(NamedTuple):
    """An agent's state in each of its tables."""

    life: LifeState = "new"
    owner: OwnerState = "absent"
    turn: TurnState = "between"
    halt: HaltState = "working"
    hook: HookState = "idle"
    mail: MailState = "parked"
    team: TeammateRole = "outsider"
    plan: PlanState = "free"
    place: PlaceState = "held"


# The tables of the fields of `Phase` after `life`, in their order.
ASPECTS: tuple[StateTable[Any], ...] = (OWNER, TURN, HALT, HOOK, MAIL, TEAMMATE, PLAN, PLACE)


@cache
def transition(route: e.Route, phase: Phase, kind: type[e.DomainEvent], variant: str) -> Phase:
    """The phase that follows the event. Raises `IllegalTransition` if any table forbids it."""
    life = LIFE[route].after(phase.life, kind, variant)
    aspects: list[Any] = [
        table.after(state, kind, variant) if kind in table.events else state
        for table, state in zip(ASPECTS, phase[1:], strict=True)
    ]
    return Phase(life, *aspects)
