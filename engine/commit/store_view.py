"""Read access to the store, with caches. Each view is used by one thread only."""

from collections.abc import Iterator

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.decisions.branches import origin_of
from ...domain.decisions.context import EngineKind, Scope
from ...domain.errors import Damaged, InternalError
from ...domain.events import index_keys
from ...domain.presets.branching import confined
from ...domain.presets.preset import Preset
from ...domain.versions.decision_rules import RULES
from ...projections.directory import listing
from ...projections.directory.entries import Entry
from ...projections.directory.fold import Directory
from ...projections.resume import load_agent, read_event, stored_events
from ...projections.tables import Selection
from ..ports import Ports
from .conversation_cache import ConversationCache
from .environment import EngineEnvironment
from .isolation import FaultIsolation

_WORTH_CACHING = (e.PresetStored, e.RosterStored)


class StoreView:
    """The agents and events of the store, as the domain's `QueryContext`. It cannot emit events.

    A view caches four things: directory entries, agents, transcripts, and presets and rosters. Each
    read outside a transaction gets a new view, so its caches are never stale. `LatestView` is a
    view that lives across transactions and keeps the caches up to date.
    """

    def __init__(
        self,
        ports: Ports,
        environment: EngineEnvironment,
        engine: str,
        engine_kind: EngineKind,
        isolation: FaultIsolation | None = None,
    ) -> None:
        self.isolation = isolation or FaultIsolation()
        self.engine, self.engine_kind, self.environment = engine, engine_kind, environment
        self.store, self.now, self.rules = ports.store, ports.now(), RULES
        self.directory = Directory(ports.store)
        self.conversations = ConversationCache(self.history, self.rules.wording)
        self._liveness = ports.liveness
        self._agents: dict[str, Agent] = {}
        self._indexed: dict[tuple[str, str], e.DomainEvent] = {}
        # By a root, the version at which it was branched or else 0, and a preset's id.
        self._presets: dict[tuple[str, int, str], Preset] = {}

    def alive(self) -> frozenset[str]:
        """The ids of the engines that are alive, this engine included."""
        return self._liveness.alive() | {self.engine}

    def why_stuck(self, root: str) -> str | None:
        """The reason that no live engine can make progress in the tree, if a sweep found one."""
        return None

    def check_none_set_aside(self, agent_id: str) -> None:
        """Raises `InternalError` if the agent or one of its descendants has been set aside."""
        for faulty, reason in tuple(self.isolation.set_aside.items()):
            root = self.isolation.root_of(faulty)
            is_in_the_tree = (
                (entry := self.find(agent_id)) and entry.root == root and self.find(faulty)
            )
            if is_in_the_tree and any(each.id == agent_id for each in self.lineage(faulty)):
                raise InternalError(reason)

    def agent(self, agent_id: str) -> Agent:
        if (agent := self._agents.get(agent_id)) is None:
            entry = self.directory.get(agent_id)
            if entry.damage:
                raise Damaged(entry.damage)
            agent = self._agents[agent_id] = self._load(entry)
        return agent

    def find(self, agent_id: str) -> Entry | None:
        return self.directory.find(agent_id)

    def root_named(self, name: str) -> Entry | None:
        return listing.root_named(self.directory, name)

    def lineage(self, agent_id: str) -> list[Entry]:
        return self.directory.lineage(agent_id)

    def wakeable(self, agent_id: str) -> list[Entry]:
        entry = self.directory.get(agent_id)
        if not entry.descendants:
            return []
        live = Selection(within=entry.path, after=entry.path, live=True)
        stored = Selection(within=entry.path, after=entry.path, continuable=True)
        found = {each.path: each for kind in (live, stored) for each in self.directory.select(kind)}
        return [entry for _, entry in sorted(found.items()) if entry.run or not entry.stopped]

    def below(
        self, agent_id: str, scope: Scope, after: str | None, limit: int, *, continuable: bool
    ) -> list[Entry]:
        directory = self.directory
        return directory.page(
            listing.below(
                directory, agent_id, scope, after=after, limit=limit, continuable=continuable
            )
        )

    def first_in_queue(self, holder: str) -> Entry | None:
        return next(iter(self.directory.page(Selection(queue_of=holder, limit=1))), None)

    def event(self, stream: str, version: int) -> e.DomainEvent | None:
        return read_event(self.store, stream, version)

    def history(self, stream: str, after: int, until: int) -> Iterator[e.DomainEvent]:
        """The stream's events with versions above `after`, up to and including `until`."""
        return stored_events(self.store, stream, after, until)

    def indexed_event(self, stream: str, name: str) -> e.DomainEvent | None:
        if (event := self._indexed.get((stream, name))) is None:
            version = self.directory.bookmark(stream, name)
            if version and (event := self.event(stream, version)) and type(event) in _WORTH_CACHING:
                self._indexed[stream, name] = event
        return event

    def preset(self, root: str, preset_id: str) -> Preset:
        """The stored preset. In a branch, a preset of the source is confined to the branch."""
        key = root, self.directory.get(root).branched_at, preset_id
        if (preset := self._presets.get(key)) is None:
            stored = self.indexed_event(root, index_keys.preset(preset_id))
            if type(stored) is not e.PresetStored:
                raise Damaged(f"preset {preset_id} is missing from the events of root {root}")
            preset = stored.preset
            if key[1]:
                origin = origin_of(self, root)
                preset = confined(preset, origin.terms, origin.settings)
            self._presets[key] = preset
        return preset

    def _load(self, entry: Entry) -> Agent:
        return load_agent(self.store, entry)
