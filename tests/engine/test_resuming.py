"""Tests resuming on a real engine: what the model is sent, and that nothing is done twice."""

import asyncio
from pathlib import Path

import pytest
from pydantic import BaseModel

import retinue
from retinue.testing import ModelFailure, Reply, ScriptedModel, call, simulate
from support.script import Gate, Script, background, check_pairs
from support.stores import assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("SVC-6")


class Receipt(BaseModel):
    sent: bool


class Mailer(ScriptedModel):
    """A model that sends one email and then answers. While it is `down`, it fails after that."""

    def __init__(self):
        super().__init__(self._answer)
        self.down, self.sent, self.requests = True, [], []

    def email(self, to: str) -> str:
        """Sends an email."""
        self.sent.append(to)
        return "Sent."

    def _answer(self, request):
        check_pairs(request.messages)
        self.requests.append(request)
        if request.messages[-1].role == "user":
            return call("email", to=request.messages[-1].text)
        if self.down:
            raise ModelFailure("permanent", "down")
        typed = any(tool.name == "structured_output" for tool in request.tools)
        return call("structured_output", sent=True) if typed else "Done."


def assert_audits_pass(store):
    with retinue.read(store) as reader:
        assert (reader.verify().problems, reader.replay().divergence) == ((), None)
        assert all(reader.request(row.id).ok for row in reader.agents() if row.usage.total_tokens)
    assert_projections_equal_a_refold(store)


async def test_a_root_goes_on_in_a_later_engine_with_the_very_request_that_failed(store):
    model = Mailer()
    async with retinue.open(store, model=model, tools=[model.email]) as engine:
        failed = await (await engine.root("lead")).run("ada", key="k", output_type=Receipt)
    model.down = False
    async with retinue.open(store, model=model, tools=[model.email]) as engine:
        lead = await engine.find("lead")
        resumed = await lead.resume(key="k", output_type=Receipt)
        assert await lead.resume(key="k", output_type=Receipt) == resumed
        assert await lead.run("ada", key="k", output_type=Receipt) == failed
    assert (failed.status, resumed.structured, model.sent) == (
        "failed",
        Receipt(sent=True),
        ["ada"],
    )
    assert model.requests[1].messages == model.requests[2].messages
    assert len(model.requests) == 3
    assert_audits_pass(store)


@pytest.mark.parametrize(("retry_failed", "emails"), [("resume", 1), (True, 2)])
async def test_a_batch_is_resumed_or_started_again(path, retry_failed, emails):
    model, prompts = Mailer(), {name: name for name in "abc"}
    async with retinue.open(path, model=model, tools=[model.email]) as engine:
        lead = await engine.root("lead")

        async def batch(**options):
            items = lead.delegate_many(prompts, output_type=Receipt, **options)
            return {key: result.structured async for key, result in items}

        assert await batch() == dict.fromkeys("abc")
        model.down = False
        done = dict.fromkeys("abc", Receipt(sent=True))
        assert await batch(retry_failed=retry_failed) == await batch() == done
    assert sorted(model.sent) == sorted("abc" * emails)
    assert_audits_pass(path)


@pytest.mark.parametrize("start", ["start_job", "spawn"])
async def test_a_child_can_fail_and_be_resumed_again_and_again(path, start):
    model = Mailer()
    async with retinue.open(path, model=model, tools=[model.email]) as engine:
        lead = await engine.root("lead")
        await lead.wait((child := await getattr(lead, start)("ada", output_type=Receipt)).id)
        assert (await lead.resume(child.id)).status == "failed"
        model.down = False
        assert (await lead.resume(child.id)).structured == Receipt(sent=True)
        with pytest.raises(retinue.NotFound):
            await (await engine.root("other")).resume(child.id)
    assert model.sent == ["ada"]
    assert [event.data["status"] for event in events(path, "run.ended")] == [
        "failed",
        "failed",
        "completed",
    ]
    assert_audits_pass(path)


@pytest.mark.parametrize("how", ["stop", "interrupt"])
async def test_a_call_that_was_cut_short_is_not_made_again(path, how):
    began = asyncio.Event()

    async def pay() -> str:
        """Pays."""
        assert not began.is_set()
        began.set()
        await asyncio.Event().wait()

    model = Script(lead=[call("pay"), "Done."])
    async with retinue.open(path, model=model, tools=[pay]) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Pay.")
        await began.wait()
        await getattr(lead, how)()
        assert (await lead.result(message)).status != "completed"
        assert (await lead.resume()).output == "Done."
    assert "unknown" in model.results("lead")[0].text
    assert_audits_pass(path)


async def test_a_new_attempt_hears_what_became_of_the_earlier_attempts_children(path):
    gate, down = Gate(), [ModelFailure("permanent", "down")]

    async def fail_once(request):
        await gate.reached.wait()
        return Reply("Done.", failure=down.pop() if down else None)

    model = Script(
        boss=[lambda r: background("helper") if down else "Done.", fail_once], helper=[gate]
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        failed = await lead.delegate("Go.", label="boss")
        assert (await lead.resume(failed.agent_id)).status == "completed"
    assert 'label="helper" status="killed"' in model.heard("boss")
    assert_audits_pass(path)


async def test_a_new_attempt_works_in_the_worktree_that_the_failed_one_kept(path, repository):
    down = [ModelFailure("permanent", "down")]

    def respond(request):
        if request.messages[-1].role == "user":
            return call("Write", file_path="draft.txt", content="half done")
        if request.messages[-1].parts[0].name == "Read":
            return request.messages[-1].text
        return Reply(call("Read", file_path="draft.txt"), failure=down.pop() if down else None)

    options = {"workspace": repository, "policy": retinue.Policy(mode="acceptEdits")}
    async with retinue.open(
        path, model=ScriptedModel(respond), tools=["Read", "Write"], **options
    ) as engine:
        lead = await engine.root("lead")
        failed = await lead.delegate("Draft.", isolation="worktree")
        resumed = await lead.resume(failed.agent_id)
    assert ("half done" in resumed.output, resumed.worktrees) == (True, failed.worktrees)
    assert Path(resumed.worktrees[0].path, "draft.txt").exists()
    assert_audits_pass(path)


@pytest.mark.parametrize("start", ["start_job", "spawn"])
async def test_steps_count_on_and_an_accepted_result_is_kept(path, start):
    helper, steps = Gate(), []

    async def respond(request):
        if request.label == "helper":
            return helper(request)
        steps.append((request.step, request.attempt))
        if request.step == 2 and request.attempt == 1:
            raise ModelFailure("permanent", "down")
        if request.step == 1:
            helper.open()
            return call("structured_output", sent=True)
        return "I have given my result." if request.step else background("helper")

    async with retinue.open(path, model=ScriptedModel(respond)) as engine:
        lead = await engine.root("lead")
        child = await getattr(lead, start)("Go.", label="ada", output_type=Receipt)
        assert (await lead.wait(child.id)).status == "failed"
        resumed = await lead.resume(child.id)
    assert (resumed.structured, steps) == (Receipt(sent=True), [(0, 1), (1, 1), (2, 1), (2, 2)])
    with retinue.read(path) as reader:
        assert reader.agent("ada").id == resumed.agent_id
    assert_audits_pass(path)


async def test_a_resume_that_fails_before_its_turn_can_be_resumed(path, repository):
    model = Script(
        ada=[
            call("Write", file_path="draft", content="half"),
            Reply(failure=ModelFailure("permanent", "down")),
        ]
    )
    options = {"tools": ["Write"], "policy": retinue.Policy(mode="acceptEdits")}
    async with retinue.open(path, model=model, workspace=repository, **options) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="ada", isolation="worktree")
        folder = Path((await lead.wait(child.id)).worktrees[0].path)
        away = folder.rename(folder.with_name("away"))
        assert (await lead.resume(child.id)).error_code == "worktree_failed"
        away.rename(folder)
        model.steps["ada"][1] = "Done."
        assert (await lead.resume(child.id)).output == "Done."
    assert len(events(path, "turn.started")) == 2
    assert_audits_pass(path)


async def test_an_outside_provider_is_never_resumed():
    async def outside(task):
        raise retinue.ProviderFailure("down")

    async with retinue.open(":memory:", providers={"outside": outside}) as engine:
        lead = await engine.root("lead")
        with pytest.raises(retinue.Unsupported, match="has no resuming"):
            await lead.delegate("Go.", provider="outside", key="k", retry_failed="resume")
        with pytest.raises(retinue.Unsupported, match="an outside provider ran"):
            await lead.resume((await lead.delegate("Go.", provider="outside")).agent_id)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["root", "resume", "retry_failed"])
def test_a_crash_at_any_point_of_a_resumed_run_breaks_no_guarantee(how):
    sent = []

    @retinue.tool(effect="write")
    def email() -> str:
        """Sends an email."""
        sent.append(1)
        return "Sent."

    def respond(request):
        if not any(message.role == "tool" for message in request.messages):
            return call("email")
        return "Done." if request.messages[-1].role == "user" else Reply("And so", "length")

    async def program(engine):
        lead = await engine.root("lead")
        if how == "root":
            await lead.run("Go.", key="k")
            return await lead.resume(key="again")
        failed = await lead.delegate("Go.", key="k")
        if how == "resume":
            return await lead.resume(failed.agent_id, key="again")
        return await lead.delegate("Go.", key="k", retry_failed="resume")

    def check(result):
        assert (result.output, len(sent) <= 1) == ("Done.", True)

    model = ScriptedModel(respond)
    report = simulate(program, model=model, tools=[email], setup=sent.clear, check=check)
    report.raise_for_violations()
    assert report.crash_points > 10
