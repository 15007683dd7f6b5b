"""The transcripts that an engine keeps in memory, so that a request costs only what is new."""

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
    """Those of the agents that are at work here, and of the last few that were."""

    def __init__(self, history: History, wording: Wording) -> None:
        self._history, self._wording = history, wording
        self._loaded: dict[str, Conversation] = {}
        self._idle: dict[str, None] = {}
        self._seed = lru_cache(SEEDS_KEPT)(partial(load_seed, history, wording))

    def of(self, agent: Agent) -> Conversation:
        self._idle.pop(agent.id, None)
        if (conversation := self._loaded.get(agent.id)) is None:
            conversation = self._loaded[agent.id] = load_conversation(
                self._history, self._wording, agent.id, agent.version, agent.replaced_at
            )
        return conversation

    def begin(self, agent_id: str, seed: e.Seed | None) -> None:
        with suppress(Damaged):  # It is found again, and reported, at the agent's first request.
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
        """The agent is not at work here, and may well be again."""
        conversation = self._loaded.get(agent_id)
        if conversation is None or not conversation.messages:
            return self.drop(agent_id)
        self._idle[agent_id] = None
        return self.drop(next(iter(self._idle))) if len(self._idle) > IDLE_KEPT else None

    def drop(self, agent_id: str) -> None:
        self._loaded.pop(agent_id, None)
        self._idle.pop(agent_id, None)
