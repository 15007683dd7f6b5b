"""Runs git without the repository's hooks, and finds the repository that a folder is in.

An "admin" folder is the folder in which git keeps the state of one checkout, such as its HEAD and
its index. For a worktree, this is `.git/worktrees/NAME` in the main checkout.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Container, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from ...domain.errors import MissingDependency
from ..config.paths import real
from ..disk import descriptor_of, try_lock
from ..git_calls import GIT_CONFIGURATION, git_options, run_git
from ..threads import in_thread
from ..workspace.worktree_paths import in_worktree
from .processes import Finished, environment, run

SECONDS = 600.0
OUTPUT_BYTES = 4_000_000
# The reflog shows this name as the creator of the branches that Retinue makes.
AUTHOR = "Retinue"

_SETTINGS = ("core.logAllRefUpdates=true",)
_FIXED = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_COMMITTER_NAME": AUTHOR}


@dataclass(frozen=True, slots=True)
class Git:
    """A callable that runs git commands in `folder`, marked with the launch token `token`.

    If `admin` is given, git uses that admin folder and does not search for a `.git`. `variables`
    are added to its environment. A user's own command has no token, and runs git without a
    supervisor, which would take ten times as long to start as git does.
    """

    folder: Path
    token: str
    admin: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    async def __call__(self, *arguments: str | Path, allowed: Container[int] = ()) -> list[str]:
        """Runs git and returns the lines of its output.

        A failure raises `MissingDependency`, unless its exit status is `allowed`.
        """
        return (await self._output(arguments, allowed)).split("\n")[:-1]

    async def fields(self, *arguments: str | Path, allowed: Container[int] = ()) -> list[str]:
        """Runs a command that has the option `-z`, and returns the fields of its output."""
        return (await self._output(arguments, allowed)).split("\0")[:-1]

    async def current_branch(self) -> str | None:
        return next(iter(await self("branch", "--show-current")), None)

    async def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or not await self("rev-list", "-1", ancestor, f"^{commit}", "--")

    async def _output(self, arguments: Sequence[str | Path], allowed: Container[int]) -> str:
        argv = ["git", *git_options(_SETTINGS, self.admin, self.folder), *map(str, arguments)]
        env = environment(GIT_CONFIGURATION, self.token) | _FIXED | dict(self.variables)
        if self.token:
            done = await run(argv, cwd=self.folder, env=env, timeout=SECONDS, limit=OUTPUT_BYTES)
        else:
            done = await in_thread(lambda: _run_for_the_user(argv, self.folder, env))
        if done.status is None or done.cut:
            raise MissingDependency(f"git {arguments[0]} took too long or printed too much")
        if done.status and done.status not in allowed:
            cause = " ".join(done.stderr.split())[-300:] or f"status {done.status}"
            raise MissingDependency(f"git {arguments[0]} failed: {cause}")
        return done.stdout


@dataclass(frozen=True, slots=True)
class Repository:
    """A git repository, whose main checkout is at `main`.

    `common` is the folder that all its checkouts share, usually `main/.git`.
    """

    main: Path
    common: Path
    token: str

    @property
    def git(self) -> Git:
        return Git(self.main, self.token, self.common)

    async def tip_of(self, branch: str) -> str | None:
        """Returns a branch's commit, or None if there is no such branch."""
        found = await self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", allowed=(1,))
        return found[0] if found else None

    def admin_of(self, worktree: Path) -> Path | None:
        """Returns a worktree's admin folder, or None if the repository has no record of it.

        The search starts from the repository, because an agent can change a worktree's `.git` file.
        """
        for admin in sorted((self.common / "worktrees").glob(f"{worktree.name}*")):
            if pointer(admin / "gitdir") == worktree / ".git":
                return admin
        return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Holds the lock, shared between processes, under which worktrees are added and removed.

        The lock is needed because git fails if it lists the worktrees while one is half made.
        """
        with descriptor_of(self.common) as descriptor:
            deadline = monotonic() + SECONDS
            while not try_lock(descriptor):
                if monotonic() > deadline:
                    raise MissingDependency(f"another process keeps {self.common} locked")
                await asyncio.sleep(0.02)
            self._repair_commondirs()
            yield

    def _repair_commondirs(self) -> None:
        """Rewrites any empty `commondir` file that a killed git left for an agent's worktree.

        Such a file would make git fail for every other agent's worktree too.
        """
        for file in self.common.glob("worktrees/*/commondir"):
            with suppress(FileNotFoundError):
                if not file.stat().st_size and in_worktree(pointer(file.with_name("gitdir"))):
                    file.write_text("../..\n")


class Found(NamedTuple):
    """The repository and the checkout that `find` found for a folder.

    `git` runs in the checkout that contains the folder. `head` is the checkout's current commit, or
    None if there is no commit yet.
    """

    repository: Repository
    git: Git
    head: str | None


async def find(folder: Path, token: str) -> Found:
    """Finds the repository and the checkout that contain `folder`, which must be a real path."""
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
    """Returns the repository at `main`. Raises `MissingDependency` if that is not a checkout."""
    found = await find(main, token)
    if found.git.folder != main:
        raise MissingDependency(f"{main} is no longer a git checkout")
    return Repository(main, found.repository.common, token)


def pointer(file: Path, prefix: str = "") -> Path:
    """Returns the path that one of git's one-line files points to, such as `gitdir` or `commondir`.

    If the file is absent or empty, the result is the folder that would hold the file.
    """
    text = ""
    if file.is_file():
        with suppress(FileNotFoundError), file.open("rb") as opened:
            text = os.fsdecode(opened.read(8192).partition(b"\0")[0]).rstrip("\r\n")
    target = file.parent / text.removeprefix(prefix)
    if target.name == ".git":
        return Path(os.path.realpath(target.parent), ".git")
    return real(target)


async def _main_checkout(common: Path, token: str) -> Path | None:
    """Returns the main checkout that belongs to a repository's common folder, if there is one.

    A submodule names its checkout in its configuration, and a bare repository has no checkout.
    """
    lines = await Git(common, token)("config", "--file", common / "config", "--list")
    settings = dict(line.partition("=")[::2] for line in lines)
    if "core.worktree" in settings:
        return real(common / settings["core.worktree"])
    return common.parent if common.name == ".git" and settings.get("core.bare") != "true" else None


def _run_for_the_user(argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Finished:
    try:
        done = run_git(argv, folder, env, SECONDS)
    except TimeoutError:
        return Finished(None, "", "", cut=False)
    except OSError as error:
        raise MissingDependency(f"git cannot be run: {error}") from None
    stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    return Finished(done.returncode, stdout, stderr, cut=False)


def _is_in_own_repository(folder: Path, top: Path) -> bool:
    """Returns whether `folder` is in a separate repository that is nested in the worktree `top`."""
    steps = (folder, *folder.parents)
    return any((step / ".git").exists() for step in steps[: steps.index(top)])
