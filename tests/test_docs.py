"""Tests that the manual's samples run, and that the manual agrees with the code."""

import asyncio
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import retinue
import retinue.testing
from retinue.adapters.config.loader import load_config
from retinue.domain.events import EVENT_TYPES
from retinue.testing import ScriptedModel, call, check_provider
from support import guard_table
from support.docs import PROJECT, page, samples
from support.model_server import Call, Failure, ModelServer, Reply


def test_the_readmes_program_runs_and_can_be_run_again(cli):
    def respond(seen):
        return (
            f"{seen.messages[-1].text} kg left."
            if seen.step
            else [Call("stock", {"item": "butter"})]
        )

    with ModelServer(respond) as server:
        cli.env |= server.env
        outputs = [
            cli.fork(exec, samples("README.md", "python")[0], {}).wait().out for _ in range(2)
        ]
    assert (outputs, len(server.requests)) == (["2 kg left.\n"] * 2, 2)


def test_the_sample_of_settings_and_limits_runs(cli):
    with ModelServer(lambda seen: "A title.") as server:
        cli.env |= server.env
        ran = cli.fork(exec, samples("docs/guides/models.md", "python")[0], {}).wait()
    assert ran.out == "12 titles\n"
    assert [seen.body["max_tokens"] for seen in server.requests] == [100] * 12


def test_the_samples_of_limits_and_prices_are_valid_configuration(tmp_path):
    def read(sample):
        (tmp_path / "sample.toml").write_text(sample)
        return load_config(tmp_path, tmp_path / "sample.toml")

    limits, prices, local = map(read, samples("docs/guides/models.md", "toml"))
    assert limits.config.model_limits["anthropic:*"].tokens_per_minute == 400_000
    assert prices.config.prices["openai-chat:qwen3"].cache_read == 0.02
    assert local.config.model_limits["openai-chat:*"].concurrency == 2
    assert not (limits.warnings or prices.warnings or local.warnings)


def test_the_api_sample_runs():
    subprocess.run(
        [sys.executable, "-c", samples("docs/reference/api.md", "python")[0]], check=True
    )


def test_the_sample_of_a_loop_of_ones_own_runs(cli):
    ran = cli.fork(exec, samples("docs/guides/mcp.md", "python")[0], {}).wait()
    assert ran.out == "taster completed Rye.\n"


def test_the_sample_of_an_agent_type_runs(cli):
    ran = cli.fork(exec, samples("docs/guides/definitions.md", "python")[0], {}).wait()
    assert ran.out == "Finding(holds=True)\n"


def test_the_sample_of_a_team_runs(cli):
    assert cli.fork(exec, samples("docs/guides/teams.md", "python")[0], {}).wait().out == "Rye.\n"


def test_the_sample_of_waits_runs(cli):
    ran = cli.fork(exec, samples("docs/guides/waits.md", "python")[0], {"__name__": "__main__"})
    assert (ran.wait().out, ran.err) == ("It is all there.\n", "")


def sample_provider(number):
    exec(samples("docs/guides/providers.md", "python")[number], names := {})
    return names


@pytest.mark.contract("EXT-8")
async def test_the_provider_that_wraps_a_pydantic_ai_agent_passes_the_suite(monkeypatch):
    answers = {"Bread.": "Pain.", "Stall.": Reply("Du", then="hang"), "Fail.": Failure(400)}
    with ModelServer(lambda seen: answers[seen.prompt]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        french = sample_provider(0)["french"]
        await check_provider(french, "Bread.", slow_prompt="Stall.", failing_prompt="Fail.")
        async with retinue.open(":memory:", providers={"french": french}) as engine:
            result = await (await engine.root("lead")).delegate("Bread.", provider="french")
    assert (result.output, result.usage.total_tokens) == ("Pain.", 15)


@pytest.mark.contract("EXT-8")
async def test_the_provider_that_wraps_a_graph_passes_the_suite(lacking):
    async def answer(state):
        if (prompt := state["messages"][-1].text) == "Stall.":
            await asyncio.Event().wait()
        return {"messages": ("ai", {"Bread.": "Pain."}[prompt])}

    if not find_spec("langgraph"):
        lacking("LangGraph")
    graph = sample_provider(1)["build"](answer)
    await check_provider(graph, "Bread.", slow_prompt="Stall.", failing_prompt="Fail.")


def test_the_scenario_sample_holds(cli):
    (cli.folder / "sample.yaml").write_text(samples("docs/reference/scenarios.md", "yaml")[0])
    assert cli("scenario", "sample.yaml", "--json").json["ok"]


def test_the_diagrams_are_those_of_the_state_tables():
    assert runpy.run_path(PROJECT / "docs/scripts/diagrams.py")["page"]() == page(
        "docs/internals/states.md"
    )


def test_every_link_between_pages_leads_to_a_file_and_a_heading():
    def headings(file):
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    broken = []
    for file in (*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", file.read_text()):
            target = file.parent / path if path else file
            if not target.exists() or (anchor and anchor not in headings(target)):
                broken.append((file.name, path, anchor))
    assert broken == []


def test_the_internal_pages_name_files_and_functions_that_exist():
    text = "".join(file.read_text() for file in PROJECT.glob("docs/internals/*.md"))
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    places = re.findall(r"`(?:\w+\.)?(\w+)` (?:in|of|from)\s+\[?`([\w/]+\.py)`", text)
    assert len(places) > 15
    assert [path for path in paths if not (PROJECT / path).exists()] == []
    assert [name for name, path in places if not re.search(rf"\b{name}\b", page(path))] == []


def test_each_way_in_which_retinue_is_stricter_than_claude_code_has_its_reason():
    _, stricter = page("docs/guides/claude-code-and-codex.md").split("## Where Retinue is stricter")
    headings = {heading for group in guard_table.groups() for heading in group.stricter}
    assert set(re.findall(r"^### (.*)", stricter, re.MULTILINE)) == headings


def test_the_chart_is_that_of_the_published_table():
    script = runpy.run_path(PROJECT / "docs/scripts/chart.py")
    assert (len(script["rates"]()), script["chart"]()) == (6, page("docs/images/benchmarks.svg"))


def test_the_format_page_lists_every_event_with_its_fields():
    rows = re.findall(
        r"^\| `(\w+\.\w+)` \| (.*?) \|", page("docs/reference/format.md"), re.MULTILINE
    )
    assert {name: re.findall(r"\w+", fields) for name, fields in rows} == {
        name: list(event.model_fields) for name, event in EVENT_TYPES.items()
    }


@pytest.mark.parametrize("module", [retinue, retinue.testing], ids=lambda module: module.__name__)
def test_every_public_name_is_documented(module):
    assert [
        name
        for name in module.__all__
        if not re.search(rf"\b{name}\b", page("docs/reference/api.md"))
    ] == []


def test_the_guarantees_are_those_that_tests_hold():
    tests = "".join(file.read_text() for file in (PROJECT / "tests").rglob("test_*.py"))
    marks = " ".join(re.findall(r"mark\.contract\((.*?)\)", tests))
    assert set(
        re.findall(r"^\| ([A-Z]+-\d+) ", page("docs/reference/guarantees.md"), re.MULTILINE)
    ) == set(re.findall(r"[A-Z]+-\d+", marks))


def test_the_simulation_sample_finds_its_bug_and_passes_once_mended():
    def run(source):
        exec(source, names := {})
        names["test_a_refund_is_paid_at_most_once"]()

    sample = samples("docs/guides/simulation.md", "python")[0]
    with pytest.raises(AssertionError) as found:
        run(sample)
    for line in samples("docs/guides/simulation.md", "text")[0].splitlines():
        assert line.strip() == "..." or line in str(found.value)
    run(sample.replace(", idempotent=True", ""))
    run(sample.replace("ctx.deps.append(amount)", "ctx.deps[:] = [amount]"))


@pytest.mark.slow
async def test_the_recording_sample_passes_and_shows_its_diff(tmp_path, monkeypatch):
    class Shop:
        def reset(self):
            self.payments = {}

        __init__ = reset

    def refund_in(cents):
        @retinue.tool(name="refund", idempotent=True)
        def refund(ctx: retinue.Context, amount: int):
            ctx.deps.payments[ctx.idempotency_key] = amount
            return {"paid": amount * cents, "currency": "EUR"}

        return refund

    def run_with(refund):
        monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(Shop=Shop, refund=refund))
        exec(samples("docs/guides/recordings.md", "python")[0], names := {})
        names["test_the_incident"]()

    monkeypatch.chdir(tmp_path)
    model = ScriptedModel(lambda request: "Paid." if request.step else call("refund", amount=30))
    async with retinue.open("shop.db", model=model, tools=[refund_in(1)], deps=Shop()) as engine:
        await (await engine.root("support")).run("Refund order 17.")
    with retinue.read("shop.db") as store:
        store.export_tree("support", "incident.jsonl")
    run_with(refund_in(1))
    with pytest.raises(AssertionError) as found:
        run_with(refund_in(100))
    assert str(found.value).endswith(samples("docs/guides/recordings.md", "text")[0].strip())
