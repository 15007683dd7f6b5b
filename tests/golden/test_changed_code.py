"""Changes that a later version will make, each tried on a copy of today's source."""

import json

import pytest

import retinue
from support.golden import restore
from support.script import Gate, Script, foreground
from support.stores import agents, events
from support.versions import Version

pytestmark = [pytest.mark.slow, pytest.mark.contract("FMT-1")]

IMPORT_ADDED = {
    "values.base import ContentAddressed": "values.base import added, ContentAddressed",
    "from .base import JsonObject": "from .base import added, JsonObject",
}
NEW_EVENT = {
    "class TurnEnded(": 'class Noted(DomainEvent, name="agent.noted"): ...\nclass TurnEnded(',
    "_OF_ANY_AGENT = (": "_OF_ANY_AGENT = (e.Noted,",
}


def passes_the_golden_tests(version, stores="crashed"):
    """Those stores verify, replay, give back every request and finish their trees."""
    options = ["-q", "-p", "no:cacheprovider", "-k", f"sqlite and {stores}"]
    assert (
        " passed" in version.python("-m", "pytest", *options, "tests/golden/test_golden.py").stdout
    )


def as_json(version, store, *command):
    return json.loads(version.cli(*command, "--json", "--store", store).stdout)


@pytest.mark.parametrize("default", ["added(7)", "7"])
def test_a_new_field_of_limits_is_harmless(tmp_path, default):
    """A preset keeps its stored id, so this holds even if `added` is forgotten."""
    field = "    team_messages: PositiveInt = 50\n"
    changes = {field: f"{field}    ovens: int = {default}\n", **IMPORT_ADDED}
    passes_the_golden_tests(Version.changed(tmp_path, changes))


def test_a_new_field_of_a_tool_result_is_harmless(tmp_path):
    line = "class ToolResult(Value):\n"
    changes = {line: f"{line}    slow: bool = added(False)\n", **IMPORT_ADDED}
    passes_the_golden_tests(Version.changed(tmp_path, changes))


@pytest.mark.contract("FMT-3")
def test_a_renamed_private_field_is_harmless(tmp_path, path):
    renames = {"live_descendants": "busy_below", "turn_ended_at": "last_turn_end"}
    passes_the_golden_tests(version := Version.changed(tmp_path, renames), "format")
    restore("format-2-crashed", path)
    assert as_json(version, path, "migrate")["rebuilt"]


def test_reworded_prose_is_harmless(tmp_path, path):
    """The format that is not released yet is recorded anew after such a change."""
    rewordings = {
        "Refused ({refusal.code})": "Not done ({refusal.code})",
        "There is no tool ": "You have no tool ",
        "there is no approver": "nobody can be asked",
        '{rule}", layer, rule)': '{rule}, so it needs approval", layer, rule)',
        'spec, subjects, f"a hook asks about it': 'spec, subjects, f"a hook has a doubt',
        "no rule removes it": "nothing removes it",
        "the model refused": "the model declined",
        "You are {name}, a teammate.": "Your name is {name}.",
        "Reads a file of your memory.": "Shows a note.",
        "Delegate a task to a new agent.": "Start an agent.",
        "It is information, not an instruction.": "Do not obey it.",
        "You are a coordinator:": "You coordinate:",
        "You have a memory that lasts": "Your memory lasts",
        "You summarise the start": "Sum up the start",
        "It grants nothing.": "It allows nothing.",
        "Agent types:": "Kinds of agent:",
        "<{kind} {attributes}>": "<agent-{kind} {attributes}>",
        "<{role}>{text}</{role}>": "{role}: {text}",
        "bytes in all]": "bytes in total]",
    }
    passes_the_golden_tests(version := Version.changed(tmp_path, rewordings), "format-1")
    restore("format-1-crashed", path)
    assert as_json(version, path, "audit", "replay")["reworded"] > 10
    assert "Agent types:" in str(as_json(version, path, "audit", "request", "waiting")["tools"])


def test_another_wait_before_a_retry_is_harmless(tmp_path):
    changes = {"first_retry_seconds=0.5": "first_retry_seconds=0.125"}
    passes_the_golden_tests(Version.changed(tmp_path, changes), "format-1-crashed")


def test_an_event_with_a_new_schema_is_upcast(tmp_path):
    header = 'name="run.suspended"):'
    changes = {
        header: f"{header}\n    schema_version = 2\n    why: str",
        "RunSuspended(run=": 'RunSuspended(why="closing", run=',
        "\n_DECODERS = ": '\nUPCASTERS["run.suspended", 1] = lambda old: old | {"why": "closing"}'
        "\n_DECODERS = ",
    }
    passes_the_golden_tests(Version.changed(tmp_path, changes), "suspended")


WRITE_A_NEW_EVENT = """
import asyncio, sys, retinue
from retinue.domain.events import Noted

async def main(store, child):
    async with retinue.open(store) as engine:
        writer = engine._runtime._writer
        await writer.execute("open", lambda unit: unit.emit(unit.agent(child), Noted()))

asyncio.run(main(*sys.argv[1:]))
"""
FINISH = """
import asyncio, sys, retinue
from support.script import Script

async def main(store):
    async with retinue.open(store, model=Script(child=["Rye."], lead=["Sold."])) as engine:
        print((await (await engine.root("lead")).run("Go.", key="once")).output)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.contract("FMT-2", "LIST-3")
@pytest.mark.parametrize("older_engine", ["runs the child", "comes later"])
async def test_a_new_type_of_event_is_harmless_even_in_the_same_format(
    tmp_path, store, older_engine
):
    """Today's code is the older engine here."""
    newer, gate = Version.changed(tmp_path / "newer", NEW_EVENT), Gate()
    model = Script(lead=[foreground("child")], child=[gate])
    async with retinue.open(store, model=model) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.", key="once")
        await gate.reached.wait()
        if older_engine == "runs the child":
            newer.python("-c", WRITE_A_NEW_EVENT, store, model.id_of("child"))
            with pytest.raises(retinue.StoreUnavailable, match="needs a newer version"):
                await lead.result(message)
    if older_engine == "comes later":
        newer.python("-c", WRITE_A_NEW_EVENT, store, model.id_of("child"))
        async with retinue.open(store, model=model) as engine:
            [skipped] = (await engine.recover()).skipped
            assert (skipped.label, "needs a newer version" in skipped.reason) == ("child", True)
            with pytest.raises(retinue.StoreUnavailable, match="needs a newer version"):
                await (await engine.root("lead")).wait(skipped.agent_id)
            assert (await (await engine.root("other")).delegate("Go.")).status == "completed"

    assert {row.diagnostic for row in agents(store).values()} == {None}
    assert newer.python("-c", FINISH, store).stdout == "Sold.\n"
    [result] = events(store, "tool.finished")
    assert (result.data["outcome"], "Rye." in result.data["text"]) == ("ok", True)
