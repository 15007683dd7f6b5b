"""Tests what `show`, `agents`, the audits, `diff` and a branch's summary say about waits."""

import asyncio
from contextlib import closing
from functools import partial

import pytest

import retinue
from retinue.adapters.store.opening import open_store
from retinue.domain.values.authority import Layer
from retinue.engine.commit.environment import LiveEnvironment
from retinue.projections.audit.diff import diff_trees
from retinue.projections.directory.fold import Directory
from retinue.testing import call
from support.branches import assert_sound
from support.script import Gate, Script, eventually
from support.stores import agents, edit, events, rehash
from support.waited import HOSTILE, approved_with, ordered, pay, paying, resting
from support.waiting import Shop, order, ordering, quick_rest, waiting_tool, working  # noqa: F401

pytestmark = [pytest.mark.contract("WAIT-1"), pytest.mark.usefixtures("quick_rest")]


def in_order(text, *pieces):
    for piece in pieces:
        assert piece in text
        text = text.partition(piece)[2]


def diff(before, after):
    with closing(open_store(before, "read")) as old, closing(open_store(after, "read")) as new:
        old_id, new_id = (agents(each)["lead"].id for each in (before, after))
        with old.reading(), new.reading():
            return diff_trees(old, Directory(old).get(old_id), new, Directory(new).get(new_id))


def branch(source, into, **options):
    given = {"model": ordering(), "tools": [order], "deps": Shop(seconds=0), "effects": "run"}
    return retinue.branch(source, "lead", into=into, **given | options)


@pytest.mark.contract("WAIT-3")
async def test_a_transcript_and_an_explanation_have_each_wait_with_its_outcome(store):
    with retinue.read(await ordered(store)) as reader:
        waits, explained = reader.transcript("lead").waits, reader.explain("lead", 0).call
    assert [(w.call, w.kind, w.text, w.outcome, w.value, w.by) for w in waits] == [
        (0, "question", "How much flour?", "answered", 40, "buyer"),
        (0, "step", "pay", "returned", 1, None),
        (0, "sleep", "", "elapsed", None, None),
        (0, "signal", "delivered", "signalled", {"kilograms": 40}, "driver"),
        (0, "child", "checker", "returned", None, None),
    ]
    assert waits[-1].child == agents(store)["checker"].id
    assert (explained.waits, explained.allowed, explained.outcome) == (waits, True, "ok")


@pytest.mark.slow
async def test_show_puts_the_waits_between_the_call_and_its_result(path, cli):
    cli.env["RETINUE_STORE"] = await ordered(path)
    waits = ('asked "How much flour?"', "answered by buyer", ": 40", 'began the step "pay"', "woke")
    waits += ("signalled by driver", '{"kilograms": 40}', 'started the child "checker"')
    in_order(cli("show", "lead").out, "→ order", "during call 0", *waits, "← order")
    in_order(cli("audit", "explain", "lead", "--call", 0).out, "allowed", *waits, "outcome: ok")
    assert cli("show", "lead", "--json").json["waits"][0]["value"] == 40
    asked_at = events(path, "wait.opened")[0].position
    assert "still open" in cli("show", "lead", "--at", asked_at).out


@pytest.mark.slow
@pytest.mark.contract("WAIT-4", "WAIT-5")
async def test_a_resting_tree_shows_what_it_waits_for_and_outside_text_stays_text(path, cli):
    async with resting(path) as engine:
        [question] = await engine.questions()
    cli.env["RETINUE_STORE"] = path
    listed, asker, lead = cli("agents").out, cli("show", "asker").out, cli("show", "lead").out
    in_order(listed, "waiting", "awaiting-answer", "sleeping", "for an answer to", "for the time")
    assert f"`retinue answer {question.id} VALUE`" in asker
    in_order(lead, "still open", "signals that no wait has taken", '"early" from driver')
    for text in (listed, asker, lead):
        assert "stranded" not in text and "\x1b" not in text and "\n  answered" not in text
    assert cli("show", "lead", "--json").json["kept_signals"][0]["value"] == HOSTILE


@pytest.mark.contract("WAIT-6")
async def test_a_tools_child_is_started_by_the_tool_and_its_result_is_evidence(path):
    with retinue.read(await ordered(path)) as reader:
        assert [a.started_by for a in reader.explain("checker").lineage] == ["program", "tool"]
        [cited] = reader.cite("lead")
        [changed] = reader.changes("lead").other_calls
    assert (cited.evidence, cited.authority.started_by, changed.tool) == (True, "tool", "order")


@pytest.mark.contract("WAIT-6")
async def test_a_child_that_outlasts_its_call_is_no_evidence(path):
    gate = Gate("Too late.")

    @waiting_tool
    async def work(ctx: retinue.Context):
        child = asyncio.create_task(ctx.delegate("Go.", label="slow"))
        await gate.reached.wait()
        child.cancel()

    async with working(path, work, Script(lead=[call("work"), "Over."], slow=[gate])) as job:
        await job.tool_result()
        await eventually(lambda: agents(path)["slow"].status)
    with retinue.read(path) as reader:
        [cited] = reader.cite("lead")
    assert not cited.evidence and "call that started it had already ended" in cited.note


async def test_a_call_that_is_denied_when_it_wakes_is_explained_as_such(path):
    @waiting_tool
    async def work(ctx: retinue.Context):
        return await ctx.ask("Which?")

    async with working(path, work) as job:
        await job.rested()
        [question] = await job.engine.questions()
        layer = Layer(source="the managed policy", deny=("work",))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(LiveEnvironment, "managed", lambda self: (layer,))
            await job.engine.answer(question.id, "This.")
            await job.tool_result()
    with retinue.read(path) as reader:
        explained = reader.explain("lead", 0).call
    assert explained.allowed and explained.rule.startswith("at first, but not when it woke")


@pytest.mark.slow
@pytest.mark.contract("WAIT-7")
async def test_both_versions_of_changed_arguments_are_shown(path, cli):
    cli.env["RETINUE_STORE"] = await approved_with(path, paying(), {"cents": 100}, tools=[pay])
    both = ("boss changed the arguments", 'from {"cents": 900}', 'to   {"cents": 100}')
    in_order(cli("show", "lead").out, '→ pay {"cents": 900}', *both, "Paid 100.")
    in_order(cli("audit", "explain", "lead", "--call", 0).out, 'pay {"cents": 100}', *both)
    [changed] = cli("audit", "changes", "lead", "--json").json["other_calls"]
    assert changed["arguments"] == {"cents": 100}

    await retinue.branch(path, "lead", into=f"{path}2", model=paying(), tools=[pay])
    with retinue.read(f"{path}2") as reader:
        [change] = reader.transcript("lead").changed_arguments
    assert (change.by, change.before, change.after) == (None, {"cents": 900}, {"cents": 100})


@pytest.mark.contract("WAIT-7")
async def test_another_policy_judges_the_arguments_that_ran(path, tmp_path):
    (workspace := tmp_path / "shop").mkdir()
    model = Script(lead=[call("Write", file_path="prices.txt", content="9"), "Written."])
    await approved_with(
        path, model, {"file_path": "draft.txt"}, tools=["Write"], workspace=workspace
    )
    with retinue.read(path) as reader:
        refused = {
            name: reader.replay(policy=retinue.Policy(deny=[f"Write({name})"])).refused
            for name in ("prices.txt", "draft.txt")
        }
    assert refused["prices.txt"] == ()
    assert [each.arguments["file_path"] for each in refused["draft.txt"]] == ["draft.txt"]


async def test_diff_finds_another_answer_even_if_the_results_are_equal(path):
    first, same = await ordered(path), await ordered(f"{path}2")
    assert diff(first, same).same
    found = diff(first, await ordered(f"{path}3", 41)).agents[0].first_difference
    assert (found.what, found.tool) == ("wait", "order")
    assert (found.before[-2:], found.after[-2:]) == ("40", "41")


async def test_a_branch_that_reuses_a_procedure_is_the_same_as_its_source(path):
    await branch(await ordered(path), into := f"{path}2")
    assert diff(path, into).same and diff(into, path).same


async def test_a_branch_lists_the_wait_that_it_stopped_at_and_counts_its_call_once(path):
    again = partial(branch, await ordered(path), into := f"{path}2", inputs=False)
    [question] = (await again()).waits
    assert (question.label, question.kind, question.text) == ("lead", "question", "How much flour?")
    async with retinue.open(into) as engine:
        await engine.answer(question.id, 7)
    [signal] = (await again()).waits
    assert (signal.kind, signal.text) == ("signal", "delivered")
    async with retinue.open(into) as engine:
        await (await engine.find("lead")).signal("delivered", {"kilograms": 7})
    done = await again()
    assert (done.waits, done.result.status, done.made.tool_calls) == ((), "completed", 1)
    assert len(events(into, "tool.started")) == 3


async def test_a_branch_lists_a_reused_step_among_the_writes_that_did_not_run(path):
    change = retinue.Change(agent="checker", instructions="Look twice.")
    at = events(await ordered(path), "model.requested")[0].position
    done = await branch(path, f"{path}2", at=at, change=change)
    assert [each.tool for each in done.unapplied] == ["the step pay of order"]
    with retinue.read(f"{path}2") as reader:
        assert [w.from_source for w in reader.transcript("lead").waits] == [*["reused"] * 4, None]


@pytest.mark.slow
async def test_the_branch_command_says_how_to_go_on(path, cli):
    await ordered(path)
    command = ("branch", "lead", "--store", path, "--into", "b.db", "--effects", "run")
    command += ("--app", "support.waited:APP", "--no-inputs")
    stopped = cli(*command, status=1).err
    question = events(into := str(cli.folder / "b.db"), "wait.opened")[0].data["id"]
    in_order(stopped, "has stopped", '"How much flour?"', f"`retinue answer {question} VALUE`")
    cli("answer", question, 7, "--store", into)
    root = agents(into)["lead"].id
    assert f"`retinue signal {root} delivered [VALUE]`" in cli(*command, status=1).err
    cli("signal", root, "delivered", '{"kilograms": 7}', "--store", into)
    assert "Ordered." in cli(*command).out


@pytest.mark.contract("WAIT-4")
async def test_verify_matches_each_wait_for_a_signal_with_the_roots_record(path):
    assert_sound(await ordered(path))
    for event in (*events(path, "signal.awaited"), *events(path, "signal.settled")):
        edit(path, event.stream, event.version, event.data["wait"].encode(), b"0-w1")
    rehash(path, event.stream)
    with retinue.read(path) as reader:
        [problem] = reader.verify().problems
    assert "opens a wait for a signal, but the root has no record" in problem.reason


async def test_an_erased_tree_with_waits_verifies_and_keeps_no_answer(path):
    async with retinue.open(await ordered(path)) as engine:
        await engine.erase("lead")
    with retinue.read(path) as reader:
        found = reader.verify()
    assert found.ok and len(found.erased) == 1 and "flour" not in str(events(path))
