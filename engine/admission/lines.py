"""The model calls of one engine that wait for the same model, and the order in which they go.

Trees take turns. While places for calls are what is scarce, the tree with the fewest calls in
progress is next, so that a tree of slow calls cannot take every place. Otherwise the tree that has
gone longest without a turn is next.

Within a tree, an agent that has already called its model goes before an agent that has not. Work
that has begun thus ends sooner, and its prompt is still in the vendor's cache.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...domain.values.model_calls import Endpoint
from ...domain.values.model_terms import matches


@dataclass(slots=True, eq=False)
class Waiter:
    """A call that wants to start.

    `size` estimates the tokens of its request, if a limit needs that. The call waits for a busy
    vendor for `patience` seconds from `since`.
    """

    agent_id: str
    root: str
    line: "Line"
    size: int
    has_begun: bool
    arrived: float
    since: float
    patience: float

    @property
    def tokens(self) -> int:
        """The tokens to set aside for the call, until its response says how many it has used."""
        return self.size + self.line.usual_surplus


class Hold(NamedTuple):
    """What keeps a call from starting: the account or the quota `by`, for about `seconds`.

    `lacks_places` is true if the call waits for another call to end.
    """

    by: str
    reason: str
    seconds: float
    lacks_places: bool = False


@dataclass(slots=True)
class _TreeQueue:
    """One tree's waiters in two queues, and when the tree last had a turn or began to wait."""

    since: float
    begun: OrderedDict[str, Waiter] = field(default_factory=OrderedDict)
    new: OrderedDict[str, Waiter] = field(default_factory=OrderedDict)


class Line:
    """The waiting calls to one model. `stored_name` is the model's name in presets."""

    def __init__(self, stored_name: str, endpoints: Sequence[Endpoint]) -> None:
        # A scripted model has no credential, so the vendor in its name stands for its account.
        self.account = endpoints[0].account or f"scripted {stored_name.partition(':')[0]}"
        self.name, self._endpoints = stored_name, endpoints
        # What the first call last had to wait for.
        self.hold = Hold(self.account, "", 0)
        # The tokens by which recent calls exceeded the size of their request.
        self.usual_surplus = 0
        self.least_patience = math.inf
        self._trees: OrderedDict[str, _TreeQueue] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._trees)

    def __iter__(self) -> Iterator[Waiter]:
        for queue in self._trees.values():
            yield from (*queue.begun.values(), *queue.new.values())

    def accounts_under(self, pattern: str) -> list[str]:
        """The accounts on which a call counts against a limit with this pattern.

        A call to a fallback counts for each of its models, because any of them may get the call.
        """
        names = (self.name, self.name.removeprefix("object:"))
        is_whole = any(matches(pattern, name.partition("#")[0]) for name in names)
        found = (e.account for e in self._endpoints if is_whole or matches(pattern, e.name))
        return list(dict.fromkeys(found))

    def count(self, root: str) -> int:
        queue = self._trees.get(root)
        return len(queue.begun) + len(queue.new) if queue else 0

    def add(self, waiter: Waiter, now: float) -> None:
        queue = self._trees.setdefault(waiter.root, _TreeQueue(now))
        self.least_patience = min(self.least_patience, waiter.patience)
        (queue.begun if waiter.has_begun else queue.new)[waiter.agent_id] = waiter

    def remove(self, waiter: Waiter) -> None:
        queue = self._trees[waiter.root]
        del (queue.begun if waiter.has_begun else queue.new)[waiter.agent_id]
        if not (queue.begun or queue.new):
            del self._trees[waiter.root]

    def had_turn(self, root: str, now: float) -> None:
        if queue := self._trees.get(root):
            queue.since = now
            self._trees.move_to_end(root)

    def first(self, calls_of: Callable[[str], int]) -> tuple[Waiter, float]:
        """The call that is next, and its tree's `since`. `calls_of` counts a tree's calls."""
        best, fewest = next(iter(self._trees.values())), None
        for root, queue in self._trees.items() if self.hold.lacks_places else ():
            if (calls := calls_of(root)) == 0:
                best = queue
                break
            if fewest is None or calls < fewest:
                best, fewest = queue, calls
        return next(iter((best.begun or best.new).values())), best.since
