"""The tools that an agent gets when its type has a memory."""

from ..values.tools import ToolSpec

NOTE_CHARACTERS = 50_000

_FILE = {"type": "string", "description": "A file in your memory, such as MEMORY.md."}
_CONTENT = {"type": "string", "description": f"Its text, up to {NOTE_CHARACTERS:,} characters."}

READ = ToolSpec(
    name="MemoryRead",
    builtin="MemoryRead",
    description="Reads a file of your memory. With none, lists them and shows MEMORY.md.",
    parameters={
        "type": "object",
        "properties": {"file_path": _FILE},
        "additionalProperties": False,
    },
    effect="read",
)
WRITE = ToolSpec(
    name="MemoryWrite",
    builtin="MemoryWrite",
    description="Writes a whole file of your memory, which later agents of your type can read.",
    parameters={
        "type": "object",
        "properties": {"file_path": _FILE, "content": _CONTENT},
        "required": ["file_path", "content"],
        "additionalProperties": False,
    },
    effect="write",
    idempotent=True,
)
