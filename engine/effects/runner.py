"""Starts and cancels effects until they match what the committed state needs."""

import asyncio
import contextvars
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...domain.decisions.outcomes import Intent
from ..commit.pending_effects import (
    ApprovalSpec,
    EffectSpec,
    HookRunSpec,
    ModelCallSpec,
    PendingEffects,
    ProviderRunSpec,
    ResourceSpec,
    ToolCallSpec,
)
from ..commit.writer import Writer
from ..inputs.sanitizer import Sanitizer
from ..ports import Ports, Telemetry
from .approval import ApprovalEffect
from .base import GRACE_SECONDS, Effect, EffectServices, Outcome
from .hooks import HookEffect
from .model import ModelEffect
from .provider import ProviderEffect
from .resource import ResourceEffect
from .slots import Slot
from .streaming import TextStream, TextStreamHub
from .tool import ToolEffect


class _RunningEffect:
    """An effect in progress. It reports at most one outcome, however it ends."""

    def __init__(
        self,
        effect: Effect,
        intent: Intent,
        writer: Writer,
        sanitizer: Sanitizer,
        slot: Slot,
    ) -> None:
        self.effect, self._intent, self._slot = effect, intent, slot
        self._writer, self._sanitizer = writer, sanitizer
        self.task: asyncio.Task[None] | None = None
        self.over = self._began = self._cancelled = False

    def start(self, caller: contextvars.Context | None, telemetry: Telemetry | None) -> None:
        """Starts the effect. A tool sees the caller's context variables, over the engine's own."""
        variables = contextvars.copy_context()
        if caller and isinstance(self.effect, ToolEffect):
            for variable, value in caller.items():
                variables.run(variable.set, value)
        if telemetry:
            variables.run(telemetry.enter, self._intent.agent, self._intent.call)
        self.task = asyncio.create_task(self._perform(), context=variables)

    def cancel(self) -> None:
        """Cancels the effect. It is reported as cut short unless it finishes in time."""
        if self._cancelled or self.over:
            return None
        self._cancelled = True
        self._stop_waiting()
        if self.task is None:
            return self._cut_short()
        self.task.cancel()
        grace = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._cut_short)
        self.task.add_done_callback(lambda _: self._cut_short())
        return self.task.add_done_callback(lambda _: grace.cancel())

    def drop(self) -> None:
        """Cancels the effect without reporting an outcome."""
        if self.task and not self.over:
            self._stop_waiting()
            self.task.cancel()
        self.over = True

    def _stop_waiting(self) -> None:
        if isinstance(self.effect, ToolEffect):
            self.effect.waits.stop()

    async def _perform(self) -> None:
        try:
            await self._slot.take()
            self._began = True
            outcome = await self.effect.perform()
        except BaseException as error:
            if _comes_from_outside(error, self.task):
                raise
            # A cancellation that we did not ask for is the effect's own error like any other.
            if (self._cancelled or self.over) and isinstance(error, asyncio.CancelledError):
                self._cut_short()
            else:
                self._sanitizer.log_raised(self.effect.name, error)
                self._finish(partial(self.effect.raised, error))
        else:
            self._finish(lambda: outcome)
        finally:
            self._slot.release()

    def _cut_short(self) -> None:
        self._finish(partial(self.effect.cut_short, began=self._began))

    def _finish(self, outcome: Callable[[], Outcome]) -> None:
        """Reports the outcome, or fails the run if not even an outcome can be made."""
        if not self.over:
            self.over = True
            try:
                self._writer.enqueue(*outcome(), self._intent.agent)
            except Exception as error:
                self._writer.fail_run(self._intent.agent, error)


def _comes_from_outside(error: BaseException, task: asyncio.Task[None] | None) -> bool:
    """Whether the interpreter, and not the effect's own code, has raised the error in the task.

    Python raises `GeneratorExit` to close the coroutine of an abandoned task, and its default
    handler for Ctrl-C raises `KeyboardInterrupt` in whatever code is running.
    """
    if isinstance(error, GeneratorExit):
        return task is None or asyncio.current_task(task.get_loop()) is not task
    is_ctrl_c_raised = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return isinstance(error, KeyboardInterrupt) and is_ctrl_c_raised


@dataclass(slots=True)
class _OwnedRun:
    """A run that this engine owns, with its effects, its timer and the tokens of its processes.

    `caller` holds the context variables of the call in this process that asked for the run's work,
    which is the request `request_at`. `callers` holds those of the requests that are still unread.
    """

    root: str
    effects: dict[Intent, _RunningEffect] = field(default_factory=dict)
    timer: tuple[float, asyncio.TimerHandle] | None = None
    tokens: Sequence[str] = ()
    request_at: int = -1
    caller: contextvars.Context | None = None
    callers: dict[int, contextvars.Context] = field(default_factory=dict)


class EffectRunner:
    """Runs the effects of all the runs that this engine owns.

    The runner remembers each effect by its intent until the outcome is committed. If it is shown
    the same state twice, it therefore starts nothing twice.
    """

    def __init__(
        self,
        services: EffectServices,
        ports: Ports,
        writer: Writer,
        streams: TextStreamHub,
        concurrency: int | None,
    ) -> None:
        self._slots = None if concurrency is None else asyncio.Semaphore(concurrency)
        self.owned_runs: dict[str, _OwnedRun] = {}
        # How many of those runs each tree has, by the id of its root.
        self.trees: Counter[str] = Counter()
        self._services, self._ports, self._writer = services, ports, writer
        self._warned: set[str] = set()
        self._streams, self._draining = streams, False

    def reconcile(self, agent_id: str, pending: PendingEffects | None) -> None:
        """Starts the agent's new effects, and drops the effects that it no longer needs.

        `pending` is None if the run has ended, or if this engine no longer owns it.
        """
        owned = self.owned_runs.get(agent_id)
        if pending is None:
            if owned:
                _drop_effects(owned, list(owned.effects))
                self._set_timer(agent_id, owned, None)
                if owned.tokens:
                    self._services.host.abandon(owned.tokens)
                self._disown(agent_id)
            return
        if owned is None:
            owned = self.owned_runs[agent_id] = _OwnedRun(pending.root)
            self.trees[pending.root] += 1
        self._set_caller(owned, pending)
        owned.tokens = pending.tokens
        outdated = dict.fromkeys(owned.effects if pending.replaces is None else pending.replaces)
        for spec in pending.effects:
            known = owned.effects.get(spec.intent)
            running = known or self._create(spec)
            if isinstance(spec, ToolCallSpec) and isinstance(running.effect, ToolEffect):
                running.effect.waits.note_closings(spec.closings, spec.closings_to_tell)
            if pending.halting and running.effect.yields_to_halt:
                running.cancel()
            elif not known and not (self._draining and _stop_for_closing(running)):
                running.start(owned.caller, self._services.telemetry)
            owned.effects[spec.intent] = running
            outdated.pop(spec.intent, None)
        _drop_effects(owned, outdated)
        self._set_timer(agent_id, owned, None if self._draining else pending.wake_time)

    async def drain(self, timeout: float) -> None:
        """Cancels model calls, and gives other effects `timeout` seconds to finish."""
        self._draining, clock = True, asyncio.get_running_loop().time
        deadline = clock() + timeout
        while effects := self._unreported():
            for running in effects:
                _stop_for_closing(running)
            await _finished(effects, max(deadline - clock(), 0))
            if clock() >= deadline:
                break
            # Committing the outcomes may call for more cleanup, such as releasing a resource.
            await self._writer.execute("suspend", lambda unit: None)
        for running in effects:
            running.drop()
        await _finished(effects, min(timeout, GRACE_SECONDS))

    def _disown(self, agent_id: str) -> None:
        root = self.owned_runs.pop(agent_id).root
        self.trees[root] -= 1
        if not self.trees[root]:
            del self.trees[root]
            if supplies := self._services.catalog.supplies:
                supplies.rest(root)

    def _set_caller(self, owned: _OwnedRun, pending: PendingEffects) -> None:
        """Finds the caller of the run's request. A child that a model started has its parent's."""
        if pending.callers:
            owned.callers |= pending.callers
        if owned.request_at != pending.request_at:
            parent = self.owned_runs.get(pending.started_by or "")
            owned.request_at = pending.request_at
            owned.caller = owned.callers.pop(owned.request_at, parent.caller if parent else None)

    def _unreported(self) -> list[_RunningEffect]:
        effects = (
            running for each in self.owned_runs.values() for running in each.effects.values()
        )
        return [running for running in effects if not running.over]

    def _create(self, spec: EffectSpec) -> _RunningEffect:
        effect: Effect
        works = isinstance(spec, ModelCallSpec | ProviderRunSpec | ToolCallSpec)
        slot, sanitizer = Slot(self._slots if works else None), self._services.sanitizer
        if isinstance(spec, ModelCallSpec):
            stream, random_bytes = TextStream(spec, self._streams), self._ports.random_bytes
            effect = ModelEffect(spec, self._services, stream, random_bytes, self._warned)
        elif isinstance(spec, ProviderRunSpec):
            effect = ProviderEffect(spec, self._services, self._writer)
        elif isinstance(spec, ToolCallSpec):
            effect = ToolEffect(spec, self._services, self._writer, slot)
        else:
            effect = _EFFECTS[type(spec)](spec, self._services)
        return _RunningEffect(effect, spec.intent, self._writer, sanitizer, slot)

    def _set_timer(self, agent_id: str, owned: _OwnedRun, at: float | None) -> None:
        if owned.timer:
            if owned.timer[0] == at:
                return
            owned.timer[1].cancel()
        owned.timer = None
        if at is not None:
            delay = max(at - self._ports.now(), 0.001)
            owned.timer = at, asyncio.get_running_loop().call_later(delay, self._on_timer, agent_id)

    def _on_timer(self, agent_id: str) -> None:
        self.owned_runs[agent_id].timer = None
        self._writer.touch(agent_id)


_EFFECTS: dict[type, Callable[[Any, EffectServices], Effect]] = {
    HookRunSpec: HookEffect,
    ApprovalSpec: ApprovalEffect,
    ResourceSpec: ResourceEffect,
}


def _drop_effects(owned: _OwnedRun, intents: Iterable[Intent]) -> None:
    for intent in intents:
        if running := owned.effects.pop(intent, None):
            running.drop()


def _stop_for_closing(running: _RunningEffect) -> bool:
    """Stops the effect if a closing engine does not wait for its kind. Returns whether it did.

    Model calls and providers are cancelled. Requests for approval are left for the next engine to
    ask. A tool goes on, but is put to rest as soon as it only waits.
    """
    if isinstance(running.effect, ModelEffect | ProviderEffect):
        running.cancel()
    elif isinstance(running.effect, ApprovalEffect):
        running.drop()
    elif isinstance(running.effect, ToolEffect):
        running.effect.waits.rest_soon()
    return isinstance(running.effect, ModelEffect | ProviderEffect | ApprovalEffect)


async def _finished(effects: list[_RunningEffect], timeout: float) -> None:
    if tasks := [running.task for running in effects if running.task and not running.task.done()]:
        await asyncio.wait(tasks, timeout=timeout)
