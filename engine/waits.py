"""What a program can wait for. While it waits, its engine watches that tree for orphans."""

import asyncio
from collections.abc import (
    Callable,
    Mapping,
)
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..domain import ids
from ..domain.decisions import external_loop, placement, runs, waits
from ..domain.errors import (
    MissingDependency,
    WaitTimeout,
)
from .commit.store_view import StoreView
from .commit.unit_of_work import UnitOfWork
from .commit.writer import Writer
from .recovery import orphans
from .recovery.recoverer import Recoverer

T = TypeVar("T")

QUIET_POLL_SECONDS = 0.05


class Waits:
    def __init__(self, engine: str, writer: Writer, recoverer: Recoverer) -> None:
        self._engine, self._writer, self._recoverer = engine, writer, recoverer

    async def ended(self, root: str, since: Mapping[str, int]) -> None:
        """Waits until each agent has ended the run that it had at that version."""
        ends = [
            self._until(root, each, partial(waits.ended, agent_id=each, since=version))
            for each, version in since.items()
        ]
        await asyncio.gather(*ends)

    async def stopped(self, root: str, agent_id: str) -> None:
        await self._until(root, agent_id, lambda unit: external_loop.stopped(unit, agent_id))

    async def wait(
        self, root: str, agent_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.ResultWithSchema:
        """Unless `patient`, it does not wait for an engine that has yet to be started."""
        since: list[int] = []

        def probe(unit: UnitOfWork) -> waits.ResultWithSchema | None:
            if not since:
                since.append(waits.in_tree(unit, root, agent_id).version)
            return _unless_stuck(
                waits.settled(unit, agent_id, since[0]),
                None if patient else unit.scheduler.stuck.get(root),
            )

        return await self._until(root, agent_id, probe, timeout)

    async def result(
        self, root: str, message_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.ResultWithSchema:
        def probe(unit: UnitOfWork) -> waits.ResultWithSchema | None:
            return _unless_stuck(
                waits.answered(unit, root, message_id),
                None if patient else unit.scheduler.stuck.get(root),
            )

        return await self._until(root, ids.split_message_id(message_id)[0], probe, timeout)

    async def quiet(self, root: str, timeout: float | None = None) -> None:
        """Waits until no agent of the tree has a run."""
        await self._until(root, root, lambda unit: waits.quiet(unit, root), timeout)

    async def batch_room(self, root: str) -> tuple[list[str], int | None]:
        """The program's foreground children that nobody waits for now, and `max_running`."""

        def look(view: StoreView) -> tuple[list[str], int | None]:
            budget = view.directory.get(root).budget
            return orphans.delegated_here(view, root), budget.max_running if budget else None

        children, most = await self._writer.read(look)
        return [each for each in children if not self._recoverer.is_awaited(root, each)], most

    async def until(self, agent_id: str, probe: Callable[[UnitOfWork], T | None]) -> T:
        """The first answer of `probe`, which is asked whenever the agent has changed."""
        return await self._writer.wait_for(agent_id, probe)

    async def until_idle(self, root: str) -> None:
        """Waits until this engine can do no more in the tree."""
        while await self._writer.execute("wait", lambda unit: orphans.has_work_here(unit, root)):
            await asyncio.sleep(QUIET_POLL_SECONDS)

    async def check_runnable(self, agent_id: str) -> str | None:
        """Says what this engine lacks to run the agent, and raises it if there is no other."""

        def check(view: StoreView) -> str | None:
            agent = view.agent(agent_id)
            agent.check_not_imported()
            if agent.placement == "remote":
                return None if view.alive() - {self._engine} else "no worker is running"
            if not (
                missing := placement.missing_to_run(view, agent, runs.preset_in_force(view, agent))
            ):
                return None
            reason = f"cannot run {agent.label!r}: this engine lacks {'; '.join(missing)}"
            if view.alive() == {self._engine}:
                raise MissingDependency(reason)
            return reason

        return await self._writer.read(check)

    async def _until(
        self,
        root: str,
        agent_id: str,
        probe: Callable[[UnitOfWork], T | None],
        timeout: float | None = None,
    ) -> T:
        with self._recoverer.awaiting(root, agent_id):
            if timeout is None:
                return await self._writer.wait_for(agent_id, probe)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await self._writer.wait_for(agent_id, probe)
            # One last look, so that a timeout shorter than a commit still finds what is there.
            if (answer := await self._writer.execute("wait", probe)) is None:
                raise WaitTimeout(f"agent {agent_id} is still at work after {timeout:g} s")
            return answer


def _unless_stuck(answer: T | None, why_stuck: str | None) -> T | None:
    if answer is None and why_stuck:
        raise MissingDependency(why_stuck)
    return answer
