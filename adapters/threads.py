"""Runs blocking functions off the event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Executor, Future
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class _DaemonThreads(Executor):
    """A thread per call.

    A pool would cap how many agents can use a tool at once, and would keep the process from exiting
    while a call that was given up on is still blocked.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except StopIteration as error:  # An asyncio future cannot carry this one.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, name="retinue-tool", daemon=True).start()
        return future


async def in_thread(function: Callable[[], T]) -> T:
    context = contextvars.copy_context()
    return await asyncio.get_running_loop().run_in_executor(_DaemonThreads(), context.run, function)
