"""Lists the questions that wait for an answer."""

from contextlib import suppress

from ...domain import ids
from ...domain.decisions.questions import Question, described
from ...domain.decisions.wait_endings import open_waits
from ...domain.errors import Damaged
from ...domain.events import WaitOpened
from ..directory.fold import Directory
from ..resume import load_agent, read_event
from ..tables import ProjectionStore, Selection


def open_questions(tables: ProjectionStore, agent_id: str | None, now: float) -> list[Question]:
    """Lists the questions that can be answered now, in an agent's subtree or in every tree."""
    directory = Directory(tables)
    within = None if agent_id is None else directory.get(agent_id).path
    found = []
    for entry in directory.select(Selection(within=within, awaiting_answer=True)):
        with suppress(Damaged):
            for waiting in () if entry.halting else open_waits(load_agent(tables, entry)):
                is_open = waiting.wait.kind == "question" and not waiting.is_overdue(now)
                place = ids.split_wait_id(waiting.wait.id) if is_open else None
                if place and isinstance(opened := read_event(tables, *place), WaitOpened):
                    found.append(described(waiting, opened))
    return found
