"""A model whose answers come from a function, for tests, demos and simulation."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...domain.values.messages import ResponsePart, Text, ToolCall
from ...domain.values.model_calls import Endpoint, FinishReason, ModelFailure, Request, Response
from ...domain.values.usage import Usage

ReplyContent: TypeAlias = str | ToolCall | Sequence[str | ToolCall]


@dataclass(frozen=True, slots=True)
class Reply:
    """A scripted answer that also sets a finish reason, usage, a pause or a failure.

    The model first streams the text in `said`. It then awaits `pause` and raises `failure`, if they
    are given.
    """

    said: ReplyContent = ""
    finish: FinishReason = "stop"
    usage: Usage | None = None
    pause: Callable[[], Awaitable[object]] | None = None
    failure: ModelFailure | None = None


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Returns a tool call for a scripted model to make."""
    return ToolCall(id="", name=tool, arguments=arguments)


class ScriptedModel:
    """A model that answers by calling your function `respond(request)`.

    The function may be plain or async. It returns text, a `call`, a list of calls and text, or a
    `Reply`. A plain function runs on the event loop, so it should not block.

    Unless a `Reply` gives the usage, a response has no price, and counts one token for every four
    characters of the last message and of the answer.
    """

    may_answer_empty, unsent_calls = False, 0

    def __init__(
        self,
        respond: Callable[[Request], ReplyContent | Reply | Awaitable[ReplyContent | Reply]],
        *,
        name: str = "scripted",
        priced: bool = False,
    ) -> None:
        self._respond = respond
        self.name, self.priced = name, priced
        self.context_tokens: int | None = None

    @property
    def endpoints(self) -> tuple[Endpoint]:
        return (Endpoint(self.name, "", self.priced),)

    async def respond(self, request: Request, on_text: Callable[[str], None]) -> Response:
        answer = self._respond(request)
        if inspect.isawaitable(answer):
            answer = await answer
        reply = answer if isinstance(answer, Reply) else Reply(answer)
        said = [reply.said] if isinstance(reply.said, str | ToolCall) else reply.said
        parts: list[ResponsePart] = [Text(text=s) if isinstance(s, str) else s for s in said]
        text = "".join([each for each in said if isinstance(each, str)])
        on_text(text)
        if reply.pause:
            await reply.pause()
        if reply.failure:
            raise reply.failure
        last_message = request.messages[-1].text if request.messages else ""
        usage = reply.usage or Usage(len(last_message) // 4 + 1, 0, 0, len(text) // 4 + 1, None)
        return Response(tuple(parts), usage, reply.finish, self.name, self.name)

    async def close(self) -> None:
        """Does nothing, because a scripted model has no connection."""
