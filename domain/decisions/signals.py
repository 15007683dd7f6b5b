"""Signals: named values that a program sends to a tree, and that tools wait for.

The root's stream holds the tree's signals, and lists the waits for them in the order in which they
opened. A signal therefore finds its wait, and a wait its signal, without a search of the tree.
"""

from collections.abc import Iterator
from contextlib import suppress

from .. import ids
from ..aggregates.agent import Agent
from ..errors import Damaged, KeyConflict, LimitExceeded, Unsupported
from ..events import SignalReceived, index_keys
from ..values.base import JsonObject
from . import wait_endings
from .context import DecisionContext, QueryContext
from .wait_endings import OpenWait
from .waits import in_tree


def send(context: DecisionContext, root_id: str, signal: SignalReceived) -> None:
    """Gives the signal to its wait, or keeps it. A repeated key sends nothing."""
    root = context.agent(root_id)
    root.check_not_imported()
    if _is_repeated(context, root_id, signal):
        return
    if signal.to and in_tree(context, root_id, signal.to).phase.life == "done":
        raise Unsupported(f"agent {signal.to} has ended, and can wait for no more signals")
    waiting = _first_wait_for(context, root, signal)
    limit = context.preset(root_id, root.preset).limits.kept_signals
    if waiting is None and root.signals and root.signals.number_kept >= limit:
        raise LimitExceeded(f"too many signals have not been taken yet: kept_signals is {limit}")
    context.emit(root, signal)
    if waiting:
        _give(context, waiting, signal, root.version)


def schema_for(context: QueryContext, root_id: str, signal: SignalReceived) -> JsonObject | None:
    """The schema that the signal must fit, if an open wait would take the signal now."""
    if _is_repeated(context, root_id, signal):
        return None
    waiting = _first_wait_for(context, context.agent(root_id), signal)
    opened = waiting and wait_endings.opening_of(context, waiting.wait.id)
    return opened.output_schema if opened else None


def _is_repeated(context: QueryContext, root_id: str, signal: SignalReceived) -> bool:
    """Whether the signal's key was used before. Raises `KeyConflict` if for another signal."""
    first = signal.key and context.indexed_event(root_id, index_keys.signal(signal.key))
    if not isinstance(first, SignalReceived):
        return False
    if (first.name, first.value, first.to) != (signal.name, signal.value, signal.to):
        raise KeyConflict("this key was used before with another signal")
    return True


def _first_wait_for(context: QueryContext, root: Agent, signal: SignalReceived) -> OpenWait | None:
    """The oldest wait that can take the signal. A wait whose run is ending takes none."""
    for waiting in _waits_for(context, root, signal):
        if not (waiting.is_overdue(context.now) or waiting.agent.live_run.ending):
            return waiting
    return None


def take_kept(context: DecisionContext, waiting: OpenWait) -> None:
    """Gives a new wait the oldest signal that has come for it, if any has."""
    root, name = context.agent(waiting.agent.root), waiting.wait.subject or ""
    version = root.signals.oldest_for(name, waiting.agent.id) if root.signals else None
    if version and isinstance(signal := context.event(root.id, version), SignalReceived):
        _give(context, waiting, signal, version)


def _give(context: DecisionContext, to: OpenWait, signal: SignalReceived, version: int) -> None:
    wait_endings.close(context, to, "signalled", version, value=signal.value, by=signal.by)


def _waits_for(context: QueryContext, root: Agent, signal: SignalReceived) -> Iterator[OpenWait]:
    awaited = root.signals.awaited.get(signal.name, {}) if root.signals else {}
    if signal.to:
        own = wait_endings.open_waits(in_tree(context, root.id, signal.to))
        found = [each for each in own if each.wait.id in awaited]
        yield from sorted(found, key=lambda each: ids.split_wait_id(each.wait.id) or ())
        return
    for wait_id in awaited:
        with suppress(Damaged):
            place = ids.split_wait_id(wait_id)
            if place and (waiting := wait_endings.find_open(context.agent(place[0]), wait_id)):
                yield waiting
