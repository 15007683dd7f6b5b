"""An agent type's memory: a folder of notes, which a project's snapshot may fill."""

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
from ...engine.ports import Confinement, Context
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


def memory_write(ctx: Context[Any], file_path: str, content: str) -> str:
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
    notes.write(file_path, content.encode())
    return f"Saved {name}."


def restore(memory: Memory) -> Path | None:
    """Fills the memory from its snapshot. Returns where what it held was moved to, if anything."""
    with _translate_os_errors():
        folder = _folder(memory)
        with _copy_of_snapshot(memory, folder) as copy:
            if copy is None:
                raise NotFound(f"there is no snapshot to fill {folder} from")
            aside = None
            if not _is_empty(folder):
                # No agent type's name starts with a dot.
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
    """A user may link their own folders. A project's link could lead to any of the user's files."""
    folder = Path(memory.folder)
    if memory.scope == "user":
        return real(folder)
    if _is_linked(folder):
        raise NotAllowed(f"The memory folder {folder} is behind a link, so it is not used.")
    return folder


def _is_linked(folder: Path) -> bool:
    """Whether there is a link between the folder and the project's `.retinue` or the like."""
    steps = [folder, *folder.parents]
    top = next((at for at, step in enumerate(steps) if step.name in POLICY), 0)
    return any(step.is_symlink() for step in steps[: top + 1])


def _is_empty(folder: Path) -> bool:
    try:
        return all(entry.name == IGNORE for entry in folder.iterdir())
    except FileNotFoundError:
        return True


def _fill(memory: Memory) -> None:
    folder = _folder(memory)
    if _is_empty(folder):
        with _copy_of_snapshot(memory, folder) as copy:
            if copy:
                _move_in(memory, copy, folder)


def _move_in(memory: Memory, copy: Path, folder: Path) -> bool:
    """The rename succeeds only onto nothing or an empty folder, so it never replaces memory."""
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
    """A complete copy beside the folder, or None if there is no file to copy."""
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
    if memory.scope == "local" and not os.path.lexists(folder / IGNORE):
        with descend(folder, folder) as opened:
            replace_in(opened, IGNORE, b"*\n", None)


def _tool_with_spec(spec: ToolSpec, function: Callable[..., str]) -> FunctionTool[..., str]:
    tool = FunctionTool(function, name=spec.name)
    tool.spec = spec
    return tool


MEMORY_READ, MEMORY_WRITE = _tool_with_spec(READ, memory_read), _tool_with_spec(WRITE, memory_write)
