"""The use that all the engines on a store are making of one `ModelLimit` on one account.

**Rates** are kept as the time up to which the allowance has been spent. Requests are spread evenly,
because vendors enforce a limit for a minute over shorter times too. Tokens may be spent up to a
minute ahead, since one request can be a large part of a minute's allowance.

**Turns between engines.** An engine with calls waiting leaves a `Claim` for the first of them.
Other engines leave room for each claim that is ahead of their own call. The claiming engine learns
of the free room from their commit, and starts its call.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...domain.values.model_terms import ModelLimit

MINUTE = 60.0
# This much of the allowance of requests may be spent at once, so that late timers lose none of it.
BURST_SECONDS = 0.25
# One call uses up at most this much time, so that an absurd count does not block a limit for good.
LONGEST_DEBT_SECONDS = 3600.0


class Claim(NamedTuple):
    """A waiting call's claim to the next turn, which counts until `expires`.

    `since` is when the call's tree last had a turn, or else began to wait.
    """

    root: str
    since: float
    tokens: int
    expires: float


@dataclass(slots=True)
class Quota:
    """One limit's state. `calls` counts each engine's calls in progress, by their root."""

    calls: dict[str, dict[str, int]] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)
    requests_spent_until: float = 0
    tokens_spent_until: float = 0

    def forget_the_dead(self, alive: Container[str], now: float) -> None:
        """Frees the places of engines that are not alive, and drops the expired claims."""
        self.calls = {engine: calls for engine, calls in self.calls.items() if engine in alive}
        self.claims = {
            engine: claim
            for engine, claim in self.claims.items()
            if engine in alive and claim.expires > now
        }

    def calls_of(self, root: str) -> int:
        return sum(calls.get(root, 0) for calls in self.calls.values())

    def free_places(self, limit: ModelLimit) -> int | None:
        """How many more calls may be in progress, or None if the limit does not say."""
        in_progress = sum(sum(calls.values()) for calls in self.calls.values())
        return None if limit.concurrency is None else limit.concurrency - in_progress

    def requests_ready_at(self, limit: ModelLimit, ahead: Sequence[Claim], now: float) -> float:
        """When the allowance of requests has room for one call and for the claims ahead of it."""
        if limit.requests_per_minute is None:
            return now
        interval = MINUTE / limit.requests_per_minute
        spent_until = max(self.requests_spent_until, now) + len(ahead) * interval
        return spent_until - max(BURST_SECONDS - interval, 0)

    def tokens_ready_at(
        self, limit: ModelLimit, tokens: int, ahead: Sequence[Claim], now: float
    ) -> float:
        """When the allowance has room for these tokens, and for those of the claims ahead.

        A call that is larger than a minute's allowance may start once all the allowance is there.
        """
        if limit.tokens_per_minute is None:
            return now
        seconds = MINUTE / limit.tokens_per_minute
        claimed = sum(claim.tokens for claim in ahead) * seconds
        return max(self.tokens_spent_until, now) + claimed - max(MINUTE - tokens * seconds, 0)

    def spend(self, limit: ModelLimit, requests: int, tokens: int, now: float) -> None:
        """Uses up allowance. A negative number of tokens gives back what an estimate took."""
        if limit.requests_per_minute and requests:
            seconds = requests * MINUTE / limit.requests_per_minute
            self.requests_spent_until = max(self.requests_spent_until, now) + seconds
        if limit.tokens_per_minute and tokens:
            seconds = min(tokens * MINUTE / limit.tokens_per_minute, LONGEST_DEBT_SECONDS)
            self.tokens_spent_until = max(self.tokens_spent_until, now) + seconds
