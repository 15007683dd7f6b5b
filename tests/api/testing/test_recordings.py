"""Tests `Recording`: its check against today's code, and its crash test."""

import asyncio
import hashlib
import shlex
import uuid
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import replace

import pytest

import retinue
from retinue.adapters.store.opening import open_store
from retinue.projections.rebuild import rebuild
from retinue.scenarios.format import library
from retinue.testing import ModelFailure, Recording, Reply, ScriptedModel, call, simulate
from retinue.testing.branch_simulation import record_source
from retinue.testing.calling import silence_engine_log
from retinue.testing.scenario_program import scenario_program
from support.model_server import MODELS, Call, ModelServer
from support.script import Gate, Script, background, foreground

pytestmark = [pytest.mark.slow, pytest.mark.contract("TST-4")]


class Shop:
    def __init__(self):
        self.payments, self.calls = {}, Counter()


@retinue.tool(effect="write", idempotent=True)
async def refund(ctx: retinue.Context[Shop], amount: int) -> dict:
    """Pay a refund."""
    ctx.deps.calls["refund"] += 1
    ctx.deps.payments[ctx.idempotency_key] = amount
    return {"paid": amount, "currency": "EUR", "receipt": ctx.idempotency_key[-8:]}


@retinue.tool(effect="write")
def email(ctx: retinue.Context[Shop], text: str) -> str:
    """Send an email."""
    ctx.deps.calls["email"] += 1
    return "sent"


def like_refund(function, **flags):
    """Makes a function of `(ctx, amount)` a later version of `refund`."""
    function.__doc__ = function.__doc__ or "Pay a refund."
    return retinue.tool(name="refund", **{"effect": "write", "idempotent": True} | flags)(function)


async def record(folder, model, program=None, **options):
    """Runs the program, by default one prompt, and exports its tree."""
    options = {"tools": [refund, email], "deps": Shop()} | options
    async with retinue.open(folder / "shop.db", model=model, **options) as engine:
        lead = await engine.root("support", instructions="Be kind.\nNever pay twice.")
        await (program(lead) if program else lead.run("Refund order 17."))
    with retinue.read(folder / "shop.db") as store:
        store.export_tree("support", folder / "incident.jsonl")
    return Recording(folder / "incident.jsonl")


def simulated(scenario, *crashes):
    """The recording of a scenario that the simulator has played."""
    with scenario_program(str(scenario)) as program, silence_engine_log():
        rows = record_source(program, 0, crashes).rows
    with (
        closing(open_store(file := scenario.with_suffix(".db"), "create")) as store,
        store.writing(),
    ):
        store.append(rows)
        rebuild(store)
    return Recording(file)


@pytest.fixture
async def recording(tmp_path):
    clerk = [call("refund", amount=30), call("email", text="Paid."), "Refunded."]
    return await record(tmp_path, Script(support=[foreground("clerk"), "Done."], clerk=clerk))


@pytest.fixture
def server(monkeypatch):
    with ModelServer(
        lambda seen: "Paid." if seen.step else [Call("refund", {"amount": 30})]
    ) as own:
        for name, value in own.env.items():
            monkeypatch.setenv(name, value)
        yield own


@pytest.mark.parametrize("model", MODELS.values())
async def test_a_run_of_a_real_client_is_exported_checked_and_crashed(server, model, tmp_path):
    async with retinue.open(tmp_path / "shop.db", model=model, tools=[refund], deps=Shop()) as shop:
        await (await shop.root("support")).run("Refund order 17.")
    with retinue.read(tmp_path / "shop.db") as store:
        store.export_tree("support", tmp_path / "incident.jsonl")
    recording, shop = Recording(tmp_path / "incident.jsonl"), Shop()
    recording.check(tools=[refund], deps=shop)
    options = {"setup": shop.__init__, "check": lambda: list(shop.payments.values()) == [30]}
    report = simulate(recording, tools=[refund], deps=shop, **options)
    assert (report.violations, report.crash_points > 5, len(server.requests)) == ([], True, 2)


def test_only_the_tools_that_are_passed_run(recording, tmp_path):
    recording.check()
    recording.check(
        tools=[refund], deps=(shop := Shop()), instructions="Be kind.\nNever pay twice."
    )
    assert shop.calls == {"refund": 1}
    Recording(tmp_path / "shop.db", root="support").check(tools=[refund, email], deps=shop)
    assert shop.calls == {"refund": 2, "email": 1}


def test_another_result_is_a_diff_and_no_later_tool_runs(recording):
    @like_refund
    def changed(ctx: retinue.Context[Shop], amount: int) -> dict:
        return {"receipt": ctx.idempotency_key[-8:], "currency": "EUR", "paid": amount * 100}

    with pytest.raises(AssertionError) as found:
        recording.check(tools=[changed, email], deps=(shop := Shop()))
    heading, *diff = str(found.value).splitlines()
    assert heading.endswith(
        """the result of refund({"amount": 30}) in step 0 of 'clerk' differs:"""
    )
    assert [line for line in diff[2:] if line[0] in "+-"] == ['-  "paid": 30,', '+  "paid": 3000,']
    assert not shop.calls


def broken(amount: int):
    raise KeyError(amount)


def reworded(amount: int):
    """Pay a refund in cents."""


def with_another_parameter(cents: int):
    pass


def brand_new():
    pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": [like_refund(broken)]}, "+(error)\n+KeyError: 30"),
        ({"tools": [like_refund(reworded)]}, "-Pay a refund.\n+Pay a refund in cents."),
        ({"tools": [like_refund(with_another_parameter)]}, '+    "cents": {'),
        ({"tools": [brand_new]}, "the tool brand_new is not in the recording"),
        ({"instructions": "Be kind.\nPay \x1b[2Jat once."}, "-Never pay twice.\n+Pay \\x1b[2Jat"),
        ({"tools": [refund], "policy": retinue.Policy(deny=["refund"])}, "+Refused (not_allowed)"),
        ({"definitions": [retinue.AgentType("clerk", description="Pays.")]}, "type clerk is not"),
    ],
)
def test_each_kind_of_difference_is_named(recording, options, words):
    with pytest.raises(AssertionError) as found:
        recording.check(deps=Shop(), **options)
    assert words in str(found.value)


async def test_an_agent_type_brings_its_prompt_and_its_tools(tmp_path):
    def clerk(instructions):
        return [
            retinue.AgentType(
                "clerk", description="Pays.", instructions=instructions, tools=[refund]
            )
        ]

    start = call("subagent", description="clerk", prompt="Go.", agent_type="clerk")
    model = Script(support=[start, "Done."], clerk=[call("refund", amount=30), "Paid."])
    recording = await record(tmp_path, model, tools=[], definitions=clerk("Pay."))
    recording.check(definitions=clerk("Pay."), deps=(shop := Shop()))
    assert shop.calls == {"refund": 1}
    with pytest.raises(AssertionError, match=r"(?s)agent type clerk.*-Pay\.\n\+Wait\."):
        recording.check(definitions=clerk("Wait."), deps=shop)
    with pytest.raises(AssertionError, match="the tools or the result of the agent type clerk"):
        recording.check(definitions=[replace(clerk("Pay.")[0], tools=[])])


async def test_each_agent_type_runs_its_own_tool_of_one_name(tmp_path):
    def region(name):
        tool = retinue.tool(name="lookup", effect="read")(lambda: ran.append(name) or name)
        return retinue.AgentType(name, description="Looks.", tools=[tool])

    ran, names = [], ("eu", "us")
    starts = [call("subagent", description=n, prompt="Go.", agent_type=n) for n in names]
    model = Script(support=[*starts, "Done."], **dict.fromkeys(names, (call("lookup"), "Found.")))
    recording = await record(tmp_path, model, definitions=map(region, names))
    recording.check(definitions=map(region, names))
    recording.check(definitions=[region("us")])
    assert ran == ["eu", "us", "eu", "us", "us"]


async def test_another_digest_is_a_difference(tmp_path):
    def tools(content):
        return [retinue.tool(name="digest")(lambda: hashlib.md5(content).hexdigest())]

    recording = await record(tmp_path, Script(support=[call("digest"), "Done."]), tools=tools(b"a"))
    with pytest.raises(AssertionError, match="digest"):
        recording.check(tools=tools(b"b"))


def test_a_crash_test_says_so_if_a_tool_cannot_run(recording, caplog):
    with pytest.raises(retinue.InvalidInput, match="has no tool brand_new; give a renamed"):
        simulate(recording, tools=[brand_new])
    simulate(recording, tools=[brand_new, email], deps=Shop(), crashes=0).raise_for_violations()
    assert "has no tool brand_new, which therefore never runs" in caplog.text


def test_a_violation_that_was_found_with_a_fault_of_the_model_names_that_fault(recording):
    options = {"tools": [refund], "deps": (shop := Shop()), "setup": shop.__init__}
    options |= {"check": lambda: shop.calls["refund"] == 1, "faults": ["model-busy"]}
    first = simulate(recording, **options).violations[0]
    assert 'faults=["model-busy"], seeds=[0]' in first.command
    assert simulate(recording, at=first.at, **options).violations == [first]


async def test_ids_and_the_order_of_children_are_no_differences(tmp_path):
    def tools(delays):
        tickets = set()

        async def open_ticket(ctx: retinue.Context, who: str) -> str:
            await asyncio.sleep(delays[who])
            tickets.add(ticket := str(uuid.uuid4()))
            return f"{ticket} for {ctx.agent_id}"

        def close_ticket(ticket: str) -> bool:
            return ticket in tickets

        return [open_ticket, close_ticket]

    def steps(who):
        def close(request):
            return call("close_ticket", ticket=request.messages[-1].text.split()[0])

        return [call("open_ticket", who=who), close, f"Closed by {who}."]

    model = Script(
        support=[[background("a"), background("b")], "Done."], a=steps("a"), b=steps("b")
    )
    recording = await record(tmp_path, model, tools=tools({"a": 0, "b": 0.05}))
    recording.check(tools=tools({"a": 0.05, "b": 0}))


async def test_a_call_that_was_denied_does_not_run_and_one_that_was_approved_does(tmp_path):
    async def approver(request):
        return request.arguments["amount"] < 100

    model = Script(support=[call("refund", amount=900), call("refund", amount=30), "Done."])
    policy = retinue.Policy(ask=["refund"])
    recording = await record(tmp_path, model, policy=policy, approver=approver)
    recording.check(tools=[refund], deps=(shop := Shop()))
    assert list(shop.payments.values()) == [30]
    options = {"setup": shop.__init__, "check": lambda: set(shop.payments.values()) <= {30}}
    careful = like_refund(refund.function, idempotent=False)
    simulate(recording, tools=[careful], deps=shop, **options).raise_for_violations()


async def test_a_call_that_was_interrupted_does_not_run(tmp_path):
    gate = Gate()

    @like_refund
    async def slow(ctx: retinue.Context[Shop], amount: int) -> dict:
        await gate.hold()

    async def program(lead):
        await lead.submit("Refund order 17.")
        await gate.reached.wait()
        await lead.interrupt()
        await lead.run("Try again later.")

    model = Script(support=[call("refund", amount=30), "Done."])
    recording = await record(tmp_path, model, program, tools=[slow])
    recording.check(tools=[refund], deps=(shop := Shop()))
    assert not shop.calls


def test_a_call_that_a_crash_left_unknown_runs_and_stays_unknown(tmp_path):
    (file := tmp_path / "crash.yaml").write_text(
        "{name: crash, prompt: Go., tools: {pay: {}},"
        " agents: {root: [calls: [pay: {}], say: Over.]}}"
    )
    paid = []
    pay = retinue.tool(name="pay")(lambda: paid.append(30))
    report = simulate(simulated(file, 9), tools=[pay], crashes=0)
    assert (report.violations, paid) == ([], [30])
    assert "call: running > tool.finished" in report.reached and "source.left" not in report.reached


@pytest.mark.parametrize(
    ("today", "is_different"),
    [
        (lambda asked: {"ok": 1, "new": str(uuid.uuid4()), "of": asked}, False),
        (lambda asked: {"of": asked, "new": "", "ok": 1}, True),
        (lambda asked: {"of": str(uuid.uuid4()), "new": str(uuid.uuid4()), "ok": 1}, True),
    ],
)
async def test_only_a_uuid_that_a_tool_made_may_change(tmp_path, today, is_different):
    def tools(answer):
        return [retinue.tool(name="copy")(lambda asked: answer(asked))]

    model = Script(support=[call("copy", asked=str(uuid.uuid4())), "Done."])
    then = tools(lambda asked: {"of": asked, "new": str(uuid.uuid4()), "ok": 1})
    recording = await record(tmp_path, model, tools=then)
    with pytest.raises(AssertionError, match="copy") if is_different else nullcontext():
        recording.check(tools=tools(today))


def test_a_call_does_not_overtake_one_that_it_overlapped_with(tmp_path):
    """The simulator's clock makes the recording, so the calls begin 50 s apart."""
    (file := tmp_path / "overlap.yaml").write_text(
        "{name: overlap, prompt: Go., tools: {slow: {seconds: 80}, fast: {seconds: 50}}, agents: {"
        "root: [calls: [subagent: {description: a, prompt: Go., run_in_background: true}],"
        " {calls: [fast: {}], seconds: 50}, say: Over.], a: [calls: [slow: {}], say: Over.]}}"
    )
    ended = []

    def taking(name, seconds):
        async def tool():
            ended.append(await asyncio.sleep(seconds, name))

        return retinue.tool(name=name)(tool)

    simulate(simulated(file), tools=[taking("slow", 80), taking("fast", 50)], crashes=0)
    assert ended == ["slow", "fast"]


def test_a_tool_that_now_always_fails_is_a_violation(recording):
    [violation] = simulate(recording, tools=[refund]).violations
    assert "refund worked in the recording, and now fails in every call" in str(violation)


async def test_a_child_that_was_resumed_is_checked_and_crashed(tmp_path):
    async def program(lead):
        for _ in range(2):
            await lead.delegate("Go.", label="clerk", key="clerk", retry_failed="resume")

    def fail_once(request):
        failure = ModelFailure("permanent", "down") if request.attempt == 1 else None
        return Reply([call("email", text="Paid.")], failure=failure)

    model = Script(clerk=[call("refund", amount=30), fail_once, "Done."])
    recording = await record(tmp_path, model, program)
    recording.check(tools=[refund, email], deps=(shop := Shop()))
    assert shop.calls == {"refund": 1, "email": 1}
    simulate(recording).raise_for_violations()


async def test_a_recording_that_ends_in_the_middle_is_checked_as_far_as_it_goes(tmp_path):
    async def program(lead):
        await lead.submit("Refund order 17.")
        await gate.reached.wait()

    model = Script(support=[call("refund", amount=30), gate := Gate()])
    recording = await record(tmp_path, model, program)
    recording.check(tools=[refund], deps=(shop := Shop()))
    assert shop.calls == {"refund": 1}
    simulate(recording).raise_for_violations()


async def test_nothing_that_a_recording_names_is_started(tmp_path):
    (workspace := tmp_path / "project").mkdir()
    hooks = [{"event": "PreToolUse", "command": "echo >> hooked"}]
    options = {"workspace": workspace, "config": {"hooks": hooks}}
    options |= {"tools": [refund, "Write"], "policy": retinue.Policy(mode="acceptEdits")}
    steps = [
        call("refund", amount=30),
        call("Write", file_path="note.txt", content="Paid."),
        "Done.",
    ]
    recording = await record(tmp_path, Script(support=steps), **options)
    assert {each.name for each in workspace.iterdir()} == {"hooked", "note.txt"}
    for each in workspace.iterdir():
        each.unlink()
    recording.check(tools=[refund], deps=Shop())
    simulate(recording, faults=["model-busy"], crashes=0).raise_for_violations()
    with pytest.raises(retinue.InvalidInput, match="name a workspace"):
        recording.check(tools=["Write"])
    (other := tmp_path / "other").mkdir()
    recording.check(tools=["Write"], workspace=other)
    assert (list(workspace.iterdir()), (other / "note.txt").read_text()) == ([], "Paid.")


def test_a_crash_test_uses_the_flags_that_a_tool_has_today(recording):
    def send(ctx: retinue.Context[Shop], text: str) -> str:
        """Send an email, perhaps twice."""
        return email(ctx, text)

    def report(**flags):
        options = {"setup": (shop := Shop()).__init__, "check": lambda: shop.calls["email"] <= 1}
        tool = retinue.tool(name="email", **flags)(send)
        return simulate(recording, tools=[tool], deps=shop, **options)

    assert report(effect="write").violations == []
    assert "killed after email" in str(report(idempotent=True).violations[0])


def test_a_recording_is_crashed_inside_its_tools_and_meets_faults(recording):
    @like_refund
    async def careless(ctx: retinue.Context[Shop], amount: int) -> dict:
        if ctx.idempotency_key not in ctx.deps.payments:
            ctx.deps.calls["paid"] += 1
            await asyncio.sleep(1)
        return await refund(ctx, amount)

    options = {"deps": (shop := Shop()), "setup": shop.__init__}
    found = simulate(recording, tools=[careless], check=lambda: shop.calls["paid"] == 1, **options)
    assert "killed inside refund, before the await at test_recordings.py" in str(
        found.violations[0]
    )
    faults, results = ["tool-error", "model-refusal"], set()
    options["check"] = lambda result: results.add((result.status, result.output))
    report = simulate(recording, tools=[refund], faults=faults, crashes=0, **options)
    assert [report.faults[each] for each in faults] == [2, 5]
    assert results == {("completed", "Done."), ("failed", "")}


async def test_the_tree_must_be_named_if_there_are_several(tmp_path):
    async with retinue.open(tmp_path / "two.db", model=ScriptedModel(str)) as engine:
        await engine.root("first")
        await engine.root("second")
    with pytest.raises(retinue.InvalidInput, match="'first', 'second'; name one as root="):
        Recording(tmp_path / "two.db")
    with pytest.raises(retinue.NotFound, match=r"absent\.jsonl"):
        Recording(tmp_path / "absent.jsonl")


def test_the_command_takes_evidence_files_beside_scenarios(recording, cli, tmp_path):
    (cli.folder / "shop.py").write_text(
        "import asyncio, retinue\n"
        "@retinue.tool(idempotent=True)\n"
        "async def email(ctx: retinue.Context, text: str):\n"
        "    if ctx.deps:\n"
        "        ctx.deps.append(asyncio.create_task(asyncio.sleep(60)))\n"
        "    ctx.deps.append(text)\n"
        "def app():\n"
        "    return {'tools': [email], 'deps': []}\n"
    )
    (file := cli.folder / "an incident").write_bytes((tmp_path / "incident.jsonl").read_bytes())
    assert "Violations: 0." in cli("simulate", file, library()[0]).out
    first = cli("simulate", file, "--app", "shop:app", status=1).out.split("\n\n")[0]
    assert "a task outlived its engine" in first and "killed after email" in first
    _, *again = shlex.split(first.partition("Repeat it: ")[2])
    assert cli(*again, status=1).out.startswith(first)
    assert "take scenarios" in cli("simulate", file, "--kill", status=2).err
