"""Finds the asyncio tasks of one tool call, and tells whether they only wait for each other.

asyncio does not record which task started which. So while a tool that could wait is running, the
event loop has a task factory that adds each new task to the call that created it. Any factory that
the loop had before is still used, and is put back afterwards.

A wrong answer here loses nothing, because the tool is safe to repeat. A tool that is wrongly taken
to be busy only stays in memory while it waits.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

AnyTask: TypeAlias = asyncio.Task[Any]

_CURRENT: ContextVar["ToolTasks | None"] = ContextVar("tool_tasks", default=None)
# The coroutines of asyncio in which a task waits for other tasks. Events and queues are not among
# them, because libraries also wait for sockets with those.
_JOINING = frozenset(
    {"wait", "TaskGroup.__aexit__", "Semaphore.acquire", "Lock.acquire"}
    | {"as_completed.<locals>._wait_for_one", "_AsCompletedIterator._wait_for_one"}
)


class ToolTasks:
    """The unfinished tasks of one tool call."""

    def __init__(self) -> None:
        self._tasks: dict[AnyTask, None] = {}

    def add(self, task: AnyTask | None) -> None:
        if task and task not in self._tasks:
            self._tasks[task] = None
            task.add_done_callback(self._tasks.pop)

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Adds the current task, each task that the block starts, and those that they start."""
        self.add(asyncio.current_task())
        loop = asyncio.get_running_loop()
        earlier = loop.get_task_factory()
        factory = earlier if isinstance(earlier, _TaskFactory) else _TaskFactory(earlier)
        loop.set_task_factory(factory)
        factory.users += 1
        _CURRENT.set(self)
        try:
            yield
        finally:
            factory.users -= 1
            if not factory.users and loop.get_task_factory() is factory:
                loop.set_task_factory(factory.earlier)

    def others(self) -> list[AnyTask]:
        return [task for task in self._tasks if task is not asyncio.current_task()]

    def only_wait_for(self, waiting: Collection[AnyTask]) -> bool:
        """Whether every task is one of these, or waits for other tasks of the call."""
        return all(task in waiting or self._joins_others(task) for task in self._tasks)

    def fail_gathers(self, error: BaseException) -> None:
        """Raises the error in each `gather`, which might otherwise return it as a result."""
        for awaited in map(_awaited_by, self._tasks):
            if awaited and hasattr(awaited, "_children") and not awaited.done():
                awaited.set_exception(error)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _joins_others(self, task: AnyTask) -> bool:
        awaited = _awaited_by(task)
        if awaited is None or awaited.done():
            return False
        return self._is_own(awaited) or not _JOINING.isdisjoint(_asyncio_calls_of(task))

    def _is_own(self, future: asyncio.Future[Any]) -> bool:
        """Whether the future is a task of the call, or a `gather` of such tasks."""
        if (gathered := getattr(future, "_children", None)) is None:
            return future in self._tasks
        return all(each.done() or self._is_own(each) for each in gathered)


@contextmanager
def outside_the_call() -> Iterator[None]:
    """Keeps the call from owning the tasks of whoever copies the context variables in the block."""
    tasks = _CURRENT.get()
    _CURRENT.set(None)
    try:
        yield
    finally:
        _CURRENT.set(tasks)


class _TaskFactory:
    """A loop's task factory for as long as it has `users`."""

    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self.earlier, self.users = earlier, 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> AnyTask:
        task: AnyTask
        if self.earlier:
            task = self.earlier(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if tasks := _CURRENT.get():
            tasks.add(task)
        return task


def _awaited_by(task: AnyTask) -> asyncio.Future[Any] | None:
    """The future that the task is blocked on. asyncio has no public name for it."""
    return getattr(task, "_fut_waiter", None)


def _asyncio_calls_of(task: AnyTask) -> Iterator[str]:
    """The names of the coroutines of asyncio itself that the task is in."""
    coroutine: Any = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        if frame.f_globals.get("__package__") == "asyncio":
            yield frame.f_code.co_qualname
        coroutine = coroutine.cr_await
