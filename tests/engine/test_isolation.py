"""Tests children that work in their own git worktrees."""

import shutil
from pathlib import Path

import pytest

import retinue
from retinue.testing import call
from support import programs
from support.repositories import make_repository, sh, working_in
from support.script import Script, background, wait_for
from support.stores import agents

pytestmark = pytest.mark.contract("ISO-4")

write = call("Write", file_path="new.txt", content="new")


def opened(workspace, model):
    policy = retinue.Policy(mode="acceptEdits")
    return retinue.open(
        ":memory:", model=model, tools=["Write"], policy=policy, workspace=workspace
    )


@pytest.mark.contract("ISO-1", "ISO-2", "ISO-6")
@pytest.mark.slow
def test_after_a_kill_changed_worktrees_are_kept_and_nothing_else_is_left(cli, path):
    main = make_repository(cli.folder)
    first = cli.fork(programs.edit_in_three_worktrees, path)
    wait_for(lambda: len(list(Path(cli.env["HOME"]).glob("at-*"))) == 3)
    assert sum(line == ["sleep", "600"] for line in working_in(main)) >= 3
    first.kill()

    result = cli.fork(programs.edit_in_three_worktrees, path).wait().json
    ids = {label: row.id for label, row in agents(path).items()}
    kept = {each["branch"]: Path(each["path"]) for each in result["worktrees"]}
    editor, committer = (kept.pop(f"retinue/{ids[label]}") for label in ("editor", "committer"))
    assert (result["status"], kept) == ("completed", {})
    assert (editor / "notes.txt").read_text() == "2\n"
    assert sh(committer, "git log --format=%s").split() == ["new", "first"]
    assert ids["reader"] not in sh(main, "git worktree list; git branch; ls .retinue/worktrees")
    assert sh(main, "git status --porcelain; git log --format=%s; cat notes.txt") == "first\nfirst"
    assert working_in(main) == []
    cli.env["RETINUE_STORE"] = path
    assert (
        cli("audit", "verify", "--json").json["ok"] and cli("audit", "replay", "--json").json["ok"]
    )
    shown = cli("show", "committer", "--json").json
    assert [each["kind"] for each in shown["operations"]] == ["commit"]
    assert [(each["kind"], each["state"]) for each in shown["resources"][2:]] == [
        ("worktree", "kept"),
        ("processes", "released"),
    ]


async def test_a_child_whose_worktree_cannot_be_made_fails_without_running(tmp_path):
    async with opened(tmp_path, model := Script(child=[write, "."])) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate("Go.", label="child", isolation="worktree")
    assert (result.error_code, model.requests) == ("worktree_failed", {})
    assert "git" in result.diagnostic


async def test_a_removed_worktree_is_made_anew_and_a_kept_one_must_still_be_there(repository):
    async with opened(repository, model := Script(child=["Seen.", write, "Written."])) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Look.", label="child", isolation="worktree")
        assert (await lead.wait(child.id)).worktrees == ()
        [kept] = (await lead.result(await lead.send_message(child.id, "Write."))).worktrees
        assert "a new one" in model.heard("child")
        assert Path(kept.path, "new.txt").exists() and not (repository / "new.txt").exists()
        shutil.rmtree(kept.path)
        result = await lead.result(await lead.send_message(child.id, "More."))
    assert result.error_code == "worktree_failed" and kept.path in result.diagnostic


async def test_a_descendant_whose_shared_worktree_is_gone_gets_its_own(repository):
    model = Script(child=[background("below"), "."], below=["Seen.", write, "Written."])
    async with opened(repository, model) as engine:
        lead = await engine.root("lead")
        assert (await lead.delegate("Go.", label="child", isolation="worktree")).worktrees == ()
        prompt = engine._inputs.prompt("Write.")
        sent = await engine._runtime.commands.send("operator", model.id_of("below"), prompt)
        [kept] = (await lead.result(sent)).worktrees
    assert Path(kept.path, "new.txt").exists() and "a new one" in model.heard("below")
