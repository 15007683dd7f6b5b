"""Converts an MCP server's tools to `ToolSpec` values, and its results to text and files."""

import json
import logging
import math
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from hashlib import sha256
from typing import Any

from mcp import Client, types
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from ...domain.errors import MissingDependency, explain
from ...domain.presets.preset import Limits
from ...domain.values.base import JsonObject
from ...domain.values.claude_code import mended_name
from ...domain.values.messages import Media, truncate
from ...domain.values.tools import TOOL_NAME, RemoteTool, ToolSpec

log = logging.getLogger("retinue.models")

MOST_TOOLS = 500
DESCRIPTION_BYTES = 4096
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
# Each tool is checked against this version of MCP. Later versions accept all that it accepts.
_LISTING_VERSION = "2025-11-25"


class MalformedToolFilter:
    """A middleware for the MCP client that takes malformed tools out of a server's listing.

    The SDK validates a listing as a whole, so one malformed tool would cost all the server's tools.
    """

    def __init__(self, server: str, hide: Callable[[str], str]) -> None:
        self._server, self._hide = server, hide

    async def __call__(
        self, message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]
    ) -> JsonObject:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        return result | {
            "tools": [tool for each in result["tools"] if (tool := self._usable(each))]
        }

    def _usable(self, listed: Any) -> JsonObject | None:
        name = listed.get("name") if isinstance(listed, dict) else None
        try:
            return _checked(listed)
        except (ValueError, RecursionError) as error:
            reason = explain(error) if isinstance(error, ValidationError) else str(error)
            log.warning(
                "The tool %s of the MCP server %s is malformed, so it is left out: %s",
                truncate(self._hide(name), 200) if isinstance(name, str) else "without a name",
                self._server,
                truncate(self._hide(reason), 500),
            )
            return None


def _checked(listed: Any) -> JsonObject:
    """Returns one tool's listing, mended if that is safe, or raises `ValueError`."""
    if not isinstance(listed, dict):
        raise ValueError("it is not an object")
    # Retinue does not use the other fields, so a mistake in them does no harm.
    used = ("name", "title", "description", "inputSchema", "annotations")
    tool = {key: listed[key] for key in used if listed.get(key) is not None}
    if isinstance(schema := tool.get("inputSchema"), dict):
        tool["inputSchema"] = schema if "type" in schema else {"type": "object", **schema}
    validate_server_result("tools/list", _LISTING_VERSION, {"tools": [tool]})
    if not _can_be_stored(schema, Limits().json_depth):
        raise ValueError("its schema is nested too deeply, or has a number that is not finite")
    return tool


def _can_be_stored(value: object, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_can_be_stored(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


async def list_tools(
    client: Client, server: str, hide: Callable[[str], str]
) -> tuple[ToolSpec, ...]:
    """Lists at most `MOST_TOOLS` of a server's tools. `hide` removes secrets from descriptions."""
    tools: dict[str, types.Tool] = {}
    cursor = None
    while len(tools) < MOST_TOOLS:
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    if not tools:
        raise MissingDependency("it offers no tools")
    specs, names = [], _names(server, list(tools)[:MOST_TOOLS])
    taken = set(names.values())
    for own, name in names.items():
        tool = tools[own]
        # Rules and hooks use the server's own name, or the name that Claude Code makes of it.
        known_as = dict.fromkeys(f"mcp__{server}__{each}" for each in (own, mended_name(own)))
        aliases = [each for each in known_as if each not in taken]
        hints = tool.annotations or types.ToolAnnotations()
        specs.append(
            ToolSpec(
                name=name,
                description=truncate(hide(tool.description or tool.title or ""), DESCRIPTION_BYTES),
                parameters=tool.input_schema,
                effect="read" if hints.read_only_hint else "execute",
                idempotent=bool(hints.idempotent_hint),
                needs_approval=True,
                mcp=RemoteTool(server=server, name=own, aliases=tuple(aliases)),
            )
        )
    return tuple(specs)


def _names(server: str, tools: Collection[str]) -> dict[str, str]:
    """Maps the server's name for each tool to the name that the model sees.

    The name gets a prefix, and invalid characters become underscores. If the result is too long, or
    the replacement makes it clash with another name, it is given a digest as a suffix.
    """
    prefix = f"mcp__{server}__"
    names = {own: prefix + mended_name(own) for own in tools}
    uses = Counter(names.values())
    for own, name in names.items():
        if not TOOL_NAME.fullmatch(name) or (uses[name] > 1 and name != prefix + own):
            digest = sha256(own.encode())
            while (renamed := f"{name[:55]}_{digest.hexdigest()[:8]}") in uses:
                digest.update(b".")
            names[own], uses[renamed] = renamed, 1
    return names


def result_text(result: types.CallToolResult) -> str:
    """Returns a result as text. Structured content is included only if there is no text block."""
    lines = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if not has_text and result.structured_content is not None:
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(filter(None, lines))


def attachments_of(result: types.CallToolResult) -> tuple[Media, ...]:
    """Returns the images, sounds and other files in a result. A text file is passed as text."""
    files = filter(None, map(_block_media, result.content))
    return tuple(file for file in files if file.as_text() is None)


def _block_media(block: types.ContentBlock) -> Media | None:
    with suppress(ValueError):
        match block:
            case (
                types.ImageContent(data=data, mime_type=kind)
                | types.AudioContent(data=data, mime_type=kind)
                | types.EmbeddedResource(
                    resource=types.BlobResourceContents(blob=data, mime_type=str(kind))
                )
            ) if _MEDIA_TYPE.fullmatch(kind):
                return Media(media_type=kind, data=b64decode(data))
    return None


def _block_text(block: types.ContentBlock) -> str:
    if (file := _block_media(block)) and (text := file.as_text()):
        return text
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource():
            return f"[resource: {block.resource.uri}]"
        case types.ResourceLink():
            return f"[resource: {block.uri}]"
        case _:
            return f"[{block.type}: {block.mime_type}]"
