"""Tests the ACP provider against a scripted stand-in for the agent."""

import pytest

import retinue
from support.rigs.runs import Runs
from support.rigs.stand_in import heard, stand_in

pytestmark = pytest.mark.contract("EXT-3")

KINDS = ("allow_always", "reject_always", "allow_once", "reject_once")


@pytest.fixture
def runs(path, tmp_path):
    return Runs(path, tmp_path)


def update(type, session="s", **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": type, **fields}}
    return {"method": "session/update", "params": params}


def chunk(text, session="s"):
    return update("agent_message_chunk", session, content={"type": "text", "text": text})


def request(offered=KINDS, **call):
    options = [{"kind": kind, "optionId": kind} for kind in offered]
    params = {"sessionId": "s", "toolCall": {"toolCallId": str(call), **call}, "options": options}
    return {"id": 1, "method": "session/request_permission", "params": params}


def end(reason="end_turn", **fields):
    return {"result": {"stopReason": reason, **fields}}


def table(runs, *messages, version=1, **opened):
    script = {
        "initialize": [{"result": {"protocolVersion": version}}],
        "session/new": [{"result": {"sessionId": "s", **opened}}],
        "session/set_mode": [{"result": {}}],
        "session/set_model": [{"result": {}}],
        "session/prompt": messages,
    }
    return {"kind": "acp", "command": stand_in(runs.workspace, script)}


def answers(runs):
    return [each.get("result") for each in heard(runs.workspace) if "method" not in each]


@pytest.mark.parametrize(
    ("reason", "stop_reason"),
    [
        ("max_tokens", "max-tokens"),
        ("refusal", "refusal"),
        ("cancelled", "aborted"),
        ("max_turn_requests", "error"),
    ],
)
async def test_each_stop_reason_is_mapped_and_keeps_the_output(runs, reason, stop_reason):
    result = await runs.delegate(table(runs, chunk("Half"), end(reason)))
    assert (result.stop_reason, result.output) == (stop_reason, "Half")


async def test_thoughts_and_other_sessions_are_no_answer(runs):
    thought = update("agent_thought_chunk", content={"type": "text", "text": "Hm."})
    result = await runs.delegate(table(runs, thought, chunk("Other", "o"), chunk(" "), end()))
    assert result.stop_reason == "error" and "without an answer" in result.diagnostic


async def test_a_tool_call_ends_a_message_and_is_recorded_once(runs):
    started = update("tool_call", toolCallId="c", kind="fetch", title="Fetch")
    done = update("tool_call_update", toolCallId="c", status="completed", rawInput="x", title=None)
    messages = chunk("Looking."), started, done, done, chunk("Fou"), chunk("nd."), end()
    assert (await runs.delegate(table(runs, *messages))).output == "Found."
    assert runs.did == [("fetch", {"title": "Fetch", "input": "x"})]


async def test_another_version_of_the_protocol_gets_no_session(runs):
    assert "version 2" in (await runs.delegate(table(runs, version=2))).diagnostic
    assert len(heard(runs.workspace)) == 1


async def test_mode_and_model_are_set_in_the_older_way_too(runs):
    modes = {"availableModes": [{"id": "yolo"}, {"id": "default"}], "currentModeId": "yolo"}
    await runs.delegate(table(runs, end(), modes=modes) | {"model": "m"})
    assert [(each["method"], each["params"]) for each in heard(runs.workspace)[2:4]] == [
        ("session/set_model", {"sessionId": "s", "modelId": "m"}),
        ("session/set_mode", {"sessionId": "s", "modeId": "default"}),
    ]


@pytest.mark.contract("EXT-6")
async def test_it_is_never_granted_always_nor_given_files_or_a_terminal(runs):
    own = [{"id": 1, "method": name} for name in ("fs/read_text_file", "terminal/create")]
    requests = request(KINDS[:2], name="a"), request(name="b"), request(kind="edit")
    await runs.delegate(table(runs, *requests, *own, end()))
    chosen = [{"outcome": {"outcome": "selected", "optionId": kind}} for kind in KINDS[2:]]
    assert answers(runs) == [{"outcome": {"outcome": "cancelled"}}, *chosen, None, None]
    assert [tool for tool, _ in runs.asked] == ["b"]


@pytest.mark.contract("EXT-6")
async def test_requests_are_named_as_our_tools(runs):
    scripts = [["bash", "-lc", "ls -l"], "bash -lc 'ls -l'", "bash -c '#'$(date)"]
    requests = [
        *(request(kind="execute", rawInput={"command": script}) for script in scripts),
        request(kind="read", rawInput={"path": "a"}),
        request(kind="move", locations=[{"path": "a"}, {"path": "b"}]),
    ]
    await runs.delegate(table(runs, *requests, end()))
    assert runs.asked == [
        *(("Bash", {"command": script}) for script in ("ls -l", "ls -l", scripts[2])),
        ("Read", {"file_path": "a"}),
        *(("Write", {"file_path": name}) for name in "ab"),
    ]


@pytest.mark.parametrize(("given", "out"), [(10, 5), (6, 2)])
async def test_cache_and_thought_count_once_and_cost_is_a_running_total(runs, given, out):
    costs = [update("usage_update", cost={"currency": "USD", "amount": n}) for n in (0.25, 0.75)]
    usage = {"totalTokens": 15, "inputTokens": given, "outputTokens": out, "cachedReadTokens": 4}
    result = await runs.delegate(table(runs, *costs, chunk("Over."), end(usage=usage)))
    assert result.usage == retinue.Usage(10, 4, 0, 5, 0.75)


@pytest.mark.contract("EXT-2")
async def test_a_cancel_is_passed_on(runs, monkeypatch):
    await runs.stopped_after("Half", table(runs, chunk("Half")), monkeypatch)
    assert heard(runs.workspace)[-1]["method"] == "session/cancel"
