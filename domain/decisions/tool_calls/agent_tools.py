"""The tools with which a model starts, messages, waits for and stops other agents.

These tools are decisions and not effects. A call and all that it does are in one commit, so a crash
leaves nothing to repeat.

Models read the docstrings and the field descriptions of the concrete tool classes. See
docs/internals/changing.md before you edit them.
"""

from typing import Annotated, Any, TypeAlias

from pydantic import Field

from ... import ids
from ...aggregates.agent import Agent
from ...aggregates.open_calls import OpenCall
from ...errors import NotAllowed
from ...events import Route
from ...presets.preset import Preset
from ...presets.providers import OWN_PROVIDERS, TOOL_PREFIX
from ...values.base import Value
from ...values.definitions import Isolation
from ...values.messages import Text
from .. import call_results, control, mail
from ..context import DecisionContext, Scope
from ..delegation import Delegation, definition_for, spawn

PAGE = 50
LABEL_CHARACTERS = 200
OUTSIDE = "subagent_outside"

OwnWorktree: TypeAlias = Annotated[
    Isolation | None,
    Field(
        description="Give it its own git worktree and branch, made from your last commit. Its"
        " changes stay there until they are merged."
    ),
]
IdOfAnAgent: TypeAlias = Annotated[str, Field(description="As returned when it was started.")]
TypeName: TypeAlias = Annotated[
    str | None, Field(description="One of the listed types. Leave it out for an agent like you.")
]


class AgentTool(Value):
    """The base of Retinue's own tools.

    The fields are the arguments; the docstring describes the tool.
    """

    def awaits(self, context: DecisionContext, agent: Agent) -> tuple[str | None, float | None]:
        """The agent that the call waits for and the deadline of that wait, if the call waits."""
        return None, None

    def perform(self, context: DecisionContext, agent: Agent) -> str | None:
        """Does the tool's work. Returns the call's result, or None if the call stays open."""
        return None


class DelegatingTool(AgentTool):
    """The base of the tools that start a child."""

    def request(
        self, context: DecisionContext, agent: Agent, name: str, preset: Preset
    ) -> Delegation:
        """The delegation that a call asks for.

        `name` is the name under which the tool was called.
        """
        raise NotImplementedError

    def start(
        self, context: DecisionContext, agent: Agent, call: OpenCall, preset: Preset
    ) -> str | None:
        """Starts the child. Returns the call's result, or None if the call waits for the child."""
        request = self.request(context, agent, call.name, preset)
        child_id = ids.called_child_id(agent.id, agent.steps - 1, call.index)
        spawn(context, agent, child_id, request, call=call.index)
        if request.route == "foreground":
            return None
        return call_results.started(child_id, call_results.note_for(call))


class _Delegate(DelegatingTool):
    """The arguments and the choice of route that the `subagent` tools share."""

    description: str = Field(description="A few words that name the task, shown to the user.")
    prompt: str = Field(description="The whole task, and what to report.", pattern=r"\S")
    run_in_background: bool = Field(False, description="True for a background call.")

    def options(self, name: str) -> dict[str, Any]:
        """The fields of the `Delegation` that are particular to the tool with this name."""
        raise NotImplementedError

    def request(
        self, context: DecisionContext, agent: Agent, name: str, preset: Preset
    ) -> Delegation:
        options = self.options(name)
        definition = definition_for(context, agent, preset, options.get("agent_type"))
        never_waits = preset.coordinator or (definition and definition.background)
        waits = preset.background_mode == "off" or not (self.run_in_background or never_waits)
        once = (
            preset.background_mode == "one-shot"
            or options.get("provider", "spawn") not in OWN_PROVIDERS
        )
        background: Route = "job" if once else "continuable"
        return Delegation(
            route="foreground" if waits else background,
            prompt=mail.Prompt(parts=(Text(text=self.prompt),)),
            label=self.description[:LABEL_CHARACTERS],
            **options,
        )


class Subagent(_Delegate):
    """Delegate a task to a new agent. It sees nothing of this conversation, so put everything it
    needs in the prompt. Several calls in one response run at the same time. A foreground call
    returns the agent's answer. A background call returns its id at once, and a notice with its
    answer reaches you later by itself: you may end your turn in the meantime."""

    agent_type: TypeName = None
    isolation: OwnWorktree = None

    def options(self, name: str) -> dict[str, Any]:
        return {"agent_type": self.agent_type or None, "isolation": self.isolation}


class SubagentFork(_Delegate):
    """Delegate a task to a new agent that starts with a copy of your completed turns. It does not
    see the current turn, so put whatever it needs from this turn in the prompt. A foreground call
    returns its answer. A background call returns its id at once, and a notice with its answer
    reaches you later by itself."""

    def options(self, name: str) -> dict[str, Any]:
        return {"provider": "fork"}


class SubagentOutside(_Delegate):
    """Delegate a task to an agent of another kind, with tools of its own. It gets only the prompt
    and the workspace, and takes no follow-ups. A foreground call returns its answer. A background
    call returns its id at once, and a notice with its answer reaches you later by itself."""

    isolation: OwnWorktree = None

    def options(self, name: str) -> dict[str, Any]:
        return {"provider": name.removeprefix(TOOL_PREFIX), "isolation": self.isolation}


class SendMessage(AgentTool):
    """Give one of your own background agents a follow-up. It keeps its history. This returns a
    message id, not the answer: that arrives as a notice."""

    agent_id: IdOfAnAgent
    message: str = Field(pattern=r"\S")
    steer: bool = Field(
        False,
        description="True to correct an agent that is at work: it reads the message before its"
        " next step. Otherwise it first finishes its current task.",
    )

    def perform(self, context: DecisionContext, agent: Agent) -> str:
        prompt = mail.Prompt(parts=(Text(text=self.message),), steer=self.steer)
        return call_results.as_text(message_id=mail.send(context, agent.id, self.agent_id, prompt))


class InterruptAgent(AgentTool):
    """End the current turn of one of your descendants. Its own background agents go on, and a
    follow-up continues it."""

    agent_id: IdOfAnAgent

    def perform(self, context: DecisionContext, agent: Agent) -> str:
        return call_results.as_text(interrupted=control.interrupt(context, agent.id, self.agent_id))


class StopAgent(AgentTool):
    """Stop one of your descendants and every agent below it. Returns once they have ended."""

    agent_id: IdOfAnAgent

    def awaits(self, context: DecisionContext, agent: Agent) -> tuple[str, None]:
        control.check_ancestor(context, agent.id, self.agent_id)
        return self.agent_id, None

    def perform(self, context: DecisionContext, agent: Agent) -> None:
        control.stop(context, agent.id, self.agent_id)


class WaitAgent(AgentTool):
    """Wait for one of your own background agents and return its result, in place of the notice."""

    agent_id: IdOfAnAgent
    timeout: float | None = Field(
        None, ge=0, le=1e9, description="The most seconds to wait. The agent works on afterwards."
    )

    def awaits(self, context: DecisionContext, agent: Agent) -> tuple[str, float | None]:
        if context.lineage(self.agent_id)[0].parent != agent.id:
            raise NotAllowed(f"agent {self.agent_id} is not one of your own children")
        return self.agent_id, None if self.timeout is None else context.now + self.timeout


class ListAgents(AgentTool):
    """List your background agents that can be messaged or interrupted, and whether each is at work.
    For an answer, wait for the agent or its notice."""

    scope: Scope = "children"
    after: str | None = Field(None, description="The `next` of the page before.")

    def perform(self, context: DecisionContext, agent: Agent) -> str:
        return self.page(context, agent, continuable=True)

    def page(self, context: DecisionContext, agent: Agent, *, continuable: bool) -> str:
        if self.after is not None:
            control.check_ancestor(context, agent.id, self.after)
        page = context.below(agent.id, self.scope, self.after, PAGE + 1, continuable=continuable)
        agents = [
            {
                "agent_id": each.id,
                "parent_id": each.parent,
                "label": each.label,
                "depth": each.depth,
                "activity": "damaged" if each.damage else each.activity,
            }
            for each in page[:PAGE]
        ]
        return call_results.as_text(agents=agents, next=page[PAGE - 1].id if page[PAGE:] else None)


class SendReport(AgentTool):
    """Tell the agent that started you something now, and go on working. Your final answer reaches
    it by itself."""

    message: str = Field(pattern=r"\S")
    wake: bool = Field(True, description="False if it can wait for that agent's next step.")

    def perform(self, context: DecisionContext, agent: Agent) -> str:
        return call_results.as_text(
            message_id=mail.report(context, agent, self.message, wake=self.wake)
        )


TREE_TOOLS: dict[str, type[AgentTool]] = {
    "subagent": Subagent,
    "subagent_fork": SubagentFork,
    OUTSIDE: SubagentOutside,
    "send_message": SendMessage,
    "interrupt_agent": InterruptAgent,
    "stop_agent": StopAgent,
    "wait_agent": WaitAgent,
    "list_agents": ListAgents,
    "report": SendReport,
}
