"""Decides which files Glob and Grep look at, and says which ignored files they left out."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ..workspace.file_access import GENERATED, Workspace
from .ignored_files import IgnoredFiles

NAMED_IN_A_NOTE = 5


class SearchScope:
    """The files of one search: those under `path` for which `wanted` is true.

    Ignored files and generated folders are skipped, apart from the real paths in `named`.
    """

    def __init__(
        self,
        workspace: Workspace,
        path: str | Path,
        wanted: Callable[[Path], bool],
        named: Collection[Path] = (),
    ) -> None:
        self._workspace, self._path, self._wanted = workspace, path, wanted
        self._start = workspace.resolve(path)
        self._named = {self._start, *named}
        self._ignored = IgnoredFiles(workspace.root)
        # The folders that are entered only because they lead to a named path.
        self._on_the_way: set[Path] = set()
        self._skipped: list[str] = []
        self._depth: int | None = None

    def files(self, depth: int | None = None) -> Iterator[Path]:
        """Yields the files in sorted order, from at most `depth` levels of folders."""
        self._depth = depth
        self._ignored.begin_at(self._start)
        return filter(self._wanted, self._workspace.walk(self._path, depth, self._skips))

    def notes(self) -> list[str]:
        """Returns the lines that tell the model about the ignored files that were met so far."""
        notes = []
        if self._skipped:
            shown = ", ".join(name[:200] for name in self._skipped[:NAMED_IN_A_NOTE])
            rest = len(self._skipped) - NAMED_IN_A_NOTE
            more = f" and {rest:,} more" if rest > 0 else ""
            notes.append(
                f"[Skipped what .gitignore names: {shown}{more}. To search an ignored path, name it"
                " in the call.]"
            )
        if self._ignored.failure:
            notes.append(f"[Ignored files may be included, because {self._ignored.failure}.]")
        return notes

    def _skips(self, path: Path, is_folder: bool) -> bool:
        if path in self._named:
            if is_folder:
                self._ignored.begin_at(path)
            return False
        if is_folder and len(path.relative_to(self._start).parts) == self._depth:
            return True
        is_generated = path.name in GENERATED
        if not (is_generated or path.parent in self._on_the_way or path in self._ignored):
            if is_folder:
                self._ignored.enter(path)
            return False
        if is_folder and any(each.is_relative_to(path) for each in self._named):
            self._on_the_way.add(path)
            return False
        if not is_generated and path in self._ignored:
            self._note(path, is_folder)
        return True

    def _note(self, path: Path, is_folder: bool) -> None:
        """Remembers a skipped path, unless the search would not have shown it anyway."""
        if is_folder:
            if not self._workspace.conceals(path / "any file"):
                self._skipped.append(f"{self._workspace.name(path)}/")
        elif self._wanted(path) and not self._workspace.conceals(path):
            self._skipped.append(self._workspace.name(path))
