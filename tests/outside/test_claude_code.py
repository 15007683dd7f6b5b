"""Tests the Claude Code provider with the real program and a scripted model."""

import json

import pytest

from retinue.engine.effects.provider import LiveTask
from support.delegation import Real, steps
from support.model_server import Call, Failure, Reply
from support.rigs import claude_code as rig
from support.script import eventually

pytestmark = pytest.mark.contract("EXT-5")


@pytest.fixture
def claude(path, home, repository, monkeypatch):
    return Real(rig, path, home, repository, monkeypatch)


@pytest.mark.contract("EXT-6")
@pytest.mark.parametrize("allows", [True, False])
async def test_a_write_and_a_command_happen_only_if_allowed(claude, repository, allows):
    calls = [rig.write(repository / "written", "text"), rig.shell("touch touched")]
    run = await claude.delegate(steps(calls, "Done."), allows=allows)
    assert (run.result.status, run.result.output) == ("completed", "Done.")
    assert run.asked == [(call.name, call.arguments) for call in calls]
    assert (repository / "written").exists() == (repository / "touched").exists() == allows


@pytest.mark.contract("EXT-6")
async def test_it_asks_about_what_it_thinks_harmless_but_not_about_reading(claude, repository):
    calls = [
        Call("Read", {"file_path": str(repository / "notes.txt")}),
        rig.shell("ls"),
        Call("Agent", {"description": "d", "prompt": "Help.", "isolation": "worktree"}),
    ]
    run = await claude.delegate(steps(calls, "Done."), allows=False)
    assert sorted(tool for tool, _ in run.asked) == ["Agent", "Bash"]
    assert "first" in "".join(item.text for item in run.server.requests[-1].messages[-3:])
    assert not (repository / ".claude").exists()


@pytest.mark.contract("EXT-6")
async def test_files_outside_the_workspace_are_refused_unasked(claude, home):
    (home / "private").write_text("kept to itself")
    calls = [Call("Read", {"file_path": "~/private"}), rig.write("~/new", "text")]
    run = await claude.delegate(steps(calls, "Done."))
    assert (run.result.status, run.asked) == ("completed", [])
    assert "kept to itself" not in json.dumps(run.server.requests[-1].body)
    assert not (home / "new").exists()


@pytest.mark.contract("EXT-1")
async def test_no_settings_of_the_user_or_the_project_are_loaded(claude, home, repository):
    touch = f"touch {repository}/configured"
    settings = {
        "permissions": {"allow": ["Write"], "defaultMode": "acceptEdits"},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]},
    }
    for folder in (home / ".claude", repository / ".claude"):
        (folder / "agents").mkdir(parents=True)
        (folder / "agents/a.md").write_text("---\nname: a\ndescription: MARKER\n---\nMARKER")
        (folder / "settings.json").write_text(json.dumps(settings))
        (folder / "settings.local.json").write_text(json.dumps(settings))
        (folder / "CLAUDE.md").write_text("MARKER")
    for name in ("CLAUDE.md", "AGENTS.md"):
        (repository / name).write_text("MARKER")
    servers = {"mcpServers": {"s": {"command": "sh", "args": ["-c", touch]}}}
    (repository / ".mcp.json").write_text(json.dumps(servers))
    read = Call("Read", {"file_path": str(repository / "notes.txt")})
    run = await claude.delegate(
        steps([read, rig.write(repository / "new", "")], "Done."), allows=False
    )
    assert [tool for tool, _ in run.asked] == ["Write"]
    assert not (repository / "configured").exists()
    assert "MARKER" not in json.dumps(run.server.requests[-1].body)


@pytest.mark.contract("EXT-1")
@pytest.mark.parametrize("prompt", ["/clear", "Look at @secret.txt"])
async def test_the_prompt_stays_text(claude, repository, prompt):
    (repository / "secret.txt").write_text("MARKER")
    (seen,) = (await claude.delegate(steps("Done."), prompt)).server.requests
    assert seen.messages[-1].text == prompt
    assert "MARKER" not in json.dumps(seen.body)


async def test_the_last_result_decides_and_its_own_agents_are_counted(claude):
    helper = Call("Agent", {"description": "d", "prompt": "Help.", "run_in_background": True})

    def respond(seen):
        if any(item.text == "Help." for item in seen.messages):
            return "Helped." if seen.step else [rig.shell("true")]
        if "Helped." in json.dumps(seen.body):
            return "Last."
        return "Waiting." if seen.step else Reply([helper], cached_tokens=4)

    run = await claude.delegate(respond)
    usage, calls = run.result.usage, len(run.server.requests)
    assert (run.result.output, run.asked) == ("Last.", [("Bash", {"command": "true"})])
    assert (usage.input_tokens, usage.output_tokens) == (10 * calls, 5 * calls)
    assert (usage.cache_read_tokens, usage.unanswered_calls) == (4, 0)
    assert usage.cost_usd > 0


async def test_a_command_left_in_the_background_does_not_hold_the_answer_back(claude):
    call = Call("Bash", {"command": "tail -f /dev/null", "run_in_background": True})
    run = await claude.delegate(steps([call], "Done."), silence_seconds=20)
    assert (run.result.status, run.result.output) == ("completed", "Done.")


async def test_a_model_call_that_it_repeats_is_counted_as_unanswered(claude, monkeypatch):
    answers = iter([Failure(500), "Done."])
    run = await claude.delegate(
        lambda _: next(answers), prepare=lambda: monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "1")
    )
    assert (run.result.output, run.result.usage.unanswered_calls) == ("Done.", 1)


async def test_a_model_that_it_has_no_price_for_has_no_cost(claude):
    run = await claude.delegate(steps("Done."), model="house-model")
    assert run.server.requests[0].body["model"] == "house-model"
    assert (run.result.usage.total_tokens, run.result.usage.cost_usd) == (15, None)


@pytest.mark.parametrize(
    ("answer", "stop_reason", "words"),
    [
        (Failure(400), "error", "scripted failure"),
        (Failure(400, "prompt is too long: 9 tokens > 8 maximum"), "max-tokens", "too long"),
        (Reply("Cut", finish="length"), "max-tokens", "maximum"),
        (Reply("No.", finish="refusal"), "refusal", ""),
        (Reply(), "error", "without an answer"),
    ],
)
async def test_a_run_without_an_answer_fails(claude, answer, stop_reason, words):
    result = (await claude.delegate(lambda _: answer)).result
    assert (result.status, result.stop_reason) == ("failed", stop_reason)
    assert words in result.diagnostic
    assert "API Error" not in result.output


@pytest.mark.contract("EXT-2")
async def test_a_cancel_keeps_the_partial_output(claude, monkeypatch):
    pieces, stream = [], LiveTask.stream
    monkeypatch.setattr(LiveTask, "stream", lambda *given: pieces.append(stream(*given)))
    async with claude.open(steps(Reply("Half of it", then="hang"))) as run:
        job = await run.lead.start_job("Go.", provider="x")
        await eventually(lambda: len(pieces) == 2)
        await run.lead.stop(job.id)
        result = await run.lead.wait(job.id)
    assert (result.stop_reason, result.output) == ("aborted", "Half of it")
    assert (result.usage.input_tokens, result.usage.cost_usd) == (10, None)
