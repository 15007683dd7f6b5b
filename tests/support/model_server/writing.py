"""Builds the responses of the three APIs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .values import Call, Failure, InputTokens, Json, Reply, Seen, signature

# The events that carry the content, and the events that end the stream normally.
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
    ending = [chunk({}, reply.stop_reason or finish)]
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

    origin = f"rs_{number}" if reply.reasoning is not None else str(number)
    if (thought := reply.reasoning) is not None:
        item: Json = {"type": "reasoning", "id": origin, "encrypted_content": signature(thought)}
        item["summary"] = [{"type": "summary_text", "text": thought}] if thought else []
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
    reasons = {"length": "max_output_tokens", "refusal": "content_filter"}
    if reason := reply.stop_reason or reasons.get(reply.finish):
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
        if (thought := reply.reasoning) is not None:
            signed = {"type": "signature_delta", "signature": signature(thought)}
            block: Json = {"type": "thinking", "thinking": "", "signature": ""}
            yield block, [*deltas("thinking", "thinking", thought), signed]
        for part in reply.content:
            if isinstance(part, str):
                yield {"type": "text", "text": ""}, deltas("text", "text", part)
            else:
                block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
                yield block, deltas("input_json", "partial_json", part.arguments or "")

    usage = anthropic_usage(reply) | {"output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    events: list[Json] = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    ]
    for index, (block, changes) in enumerate(blocks()):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in changes]
        events.append({"type": "content_block_stop", "index": index})
    last = {
        "delta": {"stop_reason": anthropic_stop_reason(reply)},
        "usage": {"output_tokens": reply.output_tokens},
    }
    return events, [{"type": "message_delta"} | last, {"type": "message_stop"}]


def whole_anthropic(reply: Reply, model: str) -> Json:
    """Returns a Messages response for a request that did not ask for streaming."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        for part in reply.content
    ]
    return {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": anthropic_stop_reason(reply),
        "usage": anthropic_usage(reply),
    }


def anthropic_usage(reply: Reply) -> Json:
    return {
        "input_tokens": (reply.input_tokens or 0) - reply.cached_tokens - reply.cache_write_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "cache_creation": {
            "ephemeral_5m_input_tokens": reply.cache_write_tokens - reply.hour_write_tokens,
            "ephemeral_1h_input_tokens": reply.hour_write_tokens,
        },
        "output_tokens": reply.output_tokens,
    }


def anthropic_stop_reason(reply: Reply) -> str:
    stop = "tool_use" if has_calls(reply) else "end_turn"
    finish = {"stop": stop, "length": "max_tokens", "refusal": "refusal"}[reply.finish]
    return reply.stop_reason or finish


WRITERS = {"chat": write_chat, "responses": write_responses, "anthropic": write_anthropic}
WHOLE_WRITERS = {"chat": whole_chat, "anthropic": whole_anthropic}

KEEP_ALIVES = {
    "chat": ": keep-alive\n\n",
    "responses": 'event: keepalive\ndata: {"type": "keepalive"}\n\n',
    "anthropic": 'event: ping\ndata: {"type": "ping"}\n\n',
}
ANTHROPIC_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error_body(protocol: str, failure: Failure) -> Json:
    if failure.body is not None:
        return failure.body
    error: Json = {"type": failure.type or error_type(protocol, failure.status)}
    error["message"] = failure.message
    if protocol != "anthropic":
        return {"error": error | {"code": failure.code}}
    return {"type": "error", "error": error | ({"code": failure.code} if failure.code else {})}


def error_type(protocol: str, status: int) -> str:
    if protocol == "anthropic" and status in ANTHROPIC_ERROR_TYPES:
        return ANTHROPIC_ERROR_TYPES[status]
    if status < 500:
        return "invalid_request_error"
    return "api_error" if protocol == "anthropic" else "server_error"


def error_event(protocol: str, error: Json | None, opening: Json) -> Json:
    """Returns the event that ends a stream with `error`, which is an overload by default."""
    if protocol == "responses" and error is None:
        return {"type": "error", "code": "server_error", "message": "Overloaded"}
    if protocol == "responses":
        failed = opening["response"] | {"status": "failed", "error": error}
        return {"type": "response.failed", "response": failed}
    overload = error_body(protocol, Failure(529, "Overloaded"))
    return overload if error is None else overload | {"error": error}


def server_sent_events(seen: Seen, reply: Reply, number: int) -> list[str]:
    """Returns the text of each event in the stream that answers a request."""
    events, ending = WRITERS[seen.protocol](reply, reply.model or seen.body["model"], number)
    if seen.dropped_thinking:
        events[0]["message"]["input_transformations"] = [
            {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"}
            for path in seen.dropped_thinking
        ]
    if reply.then is None:
        events += ending
    elif reply.then == "error":
        events.append(error_event(seen.protocol, reply.error, events[0] if events else {}))
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    if reply.then is None and seen.protocol == "chat":
        lines.append("data: [DONE]\n\n")
    return lines


def as_reply(answer: str | Sequence[str | Call] | Reply, number: int) -> Reply:
    """Converts an answer to a `Reply` whose content is a list and whose calls all have ids."""
    reply = answer if isinstance(answer, Reply) else Reply(answer)
    parts = [reply.content] if isinstance(reply.content, str) else list(reply.content)
    for index, part in enumerate(parts):
        if isinstance(part, Call) and part.id is None:
            parts[index] = replace(part, id=f"call_{number}_{index}")
    return replace(reply, content=parts, then="error" if reply.error else reply.then)


def with_tokens(reply: Reply, tokens: InputTokens | None) -> Reply:
    """Returns a reply that reports the counted tokens, unless it is scripted to report no usage."""
    if tokens is None or reply.input_tokens is None:
        return reply
    return replace(
        reply,
        input_tokens=tokens.total,
        cached_tokens=tokens.read,
        cache_write_tokens=tokens.written,
        hour_write_tokens=tokens.written_for_an_hour,
    )
