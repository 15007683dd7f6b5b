"""Runs git without the repository's hooks, and finds the repository that a folder is in."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from ...domain.errors import MissingDependency
from ..config.paths import real
from ..workspace.worktree_paths import in_worktree
from .processes import environment, run

SECONDS = 600.0
OUTPUT_BYTES = 4_000_000
# Who the reflog says has made a branch.
AUTHOR = "Retinue"

_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=", "core.logAllRefUpdates=true")
_PASSED = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_FIXED = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_COMMITTER_NAME": AUTHOR}


@dataclass(frozen=True, slots=True)
class Git:
    """Given `admin`, git's own folder for the checkout, it searches for no `.git`."""

    folder: Path
    token: str
    admin: Path | None = None

    async def __call__(self, *arguments: str | Path) -> list[str]:
        """The lines of its output. Any failure raises `MissingDependency`."""
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting))]
        if self.admin:
            argv += (f"--git-dir={self.admin}", f"--work-tree={self.folder}")
        env = environment(_PASSED, self.token) | _FIXED
        argv += map(str, arguments)
        done = await run(argv, cwd=self.folder, env=env, timeout=SECONDS, limit=OUTPUT_BYTES)
        if done.status is None or done.cut:
            raise MissingDependency(f"git {arguments[0]} took too long or printed too much")
        if done.status:
            cause = " ".join(done.stderr.split())[-300:] or f"status {done.status}"
            raise MissingDependency(f"git {arguments[0]} failed: {cause}")
        return done.stdout.split("\n")[:-1]


@dataclass(frozen=True, slots=True)
class Repository:
    """`common` is the folder that all its checkouts share, usually `main/.git`."""

    main: Path
    common: Path
    token: str

    @property
    def git(self) -> Git:
        return Git(self.main, self.token, self.common)

    def admin_of(self, worktree: Path) -> Path | None:
        """Found from the repository's side, since an agent can change a worktree's `.git`."""
        for admin in sorted((self.common / "worktrees").glob(f"{worktree.name}*")):
            if pointer(admin / "gitdir") == worktree / ".git":
                return admin
        return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Git fails if it lists the worktrees while one is half made, so these take turns."""
        descriptor = os.open(self.common, os.O_RDONLY)
        try:
            deadline = monotonic() + SECONDS
            while not _try_lock(descriptor):
                if monotonic() > deadline:
                    raise MissingDependency(f"another process keeps {self.common} locked")
                await asyncio.sleep(0.02)
            self._repair_commondirs()
            yield
        finally:
            os.close(descriptor)

    def _repair_commondirs(self) -> None:
        """An empty `commondir`, left by a kill, would stop every other agent's worktree too."""
        for file in self.common.glob("worktrees/*/commondir"):
            with suppress(FileNotFoundError):
                if not file.stat().st_size and in_worktree(pointer(file.with_name("gitdir"))):
                    file.write_text("../..\n")


class Found(NamedTuple):
    """`git` works in the checkout that holds the folder. `head` is None before any commit."""

    repository: Repository
    git: Git
    head: str | None


async def find(folder: Path, token: str) -> Found:
    """Takes a real path."""
    git = Git(folder, token)
    inside = in_worktree(folder)
    if inside and not _is_in_own_repository(folder, inside.top):
        admin = (await repository_at(inside.main, token)).admin_of(inside.top)
        if admin is None:
            raise MissingDependency(f"{inside.top} is no longer a git worktree")
        git = Git(inside.top, token, admin)
    queries = ("--show-toplevel", "--git-dir", "--git-common-dir", "--revs-only", "HEAD^{commit}")
    answers = await git("rev-parse", "--path-format=absolute", *queries)
    top, admin, common = (real(answer) for answer in answers[:3])
    main = top
    if inside and git.admin:
        main = inside.main
    elif admin != common:
        main = await _main_checkout(common, token) or top
    head = answers[3] if answers[3:] else None
    return Found(Repository(main, common, token), Git(top, token, admin), head)


async def repository_at(main: Path, token: str) -> Repository:
    found = await find(main, token)
    if found.git.folder != main:
        raise MissingDependency(f"{main} is no longer a git checkout")
    return Repository(main, found.repository.common, token)


def pointer(file: Path, prefix: str = "") -> Path:
    """Where one of git's one-line files leads. One that is absent or empty leads to its folder."""
    text = ""
    if file.is_file():
        with suppress(FileNotFoundError), file.open("rb") as opened:
            text = os.fsdecode(opened.read(8192).partition(b"\0")[0]).rstrip("\r\n")
    target = file.parent / text.removeprefix(prefix)
    if target.name == ".git":
        return Path(os.path.realpath(target.parent), ".git")
    return real(target)


async def _main_checkout(common: Path, token: str) -> Path | None:
    """A submodule names its checkout in its settings, and a bare repository has none."""
    lines = await Git(common, token)("config", "--file", common / "config", "--list")
    settings = dict(line.partition("=")[::2] for line in lines)
    if "core.worktree" in settings:
        return real(common / settings["core.worktree"])
    return common.parent if common.name == ".git" and settings.get("core.bare") != "true" else None


def _is_in_own_repository(folder: Path, top: Path) -> bool:
    steps = (folder, *folder.parents)
    return any((step / ".git").exists() for step in steps[: steps.index(top)])


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
