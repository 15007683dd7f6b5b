"""Checks the guarantees of a branch. `checker.py` explains how these rules are written."""

from collections import Counter
from collections.abc import Iterator, Sequence

from .log_index import LogIndex
from .notes import Note

_ANSWERS = ("model.responded", "context.replaced", "provider.finished")


def cut_of(log: LogIndex) -> int:
    """The position of the last event that was copied from a source, or 0 if the log has none."""
    return max((int(event.data["position"]) for event in log.of["tree.branched"]), default=0)


def violations(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    for origin in log.of["tree.branched"][-1:]:
        yield from _nothing_of_the_source_is_touched(log, notes, origin.data["terms"]["id"])
        yield from _a_reused_call_never_runs(log, notes)
        yield from _a_recorded_answer_is_free_and_used_once(log)


def _nothing_of_the_source_is_touched(
    log: LogIndex, notes: Sequence[Note], branch: str
) -> Iterator[str]:
    for note in notes:
        has_an_id = note.what in ("tool", "acquire", "release", "hook")
        if has_an_id and not note.subject.endswith(f"-b{branch}"):
            yield f"the branch used {note.subject}, which is an id that its source may use too"


def _a_reused_call_never_runs(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    ran = {note.subject.partition("-b")[0] for note in notes if note.what == "tool"}
    for _, agent, _, data in log.of["tool.finished"]:
        if data.get("reused") and f"{agent}-s{data['step']}-c{data['call']}" in ran:
            yield f"{data['name']} ran for {log.name(agent)}, although it took its recorded result"


def _a_recorded_answer_is_free_and_used_once(log: LogIndex) -> Iterator[str]:
    cut = cut_of(log)
    answers = (each for kind in _ANSWERS for each in log.of[kind] if each.position > cut)
    reused = [each for each in answers if each.data.get("reused")]
    for each in reused:
        if any(each.data["usage"].values()):
            yield f"a reused answer of {log.name(each.agent)} has a cost"
    for position, times in Counter(each.data["reused"]["position"] for each in reused).items():
        if times > 1:
            yield f"the answer at position {position} of the source was used {times} times"
