"""Lists, for people to read, all the resources that one agent owns or has owned."""

from dataclasses import dataclass, replace

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.events.codec import Record
from .branches import FromSource

_STATES = {e.ResourceReady: "held", e.ResourceReleasing: "releasing"}
_OPEN = ("acquiring", "held", "releasing")


@dataclass(frozen=True, slots=True)
class ResourceUse:
    """One resource that an agent owns or has owned.

    `state` is `acquiring`, `held` or `releasing` while the agent has the resource. Afterwards it is
    `released`, `kept`, `failed` or `unreachable`, and a kept worktree may later be `removed`. In a
    branch, a resource of the source has `from_source`, and is `dropped` if the agent still had it
    at the cut.
    """

    kind: str
    id: str
    state: str
    host: str | None = None
    detail: str | None = None
    from_source: FromSource | None = None


class ResourceHistory:
    """Folds an agent's resource events into the latest state of each resource."""

    def __init__(self) -> None:
        self._by_id: dict[str, ResourceUse] = {}

    def apply(self, record: Record) -> None:
        event, known = record.event, self._by_id
        if isinstance(event, e.ResourceAcquired):
            name = event.server.name if event.server else None
            known.setdefault(
                event.id, ResourceUse(event.kind, event.id, "acquiring", event.host, name)
            )
        elif isinstance(event, e.ResourceReady | e.ResourceReleasing):
            known[event.id] = replace(known[event.id], state=_STATES[type(event)])
            if isinstance(event, e.ResourceReady) and (checkout := event.checkout):
                where = f"{checkout.path} on {checkout.branch}"
                known[event.id] = replace(known[event.id], detail=where)
        elif isinstance(event, e.ResourceReleased):
            detail = ": ".join(filter(None, (known[event.id].detail, event.detail))) or None
            known[event.id] = replace(known[event.id], state=event.fate, detail=detail)
        elif isinstance(event, e.WorktreeRemoved):
            for use in known.values():
                if (use.kind, use.state, use.from_source) == ("worktree", "kept", None):
                    known[use.id] = replace(use, state="removed")
        elif isinstance(event, e.AgentBranched):
            for use in known.values():
                state = "dropped" if use.state in _OPEN else use.state
                known[use.id] = replace(use, state=state, from_source="copied")

    def of(self, agent: Agent, messages: int) -> tuple[ResourceUse, ...]:
        """Returns the recorded resources, and those that follow from the agent's state.

        The second group has no resource events. It includes the transcript, the inbox and any open
        approvals. `messages` is the number of messages in the transcript.
        """
        held = [
            ResourceUse("transcript", agent.id, "held", detail=f"messages: {messages}"),
            ResourceUse("inbox", agent.id, "held", detail=f"unread: {len(agent.inbox)}"),
            *self._by_id.values(),
        ]
        if (run := agent.run) and run.hook_at:
            processes = agent.ledger.find("processes")
            held.append(ResourceUse("hook", run.id, "held", processes.host if processes else None))
        if run and agent.placement == "remote":
            where = f"on worker {run.engine}" if run.engine else "it waits for a worker"
            held.append(
                ResourceUse("remote", run.id, "held" if run.engine else "acquiring", None, where)
            )
        if (asked := agent.open_approval) and (call := agent.due_call):
            held.append(ResourceUse("approval", asked.id, "held", detail=call.name))
        held += [ResourceUse("approval", request, "held") for request in agent.open_requests]
        if run and agent.route in ("job", "continuable"):
            held.append(ResourceUse("notice", run.id, "held", detail=f"owed to {agent.parent}"))
        return tuple(held)
