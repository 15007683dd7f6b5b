"""Calls a test's own functions, and keeps a simulation apart from the test's loop and log."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def call_sync_or_async(function: Callable[..., object], *arguments: object) -> object:
    value = function(*arguments)
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def run_check(check: Callable[..., object] | None, value: Any) -> Iterator[str]:
    """Calls the user's `check`, and yields a problem if it raises an exception or returns False."""
    if check is None:
        return
    try:
        arguments = [value] if inspect.signature(check).parameters else []
        verdict = call_sync_or_async(check, *arguments)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `pytest.fail` raises an error that is not an `Exception`.
        yield f"the check failed: {type(error).__name__}: {error}"
    else:
        if verdict is False:
            yield "the check returned False"


@contextmanager
def silence_engine_log() -> Iterator[None]:
    """Suppresses the engine's warnings, which would only report the simulated faults."""
    levels = {each: each.level for each in map(logging.getLogger, ("retinue", "retinue.models"))}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def outside_any_loop(work: Callable[[], T]) -> T:
    """Calls `work`, in another thread if an event loop is running in this thread.

    The work runs its own event loops, and a thread can run only one loop at a time.
    """
    if asyncio._get_running_loop() is None:
        return work()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
