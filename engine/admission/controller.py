"""Admits an engine's model calls: at once if there is room, and otherwise in their turn.

The agent loop asks `admit` before it emits `model.requested`. A call that has to wait is therefore
not a call in progress: it has no task, costs nothing, and is not a crash if the engine dies. Three
things make a call wait:

- The account's `Pace`, which this engine learns from the vendor's refusals.
- A `Quota`, which is a `ModelLimit` that all the engines on the store share.
- Other calls that are already waiting for the same pace or quota.

Near the end of each transaction, `give_turns` starts as many waiting calls as there is room for,
and wakes only their agents. Room appears when a call ends, which is a commit, or at a time, which
is `next_look`.

**After a rollback** the lists here may be ahead of the log. So the agents whose entries an attempt
has changed are woken again in the next attempt, and an entry that disagrees with the directory is
dropped. An agent that still wants its model simply asks again. The same happens after a takeover.

Everything here runs in the store's thread, inside a write transaction.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.context import ModelWait
from ...domain.decisions.model_calls import waited_too_long
from ...domain.presets.preset import Preset
from ...domain.values.model_terms import ModelLimit
from ...projections.directory.entries import Entry
from ..ports import Model
from ..store_port import Store
from .lines import Hold, Line, Waiter
from .pace import Pace
from .shared_state import SharedState
from .store_limits import StoreLimits

log = logging.getLogger("retinue.models")

CallEnding: TypeAlias = e.ModelResponded | e.ContextReplaced | e.ModelFailed

# While calls wait, an engine looks this often, because no commit says that another engine has died.
LOOK_SECONDS = 1.0
# What was learnt about an account that has had no call for this long is forgotten.
FORGET_SECONDS = 300.0
WARN_SECONDS = 60.0
AT_THE_PACE = "calls take turns, at the pace that the account allows"


class AdmissionView(Protocol):
    """What admission needs of the transaction in which it runs."""

    now: float
    store: Store
    draining: bool

    def alive(self) -> frozenset[str]: ...

    def find(self, agent_id: str) -> Entry | None: ...

    def hold(self, agent_ids: Iterable[str]) -> list[str]: ...

    def next_request_size(self, agent: Agent, preset: Preset) -> int: ...


@dataclass(slots=True)
class _Account:
    """This engine's knowledge of one account. `refusal` is the vendor's latest."""

    pace: Pace
    used_at: float
    refusal: str = "the vendor refuses the calls of other engines"
    warned_at: float = -math.inf


class _Call(NamedTuple):
    """A call that has been admitted, with the tokens that were set aside for it."""

    waiter: Waiter
    started: float
    tokens: int
    seconds_in_line: float


class AdmissionController:
    """One engine's model calls, from when they are wanted until they end.

    `model_of` gives a root's model of some name, or None if that model is unavailable.
    """

    def __init__(self, engine: str, model_of: Callable[[str, str], Model | None]) -> None:
        self._engine, self._model_of = engine, model_of
        self._limits = StoreLimits(engine)
        # When a transaction is needed even if nothing else happens, in Unix seconds.
        self.next_look: float | None = None
        self._accounts: dict[str, _Account] = {}
        self._lines: dict[tuple[object, ...], Line] = {}
        self._waiting_lines: dict[Line, None] = {}
        self._waiters: dict[str, Waiter] = {}
        self._calls: dict[str, _Call] = {}
        # The agents that `give_turns` has woken: None for a turn, or else why the wait is hopeless.
        self._answers: dict[str, str | None] = {}
        self._uncommitted: dict[str, None] = {}
        self._tidy_at = 0.0

    # The steps of a transaction, in their order.

    def begin(self, view: AdmissionView) -> Iterable[str]:
        """Starts a transaction. Returns the agents to wake because an attempt was rolled back."""
        self._view, self._answers = view, {}
        self._limits.begin(partial(SharedState, view.store, view.now, view.alive))
        if view.now >= self._tidy_at:
            self._forget_idle_accounts()
        return tuple(self._uncommitted)

    def declare(self, limits: Mapping[str, ModelLimit]) -> None:
        self._limits.declare(limits)

    def note_ending(self, agent_id: str, event: CallEnding | None) -> None:
        """Frees the place of the agent's call, if it has one, and learns from how it has ended."""
        if (call := self._calls.get(agent_id)) is None:
            return
        line, now = call.waiter.line, self._view.now
        account, used = self._accounts[line.account], _tokens_used(event, call.tokens)
        self._limits.count(call.waiter, calls=-1, tokens=used - call.tokens)
        del self._calls[agent_id]
        account.used_at = now
        if event and event.usage:
            line.usual_surplus = (line.usual_surplus + max(used - call.waiter.size, 0)) // 2
            account.pace.answer(now, call.started)
        elif isinstance(event, e.ModelFailed) and event.kind == "busy":
            account.pace.refuse(now, call.started, event.retry_after, event.jitter)
            self._announce_refusal(line, account, event.error)
        else:
            account.pace.abandon()

    def admit(self, agent: Agent, preset: Preset) -> ModelWait | None:
        """Returns None if the agent may call its model now. Otherwise the call waits its turn."""
        if agent.id in self._answers:
            refusal = self._answers.pop(agent.id)
            return None if refusal is None else ModelWait(waited_too_long(preset, refusal), True)
        if known := self._waiters.get(agent.id):
            if agent.open_turn.deferred:
                return ModelWait(known.line.hold.reason)
            self._remove(known)
        if (waiter := self._new_waiter(agent, preset)) is None:
            return None
        self.note_ending(agent.id, None)
        line, now = waiter.line, self._limits.state.now
        if (hold := self._hold_of_rivals(line) or self._hold(waiter, now)) is None:
            self._start(waiter)
            return None
        line.hold = hold
        line.add(waiter, now)
        self._waiters[agent.id] = waiter
        self._waiting_lines[line] = self._uncommitted[agent.id] = None
        return ModelWait(hold.reason)

    def give_turns(self, touched: Iterable[str]) -> list[str]:
        """Starts the waiting calls that there is room for. Returns the agents to advance.

        `touched` holds every agent that the transaction has changed so far.
        """
        self._drop_stale(touched)
        self._answers, self._limits.claims, self.next_look = {}, {}, None
        # A pace or a quota is contested once a call waits for it. Later calls may then not use it.
        lines, contested = list(self._waiting_lines), set[str]()
        while lines := [line for line in lines if line]:
            firsts = (line.first(partial(self._limits.calls_of, line)) for line in lines)
            waiter, since = min(firsts, key=lambda first: first[1])
            if contested.isdisjoint(self._needs_of(line := waiter.line)):
                if (hold := self._hold(waiter, since)) is None:
                    self._give_turn(waiter)
                    continue
                contested.add(hold.by)
                self._keep_waiting(waiter, since, hold)
            self._give_up_if_hopeless(line)
            lines.remove(line)
        return list(self._answers)

    def save(self) -> None:
        self._limits.save()

    def committed(self) -> None:
        self._uncommitted = {}
        self._limits.committed()

    def seconds_in_line(self, agent_id: str) -> float:
        """How long the agent's call waited for its turn while the vendor was accepting others."""
        return call.seconds_in_line if (call := self._calls.get(agent_id)) else 0.0

    def waiting_in(self, root: str) -> int:
        """How many of the tree's calls are waiting in this engine."""
        return sum(line.count(root) for line in self._waiting_lines)

    # Whether a call may start.

    def _hold(self, waiter: Waiter, since: float) -> Hold | None:
        """What keeps the call from starting now, if anything does."""
        account, now = waiter.line.account, self._view.now
        pace = self._accounts[account].pace
        if (paused := self._limits.state.seconds_paused(account)) > 0:
            pace.pause(now, now + paused)
        if now >= pace.paused_until and (hold := self._limits.hold(waiter, since)):
            return hold
        if pace.is_window_full and (model := self._model_of(waiter.root, waiter.line.name)):
            pace.note_unsent(now, model.unsent_calls)
        if (ready_at := pace.ready_at(now)) <= now:
            return None
        reason = f"the vendor is busy, so {AT_THE_PACE}" if pace.refusing_since else AT_THE_PACE
        return Hold(account, reason, ready_at - now, pace.is_window_full)

    def _needs_of(self, line: Line) -> set[str]:
        """The names of the account and of the quotas in which the line's calls need room."""
        return {line.account, *self._limits.of(line)}

    def _hold_of_rivals(self, line: Line) -> Hold | None:
        """What other calls are already waiting for, if this line's calls need it too."""
        if line:
            return line.hold
        holds = (each.hold for each in self._waiting_lines)
        return next((hold for hold in holds if hold.by in self._needs_of(line)), None)

    # Changes to the lists.

    def _new_waiter(self, agent: Agent, preset: Preset) -> Waiter | None:
        """Describes the agent's next call, unless its model is unavailable."""
        name, now = preset.model or "", self._view.now
        if (model := self._model_of(agent.root, name)) is None:
            return None
        if (line := self._lines.get((name, *model.endpoints))) is None:
            line = self._lines[name, *model.endpoints] = Line(name, model.endpoints)
        if (account := self._accounts.get(line.account)) is None:
            account = self._accounts[line.account] = _Account(Pace(now), now)
        account.used_at = now
        counts_tokens = any(limit.tokens_per_minute for limit in self._limits.of(line).values())
        size = self._view.next_request_size(agent, preset) if counts_tokens else 0
        has_begun, patience = bool(agent.steps or agent.attempts), preset.limits.model_wait_seconds
        since = give_up_at - patience if (give_up_at := agent.open_turn.give_up_at) else now
        return Waiter(agent.id, agent.root, line, size, has_begun, now, since, patience)

    def _start(self, waiter: Waiter) -> None:
        now, pace = self._view.now, self._accounts[waiter.line.account].pace
        in_line = max((pace.refusing_since or now) - waiter.arrived, 0.0)
        call = _Call(waiter, now, waiter.tokens, in_line)
        self._limits.count(waiter, calls=1, tokens=call.tokens)
        self._calls[waiter.agent_id], self._uncommitted[waiter.agent_id] = call, None
        pace.start(now)

    def _give_turn(self, waiter: Waiter) -> None:
        self._remove(waiter)
        if self._view.hold([waiter.agent_id]):  # An agent of a busy tree asks again later.
            waiter.line.had_turn(waiter.root, self._limits.state.now)
            self._start(waiter)
            self._answers[waiter.agent_id] = None

    def _keep_waiting(self, waiter: Waiter, since: float, hold: Hold) -> None:
        waiter.line.hold = hold
        look_at = self._view.now + min(hold.seconds, LOOK_SECONDS)
        self.next_look = min(look_at, self.next_look or look_at)
        if hold.by != waiter.line.account:
            self._limits.claim(hold.by, waiter, since)

    def _give_up_if_hopeless(self, line: Line) -> None:
        """Ends the waits that have lasted too long while the vendor has refused every call."""
        account, now = self._accounts[line.account], self._view.now
        since = account.pace.refusing_since
        if since and since + line.least_patience <= now < account.pace.paused_until:
            for waiter in list(line):
                if max(waiter.since, since) + waiter.patience <= now:
                    self._remove(waiter)
                    if self._view.hold([waiter.agent_id]):
                        self._answers[waiter.agent_id] = account.refusal

    def _remove(self, waiter: Waiter) -> None:
        waiter.line.remove(waiter)
        del self._waiters[waiter.agent_id]
        self._uncommitted[waiter.agent_id] = None
        if not waiter.line:
            del self._waiting_lines[waiter.line]

    def _announce_refusal(self, line: Line, account: _Account, refusal: str) -> None:
        """Tells the other engines to pause too, and now and then tells the user."""
        now, account.refusal = self._view.now, refusal
        self._limits.state.pause(line.account, account.pace.paused_until - now)
        if now >= account.warned_at + WARN_SECONDS:
            account.warned_at = now
            log.warning("%s is busy, so its calls slow down: %s", line.name, refusal)

    def _drop_stale(self, touched: Iterable[str]) -> None:
        """Drops the calls and waiters of runs that have moved on, or that this engine has lost."""
        for waiter in list(self._waiters.values()) if self._view.draining else ():
            self._remove(waiter)
        for agent_id in touched:
            if agent_id not in self._waiters and agent_id not in self._calls:
                continue
            entry = self._view.find(agent_id)
            if entry and (entry.engine != self._engine or entry.suspended):
                entry = None
            if agent_id in self._waiters and not (entry and entry.delay):
                self._remove(self._waiters[agent_id])
            elif not (entry and entry.asking):
                self.note_ending(agent_id, None)

    def _forget_idle_accounts(self) -> None:
        now, waited_on = self._view.now, {line.account for line in self._waiting_lines}
        self._accounts = {
            name: each
            for name, each in self._accounts.items()
            if each.pace.in_progress or name in waited_on or now < each.used_at + FORGET_SECONDS
        }
        self._lines = {k: line for k, line in self._lines.items() if line.account in self._accounts}
        self._limits.forget_lines()
        self._tidy_at = now + FORGET_SECONDS / 10


def _tokens_used(event: CallEnding | None, estimate: int) -> int:
    """The tokens that a call counts against a limit, now that it has ended."""
    if event and event.usage:
        return event.usage.total_tokens - event.usage.cache_read_tokens
    return 0 if isinstance(event, e.ModelFailed) and event.kind == "busy" else estimate
