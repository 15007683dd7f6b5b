"""Confines a command with bubblewrap: no network, and nothing to write to but its workspace."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ...domain.errors import MissingDependency
from ..tools.protection import POLICY, SQLITE_SUFFIXES
from .layout import InWorktree, in_worktree

# Where services keep their sockets, which a read-only mount would leave usable.
PRIVATE = ("/tmp", "/run")


def confined(argv: Sequence[str], workspace: Path, protected: Iterable[Path]) -> list[str]:
    """A later mount covers an earlier one, so they go from wide to narrow."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise MissingDependency(
            "The policy requires a sandbox, and bubblewrap is not installed. Nothing was run."
        )
    workspace = workspace.resolve()
    inside = in_worktree(workspace)
    checkouts = (each for each in (workspace, *workspace.parents) if (each / ".git").exists())
    project = inside.main if inside else next(checkouts, workspace)
    return [
        *(bwrap, "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"),
        *("--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/tmp"),
        *(word for folder in PRIVATE if Path(folder).is_dir() for word in ("--tmpfs", folder)),
        *_mounts("--ro-bind", [project]),
        *_mounts("--bind", [workspace]),
        *(_for_committing(inside) if inside else ()),
        *_shielded(workspace, protected),
        *("--chdir", str(workspace), "--", *argv),
    ]


def _mounts(how: str, paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        if path.exists():
            yield from (how, str(path), str(path))


def _for_committing(worktree: InWorktree) -> Iterator[str]:
    """Git's objects and agents' branches, but nothing that names a program for git to run."""
    git = worktree.main / ".git"
    own = git / "worktrees" / worktree.name
    branches = (git / "refs/heads/retinue", git / "logs/refs/heads/retinue")
    yield from _mounts("--bind", [git / "objects", *branches, own])
    yield from _mounts("--ro-bind", [own / "commondir", own / "gitdir", own / "config.worktree"])


def _shielded(workspace: Path, protected: Iterable[Path]) -> Iterator[str]:
    """What sets policy is read-only, and a store cannot even be read."""
    named = [(workspace / name).resolve() for name in (".git", *sorted(POLICY))]
    places = [place for place in (*named, *protected) if not workspace.is_relative_to(place)]
    yield from _mounts("--ro-bind", [each for each in places if each.is_relative_to(workspace)])
    for store in (place for place in places if Path(f"{place}-wal").exists()):
        for file in (f"{store}{suffix}" for suffix in ("", *SQLITE_SUFFIXES)):
            yield from ("--ro-bind", "/dev/null", file) if Path(file).exists() else ()
