"""Tests the children that a tool starts with `Context.delegate`."""

import asyncio

import pytest

import retinue
from retinue.testing import Reply, ScriptedModel, call
from support.mcp_server import stdio_server
from support.script import Gate, Script, eventually, foreground, reaches
from support.stores import agents, events
from support.waiting import Receipt, waiting_tool, working

pytestmark = pytest.mark.contract("WAIT-6")


@waiting_tool
async def survey(ctx: retinue.Context):
    return (await ctx.delegate("Look.", label="scout")).output


async def test_a_map_and_reduce_starts_each_child_once_across_restarts(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        weighing = (ctx.delegate(name, label=name, output_type=Receipt) for name in ("oats", "rye"))
        total = sum(each.structured.kilograms for each in await asyncio.gather(*weighing))
        return (await ctx.delegate(f"Report {total}.", label="reporter")).output

    model = Script(
        lead=[call("work"), "Over."],
        oats=[call("structured_output", kilograms=3)],
        rye=[gate := Gate(call("structured_output", kilograms=4))],
    )
    async with working(path, work, model) as job:
        await reaches(job.lead, "oats", "completed")
        await gate.reached.wait()
    gate.open()
    async with working(path, work, model) as job:
        assert (await job.tool_result()).text == "done"
    assert list(agents(path)) == ["lead", "oats", "rye", "reporter"]
    assert model.heard("reporter") == "Report 7." and len(model.requests["oats"]) == 1


async def test_the_child_belongs_to_the_calling_agent_and_counts_in_its_usage(path):
    model = Script(
        caller=[call("work"), Reply("Over.", usage=retinue.Usage())],
        scout=[Reply("Seen.", usage=retinue.Usage(output_tokens=1000))],
    )
    async with retinue.open(path, model=model, tools=[survey]) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate("Go.", label="caller")
        with pytest.raises(retinue.Unsupported, match="a tool started 'scout'"):
            await lead.resume(agents(path)["scout"].id)
    assert agents(path)["scout"].parent_id == result.agent_id
    assert result.usage.output_tokens >= 1000
    assert [each.data["kind"] for each in events(path, "message.accepted")] == ["prompt"] * 2


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"budget": retinue.Budget(max_agents=0)}, "max_agents"), ({"max_depth": 1}, "max_depth")],
)
async def test_the_limits_of_the_calling_agent_bind_the_child(path, options, problem):
    model = Script(caller=[call("work"), "Over."])
    async with retinue.open(path, model=model, tools=[survey]) as engine:
        await (await engine.root("lead")).delegate("Go.", label="caller", **options)
    assert problem in model.results("caller")[0].text and "scout" not in agents(path)


@pytest.mark.parametrize("has_rested", [False, True])
@pytest.mark.parametrize("halt", ["stop", "interrupt"])
async def test_the_child_stops_with_its_caller(path, halt, has_rested, monkeypatch):
    if not has_rested:
        monkeypatch.undo()
    model = Script(lead=[call("work")], scout=[gate := Gate()])
    async with working(path, survey, model) as job:
        await gate.reached.wait()
        await eventually(lambda: events(path, "tool.suspended") or not has_rested)
        await getattr(job.lead, halt)()
        await reaches(job.lead, "scout", "killed")


async def test_a_child_that_is_left_behind_is_stopped_when_the_call_ends(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        async def fail():
            await gate.reached.wait()
            raise ValueError("no use")

        await asyncio.gather(ctx.delegate("Look.", label="scout"), fail())

    async with working(path, work, Script(lead=[call("work"), "."], scout=[gate := Gate()])) as job:
        assert (await job.tool_result()).is_error
    assert agents(path)["scout"].status == "killed"


async def test_a_tool_that_delegates_gives_its_place_to_the_child(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        never_idle = asyncio.create_task(asyncio.Event().wait())
        children = await asyncio.gather(*(ctx.delegate(name) for name in "ab"))
        never_idle.cancel()
        return [each.status for each in children]

    model = Script(lead=[foreground("caller"), "Over."], caller=[call("work"), "Over."])
    budget = retinue.Budget(max_running=1, when_full="queue")
    async with retinue.open(path, model=model, tools=[work]) as engine:
        await (await engine.root("lead", budget=budget)).run("Go.")
    assert model.results("caller")[0].text == '["completed","completed"]'


async def test_a_child_with_a_model_object_gets_it_again_after_a_restart(path):
    gate = Gate("From its own model.")

    @waiting_tool
    async def work(ctx: retinue.Context):
        return (await ctx.delegate("Look.", model=ScriptedModel(gate))).output

    async with working(path, work, drain_timeout=0):
        await gate.reached.wait()
    gate.open()
    async with working(path, work) as job:
        assert (await job.tool_result()).text == "From its own model."


@pytest.mark.slow
async def test_a_child_of_a_type_gets_the_tools_of_its_mcp_server(path, tmp_path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return (await ctx.delegate("Add.", label="adder", agent_type="adder")).output

    server = stdio_server()
    servers = {"calc": {"command": server.command[0], "args": list(server.command[1:])}}
    adder = retinue.AgentType(
        name="adder", description="Adds.", instructions="Add.", mcp_servers=servers
    )
    model = Script(lead=[foreground("caller"), "Over."], caller=[call("work"), "Over."])
    async with working(path, work, model, definitions=[adder], workspace=tmp_path) as job:
        await job.tool_result()
    assert any(tool.mcp for tool in model.requests["adder"][0].tools)
