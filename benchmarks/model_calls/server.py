"""A stand-in for Anthropic's API that has a latency, a rate limit and prices."""

import math
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal

import genai_prices

from support.model_server import Answer, Call, Failure, ModelServer, Reply, Seen

from . import workload

OUTPUT_TOKENS = 150
RATE_LIMITED = "This request would exceed your account's rate limit."


class Limit:
    """A rule for admitting calls. This base class admits every call."""

    def admit(self) -> Failure | None:
        """Counts a call as started, or returns its refusal."""
        return None

    def finish(self) -> None:
        """Counts an admitted call as finished."""


@dataclass
class CallsAtOnce(Limit):
    """Admits `most` calls at a time. A refusal does not say when to try again."""

    most: int
    running: int = 0

    def admit(self) -> Failure | None:
        if self.running == self.most:
            return Failure(429, RATE_LIMITED)
        self.running += 1
        return None

    def finish(self) -> None:
        self.running -= 1


@dataclass
class TokenBucket(Limit):
    """Admits `rate` calls a second, and a burst of `size`. A refusal has a `Retry-After` header."""

    rate: float
    size: int
    used: float = 0
    checked_at: float = field(default_factory=time.monotonic)

    def admit(self) -> Failure | None:
        now = time.monotonic()
        self.used = max(0, self.used - (now - self.checked_at) * self.rate)
        self.checked_at = now
        if (missing := self.used + 1 - self.size) > 0:
            return Failure(429, RATE_LIMITED, {"Retry-After": str(math.ceil(missing / self.rate))})
        self.used += 1
        return None


class LimitedServer(ModelServer):
    """A server that answers each admitted call after `latency` seconds.

    The long agent gets a tool call at each of its first `steps` requests, and then its answer.
    """

    unstreamed = ("anthropic",)

    def __init__(self, limit: Limit, latency: float, steps: int = 0) -> None:
        super().__init__(self._respond, count_tokens=True)
        self._limit, self._latency, self._steps = limit, latency, steps
        self._lock = threading.Lock()
        self.admitted: list[Seen] = []

    def _respond(self, seen: Seen) -> Answer:
        with self._lock:
            if refusal := self._limit.admit():
                return refusal
            self.admitted.append(seen)
        time.sleep(self._latency)
        with self._lock:
            self._limit.finish()
        if seen.step < self._steps:
            return Reply([Call("read_page", {"number": seen.step})], output_tokens=OUTPUT_TOKENS)
        return Reply(workload.answer(seen.prompt), output_tokens=OUTPUT_TOKENS)

    def share_refused(self) -> float:
        return 1 - len(self.admitted) / len(self.requests)

    def dollars(self, *, cached: bool = True) -> float:
        """Returns the price of the admitted calls, or what it would be if nothing were cached."""
        total = Decimal(0)
        for tokens in (seen.tokens for seen in self.admitted):
            assert tokens and not tokens.written_for_an_hour, "these tokens have no price here"
            usage = genai_prices.Usage(
                input_tokens=tokens.total,
                cache_read_tokens=tokens.read if cached else 0,
                cache_write_tokens=tokens.written if cached else 0,
                output_tokens=OUTPUT_TOKENS,
            )
            price = genai_prices.calc_price(usage, workload.MODEL, provider_id="anthropic")
            total += price.total_price
        return float(total)
