"""Reports the bytes that arrive on a model's HTTP connection.

The vendors' SDKs discard keep-alives and comments, and a model that thinks may send nothing else
for minutes. So the bytes are observed below the SDK, through the HTTP client's event hooks. The
hooks are on a client only while Retinue has a call on it, and they ignore other code's requests.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# The read timeouts that the SDKs and pydantic-ai have by default. They would cut a call short of a
# longer `model_silence_seconds`, so they are lifted. A timeout that a user has chosen stays.
_DEFAULT_READ_SECONDS = (600, 1200)
# The default of 5 s can run out only because the process is busy starting many other calls.
_CONNECT_SECONDS = 30
_KEPT_BYTES = 4_000


@dataclass(slots=True)
class WireListener:
    """What the call in the current task wants from the hooks, and what the hooks have found.

    If the server answers HTTP 200 with no stream of events, the SDKs discard the body. Its start
    is then in `other_body`.
    """

    on_bytes: Callable[[], None]
    keep_timeout: bool
    media_type: str = ""
    other_body: bytes = b""


_listener: ContextVar[WireListener | None] = ContextVar("retinue_wire_listener", default=None)
_open_calls: Counter[Any] = Counter()


@contextmanager
def listening(client: Any, listener: WireListener) -> Iterator[None]:
    """Tells the listener whenever data arrives for a request that is made within the block."""
    if client is None:
        yield
        return
    # The lists of hooks are replaced and not changed, because a request may be iterating over them.
    hooks = {"request": _lift_default_timeouts, "response": _observe_body}
    if not _open_calls[client]:
        for event, hook in hooks.items():
            client.event_hooks[event] = [*client.event_hooks[event], hook]
    _open_calls[client] += 1
    outer = _listener.get()
    _listener.set(listener)
    try:
        yield
    finally:
        _listener.set(outer)
        _open_calls[client] -= 1
        if not _open_calls[client]:
            del _open_calls[client]
            for event, hook in hooks.items():
                client.event_hooks[event] = [h for h in client.event_hooks[event] if h is not hook]


async def _lift_default_timeouts(request: Any) -> None:
    listener, timeouts = _listener.get(), request.extensions.get("timeout", {})
    if listener and not listener.keep_timeout and timeouts.get("read") in _DEFAULT_READ_SECONDS:
        lifted = {"connect": _CONNECT_SECONDS, "read": None, "write": None, "pool": None}
        request.extensions = {**request.extensions, "timeout": lifted}


async def _observe_body(response: Any) -> None:
    if (listener := _listener.get()) is None:
        return
    listener.on_bytes()
    read = response.aiter_bytes
    listener.media_type = response.headers.get("content-type", "").partition(";")[0]
    listener.other_body = b""
    is_other = response.status_code == 200 and listener.media_type != "text/event-stream"

    # The SDKs read a body, and its lines, through this method, in both `httpx` and `httpx2`.
    async def aiter_bytes(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        async with aclosing(read(*args, **options)) as chunks:
            async for chunk in chunks:
                listener.on_bytes()
                if is_other:
                    listener.other_body += chunk[: _KEPT_BYTES - len(listener.other_body)]
                yield chunk

    response.aiter_bytes = aiter_bytes
