"""Finds where today's prompts and tools differ from a recording, and words each as a diff."""

import difflib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import islice

from ...branching.source import SourceTree
from ...domain import events as e
from ...domain import ids
from ...domain.events.codec import decode_row
from ...domain.values.definitions import Definition
from ...domain.values.tools import ToolSpec
from ...engine.commit.store_view import StoreView
from ...projections.conversation.comparable import Comparable
from ...projections.tables import log_rows
from .stand_ins import UUID, RecordedAnswers, RecordedCall

# A diff shows at most this many lines, and this many characters of each.
MOST_LINES, LINE_CHARACTERS = 60, 200


def in_instructions(source: SourceTree, instructions: str) -> Iterator[str]:
    recorded = source.presets[source.root.preset].instructions
    yield from _diff(f"the instructions of {source.root.label!r} differ", recorded, instructions)


def in_agent_types(source: SourceTree, definitions: Sequence[Definition]) -> Iterator[str]:
    recorded = {each.key: each for each in source.definitions}
    for today in definitions:
        if (old := recorded.get(today.key)) is None:
            yield f"the agent type {today.name} is not in the recording"
            continue
        whose = f"of the agent type {today.name}"
        yield from _diff(
            f"the instructions {whose} differ", old.system_prompt(), today.system_prompt()
        )
        yield from _diff(f"the description {whose} differs", old.description, today.description)


def in_tools(recorded: Sequence[ToolSpec], tools: Sequence[ToolSpec]) -> Iterator[str]:
    """Compares what a model is told about each tool with the tool's latest recorded specs."""
    for today in tools:
        alike = [each for each in recorded if not {*each.names}.isdisjoint(today.names)]
        # Two agent types may each have a tool of this name.
        latest = {each.owner: _as_shown(each) for each in alike}
        if not latest:
            yield f"the tool {today.name} is not in the recording, so the model was not offered it"
        elif (shown := _as_shown(today)) not in latest.values():
            yield from _diff(f"the tool {today.name} differs", latest.popitem()[1], shown)


class ResultComparison:
    """Compares the results of the calls that run again with their recorded results."""

    def __init__(self, source: SourceTree, answers: RecordedAnswers, workspace: str | None) -> None:
        self.first: str | None = None
        self._source, self._answers, self._read_until = source, answers, 0
        self._comparable = Comparable([workspace, *(p.workspace for p in source.presets.values())])
        self._finished: set[str] = set()

    def read_new_results(self, view: StoreView) -> str | None:
        """Compares the results that are new since the last look. Returns the first difference."""
        for row in log_rows(view.store, self._read_until, [e.ToolFinished.type]):
            self._read_until, today = row.position, decode_row(row).event
            assert isinstance(today, e.ToolFinished)
            self._finished.add(call_id := ids.call_id(row.stream, today.step, today.call))
            call = self._answers.calls.get(call_id)
            if call and call.result and call.is_of_a_tool and not (self.first or today.reused):
                old, new = (_as_read(each, self._comparable) for each in (call.result, today))
                if UUID.sub("", old) != UUID.sub("", new):
                    self.first = next(_diff(f"the result of {self._named(call)} differs", old, new))
        return self.first

    def missing_call(self, tools: Sequence[ToolSpec]) -> str | None:
        """Names a recorded call of one of these tools that the finished test has not made."""
        names = {name for tool in tools for name in tool.names}
        for call_id, call in self._answers.calls.items():
            if call.result and call.result.name in names and call_id not in self._finished:
                return f"{self._named(call)} was never reached"
        return None

    def _named(self, call: RecordedCall) -> str:
        assert call.result is not None
        said = self._answers.steps.get((call.agent, call.result.step))
        made = [part for part in getattr(said, "parts", ()) if part.type == "tool_call"]
        arguments = json.dumps(made[call.result.call].arguments) if made else ""
        label = self._source.entries[call.agent].label
        return (
            f"{call.result.name}({arguments[:LINE_CHARACTERS]}) in step {call.result.step} of"
            f" {label!r}"
        )


def _as_shown(tool: ToolSpec) -> str:
    schema = json.dumps(tool.parameters, indent=2, ensure_ascii=False)
    return f"name: {tool.name}\n{tool.description}\n{schema}"


def _as_read(result: e.ToolFinished, comparable: Comparable) -> str:
    """A result as lines to compare. JSON gets a line for each value, in the order of its keys."""
    text = comparable.text(result.text)
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            text = json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
    files = (
        f"({each.media_type}, {len(each.data)} bytes, SHA-256 {sha256(each.data).hexdigest()[:12]})"
        for each in result.attachments
    )
    return "\n".join([*([] if result.outcome == "ok" else [f"({result.outcome})"]), text, *files])


def _diff(heading: str, recorded: str, today: str) -> Iterator[str]:
    """Yields the heading with a unified diff, unless the texts are equal."""
    if recorded == today:
        return
    diff = difflib.unified_diff(_lines(recorded), _lines(today), "recorded", "today", lineterm="")
    lines = list(islice(diff, MOST_LINES + 1))
    lines[MOST_LINES:] = ["..."] if len(lines) > MOST_LINES else []
    yield "\n".join([f"{heading}:", *lines])


def _lines(text: str) -> list[str]:
    """The text's lines, with long ones divided, and with control characters made visible."""
    return [
        "".join(c if c.isprintable() else repr(c)[1:-1] for c in line[at : at + LINE_CHARACTERS])
        for line in text.split("\n")
        for at in range(0, len(line) or 1, LINE_CHARACTERS)
    ]
