"""Tests that no single tool, attachment or reasoning block makes every later request fail."""

import base64
import json

import pytest

import retinue
from retinue.adapters.models.outgoing import BINDING
from retinue.domain.values.messages import Media, Opaque, Text, ToolCall
from retinue.domain.values.tools import RemoteTool
from support.model_requests import (
    LOOK,
    ask,
    ask_until_settled,
    assistant,
    failure_of,
    prose,
    result,
    user,
)
from support.model_server import MODELS, Call, Failure, Reply

pytestmark = pytest.mark.contract("MOD-7")

CLAUDE = MODELS["anthropic"]
TEXT = {"type": "string"}
BY_ID = {"type": "object", "properties": {"id": TEXT}, "required": ["id"]}
BY_URL = {"type": "object", "properties": {"url": TEXT}, "required": ["url"]}


def remote(name, schema=BY_ID):
    update = {"name": name, "parameters": schema, "mcp": RemoteTool(server="s", name=name)}
    return LOOK.model_copy(update=update)


def schemas(seen):
    tools = [tool.get("function", tool) for tool in seen.body["tools"]]
    return [tool.get("parameters", tool.get("input_schema")) for tool in tools]


async def test_a_schema_that_vendors_refuse_is_mended(server, model):
    for schema, keys, required in [
        ({"anyOf": [BY_ID, BY_URL]}, ["id", "url"], None),
        ({"type": "object", "allOf": [BY_ID, BY_URL]}, ["id", "url"], ["id", "url"]),
        ({"oneOf": [{"$ref": "#/$defs/a"}, BY_ID], "$defs": {"a": BY_ID}}, ["id"], ["id"]),
        (BY_ID | {"not": {"required": ["url"]}, "enum": [{"id": "a"}]}, ["id"], ["id"]),
        ({"anyOf": [{"$ref": "#"}, BY_ID]}, ["id"], None),
    ]:
        response = await ask(model, tools=(remote("odd", schema),))
        [sent] = schemas(server.requests[-1])
        assert (list(sent["properties"]), sent.get("required")) == (keys, required)
        assert "The schema of the tool odd" in response.adjustments[0]


async def test_a_tool_that_cannot_be_mended_is_left_out_with_a_note(server, model):
    tools = (remote("a", {"type": "string"}), remote("b", {"anyOf": 7}), remote("c", {}))
    assert len((await ask(model, tools=tools)).adjustments) == 2
    assert server.requests[0].tools == ["c"]
    assert server.requests[0].instructions.endswith(": a, b.")


async def test_an_illegal_parameter_name_is_mapped_both_ways(server, connect):
    properties = {"filter[name]": TEXT, "filter_name": TEXT}
    tools = (remote("look", {"properties": properties, "required": ["filter[name]"]}),)
    server.respond = lambda seen: [Call("look", dict.fromkeys(schemas(seen)[0]["properties"], "x"))]
    model = connect(CLAUDE)
    [call] = (await ask(model, tools=tools)).parts
    arguments = json.loads(call.arguments)
    assert list(arguments) == list(properties)
    logged = assistant(ToolCall(id="c", name="look", arguments=arguments))
    await ask(model, user("hi"), logged, result("c"), tools=tools)
    [sent], [past] = schemas(server.requests[1]), server.requests[1].messages[1].calls
    assert list(past.arguments) == list(sent["properties"]) == [*sent["required"], "filter_name"]


async def test_chat_keeps_retinues_own_tools_among_the_first_128(server, connect):
    own = LOOK.model_copy(update={"name": "Read", "builtin": "Read"})
    await ask(connect(MODELS["chat"]), tools=(*(remote(f"t{n}") for n in range(130)), LOOK, own))
    assert server.requests[0].tools[-3:] == ["t125", "look", "Read"]


async def test_an_output_type_may_be_a_union_at_the_top(server, protocol):
    server.respond = lambda seen: [Call("structured_output", {"url": "u"})]
    async with retinue.open(":memory:", model=MODELS[protocol]) as engine:
        schema = {"type": "object", "anyOf": [BY_ID, BY_URL]}
        ended = await (await engine.root("r")).delegate("go", output_type=schema)
    assert ended.status == "completed"


@pytest.mark.parametrize(
    "message",
    [
        "tools.{at}.custom.input_schema: JSON schema is invalid",
        "tools[0].function_declarations[{at}].parameters: unknown name",
        "Invalid schema for function 'mcp__s__bad': no",
        "JSON schema conversion failed",
        "Invalid 'tools[{at}].function.description': too long (string_above_max_length)",
    ],
)
async def test_a_refused_tool_is_left_out_from_then_on(server, connect, message):
    def respond(seen):
        if "mcp__s__bad" in seen.tools:
            return Failure(400, message.format(at=seen.tools.index("mcp__s__bad")))
        return "ok"

    server.respond, model = respond, connect(MODELS["chat"])
    tools = (LOOK, remote("mcp__s__good"), remote("mcp__s__bad"))
    await ask_until_settled(model, tools=tools)
    response = await ask(model, agent="another", tools=tools)
    assert server.requests[-1].tools == ["look", "mcp__s__good"]
    assert response.adjustments == (
        "The tool mcp__s__bad was left out, because the server refused it.",
    )


def png(content):
    return Media(media_type="image/png", data=b"\x89PNG\r\n" + content)


def holds(seen, media):
    return base64.b64encode(media.data).decode() in json.dumps(seen.body)


@pytest.mark.parametrize("media_type", ["image/heic", "application/zip", "video/mp4", "text/plain"])
async def test_an_unreadable_attachment_is_replaced_by_a_note(server, model, media_type):
    response = await ask(model, user(Media(media_type=media_type, data=b"\xff\xfe")))
    assert server.requests[0].prompt == f"[{response.adjustments[0]}]"


async def test_an_attachment_with_the_wrong_type_is_mended(server, model):
    jpeg = Media(media_type="image/png", data=b"\xff\xd8\xff\xe0")
    response = await ask(model, user(jpeg, Media(media_type="application/json", data=b"[1]")))
    assert "image/jpeg" in json.dumps(server.requests[0].body)
    assert "left out" not in str(response.adjustments)


async def test_the_oldest_attachment_is_left_out_of_a_request_that_is_too_large(server, connect):
    old, new = (Media(media_type="application/pdf", data=bytes(12_000_000 + n)) for n in (0, 1))
    response = await ask(connect(CLAUDE), user(old), user(new))
    [adjustment] = response.adjustments
    assert "12,000,000 bytes" in adjustment


async def test_a_corrupt_image_is_found_among_good_ones(server, model):
    images = [png(b"first"), png(b"corrupt"), png(b"last")]
    server.respond = lambda seen: Failure(400, "nope") if holds(seen, images[1]) else "ok"
    await ask_until_settled(model, user("see", *images))
    await ask(model, user("see", *images))
    assert [holds(server.requests[-1], image) for image in images] == [True, False, True]


async def test_a_wrong_guess_loses_nothing(server, model):
    message = user("see", png(b"good"))
    server.respond = lambda seen: Failure(400, "nope")
    failure = await ask_until_settled(model, message)
    assert (failure.kind, str(failure), len(server.requests)) == ("permanent", "HTTP 400: nope", 3)
    server.respond = lambda seen: "ok"
    assert (await ask(model, message)).adjustments == ()


@pytest.mark.parametrize(
    "message", ["Upstream error", "The tool 'look' failed", "tool call validation failed: 'look'"]
)
async def test_a_refusal_that_is_not_repeated_loses_nothing(server, connect, message):
    answers = iter(["ok", Failure(400, message), "ok", "ok"])
    server.respond, model = lambda seen: next(answers), connect(MODELS["chat"])
    await ask(model, tools=(LOOK,))
    history = user(prose(3000), png(b"good")), assistant(Text(text="ok")), user("on")
    assert (await failure_of(model, *history, tools=(LOOK,))).kind in ("adjusted", "passing")
    for agent in "ab":
        assert (await ask(model, *history, agent=agent, tools=(LOOK,))).adjustments == ()


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(500, "image input is not supported"),
        Failure(404, "No endpoints found that support image input"),
    ],
)
async def test_an_image_may_be_refused_with_another_status(server, connect, refusal):
    image = png(b"good")
    server.respond = lambda seen: refusal if holds(seen, image) else "ok"
    response = await ask_until_settled(connect(MODELS["chat"]), user("see", image))
    assert "the server refused it" in response.adjustments[0]


async def test_the_newest_image_is_kept_for_a_server_that_takes_only_one(server, connect):
    images, model = [png(b"first"), png(b"second"), png(b"third")], connect(MODELS["chat"])
    refusal = Failure(400, "At most 1 image(s) may be provided in one request.")
    server.respond = lambda seen: refusal if sum(holds(seen, x) for x in images) > 1 else "ok"
    await ask_until_settled(model, *map(user, images[:2]))
    await ask(model, *map(user, images))
    assert [holds(server.requests[-1], image) for image in images] == [False, False, True]


async def test_later_requests_narrow_a_guess_down_to_the_one_bad_tool(server, connect):
    tools, model = tuple(remote(f"t{n}") for n in range(60)), connect(MODELS["chat"])
    server.respond = lambda seen: Failure(500, "Bad grammar") if "t33" in seen.tools else "ok"
    for _ in range(3):
        await ask_until_settled(model, tools=tools)
    await ask(model, tools=tools)
    assert {tool.name for tool in tools} - set(server.requests[-1].tools) == {"t33"}


def thoughts(seen):
    blocks = [block for message in seen.body["messages"] for block in message["content"]]
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


async def think(server, model, history, **options):
    """Adds a turn with a new thought to the history, and returns the thoughts that were sent."""
    server.respond = lambda seen: Reply("ok", reasoning=f"thought {seen.step}")
    history.append(user("on"))
    history.append(assistant(*(await ask(model, *history, **options)).parts))
    return thoughts(server.requests[-1])


@pytest.mark.parametrize("change", [{"instructions": "You review."}, {"tools": (LOOK,)}, {}])
async def test_only_thinking_from_before_a_change_is_left_out(server, connect, change):
    history = []
    await think(server, connect(CLAUDE), history)
    assert await think(server, connect(CLAUDE), history) == ["thought 0"]
    if not change:
        history[0] = user("A summary.")
    assert await think(server, connect(CLAUDE), history, **change) == []
    assert await think(server, connect(CLAUDE), history, **change) == ["thought 2"]
    assert not server.refused


@pytest.mark.filterwarnings("ignore:.*rejected a replayed thinking block")
async def test_thinking_from_an_earlier_release_is_sent_until_it_is_refused(server, connect):
    model, history = connect(CLAUDE), []
    await think(server, model, history)
    opaque, text = history[1].parts
    data = {key: value for key, value in opaque.data.items() if key != BINDING}
    history[1] = assistant(Opaque(provider=opaque.provider, data=data), text)
    assert await think(server, model, history) == ["thought 0"]
    for _ in range(3):
        sent = await think(server, model, history, instructions="You review.")
    assert (sent, len(server.refused)) == (["thought 3"], 1)


async def test_reasoning_that_the_server_cannot_read_is_left_out(server, connect):
    model = connect("openai:gpt-5.6")
    server.respond = lambda seen: Reply("ok", reasoning="let me see")
    history = user(prose(1000)), assistant(*(await ask(model)).parts), user("on")
    refusal = Failure(400, "The encrypted content could not be verified.")
    server.respond = lambda seen: refusal if "let me see" in json.dumps(seen.body) else "ok"
    await ask_until_settled(model, *history)
    assert "reasoning was left out" in (await ask(model, *history)).adjustments[0]
