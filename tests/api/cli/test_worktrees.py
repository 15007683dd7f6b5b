"""Tests listing, comparing, merging and removing kept worktrees, in real repositories."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest

import retinue
from retinue.adapters.host.worktree_files import WorktreeFiles
from retinue.bootstrap.wiring import open_operator, real_ports
from retinue.handles import kept_worktrees
from retinue.testing import call
from support.repositories import make_repository, sh
from support.script import Gate, Script

pytestmark = [pytest.mark.contract("WORK-4"), pytest.mark.slow]

COMMIT = "git add -A; git commit -qm work"
STATE = "git rev-parse HEAD; git status --porcelain; git diff; git branch"


class Shop:
    """A repository with the default store, in which children run shell scripts in worktrees."""

    def __init__(self, cli):
        self.main, self.paths, self.ids = make_repository(cli.folder), {}, {}
        self.store = self.main / ".retinue/store.db"
        sh(self.main, f"echo '*.log' >.gitignore; {COMMIT}")

    def opened(self, model):
        policy = retinue.Policy(mode="bypassPermissions")
        options = {"tools": ["Bash"], "policy": policy, "workspace": self.main}
        return retinue.open(self.store, model=model, **options)

    def work(self, script, label="menu", root="lead", start="spawn"):
        """Has a new child, or the one with this label, run a script. Returns its result."""

        def respond(request):
            return "Done." if request.messages[-1].role == "tool" else call("Bash", command=script)

        async def run():
            async with self.opened(model) as engine:
                lead = await engine.root(root)
                if (root, label) in self.ids:
                    return await lead.result(await lead.send_message(self.ids[root, label], "On."))
                child = await getattr(lead, start)("Go.", label=label, isolation="worktree")
                self.ids[root, label] = child.id
                return await lead.wait(child.id)

        self.model = model = Script(**{label: [respond]})
        result = asyncio.run(run())
        for kept in result.worktrees:
            self.paths[label] = Path(kept.path)
        return result

    def left(self):
        """What is left of Retinue's worktrees and branches."""
        return sh(self.main, "ls -A .retinue/worktrees; git branch --list 'retinue/*'").split()[1:]


@pytest.fixture
def shop(cli):
    return Shop(cli)


def test_committed_and_uncommitted_work_is_listed_compared_merged_and_removed(cli, shop):
    assert "No worktree" in (shop.work("true", "idle") and cli("worktrees").err)
    shop.work(f"echo rye >menu; {COMMIT}; echo 2 >notes.txt; printf '\\xff\\n' >'a b'")
    before = sh(shop.paths["menu"], f"git config diff.context 0; {STATE}")
    [row] = cli("worktrees", "--json").json
    assert (row["label"], row["state"], row["into"]) == ("menu", "unmerged", "main")
    assert (row["commits"], row["uncommitted"]) == (1, True)
    assert [tuple(each.values()) for each in row["files"]] == [
        ("a b", 1, 0),
        ("menu", 1, 0),
        ("notes.txt", 1, 1),
    ]
    assert "3 files (+3 -1)  1 + uncommitted" in cli("worktrees").out
    patch = cli("worktrees", "diff", "menu")._files[1]
    assert b"+\xff\n" in patch.read_bytes() and not sh(shop.main, f"git apply --check {patch}")
    assert "+rye" in cli("worktrees", "--json", "diff", "menu").json["patch"]
    assert "not merged into main" in cli("worktrees", "remove", "menu", status=2).err
    assert sh(shop.paths["menu"], STATE) == before

    assert "Merged" in cli("worktrees", "merge", "menu").out
    assert sh(shop.main, "cat menu notes.txt; git status --porcelain") == "rye\n2"
    assert "already has" in cli("worktrees", "merge", "menu").out
    assert cli("worktrees", "--json").json[0]["state"] == "merged"
    assert cli("worktrees", "remove", "menu", "--json").json["discarded"] == []
    assert shop.left() == [] and cli("agents", "--json").json[-1]["worktree"] is None
    assert "has no kept worktree" in cli("worktrees", "remove", "menu", status=2).err

    assert shop.work("cat menu").status == "completed"
    assert "has removed your earlier worktree" in shop.model.heard("menu")
    assert shop.model.results("menu")[-1].text == "rye"
    assert cli("audit", "verify", "--json").json["ok"] and cli("audit", "replay").status == 0


def test_a_conflict_leaves_both_sides_as_they_were(cli, shop):
    shop.work("echo theirs >notes.txt; echo new >new")
    sh(shop.main, f"echo ours >notes.txt; {COMMIT}; echo draft >draft")
    before = sh(shop.main, STATE), sh(shop.paths["menu"], STATE)
    assert cli("worktrees", "merge", "menu", "--json", status=1).json["conflicts"] == ["notes.txt"]
    assert "conflicts with main in notes.txt" in cli("worktrees").out
    assert (sh(shop.main, STATE), sh(shop.paths["menu"], STATE)) == before

    shop.work(f"{COMMIT}; git merge main")
    assert "in the middle of a merge" in cli("worktrees", "merge", "menu", status=2).err
    shop.work(f"echo both >notes.txt; {COMMIT}")
    cli("worktrees", "merge", "menu")
    assert sh(shop.main, "cat notes.txt new draft") == "both\nnew\ndraft"


def test_uncommitted_work_can_be_merged_again_after_a_change(cli, shop):
    shop.work("echo rye >menu")
    sh(shop.main, f"echo 2 >notes.txt; {COMMIT}; git config --remove-section user")
    cli("worktrees", "merge", "menu")
    shop.work("echo spelt >menu")
    cli("worktrees", "merge", "menu")
    assert sh(shop.main, "cat menu notes.txt") == "spelt\n2"


@pytest.mark.parametrize("name", ["notes.txt", "new", "kept.log"])
def test_a_merge_never_overwrites_the_users_uncommitted_file(cli, shop, name):
    shop.work(f"echo theirs >{name}; git add -f {name}")
    sh(shop.main, f"echo ours >{name}; git config merge.autoStash true")
    before = sh(shop.main, STATE), sh(shop.paths["menu"], STATE)
    assert name in cli("worktrees", "merge", "menu", status=2).err
    assert (sh(shop.main, STATE), sh(shop.paths["menu"], STATE)) == before
    assert (shop.main / name).read_text() == "ours\n"


@pytest.mark.parametrize(
    ("script", "branch"),
    [
        (f"git checkout -qb own; {COMMIT}", "own"),
        (f"git checkout -qb own; {COMMIT}; git checkout -q -", "own"),
        (f"{COMMIT}; git branch -m renamed", "renamed"),
        (f"{COMMIT}; git checkout -qb elsewhere main", "retinue/{}"),
        (f"git checkout -q --detach; {COMMIT}", "retinue/{}-detached"),
        (f"git checkout -q --detach; {COMMIT}; git checkout -q -", "retinue/{}-detached"),
        (
            f"{COMMIT}; git checkout -qb try; echo 1 >menu; {COMMIT}; git checkout -q -",
            "retinue/{}",
        ),
        ("git checkout -qb own", "own"),
    ],
)
def test_a_result_names_the_branch_that_holds_the_work(cli, shop, script, branch):
    result = shop.work(f"echo rye >menu; {script}")
    assert [each.branch for each in result.worktrees] == [branch.format(result.agent_id)]
    assert shop.work("true").worktrees == result.worktrees
    cli("worktrees", "remove", "menu", status=2)
    cli("worktrees", "merge", "menu")
    cli("worktrees", "remove", "menu")
    assert (shop.main / "menu").read_text() == "rye\n" and shop.left() == []


@pytest.mark.parametrize(
    ("script", "loss"),
    [
        ("echo 1 >report.log", "does not merge: report.log"),
        ("mkdir __pycache__; echo 1 >__pycache__/notes", "not merged into main"),
        ("git update-index --assume-unchanged notes.txt; echo 2 >notes.txt", "notes.txt"),
        ("echo 2 >notes.txt; git add .; echo first >notes.txt", "notes.txt (staged)"),
        ("git init -q inner; echo 1 >inner/a", "inner"),
        (
            f"echo 1 >a; {COMMIT}; git checkout -qb own main; git commit -qm 2 --allow-empty",
            "commit",
        ),
        ("echo 1 >a; rm .git; rm -r ../../../.git/worktrees", "could not be checked"),
    ],
)
def test_what_is_not_merged_is_removed_only_by_force(cli, shop, script, loss):
    shop.work(script, start="start_job")
    assert loss in cli("worktrees", "remove", "menu", status=2).err
    assert shop.paths["menu"].exists()
    assert loss in cli("worktrees", "remove", "menu", "--force").err and shop.left() == []
    [event] = cli("events", "--type", "worktree.removed", "--json").out.splitlines()
    assert '"forced":true' in event


def test_work_that_the_user_has_squashed_or_merged_elsewhere_needs_no_force(cli, shop):
    squashed = shop.work(f"echo 1 >a; {COMMIT}", "squashed").worktrees[0]
    elsewhere = shop.work(f"echo 1 >b; {COMMIT}", "elsewhere").worktrees[0]
    sh(
        shop.main,
        f"git merge --squash {squashed.branch}; {COMMIT}; git branch 2 {elsewhere.branch}",
    )
    cli("worktrees", "remove", "squashed"), cli("worktrees", "remove", "elsewhere")
    assert shop.left() == []


@pytest.mark.contract("ISO-4")
def test_caches_are_not_work(cli, shop):
    caches = "mkdir -p a/__pycache__ .pytest_cache/v; touch a/__pycache__/b.pyc .pytest_cache/v/c"
    assert shop.work(caches, "tester").worktrees == () and shop.left() == []
    shop.work(f"{caches}; echo rye >menu")
    assert [each["path"] for each in cli("worktrees", "--json").json[0]["files"]] == ["menu"]
    cli("worktrees", "merge", "menu"), cli("worktrees", "remove", "menu")
    assert not (shop.main / "a").exists()


@pytest.mark.parametrize("then", ["git branch -D {}", "git merge {}"])
def test_after_a_clean_up_with_git_a_follow_up_gets_a_new_worktree(cli, shop, then):
    [kept] = shop.work(f"echo rye >menu; {COMMIT}").worktrees
    sh(shop.main, f"git worktree remove {kept.path}")
    assert cli("worktrees", "--json").json[0]["commits"] == 1
    assert "retinue worktrees remove" in shop.work("true").diagnostic
    assert "+rye" in cli("worktrees", "diff", "menu").out
    sh(shop.main, then.format(kept.branch))
    assert [row for row in cli("worktrees", "--json").json if row["state"] != "merged"] == []
    assert shop.work("echo 2 >more").worktrees == (kept,)
    assert "has removed your earlier worktree" in shop.model.heard("menu")
    cli("audit", "replay")


def test_a_worktree_whose_folder_was_deleted_can_still_be_merged_and_removed(cli, shop):
    shop.work(f"echo rye >menu; {COMMIT}")
    shutil.rmtree(shop.paths["menu"])
    assert shop.work("true").error_code == "worktree_failed"
    cli("worktrees", "merge", "menu"), cli("worktrees", "remove", "menu")
    assert shop.work("cat menu").status == "completed" and shop.left() == []


def test_a_label_is_ambiguous_only_among_kept_worktrees(cli, shop):
    first = shop.work("echo 1 >a", root="monday")
    shop.work("echo 2 >b", root="tuesday")
    assert "'monday'" in cli("worktrees", "diff", "menu", status=2).err
    cli("worktrees", "remove", first.agent_id[:8], "--force")
    assert "+2" in cli("worktrees", "diff", "menu").out


def test_work_goes_into_the_checkout_that_the_user_is_in(cli, shop):
    shop.work("echo rye >menu")
    sh(shop.main, "git worktree add -q ../release")
    cli.folder = shop.main.parent / "release"
    assert cli("worktrees", "merge", "menu", "--json").json["into"] == "release"
    assert (cli.folder / "menu").exists() and not (shop.main / "menu").exists()
    cli.folder = shop.paths["menu"]
    assert cli("worktrees", "merge", "menu", "--json").json["into"] == "main"


async def test_a_worktree_in_use_can_be_compared_but_not_merged_or_removed(cli, shop):
    model = Script(menu=[call("Bash", command="echo rye >menu"), gate := Gate()])
    async with shop.opened(model) as engine:
        await (await engine.root("lead")).spawn("Go.", label="menu", isolation="worktree")
        await gate.reached.wait()
    assert cli("worktrees", "--json").json[0]["state"] == "in-use"
    assert "+rye" in cli("worktrees", "diff", "menu").out
    for command in (["merge"], ["remove", "--force"]):
        assert "unfinished work" in cli("worktrees", *command, "menu", status=2).err


def test_a_removal_that_was_cut_short_is_listed_and_can_be_repeated(cli, shop, monkeypatch):
    shop.work("echo rye >menu")

    async def killed(self):
        raise subprocess.SubprocessError

    async def remove():
        async with open_operator(real_ports(shop.store, "write"), {}) as operator:
            owner = await operator.worktree_owner("menu")
            record = lambda removal: operator.record_removal(owner, removal)  # noqa: E731
            await kept_worktrees.remove(owner, shop.main, record, force=True)

    monkeypatch.setattr(WorktreeFiles, "discard", killed)
    with pytest.raises(subprocess.SubprocessError):
        asyncio.run(remove())
    assert [row["label"] for row in cli("worktrees", "--json").json] == ["menu"]
    cli("worktrees", "remove", "menu", "--force")
    assert shop.left() == [] and cli("worktrees", "--json").json == []


def test_a_file_in_a_submodules_folder_or_a_tracked_cache_is_work(cli, shop):
    module = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib"
    sh(shop.main, f"mkdir lib .mypy_cache; touch .mypy_cache/a; {module}; {COMMIT}")
    shop.work("echo fix >lib/new.c; echo 2 >.mypy_cache/a")
    assert [each["path"] for each in cli("worktrees", "merge", "menu", "--json").json["files"]] == [
        ".mypy_cache/a"
    ]
    assert "lib/new.c" in cli("worktrees", "remove", "menu", status=2).err


def test_a_branch_that_the_child_only_looked_at_is_not_its_work(shop):
    sh(shop.main, f"git checkout -qb dev; touch draft; {COMMIT}; git checkout -q main")
    result = shop.work("git merge dev; git reset --hard main; echo rye >menu")
    assert result.worktrees[0].branch == f"retinue/{result.agent_id}"


def test_nothing_is_merged_into_a_checkout_that_is_being_rebased(cli, shop):
    shop.work("echo rye >menu")
    sh(shop.main, "git rebase --exec false HEAD~ || true")
    assert "middle of a rebase" in cli("worktrees", "merge", "menu", status=2).err


def test_a_store_that_is_named_before_the_command_outranks_the_variable(cli, shop):
    shop.work("echo rye >menu")
    cli.env["RETINUE_STORE"] = str(shop.main / "other.db")
    assert "+rye" in cli("worktrees", "--store", shop.store, "diff", "menu").out
    assert "other.db" in cli("worktrees", "diff", "menu", status=3).err
