"""The SQL queries behind `retinue stats`, which summarise the analytics tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import get_args

from ...domain.errors import InvalidInput
from ...domain.events.codec import timestamp
from ...domain.values.results import Status
from .staging import Contents

# The `agents` table is needed with its text, because the summaries show labels and metadata.
CONTENTS: Contents = {"agents": True} | dict.fromkeys(
    ("runs", "model_calls", "tool_calls", "archived"), False
)
GROUPINGS = ("root", "agent-type", "model", "tool", "day", "project")
METADATA = "metadata."
# The dates, in UTC, on which anything began.
DATES = """SELECT DISTINCT started_at::DATE AS date FROM (SELECT started_at FROM runs
    UNION ALL SELECT started_at FROM model_calls UNION ALL SELECT started_at FROM tool_calls)"""

# Python cannot convert the local times of the last day of the year 9999.
_LAST_DATE = date(9999, 12, 29)
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_GAPS = ("unpriced_calls", "estimated_calls", "unanswered_calls")
_COUNTS = ("runs", *get_args(Status), "model_calls", "tool_calls", *_TOKENS, *_GAPS)


def _outcomes(column: str, *outcomes: str) -> str:
    return ", ".join(f"count(*) FILTER ({column} = '{each}') AS \"{each}\"" for each in outcomes)


def _sums(*names: str) -> str:
    return ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in names)


def _literal(text: str) -> str:
    """Returns SQL for a text. In hexadecimal, no character of the text can have a meaning."""
    return f"decode(unhex('{text.encode(errors='replace').hex()}'))"


# The total cost of the calls that have a price. It is null (unknown) if the priced calls cost
# nothing and some calls have no price.
_COST = """CASE WHEN sum(cost_usd) > 0 OR coalesce(sum(unpriced_calls), 0) = 0
    THEN round(coalesce(sum(cost_usd), 0), 9) END AS cost_usd"""
_HIT_RATE = "sum(cache_read_tokens) / nullif(sum(input_tokens), 0) AS cache_hit_rate"
_TIMES = "round(sum(seconds), 6) AS seconds, round(median(seconds), 6) AS median_seconds"
# A run that has not ended has lasted at least until the end of its last call.
_LAST_CALL = "max(ended_at) FILTER (run_id IS NOT NULL) AS ended_at"
_COSTLIEST = "ORDER BY cost_usd DESC NULLS LAST, sum(input_tokens) + sum(output_tokens) DESC, 1"
_OF_AGENTS = f"count(agent_id) AS agents, {_sums(*_COUNTS)}, {_COST}, {_HIT_RATE}"
_ROOTS = "count(DISTINCT root_id) FILTER (agent_id IS NOT NULL) AS roots"
_IS_ARCHIVED = "agent_id IS NULL AS archived"


@dataclass(frozen=True, slots=True)
class StatsScope:
    """What a summary covers: the runs and calls of a tree, or those that began in a period.

    The times are in Unix seconds. The period includes `since`, and does not include `until`.
    """

    root_id: str | None = None
    since: float | None = None
    until: float | None = None

    @property
    def has_period(self) -> bool:
        return self.since is not None or self.until is not None

    def total(self) -> str:
        return f"""
            SELECT {_ROOTS}, {_OF_AGENTS},
                count(DISTINCT root_id) FILTER (agent_id IS NULL) AS archived_roots
            FROM {self._agents()}"""

    def by(self, grouping: str, dates: Iterable[date] = ()) -> str:
        """The query for a grouping that `check_grouping` accepts. Days need the rows of `DATES`."""
        match grouping:
            case "root":
                return f"""
                    SELECT root_id, any_value(root_label) AS label, {_OF_AGENTS},
                        epoch(max(ended_at) - min(started_at)) AS seconds,
                        count(agent_id) = 0 AS archived
                    FROM {self._agents()} GROUP BY root_id {_COSTLIEST}"""
            case "agent-type":
                return f"""
                    SELECT agent_type, {_OF_AGENTS}, {_TIMES}
                    FROM {self._agents()} GROUP BY agent_type {_COSTLIEST}"""
            case "model":
                return self._by_model()
            case "tool":
                return f"""
                    SELECT name AS tool, count(*) AS calls,
                        {_outcomes("outcome", "ok", "error", "cancelled", "unknown")},
                        count(refusal) AS refused, {_TIMES}
                    FROM {self._calls("tool_calls")} GROUP BY name ORDER BY calls DESC, name"""
            case "day":
                return _grouped("day", "day", self._agents(_local_days(dates)), "ORDER BY 1")
            case "project":
                return _grouped("project", "project", self._agents(), _COSTLIEST)
        value = _metadata_value(grouping.removeprefix(METADATA))
        return _grouped("metadata", value, self._agents(), _COSTLIEST)

    def left_out(self) -> str:
        """The query for what no summary counts.

        That is the calls that a branch `copied` or `reused`, and the `archived` trees that may have
        worked in the period. The log does not say when an archived tree made its calls.
        """
        may_overlap = self._rows("archived", time="archived_at", has_end=False)
        return f"""
            SELECT {_outcomes("from_source", "copied", "reused")},
                (SELECT count(DISTINCT root_id) FROM {may_overlap} WHERE {self.has_period})
                    AS archived
            FROM (
                SELECT from_source FROM {self._rows("model_calls")} WHERE step IS NOT NULL
                UNION ALL SELECT from_source FROM {self._rows("tool_calls")})"""

    def _by_model(self) -> str:
        calls = f"""(
            SELECT * REPLACE (if(step IS NULL, NULL, seconds) AS seconds) FROM {self._model_calls()}
            UNION ALL BY NAME FROM {self._archived()})"""
        outcomes = "stop", "length", "refusal", "summary", "failed", "unanswered"
        return f"""
            SELECT model, count(step) AS calls, {_outcomes("outcome", *outcomes)},
                {_sums(*_TOKENS, *_GAPS)}, {_COST}, {_HIT_RATE}, {_TIMES}
            FROM {calls} GROUP BY model {_COSTLIEST}"""

    def _agents(self, days: str | None = None) -> str:
        """A row for each agent, or for each agent and day, and the rows of the archived trees.

        An abandoned run and the run that continues it count as one run.
        """
        keys, on_days = "agent_id", ""
        if days:
            keys, on_days = "agent_id, day", f"ASOF JOIN {days} ON started_at >= begins"
        pieces = f"""(
            SELECT {keys}, count(*) FILTER (continues IS NULL) AS runs,
                {_outcomes("status", *get_args(Status))}, sum(seconds) AS seconds,
                min(started_at) AS started_at, max(coalesce(ended_at, started_at)) AS ended_at
            FROM {self._rows("runs")} {on_days} GROUP BY {keys}
            UNION ALL BY NAME
            SELECT {keys}, count(step) AS model_calls, {_sums(*_TOKENS, *_GAPS)},
                sum(cost_usd) AS cost_usd, {_LAST_CALL}
            FROM {self._model_calls()} {on_days} GROUP BY {keys}
            UNION ALL BY NAME
            SELECT {keys}, count(*) AS tool_calls, {_LAST_CALL}
            FROM {self._calls("tool_calls")} {on_days} GROUP BY {keys})"""
        work = f"""(
            SELECT {keys}, {_sums(*_COUNTS)}, sum(cost_usd) AS cost_usd, sum(seconds) AS seconds,
                min(started_at) AS started_at, max(ended_at) AS ended_at
            FROM {pieces} GROUP BY {keys})"""
        return f"""(
            SELECT own.id AS agent_id, own.root_id, own.agent_type, own.metadata,
                root.label AS root_label, coalesce(root.project, own.project) AS project,
                work.* EXCLUDE (agent_id)
            FROM {self._rows("agents", time=None)} own
            LEFT JOIN agents root ON root.id = own.root_id
            {"JOIN" if days or self.has_period else "LEFT JOIN"} {work} work ON agent_id = own.id
            UNION ALL BY NAME FROM {self._archived()})"""

    def _archived(self) -> str:
        """An archived tree has no agents any more, but what it spent counts, unless in a period."""
        return f"(FROM {self._rows('archived', time=None)} WHERE NOT {self.has_period})"

    def _model_calls(self) -> str:
        return f"""(
            SELECT *, (cost_usd IS NULL)::BIGINT AS unpriced_calls,
                (outcome IN ('failed', 'unanswered') AND input_tokens = 0)::BIGINT
                    AS unanswered_calls
            FROM {self._calls("model_calls")})"""

    def _calls(self, table: str) -> str:
        """The calls that a branch copied or reused are not its work."""
        return f"(FROM {self._rows(table)} WHERE from_source IS NULL)"

    def _rows(self, table: str, time: str | None = "started_at", *, has_end: bool = True) -> str:
        conditions = [f"root_id = {_literal(self.root_id)}" if self.root_id else "true"]
        for sign, bound in ((">=", self.since), ("<", self.until if has_end else None)):
            if time and bound is not None:
                conditions.append(f"{time} {sign} TIMESTAMP '{timestamp(bound)}'")
        return f"(FROM {table} WHERE {' AND '.join(conditions)})"


def check_grouping(grouping: str) -> None:
    has_key = grouping.startswith(METADATA) and grouping != METADATA
    if grouping not in GROUPINGS and not has_key:
        raise InvalidInput(
            f"there is no grouping {grouping[:80]!r}; give one of {', '.join(GROUPINGS)},"
            f" or {METADATA}KEY"
        )


def _grouped(name: str, value: str, agents: str, order: str) -> str:
    """Groups by something that archiving erases, so that the archived trees have their own row."""
    return f"""
        SELECT {value} AS {name}, {_ROOTS}, {_OF_AGENTS}, {_IS_ARCHIVED}
        FROM {agents} GROUP BY 1, archived {order}"""


def _metadata_value(key: str) -> str:
    """SQL for a key's value in the metadata. If there is no such key, dots lead into objects."""

    def at(names: Sequence[str]) -> str:
        pointer = "".join(f"/{name.replace('~', '~0').replace('/', '~1')}" for name in names)
        return f"json_extract(metadata, {_literal(pointer)})"

    return f"nullif(coalesce({at([key])}, {at(key.split('.'))}), 'null'::JSON)"


def _local_days(dates: Iterable[date]) -> str:
    """A table of the local days that overlap these dates in UTC, and when each day `begins`."""
    days = {date(1970, 1, 1)}
    for each in dates:
        days.update(min(each, _LAST_DATE) + timedelta(shift) for shift in (-1, 0, 1))
    values = (f"('{day}', TIMESTAMP '{timestamp(local_midnight(day))}')" for day in sorted(days))
    return f"(VALUES {', '.join(values)}) days (day, begins)"


def local_midnight(day: date) -> float:
    """The Unix time at which a day begins in the user's time zone."""
    return datetime(day.year, day.month, day.day).timestamp()
