"""The plan of a trial: the crashes and faults that the trial makes, and how they are written.

A plan is what `Repeat it:` prints and what `at` takes. Its items are:

    9               a crash at the process's crash point 9
    "9.2"           a crash at the second point inside a tool, after the process has passed 9 others
    "takeover@9"    like 9, but the process is frozen until another has taken its runs
    "tool-error@0"  a fault, at the first place in the trial where that fault could happen
    "timing-only"   the seed varies the timing, and adds no faults of its own
    "tree-locks"    the store has a lock for each tree, and the seed makes some locks busy

Points inside tools and places for faults have numbers of their own. Adding a kind of them therefore
changes the meaning of no plan that somebody has written down.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

from ...domain.errors import InvalidInput

OutsideFault: TypeAlias = Literal[
    "tool-error", "tool-timeout", "tool-lost-answer", "model-busy", "model-refusal"
]
StoreFault: TypeAlias = Literal["commit-error", "commit-lost-answer", "store-down", "freeze"]
FaultName: TypeAlias = OutsideFault | StoreFault | Literal["shutdown"]
OUTSIDE_FAULTS: tuple[OutsideFault, ...] = get_args(OutsideFault)
STORE_FAULTS: tuple[StoreFault, ...] = get_args(StoreFault)
FAULTS: tuple[FaultName, ...] = (*OUTSIDE_FAULTS, *STORE_FAULTS, "shutdown")

PlanItem: TypeAlias = int | str
Plan: TypeAlias = tuple[PlanItem, ...]
KILL, TAKEOVER, TIMING_ONLY = "kill", "takeover", "timing-only"
TREE_LOCKS = "tree-locks"
_MARKS = (TIMING_ONLY, TREE_LOCKS)

_ITEM = re.compile(
    rf"(?:({'|'.join((TAKEOVER, *FAULTS))})@)?([0-9]{{1,9}})(?:\.([1-9][0-9]{{0,8}}))?"
)


class Disturbance(NamedTuple):
    """A crash or a fault, at a numbered place.

    `what` is `KILL`, `TAKEOVER` or the name of a fault. `inner` is 0 except inside a tool. `site`
    describes the place in words, by which the place is found again in a trial with another plan.
    """

    what: str
    number: int
    inner: int = 0
    site: str = ""

    @property
    def is_crash(self) -> bool:
        return self.what in (KILL, TAKEOVER)

    @property
    def item(self) -> PlanItem:
        if self.what != KILL:
            return f"{self.what}@{self.number}"
        return f"{self.number}.{self.inner}" if self.inner else self.number


def disturbances(plan: Iterable[object]) -> list[Disturbance]:
    """Reads a plan. Raises `InvalidInput` if an item is malformed."""
    found = []
    for item in plan:
        if (text := str(item).strip().lower()) in _MARKS:
            continue
        match = None if isinstance(item, float) else _ITEM.fullmatch(text)
        if match is None or (match[1] and match[3]):
            raise InvalidInput(
                f'{item!r} is neither a crash point, such as 12 or "12.1", nor a fault at its'
                ' place, such as "tool-error@0"'
            )
        found.append(Disturbance(match[1] or KILL, int(match[2]), int(match[3] or 0)))
    return found


def as_plan(items: Iterable[object]) -> Plan:
    """Checks what a user gave as `at`, and returns it in the form in which it is printed."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InvalidInput("at must be a list, as `Repeat it:` prints it")
    items = list(items)
    marks = [mark for mark in _MARKS if mark in (str(each).strip().lower() for each in items)]
    return (*marks, *(each.item for each in disturbances(items)))


def as_faults(names: Iterable[object]) -> frozenset[str]:
    """Checks the names of the faults that a user asks for."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidInput('faults must be a list of names, such as ["tool-error"]')
    wanted = frozenset(str(name).strip().lower() for name in names)
    if unknown := wanted.difference(FAULTS):
        raise InvalidInput(
            f"there is no fault {min(unknown)!r}; the faults are {', '.join(FAULTS)}"
        )
    return wanted
