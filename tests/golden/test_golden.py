"""What was stored in each format still opens, verifies, replays and goes on."""

import pytest
from pydantic_core import to_jsonable_python

import retinue
from retinue.adapters.evidence.signing import read_public_key
from retinue.domain.events import EVENT_TYPES
from retinue.domain.events.codec import FORMAT
from support.evidence import passes_the_script
from support.golden import GOLDEN, OPTIONS, assert_it_passes_every_audit, restore
from support.stores import agents, assert_projections_equal_a_refold, events
from support.unfinished import Program

pytestmark = pytest.mark.contract("FMT-1", "FMT-4")
FORMATS = [f"format-{number}" for number in range(1, FORMAT + 1)]
UNFINISHED = [f"{name}-{how}" for name in FORMATS for how in ("crashed", "suspended")]


def test_the_latest_holds_every_type_of_event(path):
    restore(FORMATS[-1], path)
    stored = {event.type for event in events(path) if event.data is not None}
    assert EVENT_TYPES.keys() - stored == set()


@pytest.mark.parametrize("name", FORMATS + UNFINISHED)
def test_it_reads_as_it_did_and_passes_every_audit(store, name):
    expected = restore(name, store)
    with retinue.read(store) as reader:
        rows = to_jsonable_python(reader.agents())
    for was, now in zip(expected["agents"], rows, strict=True):
        assert was.pop("usage").items() <= now["usage"].items()
        assert was.items() <= now.items()
    assert_it_passes_every_audit(store, expected["digest"])


@pytest.mark.parametrize("name", FORMATS)
async def test_its_roots_go_on(store, name):
    expected = restore(name, store)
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
    assert (found.problems, len(found.erased)) == ((), 1 if name == "format-1" else 2)
    assert_projections_equal_a_refold(store)


@pytest.mark.parametrize("name", UNFINISHED)
async def test_its_unfinished_trees_finish_with_nothing_repeated(store, name):
    expected, program = restore(name, store), Program(holding=False)
    left = ("stranded", "awaiting-approval")  # From format 2 on, a deferred approval rests.
    unfinished = {label for label, row in agents(store).items() if row.activity in left}
    answered = {(each.stream, each.data["step"]) for each in events(store, "model.responded")}

    async with program.open(store) as engine:
        for approval in await engine.approvals():
            await engine.approve(approval.id)
        recovery = await engine.recover()
        assert (recovery.skipped, await engine.approvals()) == ((), [])
        team = await (await engine.root("crew")).team.status()

    rows = agents(store)
    labels = {row.id: label for label, row in rows.items()}
    results = {labels[result.agent_id]: result for result in recovery.results}
    newcomers = {"grandchild", "helper of clerk", "third clerk"}
    assert len(unfinished) == 24
    assert {label: rows[label].status for label in unfinished | newcomers} == {
        **dict.fromkeys(unfinished | newcomers, "completed"),
        "hook to come": "failed",
    }
    assert results["hook to come"].error_code == "hook_denied"
    assert results["counting"].structured == {"n": 1}
    assert results["retrying"].output == "Whole."
    assert [each.branch for each in results["isolated"].worktrees] == [
        f"retinue/{rows['editor'].id}"
    ]
    assert [task.status for task in team.tasks] == ["completed", "completed"]
    assert [each for each in events(store, "tool.finished") if "damaged" in each.data["text"]] == []

    steps = {(each.agent_id, each.step) for each in program.requests if not each.summarising}
    assert steps & answered == set()
    # "grant" was told to always allow its call. Neither call of `carry` is safe to repeat.
    assert sorted((tool, labels[agent_id]) for tool, agent_id in program.ran) == [
        ("publish", "grant"),
        ("refund", "asking"),
    ]
    assert_it_passes_every_audit(store, expected["digest"])
    assert_projections_equal_a_refold(store)


@pytest.mark.contract("EVD-2", "EVD-3")
def test_the_first_evidence_file_and_checkpoint_still_verify(store):
    file, checkpoint, key = (
        GOLDEN / "evidence-1" / name for name in ("tree.jsonl", "checkpoint.jsonl", "key.pub")
    )
    restore("format-1", store)
    for location in (file, store):
        with retinue.read(location) as reader:
            found = reader.verify(public_key=key, checkpoint=checkpoint)
        assert (found.problems, found.checkpoint.signed_by) == ((), read_public_key(key))
    with retinue.read(file) as reader:
        assert reader.verify().signed_by == read_public_key(key)
        assert (len(reader.agents()), len(list(reader.events()))) == (2, 46)
        assert reader.replay().ok
    assert passes_the_script(file, key)
