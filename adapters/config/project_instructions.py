"""Reads the files in which a project instructs agents: `AGENTS.md` and `CLAUDE.md`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ...domain.values.briefing import ProjectFile
from .documents import read_text
from .paths import real

log = logging.getLogger("retinue.briefing")

FILE_CHARACTERS = 40_000
_NAMES = ("agents.md", "claude.md")


def read_instructions(
    project: Path, workspace: Path, redact: Callable[[str], str], *, trusted: bool
) -> list[ProjectFile]:
    """Reads the files of each folder from the top of the project down to the workspace.

    A text that two files have, as with a link from one name to the other, is given once. A file
    that cannot be used is left out with a warning.
    """
    by_text: dict[str, ProjectFile] = {}
    for path in _files(project, workspace):
        try:
            if not trusted:
                _check_target(path, project)
            text = redact(read_text(path)).strip()
        except ValueError as error:
            log.warning("%s is left out of the briefing: %s", path, error)
            continue
        if text and text not in by_text:
            name = path.relative_to(project).as_posix()
            by_text[text] = ProjectFile(name, _shortened(text, path))
    return list(by_text.values())


def _files(project: Path, workspace: Path) -> Iterator[Path]:
    for folder in reversed((workspace, *workspace.parents)):
        if folder.is_relative_to(project):
            yield from _named(folder, _NAMES)
            yield from _named(folder / ".claude", _NAMES[1:])


def _named(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """The folder's entries that have one of these names, in any letter case."""
    with suppress(OSError):
        found = (path for path in folder.iterdir() if path.name.lower() in names)
        return sorted(found, key=lambda path: (path.name.lower(), path.name))
    return []


def _check_target(path: Path, project: Path) -> None:
    """Refuses a link that could put a private file, even the project's own .env, into a prompt."""
    target = real(path)
    if not (target.is_relative_to(project) and target.suffix.lower() == ".md"):
        raise ValueError(
            "it links to something other than a Markdown file of this project, and the project is"
            " not trusted"
        )


def _shortened(text: str, path: Path) -> str:
    if len(text) <= FILE_CHARACTERS:
        return text
    log.warning("the briefing has only the first %s characters of %s", f"{FILE_CHARACTERS:,}", path)
    return f"{text[:FILE_CHARACTERS]}\n[The file goes on. Read the rest if you need it.]"
