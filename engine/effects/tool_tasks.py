"""Finds the asyncio tasks of one tool call, and tells whether they only wait for each other.

asyncio does not record which task started which. So while a tool that could wait is running, the
event loop has a task factory that adds each new task to the call that created it. Any factory that
the loop had before is still used, and is put back afterwards.

In doubt, a task counts as busy. A tool that is wrongly taken to be busy only stays in memory while
it waits. One that is wrongly put to rest loses its other work until one of its waits ends.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeAlias

AnyTask: TypeAlias = asyncio.Task[Any]

_CURRENT: ContextVar["ToolTasks | None"] = ContextVar("tool_tasks", default=None)
# The coroutines of asyncio in which a task waits for other tasks. Locks, events and queues are not
# among them, because code outside the call may be what releases those.
_WAIT, _TASK_GROUP = "wait", "TaskGroup.__aexit__"
_AS_COMPLETED = {"as_completed.<locals>._wait_for_one", "_AsCompletedIterator._wait_for_one"}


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

    def fail_joins(self, error: BaseException) -> None:
        """Raises the error in each `gather` and `wait`, which would take it for a task's result."""
        for task in self._tasks:
            if (awaited := _awaited_by(task)) is None or awaited.done():
                continue
            if hasattr(awaited, "_children") or _WAIT in _asyncio_frames_of(task):
                awaited.set_exception(error)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _joins_others(self, task: AnyTask) -> bool:
        awaited = _awaited_by(task)
        if awaited is None or awaited.done():
            return False
        if self._is_own(awaited):
            return True
        frames = _asyncio_frames_of(task)
        if _WAIT in frames:
            arguments = frames[_WAIT].f_locals
            return arguments["timeout"] is None and self._are_own(arguments["fs"])
        return _TASK_GROUP in frames or not _AS_COMPLETED.isdisjoint(frames)

    def _is_own(self, future: asyncio.Future[Any]) -> bool:
        """Whether the future is a task of the call, or a `gather` of such tasks."""
        if (gathered := getattr(future, "_children", None)) is None:
            return future in self._tasks
        return self._are_own(gathered)

    def _are_own(self, futures: Iterable[asyncio.Future[Any]]) -> bool:
        return all(each.done() or self._is_own(each) for each in futures)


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


def _asyncio_frames_of(task: AnyTask) -> dict[str, FrameType]:
    """The coroutines of asyncio itself that the task is in, by name."""
    coroutine: Any = task.get_coro()
    frames = {}
    while frame := getattr(coroutine, "cr_frame", None):
        if frame.f_globals.get("__package__") == "asyncio":
            frames[frame.f_code.co_qualname] = frame
        coroutine = coroutine.cr_await
    return frames
