"""Tests how agents' git worktrees are created, kept and removed."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from retinue.adapters.host.git import Git
from retinue.adapters.host.processes import reap
from retinue.adapters.host.worktrees import acquire, release
from retinue.domain.errors import InvalidInput, NotFound, RetinueError
from retinue.domain.values.resources import ReleaseOutcome
from support.repositories import sh

pytestmark = [pytest.mark.contract("ISO-4"), pytest.mark.slow]

RELEASED = ReleaseOutcome(fate="released")
TOKEN = f"worktrees-{os.getpid()}"


def traces(main):
    """Whatever is left of agents' worktrees."""
    patterns = (".retinue/worktrees/*", ".git/worktrees/*", ".git/**/retinue/*", ".git/*.lock")
    left = [path for each in patterns for path in main.glob(each) if path.name != ".gitignore"]
    return left + sh(main, "git branch --list 'retinue/*'; git status --porcelain").split()


@pytest.fixture
def main(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    (tmp_path / "the repo/sub").mkdir(parents=True)
    sh(
        tmp_path / "the repo",
        "git init -q --template= -b main; echo one >a; echo two >sub/b; echo '*.log' >.gitignore;"
        "git add .; git update-index --add --cacheinfo 160000,$(printf %040d 1),module;"
        "mkdir module; git commit -qm first",
    )
    return tmp_path / "the repo"


async def test_a_worktree_is_named_from_the_agent_and_goes_if_untouched(main):
    checkout = await acquire(main / "sub", "ab12", None, TOKEN)
    assert checkout.model_dump() == {
        "path": f"{main}/.retinue/worktrees/ab12",
        "workspace": f"{main}/.retinue/worktrees/ab12/sub",
        "branch": "retinue/ab12",
        "base": sh(main, "git rev-parse HEAD"),
    }
    assert sh(checkout.workspace, "cat b; git status -sb") == "two\n## retinue/ab12"
    assert sh(main, "git status --porcelain") == ""
    assert await acquire(main / "sub", "ab12", checkout, TOKEN) == checkout
    sh(checkout.path, "echo changed >a; git reset -q --hard; git pack-refs --all")
    for known in (checkout, checkout, None):
        assert await release(main / "sub", "ab12", known, TOKEN) == RELEASED
    assert traces(main) == []


WORK = {
    "echo eno >a": "a has changed",
    "chmod +x a": "a has changed",
    "rm a": "a was deleted",
    "touch new.log": "new.log is new",
    "touch module/new": "module/new is new",
    "git update-index --assume-unchanged a; echo eno >a": "a has changed",
    "git update-index --skip-worktree a; rm a": "a was deleted",
    "echo eno >a; git add a; echo one >a": "staged",
    "git commit -q --allow-empty -m new": "new commits",
    "git commit -q --allow-empty -m new; git reset -q --hard HEAD~": "reflog",
    "git switch -qd; git commit -q --allow-empty -m new; git switch -q -": "reflog",
    "git switch -qc other$$": "no longer on",
    "git switch -qd; echo eno >a; git stash -q; git switch -q -": "has been off",
    "echo eno >a; git stash -qm mine": "stash",
    "git bisect start": "BISECT",
    "git worktree lock .": "locked",
    "git update-ref refs/worktree/mine HEAD": "refs",
    'rm "$(git rev-parse --git-dir)/logs/HEAD"': "reflog",
    'echo broken >"$(git rev-parse --git-dir)/index"': "could not be checked",
    "rm .git": "link to the repository",
    "echo 'gitdir: ../../../.git' >.git": "link to the repository",
}


async def test_any_sign_of_work_or_any_doubt_keeps_the_worktree(main):
    sh(main, "git config core.logAllRefUpdates false; git config status.showUntrackedFiles no")
    checkouts = await asyncio.gather(
        *(acquire(main, f"a{number}", None, TOKEN) for number in range(len(WORK)))
    )
    for checkout, script in zip(checkouts, WORK, strict=True):
        sh(checkout.path, script)
    fates = await asyncio.gather(*(release(main, Path(c.path).name, c, TOKEN) for c in checkouts))
    for checkout, fate, (script, detail) in zip(checkouts, fates, WORK.items(), strict=True):
        assert (fate.fate, fate.checkout.with_work_on(checkout.branch)) == ("kept", checkout), (
            script
        )
        assert detail in fate.detail, script
        assert Path(checkout.path, "sub/b").exists()


async def test_a_worktree_is_kept_when_git_cannot_be_run(main, monkeypatch):
    checkout = await acquire(main, "a", None, TOKEN)
    monkeypatch.setenv("PATH", str(main))
    for known in (checkout, None):
        assert (await release(main, "a", known, TOKEN)).fate == "kept"
    with pytest.raises(RetinueError, match="git"):
        await acquire(main, "b", None, TOKEN)
    assert await release(main, "b", None, TOKEN) == RELEASED


async def test_a_known_worktree_that_has_gone_missing_is_an_error(main):
    checkout = await acquire(main, "a", None, TOKEN)
    for script in ("rm .git", "git init -q", 'rm -rf "$PWD"'):
        sh(checkout.path, script)
        with pytest.raises(NotFound):
            await acquire(main, "a", checkout, TOKEN)
    assert "missing" in (await release(main, "a", checkout, TOKEN)).detail


async def test_a_childs_worktree_starts_at_its_parents_head_and_outlives_the_parents(main):
    parent = await acquire(main, "parent", None, TOKEN)
    head = sh(parent.path, "git commit -q --allow-empty -m new; git rev-parse HEAD; rm .git")
    origin = Path(parent.path, "sub")
    child = await acquire(origin, "child", None, TOKEN)
    assert (child.workspace, child.base) == (f"{main}/.retinue/worktrees/child/sub", head)
    shutil.rmtree(parent.path)
    assert await release(origin, "child", None, TOKEN) == RELEASED
    assert not Path(child.path).exists()
    assert (main / ".git/worktrees/parent").exists()


async def test_the_users_own_linked_worktree_can_be_the_origin(main, tmp_path):
    sh(main, "git worktree add -q ../a; mkdir ../a/untracked")
    checkout = await acquire(tmp_path / "a/untracked", "a", None, TOKEN)
    assert checkout.workspace == f"{main}/.retinue/worktrees/a/untracked"
    assert Path(checkout.workspace).is_dir()
    shutil.rmtree(tmp_path / "a")
    assert await release(tmp_path / "a/untracked", "a", checkout, TOKEN) == RELEASED
    assert traces(main) == [main / ".git/worktrees/a"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rm -rf .git", "not a git repository"),
        ("rm -rf .git; git init -q", "no commit"),
        ("git branch retinue", "refs/heads/retinue"),
        ("ln -s sub .retinue", "link"),
        (
            "git config filter.f.smudge false; git config filter.f.required true;"
            "mkdir .git/info; echo 'b filter=f' >.git/info/attributes",
            "filter",
        ),
    ],
)
async def test_a_failure_gives_its_cause_and_leaves_nothing(main, script, cause):
    sh(main, script)
    before = set(main.rglob("*"))
    with pytest.raises(RetinueError, match=cause):
        await acquire(main, "a", None, TOKEN)
    assert set(main.rglob("*")) == before
    assert await release(main, "a", None, TOKEN) == RELEASED


async def test_an_id_cannot_lead_out_of_the_worktrees_folder(main):
    with pytest.raises(InvalidInput):
        await acquire(main, "../../sub", None, TOKEN)
    assert (await release(main, "../../sub", None, TOKEN)).fate == "kept"


async def test_no_hook_or_monitor_of_the_repository_is_run(main, tmp_path):
    (main / ".git/hooks").mkdir()
    for name in ("post-checkout", "reference-transaction", "post-index-change", "monitor"):
        (main / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
        (main / ".git/hooks" / name).chmod(0o755)
    sh(main, """git config core.fsmonitor "'$PWD/.git/hooks/monitor'" """)
    assert await release(main, "a", await acquire(main, "a", None, TOKEN), TOKEN) == RELEASED
    assert not (tmp_path / "ran").exists()


async def test_an_existing_branchs_commits_are_carried_on_with(main):
    tip = sh(main, "git commit-tree -p HEAD -m work HEAD^{tree}")
    sh(main, f"git branch retinue/a {tip}")
    assert (await release(main, "a", None, TOKEN)).fate == "kept"
    checkout = await acquire(main, "a", None, TOKEN)
    assert sh(checkout.path, "git rev-parse HEAD") == tip
    assert (await release(main, "a", checkout, TOKEN)).fate == "kept"


async def test_work_is_not_destroyed_even_if_its_worktree_was_never_recorded(main):
    checkout = await acquire(main, "a", None, TOKEN)
    sh(checkout.path, "echo work >a")
    assert (await release(main, "a", None, TOKEN)).checkout == checkout
    assert await acquire(main, "a", None, TOKEN) == checkout
    assert sh(checkout.path, "cat a") == "work"


# Each undoes a little more of a finished worktree, back to where a kill would have left it.
HALF_MADE = [
    "rm $A/retinue-inventory.json $W/a; mv $A/index $A/index.lock",
    "rm -r $W/*; echo initializing >$A/locked; : >$A/commondir",
    "rm -r $A/* $W/.git*; echo initializing >$A/locked; : >$A/gitdir",
    "rm -r $A; mv $B $B.lock",
]
HALF_REMOVED = ["mv $W $T", "rm $A/gitdir", "rm -r $A; touch $B.lock", "rm $B", "rm $B.lock $T/a"]


@pytest.mark.parametrize(
    ("steps", "names"),
    [(HALF_MADE, ["a2", "a3", "a4", "r1"]), (HALF_REMOVED, ["r1", "r2", "r3", "r5"])],
    ids=["made", "removed"],
)
async def test_whatever_a_kill_left_can_be_released_or_made_again(main, steps, names):
    """A name says whether it is acquired or released next, and after how many steps."""
    checkouts = await asyncio.gather(*(acquire(main, name, None, TOKEN) for name in names))
    for name in names:
        places = (
            f"A=.git/worktrees/{name} B=.git/refs/heads/retinue/{name}"
            f" W=.retinue/worktrees/{name} T=.retinue/worktrees/.{name}.removing"
        )
        sh(main, ";".join([places, *steps[: int(name[1:])]]))

    async def recover(name, checkout):
        if name.startswith("a"):
            assert await acquire(main, name, None, TOKEN) == checkout
            assert sh(checkout.path, "cat a; git status --porcelain") == "one"
        return await release(main, name, checkout if steps is HALF_REMOVED else None, TOKEN)

    assert await asyncio.gather(*map(recover, names, checkouts)) == [RELEASED] * len(names)
    assert traces(main) == []


AGENTS = """
import asyncio, pathlib, sys
from retinue.adapters.host.worktrees import acquire, release

async def agent(name, main=pathlib.Path.cwd(), token=sys.argv[1]):
    fate = await release(main, name, await acquire(main, name, None, token), token)
    assert fate.fate == "released", fate

async def agents():
    await asyncio.gather(*map(agent, sys.argv[2:]))

asyncio.run(agents())
"""


async def test_ten_agents_in_two_processes_come_and_go_at_once(main):
    processes = [
        subprocess.Popen([sys.executable, "-c", AGENTS, TOKEN, *names], cwd=main)
        for names in ("abcde", "fghij")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert traces(main) == []


async def test_an_engine_killed_while_git_checks_out_can_start_over(main, tmp_path):
    os.mkfifo(tmp_path / "reached")
    sh(main, "mkdir .git/info; echo 'b filter=f' >.git/info/attributes")
    sh(main, f"git config filter.f.smudge 'echo >{tmp_path}/reached; sleep 100'")
    with subprocess.Popen([sys.executable, "-c", AGENTS, f"{TOKEN}-x", "a"], cwd=main) as engine:
        (tmp_path / "reached").read_text()
        engine.kill()
    await reap(f"{TOKEN}-x", 0)
    sh(main, "git config --unset filter.f.smudge; git commit -q --amend -m moved")
    checkout = await acquire(main, "a", None, TOKEN)
    assert sh(checkout.path, "cat sub/b; git log --format=%s") == "two\nmoved"
    assert await release(main, "a", checkout, TOKEN) == RELEASED
    assert traces(main) == []


@pytest.mark.parametrize("token", [TOKEN, ""], ids=["an agent's", "a user's"])
async def test_a_git_command_that_hangs_is_ended(main, monkeypatch, token):
    monkeypatch.setattr("retinue.adapters.host.git.SECONDS", 0.2)
    os.mkfifo(main / "pipe")
    with pytest.raises(RetinueError, match="took too long"):
        await Git(main, token)("config", "--file", "pipe", "--list")
