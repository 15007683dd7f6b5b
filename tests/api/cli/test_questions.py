"""Tests the commands that answer questions and send signals, and how `run` tells of its waits."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import retinue
from support.script import wait_for

RETINUE = Path(sys.executable).parent / "retinue"
APP = ("--app", "support.waiting_programs:APP")


@pytest.fixture(autouse=True)
def importable_app(cli):
    cli.env["PYTHONPATH"] = str(Path(__file__).parents[2])


def told(process, text):
    wait_for(lambda: text in process.err or process.status is not None)
    assert text in process.err


@pytest.mark.contract("WAIT-3")
def test_with_no_terminal_run_says_how_to_answer_and_goes_on(cli):
    run = cli.start("run", "question", *APP)
    told(run, "retinue answer")
    [asked] = cli("questions", "--json").json
    assert "  | How many\n  | sacks?\n  The answer must be a whole number." in cli("questions").out
    assert f"Run `retinue answer {asked['id']} VALUE`." in run.err
    assert "is not of type 'integer'" in cli("answer", asked["id"], "a few", status=2).err
    assert cli("answer", asked["id"], "-", stdin=b"\xef\xbb\xbf12\r\n").err == ""
    assert run.wait().out == "12\n"
    assert "has been answered" in cli("answer", asked["id"], "13", status=2).err
    assert "No question" in cli("questions").err


@pytest.mark.contract("WAIT-4")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "received"),
    [([], "None"), (["two sacks"], "'two sacks'"), (['{"kg": 4}'], "{'kg': 4}")],
)
def test_a_signal_reaches_a_run_whose_command_was_interrupted(cli, typed, received):
    run = cli.start("run", "signal", "--root", "shop", *APP)
    told(run, "waits for the signal 'delivered'. Run `retinue signal ")
    run.signal(signal.SIGINT).wait()
    assert "waits for the signal 'delivered'" in cli("recover", *APP).err
    for _ in range(2):
        sent = cli("signal", "shop", "delivered", *typed, "--key", "note-17")
    assert "`retinue recover`" in sent.err
    assert cli("recover", *APP).out == f"{received}\n"


@pytest.mark.contract("WAIT-7")
def test_an_approval_can_change_the_arguments(cli):
    run = cli.start("run", "refund", "--defer-approvals", *APP)
    told(run, "retinue approve")
    [asked] = cli("approvals", "--json").json
    for wrong in ("{cents", "[1]", '{"cents": "all"}'):
        assert "error:" in cli("approve", asked["id"], "--arguments", wrong, status=2).err
    cli("approve", asked["id"], "--arguments", '{"cents": 100}')
    assert run.wait().out.endswith("Paid 100 for order 7.\n")


@contextmanager
def at_a_terminal(cli, *arguments):
    """Runs a command on a terminal. Yields it, and a function that types once a text is shown."""
    ours, theirs = pty.openpty()
    streams, screen = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}, bytearray()

    def type_after(text, line):
        while text not in screen:
            screen.extend(os.read(ours, 4096))
        del screen[: screen.index(text) + len(text)]
        os.write(ours, line)

    with subprocess.Popen([RETINUE, *arguments], cwd=cli.folder, env=cli.env, **streams) as run:
        try:
            yield run, type_after
        finally:
            run.kill()
    for end in (ours, theirs):
        os.close(end)


@pytest.mark.contract("WAIT-3")
@pytest.mark.slow
def test_a_terminal_asks_the_question_until_the_answer_fits(cli):
    with at_a_terminal(cli, "run", "AskUser", "--allow", "AskUser", *APP) as (run, type_after):
        type_after(b'must be one of "north", "south"', b"")
        type_after(b"Your answer: ", b"west\n")
        type_after(b"is not one of", b"")
        type_after(b"Your answer: ", b"north\n")
        assert b"<answer>\nnorth\n</answer>" in run.stdout.read()


@pytest.mark.slow
def test_a_question_at_the_terminal_can_be_answered_elsewhere(cli):
    with at_a_terminal(cli, "run", "question", *APP) as (run, type_after):
        type_after(b"Your answer: ", b"")
        cli("answer", cli("questions", "--json").json[0]["id"], "3")
        assert run.stdout.read() == b"3\n"


@pytest.mark.slow
def test_a_refusal_at_the_terminal_can_give_the_model_a_reason(cli):
    with at_a_terminal(cli, "run", "refund", *APP) as (run, type_after):
        type_after(b"[n]o: ", b"no, pay 500 at most\n")
        assert run.stdout.read().endswith(b": pay 500 at most\n")


async def test_a_signal_goes_to_the_root_that_has_the_id_and_not_the_name(cli, path):
    async with retinue.open(path) as engine:
        meant = await engine.root("shop")
        await engine.root(meant.id)
    cli("signal", "shop", "delivered", "--store", path)
    with retinue.read(path) as reader:
        assert [each.root for each in reader.events(type="signal.received")] == [meant.id]
