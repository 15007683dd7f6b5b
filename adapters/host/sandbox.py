"""Confines a command with bubblewrap, so that it has no network and writes only to its workspace.

The command also gets private temporary folders and, in a worktree, the parts of the repository that
it needs in order to commit.
"""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from ...domain.errors import MissingDependency, NotAllowed
from ..config.default_store import DEFAULT_STORE, kept_store
from ..config.documents import is_absent
from ..workspace.protection import POLICY, SQLITE_SUFFIXES
from ..workspace.worktree_paths import InWorktree, in_worktree, main_checkout

# Services keep their sockets in these folders. A read-only mount would leave the sockets usable, so
# the sandbox gets empty folders in their place.
PRIVATE = ("/tmp", "/run")
# These paths set policy when Retinue starts. A read-only mount over an absent path would create the
# path, so `no_new_policy` checks the absent paths after the command instead.
_POLICY_READ_AT_STARTUP = (
    *("retinue.toml", ".mcp.json", ".codex", ".retinue/agents", ".claude/agents"),
    *(".claude/settings.json", ".claude/settings.local.json"),
)
_NOT_INSTALLED = "The policy requires a sandbox, and bubblewrap is not installed. Nothing was run."
_NOT_AVAILABLE = (
    "The policy requires a sandbox, and Retinue has none on this system. Nothing was run. The user"
    " can run Retinue in a Linux container or virtual machine. To let commands run unconfined"
    " instead, the user can remove `sandbox` or `sandbox_mode` from the policy or the agent's"
    " definition."
)


def confined(argv: Sequence[str], workspace: Path, protected: Iterable[Path]) -> list[str]:
    """Returns the command line that runs `argv` in the sandbox.

    A later mount covers an earlier mount, so the mounts are ordered from wide to narrow.
    """
    if (bwrap := shutil.which("bwrap")) is None:
        raise MissingDependency(_NOT_INSTALLED if sys.platform == "linux" else _NOT_AVAILABLE)
    workspace = workspace.resolve()
    inside = in_worktree(workspace)
    return [
        *(bwrap, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/", "/"),
        *("--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/tmp"),
        *(word for folder in PRIVATE if Path(folder).is_dir() for word in ("--tmpfs", folder)),
        *_mounts("--ro-bind", [main_checkout(workspace)]),
        *_mounts("--bind", [workspace]),
        *(_commit_mounts(inside) if inside else ()),
        *_protective_mounts(workspace, protected),
        *("--chdir", str(workspace), "--", *argv),
    ]


@contextmanager
def no_new_policy(workspace: Path) -> Iterator[None]:
    """Guards against a sandboxed command that creates a policy file.

    When the block ends, any new policy file is renamed, and `NotAllowed` is raised.
    """
    absent = [name for name in _POLICY_READ_AT_STARTUP if is_absent(workspace / name)]
    try:
        yield
    finally:
        made = [name for name in absent if not is_absent(workspace / name)]
        for name in made:
            (workspace / name).rename(workspace / f"{name}.refused-{token_hex(4)}")
    if made:
        raise NotAllowed(f"It ran, but {', '.join(made)} would set policy, and was set aside.")


def _mounts(how: str, paths: Iterable[Path]) -> Iterator[str]:
    """Yields the arguments that mount each existing path in place, with the option `how`."""
    for path in paths:
        if path.exists():
            yield from (how, str(path), str(path))


def _commit_mounts(worktree: InWorktree) -> Iterator[str]:
    """Yields the mounts that let a command commit in its worktree.

    Git's objects, the agents' branches and the worktree's admin folder become writable. Anything
    that could name a program for git to run stays read-only.
    """
    git = worktree.main / ".git"
    own = git / "worktrees" / worktree.name
    branches = (git / "refs/heads/retinue", git / "logs/refs/heads/retinue")
    yield from _mounts("--bind", [git / "objects", *branches, own])
    yield from _mounts("--ro-bind", [own / "commondir", own / "gitdir", own / "config.worktree"])


def _protective_mounts(workspace: Path, protected: Iterable[Path]) -> Iterator[str]:
    """Yields the mounts that make `.git` and policy files read-only, and a store unreadable."""
    named = [(workspace / name).resolve() for name in (".git", *sorted(POLICY))]
    if (kept := kept_store(workspace)) and kept.exists():
        named.append(kept.parent)
        # If git has removed `.retinue`, a command could put a store of its own at the default path.
        with suppress(OSError):
            (workspace / DEFAULT_STORE.parent).mkdir(mode=0o700)
    places = [place for place in (*named, *protected) if not workspace.is_relative_to(place)]
    yield from _mounts("--ro-bind", [each for each in places if each.is_relative_to(workspace)])
    for store in (place for place in places if Path(f"{place}-wal").exists()):
        for file in (f"{store}{suffix}" for suffix in ("", *SQLITE_SUFFIXES)):
            cover = ("--tmpfs",) if Path(file).is_dir() else ("--ro-bind", "/dev/null")
            yield from (*cover, file) if Path(file).exists() else ()
