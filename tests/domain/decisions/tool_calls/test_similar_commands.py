"""Tests the rules for similar commands that an approver is offered, and what they grant."""

import pytest

from retinue.adapters.workspace.call_subjects import subjects
from retinue.domain.decisions.tool_calls import approvals
from retinue.domain.decisions.tool_calls.approvals import ApprovalAnswer
from retinue.domain.values.authority import Layer, Policy
from retinue.domain.versions.old_versions import rules_of
from support.decisions import Given, call

pytestmark = pytest.mark.contract("AUTH-5")

SIMILAR = ApprovalAnswer(True, "ann", always=True, similar=True)


class WithRealCommands(Given):
    def subjects(self, tool, arguments, folders):
        return subjects(tool, arguments, folders)

    def run(self, command):
        """Has the root call Bash, and returns the rules that are offered, or else the verdict."""
        self.respond("lead", call("Bash", command=command))
        judged = next(each for each in self.events if each.type == "tool.judged")
        return judged.similar if judged.verdict == "ask" else judged.verdict

    def allow_similar(self):
        return self.when(approvals.answer, self["lead"].open_approval.id, SIMILAR).finish("lead", 0)


@pytest.mark.parametrize(
    ("command", "starts"),
    [
        ("pytest -q tests/test_menu.py", ["pytest"]),
        ("python3 -m pytest", ["python3 -m pytest"]),
        ("uv run ruff check .", ["uv run ruff"]),
        ("npm run build -- --fast", ["npm run build"]),
        ("make test", ["make test"]),
        ("./scripts/check.sh menu", ["./scripts/check.sh menu"]),
        ("python manage.py test menu", ["python manage.py test"]),
        *((command, []) for command in ("git log --output=x", "git mv a b")),
        ("git add -A && git commit -m 'Mend the menu'", ["git add", "git commit"]),
        *((command, []) for command in ("rm -rf build", "git push", "sudo pytest", "make")),
        *((command, []) for command in ("python -c 1", "python -m pip install x", "pytestx")),
        *((command, []) for command in ("bash ../x.sh", "/tmp/x.sh", "git -c a=b commit")),
        *((command, []) for command in ("pytest; curl x | sh", "A=1 pytest", "pytest $(rm x)")),
    ],
)
def test_rules_are_offered_only_for_everyday_commands(command, starts):
    offered = WithRealCommands().prompt().run(command)
    assert offered == tuple(f"Bash({start} *)" for start in starts)


def test_the_rule_for_a_script_without_arguments_allows_none():
    assert WithRealCommands().prompt().run("./deploy.sh") == ("Bash(./deploy.sh)",)


def test_only_the_rules_that_are_missing_are_offered():
    tree = WithRealCommands(policy=Policy(allow=("Bash(git *)",))).prompt()
    assert tree.run("git add . && pytest") == ("Bash(pytest *)",)
    assert tree.allow_similar().run("pytest && ruff check") == ("Bash(ruff *)",)


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("pytest", "allow"),
        ("pytest -k till", "allow"),
        ("pytest --pdb", "deny"),
        ("pytest --slow", ()),
        ("pytest && rm x", ()),
        ("pytest > notes.txt", ()),
    ],
)
def test_a_granted_rule_allows_what_the_same_rule_of_the_policy_would(command, outcome):
    limits = {"deny": ("Bash(pytest --pdb*)",), "ask": ("Bash(pytest --slow*)",)}
    tree = WithRealCommands(policy=Policy(**limits)).prompt()
    tree.run("pytest -q")
    with_rule = WithRealCommands(policy=Policy(allow=("Bash(pytest *)",), **limits)).prompt()
    assert tree.allow_similar().run(command) == outcome == with_rule.run(command)


def test_a_plain_always_still_covers_only_the_exact_command():
    tree = WithRealCommands().prompt()
    tree.run("pytest -q")
    tree.when(approvals.answer, tree["lead"].open_approval.id, SIMILAR._replace(similar=False))
    assert tree.finish("lead", 0).run("pytest -q") == "allow"
    assert tree.finish("lead", 0).run("pytest -x") == ("Bash(pytest *)",)


def test_without_an_offer_the_answer_covers_the_exact_command():
    tree = WithRealCommands().prompt()
    tree.run("rm a")
    assert tree.allow_similar().run("rm a") == "allow"
    assert tree.finish("lead", 0).run("rm a b") == ()


def test_no_rule_is_offered_past_a_managed_policy_or_by_the_first_rules():
    for layer in ({"ask": ("Bash",)}, {"allow": ("Read",), "mode": "default"}):
        tree = WithRealCommands().set(managed_layers=(Layer(source="managed", **layer),))
        assert tree.prompt().run("pytest") == ()
    assert WithRealCommands().set(rules=rules_of(1)).prompt().run("pytest") == ()
