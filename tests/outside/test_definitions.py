"""Tests that the definitions which the real Claude Code and Codex load also load here."""

import json
import re
import subprocess
from pathlib import Path

import codex_cli_bin
import pytest

from retinue.adapters.config.claude_rules import nearest_mode
from retinue.adapters.config.loader import load_config
from retinue.adapters.definitions.restrictions import BUILT_IN_TOOLS
from retinue.adapters.definitions.sources import discover
from retinue.domain.values.claude_code import CLAUDE_CODE_TOOLS
from support.model_server import ModelServer
from support.rigs import claude_code, codex

pytestmark = pytest.mark.contract("GRD-7")

FRONT_MATTER = (
    *("tools: Read, a:b, c/d", "tools: Bash git *", "tools: {write: false}", "tools:\n\t- Read"),
    *("disallowedTools: SendMessage, TaskCreate, a/b", "permissionMode: auto", "maxTurns: 0"),
    *("maxTurns: 10 turns", "isolation: remote", "effort: 5", "background: maybe", "model: [a]"),
    *("x: &t {tools: [Read]}\n<<: *t", "tools: Read\ntools: Write", "mode: subagent"),
)
SETTINGS = (
    *("[tools]\nweb_search = true", 'approval_policy = "never"', "[features]\nhooks = true"),
    *("[sandbox_workspace_write]\nnetwork_access = false", '[windows]\nsandbox = "elevated"'),
    *('default_permissions = ":read-only"', '[permissions.a.filesystem]\n":minimal" = "read"'),
)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run(command, home, project, env):
    env = {**env, "HOME": str(home), "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        command, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def loaded_here(project):
    loaded = load_config(project, {"definitions": {"builtins": False}})
    found = discover(loaded, redact=str)
    assert found.failed == ()
    return {each.name for each in found.active}


def test_claude_codes_agents_tools_and_modes_are_known_here(home, repository):
    for number, fields in enumerate(FRONT_MATTER):
        text = f"---\nname: role{number}\ndescription: Helps.\n{fields}\n---\n"
        write(repository / f".claude/agents/{number}.md", text)
    with ModelServer(lambda seen: "Done.") as server:
        _, env = claude_code.set_up(home, server)
        command = [claude_code.program(), "-p", "Go.", "--verbose", "--output-format=stream-json"]
        lines = run(command, home, repository, env).stdout.splitlines()
        refusal = run([*command, "--permission-mode=x"], home, repository, env).stderr
    start = next(each for each in map(json.loads, lines) if each.get("subtype") == "init")
    theirs = {name for name in start["agents"] if name.startswith("role")}
    assert loaded_here(repository) == theirs and len(theirs) == len(FRONT_MATTER)
    assert set(start["tools"]) - CLAUDE_CODE_TOOLS - set(BUILT_IN_TOOLS) == {"Task"}
    modes = re.search(r"choices are (.*)\.", refusal)[1].split(", ")
    assert "auto" in modes and all(map(nearest_mode, modes))


def test_codexs_roles_load_here(home, repository):
    config = '[agents]\nmax_depth = 2\n[agents.role]\ndescription = "Has no file."\n'
    for number, settings in enumerate(SETTINGS):
        config += f'[agents.role{number}]\ndescription = "A."\nconfig_file = "{number}.toml"\n'
        write(repository / f".codex/{number}.toml", settings)
    write(repository / ".codex/config.toml", config)
    with ModelServer(lambda seen: "Done.") as server:
        _, env = codex.set_up(home, server)
        with (home / ".codex/config.toml").open("a") as file:
            file.write(f'[projects."{repository}"]\ntrust_level = "trusted"\n')
        program = Path(codex_cli_bin.__file__).parent / "bin/codex"
        run([program, "exec", "Go."], home, repository, env)
    theirs = set(re.findall(r"\\n(role\d*): \{", json.dumps(server.requests[0].body)))
    assert loaded_here(repository) == theirs and len(theirs) == len(SETTINGS) + 1
