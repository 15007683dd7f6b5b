"""Calls the built-in file tools on a real folder, without an engine."""

from pathlib import Path

import pytest

from retinue.adapters.tools.editing import EDIT, WRITE
from retinue.adapters.tools.files import FILE_TOOLS
from retinue.domain.errors import NotAllowed
from retinue.engine.ports import Confinement, Context


class Folder:
    def __init__(self, root: Path | None):
        self.root = root
        self.confinement = Confinement()

    def write(self, name, content="needle\n"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    async def call(self, tool, **arguments):
        context = Context(None, {}, "root", "agent", "key", self.root, self.confinement)
        tools = FILE_TOOLS | {"Write": WRITE, "Edit": EDIT}
        output = await tools[tool].call(arguments, context)
        return (output if tool in FILE_TOOLS else output.text).split("\n")

    async def refuses(self, name, tools=("Read", "Grep", "Write", "Edit")):
        calls = {
            "Read": {"file_path": name},
            "Grep": {"pattern": "needle", "path": name},
            "Write": {"file_path": name, "content": "changed"},
            "Edit": {"file_path": name, "old_string": "needle", "new_string": "changed"},
        }
        for tool in tools:
            with pytest.raises(NotAllowed):
                await self.call(tool, **calls[tool])
