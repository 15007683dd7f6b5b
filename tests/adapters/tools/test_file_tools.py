"""Tests the built-in tools that read and search files, and the paths that file tools refuse."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import pytest

from retinue.adapters.tools import search_patterns, searching
from retinue.adapters.tools.files import FILE_TOOLS
from retinue.adapters.tools.searching import NO_MATCHES
from retinue.adapters.workspace.file_access import Workspace
from retinue.adapters.workspace.path_subjects import subjects
from retinue.domain.errors import (
    InvalidInput,
    LimitExceeded,
    MissingDependency,
    NotAllowed,
    NotFound,
)
from retinue.domain.presets.preset import Limits
from retinue.domain.values.subjects import UNKNOWN
from retinue.engine.ports import Confinement
from support.file_tools import Folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return Folder(tmp_path / "work")


@pytest.fixture
def outside(tmp_path, folder):
    """A folder whose name starts like the workspace's, and two links to it."""
    secret = Folder(tmp_path / "work-outside").write("secret.txt")
    (folder.root / "file-link").symlink_to(secret)
    (folder.root / "folder-link").symlink_to(secret.parent)
    return secret.parent


def test_the_tools_only_read_and_take_the_arguments_that_models_know():
    assert {name: list(t.spec.parameters["properties"]) for name, t in FILE_TOOLS.items()} == {
        "Read": ["file_path", "offset", "limit", "pages", "allow_large"],
        "Glob": ["pattern", "path"],
        "Grep": [
            *("pattern", "path", "glob", "-i", "type", "output_mode", "-A", "-B", "-C", "context"),
            *("-n", "-o", "multiline", "head_limit", "offset"),
        ],
    }
    for name, tool in FILE_TOOLS.items():
        assert (tool.spec.name, tool.spec.builtin, tool.spec.effect) == (name, name, "read")


async def test_an_agent_with_no_workspace_is_told_so():
    with pytest.raises(MissingDependency, match="no workspace"):
        await Folder(None).call("Read", file_path="a")


@pytest.mark.parametrize("content", [b"one\ntwo\n", b"one\ntwo", b"\xef\xbb\xbfone\r\ntwo\r\n"])
async def test_a_bom_and_line_endings_make_no_difference(folder, content):
    folder.write("a", content)
    assert await folder.call("Read", file_path="a") == ["     1\tone", "     2\ttwo"]
    assert await folder.call("Grep", pattern="^one$") == ["a:1:one"]


async def test_bytes_that_are_not_utf8_are_replaced(folder):
    folder.write(os.fsdecode(b"caf\xe9"), b"caf\xe9\n")
    assert await folder.call("Grep", pattern="caf") == ["caf\ufffd:1:caf\ufffd"]


async def test_read_gives_a_window_and_says_where_to_go_on(folder):
    folder.write("a", "one\ntwo\nthree\n")
    assert await folder.call("Read", file_path="a", offset=2, limit=1) == [
        "     2\ttwo",
        "[More lines follow. Read on with offset=3.]",
    ]
    assert await folder.call("Read", file_path="a", offset=3, limit=1) == ["     3\tthree"]
    assert await folder.call("Read", file_path="a", offset=4) == ["[The file has no line 4.]"]


async def test_read_says_when_a_file_is_empty(folder):
    folder.write("a", "")
    assert await folder.call("Read", file_path="a") == ["[The file is empty.]"]


async def test_a_page_and_its_mark_fit_in_a_tool_result(folder):
    folder.write("a", ("\U0001f35e" * 1000 + "\n") * 200)
    page = await folder.call("Read", file_path="a", limit=10**30)
    assert len("\n".join(page).encode()) < Limits().tool_output_bytes
    assert page[-1].endswith(f"offset={len(page)}.]")


async def test_a_huge_line_is_cut_without_being_held_in_memory(folder):
    folder.write("a", b"x" * 40_000_000 + b"\nneedle\n")
    tracemalloc.start()
    try:
        page = await folder.call("Read", file_path="a")
        hits = await folder.call("Grep", pattern="needle")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "[line cut" in page[0]
    assert page[1] == "     2\tneedle"
    assert hits == ["[Line 1 of a was searched only to column 4000000.]", "a:2:needle"]
    assert peak < 30_000_000


async def test_grep_shows_the_part_of_a_long_line_that_matched(folder):
    folder.write("a", "x" * 50_000 + "needle" + "x" * 50_000)
    [hit] = await folder.call("Grep", pattern="needle")
    assert "xneedlex" in hit
    assert "[line cut" in hit
    assert len(hit) < 500


async def test_what_is_not_a_text_file_is_refused_or_skipped_without_blocking(folder):
    folder.write("binary", b"needle\0")
    folder.write("folder/text")
    os.mkfifo(folder.root / "pipe")
    (folder.root / "loop").symlink_to("loop")
    reasons = {"binary": "binary", "folder": "folder", "pipe": "regular", "loop": "cannot be read"}
    for name, reason in reasons.items():
        with pytest.raises(InvalidInput, match=f"{name} .*{reason}"):
            await folder.call("Read", file_path=name)
    with pytest.raises(InvalidInput, match="regular"):
        await folder.call("Grep", pattern="needle", path="pipe")
    assert await folder.call("Grep", pattern="needle") == ["folder/text:1:needle"]
    assert await folder.call("Glob", pattern="**") == ["binary", "folder/text"]


@pytest.mark.parametrize(
    ("name", "error"), [("gone", NotFound), ("a\0", InvalidInput), ("a" * 5000, InvalidInput)]
)
async def test_a_bad_path_is_an_error_for_the_model(folder, name, error):
    with pytest.raises(error):
        await folder.call("Read", file_path=name)


@pytest.mark.parametrize(
    "name", ["../work-outside/secret.txt", "../gone", "file-link", "folder-link/secret.txt", "{}"]
)
@pytest.mark.contract("AUTH-6")
async def test_no_path_leads_out_of_the_workspace(folder, outside, name):
    name = name.format(outside)
    for tool, arguments in [
        ("Read", {"file_path": name}),
        ("Glob", {"pattern": "*", "path": name}),
        ("Glob", {"pattern": f"{name}/*"}),
        ("Grep", {"pattern": "needle", "path": name}),
        ("Write", {"file_path": name, "content": "changed"}),
        ("Edit", {"file_path": name, "old_string": "needle", "new_string": "changed"}),
    ]:
        with pytest.raises(NotAllowed, match="outside the workspace"):
            await folder.call(tool, **arguments)


async def test_searches_do_not_follow_links_out_of_the_workspace(folder, outside):
    for pattern in ("**", "*/*", "*/../../*/*", "{..,x}/*/*"):
        assert await folder.call("Glob", pattern=pattern) == [NO_MATCHES]
    assert await folder.call("Grep", pattern="needle") == [NO_MATCHES]


async def test_absolute_paths_and_links_work_inside_a_linked_workspace(folder, tmp_path):
    (folder.root / "link").symlink_to(folder.write("a"))
    (folder.root / "again").symlink_to(folder.root)
    (tmp_path / "alias").symlink_to(folder.root)
    alias = Folder(tmp_path / "alias")
    assert await alias.call("Read", file_path=f"{alias.root}/link") == ["     1\tneedle"]
    assert await alias.call("Glob", pattern=f"{alias.root}/**") == ["a", "link"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, ["src.py"]),
        ({"pattern": "**/*.py"}, [".ci/d.py", "src.py", "src/a.py", "src/deep/b.py"]),
        ({"pattern": "./src/*.{py,md}"}, ["src/a.py", "src/c.md"]),
        ({"pattern": "*/?.py", "path": "src"}, ["src/deep/b.py"]),
        ({"pattern": "src/a.py"}, ["src/a.py"]),
        ({"pattern": "gone/*"}, [NO_MATCHES]),
    ],
)
async def test_glob_lists_matching_files_sorted_and_relative(folder, arguments, expected):
    for name in ("src/deep/b.py", "src/c.md", "src/a.py", "src.py", ".ci/d.py"):
        folder.write(name)
    assert await folder.call("Glob", **arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["a.md:1:needle", "src/b.py:2:needle"]),
        ({"glob": "*.py"}, ["src/b.py:2:needle"]),
        ({"glob": "src/**"}, ["src/b.py:2:needle"]),
        ({"glob": "!*.py"}, ["a.md:1:needle"]),
        ({"path": "a.md"}, ["a.md:1:needle"]),
        ({"path": "src", "-i": True}, ["src/b.py:1:NEEDLE", "src/b.py:2:needle"]),
    ],
)
async def test_grep_is_narrowed_by_path_glob_and_case(folder, arguments, expected):
    folder.write("src/b.py", "NEEDLE\nneedle\n")
    folder.write("a.md")
    assert await folder.call("Grep", pattern="ne{2}dle", **arguments) == expected


@pytest.mark.parametrize(("tool", "pattern"), [("Glob", "*"), ("Grep", "needle")])
async def test_too_many_results_are_cut_with_advice(folder, tool, pattern):
    for number in range(searching.SEARCH_RESULTS + 1):
        folder.write(f"{number:04}")
    *results, mark = await folder.call(tool, pattern=pattern)
    assert len(results) == searching.SEARCH_RESULTS
    assert "Narrow" in mark


async def test_searches_skip_git_the_store_and_unnamed_dependencies(folder):
    for name in (".git/config", ".retinue/store.db", ".retinue/store.db-wal", ".venv/a"):
        folder.write(name)
    folder.write("web/node_modules/b")
    folder.write("c.md")
    assert await folder.call("Glob", pattern="**") == ["c.md"]
    assert await folder.call("Grep", pattern="needle") == ["c.md:1:needle"]
    assert await folder.call("Glob", pattern=".git/*") == [NO_MATCHES]
    assert await folder.call("Glob", pattern="web/node_modules/*") == ["web/node_modules/b"]
    with pytest.raises(NotAllowed):
        await folder.call("Read", file_path=".retinue/store.db")


async def test_a_store_of_any_name_keeps_its_locks_through_a_search(folder):
    path = folder.root / "agents.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(x); BEGIN IMMEDIATE")
        await folder.call("Grep", pattern="needle")
        with pytest.raises(NotAllowed):
            await folder.call("Read", file_path="agents.db-shm")
        write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
        other = subprocess.run([sys.executable, "-c", write, path], capture_output=True, text=True)
    assert "database is locked" in other.stderr


@pytest.mark.parametrize(
    ("tool", "pattern", "error"),
    [
        ("Grep", "(", InvalidInput),
        ("Grep", "(" * 1500 + ")" * 1500, InvalidInput),
        ("Grep", "((a{1000}){1000}){1000}", LimitExceeded),
        ("Glob", "{1..99999999}", InvalidInput),
    ],
    ids=["malformed", "too deep", "too many copies", "too many alternatives"],
)
async def test_a_pattern_that_cannot_be_compiled_is_refused(folder, tool, pattern, error):
    with pytest.raises(error):
        await folder.call(tool, pattern=pattern)


async def test_a_catastrophic_pattern_times_out_while_the_event_loop_runs(folder, monkeypatch):
    monkeypatch.setattr(search_patterns, "SEARCH_SECONDS", 0.5)
    folder.write("a", "a" * 100 + "!")
    await folder.call("Grep", pattern="loads the libraries")
    search = asyncio.create_task(folder.call("Grep", pattern="(a|aa)+$"))
    turns = 0
    while not (await asyncio.wait([search], timeout=0.001))[0]:
        turns += 1
    with pytest.raises(LimitExceeded, match="too long"):
        await search
    assert turns > 20


@pytest.mark.contract("AUTH-6")
@pytest.mark.parametrize(
    "name",
    [
        "retinue.toml",
        "a/Retinue.TOML",
        ".mcp.json",
        ".retinue/agents/a.md",
        "a/.Claude/b",
        ".codex/c",
    ],
)
async def test_what_sets_policy_is_out_of_reach_at_any_depth_and_in_any_case(folder, name):
    await folder.refuses(name)
    assert list(folder.root.iterdir()) == []
    (folder.root / "link").symlink_to(folder.write(name))
    await folder.refuses(name)
    await folder.refuses("link")
    assert await folder.call("Glob", pattern="**") == [NO_MATCHES]


@pytest.mark.contract("AUTH-6")
async def test_a_policy_file_that_is_a_link_protects_its_target(folder):
    (folder.root / "retinue.toml").symlink_to("settings.toml")
    (folder.root / "sub").mkdir()
    (folder.root / "sub/.mcp.json").symlink_to(folder.write("servers.json"))
    await folder.refuses("settings.toml")
    await folder.refuses("sub/.mcp.json")


@pytest.mark.contract("AUTH-6")
async def test_protected_files_and_folders_are_out_of_reach_even_by_hard_links(folder, tmp_path):
    store, role = folder.write("log.db"), folder.write("roles/a.md")
    policy = Folder(tmp_path).write("managed.toml")
    folder.confinement = Confinement(protected=(store, role.parent, policy, folder.root, tmp_path))
    for number, path in enumerate((store, role, policy, folder.write("log.db-journal"))):
        os.link(path, folder.root / f"hard{number}")
        await folder.refuses(f"hard{number}")
    for name in (
        "log.db",
        "LOG.db",
        "log.db-wal",
        "log.db-shm",
        "log.db-analytics/tables.duckdb",
        "roles/a.md",
        "roles/new.md",
    ):
        await folder.refuses(name)
    os.link(folder.write("roles-journal"), folder.root / "twin")
    assert await folder.call("Glob", pattern="**") == ["roles-journal", "twin"]


@pytest.mark.contract("AUTH-6")
async def test_a_hard_link_to_the_store_is_never_opened(folder, tmp_path):
    path = tmp_path / "agents.db"
    folder.confinement = Confinement(protected=(path,))
    with closing(sqlite3.connect(path, isolation_level=None)) as store:
        store.executescript("CREATE TABLE t(x); BEGIN IMMEDIATE")
        os.link(path, folder.root / "notes.txt")
        await folder.refuses("notes.txt")
        await folder.call("Grep", pattern="needle")
        write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
        other = subprocess.run([sys.executable, "-c", write, path], capture_output=True, text=True)
    assert "database is locked" in other.stderr


@pytest.mark.contract("AUTH-6")
async def test_gits_files_can_be_read_and_not_written(folder):
    folder.write(".git/config")
    assert await folder.call("Read", file_path=".git/config") == ["     1\tneedle"]
    for name in (".git/config", ".git/hooks/pre-commit", "sub/.git", "sub/.GIT/config"):
        await folder.refuses(name, ("Write", "Edit"))
    await folder.call("Write", file_path=".gitignore", content="")


@pytest.mark.contract("AUTH-6", "ISO-4")
async def test_a_parent_can_only_read_a_worktree_in_which_the_child_can_write(folder):
    tree = ".retinue/worktrees/ab12"
    child = Folder(folder.write(f"{tree}/retinue.toml").parent)
    folder.confinement = child.confinement = Confinement(protected=(folder.root / ".retinue",))
    await child.call("Write", file_path="a", content="needle")
    assert await folder.call("Grep", pattern="needle") == [NO_MATCHES]
    assert await folder.call("Grep", pattern="needle", path=tree) == [f"{tree}/a:1:needle"]
    assert await folder.call("Glob", pattern=f"{tree}/**") == [f"{tree}/a"]
    await folder.refuses(f"{tree}/a", ("Write", "Edit"))
    for name in (f"{tree}/retinue.toml", f"{tree}/../.gitignore", f"{tree}/../../agents/a.md"):
        await folder.refuses(name)
    await child.refuses("retinue.toml")


@pytest.mark.contract("AUTH-4")
async def test_searches_skip_what_is_concealed_by_either_of_its_names(folder):
    (folder.root / "to-secret").symlink_to(folder.write("secret"))
    (folder.root / "secret-link").symlink_to(folder.write("open/a"))
    (folder.root / "secret-folder").symlink_to("open")
    folder.confinement = Confinement(
        conceals=lambda path: str(path).startswith(f"{folder.root}/secret")
    )
    assert await folder.call("Glob", pattern="**") == ["open/a"]
    assert await folder.call("Grep", pattern="needle") == ["open/a:1:needle"]
    for path in ("secret", "to-secret", "secret-link", "secret-folder"):
        assert await folder.call("Grep", pattern="needle", path=path) == [NO_MATCHES]


@pytest.mark.contract("AUTH-6")
@pytest.mark.parametrize(
    ("tool", "arguments"), [("Read", {}), ("Write", {"content": "changed"})], ids=["Read", "Write"]
)
async def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(
    folder, outside, monkeypatch, tool, arguments
):
    swapped, locate = folder.write("sub/secret.txt").parent, Workspace.locate

    def locate_then_swap(*args, **kwargs):
        swapped.unlink() if swapped.is_symlink() else swapped.rename(folder.root / "old")
        path = locate(*args, **kwargs)
        swapped.symlink_to(outside)
        return path

    monkeypatch.setattr(Workspace, "locate", locate_then_swap)
    with pytest.raises((NotFound, InvalidInput)):
        await folder.call(tool, file_path="sub/secret.txt", **arguments)
    assert (outside / "secret.txt").read_text() == "needle\n"


@pytest.mark.contract("AUTH-6")
async def test_a_link_behind_a_loop_of_links_is_not_followed(folder, outside):
    (folder.root / "loop").symlink_to("loop")
    for name in ("loop/../file-link", "loop/../folder-link/secret.txt"):
        with pytest.raises((NotAllowed, NotFound, InvalidInput)):
            await folder.call("Read", file_path=name)


def names(workspace, name):
    own, *aliases = subjects(workspace, name)
    assert not own.alias
    assert all(each.alias for each in aliases)
    return own if own.partial else own.text, {each.text for each in aliases}


@pytest.mark.contract("AUTH-4")
def test_a_paths_subject_is_its_real_path_and_its_other_names_are_aliases(folder, monkeypatch):
    root = folder.root
    monkeypatch.setenv("HOME", str(root.parent))
    (root / "link").symlink_to("real")
    assert names(root, "") == (".", {str(root), "~/work"})
    assert names(root, "./x/../a") == ("a", {f"{root}/a", "~/work/a"})
    for name in ("link/a", f"{root}/link/a"):
        assert names(root, name) == (
            "real/a",
            {"link/a", f"{root}/link/a", "~/work/link/a", f"{root}/real/a", "~/work/real/a"},
        )
    assert names(root, "../a") == (UNKNOWN, {"../a", f"{root.parent}/a", "~/a"})


@pytest.mark.contract("AUTH-4")
def test_a_file_in_a_worktree_also_goes_by_its_names_in_the_main_checkout(folder):
    root, tree = folder.root, ".retinue/worktrees/ab12"
    assert names(root, f"{tree}/src/a")[1] >= {"src/a", f"{root}/src/a"}
    own, aliases = names(root / tree / "src", "a")
    assert own == "a"
    assert aliases >= {"src/a", f"{root}/src/a"}


@pytest.mark.parametrize("name", ["a\0", "\ud800", "a/" * 5000], ids=["null", "surrogate", "long"])
def test_an_invalid_path_is_an_unknown_subject(folder, name):
    assert subjects(folder.root, name) == (UNKNOWN,)


@pytest.mark.contract("FLT-4")
@pytest.mark.parametrize(
    "pattern",
    [
        "(?:" * 18 + "ab" + ")+" * 18,
        "(?:" * 18 + "ab" + "){1,}" * 18,
        "(?:" + "[ab]c" * 100 + "){2000}",
        "(?x)a{1 000 000}",
        "(?x)a{1#}\n000000}",
        "(?x)(?:a{999})#\n{999}",
        "(?:a{999}[)]){999}",
        "(?:a{999}[[:x])]){999}",
        r"(?fi)[\x00-\uffff]{2000}",
    ],
    ids=range(9),
)
async def test_a_pattern_that_would_compile_to_a_huge_program_is_refused(tmp_path, pattern):
    with pytest.raises(LimitExceeded, match="too large"):
        await Folder(tmp_path).call("Grep", pattern=pattern)


@pytest.mark.parametrize(
    "pattern",
    [r"(\w+)+" * 30, r"(?i)([[:alpha:]]+\d{40}){20}", r"(?x) \d{4} - \w+ # a year", "[:=]{80}"],
    ids=range(4),
)
async def test_a_pattern_with_many_ordinary_repeats_is_accepted(tmp_path, pattern):
    assert await Folder(tmp_path).call("Grep", pattern=pattern) == [NO_MATCHES]


@pytest.mark.contract("FLT-4")
def test_a_long_line_is_never_searched_with_the_gil_held(monkeypatch):
    released = []
    compiled = SimpleNamespace(search=lambda _, concurrent, timeout: released.append(concurrent))
    monkeypatch.setattr("regex.compile", lambda *_: compiled)
    find = search_patterns.PatternSearch().expression("a").find
    find("b" * 100), find("b" * 100_000)
    assert released == [False, True]


@pytest.mark.contract("FLT-4")
def test_a_path_of_too_many_parts_is_unknown_to_the_rules(tmp_path):
    assert subjects(tmp_path, "a/" * 99 + "b")[0].text.endswith("/a/b")
    assert subjects(tmp_path, "a/" * 100 + "b") == (UNKNOWN,)
