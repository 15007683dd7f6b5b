"""Exports the analytics tables to a folder, adding to any earlier export in that folder.

Each table has its own subfolder. Rows that cannot change go into numbered files, called parts,
which are never rewritten. The other rows go into the table's `current` file, which every export
replaces. The manifest records how many parts each table has, and the log position that they reach.
A part that the manifest does not count was left by an export that was killed.

An erasure does not reach the parts that were written before it. A purge writes all parts again.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, ValidationError

from ...domain.errors import InvalidInput
from ...domain.events import TreeErased
from ...domain.values.base import Value, added
from ...projections.analytics.fold import Tabulation
from ...projections.tables import ProjectionStore, log_rows
from .files import locked_folder, publish, writing_to
from .staging import Contents, StagedTable, StagedTables

# A part is finished when the staged JSON of all the tables together reaches this size.
PART_BYTES = 64 * 1024 * 1024
MANIFEST, SCRATCH, CURRENT = "export.json", ".retinue-scratch", "current"


class TableFormat(NamedTuple):
    """A file format for tables.

    `name` is the file extension. `convert` takes a staged table, and returns a file that holds the
    table's rows in this format.
    """

    name: str
    convert: Callable[[StagedTable], Path]


JSON_LINES = TableFormat("jsonl", lambda staged: staged.path)


@dataclass(frozen=True, slots=True)
class Exported:
    """The result of a table export: the log position that it reached, and row counts by table.

    `added` counts the new rows that are final, and `current` counts the rows that may still change.
    `erased_trees` counts the erased trees of which the folder may still hold text.
    """

    position: int
    added: dict[str, int]
    current: dict[str, int]
    erased_trees: int = 0


class _Manifest(Value):
    """The contents of `export.json`, which records how far the export has got.

    `hash` is the hash of the event at `position`. The next export uses that hash to check that it
    is reading the same store. `root` is set if the export holds one tree. `erased_trees` is as in
    `Exported`, and counts the erasures up to the position `erasures_until`. A branch shares its
    copied events with its source, so `copied_by` has the branch's id if the event is one of those.
    """

    layout: Literal[1] = 1
    format: str
    text: dict[str, bool]
    position: int = 0
    hash: str = ""
    parts: dict[str, int] = Field(default_factory=dict)
    root: str | None = None
    erased_trees: int = 0
    erasures_until: int = 0
    copied_by: str | None = added(None)


def export_tables(
    tables: ProjectionStore,
    alive: Container[str] | None,
    target: Path,
    form: TableFormat,
    contents: Contents,
    progress: Callable[[int], None] = lambda position: None,
    *,
    root: str | None = None,
    purge_erased: bool = False,
    held_back: int = 0,
) -> Exported:
    """Brings the export in `target` up to date. Call this within a single read transaction.

    `alive` holds the ids of the live engines. `progress` is called with the log position reached so
    far. `root` is set if `tables` holds only that tree. With `purge_erased`, a folder that holds
    text of erased trees is written anew. The rows of up to `held_back` new events go into the
    `current` files, so that frequent exports do not make many small parts.
    """
    with writing_to(target), locked_folder(target, "export"):
        folder = _ExportFolder(target, form, contents, root)
        tabulation = Tabulation(tables)
        folder.check(tabulation)
        try:
            folder.prepare(tables, purge_erased=purge_erased)
            new_rows = Counter(dict.fromkeys(contents, 0))
            while (head := tables.head()) - folder.position > held_back:
                with folder.staged_tables() as staged:
                    last = staged.add_settled(tabulation, folder.position, progress, PART_BYTES)
                new_rows.update(folder.add(staged, last, tabulation))
            with folder.staged_tables() as staged:
                staged.add_settled(tabulation, folder.position, progress)
                staged.add(tabulation.current(alive))
            current = folder.set_current(staged)
            return Exported(head, dict(new_rows), current, folder.erased_trees)
        finally:
            shutil.rmtree(target / SCRATCH, ignore_errors=True)


class _ExportFolder:
    """The files of one export: its manifest, its parts and its `current` files."""

    def __init__(
        self, target: Path, form: TableFormat, contents: Contents, root: str | None
    ) -> None:
        self._target, self._form, self._contents, self._root = target, form, contents, root
        self._scratch = target / SCRATCH
        self._manifest = self._read_manifest()
        self._has_current = True

    @property
    def position(self) -> int:
        return self._manifest.position

    @property
    def erased_trees(self) -> int:
        return self._manifest.erased_trees

    def check(self, tabulation: Tabulation) -> None:
        """Raises `InvalidInput` if the existing export cannot be continued from this store."""
        manifest = self._manifest
        if manifest.format != self._form.name:
            raise self._refusal(f"holds a {manifest.format} export")
        if manifest.root != self._root:
            raise self._refusal(
                f"holds only the tree {manifest.root}" if manifest.root else "holds a whole store"
            )
        if any(manifest.text.values()) != any(self._contents.values()):
            had = "with" if any(manifest.text.values()) else "without"
            raise self._refusal(f"was exported {had} text, and that setting cannot change")
        mark = manifest.hash, manifest.copied_by
        if manifest.position and tabulation.mark_of(manifest.position) != mark:
            raise self._refusal("was exported from another store, or a later state of this one")
        for table, count in manifest.parts.items():
            for number in range(1, count + 1):
                if not (part := self._part(table, number)).is_file():
                    raise self._refusal(f"is missing the file {table}/{part.name}")

    def prepare(self, tables: ProjectionStore, *, purge_erased: bool) -> None:
        """Marks the folder as an export, and removes the parts that its manifest does not count."""
        self._scratch.mkdir(exist_ok=True)
        erased = self.erased_trees + self._count_new_erasures(tables)
        if purge_erased and erased:
            self._manifest, erased = self._new_manifest(), 0
        counted = {"erased_trees": erased, "erasures_until": tables.head()}
        self._save(self._manifest.model_copy(update={"text": dict(self._contents), **counted}))
        for table in self._contents:
            (self._target / table).mkdir(exist_ok=True)
            for part in (self._target / table).glob(f"{'[0-9]' * 8}.{self._form.name}"):
                if int(part.stem) > self._manifest.parts.get(table, 0):
                    part.unlink()

    def staged_tables(self) -> StagedTables:
        return StagedTables(self._scratch, self._contents)

    def add(self, staged_tables: StagedTables, last: int, tabulation: Tabulation) -> dict[str, int]:
        """Publishes the staged rows as new parts, updates the manifest, and returns row counts."""
        drafts = {
            staged.table: self._form.convert(staged) for staged in staged_tables if staged.rows
        }
        if self._has_current:
            # The `current` files are emptied first, so that a run or call that has now ended never
            # appears twice, even for a moment.
            for table in self._contents.keys() - {"agents"}:
                self._empty_current(table)
            self._has_current = False
        parts = Counter(self._manifest.parts) + Counter(drafts.keys())
        for table, draft in drafts.items():
            publish(draft, self._part(table, parts[table]))
        hash_, copied_by = tabulation.mark_of(last) or ("", None)
        reached = {"position": last, "parts": dict(parts), "hash": hash_, "copied_by": copied_by}
        self._save(self._manifest.model_copy(update=reached))
        return {staged.table: staged.rows for staged in staged_tables}

    def set_current(self, staged_tables: StagedTables) -> dict[str, int]:
        """Replaces each table's `current` file with the staged rows, and returns row counts."""
        for staged in staged_tables:
            publish(self._form.convert(staged), self._file(staged.table, CURRENT))
        return {staged.table: staged.rows for staged in staged_tables}

    def _count_new_erasures(self, tables: ProjectionStore) -> int:
        """Counts the new erasures of trees that began before the last export ended."""
        if not (self.position and any(self._contents.values())):
            return 0
        erasures = log_rows(tables, self._manifest.erasures_until, [TreeErased.type])
        return sum(tables.stream(row.stream, 0, 1)[0].position <= self.position for row in erasures)

    def _empty_current(self, table: str) -> None:
        if (current := self._file(table, CURRENT)).exists():
            (nothing := self._scratch / "nothing.lines").write_bytes(b"")
            publish(self._form.convert(StagedTable(table, nothing)), current)

    def _read_manifest(self) -> _Manifest:
        try:
            return _Manifest.model_validate_json((self._target / MANIFEST).read_bytes())
        except ValidationError:
            raise self._refusal(f"has an {MANIFEST} that this version did not write") from None
        except FileNotFoundError:
            for name in self._contents:
                if (self._target / name).exists():
                    raise self._refusal(
                        f"already has {name} in it, but is not an export (it has no {MANIFEST})"
                    ) from None
            return self._new_manifest()

    def _new_manifest(self) -> _Manifest:
        return _Manifest(format=self._form.name, text=dict(self._contents), root=self._root)

    def _save(self, manifest: _Manifest) -> None:
        (draft := self._scratch / "manifest").write_text(manifest.model_dump_json(indent=2) + "\n")
        publish(draft, self._target / MANIFEST)
        self._manifest = manifest

    def _part(self, table: str, number: int) -> Path:
        return self._file(table, f"{number:08}")

    def _file(self, table: str, name: str) -> Path:
        return self._target / table / f"{name}.{self._form.name}"

    def _refusal(self, reason: str) -> InvalidInput:
        return InvalidInput(f"{self._target} {reason}; export to a new folder")
