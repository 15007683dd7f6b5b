"""Tests model settings, token counts, and the endpoints of a model or a fallback."""

import asyncio
import json

import pytest
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from retinue.adapters.models.hosted import HostedModel
from retinue.domain.values.messages import Media, Text
from support.model_requests import ask, assistant, failure_of, prose, user
from support.model_server import MODELS, Failure, Reply


@pytest.mark.contract("MOD-2")
async def test_settings_are_sent_and_win_over_the_effort(server, connect):
    settings = {"max_tokens": 77, "thinking": "low", "max_retries": 3}
    server.respond = lambda seen: Failure(500)
    await failure_of(connect("openai:gpt-5.6"), effort="high", settings=settings)
    [seen] = server.requests
    assert (seen.body["max_output_tokens"], seen.body["reasoning"]["effort"]) == (77, "low")


@pytest.mark.contract("MOD-2")
async def test_only_an_unknown_setting_is_warned_of_and_only_once(connect, caplog):
    model = connect(MODELS["chat"])
    known = {"temperature": 0, "anthropic_betas": ["b"], "google_labels": {}, "timeout": 9}
    for _ in range(2):
        await ask(model, settings=known | {"temprature": 0, "openai_nothing": 1})
    assert [record.args for record in caplog.records] == [("temprature",), ("openai_nothing",)]


@pytest.mark.contract("MOD-2")
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": "0.5"},
        {"max_tokens": True},
        {"stop_sequences": "END"},
        {"cache": "for ever"},
        {"timeout": "long"},
        {"anthropic_thinking": "yes"},
        {"openai_store": "no"},
    ],
)
async def test_a_setting_of_the_wrong_type_fails_before_any_request(server, connect, settings):
    failure = await failure_of(connect(MODELS["chat"]), settings=settings)
    assert (failure.kind, server.requests) == ("permanent", [])
    assert f"setting {next(iter(settings))} is invalid" in str(failure)


@pytest.mark.contract("MOD-8")
@pytest.mark.parametrize("reported", [None, 0])
async def test_missing_usage_is_estimated_and_priced(server, model, reported):
    server.respond = lambda seen: Reply(prose(100), input_tokens=reported, output_tokens=0)
    usage = (await ask(model, user(prose(1000)))).usage
    assert (usage.input_tokens, usage.output_tokens) == pytest.approx((1000, 100), rel=0.05)
    assert usage.estimated_calls == 1
    assert usage.cost_usd > 0.002


@pytest.mark.contract("MOD-2")
async def test_a_response_names_its_endpoint_and_the_reported_model(server, connect):
    server.respond = lambda seen: Reply("hi", model="qwen3-32b")
    response = await ask(connect("openai-chat:qwen3"))
    assert (response.endpoint, response.model) == ("openai-chat:qwen3", "openai-chat:qwen3-32b")
    assert response.usage.estimated_calls == 0


@pytest.mark.contract("MOD-4")
async def test_an_account_is_one_key_on_one_server(connect, monkeypatch):
    def account(name):
        return connect(name).endpoints[0].account

    first = account("openai:gpt-4o")
    assert first == account("openai-chat:qwen3") != account(MODELS["anthropic"])
    monkeypatch.setenv("OPENAI_API_KEY", "another-dummy-key")
    assert first != account("openai:gpt-4o")


@pytest.fixture
async def fallback():
    async with FallbackModel(MODELS["anthropic"], WrapperModel(MODELS["chat"])) as theirs:
        yield HostedModel(WrapperModel(theirs))


@pytest.mark.contract("MOD-8")
async def test_each_member_of_a_fallback_is_an_endpoint_with_its_own_price(server, fallback):
    assert [(each.name, each.priced) for each in fallback.endpoints] == [
        (MODELS["anthropic"], True),
        (MODELS["chat"], True),
    ]
    assert fallback.context_tokens == 128_000
    answer = Reply("hi", input_tokens=1000, output_tokens=100)
    server.respond = lambda seen: answer if seen.protocol == "chat" else Failure(529)
    response = await ask(fallback)
    assert (response.endpoint, response.usage.cost_usd) == (MODELS["chat"], pytest.approx(0.0035))


@pytest.mark.contract("MOD-7")
async def test_each_member_of_a_fallback_gets_only_what_it_can_read(server, fallback):
    server.respond = lambda seen: Reply("hi", reasoning="let me see")
    history = user("hi"), assistant(*(await ask(fallback)).parts), user("on")
    server.respond = lambda seen: "ok" if seen.protocol == "chat" else Failure(529)
    await ask(fallback, *history)
    assert ["let me see" in json.dumps(seen.body) for seen in server.requests[1:]] == [True, False]


@pytest.mark.contract("MOD-3")
@pytest.mark.parametrize("statuses", [(429, 401), (401, 429)])
async def test_a_fallback_is_busy_if_any_member_is(server, fallback, statuses):
    server.respond = lambda seen: Failure(statuses[seen.protocol == "chat"])
    assert (await failure_of(fallback)).kind == "busy"
    assert len(server.requests) == 2


async def test_a_fallback_keeps_its_own_rule_for_trying_the_next_member(server):
    server.respond = lambda seen: Failure(500)
    members = map(infer_model, MODELS.values())
    async with FallbackModel(*members, fallback_on=(KeyError,)) as theirs:
        assert (await failure_of(HostedModel(theirs))).kind == "passing"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "first", [Reply("so far", then="error"), Reply("so far", then="drop"), Reply("so", then="hang")]
)
async def test_the_next_attempt_passes_over_a_member_whose_stream_broke(server, fallback, first):
    server.respond = lambda seen: "ok" if seen.protocol == "chat" else first

    def give_up_on_silence(text):
        if text and first.then == "hang":
            attempt.cancel()

    attempt = asyncio.create_task(ask(fallback, on_text=give_up_on_silence))
    await asyncio.gather(attempt, return_exceptions=True)
    await ask(fallback)
    server.respond = lambda seen: "ok"
    await ask(fallback)
    assert [seen.protocol for seen in server.requests] == ["anthropic", "chat", "anthropic"]


async def test_a_member_that_names_a_wait_goes_last_meanwhile(server, fallback):
    busy = Failure(429, headers={"Retry-After": "600"})
    server.respond = lambda seen: "ok" if seen.protocol == "chat" else busy
    await ask(fallback)
    await ask(fallback, agent="b")
    assert [seen.protocol for seen in server.requests] == ["anthropic", "chat", "chat"]


async def test_a_fallback_does_not_hide_a_members_error(server, fallback):
    server.respond = lambda seen: "ok" if seen.protocol == "chat" else Failure(401, "Bad key")
    assert (await ask(fallback)).adjustments == (
        f"{MODELS['anthropic']} failed, so the next model was asked: HTTP 401: Bad key",
    )
    server.respond = lambda seen: Failure(401, seen.protocol)
    assert str(await failure_of(fallback)) == (
        f"{MODELS['anthropic']}: HTTP 401: anthropic; {MODELS['chat']}: HTTP 401: chat"
    )


async def converse(model, turns):
    history = []
    for turn in turns:
        history.append(turn)
        await ask(model, *history)
        history.append(assistant(Text(text="ok")))


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize("turns", [[20_000], [7000], [3000, 1000, 1000], [20_000, 1000, 1000]])
async def test_a_prompt_that_the_server_cut_is_warned_of_once(server, connect, caplog, turns):
    server.respond = lambda seen: Reply("ok", input_tokens=min(4096, len(str(seen.body)) // 4))
    await converse(connect("openai-chat:qwen3"), [user(prose(tokens)) for tokens in turns])
    [warning] = caplog.messages
    assert "context_tokens" in warning


@pytest.mark.contract("MOD-6")
async def test_a_thrifty_tokenizer_is_not_taken_for_a_cut(server, connect, caplog):
    def respond(seen):
        return Reply("ok", input_tokens=sum(len(item.text.split()) for item in seen.messages))

    server.respond = respond
    image = Media(media_type="image/png", data=b"\x89PNG\r\n" + bytes(100_000))
    turns = [user(prose(3000)), user("-" * 50_000), user("see", image), user(prose(3000))]
    await converse(connect("openai-chat:qwen3"), turns)
    assert not caplog.messages
