"""Holds one engine's model calls to the `ModelLimit`s of every live engine on the store.

The engine's own memory is the truth about its calls in progress. Each transaction copies those
counts into the shared quotas, so a row that was rolled back or lost is right again after the next.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from ...domain.values.model_terms import ModelLimit
from .lines import Hold, Line, Waiter
from .quotas import Claim, Quota
from .shared_state import SharedState

K = TypeVar("K")

# An engine renews a claim well before this time is over, for as long as its call waits.
CLAIM_SECONDS = 3.0


class StoreLimits:
    """One engine's part in the store's limits: those that it brings, and its use of them all."""

    def __init__(self, engine: str) -> None:
        self._engine = engine
        self._own: dict[str, ModelLimit] = {}
        self._limits: dict[str, ModelLimit] = {}
        self._limits_of_line: dict[Line, dict[str, ModelLimit]] = {}
        # This engine's calls in progress, by line and root, and then by quota and root.
        self._calls: Counter[tuple[Line, str]] = Counter()
        self._calls_under: dict[str, Counter[str]] = {}

    def begin(self, read: Callable[[bool], SharedState]) -> None:
        """Starts a transaction.

        `read` is called when the shared state is first needed, and is told whether this engine
        declares limits.
        """
        self._read = read
        self._state: SharedState | None = None
        self._quotas_seen: set[str] = set()
        self.claims: dict[str, Claim] = {}

    @property
    def state(self) -> SharedState:
        if self._state is None:
            self._state = self._read(bool(self._own))
            if (limits := self._state.limits(self._engine, self._own)) != self._limits:
                self._adopt(limits)
        return self._state

    def declare(self, own: Mapping[str, ModelLimit]) -> None:
        """Sets the limits that this engine brings. They bind every engine while it is alive."""
        self._own = dict(own)
        if self._state:  # The state may have been read without excluding other engines.
            self._state.save()
            self._state = None
        self._adopt(self.state.limits(self._engine, self._own))

    def of(self, line: Line) -> dict[str, ModelLimit]:
        """The limits that bind the line's calls, by the name of their quota."""
        if not (self.state and self._limits):
            return {}
        if line not in self._limits_of_line:
            self._limits_of_line[line] = {
                f"{pattern} {account}": limit
                for pattern, limit in self._limits.items()
                for account in line.accounts_under(pattern)
            }
        return self._limits_of_line[line]

    def calls_of(self, line: Line, root: str) -> int:
        """How many of the tree's calls compete with the line's, in this engine or in all."""
        shared = [self._quota(name).calls_of(root) for name in self.of(line)]
        return max([self._calls[line, root], *shared])

    def hold(self, waiter: Waiter, since: float) -> Hold | None:
        """The limit that keeps the call from starting. Its tree had its last turn at `since`."""
        holds = (self._hold(waiter, since, *each) for each in self.of(waiter.line).items())
        return next(filter(None, holds), None)

    def claim(self, name: str, waiter: Waiter, since: float) -> None:
        """Asks the other engines to leave room for the call under this quota."""
        self.claims[name] = Claim(waiter.root, since, waiter.tokens, self.state.now + CLAIM_SECONDS)

    def count(self, waiter: Waiter, *, calls: int, tokens: int) -> None:
        """Notes that a call has started (1) or ended (-1), and the tokens that this spends."""
        for name, limit in self.of(waiter.line).items():
            _add(self._calls_under.setdefault(name, Counter()), waiter.root, calls)
            self._quota(name).spend(limit, max(calls, 0), tokens, self.state.now)
        _add(self._calls, (waiter.line, waiter.root), calls)

    def save(self) -> None:
        """Tells the other engines this engine's limits, its calls in progress and its claims."""
        if not (self._own or self._calls or self._calls_under or self._state):
            return
        state = self.state
        for name in {*self._quotas_seen, *self._calls_under}:
            claims = self._quota(name).claims
            if (claim := self.claims.get(name)) is None:
                claims.pop(self._engine, None)
            elif not _can_stand_for(claims.get(self._engine), claim):
                claims[self._engine] = claim
        state.save()

    def committed(self) -> None:
        self._calls_under = {name: calls for name, calls in self._calls_under.items() if calls}

    def forget_lines(self) -> None:
        self._limits_of_line = {}

    def _adopt(self, limits: dict[str, ModelLimit]) -> None:
        """Counts the calls in progress again, because the store's limits have changed."""
        self._limits, self._limits_of_line = limits, {}
        self._calls_under = {name: Counter() for name in self._calls_under}
        for (line, root), calls in self._calls.items():
            for name in self.of(line):
                self._calls_under.setdefault(name, Counter())[root] += calls

    def _quota(self, name: str) -> Quota:
        """The quota, with this engine's calls as they are now."""
        quota = self.state.quota(name)
        self._quotas_seen.add(name)
        if calls := self._calls_under.get(name):
            quota.calls[self._engine] = calls
        else:
            quota.calls.pop(self._engine, None)
        return quota

    def _hold(self, waiter: Waiter, since: float, name: str, limit: ModelLimit) -> Hold | None:
        quota, now = self._quota(name), self.state.now
        free = quota.free_places(limit)
        lacks_places = free is not None and free <= len(quota.claims)

        def rank(root: str, since: float) -> tuple[int, float]:
            return quota.calls_of(root) if lacks_places else 0, since

        ahead = [
            claim
            for engine, claim in quota.claims.items()
            if engine != self._engine and rank(claim.root, claim.since) < rank(waiter.root, since)
        ]
        the_limit = f"the limit on {name.rpartition(' ')[0]} is"
        if free is not None and free <= len(ahead):
            return Hold(name, f"{the_limit} {limit.concurrency} at once", math.inf, True)
        if (ready_at := quota.requests_ready_at(limit, ahead, now)) > now:
            reason = f"{the_limit} {limit.requests_per_minute:,.15g} requests a minute"
            return Hold(name, reason, ready_at - now)
        if (ready_at := quota.tokens_ready_at(limit, waiter.tokens, ahead, now)) > now:
            reason = f"{the_limit} {limit.tokens_per_minute:,.15g} tokens a minute"
            return Hold(name, reason, ready_at - now)
        return None


def _can_stand_for(old: Claim | None, new: Claim) -> bool:
    """Whether the stored claim will do, so that not every transaction has to write the quota."""
    if old is None or new.expires - old.expires > CLAIM_SECONDS / 6:
        return False
    return old._replace(expires=new.expires) == new


def _add(counts: Counter[K], key: K, change: int) -> None:
    counts[key] += change
    if counts[key] <= 0:
        del counts[key]
