"""Event loops on one virtual clock. Each stands for a process, and can be stopped dead."""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")
# To a type checker, a loop must implement all of sockets and subprocesses. asyncio asks for less.
_Loop: Any = asyncio.AbstractEventLoop

# Enough rounds of cancelling for the deepest nest of cleanup that awaits.
SHUTDOWN_ROUNDS = 200


class Halted(BaseException):
    """Raised in a thread's work to say that its process died there."""


class Clock:
    def __init__(self) -> None:
        self.now = 0.0


class VirtualLoop(_Loop):  # type: ignore[misc]
    """It has timers and tasks, and no sockets, subprocesses or signals.

    Work that is given to a thread runs right on the loop, after `latency()`.
    """

    def __init__(self, clock: Clock, latency: Callable[[], float]) -> None:
        self.halted = False
        self.errors: list[str] = []
        self._clock, self._latency = clock, latency
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._serial = count()
        self._is_shut_down = False

    def run_ready(self) -> int:
        """Runs the callbacks that are due now, unless one of them halts the loop."""
        while self._timers and self._timers[0][0] <= self._clock.now:
            self._ready.append(heapq.heappop(self._timers)[2])
        due = len(self._ready)
        asyncio._set_running_loop(self)
        try:
            for _ in range(due):
                if self.halted:
                    break
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
        return due

    def next_timer(self) -> float | None:
        while self._timers and self._timers[0][2].cancelled():
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def unfinished(self) -> list[asyncio.Task[Any]]:
        return list(self._tasks)

    def shut_down(self) -> None:
        """Unwinds what is left, once nobody is looking. No thread's work runs any more."""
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
        heapq.heappush(self._timers, (when, next(self._serial), timer))
        return timer

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self._clock.now + delay, callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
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
            asyncio._set_running_loop(None)  # As in a thread, which may start a loop of its own.
            try:
                value = func(*args)
            except Halted:
                return
            except StopIteration as error:  # A future cannot carry this one.
                failure = RuntimeError(repr(error))
            except (Exception, SystemExit) as error:
                failure = error
            finally:
                asyncio._set_running_loop(self)
            if future.done():
                return
            if failure is None:
                future.set_result(value)
            else:
                future.set_exception(failure)

        if not self._is_shut_down:
            self.call_later(self._latency(), work)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self._is_shut_down:
            self.errors.append(f"{context['message']}: {context.get('exception')!r}")

    def get_task_factory(self) -> None:
        """anyio asks, and pydantic-ai runs on that."""

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """Cancelled timers are dropped when they reach the front."""
