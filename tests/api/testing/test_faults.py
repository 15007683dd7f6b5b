"""Tests crashes inside tools, faults, deploys and shrinking, through `simulate`."""

import asyncio
import json
import re
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import retinue
from retinue.scenarios.simulator import inside_tools
from retinue.testing import ScriptedModel, call, crash_point, simulate

pytestmark = pytest.mark.slow
INSIDE = "inside a tool"


async def ask(engine):
    return await (await engine.root("lead")).run("Go.", key="once")


def one_call(request):
    return request.messages[-1].text if request.step else call("act")


def simulate_tool(function, **options):
    tool = retinue.tool(name="act", idempotent=True)(function)
    return simulate(ask, model=ScriptedModel(one_call), tools=[tool], **options)


def states_left_by(function, done):
    """The contents of the list `done` at each crash inside the tool."""
    states = []
    report = simulate_tool(
        function, setup=done.clear, after_crash=lambda: states.append("".join(done))
    )
    report.raise_for_violations()
    return set(states), report.by_kind[INSIDE]


async def at_once():
    pass


def a_future():
    asyncio.get_running_loop().call_later(1, (future := asyncio.Future()).set_result, None)
    return future


@pytest.mark.contract("TST-1")
@pytest.mark.parametrize(
    "awaited",
    [at_once, a_future, lambda: asyncio.sleep(0), lambda: asyncio.gather(asyncio.sleep(1))],
    ids=["no suspension", "future", "sleep", "gather"],
)
def test_a_tool_is_crashed_before_and_after_each_await(awaited):
    done = []

    async def act():
        done.append("a")
        await awaited()
        done.append("b")
        await awaited()
        done.append("c")

    assert states_left_by(act, done) == ({"", "a", "ab", "abc"}, 4)


@pytest.mark.contract("TST-1")
def test_the_helpers_and_tasks_of_a_tool_are_crashed_too():
    done = []

    async def helper(first, second):
        done.append(first)
        await at_once()
        done.append(second)

    async def act():
        await helper("a", "b")
        await asyncio.create_task(helper("c", "d"))

    assert states_left_by(act, done)[0] == {"", "a", "ab", "abc", "abcd"}


@pytest.mark.contract("TST-1")
@pytest.mark.parametrize("is_async", [False, True])
def test_no_handler_of_a_crashed_tool_runs_before_the_check(is_async):
    done = []

    def body():
        try:
            done.append("a")
            crash_point()
            done.append("b")
        except BaseException:
            done.append("!")
        finally:
            done.append(".")

    async def act():
        body()

    seen = set()
    options = {"setup": done.clear, "check": lambda: seen.add("".join(done))}
    simulate_tool(act if is_async else body, **options).raise_for_violations()
    assert seen == {"ab.", "aab.", "ab.ab."}
    assert (crash_point(), sys.getprofile()) == (None, None)


@pytest.mark.contract("TST-1")
def test_the_timeline_names_the_file_and_line_and_its_command_repeats_the_run():
    done = []

    async def act():
        done.append("begun")
        await at_once()
        done.pop()

    options = {"setup": done.clear, "check": lambda: not done}
    first = simulate_tool(act, **options).violations[0]
    line = act.__code__.co_firstlineno + 2
    assert f"killed inside act, before the await at {Path(__file__).name}:{line}" in str(first)
    assert first.command == 'simulate(ask, ..., seeds=[0], at=["9.1"])'
    assert simulate_tool(act, at=["9.1"], **options).violations == [first]


def test_a_tool_is_crashed_between_the_items_of_an_async_generator():
    done = []

    async def items():
        done.append("a")
        yield
        done.append("c")

    async def act():
        async for _ in items():
            done.append("b")

    assert states_left_by(act, done)[0] == {"", "a", "ab", "abc"}


def test_a_recorded_step_is_crashed_inside_too():
    async def program(engine):
        await (await engine.root("lead")).record("step", lambda: crash_point(), idempotent=True)

    report = simulate(program, model=ScriptedModel(str))
    assert (report.violations, report.by_kind[INSIDE]) == ([], 1)


def test_a_crash_frees_the_thread_lock_that_a_tool_holds():
    shop = SimpleNamespace(orders=SimpleNamespace(lock=threading.Lock()))

    def act():
        with shop.orders.lock:
            crash_point()

    report = simulate_tool(act, check=lambda result: result.status == "completed")
    assert (report.violations, report.by_kind[INSIDE]) == ([], 1)


def test_a_frozen_tool_keeps_its_transaction_and_a_dead_one_loses_it():
    bank = sqlite3.connect(":memory:")
    bank.execute("CREATE TABLE accounts AS SELECT 100 AS shop, 0 AS customer")

    @retinue.tool(name="act", effect="write")
    async def transfer():
        with bank:
            bank.execute("UPDATE accounts SET shop = shop - 1")
            await asyncio.sleep(0.001)
            bank.execute("UPDATE accounts SET customer = customer + 1")

    async def respond(request):
        return await asyncio.sleep(0.0003, "Idle.") if request.label == "b" else one_call(request)

    async def program(engine):
        lead = await engine.root("lead")
        await asyncio.gather(*(lead.delegate("Go.", key=key, label=key) for key in "ab"))

    def nothing_is_lost():
        return bank.execute("SELECT shop + customer FROM accounts").fetchall() == [(100,)]

    options = {"model": ScriptedModel(respond), "tools": [transfer], "check": nothing_is_lost}
    with closing(bank):
        for point in range(9, 14):
            for item in (point, f"takeover@{point}"):
                simulate(program, at=[item], **options).raise_for_violations()


def test_a_seed_and_its_crash_points_keep_their_meaning():
    """These faults were written down before there were crash points inside tools."""

    async def act():
        await asyncio.sleep(1)

    [violation] = simulate_tool(act, seeds=[9], at=[9, 3], check=lambda: False).violations
    assert re.findall(r"\*\*\* (.*) \*\*\*", str(violation)) == [
        "a commit fails",
        "a commit fails, and the store is down",
        "killed after a commit",
        "a commit fails",
        "frozen before act",
        "the frozen process thaws",
    ]


def test_a_line_in_a_loop_is_a_crash_point_only_so_many_times():
    async def act():
        for _ in range(1000):
            await at_once()

    assert simulate_tool(act).by_kind[INSIDE] == 2 * inside_tools.PASSES_OF_A_LINE


def test_crashes_inside_a_tool_come_in_pairs_too():
    calls, most = [], []

    def act():
        calls.append(None)
        crash_point()

    simulate_tool(act, at=["9.1", "3.1"], check=lambda: most.append(len(calls)))
    assert most == [3]


def test_a_tool_that_is_stuck_is_named_with_its_line():
    async def act():
        await asyncio.Event().wait()

    [violation] = simulate_tool(act, horizon=5).violations
    place = f"{Path(__file__).name}:{act.__code__.co_firstlineno + 1}"
    assert violation.problems[0] == f"the tree was not quiet after 5 s; act still waits at {place}"


def test_an_error_in_a_later_process_reaches_the_test_from_inside_a_tool():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_tool(lambda: crash_point(), at=["9.1"], check=interrupt)


@pytest.mark.contract("TST-2")
@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        ("tool-error", {(0, "completed", "ConnectionError")}),
        ("tool-lost-answer", {(1, "completed", "ConnectionError")}),
        ("tool-timeout", {(0, "completed", "TimeoutError"), (1, "completed", "TimeoutError")}),
        ("model-refusal", {(0, "failed", ""), (1, "failed", "")}),
        ("model-busy", set()),
    ],
)
def test_each_fault_of_the_outside_world_is_made_at_each_place(fault, outcomes):
    calls, seen = [], set()

    def act():
        calls.append(None)
        return "fine"

    def note(result):
        seen.add((len(calls), result.status, result.output.partition(":")[0]))

    report = simulate_tool(act, faults=[fault], crashes=0, setup=calls.clear, check=note)
    report.raise_for_violations()
    assert seen == {(1, "completed", "fine"), *outcomes}
    assert report.faults[fault] == report.runs - 1 == (len(outcomes) or 2)
    assert ("model.failed" in report.reached) == (fault == "model-busy")


@pytest.mark.contract("TST-2")
def test_a_deadline_ends_a_tool_that_hangs():
    async def program(engine):
        lead = await engine.root("lead", budget=retinue.Budget(max_seconds=30))
        return (await lead.run("Go.", key="once")).error_code

    tools, codes = [retinue.tool(name="act")(lambda: None)], set()
    options = {
        "model": ScriptedModel(one_call),
        "tools": tools,
        "check": lambda code: codes.add(code),
    }
    simulate(program, faults=["tool-timeout"], crashes=0, **options).raise_for_violations()
    assert codes == {None, "budget_exceeded"}


@pytest.mark.contract("TST-2")
@pytest.mark.parametrize("how", [{}, {"faults": ["shutdown"], "crashes": 0}], ids=["crash", "stop"])
def test_the_program_comes_back_with_the_options_of_the_deploy(how):
    new, outputs = retinue.tool(name="act", idempotent=True)(lambda: "new"), set()
    report = simulate_tool(
        lambda: "old",
        after_crash={"tools": iter([new])},
        check=lambda result: outputs.add(result.output),
        **how,
    )
    report.raise_for_violations()
    assert outputs == {"old", "new"}
    assert ("run.suspended" in report.reached) == bool(how)


@pytest.mark.contract("TST-3")
@pytest.mark.parametrize(
    ("allowed_calls", "options", "crashes"),
    [(1, {"seeds": [7], "crashes": 3}, 1), (2, {"seeds": [5], "crashes": 2}, 2)],
)
def test_a_violation_is_shrunk_to_the_fewest_crashes(allowed_calls, options, crashes):
    calls = []
    given = {"setup": calls.clear, "check": lambda: len(calls) <= allowed_calls}

    def act():
        calls.append(None)

    violations = simulate_tool(act, **given, **options).violations
    assert {(each.seed, len(each.at)) for each in violations} == {(0, crashes)}
    assert len(re.findall(r"\* (killed|frozen) ", str(violations[0]))) == crashes
    at = json.loads(violations[0].command.partition("at=")[2][:-1])
    assert simulate_tool(act, at=at, **given).violations == violations[:1]


@pytest.mark.contract("TST-3")
def test_a_fault_that_a_seed_made_is_named_in_the_shrunk_run(monkeypatch):
    monkeypatch.setattr("retinue.scenarios.simulator.virtual_process.STORE_FAULT", 0.4)
    monkeypatch.setattr("retinue.scenarios.simulator.virtual_process.OUTAGE", 0)

    async def impatient(engine):
        lead = await engine.root("lead")
        async with asyncio.timeout(0.1):
            await lead.run("Go.", key="once")

    model = ScriptedModel(lambda _: "Over.")
    [violation] = simulate(impatient, model=model, seeds=[3], crashes=0).violations
    [fault] = violation.at
    assert (violation.seed, fault.startswith("commit-")) == (0, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"faults": ["tool-eror"]}, "there is no fault 'tool-eror'"),
        ({"faults": "tool-error"}, "must be a list"),
        ({"at": ["soon"]}, "neither a crash point"),
        ({"at": [9.1]}, "neither a crash point"),
        ({"at": ["tool-error@5"]}, "ends before the fault tool-error@5"),
        ({"after_crash": [print]}, "must be a dict"),
        ({"after_crash": lambda: 7}, "must be a dict"),
        ({"after_crash": {"model": "openai:gpt-5"}}, "no network"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(retinue.InvalidInput, match=words):
        simulate_tool(lambda: None, **options)


def test_a_fault_that_has_no_place_is_warned_of(caplog):
    simulate(ask, model=ScriptedModel(lambda _: "Over."), faults=["Tool-Error"], crashes=0)
    assert "tool-error was never made" in caplog.text
