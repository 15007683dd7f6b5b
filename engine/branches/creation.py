"""Puts the copy of a tree into an empty store, and makes the copy a branch in the same commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...domain import events as e
from ...domain.decisions import branch_start, mail
from ...domain.errors import InvalidInput
from ...domain.events.codec import Row
from ...domain.values.messages import Text
from ...projections.rebuild import refold
from ...projections.tables import PAGE
from ..commit.unit_of_work import UnitOfWork

# A `source.stored` event ends with the row that takes it past this size.
BYTES_STORED_TOGETHER = 200_000


@dataclass(frozen=True, slots=True)
class NewBranch:
    """All that is needed to make a branch: the source's rows on either side of the cut.

    `to_prompt` is a changed agent that gets no later prompt, and so is sent its new prompt at once.
    """

    root_id: str
    origin: e.TreeBranched
    copied: Sequence[Row]
    later: Sequence[Row]
    to_prompt: str | None = None


def create(unit: UnitOfWork, branch: NewBranch) -> None:
    """Makes the branch. The transaction must hold the whole store's lock."""
    if unit.position or unit.emitted:
        raise InvalidInput("another program has begun to use the branch's store; name a new store")
    unit.pass_over(branch.copied[-1].position)
    for start in range(0, len(branch.copied), PAGE):
        unit.store.append(branch.copied[start : start + PAGE])
    for row in branch.copied:
        refold(unit.directory, row)
    branch_start.begin(unit, branch.root_id, branch.origin, _pages(branch.later))
    if (agent_id := branch.to_prompt) and (text := unit.agent(agent_id).new_prompt):
        prompt = mail.Prompt(parts=(Text(text=text),))
        unit.decide("send", lambda _: mail.send(unit, e.OPERATOR, agent_id, prompt))
    unit.scheduler.new_branches.add(branch.root_id)


def _pages(rows: Sequence[Row]) -> Iterator[e.SourceStored]:
    """The events that hold the rows. If the source is a branch, its own record is left out."""
    rows = [row for row in rows if row.type != e.SourceStored.type]
    page, size = list[tuple[int, str, int, str, str]](), 0
    for count, row in enumerate(rows, 1):
        page.append((row.position, row.stream, row.version, row.type, row.state.decode()))
        size += len(row.state)
        if size > BYTES_STORED_TOGETHER or count == len(rows):
            yield e.SourceStored(rows=tuple(page))
            page, size = [], 0
