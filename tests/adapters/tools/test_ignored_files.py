"""Tests that Glob and Grep skip what git ignores, in real repositories."""

import os

import pytest

from retinue.adapters.tools import ignored_files
from retinue.engine.ports import Confinement
from support.file_tools import Folder
from support.repositories import make_repository, sh, working_in
from support.script import eventually

pytestmark = pytest.mark.contract("WORK-2")


@pytest.fixture(params=["repository", "plain folder"])
def folder(request, tmp_path):
    (root := tmp_path / "work").mkdir()
    if request.param == "repository":
        sh(root, "git init -q")
    return Folder(root)


@pytest.fixture
def checkout(tmp_path):
    return Folder(make_repository(tmp_path / "work"))


def fill(folder, rules, *names):
    folder.write(".gitignore", rules)
    for name in names:
        folder.write(name)


async def found(folder, **arguments):
    """The files in which Grep finds the needle, and the notes of its result."""
    arguments |= {"pattern": "needle", "output_mode": "files_with_matches"}
    lines = await folder.call("Grep", **arguments)
    notes = [line for line in lines if line.startswith(("[", "No matches"))]
    return [line for line in lines if line not in notes], "\n".join(notes)


async def test_a_build_folder_does_not_hide_the_real_hit(folder):
    fill(folder, "build/\n", "src/a.py")
    folder.write("build/a.py", "needle\n" * 600)
    note = (
        "[Skipped what .gitignore names: build/. To search an ignored path, name it in the call.]"
    )
    assert await folder.call("Grep", pattern="needle") == ["src/a.py:1:needle", note]
    assert await folder.call("Glob", pattern="**/*.py") == ["src/a.py", note]


async def test_nothing_is_said_if_nothing_that_the_call_wants_was_skipped(folder):
    fill(folder, "build/\n*.log\n", "a.py", "a.log", "src/b.py", "build/c.py")
    assert await folder.call("Glob", pattern="*.py") == ["a.py"]
    assert await found(folder, path="src") == (["src/b.py"], "")


@pytest.mark.parametrize(
    "rules", [b"*.log\n!keep.log\n/top", b"\xef\xbb\xbf*.log\r\n!keep.log\r\n/top"]
)
async def test_nested_rules_and_negations_apply_wherever_the_search_starts(folder, rules):
    fill(folder, rules, "a.log", "keep.log", "top", "a/top", "a/b.log", "a/c.log", "a/b/d.tmp")
    folder.write("a/.gitignore", "!c.log\n*.tmp\n")
    assert (await found(folder))[0] == ["a/c.log", "a/top", "keep.log"]
    assert (await found(folder, path="a"))[0] == ["a/c.log", "a/top"]


async def test_rules_apply_where_only_a_subfolder_has_any(folder):
    for name in ("a.log", "web/a.log", "web/b"):
        folder.write(name)
    folder.write("web/.gitignore", "*.log")
    assert (await found(folder))[0] == ["a.log", "web/b"]


@pytest.mark.parametrize("rules", ["out/", "out", "out/*\n!out/.keep", "/out/**", None])
async def test_an_ignored_path_is_searched_if_the_call_names_it(folder, rules):
    for name in ("out/a", "out/deep/b", "src/c"):
        folder.write(name)
    folder.write("out/.keep", "")
    folder.write(*((".gitignore", rules) if rules else ("out/.gitignore", "*")))
    assert (await found(folder))[0] == ["src/c"]
    for named in ({"path": "out"}, {"glob": "out/**"}, {"glob": "./out/**/?"}):
        assert await found(folder, **named) == (["out/a", "out/deep/b"], "")
    for named in ({"path": "out/deep"}, {"path": "out/deep/b"}):
        assert await found(folder, **named) == (["out/deep/b"], "")
    for glob in ("out/deep/*", "out/deep/b"):
        assert (await found(folder, glob=glob))[0] == ["out/deep/b"]
    assert await folder.call("Glob", pattern="out/**/?") == ["out/a", "out/deep/b"]
    assert await folder.call("Glob", pattern="?", path="out") == ["out/a"]


async def test_a_glob_without_a_wildcard_names_its_file(folder):
    fill(folder, ".env\n", ".env", "node_modules/x/a")
    assert await folder.call("Glob", pattern=".env") == [".env"]
    assert await found(folder, glob=".env") == ([".env"], "")
    assert await found(folder, glob="node_modules/x/*") == (["node_modules/x/a"], "")


async def test_the_note_is_short_and_names_nothing_that_a_rule_conceals(folder):
    fill(folder, "*.log\nsecret*\n", "secret", "secrets/a", *(f"{n}.log" for n in range(7)))
    folder.confinement = Confinement(
        conceals=lambda path: path.parts[-1] == "secret" or "secrets" in path.parts[:-1]
    )
    _, note = await found(folder)
    assert "names: 0.log, 1.log, 2.log, 3.log, 4.log and 2 more." in note


async def test_tracked_files_are_searched_and_the_exclude_file_applies(checkout):
    fill(checkout, "build/\n*.lock\n", "build/kept", "build/made", "a.lock", "b.lock", "mine")
    checkout.write(".git/info/exclude", "mine\n")
    sh(checkout.root, "git add -f build/kept a.lock")
    assert (await found(checkout))[0] == ["a.lock", "build/kept"]
    assert await found(checkout, path="build") == (["build/kept", "build/made"], "")


async def test_a_workspace_in_a_subfolder_follows_the_rules_above_it(checkout):
    fill(checkout, "*.log\n", "app/a.log", "app/b")
    assert (await found(Folder(checkout.root / "app")))[0] == ["b"]


async def test_a_workspace_that_its_repository_ignores_follows_only_its_own_rules(checkout):
    fill(checkout, "*\n", "app/a.log", "app/b")
    checkout.write("app/.gitignore", "*.log\n")
    assert (await found(Folder(checkout.root / "app")))[0] == ["b"]


async def test_a_worktree_is_not_hidden_by_the_ignore_file_beside_it(checkout):
    tree = ".retinue/worktrees/ab12"
    checkout.write(".retinue/.gitignore", "*\n")
    checkout.write(".retinue/worktrees/.gitignore", "*\n")
    checkout.write(".git/info/exclude", "mine\n")
    sh(checkout.root, f"git worktree add -q {tree}")
    fill(child := Folder(checkout.root / tree), "build/\n", "a", "build/b", "mine")
    assert (await found(child))[0] == ["a"]
    assert (await found(checkout, path=tree))[0] == [f"{tree}/a"]


async def test_a_nested_repository_follows_its_own_rules(checkout):
    fill(checkout, "*.log\n", "a.log")
    fill(Folder(make_repository(checkout.root / "lib")), "*.tmp\n", "b.log", "c.tmp")
    assert (await found(checkout))[0] == ["lib/b.log"]


async def test_a_repository_cannot_make_a_search_start_a_program(checkout, monkeypatch):
    fill(checkout, "*.log\n", "a", "a.log")
    ran = checkout.root / "ran"
    checkout.write("bin/git", f"#!/bin/sh\ntouch {ran}\n").chmod(0o755)
    sh(checkout.root, f"git config core.fsmonitor {checkout.root}/bin/git")
    monkeypatch.setenv("PATH", f"{checkout.root}/bin:{os.environ['PATH']}")
    assert (await found(checkout))[0] == ["a"]
    assert not ran.exists()


async def test_an_ignore_file_that_blocks_git_does_not_block_the_search(folder, monkeypatch):
    monkeypatch.setattr(ignored_files, "GIT_SECONDS", 0.3)
    folder.write("a")
    os.mkfifo(folder.root / ".gitignore")
    files, note = await found(folder)
    assert files == ["a"] and "git took too long" in note
    await eventually(lambda: not working_in(folder.root))


async def test_a_pattern_that_backtracks_does_not_hang_the_search(checkout, monkeypatch):
    monkeypatch.setattr(ignored_files, "GIT_SECONDS", 0.3)
    deep = "a/" * 40 + "a" * 100
    fill(checkout, "**/" * 30 + "*a" * 30 + "*[b]\n", deep)
    assert (await found(checkout))[0] == [deep]


async def test_a_search_says_so_if_git_is_missing_or_fails(checkout, monkeypatch, tmp_path):
    fill(checkout, "*.log\n", "a.log")
    checkout.write(".git/index", "damaged")
    note = "[Ignored files may be included, because {}.]"
    assert await found(checkout) == (["a.log"], note.format("git could not read the repository"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert await found(checkout) == (["a.log"], note.format("git is not installed"))


async def test_rules_that_list_what_is_not_ignored_apply_in_a_named_folder(folder):
    fill(folder, "*\n!*/\n!*.py\nbuild/\n", "src/a.py", "src/build/b.py", "src/notes")
    for named in ({"path": "src"}, {"glob": "src/**"}):
        files, note = await found(folder, **named)
        assert files == ["src/a.py"] and "src/build/" in note
    assert (await found(folder, path="src/build"))[0] == ["src/build/b.py"]


async def test_a_glob_can_rule_a_folder_out_or_be_absolute(folder, tmp_path):
    fill(folder, "", "src/a", "tests/deep/b")
    [top] = {path.parent for path in tmp_path.resolve().rglob("src")}
    for glob in ("!tests", "!tests/", "!**/deep", f"{top}/src/*"):
        assert (await found(folder, glob=glob))[0] == ["src/a"], glob
