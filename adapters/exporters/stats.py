"""The SQL queries behind `retinue stats`, which summarise the exported tables."""

from typing import get_args

from ...domain.values.results import Status
from .staging import Contents

# The `agents` table is exported with its text, because the summaries show agents' labels.
CONTENTS: Contents = {"agents": True} | dict.fromkeys(
    ("runs", "model_calls", "tool_calls", "archived"), False
)

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_COUNTS = (
    "runs",
    *get_args(Status),
    "model_calls",
    "tool_calls",
    *_TOKENS,
    "unpriced_calls",
    "estimated_calls",
)


def _outcomes(column: str, *outcomes: str) -> str:
    return ", ".join(f"count(*) FILTER ({column} = '{each}') AS \"{each}\"" for each in outcomes)


def _sums(*names: str) -> str:
    return ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in names)


# The total cost of the calls that have a price. It is null (unknown) if the priced calls cost
# nothing and some calls have no price.
_COST = """CASE WHEN sum(cost_usd) > 0 OR coalesce(sum(unpriced_calls), 0) = 0
    THEN round(coalesce(sum(cost_usd), 0), 9) END AS cost_usd"""
_UNPRICED = "count(*) FILTER (cost_usd IS NULL)"
_ESTIMATED = _sums("estimated_calls")
_TIMES = "round(sum(seconds), 6) AS seconds, round(median(seconds), 6) AS median_seconds"
# A run that has not ended has lasted at least until the end of its last call.
_LAST_CALL = "max(ended_at) FILTER (run_id IS NOT NULL)"
_COSTLIEST = "ORDER BY cost_usd DESC NULLS LAST, sum(input_tokens) + sum(output_tokens) DESC, 1"

# The calls that a branch copied or reused are not its work, and `FROM_SOURCE` counts them.
_MODEL_CALLS = "(FROM model_calls WHERE from_source IS NULL)"
_TOOL_CALLS = "(FROM tool_calls WHERE from_source IS NULL)"
FROM_SOURCE = f"""
    SELECT {_outcomes("from_source", "copied", "reused")} FROM (
        SELECT from_source FROM model_calls WHERE step IS NOT NULL
        UNION ALL SELECT from_source FROM tool_calls)"""

# An abandoned run and the run that continues it count as one run.
_EACH_AGENT = f"""
    (SELECT id AS agent_id, root_id, parent_id, label, agent_type FROM agents)
    LEFT JOIN (
        SELECT agent_id, count(*) FILTER (continues IS NULL) AS runs,
            {_outcomes("status", *get_args(Status))}, sum(seconds) AS seconds,
            min(started_at) AS started_at, max(coalesce(ended_at, started_at)) AS ended_at
        FROM runs GROUP BY agent_id) USING (agent_id)
    LEFT JOIN (
        SELECT agent_id, count(step) AS model_calls, {_sums(*_TOKENS)}, {_ESTIMATED},
            sum(cost_usd) AS cost_usd, {_UNPRICED} AS unpriced_calls, {_LAST_CALL} AS answered_at
        FROM {_MODEL_CALLS} GROUP BY agent_id) USING (agent_id)
    LEFT JOIN (
        SELECT agent_id, count(*) AS tool_calls, {_LAST_CALL} AS returned_at
        FROM {_TOOL_CALLS} GROUP BY agent_id) USING (agent_id)"""
# An archived tree has no agents any more, but what it spent still counts.
_WITH_ARCHIVED = f"(FROM {_EACH_AGENT} UNION ALL BY NAME FROM archived)"
_CALLS_WITH_ARCHIVED = f"""(
    SELECT * REPLACE (if(step IS NULL, NULL, seconds) AS seconds),
        (cost_usd IS NULL)::BIGINT AS unpriced_calls
    FROM {_MODEL_CALLS} UNION ALL BY NAME FROM archived)"""
_OF_AGENTS = f"count(agent_id) AS agents, {_sums(*_COUNTS)}, {_COST}"

TOTAL = f"""
    SELECT count(DISTINCT root_id) FILTER (agent_id IS NOT NULL) AS roots, {_OF_AGENTS},
        count(DISTINCT root_id) FILTER (agent_id IS NULL) AS archived_roots
    FROM {_WITH_ARCHIVED}"""
BY = {
    "root": f"""
        SELECT root_id, any_value(label) FILTER (parent_id IS NULL) AS label, {_OF_AGENTS},
            epoch(max(greatest(ended_at, answered_at, returned_at)) - min(started_at)) AS seconds,
            count(agent_id) = 0 AS archived
        FROM {_WITH_ARCHIVED} GROUP BY root_id {_COSTLIEST}""",
    "agent-type": f"""
        SELECT agent_type, {_OF_AGENTS}, {_TIMES}
        FROM {_WITH_ARCHIVED} GROUP BY agent_type {_COSTLIEST}""",
    "model": f"""
        SELECT model, count(step) AS calls,
            {_outcomes("outcome", "stop", "length", "refusal", "summary", "failed", "unanswered")},
            {_sums(*_TOKENS, "unpriced_calls")}, {_COST}, {_TIMES}, {_ESTIMATED}
        FROM {_CALLS_WITH_ARCHIVED} GROUP BY model {_COSTLIEST}""",
    "tool": f"""
        SELECT name AS tool, count(*) AS calls,
            {_outcomes("outcome", "ok", "error", "cancelled", "unknown")},
            count(refusal) AS refused, {_TIMES}
        FROM {_TOOL_CALLS} GROUP BY name ORDER BY calls DESC, name""",
}
