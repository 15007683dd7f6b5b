"""Tests that a response is counted once, wherever it is copied and in whatever order it is met."""

from itertools import permutations

import pytest

from retinue.adapters.importers import copies
from support.logs import copy_of, imported
from support.stores import events
from support.written_logs import START, answers, asks, at, codex, header, inputs, rows, turn, write

pytestmark = pytest.mark.contract("OBS-1", "DATA-4")

SIDE = "aside_question-1"
SPAWNED = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}}
TURN_IDS = {
    "none": lambda name: None,
    "short": lambda name: name,
    "unique": lambda name: name.ljust(36, "x"),
}


def warned(done):
    return [each.reason for each in done.warnings]


def session(**ids):
    first = [asks(1, "Plan."), answers(2, 1_000, **ids)]
    return [*first, asks(3, "Go on."), answers(4, 20_000, **ids), asks(9, "End."), answers(10, 400)]


def as_child(records, agent=SIDE):
    return [each | {"isSidechain": True, "agentId": agent} for each in records]


def side_question(folder, replayed, agent=SIDE):
    records = as_child([*replayed, asks(5, "By the way?"), answers(6, 300)], agent)
    return write(folder / f"agent-{agent}.jsonl", records)


@pytest.mark.parametrize("agent", [SIDE, "acompact-1", "a123"])
@pytest.mark.parametrize("ids", [{}, {"prefix": "msg_"}], ids=["vendor's ids", "short ids"])
@pytest.mark.parametrize("first", [0, 2], ids=["whole", "since a summary"])
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_a_child_that_replays_its_session(path, tmp_path, agent, ids, first, is_rewritten):
    write(tmp_path / "main.jsonl", records := session(**ids))
    new = [{"uuid": f"new-{n}", "timestamp": at(5), "requestId": "new"} for n in range(4)]
    replayed = [records[n] | (new[n] if is_rewritten else {}) for n in range(first, 4)]
    side_question(tmp_path, replayed, agent)
    done = imported(path, tmp_path)
    assert (done.skipped, done.warnings) == ((), ())
    assert inputs(path) == {"main": 21_400, agent: 300}
    assert (rows(path)[agent].label, len(events(path, "model.responded"))) == ("By the way?", 4)


def test_a_replay_is_recognised_from_the_store_when_its_original_is_gone(path, tmp_path):
    imported(path, main := write(tmp_path / "old/main.jsonl", session()))
    main.unlink()
    assert imported(path, side_question(tmp_path / "new", session()[2:4])).warnings == ()
    assert inputs(path) == {"main": 21_400, SIDE: 300}


@pytest.mark.parametrize(("first", "shared"), [(0, 21_000), (2, 20_000)])
def test_an_original_that_is_imported_after_its_replay_keeps_its_text(
    path, tmp_path, first, shared
):
    side = side_question(tmp_path, session()[first:4])
    assert warned(imported(path, side)) == [copies.MAY_HOLD_A_COPY]
    main = write(tmp_path / "main.jsonl", session())
    assert warned(imported(path, main)) == [copies.COUNTED_ELSEWHERE]
    assert inputs(path) == {"main": 21_400 - shared, SIDE: 300 + shared}
    said = [
        each for each in events(path, "model.responded") if each.stream == rows(path)["main"].id
    ]
    assert (len(said), imported(path, tmp_path).events) == (3, 0)


def test_a_replayed_call_does_not_make_the_side_question_a_parent(path, tmp_path):
    order = {"description": "helper", "prompt": "Help."}
    calls = answers(2, 1_000)
    calls["message"]["content"] = [{"type": "tool_use", "id": "c", "name": "Agent", "input": order}]
    records = [asks(1, "Plan."), calls, asks(3, [{"type": "tool_result", "tool_use_id": "c"}])]
    side_question(tmp_path, records)
    write(tmp_path / "main.jsonl", records)
    write(tmp_path / "agent-h.jsonl", as_child([asks(2.1, "Help."), answers(2.2, 500)], "h"))
    assert imported(path, tmp_path).skipped == ()
    assert inputs(path) == {"main": 1_000, SIDE: 300, "h": 500}
    assert rows(path)["h"].parent_id == rows(path)["main"].id


@pytest.mark.parametrize("order", list(permutations("abc")))
def test_resumed_sessions_in_any_order_of_import(path, tmp_path, order):
    a = session()
    b = [*a[2:], asks(20, "Resume."), answers(21, 5_000)]
    c = [*b, asks(30, "Again."), answers(31, 600_000)]
    for name in order:
        records = [each | {"sessionId": name} for each in {"a": a, "b": b, "c": c}[name]]
        imported(path, write(tmp_path / f"{name}.jsonl", records))
    assert sum(inputs(path).values()) == 626_400
    assert imported(path, tmp_path).events == 0


def test_a_marked_copy_waits_for_its_original(path, tmp_path):
    copied = [
        each | {"sessionId": "fork", "forkedFrom": {"sessionId": "main"}} for each in session()
    ]
    own = [each | {"sessionId": "fork"} for each in (asks(20, "Fork."), answers(21, 700))]
    fork = write(tmp_path / "fork.jsonl", copied + own)
    assert warned(imported(path, fork)) == [copies.COPY_LEFT_OUT]
    imported(path, write(tmp_path / "main.jsonl", session()))
    assert inputs(path) == {"fork": 700, "main": 21_400}


def test_a_file_that_is_only_a_copy_is_skipped_until_it_has_something_of_its_own(path, tmp_path):
    write(tmp_path / "main.jsonl", session())
    write(tmp_path / f"agent-{SIDE}.jsonl", as_child(session()[:4]))
    [skipped] = imported(path, tmp_path).skipped
    assert skipped.reason == "it holds no conversation of its own"
    side_question(tmp_path, session()[:4])
    imported(path, tmp_path)
    assert (rows(path)[SIDE].label, inputs(path)[SIDE]) == ("By the way?", 300)


def with_usage(record, **usage):
    return record | {"message": record["message"] | {"usage": usage}}


def totals(path):
    used = [row.usage for row in rows(path).values()]
    return sum(each.input_tokens for each in used), sum(each.output_tokens for each in used)


def original_and_copy(folder, usage, marks=None):
    """Writes a session, and a copy that ends sooner and has this usage for the first response."""
    full = answers(2, 50_000)
    streamed = with_usage(full, input_tokens=50_000, output_tokens=1) | {"uuid": "streamed"}
    main = [asks(1, "Plan."), streamed, full, asks(100, "Go on."), answers(101, 100)]
    copy = [asks(1, "Plan."), with_usage(streamed, **usage), asks(10, "Other."), answers(11, 200)]
    return (
        write(folder / "main.jsonl", [*(each | (marks or {}) for each in main[:3]), *main[3:]]),
        write(folder / "b.jsonl", [each | {"sessionId": "b"} for each in copy]),
    )


NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}
FIRST_LINE = {"input_tokens": 50_000, "output_tokens": 1}


@pytest.mark.parametrize("usage", [{}, NO_TOKENS, FIRST_LINE])
@pytest.mark.parametrize("is_original_first", [False, True])
def test_a_copy_with_less_usage_does_not_own_the_response(path, tmp_path, usage, is_original_first):
    main, _ = original_and_copy(tmp_path, usage)
    if is_original_first:
        imported(path, main)
    assert imported(path, tmp_path).warnings == ()
    assert (inputs(path), totals(path)) == ({"main": 50_100, "b": 200}, (50_300, 503))
    assert [rows(path)[name].label for name in ("main", "b")] == ["Plan.", "Other."]
    assert imported(path, tmp_path).events == 0


def test_usage_is_counted_once_after_a_copy_without_any_was_stored(path, tmp_path):
    main, copy = original_and_copy(tmp_path, NO_TOKENS)
    imported(path, copy)
    assert imported(path, tmp_path).warnings == ()
    assert (inputs(path), rows(path)["main"].label) == ({"main": 50_100, "b": 200}, "Plan.")
    third = [asks(1, "Plan."), answers(2, 50_000), asks(20, "Third."), answers(21, 700)]
    main.unlink()
    write(tmp_path / "c.jsonl", [each | {"sessionId": "c"} for each in third])
    assert imported(path, tmp_path).warnings == ()
    assert totals(path) == (51_000, 510)


@pytest.mark.parametrize(
    ("usage", "is_copy_read", "counted"),
    [(FIRST_LINE, True, (50_300, 4)), (FIRST_LINE, False, (50_300, 4)), ({}, False, (300, 3))],
)
def test_usage_that_a_stored_copy_lacks_is_warned_of(path, tmp_path, usage, is_copy_read, counted):
    main, copy = original_and_copy(tmp_path, usage)
    imported(path, copy)
    done = imported(path, tmp_path if is_copy_read else main)
    assert (warned(done), totals(path)) == ([copies.USAGE_LEFT_OUT], counted)


def test_a_marked_copy_with_more_usage_than_its_original_is_warned_of(path, tmp_path):
    original_and_copy(tmp_path, FIRST_LINE, {"forkedFrom": {"sessionId": "b"}})
    assert warned(imported(path, tmp_path)) == [copies.USAGE_LEFT_OUT]


def test_each_response_is_counted_from_the_log_that_shows_the_most(path, tmp_path):
    advised = [{"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 9_000}]
    records = session()
    write(tmp_path / "main.jsonl", [records[0], with_usage(records[1]), *records[2:]])
    side_question(tmp_path, [*records[:3], with_usage(records[3])])
    child = [records[2], answers(4, 20_000, iterations=advised), asks(7, "Look."), answers(8, 50)]
    write(tmp_path / "agent-a1.jsonl", as_child(child, "a1"))
    assert copies.USAGE_LEFT_OUT not in warned(imported(path, tmp_path))
    assert inputs(path) == {"main": 400, SIDE: 1_300, "a1": 29_050}


def family(folder, ids, pace, link):
    """Writes a Codex thread, its fork, and that fork's fork. A copy's lines are `pace` apart."""
    history, total, files = [], 0, {}
    for number, (name, tokens) in enumerate({"a": 50_000, "b": 2_000, "c": 300}.items()):
        began, total = 100 * number, total + tokens
        copy = [
            each if pace is None else each | {"timestamp": at(began + pace * n)}
            for n, each in enumerate(history)
        ]
        own = turn(began + 50, f"Task {name}", tokens, total, turn_id=TURN_IDS[ids](name))
        links = {"a": {}, "b": link, "c": {"forked_from_id": "b"}}[name]
        history = [header(began, name, **links), *copy, *own]
        files[name] = write(folder / f"{name}.jsonl", history)
    return files


@pytest.mark.parametrize("ids", TURN_IDS)
@pytest.mark.parametrize("pace", [None, 0.001, 2], ids=["kept times", "fast", "slow"])
@pytest.mark.parametrize("link", [{"forked_from_id": "a"}, SPAWNED], ids=["fork", "child"])
def test_codex_forks_of_forks(path, tmp_path, ids, pace, link):
    family(tmp_path, ids, pace, link)
    done = imported(path, tmp_path)
    assert (done.skipped, done.warnings) == ((), ())
    assert inputs(path) == {"a": 50_000, "b": 2_000, "c": 300}
    assert [rows(path)[name].label for name in "abc"] == ["Task a", "Task b", "Task c"]


@pytest.mark.parametrize("order", list(permutations("abc")))
@pytest.mark.parametrize(("ids", "pace"), [("none", 2), ("short", None), ("unique", 0.001)])
def test_codex_forks_in_any_order_of_import(path, tmp_path, order, ids, pace):
    files = family(tmp_path, ids, pace, SPAWNED)
    for name in order:
        imported(path, files[name])
    assert sum(inputs(path).values()) == 52_300
    assert imported(path, tmp_path).events == 0


def test_a_codex_forks_own_turn_is_counted_however_soon_it_comes(path, tmp_path):
    write(tmp_path / "a.jsonl", [header(0, "a"), *(first := turn(1, "One", 5_000, 5_000))])
    copy = [each | {"timestamp": at(10)} for each in first]
    own = turn(10.1, "Two", 200, 5_200)
    write(tmp_path / "b.jsonl", [header(10, "b", forked_from_id="a"), *copy, *own])
    imported(path, tmp_path)
    assert inputs(path) == {"a": 5_000, "b": 200}


@pytest.mark.parametrize("ids", TURN_IDS)
@pytest.mark.parametrize("repeated", ["a", "b", "ab"])
@pytest.mark.parametrize("goes_on_from", [50_000, 51_000])
def test_a_codex_turn_that_is_repeated_in_its_own_file(path, tmp_path, ids, repeated, goes_on_from):
    search = codex(1, "response_item", type="web_search_call")
    turns = {
        "a": turn(1, "One", 50_000, 50_000, turn_id=TURN_IDS[ids]("a"), during=[search]),
        "b": turn(9, "Two", 1_000, 51_000, turn_id=TURN_IDS[ids]("b"), during=[search]),
    }
    records = [header(0, "a"), *(each for name in "ab" + repeated for each in turns[name])]
    imported(path, write(tmp_path / "a.jsonl", records))
    assert inputs(path) == {"a": 51_000}
    total = 3_000 + (goes_on_from if repeated == "a" else 51_000)
    records += turn(20, "Three", 3_000, total, turn_id=TURN_IDS[ids]("c"))
    imported(path, write(tmp_path / "a.jsonl", records))
    assert inputs(path) == {"a": 54_000}
    assert rows(path)["a"].usage.cost_usd == pytest.approx(0.0729 + 0.02)


def test_a_repeated_codex_usage_record_without_a_response_id(path, tmp_path):
    used = codex(1, "token_usage_record", usage={"input_tokens": 900})
    records = turn(1, "One", 900, 900, turn_id="a" * 36, during=[used])
    imported(path, write(tmp_path / "a.jsonl", [header(0, "a"), *records, *records]))
    assert inputs(path) == {"a": 900}


def test_a_codex_copy_that_names_its_turn_only_in_the_turn_context(path, tmp_path):
    first = turn(1, "One", 50_000, 50_000, turn_id="a" * 36)
    write(tmp_path / "a.jsonl", [header(0, "a"), *first])
    copy = [each for each in first if each["type"] != "event_msg" or "info" in each["payload"]]
    own = turn(605, "Two", 2_000, 52_000, turn_id="b" * 36)
    write(tmp_path / "b.jsonl", [header(600, "b", **SPAWNED), *copy, *own])
    assert imported(path, tmp_path).warnings == ()
    assert inputs(path) == {"a": 50_000, "b": 2_000}


def test_codex_threads_that_only_look_alike_are_all_counted(path, tmp_path):
    write(tmp_path / "a.jsonl", [header(0, "a"), *turn(1, "Lead", 900, 900, turn_id="1")])
    for name, link in {"b": SPAWNED, "c": SPAWNED, "d": {}}.items():
        records = [header(5, name, **link), *turn(6, "Look", 900, 900, turn_id="1")]
        write(tmp_path / f"{name}.jsonl", records)
    imported(path, tmp_path)
    assert inputs(path) == dict.fromkeys("abcd", 900)


@pytest.mark.parametrize(
    ("is_dated", "tokens", "warning"),
    [(True, 200, copies.COPY_LEFT_OUT), (False, 5_200, copies.MAY_HOLD_A_COPY)],
)
def test_a_slow_codex_copy_whose_original_is_missing(path, tmp_path, is_dated, tokens, warning):
    copy = turn(15, "One", 5_000, 5_000, started_at=is_dated and START + 1)
    own = turn(20, "Two", 200, 5_200, started_at=is_dated and START + 20)
    fork = write(tmp_path / "b.jsonl", [header(10, "b", forked_from_id="a"), *copy, *own])
    assert (warned(imported(path, fork)), inputs(path)) == ([warning], {"b": tokens})


def test_a_deepseek_fork_whose_original_is_missing_says_so(path, tmp_path):
    _, fork = copy_of("dsh/fork", tmp_path)
    assert warned(imported(path, fork)) == [copies.COPY_LEFT_OUT]
