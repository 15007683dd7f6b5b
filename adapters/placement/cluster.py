"""Keeps copies of a coroutine running as Ray actors. Ray places and restarts them, and no more."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from ...domain.errors import InvalidInput, MissingDependency, RetinueError

ReplicaMain: TypeAlias = Callable[[], Awaitable[None]]

DRAIN_SECONDS = 30
# Ray looks for the replicas' new lines ten times a second, has no call to flush them, and drops
# those that are on their way when it shuts down.
LAST_LINES_SECONDS = 2
# Ray reads these when it is imported. The first two pass on the replicas' lines as they were
# written, and the others give up on a wrong address in seconds instead of minutes.
_SETTINGS = {
    "RAY_DEDUP_LOGS": "0",
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_NUM_REDIS_GET_RETRIES": "2",
    "RAY_py_gcs_connect_timeout_s": "5",
}


class _Replica:
    def __init__(self, work: ReplicaMain) -> None:
        self._work = work
        self._task: asyncio.Future[None] | None = None

    async def serve(self) -> RetinueError | None:
        """Returns its error, because Ray would wrap a raised one in a traceback."""
        self._task = self._task or asyncio.ensure_future(self._work())
        try:
            with suppress(asyncio.CancelledError):
                await self._task
        except RetinueError as error:
            return error
        return None

    async def drain(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


@contextmanager
def connected(address: str) -> Iterator[None]:
    """The actors that are made inside end with it, or with this process."""
    os.environ.update(_SETTINGS | os.environ)
    try:
        import ray
    except ImportError:
        raise MissingDependency("--ray needs an extra: pip install 'retinue[ray]'") from None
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
    """Until it is cancelled or a replica fails. Then the rest are cancelled and waited for."""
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
        # One that still waits for a place never answers.
        draining = [asyncio.ensure_future(each.drain.remote()) for each in actors]
        await asyncio.wait(draining, timeout=DRAIN_SECONDS)
        await asyncio.sleep(LAST_LINES_SECONDS)
