"""Converts an MCP server's tools to `ToolSpec` values, and its results to text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection
from hashlib import sha256

from mcp import Client, types

from ...domain.errors import MissingDependency
from ...domain.values.messages import truncate
from ...domain.values.tools import TOOL_NAME, RemoteTool, ToolSpec

MOST_TOOLS = 500
DESCRIPTION_BYTES = 4096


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
    specs = []
    for own, name in _names(server, list(tools)[:MOST_TOOLS]).items():
        tool = tools[own]
        hints = tool.annotations or types.ToolAnnotations()
        specs.append(
            ToolSpec(
                name=name,
                description=truncate(hide(tool.description or tool.title or ""), DESCRIPTION_BYTES),
                parameters=tool.input_schema,
                effect="read" if hints.read_only_hint else "execute",
                idempotent=bool(hints.idempotent_hint),
                needs_approval=True,
                mcp=RemoteTool(server=server, name=own),
            )
        )
    return tuple(specs)


def _names(server: str, tools: Collection[str]) -> dict[str, str]:
    """Maps the server's name for each tool to the name that the model sees.

    The name gets a prefix, and invalid characters become underscores. If the result is too long, or
    the replacement makes it clash with another name, it is given a digest as a suffix.
    """
    prefix = f"mcp__{server}__"
    names = {own: prefix + re.sub(r"[^A-Za-z0-9_-]", "_", own) for own in tools}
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


def _block_text(block: types.ContentBlock) -> str:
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
