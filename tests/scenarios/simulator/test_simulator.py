"""Tests that the simulator is deterministic, injects faults and finds planted bugs."""

import asyncio
import hashlib
import shlex
import subprocess
import sys
from collections import Counter

import pytest

import retinue
from retinue.domain import ids
from retinue.domain.aggregates import inbox, lifecycle
from retinue.domain.decisions import call_results, mail, places, resources, runs
from retinue.domain.decisions.teams import board, messaging
from retinue.domain.decisions.tool_calls import permissions
from retinue.domain.events import ToolJudged
from retinue.domain.presets import preset
from retinue.domain.values.authority import Layer
from retinue.engine import commands
from retinue.engine.commit import store_view, tree_locks, writer
from retinue.engine.effects import runner
from retinue.engine.effects.provider import ProviderEffect
from retinue.engine.recovery import orphans
from retinue.projections.conversation.fold import Conversation
from retinue.projections.directory.fold import Directory
from retinue.projections.tables import Selection
from retinue.scenarios import fake_host
from retinue.scenarios.format import library
from retinue.scenarios.simulator import instrumentation, virtual, virtual_process
from retinue.testing import ScriptedModel, call, simulate, simulation
from support.stores import events

pytestmark = pytest.mark.slow
SHIPPED = {file.stem: str(file) for file in library()}


def trial(name, seed, plan):
    with simulation.scenario_program(SHIPPED.get(name, name)) as program:
        return virtual.run(program.subject(120), seed, plan)


@pytest.mark.contract("SIM-1")
def test_one_seed_gives_one_log_in_any_process():
    script = """if True:
        import hashlib, sys
        from retinue.testing import simulation
        from retinue.scenarios.simulator import virtual
        for source in sys.argv[1:]:
            with simulation.scenario_program(source) as program:
                log = virtual.run(program.subject(120), 7, (9, 4)).events
                print(hashlib.sha256(repr(log).encode()).hexdigest())
    """
    names = ("nested", "foreground-child", "random:2")
    command = [sys.executable, "-c", script, *(SHIPPED.get(name, name) for name in names)]
    elsewhere = subprocess.check_output(command, text=True, env={"PYTHONHASHSEED": "123"}).split()
    assert elsewhere == [
        hashlib.sha256(repr(trial(name, 7, (9, 4)).events).encode()).hexdigest() for name in names
    ]
    assert trial("nested", 8, (9, 4)).events != trial("nested", 7, (9, 4)).events


async def ask(engine):
    return await (await engine.root("lead")).run("Go.", key="once")


def one_tool(request):
    return "Over." if request.step else call("act")


@pytest.mark.contract("SIM-1")
async def test_an_hour_passes_at_once_also_inside_an_async_test():
    @retinue.tool(effect="read")
    async def act() -> None:
        await asyncio.sleep(3600)

    simulate(ask, model=ScriptedModel(one_tool), tools=[act], crashes=0).raise_for_violations()


@pytest.mark.contract("SIM-2")
def test_every_commit_and_effect_is_crashed_before_and_after_and_then_in_pairs():
    options = {"model": ScriptedModel(one_tool), "tools": [retinue.tool(name="act")(lambda: None)]}
    single = simulate(ask, **options)
    # The root's commit, four for its turn, two model calls and one tool call.
    assert (single.runs, single.crash_points, single.violations) == (17, 2 * (5 + 3), [])
    pairs = simulate(ask, crashes=2, **options)
    assert pairs.violations == []
    assert pairs.crash_points == single.crash_points + 2 * (pairs.runs - single.runs) > 200


@pytest.mark.contract("SIM-2")
def test_after_a_crash_no_cleanup_of_the_dead_process_has_any_effect():
    lives, seen = Counter(), set()

    async def program(engine):
        lives["began"] += 1
        try:
            await ask(engine)
        finally:
            lives["cleaned up"] += 1

    simulate(
        program,
        model=ScriptedModel(lambda _: "Over."),
        setup=lives.clear,
        check=lambda: seen.add(tuple(lives.values())),
    )
    assert seen == {(1, 1), (2, 1)}
    crashed = trial("background-child", 0, (10,))
    assert {event.data["reason"] for event in crashed.events if event.type == "run.abandoned"} == {
        "crashed"
    }


@pytest.mark.contract("SIM-3")
def test_seeds_vary_the_schedule_and_bring_every_kind_of_fault(monkeypatch):
    monkeypatch.setattr(virtual_process, "OUTAGE", 0.5)
    trials = [trial("nested", seed, (seed,)) for seed in range(1, 30)]
    assert [each.problems for each in trials] == [[]] * len(trials)
    faults = " ".join(note.detail for each in trials for note in each.notes if note.what == "fault")
    for fault in (
        "killed",
        "frozen",
        "thaws",
        "a commit fails",
        "an acknowledgement is lost",
        "the store is down",
    ):
        assert fault in faults
    calm = [trial("nested", seed, ()).events for seed in range(1, 6)]
    assert len({tuple(event.type for event in log) for log in calm}) > 1
    assert len({tuple(Counter(event.commit for event in log).values()) for log in calm}) > 1


def wrapped(target, name, wrapper):
    def plant(patch):
        real = getattr(target, name)
        patch.setattr(
            target, name, lambda *arguments, **options: wrapper(real, *arguments, **options)
        )

    return plant


def replaced(target, name, value):
    return lambda patch: patch.setattr(target, name, value)


def deliver_twice(real, context, child, *rest):
    for _ in range(2 if child.route == "continuable" and context.agent(child.parent).parked else 1):
        real(context, child, *rest)


def forget_the_notice_after_a_takeover(real, context, child, *rest):
    if child.route == "foreground" or child.runs == 1:
        real(context, child, *rest)


def newest_first(self, *, with_request):
    return (*self.news, *list(self.orders)[-1:]) if with_request else tuple(self.news)


def acknowledge_at_once(real, self, sender, recipient, prompt):
    self._writer.enqueue("send", lambda unit: mail.send(unit, sender, recipient, prompt))
    return asyncio.sleep(0, ids.message_id(recipient, 4))


def start_effects_again(real, self, agent_id, pending):
    if agent_id in self.owned_runs:
        self.owned_runs[agent_id].effects = {}
    real(self, agent_id, pending)


def drop_unknown_results(real, self, event):
    if event.outcome != "unknown":
        real(self, event)


def spend_twice_when_live(real, self, entry, usage):
    real(self, entry, usage + usage if entry.hash == "" else usage)


def finish_twice(real, context, agent, call, *arguments, **fields):
    real(context, agent, call, *arguments, **fields)
    real(context, agent, call, *arguments, **fields)


def run_the_provider_twice(real, self):
    async def twice():
        await real(self)
        return await real(self)

    return twice()


def last_in_queue(self, holder):
    return self.directory.page(Selection(queue_of=holder))[-1]


def never_close(real, self):
    return asyncio.sleep(0)


def wake_only_for_orders(real, context, agent):
    if agent.inbox.orders:
        real(context, agent)


def approve_whatever_was_answered(real, context, agent, call, *arguments):
    ruling = real(context, agent, call, *arguments)
    return ruling._replace(verdict="allow") if call.answer else ruling


def take_a_denial_for_an_approval(patch):
    """The table of a call would stop this bug before the checker saw it, so that is broken too."""
    wrapped(permissions, "_with_answers", approve_whatever_was_answered)(patch)
    patch.setitem(lifecycle.TOOL_CALL.moves["denied"], (ToolJudged, "allow"), "pending")


PLANTED = {
    "a failed teammate keeps its task": (
        replaced(board, "release_all", lambda seat, owner, reason: ()),
        "team-owner-fails",
        "who is gone",
    ),
    "a letter is delivered twice": (
        wrapped(messaging.TeamActor, "deliver", lambda real, *told: [real(*told), real(*told)][1]),
        "team-chatter",
        "not sent exactly once",
    ),
    "a teammate writes before its plan is approved": (
        replaced(permissions, "_PLANNING", Layer(source="nobody")),
        "team-board",
        "with no plan approved",
    ),
    "a provider is run again": (
        wrapped(ProviderEffect, "perform", run_the_provider_twice),
        "outside",
        "ran 2 times",
    ),
    "a notice is sent twice": (
        wrapped(runs, "_deliver", deliver_twice),
        "interrupt-foreground",
        "2 notices",
    ),
    "a takeover loses the notice": (
        wrapped(runs, "_deliver", forget_the_notice_after_a_takeover),
        "background-child",
        "0 notices",
    ),
    "an unsafe tool is repeated": (
        replaced(preset.ToolSpec, "repeatable", True),
        "nested",
        "not safe to repeat",
    ),
    "follow-ups jump the queue": (
        replaced(inbox.Inbox, "next_turn", newest_first),
        "follow-ups",
        "came first",
    ),
    "a prompt is acknowledged early": (
        wrapped(commands.Commands, "send", acknowledge_at_once),
        "background-child",
        "acknowledged",
    ),
    "an effect is started again": (
        wrapped(runner.EffectRunner, "reconcile", start_effects_again),
        "many-notices",
        "before its intent",
    ),
    "a result is left out of a request": (
        wrapped(Conversation, "_add_result", drop_unknown_results),
        "nested",
        "does not pair",
    ),
    "the directory drifts from the log": (
        wrapped(Directory, "_spend", spend_twice_when_live),
        "siblings",
        "retinue_agents table disagrees",
    ),
    "recovery takes over nothing": (
        replaced(orphans, "adopt", lambda unit, orphans: {}),
        "structured-missing",
        "not quiet",
    ),
    "a call is finished twice": (
        wrapped(call_results, "finish", finish_twice),
        "structured",
        "a decision for agent",
    ),
    "the writer outlives its engine": (
        wrapped(writer.Writer, "close", never_close),
        "structured",
        "outlived",
    ),
    "a takeover forgets the last engine's programs": (
        replaced(
            resources,
            "clean_up_after_takeover",
            lambda context, agent: agent.ledger.resources.clear(),
        ),
        "hooks",
        "never released",
    ),
    "a release is recorded and not made": (
        replaced(instrumentation.WatchedHost, "release", fake_host.FakeHost.release),
        "worktree-renewed",
        "leaked",
    ),
    "a denial is taken for an approval": (
        take_a_denial_for_an_approval,
        "approval-lapses",
        "its approval was not given",
    ),
    "a new run ignores the queue": (
        replaced(places, "queue_if_full", lambda context, agent: None),
        "queued-nested",
        "whose max_running is 1",
    ),
    "the queue is served from its end": (
        replaced(store_view.StoreView, "first_in_queue", last_in_queue),
        "rate-limited-workers",
        "got a place before",
    ),
    "a parent that waits keeps its place": (
        replaced(places, "release_if_only_waiting", lambda context, agent: None),
        "queued-nested",
        "not quiet",
    ),
    "a notice wakes no stored parent": (
        wrapped(mail, "start_run", wake_only_for_orders),
        "fork",
        "waking mail",
    ),
}


def take_busy_locks_too(real, self, request, answer, roots):
    answer = answer._replace(taken=[*answer.taken, *answer.busy], busy=())
    return real(self, request, answer, roots)


PLANTED_IN_LOCKS = {
    "a busy tree is decided for": (
        wrapped(tree_locks.TreeLocks, "note", take_busy_locks_too),
        "without its lock",
    ),
    "a postponed tree is forgotten": (
        replaced(writer.Writer, "_resume_when_ready", lambda self, not_ready: None),
        "not quiet",
    ),
}


@pytest.mark.slow
@pytest.mark.contract("SIM-3")
@pytest.mark.parametrize("name", ["nested", "rate-limited-workers", "waits-on-workers"])
def test_trees_survive_crashes_and_takeovers_while_their_locks_are_busy(name):
    for seed in range(1, 9):
        plan = ["timing-only", "tree-locks", seed, f"takeover@{seed // 2}"]
        simulate(SHIPPED[name], seeds=[seed], at=plan).raise_for_violations()


@pytest.mark.contract("SIM-4", "SIM-6")
@pytest.mark.parametrize("bug", PLANTED_IN_LOCKS)
def test_the_checker_finds_a_bug_planted_in_the_locks_of_trees(monkeypatch, bug):
    plant, symptom = PLANTED_IN_LOCKS[bug]
    plant(monkeypatch)
    reports = (simulate(SHIPPED["fork"], seeds=[seed], at=["tree-locks"]) for seed in range(1, 20))
    violation = next(each for report in reports for each in report.violations)
    assert any(symptom in problem for problem in violation.problems), violation


@pytest.mark.contract("SIM-4", "SIM-6")
@pytest.mark.parametrize("bug", PLANTED)
def test_the_checker_finds_a_planted_bug(monkeypatch, bug):
    plant, scenario, symptom = PLANTED[bug]
    plant(monkeypatch)
    report = simulate(SHIPPED[scenario])
    assert any(symptom in problem for each in report.violations for problem in each.problems), (
        report.violations
    )


@pytest.mark.contract("SIM-4")
@pytest.mark.parametrize("source", [*SHIPPED, "random:1", "random:3", "varied:1", "varied:3"])
def test_every_shipped_scenario_survives_crashes_on_a_varied_schedule(source):
    for seed, plan in enumerate([(), (3,), (7, 2), (12,), (18, 5)]):
        assert trial(source, seed, plan).problems == []


def test_a_first_budget_that_comes_while_children_work_is_no_violation(tmp_path):
    (file := tmp_path / "late.yaml").write_text(
        "{name: late, prompt: Go., agents: {root: [say: Ready.],"
        " '*': [{calls: [list_agents: {}], seconds: 1}, {say: Done., seconds: 1}]},"
        " actions: [{delegate: a, message: Go.}, {delegate: b, message: Go.},"
        " {set_budget: root, budget: {max_running: 1, when_full: queue}}]}"
    )
    simulate(file, crashes=0).raise_for_violations()


def test_a_run_that_had_begun_may_pass_a_new_one_in_the_queue_after_a_crash(tmp_path):
    (file := tmp_path / "begun.yaml").write_text(
        "{name: begun, prompt: Go., budget: {max_running: 1, when_full: queue},"
        " tools: {order: {effect: read, waits: [delegate: helper]}},"
        " agents: {root: [calls: [subagent: {description: begun, prompt: Go.},"
        " subagent: {description: new, prompt: Go.}], say: Done.],"
        " begun: [calls: [order: {}], say: Done.], '*': [say: Done.]}}"
    )
    simulate(file).raise_for_violations()


@pytest.mark.slow
def test_an_outside_run_that_its_budget_halted_before_a_crash_need_not_be_lost(tmp_path):
    (file := tmp_path / "halted.yaml").write_text(
        "{name: halted, prompt: Go., providers: [helper], agents: {a: [hang: true],"
        " root: [calls: [subagent_helper: {description: a, prompt: Go.}], say: Done.]}, actions:"
        " [{seconds: 0.1, set_budget: a, budget: {max_seconds: 0.3}, optional: true}]}"
    )
    simulate(file).raise_for_violations()


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("hang: true", "not quiet"),
        (
            "calls: [subagent: {description: root, prompt: Go., run_in_background: true}]",
            "never goes quiet",
        ),
    ],
)
def test_a_scenario_that_never_goes_quiet_is_a_violation(tmp_path, monkeypatch, step, named):
    monkeypatch.setattr(virtual, "MAX_EVENTS", 1000)
    (file := tmp_path / "endless.yaml").write_text(
        f"name: endless\nprompt: Go.\nagents:\n  root:\n    - {step}\n"
    )
    [violation] = simulate(file).violations
    assert named in violation.problems[0]


@pytest.mark.contract("SIM-5")
def test_a_violation_prints_a_timeline_and_the_command_that_repeats_it(cli):
    # A crash adds an attempt, and this model fails on its first attempt alone.
    (cli.folder / "a b.yaml").write_text(
        "name: fragile\nprompt: Go.\nagents:"
        " {root: [{say: Fine., fail: {kind: permanent, times: 1}}]}\n"
        "expect: {status: {root: failed}}\n"
    )
    first = cli("simulate", "a b.yaml", status=1).out.split("\n\n")[0]
    assert "*** killed after a commit ***" in first and "run.abandoned" in first
    _, *again = shlex.split(first.partition("Repeat it: ")[2])
    repeated = cli(*again, status=1).out
    assert repeated.startswith(first) and "Simulated runs: 1." in repeated


def test_the_command_reports_crash_points_by_kind(cli):
    report = cli("simulate", SHIPPED["stop"], "--json").json
    assert (report["violations"], report["runs"]) == ([], report["crash_points"] + 1)
    assert sum(report["by_kind"].values()) == report["crash_points"]
    assert cli("simulate", SHIPPED["rate-limited"], "--crashes", "0").err == ""
    assert "notification" in cli("simulate", "random:3", "--crashes", "0").out
    for bad in (["absent.yaml"], ["--at", "x"], ["--store", "x.db"]):
        assert cli("simulate", *bad, status=2).err.count("\n") == 1


@pytest.mark.contract("SIM-7")
def test_kill_crashes_real_processes_on_a_real_store(cli, store):
    report = cli("simulate", SHIPPED["background-child"], "--kill", "--store", store, "--json").json
    assert report["violations"] == [] and report["crash_points"] >= 15
    assert {event.type for event in events(store)} < set(report["reached"])
    assert len({event.root for event in events(store)}) == report["runs"]
    assert {event.data["reason"] for event in events(store, "run.abandoned")} == {"crashed"}


@pytest.mark.parametrize(
    "body",
    [lambda: asyncio.run(asyncio.sleep(0, "ran")), lambda: next(iter(())), sys.exit],
    ids=range(3),
)
def test_a_plain_tool_ends_as_it_does_in_a_real_thread(body):
    def options():
        model = ScriptedModel(
            lambda request: request.messages[-1].text if request.step else call("act")
        )
        return {
            "model": model,
            "tools": iter([retinue.tool(name="act", effect="read")(lambda: body())]),
        }

    async def really():
        async with retinue.open(":memory:", **options()) as engine:
            return (await ask(engine)).output

    expected = asyncio.run(really())
    simulate(
        ask, check=lambda result: result.output == expected, **options()
    ).raise_for_violations()


def test_a_task_group_that_spins_survives_an_outage(monkeypatch):
    monkeypatch.setattr(virtual_process, "STORE_FAULT", 0.5)
    monkeypatch.setattr(virtual_process, "OUTAGE", 1)

    async def program(engine):
        async with asyncio.TaskGroup() as group:
            asking = group.create_task(ask(engine))
            while not asking.done():
                await asyncio.sleep(0)

    simulate(
        program, model=ScriptedModel(lambda _: "Over."), seeds=[1], crashes=0
    ).raise_for_violations()


def test_nothing_that_simulate_is_given_is_silently_ignored():
    model, prepared = ScriptedModel(lambda _: "Over."), []

    async def setup():
        prepared.append(True)

    report = simulate(ask, model=model, setup=setup, check=lambda: pytest.fail("wrong"))
    assert (prepared, report.violations[0].problems) == (
        [True],
        ("the check failed: Failed: wrong",),
    )
    with pytest.raises(retinue.InvalidInput, match="999"):
        simulate(ask, model=model, at=[999])
    with pytest.raises(retinue.InvalidInput, match="scenario"):
        simulate(SHIPPED["stop"], check=lambda: False)
