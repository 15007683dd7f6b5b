"""Gives Retinue and the real Claude Code the same settings and calls, and compares what runs."""

import json
import subprocess

import pytest

from support import guard_table
from support.cli import Cli
from support.model_server import MODELS
from support.rigs import claude_code as rig

pytestmark = pytest.mark.contract("GRD-2", "GRD-3", "GRD-4", "GRD-5")


def in_claude_code(group, top):
    project = guard_table.Project(group, top)

    def run(server):
        _, env = rig.set_up(project.home, server)
        trusted = {
            str(at): {"hasTrustDialogAccepted": True} for at in (project.folder, top / "work")
        }
        (project.home / ".claude/.claude.json").write_text(json.dumps({"projects": trusted}))
        # Claude Code offers Glob and Grep only if a rule names one of them. Without IS_SANDBOX, it
        # does not let the root user choose bypassPermissions.
        subprocess.run(
            [rig.program(), "-p", "Go.", "--allowedTools", "Glob(nothing)", *group.flags],
            cwd=project.folder,
            env=project.env | env | {"IS_SANDBOX": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )

    return project.play(run)


def in_retinue(group, top):
    project = guard_table.Project(group, top)

    def run(server):
        with Cli(project.folder, top) as cli:
            cli.env |= project.env | server.env
            cli("run", "Go.", "--model", MODELS["anthropic"], "--trust-project", *group.flags)

    return project.play(run)


@pytest.mark.parametrize("group", guard_table.groups(), ids=lambda group: group.name)
def test_retinue_runs_nothing_that_claude_code_blocks(group, tmp_path_factory):
    theirs = in_claude_code(group, tmp_path_factory.mktemp("theirs"))
    ours = in_retinue(group, tmp_path_factory.mktemp("ours"))
    unexpected = [
        f"{call}: Claude Code: {theirs[call] or 'ran'}; Retinue: {ours[call] or 'ran'}"
        for call in group.calls
        if (theirs[call] is None, ours[call] is None)
        != (call in group.both_run + group.only_claude_code_runs, call in group.both_run)
    ]
    assert not unexpected, "\n".join(unexpected)
