"""Defines `retinue.read` and `Reader`, which read a store without starting an engine.

Every reading command imports this module, so a method imports any large module that only it needs.
"""

import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..adapters.config.paths import as_path
from ..adapters.evidence.checking import OutsideChecks
from ..adapters.evidence.checkpoints import CheckpointFile, prove_inclusion, write_checkpoint
from ..adapters.evidence.exporting import Evidence, describe_export, export_evidence
from ..adapters.evidence.loading import EvidenceStore
from ..adapters.evidence.opening import open_to_read
from ..adapters.evidence.signing import read_private_key, read_public_key
from ..adapters.store.leases import Leases
from ..adapters.store.one_tree import copy_tree, live_engines
from ..adapters.store.sql import SqlStore, scratch_store
from ..domain.decisions.questions import Question
from ..domain.decisions.tool_calls.approvals import Approval
from ..domain.errors import NotFound, StoreUnavailable, Unsupported
from ..domain.events.codec import Row
from ..domain.values.authority import Policy
from ..projections.as_of import StoreAsOf, as_moment
from ..projections.audit.verify import Checkpoint, Verification
from ..projections.directory.entries import AgentRow, Entry
from ..projections.directory.fold import Directory
from ..projections.directory.listing import resolve, resolve_root, whole_trees
from ..projections.resume import load_agent
from ..projections.tables import PAGE, ProjectionStore, Selection
from ..projections.views.events import Event, public_event
from ..projections.views.questions import open_questions

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    from ..engine.replay.replayer import Replay
    from ..projections.audit.changes import TreeChanges
    from ..projections.audit.cite import Citation
    from ..projections.audit.explain import Explanation
    from ..projections.audit.request import SentRequest
    from ..projections.views.teams import TeamStatus
    from ..projections.views.transcript import Transcript

FOLLOW_SECONDS = 0.1


class Reader:
    """A synchronous, read-only view of a store or an evidence file.

    Get a `Reader` from `retinue.read`. Close it when you have finished, or use it in a `with`
    statement.

    Where a method takes an agent, pass the agent's id, a unique label or a unique prefix of the id.
    The method raises `NotFound` if no agent matches, and `InvalidInput` if several agents match.
    """

    def __init__(self, store: SqlStore, past: tuple[StoreAsOf, SqlStore] | None = None) -> None:
        """Wraps an open store. `at` passes `past`: the earlier view, and its scratch store."""
        self._store = store
        self._tables: ProjectionStore = past[0] if past else store
        self._owned_store = past[1] if past else store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the reader. If the reader came from `at`, the original reader stays open."""
        self._owned_store.close()

    def at(self, position: int | datetime | str) -> "Reader":
        """Returns a `Reader` that shows the store as it was at a position in the log, or at a time.

        The view ends with the last whole commit at or before that point. A time is a `datetime` or
        an ISO 8601 string, and is in UTC if it has no zone.

        This method reads the whole log up to that point. The new reader can be used for as long as
        this reader is open.
        """
        moment, scratch = as_moment(position), scratch_store()
        with self._store.reading(), scratch.writing():
            return Reader(self._store, (StoreAsOf(self._tables, scratch, moment), scratch))

    def agent(self, agent: str) -> AgentRow:
        """Returns the `AgentRow` of one agent."""
        with self._reading_agent(agent) as entry:
            return entry.shown(self._live_engines())

    def agents(self, agent: str | None = None) -> list[AgentRow]:
        """Returns the `AgentRow`s of every tree, or of one agent's subtree, in pre-order."""
        with self._store.reading():
            directory, alive = Directory(self._tables), self._live_engines()
            within = None if agent is None else resolve(directory, agent).path
            return [entry.shown(alive) for entry in directory.select(Selection(within=within))]

    def transcript(self, id: str) -> "Transcript":
        """Returns an agent's transcript.

        The transcript has the agent's `messages`, `results`, `resources` and `operations`, and
        `unread`, which is the number of its unread messages.
        """
        from ..projections.views.transcript import read_transcript

        with self._reading_agent(id) as entry:
            return read_transcript(self._tables, entry)

    def events(
        self, after: int = 0, *, agent: str | None = None, type: str | None = None
    ) -> Iterator[Event]:
        """Yields the `Event`s after a position in the log, in order.

        `agent` selects that agent's own events, and `type` selects the events of that type. The
        events are read from the store a page at a time.
        """
        rows = (
            self._log_rows(after, type)
            if agent is None
            else self._stream_rows(self.agent(agent).id)
        )
        for row in rows:
            if row.position > after and type in (None, row.type):
                yield public_event(row)

    def follow(
        self,
        after: int = 0,
        *,
        agent: str | None = None,
        type: str | None = None,
        timeout: float | None = None,
    ) -> Iterator[Event]:
        """Yields the same events as `events`, and then each new event as it is committed.

        The iteration ends when no matching event has come for `timeout` seconds. Without a timeout,
        it never ends.
        """
        agent_id = None if agent is None else self.agent(agent).id
        found, last_seen = self.events(after, agent=agent_id, type=type), time.monotonic()
        while True:
            # With a timeout, a silent server must not keep the caller for much longer than that.
            patience = math.inf if timeout is None else timeout + 1
            with self._store.waiting_at_most(patience), self._store.reading():
                head = self._tables.head()
            for event in found:
                after = event.position
                if agent_id in (None, event.stream):
                    yield event
                    last_seen = time.monotonic()
            if timeout is not None and time.monotonic() - last_seen >= timeout:
                return
            time.sleep(FOLLOW_SECONDS)
            found = self.events(after := max(after, head), type=type)

    def verify(
        self,
        expect: str | None = None,
        *,
        public_key: str | Path | Sequence[str | Path] | None = None,
        checkpoint: str | Path | None = None,
        no_erasures: bool = False,
    ) -> Verification:
        """Checks that the log is intact, and that the tables derived from the log match it.

        The result has `ok`, a list of `problems` and a `digest`. Pass that digest as `expect` to a
        later check, which then also detects a history that was rewritten or truncated. If the store
        cannot be read, the result reports that as a problem.

        - `checkpoint` is the file of an earlier checkpoint. Each tree must still begin as it did
          then, and `erased` lists only the erasures since.
        - `public_key` is the file of a key, or a list of such files. An evidence file and a
          checkpoint must then be signed with one of these keys.
        - With `no_erasures`, each erasure in `erased` is a problem.
        """
        from ..adapters.store.verifying import verify_here, verify_store

        many = isinstance(public_key, list | tuple) and public_key
        files = many or (() if public_key is None else [public_key])
        checks = OutsideChecks(
            [read_public_key(self._other_file(each, "public_key")) for each in files],
            None
            if checkpoint is None
            else CheckpointFile(self._other_file(checkpoint, "checkpoint")),
            no_erasures=no_erasures,
        )
        try:
            with self._store.reading():
                if self._tables is self._store:
                    found = verify_store(self._store, expect)
                else:
                    found = verify_here(self._tables, expect)
                return checks.added_to(found, self._tables)
        except StoreUnavailable as error:
            return Verification.unreadable(error)

    def checkpoint(self, path: str | Path, *, sign: str | Path | None = None) -> Checkpoint:
        """Writes a checkpoint of every tree, signed with the key in the file `sign`.

        Keep the file where the store's writers cannot change it, and pass it to `verify` later.
        """
        target, key = self._other_file(path, "path"), self._private_key(sign)
        with self._store.reading():
            return write_checkpoint(self._tables, target, key)

    def export_tree(
        self,
        root: str,
        path: str | Path,
        *,
        at: int | datetime | str | None = None,
        sign: str | Path | None = None,
        checkpoint: str | Path | None = None,
    ) -> Evidence:
        """Writes one tree to an evidence file, which `retinue.read` opens like a store.

        `at` ends the export at a position or a time. `sign` is the file of a private key. With the
        file of a `checkpoint`, the export carries the proof that the tree is in that checkpoint.
        Raises `Damaged` if the tree fails verification, or has changed since the checkpoint.
        """
        target, key = self._other_file(path, "path"), self._private_key(sign)
        moments = [] if at is None else [as_moment(at)]
        moments += [self._tables.position] if isinstance(self._tables, StoreAsOf) else []
        with self._store.reading():
            tree = copy_tree(self._store, resolve_root(Directory(self._tables), root))
        with closing(tree):
            tree.is_whole = not isinstance(self._store, EvidenceStore) or self._store.header.whole
            proof = None
            if checkpoint is not None:
                proof = prove_inclusion(self._other_file(checkpoint, "checkpoint"), tree.root_id)
            with export_evidence(tree, target, key, proof, moments) as written:
                return describe_export(written, target)

    def changes(self, agent: str) -> "TreeChanges":
        """Returns what the agent and its descendants changed in files and worktrees.

        The result also lists the calls whose changes the log does not record, such as shell
        commands. Raises `Unsupported` if the agent was imported.
        """
        from ..projections.audit.changes import changes

        with self._auditing_agent(agent) as entry:
            return changes(self._tables, entry)

    def request(
        self, agent: str, step: int | None = None, attempt: int | None = None
    ) -> "SentRequest":
        """Rebuilds and returns the request that the agent's model was sent.

        `step` and `attempt` default to the latest. The result's `ok` is true if the rebuilt request
        matches the fingerprint in the log. Raises `NotFound` if the agent made no such request, and
        `Unsupported` if the agent was imported.
        """
        from ..projections.audit.request import sent_request

        with self._auditing_agent(agent) as entry:
            return sent_request(self._tables, entry, step, attempt)

    def replay(self, agent: str | None = None, *, policy: Policy | None = None) -> "Replay":
        """Replays the log through this version's decisions, and reports whether the events match.

        It replays the tree that `agent` belongs to, or every tree. The result has `ok` and the
        first `divergence`. With a `policy`, the result also lists the recorded tool calls that the
        policy would have denied (`refused`) or sent for approval (`asked`).
        """
        from ..adapters.host.local import LocalHost
        from ..engine.ports import Ports
        from ..engine.replay.replayer import replay
        from ..projections.audit.what_if import objections

        root, host = None if agent is None else self.agent(agent).root_id, LocalHost()
        with closing(scratch_store()) as scratch, scratch.writing(), self._store.reading():
            ports = Ports(scratch, Leases(scratch), Executor(), time.time, os.urandom, host)
            replayed = replay(self._tables, ports, root)
            if policy is None:
                return replayed
            found = list(objections(self._tables, root, policy, host.managed(), host.subjects))
        refused = tuple(each for each in found if each.verdict == "deny")
        asked = tuple(each for each in found if each.verdict == "ask")
        return replace(replayed, refused=refused, asked=asked)

    def approvals(self, agent: str | None = None) -> list[Approval]:
        """Returns the tool calls and teammates' plans that are waiting for approval.

        The list covers the agent and its descendants, or the whole store if you name no agent.
        """
        from ..projections.views.approvals import pending_approvals

        within = None if agent is None else self.agent(agent).id
        with self._store.reading():
            return pending_approvals(self._tables, within)

    def questions(self, agent: str | None = None) -> list[Question]:
        """Returns the questions that wait for an answer.

        The list covers the agent and its descendants, or the whole store if you name no agent.
        """
        within = None if agent is None else self.agent(agent).id
        with self._store.reading():
            is_of_now = self._tables is self._store
            return open_questions(self._tables, within, time.time() if is_of_now else 0)

    def team(self, agent: str) -> "TeamStatus":
        """Returns the `TeamStatus` of the latest team in the tree that the agent belongs to.

        Raises `NotFound` if the tree has never had a team.
        """
        from ..projections.views.teams import read_team

        with self._reading_agent(agent) as entry:
            lead = load_agent(self._tables, Directory(self._tables).get(entry.root))
            if lead.team is None:
                raise NotFound(f"{lead.label!r} has led no team")
            return read_team(self._tables, lead)

    def explain(self, agent: str, call: int | None = None) -> "Explanation":
        """Returns the agent's ancestry and permissions, and why it has or lacks each tool.

        With `call`, which is the number of one of the agent's tool calls, the result also says why
        that call was allowed or denied. Raises `Unsupported` if the agent was imported.
        """
        from ..projections.audit.explain import explain

        with self._auditing_agent(agent) as entry:
            return explain(self._tables, entry, call)

    def cite(self, agent: str) -> "list[Citation]":
        """Returns what each of the agent's descendants produced, and whether that is evidence.

        Only a result that the descendant's parent received counts as evidence. Raises `Unsupported`
        if the agent was imported.
        """
        from ..projections.audit.cite import cite

        with self._auditing_agent(agent) as entry:
            return list(cite(self._tables, entry))

    @contextmanager
    def _reading_agent(self, agent: str) -> Iterator[Entry]:
        """Opens a read transaction, and yields the agent's directory entry."""
        with self._store.reading():
            yield resolve(Directory(self._tables), agent)

    @contextmanager
    def _auditing_agent(self, agent: str) -> Iterator[Entry]:
        """Works like `_reading_agent`, but refuses an imported agent."""
        with self._reading_agent(agent) as entry:
            if entry.imported:
                raise Unsupported(
                    f"agent {entry.id} was imported, and its log does not record requests,"
                    " rules or changes"
                )
            yield entry

    def _other_file(self, given: object, what: str) -> Path:
        """Checks the path of a file to read or to write, which must not be the store's own."""
        self._store.check_is_not_own_file(path := as_path(given, what))
        return path

    def _private_key(self, sign: str | Path | None) -> "Ed25519PrivateKey | None":
        return None if sign is None else read_private_key(self._other_file(sign, "sign"))

    def _live_engines(self) -> frozenset[str] | None:
        """Returns the ids of the live engines, or None for the past and for an evidence file."""
        return live_engines(self._store) if self._tables is self._store else None

    def _log_rows(self, after: int, kind: str | None) -> Iterator[Row]:
        while True:
            with self._store.reading():
                rows = self._tables.log(after, PAGE, [kind] if kind else [])
            if not rows:
                return
            yield from rows
            after = rows[-1].position

    def _stream_rows(self, agent_id: str) -> Iterator[Row]:
        version = 0
        while True:
            with self._store.reading():
                rows = self._tables.stream(agent_id, version, PAGE)
            if not rows:
                return
            yield from rows
            version = rows[-1].version


def pages_of_trees(reader: Reader, least: int) -> Iterator[list[AgentRow]]:
    """Yields the rows of `Reader.agents` in pages of whole trees, with `least` rows or more.

    Each page is read in its own transaction, so a slow consumer keeps no transaction open. This is
    not a method, because it is not part of the public API.
    """
    after = ""
    while True:
        with reader._store.reading():
            entries = whole_trees(Directory(reader._tables), after, least)
            alive = reader._live_engines()
        if not entries:
            return
        yield [entry.shown(alive) for entry in entries]
        after = entries[-1].path


def read(store: str | Path) -> Reader:
    """Opens a store for reading, and returns a `Reader`.

    `store` is the path of a SQLite file or of an evidence file, or a `postgresql://` URL. The store
    is never created or changed. Raises `StoreUnavailable` if the store cannot be opened, and
    `Damaged` if an evidence file was changed.
    """
    return Reader(open_to_read(store))
