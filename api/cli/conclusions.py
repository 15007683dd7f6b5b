"""Prints how a command's run has ended: its result, its denied calls and its kept worktrees."""

from pathlib import Path
from typing import Any, NamedTuple

import typer
from pydantic_core import to_jsonable_python

from ..domain.values.results import Result
from ..handles import kept_worktrees
from ..handles.kept_worktrees import WorktreeRow
from ..handles.operator import Operator
from ..projections.views.denials import DeniedCalls
from . import display, worktree_text
from .shared import FAILED, note, print_json

# Git is asked about at most this many of a result's worktrees.
WORKTREES_MEASURED = 20
_NEXT_STEPS = "See `retinue worktrees`, and its commands diff, merge and remove."


class Conclusion(NamedTuple):
    """A run's result, with what its user needs to know beside the answer."""

    result: Result[Any]
    denied: tuple[DeniedCalls, ...] = ()
    worktrees: tuple[WorktreeRow, ...] = ()


async def conclude(operator: Operator, result: Result[Any], as_json: bool) -> Conclusion:
    """Gathers what will be printed. JSON has no sizes of worktrees, so git is not asked for it."""
    rows, paths = [], {kept.path for kept in result.worktrees[:WORKTREES_MEASURED]}
    if paths and not as_json:
        owners = await operator.worktree_owners(result.agent_id)
        rows = await kept_worktrees.rows(
            [o for o in owners if o.worktree.path in paths], Path.cwd()
        )
    return Conclusion(result, await operator.denied_calls(result), tuple(rows))


def print_conclusion(conclusion: Conclusion) -> None:
    """Prints the answer on stdout, and all else on stderr."""
    result, denied, worktrees = conclusion
    if answer := display.answer(result):
        print(answer, flush=True)
    note(
        f"{result.agent_id[: display.SHORT_ID]} {display.ending(result)} ·"
        f" {display.spent(result.usage)}"
    )
    if denied:
        counts = (f"{display.one_line(each.tool)} ({each.count:,})" for each in denied)
        note(f"Denied tool calls: {', '.join(counts)}.")
    by_path = {row.path: row for row in worktrees}
    for kept in result.worktrees:
        if row := by_path.get(kept.path):
            note(worktree_text.summary(row))
        note(f"{'  ' if row else ''}Kept the worktree {kept.path}, on the branch {kept.branch}.")
    if worktrees:
        note(_NEXT_STEPS)


def report(conclusion: Conclusion, as_json: bool) -> None:
    """Prints a conclusion, and ends the command with status 1 unless the run completed."""
    if as_json:
        result = to_jsonable_python(conclusion.result, bytes_mode="base64")
        print_json(result | ({"denied_calls": conclusion.denied} if conclusion.denied else {}))
    else:
        print_conclusion(conclusion)
    if conclusion.result.status != "completed":
        raise typer.Exit(FAILED)
