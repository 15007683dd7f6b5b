"""Formats an agent's transcript as text for a terminal."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

from rich.text import Text

from ..domain.values.messages import Message, Part
from ..projections.directory.entries import AgentRow
from ..projections.views.branches import BranchOrigin, FromSource, describe_change
from ..projections.views.calls import ChangedArguments
from ..projections.views.transcript import BranchMark, MessageOrigin, Transcript
from ..projections.views.waits import RecordedWait
from .display import SHORT_ID, STYLES, answer, ending, moment, one_line, printable, spent
from .wait_lines import describe_changed_arguments, describe_kept_signal, describe_wait

# Something that a transcript shows between its messages.
Aside: TypeAlias = BranchMark | RecordedWait | ChangedArguments


def transcript(row: AgentRow, record: Transcript) -> Iterator[Text]:
    """Yields the lines that `retinue show` prints."""
    facts = [row.id, *filter(None, [row.agent_type]), row.mode, row.activity, spent(row.usage)]
    facts += [f"waiting for {row.waiting_for}"] if row.waiting_for else []
    yield Text.assemble((one_line(row.label), "bold"), "  ", one_line(" · ".join(facts)))
    if branch := record.branch:
        yield Text(branch_origin(branch.origin), "magenta")
    marks = branch.marks if branch else ()
    asides: list[Aside] = [*marks, *record.changed_arguments, *record.waits]
    yield from messages(record.messages, record.origins, asides)
    for index, result in enumerate(record.results):
        yield Text.assemble(
            ("\nresult", "bold"),
            f" of {one_line(result.run_id)}: ",
            (ending(result), STYLES.get(result.status, "")),
            (" · copied" if branch and index < branch.copied_results else "", "dim"),
        )
        yield Text(_indented(answer(result) or "(no output)"))
        yield from (Text(_indented(f"Steered with: {each}")) for each in result.steered_with)
        yield from (
            Text(_indented(f"Kept the worktree {each.path}, on the branch {each.branch}"))
            for each in result.worktrees
        )
    if record.kept_signals:
        yield Text("\nsignals that no wait has taken", "bold")
        yield from (Text(_indented(describe_kept_signal(each))) for each in record.kept_signals)
    if record.operations:
        yield Text("\ncommits, pushes and pull requests", "bold")
        yield from (
            Text(_indented(f"{each.kind} {each.summary}{in_source(each.from_source)}"))
            for each in record.operations
        )
    yield Text("\nresources that this agent owns or has owned", "bold")
    for resource in record.resources:
        # An agent always has its transcript and its inbox, so their state would say nothing.
        state = "" if resource.kind in ("transcript", "inbox") else f"{resource.state:<9} "
        line = f"{resource.kind:<10} {state}{one_line(resource.detail or '')}".rstrip()
        yield Text(_indented(line + in_source(resource.from_source)))
    if record.unread:
        yield Text(f"\nUnread messages: {record.unread}", "yellow")


def branch_origin(origin: BranchOrigin) -> str:
    """Says in one line where a branch came from, and what was changed."""
    changes = [f"{each.agent[:SHORT_ID]} has {describe_change(each)}" for each in origin.changes]
    return one_line(
        f"This tree is a branch of {origin.source}, cut after position {origin.position}:"
        f" {'; '.join(changes) or 'no agent was changed'}."
    )


def in_source(taken: FromSource | None) -> str:
    """Returns the words to append to something that happened in a branch's source."""
    if taken == "reused":
        return " (reused: it happened only in the source)"
    return " (in the source, before the cut)" if taken else ""


def messages(
    conversation: Sequence[Message],
    origins: Sequence[MessageOrigin] = (),
    asides: Sequence[Aside] = (),
) -> Iterator[Text]:
    """Yields the lines of messages. With `origins`, they show times, steps and calls' numbers.

    The `asides` go between the messages, by their positions.
    """
    left = deque(sorted(asides, key=lambda each: each.position))
    for message, origin in zip_longest(conversation, origins):
        earlier = []
        while left and left[0].position < (origin.position or 0):
            earlier.append(left.popleft())
        yield from _asides(earlier)
        style = "bold cyan" if message.role == "assistant" else "bold"
        yield Text.assemble((f"\n{message.role}", style), (_when(origin) if origin else "", "dim"))
        numbers = iter(origin.calls if origin else ())
        results = iter(origin.results_from_source if origin else ())
        for part in message.parts:
            number = next(numbers, None) if part.type in ("tool_call", "tool_result") else None
            call = "" if number is None else f"call {number} "
            taken = next(results, None)
            if taken and taken != origin.from_source:
                call += f"({taken}) "
            yield Text(_indented(call + _part(part)))
    yield from _asides(left)


def _asides(asides: Sequence[Aside]) -> Iterator[Text]:
    """Yields the lines of asides. Neighbours that belong to one tool call share a heading."""
    call = None
    for aside in asides:
        if isinstance(aside, BranchMark):
            call = None
            yield _mark(aside)
            continue
        if call != aside.call:
            call = aside.call
            yield Text.assemble((f"\nduring call {call}", "bold"), f"  {one_line(aside.tool)}")
        if isinstance(aside, RecordedWait):
            style = "" if aside.outcome else "yellow"
            yield from (Text(_indented(line), style) for line in describe_wait(aside))
        else:
            yield from (Text(_indented(line)) for line in describe_changed_arguments(aside))


def _mark(mark: BranchMark) -> Text:
    words = {
        "cut": "the branch begins here" + (f"; this agent has {mark.text}" if mark.text else ""),
        "left": f"left the source: {mark.text}",
        "skipped": f"skipped an input of the source: {mark.text}",
    }
    return Text(f"\n── {one_line(words[mark.kind])}", "bold magenta")


def _when(origin: MessageOrigin) -> str:
    if origin.time is None:
        return "  inherited"
    step = "" if origin.step is None else f" · step {origin.step}"
    taken = f" · {origin.from_source}" if origin.from_source else ""
    return f"  {moment(origin.time)} · position {origin.position}{step}{taken}"


def _part(part: Part) -> str:
    if part.type == "tool_call":
        return f"→ {part.name} {json.dumps(part.arguments, ensure_ascii=False)}"
    if part.type == "tool_result":
        return f"← {part.name}{' (error)' if part.is_error else ''}: {part.text}"
    if part.type == "media":
        return f"({part.media_type}, {len(part.data):,} bytes)"
    return part.text if part.type == "text" else f"(data that only {part.provider} can read)"


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in printable(text).split("\n"))
