"""Finds a skill by its name, in a list of folders such as `.claude`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..config.documents import is_absent, read_text
from ..config.paths import real
from .folders import listing
from .markdown import split

_SKILL_FILE = "SKILL.md"
_LONGEST_NAME = 200
# One step of a path. It cannot start with a dot, so a name cannot lead out of its folder.
_STEP = re.compile(r"\w[\w .+#@-]*")
_NAME_FIELD = re.compile(r"^name[ \t]*:(.*)", re.MULTILINE)


@dataclass(frozen=True)
class SkillRoot:
    """A folder that may hold `skills` and `commands`.

    `confined_to` is the project, if the folder belongs to a project that is not trusted.
    """

    path: Path
    confined_to: Path | None

    def may_read(self, file: Path) -> bool:
        """Returns whether a skill's file may be read.

        An untrusted skill must be a Markdown file inside the project. Otherwise a link, even to the
        project's own .env, could put a private file into a prompt.
        """
        return self.confined_to is None or (self._may_enter(file) and real(file).suffix == ".md")

    def folder_of(self, file: Path) -> Path | None:
        """Returns the real folder of the skill in `file`, if the skill has further files there.

        A command has no folder of its own. Nor has an untrusted skill whose folder is reached
        through a link, because the link could open any part of the project to the agent.
        """
        skills, folder = self.path / "skills", real(file.parent)
        if skills not in file.parent.parents:
            return None
        unlinked = real(self.path.parent) / file.parent.relative_to(self.path.parent)
        if self.confined_to and folder != unlinked:
            return None
        with suppress(OSError):
            if not all(map(_is_skill, folder.iterdir())):
                return folder
        return None

    def _may_enter(self, path: Path) -> bool:
        return self.confined_to is None or real(path).is_relative_to(self.confined_to)

    def places(self, name: str, steps: Sequence[str]) -> Iterator[Path]:
        """Yields the paths that a name spells out. `steps` are the parts of the name."""
        skills = self.path / "skills"
        if ":" in name:
            yield skills / name / _SKILL_FILE
        yield skills.joinpath(*steps, _SKILL_FILE)
        if len(steps) > 1:
            # The first step may be a plugin that is kept among the skills, or this folder's plugin.
            yield skills.joinpath(steps[0], "skills", *steps[1:], _SKILL_FILE)
            if steps[0] == self.path.name:
                yield skills.joinpath(*steps[1:], _SKILL_FILE)

    @cached_property
    def by_name(self) -> dict[str, Path]:
        """The skills at any depth, under their folder's name and the name in their front matter."""
        files = listing(self.path / "skills", self._may_enter, _is_skill).files
        files = sorted(filter(_is_skill, files), key=lambda file: len(file.parts))
        found: dict[str, Path] = {}
        for file in files:
            found.setdefault(file.parent.name, file)
        for file in filter(self.may_read, files):
            with suppress(ValueError):
                if field := _NAME_FIELD.search(split(read_text(file))[0] or ""):
                    found.setdefault(field[1].partition(" #")[0].strip().strip("\"'"), file)
        return found


def candidates(name: str, roots: Sequence[SkillRoot]) -> Iterator[tuple[SkillRoot, Path]]:
    """Yields the files that may be the skill of this name, best first, each with its root.

    A skill whose path the name spells out comes first, then any skill that has the name, and then a
    command, which Claude Code also accepts as a skill.
    """
    steps = re.split(r"[/:]", name)
    if len(name) > _LONGEST_NAME or not all(map(_STEP.fullmatch, steps)):
        return
    for root in roots:
        yield from ((root, path) for path in root.places(name, steps) if not is_absent(path))
    for root in roots:
        if path := root.by_name.get(name):
            yield root, path
    for root in roots:
        if not is_absent(path := root.path.joinpath("commands", *steps[:-1], f"{steps[-1]}.md")):
            yield root, path


def _is_skill(path: Path) -> bool:
    return path.name == _SKILL_FILE
