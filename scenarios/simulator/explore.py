"""Finds a program's crash points by running it, and then runs a trial for each point."""

from collections import deque
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import TypeAlias

from ...domain.errors import InvalidInput
from .plans import Plan, disturbances
from .report import Report, Violation, count_trial, note_violation, timeline
from .shrink import FailedTrial, shrink
from .trial import Trial

# A function that runs the trial with this seed and this plan.
TrialRun: TypeAlias = Callable[[int, Plan], Trial]

# Exploring stops after this many violations, because further violations from the same program and
# seed are usually the same bug.
VIOLATIONS_KEPT = 3


@dataclass(frozen=True, slots=True)
class Search:
    """Which trials to run with each seed.

    A trial has up to `crashes` crashes and at most one of the `faults`. With `only`, there is just
    the trial of that plan.
    """

    crashes: int = 1
    faults: Set[str] = frozenset()
    only: Plan | None = None

    @property
    def model_faults(self) -> list[str]:
        named = {*self.faults, *(each.what for each in disturbances(self.only or ()))}
        return sorted(each for each in named if each.startswith("model-"))


@dataclass(frozen=True, slots=True)
class Explorer:
    """Runs the trials of one program. `command` gives the line that repeats a seed and a plan."""

    name: str
    run: TrialRun
    command: Callable[[int, Plan], str]

    def explore(self, seed: int, search: Search) -> Report:
        """Runs the plans with fewer items first, and extends only those that had no problem."""
        report, failures = Report(), 0
        plans = deque([search.only or ()])
        while plans and failures < VIOLATIONS_KEPT:
            trial = self.run(seed, plan := plans.popleft())
            count_trial(report, trial)
            if search.only and trial.missed and not trial.problems:
                what = "crash point" if trial.missed.is_crash else "the fault"
                raise InvalidInput(f"{self.name} ends before {what} {trial.missed.item}")
            if trial.problems:
                # With seed 0, every smaller plan has been tried already.
                shrinks = seed != 0 and search.only is None
                note_violation(report, self.violation(plan, trial, shrinks=shrinks))
                # A trial that is stuck takes as long as its horizon, so one of those is enough.
                failures += VIOLATIONS_KEPT if trial.is_stuck else 1
            elif search.only is None and not trial.missed:
                plans += _extended(plan, trial, search)
        return report

    def violation(self, plan: Plan, trial: Trial, *, shrinks: bool) -> Violation:
        failure = FailedTrial(plan, trial)
        plan, trial = shrink(failure, self.run) if shrinks else failure
        problems, lines = tuple(dict.fromkeys(trial.problems)), timeline(trial.events, trial.notes)
        return Violation(
            self.name, trial.seed, plan, problems, lines, self.command(trial.seed, plan)
        )


def _extended(plan: Plan, trial: Trial, search: Search) -> Iterator[Plan]:
    crashes = sum(each.is_crash for each in disturbances(plan))
    may_crash, faults = crashes < search.crashes, search.faults if crashes == len(plan) else ()
    for each in trial.possible:
        if may_crash if each.is_crash else each.what in faults:
            yield (*plan, each.item)
