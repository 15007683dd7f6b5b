"""Tests the rules of the scripted model server, on which the tests of the model clients rely."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support.model_server import PATHS, Failure, ModelServer, Reply, signature

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR_MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LONG = "word " * 1000


@pytest.fixture
def server():
    with ModelServer(lambda seen: "done", count_tokens=True) as running:
        yield running


def text(words, mark=None):
    return {"type": "text", "text": words} | (mark or {})


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def post(server, *messages, protocol="anthropic", key="key", **fields):
    """Sends a request, and returns the status and the body of the response."""
    body = {"model": "claude-sonnet-5-5", "stream": True, "max_tokens": 1}
    body |= {"input" if protocol == "responses" else "messages": messages} | fields
    path = next(path for path, name in PATHS.items() if name == protocol)
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("POST", path, json.dumps(body), {"X-Api-Key": key})
        response = connection.getresponse()
        return response.status, response.read().decode()


def events(stream):
    return [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]


def charge(server, *blocks, **fields):
    """Returns the plain, read and written tokens that Anthropic's API reports for one message."""
    status, stream = post(server, user(*blocks), **fields)
    assert status == 200, stream
    usage = events(stream)[0]["message"]["usage"]
    return tuple(usage[f"{kind}input_tokens"] for kind in ("", "cache_read_", "cache_creation_"))


def test_only_the_prefix_up_to_a_mark_is_cached(server):
    plain, read, written = charge(server, text(LONG, MARK), text("first"))
    assert 0 < plain < 20 and read == 0 and 1250 < written < 1270
    assert charge(server, text(LONG, MARK), text("other")) == (plain, written, 0)
    assert charge(server, text(LONG), text("first")) == (plain + written, 0, 0)


def test_a_mark_after_the_part_that_differs_reads_nothing(server):
    charge(server, text(LONG), text("first"), **MARK)
    plain, read, written = charge(server, text(LONG), text("other"), **MARK)
    assert (plain, read) == (0, 0) and written > 1250


def test_a_short_prefix_is_not_cached(server):
    for _ in range(2):
        assert charge(server, text("word " * 800, MARK))[1:] == (0, 0)


@pytest.mark.parametrize(("added", "found"), [(19, True), (20, False)])
def test_a_mark_looks_back_over_twenty_blocks(server, added, found):
    written = charge(server, text(LONG), **MARK)[2]
    read = charge(server, text(LONG), *[text("more")] * added, **MARK)[1]
    assert read == (written if found else 0)


def test_tools_come_before_the_system_prompt(server):
    def tools(description):
        return [
            {"name": "t", "description": description, "input_schema": {"type": "object"}} | MARK
        ]

    both = charge(server, text("hi"), tools=tools(LONG), system=[text(LONG, MARK)])[2]
    read = charge(server, text("hi"), tools=tools(LONG), system=[text("other", MARK)])[1]
    assert read == pytest.approx(both / 2, abs=20)
    assert charge(server, text("hi"), tools=tools("other"), system=[text(LONG, MARK)])[1] == 0


@pytest.mark.parametrize("change", [{"model": "claude-opus-5-5"}, {"key": "another"}])
def test_each_model_and_key_has_its_own_cache(server, change):
    assert charge(server, text(LONG, MARK)) == charge(server, text(LONG, MARK), **change)


@pytest.mark.parametrize(("mark", "life"), [(MARK, 300), (HOUR_MARK, 3600)])
def test_an_entry_expires_unless_it_is_read(server, mark, life):
    hits = []
    for now in (0, life - 1, 2 * life - 2, 3 * life):
        server.cache.clock = lambda now=now: now
        hits.append(charge(server, text(LONG, mark))[1] > 0)
    assert hits == [False, True, True, False]
    first = server.requests[0].tokens
    assert first.written_for_an_hour == (first.written if life == 3600 else 0)


def test_an_entry_is_readable_only_once_its_response_has_begun(server):
    server.respond = lambda seen: Failure(529)
    post(server, user(text(LONG, MARK)))
    both_arrived = threading.Barrier(2, timeout=30)
    server.respond = lambda seen: str(both_arrived.wait())
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: charge(server, text(LONG, MARK))[1], range(2))) == [0, 0]


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_openai_caches_long_prefixes_in_steps_of_128_tokens(server, protocol):
    for prompt in (LONG + "first", LONG + "other", LONG[:4000], LONG[:4000]):
        _, stream = post(server, {"role": "user", "content": prompt}, protocol=protocol)
        assert f'"cached_tokens": {server.requests[-1].tokens.read}' in stream
    assert [seen.tokens.read for seen in server.requests] == [0, 1152, 0, 0]


def tool(protocol, schema, name="t"):
    if protocol == "anthropic":
        return {"name": name, "input_schema": {"type": "object"} | schema}
    function = {"name": name, "parameters": {"type": "object"} | schema}
    return {"type": "function"} | ({"function": function} if protocol == "chat" else function)


HEIC = {"type": "base64", "media_type": "image/heic", "data": "AA=="}
HEIC_URL = "data:image/heic;base64,AA=="


@pytest.mark.parametrize(
    ("protocol", "blocks", "fields", "words"),
    [
        ("anthropic", [text("a", MARK)] * 5, {}, "Found 5"),
        ("anthropic", [*[text("a", MARK)] * 4, text("b")], MARK, "Found 5"),
        ("anthropic", [text("a", MARK), text("b", HOUR_MARK)], {}, "must not come after"),
        ("anthropic", [{"type": "image", "source": HEIC}], {}, "media_type"),
        ("anthropic", [], {"tools": [tool("anthropic", {"anyOf": []})]}, "top level"),
        ("anthropic", [], {"tools": [tool("anthropic", {"properties": {"a[b]": {}}})]}, "keys"),
        ("chat", [], {"tools": [tool("chat", {}, f"t{n}") for n in range(129)]}, "too long"),
        ("chat", [], {"tools": [tool("chat", {"oneOf": []})]}, "top level"),
        ("chat", [{"type": "image_url", "image_url": {"url": HEIC_URL}}], {}, "unsupported"),
        ("responses", [], {"tools": [tool("responses", {"type": "array"})]}, "top level"),
        ("responses", [{"type": "input_image", "image_url": HEIC_URL}], {}, "unsupported"),
    ],
)
def test_a_request_that_a_vendor_refuses_is_refused(server, protocol, blocks, fields, words):
    status, body = post(server, user(text("hi"), *blocks), protocol=protocol, **fields)
    assert status == 400 and words in json.loads(body)["error"]["message"]
    assert (len(server.refused), server.requests) == (1, [])


def test_a_thinking_block_is_bound_to_what_came_before_it(server):
    server.respond = lambda seen: Reply("answer", reasoning=f"thought {seen.step}")
    post(server, user(text("hi")), system="Work.")
    thought = {"type": "thinking", "thinking": "thought 0", "signature": signature("thought 0")}
    answer = {"role": "assistant", "content": [thought, text("answer")]}
    history = (user(text("hi", MARK)), answer, user(text("go on")))
    assert post(server, *history, system="Work.")[0] == 200
    assert post(server, *history, system="Review.", model="claude-sonnet-4-6")[0] == 200
    status, body = post(server, *history, system="Review.")
    assert status == 400 and "bound to a different conversation" in body
    drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    _, stream = post(server, *history, system="Review.", thinking=drop)
    [dropped] = events(stream)[0]["message"]["input_transformations"]
    assert dropped["path"] == "messages.1.content.0"


@pytest.mark.parametrize(
    ("protocol", "keep_alive"),
    [("anthropic", "event: ping"), ("responses", "event: keepalive"), ("chat", ": keep-alive")],
)
def test_a_reply_chooses_keep_alives_a_model_name_and_an_ending(server, protocol, keep_alive):
    server.respond = lambda seen: Reply(
        "hi", reasoning="", thinking_seconds=0.2, model="renamed", stop_reason="pause_turn"
    )
    _, stream = post(server, user(text("hi")), protocol=protocol)
    assert all(words in stream for words in (keep_alive, '"renamed"', '"pause_turn"'))
    server.respond = lambda seen: Reply("hi", error={"code": "invalid_prompt"})
    last = events(post(server, user(text("hi")), protocol=protocol)[1])[-1]
    assert last.get("response", last)["error"] == {"code": "invalid_prompt"}
