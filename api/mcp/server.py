"""Serves one root's delegation tools and its inbox over MCP, on standard input and output."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.metadata import version
from typing import Any, cast

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ConfigDict, Field

from ..adapters.host.line_process import MESSAGE_BYTES
from ..adapters.threads import in_thread
from ..domain.decisions.call_results import as_text, refusal_text
from ..domain.errors import InvalidInput, RetinueError, validating
from ..domain.values.base import Value
from ..handles.model_tools import ToolAnswer
from ..handles.root import Root

INBOX, INBOX_PAGE = "inbox", 20
INSTRUCTIONS = (
    "These tools start agents that outlive this connection. Nothing reaches you by itself here:"
    " collect a background agent's result with wait_agent or inbox. After a reconnect, or a call"
    " that timed out, list_agents and inbox show what became of your agents."
)
_READ_ONLY_TOOLS = (INBOX, "list_agents", "wait_agent")


# These are the arguments of the `inbox` tool. Models read the docstring as the tool's description.
class InboxArguments(Value):
    """Your agents' unread reports and results, oldest first. Each stays until acknowledged."""

    model_config = ConfigDict(title="Inbox")  # Clients see the title in the tool's schema.

    acknowledge: list[str] = Field([], description="The ids of messages that you are done with.")


async def serve(opening: AbstractAsyncContextManager[Root]) -> None:
    """Serves the root that `opening` opens, until the client closes the connection.

    The root is opened only after the transport has taken over standard output, so that stray output
    cannot reach the client.
    """
    try:
        async with stdio_server(cast(Any, _stdin_lines())) as (read, write), write, opening as lead:
            server: Server[Any] = Server(
                "retinue",
                version=version("retinue"),
                instructions=INSTRUCTIONS,
                on_list_tools=partial(_list_tools, lead),
                on_call_tool=partial(_call_tool, lead),
            )
            await server.run(read, write, server.create_initialization_options())
    except* RetinueError as group:
        raise group.exceptions[0] from None


async def _stdin_lines() -> AsyncIterator[str]:
    """Yields the lines of standard input, reading at most `MESSAGE_BYTES` at a time.

    The SDK's own reader has no limit on the length of a line, and a signal cannot cancel it.
    """
    channel = open(0, "rb", closefd=False)  # noqa: SIM115  A thread may still be reading.
    while line := await in_thread(partial(channel.readline, MESSAGE_BYTES)):
        yield line.decode(errors="replace")


async def _list_tools(lead: Root, context: object, page: object) -> types.ListToolsResult:
    schema = InboxArguments.model_json_schema()
    described = [
        *((tool.name, tool.description, tool.parameters) for tool in lead.tools()),
        (INBOX, schema.pop("description"), schema),
    ]
    return types.ListToolsResult(
        tools=[
            types.Tool(
                name=name,
                description=description,
                input_schema=parameters,
                annotations=types.ToolAnnotations(read_only_hint=name in _READ_ONLY_TOOLS),
            )
            for name, description, parameters in described
        ]
    )


async def _call_tool(
    lead: Root, context: object, request: types.CallToolRequestParams
) -> types.CallToolResult:
    try:
        answer = await _answer(lead, request.name, request.arguments or {})
    except RetinueError as error:
        answer = ToolAnswer(refusal_text(error), True)
    return types.CallToolResult(content=[types.TextContent(text=answer)], is_error=answer.is_error)


async def _answer(lead: Root, name: str, arguments: dict[str, Any]) -> ToolAnswer:
    """Runs one of the root's tools, or the `inbox` tool."""
    if tool := next((each for each in lead.tools() if each.name == name), None):
        return await tool.call(arguments)
    if name != INBOX:
        raise InvalidInput(f"there is no tool {name[:80]!r}")
    with validating():
        await lead.acknowledge(*InboxArguments.model_validate(arguments).acknowledge)
    mail = await lead.inbox(limit=INBOX_PAGE + 1)
    messages = [{"id": each.id, "text": each.framed} for each in mail[:INBOX_PAGE]]
    return ToolAnswer(as_text(messages=messages, more=len(mail) > INBOX_PAGE), False)
