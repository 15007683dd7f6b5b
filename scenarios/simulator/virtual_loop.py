"""An asyncio event loop that runs on a virtual clock and can be halted at any moment.

Each loop stands for one process. The loops of a trial share one clock.
"""

import asyncio
import heapq
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from itertools import count
from typing import Any, TypeVar

from .inside_tools import CURRENT_CALL

T = TypeVar("T")
# A type checker would require a subclass to implement all the socket and subprocess methods.
# asyncio does not require them, so the base class is typed as Any.
_Loop: Any = asyncio.AbstractEventLoop

# Cleanup code may itself await, so a task may have to be cancelled repeatedly. This many rounds are
# enough for the most deeply nested cleanup.
SHUTDOWN_ROUNDS = 200
# These tasks of an engine look around once a second, whether or not anything has happened.
_ROUTINE_TASKS = ("retinue-sweeper", "retinue-supplies", "retinue-worker")


class Halted(BaseException):
    """Raised in a transaction or in the code of a tool, to say that the process died there."""


class Clock:
    """The virtual time, in seconds since the start of the trial."""

    def __init__(self) -> None:
        self.now = 0.0


class VirtualLoop(_Loop):  # type: ignore[misc]
    """An event loop that has timers and tasks, but no sockets, subprocesses or signals.

    The loop runs only when `run_ready` is called, and runs nothing while `halted` is true. Work
    that is given to a thread runs on the loop itself, after `latency()` virtual seconds. `errors`
    collects what asyncio passes to the loop's exception handler.
    """

    def __init__(self, clock: Clock, latency: Callable[[], float]) -> None:
        self.halted = False
        self.errors: list[str] = []
        self._clock, self._latency = clock, latency
        self._ready: deque[asyncio.Handle] = deque()
        # Each timer comes with the name of the task that set it.
        self._timers: list[tuple[float, int, asyncio.TimerHandle, str]] = []
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._serial = count()
        self._task_factory: Callable[..., Any] | None = None
        self._is_shut_down, self._outcome_delay = False, 0.0

    def run_ready(self) -> int:
        """Runs the callbacks that are due, and returns how many were due.

        If a callback halts the loop, the remaining callbacks stay in the queue.
        """
        while self._timers and self._timers[0][0] <= self._clock.now:
            self._ready.append(heapq.heappop(self._timers)[2])
        if not (due := len(self._ready)):
            return 0
        asyncio._set_running_loop(self)
        profiler = sys.getprofile()
        try:
            for _ in range(due):
                if self.halted:
                    break
                if not (handle := self._ready.popleft()).cancelled():
                    if call := handle._context.get(CURRENT_CALL):  # type: ignore[attr-defined]
                        sys.setprofile(call.on_event if call.is_open else None)
                    handle._run()
                    if sys.getprofile() is not profiler:
                        sys.setprofile(profiler if callable(profiler) else None)
                        profiler = sys.getprofile()
        finally:
            asyncio._set_running_loop(None)
        return due

    def next_timer(self, *, skips_routine: bool = False) -> float | None:
        """Returns the time at which the next timer is due, or None if there is no timer."""
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        if skips_routine:
            times = (
                at
                for at, _, timer, name in self._timers
                if not (timer.cancelled() or name in _ROUTINE_TASKS)
            )
            return min(times, default=None)
        return self._timers[0][0] if self._timers else None

    def unfinished(self) -> list[asyncio.Task[Any]]:
        return list(self._tasks)

    def shut_down(self) -> None:
        """Cancels and unwinds the remaining tasks, after the trial has been checked.

        From now on, work that is given to a thread does not run, and errors are not collected.
        """
        self._is_shut_down, self.halted = True, False
        self._timers.clear()
        for _ in range(SHUTDOWN_ROUNDS):
            if not (self._tasks or self._ready):
                return
            for task in self.unfinished():
                task.cancel()
            self.run_ready()

    def time(self) -> float:
        return self._clock.now

    def call_soon(
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        task = asyncio.current_task(self)
        name = task.get_name() if task else ""
        heapq.heappush(self._timers, (when, next(self._serial), timer, name))
        return timer

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self._clock.now + delay, callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        task: asyncio.Task[T]
        if self._task_factory:
            task = self._task_factory(self, coro, **options)
        else:
            task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        future = self.create_future()

        def work() -> None:
            value: T | None = None
            failure: BaseException | None = None
            # A real thread has no running loop, and the function may start a loop of its own.
            asyncio._set_running_loop(None)
            try:
                value = func(*args)
            except Halted:
                return
            except StopIteration as error:  # A future refuses StopIteration as its exception.
                failure = RuntimeError(repr(error))
            except (Exception, SystemExit) as error:
                failure = error
            finally:
                asyncio._set_running_loop(self)
            delay, self._outcome_delay = self._outcome_delay, 0.0
            self.call_later(delay, deliver, value, failure) if delay else deliver(value, failure)

        def deliver(value: T | None, failure: BaseException | None) -> None:
            if future.done():
                return
            if failure is None:
                future.set_result(value)
            else:
                future.set_exception(failure)

        if not self._is_shut_down:
            self.call_later(self._latency(), work)
        return future

    def delay_outcome(self, seconds: float) -> None:
        """Makes the work that is running in a thread take this long to return or raise."""
        self._outcome_delay = seconds

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._is_shut_down:
            self.errors.append(f"{context['message']}: {context.get('exception')!r}")

    def get_task_factory(self) -> Callable[..., Any] | None:
        return self._task_factory

    def set_task_factory(self, factory: Callable[..., Any] | None) -> None:
        self._task_factory = factory

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """Does nothing. A cancelled timer is dropped when it reaches the front of the heap."""


@contextmanager
def outside_this_task() -> Iterator[None]:
    """Runs a block as if no loop, task or profiling hook were at work in this thread."""
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    if loop and task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    sys.setprofile(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if loop and task:
            asyncio._enter_task(loop, task)


@contextmanager
def abandoning_async_generators() -> Iterator[None]:
    """Keeps Python from closing a dead process's async generators later, with no loop to do so."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        yield
    finally:
        sys.set_asyncgen_hooks(*hooks)
