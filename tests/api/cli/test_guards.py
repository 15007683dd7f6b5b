"""Tests how the command line reads Claude Code's settings, and reports what is not in force."""

import json

import pytest

from support.model_server import MODELS, Call, ModelServer

HOOK = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check"}]}]}


@pytest.fixture
def write(cli, tmp_path):
    def write(name, content):
        path = tmp_path / name[2:] if name.startswith("~/") else cli.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


@pytest.fixture
def ask(cli):
    """Runs `retinue run` with a model that tries its prompt as a shell command."""

    def respond(seen):
        last = seen.messages[-1]
        return last.text if last.role == "tool" else [Call("Bash", {"command": last.text})]

    with ModelServer(respond) as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS["anthropic"]}
        yield lambda command, *flags: cli("run", command, "--root", "lead", *flags)


@pytest.mark.contract("GRD-1", "GRD-2")
@pytest.mark.slow
def test_an_untrusted_project_only_restricts_and_the_rest_is_named(ask, write):
    settings = {"permissions": {"deny": ["Read(./.env)"], "allow": ["Bash(make *)"]}, "hooks": HOOK}
    write(".claude/settings.json", "\ufeff" + json.dumps(settings, indent=1).replace("\n", "\r\n"))
    write(".mcp.json", {"mcpServers": {"docs": {"command": "docs-server"}}})
    write("retinue.toml", "claude_settings = false")
    done = ask("cat .env")
    assert ".claude/settings.json denies Read(./.env)" in done.out
    for named in ("allow rule Bash(make *), hook PreToolUse(Bash): ./check", "MCP server docs"):
        assert f"not in force: {named} (the project is not trusted" in done.err
    assert "what a rule or a hook on Read restricts" in ask("grep -r a .").out
    trusted = ask("cat .env", "--trust-project")
    assert "No such file" in trusted.out and "no longer denies Read(./.env)" in trusted.err


@pytest.mark.contract("GRD-1")
@pytest.mark.slow
def test_a_server_that_does_not_start_is_named(ask, write):
    path = write(".mcp.json", {"mcpServers": {"docs": {"command": "${NOT_SET}/docs"}}})
    warnings = ask("true", "--trust-project").err
    assert f"warning: {path}: not in force: MCP server docs" in warnings
    assert "NOT_SET is not set" in warnings


@pytest.mark.contract("GRD-2")
@pytest.mark.parametrize(
    "content",
    [
        '{"permissions": {"deny": ["Bash"],}}',
        "[]",
        '{"permissions": 1}',
        '{"permissions": {"deny": ["Bash"], "deny": []}}',
    ],
)
def test_no_work_starts_if_the_rules_of_a_file_cannot_be_read(cli, write, content):
    write(".claude/settings.local.json", content)
    failed = cli("run", "Go.", status=2)
    assert "settings.local.json" in failed.err and "its rules cannot be read" in failed.err


@pytest.mark.contract("GRD-2", "GRD-5", "GRD-8")
@pytest.mark.slow
def test_a_continued_root_keeps_its_policy_and_is_told_of_the_rules_that_it_loses(ask, write, cli):
    assert ask("echo a", "--deny", "Bash(echo b)", "--permission-mode", "dontAsk").out == "a\n"
    settings = write(
        ".claude/settings.json", {"permissions": {"ask": ["Bash(echo c)"], "Deny": ["Bash"]}}
    )
    sent = cli("send", "lead", "echo c")
    assert "setting Deny (it is misspelt" in ask("true").err
    assert "ask rule Bash(echo c) (this agent was started without it)" in sent.err
    assert "denies Bash(echo b)" in ask("echo b").out
    assert "mode dontAsk" in ask("echo c").out

    settings.unlink()
    kept = ask("echo c", "--deny", "Bash(echo d)", "--keep-rules")
    assert "mode dontAsk" in kept.out and "warning" not in kept.err
    replaced = ask("echo b", "--deny", "Bash(echo d)")
    assert replaced.out == "b\n" and "--keep-rules" in replaced.err
    assert "no longer denies Bash(echo b) and no longer asks about Bash(echo c)" in replaced.err
    assert cli("audit", "replay", "--deny", "Bash(rm *)", "--json").json["asked"] == []


@pytest.mark.contract("GRD-5")
@pytest.mark.slow
def test_a_root_keeps_its_choice_about_read_only_commands(ask, write):
    config = write("retinue.toml", "[policy]\nread_only_commands = false")
    assert "no approver" in ask("echo a").out
    config.unlink()
    assert "no approver" in ask("echo a", "--deny", "Write").out


@pytest.mark.contract("GRD-1", "GRD-2")
def test_definitions_lists_every_guard_with_its_file_and_its_fate(cli, write):
    key = "ghp_" + "aB3d" * 9
    permissions = {
        "deny": ["Read(./.env)", "WebFetch", "Bash(rm", "Agent(model:opus)"],
        "allow": ["Bash(make *)", f"Bash(login {key})"],
    }
    hooks = HOOK | {"SessionStart": [{"hooks": [{"command": "greet"}]}]}
    hooks["PostToolUse"] = [{"matcher": "write", "hooks": [{"command": "tidy"}]}]
    write(".claude/settings.json", {"permissions": permissions, "hooks": hooks})
    write(
        "~/.claude/settings.json",
        {"permissions": {"ask": ["mcp__docs__edit"]}, "sandbox": {"enabled": True}},
    )
    servers = {
        "docs": {"command": "a"},
        "old": {"type": "sse", "url": "http://a"},
        "own": {"command": "a"},
    }
    write(".mcp.json", {"mcpServers": servers})
    write("retinue.toml", '[policy]\ndeny = ["Bash(sudo *)"]\n[mcp_servers.own]\ncommand = "b"')
    write(".claude/agents/clerk.md", "---\ndescription: A.\ndisallowedTools: SendMessage\n---\nA.")

    guards = cli("definitions", "--trust-project", "--json").json["guards"]
    found = [(each["file"].rpartition("/")[2], each["text"], each["in_force"]) for each in guards]
    assert found == [
        ("settings.json", "mcp__docs__edit", True),
        ("settings.json", "sandbox", False),
        ("settings.json", "Read(./.env)", True),
        ("settings.json", "WebFetch", False),
        ("settings.json", "Bash(rm", False),
        ("settings.json", "Agent(model:opus)", False),
        ("settings.json", "Bash(make *)", True),
        ("settings.json", "Bash(login [REDACTED])", False),
        ("settings.json", "PreToolUse(Bash): ./check", True),
        ("settings.json", "SessionStart: greet", False),
        ("settings.json", "PostToolUse(write): tidy", False),
        (".mcp.json", "docs", True),
        (".mcp.json", "old", False),
        (".mcp.json", "own", False),
        ("retinue.toml", "Bash(sudo *)", True),
        ("retinue.toml", "own", True),
        ("clerk.md", "SendMessage", True),
    ]
    in_force, _, not_in_force = cli("definitions", "--trust-project").out.partition("Not in force:")
    assert f"{cli.folder}/retinue.toml\n    deny rule Bash(sudo *)\n" in in_force
    assert "deny rule WebFetch (no tool here has that name)" in not_in_force
