"""Tests the readers of other programs' logs, on samples that the real programs wrote."""

import json
import runpy
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import zstandard

import retinue
from retinue.adapters.importers import lines
from retinue.adapters.importers.finding import LogSearch
from retinue.adapters.importers.records import first_since
from retinue.cli.import_report import print_imported
from support.docs import PROJECT
from support.growth import grows_too_fast
from support.logs import (
    CASES,
    SAMPLES,
    copy_of,
    expected,
    found,
    imported,
    lines_of,
    records_of,
    write_lines,
    write_records,
)
from support.stores import events

pytestmark = pytest.mark.contract("DATA-4", "DATA-5")

CLAUDE, CODEX, DEEPSEEK = ONE_OF_EACH = ("claude-code/foreground", "codex/v1-fork", "dsh/fork")
SINGLE = "claude-code/single"
SPOKEN = ("user", "assistant")


@pytest.fixture
def logs(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    return folder


def faults(done):
    return [(each.line, each.count, each.reason) for each in done.skipped]


def runs(store):
    """Each agent's endings, in the order in which the agents began."""
    with retinue.read(store) as reader:
        return [
            [run.status for run in reader.transcript(row.id).results] for row in reader.agents()
        ]


def first(records, **fields):
    return next(n for n, record in enumerate(records) if fields.items() <= record.items())


def later(record, seconds):
    time = datetime.fromisoformat(record["timestamp"]) + timedelta(seconds=seconds)
    return record | {"timestamp": time.isoformat()}


@pytest.mark.parametrize("case", CASES)
def test_a_sample_gives_what_it_expects_and_a_second_import_adds_nothing(path, case):
    done = imported(path, SAMPLES / case)
    assert (done.agents, done.events, done.skipped) == (len(expected(case)), len(events(path)), ())
    assert found(path) == expected(case)
    again = imported(path, SAMPLES / case)
    assert (again.agents, again.events, again.skipped) == (0, 0, ())


@pytest.mark.slow
def test_the_command_imports_all_the_samples_at_once(cli, path):
    everything = {name: agent for case in CASES for name, agent in expected(case).items()}
    ran = cli("import", SAMPLES, "--store", path, "--json")
    report = ran.json
    reasons = {each["reason"] for each in report.pop("warnings")}
    assert report == {"agents": len(everything), "events": len(events(path)), "skipped": []}
    assert reasons == {"its cost is unknown: genai-prices has no price for stub-model"}
    assert f"Importing agents: {len(everything)} of {len(everything)}" in ran.err
    assert (len(CASES), found(path)) == (13, everything)
    cli("audit", "verify", "--store", path)
    assert "Nothing is new." in cli("import", SAMPLES, "--store", path).out


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_files_are_known_by_their_content_and_not_by_their_name(path, logs, case):
    files = [file.rename(logs / f"{n}.txt") for n, file in enumerate(copy_of(case, logs))]
    assert imported(path, *files).skipped == ()
    assert found(path) == expected(case)


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing(path, logs, case):
    for file in copy_of(case, logs):
        spaced = [line.rstrip() + b"\r\n \r\n" for line in lines_of(file)]
        write_lines(file, [b"\xef\xbb\xbf", *spaced[:-1], spaced[-1].rstrip()])
    for meta in logs.rglob("*.meta.json"):
        meta.write_bytes(b"\xef\xbb\xbf" + meta.read_bytes() + b"\r\n")
    assert imported(path, logs).skipped == ()
    assert found(path) == expected(case)


def test_a_session_file_brings_its_children_with_their_times_labels_and_prices(path, logs):
    session, child = copy_of(CLAUDE, logs)
    imported(path, session)
    with retinue.read(path) as reader:
        lead, helper = reader.agents()
    assert (helper.label, helper.agent_type) == ("task a", "general-purpose")
    total = records_of(session)[-1]["totalCostUSD"]
    assert lead.usage.cost_usd + helper.usage.cost_usd == pytest.approx(total)
    answered = [each for each in records_of(child) if each["type"] == "assistant"][-1]
    ended = events(path, "run.ended")[0]
    assert datetime.fromisoformat(ended.time) == datetime.fromisoformat(answered["timestamp"])


def test_a_compressed_session_file_brings_its_children_too(path, logs):
    session, _ = copy_of(CLAUDE, logs)
    compressed = session.with_suffix(".jsonl.zst")
    compressed.write_bytes(zstandard.compress(session.read_bytes()))
    imported(path, compressed)
    assert found(path) == expected(CLAUDE)


# Files that grow


def story(store):
    """What was said and done, however it was divided into steps."""
    said = Counter(
        (event.stream, json.dumps(part))
        for event in events(store)
        if event.type in ("model.responded", "message.accepted")
        for part in event.data["parts"]
    )
    outcomes = Counter((e.stream, e.data["outcome"]) for e in events(store, "tool.finished"))
    return found(store), runs(store), said, outcomes


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_files_that_are_imported_after_every_line_end_up_as_if_imported_once(path, logs, case):
    whole = {file: lines_of(file) for file in copy_of(case, logs)}
    # A log that is there from the start, so that the folder is never without one.
    copy_of(CODEX if case == SINGLE else SINGLE, logs / "other")
    imported(once := str(logs / "once.db"), logs)
    for file in whole:
        file.unlink()
    reasons = set()
    for file, content in whole.items():
        for length in range(1, len(content) + 1):
            write_lines(file, content[:length])
            reasons |= {each.reason for each in imported(path, logs).skipped}
    assert reasons <= {"it holds no conversation of its own"}
    assert story(path) == story(once)


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_run_that_is_cut_inside_a_line_is_lost_until_the_rest_is_there(path, logs, case):
    root, *_ = copy_of(case, logs)
    whole, name = lines_of(root), next(iter(expected(case)))
    cut = max(n for n, line in enumerate(whole) if b'"role":"assistant"' in line)
    write_lines(root, [*whole[:cut], whole[cut][:40]])
    assert faults(imported(path, logs)) == [(cut + 1, 1, "its last line is cut off")]
    assert found(path)[name]["status"] == "lost"
    write_lines(root, whole)
    assert (imported(path, logs).agents, found(path)) == (0, expected(case))


def test_a_file_that_has_shrunk_is_left_alone(path, logs):
    (file,) = copy_of(SINGLE, logs)
    imported(path, logs)
    write_lines(file, lines_of(file)[:-2])
    done = imported(path, logs)
    assert (done.events, "from a longer or another file" in done.skipped[0].reason) == (0, True)


# Older layouts, made from the samples


@pytest.mark.parametrize("layout", ["bare meta", "no meta", "beside", "inline", "inline, no ids"])
def test_claude_codes_older_layouts(path, logs, layout):
    session, child = copy_of(CLAUDE, logs)
    session.write_text(session.read_text().replace('"name":"Agent"', '"name":"Task"'))
    (meta := child.with_suffix(".meta.json")).unlink()
    if layout == "bare meta":
        meta.write_text('{"agentType": "general-purpose"}')
    elif layout == "beside":
        child.rename(session.with_name(child.name))
    elif layout.startswith("inline"):
        own = [each for each in records_of(child) if "uuid" in each]
        records = [each for each in records_of(session) if "uuid" in each]
        at = next(n for n, each in enumerate(records) if "toolUseResult" in each)
        for record in [*own, records[at]["toolUseResult"]] if "no ids" in layout else ():
            del record["agentId"]
        write_records(session, [*records[:at], *own, *records[at:]])
        child.unlink()
    assert imported(path, logs).skipped == ()
    wanted = list(expected(CLAUDE).values())
    if "no ids" in layout:
        wanted[1]["external_id"] = own[0]["uuid"]
    assert list(found(path).values()) == wanted
    assert events(path, "agent.spawned")[1].data["call"] == 0


def test_a_child_whose_parents_file_is_gone_hangs_under_a_stand_in(path, logs):
    session, child = copy_of(CLAUDE, logs)
    imported(path, child)
    with retinue.read(path) as reader:
        assert [row.label for row in reader.agents()] == ["(its log is missing)", "task a"]
    imported(path, session)
    assert found(path) == expected(CLAUDE)


def test_a_warmup_agent_that_nothing_spawned_belongs_to_its_session(path, logs):
    session, child = copy_of(CLAUDE, logs)
    spoken = [each for each in records_of(child) if each["type"] in SPOKEN]
    prompt, answer = (spoken[n] | {"agentId": "warm", "uuid": f"warm{n}"} for n in (0, -1))
    prompt["message"] = {"role": "user", "content": "Warmup"}
    write_records(session.with_name("agent-warm.jsonl"), [prompt, answer])
    imported(path, logs)
    warmup = found(path)["warm"]
    assert (warmup["parent_external_id"], warmup["status"]) == (session.stem, "completed")


@pytest.mark.parametrize("case", ["codex/v1-spawn", CODEX])
def test_codexs_older_layout_with_only_running_totals(path, logs, case):
    for file in copy_of(case, logs):
        records = [each for each in records_of(file) if each["type"] != "token_usage_record"]
        for record in records:
            del record["ordinal"]
        for name in ("parent_thread_id", "session_id", "subagent_history_start_ordinal"):
            records[0]["payload"].pop(name, None)
        times = {"token_count": 2}
        write_records(
            file, [r for r in records for _ in range(times.get(r["payload"].get("type"), 1))]
        )
    assert imported(path, logs).skipped == ()
    assert found(path) == expected(case)


def test_deepseeks_older_fork_which_gives_the_length_of_its_copy(path, logs):
    _, child = copy_of(DEEPSEEK, logs)
    header, *records = records_of(child)
    mark = records.pop(first(records, type="session/end-seed"))
    del header["isSeeded"]
    write_records(child, [header | {"version": 0, "seedLength": mark["seq"]}, *records])
    assert imported(path, logs).skipped == ()
    assert found(path) == expected(DEEPSEEK)


# Copies and endings


def test_history_that_a_claude_code_fork_copied_is_counted_once(path, logs):
    (original,) = copy_of(SINGLE, logs)
    copied = [
        each | {"sessionId": "fork"} for each in records_of(original) if each["type"] in SPOKEN
    ]
    prompt, answer = (later(copied[n], 60) | {"uuid": f"new{n}"} for n in (0, -1))
    answer["message"] = answer["message"] | {"id": "new", "usage": {"output_tokens": 7}}
    write_records(original.with_name("fork.jsonl"), [*copied, prompt, answer])
    imported(path, logs)
    agents = found(path)
    assert list(agents.pop("fork")["usage"].values()) == [0, 0, 7]
    assert agents == expected(SINGLE)


@pytest.mark.parametrize(("by_system", "status"), [(False, "interrupted"), (True, "killed")])
def test_a_claude_code_child_that_is_stopped_and_resumed(path, logs, by_system, status):
    _, child = copy_of(CLAUDE, logs)
    prompt, *work, answer = (each for each in records_of(child) if each["type"] in SPOKEN)

    def told(text):
        return later(work[-1], 0) | {"uuid": text, "message": {"role": "user", "content": text}}

    stop = told("[Request interrupted by user]") | {"interruptedBySystem": by_system}
    write_records(child, [prompt, *work, stop, told("Go on."), answer])
    imported(path, logs)
    assert (runs(path), found(path)) == ([["completed"], [status, "completed"]], expected(CLAUDE))


def test_a_codex_child_whose_turn_was_aborted(path, logs):
    _, child = copy_of(CODEX, logs)
    child.write_text(child.read_text().replace('"task_complete"', '"turn_aborted"'))
    imported(path, logs)
    assert runs(path)[1] == ["interrupted"]


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ({"kind": "aborted", "reason": {"kind": "user"}}, "interrupted"),
        ({"kind": "aborted", "reason": {"kind": "disposed"}}, "killed"),
        ({"kind": "error", "error": {"message": "No."}}, "failed"),
        ({"kind": "max-tokens"}, "failed"),
    ],
)
def test_the_endings_of_a_deepseek_child(path, logs, reason, status):
    _, child = copy_of("dsh/spawn", logs)
    records = records_of(child)
    records[first(records, type="turn/end")]["data"]["reason"] = reason
    write_records(child, records)
    imported(path, logs)
    assert runs(path)[1] == [status]


# Bad input


@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_bad_lines_are_counted_and_named_and_stop_nothing(path, logs, case):
    root, *_ = copy_of(case, logs)
    whole = lines_of(root)
    bad = [b"{oops\n", b"\xff\xfe\xfd\n", b"[" * 100_000 + b"\n", b"[1]\n", b'{"type": "novel"}\n']
    write_lines(root, [*whole[:9], *bad, *whole[9:]])
    done = imported(path, logs)
    assert faults(done) == [
        (10, 3, "a line is not JSON"),
        (13, 1, "a line is not a record with a type"),
        (14, 1, "unknown record type 'novel'"),
    ]
    assert ({each.path for each in done.skipped}, found(path)) == ({str(root)}, expected(case))


def spoiled(value):
    """Copies of a JSON value, each with one thing in it replaced by a value of another kind."""
    for key in value if isinstance(value, dict) else range(len(value)):
        inner = spoiled(value[key]) if isinstance(value[key], dict | list) else ()
        for replacement in (None, "\ud800" if not isinstance(value[key], str) else -1, *inner):
            (copy := value.copy())[key] = replacement
            yield copy


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_no_field_of_a_wrong_type_stops_a_file_or_the_import(path, logs, case):
    root, _ = copy_of(case, logs)
    records = records_of(root)
    bad = [each for record in records for each in spoiled(record)]
    for number, record in enumerate(bad):
        if isinstance(record.get("uuid"), str):
            record["uuid"] = str(number)
    write_records(root, [*records, *bad])
    copy_of(SINGLE, logs)
    reasons = [each.reason for each in imported(path, logs).skipped]
    assert [reason for reason in reasons if "the rest" in reason] == []
    assert any("malformed" in reason for reason in reasons)
    assert expected(SINGLE).items() <= found(path).items()


def test_bad_files_are_named_and_stop_nothing(path, logs):
    copy_of(SINGLE, logs)
    (logs / "empty.jsonl").touch()
    (logs / "other.jsonl").write_text('{"type": "order"}\n')
    (logs / "dangling.jsonl").symlink_to(logs / "nowhere")
    (logs / "damaged.jsonl.zstd").write_bytes(zstandard.compress(b"{}")[:4] + b"\xff" * 40)
    stranger = "it is no log of Claude Code, Codex or DeepSeek Harness"
    assert {each.path: each.reason for each in imported(path, logs).skipped} == {
        f"{logs}/empty.jsonl": "it is empty",
        f"{logs}/other.jsonl": stranger,
        f"{logs}/dangling.jsonl": "cannot be read: No such file or directory",
        f"{logs}/damaged.jsonl.zstd": f"{stranger} (the compressed data is damaged from here on)",
    }
    assert found(path) == expected(SINGLE)


def test_a_line_that_is_too_long_is_passed_over(path, logs, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", lines.MIB)
    (file,) = copy_of(SINGLE, logs)
    write_lines(file, [b"x" * 3 * lines.MIB + b"\n", *lines_of(file)])
    assert faults(imported(path, logs)) == [(1, 1, "a line is longer than 1 MiB")]
    assert found(path) == expected(SINGLE)


def test_a_compressed_file_that_is_cut_inside_a_frame_is_read_up_to_there(path, logs):
    root, _ = copy_of(DEEPSEEK, logs)
    whole = root.read_bytes()
    root.write_bytes(whole[:-10])
    assert [each.reason for each in imported(path, logs).skipped] == ["its last line is cut off"]
    root.write_bytes(whole)
    assert (imported(path, logs).agents, found(path)) == (0, expected(DEEPSEEK))


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 65])
def test_a_compressed_file_that_expands_past_the_limit_is_refused_whole(path, logs, frames):
    root, child = copy_of(DEEPSEEK, logs)
    padding = (b" " * (lines.MIB - 1) + b"\n") * (65 // frames)
    child.write_bytes(child.read_bytes() + zstandard.compress(padding) * frames)
    done = imported(path, logs)
    assert faults(done) == [(None, 1, "it expands to more than its limit of 64 MiB")]
    assert (done.skipped[0].path, list(found(path))) == (str(child), [root.parent.name])


@pytest.mark.parametrize("absent", ["~/.codex/sessions", "~no-such-user/logs"])
def test_a_path_that_does_not_exist_is_named_and_does_not_stop_the_rest(path, absent):
    done = imported(path, Path(absent), SAMPLES / SINGLE)
    assert faults(done) == [(None, 1, "there is no file or folder of this name")]
    assert found(path) == expected(SINGLE)


def test_the_report_cuts_no_column_short(path, capsys):
    print_imported(imported(path, SAMPLES / CLAUDE), path)
    heading, _, child, *_ = capsys.readouterr().out.splitlines()
    assert heading.split() == ["agent", "id", "last", "result", "tokens", "cost"]
    assert "task a" in child and "completed" in child


@pytest.mark.slow
def test_a_folder_with_no_logs_says_so_and_makes_no_store(cli, logs):
    (logs / "empty.jsonl").touch()
    said = cli("import", logs, status=2).err
    assert "found no logs" in said and "empty.jsonl: it is empty" in said
    assert "no file or folder" in cli("import", logs / "absent", "--store", "a.db", status=2).err
    assert list(cli.folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.contract("DATA-6")
def test_a_logs_text_is_redacted_and_stays_text_in_the_terminal(cli, path, logs):
    (file,) = copy_of(SINGLE, logs)
    cli.env["ANTHROPIC_API_KEY"] = secret = "dummy-0123456789abcdef"
    records = records_of(file)
    records[first(records, type="user")]["message"]["content"] = f"[red]\x1b[2J {secret}"
    write_records(file, [*records, {"type": "\x1b[2J"}])
    (logs / "\x1b[2J[bold].jsonl").touch()
    ran = cli("import", logs, "--store", path)
    assert "[red]" in ran.out and "[bold].jsonl" in ran.err
    assert "\x1b" not in ran.out + ran.err
    assert secret not in repr(events(path))


@pytest.mark.slow
def test_the_benchmarks_logs_import_to_about_as_many_events_as_asked_for(path, logs):
    runpy.run_path(PROJECT / "benchmarks/logs.py")["write_logs"](logs, 4_000)
    done = imported(path, logs)
    assert (done.events, done.skipped) == (pytest.approx(4_000, rel=0.05), ())
    assert {agent["status"] for agent in found(path).values()} == {"completed", "failed"}


def test_a_call_whose_arguments_are_nested_too_deeply_does_not_stop_the_import(path, logs):
    file, *_ = copy_of(DEEPSEEK, logs)
    records = records_of(file)
    records[first(records, type="tool/call")]["data"]["arguments"] = "[" * 5000
    write_records(file, records)
    assert imported(path, logs).agents == len(expected(DEEPSEEK))


@pytest.mark.contract("FLT-4")
def test_children_whose_lines_are_interleaved_are_read_in_linear_time(logs):
    def write(children):
        common = {"type": "user", "sessionId": "s", "timestamp": "2026-01-01T00:00:00Z"}
        records = [
            common
            | {"isSidechain": True, "agentId": f"a{child}", "uuid": f"{child} {text}"}
            | {"message": {"content": text}}
            for text in ("First.", "Second.")
            for child in range(children)
        ]
        write_records(file := logs / f"{children}.jsonl", records)
        return file

    def prompts(file):
        (search := LogSearch([file])).look_into(file)
        found = search.logs({})
        return [[item.text for item in log.items() if hasattr(item, "text")] for log in found]

    assert prompts(write(50)) == [["First.", "Second."]] * 50
    assert not grows_too_fast(prompts, write, 50)


def test_the_first_time_since_a_start_includes_the_start_itself():
    assert [first_since([1, 3], start) for start in (0, 1, 2, 4)] == [1, 1, 3, None]
