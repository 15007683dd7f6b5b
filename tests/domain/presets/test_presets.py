"""Tests how a preset is composed, and which tools and instructions it gives a model."""

from dataclasses import replace

import pytest

from retinue.domain.aggregates.agent import Agent
from retinue.domain.aggregates.lifecycle import Phase
from retinue.domain.decisions import toolsets
from retinue.domain.decisions.root_settings import RootSettings
from retinue.domain.decisions.tool_calls import dispatch
from retinue.domain.errors import InvalidInput, Refusal
from retinue.domain.events import Cut
from retinue.domain.presets import composition
from retinue.domain.presets.preset import Limits, Preset
from retinue.domain.presets.providers import ProviderSpec
from retinue.domain.values.authority import Layer, Policy
from retinue.domain.values.definitions import BUILT_IN, Definition, Memory, Roster, Skill, rank
from retinue.domain.values.hooks import Hook
from retinue.domain.values.resources import McpToolListing
from retinue.domain.values.tools import McpServer, RemoteTool
from retinue.domain.values.wording import WORDING
from support.decisions import compare, spec

TOOLS = (spec("look"), spec("publish", "write"), spec("subagent", builtin="subagent"))
MEMORY = Memory(scope="user", folder="/memory")
BOOKS, SHOP = (McpServer(name=name, command=("serve",)) for name in ("books", "shop"))
BEFORE, STOP = Hook(event="PreToolUse", command="guard"), Hook(event="Stop", command="check")
BAKER = ProviderSpec(name="baker", kind="python")


def clerk(**fields):
    defaults = {"name": "clerk", "description": "Counts.", "prompt": "Count.", "source": "flag"}
    return Definition(**defaults | fields)


def listing(server, *names):
    tools = [
        spec(f"mcp__{server.name}__{name}", mcp=RemoteTool(server=server.name, name=name))
        for name in names
    ]
    return {server.key: McpToolListing(tools=tuple(tools))}


def root(listings=None, types=(), **fields):
    return composition.for_root(
        Preset(**{"tools": TOOLS} | fields), Roster(definitions=types), listings
    )


def child(parent, definition=None, names=None, listings=None):
    return composition.for_child(parent, definition, names, listings or {})


def names(preset):
    return [each.name for each in preset.tools]


class Trace:
    """Why a preset has or lacks each tool, or the refusal to compose it."""

    def __init__(self, compose, *arguments, **options):
        try:
            trace = compose(*arguments, **options).trace
        except Refusal as refusal:
            self._text = f"refused ({refusal.code}): {refusal}"
        else:
            fate = {True: "kept", False: "removed"}
            lines = (
                f"{each.tool}: {fate[each.kept]} at {each.stage}, {each.rule}" for each in trace
            )
            self._text = "\n".join(lines)

    def then(self, expected):
        compare(self._text, expected)


@pytest.mark.contract("AUTH-1")
def test_a_root_keeps_the_tools_that_it_is_denied():
    managed = (Layer(source="the machine", deny=("look",)),)
    Trace(root, policy=Policy(deny=["publish"]), managed=managed).then("""
        look: removed at policy, the machine denies look
        publish: removed at policy, the policy denies publish
        subagent: kept at candidates, no rule removes it
    """)
    assert names(root(policy=Policy(deny=["publish"]))) == ["look", "publish", "subagent"]


@pytest.mark.contract("AUTH-1")
def test_each_tool_of_a_child_is_traced_to_the_stage_that_decided():
    listed = clerk(tools=["look", "publish", "bake", "subagent(plan, verify)", "subagent(a)"])
    Trace(child, root(), listed.model_copy(update={"disallowed_tools": ("publish",)})).then("""
        look: kept at allow, the definition clerk lists it
        publish: removed at deny, the definition clerk denies publish
        subagent: kept at agent-type, the definition clerk limits its agent types by subagent(plan,
            verify), subagent(a)
        bake: removed at availability, its definition lists it, and there is no such tool to inherit
    """)
    Trace(child, root(), clerk(tools=["look(a)"], disallowed_tools=["publish"])).then("""
        look: kept at allow, the definition clerk lists it
        publish: removed at allow, the definition clerk does not list publish
        subagent: removed at allow, the definition clerk does not list subagent
    """)
    Trace(child, root(), clerk(disallowed_tools=["subagent(plan)"])).then("""
        look: kept at candidates, no rule removes it
        publish: kept at candidates, no rule removes it
        subagent: kept at agent-type, the definition clerk limits its agent types by subagent(plan)
    """)
    Trace(child, root(policy=Policy(delegate=Policy(deny=["publish"])))).then("""
        look: kept at candidates, no rule removes it
        publish: removed at policy, the policy's delegate denies publish
        subagent: kept at candidates, no rule removes it
    """)
    Trace(child, root(tools=(*TOOLS, spec("report", builtin="report"))), None, ["look"]).then("""
        look: kept at allow, the request lists it
        publish: removed at allow, the request does not list publish
        subagent: removed at allow, the request does not list subagent
        report: kept at candidates, no rule removes it
    """)


@pytest.mark.contract("AUTH-2")
def test_a_child_keeps_only_the_tools_that_it_may_use_or_delegate():
    assert names(child(root(), clerk(tools=["look"]))) == ["look"]
    delegating = child(root(), clerk(tools=["look"], delegate={"tools": ["publish"]}))
    assert (names(delegating), names(child(delegating))) == (["look", "publish"], ["publish"])
    assert delegating.authority.ceiling.layers[-1].source == "the definition clerk's delegate"
    Trace(child, root(policy=Policy(deny=["publish"])), None, ["look", "publish"]).then("""
        refused (not_allowed): a child cannot have a tool that its parent lacks: publish (the parent
            may delegate look, subagent)
    """)


def test_a_child_with_nothing_to_change_shares_its_parents_preset():
    parent = root()
    narrowed = child(parent, None, ["look"])
    assert child(parent) is parent and child(narrowed, None, ["look"]) is narrowed


@pytest.mark.contract("TEAM-7")
def test_a_coordinators_workers_keep_what_it_gives_up():
    coordinator = root(coordinator=True)
    Trace(lambda: coordinator).then("""
        look: removed at allow, coordinator mode does not list look
        publish: removed at allow, coordinator mode does not list publish
        subagent: kept at allow, coordinator mode lists it
    """)
    worker = child(coordinator)
    assert (worker.coordinator, worker.authority.layers) == (False, root().authority.layers)


def test_a_typed_child_leaves_its_parents_prompt_memory_and_stop_hooks_behind():
    own = Hook(event="Stop", command="own")
    parent = root(
        definition=clerk(name="boss", memory=MEMORY, hooks=(BEFORE, own)),
        model="small",
        instructions="Lead.",
        persona="Be brief.",
        hooks=(STOP,),
    )
    typed = child(parent, clerk(model="large", effort="low"))
    assert (typed.system_prompt(WORDING), typed.model, typed.effort) == ("Count.", "large", "low")
    assert (typed.hooks, parent.all_hooks) == ((STOP, BEFORE), (STOP, BEFORE, own))
    assert child(parent, clerk(hooks=(BEFORE, STOP))).hooks == (STOP,)
    Trace(lambda: typed).then("""
        look: kept at candidates, no rule removes it
        publish: kept at candidates, no rule removes it
        subagent: kept at candidates, no rule removes it
        MemoryRead: removed at children, memory is not inherited
        MemoryWrite: removed at children, memory is not inherited
    """)
    remembering = child(parent, clerk(memory=MEMORY, tools=[]))
    assert (names(remembering), len(remembering.trace)) == (["MemoryRead", "MemoryWrite"], 5)
    assert composition.for_root(parent, Roster(definitions=()), {}).tools == parent.tools


@pytest.mark.contract("AUTH-7")
def test_the_tools_of_servers_are_added_or_said_to_be_absent():
    options = {"tools": (), "mcp_servers": (BOOKS,), "definition": clerk(mcp_servers=(SHOP,))}
    Trace(root, listing(BOOKS, "sum") | listing(SHOP), **options).then("""
        mcp__books__sum: kept at candidates, no rule removes it
        mcp__shop: removed at availability, the MCP server shop offers no tools: it has none
    """)
    Trace(root, {BOOKS.key: McpToolListing(error="it crashed")}, **options).then("""
        mcp__books: removed at availability, the MCP server books offers no tools: it crashed
        mcp__shop: removed at availability, the MCP server shop offers no tools: it was not started
    """)
    Trace(root, None, **options).then("")
    required = BOOKS.model_copy(update={"required": True})
    Trace(root, {}, mcp_servers=(required,)).then("""
        refused (missing_dependency): the MCP server books offers no tools: it was not started, and
            it is required
    """)
    Trace(
        root, {}, mcp_servers=(BOOKS,), definition=clerk(required_mcp_servers=("books",))
    ).then("""
        refused (missing_dependency): the MCP server books offers no tools: it was not started, and
            it is required
    """)
    Trace(child, root(), clerk(required_mcp_servers=("books",))).then("""
        refused (missing_dependency): the required MCP server books is unknown or denied
    """)


def test_a_child_lists_its_own_servers_afresh_and_inherits_the_others():
    listings = listing(BOOKS, "sum") | listing(SHOP, "sell")
    parent = root(listings, tools=(), mcp_servers=(BOOKS, SHOP))
    typed = child(parent, clerk(required_mcp_servers=("books",)), None, listing(BOOKS, "audit"))
    assert names(typed) == ["mcp__shop__sell", "mcp__books__audit"]
    assert (typed.server("shop"), typed.server("till")) == (SHOP, None)
    assert names(composition.for_root(parent, Roster(definitions=()), listings)) == names(parent)
    twice = {SHOP.key: listings[BOOKS.key], BOOKS.key: listings[BOOKS.key]}
    assert names(root(twice, tools=(), mcp_servers=(BOOKS, SHOP))) == ["mcp__books__sum"]


def test_no_server_is_started_whose_tools_are_all_denied():
    def policy(**fields):
        return root(mcp_servers=(BOOKS, SHOP), policy=Policy(deny=["mcp__shop"], **fields))

    assert composition.servers_of_root(policy()) == (BOOKS,)
    assert composition.servers_of_root(policy(delegate=Policy())) == (BOOKS, SHOP)
    assert composition.servers_of(clerk(mcp_servers=(BOOKS, SHOP)), policy()) == (BOOKS,)


@pytest.mark.contract("EXT-1")
def test_an_outside_child_inherits_only_what_binds_it():
    parent = root(
        model="small",
        workspace="/shop",
        limits=Limits(recoveries=1),
        policy=Policy(delegate=Policy(allow=["Bash"])),
        definition=clerk(hooks=(BEFORE, STOP)),
    )
    assert composition.for_outside(parent, BAKER, ()) == Preset(
        outside=BAKER,
        workspace="/shop",
        limits=parent.limits,
        policy=parent.policy,
        authority=parent.authority.ceiling,
        hooks=(BEFORE,),
    )


@pytest.mark.contract("EXT-1")
def test_an_outside_child_is_refused_where_a_rule_could_not_hold():
    def outside(provider=BAKER, **policy):
        tools = (*TOOLS, spec("subagent_baker"))
        return composition.for_outside(root(tools=tools, policy=Policy(**policy)), provider, ())

    Trace(outside, deny=["subagent_baker"]).then("""
        refused (not_allowed): provider 'baker' is not allowed: the policy denies subagent_baker
    """)
    Trace(outside, deny=["subagent"]).then("""
        refused (not_allowed): provider 'baker' is not allowed: the policy denies subagent
    """)
    Trace(outside, mode="plan").then("""
        refused (not_allowed): provider 'baker' cannot be held to mode plan of the policy; mark it
            unconfined to accept that
    """)
    Trace(outside, ProviderSpec(name="codex", kind="codex")).then("""
        refused (unsupported): provider 'codex' needs a workspace, and this tree has none
    """)
    assert outside(BAKER.model_copy(update={"unconfined": True}), mode="plan").outside
    assert outside(deny=["look"]).outside


@pytest.mark.contract("DEF-1", "DEF-2")
def test_the_highest_source_wins_and_within_it_the_first():
    user, first, second = (
        clerk(name=name, source=source)
        for name, source in (("Clerk", "user"), ("clerk", "project"), ("CLERK", "project"))
    )
    baker, cook, off = clerk(name="baker"), clerk(name="cook"), clerk(name="x", disabled=True)
    assert rank([user, first, off, cook, second, baker], ["COOK"]) == (
        (baker, first),
        ((second, first), (user, first)),
        (cook, off),
    )


def test_the_built_in_types_have_the_tools_that_they_describe():
    assert {each.name: each.tools for each in BUILT_IN} == {
        "general-purpose": None,
        "explore": ("Read", "Glob", "Grep"),
        "plan": ("Read", "Glob", "Grep"),
        "verify": ("Read", "Glob", "Grep", "Bash"),
    }
    with pytest.raises(Refusal, match=r"there are: none$"):
        Roster(definitions=()).named("clerk")


def test_whoever_may_start_agents_may_steer_them():
    made = clerk(tools=["Task"], permission_mode="plan", sandbox=True).layer("A", "MemoryRead")
    steering = ("send_message", "interrupt_agent", "stop_agent", "wait_agent", "list_agents")
    tools = ("subagent", "MemoryRead", *steering)
    assert made == Layer(source="A", mode="plan", sandbox=True, tools=tools)


def applied(stored=None, **settings):
    return RootSettings(**settings).applied_to(stored, Roster(definitions=(clerk(),)))


def test_settings_that_are_not_given_stay_as_they_were_stored():
    first = applied(
        model="small",
        tools=TOOLS[:1],
        instructions="Lead.",
        agent_type="clerk",
        tool_names={"subagent": "delegate"},
        providers=(BAKER,),
    )
    assert " ".join(names(first)) == (
        "look delegate subagent_fork send_message interrupt_agent stop_agent wait_agent"
        " list_agents report structured_output subagent_baker"
    )
    assert (first.model, first.instructions, first.definition) == ("small", "Lead.", clerk())
    assert applied(first) is first
    second = applied(first, tools=(), tool_names={}, providers=(), team=True)
    assert (names(second)[0], names(second)[-2:]) == (
        "subagent",
        ["close_team", "structured_output"],
    )
    assert applied(second) is second


def test_a_model_that_the_operator_set_stays_until_the_program_gives_another():
    stored = applied().with_changes(model="large", overruled="small")
    assert applied(stored, model="small") is stored
    assert applied(stored, model="huge") == stored.with_changes(model="huge", overruled="")


def test_the_roster_is_the_given_one_or_else_the_stored_one_or_else_the_built_in():
    given, stored = Roster(definitions=(clerk(),)), Roster(definitions=())
    assert RootSettings(roster=given).roster_or(stored) == given
    assert RootSettings().roster_or(stored) == stored
    assert RootSettings().roster_or(None).definitions == BUILT_IN


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tools": (spec("report"),)}, "two tools are named report; rename one of them"),
        ({"policy": Policy(delegate=Policy(ask=["reprt"]))}, "did you mean report"),
        (
            {"tool_names": {"bake": "b", "cook": "c"}},
            "tool_names: ...., .... is none of subagent, s",
        ),
        ({"tool_names": {"report": "a b"}}, "'a b' cannot name a tool: use 1 to 64 letters"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, problem):
    with pytest.raises(InvalidInput, match=problem):
        applied(**settings)


def test_a_built_in_tool_is_described_by_its_docstring_and_its_fields():
    [report] = [each for each in dispatch.specs({}, team=False) if each.name == "report"]
    assert (report.builtin, report.effect) == ("report", "read")
    assert report.description == (
        "Tell the agent that started you something now, and go on working. Your final answer"
        " reaches it by itself."
    )
    assert report.parameters.keys() == {"additionalProperties", "properties", "required", "type"}
    assert report.parameters["properties"]["message"] == {"pattern": r"\S", "type": "string"}


def test_starting_a_program_needs_permission_like_a_command():
    codex = dispatch.delegating_tool_for(ProviderSpec(name="c", kind="codex"))
    own = dispatch.delegating_tool_for(
        BAKER.model_copy(update={"unconfined": True, "description": "Bakes."})
    )
    assert [(each.effect, each.needs_approval, each.builtin) for each in (codex, own)] == [
        ("execute", True, "subagent_outside"),
        ("read", False, "subagent_outside"),
    ]
    assert codex.description.endswith("itself.\n\ncodex") and own.description.endswith("\nBakes.")


def toolset_of(preset, wording=WORDING, **agent):
    return toolsets.toolset_for(Agent("a", "a", **agent), preset, wording)


def test_the_instructions_are_put_together_in_the_wording_that_is_asked_for():
    definition = clerk(skills=(Skill(name="sums", text="Add {twice}."),), memory=MEMORY)
    preset = Preset(instructions="Lead.", definition=definition, persona="Be.", coordinator=True)
    wording = replace(WORDING, skill="{name}: {text}", memory="Remember.", coordinator="Delegate.")
    assert toolset_of(preset, wording).instructions.split("\n\n") == [
        *("Lead.", "Count.", "sums: Add {twice}.", "Remember.", "Be.", "Delegate.")
    ]
    cut, wording = Cut(upto=1, plus=0, room=1), replace(wording, summariser="Sum up.")
    summary = toolsets.toolset_for_request(Agent("a", "a"), preset, cut, wording)
    assert (summary.instructions, summary.tools, summary.withheld) == ("Sum up.", {}, {})
    assert (
        toolsets.toolset_for_request(Agent("a", "a"), preset, None, wording).instructions[-9:]
        == "Delegate."
    )


def test_the_agent_types_that_may_be_started_are_listed_with_the_tool():
    types = (clerk(description="Counts\n  sacks."), clerk(name="cook"), clerk(name="spy"))
    preset = root(types=types, policy=Policy(deny=["subagent(spy)"]))
    assert toolset_of(preset).tools["subagent"].description == (
        "subagent\n\nAgent types:\n- clerk: Counts sacks.\n- cook: Counts."
    )
    assert toolset_of(root()).tools["subagent"].description == "subagent"
    assert root(types=(clerk(description="x" * 601),)).agent_types == {"clerk": "x" * 600}


def test_some_tools_are_offered_only_to_some_agents():
    tools = ("report", "structured_output", "submit_plan", "close_team", "task_get")
    preset = Preset(tools=tuple(spec(name, builtin=name) for name in tools))
    assert toolset_of(preset).withheld == {
        "report": "only a continuable child reports",
        "structured_output": "no structured result is asked for",
        "submit_plan": "only a team's teammate may call submit_plan",
    }
    teammate = {"parent": "p", "route": "continuable", "phase": Phase(team="member")}
    assert list(toolset_of(preset, **teammate).tools) == ["report", "submit_plan", "task_get"]
    assert toolset_of(preset, parent="p").tools == {}


def test_a_result_that_is_no_object_is_wrapped_with_its_definitions():
    def parameters(schema):
        preset = Preset(tools=(spec("result", builtin="structured_output"),))
        return toolset_of(preset, output_schema=schema).tools["result"].parameters

    assert parameters({"type": "object"}) == {"type": "object"}
    wrapped = {"type": "object", "properties": {"value": {"type": "array"}}, "required": ["value"]}
    assert parameters({"type": "array"}) == wrapped
    assert parameters({"type": "array", "$defs": {"A": {}}}) == wrapped | {"$defs": {"A": {}}}


@pytest.mark.contract("FMT-1")
def test_the_digest_of_a_toolset_never_changes():
    """Released stores hold fingerprints that are made from it."""
    found = toolset_of(Preset(model="small", instructions="Lead.", tools=TOOLS[:1]))
    assert (found.digest.hex()[:16], found.tokens) == ("3d20841f9e74f182", 10)
