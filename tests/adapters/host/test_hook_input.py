"""Tests the results of searches, as the hooks of Claude Code get them."""

import pytest

from retinue.adapters.host.hook_input import payload
from retinue.adapters.tools.files import FILE_TOOLS
from retinue.domain.values.hooks import Hook
from retinue.engine.ports import HookInput
from support.file_tools import Folder


@pytest.mark.contract("WORK-2")
@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Glob", {"pattern": "*.ts"}, ["[id].ts"]),
        ("Glob", {"pattern": "*.py"}, []),
        ("Grep", {"pattern": "needle", "output_mode": "files_with_matches"}, ["[id].ts"]),
    ],
)
async def test_the_notes_of_a_search_are_not_among_its_files(tmp_path, tool, arguments, expected):
    folder = Folder(tmp_path)
    folder.write(".gitignore", "made.*")
    for name in ("[id].ts", "made.ts", "made.py"):
        folder.write(name)
    text = "\n".join(await folder.call(tool, **arguments))
    hook = Hook(event="PostToolUse", command="true", dialect="claude-code")
    given = HookInput("root", "root", tool=FILE_TOOLS[tool].spec, arguments=arguments, text=text)
    assert "Skipped" in text
    assert payload(hook, given, tmp_path, "")["tool_response"]["filenames"] == expected
