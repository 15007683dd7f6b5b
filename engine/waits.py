"""The things that a program can wait for, such as a child's result.

While a program waits on a tree, its engine also looks for orphaned runs in that tree.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..domain import ids
from ..domain.decisions import external_loop, placement, runs, waits
from ..domain.decisions.resuming import Resumption
from ..domain.errors import MissingDependency, RetinueError, WaitTimeout
from .commit.store_view import StoreView
from .commit.tree_locks import of_agents
from .commit.writer import Writer
from .recovery import orphans
from .recovery.recoverer import Recoverer

T = TypeVar("T")

QUIET_POLL_SECONDS = 0.05
LAST_LOOK_SECONDS = 0.8


class Waits:
    """One engine's waits. `decisions/waits.py` in the domain defines the conditions.

    A wait that is not `patient` raises `MissingDependency` if no live engine can do the remaining
    work. A patient wait continues, because a suitable engine may start later.
    """

    def __init__(self, engine: str, writer: Writer, recoverer: Recoverer) -> None:
        self._engine, self._writer, self._recoverer = engine, writer, recoverer

    async def ended(self, root: str, since: Mapping[str, int]) -> None:
        """Waits until each agent has ended the run that it had at the given version."""
        ends = [
            self._until(root, each, partial(waits.ended, agent_id=each, since=version))
            for each, version in since.items()
        ]
        await asyncio.gather(*ends)

    async def stopped(self, root: str, agent_id: str) -> None:
        await self._until(root, agent_id, lambda view: external_loop.stopped(view, agent_id))

    async def wait(
        self, root: str, agent_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.ResultWithSchema:
        """Waits for the agent's result, once it has dealt with all the messages that it has now."""
        since: list[int] = []

        def probe(view: StoreView) -> waits.ResultWithSchema | None:
            if not since:
                since.append(waits.in_tree(view, root, agent_id).version)
            return _unless_stuck(
                waits.settled(view, agent_id, since[0]),
                None if patient else view.why_stuck(root),
            )

        return await self._until(root, agent_id, probe, timeout)

    async def result(
        self, root: str, message_id: str, timeout: float | None = None, *, patient: bool = True
    ) -> waits.ResultWithSchema:
        """Waits for the result of the run that answers a prompt or a follow-up."""

        def probe(view: StoreView) -> waits.ResultWithSchema | None:
            return _unless_stuck(
                waits.answered(view, root, message_id),
                None if patient else view.why_stuck(root),
            )

        return await self._until(root, ids.split_message_id(message_id)[0], probe, timeout)

    async def resumed(self, root: str, resumption: Resumption) -> waits.ResultWithSchema:
        """Waits for the result of the run that goes on after a resume."""
        if resumption.message_id:
            return await self.result(root, resumption.message_id, patient=False)
        return await self.wait(root, resumption.agent_id, patient=False)

    async def quiet(self, root: str, timeout: float | None = None) -> None:
        """Waits until no agent of the tree has a run."""
        await self._until(root, root, lambda view: waits.quiet(view, root), timeout)

    async def batch_room(self, root: str) -> tuple[list[str], int | None]:
        """The children that already count against a batch's concurrency, and `max_running`.

        Those are the children that a program started, that run here, and that nobody is waiting
        for.
        """

        def look(view: StoreView) -> tuple[list[str], int | None]:
            budget = view.directory.get(root).budget
            return orphans.delegated_here(view, root), budget.max_running if budget else None

        children, most = await self._writer.read(look)
        return [each for each in children if not self._recoverer.is_awaited(root, each)], most

    async def until(self, root: str, agent_id: str, probe: Callable[[StoreView], T | None]) -> T:
        """Calls `probe` now and whenever the agent changes, until its answer is not None."""
        return await self._writer.wait_for(root, agent_id, probe)

    async def until_idle(self, root: str) -> None:
        """Waits until this engine can do no more in the tree."""
        has_work = partial(orphans.has_work_here, root=root)
        while await self._writer.execute("wait", has_work, of_agents(root)):
            await asyncio.sleep(QUIET_POLL_SECONDS)

    async def check_runnable(self, agent_id: str) -> str | None:
        """Returns None if the agent can be run now, or else the reason that it has to wait.

        Raises `MissingDependency` if this engine cannot run the agent and no other engine is alive.
        A remote agent may always wait for a worker.
        """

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

        return await self._writer.read_beside_a_write(agent_id, check)

    async def _until(
        self,
        root: str,
        agent_id: str,
        probe: Callable[[StoreView], T | None],
        timeout: float | None = None,
    ) -> T:
        with self._recoverer.awaiting(root, agent_id):
            if timeout is None:
                return await self._writer.wait_for(root, agent_id, probe)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await self._writer.wait_for(root, agent_id, probe)
            # One last look, so that a timeout shorter than a commit still finds what is there.
            try:
                async with asyncio.timeout(LAST_LOOK_SECONDS):
                    answer = await self._writer.read(probe)
            except TimeoutError:
                raise WaitTimeout(
                    f"the store has given no answer about agent {agent_id} in {timeout:g} s"
                ) from None
            if answer is None:
                cause = await self._why_held_up(root)
                raise WaitTimeout(f"agent {agent_id} is still at work after {timeout:g} s{cause}")
            return answer

    async def _why_held_up(self, root: str) -> str:
        with suppress(TimeoutError, RetinueError):
            async with asyncio.timeout(LAST_LOOK_SECONDS):
                if cause := await self._writer.read(partial(orphans.why_held_up, root=root)):
                    return f"; {cause}"
        return ""


def _unless_stuck(answer: T | None, why_stuck: str | None) -> T | None:
    if answer is None and why_stuck:
        raise MissingDependency(why_stuck)
    return answer
