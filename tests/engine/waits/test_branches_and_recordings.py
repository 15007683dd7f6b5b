"""Tests what a branch, and a test made from a recording, do with the waits of their source."""

import pytest

import retinue
from retinue.testing import Recording, call, simulate
from support.branches import assert_sound
from support.script import Script, eventually
from support.stores import agents, events
from support.waiting import Shop, order, ordering, outcomes, working


async def complete_order(store, shop):
    async with working(store, order, ordering(), deps=shop) as job:
        await job.rested()
        await job.answer(40)
        await job.lead.signal("delivered", {"kilograms": 40})
        await job.tool_result()


def commit_ends(store):
    return list({each.commit: each.position for each in events(store)}.values())


@pytest.mark.contract("BRN-5", "WAIT-1")
async def test_a_branch_from_any_point_reuses_the_result_and_asks_nobody(path, tmp_path):
    await complete_order(path, Shop())
    for cut in commit_ends(path):
        into = str(tmp_path / f"{cut}.db")
        done = await retinue.branch(path, "lead", into=into, at=cut)
        assert (done.made.tool_calls, done.made.model_calls) == (0, 0), cut
        assert [row.status for row in agents(into).values()] == ["completed"] * 2, cut
        assert_sound(into)


async def test_a_branch_without_the_later_inputs_waits_for_another_answer(path, tmp_path):
    await complete_order(path, Shop())
    into, shop, model = str(tmp_path / "branch.db"), Shop(), ordering()
    options = {"model": model, "tools": [order], "deps": shop}
    cut = events(path, "run.released")[0].position
    await retinue.branch(path, "lead", into=into, at=cut, inputs=False, effects="run", **options)
    async with retinue.open(into, **options) as engine:
        [asked] = await engine.questions()
        await engine.answer(asked.id, 5)
        await (lead := await engine.find("lead")).signal("delivered", {"kilograms": 5})
        await eventually(lambda: events(into, "run.ended", lead.id))
    assert list(shop.payments.values()) == [5]
    assert model.heard("checker") == "Check 5 kg against order 1."
    assert_sound(into)


async def test_a_branch_repeats_no_step_that_its_unfinished_source_has_made(path, tmp_path):
    async with working(path, order, ordering(), deps=Shop()) as job:
        await job.rested()
        await job.answer(40)
        await eventually(lambda: events(path, "signal.awaited"))
    into, shop, cut = str(tmp_path / "b.db"), Shop(), events(path, "run.released")[0].position
    options = {"model": ordering(), "tools": [order], "deps": shop, "effects": "run"}
    await retinue.branch(path, "lead", into=into, at=cut, **options)
    assert shop.payments == {} and len(events(into, "signal.awaited")) == 1
    assert all(each.data["reused"] for each in events(into, "wait.closed"))
    assert_sound(into)


async def test_a_change_to_the_child_of_a_tool_reaches_the_tool(path, tmp_path):
    await complete_order(path, Shop())
    into, shop = str(tmp_path / "branch.db"), Shop()
    model = Script(lead=[call("order", item="flour"), "Ordered."], checker=["A sack is missing."])
    change = retinue.Change(agent="checker", instructions="Count twice.")
    options = {"model": model, "tools": [order], "deps": shop, "effects": "run"}
    await retinue.branch(path, "lead", into=into, change=change, **options)
    assert model.results("lead")[0].text == "A sack is missing." and shop.payments == {}
    assert_sound(into)


async def test_a_reused_result_keeps_the_arguments_that_an_approver_gave(path, tmp_path):
    @retinue.tool(needs_approval=True)
    def work(cents: int) -> int:
        return cents

    model = Script(lead=[call("work", cents=900), "Over."])
    async with working(path, work, model, approver="defer") as job:
        [asked] = await eventually(job.engine.approvals)
        await job.engine.approve(asked.id, arguments={"cents": 100})
        await job.tool_result()
    done = await retinue.branch(path, "lead", into=(into := str(tmp_path / "branch.db")))
    assert done.made.model_calls == 0
    assert_sound(into)


@pytest.mark.slow
async def test_a_recording_answers_the_waits_of_the_tool_under_test(path):
    await complete_order(path, Shop())
    assert len(outcomes(path)) == 5
    shop = Shop()
    Recording(path).check(tools=[order], deps=shop)
    assert list(shop.payments.values()) == [40]
    report = simulate(
        Recording(path),
        tools=[order],
        deps=shop,
        setup=shop.payments.clear,
        check=lambda: list(shop.payments.values()) == [40],
    )
    report.raise_for_violations()
