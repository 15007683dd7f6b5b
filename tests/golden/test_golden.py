"""What was stored in each format still opens, verifies and goes on."""

import json

import pytest
from pydantic_core import to_jsonable_python

import retinue
from retinue.domain.events import EVENT_TYPES
from retinue.domain.records import FORMAT
from support.golden import GOLDEN, OPTIONS, load
from support.stores import agents, assert_projections_equal_a_refold, events


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request, store):
    load(folder := GOLDEN / f"format-{request.param}", store)
    return json.loads((folder / "expected.json").read_text())


def test_the_latest_holds_every_type_of_event(path):
    load(GOLDEN / f"format-{FORMAT}", path)
    assert (
        EVENT_TYPES.keys() - {event.type for event in events(path) if event.data is not None}
        == set()
    )


async def test_it_reads_as_it_did_and_its_work_goes_on(store, expected):
    with retinue.read(store) as reader:
        rows = to_jsonable_python(reader.agents())
        for was, now in zip(expected["agents"], rows, strict=True):
            assert was.items() <= now.items()
        assert all(reader.request(name).ok for name in ("talker", "long-conversation", "checker"))

    async with retinue.open(store, **OPTIONS) as engine:
        [approval] = await engine.approvals()
        await engine.approve(approval.id)
        assert sorted(result.output for result in (await engine.recover()).results) == [
            "1 messages, the last: Go on.",
            "1 messages, the last: When you can.",
            "3 messages, the last: Paid c1.",
        ]
        talker, loop = await engine.root("talker"), await engine.root("loop")
        assert (await talker.run("Turn 0.", key="0")).output.startswith("3 messages")
        assert (await talker.run("Again.")).output.startswith("75 messages")
        assert await loop.record("lot", lambda: 0) == 17
        woken = await loop.send_message(agents(store)["sleeper"].id, "Wake up.")
        assert (await loop.result(woken)).output == "3 messages, the last: Wake up."

    with retinue.read(store) as reader:
        found = reader.verify(expected["digest"])
    assert (found.problems, len(found.erased)) == ((), 1)
    assert_projections_equal_a_refold(store)
