"""The report of a simulation, and the timeline that explains each violation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...projections.views.events import Event
from .notes import Note
from .plans import FAULTS, Plan
from .trial import KINDS, Trial

TIMELINE_LINES = 120
# A branch or a recording has many of these, and they say nothing about a violation.
_OF_A_SOURCES_ORDER = ("source.followed", "source.stored")
_SHOWN = ("kind", "name", "outcome", "status", "reason", "step", "attempt")


@dataclass(frozen=True, slots=True)
class Violation:
    """A simulated run that failed a check.

    `at` lists the crashes and faults of the run, as `simulate` takes them. `command` repeats the
    run.
    """

    name: str
    seed: int
    at: Plan
    problems: tuple[str, ...]
    timeline: tuple[str, ...]
    command: str

    def __str__(self) -> str:
        lines = [f"{self.name}: {problem}" for problem in self.problems]
        return "\n".join(
            [*lines, *(f"  {line}" for line in self.timeline), f"Repeat it: {self.command}"]
        )


@dataclass(slots=True)
class Report:
    """The totals of a simulation, and the violations that it found.

    `crash_points` counts the crashes that were made, so a run with two crashes adds two. `by_kind`
    splits that count by the kind of crash point. `faults` counts the other faults by their names.
    `reached` lists the event types and the transitions of the state tables that are in the log of
    any run.
    """

    runs: int = 0
    crash_points: int = 0
    by_kind: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    violations: list[Violation] = field(default_factory=list)
    faults: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FAULTS, 0))
    reached: list[str] = field(default_factory=list, repr=False)

    def add(self, other: "Report") -> None:
        self.runs += other.runs
        self.crash_points += other.crash_points
        _add_reached(self, other.reached)
        for violation in other.violations:
            note_violation(self, violation)
        for kind, crashes in other.by_kind.items():
            self.by_kind[kind] += crashes
        for name, times in other.faults.items():
            self.faults[name] += times

    def raise_for_violations(self) -> None:
        """Raises `AssertionError` with the first violation's timeline, if there is one."""
        if self.violations:
            raise AssertionError(
                f"{self.violations[0]}\nViolations found: {len(self.violations)}, in {self.runs}"
                " simulated runs. The first violation is shown above."
            )


def count_trial(report: Report, trial: Trial) -> None:
    report.runs += 1
    _add_reached(report, trial.reached)
    report.crash_points += len(trial.crashed)
    for kind in trial.crashed:
        report.by_kind[kind] += 1
    for each in trial.made:
        if not each.is_crash:
            report.faults[each.what] += 1


def _add_reached(report: Report, reached: Iterable[str]) -> None:
    if new := set(reached).difference(report.reached):
        report.reached = sorted((*report.reached, *new))


def note_violation(report: Report, violation: Violation) -> None:
    """Adds the violation, unless another has been shrunk to the same run."""
    if all(each.command != violation.command for each in report.violations):
        report.violations.append(violation)


def timeline(events: Sequence[Event], notes: Sequence[Note]) -> tuple[str, ...]:
    """Returns a line for each event, with lines for the notes between them.

    If there are more than `TIMELINE_LINES` lines, the middle lines are left out.
    """
    lines = list(_lines(events, notes))
    if (excess := len(lines) - TIMELINE_LINES) > 0:
        lines[TIMELINE_LINES // 2 : TIMELINE_LINES // 2 + excess] = [f"... {excess} more lines"]
    return tuple(lines)


def _lines(events: Sequence[Event], notes: Sequence[Note]) -> Iterator[str]:
    labels = {
        e.stream: (e.data or {}).get("label", "") for e in events if e.type == "agent.described"
    }
    merged: list[tuple[int, int, str, str]] = []
    for event in events:
        if event.type in _OF_A_SOURCES_ORDER:
            continue
        shown_fields = " ".join(
            f"{key}={value}"
            for key, value in (event.data or {}).items()
            if key in _SHOWN and value is not None
        )
        merged.append((event.position, 0, event.stream, f"{event.type} {shown_fields}"))
    for note in notes:
        text = {
            "fault": f"*** {note.detail} ***",
            "violation": f"!!! {note.detail}",
            "record": f"> {note.detail.partition(' ')[2]} runs",
            "model": f"> the model is called for step {note.subject}",
            "tool": f"> {note.detail.partition(' ')[2]} runs",
            "provider": "> its provider runs",
            "acquire": f"> {note.subject} is acquired: {note.detail}",
            "release": f"> {note.subject} is released",
            "hook": f"> a {note.detail} hook runs",
            "question": f"> the approver is asked {note.subject}",
        }.get(note.what, f"> the program is given the {note.what} {note.subject}")
        merged.append((note.position, 1, note.agent, text))
    for position, is_note, agent, text in sorted(merged, key=lambda line: line[:2]):
        yield f"{'' if is_note else position:>4}  {labels.get(agent, '')[:16]:<16}  {text}".rstrip()
