"""Tests stored trees under a later version of their program, on a real engine."""

import pytest

import retinue
from retinue.testing import ScriptedModel, call, simulate
from support.script import Script, eventually
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("SVC-3")


def search(query: str) -> str:
    """Searches."""
    return "old"


@retinue.tool(aliases=["search"])
def web_search(query: str, site: str = "") -> str:
    """Searches the web."""
    return "new"


def calling(name):
    return ScriptedModel(
        lambda request: (
            request.messages[-1].text
            if request.messages[-1].role == "tool"
            else call(name, query="q")
        )
    )


async def child_from_before(store):
    async with retinue.open(store, model=calling("search"), tools=[search]) as engine:
        lead = await engine.root("lead")
        await lead.wait((child := await lead.spawn("Go.", label="ada")).id)
    return child.id


async def follow_up(store, child, model, **options):
    async with retinue.open(store, model=model, **options) as engine:
        lead = await engine.find("lead")
        return (await lead.result(await lead.send_message(child, "Again."))).output


async def test_an_alias_carries_a_child_through_a_deploy_and_its_rollback(store):
    child = await child_from_before(store)
    for name in ("search", "web_search"):
        assert await follow_up(store, child, calling(name), tools=[web_search]) == "new"
    with retinue.read(store) as reader:
        [tool] = [each for each in reader.request(child).tools if "search" in each["name"]]
        assert (tool["name"], list(tool["parameters"]["properties"])) == (
            "web_search",
            ["query", "site"],
        )
    assert await follow_up(store, child, calling("web_search"), tools=[search]) == "old"
    assert len(events(store, "preset.adapted")) == 2
    with retinue.read(store) as reader:
        assert all(reader.request(child, step).ok for step in range(8))
        refused = reader.replay(policy=retinue.Policy(deny=["search"]))
        assert (refused.divergence, len(refused.refused)) == (None, 4)


async def test_a_deny_rule_on_the_old_name_binds_the_renamed_tool():
    options = {"tools": [web_search], "policy": retinue.Policy(deny=["search"])}
    async with retinue.open(":memory:", model=calling("web_search"), **options) as engine:
        assert "not_allowed" in (await (await engine.root("lead")).run("Go.")).output


@pytest.mark.parametrize(
    ("denied", "later"),
    [("web_search", search), ("search", retinue.tool(name="web_search")(search))],
    ids=["rollback", "alias removed"],
)
async def test_a_roots_own_rule_still_binds_a_tool_that_has_lost_the_name(path, denied, later):
    async with retinue.open(path, tools=[web_search]) as engine:
        await engine.root("lead", policy=retinue.Policy(deny=[denied]))
    model = calling("search" if later is search else "web_search")
    async with retinue.open(path, model=model, tools=[later]) as engine:
        assert "not_allowed" in (await (await engine.root("lead", create=False)).run("Go.")).output


async def test_an_approver_is_given_the_name_of_the_tool_that_will_run():
    tool = retinue.tool(name="web_search", aliases=["search"], needs_approval=True)(search)
    options = {"tools": [tool], "approver": lambda approval: approval.tool != "web_search"}
    async with retinue.open(":memory:", model=calling("search"), **options) as engine:
        assert "was denied" in (await (await engine.root("lead")).run("Go.")).output


async def test_an_alias_may_not_be_another_tools_name():
    with pytest.raises(retinue.InvalidInput, match="two tools are named search"):
        async with retinue.open(":memory:", tools=[search, web_search]):
            pass
    with pytest.raises(retinue.InvalidInput, match="aliases must be a list"):
        retinue.tool(aliases="search")(search)


async def test_a_missing_tool_is_named_in_the_rows_in_health_and_by_a_wait(store):
    child, lacks = await child_from_before(store), "lacks the tool search"
    async with retinue.open(store, model=Script(), tools=[]) as engine:
        lead = await engine.find("lead")
        message = await lead.send_message(child, "Again.")
        with pytest.raises(retinue.WaitTimeout, match=f"'ada' cannot run: this engine {lacks}"):
            await lead.wait(child, timeout=0.01)
        await eventually(lambda: agents(store)["ada"].waiting_for)
        for row in (*await lead.list_agents(), *await engine.roots()):
            assert lacks in row.waiting_for
        health = await engine.health()
        assert (health.ok, health.can_work, lacks in health.problems[0]) == (False, True, True)
        assert [(each.agent_id, each.reason) for each in health.stranded] == [
            (child, f"this engine {lacks}")
        ]
        assert_projections_equal_a_refold(store)
        async with retinue.open(store, model=Script(), tools=[search], recover="continuous"):
            assert (await lead.result(message)).status == "completed"
        assert (await engine.health()).ok
    assert [row.waiting_for for row in agents(store).values()] == [None, None]
    assert len(events(store, "run.declined")) == 1
    with retinue.read(store) as reader:
        assert reader.replay().divergence is None


async def test_with_drop_the_agent_goes_on_without_the_tool(path, caplog):
    child = await child_from_before(path)
    said = await follow_up(path, child, calling("search"), missing_tools="drop")
    assert ("no longer has this tool" in said, "without the tool search" in caplog.text) == (
        True,
        True,
    )
    with retinue.read(path) as reader:
        assert reader.replay().divergence is None


async def test_a_wait_that_times_out_names_an_open_approval():
    asking = retinue.tool(needs_approval=True)(search)
    async with retinue.open(
        ":memory:", model=calling("search"), tools=[asking], approver="defer"
    ) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await eventually(engine.approvals)
        with pytest.raises(retinue.WaitTimeout, match="'lead' waits for an approval"):
            await lead.result(message, timeout=0.01)


@pytest.mark.contract("SVC-2")
@pytest.mark.slow
def test_a_deploy_at_any_crash_point_breaks_no_guarantee():
    starts, model = [], calling("search")

    async def for_root(name, metadata):
        return {"model": model, "tools": [web_search if len(starts) > 1 else search]}

    async def program(engine):
        starts.append(None)
        lead = await engine.root("lead")
        return await lead.delegate("Go.", key="k")

    def check(result):
        outputs.add(result.output.split()[0])

    outputs = set()
    simulate(
        program, for_root=for_root, setup=starts.clear, check=check, seeds=3
    ).raise_for_violations()
    assert outputs == {"old", "new", "The"}  # "The outcome of this call is unknown".
