"""Tests the arguments of Grep that models know from Claude Code."""

import re

import pytest

import retinue
from retinue.adapters.tools import matching_lines, search_patterns
from retinue.adapters.tools.searching import NO_MATCHES
from retinue.domain.errors import LimitExceeded
from retinue.testing import call
from support.file_tools import Folder
from support.repositories import sh
from support.script import Script

pytestmark = pytest.mark.contract("WORK-2")


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    folder.write("a.py", "one\nhit hit\nthree\nfour\nfive\nsix\nhit\nhit\nnine\n")
    folder.write("b.md", "Hit\nhit\n")
    return folder


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"-A": 1}, "-n -A1"),
        ({"-B": 2}, "-n -B2"),
        ({"-C": 1}, "-n -C1"),
        ({"context": 2.0}, "-n -C2"),
        ({"-C": 1, "-A": 3}, "-n -B1 -A3"),
        ({"-n": False, "-A": 1}, "-A1"),
        ({"-o": True, "-i": True}, "-n -o -i"),
        ({"output_mode": "count", "-C": 1}, "-c"),
        ({"output_mode": "files_with_matches", "-n": True}, "-l"),
    ],
)
async def test_the_result_is_what_grep_prints(folder, arguments, options):
    printed = sh(folder.root, f"grep {options} hit a.py b.md")
    assert await folder.call("Grep", pattern="hit", **arguments) == printed.split("\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"type": "py"}, ["a.py"]),
        ({"type": "markdown"}, ["b.md"]),
        ({"type": "py", "glob": "*.md"}, [NO_MATCHES]),
        (
            {"type": "x"},
            ["c d.x", "[The type x is not known, so the files named *.x were searched.]"],
        ),
        ({"glob": "*.py *.md"}, ["a.py", "b.md"]),
        ({"glob": "*.{py,x},b.md"}, ["a.py", "b.md", "c d.x"]),
        ({"glob": "!*.py !*.md"}, ["c d.x"]),
        ({"glob": "c d.x"}, ["c d.x"]),
        ({"glob": "!c d.x"}, ["a.py", "b.md"]),
    ],
)
async def test_types_and_globs_choose_the_files(folder, arguments, expected):
    folder.write("c d.x", "hit")
    arguments = arguments | {"pattern": "hit", "output_mode": "files_with_matches"}
    assert await folder.call("Grep", **arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["a.py:3:three", "a.py:4:four"]),
        ({"-A": 1}, ["a.py:3:three", "a.py:4:four", "a.py-5-five"]),
        ({"-o": True}, ["a.py:3:ree", "a.py:4:fo"]),
        ({"output_mode": "count"}, ["a.py:1"]),
        ({"pattern": r"^nine\n"}, ["a.py:9:nine"]),
        ({"multiline": False}, [NO_MATCHES]),
    ],
)
async def test_a_multiline_match_shows_every_line_that_it_touches(folder, arguments, expected):
    arguments = {"pattern": "ree.fo", "multiline": True} | arguments
    assert await folder.call("Grep", **arguments) == expected


async def test_a_multiline_search_has_limits_of_size_and_time(folder, monkeypatch):
    monkeypatch.setattr(search_patterns, "SEARCH_SECONDS", 0.2)
    folder.write("slow", "x" + "a" * 100 + "!")
    with pytest.raises(LimitExceeded, match="too long"):
        await folder.call("Grep", pattern="x|(a|aa)+$", path="slow", multiline=True)
    monkeypatch.setattr(matching_lines, "SEARCHED_CHARACTERS", 12)
    assert await folder.call("Grep", pattern="nine", path="a.py", multiline=True) == [
        "[With multiline, a.py was searched only to line 2.]"
    ]


@pytest.mark.parametrize("limit", [0, 1500])
async def test_following_the_offsets_gives_every_line_once(folder, limit):
    folder.write("many", f"{'needle ' * 8}\n" * 2000)
    lines, offset = [], 0
    while offset is not None:
        page = await folder.call("Grep", pattern="needle", head_limit=limit, offset=offset)
        more = re.search(r"go on with offset=(\d+)", page[-1])
        lines += page[:-1] if more else page
        offset = more and int(more[1])
    assert [int(line.split(":")[1]) for line in lines] == list(range(1, 2001))


async def test_a_page_says_whether_more_follows(folder):
    assert await folder.call("Grep", pattern="hit", head_limit=1, offset=1) == [
        "a.py:7:hit",
        "[More results follow. Narrow the search, or go on with offset=2.]",
    ]
    assert await folder.call("Grep", pattern="hit", head_limit=1, offset=3) == ["b.md:2:hit"]
    assert await folder.call("Grep", pattern="hit", offset=9) == [
        "[The result ends at line 4. Lower the offset.]"
    ]


async def test_only_matching_shows_no_part_of_a_secret(folder, monkeypatch):
    monkeypatch.setenv("BAKERY_API_KEY", "rye-and-caraway-42")
    folder.write("settings", "key=rye-and-caraway-42\nkey=plain-and-public\n")
    model = Script(child=[call("Grep", pattern="key=.{9}", **{"-o": True}), "Over."])
    options = {"model": model, "tools": ["Grep"], "workspace": folder.root}
    async with retinue.open(":memory:", **options) as engine:
        await (await engine.root("lead")).delegate("Go.", label="child")
    assert model.results("child")[0].text == "settings:1:key=[REDACTED]\nsettings:2:key=plain-and"
