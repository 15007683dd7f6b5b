"""Follows a script through the workspace, to find the files that its commands name.

This gives the subjects for rules on paths, and decides which commands count as read-only. A command
counts if `read_only` lists it, and if each path that it names is one that the file tools would
read. Because that is decided before the script runs, nothing earlier in the script may change what
the paths mean.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...domain.errors import NotFound, Refusal
from ...domain.values.subjects import Folders, Reach, Subject, SubjectKind
from ...engine.ports import Confinement
from ..config.paths import expanded, real
from . import path_subjects
from .claude_code_limits import complexity
from .commands import Command, Script, Word
from .file_access import Workspace, shown
from .file_operands import file_operands
from .read_only import GIT_VERBS, PROGRAMS, Reading, reading_of
from .word_paths import expand
from .work_budget import TooMuchWork, WorkBudget
from .worktree_paths import is_checkout

# The rules are matched against at most this many paths of one script, in this many folders.
MOST_PATHS, MOST_FOLDERS = 300, 16
_CHANGING_THE_SHELL = frozenset(
    {"pushd", "popd", "source", ".", "eval", "exec", "builtin", "command", "trap", "set"}
    | {"shopt", "alias", "hash", "enable", "read", "printf", "mapfile", "readarray", "let"}
)


class CommandFiles:
    """The files that a script's commands name, and the commands that only read.

    `readings` holds, for each command of the first script, that command and its inner commands.
    `reaches` maps the number of each read-only command to what the command reads.
    """

    def __init__(
        self, scripts: Sequence[Script], readings: Sequence[list[Command]], folders: Folders
    ) -> None:
        self._script, self._budget = scripts[0], WorkBudget()
        self._values = [value for script in scripts for value in script.values]
        self._given = Path(folders.workspace or "")
        self._root = real(self._given)
        confinement = Confinement(protected=tuple(map(Path, folders.protected)))
        self._workspace = Workspace(self._given, confinement)
        # The folders that the shell may be in. It may also be elsewhere once `_is_lost`.
        self._folders, self._is_lost, self._has_moved = [self._root], False, False
        self._paths: dict[tuple[SubjectKind, Path], None] = {}
        self.subjects: list[Subject] = []
        self.reaches: dict[int, Reach] = {}
        self._follow(readings)

    def _follow(self, readings: Sequence[list[Command]]) -> None:
        only_read_so_far = only_read_before = True
        for at, (command, *inner) in enumerate(readings):
            for each in (command, *inner):
                self._note_paths(each)
            # A file for a command's input is opened before that command runs.
            if command.kind == "program":
                only_read_before = only_read_so_far
            reach = self._reach(command, only_read_before)
            for each in filter(_is_a_move, (command, *inner)):
                is_certain = each is command and at == 0 and _begins_with_a_move(self._script)
                stays_inside = self._move(each, is_certain=is_certain)
                reach = "nothing" if stays_inside and each is command else None
            if reach:
                self.reaches[at] = reach
            elif command.kind != "stream":
                only_read_so_far = False
                self._is_lost |= _may_change_the_shell(command)
        # When a command is run as read-only, so is every other use of its program in the script.
        others = {_program(each[0]) for at, each in enumerate(readings) if at not in self.reaches}
        self.reaches = {
            at: reach
            for at, reach in self.reaches.items()
            if self._script.is_plain and _program(readings[at][0]) not in others & PROGRAMS
        }
        self._add_subjects()

    def _note_paths(self, command: Command) -> None:
        read, written = file_operands(command)
        uses: list[tuple[SubjectKind, list[Word]]] = [("read", read), ("write", written)]
        uses += [("removal", written)] if command.program in ("rm", "rmdir") else []
        for kind, words in uses:
            for word, folder in ((word, folder) for word in words for folder in self._folders):
                with suppress(TooMuchWork):  # A glob that is too wide is not followed.
                    texts = expand(word, folder, self._values, self._budget)
                    if len(texts) == 1 or len(self._paths) + len(texts) <= MOST_PATHS // 2:
                        self._paths |= {(kind, folder / text): None for text in texts}

    def _add_subjects(self) -> None:
        leaves = self._is_lost
        for kind, path in list(self._paths)[:MOST_PATHS]:
            if kind == "removal":
                self.subjects += self._removal(path)
            elif path != Path(os.devnull):
                own, *aliases = path_subjects.subjects(self._given, str(path))
                leaves |= own.partial
                # A path outside the workspace has only aliases, such as its absolute form.
                found = aliases if own.partial and aliases else [own, *aliases]
                self.subjects += (each.model_copy(update={"kind": kind}) for each in found)
        for kind in {kind for kind, _ in list(self._paths)[MOST_PATHS:]} - {"removal"}:
            self.subjects.append(Subject(text="", partial=True, kind=kind))
        what = complexity(self._script, has_moved=self._has_moved)
        if what := what or ("a path that may be outside the workspace" if leaves else None):
            self.subjects.append(Subject(text=what, kind="complexity"))

    def _removal(self, path: Path) -> list[Subject]:
        """Returns a subject if the path is the workspace, the home, or a folder above either."""
        removed = Path(os.path.normpath(path))
        vital = (self._root, self._given, expanded("~"))
        is_vital = len(removed.parts) <= 2 or any(each.is_relative_to(removed) for each in vital)
        return [Subject(text=shown(removed), kind="removal")] if is_vital else []

    def _move(self, command: Command, *, is_certain: bool) -> bool:
        """Follows a `cd`, and returns whether it surely leads to a folder of the workspace.

        Unless the move `is_certain`, the shell may also stay where it was.
        """
        words = [word for word in command.arguments if not word.source.startswith("-")]
        written = []
        with suppress(TooMuchWork):
            written = [
                folder / text
                for folder in self._folders
                for word in words[:1] or [Word("~", None)]
                for text in expand(word, folder, self._values, self._budget)
            ]
        targets = [Path(os.path.normpath(each)) for each in written]
        is_exact = (
            command.words == ("cd", *(word.literal for word in words[:1])) and not command.more
        )
        stays_inside = bool(
            is_exact
            and words
            and not (command.assignments or self._is_lost or self._has_moved)
            and all(self._is_readable(each) and self._has_no_link(each) for each in written)
        )
        arrives = is_certain and stays_inside and all(os.access(f"{w}/.", os.X_OK) for w in written)
        self._has_moved |= any(each not in (self._root, self._given) for each in targets)
        folders = list(dict.fromkeys([*targets, *([] if arrives else self._folders)]))
        self._is_lost |= not stays_inside or len(folders) > MOST_FOLDERS
        self._folders = folders[:MOST_FOLDERS]
        return stays_inside

    def _reach(self, command: Command, only_read_so_far: bool) -> Reach | None:
        """Returns what a command reads, or None unless it counts as read-only at this point."""
        if (reading := reading_of(command)) is None:
            return None
        if reading.reach == "nothing":
            return "nothing"
        # An earlier command may have made a link, which git and a bare `ls` do not follow. It may
        # also have made a file that a glob matches.
        follows_links = command.program != "git" and (
            reading.reach != "names" or any(word.literal != "." for word in reading.paths)
        )
        may_differ = follows_links or any(word.literal is None for word in reading.paths)
        if self._is_lost or (may_differ and not only_read_so_far):
            return None
        with suppress(TooMuchWork):
            if all(self._may_read(command, reading, folder) for folder in self._folders):
                return reading.reach
        return None

    def _may_read(self, command: Command, reading: Reading, folder: Path) -> bool:
        searched = []
        for word in reading.paths:
            if word.literal is None and not word.is_glob:
                return False
            # Bash also expands a tilde in a word such as `a=~/b`.
            for text in expand(word, folder, (), self._budget):
                path = folder / text
                if re.search("^-|[=:]~", text) or ("read", path) not in self._paths:
                    return False
                if not self._is_readable(path) or (self._has_moved and not self._has_no_link(path)):
                    return False
                searched.append(real(path))
        if command.program == "git" and not (folder == self._root and is_checkout(folder)):
            return False
        shows_content = reading.reach == "everything" and command.program in ("git", "grep")
        return not (
            shows_content and any(map(self._workspace.protection.has_unnamed_file_in, searched))
        )

    def _is_readable(self, path: Path) -> bool:
        """Returns whether the file tools would read the file or the folder, if it exists."""
        if len(self._paths) > MOST_PATHS:
            return False
        written = Path(os.path.normpath(path))
        try:
            self._workspace.locate(path)
            with suppress(NotFound):
                found = self._workspace.resolve(path)
                if not (found.is_file() or found.is_dir()):
                    return False
        except Refusal:
            return False
        return written.is_relative_to(self._root) or written.is_relative_to(self._given)

    def _has_no_link(self, path: Path) -> bool:
        """Returns whether a path means the same to every process, wherever that process is."""
        written = Path(os.path.normpath(path))
        if not written.is_relative_to(self._root):
            written = self._root / written.relative_to(self._given)
        return real(path) == written


def _begins_with_a_move(script: Script) -> bool:
    """Returns whether the script's first command, a `cd`, runs in the script's own shell."""
    following = script.parts[1] if script.parts[1:] else ";"
    is_separate = (
        following.kind == "program" if isinstance(following, Command) else following in ("&&", ";")
    )
    return script.is_plain and is_separate


def _is_a_move(command: Command) -> bool:
    return command.kind == "program" and command.program in ("cd", "pushd")


def _may_change_the_shell(command: Command) -> bool:
    """Returns whether the shell may be in any folder, or find other programs, after the command."""
    if command.program == "printf":  # With an option, it sets a variable.
        return len(command.words) == 1 or command.words[1].startswith("-")
    words = command.words[1:] if command.program == "time" else command.words[:1]
    return not _CHANGING_THE_SHELL.isdisjoint(words)


def _program(command: Command) -> str | None:
    """Returns the command's program. A git command that is never read-only does not count."""
    is_other_git = command.program == "git" and "".join(command.words[1:2]) not in GIT_VERBS
    return None if is_other_git else command.program
