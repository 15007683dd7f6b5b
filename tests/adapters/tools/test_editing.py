"""Tests the built-in tools that write and edit files."""

import asyncio
import errno
import os

import pytest

from retinue.adapters.tools import editing
from retinue.adapters.tools.editing import EDIT, WRITE
from retinue.domain.errors import InvalidInput, LimitExceeded, MissingDependency, NotFound
from retinue.domain.values.messages import REDACTED
from retinue.engine.ports import Context


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a"


def within(workspace):
    return Context(None, {}, "root", "agent", "key", workspace)


async def write(workspace, name, content="text"):
    return (await WRITE.call({"file_path": name, "content": content}, within(workspace))).text


async def edit(file, old, new, **more):
    arguments = {"file_path": file.name, "old_string": old, "new_string": new, **more}
    return (await EDIT.call(arguments, within(file.parent))).text


def test_both_tools_need_approval_and_are_not_repeated_after_a_crash():
    for name, spec in {"Write": WRITE.spec, "Edit": EDIT.spec}.items():
        assert (spec.name, spec.builtin, spec.effect) == (name, name, "write")
        assert spec.needs_approval
        assert not spec.repeatable


async def test_write_makes_missing_folders_and_writes_the_text_as_given(tmp_path):
    assert await write(tmp_path, "x/y/a") == "Created x/y/a."
    assert await write(tmp_path, "x/y/a", "\xe9\r\n\n") == "Replaced x/y/a."
    assert (tmp_path / "x/y/a").read_bytes() == b"\xc3\xa9\r\n\n"


@pytest.mark.contract("ISO-4")
async def test_a_workspace_that_has_vanished_is_not_made_again(tmp_path):
    with pytest.raises(MissingDependency, match="gone"):
        await write(tmp_path / "work", "x/a")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", [".", "folder", "pipe", "a/b", "new/", "~/b", "b" * 300])
async def test_what_cannot_be_a_file_is_not_written(tmp_path, file, name):
    file.touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InvalidInput):
        await write(tmp_path, name)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "folder", "pipe"]


async def test_a_file_keeps_its_mode_and_a_link_stays_a_link(tmp_path, file):
    file.touch()
    file.chmod(0o751)
    (tmp_path / "link").symlink_to("a")
    await write(tmp_path, "link", "one")
    await edit(tmp_path / "link", "one", "two")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("two", 0o751)
    assert (tmp_path / "link").is_symlink()


async def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, file, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InvalidInput, match="No space"):
        await write(tmp_path, "a")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("gone", "x", "not found"),
        ("b", "x", "occurs 3 times"),
        ("aa", "x", "occurs 2 times"),
        ("", "x", "old_string"),
        ("c", "c", "the same"),
    ],
)
async def test_an_edit_needs_exactly_one_match(file, old, new, reason):
    file.write_text("aaa b b b c")
    with pytest.raises(InvalidInput, match=reason):
        await edit(file, old, new)
    assert file.read_text() == "aaa b b b c"


async def test_an_edit_needs_a_text_file(file):
    with pytest.raises(NotFound):
        await edit(file, "a", "b")
    file.write_bytes(b"a\0")
    with pytest.raises(InvalidInput, match="binary"):
        await edit(file, "a", "b")


async def test_replace_all_replaces_every_match_with_the_text_as_it_is(file):
    file.write_bytes(b"a.\r\nb\r\na.\r\n")
    assert await edit(file, "a.\n", "\\1\n", replace_all=True) == "Replaced 2 occurrences in a."
    assert file.read_bytes() == b"\\1\r\nb\r\n\\1\r\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\r\nb\r\n", "a", "x\ny", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\nc\r\nd\re\r\n", "b\nc", "x\ny", b"a\r\nx\ny\r\nd\re\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xff\xe9 a \xc3\n", "a", "\xe9", b"\xff\xe9 \xc3\xa9 \xc3\n"),
    ],
)
async def test_an_edit_matches_what_read_shows_and_keeps_what_it_hides(
    file, before, old, new, after
):
    file.write_bytes(before)
    await edit(file, old, new)
    assert file.read_bytes() == after


async def test_no_file_is_read_or_made_past_the_size_limit(tmp_path, file, monkeypatch):
    monkeypatch.setattr(editing, "FILE_BYTES", 10)
    await write(tmp_path, "a", "x" * 10)
    with pytest.raises(LimitExceeded, match="10 bytes"):
        await write(tmp_path, "a", "\xe9" * 6)
    with pytest.raises(LimitExceeded):
        await edit(file, "x", "\xe9", replace_all=True)
    file.write_text("x" * 11)
    with pytest.raises(LimitExceeded):
        await edit(file, "x", "", replace_all=True)


@pytest.mark.contract("LOG-9")
async def test_a_redaction_mark_never_takes_a_secrets_place(tmp_path, file):
    file.write_text("key=hunter2\nport=1\n")
    with pytest.raises(InvalidInput, match="stands for a secret"):
        await write(tmp_path, "a", f"key={REDACTED}\nport=2\n")
    with pytest.raises(InvalidInput, match="stands for a secret"):
        await edit(file, "port=1", f"copy={REDACTED}")
    with pytest.raises(InvalidInput, match="stands for a secret"):
        await edit(file, f"key={REDACTED}\nport=1", "port=2")
    await edit(file, "port=1", "port=2")
    assert file.read_text() == "key=hunter2\nport=2\n"


@pytest.mark.contract("LOG-9")
async def test_a_file_that_already_spells_the_mark_can_be_edited_around_it(file):
    file.write_text(f"a {REDACTED}")
    await edit(file, "a", "b")
    assert file.read_text() == f"b {REDACTED}"


async def test_edits_of_one_file_at_the_same_time_are_all_kept(file):
    file.write_text("".join(f"<{number}>" for number in range(30)))
    await asyncio.gather(*(edit(file, f"<{number}>", "x") for number in range(30)))
    assert file.read_text() == "x" * 30
