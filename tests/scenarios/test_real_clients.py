"""Runs every shipped scenario through the real model clients, against the strict model server.

The scenario's player still chooses each answer. The answer then reaches the engine by way of the
server and the vendor's client, so the server checks every request that the scenario causes.
"""

import asyncio
import os
from contextvars import ContextVar

import httpx2
import pytest

from retinue.adapters.models.hosted import HostedModel
from retinue.adapters.models.scripted import ScriptedModel
from retinue.scenarios import format, player
from support.model_server import MODELS, Call, Failure, ModelServer, Reply
from support.script import play

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning"),
]

# The Responses client sends reasoning back only to a model that reasons.
REASONING_MODELS = MODELS | {"responses": "openai:gpt-5"}
# For each kind of failure: the status, Anthropic's error type, OpenAI's error code and a message.
ERRORS = {
    "passing": (500, "api_error", "server_error", "Internal server error"),
    "busy": (429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached"),
    "permanent": (400, "invalid_request_error", "invalid_prompt", "a scripted fault"),
    "context-full": (400, "invalid_request_error", "context_length_exceeded", "prompt is too long"),
}
# Each request carries this header, which tells the server which of the prepared answers to give.
ANSWER_HEADER = "x-scripted-answer"
answer_number = ContextVar("answer_number")


class ServedModel(HostedModel):
    """A hosted model that first prepares the server's answer, by asking a scenario's player."""

    def __init__(self, protocol, answers, script):
        super().__init__(REASONING_MODELS[protocol])
        self.protocol, self.answers, self.script = protocol, answers, script

    async def respond(self, request, on_text):
        reply = await self.script(request)
        answer = await self.as_answer(request, reply)
        answer_number.set(len(self.answers))
        self.answers.append(answer)
        if reply.pause is None:
            return await super().respond(request, on_text)

        # The player counts an agent as hanging during the pause, so the text must arrive first.
        pieces, pauses = [], []

        def pause_after_the_text(piece):
            on_text(piece)
            pieces.append(piece)
            if "".join(pieces) == reply.said and not pauses:
                pauses.append(asyncio.create_task(reply.pause()))

        try:
            return await super().respond(request, pause_after_the_text)
        finally:
            for pause in pauses:
                pause.cancel()

    async def close(self):
        """Does nothing, because the engines of a scenario share one model and end at any time."""

    async def as_answer(self, request, reply):
        """Returns what the server must send for the client to receive a scripted reply."""
        if reply.failure:
            return self.as_failure(reply.said, reply.failure)
        if reply.pause:
            return Reply(reply.said or (), then="hang")
        # Budgets in the scenarios are written for the usage that the scripted model reports.
        response = await ScriptedModel(lambda _: reply).respond(request, lambda _: None)
        # A step's `tokens` are all output, but a report of no input counts as no report.
        input_tokens = max(1, response.usage.input_tokens)
        return Reply(
            [
                part.text if part.type == "text" else Call(part.name, part.arguments)
                for part in response.parts
            ],
            finish=response.finish,
            reasoning=f"Thought {len(self.answers)}.",
            input_tokens=input_tokens,
            output_tokens=max(0, response.usage.total_tokens - input_tokens),
        )

    def as_failure(self, said, failure):
        """Returns an HTTP error, or an error inside the stream if text comes before the error."""
        status, error_type, code, message = ERRORS[failure.kind]
        # Only an HTTP error has headers, and a rate limit is always an HTTP error.
        if said and failure.retry_after is None and failure.kind != "busy":
            error = {"type": error_type, "message": message}
            return Reply(
                said, error=error if self.protocol == "anthropic" else error | {"code": code}
            )
        headers = {} if failure.retry_after is None else {"Retry-After": str(failure.retry_after)}
        return Failure(status, message, headers, None if self.protocol == "anthropic" else code)


@pytest.fixture
def answers():
    return []


@pytest.fixture
def server(answers, monkeypatch):
    send = httpx2.AsyncClient.send

    async def send_with_answer_number(client, request, **options):
        request.headers[ANSWER_HEADER] = str(answer_number.get())
        return await send(client, request, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "send", send_with_answer_number)
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with ModelServer(lambda seen: answers[int(seen.headers[ANSWER_HEADER])]) as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture(params=MODELS)
async def protocol(request, server, answers, monkeypatch):
    """Makes the player use a `ServedModel` with each protocol in turn."""
    models = []

    def connect(script, **options):
        models.append(ServedModel(request.param, answers, script))
        return models[-1]

    monkeypatch.setattr(player, "ScriptedModel", connect)
    yield request.param
    assert models, "the player did not use the served model"
    for model in models:
        await HostedModel.close(model)


@pytest.mark.parametrize("file", format.library(), ids=lambda file: file.stem)
async def test_each_shipped_scenario_holds_through_a_real_client(file, protocol, server, path):
    result = await play(format.load(file), path)
    assert [refusal.reason for refusal in server.refused] == []
    assert result.failures == ()
