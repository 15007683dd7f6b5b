"""Parses the requests of the three APIs, and checks that their messages fit together."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from .prefixes import as_blocks
from .values import Call, Item, Json, Seen, require, signature
from .vendor_rules import check_vendor_rules

PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


def read_request(protocol: str, raw: bytes, headers: Mapping[str, str]) -> Seen:
    """Parses and checks a request.

    A broken rule raises `Malformed`. A body of the wrong shape raises one of `SHAPE_ERRORS`.
    """
    seen = READERS[protocol](json.loads(raw))
    check_vendor_rules(protocol, seen.body, len(raw))
    check_conversation(seen)
    return replace(seen, headers={name.lower(): value for name, value in headers.items()})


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
    given = [each for each in ids if each]
    require(len(set(given)) == len(given), "Duplicate item found")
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
    blocks = as_blocks(content)
    require(all(text.strip() for text in texts(blocks)), "a text block is empty or blank")
    return blocks


def check_conversation(seen: Seen) -> None:
    """Checks a request against the strictest of the vendors' rules, whichever API it uses."""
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


READERS = {"chat": read_chat, "responses": read_responses, "anthropic": read_anthropic}
