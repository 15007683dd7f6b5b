"""Tests the public API against `surface.txt`, which may gain lines but never change or lose one."""

import asyncio
import dataclasses
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pydantic_ai.models
import pytest
import typer
from pydantic import BaseModel

import retinue
import retinue.testing
from retinue.bootstrap.options import Options
from retinue.cli import COMMANDS, application
from retinue.engine.replay.replayer import Replay
from retinue.handles.children import ChildOptions
from retinue.projections.audit.changes import TreeChanges
from retinue.projections.audit.cite import Citation
from retinue.projections.audit.explain import Explanation
from retinue.projections.audit.request import SentRequest
from retinue.projections.views.transcript import Transcript

# The classes that programs construct. They are given all the others.
CONSTRUCTED = {
    "AgentType",
    "Attachment",
    "Change",
    "ModelFailure",
    "ProviderFailure",
    "Recording",
    "Reply",
    "ScriptedModel",
    "Usage",
}
HIDDEN = {"Report.add", "ScriptedModel.close", "ScriptedModel.endpoints", "ScriptedModel.respond"}
# The types that `Reader` names in quotes, because it imports their modules late.
QUOTED = {
    each.__name__: each for each in (Explanation, Replay, SentRequest, Transcript, TreeChanges)
} | {"list[Citation]": list[Citation]}


def parameters(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{place}: "
        if each.name != "self":
            yield f"{name}({where}{each.replace(annotation=each.empty)})"


def members(name, value):
    if not inspect.isclass(value):
        yield from parameters(name, value)
        return
    yield f"{name} has the code {value.code}" if issubclass(value, retinue.RetinueError) else name
    if value.__name__ in CONSTRUCTED:
        yield from parameters(name, value)
    if issubclass(value, BaseModel):
        yield from (f"{name}.{key} = {each.default}" for key, each in value.model_fields.items())
    elif dataclasses.is_dataclass(value):
        yield from fields(name, value)
    for attribute, member in vars(value).items():
        if attribute.startswith("_") or f"{value.__name__}.{attribute}" in HIDDEN:
            continue
        if inspect.isfunction(member):
            yield from parameters(f"{name}.{attribute}", member)
            yield from fields(f"{name}.{attribute}()", returned(member))
        elif isinstance(member, property):
            yield f"{name}.{attribute}"


def returned(function):
    kind = function.__annotations__.get("return")
    return QUOTED.get(kind) if isinstance(kind, str) else kind


def fields(name, kind):
    """Of a dataclass, and of the unexported ones in it. These are also its keys in JSON."""
    exported = getattr(kind, "__name__", None) in retinue.__all__
    if dataclasses.is_dataclass(kind) and (not exported or name.endswith(f".{kind.__name__}")):
        for field, inner in typing.get_type_hints(
            kind, localns={"pydantic_ai": pydantic_ai}
        ).items():
            if not field.startswith("_"):
                yield f"{name}.{field}"
                yield from fields(f"{name}.{field}", inner)
    for inner in typing.get_args(kind):
        yield from fields(name, inner)


def model_tools():
    offered = {}

    def respond(request):
        offered.update({tool.name: tool.parameters for tool in request.tools})
        return "Done."

    async def look():
        tools = ["Read", "Glob", "Grep", "Write", "Edit", "Bash", "AskUser", "Sleep"]
        model = retinue.testing.ScriptedModel(respond)
        async with retinue.open(":memory:", model=model, tools=tools) as engine:
            lead = await engine.root("lead", team=True)
            await lead.wait((await lead.spawn("Look.")).id)
            await lead.team.spawn_teammate("mate", "Look.", plan_required=True)
            await lead.run("Look.")

    asyncio.run(look())
    for name, schema in offered.items():
        yield f"the tool {name} needs {sorted(schema.get('required', ()))}"
        yield from (f"the tool {name} takes {argument}" for argument in schema["properties"])


def commands(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {word}" for word in (*each.opts, *each.secondary_opts))
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


def surface():
    for module in (retinue, retinue.testing):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"an option of open: {name}" for name in Options.__annotations__)
    yield from (f"an option of a child: {name}" for name in ChildOptions.__annotations__)
    yield from model_tools()
    yield from commands("$ retinue", typer.main.get_command(application()))


def test_the_public_surface_is_the_one_on_file():
    assert (
        sorted(set(surface())) == Path(__file__).with_name("surface.txt").read_text().splitlines()
    )


def test_the_list_of_commands_has_the_first_sentence_of_each_command_whole():
    real = typer.main.get_command(application()).commands
    assert [(name, command.get_short_help_str(60)) for name, command in real.items()] == [
        (name, summary) for name, (_, summary) in COMMANDS.items()
    ]


@pytest.mark.parametrize(
    ("program", "unloaded"),
    [
        ("from retinue.testing import simulate; from retinue import *; Engine", "pydantic_ai"),
        ("from retinue.cli import application; application(['agents'])", "retinue.engine.runtime"),
        ("import retinue.engine.ports", "retinue.projections.analytics"),
        ("from retinue.cli import list_of_commands; list_of_commands()", "retinue.domain.events"),
        ("from retinue.cli import application; application(['worker'])", "ray"),
        ("from retinue import *", "claude_agent_sdk"),
    ],
)
def test_a_new_process_loads_only_what_it_uses(program, unloaded):
    check = f"{program}; import sys; assert {unloaded!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
