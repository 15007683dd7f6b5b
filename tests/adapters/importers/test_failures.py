"""Tests that the model calls which failed in another program get rows of their own."""

import json

import pytest

from retinue.cli import analytics
from support.logs import SAMPLES, copy_of, imported, records_of, write_records
from support.written_logs import answers, asks, claude, codex, header, rows, turn, write

pytestmark = pytest.mark.contract("OBS-1")


@pytest.fixture
def calls(path, capsys):
    def calls(where="true"):
        query = f"SELECT outcome, attempt, model, error FROM model_calls WHERE {where}"
        analytics.sql(f"{query} ORDER BY step, attempt", store=path, as_json=True)
        return [tuple(row.values()) for row in json.loads(capsys.readouterr().out)]

    return calls


def retried(second, error):
    return claude("system", second, subtype="api_error", error=error)


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("claude-code/parallel-one-fails", "claude-sonnet-4-5"),
        ("codex/v1-parallel-one-fails", "stub-model"),
    ],
)
def test_a_samples_failed_call(path, calls, case, model):
    imported(path, SAMPLES / case)
    [(_, attempt, called, error)] = calls("outcome = 'failed'")
    assert (attempt, called) == (1, model) and "scripted failure" in error


@pytest.mark.parametrize("cut", range(1, 6))
def test_claude_codes_retries_whenever_the_file_is_imported(path, tmp_path, calls, cut):
    records = [
        asks(1, "Go."),
        retried(2, {"formatted": "529 Overloaded", "message": "529 {}"}),
        retried(3, {"status": 500, "error": {"type": "error", "error": {"message": "Oops"}}}),
        retried(4, {"cause": {"code": "ECONNRESET"}}),
        answers(5, 100),
    ]
    for length in (cut, len(records)):
        imported(path, write(tmp_path / "main.jsonl", records[:length]))
    assert calls() == [
        ("failed", 1, None, "529 Overloaded"),
        ("failed", 2, None, "500 Oops"),
        ("failed", 3, None, "ECONNRESET"),
        ("stop", 4, "claude-sonnet-4-6", None),
    ]
    row = rows(path)["main"]
    assert (row.status, row.usage.unanswered_calls) == ("completed", 3)


def test_an_error_after_a_runs_last_answer_leaves_the_run_completed(path, tmp_path, calls):
    records = [asks(1, "Go."), answers(2, 100), retried(3, "Overloaded")]
    imported(path, write(tmp_path / "main.jsonl", records))
    assert ([call[0] for call in calls()], rows(path)["main"].status) == (
        ["stop", "failed"],
        "completed",
    )


def test_a_failure_in_a_run_whose_ending_is_stored_is_reported(path, tmp_path):
    records = [asks(1, "Go."), answers(2, 100), retried(3, "Overloaded")]
    imported(path, write(tmp_path / "main.jsonl", records[:2]))
    [warning] = imported(path, write(tmp_path / "main.jsonl", records)).warnings
    assert (warning.line, rows(path)["main"].status) == (3, "completed")


def test_codexs_older_errors_count_once_each(path, tmp_path, calls):
    retry = codex(1, "event_msg", type="stream_error", message="Reconnecting 1/5")
    gives_up = [
        codex(2, "event_msg", type="error", message="Quota exceeded"),
        codex(2, "event_msg", type="task_complete", error={"message": "Quota exceeded"}),
    ]
    records = [*turn(1, "One", 100, 100, during=[retry]), *turn(2, "Two", 0, 0)[:3], *gives_up]
    imported(path, write(tmp_path / "a.jsonl", [header(0, "a"), *records]))
    assert calls() == [
        ("failed", 1, "gpt-5", "Reconnecting 1/5"),
        ("stop", 2, "gpt-5", None),
        ("failed", 1, "gpt-5", "Quota exceeded"),
    ]


@pytest.mark.parametrize("has_attempts", [True, False])
def test_deepseeks_errors_count_once_each(path, tmp_path, calls, has_attempts):
    def attempt(message):
        finish = {"type": "finish", "reason": {"kind": "error", "failure": {"message": message}}}
        chunks = [{"chunk": {"type": "usage", "usage": {"inputTokens": 7}}}, {"chunk": finish}]
        return [("assistant/attempt", {"stream": chunks})] * has_attempts

    _, child = copy_of("dsh/spawn", tmp_path)
    records = records_of(child)
    records = records[: [each["type"] for each in records].index("assistant/message")]
    ending = ("turn/end", {"reason": {"kind": "error", "error": {"message": "No."}}})
    retry = ("llm/retry", {"failure": {"message": "Busy."}})
    more = [*attempt("Busy."), retry, *attempt("No."), ending]
    write_records(child, records + [records[-1] | {"type": t, "data": data} for t, data in more])
    imported(path, child)
    model = "deepseek-v4-flash"
    assert calls("outcome = 'failed'") == [
        ("failed", 1, model, "Busy."),
        ("failed", 2, model, "No."),
    ]
    assert rows(path)[child.parent.name].usage.input_tokens == 14 * has_attempts
