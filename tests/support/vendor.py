"""A scripted model that limits its callers as a vendor does, and a way to run on virtual time."""

import asyncio
import math
from typing import NamedTuple

from retinue import Usage
from retinue.testing import ModelFailure, Reply, ScriptedModel, simulate


class Seen(NamedTuple):
    """A request that reached the vendor. `at_once` counts it and the calls then in progress."""

    time: float
    label: str
    at_once: int
    refused: bool


class Vendor(ScriptedModel):
    """A model whose answers take `seconds`, and that refuses the calls beyond its limits.

    `places` limits the calls at once. `rate` fills a bucket that holds one second's requests. The
    vendor also refuses every request for which the function `is_down(request, time)` is true.
    """

    def __init__(self, seconds=1.0, *, places=math.inf, rate=math.inf, retry_after=None, **more):
        super().__init__(self._answer, name=more.pop("name", "vendor:model"))
        self.seconds, self.places, self.rate, self.retry_after = seconds, places, rate, retry_after
        self.is_down = more.pop("is_down", lambda request, time: False)
        self.usage = more.pop("usage", Usage(10, 0, 0, 5))
        self.seen, self.in_progress, self._bucket, self._filled_at = [], 0, rate, 0.0
        assert not more

    @property
    def refused(self):
        return [each for each in self.seen if each.refused]

    @property
    def peak(self):
        return max(each.at_once for each in self.seen if not each.refused)

    async def _answer(self, request):
        time = now()
        if self.rate < math.inf:
            refill = (time - self._filled_at) * self.rate
            self._bucket, self._filled_at = min(self.rate, self._bucket + refill), time
        is_full = self.in_progress >= self.places or self._bucket < 1
        refused = is_full or self.is_down(request, time)
        self.seen.append(Seen(time, request.label, self.in_progress + 1, refused))
        if refused:
            raise ModelFailure("busy", "HTTP 429: slow down", self.retry_after)
        self.in_progress, self._bucket = self.in_progress + 1, self._bucket - 1
        try:
            await asyncio.sleep(self.seconds(request) if callable(self.seconds) else self.seconds)
        finally:
            self.in_progress -= 1
        return Reply("Done.", usage=self.usage)


def now():
    return asyncio.get_running_loop().time()


def on_virtual_time(program, **options):
    """Runs `program(engine)` once in the simulator, with no crash, and returns its value."""
    values = []
    simulate(program, check=values.append, crashes=0, **options).raise_for_violations()
    return values[0]


async def fan_out(engine, count, root="lead", **options):
    """Runs `count` children at once. Returns their results, and the time when the last ended."""
    lead = await engine.root(root)
    results = await asyncio.gather(
        *(lead.delegate("Go.", label=f"{root} {n}", key=str(n), **options) for n in range(count))
    )
    return results, now()


def statuses(results):
    return {result.status for result in results}
