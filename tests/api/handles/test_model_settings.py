"""Tests model settings, prices and limits as a program and `retinue.toml` give them."""

from datetime import timedelta

import pytest

import retinue
from retinue import Budget, Limits, Price, Usage
from retinue.testing import Reply, ScriptedModel, call
from support.model_server import MODELS, Call, Failure, ModelServer
from support.model_server import Reply as Served
from support.script import Gate, Script, background, foreground
from support.stores import events

CAREFUL = """---
name: careful
description: Thinks.
model_settings:
  temperature: 0.1
  top_p: 0.9
---
Think.
"""
CONFIG = """
[model_settings]
temperature = 0.5
seed = 1

[model_limits."scripted"]
concurrency = 1

[prices."script*"]
input = 2
output = 10

[limits]
steps_per_turn = 1
message_bytes = 300
"""


def settings_of(model, label):
    return model.requests[label][-1].settings


@pytest.mark.contract("MOD-2")
async def test_every_way_of_starting_an_agent_has_its_settings(path, tmp_path):
    (tmp_path / "careful.md").write_text(CAREFUL)
    typed = call("subagent", description="typed", prompt="Go.", agent_type="careful")
    model = Script(lead=[[typed, foreground("fork", tool="subagent_fork")], "Done."])
    options = {"model_settings": {"temperature": 1, "seed": 1}, "definitions": [tmp_path]}
    async with retinue.open(path, model=model, **options) as engine:
        lead = await engine.root("lead", model_settings={"seed": 2}, team=True)
        await lead.run("Go.")
        own = {"top_p": None, "seed": 3}
        await lead.delegate("Go.", label="own", agent_type="careful", model_settings=own)
        await lead.wait((await lead.team.spawn_teammate("mate", "Go.", model_settings=own)).id)
        root = await engine.root("root", agent_type="careful", model_settings={"top_p": 0.2})
        await root.run("Go.")
    assert {label: settings_of(model, label) for label in model.requests} == {
        "lead": {"temperature": 1, "seed": 2},
        "typed": {"temperature": 0.1, "top_p": 0.9, "seed": 2},
        "fork": {"temperature": 1, "seed": 2},
        "own": {"temperature": 0.1, "seed": 3},
        "mate": {"temperature": 1, "seed": 3},
        "root": {"temperature": 0.1, "top_p": 0.2, "seed": 1},
    }
    assert {event.data["model"] for event in events(path, "model.responded")} == {"scripted"}
    with retinue.read(path) as reader:
        assert reader.replay().ok


@pytest.mark.contract("MOD-2", "MOD-8")
@pytest.mark.slow
async def test_recovery_uses_the_stored_settings_and_prices_and_an_audit_shows_them(store, cli):
    model = Script(lead=[gate := Gate()])
    terms = {"model_settings": {"seed": 7}, "prices": {"scripted": Price(input=1e6, output=0)}}
    async with retinue.open(store, model=model, **terms) as engine:
        await (await engine.root("lead", budget=Budget(max_cost_usd=50))).submit("Go.")
        await gate.reached.wait()
    gate.open()
    async with retinue.open(store, model=model) as engine:
        [result] = (await engine.recover()).results
    assert [each.settings for each in model.requests["lead"]] == [{"seed": 7}] * 2
    assert result.usage.cost_usd == result.usage.input_tokens > 0
    assert 'Settings: {"seed": 7}' in cli("audit", "request", "lead", "--store", store).out


@pytest.mark.contract("MOD-2")
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"api_key": "anything"}, "credential"),
        ({"extra_headers": {"Authorization": "Basic abc"}}, "credential"),
        ({"extra_headers": {"X-Api-Key": "abc"}}, "credential"),
        ({"extra_headers": {"cf-aig-authorization": "abc"}}, "credential"),
        ({"extra_body": {"servers": [{"authorization_token": "abc"}]}}, "credential"),
        ({"extra_headers": {"x-gateway-key": "abc"}}, "credential"),
        ({"extra_headers": {"x-gateway": "Bearer 0123456789abcdef"}}, "credential"),
        ({"extra_headers": {"x-config": '{"api_key": "abc"}'}}, "credential"),
        ({"extra_body": {"clientSecret": ["abc"]}}, "credential"),
        ({"extra_body": {"authentication": {"key": "abc"}}}, "credential"),
        ({"extra_body": {"note": "it is hunter2-hunter2"}}, "credential"),
        ({"timeout": timedelta(1)}, "timeout is not a JSON value"),
        ({"temperature": float("nan")}, "temperature is not a JSON value"),
        (["temperature"], "model_settings"),
    ],
)
async def test_settings_that_cannot_be_stored_are_refused_everywhere(path, settings, named):
    options = {"model": Script(), "secrets": ["hunter2-hunter2"]}
    with pytest.raises(retinue.InvalidInput, match=named):
        await retinue.open(path, model_settings=settings, **options).__aenter__()
    async with retinue.open(path, **options) as engine:
        with pytest.raises(retinue.InvalidInput, match=named):
            await engine.root("lead", model_settings=settings)
        with pytest.raises(retinue.InvalidInput, match=named) as refusal:
            await (await engine.root("lead")).delegate("Go.", model_settings=settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.contract("MOD-2")
async def test_settings_that_only_mention_tokens_or_keys_are_not_taken_for_credentials(path):
    settings = {
        "max_tokens": 10,
        "openai_prompt_cache_key": "shop",
        "extra_body": {"eos_token": "</s>", "stop_token_ids": [2]},
    }
    async with retinue.open(path, model=(model := Script()), model_settings=settings) as engine:
        await (await engine.root("lead")).run("Go.")
    assert settings_of(model, "lead") == settings


@pytest.mark.contract("MOD-2", "MOD-8")
async def test_the_configuration_file_gives_all_four_tables_and_options_win(path, tmp_path):
    (config := tmp_path / "retinue.toml").write_text(CONFIG)
    usage = Usage(1000, 0, 0, 100, None)
    model = Script(lead=[[foreground("a"), foreground("b")], "Done."], a=[Reply("A.", usage=usage)])
    options = {"model_settings": {"seed": 2}, "limits": Limits(steps_per_turn=5)}
    async with retinue.open(path, model=model, config=config, **options) as engine:
        lead = await engine.root("lead")
        assert (await lead.run("Go.")).status == "completed"
        assert (await lead.list_agents())[0].usage.cost_usd == 0.003
        with pytest.raises(retinue.LimitExceeded, match="message_bytes is 300"):
            await lead.run("Go. " * 100)
    assert settings_of(model, "a") == {"temperature": 0.5, "seed": 2}
    assert len(events(path, "model.deferred", agent="b")) == 1


@pytest.mark.contract("MOD-2")
async def test_an_untrusted_project_sets_nothing_about_models_and_says_so(path, tmp_path, caplog):
    (tmp_path / "retinue.toml").write_text(CONFIG)
    (folder := tmp_path / ".claude" / "agents").mkdir(parents=True)
    (folder / "careful.md").write_text(CAREFUL)
    async with retinue.open(path, model=(model := Script()), workspace=tmp_path) as engine:
        await (await engine.root("lead", agent_type="careful")).run("Go.")
    assert settings_of(model, "lead") == {}
    assert "limits, model_limits, model_settings, prices ignored" in caplog.text
    assert "modelSettings" in caplog.text


@pytest.mark.contract("MOD-8")
@pytest.mark.parametrize(
    ("prices", "cost"),
    [
        ({"local:*": Price(input=2, output=10)}, 0.003),
        ({"local:*": Price(input=2, output=10, cache_read=0.2, cache_write=4)}, 0.00212),
        ({"*": Price(input=9, output=9), "local:qwen[3]": Price(input=0, output=0)}, 0),
        ({"other:*": Price(input=2, output=10)}, 5),
    ],
)
async def test_the_most_exact_price_replaces_the_models_own(path, prices, cost):
    model = ScriptedModel(
        lambda _: Reply("Hi.", usage=Usage(1000, 600, 100, 100, 5)), name="local:qwen[3]"
    )
    async with retinue.open(path, model=model, prices=prices) as engine:
        assert (await (await engine.root("lead")).run("Go.")).usage.cost_usd == cost


@pytest.mark.contract("MOD-9")
async def test_a_parent_reads_what_its_background_child_took(path):
    answer = Reply("Done.", usage=Usage(1200, 0, 0, 34))
    model = Script(lead=[background("child"), "Started.", "Thanks."], child=[answer])
    async with retinue.open(path, model=model) as engine:
        await (await engine.root("lead")).run("Go.")
    assert ' tokens="1234" tool_calls="0" seconds="' in model.heard("lead")


@pytest.mark.contract("MOD-6")
@pytest.mark.parametrize(("answers", "output"), [(["", "Three."], "Three."), (["", " "], "")])
async def test_an_empty_answer_from_a_server_is_asked_for_once_more(
    path, monkeypatch, answers, output
):
    with ModelServer(lambda seen: answers[len(server.requests) - 1]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        async with retinue.open(path, model=MODELS["anthropic"]) as engine:
            result = await (await engine.root("lead")).run("Count.")
    assert (result.status, result.output, len(server.requests)) == ("completed", output, 2)
    assert (result.usage.input_tokens, result.usage.unanswered_calls) == (20, 0)
    with retinue.read(path) as reader:
        assert reader.replay().ok


@pytest.mark.slow
@pytest.mark.contract("MOD-8")
def test_a_cost_cap_holds_on_a_local_model_that_reports_no_usage(cli, path):
    (config := cli.folder / "local.toml").write_text(
        '[prices."openai-chat:local"]\ninput = 1000\noutput = 1000\n'
    )
    flags = ("--model", "openai-chat:local", "--max-cost", 5, "--store", path)
    looping = Served([Call("list_agents")], input_tokens=None)
    with ModelServer(lambda seen: looping) as server:
        cli.env |= server.env
        assert "[prices]" in cli("run", "Loop.", *flags, status=2).err
        run = cli("run", "Loop.", *flags, "--config", config, "--json", status=1)
    assert run.json["error_code"] == "budget_exceeded" and "estimated" in run.err
    assert run.json["usage"]["estimated_calls"] == len(server.requests) < 5
    assert "~$" in cli("agents", "--store", path).out
    assert "(estimated for " in cli("stats", "--store", path).out


@pytest.mark.contract("MOD-2")
async def test_a_reopened_root_keeps_its_own_settings_over_the_engines_new_ones(path):
    model = Script()
    for of_engine, own, expected in [
        ({"seed": 1, "top_p": 1}, {"top_p": 0.5}, {"seed": 1, "top_p": 0.5}),
        ({"top_k": 2, "top_p": 1}, None, {"top_k": 2, "top_p": 0.5}),
        (None, {"seed": 3}, {"top_k": 2, "seed": 3}),
    ]:
        async with retinue.open(path, model=model, model_settings=of_engine) as engine:
            await (await engine.root("lead", model_settings=own)).run("Go.")
        assert settings_of(model, "lead") == expected


@pytest.mark.slow
@pytest.mark.contract("MOD-7")
def test_the_command_line_prints_the_warnings_about_models(cli, path):
    (config := cli.folder / "local.toml").write_text(
        "[model_settings]\ntemprature = 1\n[model_limits.local]\nconcurrency = 1\n"
    )
    flags = ("--model", "openai-chat:local", "--config", config, "--store", path)
    answers = iter([Failure(429, "Slow\x1b[2J"), Served("ok", input_tokens=2048)])
    with ModelServer(lambda seen: next(answers)) as server:
        cli.env |= server.env
        lines = cli("run", "word " * 8000, *flags).err.splitlines()
    warnings = "\n".join(line for line in lines if line.startswith("warning: "))
    for expected in ("'temprature'", "the pattern 'local'", "Slow\\x1b[2J", "cut the prompt"):
        assert expected in warnings
