"""Speaks JSON-RPC with an outside agent, one call at a time."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, TypeAlias

from ...domain.values.base import JsonObject
from .program import AgentProcess

# A handler receives the method and the parameters of each notification and request from the agent.
# It returns a request's result, or None to refuse the request.
Handler: TypeAlias = Callable[[str, JsonObject], Awaitable[JsonObject | None]]
METHOD_NOT_FOUND = -32601


class Rpc:
    """A JSON-RPC client that passes the agent's own requests and notifications to a `Handler`."""

    def __init__(self, program: AgentProcess, handle: Handler) -> None:
        self._program, self._handle, self._ids = program, handle, count(1)

    def request(self, method: str, params: JsonObject) -> JsonObject:
        """Builds a request with a new id, without sending it."""
        return {**notification(method, params), "id": next(self._ids)}

    async def call(self, method: str, params: JsonObject) -> Any:
        """Sends a request and returns its result, after handling earlier messages in order."""
        self._program.send(request := self.request(method, params))
        # If the agent cannot parse a request at all, its response has a null id.
        ours = (request["id"], None)
        while (response := await self.step()) is None or response.get("id", 0) not in ours:
            pass
        if error := response.get("error"):
            detail = f" ({error['data']})" if error.get("data") else ""
            raise self._program.failure(f"{method} failed: {error['message']}{detail}")
        return response["result"]

    async def step(self) -> JsonObject | None:
        """Handles the next message, or returns it if it is a response."""
        message = await self._program.receive()
        if "method" not in message:
            return message
        result = await self._handle(message["method"], message.get("params") or {})
        if "id" in message:
            refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
            answer: JsonObject = refusal if result is None else {"result": result}
            self._program.send({"jsonrpc": "2.0", "id": message["id"], **answer})
        return None


def notification(method: str, params: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "method": method, "params": params}
