"""Puts a transcript in its true order round the times when the agent's run had no engine.

The order of the log misleads in two ways. A crash is recorded only when the run is taken over, so
after anything that happened in between, such as an approval. And a call's line stands where the
model made the call, although the call may have been approved and run after the outage. So the line
about a crash is moved back to where the engine was last heard, and a call is split into one line
for each period in which something happened to it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from ..domain import events as e
from ..domain.events.codec import Record
from ..projections.tables import ProjectionStore
from .engines import LastCommits, is_crash, is_restart_in_branch
from .event_text import EventText
from .transcript_lines import TranscriptCall, TranscriptLine


class Outages:
    """The outages of one agent. Pass it the agent's events in order, and then call `arrange`."""

    def __init__(self, tables: ProjectionStore, last_commits: LastCommits) -> None:
        self._tables, self._last_commits = tables, last_commits
        # The engine that owns the run, and the position at which it got the run.
        self._owner, self._owned_from = "", 0
        # The positions after which an outage began or ended, in order.
        self._edges: list[int] = []
        # The line about each crash, with the position that the line follows.
        self._crashes: list[tuple[int, TranscriptLine]] = []

    def apply(self, record: Record) -> None:
        match event := record.event:
            case e.RunStarted() | e.RunClaimed() | e.RunMoved():
                self._owner, self._owned_from = event.engine or "", record.position
            case e.RunSuspended():
                self._edges.append(record.position)
            case e.RunAbandoned() if not is_restart_in_branch(record):
                if is_crash(record):
                    self._add_crash(record)
                self._edges.append(record.position)

    def arrange(self, lines: list[TranscriptLine]) -> list[TranscriptLine]:
        """Returns the lines with those about crashes among them, and with their calls split."""
        if not self._edges:
            return lines
        placed = [(part.position, part) for line in lines for part in self._split(line)]
        return [line for _, line in sorted([*placed, *self._crashes], key=lambda pair: pair[0])]

    def _add_crash(self, record: Record) -> None:
        heard = self._last_commits.before(self._tables, record, self._owner)
        after = max(heard.position if heard else 0, self._owned_from)
        what = "was last heard in this tree at this time" if heard else "wrote nothing in this tree"
        text = EventText("Its engine crashed", f"Engine {self._owner} {what}.", tone="crashed")
        time = heard.time if heard else None
        line = TranscriptLine(f"{record.position}.crash", record.position, time, text)
        self._crashes.append((after, line))
        self._edges.append(after)

    def _period(self, position: int) -> int:
        return bisect_left(self._edges, position)

    def _split(self, line: TranscriptLine) -> Iterator[TranscriptLine]:
        if not isinstance(call := line.body, TranscriptCall):
            yield line
            return
        steps = [*call.rulings, *call.starts, *filter(None, [call.result])]
        steps.sort(key=lambda step: step.position)
        first = self._part(call, self._period(line.position))
        parts, lines = [first], [replace(line, body=first)]
        for period, group in groupby(steps, key=lambda step: self._period(step.position)):
            if period > self._period(line.position):
                parts.append(replace(self._part(call, period), is_continuation=True))
                step = next(group)
                line_id = f"{line.id}.{step.position}"
                lines.append(TranscriptLine(line_id, step.position, step.time, parts[-1]))
        for (part, _), (_, following) in pairwise(zip(parts, lines, strict=True)):
            part.continued_at = following.position
        yield from lines

    def _part(self, call: TranscriptCall, period: int) -> TranscriptCall:
        """Returns the call with only the steps of one period."""
        ends_here = call.result and self._period(call.result.position) == period
        return replace(
            call,
            rulings=[step for step in call.rulings if self._period(step.position) == period],
            starts=[step for step in call.starts if self._period(step.position) == period],
            result=call.result if ends_here else None,
        )
