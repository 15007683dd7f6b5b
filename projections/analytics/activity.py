"""What one transaction changed of one agent, which live telemetry is made from."""

import contextvars
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from .rows import ModelCallRow, RunRow, ToolCallRow, WaitRow

# A row that has a start and an end, and so becomes a span.
TimedRow: TypeAlias = RunRow | ModelCallRow | ToolCallRow | WaitRow
# What a run can be queued for: an engine, a place under `max_running`, or its model.
QueuedFor: TypeAlias = Literal["engine", "place", "model"]


class AgentNames(NamedTuple):
    """The facts about an agent that name its spans."""

    label: str
    agent_type: str | None
    provider: str | None


@dataclass(slots=True)
class AgentActivity:
    """What one transaction changed of one agent, as one engine saw it.

    Spans belong to the engine that owns the agent's run. `taken_at` is the time at which this
    engine took the run, if it did so in this transaction, and `is_owned` says whether it has the
    run now. `ended` holds the rows that the transaction completed, and `open` those that have begun
    and not ended. `traceparent` is that of the request that the run works on. `inherited_trace` is
    that of the nearest ancestor's request. A resumed run and the call of an external loop have no
    traceparent in the log, so `callers` has their callers' context variables, by the row's id.

    Metrics belong to the engine that wrote an event, so that each is counted once. `written` holds
    those of the ended rows, `queued` the times in a queue that ended, and `recoveries` the reasons
    for which runs were taken over.
    """

    agent_id: str
    names: AgentNames
    depth: int
    is_owned: bool
    taken_at: str | None = None
    traceparent: str | None = None
    inherited_trace: str | None = None
    callers: dict[str, contextvars.Context] = field(default_factory=dict)
    ended: list[TimedRow] = field(default_factory=list)
    open: list[TimedRow] = field(default_factory=list)
    written: list[TimedRow] = field(default_factory=list)
    queued: list[tuple[QueuedFor, float]] = field(default_factory=list)
    recoveries: list[str] = field(default_factory=list)
