"""Tests the public types, by running mypy on a user's program that has mistakes in it."""

import re
import subprocess
import sys
from typing import get_args

import pytest

from retinue.domain.values.results import ErrorCode
from support.docs import PROJECT, page

pytestmark = pytest.mark.slow

# mypy must report exactly the lines that end with a comment, each with that error code.
PROGRAM = """
from datetime import datetime
from typing import Annotated, Any, Literal, Optional, assert_type

from pydantic import BaseModel

import retinue
from retinue import Result


class Finding(BaseModel):
    claim: str


@retinue.tool(effect="read", aliases=["find"])
def search(ctx: retinue.Context[int], query: str) -> retinue.Attachment:
    return retinue.Attachment(query, "image/png")  # arg-type


async def for_root(name: str, metadata: dict[str, Any]) -> dict[str, Any]:
    return {"tools": [search]}


analyst = retinue.AgentType("analyst", description=".", tools=[search], output_type=Finding)
untyped = retinue.AgentType("helper", description=".", tools=["Read"])
retinue.AgentType("helper", description=".", effort="huge")  # arg-type
retinue.AgentType("helper")  # call-arg
retinue.open("s.db", missing_tools="skip")  # arg-type
retinue.open("s.db", for_root=len)  # arg-type


async def main() -> None:
    async with retinue.open("s", definitions=[analyst, untyped, "."], for_root=for_root) as engine:
        lead = await engine.find("lead")
        assert_type(await lead.run("Go.", output_type=Finding), Result[Finding])
        assert_type(await lead.result("id", output_type=list[Finding]), Result[list[Finding]])
        assert_type(await lead.wait("id", 5, output_type=Finding), Result[Finding])
        assert_type(await lead.resume(key="k", output_type=Finding), Result[Finding])
        assert_type(await lead.delegate("Go.", agent_type=analyst, key="k"), Result[Finding])
        assert_type(await lead.delegate("Go.", agent_type=analyst, output_type=int), Result[int])
        assert_type(await lead.delegate("Go.", agent_type=untyped), Result[Any])
        assert_type(await lead.delegate("Go.", agent_type="explore"), Result[Any])
        assert_type(await lead.wait("id", output_type={"type": "object"}), Result[Any])
        assert_type(await lead.run("Go.", output_type=Literal["yes", "no"]), Result[Any])
        await lead.run("Go.", output_type=Annotated[int, "a count"])
        await lead.run("Go.", output_type=Finding | None)
        await lead.run("Go.", output_type=Optional[Finding])
        other: Result[Finding] = await lead.wait("id", output_type=int)  # arg-type
        async for _, typed in lead.delegate_many({"k": "Go."}, agent_type=analyst):
            assert_type(typed, Result[Finding])
        async for key, result in lead.delegate_many({"k": "Go."}, 5, output_type=Finding):
            assert_type(key, str)
            print(result.structured.claim)  # union-attr
            if result.structured:
                print(result.structured.clam)  # attr-defined
            print(result.error_code == "budget_exceeded")
            print(result.error_code == "budget_exceded")  # comparison-overlap
            print(result.status == "complete")  # comparison-overlap
        await lead.start_job("Go.", key="k", retry_failed="resume")
        await lead.start_job("Go.", key="k", retry_failed="again")  # arg-type
        await lead.spawn("Go.", lable="x")  # call-arg
        assert_type(await engine.roots(updated_before=datetime.now()), list[retinue.AgentRow])
        assert_type((await engine.health()).problems, tuple[str, ...])
"""


def test_mypy_knows_the_types_of_results_and_finds_each_mistake(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # With the cache of `make lint`, mypy need not check the libraries again.
    cache = f"--cache-dir={PROJECT / '.mypy_cache'}"
    command = [sys.executable, "-m", "mypy", "--strict", cache, "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = re.findall(r"^program.py:(\d+): error: .*\[([a-z-]+)\]$", printed, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {(str(at), line.split("  # ")[1]) for at, line in lines if "  # " in line}
    assert set(found) == expected, printed


def test_the_error_codes_are_those_of_the_reference():
    table = page("docs/reference/api.md").split("| `error_code` |")[1].split("\n\n")[0]
    first_cells = "".join(row.split("|")[1] for row in table.splitlines()[1:])
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(get_args(ErrorCode))
