"""A scripted model server on loopback that speaks three streaming APIs.

The APIs are OpenAI's Chat Completions and Responses, and Anthropic's Messages. The server refuses
malformed requests, as the vendors do.

    with ModelServer(lambda seen: "done" if seen.step else [Call("look", {})]) as server:
        subprocess.run(command, env=os.environ | server.env)
"""

import json
import re
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

MODELS = {
    "chat": "openai-chat:gpt-4o",
    "responses": "openai:gpt-4o",
    "anthropic": "anthropic:claude-sonnet-5-5",
}
PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A tool call. If `arguments` is a string, it is streamed unchanged and may be invalid JSON."""

    name: str
    arguments: Json | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    """A response for the server to stream.

    `input_tokens` includes `cached_tokens`. If `input_tokens` is None, the usage is left out, as
    local servers may do.

    `then` replaces the normal end of the stream, after the content: "drop" breaks the connection,
    "end" finishes the HTTP body, "error" sends an error event, and "hang" sends nothing until the
    client disconnects.
    """

    content: str | Sequence[str | Call] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    reasoning: str | None = None
    input_tokens: int | None = 10
    cached_tokens: int = 0
    output_tokens: int = 5
    then: Literal["drop", "end", "error", "hang"] | None = None


@dataclass(frozen=True)
class Failure:
    """An HTTP error for the server to send in place of a response."""

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Item:
    """One part of a conversation: a user's text block, a tool result or a whole assistant turn."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    call_id: str | None = None


@dataclass(frozen=True)
class Seen:
    """A request that the server received, in a form that is the same for all three APIs."""

    protocol: str
    body: Json = field(repr=False)
    instructions: str
    tools: list[str]
    messages: list[Item]

    @property
    def step(self) -> int:
        return sum(item.role == "assistant" for item in self.messages)

    @property
    def prompt(self) -> str:
        return next((item.text for item in self.messages if item.role == "user"), "")


@dataclass(frozen=True)
class Refusal:
    """A malformed request that the server refused, with the reason."""

    reason: str
    body: bytes


Answer = str | Sequence[str | Call] | Reply | Failure


class Malformed(Exception):
    """A request that the vendor would answer with 400."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Malformed(reason)


def signature(reasoning: str) -> str:
    """Returns the signature for a reasoning text, which the client must send back unchanged."""
    return sha256(reasoning.encode(errors="surrogatepass")).hexdigest()


# The functions below read requests.


def texts(content: str | list[Json] | None) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or () if block["type"].endswith("text")]


def user_items(content: str | list[Json]) -> list[Item]:
    require(content, "a user message has no content")
    return [Item("user", text) for text in texts(content)]


def assistant_turn(items: list[Item]) -> Item:
    """Returns the assistant turn at the end of `items`, after adding one if there is none."""
    if not items or items[-1].role != "assistant":
        items.append(Item("assistant"))
    return items[-1]


def read_chat(body: Json) -> Seen:
    system, items = [], []
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        if role in ("system", "developer"):
            system += texts(content)
        elif role == "user":
            items += user_items(content)
        elif role == "tool":
            require(content is not None, "a tool message has no content")
            items.append(Item("tool", "".join(texts(content)), call_id=message["tool_call_id"]))
        else:
            require(message.get("tool_calls") != [], "tool_calls is an empty array")
            calls = [
                Call(
                    call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]
                )
                for call in message.get("tool_calls", ())
            ]
            require(content or calls, "an assistant message has no content")
            items.append(Item("assistant", "".join(texts(content)), calls))
    require(body.get("tools") != [], "tools is an empty array")
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    return Seen("chat", body, "\n\n".join(system), tools, items)


def read_responses(body: Json) -> Seen:
    system, items = texts(body.get("instructions")), []
    for entry in body["input"]:
        if entry.get("type") == "additional_tools":
            continue
        kind = entry.get("role") or entry["type"]
        if kind in ("system", "developer"):
            system += texts(entry["content"])
        elif kind == "user":
            items += user_items(entry["content"])
        elif kind == "assistant":
            assistant_turn(items).text += "".join(texts(entry["content"]))
        elif kind == "function_call":
            call = Call(entry["name"], json.loads(entry["arguments"]), entry["call_id"])
            assistant_turn(items).calls.append(call)
        elif kind == "function_call_output":
            items.append(Item("tool", "".join(texts(entry["output"])), call_id=entry["call_id"]))
        else:
            require(kind == "reasoning", f"unknown item type {kind}")
    check_reasoning_items(body["input"])
    tools = [tool["name"] for tool in body.get("tools", ())]
    return Seen("responses", body, "\n\n".join(system), tools, items)


def check_reasoning_items(entries: list[Json]) -> None:
    """Checks that each reasoning item is sent back unchanged and with the item that followed it.

    `write_responses` ends the id of each item that follows reasoning with the reasoning's id, which
    is how this function matches the two.
    """
    ids = [entry.get("id", "") for entry in entries]
    for entry, own, following in zip(entries, ids, [*ids[1:], ""], strict=False):
        if entry.get("type") == "reasoning":
            signed = signature("".join(texts(entry["summary"])))
            require(entry.get("encrypted_content") in (None, signed), "bad encrypted content")
            require(following.endswith(own), "reasoning without its required following item")
        elif needed := re.search(r"rs_\d+$", own):
            require(needed[0] in ids, "an item without its required reasoning item")


def read_anthropic(body: Json) -> Seen:
    require(body.get("max_tokens"), "max_tokens is required")
    items: list[Item] = []
    for message in (entry for entry in body["messages"] if entry.get("role") != "system"):
        require(message["content"], "a message has no content")
        for block in anthropic_blocks(message["content"]):
            kind = block["type"]
            if kind == "text" and message["role"] == "user":
                items.append(Item("user", block["text"]))
            elif kind == "text":
                assistant_turn(items).text += block["text"]
            elif kind == "thinking":
                require(block["signature"] == signature(block["thinking"]), "bad signature")
            elif kind == "tool_use":
                require(isinstance(block["input"], dict), "tool_use.input must be an object")
                assistant_turn(items).calls.append(Call(block["name"], block["input"], block["id"]))
            elif kind == "tool_result":
                text = "".join(texts(anthropic_blocks(block.get("content"))))
                require(text or not block.get("is_error"), "an error result has no content")
                items.append(Item("tool", text, call_id=block["tool_use_id"]))
    system = "\n\n".join(texts(anthropic_blocks(body.get("system"))))
    return Seen("anthropic", body, system, [tool["name"] for tool in body.get("tools", ())], items)


def anthropic_blocks(content: str | list[Json] | None) -> list[Json]:
    if not content:
        return []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    require(all(text.strip() for text in texts(blocks)), "a text block is empty or blank")
    return blocks


def check_conversation(seen: Seen) -> None:
    """Checks a request against the strictest of the vendors' rules, whichever API it uses."""
    require(seen.body.get("stream") or seen.protocol == "chat", "this server only streams")
    require(seen.body.get("messages") or seen.body.get("input"), "there are no messages")
    require(len(set(seen.tools)) == len(seen.tools), "tool names must be unique")
    calls = [call for item in seen.messages for call in item.calls]
    for name in (*seen.tools, *(call.name for call in calls)):
        require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"bad tool name {name!r}")
    for call in calls:
        require(re.fullmatch(r"[\w-]{1,40}", call.id or "", re.ASCII), f"bad call id {call.id!r}")
    require(len({call.id for call in calls}) == len(calls), "call ids must be unique")
    waiting: set[str | None] = set()
    for item in seen.messages:
        if item.role == "tool":
            require(item.call_id in waiting, f"result {item.call_id!r} answers no open call")
            waiting.remove(item.call_id)
        else:
            require(not waiting, f"calls {waiting} are not directly followed by their results")
            waiting = {call.id for call in item.calls}
    require(not waiting, f"calls {waiting} have no results")


# The functions below write responses. A `Stream` is two lists: the events that carry the content,
# and the events that end the stream normally.

Stream = tuple[list[Json], list[Json]]


def pieces(value: Json | str) -> list[str]:
    """Splits a value's text into two halves, so that a client has to join them."""
    text = value if isinstance(value, str) else json.dumps(value)
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def has_calls(reply: Reply) -> bool:
    return any(isinstance(part, Call) for part in reply.content)


def write_chat(reply: Reply, model: str, number: int) -> Stream:
    common = {
        "id": f"chat_{number}",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": model,
    }

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.reasoning or "")]
    for text in (part for part in reply.content if isinstance(part, str)):
        deltas += [{"content": piece} for piece in pieces(text)]
    for index, call in enumerate(part for part in reply.content if isinstance(part, Call)):
        opening = {"id": call.id, "type": "function", "function": {"name": call.name}}
        rest = [{"function": {"arguments": piece}} for piece in pieces(call.arguments)]
        deltas += [{"tool_calls": [{"index": index} | delta]} for delta in (opening, *rest)]
    stop = "tool_calls" if has_calls(reply) else "stop"
    finish = {"stop": stop, "length": "length", "refusal": "content_filter"}[reply.finish]
    ending = [chunk({}, finish)]
    if reply.input_tokens is not None:
        usage = {
            "prompt_tokens": reply.input_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        ending.append(common | {"choices": [], "usage": usage})
    return [chunk(delta) for delta in deltas], ending


def whole_chat(reply: Reply, model: str) -> Json:
    """Returns a Chat Completions response for a request that did not ask for streaming."""
    calls = [
        {"id": call.id, "type": "function"}
        | {"function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in reply.content
        if isinstance(call, Call)
    ]
    text = "".join(part for part in reply.content if isinstance(part, str))
    message = {"role": "assistant", "content": text, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {
        "id": "chat",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
    }


def write_responses(reply: Reply, model: str, number: int) -> Stream:
    """Returns the events of a Responses stream.

    A text may have a `phase` attribute, and a call's name may have the form `namespace.name`.
    """
    common = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model}
    opening = common | {"status": "in_progress", "output": []}
    events: list[Json] = [{"type": "response.created", "response": opening}]
    output: list[Json] = []

    def add(item: Json, blank: Json, stream: str, value: str, **place: int) -> None:
        at = {"output_index": len(output)}
        delta = {"type": f"response.{stream}.delta", "item_id": item["id"], **at, **place}
        events.append({"type": "response.output_item.added", "item": item | blank, **at})
        events.extend(delta | {"delta": piece} for piece in pieces(value))
        events.append({"type": "response.output_item.done", "item": item, **at})
        output.append(item)

    origin = f"rs_{number}" if reply.reasoning else str(number)
    if thought := reply.reasoning:
        item: Json = {"type": "reasoning", "id": origin, "encrypted_content": signature(thought)}
        item["summary"] = [{"type": "summary_text", "text": thought}]
        add(item, {"summary": []}, "reasoning_summary_text", thought, summary_index=0)
    for index, part in enumerate(reply.content):
        if isinstance(part, str):
            item = {"type": "message", "id": f"msg_{index}_{origin}", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": part, "annotations": []}]
            item |= {"phase": part.phase} if hasattr(part, "phase") else {}
            add(item, {"content": []}, "output_text", part, content_index=0)
        else:
            arguments = "".join(pieces(part.arguments))
            item = {"type": "function_call", "id": f"fc_{index}_{origin}", "call_id": part.id}
            namespace, _, name = part.name.rpartition(".")
            item |= {"name": name, "arguments": arguments}
            item |= {"namespace": namespace} if namespace else {}
            add(item, {"arguments": ""}, "function_call_arguments", arguments)
    final = common | {"status": "completed", "output": output}
    if reason := {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.finish):
        final |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if reply.input_tokens is not None:
        final["usage"] = {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
    events.append({"type": f"response.{final['status']}", "response": final})
    numbered = [event | {"sequence_number": index} for index, event in enumerate(events)]
    return numbered[:-1], numbered[-1:]


def write_anthropic(reply: Reply, model: str, number: int) -> Stream:
    def deltas(kind: str, key: str, value: Json | str) -> list[Json]:
        return [{"type": f"{kind}_delta", key: piece} for piece in pieces(value)]

    def blocks() -> Iterator[tuple[Json, list[Json]]]:
        if thought := reply.reasoning:
            signed = {"type": "signature_delta", "signature": signature(thought)}
            block: Json = {"type": "thinking", "thinking": "", "signature": ""}
            yield block, [*deltas("thinking", "thinking", thought), signed]
        for part in reply.content:
            if isinstance(part, str):
                yield {"type": "text", "text": ""}, deltas("text", "text", part)
            else:
                block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
                yield block, deltas("input_json", "partial_json", part.arguments or "")

    usage = {
        "input_tokens": (reply.input_tokens or 0) - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    events: list[Json] = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    ]
    for index, (block, changes) in enumerate(blocks()):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in changes]
        events.append({"type": "content_block_stop", "index": index})
    stop = "tool_use" if has_calls(reply) else "end_turn"
    finish = {"stop": stop, "length": "max_tokens", "refusal": "refusal"}[reply.finish]
    last = {"delta": {"stop_reason": finish}, "usage": {"output_tokens": reply.output_tokens}}
    return events, [{"type": "message_delta"} | last, {"type": "message_stop"}]


def error_body(protocol: str, status: int, message: str) -> Json:
    if protocol == "anthropic":
        kinds = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"type": kind, "message": message, "code": None}}


READERS = {"chat": read_chat, "responses": read_responses, "anthropic": read_anthropic}
WRITERS = {"chat": write_chat, "responses": write_responses, "anthropic": write_anthropic}


def as_reply(answer: str | Sequence[str | Call] | Reply, number: int) -> Reply:
    """Converts an answer to a `Reply` whose content is a list and whose calls all have ids."""
    reply = answer if isinstance(answer, Reply) else Reply(answer)
    parts = [reply.content] if isinstance(reply.content, str) else list(reply.content)
    for index, part in enumerate(parts):
        if isinstance(part, Call) and part.id is None:
            parts[index] = replace(part, id=f"call_{number}_{index}")
    return replace(reply, content=parts)


class Handler(BaseHTTPRequestHandler):
    """Handles one connection to a `ModelServer`."""

    server: "ModelServer"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with self.server.changed:
            self.server.connections.add(self.connection)
        try:
            with suppress(OSError):
                super().handle()
        finally:
            with self.server.changed:
                self.server.connections.remove(self.connection)
                self.server.changed.notify_all()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError
        protocol = PATHS.get(self.path.partition("?")[0])
        if protocol is None:
            self.fail("chat", Failure(404, f"no such path: {self.path}"))
            return
        try:
            seen = READERS[protocol](json.loads(raw))
            check_conversation(seen)
        except (Malformed, LookupError, TypeError, ValueError) as error:
            self.server.record(self.server.refused, Refusal(repr(error), raw))
            self.fail(protocol, Failure(400, repr(error)))
            return
        number = self.server.record(self.server.requests, seen)
        answer = self.server.answer(seen)
        if isinstance(answer, Failure):
            self.fail(protocol, answer)
        elif seen.body.get("stream"):
            self.stream(seen, as_reply(answer, number), number)
        else:
            self.send_json(200, whole_chat(as_reply(answer, number), seen.body["model"]))

    def fail(self, protocol: str, failure: Failure) -> None:
        body = error_body(protocol, failure.status, failure.message)
        self.send_json(failure.status, body, **failure.headers)

    def send_json(self, status: int, value: Json, **more: str) -> None:
        body = json.dumps(value).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self.begin(status, headers | more)
        self.wfile.write(body)

    def stream(self, seen: Seen, reply: Reply, number: int) -> None:
        events, ending = WRITERS[seen.protocol](reply, seen.body["model"], number)
        if reply.then is None:
            events += ending
        elif reply.then == "error" and seen.protocol == "responses":
            events.append({"type": "error", "code": "server_error", "message": "Overloaded"})
        elif reply.then == "error":
            events.append(error_body(seen.protocol, 529, "Overloaded"))
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.chunk(f"{name}data: {json.dumps(event)}\n\n")
        if reply.then is None and seen.protocol == "chat":
            self.chunk("data: [DONE]\n\n")
        if reply.then == "hang":
            self.rfile.read()
        if reply.then in ("drop", "hang"):
            self.close_connection = True
        else:
            self.chunk("")

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, text: str) -> None:
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class ModelServer(ThreadingHTTPServer):
    """An HTTP server that answers each valid model request with the result of `respond`.

    `respond` runs in the request's thread and may block. If it raises an exception, the first such
    exception is raised again at the end of the `with` block. `env` holds the environment variables
    that point a client at this server.
    """

    request_queue_size = 512

    def __init__(self, respond: Callable[[Seen], Answer]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond = respond
        self.requests: list[Seen] = []
        self.refused: list[Refusal] = []
        self.connections: set[socket.socket] = set()
        self.changed = threading.Condition()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
        }
        self._errors: list[Exception] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
        with self.changed:
            for connection in self.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        if self._errors:
            raise self._errors[0]

    def wait_until(self, condition: Callable[[], object], timeout: float = 30) -> None:
        """Blocks until a condition on `requests`, `refused` or `connections` holds."""
        with self.changed:
            if not self.changed.wait_for(condition, timeout):
                raise TimeoutError(f"still waiting after {len(self.requests)} requests")

    def record(self, entries: list[Any], entry: object) -> int:
        """Appends an entry, wakes `wait_until`, and returns the new number of entries."""
        with self.changed:
            entries.append(entry)
            self.changed.notify_all()
            return len(entries)

    def answer(self, seen: Seen) -> Answer:
        try:
            return self.respond(seen)
        except Exception as error:
            self._errors.append(error)
            return Failure(400, f"the test's respond function raised {error!r}")
