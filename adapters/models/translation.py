"""Converts Retinue's messages to pydantic-ai's, and pydantic-ai's responses to Retinue's parts.

A response can contain data that only its vendor understands: the model's reasoning, and ids and
signatures on the text and tool calls around the reasoning. Vendors reject a history that has some
of this data without the rest, so it is kept or dropped as a whole, in one `Opaque` part for each
response.

The `Opaque` part holds an *outline* of the response: all its parts in order, with the text and the
tool calls left blank. The text and the calls are stored once, as ordinary parts. When the history
is sent to the same provider again, they are filled back into the outline. Any other provider gets
only the ordinary parts.
"""

import json
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters

from ...domain.values.base import JsonObject
from ...domain.values.messages import (
    Media,
    Message,
    Opaque,
    Part,
    ResponsePart,
    Text,
    ToolCall,
    ToolResult,
)
from .tool_schemas import MendedTool, renamed

_RESPONSE = TypeAdapter(ai.ModelResponse)
_STORED_FIELDS = {"parts", "model_name", "provider_name", "canonical_system"}
_VendorNeutralPart = ai.TextPart | ai.ToolCallPart
FAILED = "[The call failed.]"


class _PlainReturn(ai.ToolReturnPart):
    """A tool's result that stays plain text if the call has failed.

    Where an API has no flag for a failure, pydantic-ai wraps the text in JSON, which puts a whole
    traceback on one line. Here a first line says that the call failed.
    """

    def model_response_str(self, *, wrap_if_error: bool = True) -> str:
        text = super().model_response_str(wrap_if_error=False)
        return f"{FAILED}\n{text}" if wrap_if_error and self.outcome == "failed" else text


def to_parameters(
    instructions: Sequence[ai.InstructionPart], tools: Sequence[MendedTool]
) -> ModelRequestParameters:
    return ModelRequestParameters(
        instruction_parts=[part for part in instructions if part.content.strip()] or None,
        function_tools=[tool.definition for tool in tools],
    )


def to_history(messages: Sequence[Message], marks: Container[object]) -> list[ai.ModelMessage]:
    """Converts a conversation. All the messages between two responses become one request.

    For each number in `marks`, a mark for the prompt cache follows that many messages.
    """
    history: list[ai.ModelMessage] = []

    def add(parts: list[ai.ModelRequestPart]) -> None:
        if history and isinstance(last := history[-1], ai.ModelRequest):
            last.parts = [*last.parts, *parts]
        else:
            history.append(ai.ModelRequest(parts))

    for count, message in enumerate(messages, 1):
        if message.role != "assistant":
            add(_to_request_parts(message))
        elif (response := _to_response(message)).parts:
            history.append(response)
        if count in marks and history:
            add([ai.UserPromptPart([ai.CachePoint()])])
    return history


def from_response(
    response: ai.ModelResponse, tools: Sequence[MendedTool], provider: str, binding: JsonObject
) -> tuple[ResponsePart, ...]:
    """Converts a response to text and tool calls, after an `Opaque` outline if one is needed.

    `binding` is stored with the outline.
    """
    own_keys = {tool.spec.name: tool.own_keys for tool in tools if tool.sent_keys}
    parts: list[ResponsePart] = []
    outline: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            call: ai.ToolCallPart = part
            arguments = _with_own_keys(call.args or {}, own_keys.get(call.tool_name))
            parts.append(ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=arguments))
            outline.append(replace(call, tool_name="", args=None, tool_call_id=""))
        elif not isinstance(part, ai.TextPart):
            outline.append(part)
        elif part.content:
            parts.append(Text(text=part.content))
            outline.append(replace(part, content="", citations=None))
    if any(not isinstance(part, _VendorNeutralPart) or part.provider_details for part in outline):
        data = _RESPONSE.dump_python(
            replace(response, parts=outline), mode="json", include=_STORED_FIELDS
        )
        parts.insert(0, Opaque(provider=provider, data=data | binding))
    return tuple(parts)


def _with_own_keys(
    arguments: JsonObject | str, own_keys: Mapping[str, str] | None
) -> JsonObject | str:
    """Gives renamed parameters their own names back. Text that is no JSON object stays as it is."""
    if not own_keys:
        return arguments
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments
    # The result is text, as from the server, so that the engine checks it in the usual way.
    return json.dumps(renamed(parsed, own_keys)) if isinstance(parsed, dict) else arguments


def _to_request_parts(message: Message) -> list[ai.ModelRequestPart]:
    """Converts a message that is not from the model, such as a prompt or tool results.

    Anthropic rejects blank text, so a placeholder is sent for an empty result or message.
    """
    if message.role == "tool":
        results: list[list[Part]] = []
        for part in message.parts:
            results += [[]] if isinstance(part, ToolResult) else []
            results[-1].append(part)
        return [
            _to_return(first, rest) for first, *rest in results if isinstance(first, ToolResult)
        ]
    content: list[ai.UserContent] = []
    for part in message.parts:
        if isinstance(part, Media):
            content.append(ai.BinaryContent(part.data, media_type=part.media_type))
        elif isinstance(part, Text) and part.text.strip():
            content.append(part.text)
    match content:
        case []:
            return [ai.UserPromptPart("(empty message)")]
        # Some local servers do not accept a list of content blocks.
        case [str(text)]:
            return [ai.UserPromptPart(text)]
        case _:
            return [ai.UserPromptPart(content)]


def _to_return(result: ToolResult, attachments: list[Part]) -> ai.ToolReturnPart:
    """Converts a tool's result. A text among its attachments says why one was left out."""
    notes = [part.text for part in attachments if isinstance(part, Text)]
    text = "\n".join([result.text if result.text.strip() else "(no output)", *notes])
    files = [
        ai.BinaryContent(part.data, media_type=part.media_type)
        for part in attachments
        if isinstance(part, Media)
    ]
    return _PlainReturn(
        _legal_name(result.name),
        [text, *files] if files else text,
        result.call_id,
        outcome="failed" if result.is_error else "success",
    )


def _to_response(message: Message) -> ai.ModelResponse:
    """Rebuilds a logged response, with any vendor data that the message still has."""
    neutral_parts = [
        _to_neutral_part(part) for part in message.parts if isinstance(part, Text | ToolCall)
    ]
    response = ai.ModelResponse(neutral_parts)
    for part in message.parts:
        if isinstance(part, Opaque):
            response = _fill_outline(part, neutral_parts) or response
    parts = [p for p in response.parts if not isinstance(p, ai.TextPart) or p.content.strip()]
    # Anthropic and OpenAI both reject a response that ends in reasoning, as a response can when it
    # is cut off.
    while parts and isinstance(parts[-1], ai.ThinkingPart):
        parts.pop()
    return replace(response, parts=parts)


def _to_neutral_part(part: Text | ToolCall) -> _VendorNeutralPart:
    if isinstance(part, Text):
        return ai.TextPart(part.text)
    arguments = part.arguments
    if isinstance(arguments, str):
        arguments = {"INVALID_JSON": arguments}
    return ai.ToolCallPart(_legal_name(part.name), arguments, part.id)


def _fill_outline(
    opaque: Opaque, neutral_parts: list[_VendorNeutralPart]
) -> ai.ModelResponse | None:
    """Fills the logged text and tool calls into the blanks of a stored outline.

    Returns None if the outline cannot be parsed, or if its blanks do not match the parts.
    """
    try:
        outline = _RESPONSE.validate_python(opaque.data)
    except ValidationError:
        return None
    blanks = [part for part in outline.parts if isinstance(part, _VendorNeutralPart)]
    if [blank.part_kind for blank in blanks] != [part.part_kind for part in neutral_parts]:
        return None
    for blank, part in zip(blanks, neutral_parts, strict=True):
        if isinstance(blank, ai.TextPart) and isinstance(part, ai.TextPart):
            blank.content = part.content
        elif isinstance(blank, ai.ToolCallPart) and isinstance(part, ai.ToolCallPart):
            blank.tool_name, blank.args = part.tool_name, part.args
            blank.tool_call_id = part.tool_call_id
    return outline


def _legal_name(name: str) -> str:
    """Makes a tool name acceptable to the vendors' APIs.

    A model can invent a tool name that its own API then rejects as part of the history.
    """
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"
