"""Tests what a permission rule matches, and the verdict that layers of rules give."""

import pytest
from pydantic import ValidationError

from retinue.domain.presets.providers import (
    ProviderFailure,
    ProviderSpec,
    spec_for_request,
    unenforceable,
)
from retinue.domain.values import judging
from retinue.domain.values.authority import Authority, Layer, Policy, stricter
from retinue.domain.values.hooks import Hook
from retinue.domain.values.judging import judge
from retinue.domain.values.permission_rules import Rule, first_touching, misspelling, parse_rule
from retinue.domain.values.subjects import UNKNOWN, Subject
from retinue.domain.values.tools import McpServer
from support.decisions import spec

pytestmark = pytest.mark.contract("AUTH-4")

BASH = spec("Bash", "execute", builtin="Bash", needs_approval=True)
WRITE = spec("save", "write", builtin="Write", needs_approval=True)
READ, LOOK = spec("Read", builtin="Read"), spec("look")
REPORT = spec("report", builtin="report")


def layer(source="A", **says):
    return Layer(source=source, **says)


def granting(**says):
    return layer(**{"mode": "default", "allow": ()} | says)


def doing(*texts, **flags):
    return [Subject(text=text, **flags) for text in texts]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (" write ", Rule("Write", None)),
        ("Task(plan)", Rule("subagent", "plan")),
        ("bash( git   push:* )", Rule("Bash", "git push *")),
        ("Bash(a:*b)", Rule("Bash", "a:*b")),
        ("Read(my  file:*)", Rule("Read", "my  file:*")),
        ("Bash(echo (a) b)", Rule("Bash", "echo (a) b")),
    ],
)
def test_a_rule_is_read_as_people_write_it(text, rule):
    assert parse_rule(text) == rule


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("two words", "'two words' is not a rule; write a tool, as in Write or Bash(git *)"),
        ("Bash( )", "'Bash( )' is not a rule; write a tool, as in Write or Bash(git *)"),
        ("Bash(a), Read(b)", "'Bash(a), Read(b)' is several rules; give each by itself"),
    ],
)
def test_a_malformed_rule_is_named(text, problem):
    with pytest.raises(ValueError) as error:
        parse_rule(text)
    assert str(error.value) == problem


@pytest.mark.parametrize(
    ("rule", "named", "others"),
    [
        ("Read", ["Read"], ["Grep", "Reader"]),
        ("Read(a)", ["Read", "Grep", "Glob"], ["Write"]),
        ("Edit(a)", ["Write"], ["Read"]),
        ("subagent", ["subagent_fork", "spawn_teammate"], ["subagent_outside"]),
        ("mcp__shop", ["mcp__shop__pay"], ["mcp__shopping__pay"]),
        ("shop", ["shop"], ["shop__pay"]),
        ("task_*", ["task_get"], ["tasks"]),
    ],
)
def test_a_rule_names_a_tool_or_its_family(rule, named, others):
    assert [tool for tool in (*named, *others) if parse_rule(rule).names(tool)] == named


@pytest.mark.parametrize(
    ("rule", "covered", "others"),
    [
        ("Bash", ["anything"], []),
        ("Bash(git *)", ["git log", "git"], ["gitk", "Git log"]),
        ("Bash(a?[b])", ["a?[b]"], ["axb", "a?b"]),
        ("Read(.env)", [".env", "a/b/.env", ".env/inner"], ["a.env", "/etc/.env", "~/.env"]),
        ("Read(./src/*.py)", ["src/a.py", "./src//a.py"], ["lib/src/a.py", "src/a/b.py", "src"]),
        ("Read(src/)", ["src", "lib/src/a"], ["source"]),
        ("Write(src/**/a)", ["src/a", "src/b/c/a"], ["a", "src/b"]),
        ("Write(a/**/a/b)", ["a/a/b"], ["a/b"]),
        ("Write(src/**)", ["src", "src/a"], ["lib"]),
        ("Write(a[1].txt)", ["a[1].txt", "a1.txt"], ["a2.txt"]),
        ("Read(/etc/*)", ["/etc/hosts"], ["~/etc/hosts"]),
        ("Read(~/.ssh)", ["~/.ssh/key"], ["/.ssh"]),
        ("subagent(Plan, ex*)", ["plan", "Explore"], ["verify"]),
    ],
)
def test_a_pattern_covers_what_it_matches(rule, covered, others):
    parsed = parse_rule(rule)
    subjects = doing(*covered, *others)
    assert [each.text for each in subjects if parsed.covers(parsed.tool, each)] == covered


@pytest.mark.parametrize(
    ("rule", "subject", "covers", "touches"),
    [
        ("Bash", UNKNOWN, True, True),
        ("Bash(*)", UNKNOWN, False, True),
        ("Bash(git *)", Subject(text="git log ", partial=True), True, True),
        ("Bash(git push)", Subject(text="git push", partial=True), False, True),
        ("Bash(git push)", Subject(text="git push ", partial=True), False, True),
        ("Bash(git push)", Subject(text="git push x", partial=True), False, False),
        ("Bash(git * -f*)", Subject(text="git push", partial=True), False, True),
        ("Bash(git *)", Subject(text="ls", partial=True), False, False),
        ("Read(.Env)", Subject(text="a/.ENV"), False, True),
    ],
)
def test_doubt_counts_against_a_call_and_never_for_it(rule, subject, covers, touches):
    parsed = parse_rule(rule)
    touches = first_touching([parsed], parsed.tool, [subject]) == parsed
    found = parsed.covers(parsed.tool, subject), touches
    assert found == (covers, touches)


def test_a_rule_that_nearly_names_a_tool_is_a_misspelling():
    known = ["mcp__shop__pay", "Publish", "Edits"]
    others = ["MultiEdit", "TodoWrite", "BashOutput", "NotebookEdit", "mcp__shop__pax", "Bake"]
    assert misspelling([*others, "Publish"], known) is None
    assert misspelling([*others, "Publish", "PUBLSH(a)"], known) == (
        "the rule PUBLSH(a) names no tool; did you mean Publish?"
    )
    assert misspelling(["Wrte"], []) == "the rule Wrte names no tool; did you mean Write?"


DOUBT = ", and it is not certain what this call would do: write it more plainly"
NO_RULE = "no rule of A allows it, under mode"


@pytest.mark.contract("AUTH-3")
@pytest.mark.parametrize(
    ("layers", "tool", "subjects", "ruling"),
    [
        ([granting()], LOOK, [], "allow: mode default of A allows it"),
        ([granting()], WRITE, [], f"ask: {NO_RULE} default of A"),
        ([granting(mode="acceptEdits")], WRITE, [], "allow: mode acceptEdits of A allows it"),
        ([granting(mode="acceptEdits")], BASH, [], f"ask: {NO_RULE} acceptEdits of A"),
        (
            [granting(mode="bypassPermissions")],
            BASH,
            [],
            "allow: mode bypassPermissions of A allows it",
        ),
        (
            [granting(mode="bypassPermissions"), layer("B", mode="default")],
            BASH,
            [],
            f"ask: {NO_RULE} default of B",
        ),
        ([layer("B"), granting()], BASH, [], f"ask: {NO_RULE} default of A"),
        (
            [granting(mode="plan", allow=["Write"])],
            WRITE,
            [],
            "deny: mode plan of A changes nothing",
        ),
        ([granting(mode="plan")], READ, [], "allow: mode plan of A allows it"),
        (
            [granting(mode="plan", ask=["Read"])],
            READ,
            [],
            "deny: it needs approval, and mode plan of A never asks",
        ),
        (
            [granting(mode="dontAsk")],
            BASH,
            [],
            "deny: it needs approval, and mode dontAsk of A never asks",
        ),
        ([granting(allow=["save"])], WRITE, [], "allow: A allows save"),
        (
            [granting(allow=["Bash(ls)", "Bash(git *)"])],
            BASH,
            doing("git log", "ls", "git diff") + doing("rm", alias=True),
            "allow: A allows Bash(git *), Bash(ls)",
        ),
        ([granting(allow=["Bash(ls)"])], BASH, doing("ls", "rm"), f"ask: {NO_RULE} default of A"),
        (
            [granting(allow=["Bash(ls)"])],
            BASH,
            doing("ls", alias=True),
            f"ask: {NO_RULE} default of A",
        ),
        ([granting(allow=["Write(src)"])], WRITE, doing("src/a"), "allow: A allows Write(src)"),
        (
            [granting(allow=["Bash"], ask=["Bash(rm *)"])],
            BASH,
            doing("ls", "rm a"),
            "ask: A asks about Bash(rm *)",
        ),
        ([layer(deny=["Write(src)"])], WRITE, doing("SRC/a"), "deny: A denies Write(src)"),
        ([layer(deny=["Bash"])], BASH, [], "deny: A denies Bash"),
        ([layer(deny=["Bash(rm *)"])], BASH, [], f"deny: A denies Bash(rm *){DOUBT}"),
        (
            [layer(deny=["Bash(rm *)"])],
            BASH,
            doing("rm ", partial=True),
            "deny: A denies Bash(rm *)",
        ),
        (
            [layer(deny=["Bash(rm *)", "Bash(ls)"])],
            BASH,
            [UNKNOWN, *doing("ls")],
            "deny: A denies Bash(ls)",
        ),
        ([layer(tools=["look"])], BASH, [], "deny: A does not list Bash"),
        (
            [layer(tools=["Bash(ls)", "Bash(pwd)"])],
            BASH,
            doing("rm"),
            "deny: A allows only Bash(ls), Bash(pwd)",
        ),
        ([layer(tools=[])], REPORT, [], "allow: mode bypassPermissions of A allows it"),
    ],
)
def test_the_layers_must_all_agree(layers, tool, subjects, ruling):
    found = judge(layers, tool, subjects)
    assert f"{found.verdict}: {found.rule}" == ruling


def test_a_hooks_doubt_makes_a_call_ask_unless_a_rule_asks_already():
    assert judge([granting()], LOOK, [], "Why?") == ("ask", "Why?", layer("a hook"), None, False)
    asker = granting(ask=["look"])
    assert judge([asker], LOOK, [], "Why?")[2:4] == (asker, Rule("look", None))


def test_a_tool_is_hidden_only_if_no_call_of_it_is_possible():
    assert judging.hiding_rule([layer(deny=["Bash(rm *)"], tools=["Bash(ls)"])], BASH) is None
    assert judging.hiding_rule([layer(), layer("B", deny=["Ba*", "Bash"])], BASH) == "B denies Ba*"
    assert judging.hiding_rule([layer(tools=[])], BASH) == "A does not list Bash"
    assert judging.hiding_rule([layer(tools=[])], REPORT) is None


@pytest.mark.parametrize("kind", ["allow", "ask", "deny", "tools"])
def test_any_rule_with_a_pattern_looks_inside_the_call(kind):
    assert judging.depends_on_arguments([layer(**{kind: ["Bash(ls)"]})], BASH)
    assert not judging.depends_on_arguments([layer(**{kind: ["Bash", "Read(a)"]})], BASH)


def test_a_search_skips_the_files_that_a_rule_denies_or_asks_about():
    layers = [layer(ask=["Read", "Read(notes)"], deny=["Read(.env)"])]
    hidden = [
        judging.must_skip_file(layers, READ, doing(path)) for path in ("a/notes", ".env", "b")
    ]
    assert hidden == [True, True, False]


@pytest.mark.contract("AUTH-2")
def test_authority_only_gains_layers():
    def sources(found):
        return found and ([each.source for each in found.layers], sources(found.delegate))

    below = "P's delegate"
    root = Authority.of(Policy(deny=["a"], delegate=Policy(delegate=Policy())), "P")
    assert root.layers == (granting(source="P", deny=["a"]),)
    assert sources(root.inherited()) == ([below], ([below, f"{below}'s delegate"], None))
    plain, use = Authority.of(Policy()), layer("use", sandbox=True)
    assert plain.inherited() == plain.narrowed(layer()) == plain
    assert sources(plain.narrowed(use).narrowed(use)) == (["the policy", "use"], None)
    assert sources(plain.narrowed(use, layer("below", mode="plan"))) == (
        ["the policy", "use"],
        (["the policy", "below"], None),
    )
    assert sources(root.narrowed(use)) == (
        ["P", "use"],
        ([below, "use"], ([f"{below}'s delegate"], None)),
    )


def test_a_mode_is_read_in_any_case():
    assert Policy(mode=" ACCEPTEDITS ").mode == "acceptEdits"
    assert stricter("default", "dontAsk", "acceptEdits") == "dontAsk"
    with pytest.raises(ValidationError, match="input_value='auto'"):
        Policy(mode="auto")


@pytest.mark.contract("EXT-1")
def test_an_outside_agent_cannot_be_held_to_these():
    everything = ["Read", "Glob", "Grep", "Write", "Edit", "Bash"]
    layers = [
        layer(mode="plan", sandbox=True, deny=["Bash(rm *)", "look", "WebFetch", "*"]),
        layer("B", tools=everything),
        layer("C", tools=[*everything[:-1], "Bash(ls)"]),
    ]
    assert list(unenforceable(layers, [LOOK, BASH])) == [
        *("mode plan of A", "the sandbox that A requires", "A's denial of Bash(rm *)"),
        *("A's denial of WebFetch", "A's denial of *", "C's list of tools"),
    ]


def test_a_providers_request_always_needs_approval():
    expected = {"description": "", "parameters": {}, "needs_approval": True}
    assert spec_for_request("Grep") == spec("Grep", builtin="Grep").model_copy(update=expected)
    assert spec_for_request("fetch") == spec("fetch", "execute").model_copy(update=expected)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: ProviderSpec(name="fork", kind="codex"), "fork is one of Retinue's own providers"),
        (lambda: ProviderSpec(name="a", kind="acp"), " an ACP agent needs a command "),
        (lambda: ProviderFailure("", "completed"), "'completed' is no stop reason of a failure"),
        (lambda: ProviderFailure("", "tired"), "'tired' is no stop reason of a failure"),
        (lambda: McpServer(name="a"), " an MCP server has either a command or a url "),
        (lambda: Hook(event="Stop", command="a", matcher="("), "not a regular expression: missing"),
    ],
)
def test_an_incomplete_program_is_refused(make, problem):
    with pytest.raises(ValueError, match=problem):
        make()


def test_a_complete_program_is_accepted():
    assert ProviderSpec(name="a", kind="acp", command=("b",)).tool == "subagent_a"
    assert (str(failure := ProviderFailure("Burnt.")), failure.stop_reason) == ("Burnt.", "error")
    keys = {McpServer(name="a", url=url).key for url in ("http://a", "http://a", "http://b")}
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("matcher", "tools"),
    [
        (" ", ["save", "look", "delegate"]),
        (" * ", ["save", "look", "delegate"]),
        (" write|loo ", ["save"]),
        ("Task", ["delegate"]),
        ("Agent|look", ["look", "delegate"]),
    ],
)
def test_a_hook_applies_to_the_tools_that_its_matcher_names(matcher, tools):
    hook = Hook(event="PreToolUse", command="guard", matcher=matcher)
    offered = (WRITE, LOOK, spec("delegate", builtin="subagent"))
    assert [each.name for each in offered if hook.applies("PreToolUse", each)] == tools
    assert not hook.applies("PostToolUse", WRITE)
