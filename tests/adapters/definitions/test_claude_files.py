"""Tests that the files which Claude Code loads also load here, and never as a wider agent."""

import pytest

from retinue.adapters.config.claude_rules import nearest_mode
from retinue.adapters.definitions.restrictions import BUILT_IN_TOOLS
from retinue.domain.values.claude_code import CLAUDE_CODE_TOOLS, COUNTERPARTS
from retinue.domain.values.permission_rules import parse_rule
from support.growth import Shape, grows_too_fast

pytestmark = pytest.mark.contract("GRD-7")


def markdown(fields=""):
    return f"---\ndescription: Helps.\n{fields}\n---\nHelp.\n"


@pytest.mark.parametrize(
    ("written", "tools", "left_out"),
    [
        ("Read, recipe-catalog:search, Grep", ("Read", "Grep"), "recipe-catalog:search"),
        ("['edit/editFiles', 'read', 'github/*']", ("Read",), "github/*"),
        ("Azure MCP/search, Grep", ("Grep",), "Azure MCP/search"),
        ("a/b", (), "a/b"),
        ("a/b, *", (), "*"),
        ("Read, *", ("Read",), "*"),
        ("Read, **", ("Read",), "**"),
        ("Bash git *, Read", ("Read",), "Bash git *"),
        ("Bash git:*, Read", ("Read",), "Bash git:*"),
        ("Write docs/**", (), "Write docs/**"),
        ("Bash (git *), a/b (x)", ("Bash(git *)",), "a/b(x)"),
        ("Bash(a) (b), Read", ("Read",), "Bash(a)(b)"),
        ("Bash(), Read", ("Read",), "Bash()"),
        ("Read, Bash(git *, Write", ("Read",), "Bash(git *, Write"),
        ("Bash git *), Read", ("Read",), "Bash git *)"),
        ("Read; Write", (), "Read; Write"),
        ("\n  - Read\n  - Bash: git *", ("Read",), "{'Bash': 'git *'}"),
        ("['*', {Bash: no}]", (), "*"),
        ("\n  write: false", (), "{'write': 'false'}"),
    ],
)
def test_an_entry_of_tools_that_is_no_rule_is_left_out(at, written, tools, left_out):
    assert at.one(markdown(f"tools: {written}")).tools == tools
    assert f"tools: {left_out} is left out" in at.warnings


def test_the_rules_for_children_are_read_in_the_same_way(at):
    found = at.one(markdown("delegate: {tools: a/b, disallowedTools: c/d, permissionMode: auto}"))
    assert (found.delegate.tools, found.delegate.permission_mode) == ((), "acceptEdits")
    assert at.dropped == [("deny", "c/d")]


@pytest.mark.parametrize(
    "foreign", ["notes:read", "github/create_issue(read)", "@a/b", "repo:search", "搜索", "LS()"]
)
def test_a_denial_that_can_name_no_tool_is_reported(at, foreign):
    found = at.one(markdown(f"disallowedTools: Write, {foreign}, WebFetch"))
    assert (found.disallowed_tools, at.dropped) == (("Write", "WebFetch"), [("deny", foreign)])


@pytest.mark.parametrize(
    "written",
    [
        *("Bash:rm", "bash:rm", "Write/Edit", "notes/Write", "Wirte/x", "edit/editFiles", "@Write"),
        *("Wríte", "Write\u200b", "Bash()", "WebFetch(a, Write", "SendMessage;"),
        *("publish;", "[[Write]]", "&Write", "*Write"),
    ],
)
def test_a_malformed_denial_of_a_tool_here_fails_the_file(at, written):
    assert "disallowedTools" in at.failure(markdown(f"disallowedTools: {written}"))


def test_a_secret_in_an_entry_that_is_left_out_is_redacted(at):
    entry = "x" * 95 + "/hunter2"
    at.one(markdown(f"tools: {entry}\ndisallowedTools: {entry}"))
    assert "hunt" not in at.warnings + str(at.dropped)


def test_no_tool_of_claude_code_is_taken_for_a_misspelling(at):
    names = sorted(CLAUDE_CODE_TOOLS)
    found = at.one(markdown(f"disallowedTools: {', '.join(names)}"))
    assert (list(found.disallowed_tools[: len(names)]), at.dropped) == (names, [])
    here = {parse_rule(rule).tool for rules in COUNTERPARTS.values() for rule in rules}
    assert here <= set(BUILT_IN_TOOLS)


@pytest.mark.parametrize(
    ("written", "also"),
    [
        ("SendMessage", ("send_message", "team_message")),
        ("TaskCreate", ("task_create",)),
        ("TaskStop", ("stop_agent", "interrupt_agent")),
        ("NotebookEdit", ("Edit(*.ipynb)",)),
        ("MultiEdit(.env)", ("Edit(.env)",)),
        ("MultiEdit", ()),
    ],
)
def test_a_denied_tool_of_claude_code_denies_its_counterparts(at, written, also):
    assert at.one(markdown(f"disallowedTools: {written}")).disallowed_tools == (written, *also)
    assert bool(at.warnings) == (not also)


@pytest.mark.parametrize(("written", "mode"), [("auto", "acceptEdits"), ("Manual", "default")])
def test_a_mode_of_claude_code_becomes_the_nearest_mode(at, written, mode):
    assert at.one(markdown(f"permissionMode: {written}")).permission_mode == mode
    assert f"is read as {mode}" in at.warnings
    assert [nearest_mode(each) for each in (written, "plan", "x", [])] == [mode, "plan", None, None]


@pytest.mark.parametrize(
    ("fields", "field", "value"),
    [
        ("maxTurns: 10 turns", "max_turns", 10),
        ("maxTurns: 1e2", "max_turns", 100),
        ("maxTurns: 0x10", "max_turns", 16),
        ("maxTurns: 2.5", "max_turns", 2),
        ("maxTurns: unlimited", "max_turns", None),
        ("maxTurns: 9\nmaxTurns: 4\nmaxTurns: 7", "max_turns", 4),
        ("isolation: false", "isolation", None),
        ("isolation: worktree\nisolation: worktree", "isolation", "worktree"),
        ("permissionMode: ''", "permission_mode", None),
        ("permissionMode: plan\npermissionMode: default", "permission_mode", "plan"),
        ("tools: Read, Grep\nallowed-tools: Bash, Grep", "tools", ("Grep",)),
        ("tools: Read\ntools: *", "tools", ("Read",)),
        ("tools: '**'", "tools", None),
        ("disallowedTools: Bash\ndisallowedTools: Edit", "disallowed_tools", ("Bash", "Edit")),
        ("tools:\n\t- Read", "tools", ("Read",)),
        ("tools:\n  - Bash(echo a: b)", "tools", ("Bash(echo a: b)",)),
        ("tools: !!seq [Read]\n...", "tools", ("Read",)),
        ("tools: Read\n$schema: x", "tools", ("Read",)),
        ("common: &t [Read]\ntools: *t", "tools", ("Read",)),
        ("tools: &t [Edit]\ndelegate: {disallowedTools: *t}", "tools", ("Edit",)),
        ("base: &b\n  tools: Read\n<<: *b", "tools", ("Read",)),
        ("base: &b {tools: Read}\n<<: *b\ntools: Grep", "tools", ("Grep",)),
        ("<<: {disallowedTools: Bash}\ndisallowedTools: LS", "disallowed_tools", ("Bash", "LS")),
        ("name: &n helper\ninitialPrompt: *n", "initial_prompt", "helper"),
        ("initialPrompt: *Look* first", "initial_prompt", "*Look* first"),
        ("name: सहायक", "name", "सहायक"),
        ("notes: |\n  tools: none", "tools", None),
    ],
)
def test_other_ways_to_write_a_value_are_read(at, fields, field, value):
    assert (getattr(at.one(markdown(fields)), field), at.dropped) == (value, [])


@pytest.mark.parametrize(
    "field",
    [
        *("effort: 5", "effort: [a]", "background: maybe", "color: [a]", "model: [a, b]"),
        *("memory: {a: b}", "skills: [{a: b}]", "model: *big", "mode: subagent", "readonly: false"),
        *("mcp_tools: [a]", "delegates_to: [a]", "books: 2", "metadata:\n  mode: fast"),
    ],
)
def test_a_field_that_restricts_nothing_never_fails_the_file(at, field):
    plain = at.one(markdown("tools: Read"))
    assert at.one(markdown(f"tools: Read\n{field}")) == plain
    assert field.partition(":")[0] in at.warnings


@pytest.mark.parametrize(
    "fields",
    [
        *("mode: paln", "mode: read-only", "readonly: true", "available_tools: Read"),
        *("metadata:\n  version: 1\n  tools: Read", "base: &unused\n  tools: Read", "<<: x"),
        *("disallowedTools: Edit\nmetadata:\n  disallowedTools: Bash", "? tools\n: Read"),
        *("tools: *missing", "permissionMode: delegate", "maxTurns: nan"),
    ],
)
def test_a_restriction_that_would_be_lost_still_fails_the_file(at, fields):
    assert at.failure(markdown(fields))


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ("maxTurns: 0", "maxTurns: 0"),
        ("tools: Read\nneeds:\n  tools: [helm]", "tools under needs"),
        ("handoffs:\n  - label: a\n    tools: [b]", "tools under handoffs"),
    ],
)
def test_a_setting_that_is_left_out_is_reported(at, fields, text):
    assert (at.one(markdown(fields)).max_turns, at.dropped) == (None, [("setting", text)])


def test_a_remote_agent_gets_a_worktree_and_the_sandbox(at):
    found = at.one(markdown("isolation: remote"))
    assert (found.isolation, found.sandbox) == ("worktree", True)
    assert at.dropped == [("setting", "isolation: remote")]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("C++ / C# (expert)", "Cpp-Csharp-expert"),
        (".NET Upgrade", "NET Upgrade"),
        ("@team/reviewer", "team-reviewer"),
        ("🦀", "helper"),
        ("x" * 200, "x" * 100),
    ],
)
def test_a_name_that_cannot_be_used_is_changed_and_reported(at, written, name):
    assert at.one(markdown(f'name: "{written}"')).name == name
    assert at.dropped == [("setting", f"name: {written[:100]}")]


@pytest.mark.parametrize(
    ("content", "prompt"),
    [
        ("---\ndescription: Helps.\ntools: Read\n---\n", ""),
        ("---\ndescription: Helps.\ntools: Read---\nHelp.", "Help."),
        ("---\ndescription: Helps.\ntools: Read\n ---Help.", "Help."),
        ('\ufeff---\r\n{\r\n"description": "Helps.",\r\n"tools": ["Read"]\r\n}\r\n---\r\nA', "A"),
    ],
)
def test_other_shapes_of_a_file_are_read(at, content, prompt):
    found = at.one(content)
    assert (found.description, found.tools, found.prompt) == ("Helps.", ("Read",), prompt)
    assert ("no prompt" in at.warnings) == (not prompt)


def test_dashes_in_a_description_do_not_push_a_restriction_into_the_body(at):
    assert "no closing" in at.failure("---\ndescription: a --- b\ntools: Read\nHelp.")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("baking/rye", "skills/baking/rye/SKILL.md"),
        ("baking:rye", "skills/baking/rye/SKILL.md"),
        ("baking:rye", "skills/baking/skills/rye/SKILL.md"),
        ("rye", "skills/baking/dark/rye/SKILL.md"),
        ("Dark Bread", "skills/rye/SKILL.md"),
        ("baking:rye", "commands/baking/rye.md"),
    ],
)
def test_a_skill_is_found_under_each_of_its_names(at, name, file):
    at.write(f"project/.claude/{file}", '\ufeff---\r\nname: "Dark Bread"\r\n---\r\nProve it.')
    (skill,) = at.one(markdown(f"skills: {name}"), trusted=False).skills
    assert (skill.name, skill.text, at.warnings) == (name, "Prove it.", "")


def test_a_plugins_agent_finds_the_plugins_skill(at):
    at.write("kit/skills/rye/SKILL.md", "Prove it.")
    path = at.write("kit/agents/a.md", markdown("skills: kit:rye, other:rye"))
    assert [skill.name for skill in at.find(path).active[0].skills] == ["kit:rye"]


def test_the_exact_path_of_a_skill_wins_and_spaces_separate_names(at):
    at.write("project/.claude/skills/deep/a/SKILL.md", "deep")
    at.write("home/.claude/skills/a/SKILL.md", "exact")
    at.write("home/.claude/skills/b/SKILL.md", "second")
    assert [skill.text for skill in at.one(markdown("skills: a b")).skills] == ["exact", "second"]


def test_no_name_of_a_skill_leads_out_of_the_folder(at):
    outside = at.write("project/.claude/out/SKILL.md", "private").parent
    at.write("project/.claude/skills/a/SKILL.md", "A")
    assert at.one(markdown(f"skills: a/../../out, ..:out, ../out, {outside}")).skills == ()
    assert at.warnings.count("was not found") == 4


def test_an_untrusted_project_finds_no_nested_skill_through_a_link(at):
    outside = at.write("outside/rye/SKILL.md", "---\nname: dark\n---\nprivate").parents[1]
    (skills := at.project / ".claude/skills").mkdir(parents=True)
    (skills / "group").symlink_to(outside)
    content = markdown("skills: group/rye, rye, dark")
    assert at.one(content, trusted=False).skills == ()
    assert len(at.one(content).skills) == 3


@pytest.mark.parametrize(
    "shape",
    [
        Shape("tools: ", "a/"),
        Shape("tools: a", "("),
        Shape("disallowedTools: a", "/B§"),
        Shape("skills: ", "a§ "),
        Shape("a: &a [b]\nc: [", "*a,", "]"),
    ],
)
def test_reading_takes_linear_time(at, shape):
    def read(text):
        at.write("project/.claude/agents/a.md", markdown(text))
        at.find()

    assert not grows_too_fast(read, shape.text, 1500)


@pytest.mark.parametrize(
    ("folder", "dialect"),
    [
        (".claude/agents", "claude-code"),
        (".claude/plugins/kit/agents", "claude-code"),
        (".claude/worktrees/fix/.retinue/agents", "retinue"),
        (".retinue/worktrees/fix/.claude/agents", "claude-code"),
    ],
)
def test_the_nearest_folder_of_a_program_decides_how_a_hook_is_matched(at, folder, dialect):
    hooks = "hooks: {PreToolUse: [{matcher: bash, command: guard}]}"
    [hook] = at.find(at.write(f"elsewhere/{folder}/helper.md", markdown(hooks))).active[0].hooks
    assert (hook.dialect, hook.matches("Bash")) == (dialect, dialect == "retinue")


def test_a_hooks_timeout_of_more_than_a_day_is_lowered_as_in_a_settings_file(at):
    [hook] = at.one(markdown("hooks: {Stop: [{command: guard, timeout: 120000}]}")).hooks
    assert hook.timeout == 86_400
