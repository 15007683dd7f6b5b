"""Tests the clients of hosted models against a scripted server."""

import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.client import HTTPConnection
from importlib.util import find_spec

import pytest
from pydantic_ai.models import infer_model
from pydantic_ai.models.test import TestModel as CannedModel

from retinue.adapters.models.hosted import HostedModel
from retinue.domain.errors import InvalidInput, MissingDependency
from retinue.domain.values.messages import Media, Message, Opaque, Text, ToolCall
from support.model_requests import LOOK, SCHEMA, ask, assistant, failure_of, result, user
from support.model_server import MODELS, PATHS, Call, Failure, Item, Reply, signature

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

REASONING = {"responses": "openai:gpt-5", "anthropic": MODELS["anthropic"]}


async def test_text_streams_in_pieces_and_comes_back_whole(server, model, protocol):
    pieces = []
    response = await ask(model, instructions="Be brief.", on_text=pieces.append)
    assert (response.parts, response.finish) == ((Text(text="hello there"),), "stop")
    assert list(filter(None, pieces)) == ["hello", " there"]
    [seen] = server.requests
    assert (seen.protocol, seen.instructions, seen.prompt) == (protocol, "Be brief.", "hi")
    assert model.name == MODELS[protocol]


async def test_empty_instructions_are_not_sent(server, model):
    await ask(model)
    assert not {"system", "instructions"} & {k for k, v in server.requests[0].body.items() if v}
    assert '"role": "system"' not in json.dumps(server.requests[0].body)


async def test_reasoning_and_arguments_are_signs_of_life_but_not_text(server, model):
    server.respond = lambda seen: Reply([Call("look", {"path": "a"})], reasoning="let me see")
    pieces = []
    await ask(model, on_text=pieces.append)
    assert len(pieces) > 4
    assert set(pieces) == {""}


async def test_a_tool_schema_is_sent_as_it_was_written(server, model):
    await ask(model, tools=(LOOK,))
    [tool] = server.requests[0].body["tools"]
    tool = tool.get("function", tool)
    assert tool.get("parameters", tool.get("input_schema")) == SCHEMA
    assert not tool.get("strict")


@pytest.mark.contract("RUN-12")
async def test_calls_come_back_raw_even_with_broken_arguments_and_repeated_ids(server, model):
    calls = [Call("look", '{"path":  "a"}', "x"), Call("look", '{"pa', "x"), Call("nope", "", "y")]
    server.respond = lambda seen: calls
    assert (await ask(model, tools=(LOOK,))).parts == (
        ToolCall(id="x", name="look", arguments='{"path":  "a"}'),
        ToolCall(id="x", name="look", arguments='{"pa'),
        ToolCall(id="y", name="nope", arguments={}),
    )


@pytest.mark.contract("RUN-12")
async def test_an_awkward_history_still_makes_a_well_formed_request(server, model):
    await ask(
        model,
        user("one"),
        user(""),
        assistant(Text(text="\n"), ToolCall(id="a", name="look", arguments='{"pa')),
        result("a", "", is_error=True),
        assistant(ToolCall(id="b", name="no such.tool", arguments='{"n": NaN}')),
        result("b", ""),
        user("two"),
        assistant(),
        user("three"),
    )
    [seen] = server.requests
    roles = ["user", "user", "assistant", "tool", "assistant", "tool", "user", "user"]
    assert [item.role for item in seen.messages] == roles
    assert seen.messages[2].calls == [Call("look", {"INVALID_JSON": '{"pa'}, "a")]
    assert seen.messages[-2:] == [Item("user", "two"), Item("user", "three")]
    assert (seen.step, seen.tools) == (2, [])


@pytest.mark.contract("WORK-2")
async def test_a_failed_call_is_sent_as_plain_lines(server, model, protocol):
    text = 'File "a.py", line 1\n\tx = "é"\nExit status 1.'
    called = assistant(ToolCall(id="a", name="look", arguments={}))
    await ask(model, user("one"), called, result("a", text, is_error=True))
    [seen] = server.requests
    has_a_flag = protocol == "anthropic"
    assert seen.messages[-1].text == (text if has_a_flag else f"[The call failed.]\n{text}")
    assert ('"is_error": true' in json.dumps(seen.body)) == has_a_flag


async def test_an_image_is_sent_beside_its_text(server, model):
    parts = (Text(text="what is it?"), Media(media_type="image/png", data=b"\x89PNG"))
    await ask(model, Message(role="user", parts=parts))
    assert server.requests[0].prompt == "what is it?"
    assert "iVBORw==" in json.dumps(server.requests[0].body)


@pytest.mark.contract("RUN-8")
@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_a_cut_or_refused_answer_says_so_and_keeps_its_text(server, model, finish):
    server.respond = lambda seen: Reply("partial", finish=finish)
    response = await ask(model)
    assert (response.parts, response.finish) == ((Text(text="partial"),), finish)


@pytest.mark.contract("RUN-14")
async def test_usage_counts_cached_tokens_as_input_and_is_priced(server, model, protocol):
    server.respond = lambda seen: Reply("", input_tokens=1000, cached_tokens=400, output_tokens=100)
    usage = (await ask(model)).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 400, 100)
    assert model.endpoints[0].priced
    assert usage.cost_usd == pytest.approx(0.00224 if protocol == "anthropic" else 0.003)


async def test_a_local_server_needs_no_key_and_has_no_price(connect, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    model = await asyncio.to_thread(connect, "openai-chat:x")
    usage = (await ask(model)).usage
    assert (model.endpoints[0].priced, usage.cost_usd, usage.input_tokens) == (False, None, 10)


@pytest.mark.contract("RUN-13")
async def test_each_status_is_classified_after_exactly_one_request(server, model):
    kinds = dict.fromkeys((408, 500, 502), "passing") | dict.fromkeys((429, 503, 529), "busy")
    kinds |= dict.fromkeys((400, 401, 403, 404, 409, 422), "permanent")
    for count, (status, kind) in enumerate(kinds.items(), 1):
        server.respond = lambda seen, status=status: Failure(status, "no")
        failure = await failure_of(model)
        assert (failure.kind, str(failure)) == (kind, f"HTTP {status}: no")
        assert (failure.retry_after, len(server.requests)) == (None, count)


@pytest.mark.contract("RUN-13")
async def test_retry_after_is_read_as_seconds_milliseconds_or_a_date(server, model):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    for headers, seconds in [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": date}, pytest.approx(3600, abs=60)),
        ({"Retry-After": "soon"}, None),
    ]:
        server.respond = lambda seen, headers=headers: Failure(429, "slow down", headers)
        assert (await failure_of(model)).retry_after == seconds


@pytest.mark.contract("RUN-13")
async def test_a_full_context_is_known_in_every_servers_words(server, model):
    for status, message in [
        (400, "This model's maximum context length is 128000 tokens."),
        (400, "Your input exceeds the context window of this model."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        (400, "request (5000 tokens) exceeds the available context size (4096 tokens)"),
        (500, "Context size has been exceeded."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    ]:
        answer = Failure(status, message)
        server.respond = lambda seen, answer=answer: answer
        assert (await failure_of(model)).kind == "context-full", message


@pytest.mark.contract("RUN-13")
@pytest.mark.parametrize("then", ["drop", "end"])
async def test_a_stream_without_its_proper_ending_is_a_passing_failure(server, model, then):
    for count, content in enumerate(["half an answer", [Call("look", '{"pa')], []], 1):
        server.respond = lambda seen, content=content: Reply(content, then=then)
        assert (await failure_of(model)).kind == "passing"
        assert len(server.requests) == count


@pytest.mark.contract("RUN-13")
async def test_a_server_that_is_gone_is_a_passing_failure(server, model):
    server.shutdown()
    server.server_close()
    assert (await failure_of(model)).kind == "passing"


@pytest.mark.contract("RUN-13")
async def test_cancelling_a_silent_stream_hangs_up_and_leaves_the_model_usable(server, model):
    server.respond = lambda seen: Reply("so far", then="hang")
    heard = asyncio.Event()
    call = asyncio.create_task(ask(model, on_text=lambda text: text and heard.set()))
    await heard.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await asyncio.to_thread(server.wait_until, lambda: not server.connections)
    server.respond = lambda seen: "again"
    assert (await ask(model)).parts == (Text(text="again"),)


async def test_a_call_can_be_cancelled_before_the_server_answers(server, model, capfd):
    release = threading.Event()
    server.respond = lambda seen: release.wait() and "too late"
    call = asyncio.create_task(ask(model))
    await asyncio.to_thread(server.wait_until, lambda: server.requests)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    release.set()
    await asyncio.to_thread(server.wait_until, lambda: not server.connections)
    assert capfd.readouterr().err == ""


async def test_closing_releases_the_connections_that_it_opened(server, model):
    server.respond = lambda seen: Failure(500)
    await failure_of(model)
    assert server.connections
    await model.close()
    await asyncio.to_thread(server.wait_until, lambda: not server.connections)


@pytest.mark.contract("RUN-13")
async def test_a_users_model_is_called_once_and_neither_changed_nor_closed(server, protocol):
    server.respond = lambda seen: Failure(500)
    async with infer_model(MODELS[protocol]) as theirs:
        model = HostedModel(theirs)
        await failure_of(model)
        await model.close()
        assert model.name == f"object:{theirs.system}:{theirs.model_name}"
        assert len(server.requests) == 1
        assert (theirs.client.max_retries, theirs.client.is_closed()) == (2, False)


async def test_a_model_object_with_no_server_behind_it_works():
    model = HostedModel(CannedModel(custom_output_text="canned"))
    assert (await ask(model)).parts == (Text(text="canned"),)
    assert not model.endpoints[0].priced


async def reasoned_turn(server, model):
    """A turn that reasons, speaks and calls a tool, with the call as the engine would log it."""
    server.respond = lambda seen: Reply(["Looking.", Call("look")], reasoning="let me see")
    opaque, text, _ = (await ask(model)).parts
    server.respond = lambda seen: "done"
    return opaque, text, ToolCall(id="renamed", name="look", arguments={"path": "a"})


async def test_anthropic_gets_its_signed_thinking_back(server, connect):
    model = connect(REASONING["anthropic"])
    await ask(model, user("hi"), assistant(*await reasoned_turn(server, model)), result("renamed"))
    assert server.requests[-1].body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "let me see", "signature": signature("let me see")},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "renamed", "name": "look", "input": {"path": "a"}},
    ]


async def test_openai_gets_its_reasoning_back_with_the_items_that_followed_it(server, connect):
    model = connect(REASONING["responses"])
    await ask(model, user("hi"), assistant(*await reasoned_turn(server, model)), result("renamed"))
    _, reasoning, text, call, _ = server.requests[-1].body["input"]
    assert [item["id"] for item in (reasoning, text, call)] == ["rs_1", "msg_0_rs_1", "fc_1_rs_1"]
    assert reasoning["encrypted_content"] == signature("let me see")
    assert call["call_id"] == "renamed"


@pytest.mark.contract("LOG-9")
@pytest.mark.parametrize("name", REASONING.values())
async def test_the_model_is_sent_the_logged_text_and_no_other_copy(server, connect, name):
    model = connect(name)
    opaque, _, call = await reasoned_turn(server, model)
    assert "Looking." not in opaque.model_dump_json()
    await ask(model, user("hi"), assistant(opaque, Text(text="[gone]"), call), result("renamed"))
    assert server.requests[-1].messages[1].text == "[gone]"


@pytest.mark.parametrize("name", REASONING.values())
async def test_reasoning_is_left_out_whole_when_it_cannot_be_sent_whole(server, connect, name):
    model = connect(name)
    opaque, text, call = await reasoned_turn(server, model)
    server.respond = lambda seen: Reply(reasoning="let me see", finish="length")
    cut_off = (await ask(model)).parts
    unreadable = Opaque(provider=opaque.provider, data={"parts": [{"part_kind": "new"}]})
    for turn in [
        (assistant(text, call), result("renamed")),
        (assistant(opaque, text), user("on")),
        (assistant(unreadable, text), user("on")),
        (assistant(*cut_off), user("on")),
    ]:
        await ask(model, user("hi"), *turn)
        assert "let me see" not in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("names", [list(REASONING.values()), list(REASONING.values())[::-1]])
async def test_reasoning_is_never_sent_to_another_provider(server, connect, names):
    first, second = map(connect, names)
    await ask(second, user("hi"), assistant(*await reasoned_turn(server, first)), result("renamed"))
    sent = json.dumps(server.requests[-1].body)
    assert "let me see" not in sent
    assert signature("let me see") not in sent


@pytest.mark.parametrize("name", ["", "test", "gpt-4o", "openai:", ":gpt-4o", "nobody:model"])
def test_a_bad_model_string_is_invalid_input(name):
    with pytest.raises(InvalidInput, match="anthropic"):
        HostedModel(name)


def test_a_missing_key_is_named_in_one_line(server, protocol, monkeypatch):
    for name in server.env:
        monkeypatch.delenv(name)
    variable = "ANTHROPIC_API_KEY" if protocol == "anthropic" else "OPENAI_API_KEY"
    with pytest.raises(MissingDependency, match=rf"^.{{,80}}{variable}$"):
        HostedModel(MODELS[protocol])


@pytest.mark.skipif(find_spec("groq") is not None, reason="groq is installed")
def test_a_missing_package_is_named_with_its_install_command():
    with pytest.raises(MissingDependency, match=r"pip install 'pydantic-ai-slim\[groq\]'$"):
        HostedModel("groq:llama")


def calling(call_id):
    return assistant(ToolCall(id=call_id, name="look", arguments={}))


@pytest.mark.contract("RUN-12")
async def test_the_server_refuses_calls_and_results_that_do_not_pair(server, model):
    conversations = [
        (calling("a"),),
        (result("a"),),
        (calling("a"), result("b")),
        (calling("a"), result("a"), result("a")),
        (calling("a"), user("wait"), result("a")),
        (calling("a"), result("a"), calling("a"), result("a")),
        (calling("a b"), result("a b")),
    ]
    for messages in conversations:
        assert (await failure_of(model, user("hi"), *messages)).kind == "permanent"
    assert (len(server.refused), server.requests) == (len(conversations), [])


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ("chat", {"role": "assistant", "content": None}),
        ("chat", {"role": "user", "content": []}),
        ("responses", {"type": "reasoning", "id": "rs_1", "summary": []}),
        ("responses", {"role": "assistant", "id": "msg_0_rs_1", "content": "hi"}),
        ("anthropic", {"role": "user", "content": [{"type": "text", "text": " "}]}),
        ("anthropic", {"content": [{"type": "thinking", "thinking": "a", "signature": "b"}]}),
    ],
)
def test_the_server_refuses_empty_content_and_broken_reasoning(server, protocol, message):
    key = "input" if protocol == "responses" else "messages"
    body = {"model": "m", "stream": True, "max_tokens": 1, key: [message]}
    path = next(path for path, name in PATHS.items() if name == protocol)
    connection = HTTPConnection(*server.server_address)
    connection.request("POST", path, json.dumps(body))
    assert connection.getresponse().status == 400
    connection.close()
    assert server.refused[0].reason.startswith("Malformed")
