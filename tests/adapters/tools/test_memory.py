"""Tests agents' memory tools and memory snapshots."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from retinue.adapters.tools.memory import MEMORY_READ, MEMORY_WRITE, NOTE_CHARACTERS, restore
from retinue.domain.errors import (
    InvalidInput,
    LimitExceeded,
    MissingDependency,
    NotAllowed,
    NotFound,
)
from retinue.domain.values.definitions import Memory
from retinue.domain.values.messages import REDACTED
from retinue.engine.ports import Confinement, Context

pytestmark = pytest.mark.contract("ISO-5")


class Notes:
    def __init__(self, project: Path, scope="project"):
        self.folder = project / ".retinue/memory/reviewer"
        self.snapshot = project / ".retinue/snapshots/reviewer"
        self.memory = Memory(scope=scope, folder=str(self.folder), snapshot=str(self.snapshot))
        site = Confinement(memory=self.memory, protected=(project / ".retinue",))
        self.context = Context(None, {}, "root", "agent", "key", None, site)

    def publish(self, name, text):
        (self.snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (self.snapshot / name).write_text(text)

    async def read(self, name=None):
        return await MEMORY_READ.call({"file_path": name} if name else {}, self.context)

    async def write(self, name, content="mine"):
        return await MEMORY_WRITE.call({"file_path": name, "content": content}, self.context)


@pytest.fixture(params=["project", "local"])
def notes(request, tmp_path):
    return Notes(tmp_path, request.param)


def test_the_tools_need_no_approval_and_may_be_repeated():
    specs = MEMORY_READ.spec, MEMORY_WRITE.spec
    assert [(s.name, s.builtin, s.effect, s.repeatable, s.needs_approval) for s in specs] == [
        ("MemoryRead", "MemoryRead", "read", True, False),
        ("MemoryWrite", "MemoryWrite", "write", True, False),
    ]


async def test_an_agent_with_no_memory_is_told_so():
    with pytest.raises(MissingDependency, match="no memory"):
        await MEMORY_READ.call({}, Context(None, {}, "root", "agent", "key", None))


async def test_the_folder_is_made_privately_by_the_first_write(notes, tmp_path):
    assert "empty" in await notes.read()
    with pytest.raises(NotFound):
        await notes.read("MEMORY.md")
    assert list(tmp_path.iterdir()) == []
    await notes.write("topics/a.md", "detail")
    assert notes.folder.stat().st_mode & 0o777 == 0o700
    assert await notes.read() == "Files:\ntopics/a.md"
    await notes.write("MEMORY.md", "index")
    assert await notes.read() == "Files:\nMEMORY.md\ntopics/a.md\n\nMEMORY.md:\nindex"
    assert await notes.read("topics/a.md") == "detail"


@pytest.mark.parametrize("snapshot", [False, True])
async def test_only_local_memory_is_hidden_from_git(notes, tmp_path, snapshot):
    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.run(
            ["git", *arguments], cwd=tmp_path, env=env, capture_output=True
        ).stdout

    git("init")
    if snapshot:
        notes.publish("a.md", "theirs")
        notes.publish(".gitignore", "")
    await notes.write("MEMORY.md")
    with pytest.raises(NotAllowed):
        await notes.write(".gitignore", "")
    assert bool(git("status", "--porcelain", notes.folder)) == (notes.memory.scope == "project")


async def test_no_path_leads_out_of_the_folder(notes, tmp_path):
    await notes.write("a")
    (tmp_path / "secret").write_text("secret")
    (notes.folder / "MEMORY.md").symlink_to(tmp_path / "secret")
    for name in ("../other/a", str(tmp_path / "secret"), "MEMORY.md"):
        for call in (notes.read, notes.write):
            with pytest.raises(NotAllowed, match="outside your memory"):
                await call(name)
    assert await notes.read() == "Files:\na"


async def test_only_the_users_own_memory_may_be_behind_a_link(notes, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / ".retinue").mkdir()
    notes.folder.parent.symlink_to(tmp_path / "elsewhere")
    for call in (notes.read, notes.write):
        with pytest.raises(NotAllowed, match="link"):
            await call("a")
    await Notes(tmp_path, "user").write("a")
    assert (tmp_path / "elsewhere/reviewer/a").read_text() == "mine"


@pytest.mark.contract("LOG-9")
async def test_a_note_holds_no_redaction_mark(notes):
    with pytest.raises(InvalidInput, match="secret"):
        await notes.write("a", REDACTED)


async def test_what_can_be_written_can_be_read_whole(notes):
    await notes.write("a", "x" * NOTE_CHARACTERS)
    assert await notes.read("a") == "x" * NOTE_CHARACTERS
    with pytest.raises(LimitExceeded):
        await notes.write("a", "x" * (NOTE_CHARACTERS + 1))
    (notes.folder / "a").write_text("x" * (NOTE_CHARACTERS + 1))
    assert "is cut" in await notes.read("a")


@pytest.mark.parametrize("left", [None, (), (".gitignore",)], ids=["absent", "empty", "emptied"])
async def test_a_snapshots_regular_files_fill_empty_memory(notes, tmp_path, left):
    if left is not None:
        notes.folder.mkdir(parents=True)
        for name in left:
            (notes.folder / name).write_text("*\n")
    notes.publish("deep/a.md", "theirs")
    (tmp_path / "secret").write_text("secret")
    (notes.snapshot / "file-link").symlink_to(tmp_path / "secret")
    (notes.snapshot / "folder-link").symlink_to(tmp_path)
    os.mkfifo(notes.snapshot / "pipe")
    assert await notes.read() == "Files:\ndeep/a.md"
    assert notes.folder.stat().st_mode & 0o777 == 0o700


async def test_a_snapshot_that_is_a_link_fills_nothing(notes, tmp_path):
    (tmp_path / "secret").write_text("secret")
    notes.snapshot.parent.mkdir(parents=True)
    notes.snapshot.symlink_to(tmp_path)
    assert "empty" in await notes.read()


async def test_a_snapshot_never_replaces_or_adds_to_existing_memory(notes):
    await notes.write("a")
    notes.publish("a", "theirs")
    notes.publish("b", "theirs")
    assert (await notes.read(), await notes.read("a")) == ("Files:\na", "mine")


async def test_agents_that_begin_at_once_lose_neither_the_snapshot_nor_a_note(notes):
    for number in range(5):
        notes.publish(f"theirs{number}", "theirs")
    await asyncio.gather(*(notes.write(f"mine{number}") for number in range(10)))
    assert len((await notes.read()).split("\n")) == 1 + 5 + 10
    assert list(notes.folder.parent.iterdir()) == [notes.folder]


async def test_restoring_moves_existing_memory_aside(notes):
    notes.publish("a", "theirs")
    assert restore(notes.memory) is None
    await notes.write("a")
    aside = restore(notes.memory)
    assert ((aside / "a").read_text(), await notes.read("a")) == ("mine", "theirs")


async def test_restoring_without_a_snapshot_changes_nothing(notes):
    await notes.write("a")
    for memory in (notes.memory, notes.memory.model_copy(update={"snapshot": None})):
        with pytest.raises(NotFound, match="no snapshot"):
            restore(memory)
    assert await notes.read("a") == "mine"
