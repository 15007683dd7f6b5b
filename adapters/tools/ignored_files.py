"""Asks git which files a search should skip.

Git itself is asked, because only git knows which files are tracked, and a tracked file is never
ignored. Git reads the repository's configuration, so it runs with the settings of a read-only
command, under which no configuration can make it start a program.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from ..git_calls import GIT_CONFIGURATION, git_options, run_git
from ..host.processes import environment, supervised
from ..workspace.worktree_paths import is_checkout, project_of
from .read_only_shell import GIT_SETTINGS, GIT_VARIABLES, search_path

# All the questions of one search share this time. A pattern with many stars can keep git busy for
# hours, and an ignore file that is a named pipe can block git for good.
GIT_SECONDS = 8.0
# This name stands for the files that no rule picks out by their names.
_ANY_NAME = "any-name.of-any-kind"


class _GitFailed(Exception):
    """Git gave no answer. The message says why, in words that can follow "because"."""


class IgnoredFiles:
    """The ignored files and folders that one search of the workspace `root` can meet.

    If git gave no answer for some folder, nothing there counts as ignored, and `failure` says why.
    """

    def __init__(self, root: Path) -> None:
        self.failure: str | None = None
        self._root = root
        self._seconds_left = GIT_SECONDS
        # The ignored paths under each folder that git was asked about.
        self._answers: dict[Path, frozenset[Path]] = {}

    def __contains__(self, path: Path) -> bool:
        """Whether a path is ignored. The folders above the path must have been entered."""
        asked = next((folder for folder in path.parents if folder in self._answers), None)
        return asked is not None and path in self._answers[asked]

    def begin_at(self, folder: Path) -> None:
        """Learns what is ignored under a folder that the call names.

        If the folder itself is ignored, then the rules that ignore it do not apply inside it.
        """
        top = project_of(folder)
        if is_checkout(top) and (top == self._root or not self._hides_the_workspace(top)):
            self._ask(top, folder, is_named=True)
            return
        inside = [each for each in (folder, *folder.parents) if each.is_relative_to(self._root)]
        if having := [each for each in inside if _has_rules(each)]:
            self._ask(having[-1], folder, is_named=True)

    def enter(self, folder: Path) -> None:
        """Learns what is ignored under a folder that the search has reached, if that is unknown."""
        if folder not in self._answers and (
            is_checkout(folder)
            or (_has_rules(folder) and self._answers.keys().isdisjoint(folder.parents))
        ):
            self._ask(folder, folder, is_named=False)

    def _hides_the_workspace(self, top: Path) -> bool:
        """Whether a checkout ignores the whole workspace, as one for a home folder may."""
        try:
            return top in self._root.parents and self._matches_a_rule(top, self._root / _ANY_NAME)
        except _GitFailed as failure:
            self.failure = str(failure)
            return False

    def _ask(self, top: Path, folder: Path, *, is_named: bool) -> None:
        """Records what the rules from `top` downwards ignore under `folder`."""
        self._answers[folder] = frozenset()
        try:
            is_a_top = folder == self._root or is_checkout(folder)
            if is_named and not is_a_top and self._is_ignored(top, folder):
                return
            listing = ("ls-files", "-z", "--others", "--ignored", "--directory")
            listed = self._git(top, folder, *listing, "--exclude-standard").split(b"\0")[:-1]
        except _GitFailed as failure:
            self.failure = str(failure)
            return
        paths = frozenset(folder / os.fsdecode(name) for name in listed)
        # Git lists the folder itself if it holds nothing but ignored files.
        if folder == self._root or folder not in paths:
            self._answers[folder] = paths

    def _is_ignored(self, top: Path, folder: Path) -> bool:
        """Whether a folder is ignored, or its files are, as by `logs/*`.

        Rules that ignore every file but those of a list say nothing about one folder.
        """
        inside, at_the_top = folder / _ANY_NAME, top / _ANY_NAME
        if not self._matches_a_rule(top, inside):
            return False
        return not self._matches_a_rule(top, at_the_top) or self._matches_a_rule(top, folder)

    def _matches_a_rule(self, top: Path, path: Path) -> bool:
        return bool(self._git(top, top, "check-ignore", "--no-index", "--", str(path)))

    def _git(self, top: Path, folder: Path, *arguments: str) -> bytes:
        """Runs git in `folder`, with `top` as the top of its checkout, and returns the output."""
        path = search_path(self._root)
        if (program := shutil.which("git", path=path)) is None:
            raise _GitFailed("git is not installed")
        env = environment(GIT_CONFIGURATION, "") | {"PATH": path, "LC_ALL": "C"}
        env.update(variable.partition("=")[::2] for variable in GIT_VARIABLES)
        began = monotonic()
        try:
            if self._seconds_left <= 0:
                raise TimeoutError
            with _repository_of(top) as repository:
                argv = [program, *git_options(GIT_SETTINGS, repository, top), *arguments]
                done = run_git(supervised(argv), folder, env, self._seconds_left)
        except TimeoutError:
            raise _GitFailed("git took too long to apply the rules") from None
        except OSError as error:
            raise _GitFailed(f"git could not be run ({error.strerror})") from None
        finally:
            self._seconds_left -= monotonic() - began
        # The status 1 is how `check-ignore` says that a path is not ignored.
        if done.returncode not in (0, 1):
            raise _GitFailed("git could not read the repository")
        return done.stdout


def _has_rules(folder: Path) -> bool:
    return os.path.lexists(folder / ".gitignore")


@contextmanager
def _repository_of(top: Path) -> Iterator[Path]:
    """Yields the `.git` of a checkout. For any other folder, yields an empty repository."""
    if is_checkout(top):
        yield top / ".git"
        return
    with TemporaryDirectory(prefix="retinue-") as empty:
        Path(empty, "objects").mkdir()
        Path(empty, "refs").mkdir()
        Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
        yield Path(empty)
