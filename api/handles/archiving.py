"""Archives old trees: exports each to an evidence file, and then erases it from the store.

A tree's file is synced and verified before the erasure is asked for, and the erasure's own
transaction checks that the tree has gained no event. A kill at any point therefore leaves the tree
in the store, in its file, or in both, and a second run finishes the job.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..adapters.evidence.exporting import export_evidence
from ..adapters.exporters.files import ExportFailed, check_is_no_file, locked_folder, writing_to
from ..adapters.store.one_tree import TreeCopy, copy_tree
from ..adapters.threads import in_thread
from ..domain.errors import Damaged, NotFound, Refusal, StillInUse, StillRunning
from ..domain.values.archives import Archive
from ..engine.commit.store_view import StoreView
from ..engine.erasure import ExportedTree
from ..engine.runtime import Runtime
from ..projections.analytics.spending import spending
from ..projections.directory.entries import Entry
from ..projections.resume import load_agent
from ..projections.tables import RootSelection, Selection
from ..projections.views.roots import select_roots

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

log = logging.getLogger("retinue")

# The erasures of one batch share a transaction, unless they have more events than this together.
TREES_IN_A_BATCH, EVENTS_IN_A_BATCH = 100, 5_000
UNREAD_MAIL = "has unread mail"
KEYS_ARE_FORGOTTEN = (
    "The names and idempotency keys of erased trees are forgotten, so a program that repeats such"
    " a key does the work again."
)


@dataclass(frozen=True, slots=True)
class ArchivedTree:
    """A tree that was archived to the evidence file `path`. A dry run has no `digest`."""

    root_id: str
    label: str
    path: str
    events: int
    digest: str | None


@dataclass(frozen=True, slots=True)
class SkippedTree:
    """An old tree that stays in the store. `failed` is true if it could not be exported."""

    root_id: str
    label: str
    reason: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Archived:
    """The outcome of archiving: the trees that were or would be `archived`, and the `skipped`."""

    archived: tuple[ArchivedTree, ...]
    skipped: tuple[SkippedTree, ...]


class ArchivePlan(NamedTuple):
    """What to archive and how. `before` is a time as events write it."""

    folder: Path
    before: str
    key: "Ed25519PrivateKey | None"
    by: str
    reason: str | None
    include_unread: bool


class _OldRoot(NamedTuple):
    """A root whose tree is old enough to be archived."""

    id: str
    label: str


class Archiver:
    """One run of `archive`. `progress` gets the numbers of trees handled and of all old trees."""

    def __init__(
        self, runtime: Runtime, plan: ArchivePlan, progress: Callable[[int, int], None]
    ) -> None:
        self._runtime, self._plan, self._progress = runtime, plan, progress
        self._archived: list[ArchivedTree] = []
        self._skipped: list[SkippedTree] = []
        # The trees whose files are on disk, and which are yet to be erased.
        self._batch: list[tuple[ArchivedTree, ExportedTree]] = []

    async def dry_run(self) -> Archived:
        check_is_no_file(self._plan.folder, "archive")
        async for root in self._old_roots():
            with self._skipping_on_refusal(root):
                events = await self._runtime.query(partial(self._check, root.id))
                self._archived.append(self._shown(root, events, None))
        return Archived(tuple(self._archived), tuple(self._skipped))

    async def run(self) -> Archived:
        with writing_to(self._plan.folder), locked_folder(self._plan.folder, "archive"):
            async for root in self._old_roots():
                with self._skipping_on_refusal(root):
                    tree = await self._runtime.query(partial(self._copy, root.id))
                    exported = await in_thread(partial(self._export, tree))
                    shown = self._shown(root, exported.events, exported.archive.digest)
                    self._batch.append((shown, exported))
                events = sum(each.events for each, _ in self._batch)
                if len(self._batch) == TREES_IN_A_BATCH or events >= EVENTS_IN_A_BATCH:
                    await self._erase_batch()
            await self._erase_batch()
        if self._archived:
            log.warning(KEYS_ARE_FORGOTTEN)
        await self._runtime.commands.scrub()
        return Archived(tuple(self._archived), tuple(self._skipped))

    async def _old_roots(self) -> AsyncIterator[_OldRoot]:
        def listed(view: StoreView) -> list[_OldRoot]:
            old = select_roots(view.store, RootSelection(updated_before=self._plan.before))
            return [_OldRoot(each.id, each.label) for each in old]

        roots = await self._runtime.query(listed)
        for done, root in enumerate(roots):
            self._progress(done, len(roots))
            yield root
        self._progress(len(roots), len(roots))

    @contextmanager
    def _skipping_on_refusal(self, root: _OldRoot) -> Iterator[None]:
        try:
            yield
        except NotFound:
            self._skipped.append(SkippedTree(root.id, root.label, "it has just been erased"))
        except (Refusal, ExportFailed) as error:
            failed = not isinstance(error, StillInUse | StillRunning)
            self._skipped.append(SkippedTree(root.id, root.label, str(error), failed))

    def _check(self, root_id: str, view: StoreView) -> int:
        """Returns the number of the tree's events, or raises a refusal if the tree must stay."""
        root, events = view.directory.get(root_id), 0
        if root.run or root.live_descendants:
            raise StillInUse("it has a run")
        if root.updated_at >= self._plan.before:
            raise StillInUse("it has just been used")
        for entry in view.directory.select(Selection(within=root.path)):
            _check_nothing_is_waiting(view, entry, include_unread=self._plan.include_unread)
            events += entry.version
        return events

    def _copy(self, root_id: str, view: StoreView) -> TreeCopy:
        self._check(root_id, view)
        return copy_tree(view.store, view.directory.get(root_id))

    def _export(self, tree: TreeCopy) -> ExportedTree:
        with (
            closing(tree),
            export_evidence(tree, self._path(tree.root_id), self._plan.key) as written,
            written.reading(),
        ):
            archive = Archive(digest=written.closing.digest, spent=spending(written))
            return ExportedTree(tree.root_id, written.closing.events, archive)

    async def _erase_batch(self) -> None:
        async def erase(shown: ArchivedTree, exported: ExportedTree) -> None:
            with self._skipping_on_refusal(_OldRoot(shown.root_id, shown.label)):
                plan = self._plan
                await self._runtime.commands.erase_exported(exported, plan.by, plan.reason)
                self._archived.append(shown)

        batch, self._batch = self._batch, []
        await asyncio.gather(*starmap(erase, batch))

    def _shown(self, root: _OldRoot, events: int, digest: str | None) -> ArchivedTree:
        return ArchivedTree(root.id, root.label, str(self._path(root.id)), events, digest)

    def _path(self, root_id: str) -> Path:
        return self._plan.folder / f"{root_id}.jsonl"


def _check_nothing_is_waiting(view: StoreView, entry: Entry, *, include_unread: bool) -> None:
    """Raises `StillInUse` if the agent has mail that it could still read, or a kept worktree."""
    if entry.damage:
        raise Damaged(entry.damage)
    mail_counts = not include_unread and entry.activity != "done"
    if not (mail_counts or entry.worktree):
        return
    agent = load_agent(view.store, entry)
    if agent.inbox and mail_counts:
        raise StillInUse(f"{entry.label!r} {UNREAD_MAIL}")
    # The log does not learn that a user has removed a worktree, so this host's files are asked.
    if (kept := entry.worktree) and (
        agent.ledger.host != view.environment.host or Path(kept.path).exists()
    ):
        raise StillInUse(f"{entry.label!r} has kept the worktree {kept.path}")
