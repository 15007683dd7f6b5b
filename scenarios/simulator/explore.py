"""Finds a program's crash points by running it, and then runs a trial for each point."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ...domain.errors import InvalidInput
from ...projections.views.events import Event
from .instrumentation import Note
from .report import Report, Violation, timeline

# A plan holds the number of the crash point at which each process is crashed. The process that
# starts after the last crash runs to its end.
Plan: TypeAlias = tuple[int, ...]

# Exploring stops after this many violations, because further violations from the same program and
# seed are usually the same bug.
VIOLATIONS_KEPT = 3


@dataclass(slots=True)
class Trial:
    """The outcome of running a program with one plan of crashes.

    `points` is the number of crash points that were passed after the last crash. `crashed` holds
    the kind of each point at which a crash was made.
    """

    points: int = 0
    crashed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def explore(
    name: str,
    seed: int,
    run: Callable[[Plan], Trial],
    command: Callable[[Plan], str],
    *,
    crashes: int,
    only: Plan | None = None,
) -> Report:
    """Runs a trial for every plan of up to `crashes` crashes, or only for the plan `only`.

    `run` performs one trial, and `command` returns the command that repeats a trial. A plan whose
    trial had problems is not extended with further crashes.
    """
    report = Report()
    plans = [only or ()]
    while plans and len(report.violations) < VIOLATIONS_KEPT:
        trial = run(plan := plans.pop())
        report.runs += 1
        report.crash_points += len(trial.crashed)
        for kind in trial.crashed:
            report.by_kind[kind] += 1
        if only and not trial.problems and len(trial.crashed) < len(only):
            raise InvalidInput(f"{name} ends before crash point {only[len(trial.crashed)]}")
        if trial.problems:
            lines = timeline(trial.events, trial.notes)
            problems = tuple(dict.fromkeys(trial.problems))
            report.violations.append(Violation(name, seed, plan, problems, lines, command(plan)))
        elif only is None and len(trial.crashed) == len(plan) < crashes:
            plans += [(*plan, point) for point in reversed(range(trial.points))]
    return report
