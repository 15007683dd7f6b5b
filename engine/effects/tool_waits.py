"""Carries out the waits of one running tool, and puts the tool to rest when it only waits.

`decisions/durable_waits.py` in the domain explains the mechanism.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, TypeVar

from ...domain.aggregates.waits import Closing
from ...domain.decisions import durable_waits
from ...domain.decisions.delegation import servers_to_discover
from ...domain.decisions.durable_waits import WaitRequest, WaitResult
from ...domain.decisions.outcomes import Intent, check_fence
from ...domain.errors import (
    EngineClosed,
    Outdated,
    StoreUnavailable,
    Superseded,
    Suspended,
    Unsupported,
)
from ...domain.values.tools import McpServer
from ..commit.store_view import StoreView
from ..commit.tree_locks import of_agents
from ..commit.unit_of_work import UnitOfWork
from ..commit.writer import Writer
from ..ports import Model
from .base import GRACE_SECONDS, EffectServices
from .mcp_discovery import McpToolDiscovery
from .result_order import ResultOrder
from .slots import Slot
from .tool_tasks import AnyTask, ToolTasks, outside_the_call
from .wait_keys import WaitKeys

T = TypeVar("T")
log = logging.getLogger("retinue")

# A tool is put to rest once it has only waited for this long, or almost at once if its engine is
# closing.
REST_SECONDS, REST_SECONDS_AT_CLOSING = 1.0, 0.01
RETRY_SECONDS = 0.5

# The call whose recorded step the current task is in.
_IN_A_STEP: ContextVar["ToolWaits | None"] = ContextVar("in_a_step", default=None)


class ToolWaits:
    """The waits of one attempt at a tool call.

    `rests_in` is set when the tool is put to rest, and holds the ids of the waits that it was in.
    """

    def __init__(
        self, intent: Intent, root: str, writer: Writer, services: EffectServices, slot: Slot
    ) -> None:
        self.tasks = ToolTasks()
        self.rests_in: tuple[str, ...] = ()
        self._intent, self._root, self._slot = intent, root, slot
        self._writer, self._services = writer, services
        self._loop = asyncio.get_running_loop()
        self.keys = WaitKeys()
        # The keys whose waits the tool is in now, and those that it has given up in this attempt.
        self._wanted: dict[str, int] = defaultdict(int)
        self._withdrawn: set[str] = set()
        # The version at which each wait has closed, and the tasks that are blocked in each wait.
        self._closed_at: dict[str, int] = {}
        self._blocked: dict[str, dict[AnyTask, asyncio.Future[None]]] = {}
        self._steps: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed_step: WaitRequest | None = None
        self._staying_awake = 0
        self._timer: asyncio.TimerHandle | None = None
        self._rest_seconds, self._has_moved, self._is_over = REST_SECONDS, False, False

    @cached_property
    def _order(self) -> ResultOrder:
        """This is made only for a tool that waits, because its reference cycle burdens the GC."""
        return ResultOrder(self._only_waits)

    # What the tool asks for.

    async def wait(
        self,
        request: WaitRequest,
        value_of: Callable[[WaitResult], Awaitable[T]],
        model: Model | None = None,
    ) -> T:
        """Waits for an answer, a signal, a time or a child. `model` is the child's own object."""
        self._wanted[request.key] += 1
        try:
            result = await self._result_of(request, model)
            return await self._in_its_turn(result.version, value_of(result))
        except asyncio.CancelledError:
            if not self._is_over and self._wanted[request.key] == 1:
                self._give_up(request.key)
            raise
        finally:
            self._wanted[request.key] -= 1

    async def step(self, request: WaitRequest, perform: Callable[[], Awaitable[Any]]) -> Any:
        """Returns the step's recorded value. If it has none, calls `perform` and records that."""
        self._check_not_in_a_step()
        # Without the lock, a second step with the key would find the first one's outcome unknown.
        async with self._steps[request.key]:
            wait_id, result = await self._open(request)
            if result:
                value, version = result.closed.value, result.version
            else:
                value, version = await self._perform(request, wait_id, perform)
        await self._turn_of(version)
        return value

    # What the effect and its runner do.

    def note_closings(self, closings: Sequence[Closing], length: int) -> None:
        """Lets the tasks go on whose waits are among the call's first `length` closings."""
        if not length:
            return
        self._order.expect(closings, length)
        for wait_id, version, _ in closings[len(self._closed_at) : length]:
            self._closed_at[wait_id] = version
            for future in self._blocked.pop(wait_id, {}).values():
                if not future.done():
                    future.set_result(None)

    def rest_soon(self) -> None:
        """Has the tool put to rest as soon as it only waits, because the engine is closing."""
        self._rest_seconds = REST_SECONDS_AT_CLOSING
        if self._timer and not self._is_over:
            self._look_later()

    async def finish(self) -> None:
        """Waits, after the tool has returned or raised, for what it still has in progress.

        That is its recorded steps and, if it was put to rest, the `finally` blocks of its tasks.
        """
        if self.rests_in and (others := self.tasks.others()):
            await asyncio.wait(others)
        self.stop()
        for lock in list(self._steps.values()):
            async with lock:
                pass

    def stop(self) -> None:
        """Cancels the tasks that are blocked in a wait, and leaves their waits open in the log."""
        self._is_over = True
        if self._timer:
            self._timer.cancel()
        if "_order" in vars(self):
            self._order.cancel()
        for future in self._take_blocked():
            future.cancel()

    # Waiting.

    async def _result_of(self, request: WaitRequest, model: Model | None) -> WaitResult:
        wait_id, result = await self._open(request, model)
        if result and result.closed.outcome == "cancelled":
            # An earlier attempt gave this wait up, as the loser of a race. If the tool does the
            # same again, nobody need be asked.
            await self._turn_of(result.version)
            await asyncio.sleep(0 if request.key in self._withdrawn else REST_SECONDS)
            wait_id, result = await self._open(request.model_copy(update={"reopens": True}))
        # Only this attempt has a child's model object, so it must last as long as the child.
        return result or await self._until_closed(wait_id, may_rest=model is None)

    def _give_up(self, key: str) -> None:
        self.keys.free(key)
        self._withdrawn.add(key)
        # An attempt that is catching up only repeats what an earlier one did, and may come to the
        # same wait again. If it does not, the wait is cancelled when the tool rests or ends.
        if not self._order.holds_one_from_before(self._intent.version):
            withdraw = partial(durable_waits.withdraw, intent=self._intent, key=key)
            self._writer.enqueue("wait", withdraw, self._intent.agent)

    async def _in_its_turn(self, version: int, making_value: Awaitable[T]) -> T:
        """Makes the value first, so that no other result can overtake it after its turn."""
        try:
            value = await making_value
        except Exception:
            await self._turn_of(version)
            raise
        await self._turn_of(version)
        return value

    async def _turn_of(self, version: int) -> None:
        if not self._is_over and (task := asyncio.current_task()):
            await self._order.turn_of(version, task)

    async def _perform(
        self, request: WaitRequest, wait_id: str, perform: Callable[[], Awaitable[Any]]
    ) -> tuple[Any, int]:
        """Runs a step. Returns its value, and the version at which that is stored."""
        self._warn_if_in_place_of_a_failed_step(request)
        finish = partial(durable_waits.finish_step, intent=self._intent, wait_id=wait_id)
        _IN_A_STEP.set(self)
        try:
            value = await perform()
        except Exception as error:
            self._failed_step = request
            diagnostic = self._services.sanitizer.diagnostic(error)
            await self._commit(partial(finish, value=None, error=diagnostic))
            raise
        finally:
            _IN_A_STEP.set(None)
        return value, await self._commit(partial(finish, value=value, error=None))

    def _warn_if_in_place_of_a_failed_step(self, request: WaitRequest) -> None:
        failed, self._failed_step = self._failed_step, None
        if failed and failed.key != request.key:
            log.warning(
                "a tool of agent %s went on to the step %s after the step %s had raised an"
                " exception, which is not recorded as a result; if the tool runs again, so may"
                " both steps; catch the exception inside the step, and return a value",
                *(self._intent.agent, request.text, failed.text),
            )

    async def _open(
        self, request: WaitRequest, model: Model | None = None
    ) -> tuple[str, WaitResult | None]:
        """Returns the id of the request's wait, and the wait's result if it has closed."""
        self._check_not_in_a_step()
        if self._is_over:
            await asyncio.sleep(0)
            raise Suspended if self.rests_in else asyncio.CancelledError
        if request.delegation and request.delegation.agent_type:
            servers = await self._retrying(partial(self._writer.read, self._servers_for(request)))
            await McpToolDiscovery(self._writer, self._services).discover(self._root, servers)

        def command(unit: UnitOfWork) -> tuple[str, WaitResult | None]:
            named = self._with_model(unit, request, model) if model else request
            wait = durable_waits.open_wait(unit, self._intent, named)
            if not wait.closed_at:
                return wait.id, None
            return wait.id, durable_waits.result_of(unit, self._intent.agent, wait.closed_at)

        return await self._commit(command)

    async def _until_closed(self, wait_id: str, *, may_rest: bool) -> WaitResult:
        if self._is_over:
            raise asyncio.CancelledError
        if wait_id not in self._closed_at:
            await self._block(wait_id, may_rest=may_rest)
        if not self._blocked:
            await self._slot.take()
        version = self._closed_at[wait_id]
        read = partial(durable_waits.result_of, agent_id=self._intent.agent, closed_at=version)
        return await self._retrying(partial(self._writer.read, read))

    async def _block(self, wait_id: str, *, may_rest: bool) -> None:
        task, blocked = asyncio.current_task(), self._blocked.setdefault(wait_id, {})
        assert task is not None
        future = blocked[task] = self._loop.create_future()
        self._slot.release()
        self._has_moved = self._timer is not None
        self.tasks.add(task)
        self._staying_awake += not may_rest
        if self._timer is None:
            self._look_later()
        try:
            await future
        finally:
            self._has_moved = True
            self._staying_awake -= not may_rest
            del blocked[task]
            if not blocked:
                self._blocked.pop(wait_id, None)

    def _look_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(self._rest_seconds, self._rest_if_only_waiting)

    def _rest_if_only_waiting(self) -> None:
        has_moved, self._has_moved, self._timer = self._has_moved, False, None
        is_busy = self._staying_awake or any(lock.locked() for lock in self._steps.values())
        if not self._blocked:
            return
        if has_moved or is_busy or not self._only_waits():
            self._look_later()
            return
        self.rests_in, self._is_over = tuple(self._blocked), True
        self._timer = self._loop.call_later(GRACE_SECONDS, self._cancel_what_has_not_ended)
        for task in self.tasks.others():
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        for future in self._take_blocked():
            future.set_exception(Suspended())
        self.tasks.fail_joins(Suspended())

    def _only_waits(self, others: Collection[AnyTask] = ()) -> bool:
        """Whether every task is blocked in an open wait, is one of `others`, or joins tasks."""
        waiting = {task for blocked in self._blocked.values() for task in blocked}
        return self.tasks.only_wait_for(waiting.union(others))

    def _cancel_what_has_not_ended(self) -> None:
        log.warning(
            "a tool of agent %s was cancelled, because it had not ended %g s after it was put to"
            " rest; let retinue.Suspended pass",
            self._intent.agent,
            GRACE_SECONDS,
        )
        self.tasks.cancel()

    def _take_blocked(self) -> list[asyncio.Future[None]]:
        blocked, self._blocked = self._blocked, {}
        return [each for tasks in blocked.values() for each in tasks.values() if not each.done()]

    def _check_not_in_a_step(self) -> None:
        if _IN_A_STEP.get() is self:
            raise Unsupported("a recorded step cannot wait or record; do that in the tool itself")
        if asyncio.get_running_loop() is not self._loop:
            raise Unsupported("a tool can wait only on the engine's event loop; use `async def`")

    # The store.

    async def _commit(self, command: Callable[[UnitOfWork], T]) -> T:
        def with_closings(unit: UnitOfWork) -> tuple[T, Sequence[Closing], int]:
            outcome, closings = command(unit), durable_waits.closings_of(unit, self._intent)
            return outcome, closings, len(closings)

        with outside_the_call():
            commit = partial(
                self._writer.execute, "wait", with_closings, of_agents(self._intent.agent)
            )
            outcome, closings, length = await self._retrying(commit)
        self._order.expect(closings, length)
        return outcome

    async def _retrying(self, use_store: Callable[[], Awaitable[T]]) -> T:
        """Waits out an outage. If the call can go on only elsewhere, the tool is told to end."""
        while True:
            try:
                return await use_store()
            except (Superseded, EngineClosed, Outdated):
                raise Suspended from None
            except StoreUnavailable:
                await asyncio.sleep(RETRY_SECONDS)

    def _servers_for(self, request: WaitRequest) -> Callable[[StoreView], Sequence[McpServer]]:
        def servers(view: StoreView) -> Sequence[McpServer]:
            agent, child = check_fence(view, self._intent), request.delegation
            if not child or durable_waits.child_with(view, self._intent, request.key):
                return ()
            preset = view.preset(agent.root, agent.open_turn.preset)
            return servers_to_discover(view, agent, preset, child.agent_type)

        return servers

    def _with_model(self, unit: UnitOfWork, request: WaitRequest, model: Model) -> WaitRequest:
        """Registers a child's model object, under the name that an earlier attempt gave it."""
        assert request.delegation is not None
        child = durable_waits.child_with(unit, self._intent, request.key)
        stored_as = unit.preset(self._root, unit.agent(child).preset).model if child else None
        name = self._services.catalog.add_for_child(self._root, model, stored_as, unit.engine)
        delegation = request.delegation.model_copy(update={"model": name})
        return request.model_copy(update={"delegation": delegation})
