"""Tests random commands and restarts against a reference model of what each should do."""

import asyncio
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import retinue
from retinue.adapters.store.opening import open_store
from retinue.domain.aggregates.agent import Agent
from retinue.engine.commit.unit_of_work import UnitOfWork
from retinue.projections import resume
from retinue.projections.directory.fold import Directory
from retinue.projections.tables import stream_rows
from retinue.testing import Reply, ScriptedModel
from support.script import background, check_pairs, eventually
from support.stores import agents, assert_projections_equal_a_refold, events

pytestmark = pytest.mark.slow
MAX_RUNNING = 4


@dataclass
class Expected:
    """The reference model of one agent. `busy` means that its model has been asked."""

    label: str
    parent: "Expected | None"
    one_shot: bool = False
    live: bool = True
    busy: bool = True
    parked: bool = False
    status: str | None = None
    orders: list = field(default_factory=list)
    read: list = field(default_factory=lambda: ["Go."])
    unread_notices: int = 0
    notices: int = 0
    children: list = field(default_factory=list)

    @property
    def activity(self):
        if self.live:
            return "running" if self.busy else "waiting"
        return "done" if self.one_shot else "ready"

    def subtree(self):
        return [self, *(each for child in self.children for each in child.subtree())]

    def go_on(self):
        """What an agent with no open turn does next."""
        if self.busy or self.parked or self.activity == "done":
            return
        if self.orders or self.unread_notices:
            self.live = self.busy = True
            self.read += self.orders[:1]
            self.orders, self.unread_notices = self.orders[1:], 0
        elif self.live and not any(each.live for each in self.subtree()[1:]):
            self.end("completed")

    def end(self, status):
        self.live, self.busy, self.status = False, False, status
        self.parent.notices += 1
        self.parent.unread_notices += 1
        ancestor = self.parent
        while ancestor:
            ancestor.go_on()
            ancestor = ancestor.parent

    def halt(self, status):
        self.parked = True
        for child in self.children if status != "interrupted" else ():
            child.stop()
        if self.live:
            self.end(status)

    def stop(self):
        self.orders = []
        self.halt("killed")


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = str(Path(self.folder.name, "store.db"))
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.root = Expected("lead", None, live=False, busy=False, parked=True)
        self.asked, self.serial = {}, 0
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(resume, "SNAPSHOT_EVERY", 4)

    async def respond(self, request):
        check_pairs(request.messages)
        answer = asyncio.get_running_loop().create_future()
        self.asked[request.label] = request, answer
        return await answer

    @initialize()
    def open(self):
        async def opening():
            opened = retinue.open(
                self.store, model=ScriptedModel(self.respond), limits=retinue.Limits(recoveries=99)
            )
            self.engine = await self.stack.enter_async_context(opened)
            self.lead = await self.engine.root(
                "lead", max_depth=9, budget=retinue.Budget(max_running=MAX_RUNNING)
            )

        self.runner.run(opening())

    @rule(crash=st.booleans())
    def restart(self, crash):
        with pytest.MonkeyPatch.context() as patch:
            if crash:
                patch.setattr(UnitOfWork, "emit", lambda *arguments: None)
            self.runner.run(self.stack.aclose())
        self.open()
        for agent in self.root.subtree():
            if agent.busy:  # Its model is asked again, with the notices that have come since.
                agent.unread_notices = 0

    @rule(one_shot=st.booleans())
    def start(self, one_shot):
        label = self.new_label()
        start = self.lead.start_job if one_shot else self.lead.spawn
        if self.accepts(
            start("Go.", label=label), None if self.has_room() else retinue.BudgetExceeded
        ):
            self.root.children.append(Expected(label, self.root, one_shot))

    @precondition(lambda self: self.root.children)
    @rule(data=st.data())
    def send(self, data):
        agent, text = self.pick(data), f"Message {self.new_label()}."
        refusal = None if agent.live or self.has_room() else retinue.BudgetExceeded
        sending = self.engine._runtime.commands.send(
            "operator", self.id_of(agent), self.engine._inputs.prompt(text)
        )
        if self.accepts(sending, retinue.Unsupported if agent.one_shot else refusal):
            agent.orders.append(text)
            agent.parked = False
            agent.go_on()

    @precondition(lambda self: any(each.busy for each in self.root.subtree()))
    @rule(data=st.data(), how=st.sampled_from(["say", "say", "delegate", "delegate", "fail"]))
    def answer(self, data, how):
        agent, label = self.pick(data, busy=True), self.new_label()
        _, answer = self.asked.pop(agent.label)
        answer.set_result(
            {"say": "Said.", "delegate": background(label), "fail": Reply(finish="refusal")}[how]
        )
        if how == "say":
            agent.busy = False
            agent.go_on()
        elif how == "fail":
            agent.halt("failed")
        else:
            agent.unread_notices = 0
            agent.children += [Expected(label, agent)] if self.has_room() else []
        responses = len(events(self.store, "model.responded"))
        self.runner.run(eventually(lambda: len(events(self.store, "model.responded")) > responses))

    @precondition(lambda self: self.root.children)
    @rule(data=st.data())
    def interrupt(self, data):
        agent = self.pick(data)
        interrupted = self.runner.run(self.lead.interrupt(self.id_of(agent)))
        assert interrupted == (agent.busy and not agent.one_shot)
        if interrupted:
            agent.halt("interrupted")

    @precondition(lambda self: self.root.children)
    @rule(data=st.data())
    def stop(self, data):
        agent = self.pick(data)
        self.runner.run(self.lead.stop(self.id_of(agent)))
        agent.stop()

    @invariant()
    def the_engine_agrees_with_the_model(self):
        everyone = self.root.subtree()
        expected = [(each.label, each.activity, each.status) for each in everyone]
        busy = {each.label: each for each in everyone if each.busy}

        def observed():
            asked = {label for label, (_, answer) in self.asked.items() if not answer.done()}
            listed = [(row.label, row.activity, row.status) for row in agents(self.store).values()]
            return listed, asked

        with suppress(TimeoutError):
            self.runner.run(eventually(lambda: observed() == (expected, set(busy))))
        assert observed() == (expected, set(busy))
        for label, agent in busy.items():
            heard = [each.text for each in self.asked[label][0].messages if each.role == "user"]
            assert [text for text in heard if "<notice" not in text] == agent.read
            assert len(heard) - len(agent.read) == agent.notices - agent.unread_notices
        accepted = events(self.store, "message.accepted")
        notices = Counter(event.stream for event in accepted if event.data["kind"] == "notice")
        assert [notices[row.id] for row in agents(self.store).values()] == [
            each.notices for each in everyone
        ]

    @invariant()
    def the_projections_equal_a_refold(self):
        assert_projections_equal_a_refold(self.store)
        with closing(open_store(self.store, "read")) as store, store.reading():
            for row in agents(self.store).values():
                refolded = Agent(row.id, row.root_id)
                for stored in stream_rows(store, row.id):
                    resume.fold(refolded, stored)
                assert resume.load_agent(store, Directory(store).get(row.id)) == refolded

    def teardown(self):
        self.runner.run(self.stack.aclose())
        self.runner.close()
        self.folder.cleanup()
        self.patch.undo()

    def pick(self, data, busy=False):
        candidates = [each for each in self.root.subtree()[1:] if each.busy or not busy]
        return candidates[data.draw(st.integers(0, len(candidates) - 1))]

    def id_of(self, agent):
        return agents(self.store)[agent.label].id

    def new_label(self):
        self.serial += 1
        return f"agent{self.serial}"

    def has_room(self):
        return sum(each.live for each in self.root.subtree()) < MAX_RUNNING

    def accepts(self, command, refusal):
        if refusal:
            with pytest.raises(refusal):
                self.runner.run(command)
        else:
            self.runner.run(command)
        return not refusal


@pytest.mark.contract("LOG-4", "REC-1", "MSG-5")
@pytest.mark.parametrize("number", range(8))
def test_random_commands_and_restarts(number):
    """Each seed is a test of its own, so that the 200 examples spread over the cores."""
    machine = seed(number)(lambda: Machine())
    run_state_machine_as_test(
        machine, settings=settings(phases=[Phase.generate], max_examples=25, stateful_step_count=30)
    )
