import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from retinue import Approval
from retinue.cli.approval_text import QUOTED, describe
from support.model_server import MODELS, Call, ModelServer
from support.script import wait_for

RETINUE = Path(sys.executable).parent / "retinue"


@pytest.fixture
def writer(cli):
    """A model that writes the files 0, 1 and 2, a step each."""

    def respond(seen):
        write = Call("Write", {"file_path": str(seen.step), "content": "\x1b[2J"})
        return [write] if seen.step < 3 else "Over."

    with ModelServer(respond) as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS["chat"]}
        yield lambda: "".join(sorted(file.name for file in cli.folder.glob("[0-9]")))


@pytest.mark.contract("AUTH-5")
def test_a_terminal_asks_once_always_or_no(cli, writer):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    screen = bytearray()
    with subprocess.Popen([RETINUE, "run", "Go."], cwd=cli.folder, env=cli.env, **streams) as run:
        for asked, answer in enumerate((b"n\n", b"what?\n", b"a\n")):
            while screen.count(b"[n]o: ") <= asked:
                screen += os.read(ours, 4096)
            os.write(ours, answer)
        assert run.stdout.read() == b"Over.\n"
    for end in (ours, theirs):
        os.close(end)
    assert writer() == "12"
    assert b"file_path: 1" in screen and b"\x1b[2J" not in screen


@pytest.mark.contract("AUTH-3", "DEF-7")
@pytest.mark.slow
def test_flags_allow_and_deny_and_a_project_allows_only_once_it_is_trusted(cli, writer):
    (cli.folder / "retinue.toml").write_text('[policy]\nallow = ["Write(0)"]\n')
    said = cli("run", "Go.").err
    assert (
        "not trusted" in said and "nobody was there to approve them: 3" in said and writer() == ""
    )
    cli("trust")
    cli("run", "Go.", "--allow", "Write(1)")
    assert writer() == "01"
    cli("run", "Go.", "--permission-mode", "acceptEdits", "--deny", "Edit(2)", "--root", "r")
    assert writer() == "01"
    assert "no longer denies Edit(2)" in cli("run", "Go.", "--root", "r").err
    assert "did you mean Write" in cli("run", "Go.", "--deny", "Wirte", status=2).err


def asking_for(tool, workspace, **arguments):
    """The quoted lines of a request's description."""
    approval = Approval("a-a1", "r", "a", tool, arguments, None, "child", "", str(workspace))
    lines = describe(approval).split("\n")
    return [line.removeprefix(QUOTED) for line in lines if line.startswith(QUOTED)]


def test_an_edit_or_a_write_is_shown_as_a_diff_of_the_file(tmp_path):
    (tmp_path / "menu").write_bytes(b"\xef\xbb\xbfrye\r\nlof\r\n")
    change = ["file_path: menu", "@@ -1,2 +1,2 @@", " rye", "-lof", r"+loaf\x1b[2J"]
    edit = {"old_string": "lof", "new_string": "loaf\x1b[2J"}
    assert asking_for("Edit", tmp_path, file_path="menu", **edit) == change
    assert asking_for("Write", tmp_path, file_path="menu", content="rye\nlof\r\n")[2:] == [
        r"-\ufeffrye\r",
        "+rye",
        r" lof\r",
    ]
    assert asking_for("Write", tmp_path, file_path="new", content="a")[1:] == [
        "@@ -0,0 +1 @@",
        "+a",
    ]


@pytest.mark.parametrize("name", ["../outside", "link", "binary", "store.db", "long"])
def test_a_file_that_cannot_be_compared_leaves_the_arguments_in_full(tmp_path, name):
    (work := tmp_path / "work").mkdir()
    (tmp_path / "outside").write_text("private")
    (work / "link").symlink_to("../outside")
    (work / "binary").write_bytes(b"\xff")
    (work / "long").write_text("line\n" * 6000)
    for file in ("store.db", "store.db-shm"):
        (work / file).write_text("private")
    assert asking_for("Write", work, file_path=name, content="a")[1:] == ["content: a"]
    edit = {"old_string": "pri", "new_string": "a"}
    assert asking_for("Edit", work, file_path=name, **edit)[1:] == ["@@ -1 +1 @@", "-pri", "+a"]


@pytest.mark.contract("AUTH-5")
@pytest.mark.slow
def test_a_deferred_request_can_grant_the_rule_that_it_offers(cli):
    commands = ["touch 0", "touch 1", "rm 0"]

    def respond(seen):
        return [Call("Bash", {"command": commands[seen.step]})] if seen.step < 3 else "Over."

    with ModelServer(respond) as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS["chat"]}
        run = cli.start("run", "Go.", "--defer-approvals")
        wait_for(lambda: "--always-similar would allow Bash(touch *)" in run.err)
        cli("approve", cli("approvals", "--json").json[0]["id"], "--always-similar")
        wait_for(lambda: "command: rm 0" in run.err)
        [asked] = cli("approvals", "--json").json
        assert (asked["workspace"], asked["similar"]) == (str(cli.folder), [])
        assert "no rule" in cli("approve", asked["id"], "--always-similar", status=2).err
        cli("deny", asked["id"])
        assert run.wait().status == 0
    assert sorted(file.name for file in cli.folder.glob("[0-9]")) == ["0", "1"]
    cli("audit", "replay")


@pytest.mark.slow
def test_the_json_of_a_run_lists_its_denied_calls_and_no_earlier_ones(cli, writer):
    [denied] = cli("run", "Go.", "--root", "r", "--key", "k", "--json").json["denied_calls"]
    assert (denied["tool"], denied["count"]) == ("Write", 3) and "no approver" in denied["reason"]
    assert "denied_calls" not in cli("run", "Again.", "--root", "r", "--json").json
    assert cli("run", "Go.", "--root", "r", "--key", "k", "--json").json["denied_calls"] == [denied]
    assert "Denied tool calls: Write (3)" in cli("spawn", "Go.", "--permission-mode=dontAsk").err
