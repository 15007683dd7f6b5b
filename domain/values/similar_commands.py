"""Suggests `allow` rules that cover a command line, and the lines that differ only in arguments.

A rule is suggested only for the everyday commands that build, test, check and commit. Any other
command gets none, because a rule for `rm`, `curl`, `python -c` or `git push` would allow far more
than the approver has seen.
"""

import re
from collections.abc import Container, Sequence

from .authority import Layer
from .judging import Ruling, judge
from .subjects import Subject, of_kind
from .tools import ToolSpec

MOST_RULES = 5

_NAME = r"\w[\w.:-]*"
_SCRIPT = r"(?:\./)?(?:\.?\w[\w.-]*/)*\w[\w.-]*"
_CHECKER = (
    "(?:pytest|unittest|tox|nox|ruff|mypy|pyright|black|isort|flake8|pylint"
    "|tsc|eslint|prettier|jest|vitest|mocha|rspec|rubocop|phpunit|gofmt|ctest|shellcheck)"
)
_STARTS = (
    _CHECKER,
    rf"(?:npx|bundle exec|(?:uv|poetry|pdm) run) {_CHECKER}",
    rf"(?:(?:uv|poetry|pdm) run |\.?venv/bin/)?python[\d.]* -m {_CHECKER}",
    rf"(?:\.?venv/bin|node_modules/\.bin)/{_CHECKER}",
    rf"(?:make|just|mvn|gradle|\./gradlew|\./mvnw|(?:npm|pnpm|yarn|bun) run) {_NAME}",
    r"(?:npm|pnpm|yarn|bun) test",
    r"(?:cargo|go|dotnet|swift) (?:build|test|check|clippy|vet|fmt|format)",
    r"git (?:add|commit|status|merge)",
    r"mkdir|touch",
)
_START = re.compile(rf"(?:{'|'.join(_STARTS)})(?= |$)", re.ASCII)
# A script's first argument often chooses what it does, as in `manage.py test`.
_SCRIPT_CALL = re.compile(
    rf"(?:(?:python[\d.]*|node|ruby|bash|sh) {_SCRIPT}\.(?:py|[cm]?js|rb|sh)|{_SCRIPT}\.sh)"
    r"(?:$|( [\w./:=-]+)(?= |$))",
    re.ASCII,
)


def rule_for(command: Subject) -> str | None:
    """The rule for this command and its like, if such a rule is sensible."""
    text = command.wrapped or command.text
    if found := _START.match(text):
        return f"Bash({found[0]} *)"
    if found := _SCRIPT_CALL.match(text):
        return f"Bash({found[0]} *)" if found[1] else f"Bash({found[0]})"
    return None


def needed_rules(
    layers: Sequence[Layer], managed: Container[Layer], tool: ToolSpec, subjects: Sequence[Subject]
) -> tuple[tuple[str, ...], Ruling] | None:
    """The fewest suggested rules that would allow the call, and the ruling under those rules.

    Returns None if no such rules would allow it. The rules are never added to a managed layer.
    """

    def ruling_with(rules: Sequence[str]) -> Ruling:
        widened = [
            layer
            if layer.allow is None or layer in managed
            else layer.model_copy(update={"allow": (*layer.allow, *rules)})
            for layer in layers
        ]
        return judge(widened, tool, subjects)

    commands = (each for each in of_kind(subjects, "own") if not each.alias)
    rules = list(dict.fromkeys(filter(None, map(rule_for, commands))))
    if not 0 < len(rules) <= MOST_RULES or ruling_with(rules).verdict != "allow":
        return None
    for rule in tuple(rules):
        if ruling_with(others := [each for each in rules if each != rule]).verdict == "allow":
            rules = others
    return tuple(rules), ruling_with(rules)
