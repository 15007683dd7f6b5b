"""Tests `retinue diff`. Most tests call the command's function in this process."""

import json
import re
from dataclasses import replace
from itertools import count

import pytest
from rich.cells import cell_len

import retinue
from retinue.cli.diff import diff
from retinue.domain.values.messages import Opaque
from retinue.domain.values.model_calls import ModelFailure
from retinue.scenarios import format
from retinue.testing import Reply, ScriptedModel, call
from support import logs
from support.script import Gate, Script, background, foreground, on_child, play

pytestmark = pytest.mark.contract("BRN-6")

CENT = retinue.Usage(input_tokens=90, output_tokens=10, cost_usd=0.01)


@pytest.fixture
def compare(capsys):
    """A function that runs the command, and returns its JSON or, with `text`, what it prints."""

    def run(store, root, other_root=None, other_store=None, text=False):
        capsys.readouterr()
        diff(root, other_root, other_store and str(other_store), str(store), not text)
        printed = capsys.readouterr().out
        return printed if text else json.loads(printed)

    return run


def changes(found):
    """Returns the change and the aspect of each agent that differs, by its place."""
    assert found["same"] == all(each["first_difference"] is None for each in found["agents"])
    return {
        each["place"]: (each["change"], each["first_difference"]["what"])
        for each in found["agents"]
        if each["change"] != "same"
    }


async def run(store, name, model, prompts=("Go.",), instructions=None, **options):
    async with retinue.open(store, model=model, **options) as engine:
        root = await engine.root(name, instructions=instructions)
        for prompt in prompts:
            await root.run(prompt)


def survey(parts, leaves):
    """A model for a tree of two levels. A leaf answers with its instructions, if it has any."""

    def respond(request):
        if request.label.startswith("leaf"):
            return Reply(request.instructions or "Nothing found.", usage=CENT)
        if request.step:
            outputs = [json.loads(part.text)["output"] for part in request.messages[-1].parts]
            return Reply(" ".join(dict.fromkeys(outputs)), usage=CENT)
        if request.label.startswith("part"):
            labels = [f"leaf {request.label[5:]}.{n}" for n in range(leaves)]
        else:
            labels = [f"part {n}" for n in range(parts)]
        return Reply([foreground(label) for label in labels], usage=CENT)

    return ScriptedModel(respond, priced=True)


async def branch_of_survey(source, into, parts, leaves, instructions):
    await run(source, "lead", model := survey(parts, leaves))
    change = retinue.Change(agent="leaf 1.1", instructions=instructions)
    await retinue.branch(source, "lead", into=into, change=change, model=model)


async def test_a_branch_differs_only_in_the_changed_leaf_and_its_ancestors(
    store, tmp_path, compare
):
    await branch_of_survey(store, branch := tmp_path / "branch.db", 2, 2, "A leak.")
    found = compare(store, "lead", other_store=branch)
    assert changes(found) == {
        "root": ("changed", "tool_result"),
        "root/part 1": ("changed", "tool_result"),
        "root/part 1/leaf 1.1": ("changed", "instructions"),
    }
    leaf = found["agents"][-1]
    assert leaf["first_difference"] == {
        "step": 0,
        "what": "instructions",
        "tool": None,
        "before": "",
        "after": "A leak.",
    }
    assert (leaf["before"]["output"], leaf["after"]["output"]) == ("Nothing found.", "A leak.")
    assert all(each["before"]["usage"] == each["after"]["usage"] for each in found["agents"])
    assert compare(store, "lead", other_store=branch, text=True).endswith(
        "Agents  3 changed, 4 the same\n"
        "Cost    $0.1000 (1,000 tokens) in both\n"
        "        After is a branch, which newly paid $0.0300 (300 tokens) of that.\n"
    )


class Vendor(Script):
    """A script whose responses have ids, signatures and usage that no other response has."""

    serial = count()

    async def respond(self, request, on_text):
        response, n = await super().respond(request, on_text), next(self.serial)
        parts = [
            part.model_copy(update={"id": f"toolu_{n}_{at}"}) if part.type == "tool_call" else part
            for at, part in enumerate(response.parts)
        ]
        signed = Opaque(provider="vendor", data={"signature": n})
        return replace(response, parts=(signed, *parts), usage=retinue.Usage(n, cost_usd=n / 100))


async def test_ids_retries_and_usage_are_not_differences(path, compare):
    def answer(request):
        child = re.search("[0-9a-f]{20}", request.messages[2].text)[0]
        return f"{child} ({child[:8]}) has answered {request.agent_id}."

    def flaky(request):
        return "done" if request.attempt > 1 else Reply(failure=ModelFailure("passing", "x", 0))

    for name, child in (("one", "done"), ("two", flaky)):
        steps = [background("child"), on_child("wait_agent"), answer]
        await run(path, name, Vendor(**{name: steps}, child=[child]))
    assert changes(compare(path, "one", "two")) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("a b c", "a x b c", "=a +x +x/deep =b =c"),
        ("a x b", "b a", "=b =a -x -x/deep"),
        ("w:1 w:2", "w:2 w:1", "~w ~w#2"),
        ("w:1 w:2 w:3", "w:1 w:3", "=w -w#2 =w#3"),
        ("w:1 w:2", "w:0 w:1 w:2", "+w =w#2 =w#3"),
    ],
)
async def test_siblings_are_paired_by_label_and_order(path, compare, before, after, expected):
    for name, children in (("one", before), ("two", after)):
        calls = [foreground(*child.split(":")) for child in children.split()]
        await run(path, name, Script(**{name: [calls, "done"]}, x=[foreground("deep"), "done"]))
    marks = {"same": "=", "changed": "~", "added": "+", "removed": "-"}
    _, *agents = compare(path, "one", "two")["agents"]
    assert [marks[a["change"]] + a["place"][5:] for a in agents] == expected.split()


@retinue.tool(effect="read")
async def look() -> str:
    """Looks."""
    return "seen"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "step", "what", "after"),
    [
        ({"model": ScriptedModel(lambda _: "done", name="other")}, 0, "model", "other"),
        ({"model_settings": {"temperature": 0.5}}, 0, "settings", '{"temperature": 0.5}'),
        ({"instructions": "Be brief."}, 0, "instructions", "Be brief."),
        ({"tools": [look]}, 0, "tools", "Looks."),
        ({"prompts": ["Go.", "Stop."]}, 1, "message", "Stop."),
        ({"prompts": ["Go.", "Again.", "More."]}, 2, "message", "More."),
        ({"model": Script(two=["done", call("look")])}, 1, "response", "→ look {}"),
        ({"model": Script(two=[Reply("done", "length")])}, 0, "status", "failed (max_tokens)"),
    ],
)
async def test_the_first_difference_is_named(path, compare, options, step, what, after):
    usual = {"model": Script(), "prompts": ["Go.", "Again."]}
    await run(path, "one", **usual)
    await run(path, "two", **usual | options, limits=retinue.Limits(steps_per_turn=2))
    found = compare(path, "one", "two")["agents"][0]["first_difference"]
    assert (found["step"], found["what"]) == (step, what)
    assert found["after"].startswith(after)


@pytest.mark.slow
async def test_a_fork_differs_only_if_the_part_that_it_inherited_differs(path, compare):
    for name, prompts in {"one": "AB", "two": "AC", "three": "DB"}.items():
        steps = ["noted", foreground("fork", tool="subagent_fork"), "done"]
        await run(path, name, Script(**{name: steps}), prompts)
    assert changes(compare(path, "one", "two")) == {"root": ("changed", "message")}
    found = compare(path, "one", "three")["agents"][1]["first_difference"]
    assert (found["what"], found["before"], found["after"]) == ("history", "A", "D")


@pytest.mark.slow
async def test_an_unfinished_tree_differs_until_it_is_recovered(path, compare):
    await run(path, "one", Script())
    async with retinue.open(path, model=Script(two=[gate := Gate()])) as engine:
        submitted = await (await engine.root("two")).submit("Go.")
        await gate.reached.wait()
    found = compare(path, "one", "two")
    assert changes(found) == {"root": ("changed", "status")}
    assert found["agents"][0]["after"]["status"] == "unfinished"
    async with retinue.open(path, model=Script()) as engine:
        await engine.recover()
        await (await engine.root("two")).result(submitted)
    assert compare(path, "one", "two")["same"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["budget-agents", "fork", "long-conversation", "outside-asks", "resume-failed", "worktrees"],
)
async def test_two_runs_of_a_scenario_are_the_same(path, compare, name):
    [file] = (each for each in format.library() if each.stem == name)
    for root in ("one", "two"):
        await play(format.load(file), path, name=root)
    assert changes(compare(path, "one", "two")) == {}


@pytest.mark.slow
async def test_a_reused_outside_agent_is_the_same_without_its_progress(path, tmp_path, compare):
    [file] = (each for each in format.library() if each.stem == "outside-asks")
    await play(format.load(file), path)
    await retinue.branch(path, "root", into=tmp_path / "branch.db")
    assert changes(compare(path, "root", other_store=tmp_path / "branch.db")) == {}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["claude-code/background", "codex/v1-fork", "dsh/fork"])
def test_imported_trees_are_compared_without_their_own_ids_and_times(path, tmp_path, compare, case):
    logs.imported(path, logs.SAMPLES / case)
    swaps = {name: name[:-4] + "0000" for name in logs.expected(case)}
    swaps |= {"toolu_": "toolu_9", "duration_ms>1": "duration_ms>2", "Tesla": "Noether"}
    swaps |= {"msg_": "msg_9", "resp_": "resp_9"}
    # Records, turns and DeepSeek Harness's responses have UUIDs. Their first digits may be a time.
    uuid = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

    def swapped(text):
        def other(found):
            return swaps.get(found[0]) or found[0][:-4] + f"{int(found[0][-4:], 16) ^ 0xFFFF:04x}"

        return re.sub("|".join([*swaps, uuid]), other, text)

    for file in (logs.SAMPLES / case).rglob("*.json*"):
        copy = tmp_path / "logs" / swapped(str(file.relative_to(logs.SAMPLES / case)))
        copy.parent.mkdir(parents=True, exist_ok=True)
        logs.write_lines(copy, [swapped(line.decode()).encode() for line in logs.lines_of(file)])
    logs.imported(path, tmp_path / "logs")
    with retinue.read(path) as reader:
        roots = [row.id for row in reader.agents() if row.parent_id is None]
    found = compare(path, *roots)
    assert (len(roots), len(found["agents"]), changes(found)) == (2, 2, {})


@pytest.mark.slow
async def test_the_command_folds_a_large_tree_and_prints_text_as_text(cli):
    source, branch = cli.folder / "source.db", cli.folder / "branch.db"
    await branch_of_survey(source, branch, 5, 5, "[red]Leak\x1b[2J\n" + "漢" * 200)
    with retinue.read(source) as reader:
        reader.export_tree("lead", cli.folder / "lead.jsonl")
    shown = cli("diff", "lead", "--store", "lead.jsonl", "--other-store", branch).out
    assert shown.split("\n\n")[0].splitlines() == [
        "~ lead",
        "= ├─ part 0 (with 5 descendants), the same",
        "~ ├─ part 1",
        "= │  ├─ leaf 1.0",
        "~ │  ├─ leaf 1.1",
        "= │  └─ leaf 1.2 and 2 more, the same",
        "= └─ part 2 and 2 more (with 15 descendants), the same",
    ]
    assert "[red]Leak\\x1b[2J\\n漢" in shown
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert "--other-store" in cli("diff", "lead", "--store", source, status=2).err
    missing = cli("diff", "lead", "nobody", "--store", source, "--other-store", branch, status=2)
    assert "branch.db, no agent has the id or label 'nobody'" in missing.err
