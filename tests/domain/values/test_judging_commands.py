"""Tests how read-only commands and the rules of Claude Code's settings are judged."""

import pytest

from retinue.domain.values.authority import Authority, ClaudeCodeRules, Layer, Policy
from retinue.domain.values.hooks import Hook
from retinue.domain.values.judging import hiding_rule, judge
from retinue.domain.values.subjects import Subject
from retinue.domain.values.tools import RemoteTool, ToolSpec


def tool(name, effect="execute", **fields):
    fields.setdefault("builtin", name)
    return ToolSpec(
        name=name, description="", parameters={}, effect=effect, needs_approval=True, **fields
    )


BASH, WRITE = tool("Bash"), tool("Write", "write")
CAT = [Subject(text="cat a", reads="files"), Subject(text="a", kind="read")]
LS = [Subject(text="ls", reads="names"), Subject(text=".", kind="read")]
SEARCH = [Subject(text="git log", reads="everything"), Subject(text=".", kind="read")]
PIPE = [Subject(text="timeout 5 make", wrapped="make"), Subject(text="tail", reads="nothing")]


def verdicts(*more, **fields):
    layers = (*Authority.of(Policy(**{"read_only_commands": True} | fields)).layers, *more)
    return " ".join(judge(layers, BASH, each).verdict for each in (CAT, LS, SEARCH, PIPE))


@pytest.mark.contract("GRD-5")
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "allow allow allow ask"),
        ({"allow": ["Bash(make)"]}, "allow allow allow allow"),
        ({"allow": ["Bash(make)"], "read_only_commands": False}, "ask ask ask ask"),
        ({"allow": ["Bash(make)"], "mode": "plan"}, "allow allow allow deny"),
        ({"mode": "plan", "read_only_commands": False}, "deny deny deny deny"),
        ({"mode": "dontAsk"}, "allow allow allow deny"),
        ({"deny": ["Read(b)"]}, "allow allow ask ask"),
        ({"ask": ["Read(b)"]}, "allow allow ask ask"),
        ({"deny": ["Read(a)"], "mode": "bypassPermissions"}, "deny allow allow allow"),
        ({"ask": ["Read(a)"], "allow": ["Bash"]}, "ask allow allow allow"),
        ({"deny": ["Read"]}, "ask ask ask ask"),
        ({"ask": ["Read"]}, "ask allow ask ask"),
        ({"deny": ["Bash(ls *)"], "ask": ["Bash(cat *)"]}, "ask deny allow ask"),
        (
            {"deny": ["Read(a)"], "allow": ["Bash"], "read_only_commands": False},
            "allow " * 3 + "allow",
        ),
    ],
)
def test_a_read_only_command_needs_no_rule_unless_read_is_restricted(fields, expected):
    assert verdicts(**fields) == expected


@pytest.mark.contract("GRD-5", "AUTH-2")
def test_a_definition_and_a_delegate_still_restrict_read_only_commands():
    assert verdicts(Layer(source="a type", tools=["Bash"])) == "ask ask ask ask"
    assert verdicts(Layer(source="a type", tools=["Read", "Bash(ls)"])) == "deny allow deny deny"
    assert verdicts(Layer(source="a delegate", mode="default", allow=())) == "ask ask ask ask"


def with_settings(policy, allow=(), forbids_bypass=False, **rules):
    layer = Layer(source="settings.json", from_claude_code=True, **rules)
    settings = ClaudeCodeRules(layers=(layer,), allow=allow, forbids_bypass=forbids_bypass)
    return Authority.of_root(policy, settings)


@pytest.mark.contract("GRD-2")
def test_restrictions_from_claude_code_bind_children_and_its_allow_rules_do_not_widen_them():
    root = with_settings(Policy(delegate=Policy()), ["Bash(make)"], deny=["Bash(rm *)"])
    calls = [[Subject(text="make")], [Subject(text="rm a")]]
    assert [judge(root.layers, BASH, each).verdict for each in calls] == ["allow", "deny"]
    assert [judge(root.inherited().layers, BASH, each).verdict for each in calls] == ["ask", "deny"]


@pytest.mark.contract("GRD-2")
def test_an_allow_rule_from_claude_code_does_not_cover_a_complex_line():
    line = [Subject(text="make ", partial=True), Subject(text="a variable", kind="complexity")]
    ruling = judge(with_settings(Policy(), ["Bash(make *)"]).layers, BASH, line)
    assert (ruling.verdict, ruling.rule.endswith("a command line with a variable")) == ("ask", True)
    assert (
        judge(with_settings(Policy(allow=["Bash(make *)"])).layers, BASH, line).verdict == "allow"
    )


@pytest.mark.contract("GRD-2")
@pytest.mark.parametrize(
    ("mode", "forbids_bypass", "expected"),
    [
        ("acceptEdits", False, ["allow", "ask", "deny"]),
        ("bypassPermissions", False, ["allow", "allow", "deny"]),
        ("bypassPermissions", True, ["ask", "ask", "deny"]),
    ],
)
def test_claude_code_guards_sensitive_and_unreadable_files(mode, forbids_bypass, expected):
    layers = with_settings(Policy(mode=mode), (), forbids_bypass, deny=["Read(.env)"]).layers
    paths = ("a.py", ".husky/pre-commit", ".env")
    assert [judge(layers, WRITE, [Subject(text=path)]).verdict for path in paths] == expected


@pytest.mark.contract("GRD-4")
def test_a_rule_and_a_hook_bind_under_the_name_that_the_server_gave_a_tool():
    remote = RemoteTool(server="shop", name="a/b.c", aliases=("mcp__shop__a/b.c",))
    renamed = tool("mcp__shop__a_b_c", builtin=None, mcp=remote)
    assert hiding_rule([Layer(source="A", deny=["mcp__shop__a/b.c"])], renamed)
    assert Hook(event="PreToolUse", command="x", matcher=".*a/b[.]c").applies("PreToolUse", renamed)


@pytest.mark.contract("GRD-3")
@pytest.mark.parametrize(
    ("matcher", "dialects"),
    [
        ("Write", ["format-1", "retinue", "claude-code"]),
        ("write", ["format-1", "retinue"]),
        ("Edit, Write", ["retinue", "claude-code"]),
        ("^Wr", ["retinue", "claude-code"]),
        ("rit.", ["claude-code"]),
        ("Wri", []),
    ],
)
def test_a_matcher_means_what_it_means_in_its_file(matcher, dialects):
    hooks = [
        Hook(event="PreToolUse", command="x", matcher=matcher, dialect=each)
        for each in ("format-1", "retinue", "claude-code")
    ]
    assert [hook.dialect for hook in hooks if hook.applies("PreToolUse", WRITE)] == dialects
