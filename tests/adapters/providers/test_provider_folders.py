"""Tests the `cwd` of a provider, with a real program that speaks ACP."""

import json
import sys
from pathlib import Path

import pytest

import retinue
from retinue.adapters.config.loader import load_config
from retinue.domain.presets.providers import ProviderSpec
from support.repositories import sh
from support.stores import events

# The agent asks for the calls in its prompt. It answers with its folder and what it was allowed.
AGENT = """
import json, os, sys
def send(**message): print(json.dumps(message), flush=True)
def read(): return json.loads(sys.stdin.readline())
send(id=read()["id"], result={"protocolVersion": 1})
opened = read()
send(id=opened["id"], result={"sessionId": "s"})
prompt, allowed = read(), []
for n, call in enumerate(json.loads(prompt["params"]["prompt"][0]["text"])):
    options = [{"kind": "allow_once", "optionId": "yes"}]
    asked = {"toolCall": {"toolCallId": str(n), **call}, "options": options}
    send(id=n, method="session/request_permission", params=asked)
    allowed.append(read()["result"]["outcome"]["outcome"] == "selected")
text = json.dumps([os.getcwd(), opened["params"]["cwd"], allowed])
update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
send(method="session/update", params={"sessionId": "s", "update": update})
send(id=prompt["id"], result={"stopReason": "end_turn"})
"""


@pytest.fixture
def project(repository):
    sh(repository, "mkdir api; touch api/main.py; git add .; git commit -qm api")
    return repository


@pytest.fixture
def other(home):
    (folder := home / "other").mkdir()
    return folder.resolve()


def configured(cwd):
    command = [sys.executable, "-I", "-S", "-c", AGENT]
    return {"providers": {"x": {"kind": "acp", "command": command, "cwd": cwd}}}


@pytest.fixture
def delegate(path, project):
    async def run(cwd, *calls, policy=None, **options):
        opened = retinue.open(path, workspace=project, config=configured(cwd), policy=policy)
        async with opened as engine:
            lead = await engine.root("lead")
            return await lead.delegate(json.dumps(calls), provider="x", label="child", **options)

    return run


def folder_of(result):
    """The folder that the program ran in, which must also be the one that its session was given."""
    assert result.status == "completed", result.diagnostic
    ran_in, told, _ = json.loads(result.output)
    assert ran_in == told
    return Path(ran_in)


def edit(path):
    return {"kind": "edit", "locations": [{"path": str(path)}]}


async def test_a_relative_folder_is_in_the_workspace(delegate, project):
    assert folder_of(await delegate("api")) == project / "api"


async def test_a_tilde_is_the_home_folder(delegate, other):
    assert folder_of(await delegate("~/other")) == other


async def test_a_missing_folder_is_named(delegate, project):
    result = await delegate("apl")
    assert (result.status, result.error_code) == ("failed", "provider_error")
    assert f"{project}/apl, and there is no such folder" in result.diagnostic


@pytest.mark.parametrize("absolute", [False, True])
async def test_a_folder_of_the_workspace_moves_into_the_worktree(delegate, project, absolute):
    result = await delegate(project / "api" if absolute else "api", isolation="worktree")
    folder = folder_of(result)
    assert folder.name == "api" and folder.is_relative_to(project / ".retinue/worktrees")


@pytest.mark.parametrize("cwd", ["~/other", ".."])
async def test_an_isolated_child_never_starts_outside_its_worktree(delegate, other, cwd):
    result = await delegate(cwd, isolation="worktree")
    assert result.status == "failed" and "outside this child's worktree" in result.diagnostic


async def test_a_link_in_the_project_cannot_lead_the_provider_elsewhere(delegate, project, other):
    (project / "link").symlink_to(other)
    result = await delegate("link")
    assert result.status == "failed" and "outside the workspace" in result.diagnostic


async def test_rules_judge_the_file_that_the_provider_means(delegate, project, path):
    command = {"kind": "execute", "rawInput": {"command": "make"}}
    calls = edit("main.py"), edit("../notes.txt"), command
    result = await delegate("api", *calls, policy=retinue.Policy(allow=["Edit(api/**)"]))
    assert json.loads(result.output)[2] == [True, False, False]
    asked = [event.data["arguments"] for event in events(path, "provider.asked")]
    assert asked[0] == {"file_path": f"{project}/api/main.py"}
    assert asked[2] == {"command": "make", "cwd": f"{project}/api"}


@pytest.mark.parametrize(("rule", "allowed"), [("Edit", True), ("Edit(*.txt)", False)])
async def test_a_folder_elsewhere_bounds_the_files(delegate, project, other, rule, allowed):
    calls = edit("a.txt"), edit(project / "notes.txt"), edit(".git/config")
    result = await delegate(other, *calls, policy=retinue.Policy(allow=[rule]))
    assert json.loads(result.output)[2] == [allowed, False, False]


@pytest.mark.parametrize("absolute", [False, True])
async def test_a_branch_works_only_in_its_own_folder(delegate, project, path, tmp_path, absolute):
    await delegate(project / "api" if absolute else "api")
    (own := tmp_path.resolve() / "own/api").mkdir(parents=True)
    done = await retinue.branch(
        path,
        "lead",
        into=tmp_path / "branch.db",
        change=retinue.Change(agent="child", prompt="[ ]"),
        effects="run",
        workspace=own.parent,
    )
    if absolute:
        assert "outside this branch's workspace" in done.result.diagnostic
    else:
        assert folder_of(done.result) == own


@pytest.mark.parametrize("cwd", ["", "a\0b", 3])
def test_a_cwd_must_be_a_path(cwd):
    with pytest.raises(retinue.InvalidInput, match="cwd"):
        load_config(None, configured(cwd))


def test_an_untrusted_project_cannot_move_a_provider(project):
    (project / "retinue.toml").write_text('[providers.x]\nkind = "codex"\ncwd = "~"\n')
    loaded = load_config(project)
    assert loaded.config.providers == {} and "providers ignored" in loaded.warnings[0]


def test_a_provider_without_a_cwd_is_stored_as_before():
    assert "cwd" not in ProviderSpec(name="x", kind="codex").model_dump_json()
