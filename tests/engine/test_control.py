"""Tests interrupting and stopping agents."""

import asyncio

import pytest

import retinue
from retinue.engine.effects import runner
from retinue.engine.effects.tool import ToolEffect
from retinue.testing import call
from support.script import Gate, Script, background, eventually, foreground, reaches, rows
from support.stores import agents, edit, events


def echo(request):
    return f"re: {request.messages[-1].text}"


@pytest.mark.contract("MSG-8")
async def test_any_ancestor_may_interrupt_and_nobody_else(path):
    gate = Gate("partial")
    model = Script(child=[background("leaf"), "Idle."], leaf=[gate])
    async with retinue.open(path, model=model) as engine:
        lead, stranger = await engine.root("lead"), await engine.root("stranger")
        await lead.spawn("Go.", label="child")
        await gate.reached.wait()
        leaf = model.id_of("leaf")
        model.steps["uncle"] = [call("interrupt_agent", agent_id=leaf), echo]
        model.steps["selfish"] = [
            lambda request: call("interrupt_agent", agent_id=request.agent_id),
            echo,
        ]
        for label in ("uncle", "selfish"):
            assert "not_allowed" in (await lead.delegate("Go.", label=label)).output
        for refused in (stranger.interrupt(leaf), stranger.stop(leaf), lead.interrupt(lead.id)):
            with pytest.raises(retinue.NotAllowed):
                await refused
        assert await lead.interrupt(leaf)
        result = await lead.wait(leaf)
    assert (result.status, result.stop_reason, result.output) == (
        "interrupted",
        "aborted",
        "partial",
    )


@pytest.mark.contract("MSG-8")
async def test_interrupting_an_absent_ended_or_one_shot_agent_does_nothing(path):
    gate = Gate()
    async with retinue.open(path, model=Script(job=[gate])) as engine:
        lead = await engine.root("lead")
        await lead.wait((ended := await lead.spawn("Go.")).id)
        job = await lead.start_job("Go.", label="job")
        before = events(path)
        assert [await lead.interrupt(each) for each in ("absent", ended.id, job.id)] == [False] * 3
        assert events(path) == before


@pytest.mark.contract("MSG-8")
async def test_queued_mail_parks_until_the_next_follow_up_also_across_a_restart(store):
    gate = Gate()
    async with retinue.open(store, model=Script(child=[gate])) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await gate.reached.wait()
        await lead.send_message(child.id, "Queued.")
        await lead.interrupt(child.id)
        assert (await lead.wait(child.id)).status == "interrupted"
    model = Script(child=[echo])
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead")
        assert (await rows(lead))["child"].activity == "ready"
        await lead.result(await lead.send_message(child.id, "Next."))
    assert [request.messages[-1].text for request in model.requests["child"]] == [
        "Queued.",
        "Next.",
    ]


@pytest.mark.contract("MSG-8", "MSG-10")
async def test_a_follow_up_right_behind_an_interrupt_gets_a_run_of_its_own(path):
    gate = Gate()
    model = Script(child=[lambda request: echo(request) if request.messages[1:] else gate(request)])
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await gate.reached.wait()
        _, _, result = await asyncio.gather(
            lead.interrupt(child.id), lead.send_message(child.id, "Instead."), lead.wait(child.id)
        )
    assert result.output == "re: Instead."
    assert [event.data["status"] for event in events(path, "run.ended")] == [
        "interrupted",
        "completed",
    ]


@pytest.mark.contract("MSG-9")
async def test_a_stop_cancels_from_the_top_and_ends_from_the_leaves(store):
    cleaned_up, leaf = [], Gate()

    @retinue.tool
    async def dig() -> None:
        try:
            await Gate().hold()
        finally:
            cleaned_up.append(len(events(store, "run.ended", "digger")))

    model = Script(
        top=[[background("middle"), foreground("digger")], echo],
        middle=[background("leaf"), "Idle."],
        leaf=[leaf],
        digger=[call("dig")],
    )
    async with retinue.open(store, model=model, tools=[dig]) as engine:
        lead = await engine.root("lead")
        top = await lead.spawn("Go.", label="top")
        await reaches(lead, "middle", "waiting")
        await eventually(lambda: len(events(store, "tool.started")) == 4)
        discarded = await lead.send_message(top.id, "Discarded.")
        requests = len(events(store, "model.requested"))
        await lead.stop(top.id)

        label = {row.id: row.label for row in (await rows(lead)).values()}
        assert {row.status for row in (await rows(lead)).values()} == {"killed"}
        assert [label[e.stream] for e in events(store, "run.halted")] == [
            "top",
            "middle",
            "leaf",
            "digger",
        ]
        ends = [label[event.stream] for event in events(store, "run.ended")]
        assert ends.index("leaf") < ends.index("middle") < ends.index("top") == 3
        assert events(store, "agent.stopped")[0].data["discarded"] == [discarded]
        assert (len(events(store, "model.requested")), cleaned_up) == (requests, [0])
        assert events(store, "tool.finished", "digger")[0].data["outcome"] == "unknown"

        await lead.send_message(top.id, "Again.")
        assert (await lead.wait(top.id)).output == "re: Again."
    assert "Discarded." not in model.heard("top")


@pytest.mark.contract("MSG-9")
async def test_a_spawn_that_races_a_stop_is_refused_or_stopped(path):
    model = Script(breeder=[background("breeder")])
    async with retinue.open(path, model=model) as engine:
        for lag in range(4):
            lead = await engine.root(f"lead {lag}")
            top = await lead.spawn("Go.", label="breeder")
            for _ in range(lag):
                await lead.list_agents()
            await lead.stop(top.id)
            assert {row.activity for row in await lead.list_agents("descendants")} == {"ready"}


@pytest.mark.contract("MSG-9")
async def test_a_subtree_admits_nothing_while_it_stops_and_no_tool_can_hold_it_up(
    path, monkeypatch
):
    monkeypatch.setattr(runner, "GRACE_SECONDS", 1.0)
    stubborn = Gate()

    @retinue.tool
    async def cling() -> None:
        try:
            await Gate().hold()
        finally:
            await stubborn.hold()

    async with retinue.open(path, model=Script(lead=[call("cling")]), tools=[cling]) as engine:
        lead = await engine.root("lead")
        await lead.wait((child := await lead.spawn("Go.")).id)
        first, second = await lead.submit("Go."), await lead.submit("Queued.")
        await eventually(lambda: events(path, "tool.started"))
        stopping = asyncio.create_task(lead.stop())
        await stubborn.reached.wait()
        refusals = await asyncio.gather(
            lead.spawn("Go."),
            lead.submit("Go."),
            lead.send_message(child.id, "Go."),
            return_exceptions=True,
        )
        assert {type(refusal) for refusal in refusals} == {retinue.AgentStopping}
        await stopping
        assert [(await lead.result(message)).status for message in (first, second)] == [
            "killed"
        ] * 2
        stubborn.open()


@pytest.mark.contract("MSG-9", "LIST-3")
async def test_a_stop_finishes_every_branch_though_one_is_damaged_and_its_owner_gone(path):
    gate = Gate()
    model = Script(top=[[foreground("bad"), foreground("good")]], bad=[gate], good=[gate])
    async with retinue.open(path, model=model) as engine:
        top = await (await engine.root("lead")).spawn("Go.", label="top")
        await eventually(lambda: len(model.requests) == 3)
    edit(path, model.id_of("bad"), 3, b"Go.", b"No.")
    async with retinue.open(path) as engine:
        await (await engine.root("lead")).stop(top.id)
    found = agents(path)
    assert (found["top"].status, found["good"].status) == ("killed", "killed")
    assert "hash" in found["bad"].diagnostic


@pytest.mark.contract("MSG-9", "RUN-9")
async def test_a_stop_from_another_engine_keeps_the_text_streamed_so_far(store):
    gate = Gate("so far")
    async with (
        retinue.open(store, model=Script(child=[gate])) as owner,
        retinue.open(store) as other,
    ):
        child = await (await owner.root("lead")).spawn("Go.", label="child")
        await gate.reached.wait()
        lead = await other.root("lead")
        await lead.stop(child.id)
        assert (await lead.wait(child.id, timeout=0)).output == "so far"


@pytest.mark.contract("MSG-9")
async def test_a_discarded_prompt_does_not_change_the_tools_of_the_turn_being_stopped(
    path, monkeypatch
):
    checking = Gate()
    monkeypatch.setattr(ToolEffect, "_call", lambda self: checking.hold())
    async with retinue.open(
        path, model=Script(lead=[call("structured_output", value=1)])
    ) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Typed.", output_type=int)
        await lead.submit("Plain.")
        await checking.reached.wait()
        await lead.stop()
        assert (await lead.result(message)).status == "killed"


async def test_none_for_an_id_does_not_mean_the_whole_tree(path):
    async with retinue.open(path, model=Script(child=[gate := Gate()])) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        for command in (lead.stop, lead.interrupt):
            with pytest.raises(retinue.InvalidInput, match="an id must be a string"):
                await command(None)
        gate.open()
        assert (await lead.wait(child.id)).status == "completed"


@pytest.mark.contract("MSG-8", "REC-3")
@pytest.mark.parametrize(
    ("effect", "outcome"), [("read", "cancelled"), ("write", "unknown"), ("execute", "unknown")]
)
async def test_only_a_tool_that_reads_is_said_to_have_had_no_effect_when_cut_short(
    path, effect, outcome
):
    gate = Gate()

    @retinue.tool(effect=effect)
    async def work() -> str:
        await gate.hold()

    async with retinue.open(path, model=Script(lead=[call("work")]), tools=[work]) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await gate.reached.wait()
        await lead.interrupt()
        await lead.result(message)
    assert [event.data["outcome"] for event in events(path, "tool.finished")] == [outcome]
