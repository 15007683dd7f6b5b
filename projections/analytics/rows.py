"""The rows of the tables that are exported. Their names, columns and types are public.

A `TextColumn` holds what a user, a model or a tool wrote, and is null in an export without text.
"""

from functools import cache
from typing import Annotated, NamedTuple, TypeAlias, get_args, get_type_hints

# ISO 8601 in UTC, with microseconds.
TimeColumn: TypeAlias = Annotated[str, "time"]
TextColumn: TypeAlias = Annotated[str | None, "text"]


class EventRow(NamedTuple):
    position: int
    root: str | None
    stream: str
    version: int
    type: str
    schema: int | None
    time: TimeColumn | None
    commit: str | None
    cause: str | None
    hash: str | None
    data: TextColumn


class AgentTableRow(NamedTuple):
    id: str
    parent_id: str | None
    root_id: str
    depth: int
    label: TextColumn
    agent_type: str | None
    mode: str
    provider: str | None
    placement: str
    activity: str
    status: str | None
    stop_reason: str | None
    external_id: str | None
    diagnostic: TextColumn
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float | None
    unanswered_calls: int


class RunRow(NamedTuple):
    """`status` is also `abandoned` for one that another continues, and null while it lasts.

    `parent_call_id` is the tool call that started the agent, if one did.
    """

    id: str
    agent_id: str
    root_id: str
    parent_id: str | None
    parent_call_id: str | None
    continues: str | None
    started_at: TimeColumn
    ended_at: TimeColumn | None = None
    seconds: float | None = None
    status: str | None = None
    stop_reason: str | None = None
    error_code: str | None = None
    diagnostic: TextColumn = None
    output: TextColumn = None


class ModelCallRow(NamedTuple):
    """`outcome` is `stop`, `length`, `refusal`, `failed` or `unanswered`, or null while it lasts.

    It is `usage` for tokens that were reported apart from any one call, as an outside provider's
    are. So the tokens of an agent's rows add up to its own.
    """

    id: str
    agent_id: str
    root_id: str
    run_id: str | None
    step: int | None
    attempt: int | None
    model: str | None
    started_at: TimeColumn
    ended_at: TimeColumn | None = None
    seconds: float | None = None
    outcome: str | None = None
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    output: TextColumn = None
    error: TextColumn = None


class ToolCallRow(NamedTuple):
    """`started_at` is when it began or, if it never did, when it was asked for."""

    id: str
    agent_id: str
    root_id: str
    run_id: str | None
    step: int | None
    name: str
    started_at: TimeColumn
    ended_at: TimeColumn | None = None
    seconds: float | None = None
    outcome: str | None = None
    refusal: str | None = None
    arguments: TextColumn = None
    result: TextColumn = None


class MessageRow(NamedTuple):
    """`agent_id` is the recipient, and `envelope` the type of a team's message."""

    id: str
    agent_id: str
    root_id: str
    time: TimeColumn
    kind: str
    envelope: str | None
    sender: str
    asked_by: str | None
    text: TextColumn


class DecisionRow(NamedTuple):
    """`kind` is `gate`, `hook`, `approval`, `plan` or `shutdown`, and `agent_id` whom it is about.

    `verdict` is `allow`, `ask` or `deny`.
    """

    position: int
    agent_id: str
    root_id: str
    time: TimeColumn
    kind: str
    verdict: str
    tool_call_id: str | None
    tool: str | None
    decided_by: str | None
    reason: TextColumn


AnyRow: TypeAlias = (
    EventRow | AgentTableRow | RunRow | ModelCallRow | ToolCallRow | MessageRow | DecisionRow
)
TABLES: dict[str, type[AnyRow]] = {
    "events": EventRow,
    "agents": AgentTableRow,
    "runs": RunRow,
    "model_calls": ModelCallRow,
    "tool_calls": ToolCallRow,
    "messages": MessageRow,
    "decisions": DecisionRow,
}


class Column(NamedTuple):
    """`type` is its name in SQL."""

    name: str
    type: str
    is_text: bool


_SQL_TYPES = {
    TimeColumn: "TIMESTAMP",
    TextColumn: "VARCHAR",
    str: "VARCHAR",
    int: "BIGINT",
    float: "DOUBLE",
}


@cache
def columns(table: str) -> tuple[Column, ...]:
    return tuple(
        Column(name, _SQL_TYPES.get(hint) or _SQL_TYPES[get_args(hint)[0]], hint == TextColumn)
        for name, hint in get_type_hints(TABLES[table], include_extras=True).items()
    )
