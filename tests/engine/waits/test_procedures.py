"""Tests tools that wait: how they are put to rest, run again, and find their earlier waits."""

import asyncio
import itertools

import pytest

import retinue
from retinue.engine.effects import tool_waits
from retinue.testing import call
from support.branches import assert_sound
from support.script import Script, eventually
from support.stores import agents, assert_projections_equal_a_refold, events
from support.waiting import Receipt, Shop, order, ordering, outcomes, waiting_tool, working


@pytest.mark.contract("WAIT-1", "WAIT-2")
async def test_a_procedure_goes_on_in_a_new_engine_after_each_wait(store):
    shop, model = Shop(), ordering()
    async with working(store, order, model, deps=shop) as work:
        question = await work.question()
    assert (question.text, question.label) == ("How much flour?", "lead")
    assert question.schema == {"type": "integer"}
    assert agents(store)["lead"].activity == "awaiting-answer"

    async with working(store, order, model, deps=shop) as work:
        await work.engine.answer(question.id, 40, by="buyer")
        await eventually(lambda: events(store, "signal.awaited"))
    assert agents(store)["lead"].waiting_for == "the signal 'delivered'"

    async with working(store, order, model, deps=shop) as work:
        await work.lead.signal("delivered", Receipt(kilograms=40))
        assert (await work.tool_result()).text == "It is all there."
    assert list(shop.payments.values()) == [40] and shop.starts >= 3
    assert model.heard("checker") == "Check 40 kg against order 1."
    assert [kind for kind, _ in outcomes(store)] == ["question", "step", "sleep", "signal", "child"]
    assert events(store, "run.abandoned") == events(store, "run.suspended") == []
    assert_sound(store)
    assert_projections_equal_a_refold(store)


@pytest.mark.contract("WAIT-1")
async def test_a_resting_tool_runs_its_finally_blocks_and_leaves_no_task(path):
    seen = []

    @waiting_tool
    async def work(ctx: retinue.Context):
        try:
            return await ctx.ask("Which?")
        except Exception:
            seen.append("except")
            raise
        except retinue.Suspended:
            seen.append("suspended")
            raise
        finally:
            await asyncio.sleep(0.01)
            seen.append("finally")

    async with working(path, work) as job:
        await job.rested()
        assert seen == ["suspended", "finally"]
        running = [each.get_name() for each in asyncio.all_tasks() - {asyncio.current_task()}]
        assert all(name.startswith("retinue-") for name in running), running
        assert asyncio.get_running_loop().get_task_factory() is None
        await job.answer("This.")
        assert (await job.tool_result()).text == "This."
    assert seen == ["suspended", "finally", "finally"]


@pytest.mark.contract("WAIT-1")
async def test_waking_counts_as_no_recovery(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return [await ctx.ask(f"Number {n}?", output_type=int) for n in range(3)]

    async with working(path, work, limits=retinue.Limits(recoveries=1)) as job:
        for n in range(3):
            await job.rested(n + 1)
            await job.answer(n)
        assert (await job.tool_result()).text == "[0,1,2]"


async def test_a_tool_that_swallows_suspended_still_rests_and_is_warned(path, caplog):
    @waiting_tool
    async def work(ctx: retinue.Context):
        try:
            return await ctx.ask("Which?")
        except BaseException:
            return "nothing"

    async with working(path, work) as job:
        await job.rested()
        await job.answer("This.")
        assert (await job.tool_result()).text == "This."
    assert "caught retinue.Suspended" in caplog.text


async def test_a_tool_that_hangs_on_its_way_to_rest_is_cancelled(path, caplog, monkeypatch):
    monkeypatch.setattr(tool_waits, "GRACE_SECONDS", 0.01)

    @waiting_tool
    async def work(ctx: retinue.Context):
        try:
            return await ctx.ask("Which?")
        except retinue.Suspended:
            await asyncio.Event().wait()

    async with working(path, work) as job:
        await job.rested()
        await job.answer("This.")
        assert (await job.tool_result()).text == "This."
    assert "let retinue.Suspended pass" in caplog.text


async def with_gather(waits):
    return await asyncio.gather(*waits)


async def with_returned_exceptions(waits):
    answers = await asyncio.gather(*waits, return_exceptions=True)
    assert all(isinstance(each, str) for each in answers)
    return answers


async def with_a_task_group(waits):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in waits]
    return [task.result() for task in tasks]


async def with_wait(waits):
    await asyncio.wait(tasks := [asyncio.create_task(each) for each in waits])
    return [task.result() for task in tasks]


async def with_as_completed(waits):
    return sorted([await each for each in asyncio.as_completed(waits)])


async def with_tasks(waits):
    return [await task for task in [asyncio.create_task(each) for each in waits]]


@pytest.mark.contract("WAIT-1")
@pytest.mark.parametrize(
    "together",
    [
        *(with_gather, with_returned_exceptions, with_a_task_group),
        *(with_wait, with_as_completed, with_tasks),
    ],
)
async def test_waits_that_are_awaited_together_rest_together(path, together, caplog):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return await together([ctx.ask("First?"), ctx.ask("Second?")])

    async with working(path, work) as job:
        await job.rested()
        await job.answer("b", "Second?")
        await job.rested(2)
        await job.answer("a", "First?")
        assert (await job.tool_result()).text == '["a","b"]'
    assert len(events(path, "wait.opened")) == 2 and caplog.text == ""


@pytest.mark.contract("WAIT-1")
@pytest.mark.parametrize("is_awaited_at_once", [True, False])
async def test_a_tool_with_other_work_in_progress_is_not_put_to_rest(path, is_awaited_at_once):
    uploaded, seen = asyncio.Event(), []

    async def upload():
        await uploaded.wait()
        seen.append("uploaded")

    @waiting_tool
    async def work(ctx: retinue.Context):
        task = asyncio.create_task(upload())
        await (asyncio.gather(ctx.ask("Which?"), task) if is_awaited_at_once else ctx.ask("Which?"))

    @retinue.tool(effect="read")
    async def idle(ctx: retinue.Context):
        await ctx.sleep(60)

    async with working(path, work) as job:
        await job.question()
        # A tool that began to wait later has been put to rest, so this one has been looked at.
        other = await job.engine.root("other", tools=[idle], model=Script(other=[call("idle")]))
        await other.submit("Go.")
        await job.rested()
        assert events(path, "tool.suspended", job.lead.id) == []
        uploaded.set()
        await job.rested(2)
    assert seen == ["uploaded"]


@pytest.mark.contract("WAIT-2")
async def test_gathered_waits_are_found_by_key_in_any_order_after_a_restart(path):
    orders = itertools.permutations(["oats", "rye", "spelt"])

    @waiting_tool
    async def work(ctx: retinue.Context):
        async def price(grain):
            return grain, await ctx.ask(f"Price of {grain}?", output_type=int)

        return dict(sorted(await asyncio.gather(*map(price, next(orders)))))

    model = Script(lead=[call("work"), "Over."])
    async with working(path, work, model) as job:
        await job.rested()
    for rests, grain in enumerate(["spelt", "oats"], 2):
        async with working(path, work, model) as job:
            await job.answer(len(grain), f"Price of {grain}?")
            await job.rested(rests)
    async with working(path, work, model) as job:
        await job.answer(3, "Price of rye?")
        assert (await job.tool_result()).text == '{"oats":4,"rye":3,"spelt":5}'
    assert len(events(path, "wait.opened")) == 3


@pytest.mark.contract("WAIT-2")
async def test_equal_waits_are_counted_and_keys_belong_to_one_call(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        answers = [await ctx.ask("More?"), await ctx.ask("More?")]
        return [*answers, await ctx.ask("Why?", key="k"), await ctx.ask("Reworded?", key="k")]

    model = Script(lead=[[call("work"), call("work")], "Over."])
    async with working(path, work, model) as job:
        for rests, answer in enumerate("abcdef", 1):
            await job.rested(rests)
            await job.answer(answer)
        await job.tool_result()
    assert [each.text for each in model.results("lead")] == [
        '["a","b","c","c"]',
        '["d","e","f","f"]',
    ]


@pytest.mark.contract("WAIT-2")
@pytest.mark.parametrize(
    "wait",
    [
        lambda ctx: ctx.ask("Which?"),
        lambda ctx: ctx.receive("go"),
        lambda ctx: ctx.sleep(0),
        lambda ctx: ctx.delegate("Go."),
        lambda ctx: ctx.record("k", int),
    ],
)
async def test_a_tool_that_is_unsafe_to_repeat_may_not_wait(path, wait):
    @retinue.tool(effect="write")
    async def work(ctx: retinue.Context):
        await wait(ctx)

    async with working(path, work) as job:
        result = await job.tool_result()
    assert result.is_error and "idempotent=True" in result.text
    assert events(path, "wait.opened") == []


@pytest.mark.contract("WAIT-2")
async def test_a_step_cannot_exceed_the_effect_of_its_tool(path):
    ran = []

    @retinue.tool(effect="read")
    async def work(ctx: retinue.Context):
        await ctx.record("look", ran.append, "look")
        await ctx.record("pay", ran.append, "pay", effect="write")

    async with working(path, work) as job:
        assert 'more than the "read" of the tool work' in (await job.tool_result()).text
    assert ran == ["look"]


@pytest.mark.contract("WAIT-2")
@pytest.mark.parametrize(("idempotent", "payments"), [(False, 1), (True, 2)])
async def test_a_step_that_was_cut_short_is_repeated_only_if_that_is_safe(
    path, idempotent, payments
):
    paid = []

    async def pay() -> str:
        paid.append(1)
        return "paid" if paid[1:] else await asyncio.Event().wait()

    @waiting_tool
    async def work(ctx: retinue.Context):
        try:
            return await ctx.record("pay", pay, idempotent=idempotent)
        except retinue.OutcomeUnknown:
            return "unknown"

    async with working(path, work, drain_timeout=0):
        await eventually(lambda: paid)
    async with working(path, work) as job:
        assert (await job.tool_result()).text == ("paid" if idempotent else "unknown")
    assert len(paid) == payments


async def test_a_step_in_progress_is_recorded_before_its_call_fails(path):
    async def pay() -> str:
        await failed.wait()
        await asyncio.sleep(0.01)
        return "paid"

    async def fail():
        await eventually(lambda: events(path, "wait.opened"))
        failed.set()
        raise ValueError("no stock")

    @waiting_tool
    async def work(ctx: retinue.Context):
        await asyncio.gather(ctx.record("pay", pay), fail())

    failed = asyncio.Event()
    async with working(path, work) as job:
        assert (await job.tool_result()).text == "ValueError: no stock"
    assert outcomes(path) == [("step", "returned")]


async def test_a_step_that_raises_leaves_no_result_and_may_not_wait(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        with pytest.raises(retinue.Unsupported, match="a recorded step cannot wait"):
            await ctx.record("k", lambda: ctx.sleep(0), idempotent=True)
        return await ctx.record("k", lambda: 7, idempotent=True)

    async with working(path, work) as job:
        assert (await job.tool_result()).text == "7"
    assert outcomes(path) == [("step", "raised"), ("step", "returned")]


@pytest.mark.contract("WAIT-1")
async def test_a_deploy_may_rename_the_tool_and_replace_its_question(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        await asyncio.gather(ctx.ask("Old?"), ctx.receive("deployed"))

    @retinue.tool(effect="write", idempotent=True, aliases=["work"])
    async def labour(ctx: retinue.Context):
        return await asyncio.gather(ctx.ask("New?"), ctx.receive("deployed"))

    async with working(path, work) as job:
        await job.rested()
    async with working(path, labour) as job:
        await job.lead.signal("deployed", 2)
        await job.rested(2)
        assert [each.text for each in await job.engine.questions()] == ["New?"]
        await job.answer("Yes.")
        assert (await job.tool_result()).text == '["Yes.",2]'


async def test_a_deploy_that_makes_the_tool_unsafe_leaves_its_outcome_unknown(path):
    async def work(ctx: retinue.Context):
        return await ctx.ask("Which?")

    async with working(path, waiting_tool(work)) as job:
        await job.rested()
    async with working(path, retinue.tool(effect="write")(work)) as job:
        await job.answer("This.")
        assert "outcome of this call is unknown" in (await job.tool_result()).text


async def test_a_resting_tool_that_writes_still_keeps_later_calls_back(path):
    seen = []

    @waiting_tool
    async def work(ctx: retinue.Context, step: str):
        if step == "first":
            await ctx.ask("Now?")
        seen.append(step)

    model = Script(lead=[[call("work", step="first"), call("work", step="second")], "Over."])
    async with working(path, work, model) as job:
        await job.rested()
        await job.answer("Yes.")
        await job.tool_result()
    assert seen == ["first", "second"]


@pytest.mark.parametrize(
    ("wait", "problem"),
    [
        (lambda ctx: ctx.ask(" "), "the question is empty"),
        (lambda ctx: ctx.ask("x" * 5000), "message_bytes is 4000"),
        (lambda ctx: ctx.ask("Which?", timeout="soon"), "timeout must be a number of seconds"),
        (lambda ctx: ctx.ask("Which?", key=""), "key must be a non-empty string"),
        (lambda ctx: ctx.receive(""), "a signal's name must be text"),
        (lambda ctx: ctx.sleep(float("nan")), "must be a number of seconds"),
        (lambda ctx: ctx.sleep(float("inf")), "at most 1,000,000,000"),
        (lambda ctx: ctx.delegate("Go.", retry_failed=True), "started once"),
        (lambda ctx: asyncio.gather(*map(ctx.sleep, [0, 0, 0])), "waits_per_call is 2"),
    ],
)
async def test_a_bad_wait_gives_the_model_a_clear_error(path, wait, problem):
    @waiting_tool
    async def work(ctx: retinue.Context):
        await wait(ctx)

    limits = retinue.Limits(message_bytes=4000, waits_per_call=2)
    async with working(path, work, limits=limits) as job:
        assert problem in (await job.tool_result()).text


async def test_a_program_keeps_its_own_task_factory(path):
    made, loop = [], asyncio.get_running_loop()

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **options)

    @waiting_tool
    async def work(ctx: retinue.Context):
        await asyncio.gather(ctx.ask("Which?"))

    loop.set_task_factory(factory)
    async with working(path, work) as job:
        await job.rested()
    assert "ask" in made and loop.get_task_factory() is factory
