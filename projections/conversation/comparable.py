"""Leaves out of a conversation whatever differs between two runs that do the same work.

Two requests mean the same even if they differ in a child's tokens and seconds, in the names of
workspaces and worktrees, or in the numbers within the ids of messages, runs and approvals.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic_core import from_json, to_json

from ...domain import events as e
from .fold import History

_NUMBERED_ID = re.compile(
    r"(?<![0-9a-f])([0-9a-f]{20}(?:-s[0-9]+-c[0-9]+)?)(?:-[mrax][0-9]+|-b[0-9a-f]{12})+"
)
_WORKTREE = r"(?:/\.retinue/worktrees/[\w-]+)?"


class Comparable:
    """Turns events into the form in which two runs are compared.

    `workspaces` are the workspaces of both runs.
    """

    def __init__(self, workspaces: Iterable[str | None] = ()) -> None:
        folders = sorted({each for each in workspaces if each and each != "/"}, key=len)
        either = "|".join(map(re.escape, reversed(folders)))
        self._folder = re.compile(rf"(?:{either}){_WORKTREE}(?![\w-])") if folders else None

    def text(self, text: str) -> str:
        text = _NUMBERED_ID.sub(r"\1", text)
        return self._folder.sub("WORKSPACE", text) if self._folder else text

    def event(self, event: e.DomainEvent) -> e.DomainEvent:
        match event:
            case e.MessageAccepted(notice=e.Notice() as notice):
                facts = notice.model_copy(update={"worktrees": (), "took": None})
                return event.model_copy(update={"notice": facts})
            case e.ToolFinished(run=run, text=text):
                text = self.text(_without_worktrees(text) if run else text)
                return event.model_copy(update={"text": text})
            case e.ResourceReady(note=str()):
                return event.model_copy(update={"note": None})
        return event

    def history(self, history: History) -> History:
        def comparable(stream: str, after: int, until: int) -> Iterator[e.DomainEvent]:
            return map(self.event, history(stream, after, until))

        return comparable


def _without_worktrees(result: str) -> str:
    """A child's result as its parent reads it, without the worktrees that the child kept."""
    with suppress(ValueError):
        if isinstance(fields := from_json(result), dict):
            return to_json({k: value for k, value in fields.items() if k != "worktrees"}).decode()
    return result
