"""Shrinks a failed trial to the fewest crashes and faults that still show its problem.

Leaving a crash out changes the numbers of all later places, and so does another seed. A crash or
fault that is kept is therefore tried at each place that is described as its old place was.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .plans import KILL, TAKEOVER, TIMING_ONLY, TREE_LOCKS, Disturbance, Plan
from .trial import Trial

# Shrinking stops after this many trials, with the smallest failure that it has by then.
MOST_TRIALS = 400


class FailedTrial(NamedTuple):
    """A plan, and its trial, which had a problem."""

    plan: Plan
    trial: Trial


def shrink(failure: FailedTrial, run: Callable[[int, Plan], Trial]) -> FailedTrial:
    shrinker = _Shrinker(run, _kinds_of_problem(failure.trial))
    while smaller := shrinker.smaller_than(failure):
        failure = smaller
    return failure


class _Shrinker:
    """Looks for other trials that have one of these kinds of problem."""

    def __init__(self, run: Callable[[int, Plan], Trial], kinds: set[str]) -> None:
        self._run, self._kinds = run, kinds
        self._trials: dict[tuple[int, Plan], Trial] = {}

    def smaller_than(self, failure: FailedTrial) -> FailedTrial | None:
        locks = [TREE_LOCKS] if TREE_LOCKS in failure.plan else []
        for seed, kept in _simpler_cases(failure):
            for found in self._placed(seed, (TIMING_ONLY, *locks) if seed else (), kept):
                is_alike = self._kinds & _kinds_of_problem(found.trial)
                if is_alike and not found.trial.missed and _size(found) < _size(failure):
                    return found
        return None

    def _placed(
        self, seed: int, plan: Plan, wanted: Sequence[Disturbance]
    ) -> Iterator[FailedTrial]:
        """Yields the trials that go on from `plan` with crashes and faults like the wanted ones."""
        if (seed, plan) not in self._trials:
            if len(self._trials) >= MOST_TRIALS:
                return
            self._trials[seed, plan] = self._run(seed, plan)
        trial = self._trials[seed, plan]
        if trial.problems:
            yield FailedTrial(plan, trial)
        elif wanted:
            first, listed_as = wanted[0], KILL if wanted[0].is_crash else wanted[0].what
            alike = [p for p in trial.possible if (p.what, p.site) == (listed_as, first.site)]
            alike.sort(key=lambda place: abs(place.number - first.number))
            # Trying every place for every item would take too many trials for a long plan.
            for place in alike if len(wanted) <= 2 else alike[:1]:
                item = place._replace(what=first.what).item
                yield from self._placed(seed, (*plan, item), wanted[1:])


def _simpler_cases(failure: FailedTrial) -> Iterator[tuple[int, list[Disturbance]]]:
    """Yields seeds with what to keep of the failure's crashes and faults, the simplest first."""
    made, seeds = failure.trial.made, dict.fromkeys((0, failure.trial.seed))
    killed = [each._replace(what=KILL) if each.what == TAKEOVER else each for each in made]
    singles = ([each] for each in reversed((*made, *killed)))
    halves = made[len(made) // 2 :], made[: len(made) // 2]
    but_one = (made[:index] + made[index + 1 :] for index in range(len(made)))
    for kept in ([], *singles, *halves, *but_one, killed, made):
        yield from ((seed, kept) for seed in seeds)


def _size(failure: FailedTrial) -> tuple[int, ...]:
    """What makes a failure harder to read, with the weightiest first."""
    made, seed = failure.trial.made, failure.trial.seed
    has_unlisted_faults = seed != 0 and TIMING_ONLY not in failure.plan and bool(made)
    takeovers = sum(each.what == TAKEOVER for each in made)
    return len(made), takeovers, seed != 0, has_unlisted_faults


def _kinds_of_problem(trial: Trial) -> set[str]:
    """The first line of each problem, without the ids, numbers and names that differ by trial."""
    lines = (re.sub(r"\S*[0-9]\S*|'[^']*'", "", each.split("\n")[0]) for each in trial.problems)
    return {" ".join(each.split()) for each in lines}
