"""Checks the guarantees of durable waits. `checker.py` explains how these rules are written."""

from collections import Counter
from collections.abc import Iterator

from .log_index import LogIndex

_LEAVES_NO_RESULT = ("cancelled", "raised")


def violations(log: LogIndex) -> Iterator[str]:
    yield from _each_wait_ends_once(log)
    yield from _a_key_keeps_its_first_result(log)
    yield from _each_signal_is_taken_once_and_in_order(log)
    yield from _a_resting_run_is_never_taken_over(log)


def _each_wait_ends_once(log: LogIndex) -> Iterator[str]:
    closed = Counter(event.data["id"] for event in log.of["wait.closed"])
    for _, agent, _, data in log.of["wait.opened"]:
        if (times := closed[data["id"]]) != 1:
            yield f"a wait of {log.name(agent)} for a {data['kind']} ended {times} times, not once"


def _a_key_keeps_its_first_result(log: LogIndex) -> Iterator[str]:
    """Checks that nothing is asked, slept, started or run again, unless that is safe."""
    outcomes = {event.data["id"]: event.data["outcome"] for event in log.of["wait.closed"]}
    earlier: dict[tuple[str, int, int, str], str | None] = {}
    for _, agent, _, data in log.of["wait.opened"]:
        if (key := (agent, data["step"], data["call"], data["key"])) in earlier:
            is_unsafe = data["kind"] == "step" and not data["repeatable"]
            if earlier[key] not in _LEAVES_NO_RESULT or (is_unsafe and not log.of["tree.branched"]):
                yield f"{log.name(agent)} began a {data['kind']} again under the same key"
        earlier[key] = outcomes.get(data["id"])


def _each_signal_is_taken_once_and_in_order(log: LogIndex) -> Iterator[str]:
    versions = Counter[str]()
    kept: dict[tuple[str, str], dict[int, str | None]] = {}
    for _, root, kind, data in log.events:
        versions[root] += 1
        if kind == "signal.received":
            kept.setdefault((root, data["name"]), {})[versions[root]] = data["to"]
        elif kind == "signal.settled" and data["signal"] is not None:
            signals, taker = kept.get((root, data["name"]), {}), data["wait"].partition("-")[0]
            oldest = next((each for each, to in signals.items() if to in (None, taker)), None)
            signals.pop(data["signal"], None)
            if data["signal"] != oldest:
                yield f"{log.name(taker)} took a signal {data['name']!r} twice or out of order"


def _a_resting_run_is_never_taken_over(log: LogIndex) -> Iterator[str]:
    resting = set[str]()
    for _, agent, kind, _data in log.events:
        if kind == "run.released":
            resting.add(agent)
        elif kind in ("run.woken", "agent.branched"):
            resting.discard(agent)
        elif kind.startswith("run.") and kind != "run.halted" and agent in resting:
            yield f"the resting run of {log.name(agent)} got the event {kind}"
