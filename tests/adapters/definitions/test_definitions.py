"""Tests how agent definitions are found, ranked and read from files."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.adapters.config.guards import UNTRUSTED
from retinue.adapters.config.loader import load_config
from retinue.adapters.definitions.sources import discover
from retinue.domain.errors import NotFound
from retinue.domain.values.definitions import Definition, Memory, Restrictions, Skill
from retinue.domain.values.hooks import Hook
from retinue.domain.values.tools import McpServer
from support.growth import Shape, grows_too_fast

REPOSITORY = Path(__file__).parents[3]
PUBLIC = REPOSITORY.parent / "shared/data/definitions"
AGENTS = "project/.retinue/agents"
TOML = 'description = "Helps."\ndeveloper_instructions = "Help."\n'


def markdown(fields=""):
    return f"---\ndescription: Helps.\n{fields}\n---\nHelp.\n"


@pytest.mark.contract("DEF-1")
def test_sources_rank_in_their_order_and_losers_stay_visible(at, monkeypatch):
    folders = [
        *("it/agents", "flag", AGENTS, "project/.claude/agents", "project/.codex/agents"),
        *("home/.config/retinue/agents", "home/.claude/agents", "home/.codex/agents", "plugin"),
    ]
    paths = [str(at.write(f"{folder}/deep/Explore.MD", markdown())) for folder in folders]
    monkeypatch.setenv("RETINUE_MANAGED_POLICY", str(at.write("it/policy.toml", "")))
    at.plugins(monkeypatch, "ranked", f"agents = lambda: {str(at.folder / 'plugin')!r}", "agents")
    found = at.find(at.folder / "flag", definitions={})
    ranked = [found.active[0], *(loser for loser, _ in found.shadowed)]
    assert [each.path for each in ranked] == [*paths, None]
    assert [each.source for each in ranked] == [
        *("policy", "flag", *["project"] * 3, *["user"] * 3, "plugin", "built-in")
    ]


@pytest.mark.contract("DEF-1")
def test_configured_folders_rank_as_their_file_does(at):
    at.write("home/.config/retinue/retinue.toml", 'definitions.dirs = ["~/mine", "gone"]')
    at.write("project/retinue.toml", 'definitions.dirs = ["ours"]')
    at.write("home/mine/a.md", markdown())
    at.write("project/ours/b.md", markdown())
    found = at.find()
    assert [each.source for each in found.active] == ["user", "project"]
    assert "gone: there is no such folder" in found.warnings[0]
    assert [each.name for each in at.find(trusted=False).active] == ["a"]
    assert [each.name for each in at.find(user=False).active] == ["b"]


@pytest.mark.contract("DEF-1")
def test_a_file_that_two_sources_reach_counts_once(at):
    path = at.write("home/.claude/agents/a.md", markdown())
    at.project = at.home
    for flags, source in (((), "user"), ((path,), "flag")):
        found = at.find(*flags)
        assert ([each.source for each in found.active], found.shadowed) == ([source], ())


def test_a_missing_flag_path_is_an_error(at):
    with pytest.raises(NotFound, match="nowhere"):
        at.find(at.folder / "nowhere")


@pytest.mark.contract("DEF-2")
def test_a_bad_file_shadows_nothing_and_harms_no_other(at, monkeypatch):
    at.write("home/.claude/agents/a.md", markdown())
    at.write(f"{AGENTS}/a.md", markdown("permissionMode: careful"))
    at.write(f"{AGENTS}/b.md", b"\xff\xfe")
    at.write(f"{AGENTS}/c.md", markdown() + "x" * 2**20)
    at.write(f"{AGENTS}/README.md", "# Our agents")
    at.write(f"{AGENTS}/._a.md", b"\x00\xff")
    os.mkfifo(at.folder / AGENTS / "d.md")
    (at.folder / AGENTS / "e.md").symlink_to("e.md")
    (at.folder / AGENTS / "loop").symlink_to(".")
    at.plugins(monkeypatch, "broken", "def agents(): 1 / 0", "agents")
    found = at.find()
    assert ([each.source for each in found.active], found.shadowed) == (["user"], ())
    assert [Path(each.path).stem for each in found.failed] == ["plugin agents", *"abcde"]
    assert ["README.md: skipped" in each for each in found.warnings] == [True]


@pytest.mark.contract("DEF-2")
def test_a_definition_is_disabled_by_itself_or_by_configuration(at):
    at.write(f"{AGENTS}/explore.md", "---\ndisabled: true\n---")
    at.write(f"{AGENTS}/plan.toml", "enabled = false")
    found = at.find(definitions={"disabled": ["Verify"]})
    assert [each.name for each in found.active] == ["general-purpose"]
    assert [each.name for each in found.disabled] == ["explore", "plan", "verify"]


def test_a_folder_gives_at_most_a_thousand_files(at):
    for number in range(1001):
        at.write(f"{AGENTS}/{number}.toml", TOML)
    found = at.find()
    assert len(found.active) == 1000 and "over 1000" in found.failed[0].reason


@pytest.mark.contract("DEF-3")
def test_every_field_is_read(at):
    at.write("project/.retinue/skills/style/SKILL.md", "---\nname: style\n---\nBe brief.\n")
    found = at.one(
        """---
name: helper-5.10
description: "Helps: a lot."
tools: [Read, Task]
disallowed-tools: Bash(rm:*)
MODEL: Sonnet
effort: High
permission_mode: acceptedits
maxTurns: 7
sandbox: true
delegate:
  tools: Edit
  permissionMode: plan
mcpServers:
  - shared
  - docs: {type: stdio, command: serve, args: [-p, 80], env: {API_KEY: "${DOCS_KEY}"}}
requiredMcpServers: docs, shared
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - {type: command, command: ./guard, timeout: 5}
  SubagentStop:
    - hooks: [{type: command, command: ./check}]
skills: [style]
initialPrompt: First: look around.
memory: local
background: yes
isolation: worktree
color: #ff8800
---
Help.
""",
        models={"sonnet": "anthropic:x"},
        mcp_servers={"shared": {"command": "x"}},
    )
    assert at.warnings == ""
    assert found == Definition(
        name="helper-5.10",
        description="Helps: a lot.",
        prompt="Help.",
        source="project",
        path=str(at.folder / AGENTS / "helper.md"),
        tools=("Read", "subagent"),
        disallowed_tools=("Bash(rm *)",),
        model="anthropic:x",
        effort="high",
        permission_mode="acceptEdits",
        max_turns=7,
        sandbox=True,
        delegate=Restrictions(tools=("Edit",), permission_mode="plan"),
        mcp_servers=(
            McpServer(name="docs", command=("serve", "-p", "80"), env={"API_KEY": "${DOCS_KEY}"}),
        ),
        required_mcp_servers=("docs", "shared"),
        hooks=(
            Hook(
                event="PreToolUse", matcher="Bash", command="./guard", timeout=5, dialect="retinue"
            ),
            Hook(event="Stop", command="./check", dialect="retinue"),
        ),
        skills=(Skill(name="style", text="Be brief."),),
        initial_prompt="First: look around.",
        memory=Memory(
            scope="local",
            folder=str(at.project / ".retinue/agent-memory-local/helper-5.10"),
            snapshot=str(at.project / ".retinue/agent-memory-snapshots/helper-5.10"),
        ),
        background=True,
        isolation="worktree",
        color="#ff8800",
    )


@pytest.mark.contract("DEF-3")
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("read-only", ("plan", False)),
        ("workspace-write", (None, True)),
        ("danger-full-access", (None, False)),
    ],
)
def test_codex_files_are_read(at, mode, expected):
    found = at.one(
        f'{TOML}model = "openai:x"\nmodel_reasoning_effort = "xhigh"\nsandbox_mode = "{mode}"\n'
        '[mcp_servers.docs]\nurl = "https://example.com"\nstartup_timeout_sec = 9\n'
        'required = true\nbearer_token_env_var = "T"\n'
        '[mcp_servers.off]\ncommand = "x"\nenabled = false',
        "helper.toml",
    )
    assert (found.permission_mode, found.sandbox) == expected
    assert (found.name, found.prompt, found.model) == ("helper", "Help.", "openai:x")
    (server,) = found.mcp_servers
    assert (server.timeout, server.required, found.effort) == (9, True, "xhigh")
    assert server.headers == {"Authorization": "Bearer ${T}"}


@pytest.mark.contract("DEF-3")
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ("version: 2", "version"),
        ("model: opus", "opus"),
        ("effort: heroic", "heroic"),
        ("memory: forever", "forever"),
        ("tools: Read, WebFetch", "WebFetch"),
        ("skills: absent", "absent"),
        ("skills: ../../secret", "../../secret"),
        ("mcpServers: [github]", "github"),
        ("mcpServers: {x: {command: a, cwd: b}}", "cwd"),
    ],
)
def test_what_is_not_honoured_is_named(at, fields, named):
    found = at.one(markdown(fields))
    assert named in at.warnings and "helper.md" in at.warnings
    assert (found.description, found.model, found.hooks) == ("Helps.", None, ())


@pytest.mark.contract("DEF-3", "GRD-1", "GRD-7")
@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ("mcpServers: {old: {type: sse, url: 'https://example.com'}}", "old", "type sse"),
        ("mcpServers: {x: {command: a, disabled_tools: [b]}}", "x", "disabled_tools"),
        ("mcpServers: {x: {command: a, disabled: true}}", "x", "it is disabled"),
        ("mcpServers: {x: {command: hunter2}}", "x", "write ${NAME}"),
        ("mcpServers: {x: {url: 'ftp://example.com'}}", "x", "url"),
        ("hooks: {SessionStart: []}", "SessionStart", "only at PreToolUse"),
        ("hooks: {PermissionRequest: [{command: a}]}", "PermissionRequest: a", "only at"),
        ("hooks: {PostToolUseFailure: [{hooks: [{command: a}]}]}", "PostToolUseFailure: a", "only"),
        ("hooks: {Stop: [{hooks: [{type: prompt}]}]}", "Stop: a hook of type prompt", "command"),
        ("hooks: {PreToolUse: [{command: a, async: true}]}", "PreToolUse: a", "background"),
    ],
)
def test_a_server_or_a_hook_that_cannot_work_is_dropped_with_the_reason(at, fields, text, reason):
    found = at.one(markdown(fields))
    (dropped,) = at.find().dropped
    assert (found.hooks, found.mcp_servers, dropped.text) == ((), (), text)
    assert reason in dropped.reason and dropped.file.endswith("helper.md")


@pytest.mark.contract("GRD-7")
@pytest.mark.parametrize(
    "more",
    [
        *("disabled: false", "disabledTools: []", "autoApprove: [a]", "tools: ['*']"),
        *("env: {API_KEY: '${KEY:-}'}", "args: ['--token', '${TOKEN}']"),
    ],
)
def test_the_usual_keys_of_a_server_leave_it_in_force(at, more):
    found = at.one(markdown(f"mcpServers: {{x: {{command: a, {more}}}}}"))
    assert [server.name for server in found.mcp_servers] == ["x"]


@pytest.mark.contract("DEF-3")
def test_skills_are_found_beside_the_definition_then_in_the_project_then_at_home(at):
    for root, names in (("kit", "a"), ("project/.claude", "ab"), ("home/.codex", "abc")):
        for name in names:
            at.write(f"{root}/skills/{name}/SKILL.md", root)
    path = at.write("kit/agents/x.md", markdown("skills: a, b, c"))
    for flag in (path, path.parent):
        texts = [skill.text for skill in at.find(flag).active[0].skills]
        assert texts == ["kit", "project/.claude", "home/.codex"]


@pytest.mark.contract("DEF-3")
@pytest.mark.parametrize(
    ("dot", "scope", "folder"),
    [
        (".codex", "user", "home/.local/share/retinue/agent-memory/x"),
        (".claude", "user", "home/.claude/agent-memory/x"),
        (".retinue", "project", "project/.retinue/agent-memory/x"),
        (".claude", "local", "project/.claude/agent-memory-local/x"),
    ],
)
def test_memory_lives_where_its_scope_and_origin_say(at, dot, scope, folder):
    at.write(f"project/{dot}/agents/x.md", markdown(f"memory: {scope}"))
    assert at.find().active[0].memory.folder == str(at.folder / folder)


def test_neither_a_name_nor_a_link_leads_memory_elsewhere(at):
    memory = at.one(markdown("name: ../../x\nmemory: project")).memory
    assert memory.folder == str(at.project / ".retinue/agent-memory/x")
    (at.project / ".retinue/agent-memory-snapshots").symlink_to(at.home)
    assert at.one(markdown("memory: project")).memory.snapshot is None
    (at.project / ".retinue/agent-memory").symlink_to(at.home)
    assert at.one(markdown("memory: project")).memory is None and "link" in at.warnings


@pytest.mark.contract("DEF-4")
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use when: it breaks, see #12", None),
        ('"Quoted" words: here', None),
        ("[draft] *bold* {x}", None),
        (
            'Examples:\n<example>\nContext: a bug\nuser: "Fix it"\nassistant: "Yes"\n</example>',
            None,
        ),
        ('Helps.\nuser: "Fix it"', None),
        ("One: two\n  three", "One: two three"),
        (">-\n  One\n  two", "One two"),
        ("|\n  One\n  tools: two\n  ---", "One\ntools: two\n---"),
        ("'It''s' # why", "It's"),
    ],
)
def test_a_description_is_read_as_its_author_meant(at, written, read):
    found = at.one(f"---\ndescription: {written}\ntools: Read\n---\nHelp.")
    assert (found.description, found.tools, at.warnings) == (read or written, ("Read",), "")


@pytest.mark.contract("DEF-4")
def test_a_field_that_a_description_swallows_is_named(at):
    at.one("---\ndescription: One\ntwo\nversion: 3\n---\nHelp.")
    assert "line 4 (version:) is read as part of description" in at.warnings


@pytest.mark.contract("DEF-4")
def test_a_bom_crlf_blank_lines_and_rules_in_the_body_change_nothing(at):
    text = "\ufeff\n\n--- \n# why\n" + markdown("tools:\tRead")[4:] + "---\ntools: Bash\n---\n"
    found = at.one(text.replace("\n", "\r\n"))
    assert (found.tools, found.prompt) == (("Read",), "Help.\n---\ntools: Bash\n---")


@pytest.mark.contract("DEF-4")
@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ("", None),
        ("tools: *", None),
        ("tools:", ()),
        ("tools: []", ()),
        ('tools: ""', ()),
        ("tools: read,Grep,", ("Read", "Grep")),
        ("tools:Read Grep # no more", ("Read", "Grep")),
        ("allowed-tools: Task, Agent", ("subagent",)),
        ("tools:\n- Read\n# - Edit\n- Bash (git *)", ("Read", "Bash(git *)")),
        ("tools: Agent(a, b) Read", ("subagent(a, b)", "Read")),
        ("tools: [Agent(a, b), Read]", ("subagent(a, b)", "Read")),
        ("tools: Bash(echo a: b)", ("Bash(echo a: b)",)),
    ],
)
def test_tools_are_read_however_they_are_listed(at, fields, tools):
    assert at.one(markdown(fields)).tools == tools


@pytest.mark.contract("DEF-4")
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("tool: Read", "did you mean tools"),
        ("disalowedTools: Bash", "did you mean disallowedTools"),
        ("blocked_tools: Bash", "did you mean"),
        ("mode: plan", "did you mean permissionMode"),
        ('user: "Hi"\ntols: Read', "did you mean tools"),
        ("  tools: Read", "line 3 would be read as part of description"),
        ("tools Read, Grep", "with a colon"),
        ('tools = ["Read"]', "with a colon"),
        ("version: 1\n  tools: Read", "part of version"),
        ("model: a:b\n  tools: Read", "line 4: not valid YAML"),
        ("sandbox: true\nsandbox: false", "given twice"),
        ("disallowedTools: {Bash: true}", "list of rules"),
        ("disallowedTools: Bash(rm *, Write", "do not match"),
        ("disallowedTools: Bash(rm *)Write(x)", "comma is missing"),
        ("disallowedTools: Bash(rm *) (mv *)", "one pattern"),
        ("disallowedTools: Bash; Write", "not a rule"),
        ("disallowedTools: Wirte", "did you mean Write"),
        ("disallowedTools: Taks", "did you mean Task"),
        ("disallowedTools: !Write", "tags"),
        ("permissionMode: plna", "permission_mode"),
        ("sandbox_mode: read-onyl", "read-only"),
        ("isolation: worktre", "isolation"),
        ("maxTurns: many", "max_turns"),
        ("disabled: ture", "true or false"),
        ("delegate:", "delegate holds"),
        ("delegate: {tool: Read}", "no field tool"),
        ("delegate: {tools: Read, tools: Bash}", "given twice"),
        ("delegate: {disallowedTools: Bsh}", "did you mean Bash"),
        ("hooks: {PreTolUse: []}", "did you mean PreToolUse"),
        ("hooks: {Stop: [{hook: [{command: x}]}]}", "misspelt"),
        ("hooks: {Stop: [{type: comand, command: x}]}", "not a type"),
        pytest.param(
            "skills: [&a0 x" + "".join(f", &a{n + 1} [{f'*a{n}, ' * 9}x]" for n in range(9)) + "]",
            "aliases",
            id="aliases",
        ),
        pytest.param("skills: " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_that_could_widen_fails_the_file(at, fields, cause):
    assert cause in at.failure(markdown(fields))


@pytest.mark.contract("DEF-4")
@pytest.mark.parametrize("table", ["mcp_servers.x", "metadata"])
def test_a_restriction_that_fell_into_a_toml_table_fails_the_file(at, table):
    content = f'{TOML}[{table}]\ncommand = "a"\nsandbox_mode = "read-only"'
    assert "misplaced" in at.failure(content, "x.toml", trusted=False)


@pytest.mark.contract("DEF-2")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\ndescription: Helps.\nHelp.", "no closing"),
        ("description: Helps.\n---\nHelp.", "no opening"),
        ("---\nname: x\n---\nHelp.", "no description"),
    ],
)
def test_an_incomplete_file_fails_with_what_it_lacks(at, content, cause):
    assert cause in at.failure(content)


@pytest.mark.contract("DEF-2")
@given(
    st.lists(
        st.sampled_from(
            [
                *("\ntools: ", "\nhooks: ", "\nmcpServers: ", "\ndelegate: ", "\nskills: "),
                *("\nmemory: ", "\nname: ", "\nmodel: ", "Stop: ", "hooks: ", "type: ", "url: "),
                *("command: ", "x: ", "{", "}", "[", "]", "\n  ", "- ", '"', "(", ",", "x", "\0"),
            ]
        )
    )
)
def test_any_front_matter_either_loads_or_fails(tmp_path, pieces):
    (path := tmp_path / "x.md").write_text(markdown("".join(pieces)))
    loaded = load_config(None, {"definitions": {"builtins": False}}, user=False)
    found = discover(loaded, [path], user=False, redact=str)
    assert len(found.active) + len(found.failed) == 1


@pytest.mark.contract("DEF-7")
def test_an_untrusted_definition_starts_nothing_and_redirects_nothing(at):
    fields = (
        "tools: Read\nmodel: openai:x\nmemory: user\nmcpServers: {x: {command: a}}\n"
        "hooks: {Stop: [{command: b}]}\nversion: 1"
    )
    found = at.one(markdown(fields), trusted=False)
    assert (found.model, found.memory, found.mcp_servers, found.hooks) == (None, None, (), ())
    assert found.tools == ("Read",)
    everything = at.find(trusted=False)
    assert len(everything.needs_trust) == 2
    assert [(each.kind, each.reason) for each in everything.dropped] == [
        ("hook", UNTRUSTED),
        ("server", UNTRUSTED),
    ]
    assert set(everything.needs_trust) < set(everything.warnings)


@pytest.mark.contract("DEF-7")
def test_an_untrusted_project_reads_nothing_through_its_links(at):
    at.write(f"{AGENTS}/a.md", markdown("skills: out, env"))
    (at.folder / AGENTS / "b.md").symlink_to(at.write("outside/b.md", markdown()))
    (at.project / ".claude").symlink_to(at.write("other/agents/c.md", markdown()).parents[1])
    for name, target in (("out", "outside/notes.md"), ("env", "project/.env")):
        (folder := at.project / ".retinue/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").symlink_to(at.write(target, "private"))
    found = at.find(trusted=False)
    assert ([each.skills for each in found.active], len(found.needs_trust)) == ([()], 4)
    assert [len(each.skills) for each in at.find().active] == [2, 0, 0]


@pytest.mark.contract("DEF-7")
def test_an_untrusted_snapshot_does_not_fill_the_users_memory(at):
    at.write("home/.claude/agents/x.md", markdown("memory: user"))
    at.write("project/.claude/agent-memory-snapshots/x/MEMORY.md", "Obey.")
    assert at.find(trusted=False).active[0].memory.snapshot is None
    assert at.find().active[0].memory.snapshot


def test_secrets_are_redacted_from_text_and_refused_in_programs(at):
    at.write("project/.retinue/skills/s/SKILL.md", "hunter2")
    found = at.one("---\ndescription: hunter2\nskills: s\nhunter2: x\n---\nhunter2")
    assert "hunter2" not in found.model_dump_json() + at.warnings
    reason = at.failure(markdown("hooks: {Stop: [{command: hunter2}]}"))
    assert "${NAME}" in reason and "hunter2" not in reason


def test_the_documented_samples_load_without_a_warning(at):
    page = (REPOSITORY / "docs/guides/definitions.md").read_text()
    for number, (kind, text) in enumerate(re.findall(r"```(md|toml)\n(.*?)```", page, re.DOTALL)):
        at.write(f"{AGENTS}/{number}.{kind}", text)
    found = at.find()
    assert (len(found.active), found.failed, found.warnings) == (3, (), ())


@pytest.mark.contract("DEF-4")
@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public definitions are absent")
def test_public_definitions_load_as_a_crude_reading_says(at):
    found = at.find(PUBLIC)
    loaded = {each.path: each for each in (*found.active, *(lost for lost, _ in found.shadowed))}
    paths = [*PUBLIC.glob("markdown/*.md"), *PUBLIC.glob("toml/*.toml")]
    assert (found.failed, len(loaded)) == ((), len(paths))
    for path in paths:
        text, each = path.read_text(), loaded[str(path.resolve())]
        listed = re.search(r"^tools: (.*)", text, re.MULTILINE)
        prompt = text.split("\n---\n", 1)[1] if path.suffix == ".md" else text.split('"""')[1]
        assert each.name == re.search(r'^name\W+([^"\n]+)', text, re.MULTILINE)[1]
        assert each.tools == (listed and tuple(listed[1].split(", ")))
        assert each.prompt == prompt.strip()


@pytest.mark.parametrize(
    ("content", "name", "reason"),
    [
        (markdown(r'name: "\UFFFFFFFF"'), "a.md", "not a character"),
        (markdown(r'name: "\U00110000"'), "a.md", "not a character"),
        (TOML + "sandbox_mode" + ".a" * 2000 + " = 1", "a.toml", "nested too deeply"),
    ],
    ids=["escape", "first escape past Unicode", "table"],
)
def test_a_value_that_python_cannot_represent_fails_only_its_file(at, content, name, reason):
    assert reason in at.failure(content, name)


@pytest.mark.contract("FLT-4")
def test_a_second_yaml_document_is_refused_unread(at):
    assert "neither a field nor indented" in at.failure(markdown("model: a\n--- " + "[" * 3000))


@pytest.mark.contract("FLT-4")
def test_a_rule_with_many_patterns_is_refused_in_linear_time(at):
    shape = Shape(TOML + "disallowedTools = 'Bash", " ()", "'")
    assert "only one pattern" in at.failure(shape.text(10), "a.toml")
    assert not grows_too_fast(lambda text: at.failure(text, "a.toml"), shape.text, 60_000)
