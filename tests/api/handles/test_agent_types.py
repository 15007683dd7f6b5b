"""Tests agent types that are written in Python."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from pydantic import BaseModel, create_model, field_validator

import retinue
from retinue import AgentType
from retinue.domain.values.definitions import Definition
from retinue.testing import ScriptedModel, call
from support.script import Script
from support.stores import events

pytestmark = pytest.mark.contract("SVC-5")

FILE = """---
name: analyst
description: Checks one claim.
tools: Read, subagent(explore)
disallowedTools: Read(.env)
permissionMode: plan
sandbox: true
delegate: {tools: [Read]}
model: fast
modelSettings: {temperature: 0}
effort: low
maxTurns: 3
mcpServers: {notes: {command: notes-server}}
requiredMcpServers: [notes]
hooks: {PreToolUse: [{matcher: Read, hooks: [{type: command, command: check}]}]}
skills: [citing]
initialPrompt: Be brief.
memory: project
background: true
isolation: worktree
color: red
---
You check claims.
"""


class Finding(BaseModel):
    claim: str

    @field_validator("claim")
    @classmethod
    def _is_a_sentence(cls, claim):
        assert claim.endswith("."), "end it with a full stop"
        return claim


def searching(where):
    def search(query: str) -> str:
        """Searches."""
        return where

    return search


def start(agent_type, label="child"):
    return call("subagent", description=label, prompt="Go.", agent_type=agent_type)


def offered(model, label):
    return {tool.name for tool in model.requests[label][-1].tools}


async def test_a_type_has_every_field_of_a_file_and_they_mean_the_same(tmp_path, path):
    (skill := tmp_path / ".retinue/skills/citing/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("Cite your sources.")
    (file := tmp_path / "analyst.md").write_text(FILE)
    analyst = AgentType(
        "analyst",
        description="Checks one claim.",
        instructions="You check claims.",
        tools=("Read", "subagent(explore)"),
        disallowed_tools=["Read(.env)"],
        permission_mode="plan",
        sandbox=True,
        delegate={"tools": ("Read",)},
        model="fast",
        model_settings={"temperature": 0},
        effort="low",
        max_turns=3,
        mcp_servers={"notes": {"command": "notes-server"}},
        required_mcp_servers=["notes"],
        hooks={
            "PreToolUse": [{"matcher": "Read", "hooks": [{"type": "command", "command": "check"}]}]
        },
        skills=["citing"],
        initial_prompt="Be brief.",
        memory="project",
        background=True,
        isolation="worktree",
        color="red",
    )
    options = {"workspace": tmp_path, "config": {"models": {"fast": "openai:gpt-4o"}}}
    for name, given in (("file", file), ("python", analyst)):
        async with retinue.open(path, definitions=[given], **options) as engine:
            await engine.root(name)
    from_file, in_python = (
        each.data["roster"]["definitions"][0] for each in events(path, "roster.stored")
    )
    assert from_file | {"path": None} == in_python
    assert (in_python["skills"][0]["text"], in_python["max_turns"]) == ("Cite your sources.", 3)
    stored_otherwise = {"prompt", "source", "path", "own_tools", "output_schema"}
    assert Definition.model_fields.keys() - stored_otherwise <= {f.name for f in fields(AgentType)}


async def test_a_model_starts_a_type_with_its_own_tools_and_gets_its_typed_result(path):
    analyst = AgentType(
        "analyst", description="Checks.", tools=[searching("own")], output_type=Finding
    )
    answers = [call("structured_output", claim=claim) for claim in ("True", "True.")]
    model = Script(lead=[start("analyst"), "Done."], child=[call("search", query="q"), *answers])
    async with retinue.open(path, model=model, definitions=[analyst]) as engine:
        lead = await engine.root("lead")
        await lead.run("Go.")
        assert (await lead.wait(model.id_of("child"))).structured == Finding(claim="True.")
    assert json.loads(model.results("lead")[0].text)["structured"] == {"claim": "True."}
    found, refused = (result.text for result in model.results("child"))
    assert (found, "full stop" in refused) == ("own", True)
    assert (offered(model, "child"), "search" in offered(model, "lead")) == (
        {"search", "structured_output"},
        False,
    )
    with retinue.read(path) as reader:
        assert reader.replay().divergence is None


async def test_tools_and_models_of_one_name_stay_with_their_types_across_a_restart(path):
    def answering(owner):
        return ScriptedModel(
            lambda request: (
                f"{owner} {request.messages[-1].text}"
                if request.messages[-1].role == "tool"
                else call("search", query="q")
            )
        )

    def options():
        types = [
            AgentType(name, description=".", tools=[searching(name)], model=answering(name))
            for name in "ab"
        ]
        return {"model": answering("house"), "tools": [searching("house")], "definitions": types}

    async with retinue.open(path, **options()) as engine:
        lead = await engine.root("lead")
        children = [await lead.spawn("Go.", agent_type=name) for name in ("a", "b", None)]
        assert (await (await engine.root("typed", agent_type="b")).run("Go.")).output == "b b"
    async with retinue.open(path, **options()) as engine:
        lead = await engine.root("lead")
        answers = [await lead.result(await lead.send_message(each.id, "Go.")) for each in children]
        customer = await engine.root("customer", tools=[searching("customer")])
        answers.append(await customer.delegate("Go.", agent_type="a"))
    assert [each.output for each in answers] == ["a a", "b b", "house house", "a customer"]


async def test_the_parents_rules_bind_a_types_own_tools():
    analyst = AgentType("analyst", description="Checks.", tools=[searching("own")])
    model, policy = (
        Script(child=[call("search", query="q"), "Done."]),
        retinue.Policy(deny=["search"]),
    )
    async with retinue.open(
        ":memory:", model=model, definitions=[analyst], policy=policy
    ) as engine:
        await (await engine.root("lead")).delegate("Go.", agent_type=analyst, label="child")
    assert model.results("child")[0].is_error


@pytest.mark.contract("SVC-4")
async def test_keys_and_typed_results_outlive_a_new_docstring(path):
    model, results = ScriptedModel(lambda request: call("structured_output", claim="True.")), []
    for doc in (None, "A finding."):
        finding = create_model("Finding", __doc__=doc, claim=(str, ...))
        analyst = AgentType("analyst", description="Checks.", output_type=finding)
        async with retinue.open(path, model=model, definitions=[analyst]) as engine:
            lead, typed = await engine.root("lead"), await engine.root("typed", agent_type=analyst)
            found = [
                await lead.delegate("Go.", key="type", agent_type=analyst),
                await lead.delegate("Go.", key="call", output_type=finding),
                await lead.run("Go.", key="run", output_type=finding),
                await typed.run("Go.", key="run"),
            ]
            assert [each.structured for each in found] == [finding(claim="True.")] * 4
            results.append([each.run_id for each in found])
            with pytest.raises(retinue.KeyConflict):
                await lead.run(
                    "Go.", key="run", output_type=create_model("Finding", claim=(int, ...))
                )
    assert results[0] == results[1]
    changed = AgentType("analyst", description="Checks.", output_type=int)
    async with retinue.open(path, model=model, definitions=[changed]) as engine:
        with pytest.raises(retinue.KeyConflict):
            await (await engine.root("lead")).delegate("Go.", key="type", agent_type=changed)


async def test_the_engines_tool_does_not_stand_in_for_that_of_a_removed_type(path):
    def look() -> str:
        """Looks."""

    analyst = AgentType("analyst", description=".", tools=iter([look]))
    async with retinue.open(path, model=Script(), definitions=[analyst]) as engine:
        lead = await engine.root("lead")
        await lead.wait((child := await lead.spawn("Go.", agent_type=analyst)).id)
    async with retinue.open(path, model=Script(), tools=[look]) as engine:
        lead = await engine.find("lead")
        with pytest.raises(retinue.WaitTimeout, match="lacks the tool look"):
            await lead.result(await lead.send_message(child.id, "Again."), timeout=0.01)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"name": "C++"}, "cannot be a name here"),
        ({"name": "Other"}, "must be unique"),
        ({"description": ""}, "no description"),
        ({"model": "fast"}, "not under [models]"),
        ({"skills": ["absent"]}, "was not found"),
        ({"effort": "huge"}, "effort huge"),
        ({"max_turns": 0}, "positive number"),
        ({"tools": "Read"}, "tools must be a list"),
        ({"tools": ["Bash git *"]}, "is left out"),
        ({"tools": [searching("a"), searching("b")]}, "two tools are named search"),
        ({"output_type": Script}, "no JSON schema"),
        ({"hooks": {"PreToolUse": 1}}, "hooks"),
    ],
)
async def test_a_value_that_cannot_take_effect_is_refused_before_the_store_is_made(
    path, changes, problem
):
    types = [
        AgentType("other", description="."),
        AgentType(**{"name": "a", "description": "."} | changes),
    ]
    with pytest.raises(retinue.InvalidInput) as refusal:
        async with retinue.open(path, definitions=iter(types)):
            pass
    assert (problem in str(refusal.value), Path(path).exists()) == (True, False), refusal.value
