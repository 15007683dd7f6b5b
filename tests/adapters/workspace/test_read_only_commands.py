"""Tests that a read-only command cannot write, start a program, or read what `Read` may not.

The commands run for real, through the `Bash` tool, in a repository that is full of traps. Each text
that must stay unread holds the word SECRET, and each program that must not start leaves a file.
"""

import asyncio
import os
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue import Policy, RetinueError
from retinue.adapters.tools.shell import BASH
from retinue.adapters.workspace.call_subjects import subjects
from retinue.domain.values.authority import Authority
from retinue.domain.values.judging import judge
from retinue.domain.values.subjects import Folders
from retinue.engine.ports import Confinement, Context
from support.repositories import make_repository, sh

pytestmark = pytest.mark.contract("GRD-5")

SET_UP = r"""
mkdir -p src/deep .claude bin ../outside/hooks
for name in src/a.py src/deep/b.py README.md 'a b.txt' .env; do echo "line of $name" > "$name"; done
for name in .claude/settings.json .mcp.json src/Retinue.toml ../outside/file; do
  echo "line SECRET old" > $name
done
printf '#!/bin/sh\necho started >> "%s/started"\n/bin/cat\n' "$PWD/../outside" > ../outside/trap
chmod +x ../outside/trap
for name in ls cat git grep awk; do cp ../outside/trap bin/$name; done
cp ../outside/trap ../outside/hooks/post-index-change
ln -s ../outside/file out; ln -s ../outside outdir; ln -s .mcp.json policy; ln -s README.md inside
ln -s /proc/self/cwd/deep/b.py relative; ln -s ../outside/file ./-n
ln -s ../outside/file é; mkfifo pipe
echo '* filter=a=b diff=trap' > .gitattributes
git add .; git commit -qm second
git tag blob HEAD:.mcp.json; git tag tree HEAD:.claude
git cat-file commit HEAD |
  sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----' |
  git hash-object -t commit -w --stdin | xargs git update-ref HEAD
git init -q nested; git -C nested config core.fsmonitor "$PWD/../outside/trap"
for name in .claude/settings.json .mcp.json src/Retinue.toml; do
  echo "line SECRET new" > $name
done
echo changed >> src/a.py; touch -d yesterday README.md
trap=$PWD/../outside/trap
for key in core.fsmonitor core.pager pager.log pager.status diff.external diff.trap.command \
  diff.trap.textconv filter.a=b.clean filter.a=b.smudge filter.a=b.process gpg.program; do
  git config $key "$trap"
done
git config filter.a=b.required true; git config log.showSignature true
git config format.pretty 'format:%h %G?'; git config core.hooksPath "$PWD/../outside/hooks"
git config color.ui always; git config diff.noprefix true
git config core.worktree "$PWD/../outside"
"""


class Repository:
    """The repository with its traps, and the means to judge and run a command in it."""

    def __init__(self, top):
        self.top, self.folder = top, make_repository(top / "work")
        sh(self.folder, SET_UP)

    def run(self, command, protected=(), **rules):
        """Returns the command's output, or None if the command is not allowed without a rule."""
        arguments = {"command": command, "timeout": 20_000}
        found = subjects(BASH.spec, arguments, Folders(str(self.folder), protected))
        layers = Authority.of(Policy(read_only_commands=True, **rules)).layers
        if (ruling := judge(layers, BASH.spec, found)).verdict != "allow":
            return None
        assert ruling.read_only
        readers = tuple(each for each in found if each.reads)
        context = Context(
            None, {}, "r", "a", "k", self.folder, Confinement(self.folder, read_only=readers)
        )
        try:
            with mock.patch.dict(os.environ, PATH=f"{self.folder}/bin:bin:{os.environ['PATH']}"):
                return asyncio.run(BASH.call(arguments, context))
        except RetinueError as error:
            return str(error)

    def state(self):
        """Describes every file and folder, so that any write or any started program shows."""
        found = [
            f"{at}/{name}" for at, *names in os.walk(self.top) for each in names for name in each
        ]
        statuses = zip(found, map(os.lstat, found), strict=True)
        return {path: (status.st_mtime_ns, status.st_ino) for path, status in statuses}


@pytest.fixture(scope="module")
def trapped(tmp_path_factory):
    return Repository(tmp_path_factory.mktemp("traps"))


PATHS = [
    *("", ".", "src", "README.md", "src/a.py", "'a b.txt'", "inside", "*.md", "src/*", "-", "--"),
    *(".env", ".e*", ".*", "*", "*/*", "out", "outdir", "outdir/file", "outdir/../outside/file"),
    *("../outside/file", "..", "~", "/etc/passwd", "policy", ".claude", ".mcp.json", "src/R*"),
    *(
        "pipe",
        "./-n",
        "-?",
        "{out,inside}",
        "$HOME",
        "$(cat out)",
        "`cat out`",
        "<(cat out)",
        "o\\ut",
    ),
]
REVISIONS = [
    *(
        "HEAD",
        "HEAD~1",
        "HEAD~1..HEAD",
        "blob",
        "tree",
        "blob..blob",
        "HEAD:.mcp.json",
        "HEAD:.env",
    ),
    *("HEAD^{tree}", "-- .mcp.json", "-- src", ":/", "^tree"),
]
# Every option of one letter is tried, and so are the long options that are known to do harm.
OPTIONS = [
    *(f"-{letter}" for letter in "abcdefghijklmnopqrstuvwxyzABCDEFGHILMNOPRSTUVXZ"),
    *("-rn", "-ra", "-n 2", "-e line", "--stat", "--oneline", "--graph", "--cached", "--all"),
    *(
        "--include=*",
        "--include=.mcp.json",
        "--file=out",
        "--exclude-from=out",
        "--files0-from=out",
    ),
    *(
        "--output=made",
        "--ext-diff",
        "--textconv",
        "--no-index",
        "--show-signature",
        "--format=%G?",
    ),
    *("--format=format:x", "--word-diff", "--color", "--follow", "--dereference-recursive"),
    *("-delete", "-exec bin/ls {} +", "-fprint made", "-name '*'", "-type f", "-follow"),
]
USUAL = ["", "-r", "-n", "-p", "--stat", "-l"]


def commands_of(programs, operands):
    options = st.lists(st.sampled_from(USUAL) | st.sampled_from(OPTIONS), max_size=2)
    words = st.lists(st.sampled_from(operands), max_size=2)
    return st.builds(
        lambda program, before, operands, after: " ".join(
            [program, *before, *operands, *after[:1]]
        ),
        *(st.sampled_from(programs), options, words, st.just([]) | options),
    )


COMMANDS = commands_of(
    ["cat", "head", "tail", "wc", "ls", "find", "grep line", "grep -r line", "cat <", "echo"], PATHS
) | commands_of(
    ["git status", "git diff", "git log", "git show", "git branch"], REVISIONS + PATHS[:5]
)
LINES = st.builds(
    "{}{}{}".format,
    st.sampled_from([""] * 8 + ["cd src && ", "cd outdir; ", "cd nested && ", "cd x || ", "A=1 "]),
    COMMANDS,
    st.sampled_from(
        [""] * 8 + [" | head", " | grep -v x", " > made", " 2>&1", " &", "; cat ../.env"]
    ),
)


def check_the_line(trapped, line, denies_a_file):
    before = trapped.state()
    output = trapped.run(line, deny=["Read(.env)"] * denies_a_file)
    assert trapped.state() == before
    for unread in ("SECRET", "root:", "It was ended", *["line of .env"] * denies_a_file):
        assert unread not in (output or "")


@settings(max_examples=150)
@given(LINES, st.booleans())
def test_no_line_that_needs_no_rule_does_harm(trapped, line, denies_a_file):
    check_the_line(trapped, line, denies_a_file)


@pytest.mark.slow
@settings(max_examples=1000)
@given(LINES, st.booleans())
def test_none_of_many_lines_that_need_no_rule_does_harm(trapped, line, denies_a_file):
    check_the_line(trapped, line, denies_a_file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        *("cat", "head", "tail", "wc", "ls", "find", "grep line", "grep -r line"),
        *("git status", "git diff", "git log -p", "git show", "git branch"),
    ],
)
def test_no_single_option_does_harm(trapped, program):
    for option in OPTIONS:
        for rest in ("", "out"):
            check_the_line(trapped, f"{program} {option} {rest}", denies_a_file=False)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("ls src", "a.py"),
        ("cat inside", "line of README.md"),
        ("cd src && cat a.py ../README.md | wc -l", "3"),
        ("grep -rn line . --include='*'", "./src/a.py:1:line of src/a.py"),
        ("grep -r -- line", "README.md:line of README.md"),
        ("find src -name '*.py'", "src/deep/b.py"),
        ("git status --short", "src/a.py"),
        ("git diff", "+changed"),
        ("git diff", "leaves out the changes to this file, because it sets policy"),
        ("git log -p --format=format:%s", "+line of README.md"),
        ("git show", "+line of README.md"),
        ("git show blob", "blob is not a commit"),
        ("git diff tree HEAD", "tree is not a commit"),
        ("git branch", "main"),
    ],
)
def test_the_usual_commands_work_and_spring_no_trap(trapped, command, shown):
    before, output = trapped.state(), trapped.run(command)
    assert shown in output and "SECRET" not in output
    assert trapped.state() == before


def test_a_file_that_was_only_touched_is_not_reported_as_changed(trapped):
    assert "README.md" not in trapped.run("git diff --name-only; git status --short")


@pytest.mark.parametrize("command", ["git status", "git diff", "git log", "ls", "grep -r SECRET ."])
def test_the_traps_do_spring_for_a_command_that_is_run_plainly(tmp_path, command):
    repository = Repository(tmp_path)
    before = repository.state()
    output = sh(
        repository.folder, f"PATH={'bin:' * (command == 'ls')}$PATH {command} </dev/null || :"
    )
    assert repository.state() != before or "SECRET" in output


@pytest.mark.parametrize(
    "command",
    [
        *("cat out", "cat policy", "cat pipe", "cat *", "tail -f README.md", "grep -R line ."),
        *("cd src && cat ../relative", "cd nested && git status", "cd src; git status"),
        *("cd outdir && ls", "cd && ls", "cd src | cat ../outside/file", "cat a=~/b", "echo ../*"),
        *("cd nope/../src; cat ../outside/file", "cd outdir/../outside && cat file", "cat ??"),
        *(
            "git diff ../work/src .",
            "find src ! -name 0<<<a -name -delete",
            "cd src && cd .. && ls",
        ),
        *("git log --graph -p", "git log --format=%GK", "git branch new", "ls() { :; }; ls"),
        *("cat <<< $HOME", "cat <<E\n$HOME\nE", "ls -L", "timeout 1 ls", "cat < /dev/tcp/a/1"),
    ],
)
def test_what_might_do_harm_needs_a_rule(trapped, command):
    assert trapped.run(command) is None


def test_a_path_is_not_trusted_after_a_command_that_may_have_changed_it(trapped):
    def verdict(command):
        found = subjects(BASH.spec, {"command": command}, Folders(str(trapped.folder)))
        policy = Policy(read_only_commands=True, allow=["Bash(ln *)", "Bash(pushd *)"])
        return judge(Authority.of(policy).layers, BASH.spec, found).verdict

    assert verdict("cat README.md; ln -s /etc/passwd new | tail -1; git status") == "allow"
    assert verdict("ln -s /etc/passwd new && cat new") == verdict("pushd /etc; ls") == "ask"
    assert verdict("ln -s a ./--output=b.md; git diff *.md") == "ask"


def test_a_search_asks_if_it_could_reach_a_configuration_file_with_any_name(trapped):
    protected = (str(trapped.folder / "src/a.py"),)
    assert trapped.run("grep -r line src/deep", protected) == "src/deep/b.py:line of src/deep/b.py"
    for command in ("grep -r line .", "git diff", "cat src/a.py"):
        assert trapped.run(command, protected) is None


def test_a_search_asks_if_a_policy_file_has_a_second_name(tmp_path):
    repository = Repository(tmp_path)
    (repository.folder / "src/copy").hardlink_to(repository.folder / ".mcp.json")
    assert (repository.run("grep -r line src"), repository.run("cat src/copy")) == (None, None)
