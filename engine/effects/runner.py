"""Keeps the effects in flight equal to those that the committed state calls for."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...domain.decisions.outcomes import Intent
from ..commit.pending_effects import (
    Duty,
    HookRun,
    ModelCall,
    OutsideRun,
    Provision,
    Question,
    ToolRun,
    Wanted,
)
from ..commit.writer import Writer
from .base import Effect, Means, Outcome
from .hook_approval_resource import ApprovalEffect, HookEffect, ResourceEffect
from .model_and_tool import ModelEffect, ToolEffect
from .provider import ProviderEffect
from .streaming import Speech, Streams

# How long a cancelled call may take to clean up before its run ends without it.
GRACE_SECONDS = 5.0

_Slot: TypeAlias = AbstractAsyncContextManager[object]
_NO_SLOT: _Slot = nullcontext()


class _Flight:
    """One effect. It reports at most one outcome, however it ends."""

    def __init__(self, effect: Effect, report: Callable[[Outcome], None], slot: _Slot) -> None:
        self.effect, self._slot = effect, slot
        self.task: asyncio.Task[None] | None = None
        self._report: Callable[[Outcome], None] | None = report
        self._began = self._cancelled = False

    @property
    def over(self) -> bool:
        return self._report is None

    def start(self) -> None:
        self.task = asyncio.create_task(self._perform())

    def cancel(self) -> None:
        """Asks the effect to stop, and reports it as cut short unless it still comes through."""
        if self._cancelled or self._report is None:
            return None
        self._cancelled = True
        if self.task is None:
            return self._cut_short()
        self.task.cancel()
        grace = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._cut_short)
        self.task.add_done_callback(lambda _: self._cut_short())
        return self.task.add_done_callback(lambda _: grace.cancel())

    def drop(self) -> None:
        """Nobody wants the outcome any more."""
        if self._report and self.task:
            self.task.cancel()
        self._report = None

    async def _perform(self) -> None:
        try:
            async with self._slot:
                self._began = True
                self._finish(await self.effect.perform())
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # A cancellation that we did not ask for is the effect's own error like any other.
            if self._cancelled and isinstance(error, asyncio.CancelledError):
                self._cut_short()
            else:
                self._finish(self.effect.raised(error))

    def _cut_short(self) -> None:
        if self._report:
            self._finish(self.effect.cut_short(began=self._began))

    def _finish(self, outcome: Outcome) -> None:
        report, self._report = self._report, None
        if report:
            report(outcome)


@dataclass(slots=True)
class _Resident:
    root: str
    flights: dict[Intent, _Flight] = field(default_factory=dict)
    alarm: tuple[float, asyncio.TimerHandle] | None = None
    tokens: Sequence[str] = ()


class Residency:
    """The runs that this engine owns. An effect is known here until its outcome is committed, so
    looking at the same state twice starts nothing twice."""

    def __init__(
        self,
        means: Means,
        now: Callable[[], float],
        writer: Writer,
        streams: Streams,
        concurrency: int | None,
    ) -> None:
        self._slots = _NO_SLOT if concurrency is None else asyncio.Semaphore(concurrency)
        self.residents: dict[str, _Resident] = {}
        self._means, self._now, self._writer = means, now, writer
        self._streams, self._draining = streams, False

    def roots(self) -> list[str]:
        return [resident.root for resident in self.residents.values()]

    def reconcile(self, agent_id: str, duty: Duty | None) -> None:
        resident = self.residents.get(agent_id)
        if duty is None:
            if resident:
                self._set_flights(resident, {})
                self._set_alarm(agent_id, resident, None)
                if resident.tokens:
                    self._means.host.abandon(resident.tokens)
                del self.residents[agent_id]
            return
        if resident is None:
            resident = self.residents[agent_id] = _Resident(duty.root)
        flights, resident.tokens = {}, duty.tokens
        for wanted in duty.effects:
            known = resident.flights.get(wanted.intent)
            flight = known or self._flight(wanted)
            if duty.halting and flight.effect.yields_to_halt:
                flight.cancel()
            elif not known and not (self._draining and _cut_for_closing(flight)):
                flight.start()
            flights[wanted.intent] = flight
        self._set_flights(resident, flights)
        self._set_alarm(agent_id, resident, None if self._draining else duty.alarm)

    async def drain(self, timeout: float) -> None:
        """Cuts model calls short, and gives tool calls and halting runs this long to finish."""
        self._draining, clock = True, asyncio.get_running_loop().time
        deadline = clock() + timeout
        while flights := self._unreported():
            for flight in flights:
                _cut_for_closing(flight)
            await _finished(flights, max(deadline - clock(), 0))
            if clock() >= deadline:
                break
            await self._writer.ask("suspend", lambda head: None)  # A release may follow.
        for flight in flights:
            flight.drop()
        await _finished(flights, min(timeout, GRACE_SECONDS))

    def _unreported(self) -> list[_Flight]:
        flights = (flight for each in self.residents.values() for flight in each.flights.values())
        return [flight for flight in flights if not flight.over]

    def _flight(self, wanted: Wanted) -> _Flight:
        effect: Effect
        if isinstance(wanted, ModelCall):
            effect = ModelEffect(wanted, self._means, Speech(wanted, self._streams))
        elif isinstance(wanted, OutsideRun):
            effect = ProviderEffect(wanted, self._means, self._writer)
        else:
            effect = _EFFECTS[type(wanted)](wanted, self._means)
        works = isinstance(wanted, ModelCall | OutsideRun | ToolRun)
        return _Flight(effect, self._report, self._slots if works else _NO_SLOT)

    def _report(self, outcome: Outcome) -> None:
        self._writer.tell(*outcome)

    def _set_flights(self, resident: _Resident, flights: dict[Intent, _Flight]) -> None:
        for intent, flight in resident.flights.items():
            if intent not in flights:
                flight.drop()
        resident.flights = flights

    def _set_alarm(self, agent_id: str, resident: _Resident, at: float | None) -> None:
        if resident.alarm:
            if resident.alarm[0] == at:
                return
            resident.alarm[1].cancel()
        resident.alarm = None
        if at is not None:
            delay = max(at - self._now(), 0.001)
            resident.alarm = at, asyncio.get_running_loop().call_later(delay, self._ring, agent_id)

    def _ring(self, agent_id: str) -> None:
        self.residents[agent_id].alarm = None
        self._writer.touch(agent_id)


_EFFECTS: dict[type, Callable[[Any, Means], Effect]] = {
    ToolRun: ToolEffect,
    HookRun: HookEffect,
    Question: ApprovalEffect,
    Provision: ResourceEffect,
}


def _cut_for_closing(flight: _Flight) -> bool:
    """A closing engine waits for no model or provider, and leaves its questions to the next."""
    if isinstance(flight.effect, ModelEffect | ProviderEffect):
        flight.cancel()
    elif isinstance(flight.effect, ApprovalEffect):
        flight.drop()
    return isinstance(flight.effect, ModelEffect | ProviderEffect | ApprovalEffect)


async def _finished(flights: list[_Flight], timeout: float) -> None:
    if tasks := [flight.task for flight in flights if flight.task and not flight.task.done()]:
        await asyncio.wait(tasks, timeout=timeout)
