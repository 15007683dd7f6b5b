"""Reads the tree that a branch is made from, and finds where to cut it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from ..adapters.evidence.loading import EvidenceStore
from ..adapters.evidence.opening import open_to_read
from ..adapters.store.one_tree import copy_tree
from ..adapters.store.sql import SqlStore
from ..adapters.store.verifying import verify_here
from ..domain import events as e
from ..domain.aggregates.agent import Agent
from ..domain.errors import Damaged, InvalidInput, NotFound, Unsupported
from ..domain.events.codec import Record, Row, decode_row, timestamp
from ..domain.presets.preset import Preset
from ..domain.values.definitions import Definition
from ..projections.audit.verify import LogDigest
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve, resolve_root
from ..projections.tables import Selection, log_rows

E = TypeVar("E", bound=e.DomainEvent)

_OF_OPENING_A_ROOT = ("open", "probe")


@dataclass(frozen=True, slots=True)
class SourceTree:
    """A verified tree, in memory. `agent` is the agent that the branch changes, or the root."""

    name: str
    is_evidence: bool
    root: Entry
    agent: Entry
    entries: dict[str, Entry]
    rows: list[Row]
    records: list[Record]

    @property
    def presets(self) -> dict[str, Preset]:
        return {each.id: each.preset for each in self.events(e.PresetStored)}

    @property
    def definitions(self) -> list[Definition]:
        return [
            each for stored in self.events(e.RosterStored) for each in stored.roster.definitions
        ]

    @property
    def has_workspace(self) -> bool:
        return any(each.preset.workspace for each in self.events(e.PresetStored))

    @property
    def origin(self) -> e.TreeBranched | None:
        """The latest event that made the tree a branch, if the tree is itself one."""
        return next(reversed(list(self.events(e.TreeBranched))), None)

    def changing(self, agent_id: str) -> "SourceTree":
        return replace(self, agent=self.entries[agent_id])

    def events(self, kind: type[E]) -> Iterator[E]:
        return (record.event for record in self.records if isinstance(record.event, kind))

    def agent_at(self, agent_id: str, cut: int) -> Agent | None:
        """The state of an agent after the first `cut` events, or None if it did not exist."""
        agent = Agent(agent_id, self.root.id)
        for record in self.records[:cut]:
            if record.stream == agent_id:
                agent.apply(record.event)
        return agent if agent.version else None

    def digest(self, cut: int) -> str:
        digest = LogDigest()
        for record in self.records[:cut]:
            digest.add(record.position, record.hash)
        return str(digest)

    def first_request(self, *, or_prompt: bool) -> int:
        """The position of the agent's first model request or, with `or_prompt`, its first prompt.

        An agent that never got so far gives the position at which work in it, or below it, began.
        """
        kinds = (e.ModelRequested, e.ProviderStarted, *([e.MessageAccepted] if or_prompt else []))
        own = [record for record in self.records if record.stream == self.agent.id]
        asked = (each for each in own if isinstance(each.event, kinds) and _is_no_news(each.event))
        began = (each for each in own if each.cause not in _OF_OPENING_A_ROOT)
        first = next(asked, None) or next(began, None)
        return first.position if first else self.records[-1].position + 1

    def before_its_tool(self, position: int) -> int:
        """The position or, if that is earlier, the start of the call whose tool started the agent.

        Such a tool must run again to get the agent's new result. The same goes for an ancestor.
        """
        headers = {r.stream: r.event for r in self.records if isinstance(r.event, e.AgentSpawned)}
        header, calls = headers[self.agent.id], set()
        while header.parent:
            if header.key and header.call is not None:
                calls.add((header.parent, header.step, header.call))
            header = headers[header.parent]
        for record in self.records if calls else ():
            event = record.event
            if (
                isinstance(event, e.ToolStarted)
                and (record.stream, event.step, event.call) in calls
            ):
                return min(record.position, position)
        return position

    def cut_at(self, moment: int | datetime) -> int:
        """How many events are in the commits that had ended by a position or a time."""
        limit = timestamp(moment.timestamp()) if isinstance(moment, datetime) else moment
        cut = 0
        for count, record in enumerate(self.records, 1):
            if record.time > limit if isinstance(limit, str) else record.position > limit:
                break
            cut = count if record.last else cut
        if not cut:
            began = next(record.position for record in self.records if record.last)
            raise NotFound(f"the tree had not begun at {moment}; its first commit ends at {began}")
        return cut


def _is_no_news(event: e.DomainEvent) -> bool:
    return not isinstance(event, e.MessageAccepted) or event.kind in e.REQUESTS


def read_source(location: str | Path, root: str | None, agent: str | None) -> SourceTree:
    """Reads one tree of a store or of an evidence file, and changes nothing there.

    `root` may be None if there is only one tree.
    """
    with closing(open_to_read(location)) as store:
        return source_in(store, root, agent)


def _only_root(store: SqlStore) -> Entry:
    roots = Directory(store).page(Selection(parent="", limit=6))
    if not roots:
        raise NotFound(f"{store.database.name} holds no tree")
    if len(roots) > 1:
        names = ", ".join(repr(each.label) for each in roots[:5]) + (" and more" * (len(roots) > 5))
        raise InvalidInput(
            f"{store.database.name} holds the trees {names}; name one as root=, or export it"
        )
    return roots[0]


def source_in(store: SqlStore, root: str | None, agent: str | None) -> SourceTree:
    with store.reading():
        entry = _only_root(store) if root is None else resolve_root(Directory(store), root)
        if entry.imported:
            raise Unsupported(f"{entry.label!r} was imported: it can be read, and not run again")
        tree = copy_tree(store, entry)
    with closing(tree):
        tree.project()
        with tree.reading():
            problems = [each.reason for each in verify_here(tree).problems]
            if tree.missing_events or problems:
                reason = next(iter(problems), f"{tree.missing_events} of its events are missing")
                raise Damaged(f"the tree {entry.id} is damaged, so it is not run again: {reason}")
            if agent is not None and not isinstance(agent, str):
                raise InvalidInput("the agent to change must be given by its id or its label")
            changed = entry if agent is None else resolve(Directory(tree), agent)
            rows = list(log_rows(tree))
            entries = {each.id: each for each in Directory(tree).select(Selection())}
    is_evidence, records = isinstance(store, EvidenceStore), list(map(decode_row, rows))
    if missing := next(_missing_settings(records), None):
        raise Damaged(f"the tree {entry.id} is damaged, so it is not run again: it lacks {missing}")
    return SourceTree(store.database.name, is_evidence, entry, changed, entries, rows, records)


def _missing_settings(records: list[Record]) -> Iterator[str]:
    """The presets and rosters that the events name, and that the tree has not stored."""
    events = [record.event for record in records]
    presets = {each.id: each.preset for each in events if isinstance(each, e.PresetStored)}
    rosters = {None, *(each.id for each in events if isinstance(each, e.RosterStored))}
    for event in events:
        for named in (getattr(event, field, None) for field in ("preset", "turn_preset")):
            if isinstance(named, str) and named not in presets:
                yield f"the preset {named}"
    yield from (f"the roster {p.roster}" for p in presets.values() if p.roster not in rosters)
