"""The program that wrote the golden stores that hold unfinished work.

`begin` starts a tree of every kind, and blocks each unfinished tree at a chosen point. A later
engine runs the same model and tools without blocking, and so finishes those trees. The stores in
tests/golden depend on the labels and steps below, so you may add new labels and steps but must not
change the existing ones.
"""

import asyncio
from contextlib import asynccontextmanager

import retinue
from retinue.bootstrap.wiring import boot, real_ports
from retinue.domain.decisions.root_settings import RootSettings
from retinue.domain.values.definitions import BUILT_IN, Definition, Memory, Roster, Skill
from retinue.domain.values.hooks import Hook
from retinue.scenarios.fake_host import FakeHost
from retinue.testing import ModelFailure, Reply, ScriptedModel, call
from support.script import background, eventually, foreground, on_child, reaches

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PAGE = "Flour, butter, salt and yeast were weighed on arrival and found as ordered. " * 11
# Each pair is the label and the step of a model call that blocks.
HELD_STEPS = {
    *(("slow", 0), ("job", 0), ("persona", 0), ("held clerk", 0), ("reader", 4), ("ada", 1)),
    *(("helper", 0), ("hook to come", 0), ("worker", 0), ("grant", 2), ("twin", 0)),
}
# One request for a summary and two calls of the tool `carry` also block.
OTHERS_HELD = 3
CLERK = Definition(
    name="clerk",
    description="Keeps the books.",
    prompt="You keep the books.",
    source="flag",
    disallowed_tools=("publish",),
    skills=(Skill(name="sums", text="Add twice."),),
    initial_prompt="Open the ledger first.",
    memory=Memory(scope="project", folder="/pretend/memory"),
)


def clerk(label):
    return call("subagent", description=label, prompt="Go.", agent_type="clerk")


def result(n):
    return call("structured_output", n=n)


def fails(kind, times, retry_after=None):
    """Returns a step whose first `times` attempts fail."""

    def step(request):
        failure = ModelFailure(kind, f"a {kind} failure", retry_after)
        return Reply("Half", failure=failure) if request.attempt <= times else "Whole."

    return step


def answering(tool, **arguments):
    """Returns a step that calls the tool with the request id from the latest message."""

    def step(request):
        request_id = request.messages[-1].text.split('request_id="')[1].partition('"')[0]
        return call(tool, request_id=request_id, **arguments)

    return step


PAGES = [[call("page"), call("page")]] * 3
STEPS = {
    # These trees are finished in the golden stores.
    "retried": [fails("passing", 2)],
    "gave up": [fails("passing", 99)],
    "broken": [fails("permanent", 99)],
    "hook denied": ["Done."],
    "refusing": [Reply("No.", finish="refusal")],
    "silent": [[call("page")], ""],
    "refused": [
        [
            *(call("publish"), call("wipe"), call("refund"), call("subagent", prompt=1)),
            *(call("send_message", agent_id="0", message="Hello."), clerk("too deep")),
            *(call("subagent", description="x", prompt="Go.", agent_type="baker"), call("report")),
        ],
        "Done.",
    ],
    "counted": [[result(1), call("publish"), foreground("late"), result(2)]],
    "overflowing": [*PAGES, fails("context-full", 1)],
    "stopper": [background("stopped"), on_child("stop_agent"), "Done."],
    "chatty": [call("report", message="Half way."), "Done."],
    # These trees are unfinished.
    "waiting": [[background("job"), foreground("slow")], on_child("wait_agent"), "Done."],
    "watching": [background("porter"), on_child("wait_agent"), "Done."],
    "porter": [call("carry"), "Done."],
    "persona": [foreground("grandchild"), "Done."],
    "types": [[clerk("first clerk"), clerk("held clerk")], "Done."],
    "held clerk": [[foreground("helper of clerk"), clerk("third clerk")], "Done."],
    "asking": [call("refund"), "Done."],
    "grant": [call("publish"), call("page"), [call("publish"), call("page")], "Done."],
    "reader": [*PAGES, *PAGES, "Done."],
    "summarising": [*PAGES, *PAGES, "Done."],
    "forking": ["Done.", foreground("twin", tool="subagent_fork"), "Done."],
    "coordinator": [foreground("worker"), "Waiting.", "Done."],
    "isolated": [
        call("subagent", description="editor", prompt="Go.", isolation="worktree"),
        "Done.",
    ],
    "editor": [foreground("helper"), "Done."],
    "retrying": [fails("passing", 1, retry_after=5)],
    # In format 1, the result was accepted first, and the call after it was still started.
    "counting": [[call("carry"), result(1), call("publish"), result(2)]],
    "ada": [
        [call("task_create", subject="Choose a flour"), call("task_claim", task_id=2)],
        call("task_complete", task_id=2, result="Rye."),
        "Done.",
    ],
    "bo": [call("submit_plan", plan="Bake."), "Done."],
    "cy": [
        call("team_message", to="lead", message="Ready."),
        "Done.",
        answering("answer_shutdown", approve=False, reason="Not yet."),
        "Done.",
    ],
    "dee": [call("submit_plan", plan="Sell."), "Done."],
}


class Program:
    """The model and the tools. If `holding` is true, they block forever at the chosen points."""

    def __init__(self, *, holding):
        self.holding, self.held, self.requests, self.ran = holding, 0, [], []

        @retinue.tool(effect="read")
        def page() -> str:
            """Reads a page of the ledger."""
            return PAGE

        @retinue.tool(effect="write")
        def publish(ctx: retinue.Context) -> str:
            """Publishes."""
            self.ran.append(("publish", ctx.agent_id))
            return "Published."

        @retinue.tool(effect="write")
        async def carry(ctx: retinue.Context) -> str:
            """Carries a sack."""
            self.ran.append(("carry", ctx.agent_id))
            await self._hold()
            return "Carried."

        @retinue.tool(effect="write", needs_approval=True)
        def refund(ctx: retinue.Context) -> str:
            """Pays a customer back."""
            self.ran.append(("refund", ctx.agent_id))
            return "Paid."

        self._tools = [page, publish, carry, refund]

    def open(self, store):
        options = {"model": ScriptedModel(self._respond), "tools": self._tools, "drain_timeout": 0}
        return boot(real_ports(store, "create", FakeHost("changed")), options)

    async def _hold(self):
        if self.holding:
            self.held += 1
            await asyncio.Event().wait()

    async def _respond(self, request):
        self.requests.append(request)
        if request.summarising:
            if request.label == "summarising":
                await self._hold()
            return "The ledger was in order so far."
        if (request.label, request.step) in HELD_STEPS:
            await self._hold()
        steps = STEPS.get(request.label, ["Done."])
        step = steps[min(request.step, len(steps) - 1)]
        return step(request) if callable(step) else step


async def root(engine, name, **settings):
    """Opens a root with settings that `Engine.root` accepts only from files."""
    roster = Roster(definitions=(*BUILT_IN, CLERK))
    opener = engine._opener
    defaults = dict(opener.defaults) | {"roster": roster}
    await engine._runtime.commands.open_root(name, RootSettings(**defaults | settings))
    return await engine.find(name)


@asynccontextmanager
async def begin(store):
    """Starts all the trees, and keeps the engine open while the unfinished trees are blocked."""
    program = Program(holding=True)
    async with program.open(store) as engine:
        await _finish_some(engine)
        await _start_others(engine)
        await _start_a_team(engine)
        await eventually(lambda: program.held == len(HELD_STEPS) + OTHERS_HELD)
        retrying = await root(engine, "retrying")
        await retrying.submit("Go.")
        async for event in retrying.watch():
            if getattr(event, "type", None) == "model.failed":
                break
        yield


STOP_HOOK = (Hook(event="Stop", command="pretend deny"),)


async def _finish_some(engine):
    settings = {
        "gave up": {"limits": retinue.Limits(model_attempts=2)},
        "hook denied": {"hooks": STOP_HOOK},
        "refused": {"max_depth": 0, "policy": retinue.Policy(deny=["publish"])},
    }
    names = ("retried", "gave up", "broken", "hook denied", "refusing", "silent", "refused")
    for name in (*names, "overflowing", "stopper"):
        await (await root(engine, name, **settings.get(name, {}))).run("Go.")
    await (await root(engine, "counted")).run("Count.", output_type=COUNT)
    listener = await root(engine, "listener")
    await listener.wait((await listener.spawn("Go.", label="chatty")).id)
    await listener.run("What did you hear?")


async def _start_others(engine):
    small = retinue.Limits(context_tokens=3000)
    for name, settings in {
        **{name: {} for name in ("waiting", "watching", "types")},
        "asking": {"defer_approvals": True},
        "reader": {"limits": small},
        "summarising": {"limits": small},
        "coordinator": {"coordinator": True},
        "isolated": {"workspace": "/"},
        "hook to come": {"hooks": STOP_HOOK},
    }.items():
        await (await root(engine, name, **settings)).submit("Go.")
    await (await root(engine, "counting")).submit("Count.", output_type=COUNT)

    presets = await root(engine, "presets")
    await presets.spawn(
        "Go.", label="persona", persona="You are brief.", tools=["page", "subagent"], max_depth=2
    )

    forking = await root(engine, "forking")
    await forking.run("Remember the rye.")
    await forking.submit("Have it checked.")

    hooks = (Hook(event="PreToolUse", matcher="page", command="pretend ask"),)
    policy = retinue.Policy(ask=["publish"])
    grant = await root(engine, "grant", defer_approvals=True, hooks=hooks, policy=policy)
    await grant.submit("Go.")
    for _ in range(2):
        [approval] = await eventually(lambda: engine.approvals(grant))
        await engine.approve(approval.id, by="manager", always=True)


async def _start_a_team(engine):
    lead = await root(engine, "crew", team=True)
    team = lead.team
    await team.spawn_teammate("cy", "Say when you are ready.")
    await reaches(lead, "cy", "completed")
    await team.request_shutdown("cy")
    await reaches(lead, "cy", "completed")
    await team.spawn_teammate("dee", "Plan first.", plan_required=True)
    await reaches(lead, "dee", "completed")
    [plan] = await engine.approvals(lead)
    await engine.approve(plan.id, by="manager")
    await reaches(lead, "dee", "completed")
    await team.create_task("Sweep", owner="dee")
    await reaches(lead, "dee", "completed")
    await team.acting_as("dee").complete_task((await team.acting_as("dee").claim_task(1)).id)
    await team.spawn_teammate("bo", "Plan first.", plan_required=True)
    await reaches(lead, "bo", "completed")
    await lead.run("How is the team?")
    await team.spawn_teammate("ada", "Take the task.")
