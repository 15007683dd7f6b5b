"""Compares a finished tree with the `expect` section of its scenario."""

from collections.abc import Iterator
from typing import Any

from ..domain.values.results import Result
from ..projections.directory.fold import Directory
from ..projections.resume import load_agent
from ..projections.tables import ProjectionStore
from ..projections.views.transcript import read_transcript
from .format import Expectations
from .labels import labelled


def unmet(expect: Expectations, tables: ProjectionStore, root_id: str) -> Iterator[str]:
    """Yields a message for each expectation that does not hold."""
    directory = Directory(tables)
    if (
        expect.agents is not None
        and (found := directory.get(root_id).descendants + 1) != expect.agents
    ):
        yield f"expected {expect.agents} agents, found {found}"
    if expect.tasks is not None:
        team = load_agent(tables, directory.get(root_id)).team
        board = [task.status for task in team.tasks.values()] if team else []
        if board != expect.tasks:
            yield f"expected the tasks to be {expect.tasks}, found {board}"
    for aspect, by_label in expect:
        for label, expected in by_label.items() if isinstance(by_label, dict) else ():
            if (entry := labelled(directory, root_id, label)) is None:
                yield f"expected an agent labelled {label!r}, found none"
                continue
            if aspect == "status" and entry.status == expected:
                continue
            if aspect == "teammates":
                if (state := load_agent(tables, entry).teammate_state) != expected:
                    yield f"expected the teammate {label!r} to be {expected}, found {state}"
                continue
            transcript = read_transcript(tables, entry)
            if aspect in ("hears", "never_hears"):
                received = "\n".join(
                    each.text for each in transcript.messages if each.role != "assistant"
                )
                wanted = int(aspect == "hears")
                for text in expected:
                    if (times := received.count(text)) != wanted:
                        yield (
                            f"the number of times that {label!r} received {text!r} is {times},"
                            f" not {wanted}"
                        )
            elif not transcript.results:
                yield f"expected {aspect} {expected!r} of {label!r}, found no result"
            elif (actual := _result_field(transcript.results[-1], aspect)) != expected:
                yield f"expected {aspect} {expected!r} of {label!r}, found {actual!r}"


def _result_field(result: Result[Any], name: str) -> object:
    return len(result.worktrees) if name == "worktrees" else getattr(result, name)
