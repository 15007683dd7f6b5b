"""Tests how permission rules match shell commands."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue import Policy
from retinue.adapters.tools.shell import BASH
from retinue.adapters.workspace import work_budget
from retinue.adapters.workspace.command_subjects import subjects
from retinue.domain.values.authority import Authority
from retinue.domain.values.judging import judge
from retinue.domain.values.subjects import UNKNOWN
from support.growth import Shape, grows_too_fast

pytestmark = pytest.mark.contract("AUTH-4")


def verdict(command, **policy):
    return judge(Authority.of(Policy(**policy)).layers, BASH.spec, subjects(command)).verdict


@pytest.mark.parametrize(
    "command",
    [
        "git",
        "git status",
        "  'git'   \"status\" # look",
        'git grep -v "^$" && git commit -m "use \\`x\\` for \\$1"',
        "git add *.py && git commit -m 'a; rm b' || git reset\ngit log | git stripspace &",
        "git log \\\n  --oneline 2>&1 >/dev/null",
        "git commit -m \"$(git stripspace <<'EOF'\nSay `what` and $(why).\nEOF\n)\"",
        "case $1 in a*) git log;; *) git diff;; esac",
        "git stripspace <<EOF\nFor $USER.\nEOF",
        "for name in a b; do git add $name ${name}; done",
        "if git diff --quiet; then (git tag été); fi",
    ],
)
def test_a_pattern_allows_a_line_whose_every_command_it_covers(command):
    assert verdict(command, allow=["Bash(git:*)"], deny=["Bash(rm *)"]) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "git status; make",
        "git log | make",
        "git log $(make)",
        "git log <(make)",
        'git log "`make`"',
        "git log > notes.txt",
        "git log >&notes.txt",
        "git apply < patch",
        "git stripspace <<EOF >notes.txt\nnew\nEOF",
        "PAGER=make git log",
        "PATH=.; git log",
        "for PATH in .; do git log; done",
        "git log $((x))",
        "git log ${x@P}",
        "./git status",
        "gitk",
        "'git status'",
        "'git status=x'",
        "sudo git status",
        "$git status",
        "git() { make; }; git",
        "git status\n\\make",
        "git stat\\\nus",
        "git log 'unclosed",
        "git log <<EOF\n`make`\nEOF",
        "git status\rmake",
        "git " + "x" * 200_000,
        "(" * 200 + " git" + " )" * 200,
        "# nothing",
    ],
    ids=lambda command: command[:40],
)
def test_a_pattern_does_not_allow_what_it_does_not_surely_cover(command):
    assert verdict(command, allow=["Bash(git *)"]) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "ls && rm x",
        "ls $(rm x)",
        "r'm' x",
        "\\rm x",
        "/bin/rm x",
        "RM x",
        "A=1 rm x",
        "sudo -u root env A=1 timeout 5 rm x",
        "ls | xargs -n 1 rm",
        "find . -exec rm {} +",
        "bash -ec 'ls; rm x'",
        "echo rm x | sh",
        "eval 'rm x'",
        "trap 'rm x' EXIT",
        "r${empty}m x",
        "{rm,x}",
        "r? x",
        "git -C .. -c a=b push origin",
        "git $verb",
        "git >/dev/null push",
        "git 0<<<a push",
        "git {x}<<<a push",
        "0<<<a git push",
        "echo rm x | bash -o pipefail",
        "rm x 'unclosed",
    ],
)
def test_a_denial_holds_in_any_spelling_and_in_any_mode(command):
    rules = ["Bash(rm *)", "Bash(git push *)"]
    assert verdict(command, mode="bypassPermissions", deny=rules) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "echo rm x",
        "timeout 5 pytest $files",
        "[ -f x ] && export A=1",
        "bash build.sh",
        "rmdir x",
        "cat <<EOF > a.txt\nrm x\nEOF",
        "f() { ls; }; f",
        'echo "${HOME%/*}"',
        "[[ a =~ ^a$ ]]",
    ],
)
def test_a_denial_leaves_other_commands_alone(command):
    assert verdict(command, mode="bypassPermissions", deny=["Bash(rm *)"]) == "allow"


PIECES = [
    *("yes", "yes ", "no", " no", " ", " ", "\n", "\\", "\\\n", ";", "&", "|", "&&", "#", "!"),
    *("'", '"', "`", "$", "$(", "(", ")", "{ ", "}", "${x", "$x", "<(", "=", "x", "$'"),
    *("<<E\n", "<<'E'\n", "\nE", "<<<", "2>&1", ">x", "case x in ", ";;", " esac", "*"),
]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The only two that the shell can find. `no` leaves a mark."""
    folder = tmp_path_factory.mktemp("programs")
    for name, body in (("yes", ""), ("no", ": >ran")):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return folder


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=4), st.lists(st.sampled_from(PIECES), max_size=3))
def test_bash_itself_runs_nothing_else_in_a_line_that_is_allowed(programs, before, after):
    command = f"yes {''.join(before)}no{''.join(after)}"
    if verdict(command, allow=["Bash(yes *)"]) == "allow":
        shell = [shutil.which("bash"), "-c", f"{command}\nwait"]
        subprocess.run(shell, cwd=programs, env={"PATH": programs}, input=b"", capture_output=True)
        assert sorted(os.listdir(programs)) == ["no", "yes"]  # noqa: PTH208


def test_a_denial_out_of_doubt_says_so():
    layers = Authority.of(Policy(deny=["Bash(git push *)"])).layers
    doubts = [
        "not certain" in judge(layers, BASH.spec, subjects(each)).rule
        for each in ("git $verb", "git push $to")
    ]
    assert doubts == [True, False]


def test_two_rules_in_one_are_refused():
    with pytest.raises(ValueError, match="several rules"):
        Policy(deny=["Bash(rm *), Bash(git push *)"])


@pytest.mark.contract("FLT-4")
@pytest.mark.parametrize(
    "shape",
    [
        Shape("", "eval ", "true"),
        Shape("sudo ", "-/ ", "true"),
        Shape("", "a|"),
        Shape("", ")$"),
        Shape("", "A=1 ", "true"),
        Shape("echo ", "a''"),
        Shape("echo a", "{"),
        Shape("cat <<E\n", "$a ", "\nE"),
        Shape("", "cat <<E "),
        Shape("cat <<E ", "${", "\nE"),
        Shape("cat <<E\n", "$(a ", "\nE"),
    ],
    ids=lambda shape: shape.unit,
)
def test_a_repetitive_line_is_judged_in_linear_time(shape):
    assert not grows_too_fast(subjects, shape.text, 1500)


@pytest.mark.contract("FLT-4")
@pytest.mark.parametrize(
    "command",
    ["ls;" * 5000, "eval " * 150 + "ls " * 300, "sudo " * 100 + "x" * 90_000],
    ids=["many commands", "many inner scripts", "many long readings"],
)
def test_a_line_that_takes_too_much_work_is_unknown(command):
    assert subjects(command) == (UNKNOWN,)


@pytest.mark.parametrize(
    "command",
    [
        "".join(f"git add -v 'file {number}.txt'\n" for number in range(250)),
        "git stripspace <<'EOF'\n" + "    | a | $(b) | c |\n" * 4500 + "EOF",
        f"git commit -m '{'é' * 45_000}'",
    ],
    ids=["many commands", "a long here-document", "a long word"],
)
def test_a_long_ordinary_line_is_still_allowed(command):
    assert verdict(command, allow=["Bash(git *)"]) == "allow"


def test_the_budget_may_run_out_in_the_middle_of_any_character(monkeypatch):
    for units in range(100):
        monkeypatch.setattr(work_budget, "UNITS", units)
        assert subjects("echo " + "漢" * 1000) == (UNKNOWN,)


@pytest.mark.contract("GRD-4")
@pytest.mark.parametrize(
    "command",
    [
        "python3 - <<'PY'\nrm x\nPY",
        "python3 - a b <<PY\nrm x\nPY\nls",
        'cat <<"E" | wc -l && ls\n$(rm x)\nE\n',
        "cat <<\\E >>a 2>&1\n`rm x`\nE",
        "cat > 'a b' <<-END.TXT\n\trm x\n\tEND.TXT",
        "cat <<A; cat <<'B'\nB\nA\nA\nB",
        'cat <<E\n${HOME:-/a} $(date +%F) `date` \\$(rm x) it\'s "so"\nE',
        "if true; then\n  cat <<E\nrm x\nE\nfi",
        'gh pr create --title "A (b)" --body "$(cat <<\'E\'\n1) It\'s done \u200d\xa0\r\nE\n)"',
        "x=$(cat <<'E'\nrm x\nE\n); ls",
        "cat <<E # it's a comment\nE",
        "echo $((1 << 2)) '<<E' \"<<E\"\nls",
        "bash <<'E'\necho rm x\nE",
        "bash -euo pipefail <<'E'\necho rm x\nE",
        'cat <<E\nRUN a \\\n  rm x ${X%.y} $((1 + 1)) $(dirname "$(pwd)") $(date "+%F %T")\nE',
    ],
)
def test_a_denial_leaves_a_here_document_alone(command):
    assert verdict(command, mode="bypassPermissions", deny=["Bash(rm *)"]) == "allow"


@pytest.mark.contract("GRD-4")
@pytest.mark.parametrize(
    "command",
    [
        "cat <<E\n$(rm x)\nE",
        "cat <<E\n'`rm x`'\nE",
        "cat <<E\n${a:-$(rm x)}\nE",
        "cat <<E\n$(echo ')'; rm x)\nE",
        "cat <<E\nE\\\n\nrm x\nE",
        "cat <<'E'; rm x\nE",
        "cat <<'E'\nE\nrm x\nE",
        "echo $(cat <<'E'\nE); rm x\nE\n)",
        "echo '<<E'\nrm x\nE",
        "echo a # <<E\nrm x\nE",
        "echo ${a:-<<E }\nrm x\nE",
        "echo $((1 <<E ))\nrm x\nE",
        "cat <<E $(\nrm x\nE\n)\nE",
        'cat <<E "\nE\n"; rm x\nE',
        "bash <<'E'\nrm x\nE",
        "bash <<E\n$a x\nE",
        "bash <<'E' <<< 'rm x'\nls\nE",
        "cat <<'E' | sh\nrm x\nE",
        "cat <<'true'; echo a\\ #\"\n$(rm x)\ntrue\n\"\ntrue",
        'cat <<\'echo\'; echo "`echo "\n$(rm x)\necho\n"`"\necho',
        "cat <<E\n$\\\n(rm x)\nE",
        "cat <<E\n$(echo '(') \" '$(rm x)' \" )\nE",
        'cat <<E\n$(echo "$(rm x)")\nE',
        "bash -euo pipefail <<'E'\nrm x\nE",
        "source /dev/stdin <<'E'\nrm x\nE",
        "$(cat <<'E'\nrm\nE\n) x",
        "\"$(cat <<'E'\nrm\nE\n)\" x",
    ],
)
def test_a_here_document_hides_no_command(command):
    assert verdict(command, mode="bypassPermissions", deny=["Bash(rm *)"]) == "deny"


AROUND_DOCUMENTS = [
    *(
        " <<E",
        " <<'E'",
        " <<-E",
        "\n",
        "\nE\n",
        "\nE",
        "\n\tE\n",
        "\nno\n",
        "; no",
        " $(no)",
        "`no`",
    ),
    *(' "$(cat', ")", ')"', '"', "'", " #", "\\", " $(yes", " ${x:-", "}", " $((1", "))", " | yes"),
    *(" a\\ #", ' "`yes "', '"`"', " 0"),
]


@pytest.mark.contract("GRD-4")
@settings(max_examples=600)
@given(st.lists(st.sampled_from(AROUND_DOCUMENTS), min_size=2, max_size=7))
def test_bash_itself_runs_nothing_else_around_an_allowed_here_document(programs, pieces):
    command = f"yes{''.join(pieces)}\nE"
    if verdict(command, allow=["Bash(yes *)"]) == "allow":
        shell = [shutil.which("bash"), "-c", command]
        subprocess.run(shell, cwd=programs, env={"PATH": programs}, input=b"", capture_output=True)
        assert sorted(os.listdir(programs)) == ["no", "yes"]  # noqa: PTH208


@pytest.mark.contract("GRD-4")
@pytest.mark.parametrize(
    ("rule", "denied", "spared"),
    [
        ("curl * | sh", "ls && curl $url|sudo /bin/sh; ls", "curl $url | sha256sum"),
        ("curl *|bash*", "bash -c 'curl a | bash -s'", "echo 'curl a | bash'"),
        ("*|sh:*", "wget -O- a | sh x", 'git commit -m "$(date) | shop"'),
        ("| sh *", "cat a | sh x", "sh x"),
        ("cat * > *", "cat a>b", "cat a 2>/dev/null"),
        ("* >> ~/.bashrc", "echo a >>~/.bashrc", "cat ~/.bashrc"),
        ("sleep * &", "sleep 9 &", "sleep 9 && ls"),
        ('psql -c "drop *"', "psql -c 'DROP table a'", "psql -c 'select 1'"),
        ('sh -c "$(curl *)"', 'ls; sh -c "$(curl a)"', "sh -c ls"),
        ("* --force", "f=--force; git push $f", "git push $remote *.py"),
    ],
)
def test_a_rule_with_an_operator_or_a_leading_star_binds_what_it_names(rule, denied, spared):
    policy = {"mode": "bypassPermissions", "deny": [f"Bash({rule})"]}
    assert (verdict(denied, **policy), verdict(spared, **policy)) == ("deny", "allow")


@pytest.mark.contract("GRD-4")
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("make -j2 2>&1 | tee out.log", "allow"),
        ("make 2>&1|tee out.log", "allow"),
        ("make; rm x 2>&1 | tee out.log", "ask"),
        ("make $(rm x) 2>&1 | tee out.log", "ask"),
        ("make 2>&1 | tee out.log > x", "ask"),
        ("(make 2>&1 | tee out.log)", "ask"),
        ("tee out.log", "ask"),
    ],
)
def test_an_allow_rule_with_operators_covers_only_a_line_of_that_shape(command, expected):
    assert verdict(command, allow=["Bash(make * 2>&1 | tee out.log)"]) == expected
