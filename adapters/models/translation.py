"""Our messages as pydantic-ai's, and its responses as our parts.

All that only the vendor understands goes into one `Opaque` per response: the reasoning, and the
ids and signatures on the text and calls around it. Vendors refuse some of these without the others,
so they are kept or dropped together. Text and arguments are blanked there and stored once.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from ...domain.values.messages import (
    Media,
    Message,
    Opaque,
    ResponsePart,
    Text,
    ToolCall,
    ToolResult,
)
from ...domain.values.model_calls import Request

_RESPONSE = TypeAdapter(ai.ModelResponse)
_STORED_FIELDS = {"parts", "model_name", "provider_name", "canonical_system"}
_VendorNeutralPart = ai.TextPart | ai.ToolCallPart


def to_parameters(request: Request) -> ModelRequestParameters:
    instructions = request.instructions
    return ModelRequestParameters(
        instruction_parts=[ai.InstructionPart(instructions)] if instructions.strip() else None,
        function_tools=[
            # Left to infer `strict`, pydantic-ai closes every open object in the schema.
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in request.tools
        ],
    )


def to_history(messages: Sequence[Message], provider: str) -> list[ai.ModelMessage]:
    """Everything between two responses becomes one request."""
    history: list[ai.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            if (response := _to_response(message, provider)).parts:
                history.append(response)
        elif history and isinstance(last := history[-1], ai.ModelRequest):
            last.parts = [*last.parts, *_to_request_parts(message)]
        else:
            history.append(ai.ModelRequest(_to_request_parts(message)))
    return history


def from_response(response: ai.ModelResponse, provider: str) -> tuple[ResponsePart, ...]:
    parts: list[ResponsePart] = []
    outline: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            call: ai.ToolCallPart = part
            parts.append(
                ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=call.args or {})
            )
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
        parts.insert(0, Opaque(provider=provider, data=data))
    return tuple(parts)


def _to_request_parts(message: Message) -> list[ai.ModelRequestPart]:
    """Anthropic refuses blank text, so a stand-in is sent where there would be nothing else."""
    if message.role == "tool":
        return [
            ai.ToolReturnPart(
                _legal_name(part.name),
                part.text if part.text.strip() else "(no output)",
                part.call_id,
                outcome="failed" if part.is_error else "success",
            )
            for part in message.parts
            if isinstance(part, ToolResult)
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
        case [str(text)]:  # Not every local server takes a list of blocks.
            return [ai.UserPromptPart(text)]
        case _:
            return [ai.UserPromptPart(content)]


def _to_response(message: Message, provider: str) -> ai.ModelResponse:
    neutral_parts = [
        _to_neutral_part(part) for part in message.parts if isinstance(part, Text | ToolCall)
    ]
    response = ai.ModelResponse(neutral_parts)
    for part in message.parts:
        if isinstance(part, Opaque) and part.provider == provider:
            response = _fill_outline(part, neutral_parts) or response
    parts = [p for p in response.parts if not isinstance(p, ai.TextPart) or p.content.strip()]
    # Both vendors refuse reasoning that led to nothing, as when it was cut off.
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
    """The vendor's outline with the logged text and calls in its blanks, if they still fit."""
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
    """A model can invent a tool name that its own API then refuses in the history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"
