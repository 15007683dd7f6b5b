"""The resource ledger as people read it: all that one agent owns or has owned."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse

from ..domain import events as e
from ..domain.agent import Agent
from ..domain.approvals import NO_APPROVER, Approval, pending
from ..domain.errors import Damaged
from ..domain.records import Record, is_blank, unseal
from .directory import Directory
from .resume import load_agent
from .tables import PAGE, Selection, Tables
from .teams import pending_plan

_STATES = {e.ResourceReady: "held", e.ResourceReleasing: "releasing"}


@dataclass(frozen=True, slots=True)
class Holding:
    """`state` is `acquiring`, `held` or `releasing`, or what became of it."""

    kind: str
    id: str
    state: str
    host: str | None = None
    detail: str | None = None


class Holdings:
    def __init__(self) -> None:
        self._by_id: dict[str, Holding] = {}

    def apply(self, record: Record) -> None:
        event, known = record.event, self._by_id
        if isinstance(event, e.ResourceAcquired):
            name = event.server.name if event.server else None
            known.setdefault(event.id, Holding(event.kind, event.id, "acquiring", event.host, name))
        elif isinstance(event, e.ResourceReady | e.ResourceReleasing):
            known[event.id] = replace(known[event.id], state=_STATES[type(event)])
            if isinstance(event, e.ResourceReady) and (checkout := event.checkout):
                where = f"{checkout.path} on {checkout.branch}"
                known[event.id] = replace(known[event.id], detail=where)
        elif isinstance(event, e.ResourceReleased):
            detail = ": ".join(filter(None, (known[event.id].detail, event.detail))) or None
            known[event.id] = replace(known[event.id], state=event.fate, detail=detail)

    def of(self, agent: Agent, messages: int) -> tuple[Holding, ...]:
        """With what the agent holds in the log itself."""
        held = [
            Holding("transcript", agent.id, "held", detail=f"messages: {messages}"),
            Holding("inbox", agent.id, "held", detail=f"unread: {len(agent.inbox)}"),
            *self._by_id.values(),
        ]
        if (run := agent.run) and run.hook_at:
            processes = agent.ledger.find("processes")
            held.append(Holding("hook", run.id, "held", processes.host if processes else None))
        if run and agent.placement == "remote":
            where = f"on worker {run.engine}" if run.engine else "it waits for a worker"
            held.append(
                Holding("remote", run.id, "held" if run.engine else "acquiring", None, where)
            )
        if (asked := agent.open_approval) and (call := agent.due_call):
            held.append(Holding("approval", asked.id, "held", detail=call.name))
        held += [Holding("approval", request, "held") for request in agent.open_requests]
        if run and agent.route in ("job", "continuable"):
            held.append(Holding("notice", run.id, "held", detail=f"owed to {agent.parent}"))
        return tuple(held)


def pending_approvals(tables: Tables, agent_id: str | None) -> list[Approval]:
    """In one subtree, or in every tree."""
    directory = Directory(tables)
    within = None if agent_id is None else directory.get(agent_id).path
    found = []
    for entry in directory.select(Selection(within=within, asking=True)):
        with suppress(Damaged):
            agent = load_agent(tables, entry)
            found += [pending(agent), pending_plan(tables, agent)]
    return list(filter(None, found))


def unattended(tables: Tables, root: str, after: int) -> int:
    """How many calls in the tree were denied, since a position, because there was nobody to ask."""
    count = 0
    while rows := tables.log(after, PAGE, [e.ApprovalAnswered.type]):
        after = rows[-1].position
        for record in map(unseal, filterfalse(is_blank, rows)):
            if record.root == root and isinstance(record.event, e.ApprovalAnswered):
                count += record.event.reason == NO_APPROVER
    return count
