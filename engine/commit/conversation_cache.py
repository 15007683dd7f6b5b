"""Keeps transcripts in memory, so that building a model request reads only the newest events."""

from contextlib import suppress
from functools import lru_cache, partial

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.errors import Damaged
from ...domain.values.wording import Wording
from ...projections.conversation.fold import Conversation, History, load_conversation, load_seed

IDLE_KEPT = 64
SEEDS_KEPT = 8


class ConversationCache:
    """The transcripts of the agents that are working in this engine, and of a few idle agents."""

    def __init__(self, history: History, wording: Wording) -> None:
        self._history, self._wording = history, wording
        self._loaded: dict[str, Conversation] = {}
        self._idle: dict[str, None] = {}
        self._seed = lru_cache(SEEDS_KEPT)(partial(load_seed, history, wording))

    def of(self, agent: Agent) -> Conversation:
        """The agent's transcript, which is loaded from the log if it is not cached."""
        self._idle.pop(agent.id, None)
        if (conversation := self._loaded.get(agent.id)) is None:
            conversation = self._loaded[agent.id] = load_conversation(
                self._history, self._wording, agent.id, agent.version, agent.replaced_at
            )
        return conversation

    def begin(self, agent_id: str, seed: e.Seed | None) -> None:
        """Starts the transcript of a new agent.

        A fork starts with the history that `seed` names.
        """
        with suppress(Damaged):  # The agent's first request finds and reports the damage.
            conversation = Conversation(self._wording)
            if seed:
                conversation.inherit(self._seed(seed))
            self._loaded[agent_id] = conversation

    def apply(self, agent_id: str, event: e.DomainEvent) -> None:
        if type(event) is e.ContextReplaced:
            self.drop(agent_id)
        elif conversation := self._loaded.get(agent_id):
            try:
                conversation.apply(event)
            except Damaged:  # As in `begin`.
                self.drop(agent_id)

    def rest(self, agent_id: str) -> None:
        """Marks the agent as idle. Only the most recently idle transcripts are kept."""
        conversation = self._loaded.get(agent_id)
        if conversation is None or not conversation.messages:
            return self.drop(agent_id)
        self._idle[agent_id] = None
        return self.drop(next(iter(self._idle))) if len(self._idle) > IDLE_KEPT else None

    def forget_seeds(self) -> None:
        self._seed.cache_clear()

    def drop(self, agent_id: str) -> None:
        self._loaded.pop(agent_id, None)
        self._idle.pop(agent_id, None)
