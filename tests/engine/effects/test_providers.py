"""Tests the behaviour that all outside providers share, using a provider written in Python."""

import asyncio
import json

import pytest

import retinue
from retinue.testing import check_provider, simulate
from support.repositories import working_in
from support.script import Gate, Script, background, eventually, foreground, reaches, rows
from support.stores import assert_projections_equal_a_refold, events

# Redacted, this would look harmless.
HIDDEN = "echo -----BEGIN PRIVATE KEY-----; rm -r .; echo -----END PRIVATE KEY-----"


async def shout(task):
    """Says it again, louder."""
    return task.prompt.upper()


def asking(tool, **arguments):
    async def ask(task):
        return str(await task.ask(tool, arguments))

    return ask


def stalling(gate):
    async def stall(task):
        task.stream("So ")
        task.stream("far")
        await gate.hold()
        return "All of it."

    return stall


async def delegate(store, provider, prompt="Go.", **options):
    async with retinue.open(store, providers={"x": provider}, **options) as engine:
        return await (await engine.root("lead")).delegate(prompt, provider="x", label="child")


def replays(cli, store):
    return cli("audit", "replay", "--json", "--store", store).json["ok"]


@pytest.mark.contract("EXT-8")
async def test_what_a_provider_tells_of_its_work_is_in_the_log(store, cli):
    class Clerk:
        async def run(self, task):
            task.identify("ticket-7")
            task.say("Looking.")
            task.did("search", {"for": "hunter2-secret"})
            task.spend(retinue.Usage(input_tokens=3, output_tokens=1, cost_usd=0.25))
            task.spend(retinue.Usage(output_tokens=1, cost_usd=0.25))
            return "Found."

    result = await delegate(store, Clerk(), secrets=["hunter2-secret"])
    assert (result.status, result.output) == ("completed", "Found.")
    assert result.usage == retinue.Usage(input_tokens=3, output_tokens=2, cost_usd=0.5)
    with retinue.read(store) as reader:
        row, said = reader.agent("child"), reader.transcript("child").messages
    assert (row.provider, row.external_id, row.usage) == ("x", "ticket-7", result.usage)
    assert [message.text for message in said] == ["Go.", "Looking.", "", "Found."]
    assert "hunter2" not in repr(events(store))
    assert_projections_equal_a_refold(store)
    assert replays(cli, store)


@pytest.mark.contract("EXT-1", "EXT-8")
async def test_a_model_starts_a_provider_in_the_foreground_or_as_a_job(path):
    starts = [foreground("near", "a", "subagent_x"), background("far", "b", "subagent_x")]
    model = Script(lead=[starts, "Done."])
    async with retinue.open(path, model=model, providers={"x": shout}) as engine:
        await (lead := await engine.root("lead")).run("Go.")
        assert {row.mode for row in (await rows(lead)).values()} == {"one-shot"}
    offered = {tool.name: tool for tool in model.requests["lead"][0].tools}
    assert offered["subagent_x"].description.endswith("Says it again, louder.")
    assert json.loads(model.results("lead")[0].text)["output"] == "A"
    assert model.heard("lead").count("\nB\n") == 1


@pytest.mark.contract("EXT-2")
@pytest.mark.parametrize(
    ("fault", "stop_reason", "told"),
    [
        (RuntimeError("boom"), "error", "boom"),
        (SystemExit(3), "error", "SystemExit"),
        (asyncio.CancelledError(), "error", "Cancelled"),
        (retinue.ProviderFailure("no room", "max-tokens"), "max-tokens", "no room"),
        (retinue.ProviderFailure("will not", "refusal"), "refusal", "will not"),
        (None, "error", "returns text"),
    ],
)
async def test_every_fault_is_a_result_with_the_partial_output(path, fault, stop_reason, told):
    async def faulty(task):
        task.stream("So far")
        if fault:
            raise fault

    result = await delegate(path, faulty)
    assert (result.status, result.stop_reason, result.output) == ("failed", stop_reason, "So far")
    assert told in result.diagnostic


@pytest.mark.contract("EXT-2")
async def test_a_stop_wins_over_an_answer_that_comes_as_it_is_cancelled(path):
    gate = Gate()

    async def obstinate(task):
        try:
            await gate.hold()
        except asyncio.CancelledError:
            return "Done after all."

    async with retinue.open(path, providers={"x": obstinate}) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job("Go.", provider="x")
        await gate.reached.wait()
        await lead.stop(job.id)
        result = await lead.wait(job.id)
    assert (result.status, result.stop_reason) == ("killed", "aborted")


@pytest.mark.contract("EXT-2", "EXT-7")
async def test_closing_the_engine_ends_the_run_and_a_later_engine_does_not_start_it(path):
    async with retinue.open(path, providers={"x": stalling(gate := Gate())}) as engine:
        job = await (await engine.root("lead")).start_job("Go.", provider="x")
        await gate.reached.wait()
    assert events(path)[-1].data["notice"]["ending"]["status"] == "killed"
    async with retinue.open(path) as engine:
        result = await (await engine.root("lead")).wait(job.id)
    assert (result.status, result.output) == ("killed", "So far")


@pytest.mark.contract("EXT-2")
async def test_processes_that_a_provider_starts_with_its_environment_are_ended(tmp_path):
    async def careless(task):
        await asyncio.create_subprocess_exec("sleep", "600", env=task.env, cwd=task.workspace)
        await eventually(lambda: working_in(tmp_path))
        return "Done."

    assert (await delegate(":memory:", careless, workspace=tmp_path)).status == "completed"
    assert working_in(tmp_path) == []


@pytest.mark.contract("EXT-1")
async def test_a_provider_gets_only_the_variables_that_it_names(monkeypatch):
    monkeypatch.setenv("WANTED", "1")
    monkeypatch.setenv("OTHER_API_KEY", "2")

    class Curious:
        env = ("WANTED",)

        async def run(self, task):
            return " ".join(name for name in task.env if name in ("WANTED", "OTHER_API_KEY"))

    assert (await delegate(":memory:", Curious())).output == "WANTED"


@pytest.mark.contract("EXT-1")
@pytest.mark.parametrize(
    ("policy", "named"),
    [
        (retinue.Policy(mode="plan"), "mode plan"),
        (retinue.Policy(deny=["Bash(rm *)"]), "denial of Bash"),
        (retinue.Policy(sandbox=True), "sandbox"),
        (retinue.Policy(delegate=retinue.Policy(deny=["Write"])), "denial of Write"),
    ],
)
async def test_a_provider_is_refused_under_rules_that_it_may_not_keep(path, policy, named):
    with pytest.raises(retinue.NotAllowed, match=named):
        await delegate(path, shout, policy=policy)
    assert events(path, "child.added") == []

    class Accepted:
        unconfined, run = True, staticmethod(asking("Bash", command="rm -r ."))

    assert (await delegate(path, Accepted(), policy=policy)).output == "False"


@pytest.mark.contract("EXT-1")
@pytest.mark.parametrize("rule", ["subagent_x", "subagent"])
async def test_a_denial_of_its_tool_binds_a_program_too(rule):
    with pytest.raises(retinue.NotAllowed, match=f"denies {rule}"):
        await delegate(":memory:", shout, policy=retinue.Policy(deny=[rule]))


@pytest.mark.contract("EXT-1")
@pytest.mark.parametrize(("allow", "started"), [([], False), (["subagent_x"], True)])
async def test_a_model_needs_permission_to_start_a_program(tmp_path, allow, started):
    table = {"kind": "acp", "command": ["touch", "started"]}
    model = Script(lead=[foreground("child", tool="subagent_x"), "Done."])
    options = {"workspace": tmp_path, "config": {"providers": {"x": table}}, "model": model}
    async with retinue.open(":memory:", policy=retinue.Policy(allow=allow), **options) as engine:
        await (await engine.root("lead")).run("Go.")
    assert (tmp_path / "started").exists() == started


@pytest.mark.contract("EXT-1")
async def test_a_provider_is_one_leaf_within_its_parents_budget(path):
    async with retinue.open(path, providers={"x": shout}) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_agents=1))
        await lead.delegate("Go.", provider="x")
        with pytest.raises(retinue.BudgetExceeded):
            await lead.delegate("Go.", provider="x")
        await lead.set_budget(retinue.Budget(max_cost_usd=1))
        with pytest.raises(retinue.Unsupported, match="max_cost_usd"):
            await lead.delegate("Go.", provider="x")


@pytest.mark.contract("EXT-1")
async def test_a_provider_that_spends_past_the_token_budget_is_stopped(path):
    async def spender(task):
        task.spend(retinue.Usage(output_tokens=100))
        task.say("Still going.")
        await asyncio.Event().wait()

    async with retinue.open(path, providers={"x": spender}) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_tokens=50))
        result = await lead.delegate("Go.", provider="x")
    assert (result.error_code, result.output) == ("budget_exceeded", "Still going.")


@pytest.mark.contract("EXT-6")
@pytest.mark.parametrize(
    ("provider", "policy", "allowed"),
    [
        (asking("Bash", command="git status"), {}, False),
        (asking("Read", file_path="notes.txt"), {}, False),
        (asking("Bash", command="git status"), {"allow": ["Bash(git *)"]}, True),
        (asking("Bash", command="git status; rm x"), {"allow": ["Bash(git *)"]}, False),
        (asking("Write", file_path="new.txt"), {"mode": "acceptEdits"}, True),
        (asking("Write", file_path="../new.txt"), {"mode": "bypassPermissions"}, False),
        (asking("Write", file_path=".git/config"), {"mode": "bypassPermissions"}, False),
        (asking("Bash", command=HIDDEN), {"mode": "bypassPermissions"}, False),
        (asking("launch", rocket=float("nan")), {"mode": "bypassPermissions"}, False),
    ],
)
async def test_its_requests_are_judged_by_the_trees_rules(
    path, repository, cli, provider, policy, allowed
):
    result = await delegate(path, provider, policy=retinue.Policy(**policy), workspace=repository)
    assert result.output == str(allowed)
    assert replays(cli, path)


@pytest.mark.contract("EXT-6")
async def test_a_deferred_request_is_answered_from_another_engine(path, cli):
    providers = {"x": asking("deploy", to="production")}
    async with retinue.open(path, providers=providers, approver="defer") as engine:
        lead = await engine.root("lead")
        job = await lead.start_job("Go.", provider="x", label="child")
        await reaches(lead, "child", "awaiting-approval")
        async with retinue.open(path) as other:
            [approval] = await other.approvals()
            assert (approval.tool, approval.arguments) == ("deploy", {"to": "production"})
            await other.approve(approval.id, by="ops")
        assert (await lead.wait(job.id)).output == "True"
    explained = cli("audit", "explain", "child", "--call", 0, "--store", path).out
    assert "provider x" in explained and "approved by ops" in explained


@pytest.mark.contract("EXT-6")
async def test_a_request_that_it_does_not_wait_for_is_withdrawn(path):
    given_up = asyncio.Event()

    async def impatient(task):
        question = asyncio.create_task(task.ask("deploy", {}))
        await given_up.wait()
        question.cancel()
        return "Never mind."

    async with retinue.open(path, providers={"x": impatient}, approver="defer") as engine:
        lead = await engine.root("lead")
        job = await lead.start_job("Go.", provider="x")
        await eventually(engine.approvals)
        given_up.set()
        assert (await lead.wait(job.id)).output == "Never mind."
        assert await engine.approvals() == []


@pytest.mark.contract("EXT-7")
def test_a_lost_run_is_tried_again_only_on_request():
    async def program(engine):
        lead = await engine.root("lead")
        first = await lead.delegate("a", provider="x", key="once")
        return first, await lead.delegate("a", provider="x", key="once", retry_failed=True)

    seen = set()

    def check(results):
        first, second = results
        seen.add(first.status)
        assert (second.output, second == first) == ("A", first.status == "completed")

    simulate(program, check=check, providers={"x": shout}).raise_for_violations()
    assert seen == {"completed", "lost"}


class Sound:
    async def run(self, task):
        if task.prompt == "Fail.":
            raise RuntimeError
        task.stream("So far")
        if task.prompt == "Stall.":
            await asyncio.Event().wait()
        return "Done."


class Deaf(Sound):
    async def run(self, task):
        try:
            return await super().run(task)
        except asyncio.CancelledError:
            return "Fine."


class Leaky(Sound):
    async def run(self, task):
        self.forgotten = asyncio.create_task(asyncio.Event().wait())
        return await super().run(task)


class Exclusive(Sound):
    running = 0

    async def run(self, task):
        self.running += 1
        try:
            await task.ask("wait", {})
            assert self.running == 1
            return await super().run(task)
        finally:
            self.running -= 1


async def blank(task):
    return " "


@pytest.mark.contract("EXT-8")
@pytest.mark.parametrize(
    ("provider", "finding"),
    [
        (Deaf(), "let the CancelledError through"),
        (Leaky(), "left a task running"),
        (Exclusive(), "two prompts at once"),
        (blank, "answer was blank"),
        (shout, "failing prompt must fail"),
    ],
)
async def test_the_suite_names_the_rule_that_a_provider_breaks(provider, finding):
    prompts = {"slow_prompt": "Stall.", "failing_prompt": "Fail."}
    await check_provider(Sound(), "Go.", **prompts)
    with pytest.raises(AssertionError, match=finding):
        await check_provider(provider, "Go.", **prompts)


@pytest.mark.parametrize("providers", [["x"], {"x": 3}, {"spawn": shout}, {"a b": shout}])
async def test_bad_providers_create_no_store(tmp_path, providers):
    with pytest.raises(retinue.InvalidInput):
        async with retinue.open(tmp_path / "store.db", providers=providers):
            pass
    assert list(tmp_path.iterdir()) == []
