"""The HTTP side of the scripted model server."""

import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from .prompt_cache import PromptCache
from .reading import PATHS, SHAPE_ERRORS, read_request
from .thinking import ThinkingBindings
from .values import Answer, Failure, Json, Malformed, Refusal, Reply, Seen, require
from .writing import (
    KEEP_ALIVES,
    WHOLE_WRITERS,
    as_reply,
    error_body,
    server_sent_events,
    with_tokens,
)

MODELS = {
    "chat": "openai-chat:gpt-4o",
    "responses": "openai:gpt-4o",
    "anthropic": "anthropic:claude-sonnet-5-5",
}
KEEP_ALIVE_SECONDS = 0.05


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
            seen = read_request(protocol, raw, dict(self.headers))
            require(
                seen.body.get("stream") or protocol in self.server.unstreamed,
                "this server only streams",
            )
            seen = replace(seen, dropped_thinking=self.server.thinking.check(seen))
        except (Malformed, *SHAPE_ERRORS) as error:
            self.server.record(self.server.refused, Refusal(repr(error), raw))
            self.fail(protocol, getattr(error, "failure", Failure(400, repr(error))))
        else:
            self.serve(seen)

    def serve(self, seen: Seen) -> None:
        lookup = self.server.cache.look_up(seen) if self.server.count_tokens else None
        if lookup:
            seen = replace(seen, tokens=lookup.tokens)
        number = self.server.record(self.server.requests, seen)
        answer = self.server.answer(seen)
        if isinstance(answer, Failure):
            self.fail(seen.protocol, answer)
            return
        reply = with_tokens(as_reply(answer, number), seen.tokens)
        if lookup:
            self.server.cache.store(lookup)
        if reply.reasoning is not None:
            self.server.thinking.bind(seen, reply.reasoning)
        if seen.body.get("stream"):
            self.stream(seen, reply, number)
        else:
            self.send_json(
                200, WHOLE_WRITERS[seen.protocol](reply, reply.model or seen.body["model"])
            )

    def fail(self, protocol: str, failure: Failure) -> None:
        self.send_json(failure.status, error_body(protocol, failure), **failure.headers)

    def send_json(self, status: int, value: Json, **more: str) -> None:
        body = json.dumps(value).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        self.begin(status, headers | more)
        self.wfile.write(body)

    def stream(self, seen: Seen, reply: Reply, number: int) -> None:
        events = server_sent_events(seen, reply, number)
        # The first event opens the response, and the second opens the thought if there is one.
        opening = 1 if reply.reasoning is None else 2
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events[:opening]:
            self.chunk(event)
        thought_ends = time.monotonic() + reply.thinking_seconds
        while time.monotonic() < thought_ends:
            self.chunk(KEEP_ALIVES[seen.protocol])
            time.sleep(KEEP_ALIVE_SECONDS)
        for event in events[opening:]:
            self.chunk(event)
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

    With `count_tokens`, the input tokens of each reply are computed from the request's size, and
    the vendors' prompt caches apply. A response begins, and so fills the cache, when `respond`
    returns.
    """

    request_queue_size = 2048
    # The protocols in which a request need not ask for a stream. "anthropic" may be added.
    unstreamed: tuple[str, ...] = ("chat",)

    def __init__(self, respond: Callable[[Seen], Answer], *, count_tokens: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond = respond
        self.count_tokens = count_tokens
        self.cache = PromptCache()
        self.thinking = ThinkingBindings()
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
