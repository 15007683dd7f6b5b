"""Works out which event types, and which transitions of the state tables, a log has reached.

A transition is written as "turn: acting > model.requested". The life tables of the three kinds of
agent that an engine runs count as one table, because they are built from the same moves. What only
an importer writes is left out.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, TypeAlias

from ...domain import events as e
from ...domain.aggregates import lifecycle
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.resources import ResourceEvent
from ...domain.aggregates.state_tables import StateTable, describe, variant_of
from ...domain.errors import Damaged
from ...domain.events.codec import Row, decode_row

_ASPECTS = dict(zip(lifecycle.Phase._fields[1:], lifecycle.ASPECTS, strict=True))
_TABLES: tuple[tuple[str, StateTable[Any]], ...] = (
    *(("life", each) for each in (lifecycle.ROOT, lifecycle.CONTINUABLE, lifecycle.ONE_SHOT)),
    *_ASPECTS.items(),
    ("call", lifecycle.TOOL_CALL),
    ("provider's request", lifecycle.PROVIDER_REQUEST),
    ("wait", lifecycle.WAIT),
    ("resource", lifecycle.RESOURCE),
    ("task", lifecycle.TASK),
)
_NAMES = {table: name for name, table in _TABLES}

# A table, and the state that something has in it.
_TableState: TypeAlias = tuple[StateTable[Any], str]


def reached_by(rows: Iterable[Row]) -> set[str]:
    """Folds a sound log, and returns the event types and transitions that are not erased."""
    agents, reached = dict[str, Agent](), set[str]()
    for row in rows:
        reached.add(row.type)
        if row.type == e.TreeErased.type:
            reached.update(_moves(((lifecycle.ROOT, "ready"),), e.TreeErased, ""))
            continue
        try:
            record = decode_row(row)
        except Damaged:
            continue
        if (agent := agents.get(row.stream)) is None:
            agent = agents[row.stream] = Agent(row.stream, record.root)
        event, variant = record.event, variant_of(record.event)
        reached.update(_moves_of_agent(agent.route, agent.phase, type(event), variant))
        reached.update(_moves(tuple(_parts_moved(agent, event)), type(event), variant))
        agent.apply(event)
    return reached


def event_types() -> list[str]:
    return [name for name, kind in e.EVENT_TYPES.items() if kind not in lifecycle.OF_AN_IMPORT]


def transitions() -> list[str]:
    listed = (
        f"{name}: {state} > {describe(trigger)}"
        for name, table in _TABLES
        for state, moves in table.moves.items()
        for trigger in moves
        if trigger not in lifecycle.OF_AN_IMPORT
    )
    return list(dict.fromkeys(listed))


def unreached(reached: Collection[str]) -> list[str]:
    return [each for each in (*event_types(), *transitions()) if each not in reached]


def summary(reached: Collection[str]) -> str:
    types, moves = (
        f"{len(set(listed).intersection(reached))} of {len(listed)}"
        for listed in (event_types(), transitions())
    )
    return f"Reached: {types} event types, and {moves} transitions."


@cache
def _moves_of_agent(
    route: e.Route, phase: lifecycle.Phase, kind: type[e.DomainEvent], variant: str
) -> list[str]:
    tables = (lifecycle.LIFE[route], *lifecycle.ASPECTS)
    return _moves(tuple(zip(tables, phase, strict=True)), kind, variant)


@cache
def _moves(states: tuple[_TableState, ...], kind: type[e.DomainEvent], variant: str) -> list[str]:
    moves = []
    for table, state in states:
        trigger = next((t for t in ((kind, variant), kind) if t in table.moves[state]), None)
        moves += [f"{_NAMES[table]}: {state} > {describe(trigger)}"] if trigger else []
    return moves


def _parts_moved(agent: Agent, event: e.DomainEvent) -> Iterator[_TableState]:
    """The states of the calls, waits, resources and tasks that the event is about to move."""
    if isinstance(event, ResourceEvent):
        resource = agent.ledger.resources.get(event.id)
        yield lifecycle.RESOURCE, resource.state if resource else "absent"
    elif isinstance(event, e.WaitOpened | e.WaitClosed):
        yield lifecycle.WAIT, "absent" if isinstance(event, e.WaitOpened) else "open"
    elif agent.team and (task := agent.team.tasks.get(getattr(event, "task", 0))):
        yield lifecycle.TASK, task.status
    elif turn := agent.turn:
        due = [agent.due_call] if agent.due_call else []
        groups = turn.running, turn.delegated, turn.watching, turn.resting
        begun = [call for calls in groups for call in calls.values()]
        if isinstance(event, e.RunAbandoned | e.AgentBranched | e.ApprovalAnswered):
            calls = [*due, *begun]
        else:
            calls = [each for each in (*due, *begun) if each.index == getattr(event, "call", None)]
        for call in calls:
            yield (
                lifecycle.PROVIDER_REQUEST if call.from_provider else lifecycle.TOOL_CALL,
                call.state,
            )
