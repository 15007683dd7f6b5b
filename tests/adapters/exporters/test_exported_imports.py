"""Tests every kind of export on a store that was imported from other programs' logs."""

import gzip
import json
import re
from base64 import b64decode
from pathlib import Path

import duckdb
import pytest

import retinue
from retinue.cli import analytics, export, ui
from support.logs import copy_of, imported, lines_of, write_lines

pytestmark = pytest.mark.contract("DATA-2", "DATA-3", "DATA-4")

ONE_OF_EACH = ("claude-code/nested", "codex/v1-parallel-one-fails", "dsh/fork")
TOKENS = "SELECT agent_id, sum(input_tokens + output_tokens) AS tokens FROM {} GROUP BY 1"


@pytest.fixture
def run(capsys):
    """Calls a command, and returns its JSON."""

    def run(command, *arguments, store, **options):
        capsys.readouterr()
        command(*arguments, store=store, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return run


def spans_in(file):
    requests = map(json.loads, file.read_text().splitlines())
    scopes = (request["resourceSpans"][0]["scopeSpans"][0] for request in requests)
    return {span["spanId"]: span for scope in scopes for span in scope["spans"]}


def assert_each_is_within_its_tree(spans):
    trees = {span["traceId"]: span for span in spans.values() if "parentSpanId" not in span}
    for span in spans.values():
        tree = trees[span["traceId"]]
        assert span is tree or span["parentSpanId"] in spans
        assert int(tree["startTimeUnixNano"]) <= int(span["startTimeUnixNano"])
        assert int(span["endTimeUnixNano"]) <= int(tree["endTimeUnixNano"])


def assert_tables_agree(run, store, folder, agents):
    run(export.parquet, folder, store=store)
    callers = (row for row in agents if row.usage.total_tokens or row.usage.unanswered_calls)
    spent = {row.id: row.usage.total_tokens for row in callers}
    asked = run(analytics.sql, TOKENS.format("model_calls"), store=store)
    assert {row["agent_id"]: row["tokens"] for row in asked} == spent
    with duckdb.connect(config={"threads": 1}) as connection:
        calls, runs = (f"'{folder}/{name}/*.parquet'" for name in ("model_calls", "runs"))
        assert dict(connection.execute(TOKENS.format(calls)).fetchall()) == spent
        ended = connection.execute(f"SELECT agent_id, status FROM {runs} ORDER BY id").fetchall()
    assert dict(ended) == {row.id: row.status for row in agents if row.status}
    [total] = run(analytics.stats, store=store)
    assert (total["agents"], total["runs"]) == (len(agents), len(ended))
    assert total["lost"] == sum(row.status == "lost" for row in agents)
    assert total["input_tokens"] + total["output_tokens"] == sum(spent.values())
    assert total["cost_usd"] == pytest.approx(sum(row.usage.cost_usd or 0 for row in agents))


def agents_in(page):
    packed = gzip.decompress(b64decode(re.search(r"H4sI[\w+/=]+", page.read_text())[0]))
    return {line.partition(" ")[0] for line in packed.decode().splitlines()} - {"log"}


@pytest.mark.slow
def test_every_export_agrees_with_the_agents_as_their_files_grow(store, run, tmp_path):
    logs, traces, page = tmp_path / "logs", tmp_path / "traces.jsonl", tmp_path / "agents.html"
    whole = {file: lines_of(file) for case in ONE_OF_EACH for file in copy_of(case, logs / case)}
    position, received, some_were_lost = 0, {}, []
    for share in (0.6, 1):
        for file, lines in whole.items():
            write_lines(file, lines[: int(len(lines) * share)])
        imported(store, logs)
        with retinue.read(store) as reader:
            agents = reader.agents()
        some_were_lost.append(any(row.status == "lost" for row in agents))
        assert_tables_agree(run, store, tmp_path / "tables", agents)
        position = run(export.otlp, str(traces), store=store, after=position)["position"]
        assert_each_is_within_its_tree(received := received | spans_in(traces))
        run(ui.html, page, store=store)
        assert agents_in(page) == {row.id for row in agents}
    assert some_were_lost == [True, False]
    run(export.otlp, str(traces), store=store)
    assert spans_in(traces) == received


@pytest.mark.parametrize("first", ["parent", "child"])
def test_a_trees_span_covers_logs_that_were_imported_apart(path, run, tmp_path, first):
    files = copy_of("codex/v1-spawn", tmp_path / "logs")
    for file in files if first == "parent" else reversed(files):
        imported(path, file)
    run(export.otlp, str(traces := tmp_path / "traces.jsonl"), store=path)
    assert_each_is_within_its_tree(spans_in(traces))


def test_a_session_that_is_lost_has_lasted_until_its_last_call(path, run, tmp_path):
    session, _ = copy_of("claude-code/foreground-slow-stream", tmp_path / "logs")
    lines = lines_of(session)
    returned = next(n for n, line in enumerate(lines) if b'"toolUseResult"' in line)
    write_lines(cut := tmp_path / "cut.jsonl", lines[: returned + 1])
    imported(path, cut)
    [root] = run(analytics.stats, "root", store=path)
    assert root["lost"] == 1 and root["seconds"] > 1


def test_a_tilde_in_a_target_is_read_as_a_shell_reads_it(path, run, home, tmp_path, monkeypatch):
    imported(path, *copy_of("claude-code/single", tmp_path / "logs"))
    monkeypatch.chdir(tmp_path)
    run(ui.html, Path("~/agents.html"), store=path)
    run(export.jsonl, Path("~no-such-user"), store=path)
    assert (home / "agents.html").is_file() and (tmp_path / "~no-such-user/runs").is_dir()
