"""The built-in tools MemoryRead and MemoryWrite, which keep a folder of notes for an agent type.

If the folder is empty, it is first filled from the project's snapshot, when there is one. The
tools' descriptions and schemas are in `domain/presets/memory_tools.py`.
"""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from ...domain.errors import InvalidInput, LimitExceeded, MissingDependency, NotAllowed, NotFound
from ...domain.presets.memory_tools import NOTE_CHARACTERS, READ, WRITE
from ...domain.values.definitions import Memory
from ...domain.values.tools import ToolSpec
from ...engine.ports import Confinement, Context, ToolOutput
from ..config.paths import real
from ..workspace.file_access import Workspace
from ..workspace.no_follow import descend, open_in, replace_in
from ..workspace.protection import POLICY
from .editing import refuse_mark
from .function import FunctionTool

INDEX = "MEMORY.md"
IGNORE = ".gitignore"
LISTED = 200


def memory_read(ctx: Context[Any], file_path: str | None = None) -> str:
    memory = _memory(ctx)
    with _translate_os_errors():
        _fill(memory)
    notes = _notes(memory, ctx)
    if file_path and file_path != ".":
        return _text(notes, file_path)
    listed = (name for name in map(notes.name, notes.walk(".")) if name != IGNORE)
    names = list(islice(listed, LISTED + 1))
    if not names:
        return f"[Your memory is empty. Start it by writing {INDEX}.]"
    lines = ["Files:", *names[:LISTED], *["[There are more.]"] * (len(names) > LISTED)]
    with suppress(InvalidInput, NotAllowed, NotFound):
        lines += ("", f"{INDEX}:", _text(notes, INDEX))
    return "\n".join(lines)


def memory_write(ctx: Context[Any], file_path: str, content: str) -> ToolOutput:
    memory = _memory(ctx)
    refuse_mark(content)
    if len(content) > NOTE_CHARACTERS:
        raise LimitExceeded(f"A file of memory has at most {NOTE_CHARACTERS:,} characters.")
    with _translate_os_errors():
        folder = _folder(memory)
        notes = _notes(memory, ctx)
        name = notes.name(notes.locate(file_path, writing=True))
        if name.casefold().partition("/")[0] == IGNORE:
            raise NotAllowed(f"{IGNORE} is not part of your memory.")
        _fill(memory)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _ignore_if_local(memory, folder)
    return ToolOutput(f"Saved {name}.", changes=(notes.write(file_path, content.encode()),))


def restore(memory: Memory) -> Path | None:
    """Replaces the memory with a copy of its snapshot.

    Returns the folder to which the existing notes were moved, or None if the memory was empty.
    """
    with _translate_os_errors():
        folder = _folder(memory)
        with _copy_of_snapshot(memory, folder) as copy:
            if copy is None:
                raise NotFound(f"there is no snapshot to fill {folder} from")
            aside = None
            if not _is_empty(folder):
                # The leading dot avoids a clash, because no agent type's name starts with a dot.
                aside = Path(mkdtemp(prefix=f".{folder.name}.before-", dir=folder.parent))
                folder.rename(aside)
            if not _move_in(memory, copy, folder):
                moved = f"; what it held before is in {aside}" if aside else ""
                raise NotAllowed(f"an agent filled {folder} meanwhile, so try again{moved}")
            return aside


def _memory(ctx: Context[Any]) -> Memory:
    if ctx._confinement.memory is None:
        raise MissingDependency("This agent's type has no memory.")
    return ctx._confinement.memory


def _notes(memory: Memory, ctx: Context[Any]) -> Workspace:
    """Returns a `Workspace` that confines paths to the memory folder."""
    return Workspace(
        Path(memory.folder), Confinement(protected=ctx._confinement.protected), "your memory"
    )


def _text(notes: Workspace, name: str) -> str:
    with notes.open(name) as file:
        text = file.read(NOTE_CHARACTERS)
        if file.read(1):
            text += f"\n[The file is cut after {NOTE_CHARACTERS:,} characters.]"
    return text or "[The file is empty.]"


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MissingDependency(f"The memory folder cannot be used: {error}.") from None


def _folder(memory: Memory) -> Path:
    """Returns the memory's folder. Only memory in the user's scope may be behind a symbolic link.

    Users may link their own folders, but a link in a project could lead to any of the user's files.
    """
    folder = Path(memory.folder)
    if memory.scope == "user":
        return real(folder)
    if _is_linked(folder):
        raise NotAllowed(f"The memory folder {folder} is behind a link, so it is not used.")
    return folder


def _is_linked(folder: Path) -> bool:
    """Returns whether the folder, or a parent up to the project's `.retinue`, is a link.

    Another policy folder, such as `.claude`, can take the place of `.retinue`.
    """
    steps = [folder, *folder.parents]
    top = next((at for at, step in enumerate(steps) if step.name in POLICY), 0)
    return any(step.is_symlink() for step in steps[: top + 1])


def _is_empty(folder: Path) -> bool:
    try:
        return all(entry.name == IGNORE for entry in folder.iterdir())
    except FileNotFoundError:
        return True


def _fill(memory: Memory) -> None:
    """Fills the memory from its snapshot, if the memory is empty."""
    folder = _folder(memory)
    if _is_empty(folder):
        with _copy_of_snapshot(memory, folder) as copy:
            if copy:
                _move_in(memory, copy, folder)


def _move_in(memory: Memory, copy: Path, folder: Path) -> bool:
    """Renames `copy` to the memory's folder, and returns whether the rename succeeded.

    A rename succeeds only if the target is absent or an empty folder, so it never replaces notes.
    """
    if _is_empty(folder):
        (folder / IGNORE).unlink(missing_ok=True)
    try:
        copy.rename(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    _ignore_if_local(memory, folder)
    return not copy.exists()


@contextmanager
def _copy_of_snapshot(memory: Memory, folder: Path) -> Iterator[Path | None]:
    """Yields a complete copy of the snapshot beside `folder`, or None if there is no file."""
    snapshot = Path(memory.snapshot or "")
    names = list(_regular_files(snapshot)) if memory.snapshot and not _is_linked(snapshot) else []
    if not names:
        yield None
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".filling-", dir=folder.parent) as staging:
        Path(staging, IGNORE).write_text("*\n")
        copy = Path(staging, "copy")
        copy.mkdir(0o700)
        _ignore_if_local(memory, copy)
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with (
                descend(snapshot, snapshot / name.parent) as above,
                os.fdopen(open_in(above, name.name), "rb") as source,
                (copy / name).open("wb") as target,
            ):
                shutil.copyfileobj(source, target)
                target.flush()
                os.fsync(target.fileno())
        yield copy


def _regular_files(snapshot: Path) -> Iterator[Path]:
    for above, _, files in os.walk(snapshot):
        for path in (Path(above, name) for name in files):
            name = path.relative_to(snapshot)
            wanted = name.parts[0] != IGNORE and ".git" not in name.parts
            if wanted and stat.S_ISREG(path.lstat().st_mode):
                yield name


def _ignore_if_local(memory: Memory, folder: Path) -> None:
    """Adds a `.gitignore` to memory in the local scope, so that git does not track the notes."""
    if memory.scope == "local" and not os.path.lexists(folder / IGNORE):
        with descend(folder, folder) as opened:
            replace_in(opened, IGNORE, b"*\n", None)


def _tool_with_spec(spec: ToolSpec, function: Callable[..., object]) -> FunctionTool[..., object]:
    """Wraps a function as a tool that has the given spec instead of one from its signature."""
    tool = FunctionTool(function, name=spec.name)
    tool.spec = spec
    return tool


MEMORY_READ, MEMORY_WRITE = _tool_with_spec(READ, memory_read), _tool_with_spec(WRITE, memory_write)
