"""Defines the rows of the exported tables. The tables' names, columns and types are public.

A `TextColumn` holds text that a user, a model or a tool wrote. Such a column is null in an export
without text.
"""

from functools import cache
from typing import Annotated, NamedTuple, TypeAlias, get_args, get_type_hints

# Times are in ISO 8601 format, in UTC, with microseconds.
TimeColumn: TypeAlias = Annotated[str, "time"]
TextColumn: TypeAlias = Annotated[str | None, "text"]


class EventRow(NamedTuple):
    """A row of the `events` table: one event of the log, with its body as JSON in `data`."""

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
    """A row of the `agents` table: one agent's current state and its own usage.

    `project` is the folder in which an imported agent began, or else its root's. `metadata` is the
    root's, as JSON.
    """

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
    estimated_calls: int
    project: TextColumn
    git_branch: TextColumn
    metadata: TextColumn


class RunRow(NamedTuple):
    """A row of the `runs` table: one run of an agent.

    `status` is null until the run ends. Besides the usual statuses, it can be `abandoned`, for a
    run that another run continues. `parent_call_id` is the tool call that started the agent, if a
    tool call did.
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
    """A row of the `model_calls` table: one attempt to call a model.

    `outcome` is `stop`, `length`, `refusal`, `summary`, `failed` or `unanswered`, and is null until
    the call ends. A row whose outcome is `usage` holds tokens that were reported separately from
    any call, as an outside provider's tokens are. The tokens in an agent's rows therefore add up to
    the agent's own total. `model` is the agent's model, and `answered_by` is the model that gave
    the response. `estimated_calls` is 1 if the server reported no tokens.

    In a branch, `from_source` is `copied` for a call that the source made before the cut, and
    `reused` for a call that the source's record answered. Such a row has no tokens and no cost.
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
    answered_by: str | None = None
    estimated_calls: int = 0
    from_source: str | None = None


class ToolCallRow(NamedTuple):
    """A row of the `tool_calls` table: one call of a tool.

    `started_at` is when the tool began to run or, if it never ran, when the call was requested.
    The call's `seconds` include its waits. `from_source` is as in `ModelCallRow`. `arguments` are
    the model's, and `approved_arguments` are set if an approver changed those.
    """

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
    from_source: str | None = None
    approved_arguments: TextColumn = None


class WaitRow(NamedTuple):
    """A row of the `waits` table: one wait of a tool call.

    `kind` is `question`, `signal`, `sleep`, `child` or `step`. `text` is the question, the signal's
    name, the child's label or the name of the step's function. `value` is JSON. In a branch,
    `from_source` says where the outcome came from or, until there is one, the wait.
    """

    id: str
    agent_id: str
    root_id: str
    tool_call_id: str
    tool: str | None
    kind: str
    text: TextColumn
    child_id: str | None
    deadline: TimeColumn | None
    started_at: TimeColumn
    ended_at: TimeColumn | None = None
    seconds: float | None = None
    outcome: str | None = None
    given_by: str | None = None
    value: TextColumn = None
    error: TextColumn = None
    from_source: str | None = None


class MessageRow(NamedTuple):
    """A row of the `messages` table: one message that entered an agent's inbox.

    `agent_id` is the recipient. For a team's message, `envelope` is the message's type.
    """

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
    """A row of the `decisions` table: one decision about a tool call, a plan or a shutdown.

    `kind` is `gate` (the permission rules), `hook`, `approval`, `plan` or `shutdown`. `verdict` is
    `allow`, `ask` or `deny`. `agent_id` is the agent that the decision is about.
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


class ArchivedRow(NamedTuple):
    """A row of the `archived` table: what an archived tree's agents of one type spent on one model.

    `cost_usd` covers the calls that have a price, and `unpriced_calls` counts the other calls.
    """

    root_id: str
    archived_at: TimeColumn
    agent_type: str | None
    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced_calls: int
    estimated_calls: int


AnyRow: TypeAlias = (
    EventRow
    | AgentTableRow
    | RunRow
    | ModelCallRow
    | ToolCallRow
    | WaitRow
    | MessageRow
    | DecisionRow
    | ArchivedRow
)
TABLES: dict[str, type[AnyRow]] = {
    "events": EventRow,
    "agents": AgentTableRow,
    "runs": RunRow,
    "model_calls": ModelCallRow,
    "tool_calls": ToolCallRow,
    "waits": WaitRow,
    "messages": MessageRow,
    "decisions": DecisionRow,
    "archived": ArchivedRow,
}


class Column(NamedTuple):
    """A column of an exported table. `type` is its SQL type, and `is_text` marks a `TextColumn`."""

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
