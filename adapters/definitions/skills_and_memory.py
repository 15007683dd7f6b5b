"""Finds what a definition refers to outside its own file: its skills and its memory folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from platformdirs import user_data_path

from ...domain.values.definitions import Memory, Skill
from ..config.documents import is_absent, read_text
from ..config.loader import DefinitionFolder, LoadedConfig
from ..config.paths import project_roots, real, user_roots
from .markdown import split
from .notes import Notes
from .skills import SkillRoot, candidates


@dataclass(frozen=True)
class SkillsAndMemory:
    """The context in which one folder's definitions are read. It finds their skills and memory.

    `root` is the parent of the folder of definitions, such as `.claude` for `.claude/agents`.
    `user` says whether to search the user's folders for skills too.
    """

    loaded: LoadedConfig
    folder: DefinitionFolder
    root: Path
    user: bool
    redact: Callable[[str], str]

    @property
    def trusted(self) -> bool:
        """Whether the definitions are trusted, as all are except those of an untrusted project."""
        return self.folder.source != "project" or self.loaded.trusted

    def is_in_project(self, path: Path) -> bool:
        return self.loaded.project is not None and real(path).is_relative_to(self.loaded.project)

    def skills(self, names: Iterable[str], notes: Notes) -> list[Skill]:
        """Reads the skills that have these names, and warns about each skill that is left out.

        As in Claude Code, spaces may separate names, unless a skill has the whole text as its name.
        """
        separate = dict.fromkeys(
            each
            for name in names
            for each in ([name] if any(candidates(name, self._skill_roots)) else name.split())
        )
        return [skill for name in separate if (skill := self._skill(name, notes))]

    def _skill(self, name: str, notes: Notes) -> Skill | None:
        """Reads the first skill found with this name, or warns and returns None."""
        for root, path in candidates(name, self._skill_roots):
            if not root.may_read(path):
                notes.untrusted(f"the link to the skill {name}")
                continue
            try:
                text = self.redact(split(read_text(path))[1])
            except ValueError as error:
                notes.warn(f"the skill {name} is left out: {path}: {error}")
                return None
            folder = str(root.folder_of(path) or "")
            is_storable = folder and self.redact(folder) == folder
            return Skill(name=self.redact(name), text=text, folder=folder if is_storable else None)
        notes.warn(f"the skill {name[:100]} was not found")
        return None

    def memory(self, scope: str, name: str, notes: Notes) -> Memory | None:
        """Locates an agent type's memory folder in this scope, or warns and returns None.

        `name` must come from a validated definition, which makes it safe as one path component.
        """
        project, claude = self.loaded.project, self.root.name == ".claude"
        project_root = project and project / (".claude" if claude else ".retinue")
        snapshot = project_root and project_root / "agent-memory-snapshots" / name
        if scope == "user":
            if not self.trusted:
                notes.untrusted("memory: user")
                return None
            base = Path.home() / ".claude" if claude else user_data_path("retinue")
            folder = real(base / "agent-memory" / name)
            if snapshot and not self.loaded.trusted:
                if not is_absent(snapshot):
                    notes.untrusted(f"the snapshot {snapshot} for the user's memory")
                snapshot = None
        elif scope not in ("project", "local"):
            notes.warn(f"memory {scope[:60]} is not honoured; use user, project or local")
            return None
        elif project_root is None:
            notes.warn(f"memory {scope} is not honoured without a project")
            return None
        else:
            folder = (
                project_root
                / ("agent-memory" if scope == "project" else "agent-memory-local")
                / name
            )
            if real(folder) != folder:
                notes.warn(f"memory is not honoured: the path {folder} goes through a link")
                return None
        if snapshot and real(snapshot) != snapshot:
            notes.warn(f"the snapshot is not honoured: the path {snapshot} goes through a link")
            snapshot = None
        return Memory.model_validate(
            {"scope": scope, "folder": str(folder), "snapshot": snapshot and str(snapshot)}
        )

    @cached_property
    def _skill_roots(self) -> list[SkillRoot]:
        """The folders to search for skills, in order."""
        project = self.loaded.project
        roots = [
            SkillRoot(self.root, None if self.trusted else project),
            *(
                SkillRoot(root, None if self.loaded.trusted else project)
                for root in project_roots(project)
            ),
            *(SkillRoot(root, None) for root in (user_roots() if self.user else ())),
        ]
        return list(dict.fromkeys(roots))
