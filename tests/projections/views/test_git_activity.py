"""Tests how commits, pushes and pull requests are recognised in an agent's Bash calls."""

import os
import subprocess
import time

import pytest

from retinue.domain.values.messages import Message, ToolCall, ToolResult
from retinue.projections.views.git_activity import Operation, operations

pytestmark = pytest.mark.contract("ISO-6")

COMMITTED = "[main 1a2b3c4] Add a file\n 1 file changed, 1 insertion(+)\n"
URL = "https://github.com/acme/widgets/pull/7"


def exchange(command, output, *, tool="Bash", failed=False):
    call = ToolCall(id="1", name=tool, arguments={"command": command})
    result = ToolResult(call_id="1", name=tool, text=output, is_error=failed)
    return [Message(role="assistant", parts=(call,)), Message(role="tool", parts=(result,))]


def kinds(messages):
    return [operation.kind for operation in operations(messages)]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a clone of a local remote, and gives the two messages that record it."""
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    (tmp_path / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    (tmp_path / "clone").mkdir()

    def run(command):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path / "clone",
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return exchange(command, done.stdout, failed=bool(done.returncode))

    run("git init --bare -b main ../remote; git init -b main; git remote add origin ../remote")
    return run


def test_commits_and_pushes_are_summarised_in_order(shell):
    messages = shell("touch a && git add a && git commit -m 'Add a' && git push -u origin main")
    first = shell("git rev-parse --short HEAD")[1].text.strip()
    assert operations(messages) == (
        Operation("commit", f"{first} on main: Add a"),
        Operation("push", "main to ../remote"),
    )
    for push in ("git push", "git -C . push --porcelain 2>&1 | cat", "git push origin main:other"):
        assert kinds(shell(f"git commit --allow-empty -m More; {push}")) == ["commit", "push"]
    assert kinds(shell("git commit --amend --allow-empty -m New; git push -f")) == [
        "commit",
        "push",
    ]
    assert kinds(shell("git checkout --detach; git commit --allow-empty -m Loose")) == ["commit"]


def test_what_failed_or_was_only_rehearsed_is_left_out(shell):
    shell("git commit --allow-empty -m One; git push -u origin main")
    assert kinds(shell("git commit -m Nothing; git push")) == []
    shell("git commit --allow-empty -m Two; touch a; git add a")
    for command in ("git commit --dry-run -m A", "git push --dry-run", "git push -fn"):
        assert kinds(shell(command)) == []
    assert kinds(shell("git push origin nothing")) == []
    assert kinds(shell("git push; git push -n origin main:other")) == []
    rejected = shell("git commit --amend -m Other && git push")
    assert "[rejected]" in rejected[1].text
    assert kinds(rejected) == ["commit"]


def test_a_fetch_is_not_taken_for_a_push(shell):
    shell("git commit --allow-empty -m One; git push -u origin main; git -C ../remote branch new")
    messages = shell("git commit -q --amend --allow-empty -m Other; git push; git fetch")
    assert "[new branch]" in messages[1].text
    assert kinds(messages) == []


@pytest.mark.parametrize(
    "command",
    [
        "cat log.txt",
        "echo git commit",
        "echo 'done; git commit -m x'",
        'grep "a \\" && git commit" log.txt',
        "cat log.txt # ; git commit",
        "cat <<'END'\ngit commit -m x\nEND",
        "git log --grep commit",
        "git commit-tree HEAD",
        None,
    ],
)
def test_output_without_the_command_is_no_evidence(command):
    assert kinds(exchange(command, COMMITTED)) == []


@pytest.mark.parametrize(
    "command",
    [
        "(cd sub && NAME='a b' /usr/bin/git -c a=b --no-pager commit -n -m x)",
        "if true; then \\\n git commit -m 'Explain --dry-run'; fi",
        "cat >a <<END\nit's\nEND\ngit commit -a",
        "git commit -m \"$(cat <<'END'\nIt's done\nEND\n)\"",
    ],
)
def test_the_command_is_found_within_a_script(command):
    assert kinds(exchange(command, COMMITTED)) == ["commit"]


def test_only_the_result_of_the_same_bash_call_counts():
    assert kinds(exchange("git commit", COMMITTED, tool="Read")) == []
    assert kinds(exchange("git commit", "") + exchange("cat log", COMMITTED)) == []
    assert kinds(exchange("git commit", COMMITTED)[:1]) == []


def test_a_pull_request_counts_only_when_it_is_new():
    made = exchange("gh pr create --fill", f"\nCreating pull request for a into main\n\n{URL}\n")
    assert operations(made) == (Operation("pull-request", URL),)
    old = f'a pull request for branch "a" into branch "main" already exists:\n{URL}\n'
    assert kinds(exchange("gh pr create --fill", old)) == []
    assert kinds(exchange("gh pr view 7", URL)) == []


def test_a_remote_is_shown_without_its_credentials():
    output = "To https://me:word@example.com/a.git\n   1a2b3c4..5d6e7f8  main -> main\n"
    [push] = operations(exchange("git push", output))
    assert push.summary == "main to https://example.com/a.git"


def test_long_and_odd_input_takes_linear_time():
    began = time.process_time()
    for piece in ('"\\', "'", "<<a ", "<<a\n", "a=", "git -c ", "[", " ", "To ://"):
        operations(exchange("git commit; git push; " + piece * 50_000, piece * 50_000))
    assert time.process_time() - began < 5
