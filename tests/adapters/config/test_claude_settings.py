"""Tests that any content of Claude Code's files is applied, reported or clearly refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue import InvalidInput, Policy
from retinue.adapters.config import claude_settings
from retinue.bootstrap.guard_report import all_guards
from retinue.bootstrap.project_files import read_project_files
from retinue.domain.decisions.root_settings import RootSettings
from retinue.engine.inputs.redaction import Redactor

pytestmark = pytest.mark.contract("GRD-1", "GRD-2")

WORDS = st.sampled_from(
    [
        *("Bash(a *)", "Read(./a)", "Read(", "Read(!a)", "Edit(//)", "Edit(\\)", "Edit(./)", "*"),
        *("mcp__a.b__c", "Bash(a | b)", "Read(~/)", "", " ", "(", "\ud800", "Bash(\0)", "plan"),
        *("command", "http", "${A}", "https://a"),
    ]
)
ANYTHING = st.recursive(
    WORDS | st.sampled_from([None, True, -1, 1e308]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def table(*keys, **inner):
    optional = dict.fromkeys(keys, WORDS | ANYTHING) | {k: v | ANYTHING for k, v in inner.items()}
    return st.fixed_dictionaries({}, optional=optional)


HOOK = table("type", "args", "if", "timeout", command=st.just("check"))
GROUPS = st.lists(table("matcher", hooks=st.lists(HOOK, max_size=2)), max_size=2)
RULES = st.lists(WORDS, max_size=3)
SETTINGS = table(
    *("env", "sandbox", "deniedMcpServers", "disableAllHooks"),
    permissions=table("defaultMode", allow=RULES, ask=RULES, deny=RULES),
    hooks=table(PreToolUse=GROUPS, Stop=GROUPS, Other=GROUPS),
    mcpServers=st.dictionaries(WORDS, table("type", "command", "args", "url", "env"), max_size=2),
)


def read(project):
    redact = Redactor((), {})
    return read_project_files(project, None, None, redact, trust_project=True, claude_settings=True)


@settings(max_examples=100)
@given(SETTINGS)
def test_each_deny_rule_of_any_file_is_listed_and_what_is_read_can_be_stored(tmp_path, document):
    (tmp_path / ".claude").mkdir(exist_ok=True)
    for name in (".claude/settings.json", ".mcp.json"):
        (tmp_path / name).write_text(json.dumps(document))
    try:
        project = read(tmp_path)
    except InvalidInput as error:
        assert "permissions must be an object" in str(error)
        return
    denied = (document.get("permissions") or {}).get("deny")
    if isinstance(denied, list):
        assert sum(each.kind == "deny" for each in all_guards(project)) == len(denied)
    preset = RootSettings(**project.settings(), policy=Policy()).applied_to(None, project.roster)
    assert type(preset).model_validate_json(preset.model_dump_json()) == preset


def test_an_administrators_settings_bind_and_can_silence_other_allow_rules(tmp_path, monkeypatch):
    managed = {"permissions": {"deny": ["Bash(sudo *)"]}, "allowManagedPermissionRulesOnly": True}
    (path := tmp_path / "managed-settings.json").write_text(json.dumps(managed))
    monkeypatch.setattr(claude_settings, "MANAGED_SETTINGS", path)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    (tmp_path / "settings.json").write_text('{"permissions": {"allow": ["Bash"], "ask": ["Edit"]}}')
    rules = read(tmp_path).loaded.claude_code.rules
    assert [(each.ask, each.deny) for each in rules.layers] == [
        (("Edit",), ()),
        ((), ("Bash(sudo *)",)),
    ]
    assert rules.allow == ()
