"""Finds the spellings of a path that permission rules are matched against."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...domain.errors import InvalidInput
from ...domain.values.subjects import UNKNOWN, Subject
from .file_access import shown, written_and_real
from .worktree_paths import in_worktree, project_of

# To permission rules, a path with more parts than this is unknown.
PATH_PARTS = 100


def subjects(workspace: Path, name: str, *, may_leave: bool = False) -> tuple[Subject, ...]:
    """Returns the subjects that permission rules are matched against for a path.

    The first subject is the real path relative to the workspace, or `UNKNOWN` for a path outside
    the workspace. The others are aliases: the other ways to write the same path.

    `may_leave` is for `Read`, which can reach a skill's files outside the workspace. The first
    subject of such a path is its absolute real path, because every deny rule matches `UNKNOWN`.
    """
    if name.count("/") >= PATH_PARTS:
        return (UNKNOWN,)
    try:
        root = Path(os.path.realpath(workspace))
        written, real = written_and_real(workspace, root, name)
    except (InvalidInput, OSError, ValueError):
        return (UNKNOWN,)
    names = [Path(os.path.normpath(name))]
    project = project_of(root)
    for path in (real, written):
        names += _spellings(path, root)
        names += [path.relative_to(project)] if path.is_relative_to(project) else []
        if inside := in_worktree(path):
            names += (inside.rest, *_spellings(inside.main / inside.rest, root))
    own = Subject(text=shown(real.relative_to(root))) if real.is_relative_to(root) else UNKNOWN
    if may_leave and own is UNKNOWN:
        own = Subject(text=shown(real))
        # From a worktree, the project's skills are in the main checkout, whose rules name them.
        if home := in_worktree(root):
            tops = (home.main, home.main / home.rest)
            names += (p.relative_to(t) for p in (real, written) for t in tops if t in p.parents)
    aliases = dict.fromkeys(text for text in map(shown, names) if text != own.text)
    return (own, *(Subject(text=text, alias=True) for text in aliases))


def _spellings(path: Path, root: Path) -> Iterator[Path]:
    """Yields a path in each form that applies: relative to `root`, absolute, and under `~`."""
    with suppress(ValueError):
        yield path.relative_to(root)
    yield path
    with suppress(OSError, RuntimeError, ValueError):
        yield "~" / path.relative_to(os.path.realpath(Path.home()))
