"""Checks the guarantees of a budget that queues its children.

Like the rules in `checker.py`, these read events as plain JSON.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .log_index import LogIndex

_BEGINS_WORK = ("model.requested", "provider.started", "tool.started")
_ENDS_A_REQUEST = ("model.responded", "model.failed", "context.replaced", "provider.finished")


def violations(log: LogIndex) -> Iterator[str]:
    yield from _no_more_agents_work_than_there_are_places(log)
    yield from _siblings_leave_the_queue_in_order(log)


def _no_more_agents_work_than_there_are_places(log: LogIndex) -> Iterator[str]:
    """Counts the agents that have a model call or a tool call in progress, and not the places.

    The check stops if a budget is changed, or is first set over agents that have a run, because the
    work in progress may then exceed it.
    """
    places: dict[str, int] = {}
    work: dict[str, set[int | None]] = defaultdict(set)
    # The call of each open wait. A tool that waits is not at work.
    waiting: dict[str, dict[str, int]] = defaultdict(dict)
    live: set[str] = set()
    for _, agent, kind, data in log.events:
        if kind == "run.started":
            live.add(agent)
        elif kind == "run.ended":
            live.discard(agent)
        elif kind == "budget.set" and (
            log.by[agent, "budget.set"][1:] or any(agent in _ancestors(log, each) for each in live)
        ):
            return
        if kind == "budget.set" and data["budget"].get("when_full") == "queue":
            places[agent] = data["budget"]["max_running"]
        _note_work(work[agent], kind, data)
        if kind == "wait.opened" and data["kind"] != "step":
            waiting[agent][data["id"]] = data["call"]
        elif kind == "wait.closed":
            waiting[agent].pop(data["id"], None)
        work[agent].difference_update(waiting[agent].values())
        for holder in _ancestors(log, agent) if kind in _BEGINS_WORK else ():
            working = [each for each in work if work[each] and holder in _ancestors(log, each)]
            if places.get(holder) is not None and len(working) > places[holder]:
                yield (
                    f"{len(working)} agents worked below {log.name(holder)}, whose max_running is"
                    f" {places[holder]}"
                )


def _note_work(work: set[int | None], kind: str, data: dict[str, Any]) -> None:
    """Keeps an agent's calls in progress: None for its model, and the index of each tool call."""
    if kind in _BEGINS_WORK and not (data.get("awaits") or data.get("reused")):
        work.add(data.get("call"))
    elif kind in _ENDS_A_REQUEST:
        work.discard(None)
    elif kind in ("tool.finished", "tool.suspended", "child.added") and data["call"] is not None:
        work.discard(data["call"])
    elif kind in ("run.abandoned", "agent.branched"):
        work.clear()


def _ancestors(log: LogIndex, agent: str) -> Iterator[str]:
    while parent := log.headers[agent]["parent"]:
        yield (agent := parent)


def _siblings_leave_the_queue_in_order(log: LogIndex) -> Iterator[str]:
    """Checks the order of the runs that waited for a place from their start.

    A run that continues an abandoned one may have begun its work, and then rightly goes first.
    """
    queues: dict[str, list[str]] = defaultdict(list)
    has_just_started: dict[str, bool] = {}
    for _, agent, kind, data in log.events:
        queue = queues[log.headers[agent]["parent"]]
        if kind == "place.requested" and has_just_started[agent]:
            queue.append(agent)
        elif kind in ("place.requested", "place.taken", "run.halted") and agent in queue:
            if kind == "place.taken" and queue[0] != agent:
                yield f"{log.name(agent)} got a place before {log.name(queue[0])}, which came first"
            queue.remove(agent)
        has_just_started[agent] = kind == "run.started" and not data["continues"]
