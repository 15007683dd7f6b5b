"""Tests runs that give up their engine while they wait, and the engines that take them again."""

import asyncio

import pytest

import retinue
from retinue.testing import call
from support.branches import assert_sound
from support.script import Gate, Script, eventually, foreground
from support.stores import agents, assert_projections_equal_a_refold, events
from support.vendor import now, on_virtual_time
from support.waiting import waiting_tool, working

DAY = 86_400


@waiting_tool
async def nap(ctx: retinue.Context, seconds: float = DAY):
    await ctx.sleep(seconds)
    return "awake"


@waiting_tool
async def ask(ctx: retinue.Context):
    return await ctx.ask("Which?")


@retinue.tool(needs_approval=True, name="work")
def pay() -> str:
    return "paid"


@pytest.mark.contract("WAIT-1", "WAIT-5", "APP-3")
@pytest.mark.parametrize(
    ("tool", "activity"), [(nap, "sleeping"), (ask, "awaiting-answer"), (pay, "awaiting-approval")]
)
async def test_a_restart_adds_no_events_to_a_tree_that_only_waits(store, tool, activity):
    model = Script(lead=[foreground("child"), "Over."], child=[call("work"), "Over."])
    async with working(store, tool, model, approver="defer") as job:
        await job.rested(2)
    before, options = events(store), {"model": model, "tools": [tool], "approver": "defer"}
    async with retinue.open(store, recover="continuous", **options) as engine:
        await engine.root("lead")
        assert await engine.recover() == retinue.Recovery((), ())
        assert (await engine.health()).ok
    assert events(store) == before
    assert [row.activity for row in agents(store).values()] == ["waiting", activity]
    assert_projections_equal_a_refold(store)


@pytest.mark.contract("WAIT-5")
async def test_a_sleep_ends_at_its_recorded_time_in_the_engine_that_is_then_alive(store):
    model = Script(lead=[call("work", seconds=0.7), "Over."])
    async with working(store, nap, model):
        await eventually(lambda: events(store, "wait.opened"))
    async with retinue.open(store, model=model, tools=[nap], recover="continuous"):
        await eventually(lambda: events(store, "run.ended"))
    [opened], [closed] = events(store, "wait.opened"), events(store, "wait.closed")
    assert retinue.domain.events.codec.timestamp(opened.data["deadline"]) <= closed.time
    assert opened.commit.partition("-")[0] != closed.commit.partition("-")[0]
    assert_sound(store)


@pytest.mark.contract("WAIT-5")
def test_timers_fire_on_time_and_once_however_far_off_they_are():
    woken = []

    @retinue.tool(effect="read")
    async def work(ctx: retinue.Context, days: int):
        await ctx.sleep(days * DAY)
        woken.append((days, round(now() / DAY, 4)))

    async def program(engine):
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.delegate(str(days)) for days in (30, 1, 7, 7)))

    def step(request):
        return "Over." if request.step else call("work", days=int(request.messages[0].text))

    on_virtual_time(program, model=retinue.testing.ScriptedModel(step), tools=[work])
    assert woken == [(1, 1), (7, 7), (7, 7), (30, 30)]


@pytest.mark.parametrize("is_set_later", [False, True])
def test_a_time_budget_ends_a_resting_run(is_set_later):
    async def program(engine):
        budget = retinue.Budget(max_seconds=600)
        lead = await engine.root("lead", budget=None if is_set_later else budget)
        child = await lead.start_job("Go.", label="child")
        await asyncio.sleep(60)
        if is_set_later:
            await lead.set_budget(budget)
        return (await lead.wait(child.id)).error_code, round(now())

    ended = on_virtual_time(program, model=Script(child=[call("work")]), tools=[nap])
    assert ended == ("budget_exceeded", 660 if is_set_later else 600)


async def test_an_engine_that_lacks_the_tool_leaves_a_woken_run_to_one_that_has_it(path):
    async with working(path, ask) as job:
        await job.rested()
    async with retinue.open(path) as engine:
        [asked] = await engine.questions()
        await engine.answer(asked.id, "This.")
        assert agents(path)["lead"].activity == "queued"
        [skipped] = (await engine.recover()).skipped
        assert "lacks the tool work" in skipped.reason
    async with working(path, ask) as job:
        assert (await job.tool_result()).text == "This."


async def test_the_engine_that_answers_takes_the_run_without_opening_its_root(path):
    async with working(path, ask) as job:
        await job.rested()
    async with retinue.open(path, model=job.model, tools=[ask]) as engine:
        await engine.answer((await engine.questions())[0].id, "This.")
        await eventually(lambda: events(path, "run.ended"))


async def test_a_timer_does_not_give_an_engine_a_tree_that_it_has_not_opened(path):
    model = Script(lead=[call("work", seconds=0.3), "Over."])
    async with working(path, nap, model) as job:
        await eventually(lambda: events(path, "wait.opened"))
    async with retinue.open(path, model=job.model, tools=[nap]) as engine:
        await eventually(lambda: agents(path)["lead"].activity == "queued")
        assert [each.status for each in (await engine.recover()).results] == ["completed"]


@pytest.mark.contract("APP-3")
async def test_an_engine_with_an_approver_asks_about_a_resting_request(path):
    async def approver(approval):
        return True

    async with working(path, pay, approver="defer") as job:
        await job.rested()
    async with retinue.open(path, model=job.model, tools=[pay], approver=approver) as engine:
        assert [each.status for each in (await engine.recover()).results] == ["completed"]


async def test_a_parent_rests_only_while_all_its_descendants_do(path):
    children = [foreground("sleeper"), foreground("worker")]
    model = Script(lead=[children, "Over."], sleeper=[call("work")], worker=[gate := Gate()])
    async with working(path, nap, model) as job:
        await job.rested()
        assert events(path, "run.released", job.lead.id) == []
        gate.open()
        await eventually(lambda: events(path, "run.released", job.lead.id))
        with pytest.raises(retinue.WaitTimeout, match="'sleeper' waits for the time"):
            await job.lead.result(job.message, timeout=0)
        assert await job.lead.interrupt()
        assert (await job.lead.result(job.message)).status == "interrupted"
    assert agents(path)["sleeper"].status == "killed"


async def test_a_run_that_has_processes_keeps_its_engine_until_a_restart(path, tmp_path):
    model = Script(lead=[call("Bash", command="true"), call("AskUser", question="Now?"), "Over."])
    policy = retinue.Policy(allow=["Bash"])
    options = {"model": model, "tools": ["Bash", "AskUser"], "workspace": tmp_path}
    async with retinue.open(path, policy=policy, **options) as engine:
        await (await engine.root("lead")).submit("Go.")
        await eventually(lambda: events(path, "tool.suspended"))
        assert events(path, "run.released") == []
    async with retinue.open(path, recover="continuous", **options):
        await eventually(lambda: events(path, "run.released"))


async def test_a_run_rests_with_its_worktree_and_goes_on_in_it(path, repository):
    @waiting_tool
    async def work(ctx: retinue.Context):
        draft = ctx.workspace / "draft.txt"
        await ctx.record("draft", draft.write_text, "Dear", output_type=int)
        return draft.read_text() + await ctx.ask("Who?")

    model = Script(writer=[call("work"), "Over."])
    options = {"model": model, "tools": [work], "workspace": repository}
    async with retinue.open(path, **options) as engine:
        lead = await engine.root("lead")
        child = await lead.start_job("Go.", label="writer", isolation="worktree")
        await eventually(lambda: events(path, "run.released"))
    async with retinue.open(path, **options) as engine:
        await engine.answer((await engine.questions())[0].id, " buyer")
        assert len((await (await engine.find("lead")).wait(child.id)).worktrees) == 1
    assert model.results("writer")[0].text == "Dear buyer"


async def test_a_resting_tree_cannot_be_erased(path):
    async with working(path, nap) as job:
        await job.rested()
        with pytest.raises(retinue.StillRunning):
            await job.engine.erase(job.lead)


@pytest.mark.contract("APP-3")
async def test_an_engine_that_has_recovered_the_store_takes_a_run_that_is_approved_later(path):
    async with working(path, pay, approver="defer") as job:
        await job.rested()
    async with retinue.open(path, model=job.model, tools=[pay], approver="defer") as engine:
        assert (await engine.recover()).results == ()
        async with retinue.open(path, model=Script()) as approving:
            await approving.approve((await approving.approvals())[0].id)
        await eventually(lambda: events(path, "run.ended"))
