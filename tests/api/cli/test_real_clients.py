"""The commands, through the real OpenAI and Anthropic clients, against a strict loopback server."""

import json
import signal
import threading
from collections import Counter
from itertools import count

import pytest

import retinue
from support.model_server import MODELS, Call, Failure, ModelServer, Reply
from support.script import wait_for
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.slow
# root: delegate, wait, answer. middle: delegate, answer. reader: read, answer. checker: answer.
REQUESTS = 8
REASONING = "It is in the note."
# Chat completions have no place for reasoning, so it is sent back as text.
THOUGHT = f"<think>\n{REASONING}\n</think>"


def three_levels(seen):
    heard = [item.text for item in seen.messages if item.role != "assistant"]
    if heard[-1] == "What did you read?":
        return f"I was told {len(heard)} things."
    match seen.prompt, seen.step:
        case "Survey.", 0:
            return [
                Call(
                    "subagent",
                    {"description": "middle", "prompt": "Organise.", "run_in_background": True},
                )
            ]
        case "Survey.", 1:
            return [Call("wait_agent", {"agent_id": json.loads(heard[1])["agent_id"]})]
        case "Survey.", _:
            return "The root's answer."
        case "Organise.", 0:
            return [
                Call("subagent", {"description": label, "prompt": prompt}, id="same")
                for label, prompt in (("reader", "Read."), ("checker", "Check."))
            ]
        case "Organise.", _:
            return "The middle's answer."
        case "Read.", 0:
            return Reply([Call("Read", {"file_path": "note.txt"})], reasoning=REASONING)
        case "Read.", _:
            return f"The reader's answer: {heard[-1].split()[-1]}"
    return "The checker's answer."


@pytest.fixture
def server(cli):
    (cli.folder / "note.txt").write_text("rosebud\n")
    with ModelServer(three_levels) as running:
        cli.env |= running.env
        yield running
        assert running.refused == []


def heard_last(server, prompt):
    last = [seen for seen in server.requests if seen.prompt == prompt][-1]
    return "\n".join(item.text for item in last.messages if item.role != "assistant")


def assert_finished_with_each_answer_heard_once(server, store):
    found = list(agents(store).values())
    assert [(row.depth, row.status) for row in found] == [
        (depth, "completed") for depth in (0, 1, 2, 2)
    ]
    assert len(events(store, "agent.spawned")) == 4
    assert heard_last(server, "Survey.").count("The middle's answer.") == 1
    for answer in ("The reader's answer: rosebud", "The checker's answer."):
        assert heard_last(server, "Organise.").count(answer) == 1


@pytest.mark.contract("MSG-2", "MSG-3", "RUN-12")
@pytest.mark.parametrize("protocol", MODELS)
def test_a_three_level_tree_runs_and_a_new_process_continues_a_finished_child(
    cli, server, protocol
):
    result = cli("run", "Survey.", "--model", MODELS[protocol], "--json").json
    store = str(cli.folder / ".retinue" / "store.db")
    assert_finished_with_each_answer_heard_once(server, store)
    assert (result["output"], len(server.requests)) == ("The root's answer.", REQUESTS)
    assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == (
        10 * REQUESTS,
        5 * REQUESTS,
    )
    assert result["usage"]["cost_usd"] > 0

    assert cli("send", "middle", "What did you read?").out == "I was told 4 things.\n"
    assert "I was told 4 things." in heard_last(server, "Survey.")
    assert {row.activity for row in agents(store).values()} == {"ready", "done"}


@pytest.mark.contract("REC-1", "REC-2")
@pytest.mark.parametrize("fatal", range(REQUESTS))
def test_a_kill_at_any_model_request_loses_and_repeats_nothing(cli, server, store, fatal):
    numbers, reached, dead = count(), threading.Event(), threading.Event()

    def respond(seen):
        if next(numbers) == fatal:
            reached.set()
            dead.wait()
        return three_levels(seen)

    server.respond = respond
    model = list(MODELS.values())[fatal % len(MODELS)]
    doomed = cli.start("run", "Survey.", "--model", model, "--store", store)
    try:
        wait_for(reached.is_set)
        assert doomed.signal(signal.SIGKILL).wait().status == -signal.SIGKILL
    finally:
        dead.set()
    answered = {(event.stream, event.data["step"]) for event in events(store, "model.responded")}

    recovered = cli("recover", "--store", store, "--json").json
    assert ([result["output"] for result in recovered["results"]], recovered["skipped"]) == (
        ["The root's answer."],
        [],
    )
    assert_finished_with_each_answer_heard_once(server, store)
    asked = Counter(
        (event.stream, event.data["step"]) for event in events(store, "model.requested")
    )
    assert {asked[step] for step in answered} <= {1}
    assert len(events(store, "model.responded")) == REQUESTS
    assert len(server.requests) <= asked.total()
    assert_projections_equal_a_refold(store)


@pytest.mark.contract("REC-6")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_suspends_the_tree_for_recover(cli, server, path, number):
    cli.env |= {"RETINUE_STORE": path, "RETINUE_MODEL": MODELS["chat"]}
    server.respond = lambda seen: (
        Reply("Hm", then="hang") if seen.prompt == "Check." else three_levels(seen)
    )
    running = cli.start("run", "Survey.")
    wait_for(lambda: len(server.requests) == 6 and agents(path)["reader"].status)
    assert running.signal(number).wait().status == 130
    assert "retinue recover" in running.err
    assert len(events(path, "run.suspended")) == 3

    before = events(path)
    assert cli("recover", "--dry-run").err.count("Would resume") == 3
    keys, cli.env = cli.env, {"RETINUE_STORE": path}
    assert "OPENAI_API_KEY" in cli("recover", "--json", status=1).json["skipped"][0]["reason"]
    assert events(path) == before

    cli.env, server.respond = keys, three_levels
    assert cli("recover").out == "The root's answer.\n"
    assert cli("recover", "--json").json["results"] == []


@pytest.mark.contract("MSG-8", "MSG-9")
@pytest.mark.parametrize(("command", "status"), [("interrupt", "interrupted"), ("stop", "killed")])
def test_another_process_can_interrupt_or_stop_a_child(cli, server, store, command, status):
    cli.env |= {"RETINUE_STORE": store, "RETINUE_MODEL": MODELS["chat"]}
    server.respond = lambda seen: Reply("Hm", then="hang")
    running = cli.start("spawn", "Think.", "--label", "thinker", "--json")
    wait_for(lambda: server.requests)
    cli(command, agents(store)["thinker"].id[:8])
    assert (running.wait().status, running.json["status"]) == (1, status)


@pytest.mark.contract("MSG-3")
def test_a_message_sent_without_waiting_is_queued_for_recover(cli, server, path):
    cli.env |= {"RETINUE_STORE": path, "RETINUE_MODEL": MODELS["chat"]}
    cli("spawn", "Check.", "--label", "checker")
    assert list(cli("send", "checker", "What did you read?", "--no-wait", "--json").json) == [
        "message_id"
    ]
    assert (agents(path)["checker"].activity, len(server.requests)) == ("queued", 1)
    cli("recover")
    assert cli("show", "checker", "--json").json["results"][-1]["output"] == "I was told 2 things."


def test_a_key_finds_the_first_result_and_a_named_root_keeps_its_history(cli, server):
    first, again = (
        cli("run", "Check.", "--model", MODELS["chat"], "--key", "k", "--json").json
        for _ in range(2)
    )
    assert (first, len(server.requests)) == (again, 1)
    cli("run", "-", "--model", MODELS["chat"], "--root", "kept", stdin=b"\xef\xbb\xbfCheck.")
    assert cli("run", "What did you read?", "--root", "kept").out == "I was told 2 things.\n"
    assert server.requests[-1].prompt == "Check."


def test_an_app_brings_its_tools_and_flags_set_the_limits(cli, server):
    (cli.folder / "shop.py").write_text(
        "def stock(item: str) -> int:\n    return 12\n\ntools = [stock]\n"
    )
    server.respond = lambda seen: (
        seen.messages[-2].text + seen.messages[-1].text
        if seen.step
        else [Call("stock", {"item": "rye"}), Call("subagent", {"description": "x", "prompt": "y"})]
    )
    out = cli(
        "run", "Count.", "--model", MODELS["chat"], "--app", "shop:tools", "--max-agents", "0"
    ).out
    assert out.startswith("12") and "max_agents is 0" in out


@pytest.mark.contract("LOG-9")
def test_a_model_error_is_status_one_and_shows_no_key(cli, server):
    cli.env["OPENAI_API_KEY"] = "a-dummy-key-for-this-test"
    server.respond = lambda seen: Failure(401, "Incorrect API key: a-dummy-key-for-this-test")
    failed = cli("run", "Survey.", "--model", MODELS["chat"], status=1)
    assert "Incorrect API key: [REDACTED]" in failed.err
    assert (failed.out, len(server.requests)) == ("", 1)


@pytest.mark.contract("AUD-4")
@pytest.mark.parametrize("protocol", MODELS)
def test_the_audit_agrees_with_every_request_that_the_server_received(cli, server, path, protocol):
    cli("run", "Survey.", "--model", MODELS[protocol], "--store", path)
    received = {(seen.prompt, seen.step): seen for seen in server.requests}
    with retinue.read(path) as reader:
        for event in reader.events(type="model.requested"):
            sent = reader.request(event.stream, event.data["step"])
            seen = received.pop((sent.messages[0].text, sent.step))
            assert (sent.ok, sent.instructions) == (True, seen.instructions)
            schemas = [tool.get("function", tool) for tool in seen.body["tools"]]
            assert [
                (tool["name"], tool["description"], set(tool["parameters"]["properties"]))
                for tool in sent.tools
            ] == [
                (
                    tool["name"],
                    tool["description"],
                    set((tool.get("parameters") or tool["input_schema"])["properties"]),
                )
                for tool in schemas
            ]
            said = [
                (
                    item.role,
                    item.text.removeprefix(THOUGHT),
                    item.call_id,
                    [(c.id, c.name, c.arguments) for c in item.calls],
                )
                for item in seen.messages
            ]
            assert said == [item for message in sent.messages for item in as_items(message)]
            assert (REASONING in repr(sent.messages)) == (REASONING in json.dumps(seen.body))
    assert received == {}


def as_items(message):
    if message.role == "tool":
        return [("tool", part.text, part.call_id, []) for part in message.parts]
    calls = [
        (part.id, part.name, part.arguments) for part in message.parts if part.type == "tool_call"
    ]
    return [(message.role, message.text, None, calls)]


def test_a_flag_changes_its_own_bound_of_a_continued_root(cli, server):
    server.respond = lambda seen: "Done."
    run = ("run", "Go.", "--model", MODELS["chat"], "--root", "desk")
    cli(*run, "--max-agents", "2")
    cli(*run, "--token-budget", "9000")
    last = json.loads(cli("events", "--type", "budget.set", "--json").out.splitlines()[-1])
    assert {"max_agents": 2, "max_tokens": 9000}.items() <= last["data"]["budget"].items()
