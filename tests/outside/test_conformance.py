"""Runs the same tests on all six providers. Only the model is scripted."""

from contextlib import ExitStack

import psutil
import pytest

import retinue
from retinue.adapters.models.hosted import HostedModel
from retinue.engine.effects.provider import LiveTask
from support.model_server import Call, Failure, ModelServer, Reply
from support.providers import OWN, Providers, rig
from support.repositories import make_repository, working_in
from support.script import eventually, wait_for
from support.stores import agents, events

PROMPT = "Count the teaspoons."


@pytest.fixture(params=[*OWN, "acp", "codex", "claude-code", "deepseek"])
def kind(request):
    return request.param


@pytest.fixture
def scripted(kind, home, monkeypatch):
    """Starts a model that gives these answers in turn, and sets the provider up against it."""
    with ExitStack() as stack:

        def start(*answers):
            def respond(seen):
                if not rig(kind).is_the_task(seen):
                    return '{"title": "An aside"}'
                asked.append(seen)
                return answers[min(len(asked), len(answers)) - 1]

            asked = []
            server = stack.enter_context(ModelServer(respond))
            return Providers([kind], server, home, monkeypatch), asked

        yield start


@pytest.mark.contract("EXT-1")
async def test_a_child_gets_its_prompt_and_its_answer_comes_back(
    kind, scripted, path, repository, cli, monkeypatch
):
    monkeypatch.setenv("OTHER_API_KEY", "not-for-any-child")
    command = rig(kind).shell("env > seen.txt")
    providers, asked = scripted([command], Reply("Twelve.", input_tokens=100, output_tokens=7))
    policy = retinue.Policy(mode="bypassPermissions")
    async with providers.open(path, repository, policy=policy) as engine:
        lead = await engine.root("lead")
        result = await lead.delegate(PROMPT, provider=kind, label="child")
        assert working_in(repository) == []
    assert (result.status, result.output) == ("completed", "Twelve.")
    assert any(PROMPT in item.text for item in asked[0].messages)
    assert result.usage.input_tokens >= 100 and result.usage.output_tokens >= 7
    assert "not-for-any-child" not in (repository / "seen.txt").read_text()
    assert bool(agents(path)["child"].external_id) == (kind not in OWN)
    for check in ("verify", "replay"):
        assert cli("audit", check, "--json", "--store", path).json["ok"]


@pytest.mark.contract("EXT-2")
async def test_an_error_of_the_model_is_a_result(kind, scripted, path, repository):
    providers, _ = scripted(Failure(400, "the oracle is asleep"))
    async with providers.open(path, repository) as engine:
        result = await (await engine.root("lead")).delegate(PROMPT, provider=kind)
    assert (result.status, result.stop_reason) == ("failed", "error")
    assert "the oracle is asleep" in result.diagnostic
    assert working_in(repository) == []


@pytest.mark.contract("EXT-2")
async def test_a_stop_keeps_the_partial_output(kind, scripted, path, repository, monkeypatch):
    answers = [Reply("Eleven so far", then="hang")]
    if whole := kind == "deepseek":  # It streams nothing, so what is kept is its last message.
        answers = [["Eleven so far", Call("glob", {"pattern": "*"})], Reply("", then="hang")]
    providers, asked = scripted(*answers)
    streamed = overhear(monkeypatch)
    async with providers.open(path, repository) as engine:
        lead = await engine.root("lead")
        job = await lead.start_job(PROMPT, provider=kind)
        await eventually(lambda: asked[1:] if whole else "".join(streamed) == "Eleven so far")
        await lead.stop(job.id)
        result = await lead.wait(job.id)
        assert working_in(repository) == []
    assert (result.status, result.stop_reason) == ("killed", "aborted")
    assert result.output == "Eleven so far"


def overhear(monkeypatch):
    """The text that reaches the engine. It is no event, so the log cannot say when it has come."""
    heard, stream, respond = [], LiveTask.stream, HostedModel.respond

    def responding(self, request, on_text):
        return respond(self, request, lambda text: (on_text(text), heard.append(text)))

    monkeypatch.setattr(HostedModel, "respond", responding)
    monkeypatch.setattr(LiveTask, "stream", lambda it, text: (stream(it, text), heard.append(text)))
    return heard


@pytest.mark.contract("EXT-1")
async def test_what_a_provider_cannot_do_is_refused_before_it_starts(
    kind, scripted, path, repository
):
    providers, asked = scripted("Twelve.")
    beyond = [({"tools": ["Edit"]}, "Edit"), ({"max_depth": 0}, "depth")]
    if kind not in OWN:
        beyond = [
            ({"tools": ["Write"]}, "tool filter"),
            ({"max_depth": 2}, "depth limit"),
            ({"output_type": int}, "output schema"),
            ({"persona": "Terse."}, "persona"),
            ({"agent_type": "explore"}, "agent types"),
        ]
    async with providers.open(path, repository) as engine:
        lead = await engine.root("lead")
        for options, named in beyond:
            with pytest.raises(retinue.RetinueError, match=named):
                await lead.delegate(PROMPT, provider=kind, **options)
    assert (asked, events(path, "child.added")) == ([], [])


@pytest.mark.contract("EXT-6")
@pytest.mark.parametrize("answer", [None, False, True])
async def test_a_write_happens_only_if_it_is_approved(kind, scripted, path, repository, answer):
    file, requests = repository / "count.txt", []
    providers, _ = scripted([rig(kind).write(file, "12\n")], "Over.")

    async def approver(approval):
        requests.append(approval)
        return answer

    options = {} if answer is None else {"approver": approver}
    async with providers.open(path, repository, **options) as engine:
        result = await (await engine.root("lead")).delegate(PROMPT, provider=kind)
    # That ACP agent gives up at a denial.
    assert result.stop_reason == ("aborted" if kind == "acp" and not answer else "completed")
    assert file.exists() == (answer is True)
    assert [each.data["approved"] for each in events(path, "approval.answered")] == [bool(answer)]
    assert len(requests) == (answer is not None)


@pytest.mark.contract("EXT-7")
def test_after_a_kill_of_the_engine_nothing_is_left_and_one_notice_tells(
    kind, scripted, path, cli, tmp_path
):
    workspace = make_repository(cli.folder)
    providers, asked = scripted([rig(kind).shell("sleep 600; true")], "Twelve.")
    cli.env |= providers.env | {"RETINUE_STORE": path}
    config = providers.write_config(tmp_path / "retinue.toml")
    flags = ("--config", config, "--permission-mode", "bypassPermissions", "--label", "child")
    first = cli.start("spawn", PROMPT, "--provider", kind, *flags)
    wait_for(lambda: sleeping_in(workspace))
    first.kill()

    status = "completed" if kind in OWN else "lost"
    [result] = cli("recover", "--json", status=int(status == "lost")).json["results"]
    notices = [each.data["notice"] for each in events(path, "message.accepted")]
    assert [each["ending"]["status"] for each in notices if each] == [result["status"]] == [status]
    assert (working_in(workspace), sleeping_in(workspace)) == ([], [])
    assert len(asked) == (2 if kind in OWN else 1)
    assert cli("audit", "replay", "--json").json["ok"]


def sleeping_in(folder):
    """By its folder alone, since a program may give its commands an environment of its own."""
    found = psutil.process_iter(["cmdline", "cwd"])
    return [
        each for each in found if each.info == {"cmdline": ["sleep", "600"], "cwd": str(folder)}
    ]
