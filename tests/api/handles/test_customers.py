"""Tests roots with their own settings and objects, through lookups, restarts and `for_root`."""

import asyncio
import contextvars
import gc
import os
import weakref

import pytest
from pydantic_ai.models import infer_model
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers import infer_provider_class

import retinue
from retinue.engine import commands
from retinue.engine.commit.writer import Writer
from retinue.engine.inputs import supplies
from retinue.engine.recovery import orphans
from retinue.testing import ScriptedModel, call
from support import placed_customers
from support.model_server import MODELS, ModelServer
from support.script import Gate, Script, eventually, foreground
from support.stores import agents, events

DEFERRING = {"approver": "defer", "recover": "continuous"}


class Account:
    """A model and a tool that note whose they are each time that they are used."""

    def __init__(self, owner, used, model="scripted"):
        self.owner, self.used = owner, used
        self.model = ScriptedModel(self._answer, name=model)
        self.save = retinue.tool(effect="write", needs_approval=True, name="save")(self._save)

    def _answer(self, request):
        self.used.append(f"{self.owner} model")
        return "Saved." if request.messages[-1].role == "tool" else call("save")

    def _save(self, ctx: retinue.Context) -> str:
        """Saves to an account."""
        self.used.append(f"{self.owner} tool with {ctx.deps}")
        return "ok"

    @property
    def objects(self):
        return {"model": self.model, "tools": [self.save]}


async def approve_all(engine):
    for approval in await eventually(engine.approvals):
        await engine.approve(approval.id)


@pytest.fixture
def quick(monkeypatch):
    """Shortens the times for which an engine keeps, and waits for, what `for_root` gives."""
    for name in ("KEEP_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(supplies, name, 0.05)
    monkeypatch.setattr(commands, "SUPPLY_SECONDS", 0.01)
    for module in ("runtime", "recovery.recoverer"):
        monkeypatch.setattr(f"retinue.engine.{module}.SWEEP_SECONDS", 0.02)


@pytest.mark.contract("SVC-1")
async def test_find_takes_a_name_or_an_id_and_writes_nothing(path):
    async with retinue.open(path, model=Script()) as engine:
        lead = await engine.root("lead", policy=retinue.Policy(deny=["Bash"]))
        child, twin = await lead.delegate("Go."), await engine.root(lead.id)
    before = events(path)
    async with retinue.open(path, policy=retinue.Policy(), for_root=lambda *_: 1 / 0) as engine:
        assert [(await engine.find(each)).name for each in ("lead", twin.id)] == ["lead", lead.id]
        assert (await engine.find(lead.id)).id == twin.id
        for unknown in ("nobody", child.agent_id, ""):
            with pytest.raises(retinue.NotFound):
                await engine.find(unknown)
    assert events(path) == before


@pytest.mark.contract("SVC-1")
async def test_reopening_warns_of_each_lost_restriction_and_a_lookup_loses_none(caplog):
    def export_all() -> str:
        """For the paid tier."""

    own = {"policy": retinue.Policy(mode="plan", deny=["Bash"]), "tools": []}
    house = {"model": Script(), "tools": [export_all], "policy": retinue.Policy()}
    async with retinue.open(":memory:", **house) as engine:
        await engine.root("free", **own)
        await engine.root("free", create=False)
        assert caplog.messages == []
        await engine.root("free")
    [warning] = caplog.messages
    for lost in ("'free' no longer denies Bash", "in place of plan", "gains export_all"):
        assert lost in warning


@pytest.mark.contract("SVC-1", "SVC-3")
@pytest.mark.parametrize("reopens", [False, True])
async def test_after_a_restart_a_tree_waits_for_its_own_objects_and_says_so(path, reopens):
    house, own = Account("house", used := []), Account("own", used)
    async with retinue.open(path, **house.objects, **DEFERRING) as engine:
        message = await (await engine.root("ada", **own.objects)).submit("Save it.")
        await eventually(engine.approvals)
    async with retinue.open(path, **house.objects, missing_tools="drop", **DEFERRING) as engine:
        await approve_all(engine)
        lead = await (engine.root if reopens else engine.find)("ada")
        with pytest.raises(retinue.WaitTimeout, match=r"lacks the tool save .* the model scripted"):
            await lead.result(message, timeout=0.01)
        await engine.root("ada", **own.objects)
        assert (await lead.result(message)).output == "Saved."
    assert used == ["own model", "own tool with None", "own model"]


@pytest.mark.contract("SVC-1")
async def test_objects_that_hid_nothing_of_the_engines_may_come_back_as_the_engines(path):
    own = Account("own", [])
    async with retinue.open(path, **DEFERRING) as engine:
        message = await (await engine.root("ada", **own.objects)).submit("Save it.")
        await eventually(engine.approvals)
    async with retinue.open(path, **own.objects, **DEFERRING) as engine:
        await approve_all(engine)
        assert (await (await engine.find("ada")).result(message)).output == "Saved."


@pytest.mark.contract("SVC-1")
async def test_the_engines_function_with_other_flags_is_not_a_tool_of_the_roots_own(path):
    house = Account("house", [])
    options = house.objects | {"approver": lambda approval: True}
    async with retinue.open(path, **options) as engine:
        await engine.root("ada", tools=[retinue.tool(name="save", effect="read")(house._save)])
    async with retinue.open(path, **options) as engine:
        assert (await (await engine.root("ada")).run("Save it.")).output == "Saved."


@pytest.mark.contract("SVC-1")
async def test_a_child_from_before_its_root_had_objects_gets_no_stand_ins(path):
    house, own = Account("house", used := []), Account("own", used)
    options = house.objects | {"approver": lambda approval: True}
    async with retinue.open(path, **options) as engine:
        lead = await engine.root("ada")
        await lead.wait((child := await lead.spawn("Save it.")).id)
        await engine.root("ada", **own.objects)
    used.clear()
    async with retinue.open(path, **options) as engine:
        message = await (lead := await engine.find("ada")).send_message(child.id, "Again.")
        with pytest.raises(retinue.WaitTimeout, match=r"lacks the tool save .* the model scripted"):
            await lead.result(message, timeout=0.01)
        await engine.root("ada", **own.objects)
        await lead.result(message)
    assert used == ["own model", "own tool with None", "own model"]


@pytest.mark.contract("SVC-1", "SVC-2")
@pytest.mark.parametrize("name", ["scripted", "another"])
async def test_older_trees_follow_a_deploy_that_adds_for_root(path, name):
    house, own = Account("house", used := []), Account("own", used, name)
    options = house.objects | {"approver": lambda approval: True}
    async with retinue.open(path, **options) as engine:
        lead = await engine.root("ada")
        await lead.wait((child := await lead.spawn("Save it.")).id)
    used.clear()
    async with retinue.open(path, **options, for_root=lambda *_: own.objects) as engine:
        lead = await engine.find("ada")
        await lead.result(await lead.send_message(child.id, "Again."))
        await lead.run("Save it.")
    assert set(used) == {"own model", "own tool with None"}
    async with retinue.open(path, **options) as engine:
        with pytest.raises(retinue.MissingDependency, match="it is the root's own"):
            await (await engine.find("ada")).run("Again.")
    with retinue.read(path) as reader:
        assert reader.replay().divergence is None


@pytest.mark.contract("SVC-1", "SVC-2")
@pytest.mark.parametrize("lost", ["model", "tools", "deps"])
async def test_what_for_root_no_longer_supplies_is_missing_after_a_lookup(lost):
    answer = Account("own", [], "another").objects | {"deps": "own"}
    options = Account("house", []).objects | {"for_root": lambda *_: answer}
    async with retinue.open(":memory:", deps="house", **options) as engine:
        await engine.root("ada")
        answer[lost] = None
        with pytest.raises(retinue.MissingDependency, match=f"lacks the {lost.removesuffix('s')}"):
            await (await engine.root("ada", create=False)).run("Save it.")


@pytest.mark.contract("SVC-1")
async def test_the_name_of_a_roots_own_model_means_that_object(monkeypatch):
    name = MODELS["chat"]
    named = retinue.AgentType("named", description="Names its model.", model=name)

    def for_root(customer, metadata):
        return {"model": infer_model(name, lambda of: infer_provider_class(of)(api_key=customer))}

    with ModelServer(lambda seen: "Done.") as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        async with retinue.open(":memory:", for_root=for_root, definitions=[named]) as engine:
            lead = await engine.root("ada")
            await lead.delegate("Go.", model=name)
            await lead.delegate("Go.", agent_type=named)
            await lead.set_model(name)
            await lead.run("Go.")
            await (await engine.root("bo", agent_type=named)).run("Go.")
    assert [seen.api_key for seen in server.requests] == ["ada", "ada", "ada", "bo"]


@pytest.mark.contract("SVC-2")
async def test_calls_of_for_root_that_hang_hold_no_other_root_up(monkeypatch):
    monkeypatch.setattr(supplies, "CALLS_AT_ONCE", 1)
    monkeypatch.setattr(supplies, "SLOT_SECONDS", 0.01)
    hanging = Gate()

    async def for_root(name, metadata):
        if name == "slow":
            await hanging.hold()

    async with retinue.open(":memory:", for_root=for_root) as engine:
        slow = asyncio.create_task(engine.root("slow"))
        await hanging.reached.wait()
        await engine.root("quick")
        assert not slow.done()
        hanging.open()
        await slow


@pytest.mark.contract("SVC-2")
@pytest.mark.parametrize("trouble", ["raises", "hangs", "answers wrongly"])
async def test_for_root_serves_recovery_and_a_root_for_which_it_fails_waits_alone(
    store, quick, trouble, monkeypatch
):
    monkeypatch.setattr(supplies, "LIMIT_SECONDS", 0.5)
    used, troubled, mended = [], set(), asyncio.Event()

    async def for_root(name, metadata):
        if name in troubled and trouble == "hangs":
            await mended.wait()
        elif name in troubled:
            return {"modle": 1 / (trouble != "raises")}
        return Account(metadata["customer"], used).objects | {"deps": name}

    options = Account("house", used).objects | DEFERRING | {"for_root": for_root, "deps": "house"}
    async with retinue.open(store, **options) as engine:
        leads = [await engine.root(name, metadata={"customer": name}) for name in ("bo", "ada")]
        bo, ada = [await lead.submit("Save it.") for lead in leads]
        await eventually(lambda: len(used) == 2 and len(events(store, "approval.requested")) == 2)
    troubled.add("bo")
    async with retinue.open(store, **options) as engine:
        await approve_all(engine)
        assert (await (await engine.find("ada")).result(ada)).output == "Saved."
        waiting = await engine.find("bo")
        await waiting.submit("This is stored all the same.")
        cause = {"raises": "ZeroDivisionError", "hangs": "no answer"}.get(trouble, "but not modle")
        await eventually(lambda: cause in (agents(store)["bo"].waiting_for or ""))
        assert [each.label for each in (await engine.health()).stranded] == ["bo"]
        troubled.clear()
        mended.set()
        assert (await waiting.result(bo)).output == "Saved."
    assert set(used) == {"ada model", "ada tool with ada", "bo model", "bo tool with bo"}


@pytest.mark.contract("SVC-2")
@pytest.mark.parametrize("obstacle", ["the failure has expired", "the store is away"])
async def test_a_run_says_why_it_waits_even_if_the_first_try_to_record_that_fails(
    path, quick, monkeypatch, obstacle
):
    objects = Account("bo", []).objects
    async with retinue.open(path, **DEFERRING, for_root=lambda name, metadata: objects) as engine:
        lead = await engine.root("bo")
        await lead.submit("Save it.")
        await eventually(engine.approvals)
    async with retinue.open(path) as engine:  # The run rests until it is approved.
        await approve_all(engine)
    monkeypatch.setattr(supplies, "RETRY_SECONDS", 3600)
    obstacles, execute, is_open = [obstacle], Writer.execute, asyncio.Event()

    async def fail_once_open(name, metadata):
        await is_open.wait()
        raise KeyError(name)

    async def execute_after_an_obstacle(writer, cause, command, *needs):
        if obstacles and getattr(command, "func", None) is orphans.record_what_is_missing:
            if obstacles.pop() == "the store is away":
                raise retinue.StoreUnavailable("it is away")
            engine._runtime.catalog.supplies.forget(lead.id)
        return await execute(writer, cause, command, *needs)

    monkeypatch.setattr(Writer, "execute", execute_after_an_obstacle)
    async with retinue.open(path, **DEFERRING, for_root=fail_once_open) as engine:
        is_open.set()
        await eventually(lambda: "KeyError" in (agents(path)["bo"].waiting_for or ""))
    assert not obstacles


@pytest.mark.contract("SVC-2")
async def test_a_failure_of_for_root_creates_no_root_and_changes_no_stored_root(path):
    answers = [Account("ada", []).objects]
    options = Account("house", []).objects | {"for_root": lambda name, metadata: answers.pop()}
    async with retinue.open(path, **options) as engine:
        await engine.root("ada")
        before = events(path)
        await engine.root("ada")
        with pytest.raises(retinue.MissingDependency, match="for_root failed: IndexError"):
            await engine.root("bo")
        with pytest.raises(retinue.NotFound):
            await engine.root("bo", create=False)
    assert events(path) == before


@pytest.mark.contract("SVC-2")
async def test_a_tree_follows_for_root_to_another_model_and_needs_it_from_then_on(path):
    used, approves = [], {"approver": lambda approval: True}

    def supplying(model):
        return lambda name, metadata: Account(model, used, model).objects | {"deps": name}

    async with retinue.open(path, for_root=supplying("old"), **approves) as engine:
        lead = await engine.root("ada")
        await lead.wait((child := await lead.spawn("Save it.")).id)
    used.clear()
    async with retinue.open(path, for_root=supplying("new"), **approves) as engine:
        lead = await engine.find("ada")
        await lead.result(await lead.send_message(child.id, "Again."))
    assert used == ["new model", "new tool with ada", "new model"]
    async with retinue.open(path, **Account("house", used, "old").objects) as engine:
        with pytest.raises(retinue.MissingDependency, match="the deps that for_root supplies"):
            await (await engine.root("ada", create=False)).run("Go.")


@pytest.mark.contract("SVC-2")
async def test_an_engine_holds_supplied_objects_only_while_their_tree_works(quick):
    alive, gate = weakref.WeakValueDictionary(), Gate()

    def for_root(name, metadata):
        model = alive[name] = Script(busy=[gate])
        return {"model": model}

    async with retinue.open(":memory:", for_root=for_root) as engine:
        busy = await engine.root("busy")
        message = await busy.submit("Go.")
        for number in range(5):
            await (await engine.root(f"c{number}")).run("Go.")
        await eventually(lambda: gc.collect() >= 0 and list(alive) == ["busy"])
        gate.open()
        assert (await busy.result(message)).output == "through"
        assert (await (await engine.find("c0")).run("Again.")).status == "completed"


@pytest.mark.contract("SVC-2")
async def test_only_so_many_idle_roots_keep_their_objects(monkeypatch):
    monkeypatch.setattr(supplies, "IDLE_ROOTS", 3)
    alive = weakref.WeakSet()

    def for_root(name, metadata):
        alive.add(model := Script())
        return {"model": model}

    async with retinue.open(":memory:", for_root=for_root) as engine:
        for number in range(12):
            await (await engine.root(f"c{number}")).run("Go.")
        gc.collect()
        assert len(alive) == 3


@pytest.mark.contract("SVC-2")
async def test_every_engine_lets_go_of_an_erased_roots_objects(path):
    account, model = Account("ada", []), TestModel()
    held = [weakref.ref(account), weakref.ref(model)]
    async with retinue.open(path) as engine, retinue.open(path) as other:
        await engine.root("ada", model=model, tools=[account.save])
        del account, model
        await other.erase("ada")
        await eventually(lambda: gc.collect() >= 0 and not any(each() for each in held))


@pytest.mark.contract("SVC-2", "SVC-5")
@pytest.mark.slow
@pytest.mark.parametrize("placement", ["process", "remote"])
async def test_a_station_and_a_worker_get_the_objects_and_the_types_from_the_app(
    path, cli, placement
):
    app = "support.placed_customers:APP"
    if placement == "remote":
        cli.start("worker", "--app", app, "--store", path)
    async with retinue.open(path, app=app, placement=placement) as engine:
        lead = await engine.root("ada", metadata={"plan": "gold", "program": os.getpid()})
        result = await lead.delegate(str(os.getpid()), agent_type=placed_customers.CLERK)
    assert result.structured == placed_customers.Answer(said="gold for ada; stamped elsewhere")


async def test_a_tool_sees_the_context_variables_of_the_call_that_asked_for_its_work():
    request_id, at_open = contextvars.ContextVar("request"), contextvars.ContextVar("open")
    seen, gate = [], Gate(call("look"))

    def look() -> str:
        """Looks."""
        seen.append((request_id.get(None), at_open.get()))
        request_id.set("changed by a tool")
        return "ok"

    def respond(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Done."
        return {"Hold.": gate(request), "Pass it on.": foreground("helper")}.get(
            last.text, call("look")
        )

    async def as_caller(name, function, *arguments):
        variables = contextvars.Context()
        if name:
            variables.run(request_id.set, name)
        return await asyncio.create_task(function(*arguments), context=variables)

    at_open.set("engine")
    async with retinue.open(":memory:", model=ScriptedModel(respond), tools=[look]) as engine:
        lead = await engine.root("lead")
        for name, prompt in (("first", "Hold."), ("queued", "Go."), (None, "Go.")):
            last = await as_caller(name, lead.submit, prompt)
        gate.open()
        await lead.result(last)
        await as_caller("inherited", lead.run, "Pass it on.")
        await as_caller("child", lead.delegate, "Go.")
        other = await engine.root("other")
        await other.wait((child := await as_caller("spawn", other.spawn, "Go.")).id)
        await other.result(await as_caller("follow-up", other.send_message, child.id, "Go."))
    callers = ["first", "queued", None, "inherited", "child", "spawn", "follow-up"]
    assert seen == [(caller, "engine") for caller in callers]
