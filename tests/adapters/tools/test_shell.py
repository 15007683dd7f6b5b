"""Tests the Bash tool and its sandbox."""

import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

import retinue
from retinue.adapters.tools.toolchain_variables import TOOLCHAIN_VARIABLES
from retinue.testing import call
from support.docs import PROJECT
from support.repositories import sh, working_in
from support.script import Script, eventually
from support.stores import events


async def ran(workspace, *commands, sandbox=False, isolation=None, store=":memory:", **options):
    """The result of each command, and the child's."""
    calls = [
        call("Bash", **(each if isinstance(each, dict) else {"command": each})) for each in commands
    ]
    model, policy = Script(child=[calls, "Over."]), retinue.Policy(allow=["Bash"], sandbox=sandbox)
    options |= {"model": model, "tools": ["Bash"], "policy": policy, "workspace": workspace}
    async with retinue.open(store, **options) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate("Go.", label="child", isolation=isolation)
    return model.results("child"), result


async def test_a_command_gives_its_output_and_says_how_it_failed(repository):
    results, _ = await ran(
        repository,
        "cat notes.txt; cat; echo é >&2",
        "echo partly; exit 3",
        "true",
        {"command": "echo begun; sleep 600", "timeout": 500},
        "seq 1000000",
        f": {'x' * 300_000}; echo long",
    )
    assert [(each.is_error, each.text) for each in results[:3]] == [
        (False, "first\né"),
        (True, "partly\nExit status 3."),
        (False, "(no output)"),
    ]
    assert results[3].is_error and results[3].text.endswith("It was ended after 0.5 s.")
    long = results[4].text
    assert long.startswith("1\n") and long.endswith("\n1000000") and "bytes left out" in long
    assert results[5].text == "long"


@pytest.mark.contract("ISO-3")
async def test_a_command_gets_only_harmless_and_named_variables_and_is_in_no_arguments(
    repository, monkeypatch
):
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.setenv("SHAPE", "round")
    commands = 'echo "$COLOUR,$SHAPE"', "cat /proc/$$/cmdline /proc/$PPID/cmdline # telltale"
    (variables, arguments), _ = await ran(repository, *commands, config={"env": ["COLOUR"]})
    assert variables.text == "green,"
    assert "bash" in arguments.text and "telltale" not in arguments.text


@pytest.mark.contract("ISO-1", "ISO-2")
async def test_a_finished_child_leaves_no_shell_loop_running(repository, path):
    loop = "(setsid env -i sh -c 'echo $$ >pid; while :; do sleep 1; done' &) >/dev/null 2>&1"
    (_, alive), _ = await ran(
        repository, loop, "until [ -s pid ]; do :; done; kill -0 $(cat pid)", store=path
    )
    assert not alive.is_error
    assert not Path("/proc", (repository / "pid").read_text().strip()).exists()
    log = [event.type for event in events(path, agent="child")]
    assert log.index("resource.acquired") < log.index("tool.started")
    assert log[-2:] == ["resource.released", "run.ended"]


@pytest.mark.contract("ISO-2")
async def test_a_stop_ends_the_command_that_is_running(repository):
    model = Script(child=[call("Bash", command="trap '' TERM; touch begun; sleep 600")])
    options = {"tools": ["Bash"], "policy": retinue.Policy(allow=["Bash"]), "workspace": repository}
    async with retinue.open(":memory:", model=model, **options) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("Go.", label="child")
        await eventually((repository / "begun").exists)
        assert working_in(repository)
        await lead.stop(child.id)
        assert working_in(repository) == []


@pytest.fixture
def bubblewrap(lacking):
    if not shutil.which("bwrap"):
        lacking("bubblewrap")


@pytest.mark.contract("AUTH-6")
@pytest.mark.parametrize("sandbox", [False, True])
async def test_the_sandbox_keeps_a_command_from_all_but_its_workspace(
    repository, bubblewrap, sandbox
):
    (repository / "retinue.toml").write_text("")
    (cache := repository / "store.db-analytics").mkdir()
    (cache / "tables").write_text("A transcript.")
    with socket.create_server(("127.0.0.1", 0)) as server:
        (inside, *outside), _ = await ran(
            repository,
            "echo new >notes.txt; touch /tmp/$$ && rm /tmp/$$ && git status --short",
            "touch ../beside && [ -d ../repository/../other ]",
            f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            "echo >>retinue.toml",
            "touch .git/hooks/pre-commit",
            "grep -q SQLite store.db",
            "grep -rq transcript store.db-analytics",
            sandbox=sandbox,
            store=(repository.with_name("other").mkdir(), repository / "store.db")[1],
        )
    assert " M notes.txt" in inside.text
    assert [each.is_error for each in outside] == [sandbox] * 6
    assert repository.with_name("beside").exists() != sandbox


@pytest.mark.contract("AUTH-6", "ISO-4")
async def test_a_sandboxed_child_commits_in_its_worktree_and_nowhere_else(repository, bubblewrap):
    (commit, *outside), result = await ran(
        repository,
        "echo new >notes.txt && git commit -am second",
        f"touch {repository}/beside",
        "git branch -f other",
        "git config core.pager touch",
        sandbox=True,
        isolation="worktree",
    )
    assert not commit.is_error, commit.text
    assert all(each.is_error for each in outside)
    assert sh(repository, f"git log -1 --format=%s {result.worktrees[0].branch}") == "second"


@pytest.mark.contract("AUTH-6", "AUTH-8")
async def test_without_bubblewrap_a_command_that_needs_a_sandbox_is_not_run(
    repository, monkeypatch, tmp_path
):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    [refused], _ = await ran(repository, ": >made", sandbox=True)
    assert "bubblewrap is not installed" in refused.text
    assert not (repository / "made").exists()


@pytest.mark.contract("AUTH-6")
async def test_a_sandboxed_command_plants_no_policy_file_now_or_later(repository, bubblewrap):
    later = "setsid sh -c 'until [ -e go ]; do :; done; : >retinue.toml' >/dev/null 2>&1 &"
    (*_, now), _ = await ran(
        repository, later, ": >go", "mkdir -p .claude/agents; : >.mcp.json", sandbox=True
    )
    assert ".mcp.json, .claude/agents would set policy" in now.text
    assert not any((repository / each).exists() for each in (".mcp.json", "retinue.toml"))


@pytest.mark.contract("AUTH-6", "AUTH-8")
async def test_where_no_sandbox_exists_the_refusal_says_what_the_user_can_do(
    repository, monkeypatch, tmp_path
):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("retinue.adapters.host.sandbox.sys", SimpleNamespace(platform="darwin"))
    [refused], _ = await ran(repository, ": >made", sandbox=True)
    assert "Linux container" in refused.text and "bubblewrap" not in refused.text
    assert not (repository / "made").exists()


@pytest.mark.contract("WORK-2")
async def test_long_output_keeps_both_ends_and_no_half_secret(repository, monkeypatch):
    monkeypatch.setenv("BAKERY_API_KEY", "rye-and-caraway-42")
    (repository / "keys").write_text("key rye-and-caraway-42 " * 9000)
    (failed, keys), _ = await ran(repository, "seq 100000; exit 1", "cat keys")
    head, gap, tail = re.fullmatch(
        r"(.*)\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n\[To see them, [^\n]*\n(.*)Exit status 1\.",
        failed.text,
        re.DOTALL,
    ).groups()
    assert head.startswith("1\n2\n") and tail.endswith("\n100000\n")
    assert len(head) + int(gap) + len(tail) == len(sh(repository, "seq 100000")) + 1
    assert 29_000 < len(failed.text) < 30_500
    assert "left out" in keys.text and "rye" not in keys.text and "-42" not in keys.text


@pytest.mark.contract("WORK-2")
async def test_an_argument_that_is_not_honoured_gets_a_note(repository):
    (background, failed, patient), _ = await ran(
        repository,
        {"command": "echo hi", "run_in_background": True},
        {"command": "exit 2", "dangerouslyDisableSandbox": True},
        {"command": "true", "timeout": 7_200_000, "run_in_background": False},
    )
    assert background.text.startswith("hi\n[run_in_background is not supported, so this ran in")
    assert failed.text.startswith("Exit status 2.\n[dangerouslyDisableSandbox was ignored.")
    assert patient.text == "(no output)\n[The timeout was lowered to its maximum of 600000 ms.]"


@pytest.mark.contract("WORK-2", "AUTH-6")
async def test_a_model_cannot_turn_the_sandbox_off(repository, bubblewrap):
    command = {"command": "touch .git/made", "dangerouslyDisableSandbox": True}
    [result], _ = await ran(repository, command, sandbox=True)
    assert result.is_error and "Only the user can turn the sandbox off" in result.text
    assert not (repository / ".git/made").exists()


@pytest.mark.contract("WORK-2", "ISO-3")
async def test_a_command_finds_the_toolchain_and_no_credentials(repository, monkeypatch):
    names = ("VIRTUAL_ENV", "JAVA_HOME", "CARGO_REGISTRY_TOKEN", "PIP_INDEX_URL", "BASH_ENV")
    for name in names:
        monkeypatch.setenv(name, "/set")
    [result], _ = await ran(repository, "echo " + ",".join(f"${name}" for name in names))
    assert result.text == "/set,/set,,,"


def test_the_manual_lists_the_toolchain_variables():
    page = (PROJECT / "docs/reference/tools.md").read_text().partition("### Environment")[2]
    rows = "".join(line for line in page.splitlines() if line.startswith("|"))
    assert tuple(re.findall(r"`(\w+)`", rows)) == TOOLCHAIN_VARIABLES


@pytest.mark.contract("WORK-2")
async def test_one_long_line_keeps_both_of_its_ends(repository):
    results, _ = await ran(repository, "seq -s, 20000", "echo 200; seq -s' ' 20000; echo done")
    for each in results:
        assert 29_000 < len(each.text) < 30_500
        assert re.search(r"\b1.2.3.*left out.*19999.20000", each.text, re.DOTALL)
