"""Tests how summaries replace older turns, and how an agent's model is changed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import retinue
from retinue.testing import ModelFailure, Reply, ScriptedModel, call
from support.model_server import MODELS, Call, Failure, ModelServer
from support.script import Script, check_pairs
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.contract("APP-7")


@retinue.tool(effect="read")
async def page(length: int) -> str:
    return "word " * length


def size(request):
    said = sum(len(message.model_dump_json()) for message in request.messages)
    return (said + sum(len(tool.model_dump_json()) for tool in request.tools)) // 4


class Small(ScriptedModel):
    """Reads as many words as its prompt says. It refuses a request past its window."""

    def __init__(self, window=10**9):
        super().__init__(self._answer)
        self.window, self.requests, self.refused = window, [], 0

    def _answer(self, request):
        check_pairs(request.messages)
        self.requests.append(request)
        if size(request) > self.window:
            self.refused += 1
            return Reply(failure=ModelFailure("context-full", "too long"))
        if request.summarising:
            return f"<b>Summary {len(self.requests)}.</b>"
        last = request.messages[-1]
        return "Read." if last.role == "tool" else call("page", length=int(last.text.split()[0]))


def assert_audits_agree(store, requests):
    with retinue.read(store) as reader:
        for sent in requests:
            audited = reader.request(sent.agent_id, sent.step, sent.attempt)
            assert (audited.ok, audited.messages) == (True, sent.messages)
            assert audited.instructions == sent.instructions
        assert reader.verify().problems == ()
        assert reader.replay().divergence is None


async def test_a_known_window_is_never_filled_and_the_originals_stay(store):
    model, limits = Small(3_000), retinue.Limits(context_tokens=2_800)
    for turns in (range(10), range(10, 20)):
        async with retinue.open(store, model=model, tools=[page], limits=limits) as engine:
            lead = await engine.root("lead")
            prompts = [await lead.submit(f"100 words of turn {turn}.") for turn in turns]
            assert [(await lead.result(each)).output for each in prompts] == ["Read."] * 10
    replaced = events(store, "context.replaced")
    assert (model.refused, len(replaced) > 2) == (0, True)
    assert "&lt;b&gt;Summary" in model.requests[-1].messages[0].text
    summarised = [each for each in model.requests if each.summarising]
    assert "turn 0." in summarised[0].messages[0].text
    assert "Summary" in summarised[1].messages[0].text
    spent = [
        each.data["usage"]["output_tokens"] for each in replaced + events(store, "model.responded")
    ]
    assert agents(store)["lead"].usage.output_tokens == sum(spent)
    with retinue.read(store) as reader:
        assert len(reader.transcript("lead").messages) == 4 * 20
    assert_audits_agree(store, model.requests[::5])
    assert_projections_equal_a_refold(store)


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1, 40, 300, 700]), min_size=8, max_size=20))
async def test_a_window_that_is_not_known_is_learnt(lengths):
    model = Small(3_000)
    async with retinue.open(":memory:", model=model, tools=[page]) as engine:
        lead = await engine.root("lead")
        for length in lengths:
            assert (await lead.run(f"{length} words.")).output == "Read."
    assert model.refused <= 4


async def test_one_message_that_cannot_fit_fails_its_run_and_not_the_next(path):
    model = Small(3_000)
    async with retinue.open(path, model=model, tools=[page]) as engine:
        lead = await engine.root("lead")
        await lead.run("10 words.")
        failed = await lead.run("10 " + "long " * 20_000)
        assert (failed.error_code, failed.stop_reason) == ("context_full", "max-tokens")
        assert (await lead.run("10 words.")).output == "Read."
    assert "[cut:" in [each for each in model.requests if each.summarising][-1].messages[0].text
    assert_audits_agree(path, model.requests)


async def test_a_summary_that_is_refused_replaces_nothing_and_the_turn_goes_on(path):
    def respond(request):
        return Reply("No.", finish="refusal") if request.summarising else "word " * 1_000

    limits = retinue.Limits(context_tokens=2_000)
    async with retinue.open(path, model=ScriptedModel(respond), limits=limits) as engine:
        lead = await engine.root("lead")
        assert [(await lead.run("Talk.")).status for _ in range(3)] == ["completed"] * 3
    assert (len(events(path, "model.failed")), events(path, "context.replaced")) == (2, [])
    assert_audits_agree(path, [])


@pytest.mark.parametrize(("text", "finish"), [("No.", "refusal"), (" ", "stop")])
async def test_an_answer_that_gives_no_summary_counts_with_what_it_cost(path, text, finish):
    def respond(request):
        if request.summarising:
            return Reply(text, finish=finish, usage=retinue.Usage(input_tokens=7, cost_usd=0.25))
        return Reply("word " * 1_000, usage=retinue.Usage())

    limits = retinue.Limits(context_tokens=2_000)
    async with retinue.open(path, model=ScriptedModel(respond), limits=limits) as engine:
        lead = await engine.root("lead")
        for _ in range(3):
            await lead.run("Talk.")
    assert agents(path)["lead"].usage == retinue.Usage(input_tokens=14, cost_usd=0.5)
    assert_audits_agree(path, [])


async def test_the_attachment_of_an_open_turn_outlasts_a_summary():
    heavy = retinue.Usage(input_tokens=9_000)
    model = Script(lead=["Hello.", Reply(call("page", length=1), usage=heavy), "Read."])
    limits = retinue.Limits(context_tokens=10_000)
    async with retinue.open(":memory:", model=model, tools=[page], limits=limits) as engine:
        lead = await engine.root("lead")
        await lead.run("Hello.")
        await lead.run(["Read this.", retinue.Attachment(b"%PDF", "application/pdf")])
    summary, prompt, *_ = model.requests["lead"][-1].messages
    assert ("<summary>" in summary.text, prompt.parts[-1].data) == (True, b"%PDF")


def times_heard(model, label, facts):
    """By a summary, or else by the last request."""
    *earlier, last = [each for each in model.requests if each.label == label]
    requests = [each for each in earlier if each.summarising] + [last]
    heard = "".join(message.text for each in requests for message in each.messages)
    return {heard.count(fact) for fact in facts}


async def test_what_one_event_brings_is_summarised_in_instalments(path):
    small, facts = Small(3_000), [f"fact {number}." for number in range(12)]
    small.name, small.context_tokens = "small", 2_800
    talker = ScriptedModel(lambda request: "word " * 300 + request.messages[-1].text)
    async with retinue.open(path, model=talker, tools=[page]) as engine:
        parent, lead = await engine.root("parent"), await engine.root("lead", model=small)
        for fact in facts:
            await parent.run(fact)
            await lead.wait((await lead.start_job(fact, label="job", model=talker)).id)
        forked = await parent.delegate("1 word.", label="fork", provider="fork", model=small)
        assert (forked.output, (await lead.run("1 word.")).output) == ("Read.", "Read.")
    assert times_heard(small, "fork", [f"word {fact}" for fact in facts]) == {1}
    assert (times_heard(small, "lead", facts), small.refused) == ({1}, 0)
    assert_audits_agree(path, small.requests)


async def test_a_smaller_model_takes_over_in_instalments(path):
    large, small = Small(), Small(3_000)
    small.name, small.context_tokens = "small", 2_800
    async with retinue.open(path, model=large, tools=[page]) as engine:
        lead = await engine.root("lead")
        for turn in range(12):
            await lead.run(f"300 words of turn {turn}.")
        await lead.set_model(small)
        assert (await lead.run("1 word.")).output == "Read."
    heard = "".join(each.messages[0].text for each in small.requests if each.summarising)
    assert (small.refused, "[cut:" in heard) == (0, False)
    assert [heard.count(f"turn {turn}.") for turn in range(10)] == [1] * 10
    assert_audits_agree(path, small.requests)


async def test_a_stored_child_is_given_another_model(path):
    other = ScriptedModel(lambda request: "new", name="other")
    async with retinue.open(path, model=Script()) as engine:
        lead, stranger = await engine.root("lead"), await engine.root("stranger")
        child, job = await lead.spawn("Go."), await lead.start_job("Go.")
        await lead.wait(child.id)
        with pytest.raises(retinue.NotFound):
            await stranger.set_model(other, child.id)
        with pytest.raises(retinue.Unsupported, match="one-shot"):
            await lead.set_model(other, job.id)
        await lead.set_model(other, child.id)
        assert (await lead.result(await lead.send_message(child.id, "And?"))).output == "new"
    assert [each.stream for each in events(path, "preset.changed")] == [child.id]


async def test_a_cost_cap_refuses_a_model_with_no_price(path):
    async with retinue.open(path, model=ScriptedModel(str, priced=True)) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_cost_usd=1))
        with pytest.raises(retinue.Unsupported, match="price"):
            await lead.set_model(ScriptedModel(str, name="unpriced"))
    assert events(path, "preset.changed") == []


@pytest.mark.slow
def test_the_command_changes_the_model_of_a_stored_root(cli):
    with ModelServer(lambda seen: seen.protocol) as server:
        cli.env |= server.env
        cli("run", "Hello.", "--root", "lead", "--model", MODELS["chat"])
        assert "provider" in cli("set-model", "lead", "nobody:x", status=2).err
        cli("set-model", "lead", MODELS["anthropic"])
        again = "run", "Again.", "--root", "lead", "--model"
        assert cli(*again, MODELS["chat"]).out == "anthropic\n"
        assert cli(*again, MODELS["responses"]).out == "responses\n"


@pytest.mark.slow
async def test_a_thousand_turns_go_through_a_server_with_a_small_context(path, monkeypatch):
    def respond(seen):
        if len(str(seen.body)) > 16_000:
            return Failure(400, "This model's maximum context length is 4000 tokens.")
        if not seen.tools:
            return "They have been counting."
        asked = seen.messages[-1]
        return [Call("page", {"length": 50})] if asked.text.endswith("0.") else "Counted."

    with ModelServer(respond) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with retinue.open(path, model=MODELS["chat"], tools=[page]) as engine:
            lead = await engine.root("lead")
            for turn in range(1_000):
                assert (await lead.run(f"{'Count. ' * 30}Turn {turn}.")).output == "Counted."
    asked, replaced = events(path, "model.requested"), events(path, "context.replaced")
    assert (len(asked), server.refused) == (len(server.requests), [])
    assert len(events(path, "model.failed")) <= 3 < len(replaced)
    summaries = [at for at, event in enumerate(asked) if event.data["cut"]]
    with retinue.read(path) as reader:
        for at in (at + side for at in (summaries[0], summaries[-1]) for side in (-1, 0, 1)):
            sent = reader.request("lead", asked[at].data["step"], asked[at].data["attempt"])
            received = [item.text for item in server.requests[at].messages]
            assert (sent.ok, [message.text for message in sent.messages]) == (True, received)
