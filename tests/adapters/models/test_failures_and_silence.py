"""Tests how errors are classified, how an overflow is recognised, and what counts as silence."""

import json

import pytest
from pydantic_ai.models import infer_model

import retinue
from retinue import Limits
from retinue.adapters.models.hosted import HostedModel
from retinue.domain.values.messages import Text
from support.model_requests import ask, ask_until_settled, assistant, failure_of, prose, user
from support.model_server import MODELS, Call, Failure, Reply

LOCAL = "openai-chat:qwen3"


def gemini_quota(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "14s"}]
    error = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return Failure(429, body=[{"error": error}])


@pytest.mark.contract("MOD-3")
@pytest.mark.parametrize(
    ("protocol", "answer", "kind"),
    [
        ("chat", Failure(429, "Check your plan.", code="insufficient_quota"), "permanent"),
        ("chat", Failure(429, "Rate limit reached on tokens per day (TPD)."), "permanent"),
        ("chat", gemini_quota("RequestsPerDayPerProject"), "permanent"),
        ("chat", Failure(429, "Budget has been exceeded!"), "permanent"),
        ("chat", Failure(429, "You have reached your weekly usage limit."), "permanent"),
        ("chat", Failure(498, "Try again later.", code="capacity_exceeded"), "busy"),
        ("chat", Failure(400, "No.", code="tool_use_failed"), "passing"),
        ("chat", Failure(400, "max_tokens must be at least 1, got -357."), "context-full"),
        ("chat", Failure(402, "Prompt tokens limit exceeded: 2500 > 2000"), "context-full"),
        ("chat", Failure(200, body={"error": {"code": 429, "message": "Wait."}}), "busy"),
        ("chat", Failure(200, "The maximum context length is 2000."), "context-full"),
        ("chat", Reply("so far", stop_reason="abort"), "passing"),
        ("chat", Reply("so far", stop_reason="insufficient_system_resource"), "busy"),
        ("chat", Reply(finish="length", output_tokens=0), "context-full"),
        ("anthropic", Failure(400, "Your credit balance is too low."), "permanent"),
        ("chat", Failure(429, "tokens per min: Limit 900, Used 800, Requested 500"), "busy"),
        ("chat", Failure(429, "tokens per min: Limit 900, Requested 2500"), "context-full"),
        ("anthropic", Failure(429, "would exceed 30,000 input tokens per minute"), "busy"),
        ("anthropic", Failure(429, "would exceed 1,000 input tokens per minute"), "context-full"),
        *((protocol, Reply("so far", then="error"), "busy") for protocol in MODELS),
        ("anthropic", Reply(error={"type": "api_error", "message": "Oops"}), "passing"),
        ("responses", Reply(error={"code": "rate_limit_exceeded", "message": "Slow"}), "busy"),
        ("responses", Reply(error={"code": "invalid_prompt", "message": "No"}), "permanent"),
        ("anthropic", Reply("so far", stop_reason="pause_turn"), "permanent"),
        ("anthropic", Reply("so", stop_reason="model_context_window_exceeded"), "context-full"),
    ],
)
async def test_an_error_has_its_kind_after_one_request(server, connect, protocol, answer, kind):
    server.respond = lambda seen: answer
    assert (await failure_of(connect(MODELS[protocol]), user(prose(2500)))).kind == kind
    assert len(server.requests) == 1


@pytest.mark.contract("MOD-3")
async def test_geminis_wait_is_read_from_the_body(server, connect):
    server.respond = lambda seen: gemini_quota("RequestsPerMinutePerProject")
    failure = await failure_of(connect(LOCAL))
    assert (failure.kind, failure.retry_after) == ("busy", 14)


@pytest.mark.contract("MOD-3")
@pytest.mark.parametrize(("attempt", "kind"), [(1, "busy"), (13, "context-full")])
async def test_a_whole_request_must_fit_the_rate_once_its_cache_has_expired(
    server, connect, attempt, kind
):
    server.respond = lambda seen: Failure(429, "would exceed 3,000 input tokens per minute")
    history = user(prose(3500)), assistant(Text(text="ok")), user("on")
    assert (await failure_of(connect(MODELS["anthropic"]), *history, attempt=attempt)).kind == kind


@pytest.mark.contract("MOD-3")
async def test_a_wait_may_have_a_fraction(server, model):
    server.respond = lambda seen: Failure(429, headers={"Retry-After": "2.5"})
    assert (await failure_of(model)).retry_after == 2.5


async def test_a_body_that_is_no_stream_is_quoted(server, model):
    server.respond = lambda seen: Failure(200, body={"page": "Sign in"})
    assert 'application/json instead of a stream: {"page": "Sign' in str(await failure_of(model))


@pytest.mark.contract("MOD-6")
async def test_keep_alives_are_signs_of_life_and_leave_a_users_client_as_it_was(server, protocol):
    server.respond = lambda seen: Reply("ok", reasoning="", thinking_seconds=0.3)
    async with infer_model(MODELS[protocol]) as theirs:
        hooks = {event: list(each) for event, each in theirs.client._client.event_hooks.items()}
        model, with_keep_alives, without = HostedModel(theirs), [], []
        await ask(model, on_text=with_keep_alives.append)
        server.respond = lambda seen: Reply("ok", reasoning="")
        await ask(model, on_text=without.append)
        assert theirs.client._client.event_hooks == hooks
    assert len(with_keep_alives) > len(without)


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize(("settings", "seconds"), [({}, None), ({"timeout": 600}, 600)])
async def test_only_a_chosen_timeout_can_end_a_read(protocol, settings, seconds):
    timeouts = []

    async def note(response):
        timeouts.append(response.request.extensions["timeout"]["read"])

    async with infer_model(MODELS[protocol]) as theirs:
        theirs.client._client.event_hooks["response"].append(note)
        await ask(HostedModel(theirs), settings=settings)
    assert timeouts == [seconds]


@pytest.mark.contract("MOD-6")
async def test_an_overflow_is_known_by_its_words_its_status_or_its_numbers(server, connect):
    model = connect(LOCAL)
    for status, message, kind in [
        (400, "The number of tokens to keep is greater than the context length.", "context-full"),
        (400, "The input is longer than the model's context length.", "context-full"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8192.", "context-full"),
        (400, "However, the model's context length is only 8192 tokens.", "context-full"),
        (413, "no", "context-full"),
        (400, "Zu viele Tokens: 9,100 von 8,192", "context-full"),
        (400, "prompt tokens (9000) plus max_tokens (100) is over 8192", "context-full"),
        (400, "max_tokens: 9000 > 8192, the most output tokens allowed", "permanent"),
        (400, "Token 123456789 expired in 2025", "permanent"),
    ]:
        server.respond = lambda seen, status=status, message=message: Failure(status, message)
        assert (await failure_of(model, user(prose(9000)))).kind == kind, message


@retinue.tool(effect="read")
def look() -> str:
    """Looks."""
    return prose(1500)


def is_summary(seen):
    return not seen.tools


def refusing_large(respond):
    return lambda seen: Failure(400, "nope") if len(json.dumps(seen.body)) > 32e3 else respond(seen)


@pytest.mark.contract("MOD-6")
async def test_a_refusal_of_a_larger_request_leads_to_a_summary(server):
    steps = iter(range(99))
    server.respond = refusing_large(
        lambda seen: "ok" if is_summary(seen) or next(steps) > 7 else [Call("look")]
    )
    async with retinue.open(":memory:", model=LOCAL, tools=[look]) as engine:
        assert (await (await engine.root("r")).run("go")).status == "completed"


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize("restart", [True, False])
async def test_a_root_goes_on_after_a_first_prompt_that_was_too_large(server, tmp_path, restart):
    server.respond = refusing_large(lambda seen: "ok")
    prompts, statuses = [prose(40_000), "Never mind."], []
    for batch in [prompts[:1], prompts[1:]] if restart else [prompts]:
        async with retinue.open(tmp_path / "store.db", model=LOCAL) as engine:
            lead = await engine.root("r")
            statuses += [(await lead.run(prompt)).status for prompt in batch]
    assert statuses == ["failed", "completed"]


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize(("message", "most"), [("nope", 4), ("Incorrect API key.", 1)])
async def test_a_server_that_refuses_everything_fails_the_run_quickly(server, message, most):
    async with retinue.open(":memory:", model=LOCAL) as engine:
        lead = await engine.root("r")
        await lead.run(prose(20_000))
        server.respond = lambda seen: Failure(400, message)
        ended = await lead.run("on")
    assert (ended.error_code, ended.diagnostic) == ("model_error", f"HTTP 400: {message}")
    assert len(server.requests) - 1 <= most


@pytest.mark.contract("MOD-6")
async def test_a_refusal_that_a_summary_does_not_cure_is_not_summarised_again(server):
    async with retinue.open(":memory:", model=LOCAL) as engine:
        lead = await engine.root("r")
        for _ in range(4):
            await lead.run(prose(3000))
        server.respond = lambda seen: "summary" if is_summary(seen) else Failure(400, "nope")
        assert (await lead.run("on")).error_code == "model_error"
        summaries = sum(map(is_summary, server.requests))
        assert [(await lead.run("on")).error_code for _ in range(3)] == ["model_error"] * 3
    assert sum(map(is_summary, server.requests)) == summaries


@pytest.mark.contract("MOD-6")
async def test_a_new_setting_is_blamed_before_the_size(server, connect):
    model, history = connect(LOCAL), (user(prose(3000)), assistant(Text(text="ok")), user("on"))
    await ask(model, history[0])
    server.respond = lambda seen: Failure(400, "nope")
    assert (await ask_until_settled(model, *history, settings={"seed": 1})).kind == "permanent"


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize(
    ("refusals", "status"),
    [([Failure(400, "nope")], "completed"), ([Failure(400, code="invalid_prompt")], "failed")],
)
async def test_an_accident_or_a_policy_is_not_taken_for_an_overflow(server, refusals, status):
    answers = iter(["ok", *refusals])
    server.respond = lambda seen: next(answers, "ok")
    async with retinue.open(":memory:", model=LOCAL) as engine:
        lead = await engine.root("r")
        ended = [(await lead.run(prose(3000))).status for _ in range(4)]
    assert ended == ["completed", status, "completed", "completed"]
    assert not any(map(is_summary, server.requests))


@pytest.mark.contract("MOD-6")
async def test_a_server_error_for_every_large_request_fails_only_one_turn(server):
    server.respond = lambda seen: Failure(500) if len(json.dumps(seen.body)) > 32e3 else "ok"
    async with retinue.open(":memory:", model=LOCAL, limits=Limits(model_attempts=1)) as engine:
        lead = await engine.root("r")
        ended = [(await lead.run(prose(size))).status for size in (3000, 3000, 3000, 10)]
    assert ended == ["completed", "completed", "failed", "completed"]
