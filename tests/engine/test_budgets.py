"""Tests how budgets limit a tree's agents, tokens and cost."""

import asyncio

import pytest

import retinue
from retinue.testing import Reply, call
from support import programs
from support.script import Gate, Script, background, foreground, rows
from support.stores import assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("RUN-15")


def spending(tokens, said="done", cost=None):
    return Reply(said, usage=retinue.Usage(output_tokens=tokens, cost_usd=cost))


async def test_three_agents_asked_for_are_three_however_the_tree_fans_out(path):
    fan = [[foreground("child")] * 3, "Up."]
    async with retinue.open(path, model=Script(lead=fan, child=fan)) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_agents=3))
        assert (await lead.run("Go.")).status == "completed"
        assert len(await lead.list_agents("descendants")) == 3
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead")
        with pytest.raises(retinue.BudgetExceeded, match="max_agents"):
            await lead.delegate("Go.")
        await lead.set_budget(max_agents=4)
        assert (await lead.delegate("Go.")).status == "completed"


@pytest.mark.contract("LOG-5")
def test_processes_that_create_one_store_at_once_share_one_root_and_its_budget(cli, store):
    racers = [cli.fork(programs.delegate_until_refused, store, name, 10, 25) for name in "abcd"]
    (cli.folder / "go").touch()
    outcomes = [line for racer in racers for line in racer.wait().out.split()]
    assert (outcomes.count("completed"), outcomes.count("refused")) == (25, 15)
    assert len({event.root for event in events(store)}) == 1
    assert_projections_equal_a_refold(store)


async def test_an_ended_run_holds_no_slot_and_a_follow_up_needs_one(path):
    gate = Gate()
    async with retinue.open(path, model=Script(busy=[gate])) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_running=1))
        for _ in range(3):
            await lead.wait((idle := await lead.spawn("Go.")).id)
        busy = await lead.spawn("Go.", label="busy")
        for refused in (lead.spawn("Go."), lead.send_message(idle.id, "More.")):
            with pytest.raises(retinue.BudgetExceeded, match="max_running"):
                await refused
        await lead.send_message(busy.id, "It has its slot already.")


async def test_a_limit_refuses_neither_a_notice_nor_a_recovery(path):
    gate = Gate()
    model = Script(parent=[background("leaf"), "Heard."], leaf=["First.", gate])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        parent = await lead.spawn("Go.", label="parent")
        await lead.wait(parent.id)
        await engine._runtime.commands.send(
            "operator", model.id_of("leaf"), engine._inputs.prompt("More.")
        )
        await gate.reached.wait()
        await lead.set_budget(retinue.Budget(max_running=0, max_agents=0))
    gate.open()
    async with retinue.open(path, model=model) as engine:
        await engine.recover()
    assert model.heard("parent").count("through") == 1


async def test_tokens_overshoot_by_no_more_than_the_calls_in_flight(path):
    model = Script(
        lead=[spending(10, [foreground("child")] * 3)], child=[spending(10, call("list_agents"))]
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_tokens=95))
        result = await lead.run("Go.")
        with pytest.raises(retinue.BudgetExceeded, match="max_tokens"):
            await lead.run("Again.")
    assert result.error_code == "budget_exceeded"
    assert 95 <= result.usage.total_tokens < 95 + 3 * 10


async def test_a_childs_own_budget_binds_its_subtree_alone(path):
    model = Script(child=[spending(1, foreground("leaf")), "Never."], leaf=[spending(50)])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        capped = await lead.delegate("Go.", label="child", budget=retinue.Budget(max_tokens=20))
        assert (capped.error_code, (await lead.delegate("Go.")).status) == (
            "budget_exceeded",
            "completed",
        )


async def test_a_cost_cap_stops_a_priced_model(path):
    model = Script(lead=[spending(1, call("list_agents"), cost=0.4)])
    model.priced = True
    async with retinue.open(path, model=model) as engine:
        result = await (await engine.root("lead", budget=retinue.Budget(max_cost_usd=1))).run("Go.")
    assert (result.error_code, result.usage.cost_usd) == ("budget_exceeded", 1.2)


async def test_time_runs_out_for_calls_in_flight_and_is_not_reset_by_a_restart(path):
    gate, budget = Gate("so far"), retinue.Budget(max_seconds=0.05)
    async with retinue.open(path, model=Script(child=[foreground("leaf")], leaf=[gate])) as engine:
        lead = await engine.root("lead")
        waiting = asyncio.create_task(lead.delegate("Go.", label="child"))
        await gate.reached.wait()
        await lead.set_budget(budget)
        assert "max_seconds" in (await waiting).diagnostic
        assert (await rows(lead))["leaf"].activity == "done"
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead", budget=budget)
        with pytest.raises(retinue.BudgetExceeded, match="max_seconds"):
            await lead.delegate("Go.")


async def test_a_keyword_changes_its_own_bound_and_lifts_no_other(path, cli):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_agents=0, max_seconds=600))
        await lead.set_budget(max_tokens=1_000)
        with pytest.raises(retinue.BudgetExceeded, match="max_agents"):
            await lead.delegate("Go.")
        with pytest.raises(retinue.InvalidInput, match="needs a Budget or a bound"):
            await lead.set_budget()
        await lead.set_budget(max_agents=None)
        assert (await lead.delegate("Go.")).status == "completed"
        await engine.root("lead", budget=retinue.Budget(max_tokens=2_000, max_seconds=600))
        await lead.set_budget(max_seconds=600)
    first, *later, restarted = (event.data for event in events(path, "budget.set"))
    assert [each["budget"]["max_tokens"] for each in later] == [1_000, 1_000, 2_000]
    clocks = {(each["budget"]["max_seconds"], each["deadline"]) for each in later}
    assert (clocks, restarted["deadline"] > first["deadline"]) == ({(600, first["deadline"])}, True)
    assert cli("audit", "replay", "--json", "--store", path).json["ok"]
