"""The legal transitions of an agent, as tables that move together.

An event must be allowed by every table that mentions it anywhere. A table that never mentions it
has no say. The diagrams in docs/architecture.md are drawn from these.
"""

from functools import cache
from typing import NamedTuple, TypeAlias

from .errors import IllegalTransition
from .events import Route

Table: TypeAlias = dict[str, dict[str, str]]


def _life(*, after_run: str) -> Table:
    idle = ("agent.stopped", "budget.set", "message.accepted", "child.added", "resource.acquired")
    working = (
        "run.claimed",
        "run.moved",
        "run.declined",
        "run.halted",
        "turn.started",
        "model.requested",
        "provider.started",
        "tool.started",
        "hook.started",
    )
    table = {
        "new": {"agent.spawned": "spawned"},
        "spawned": {"agent.described": "ready"},
        "ready": {"run.started": "running"}
        | dict.fromkeys((*idle, "call.made", "record.started"), "ready"),
        "running": {"run.ended": after_run, "run.abandoned": "abandoned"}
        | dict.fromkeys((*idle, *working, "run.suspended"), "running"),
        "abandoned": {"run.started": "running"},
    }
    if after_run == "done":
        table["done"] = {"message.accepted": "done"}
    return table


ONE_SHOT = _life(after_run="done")
RESUMABLE = _life(after_run="ready")

# Foreground children and jobs differ in who gets the result, not in their states.
LIFE: dict[Route, Table] = {
    "foreground": ONE_SHOT,
    "job": ONE_SHOT,
    "continuable": RESUMABLE,
    "root": RESUMABLE,
    "imported": RESUMABLE,
}

_AT_THE_GATE = ("tool.judged", "approval.requested", "approval.answered", "tool.finished")
# A turn survives `run.abandoned`: that is what resumes. A fork is cut where this was last
# `between`.
TURN: Table = {
    "between": {"turn.started": "acting"}
    | dict.fromkeys(("message.read", "run.moved", "run.abandoned", "run.ended"), "between"),
    "acting": {"model.requested": "asking", "provider.started": "away", "turn.ended": "between"}
    | dict.fromkeys(
        (
            *_AT_THE_GATE,
            "message.read",
            "tool.started",
            "report.sent",
            "run.moved",
            "run.abandoned",
        ),
        "acting",
    ),
    "away": {"provider.finished": "acting", "run.abandoned": "acting"}
    | dict.fromkeys((*_AT_THE_GATE, "provider.progressed", "provider.asked"), "away"),
    "asking": dict.fromkeys(
        ("model.responded", "model.failed", "context.replaced", "run.abandoned"), "acting"
    ),
}

# A stop, an interrupt or a failure halts a run. From then on it only cleans up.
HALT: Table = {
    "working": {
        "run.halted": "halting",
        "turn.started": "working",
        "model.requested": "working",
        "provider.started": "working",
        "provider.asked": "working",
        "approval.requested": "working",
        "tool.started": "working",
        "run.ended": "working",
    },
    "halting": {"run.halted": "halting", "run.ended": "working"},
}

# Whether a teammate is working, idle or stopped is in the tables above, as for any child.
_TAKING_PART = ("turn.started", "plan.submitted")
TEAMMATE: Table = {
    "outsider": {"teammate.joined": "member", "turn.started": "outsider"},
    "member": {"shutdown.requested": "asked", "teammate.left": "left"}
    | dict.fromkeys((*_TAKING_PART, "plan.required"), "member"),
    "asked": {"shutdown.approved": "leaving", "shutdown.refused": "member"}
    | dict.fromkeys(_TAKING_PART, "asked"),
    "leaving": {"teammate.left": "left"},
    "left": {},
}

PLAN: Table = {
    "free": {"plan.required": "planning"},
    "planning": {"plan.submitted": "submitted"},
    "submitted": {"plan.approved": "free", "plan.refused": "planning"},
}

# Each task of a team moves by itself. Releasing a pending one ends its reservation.
TASK: Table = {
    "pending": {
        "task.claimed": "in_progress",
        "task.updated": "pending",
        "task.released": "pending",
    },
    "in_progress": {
        "task.completed": "completed",
        "task.released": "pending",
        "task.updated": "in_progress",
    },
    "completed": {},
}

# Each resource moves by itself. After a takeover a worktree is acquired again, which checks it.
RESOURCE: Table = {
    "absent": {"resource.acquired": "acquiring"},
    "acquiring": {
        "resource.ready": "ready",
        "resource.releasing": "releasing",
        "resource.released": "absent",
    },
    "ready": {
        "resource.acquired": "acquiring",
        "resource.releasing": "releasing",
        "resource.released": "absent",
    },
    "releasing": {"resource.released": "absent"},
}


class Phase(NamedTuple):
    life: str = "new"
    turn: str = "between"
    halt: str = "working"
    team: str = "outsider"
    plan: str = "free"


@cache
def transition(route: Route, phase: Phase, event_type: str) -> Phase:
    states = []
    for table, state in zip((LIFE[route], TURN, HALT, TEAMMATE, PLAN), phase, strict=True):
        has_a_say = state == "new" or any(event_type in moves for moves in table.values())
        if has_a_say and event_type not in table[state]:
            raise IllegalTransition(f"{event_type} cannot happen to an agent that is {state}")
        states.append(table[state].get(event_type, state))
    return Phase(*states)
