"""Confines the file tools to a workspace."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from ...domain.errors import InvalidInput, MissingDependency, NotAllowed, NotFound, Refusal
from ...domain.values.changes import UNREADABLE, FileChange
from ...engine.ports import Confinement
from .no_follow import descend, open_in, replace_in
from .protection import PROTECTED, Protection

# A search skips these folders, unless it starts inside one of them.
GENERATED = frozenset(
    {".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
PATH_CHARACTERS = 4096


def _is_generated(path: Path, is_folder: bool) -> bool:
    return path.name in GENERATED


class Workspace:
    """Gives access to the files in one folder, by the paths that a model supplies.

    A path that is protected or leads outside `root` is refused. `called` is how error messages
    refer to the folder.
    """

    def __init__(
        self, root: Path | None, confinement: Confinement, called: str = "the workspace"
    ) -> None:
        if root is None:
            raise MissingDependency("This agent has no workspace, so it cannot use file tools.")
        self._given, self.root = root, Path(os.path.realpath(root))
        self.protection = Protection(self.root, confinement.protected)
        self._conceals = confinement.conceals
        self._called = called

    def locate(self, name: str | Path, *, writing: bool = False) -> Path:
        """Checks that a path may be used, and returns its real path, which need not exist.

        A refusal does not reveal whether anything exists outside the workspace.
        """
        written, real = written_and_real(self._given, self.root, name)
        if not real.is_relative_to(self.root):
            how = "leads by a link to a place" if written.is_relative_to(self.root) else "is"
            raise NotAllowed(f"{name} {how} outside {self._called}.")
        for path in dict.fromkeys((real, written)):
            if path.is_relative_to(self.root) and (
                objection := self.protection.objection(path, writing=writing)
            ):
                raise NotAllowed(f"{name} {objection}.")
        return real

    def resolve(self, name: str | Path) -> Path:
        """Returns the real path as `locate` does, but raises `NotFound` if nothing exists there."""
        path = self.locate(name)
        with self._translate_read_errors(name), self._open_parent(path) as (folder, leaf):
            self._status(name, folder, leaf)
        return path

    def name(self, path: Path) -> str:
        """Returns a path for display: relative, and valid Unicode whatever its bytes are."""
        return shown(path.relative_to(self.root))

    def open(self, name: str | Path) -> TextIOWrapper:
        """Opens a regular text file as UTF-8, without its BOM and with line endings normalised."""
        return as_text(self.open_bytes(name))

    def open_bytes(self, name: str | Path) -> BufferedReader:
        """Opens a regular text file to read its exact bytes. A binary file is refused."""
        file = self.open_any(name)
        try:
            with self._translate_read_errors(name):
                if is_binary(file):
                    raise InvalidInput(f"{name} is a binary file, not UTF-8 text.")
        except BaseException:
            file.close()
            raise
        return file

    def open_any(self, name: str | Path) -> BufferedReader:
        """Opens a regular file, whether it is text or not."""
        path = self.locate(name)
        with self._translate_read_errors(name), self._open_parent(path) as (folder, leaf):
            _require_file(name, self._status(name, folder, leaf))
            return self._open_regular_file(name, folder, leaf)

    def write(self, name: str | Path, content: bytes) -> FileChange:
        """Writes a file atomically, with any missing folders, and returns the change."""
        path = self.locate(name, writing=True)
        if str(name).startswith("~/") or str(name).endswith("/"):
            raise InvalidInput(f"{name} does not name a file relative to {self._called}.")
        try:
            with self._open_parent(path, make=True) as (folder, leaf):
                old = before = None
                with suppress(FileNotFoundError):
                    old = self._status(name, folder, leaf)
                    _require_file(name, old)
                    if not os.access(leaf, os.W_OK, dir_fd=folder):
                        raise InvalidInput(f"{name} is read-only.")
                    before = self._digest(name, folder, leaf)
                replace_in(folder, leaf, content, old)
        except OSError as error:
            if not os.path.lexists(self.root):
                raise MissingDependency(
                    f"{name} cannot be written: {self._called} is gone."
                ) from None
            raise InvalidInput(f"{name} cannot be written: {error.strerror}.") from None
        return FileChange(path=shown(path), before=before, after=sha256(content).hexdigest())

    def walk(
        self,
        name: str | Path,
        depth: int | None = None,
        skips: Callable[[Path, bool], bool] = _is_generated,
    ) -> Iterator[Path]:
        """Yields, in sorted order, the regular files under a folder that a search may see.

        A link to such a file is included, but a link to a folder is never entered. `skips` is
        asked about each path under the folder, and is told whether that path is a folder.
        """
        written, start = written_and_real(self._given, self.root, name)
        if ".git" in self.locate(name).relative_to(self.root).parts:
            return
        pending = [(start, stat.S_IFDIR, 0)]
        while pending:
            path, kind, level = pending.pop()
            if level and skips(path, kind == stat.S_IFDIR):
                continue
            if kind == stat.S_IFDIR:
                if level != depth:
                    pending += ((*entry, level + 1) for entry in reversed(self._entries(path)))
            elif (kind == stat.S_IFREG or self._leads_to_file(path)) and not any(
                map(self._conceals, {path, written / path.relative_to(start)})
            ):
                yield path

    def conceals(self, name: str | Path) -> bool:
        """Returns whether a search must skip a file, by its given path or by its real path."""
        return any(map(self._conceals, set(written_and_real(self._given, self.root, name))))

    def _digest(self, name: str | Path, folder: int, leaf: str) -> str:
        try:
            with self._open_regular_file(name, folder, leaf) as file:
                return file_digest(file, "sha256").hexdigest()
        except PermissionError:
            return UNREADABLE

    def _open_regular_file(self, name: str | Path, folder: int, leaf: str) -> BufferedReader:
        """Opens a file whose status has been checked, and checks the open file again."""
        descriptor = open_in(folder, leaf)
        opened = os.fstat(descriptor)
        if self.protection.is_linked(opened):
            # A hard link to a protected file was put here after the first check. The descriptor
            # stays open on purpose, because closing it would release this process's locks on the
            # store.
            raise NotAllowed(f"{name} {PROTECTED}.")
        if not stat.S_ISREG(opened.st_mode):
            os.close(descriptor)
            _require_file(name, opened)
        return os.fdopen(descriptor, "rb")

    def _leads_to_file(self, link: Path) -> bool:
        try:
            target = self.resolve(link)
            return target.is_file() and not self._conceals(target)
        except (OSError, Refusal):
            return False

    def _entries(self, folder: Path) -> list[tuple[Path, int]]:
        """Returns the path and the file type of each entry in a folder that a search may visit.

        The entries are ordered so that `walk` yields whole paths in sorted order.
        """
        kept = []
        with suppress(OSError), descend(self.root, folder) as opened, os.scandir(opened) as found:
            for entry in found:
                path = folder / entry.name
                if entry.name == ".git":
                    continue
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if not (self.protection.objection(path) or self.protection.is_linked(status)):
                        kept.append((path, stat.S_IFMT(status.st_mode)))
        return sorted(kept, key=lambda entry: entry[0].name + "/" * (entry[1] == stat.S_IFDIR))

    @contextmanager
    def _open_parent(self, path: Path, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """Opens the folder that holds a real path, and yields its descriptor and the last name."""
        folder, leaf = (path, ".") if path == self.root else (path.parent, path.name)
        with descend(self.root, folder, make=make) as descriptor:
            yield descriptor, leaf

    def _status(self, name: str | Path, folder: int, leaf: str) -> os.stat_result:
        """Returns a file's status. Refuses symbolic links, and hard links to protected files."""
        status = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        if stat.S_ISREG(status.st_mode) and self.protection.is_linked(status):
            raise NotAllowed(f"{name} {PROTECTED}.")
        return status

    @contextmanager
    def _translate_read_errors(self, name: str | Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            tilde = " A leading ~ is not expanded." if str(name).startswith("~/") else ""
            raise NotFound(f"{name} does not exist in {self._called}.{tilde}") from None
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None


def is_binary(file: BufferedReader) -> bool:
    return b"\0" in os.pread(file.fileno(), 8192, 0)


def as_text(file: BufferedReader) -> TextIOWrapper:
    """Reads a file as UTF-8, without its BOM and with line endings normalised."""
    return TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def written_and_real(given: Path, root: Path, name: str | Path) -> tuple[Path, Path]:
    """Returns a path as it was written, and the same path with its links resolved.

    Both paths are absolute and contain no `..`. `given` is the workspace's path as it was
    configured, and `root` is the workspace's real path.
    """
    if len(str(name)) > PATH_CHARACTERS:
        raise InvalidInput(f"A path has at most {PATH_CHARACTERS} characters.")
    try:
        written, real = Path(os.path.normpath(root / name)), Path(os.path.realpath(root / name))
        if b"\0" in os.fsencode(name):
            raise ValueError
    except (OSError, RecursionError, ValueError):
        raise InvalidInput(f"{str(name)!r} is not a valid path.") from None
    if written.is_relative_to(given) and not written.is_relative_to(root):
        written = root / written.relative_to(given)
    return written, real


def shown(path: Path) -> str:
    """Returns a path as valid Unicode, whatever its bytes are."""
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _require_file(name: str | Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise InvalidInput(f"{name} is a folder. List it with Glob.")
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{name} is not a regular file.")
