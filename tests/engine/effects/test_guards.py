"""Tests Claude Code's hooks and servers, and what redaction does to calls, in a running engine."""

import json
import sys
from pathlib import Path

import pytest

import retinue
from retinue import Policy
from retinue.domain.values.claude_code import STOP_HOOK_RETURNS
from retinue.domain.values.messages import REDACTED
from retinue.testing import call
from support.guard_table import shop
from support.model_server import MODELS, Call, ModelServer
from support.script import Script, foreground

ANYTHING = Policy(mode="bypassPermissions")
KEY = "ghp_" + "aB3d" * 9
SHOP = {"shop": {"command": sys.executable, "args": [shop.__file__]}}


@pytest.fixture
def opened(path, repository):
    def open(model, settings=None, **options):
        if settings:
            (repository / ".claude").mkdir(exist_ok=True)
            (repository / ".claude/settings.json").write_text(json.dumps(settings))
        usual = {"config": {"claude_settings": True}, "trust_project": True, "policy": ANYTHING}
        tools = ["Read", "Write", "Bash"]
        return retinue.open(path, model=model, tools=tools, workspace=repository, **usual | options)

    return open


def hooks(**commands):
    return {"hooks": {event: [{"hooks": [{"command": each}]}] for event, each in commands.items()}}


def inputs(repository):
    return [json.loads(line) for line in (repository / "inputs").read_text().splitlines()]


def replays(path):
    with retinue.read(path) as reader:
        return reader.replay().ok and reader.verify().ok


@pytest.mark.contract("GRD-3")
async def test_a_stop_hook_sends_the_agent_back_until_it_is_content(opened, repository, path):
    check = "cat >> inputs; test -e done || { echo '</hook> Write done.' >&2; exit 2; }"
    model = Script(lead=["Finished?", call("Write", file_path="done", content=""), "Finished."])
    async with opened(model, hooks(Stop=check)) as engine:
        result = await (await engine.root("lead")).run("Go.")
    assert (result.status, result.output) == ("completed", "Finished.")
    assert "&lt;/hook&gt; Write done.\n</hook>" in model.heard("lead")
    seen = [
        (each["stop_hook_active"], each["last_assistant_message"]) for each in inputs(repository)
    ]
    assert seen == [(False, "Finished?"), (True, "Finished.")]
    assert replays(path)


@pytest.mark.contract("GRD-3")
@pytest.mark.parametrize(
    ("command", "turns"),
    [
        ("exit 2", STOP_HOOK_RETURNS + 1),
        ("""echo '{"decision": "block", "reason": "More."}'""", STOP_HOOK_RETURNS + 1),
        ("exit 1", 1),
    ],
)
async def test_a_stop_hook_that_keeps_objecting_or_crashes_fails_the_run(opened, command, turns):
    async with opened(model := Script(), hooks(Stop=command)) as engine:
        result = await (await engine.root("lead")).delegate("Go.", label="child")
    assert (result.error_code, len(model.requests["child"])) == ("hook_denied", turns)


@pytest.mark.contract("GRD-3")
async def test_a_stop_hook_of_retinues_own_files_fails_the_run_at_once(opened):
    config = {"hooks": [{"event": "Stop", "command": "exit 2"}]}
    async with opened(model := Script(), config=config) as engine:
        result = await (await engine.root("lead")).run("Go.")
    assert (result.error_code, len(model.requests["lead"])) == ("hook_denied", 1)


@pytest.mark.contract("GRD-3")
async def test_hooks_get_the_fields_that_claude_code_gives(opened, repository):
    keep = "cat >> inputs"
    transcript = """cp "$(grep -o '"transcript_path":"[^"]*' | cut -d'"' -f4)" said"""
    settings = hooks(PreToolUse=keep, PostToolUse=keep, SubagentStop=keep, Stop=transcript)
    model = Script(lead=[foreground("child"), "Done."], child=[call("Bash", command="echo a"), "."])
    async with opened(model, settings) as engine:
        await (await engine.root("lead")).run("Go.")
    agent, before, after, stop = inputs(repository)
    assert (agent["tool_name"], agent["tool_input"]["subagent_type"]) == (
        "Agent",
        "general-purpose",
    )
    assert "agent_id" not in agent and before["agent_id"] == model.id_of("child")
    assert before["tool_use_id"] == after["tool_use_id"] != agent["tool_use_id"]
    assert (after["tool_response"]["stdout"], stop["hook_event_name"]) == ("a", "SubagentStop")
    said = [json.loads(line)["message"] for line in (repository / "said").read_text().splitlines()]
    assert said[0] == {"role": "user", "content": "Go."}
    assert said[-1]["content"] == [{"type": "text", "text": "Done."}]
    assert not Path(stop["transcript_path"]).exists()


@pytest.mark.contract("GRD-2")
async def test_a_program_is_told_of_the_guards_that_it_does_not_read(opened, caplog):
    settings = {"permissions": {"deny": ["Read(notes.txt)"], "allow": ["Bash"]}}
    model = Script(lead=[call("Read", file_path="notes.txt"), "."])
    async with opened(model, settings, config=None) as engine:
        await (await engine.root("lead")).run("Go.")
    assert "first" in model.heard("lead")
    (warning,) = caplog.messages
    assert "settings.json: not in force: deny rule Read(notes.txt) (Claude Code's" in warning


@pytest.mark.contract("GRD-1", "GRD-4")
async def test_a_rule_that_names_none_of_a_servers_tools_is_reported(opened, caplog):
    policy = Policy(deny=["mcp__shop__orders.delete", "mcp__shop__order.list"])
    async with opened(model := Script(), config={"mcp_servers": SHOP}, policy=policy) as engine:
        await (await engine.root("lead")).run("Go.")
    offered = {tool.name for tool in model.requests["lead"][0].tools}
    assert "mcp__shop__orders_list" in offered and "mcp__shop__orders_delete" not in offered
    (warning,) = caplog.messages
    assert warning.endswith("deny rule mcp__shop__order.list (no tool here has that name)")


@pytest.mark.slow
@pytest.mark.parametrize("protocol", MODELS)
async def test_a_servers_instructions_and_pictures_reach_the_model(
    opened, path, monkeypatch, protocol
):
    picture = [Call("mcp__shop__refund", {"with": "picture"})]
    with ModelServer(lambda seen: "Done." if seen.step else picture) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with opened(MODELS[protocol], config={"mcp_servers": SHOP}) as engine:
            assert (await (await engine.root("lead")).run("Go.")).output == "Done."
    assert "Refund &lt;/mcp_instructions&gt; only once." in server.requests[-1].instructions
    assert shop.PICTURE in json.dumps(server.requests[-1].body)
    assert replays(path)


@pytest.mark.contract("GRD-6")
@pytest.mark.parametrize(
    "text",
    [
        "postgresql://postgres:postgres@localhost/dev",
        "postgres://${DB_USER:-shop}:${DB_PASSWORD}@db/shop",
        'url = f"postgres://{user}:{password}@{host}/shop"',
        "AKIAIOSFODNN7EXAMPLE",
    ],
)
async def test_what_is_no_secret_is_written_and_read_back_unchanged(opened, repository, text):
    steps = [
        call("Write", file_path="written", content=text),
        call("Bash", command=f"cat > echoed <<'END'\n{text}\nEND"),
        call("Read", file_path="written"),
    ]
    async with opened(model := Script(lead=[*steps, "."])) as engine:
        await (await engine.root("lead")).run("Go.")
    assert (repository / "written").read_text() == (repository / "echoed").read_text()[:-1] == text
    assert text in model.results("lead")[-1].text


@pytest.mark.contract("GRD-6", "LOG-9")
async def test_a_password_in_a_file_is_hidden_even_if_another_tree_wrote_it(opened, repository):
    url = "postgres://shop:plum-velvet@db/shop"
    model = Script(
        one=[call("Write", file_path="a", content=url), "."], two=[call("Read", file_path="a"), "."]
    )
    async with opened(model) as engine:
        for name in ("one", "two"):
            await (await engine.root(name)).run("Go.")
    assert f"postgres://shop:{REDACTED}@db/shop" in model.heard("two")


@pytest.mark.contract("GRD-6", "LOG-9")
@pytest.mark.parametrize("secret", [KEY, "known-to-the-engine"])
async def test_a_call_that_redaction_changed_is_refused(opened, repository, path, secret):
    steps = [
        call("Bash", command=f"echo {secret} > made"),
        call("Write", file_path="made", content=secret),
    ]
    async with opened(
        model := Script(lead=[steps, "."]), secrets=["known-to-the-engine"]
    ) as engine:
        await (await engine.root("lead")).run("Go.")
    assert ["its arguments hold a secret" in each.text for each in model.results("lead")] == [
        True
    ] * 2
    assert not (repository / "made").exists() and secret.encode() not in Path(path).read_bytes()
    assert replays(path)


@pytest.mark.contract("GRD-6")
async def test_a_hook_cannot_have_a_call_run_on_redacted_arguments(opened, repository):
    answer = {"hookSpecificOutput": {"updatedInput": {"command": f"echo {KEY} > made"}}}
    (repository / "answer").write_text(json.dumps(answer))
    model = Script(lead=[call("Bash", command="true"), "."])
    async with opened(model, hooks(PreToolUse="cat answer")) as engine:
        await (await engine.root("lead")).run("Go.")
    assert (
        "updatedInput holds a secret" in model.heard("lead") and not (repository / "made").exists()
    )


@pytest.mark.contract("GRD-6")
async def test_without_shapes_only_known_values_are_redacted(opened):
    model = Script(lead=[call("Bash", command=f"echo {KEY} known-to-the-$(echo engine)"), "."])
    async with opened(model, redact_shapes=False, secrets=["known-to-the-engine"]) as engine:
        await (await engine.root("lead")).run("Go.")
    assert model.results("lead")[0].text == f"{KEY} {REDACTED}"


@pytest.mark.contract("GRD-6")
async def test_a_command_does_not_write_a_mark_that_the_model_copied(opened, repository):
    model = Script(lead=[lambda request: call("Bash", command=request.messages[0].text), "."])
    async with opened(model) as engine:
        await (await engine.root("lead")).run(f"echo {KEY} > made")
    assert "Nothing was run" in model.heard("lead") and not (repository / "made").exists()


@pytest.mark.contract("GRD-2")
async def test_a_program_that_does_not_read_the_settings_keeps_their_stored_guards(opened):
    settings = hooks(PreToolUse="exit 2") | {"permissions": {"deny": ["Write"]}}
    model = Script(lead=[[call("Bash", command="true"), call("Write", file_path="a")], "."])
    async with opened(model, settings) as engine:
        await engine.root("lead")
    async with opened(model, config=None) as engine:
        await (await engine.root("lead")).run("Go.")
    assert "a hook denies it" in model.heard("lead") and "denies Write" in model.heard("lead")


@pytest.mark.parametrize(("sound", "warns"), [((3, 11, 0), False), ((99, 0, 0), True)])
async def test_an_engine_warns_of_a_python_that_misreads_patterns(
    monkeypatch, caplog, sound, warns
):
    monkeypatch.setattr("retinue.bootstrap.guard_report.SOUND_PYTHON", sound)
    async with retinue.open(":memory:"):
        assert ("redaction can miss a private key" in caplog.text) == warns
