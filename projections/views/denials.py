"""Counts the tool calls that were denied."""

from dataclasses import dataclass
from itertools import filterfalse, takewhile

from ...domain import events as e
from ...domain.decisions.tool_calls.approvals import NO_APPROVER
from ...domain.errors import NotAllowed
from ...domain.events.codec import decode_row, is_blank
from ..directory.fold import Directory
from ..tables import ProjectionStore, log_rows, stream_rows


@dataclass(frozen=True, slots=True)
class DeniedCalls:
    """The denied calls of one tool. `reason` is what the model was told about the latest."""

    tool: str
    count: int
    reason: str


def denied_calls(tables: ProjectionStore, agent_id: str, run_id: str) -> tuple[DeniedCalls, ...]:
    """The calls that a rule, a mode, a hook or an approver denied, or that nobody could approve."""
    directory, code = Directory(tables), NotAllowed.code
    subtree, (began, ended) = directory.get(agent_id).path, _span(tables, agent_id, run_id)
    found: dict[str, DeniedCalls] = {}
    rows = log_rows(tables, began, [e.ToolFinished.type])
    for row in takewhile(lambda row: row.position < ended, rows):
        # Most results are not worth decoding, and those of other subtrees may be damaged.
        entry = directory.find(row.stream) if code.encode() in row.state else None
        if entry is None or entry.damage or not entry.path.startswith(subtree):
            continue
        if isinstance(event := decode_row(row).event, e.ToolFinished) and event.refusal == code:
            earlier = found.get(event.name)
            count = earlier.count + 1 if earlier else 1
            found[event.name] = DeniedCalls(event.name, count, event.text)
    return tuple(found.values())


def unattended(tables: ProjectionStore, root: str, after: int) -> int:
    """Counts a tree's calls that were denied after a position because there was no approver."""
    rows = filterfalse(is_blank, log_rows(tables, after, [e.ApprovalAnswered.type]))
    answers = (record.event for record in map(decode_row, rows) if record.root == root)
    return sum(isinstance(a, e.ApprovalAnswered) and a.reason == NO_APPROVER for a in answers)


def _span(tables: ProjectionStore, agent_id: str, run_id: str) -> tuple[int, int]:
    """The positions between which a run lasted, with the earlier runs that it continued."""
    began = 0
    for row in stream_rows(tables, agent_id):
        if row.type in (e.RunStarted.type, e.RunEnded.type) and not is_blank(row):
            match decode_row(row).event:
                case e.RunStarted(continues=None):
                    began = row.position
                case e.RunEnded(run=run) if run == run_id:
                    return began, row.position
    return 0, 0
