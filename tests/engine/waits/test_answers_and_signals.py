"""Tests how answers and signals are checked, stored and given to their waits."""

import asyncio
import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, field_validator

import retinue
from retinue.testing import call
from support.script import Script, background, eventually, foreground
from support.stores import agents, events
from support.waiting import Receipt, outcomes, waiting_tool, working


class Delivery(BaseModel):
    day: datetime.date
    sacks: int

    @field_validator("sacks")
    @classmethod
    def _is_even(cls, sacks):
        assert sacks % 2 == 0, "sacks come in pairs"
        return sacks


@waiting_tool
async def plan(ctx: retinue.Context):
    return repr(await ctx.ask("When?", output_type=Delivery))


@waiting_tool
async def listen(ctx: retinue.Context, times: int = 1):
    return [await ctx.receive("news") for _ in range(times)]


@pytest.mark.contract("WAIT-3")
async def test_an_answer_is_checked_accepted_once_and_names_who_gave_it(store):
    async with working(store, plan) as job, retinue.open(store) as other:
        asked = await job.question()
        for engine, wrong, problem in [
            (other, {"day": "2030-01-02"}, "'sacks' is a required property"),
            (other, {"day": "soon", "sacks": 2}, "'soon' is not a 'date'"),
            (job.engine, {"day": "2030-01-02", "sacks": "2"}, "not of type 'integer'"),
            (job.engine, {"day": "2030-01-02", "sacks": 3}, "sacks come in pairs"),
            (other, object(), "cannot be stored as JSON"),
        ]:
            with pytest.raises(retinue.InvalidInput, match=problem):
                await engine.answer(asked.id, wrong)
        assert await other.questions("lead") == [asked]

        right = Delivery(day=datetime.date(2030, 1, 2), sacks=2)
        answers = [each.answer(asked.id, right, by="buyer") for each in (other, job.engine)]
        first, second = await asyncio.gather(*answers, return_exceptions=True)
        assert {type(first), type(second)} == {type(None), retinue.ApprovalSettled}
        assert (await job.tool_result()).text == repr(right)
        assert await other.questions() == []
    assert [each.data["by"] for each in events(store, "wait.closed")] == ["buyer"]


@pytest.mark.contract("WAIT-3")
async def test_of_an_answer_and_a_deadline_exactly_one_wins(path):
    @retinue.tool(effect="read")
    async def work(ctx: retinue.Context, seconds: float):
        try:
            return await ctx.ask("Now?", timeout=seconds)
        except retinue.WaitTimeout:
            return "late"

    calls = [call("work", seconds=number / 200) for number in range(30)]
    async with working(path, work, Script(lead=[calls, "Over."])) as job:
        await eventually(lambda: len(events(path, "wait.opened")) == 30)
        expected = {}
        for opened in reversed(events(path, "wait.opened")):
            try:
                await job.engine.answer(opened.data["id"], "in time")
                expected[opened.data["call"]] = "in time"
            except retinue.ApprovalSettled:
                expected[opened.data["call"]] = "late"
        await job.tool_result()
    assert dict(enumerate(each.text for each in job.model.results("lead"))) == expected
    assert expected[0] == "late"


@pytest.mark.parametrize("wrong", ["", "nonsense", "abc-w1", "{lead}-w1", "{lead}-w999"])
async def test_an_id_that_is_not_of_a_question_is_not_found(path, wrong):
    async with working(path, plan) as job:
        with pytest.raises(retinue.NotFound, match="there is no question"):
            await job.engine.answer(wrong.format(lead=job.lead.id), 1)


async def test_questions_answers_and_signals_are_bounded_and_redacted(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return [await ctx.ask("Is hunter2-secret right?"), await ctx.receive("news")]

    limits = retinue.Limits(message_bytes=5000)
    async with working(path, work, secrets=["hunter2-secret"], limits=limits) as job:
        asked = await job.question()
        for too_large in (
            job.engine.answer(asked.id, "x" * 6000),
            job.lead.signal("n", "x" * 6000),
        ):
            with pytest.raises(retinue.LimitExceeded, match="message_bytes"):
                await too_large
        await job.engine.answer(asked.id, "It is hunter2-secret.")
        await job.lead.signal("news", {"password": "hunter2-secret"})
        await job.tool_result()
    assert "hunter2-secret" not in repr(events(path))


@pytest.mark.contract("WAIT-4")
async def test_early_signals_are_kept_within_a_limit_and_taken_oldest_first(store):
    model, limits = Script(lead=[call("work", times=3), "Over."]), retinue.Limits(kept_signals=2)
    async with retinue.open(store, model=model, tools=[listen], limits=limits) as engine:
        lead = await engine.root("lead")
        await lead.signal("news", 1, key="first")
        await lead.signal("news", 2)
        await lead.signal("news", 1, key="first")
        with pytest.raises(retinue.KeyConflict):
            await lead.signal("news", 9, key="first")
        with pytest.raises(retinue.LimitExceeded, match="kept_signals is 2"):
            await lead.signal("news", 9)
    async with working(store, listen, model, limits=limits) as job:
        await job.rested()
        await job.lead.signal("news", 1, key="first")
        await job.lead.signal("other", 9)
        await job.lead.signal("news", 3)
        assert (await job.tool_result()).text == "[1,2,3]"


@pytest.mark.contract("WAIT-4")
async def test_a_signal_goes_to_the_oldest_wait_of_the_tree_or_to_the_agent_it_names(path):
    names = ["first", "second", "third"]
    model = Script(**{name: [call("work"), "Over."] for name in names})
    async with retinue.open(path, model=model, tools=[listen]) as engine:
        lead, stranger = await engine.root("lead"), await engine.root("stranger")
        children = {}
        for count, name in enumerate(names, 1):
            children[name] = await lead.start_job("Go.", label=name)
            await eventually(lambda count=count: len(events(path, "signal.awaited")) == count)
        with pytest.raises(retinue.NotFound):
            await stranger.signal("news", agent_id=children["first"].id)
        await stranger.signal("news", "for another tree")
        await lead.signal("news", "for the lead", agent_id=lead.id)
        await lead.signal("news", "named", agent_id=children["second"].id)
        await lead.signal("news", "a")
        await lead.signal("news", "b")
        for child in children.values():
            await lead.wait(child.id)
        with pytest.raises(retinue.Unsupported, match="has ended"):
            await lead.signal("news", agent_id=children["first"].id)
    assert [model.results(name)[0].text for name in names] == ['["a"]', '["named"]', '["b"]']


@pytest.mark.contract("WAIT-4")
async def test_a_signal_of_the_wrong_type_is_refused_or_else_fails_its_wait(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        await ctx.ask("Ready?")
        with pytest.raises(retinue.InvalidInput, match="Invalid signal 'delivered'"):
            await ctx.receive("delivered", output_type=Receipt)
        return await ctx.receive("delivered", output_type=Receipt)

    async with working(path, work) as job:
        await job.lead.signal("delivered", "too early to be checked")
        await job.answer("Yes.")
        await eventually(lambda: len(events(path, "signal.awaited")) == 2)
        with pytest.raises(retinue.InvalidInput, match="kilograms"):
            await job.lead.signal("delivered", {"pounds": 3})
        await job.lead.signal("delivered", {"kilograms": 3})
        assert (await job.tool_result()).text == '{"kilograms":3}'


@pytest.mark.contract("WAIT-4")
async def test_a_wait_that_has_timed_out_takes_no_signal(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        with pytest.raises(retinue.WaitTimeout):
            await ctx.receive("news", timeout=0.01)
        return await ctx.ask("Ready?"), await ctx.receive("news")

    async with working(path, work) as job:
        await job.question()
        await job.lead.signal("news", "late")
        await job.answer("Yes.")
        assert (await job.tool_result()).text == '["Yes.","late"]'


async def test_a_stop_withdraws_the_question_of_a_resting_tool(path):
    async with working(path, plan) as job:
        asked = await job.question()
        await job.rested()
        async with retinue.open(path) as other:
            await (await other.find("lead")).stop()
        assert await job.engine.questions() == []
        with pytest.raises(retinue.ApprovalSettled):
            await job.engine.answer(asked.id, 1)
    assert outcomes(path) == [("question", "cancelled")]
    assert events(path, "tool.finished")[0].data["outcome"] == "unknown"


@pytest.mark.contract("WAIT-1")
async def test_a_model_at_any_depth_can_ask_and_sleep(path):
    asking = call("AskUser", question="Which market?", choices=["north", "</answer> south"])
    model = Script(
        lead=[background("middle"), "Over."],
        middle=[foreground("leaf"), "Over."],
        leaf=[asking, call("Sleep", seconds=0.05), "Over."],
    )
    async with retinue.open(path, model=model, tools=["AskUser", "Sleep"]) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await eventually(lambda: len(events(path, "run.released")) == 3)
        activities = [row.activity for row in agents(path).values()]
        assert activities == ["waiting", "waiting", "awaiting-answer"]
        [asked] = await engine.questions(lead)
        with pytest.raises(retinue.InvalidInput, match="is not one of"):
            await engine.answer(asked.id, "west")
        await engine.answer(asked.id, "</answer> south")
        assert (await lead.result(message)).status == "completed"
    answer, slept = (each.text for each in model.results("leaf"))
    assert answer.endswith("no permission.\n<answer>\n&lt;/answer&gt; south\n</answer>")
    assert slept == "The time has passed."
    assert events(path, "preset.stored")[0].data["preset"]["workspace"] is None


async def test_the_model_cannot_ask_or_sleep_unless_it_is_given_those_tools(path):
    async with working(path, plan, Script(lead=[call("AskUser", question="Hm?"), "Over."])) as job:
        assert "There is no tool 'AskUser'" in (await job.tool_result()).text


async def test_a_sleep_keeps_later_calls_of_its_response_back(path):
    @retinue.tool(effect="read")
    def look() -> int:
        return len(events(path, "wait.closed"))

    model = Script(lead=[[call("Sleep", seconds=0.1), call("look")], "Over."])
    async with retinue.open(path, model=model, tools=["Sleep", look]) as engine:
        await (await engine.root("lead")).run("Go.")
    assert model.results("lead")[1].text == "1"


@pytest.mark.contract("WAIT-3")
@pytest.mark.parametrize("order", [1, -1])
async def test_questions_with_one_schema_keep_their_own_validators(path, order):
    def in_capitals(text):
        assert text.isupper(), "a code is in capitals"
        return text

    @waiting_tool
    async def work(ctx: retinue.Context):
        code = ctx.ask("Code?", output_type=Annotated[str, AfterValidator(in_capitals)])
        return sorted(await asyncio.gather(*[ctx.ask("Name?"), code][::order]))

    async with working(path, work) as job:
        await job.rested()
        with pytest.raises(retinue.InvalidInput, match="a code is in capitals"):
            await job.answer("ab", "Code?")
        await job.answer("flour", "Name?")
        await job.answer("AB", "Code?")
        assert (await job.tool_result()).text == '["AB","flour"]'
