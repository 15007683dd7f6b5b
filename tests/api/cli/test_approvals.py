import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from support.model_server import MODELS, Call, ModelServer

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
