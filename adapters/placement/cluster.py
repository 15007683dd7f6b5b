"""Runs several copies (replicas) of a coroutine as Ray actors, for `retinue worker --ray`.

Ray only chooses a machine for each replica and restarts a replica that dies. The workers coordinate
through the store, not through Ray.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from ...domain.errors import InvalidInput, RetinueError, requiring_extra

ReplicaMain: TypeAlias = Callable[[], Awaitable[None]]

DRAIN_SECONDS = 30
# How long to wait for the replicas' last lines of output. Ray polls for new lines ten times a
# second, has no call to flush them, and drops the lines that are in transit when it shuts down.
LAST_LINES_SECONDS = 2
# Ray reads these variables when it is imported. The first two make Ray forward the replicas' output
# unchanged. The others make Ray give up on a wrong address in seconds instead of minutes.
_SETTINGS = {
    "RAY_DEDUP_LOGS": "0",
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_NUM_REDIS_GET_RETRIES": "2",
    "RAY_py_gcs_connect_timeout_s": "5",
}


class _Replica:
    """The Ray actor that runs one copy of the coroutine."""

    def __init__(self, work: ReplicaMain) -> None:
        self._work = work
        self._task: asyncio.Future[None] | None = None

    async def serve(self) -> RetinueError | None:
        """Runs the coroutine until it ends or is cancelled.

        A `RetinueError` is returned, because Ray would wrap a raised error in a traceback.
        """
        self._task = self._task or asyncio.ensure_future(self._work())
        try:
            with suppress(asyncio.CancelledError):
                await self._task
        except RetinueError as error:
            return error
        return None

    async def drain(self) -> None:
        """Cancels the coroutine, and waits for its cleanup to finish."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to the Ray cluster at `address` for the duration of a `with` block.

    Actors that are created in the block end when the block ends, or when this process does.
    """
    os.environ.update(_SETTINGS | os.environ)
    with requiring_extra("ray", "--ray"):
        import ray
    try:
        ray.init(address, logging_level=logging.CRITICAL)
    except (ConnectionError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InvalidInput(f"no Ray cluster answers at {address}: {reason}") from None
    try:
        yield
    finally:
        ray.shutdown()


async def replicate(work: ReplicaMain, replicas: int) -> None:
    """Runs `replicas` copies of `work` until this call is cancelled or a replica fails.

    The remaining replicas are then cancelled, and get up to `DRAIN_SECONDS` to finish.
    """
    import ray

    actor = ray.remote(_Replica).options(
        num_cpus=1, max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD"
    )
    actors = [actor.remote(work) for _ in range(replicas)]
    try:
        for ended in asyncio.as_completed([each.serve.remote() for each in actors]):
            if error := await ended:
                raise error
    finally:
        # The wait needs a timeout, because an actor that Ray has not yet scheduled never answers.
        draining = [asyncio.ensure_future(each.drain.remote()) for each in actors]
        await asyncio.wait(draining, timeout=DRAIN_SECONDS)
        await asyncio.sleep(LAST_LINES_SECONDS)
