"""One trial's progress through its plan, and the trial's outcome."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ...projections.views.events import Event
from .notes import Note
from .plans import KILL, Disturbance, Plan, disturbances

# The kinds of crash point, which only group the counts in a report. These names are keys in JSON
# output, and docs/guides/simulation.md defines them.
INSIDE_A_TOOL = "inside a tool"
KINDS = (
    "registration",
    "launch",
    "transcript append",
    "terminal status",
    "output",
    "cleanup",
    "notification",
    INSIDE_A_TOOL,
)

Chooser: TypeAlias = Callable[[Disturbance], bool]


@dataclass(slots=True)
class Trial:
    """The outcome of running a program with one plan.

    `made` holds the crashes and faults that happened, with those that the seed added, and `crashed`
    holds the kind of each crash's point. `missed` is the first item of the plan whose place never
    came. `possible` lists what could have been made after the plan's last item.
    """

    seed: int = 0
    made: list[Disturbance] = field(default_factory=list)
    crashed: list[str] = field(default_factory=list)
    missed: Disturbance | None = None
    possible: list[Disturbance] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    is_stuck: bool = False
    notes: list[Note] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    reached: set[str] = field(default_factory=set)

    @property
    def is_undisturbed(self) -> bool:
        """Whether the program ran with no crash, no fault and the usual timing."""
        return not (self.seed or self.made)

    def has_made(self, *names: str) -> bool:
        return any(each.what in names for each in self.made)


class PlanFollower:
    """Numbers the places that a trial passes, and says which of them are in the plan.

    With `choose`, the plan is written as the trial goes: that function is asked at each place.
    """

    def __init__(self, plan: Plan, trial: Trial, choose: Chooser | None = None) -> None:
        planned, self._trial, self._choose = disturbances(plan), trial, choose
        self._crashes = deque(each for each in planned if each.is_crash)
        self._faults = {(each.what, each.number): each for each in planned if not each.is_crash}
        self._points, self._inner_points, self._places = 0, 0, Counter[str]()

    @property
    def remaining(self) -> Disturbance | None:
        return next(iter((*self._crashes, *self._faults.values())), None)

    def crash_at(self, kind: str, site: str, *, inside_tool: bool = False) -> str | None:
        """Passes a crash point. Returns `KILL` or `TAKEOVER` if the plan has a crash there."""
        self._inner_points = self._inner_points + 1 if inside_tool else 0
        here, crashes = Disturbance(KILL, self._points, self._inner_points, site), self._crashes
        if crashes and (crashes[0].number, crashes[0].inner) == (here.number, here.inner):
            here = here._replace(what=crashes.popleft().what)
        elif not (self._choose and self._choose(here)):
            self._points += not inside_tool
            self._trial.possible.append(here)
            return None
        self._points = self._inner_points = 0
        self._trial.crashed.append(kind)
        self._make(here)
        return here.what

    def fault_at(self, name: str, site: str, *, by_seed: bool = False) -> bool:
        """Passes a place where this fault could happen, and returns whether it does."""
        here = Disturbance(name, self._places[name], 0, site)
        self._places[name] += 1
        if self._faults.pop((name, here.number), None) or (self._choose and self._choose(here)):
            self._make(here)
            return True
        (self._trial.made if by_seed else self._trial.possible).append(here)
        return by_seed

    def _make(self, planned: Disturbance) -> None:
        self._trial.made.append(planned)
        self._trial.possible.clear()
