"""What programs may depend on. `surface.txt` may gain lines, and never change or lose one."""

import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from pydantic import BaseModel

import retinue
import retinue.testing
from retinue.children import ChildOptions
from retinue.cli import application
from retinue.options import Options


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
    if issubclass(value, BaseModel):
        yield from (f"{name}.{field}" for field in value.model_fields)
    elif dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value))
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    for attribute, member in vars(value).items():
        if inspect.isfunction(member) and not attribute.startswith("_"):
            yield from parameters(f"{name}.{attribute}", member)
        elif isinstance(member, property) and not attribute.startswith("_"):
            yield f"{name}.{attribute}"


def commands(name, command):
    yield name
    yield from (f"{name} {word}" for each in command.params for word in each.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


def surface():
    for module in (retinue, retinue.testing):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"an option of open: {name}" for name in Options.__annotations__)
    yield from (f"an option of a child: {name}" for name in ChildOptions.__annotations__)
    yield from commands("$ retinue", typer.main.get_command(application()))


def test_the_public_surface_is_the_one_on_file():
    assert sorted(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("program", "unloaded"),
    [
        ("from retinue.testing import simulate; from retinue import *; Engine", "pydantic_ai"),
        ("from retinue.cli import application; application(['agents'])", "retinue.engine.runtime"),
    ],
)
def test_a_new_process_loads_only_what_it_uses(program, unloaded):
    check = f"{program}; import sys; assert {unloaded!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
