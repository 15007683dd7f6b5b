"""Each vendor's own limits on tool schemas, media and sizes, with the vendor's error messages."""

import re

from .prefixes import RECENT_MODELS, as_blocks, prompt_blocks
from .prompt_cache import cache_marks
from .values import Json, require

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
ANTHROPIC_REQUEST_BYTES = 32_000_000
ANTHROPIC_IMAGE_BYTES = 10 << 20
ANTHROPIC_PROPERTY_KEY = "^[a-zA-Z0-9_.-]{1,64}$"
CHAT_TOOLS = 128


def check_vendor_rules(protocol: str, body: Json, size: int) -> None:
    """Checks the body of a request, which had `size` bytes."""
    if protocol == "anthropic":
        require(size <= ANTHROPIC_REQUEST_BYTES, "Request exceeds the maximum size", 413)
        check_anthropic(body)
    elif protocol == "chat":
        check_chat(body)
    else:
        check_responses(body)


def check_anthropic(body: Json) -> None:
    for at, tool in enumerate(body.get("tools", ())):
        # A tool that the vendor defines, such as web search, has a type and no schema.
        if tool.get("type") in (None, "custom"):
            check_anthropic_schema(f"tools.{at}.custom.input_schema", tool["input_schema"])
    for block in prompt_blocks(body):
        for part in block.parts:
            check_anthropic_media(block.path, part)
    for at, message in enumerate(body["messages"]):
        kinds = [block["type"] for block in as_blocks(message.get("content"))]
        require(
            kinds[-1:] != ["thinking"],
            f"messages.{at}: The final block in an assistant message cannot be `thinking`.",
        )
    if body["messages"] and body["model"].startswith(RECENT_MODELS):
        require(
            body["messages"][-1]["role"] != "assistant",
            "This model does not support assistant message prefill.",
        )
    cache_marks(body)


def check_anthropic_schema(path: str, schema: Json) -> None:
    require("type" in schema, f"{path}.type: Field required")
    require(schema["type"] == "object", f"{path}.type: Input should be 'object'")
    require(
        not {"oneOf", "allOf", "anyOf"} & set(schema),
        f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level",
    )
    require(
        all(re.fullmatch(ANTHROPIC_PROPERTY_KEY, key) for key in schema.get("properties", ())),
        f"{path}.properties: Property keys should match pattern '{ANTHROPIC_PROPERTY_KEY}'",
    )


def check_anthropic_media(path: str, block: Json) -> None:
    kind = block.get("type")
    if kind not in ("image", "document") or block["source"]["type"] != "base64":
        return
    source, path = block["source"], f"{path}.{kind}.source.base64"
    allowed = IMAGE_TYPES if kind == "image" else ("application/pdf",)
    require(
        source["media_type"] in allowed,
        f"{path}.media_type: Input should be {' or '.join(map(repr, allowed))}",
    )
    require(
        kind != "image" or len(source["data"]) <= ANTHROPIC_IMAGE_BYTES,
        f"{path}: image exceeds the maximum size",
    )


def check_chat(body: Json) -> None:
    tools = body.get("tools", ())
    require(
        len(tools) <= CHAT_TOOLS,
        f"Invalid 'tools': array too long. Expected an array with maximum length {CHAT_TOOLS}, "
        f"but got an array with length {len(tools)} instead.",
        code="array_above_max_length",
    )
    for tool in tools:
        check_openai_function(tool["function"])
    for message in body["messages"]:
        for part in as_blocks(message.get("content")):
            if part["type"] == "image_url":
                check_openai_image(part["image_url"]["url"])


def check_responses(body: Json) -> None:
    for tool in body.get("tools", ()):
        if tool.get("type") == "function":
            check_openai_function(tool)
    for entry in body["input"]:
        for part in as_blocks(entry.get("content") or entry.get("output")):
            if part["type"] == "input_image":
                check_openai_image(part.get("image_url") or "")


def check_openai_function(function: Json) -> None:
    # A function without arguments may leave its schema out.
    schema = function.get("parameters") or {"type": "object"}
    require(
        schema.get("type") == "object"
        and not {"oneOf", "anyOf", "allOf", "enum", "not"} & set(schema),
        f"Invalid schema for function '{function['name']}': schema must have type 'object' and "
        "not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
        code="invalid_function_parameters",
    )


def check_openai_image(url: str) -> None:
    if inline := re.match(r"data:([^;,]*)", url):
        require(
            inline[1] in IMAGE_TYPES,
            "You uploaded an unsupported image. Please make sure your image has one of the "
            "following formats: ['png', 'jpeg', 'gif', 'webp'].",
            code="invalid_image_format",
        )
