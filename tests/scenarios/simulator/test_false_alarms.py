"""Tests that the simulator raises no false alarm in races that a short scenario seldom reaches."""

import asyncio
from types import SimpleNamespace

import pytest

from retinue.domain.values.tools import McpServer
from retinue.engine.ports import Station
from retinue.scenarios.in_process_engines import InProcessEngines
from retinue.scenarios.simulator import checker
from retinue.scenarios.simulator.instrumentation import WatchedHost
from retinue.scenarios.simulator.log_index import LogIndex
from retinue.scenarios.simulator.notes import Note


def log_of(*events):
    return LogIndex(
        [
            SimpleNamespace(position=position, stream="a", type=kind, data=data)
            for position, (kind, data) in enumerate(events, 1)
        ]
    )


@pytest.mark.parametrize(
    ("order", "safety", "problems"),
    [
        ("started started finished", "safe", []),
        ("started finished started", "safe", ["note of 'a' began after its outcome was committed"]),
        (
            "started started finished",
            "unsafe",
            ["note, which is not safe to repeat, ran twice for 'a'"],
        ),
    ],
)
def test_only_a_repeatable_step_that_was_announced_may_overlap_its_outcome(order, safety, problems):
    log = log_of(*((f"record.{each}", {"key": "k"}) for each in order.split()))
    notes = [Note("record", position, "a", "k", f"{safety} note") for position in (1, 3)]
    assert list(checker._effects_follow_their_intents(log, notes)) == problems


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_server_whose_connecting_is_cancelled_is_no_leak(is_cancelled):
    notes = []

    async def effect_point(kind, what):
        if kind == "output" and is_cancelled:
            raise asyncio.CancelledError

    process = SimpleNamespace(
        position=1, replaced=False, note=notes.append, effect_point=effect_point
    )
    server = McpServer(name="docs", command=("pretend", "search"))
    claim = SimpleNamespace(
        kind="mcp", agent_id="a", server=server, confinement=SimpleNamespace(token="x1")
    )
    await asyncio.wait([asyncio.create_task(WatchedHost(process, "untouched").acquire(claim))])
    log = log_of(("resource.acquired", {"id": "x1"}))
    problems = list(checker._resources_are_recorded_first_and_never_leaked(log, notes))
    assert notes[0].what == "acquire"
    assert problems == ([] if is_cancelled else ["'a' leaked x1 (mcp)"])


@pytest.mark.parametrize(("note", "expected"), [(None, 1), ("You now work in a new worktree.", 2)])
def test_a_resume_that_says_nothing_counts_only_with_a_note(note, expected):
    log = log_of(
        ("message.accepted", {"id": "prompt", "parts": ["Go."]}),
        ("turn.started", {"read": ["prompt"]}),
        ("message.accepted", {"id": "resume", "parts": []}),
        ("resource.ready", {"note": note}),
        ("turn.started", {"read": ["resume"]}),
    )
    assert [checker._user_messages_before(log, "a", at) for at in (5, 6)] == [1, expected]


async def test_a_cancelled_close_leaves_no_station_behind():
    is_closing, closed = asyncio.Event(), []

    def new_runtime(role):
        async def close():
            is_closing.set()
            for _ in range(20):
                await asyncio.sleep(0)
            closed.append(role.engine)

        started.append(role.engine)
        return SimpleNamespace(start=lambda: asyncio.sleep(0), close=close)

    launcher, started = InProcessEngines(new_runtime), []
    for token in ("x1", "x2"):
        await launcher.start(Station("process", "root", "a", token))
    closing = asyncio.create_task(launcher.close())
    await is_closing.wait()
    closing.cancel()
    await asyncio.wait([closing])
    assert (closing.cancelled(), closed) == (True, started)
