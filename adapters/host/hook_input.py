"""Builds the JSON that a hook reads, with the fields that Claude Code gives its hooks."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...domain.values.base import JsonObject
from ...domain.values.claude_code import mended_name, names_there
from ...domain.values.foreign_arguments import agent_type_in
from ...domain.values.hooks import Hook
from ...domain.values.messages import Message, Part, Text, ToolCall, ToolResult
from ...domain.values.permission_rules import DELEGATING_TOOLS
from ...domain.values.tools import ToolSpec
from ...engine.ports import HookInput

# A line of a search's result that is a note to the model, and not a path.
_NOTE = re.compile(r"\[.* .*\.\]|No matches\. .*")


def payload(hook: Hook, given: HookInput, workspace: Path | None, transcript: str) -> JsonObject:
    """Returns the hook's input. `transcript` is the path of a file that holds the conversation."""
    as_there = hook.dialect == "claude-code"
    fields: JsonObject = {
        "session_id": given.root_id,
        "transcript_path": transcript,
        "cwd": workspace and str(workspace),
        "permission_mode": given.mode,
        "hook_event_name": hook.event,
    }
    # Claude Code's hooks tell a child from the main agent by whether these fields exist.
    if given.agent_id != given.root_id or not as_there:
        fields |= {"agent_id": given.agent_id, "agent_type": given.agent_type}
    if as_there and "agent_id" in fields:
        fields["agent_type"] = given.agent_type or "general-purpose"
    if (tool := given.tool) is None:
        if as_there and "agent_id" in fields and hook.agents != "main":
            fields |= {"hook_event_name": "SubagentStop", "agent_transcript_path": transcript}
        return fields | {
            "status": given.status,
            "last_assistant_message": given.text,
            "stop_hook_active": given.was_sent_back,
        }
    arguments = tool_input(hook, tool, given.arguments, workspace)
    fields |= {
        "tool_name": _name_there(tool) if as_there else tool.name,
        "tool_input": arguments,
        "tool_use_id": given.call_id,
    }
    if hook.event == "PostToolUse":
        fields["tool_response"] = _response(tool, arguments, given.text) if as_there else given.text
    return fields


def tool_input(
    hook: Hook, tool: ToolSpec, arguments: JsonObject, workspace: Path | None
) -> JsonObject:
    """Returns a call's arguments as the hook gets them, with the path of a file made absolute."""
    path = arguments.get("file_path") if tool.builtin else None
    if isinstance(path, str) and workspace and hook.dialect != "format-1":
        return arguments | {"file_path": os.path.normpath(workspace / path)}
    if tool.builtin in DELEGATING_TOOLS and hook.dialect == "claude-code":
        chosen = agent_type_in(tool.builtin, arguments)
        return arguments | {"subagent_type": chosen or "general-purpose"}
    if tool.takes_agent_type and "subagent_type" in arguments:
        return arguments | {"agent_type": agent_type_in(tool.builtin, arguments)}
    return arguments


def own_arguments(updated: JsonObject, shown: JsonObject, original: JsonObject) -> JsonObject:
    """Converts a hook's `updatedInput` back, by undoing what `tool_input` did to the arguments."""
    if updated == shown:
        return original
    own = dict(updated)
    if "subagent_type" in shown.keys() - original.keys():
        chosen = own.pop("subagent_type", shown["subagent_type"])
        own |= {} if chosen == shown["subagent_type"] else {"agent_type": chosen}
    elif "agent_type" in own and own.get("subagent_type") not in (None, shown.get("subagent_type")):
        own["agent_type"] = own["subagent_type"]
    return own


def transcript_lines(messages: Sequence[Message]) -> Iterator[str]:
    """Yields a line of JSON for each message, in the shape of Claude Code's transcripts."""
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = [block for part in message.parts if (block := _block(part))]
        content = message.text if message.role == "user" else blocks
        yield json.dumps({"type": role, "message": {"role": role, "content": content}}) + "\n"


def _block(part: Part) -> JsonObject | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        case ToolResult():
            result = {"tool_use_id": part.call_id, "content": part.text, "is_error": part.is_error}
            return {"type": "tool_result", **result}
    return None


def _name_there(tool: ToolSpec) -> str:
    if tool.mcp:
        return f"mcp__{tool.mcp.server}__{mended_name(tool.mcp.name)}"
    return next(iter(names_there(tool.builtin or "")), tool.kind)


def _response(tool: ToolSpec, arguments: JsonObject, text: str) -> Any:
    """Returns a tool's result in the shape that Claude Code's tool of the same name gives it."""
    path = arguments.get("file_path")
    match tool.builtin:
        case "Bash":
            return {"stdout": text, "stderr": "", "interrupted": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": text}}
        case "Write":
            return {"filePath": path, "content": arguments.get("content")}
        case "Edit":
            old, new = arguments.get("old_string"), arguments.get("new_string")
            return {"filePath": path, "oldString": old, "newString": new}
        case "Glob":
            return {"filenames": _paths_in(text)}
        case "Grep":
            mode = arguments.get("output_mode", "content")
            paths = _paths_in(text) if mode == "files_with_matches" else []
            return {"mode": mode, "filenames": paths, "content": text}
    blocks = [{"type": "text", "text": text}]
    return blocks if tool.mcp else {"content": blocks}


def _paths_in(result: str) -> list[str]:
    return [line for line in result.splitlines() if not _NOTE.fullmatch(line)]
