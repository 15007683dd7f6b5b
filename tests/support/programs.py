"""Programs that tests run in separate processes, with `Cli.fork`."""

import asyncio
import os
import resource
import signal
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path

from pydantic_core import to_json

import retinue
from retinue.adapters.store.leases import Leases
from retinue.adapters.store.opening import migrate_store
from retinue.adapters.store.postgres_store import PostgresStore
from retinue.adapters.store.sql import SqlStore
from retinue.bootstrap import wiring
from retinue.engine.commit import transaction_thread
from retinue.testing import ScriptedModel, call
from support.script import Gate, Script, background, eventually, wait_for


def program(function):
    """Turns an async function into a plain function that runs it in a new event loop."""
    return wraps(function)(lambda *arguments: asyncio.run(function(*arguments)))


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def record(text):
    """Appends a line to the file `effects`, which the test reads."""
    with Path("effects").open("a") as file:
        print(text, file=file)


@program
async def delegate_until_refused(store, name, attempts, max_agents):
    """Waits for the file `go`, and delegates `attempts` times under a shared root's budget."""
    await eventually(Path("go").exists)
    async with retinue.open(store, model=Script()) as engine:
        lead = await engine.root("shared", budget=retinue.Budget(max_agents=max_agents))
        for attempt in range(attempts):
            try:
                print((await lead.delegate("Go.", label=f"{name}-{attempt}")).status)
            except retinue.BudgetExceeded:
                print("refused")


@program
async def die_right_after_an_acknowledgement(store):
    async with retinue.open(store, model=ScriptedModel(lambda _: asyncio.Event().wait())) as engine:
        lead = await engine.root("lead")
        child = await lead.spawn("First.", label="child")
        print(await lead.send_message(child.id, "Second."), flush=True)
        die()


@program
async def hold_a_model_call(store):
    async with retinue.open(store, model=ScriptedModel(lambda _: asyncio.Event().wait())) as engine:
        await (await engine.root("held")).run("Go.")


@program
async def die_in_a_tool(store, effect, idempotent, deaths):
    """Runs a tool that takes effect and then, the first `deaths` times, kills its process."""

    @retinue.tool(effect=effect, idempotent=idempotent)
    def charge(ctx: retinue.Context) -> str:
        record(ctx.idempotency_key)
        if len(Path("effects").read_text().split()) <= deaths:
            die()
        return "charged"

    model = Script(
        lead=[background("child"), "Noted."],
        child=[["Charging.", call("charge")], lambda request: request.messages[-1].text],
    )
    limits = retinue.Limits(recoveries=2)
    async with retinue.open(store, model=model, tools=[charge], limits=limits) as engine:
        await (await engine.root("lead")).run("Go.", key="once")


@program
async def answer_when_told(store, name, lease):
    """Runs one child, whose model asks for a tool once the file `answer-{name}` exists."""
    wiring.Leases = lambda store, _: Leases(store, lease)

    async def first_step(request):
        record(f"{name}-asked")
        await eventually(Path(f"answer-{name}").exists)
        return call("act")

    @retinue.tool
    def act() -> str:
        record(f"{name}-acted")
        return name

    model = Script(job=[first_step, lambda request: request.messages[-1].text])
    async with retinue.open(store, model=model, tools=[act]) as engine:
        lead = await engine.root("lead")
        print((await lead.delegate("Go.", label="job", key="job")).output)


def use_up_descriptors(held):
    """Opens files until no more can be opened. The `ExitStack` `held` closes them."""
    with suppress(OSError):
        while True:
            held.callback(os.close, os.open(os.devnull, os.O_RDONLY))


@program
async def run_out_of_descriptors(store):
    """Uses up all file descriptors for several leases, and then waits for another engine."""
    wiring.Leases = lambda store, _: Leases(store, 0.5)
    renew, renewals = Leases._renew, []
    Leases._renew = lambda *arguments: renewals.append(1) or renew(*arguments)

    @retinue.tool(effect="read")
    async def burst() -> str:
        with ExitStack() as held:
            use_up_descriptors(held)
            before = len(renewals)
            # The sweeper looks at the other engine's process once a second.
            await eventually(lambda: len(renewals) > before + 25)
        return "Done."

    model = Script(lead=[call("burst"), "Over."], shared=[gate := Gate()])
    async with (
        retinue.open(store, model=model, tools=[burst]) as engine,
        retinue.open(store, model=model) as other,
    ):
        message = await (await other.root("shared")).submit("Go.")
        starved = await (await engine.root("lead")).run("Go.")
        waiting = asyncio.create_task((await engine.root("shared", tools=[])).result(message))
        gate.open()
        print(starved.status, (await waiting).status)


@program
async def end_with_no_descriptors(store):
    """Ends a run that has a background process, and then closes, both with no descriptor free."""

    def answer(request):
        use_up_descriptors(held)
        asyncio.get_running_loop().call_later(0.5, held.close)
        return "Started."

    model = Script(lead=[call("Bash", command="sleep 600 & echo $! > pid"), answer])
    policy = retinue.Policy(mode="bypassPermissions")
    with ExitStack() as held:
        async with retinue.open(store, model=model, tools=["Bash"], policy=policy) as engine:
            await (await engine.root("lead")).run("Go.")
            use_up_descriptors(held)


def abandon_the_event_loop(store):
    """Closes an event loop on which an engine is still open, and waits for the lease's thread."""
    wiring.Leases = lambda store, _: Leases(store, 0.5)
    loop, engine = asyncio.new_event_loop(), retinue.open(store)
    loop.run_until_complete(engine.__aenter__())
    loop.close()
    wait_for(lambda: "retinue-lease" not in [thread.name for thread in threading.enumerate()])
    print("the thread has ended", flush=True)
    os._exit(0)


@program
async def freeze_while(store, doing):
    """Freezes this process with SIGSTOP inside one "reading" or "writing" transaction.

    PostgreSQL ends the idle transaction only after the engine's time limit for retries has passed.
    """
    transaction_thread.RETRY_LIMIT_SECONDS = 0.2
    name = {"reading": "reading", "writing": "writing_trees"}[doing]
    transaction = getattr(PostgresStore, name)

    @contextmanager
    def freezing(self, *request):
        with transaction(self, *request) as position:
            if threading.current_thread().name.startswith(("retinue-store", "retinue-read")):
                setattr(PostgresStore, name, transaction)
                [(backend,)] = self.database.execute("SELECT pg_backend_pid()")
                self.database.execute("SET LOCAL idle_in_transaction_session_timeout = '500ms'")
                record(str(backend))
                signal.raise_signal(signal.SIGSTOP)
            yield position

    async with retinue.open(store, model=Script()) as engine:
        lead = await engine.root("lead")
        setattr(PostgresStore, name, freezing)
        print(await lead.list_agents(), (await lead.delegate("Go.")).status)


@program
async def fill_the_disk(store, room):
    """Limits files to `room` bytes, and then delegates a small task and a task that cannot fit."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    async with retinue.open(store, model=Script(big=["x" * 2 * room])) as engine:
        lead = await engine.root("lead")
        print((await lead.delegate("Go.", label="small")).status)
        try:
            await lead.delegate("Go.", label="big", key="big")
        except retinue.RetinueError as error:
            print(error.code)


@program
async def edit_in_three_worktrees(store):
    """Runs three children in worktrees, each of which then starts a long command.

    The commands outlast the test, unless the engine is killed first.
    """
    linger = call("Bash", command="setsid sleep 600 & touch $HOME/at-$$; sleep 600")
    model = Script(
        lead=[
            [
                call("subagent", description=label, prompt="Go.", isolation="worktree")
                for label in ("editor", "committer", "reader")
            ],
            "Over.",
        ],
        editor=[
            call("Edit", file_path="notes.txt", old_string="first", new_string="2"),
            linger,
            ".",
        ],
        committer=[call("Bash", command="date >new; git add new; git commit -m new"), linger, "."],
        reader=[call("Read", file_path="notes.txt"), linger, "."],
    )
    options = {
        "tools": ["Read", "Edit", "Bash"],
        "policy": retinue.Policy(mode="bypassPermissions"),
    }
    async with retinue.open(store, model=model, **options) as engine:
        result = await (await engine.root("lead")).run("Go.", key="once")
        print(to_json(result).decode())


def die_before_an_upgrade_commits(store):
    upgrade = SqlStore._upgrade_from

    def upgrade_and_die(self, found):
        upgrade(self, found)
        os.kill(os.getpid(), signal.SIGKILL)

    SqlStore._upgrade_from = upgrade_and_die
    migrate_store(store)
