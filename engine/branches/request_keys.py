"""Computes the key under which a branch finds the recorded answer to a request."""

from ...domain.aggregates.agent import Agent
from ...domain.decisions.toolsets import toolset_for
from ...domain.presets.preset import Preset
from ...domain.values.wording import WORDING
from ...projections.conversation.comparable import Comparable
from ...projections.conversation.fold import Conversation, History
from ..commit.conversation_cache import ConversationCache


class RequestKeys:
    """The comparable conversations of one tree's agents, which grow with their agents."""

    def __init__(self, history: History, comparable: Comparable) -> None:
        self._history = comparable.history(history)
        self._conversations = ConversationCache(self._history, WORDING)

    def key(self, agent: Agent, preset: Preset) -> str:
        """A digest of the model with its settings, the instructions, the tools and the messages.

        A request for a summary has the key of the whole conversation that it shortens.
        """
        provider = preset.outside.model_dump_json() if preset.outside else ""
        toolset = toolset_for(agent, preset, with_place=False)
        return provider + self.conversation(agent).fingerprint(toolset)

    def conversation(self, agent: Agent) -> Conversation:
        known = self._conversations.of(agent).version
        for event in self._history(agent.id, known, agent.version):
            self._conversations.apply(agent.id, event)
        return self._conversations.of(agent)

    def rest(self, agent_id: str) -> None:
        self._conversations.rest(agent_id)
