"""A state table, and how an event is looked up in one. `lifecycle` holds the tables themselves."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from .. import events as e
from ..errors import IllegalTransition

State = TypeVar("State", bound=str)
# A trigger is what causes a move: every event of a class, or only the events of one variant.
Trigger: TypeAlias = type[e.DomainEvent] | tuple[type[e.DomainEvent], str]


class StateTable(Generic[State]):
    """A state machine: for each state, the events that may come next and the state each leads to.

    The first state is the initial one. `subject` names what has the states, for error messages.
    """

    def __init__(self, subject: str, moves: Mapping[State, Mapping[Trigger, State]]) -> None:
        self.subject, self.moves = subject, moves
        self.events = frozenset(
            trigger[0] if isinstance(trigger, tuple) else trigger
            for allowed in moves.values()
            for trigger in allowed
        )

    def after(self, state: State, kind: type[e.DomainEvent], variant: str = "") -> State:
        """The state that follows the event. Raises `IllegalTransition` if the table has none."""
        allowed = self.moves[state]
        if following := allowed.get((kind, variant)) or allowed.get(kind):
            return following
        event = describe((kind, variant) if variant else kind)
        raise IllegalTransition(f"{event} cannot happen while {self.subject} is {state}")


def all_to(state: State, *triggers: Trigger) -> dict[Trigger, State]:
    """The moves by which each of the triggers leads to this state."""
    return dict.fromkeys(triggers, state)


def describe(trigger: Trigger) -> str:
    return f"{trigger[0].type} ({trigger[1]})" if isinstance(trigger, tuple) else trigger.type


def variant_of(event: e.DomainEvent) -> str:
    """The part of an event's content that the tables distinguish. It is "" for most events."""
    variant = _VARIANTS.get(type(event))
    return variant(event) if variant else ""


def _hook_variant(event: e.HookFinished) -> str:
    """The hooks' verdict. Rewritten arguments count as "ask", because they must be judged again."""
    rewritten = event.answer.verdict == "pass" and event.answer.arguments is not None
    return "ask" if rewritten else event.answer.verdict


_VARIANTS: dict[type[e.DomainEvent], Callable[[Any], str]] = {
    e.MessageAccepted: lambda event: "order" if event.kind in e.REQUESTS else "news",
    e.RunStarted: lambda event: "queued" if event.engine is None else "owned",
    e.RunHalted: lambda event: event.ending.status,
    e.RunEnded: lambda event: event.status,
    e.ToolJudged: lambda event: event.verdict,
    e.HookFinished: _hook_variant,
    e.ApprovalAnswered: lambda event: "approved" if event.approved else "refused",
    e.ToolStarted: lambda event: "waits" if event.awaits else "reuses" if event.reused else "runs",
    e.ToolFinished: lambda event: "ok" if event.outcome == "ok" else "not ok",
}
