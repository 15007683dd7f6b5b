"""Defines `check_provider`, which tests a user's provider on a real engine."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

from ..adapters.providers.connect import ProviderLike, own_provider
from ..bootstrap.wiring import open as open_engine
from ..domain.values.results import Result
from ..engine.ports import Task
from ..handles.root import Root

_PROVIDER_NAME = "checked"


async def check_provider(
    provider: ProviderLike,
    prompt: str,
    *,
    slow_prompt: str,
    failing_prompt: str | None = None,
    workspace: str | os.PathLike[str] | None = None,
    timeout: float = 30,
) -> None:
    """Tests your own provider, and raises an `AssertionError` that lists each rule it breaks.

    The provider must:

    - answer `prompt`, also twice at the same time, and again after a run was stopped;
    - raise an exception when it gets `failing_prompt`, if you pass that argument;
    - call a method of its `Task` when it gets `slow_prompt`, and then work until it is stopped;
    - let the cancellation propagate when it is stopped;
    - leave no asyncio task running.

    Every request for permission that the provider makes is denied. `timeout` is how many seconds
    the provider has for each prompt. The default `workspace` is a temporary folder.
    """
    observed = _ObservedProvider(provider)
    with TemporaryDirectory(prefix="retinue-") as folder:
        options: Any = {"providers": {_PROVIDER_NAME: observed}, "workspace": workspace or folder}
        async with open_engine(":memory:", **options, drain_timeout=0) as engine:
            suite = _ProviderChecks(await engine.root("lead"), observed, timeout)
            before = asyncio.all_tasks()
            broken = [each async for each in suite.findings(prompt, slow_prompt, failing_prompt)]
            if left := asyncio.all_tasks() - before:
                left = (await asyncio.wait(left, timeout=min(timeout, 1)))[1]
            broken += [f"it left a task running: {task.get_coro()}" for task in left]
    if broken:
        raise AssertionError("\n- ".join(["the provider breaks these rules:", *broken]))


class _ObservedProvider:
    """Wraps the provider under test, and records what the checks need to know.

    `task_used` is set when the provider uses a method of its `Task`. `cancelled` holds the ids of
    the agents for which the provider let a cancellation propagate.
    """

    def __init__(self, provider: ProviderLike) -> None:
        spec, self._provider = own_provider(_PROVIDER_NAME, provider)
        self.env = spec.env
        self.task_used = asyncio.Event()
        self.cancelled: set[str] = set()

    async def run(self, task: Task) -> str:
        try:
            return await self._provider.run(_ObservedTask(task, self.task_used))
        except asyncio.CancelledError:
            self.cancelled.add(task.agent_id)
            raise


class _ObservedTask:
    """A proxy for a `Task`, which sets an event when the provider accesses one of its methods."""

    def __init__(self, task: Task, used: asyncio.Event) -> None:
        self._task, self._used = task, used

    def __getattr__(self, name: str) -> Any:
        if callable(found := getattr(self._task, name)):
            self._used.set()
        return found


class _ProviderChecks:
    """Runs the checks, each as a job of the root `lead`."""

    def __init__(self, lead: Root, observed: _ObservedProvider, timeout: float) -> None:
        self._lead, self._observed, self._timeout = lead, observed, timeout

    async def findings(self, prompt: str, slow: str, failing: str | None) -> AsyncIterator[str]:
        """Yields a description of each rule that the provider breaks."""
        for finding in _answer_findings("its prompt", await self._run_prompt(prompt)):
            yield finding
        for result in await asyncio.gather(self._run_prompt(prompt), self._run_prompt(prompt)):
            for finding in _answer_findings("two prompts at once", result):
                yield finding
        if failing is not None and (result := await self._run_prompt(failing)).status != "failed":
            yield f"the failing prompt must fail with an exception, but it ended as {result.status}"
        if stop_finding := await self._check_stopping(slow):
            yield stop_finding
        for finding in _answer_findings("a prompt after a stop", await self._run_prompt(prompt)):
            yield finding

    async def _run_prompt(self, prompt: str) -> Result[Any]:
        """Returns the provider's result for the prompt. A run that times out ends as `killed`."""
        job = await self._lead.start_job(prompt, provider=_PROVIDER_NAME)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._lead.wait(job.id)
        await self._lead.stop(job.id)
        return await self._lead.wait(job.id)

    async def _check_stopping(self, prompt: str) -> str | None:
        """Starts the slow prompt and stops it. Returns the rule that was broken, if any."""
        self._observed.task_used.clear()
        job = await self._lead.start_job(prompt, provider=_PROVIDER_NAME)
        waiters = map(
            asyncio.ensure_future, (self._observed.task_used.wait(), self._lead.wait(job.id))
        )
        for waiter in (
            await asyncio.wait(waiters, timeout=self._timeout, return_when="FIRST_COMPLETED")
        )[1]:
            waiter.cancel()
        await self._lead.stop(job.id)
        if not self._observed.task_used.is_set():
            return "for the slow prompt it must call a method of its Task, but it did not"
        if (status := (await self._lead.wait(job.id)).status) != "killed":
            return f"for the slow prompt it must work until it is stopped, but it ended as {status}"
        if job.id not in self._observed.cancelled:
            return "when stopped it must clean up promptly and let the CancelledError through"
        return None


def _answer_findings(what: str, result: Result[Any]) -> Iterator[str]:
    """Yields the broken rule if the result is not a completed answer with some text in it."""
    if result.status == "killed":
        yield f"it must answer {what}, but it timed out"
    elif result.status != "completed":
        yield f"it must answer {what}, but it failed: {result.diagnostic}"
    elif not result.output.strip():
        yield f"it must answer {what}, but its answer was blank"
