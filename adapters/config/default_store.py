"""Finds the file that the path of a SQLite store names, and keeps the default store safe from git.

The default store's path is `.retinue/store.db`. Git removes ignored files on request, as in `git
clean -fdX` and `git stash --all`, and agents run such commands. So at the top of a repository's
main checkout, the store's file is kept in the git folder, as `.git/retinue/store.db`. The default
path is a link to that file, for other programs and for earlier releases. Retinue itself finds the
file with or without the link.

Anything else that is at the default path is used in preference: a user's own link, or a plain file.
A plain file is moved to the git folder when that is safe (see `store_move.py`).
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...domain.errors import StoreUnavailable
from ..disk import descriptor_of
from .checkout import exclude, git_folder, is_stashed, is_tracked
from .paths import expanded, real
from .store_move import finish_move, link_text, move_store

log = logging.getLogger("retinue.store")

DEFAULT_STORE = Path(".retinue", "store.db")
_GITIGNORE = "# Only definitions, skills and shared memory belong in git.\n*\n" + "".join(
    f"!/{name}/\n!/{name}/**\n"
    for name in ("agents", "skills", "agent-memory", "agent-memory-snapshots")
)


def kept_store(project: Path) -> Path | None:
    """Returns the place in the git folder for a project's default store, whether or not it exists.

    Returns None unless `project` is the top of a main checkout.
    """
    git = git_folder(project)
    return git and real(git / "retinue") / DEFAULT_STORE.name


def store_file(location: str | Path, access: str) -> Path:
    """Returns the file that a store's path names. `access` is "read", "write" or "create".

    For a default store that is opened to write or create, this also prepares the `.retinue` folder
    and the link. A missing store is prepared for only if `access` is "create".
    """
    given = expanded(location)
    try:
        whole = given.absolute()
        if whole.parts[-2:] != DEFAULT_STORE.parts or not whole.parents[1].is_dir():
            return given
        project = real(whole.parents[1])
        path, kept = project / DEFAULT_STORE, kept_store(project)
        if kept and _find(project, kept, access):
            return kept
        if path.is_symlink() and not path.exists():
            raise StoreUnavailable(
                f"there is no store at {given}: it is a link to {real(path)}, which does not exist;"
                " put the store back there, or remove the link"
            )
        if access == "create":
            path.parent.mkdir(mode=0o700, exist_ok=True)
            _write_gitignore(project, kept)
    except (OSError, ValueError) as error:
        raise StoreUnavailable(f"the store at {given} is unavailable: {error}") from None
    return given


def _find(project: Path, kept: Path, access: str) -> bool:
    """Returns whether the default path names `kept`, and arranges that if `access` allows it."""
    path = project / DEFAULT_STORE
    if access == "create" or (access == "write" and path.exists()):
        with suppress(OSError):
            kept.parent.mkdir(mode=0o700, exist_ok=True)
    if not kept.parent.is_dir():
        return False
    with _locked(kept.parent):
        if _holds_another(path, kept):
            if kept.exists():
                log.warning(
                    "%s is used, but there is another store at %s. Git can remove the first."
                    " Move the other away, and the next write will protect the first",
                    path,
                    kept,
                )
            elif access != "read" and _may_move(project, kept):
                move_store(path, kept)
            if _holds_another(path, kept):
                return False
        finish_move(kept)
        if not kept.exists() and not (access == "create" and _may_keep(project, kept)):
            return False
        if access != "read":
            # The store works without these files, so a read-only checkout is no reason to fail.
            with suppress(OSError):
                _write_gitignore(project, kept)
                _write_link(project, kept)
        return True


def _holds_another(path: Path, kept: Path) -> bool:
    """Returns whether there is anything at the default path other than a link to `kept`."""
    return os.path.lexists(path) and real(path) != kept


def _may_keep(project: Path, kept: Path) -> bool:
    """Returns whether the git folder can take the store.

    If `.retinue` is a link or a mount point, the user has chosen where the store is to be.
    """
    folder = project / DEFAULT_STORE.parent
    return os.access(kept.parent, os.W_OK) and not (folder.is_symlink() or folder.is_mount())


def _may_move(project: Path, kept: Path) -> bool:
    path = project / DEFAULT_STORE
    is_plain = path.is_file() and not path.is_symlink()
    return is_plain and _may_keep(project, kept) and not is_tracked(project, DEFAULT_STORE)


def _write_gitignore(project: Path, kept: Path | None) -> None:
    """Creates `.retinue/.gitignore`, unless a stash holds the file.

    `git stash pop` fails if a file that it is to restore exists, even with the same content.
    """
    name = DEFAULT_STORE.with_name(".gitignore")
    if os.path.lexists(project / name):
        return
    if kept and is_stashed(project, name):
        exclude(kept.parents[1], "/.retinue/agent-memory-local/")
        return
    (project / name).parent.mkdir(mode=0o700, exist_ok=True)
    (project / name).write_text(_GITIGNORE)


def _write_link(project: Path, kept: Path) -> None:
    """Creates the link at the default path, unless a stash holds a file of that name."""
    path = project / DEFAULT_STORE
    if os.path.lexists(path):
        return
    if is_stashed(project, DEFAULT_STORE):
        if not kept.exists():
            log.warning("%s is in a git stash, so a new store is created at %s", path, kept)
        return
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.symlink_to(link_text(real(path), kept))
    if kept.exists():
        log.warning(
            "The link %s was put back. To start with an empty store, remove %s", path, kept.parent
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Holds a lock on a folder, so that no process looks for the store while another moves it."""
    with descriptor_of(folder) as descriptor:
        with suppress(OSError):  # A network file system may refuse to lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
