"""Separates the prose in a stored value from the decisions in it.

A refusal's code is a decision, and the sentence that explains the refusal is prose. Retinue is free
to reword its prose, so a replay of an older version's log compares everything except the prose.
"""

from contextlib import suppress

from pydantic_core import from_json

from .. import events as e
from ..presets.preset import Decision
from ..values.base import Value
from ..values.results import Ending
from ..values.tools import ToolSpec

# The fields in which Retinue explains or describes something.
_PROSE: dict[type[Value], tuple[str, ...]] = {
    Decision: ("rule",),
    Ending: ("diagnostic",),
    ToolSpec: ("description", "parameters"),
    e.ApprovalAnswered: ("reason",),
    e.MessageAccepted: ("preface",),
    e.ModelDeferred: ("reason",),
    e.PlanRefused: ("reason",),
    e.ResourceReady: ("note",),
    e.ResourceReleased: ("detail",),
    e.RunEnded: ("diagnostic",),
    e.ShutdownRefused: ("reason",),
    e.ToolJudged: ("rule",),
}
# The fields that hold a built-in tool's answer: a sentence, or a JSON object of facts with a note.
_ANSWERS: dict[type[Value], str] = {
    e.CallMade: "text",
    e.TeamCommanded: "answer",
    e.ToolFinished: "text",
}


def without_prose(value: object) -> object:
    """A form of the value for comparing, in which each piece of prose is only present or absent."""
    if isinstance(value, tuple):
        return tuple(map(without_prose, value))
    if not isinstance(value, Value):
        return value
    kind = type(value)
    fields = {name: without_prose(getattr(value, name)) for name in kind.model_fields}
    fields |= {name: bool(fields[name]) for name in _PROSE.get(kind, ())}
    if name := _ANSWERS.get(kind):
        fields[name] = _facts_in(fields[name])
    return fields


def _facts_in(answer: object) -> object:
    if isinstance(answer, str):
        with suppress(ValueError):
            answer = from_json(answer)
    if not isinstance(answer, dict):
        return bool(answer)
    return answer | {"note": bool(answer.get("note"))}
