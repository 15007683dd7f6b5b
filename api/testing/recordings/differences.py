"""Finds where today's prompts and tools differ from a recording, and words each as a diff."""

import difflib
import json
from collections.abc import Iterator, Sequence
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
from .answers import CallInRecording, RecordedAnswers
from .new_ids import NewIds, in_key_order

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
        yield from _diff(f"the tools or the result {whose} differ", _offered(old), _offered(today))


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
    """Compares the results of the calls of these tools with their recorded results.

    `workspaces` holds the folders whose paths are no difference.
    """

    def __init__(
        self,
        source: SourceTree,
        answers: RecordedAnswers,
        tools: Sequence[ToolSpec],
        new_ids: NewIds,
    ) -> None:
        self.workspaces = {preset.workspace for preset in source.presets.values()}
        self._source, self._answers, self._new_ids = source, answers, new_ids
        self._first: str | None = None
        self._read_until, names = 0, {name for tool in tools for name in tool.names}
        # The recorded calls that have not been compared yet, by their ids.
        self._expected = {
            call_id: call
            for call_id, call in answers.calls.items()
            if call.is_of_a_tool and call.result and call.result.name in names
        }

    def read_new_results(self, view: StoreView) -> str | None:
        """Compares the results that are new since the last look. Returns the first difference."""
        for row in log_rows(view.store, self._read_until, [e.ToolFinished.type]):
            self._read_until, today = row.position, decode_row(row).event
            assert isinstance(today, e.ToolFinished)
            call = self._expected.pop(ids.call_id(row.stream, today.step, today.call), None)
            if call and call.result and not (self._first or today.reused):
                # The text of an exception has not had its ids replaced yet.
                text = self._new_ids.with_old_ids(today.text, call.made_ids)
                old, new = self._as_read(call.result, call.result.text), self._as_read(today, text)
                heading = f"the result of {self._named(call)} differs"
                self._first = next(_diff(heading, old, new), None)
        return self._first

    def missing_call(self) -> str | None:
        """Names a recorded call that the finished test has not made."""
        missing = (f"{self._named(call)} was never reached" for call in self._expected.values())
        return next(missing, None)

    def _as_read(self, result: e.ToolFinished, text: str) -> str:
        outcome = [] if result.outcome == "ok" else [f"({result.outcome})"]
        files = (
            f"({each.media_type}, {len(each.data)} bytes, SHA-256 {sha256(each.data).hexdigest()})"
            for each in result.attachments
        )
        return "\n".join([*outcome, in_key_order(Comparable(self.workspaces).text(text)), *files])

    def _named(self, call: CallInRecording) -> str:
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


def _offered(definition: Definition) -> str:
    """What decides the tools of an agent of this type."""
    fields = definition.model_dump(
        mode="json", include={"tools", "disallowed_tools", "output_schema"}
    )
    return json.dumps(fields, indent=2, ensure_ascii=False)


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
