"""Tests the waits of tools in the exported tables, in the statistics and in traces."""

import json
from contextlib import closing
from datetime import datetime

import pytest

import retinue
from retinue.adapters.exporters.spans import Tracer
from retinue.adapters.store.opening import open_store
from support.exports import export
from support.stores import events
from support.waited import APP, HOSTILE, approved_with, ordered, pay, paying, resting
from support.waiting import quick_rest  # noqa: F401

pytestmark = [pytest.mark.contract("DATA-2", "WAIT-1"), pytest.mark.usefixtures("quick_rest")]


def rows(folder, table):
    lines = (line for file in (folder / table).iterdir() for line in file.read_bytes().splitlines())
    return sorted(map(json.loads, lines), key=lambda row: (row["started_at"], row["id"]))


def spans(store, detail):
    with closing(open_store(store, "read")) as opened, opened.reading():
        return list(Tracer(opened, detail).spans(0))


async def test_each_wait_has_a_row_and_a_woken_tool_is_one_call(store, tmp_path):
    export(await ordered(store), tables := tmp_path / "tables")
    [call], waits = rows(tables, "tool_calls"), rows(tables, "waits")
    assert [(w["kind"], w["text"], w["outcome"], w["given_by"], w["value"]) for w in waits] == [
        ("question", "How much flour?", "answered", "buyer", "40"),
        ("step", "pay", "returned", None, "1"),
        ("sleep", "", "elapsed", None, None),
        ("signal", "delivered", "signalled", "driver", '{"kilograms":40}'),
        ("child", "checker", "returned", None, None),
    ]
    assert {(w["tool_call_id"], w["tool"]) for w in waits} == {(call["id"], "order")}
    first, *woken = events(store, "tool.started")
    assert woken and call["started_at"] == first.time
    assert call["seconds"] >= sum(wait["seconds"] for wait in waits) > 0
    lead, checker = rows(tables, "runs")
    assert (lead["status"], lead["continues"]) == ("completed", None)
    assert (checker["agent_id"], checker["parent_call_id"]) == (waits[-1]["child_id"], call["id"])


async def test_an_open_wait_is_current_until_it_closes(path, tmp_path):
    async with resting(path) as engine:
        first = export(path, tables := tmp_path / "tables")
        [question] = await engine.questions()
        await engine.answer(question.id, "This.")
        await (await engine.root("lead")).wait(question.agent_id)
    second = export(path, tables)
    assert (first.current["waits"], second.added["waits"], second.current["waits"]) == (4, 2, 2)
    export(path, tmp_path / "at once")
    assert rows(tables, "waits") == rows(tmp_path / "at once", "waits")


async def test_without_text_no_question_and_no_value_is_exported(path, tmp_path):
    await approved_with(paid := f"{path}2", paying(), {"cents": 100}, tools=[pay])
    export(paid, tmp_path / "paid", text=False)
    assert rows(tmp_path / "paid", "tool_calls")[0]["approved_arguments"] is None
    export(await ordered(path), tables := tmp_path / "tables", text=False)
    assert {(w["text"], w["value"], w["error"]) for w in rows(tables, "waits")} == {(None,) * 3}


async def test_a_branch_postpones_the_deadlines_of_its_open_waits(path, tmp_path):
    at = events(await ordered(path), "run.released")[0].position
    done = await retinue.branch(
        path, "lead", into=f"{path}2", at=at, inputs=False, effects="run", **APP
    )
    export(f"{path}2", tables := tmp_path / "tables")
    [row], [wait] = rows(tables, "waits"), done.waits
    assert wait.deadline > events(path, "wait.opened")[0].data["deadline"]
    assert datetime.fromisoformat(row["deadline"]).timestamp() == pytest.approx(
        wait.deadline, 0, 1e-5
    )
    assert row["from_source"] == "copied"


@pytest.mark.contract("WAIT-7")
async def test_a_call_has_both_versions_of_its_arguments(path, tmp_path):
    export(await approved_with(path, paying(), {"cents": 100}, tools=[pay]), tmp_path / "tables")
    [call] = rows(tmp_path / "tables", "tool_calls")
    assert (call["arguments"], call["approved_arguments"]) == ('{"cents":900}', '{"cents":100}')


@pytest.mark.slow
async def test_stats_and_sql_read_a_log_with_waits(path, cli):
    cli.env["RETINUE_STORE"] = await ordered(path)
    [tool] = cli("stats", "--by", "tool", "--json").json
    assert (tool["tool"], tool["calls"], tool["ok"]) == ("order", 1, 1)
    query = "SELECT given_by FROM waits WHERE ended_at < deadline"
    assert cli("sql", query, "--json").json == [{"given_by": "buyer"}]


@pytest.mark.contract("DATA-3")
async def test_a_wait_is_a_span_under_its_call(path):
    found = spans(await ordered(path), "labels")
    [call] = [span for span in found if span.name == "execute_tool order"]
    assert [span.name for span in found if span.parent_span_id == call.span_id] == [
        *("wait question", "wait step", "wait sleep", "wait signal"),
        *("invoke_agent checker", "wait child"),
    ]
    assert len({span.span_id for span in found}) == len(found)
    assert "How much" not in str(found) and "kilograms" not in str(found)


@pytest.mark.contract("DATA-3")
async def test_an_open_wait_is_an_unfinished_span(path):
    async with resting(path):
        [span] = [each for each in spans(path, "content") if each.name == "wait question"]
    values = {each.key: each.value for each in span.attributes}
    assert values["retinue.unfinished"].bool_value
    assert values["retinue.wait.text"].string_value == HOSTILE
