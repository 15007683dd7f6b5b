"""Tests the audits of a store, such as `verify`, `replay` and `explain`."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import datetime
from functools import partial
from random import Random

import pytest

import retinue
from retinue.adapters.store import verifying
from retinue.projections.audit import stream_check
from retinue.projections.audit.verify import verify
from retinue.projections.conversation import framing
from retinue.scenarios import format
from retinue.testing import ModelFailure, Reply, call
from support.script import Gate, Script, background, eventually, foreground, play, reaches
from support.stores import agents, edit, events, on_postgres, rebuild_store, rehash, sql, unguard

WHERE = "WHERE originator_id = ? AND originator_version = ?"


@retinue.tool(effect="read")
async def look() -> str:
    return "three loaves"


async def fill(store):
    model = Script(
        lead=[[foreground("counter"), background("scout")], "Three."],
        counter=[call("look"), "I saw three."],
        scout=[call("report", message="Looking."), "Nothing."],
    )
    async with retinue.open(store, model=model, tools=[look]) as engine:
        await (await engine.root("lead")).run("How many?")
    return store


@pytest.fixture
async def filled(store):
    return await fill(store)


def verified(store, expect=None):
    with retinue.read(store) as reader:
        return reader.verify(expect)


def replayed(store):
    with retinue.read(store) as reader:
        return reader.replay()


def places(verification):
    return {(problem.stream, problem.version) for problem in verification.problems}


def position_column(store):
    return "notification_id" if on_postgres(store) else "rowid"


@pytest.mark.contract("AUD-1")
@pytest.mark.parametrize(
    "tampering", ["edited body", "removed event", "reordering", "removed stream", "cut tail"]
)
def test_verify_names_the_first_bad_event(filled, tampering):
    assert verified(filled).ok
    child, last = agents(filled)["counter"].id, events(filled)[-1]
    unguard(filled)
    bad = child, 9
    if tampering == "edited body":
        edit(filled, *bad, b"three loaves", b"seven loaves")
    elif tampering == "removed event":
        sql(filled, f"DELETE FROM {{log}} {WHERE}", *bad)
    elif tampering == "reordering":
        one, other = (event.position for event in events(filled, agent=child)[8:10])
        column = position_column(filled)
        for old, new in ((one, 10**6), (other, one), (10**6, other)):
            sql(filled, f"UPDATE {{log}} SET {column} = ? WHERE {column} = ?", new, old)
    elif tampering == "removed stream":
        sql(filled, "DELETE FROM {log} WHERE originator_id = ?", child)
        bad = child, 1
    else:
        first = next(event for event in events(filled) if event.commit == last.commit)
        sql(filled, f"DELETE FROM {{log}} WHERE {position_column(filled)} >= ?", first.position)
        bad = first.stream, first.version
    found = verified(filled)
    assert not found.ok and bad in places(found)


@pytest.mark.contract("AUD-1")
async def test_verify_finds_an_illegal_transition_a_broken_link_and_a_stale_projection(tmp_path):
    illegal, unlinked, stale = [await fill(str(tmp_path / f"{n}.db")) for n in range(3)]
    edit(illegal, child := agents(illegal)["counter"].id, 9, b'"call":0', b'"call":5')
    rehash(illegal, child)
    assert "illegal" in verified(illegal).problems[0].reason

    [report] = events(unlinked, "report.sent")
    edit(unlinked, report.stream, report.version, b"-m", b"-m9")
    rehash(unlinked, report.stream)
    assert (report.stream, report.version) in places(verified(unlinked))

    sql(
        stale,
        "UPDATE retinue_agents SET state = CAST(replace(state, 'completed', 'failed') AS BLOB)",
    )
    assert {"retinue rebuild" in problem.reason for problem in verified(stale).problems} == {True}
    rebuild_store(stale)
    assert verified(stale).ok


@pytest.mark.contract("FMT-4")
async def test_verify_finds_a_call_that_started_after_its_denial(path):
    model, policy = (
        Script(lead=[call("Read", file_path="a"), "Over."]),
        retinue.Policy(deny=["Read(b)"]),
    )
    async with retinue.open(path, model=model, tools=["Read"], policy=policy) as engine:
        await (await engine.root("lead")).run("Go.")
    [judged] = events(path, "tool.judged")
    edit(path, judged.stream, judged.version, b'"verdict":"allow"', b'"verdict":"deny"')
    rehash(path, judged.stream)
    [problem] = verified(path).problems
    assert (problem.version, "while the call is denied" in problem.reason) == (
        judged.version + 1,
        True,
    )


@pytest.mark.contract("FMT-1", "AUD-5")
@pytest.mark.parametrize(
    ("rules", "old", "new", "reason"),
    [
        (b"-r1-", b"says so", b"said so", None),
        (b"-r2-", b"says so", b"said so", 'diagnostic is "the scenario said so" in the log'),
        (b"-r1-", b'"hook_denied"', b'"refusal"', 'but today\'s engine makes it "hook_denied"'),
        (b"-r9-", b"says so", b"says so", "version 9 of the rules decided this"),
    ],
)
async def test_replay_lets_only_the_prose_of_older_rules_differ(path, rules, old, new, reason):
    [file] = [each for each in format.library() if each.stem == "hooks"]
    await play(format.load(file), path)
    [halted] = events(path, "run.halted")
    edit(path, halted.stream, halted.version, old, new)
    for event in events(path):
        if event.commit == halted.commit:
            edit(path, event.stream, event.version, b"-r2-", rules)
    rehash(path, halted.stream)
    with retinue.read(path) as reader:
        found = reader.at(halted.position + 1).replay()
    assert (found.ok, found.reworded) == (reason is None, reason is None)
    assert found.ok or reason in found.divergence.reason


@pytest.mark.contract("AUD-1")
async def test_verify_passes_beside_a_writer_with_few_agents_in_memory(store, monkeypatch):
    monkeypatch.setattr(stream_check, "AGENTS_IN_MEMORY", 3)
    async with retinue.open(store, model=Script()) as engine:
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.delegate("Go.") for _ in range(260)))
        checking = asyncio.create_task(asyncio.to_thread(verified, store))
        while not checking.done():
            await lead.delegate("Go.")
    assert checking.result().problems == ()
    sql(
        store,
        "UPDATE retinue_snapshots SET state = ?",
        sql(store, "SELECT state FROM retinue_snapshots")[0][0].replace(b'"parked"', b'"awake"'),
    )
    assert "snapshot" in verified(store).problems[0].reason


async def test_whatever_is_damaged_gives_findings_and_no_traceback(path):
    await fill(path)
    unguard(path)
    random, rows = Random(0), sql(path, "SELECT rowid, state FROM {log}")
    for rowid, state in random.sample(rows, 25):
        at = random.randrange(len(state))
        for broken in (state[:at] + bytes([state[at] ^ 1]) + state[at + 1 :], state[:at], 7):
            sql(path, "UPDATE {log} SET state = ? WHERE rowid = ?", broken, rowid)
            assert not verified(path).ok and not replayed(path).ok
        sql(path, "UPDATE {log} SET state = ? WHERE rowid = ?", state, rowid)
    sql(path, "DROP TABLE retinue_agents")
    assert "retinue rebuild" in verified(path).problems[0].reason


@pytest.mark.contract("AUD-2")
@pytest.mark.parametrize("forgery", ["removed tree", "cut tail", "re-hashed history"])
async def test_a_digest_kept_elsewhere_catches_what_leaves_no_other_trace(filled, forgery):
    async with retinue.open(filled) as engine:
        last_tree = await engine.root("last")
    digest = verified(filled).digest
    async with retinue.open(filled) as engine:
        await engine.root("later")
    assert verified(filled, digest).ok
    unguard(filled)
    if forgery == "removed tree":
        sql(filled, "DELETE FROM {log} WHERE originator_id = ?", last_tree.id)
    elif forgery == "cut tail":
        sql(
            filled,
            f"DELETE FROM {{log}} WHERE {position_column(filled)} >= ?",
            events(filled, agent="last")[0].position,
        )
    else:
        edit(filled, child := agents(filled)["counter"].id, 9, b"three", b"seven")
        rehash(filled, child)
    rebuild_store(filled)
    assert (verified(filled).ok, verified(filled, digest).ok) == (True, False)
    with pytest.raises(retinue.InvalidInput):
        verified(filled, "nonsense")


@pytest.mark.contract("AUD-3")
async def test_the_past_is_what_was_there_then_and_never_half_a_commit(store):
    gate = Gate()
    async with retinue.open(
        store, model=Script(lead=[foreground("child"), "Over."], child=[gate])
    ) as engine:
        lead = await engine.root("lead")
        message = await lead.submit("Go.")
        await gate.reached.wait()
        with retinue.read(store) as reader:
            then = reader.agents(), reader.transcript("lead"), list(reader.events())
        gate.open()
        await lead.result(message)
    last = then[2][-1]
    with retinue.read(store) as reader:
        for moment in (
            last.position,
            last.position + 1,
            last.time,
            datetime.fromisoformat(last.time),
        ):
            with reader.at(moment) as past:
                assert (past.agents(), past.transcript("lead"), list(past.events())) == then
        assert [row.label for row in reader.at(last.position - 1).agents()] == ["lead"]
        assert reader.at(0).agents() == reader.at("2001-01-01").agents() == []
        with pytest.raises(retinue.InvalidInput):
            reader.at("yesterday")


@pytest.mark.contract("AUD-4")
async def test_each_request_is_rebuilt_under_the_preset_of_its_time(path, monkeypatch):
    def flaky(request):
        return Reply(failure=ModelFailure("passing", "busy")) if request.attempt == 1 else "Forked."

    model = Script(
        lead=["One.", background("fork", "The task.", "subagent_fork"), "Two."], fork=[flaky]
    )
    for instructions in ("Old.", "New."):
        async with retinue.open(path, model=model) as engine:
            await (await engine.root("lead", instructions=instructions)).run("Go.")
    with retinue.read(path) as reader:
        for real in (request for requests in model.requests.values() for request in requests):
            sent = reader.request(real.agent_id, real.step, real.attempt)
            assert (sent.ok, sent.instructions, sent.messages) == (
                True,
                real.instructions,
                real.messages,
            )
            assert [tool["name"] for tool in sent.tools] == [tool.name for tool in real.tools]
        assert reader.request("fork").messages[-1].text == "The task."
        with pytest.raises(retinue.NotFound, match="0 to 0"):
            reader.request("fork", 5)
        monkeypatch.setattr(framing, "escape", lambda text, **options: text.upper())
        assert not reader.request("lead").ok


@pytest.mark.contract("AUD-5")
@pytest.mark.parametrize("file", format.library(), ids=lambda file: file.stem)
@pytest.mark.slow
async def test_every_shipped_scenario_replays_alike_until_a_result_is_changed(path, file):
    assert (await play(format.load(file), path)).ok
    found = replayed(path)
    assert (found.divergence, found.events) == (None, len(events(path)))
    end = events(path, "run.ended")[0]
    edit(path, end.stream, end.version, b'"cache_read_tokens":0', b'"cache_read_tokens":1')
    rehash(path, end.stream)
    assert replayed(path).divergence.position == end.position


@pytest.mark.contract("AUD-5")
async def test_a_programs_commands_and_two_restarts_replay_with_no_effect(store):
    gate = Gate()
    model = Script(
        bad=[Reply(finish="refusal")], slow=[gate], typed=[call("structured_output", value=1)]
    )
    async with retinue.open(store, model=model, tools=[look]) as engine:
        lead = await engine.root("lead", budget=retinue.Budget(max_seconds=600))
        for _ in range(2):
            await lead.delegate(
                "Go.",
                label="bad",
                key="k",
                retry_failed=True,
                persona="P.",
                tools=["look"],
                max_depth=1,
            )
        await lead.delegate(
            "Go.",
            label="typed",
            output_type=int,
            provider="fork",
            budget=retinue.Budget(max_seconds=60),
        )
        slow, other = await asyncio.gather(
            lead.spawn("Go.", label="slow"), lead.spawn("Go.", label="slow")
        )
        await lead.set_budget(max_agents=9)
        await lead.interrupt(other.id)
    async with retinue.open(store) as engine:
        lead = await engine.root("lead", instructions="Changed.")
        await lead.send_message(other.id, "Queued.", key="q")
        await lead.stop(slow.id)
    gate.open()
    async with retinue.open(store, model=model, tools=[look]) as engine:
        await engine.recover()
    before, calls = events(store), sum(map(len, model.requests.values()))
    assert (replayed(store).divergence, replayed(store).events) == (None, len(before))
    assert (events(store), sum(map(len, model.requests.values()))) == (before, calls)


@pytest.mark.contract("AUD-5")
@pytest.mark.parametrize("rehashed", [False, True])
def test_a_changed_tool_result_diverges_at_the_request_that_carried_it(filled, rehashed):
    child = agents(filled)["counter"].id
    edit(filled, child, 9, b"three loaves", b"seven loaves")
    if rehashed:
        rehash(filled, child)
    found = replayed(filled)
    assert (found.divergence.stream, found.divergence.version, found.divergence.type) == (
        child,
        10,
        "model.requested",
    )
    assert (found.altered and found.altered.version) == (None if rehashed else 9)


@pytest.mark.contract("AUD-6")
async def test_explain_gives_the_lineage_each_tools_rule_and_the_decision_on_a_call(path):
    model = Script(
        child=[foreground("leaf"), "Up."],
        leaf=[[call("look"), call("list_agents"), foreground("deeper")], "Up."],
    )
    async with retinue.open(path, model=model, tools=[look]) as engine:
        lead = await engine.root("lead", max_depth=2)
        await lead.delegate("Go.", label="child", tools=["subagent", "list_agents"])
    with retinue.read(path) as reader:
        rules = {each.name: (each.kept, each.rule) for each in reader.explain("child").capabilities}
        assert rules["look"] == (False, "the request does not list look")
        assert (rules["subagent"], rules["report"][0]) == ((True, "the request lists it"), False)
        assert {name for name, (kept, _) in rules.items() if kept} == {
            tool.name for tool in model.requests["child"][0].tools
        }
        lineage = [(each.label, each.started_by) for each in reader.explain("leaf").lineage]
        assert lineage == [("lead", "program"), ("child", "program"), ("leaf", "model")]
        hidden, listed, deep = (reader.explain("leaf", number).call for number in range(3))
        assert [each.allowed for each in (hidden, listed, deep)] == [False, True, False]
        assert "no tool 'look'" in hidden.rule and "max_depth is 2" in deep.rule
        with pytest.raises(retinue.NotFound):
            reader.explain("leaf", 3)


@pytest.mark.contract("AUD-7")
async def test_cite_counts_only_results_that_the_parent_received(path):
    busy, late, never = Gate(), Gate(), Gate()
    model = Script(
        lead=[
            [foreground("failing"), background("twice"), background("late"), background("never")],
            "Heard.",
        ],
        failing=[Reply(finish="refusal")],
        twice=[call("report", message="Halfway."), "First.", "Second."],
        late=[late],
        never=[never],
    )
    async with retinue.open(path, model=model) as engine:
        lead = await engine.root("lead")
        await lead.submit("Go.")
        twice = await reaches(lead, "twice", "completed")
        await lead.result(await lead.send_message(twice.id, "Again."))
        await eventually(
            lambda: "Second." in model.heard("lead") and agents(path)["lead"].activity == "waiting"
        )
        model.steps["lead"] = [busy]
        await lead.send_message(twice.id, "Wake the lead.")
        await busy.reached.wait()
        late.open()
        await reaches(lead, "late", "completed")
        with retinue.read(path) as reader:
            cited = reader.cite("lead")
    assert [
        (each.label, each.status or each.kind, each.evidence, each.stale) for each in cited
    ] == [
        ("failing", "failed", True, False),
        ("twice", "report", False, False),
        ("twice", "completed", True, True),
        ("twice", "completed", True, True),
        ("twice", "completed", True, False),
        ("late", "completed", False, False),
        ("never", "progress", False, False),
    ]
    [end] = events(path, "run.ended", "failing")
    assert (cited[0].run_id, cited[0].position, cited[0].hash) == (
        end.data["run"],
        end.position,
        end.hash,
    )
    assert (cited[0].usage.total_tokens > 0, cited[0].authority.started_by) == (True, "model")


@pytest.mark.slow
async def test_the_audit_commands_print_and_exit_by_what_they_find(cli, path):
    cli.env["RETINUE_STORE"] = await fill(path)
    found = cli("audit", "verify", "--json").json
    assert found == {
        "ok": True,
        "events": len(events(path)),
        "digest": found["digest"],
        "problems": [],
        "erased": [],
        "signed_by": None,
        "checkpoint": None,
        "whole": True,
    }
    assert "no divergence" in cli("audit", "replay", "scout").out
    assert "three loaves" in cli("audit", "request", "counter", "--step", "1").out
    assert "allowed" in cli("audit", "explain", "counter", "--call", "0").out
    assert "a report is not a result" in cli("audit", "cite", "lead").out
    assert [row["label"] for row in cli("agents", "--at", "4", "--json").json] == ["lead"]
    assert cli("events", "--at", "4").out.count("\n") == 4
    assert "neither a position" in cli("show", "lead", "--at", "soon", status=2).err

    edit(path, child := agents(path)["counter"].id, 9, b"three", b"seven")
    [problem] = cli("audit", "verify", "--json", status=1).json["problems"]
    assert (problem["stream"], problem["version"]) == (child, 9)
    assert "was altered" in cli("audit", "replay", status=1).out
    assert "damage" in cli("audit", "cite", "lead").out


@pytest.mark.contract("AUD-1")
@pytest.mark.parametrize(
    "statement",
    [
        *(
            f"UPDATE retinue_agents SET {column} = '0' WHERE parent != ''"
            for column in ("parent", "path", "name", "owner")
        ),
        "INSERT INTO retinue_bookmarks SELECT stream, 'key:forged', version FROM"
        " retinue_bookmarks LIMIT 1",
        "UPDATE retinue_bookmarks SET version = 'text'",
        "UPDATE {log} SET state = CAST(x'ff' AS TEXT) WHERE rowid = 9",
        'UPDATE {log} SET state = replace(state, \'"time":\', \'"time":5,"t":\') WHERE rowid = 1',
    ],
    ids=range(8),
)
async def test_verify_finds_a_tampered_index_or_envelope(path, statement):
    unguard(await fill(path))
    sql(path, statement)
    found = verified(path)
    assert (found.ok, found.events) == (False, len(events(path)))
    assert replayed(path).ok == ("{log}" not in statement)


@pytest.mark.contract("AUD-1")
@pytest.mark.parametrize("tampering", ["swapped", "moved to the end"])
async def test_verify_finds_that_the_commits_of_two_engines_changed_places(path, tampering):
    roots = []
    for name in ("first", "second"):
        async with retinue.open(path) as engine:
            roots.append(await engine.root(name))
    unguard(path)
    sql(path, "UPDATE {log} SET rowid = rowid + 8 WHERE originator_id = ?", roots[0].id)
    if tampering == "swapped":
        sql(path, "UPDATE {log} SET rowid = rowid - 4")
    assert {each.reason for each in verified(path).problems} == {
        "this event's commit is out of order"
    }


@pytest.mark.slow
@pytest.mark.contract("AUD-1")
async def test_two_processes_find_what_one_finds(filled, monkeypatch):
    def in_both_ways():
        """Returns the result, and whether the second process left a whole check to be made."""
        alone, halves = verified(filled), []
        with monkeypatch.context() as patch:
            patch.setattr(verifying, "FEWEST_EVENTS_SHARED", 1)
            patch.setattr(verifying, "usable_cores", lambda: 2)
            patch.setattr(verifying, "verify", partial(noting_halves, halves))
            assert verified(filled) == alone
        return alone.ok, halves

    def noting_halves(halves, *arguments, only_streams):
        halves.append("streams" if only_streams else "both")
        return verify(*arguments, only_streams=only_streams)

    async with retinue.open(filled) as engine:
        await engine.erase(await engine.root("erased"))
    assert in_both_ways() == (True, ["streams"])
    sql(filled, "UPDATE retinue_agents SET continuable = 1")
    assert in_both_ways() == (False, ["streams", "both"])
    rebuild_store(filled)
    edit(filled, agents(filled)["counter"].id, 9, b"three loaves", b"seven loaves")
    assert in_both_ways() == (False, ["streams", "both"])


@pytest.mark.contract("AUD-1")
async def test_verify_finds_commits_that_changed_places_or_precede_the_log(path):
    async with retinue.open(path) as engine:
        first, second = await engine.root("first"), await engine.root("second")
    unguard(path)
    sql(path, "UPDATE {log} SET rowid = rowid + 100 WHERE originator_id = ?", first.id)
    assert [(each.stream, each.reason) for each in verified(path).problems] == [
        (first.id, "this event's commit is out of order")
    ]
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        hide = "UPDATE stored_events SET rowid = rowid - 50 WHERE originator_id = ?"
        with pytest.raises(sqlite3.IntegrityError):
            connection.execute(hide, [second.id])
        connection.execute("PRAGMA ignore_check_constraints = ON")
        connection.execute(hide, [second.id])
    assert "impossible position" in verified(path).problems[0].reason


async def test_the_audit_does_not_trust_an_edited_preset(path):
    edit(await fill(path), agents(path)["lead"].id, 4, b'"look"', b'"wave"')
    with retinue.read(path) as reader, pytest.raises(retinue.Damaged):
        reader.request("counter")
