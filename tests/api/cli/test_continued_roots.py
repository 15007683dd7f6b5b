"""Tests which root `run --continue` finds, and which roots of the command line are briefed."""

import pytest

from support.model_server import MODELS, ModelServer
from support.repositories import make_repository

pytestmark = pytest.mark.slow


@pytest.fixture
def server(cli):
    make_repository(cli.folder)
    with ModelServer(lambda seen: f"After {seen.prompt}") as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS["chat"]}
        yield server


@pytest.mark.usefixtures("server")
def test_continue_takes_the_latest_root_of_this_folder(cli):
    assert "none to continue" in cli("run", "--continue", "Go.", status=2).err
    assert "give a PROMPT" in cli("run", status=2).err and not (cli.folder / ".retinue").exists()
    cli("run", "first."), cli("run", "second.")
    (inner := (top := cli.folder) / "inner").mkdir()
    cli.folder = inner
    assert "none to continue" in cli("run", "--continue", "Go.", status=2).err
    cli("spawn", "third.")
    assert "never had a prompt" in cli("run", "--continue", status=2).err
    cli.folder = top
    cli("spawn", "fourth.")
    assert cli("run", "--continue", "More.").out == "After second.\n"
    assert "does not go with --root" in cli("run", "--continue", "--root", "r", status=2).err


@pytest.mark.contract("WORK-1")
def test_a_new_root_is_briefed_and_a_continued_root_keeps_its_choice(cli, server):
    def told(text, *flags):
        (cli.folder / "AGENTS.md").write_text(text)
        cli("run", "Go.", *flags)
        return server.requests[-1].instructions

    assert "Use rye." in told("Use rye.")
    assert "Use spelt." in told("Use spelt.", "--continue")
    assert told("Use oats.", "--no-briefing") == told("Use oats.", "--continue") == ""
    assert "Use oats." in told("Use oats.", "--continue", "--briefing")


def test_a_root_keeps_its_model_although_a_child_has_its_name_as_a_label(cli, server):
    cli("spawn", "first.", "--root", "review", "--label", "review")
    del cli.env["RETINUE_MODEL"]
    assert cli("run", "second.", "--root", "review").status == 0


def test_the_tools_of_an_app_may_be_an_iterator(cli, server):
    app = "def weigh() -> str:\n    return '1 kg'\n\nAPP = {'tools': iter([weigh])}\n"
    (cli.folder / "scales.py").write_text(app)
    cli("run", "Go.", "--app", "scales:APP")
    assert "weigh" in server.requests[-1].tools
