"""Finds a program's crash points by running it, and tries each one, and each one after that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ...domain.errors import InvalidInput
from ...projections.views.events import Event
from .instrumentation import Note
from .report import Report, Violation, timeline

# For each life of the program but the last, the number of the point at which it is crashed.
Plan: TypeAlias = tuple[int, ...]

# More than a few from one program and seed are the same bug again.
VIOLATIONS_KEPT = 3


@dataclass(slots=True)
class Trial:
    """One run. `points` is how many crash points were passed after the last planned crash."""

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
