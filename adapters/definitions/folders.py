"""Lists the definition files under a folder, in a stable order and up to a limit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..config.paths import real

MOST_FILES = 1000
MOST_ENTRIES = 20_000
SUFFIXES = (".md", ".toml")


class Failure(NamedTuple):
    """A file, folder or plugin whose definitions could not be loaded, and the reason."""

    path: str
    reason: str


@dataclass
class FolderListing:
    """The result of searching a folder. `barred` holds the paths that `may_read` rejected."""

    files: list[Path] = field(default_factory=list)
    barred: list[Path] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def _is_definition(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def listing(
    top: Path, may_read: Callable[[Path], bool], wanted: Callable[[Path], bool] = _is_definition
) -> FolderListing:
    """Searches `top` for `wanted` files, depth first and in name order. `top` may be a single file.

    Hidden entries are skipped, and a folder that several links lead to is searched once. Beyond
    `MOST_FILES` files or `MOST_ENTRIES` entries, the search stops and records a failure.
    """
    found, pending, seen, entries_left = FolderListing(), [top], set[Path](), MOST_ENTRIES
    while pending:
        path = pending.pop()
        try:
            is_folder = path.is_dir()
            if not (is_folder or path == top or wanted(path)):
                continue
            if not may_read(path):
                found.barred.append(path)
            elif not is_folder:
                found.files.append(path)
            elif real(path) not in seen:
                seen.add(real(path))
                inside = list(islice(path.iterdir(), entries_left + 1))
                entries_left -= len(inside)
                pending += sorted(
                    (each for each in inside if not each.name.startswith(".")), reverse=True
                )
        except OSError as error:
            found.failed.append(Failure(str(path), str(error.strerror)))
        if entries_left < 0 or len(found.files) > MOST_FILES:
            excess = (
                f"{MOST_ENTRIES} entries" if entries_left < 0 else f"{MOST_FILES} definition files"
            )
            found.failed.append(Failure(str(top), f"it has over {excess}; the rest are not read"))
            del found.files[MOST_FILES:]
            break
    return found
