"""Finds all agent definitions, and decides which one is used for each name.

Each file is read separately, so a bad file does not stop the others from loading.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...domain.errors import InvalidInput, NotFound
from ...domain.values.definitions import BUILT_IN, SOURCES, Definition, DefinitionSource, rank
from ..config.documents import cause, is_absent, read_text, read_toml
from ..config.guards import Guard
from ..config.loader import DefinitionFolder, LoadedConfig
from ..config.paths import project_roots, real, user_roots
from . import codex_settings, markdown
from .codex_config import CODEX_CONFIG, Role, all_roles, guards_beside, guards_in, roles
from .fields import definition
from .folders import SUFFIXES, Failure, listing
from .keys import KeyAndValue
from .notes import Notes
from .skills_and_memory import SkillsAndMemory

ENTRY_POINTS = "retinue.agents"


@dataclass(frozen=True)
class Discovery:
    """The result of searching for definitions.

    `active` holds the definitions in use. Each pair in `shadowed` is a definition and the
    definition of the same name that outranks it. `needs_trust` is the subset of `warnings` about
    settings that were ignored because the project is not trusted. `dropped` holds the guards that
    were left out of definitions which otherwise loaded, and those in the project's Codex files.
    """

    active: tuple[Definition, ...]
    shadowed: tuple[tuple[Definition, Definition], ...]
    disabled: tuple[Definition, ...]
    failed: tuple[Failure, ...]
    warnings: tuple[str, ...]
    needs_trust: tuple[str, ...]
    dropped: tuple[Guard, ...]


class _CodexConfig(DefinitionFolder):
    """Codex's `config.toml`, as a source of definitions."""


def discover(
    loaded: LoadedConfig,
    flag_paths: Sequence[Path] = (),
    in_python: Sequence[Sequence[KeyAndValue]] = (),
    *,
    user: bool = True,
    redact: Callable[[str], str],
) -> Discovery:
    """Reads the definitions from every source, and ranks the valid ones with the built-in types.

    `flag_paths` are files or folders that the caller names, and each must exist. `in_python` holds
    the fields of each type that the program defines. With `user=False`, the user's own folders are
    not searched.
    """
    search = _DefinitionSearch(loaded, user, redact)
    for entries in in_python:
        search.read_python_type(entries)
    folders = [*_folders(loaded, flag_paths, user), *_plugins(search.failed)]
    # The highest-ranking source is read first, so a file that several sources include is read once
    # and belongs to the highest of them.
    for folder in sorted(folders, key=lambda each: -SOURCES.index(each.source)):
        search.read(folder)
    settings = loaded.config.definitions
    ranking = rank(
        [*search.found, *search.found_last, *(BUILT_IN if settings.builtins else ())],
        settings.disabled,
    )
    return Discovery(
        *ranking,
        failed=tuple(Failure(redact(path), redact(reason)) for path, reason in search.failed),
        warnings=tuple(dict.fromkeys(map(redact, search.notes.warnings))),
        needs_trust=tuple(dict.fromkeys(map(redact, search.notes.needs_trust))),
        dropped=tuple(each.in_file(each.file, redact) for each in search.notes.dropped),
    )


def _folders(
    loaded: LoadedConfig, flag_paths: Sequence[Path], user: bool
) -> Iterator[DefinitionFolder]:
    for path in flag_paths:
        if is_absent(path):
            raise NotFound(f"{path}: there is no such file or folder of definitions")
        yield DefinitionFolder(real(path.parent) / path.name, "flag")
    users = list(_standard_folders(user_roots(), "user")) if user else []
    yield from users
    for folder in _standard_folders(project_roots(loaded.project), "project"):
        if all(real(folder.path) != real(each.path) for each in users):
            yield folder
    yield from loaded.folders


def _standard_folders(
    roots: Sequence[Path], source: DefinitionSource
) -> Iterator[DefinitionFolder]:
    for root in roots:
        # The configuration is read first, because it completes files in the folder of agents.
        if root.name == ".codex":
            yield _CodexConfig(root / CODEX_CONFIG, source, optional=True)
        yield DefinitionFolder(root / "agents", source, optional=True)


def _plugins(failed: list[Failure]) -> Iterator[DefinitionFolder]:
    """Yields the folders that installed packages register, and adds broken plugins to `failed`."""
    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda each: (each.name, each.value)):
        try:
            given = point.load()
            path = Path(given() if callable(given) else given).absolute()
            path.stat()
        except (Exception, SystemExit) as error:
            failed.append(Failure(f"plugin {point.name}", f"{type(error).__name__}: {error}"))
        else:
            yield DefinitionFolder(path, "plugin")


class _DefinitionSearch:
    """Collects definitions, failures and warnings while folders are read, each file only once.

    `found_last` holds the Codex roles that have no file. A file of the same name and source
    outranks such a role.
    """

    def __init__(self, loaded: LoadedConfig, user: bool, redact: Callable[[str], str]) -> None:
        self._loaded, self._user, self._redact = loaded, user, redact
        self._seen: set[Path] = set()
        self.found: list[Definition] = []
        self.found_last: list[Definition] = []
        self.failed: list[Failure] = []
        self.notes = Notes()

    def read(self, folder: DefinitionFolder) -> None:
        if isinstance(folder, _CodexConfig):
            self._read_codex_config(folder)
        else:
            self._read_folder(folder)

    def read_python_type(self, entries: Sequence[KeyAndValue]) -> None:
        """Reads a type of the program. Raises `InvalidInput` where a file would get a warning."""
        name, notes, here = str(dict(entries).get("name")), Notes(), Path.cwd()
        folder = DefinitionFolder(here, "flag")
        context = SkillsAndMemory(self._loaded, folder, here / ".retinue", self._user, self._redact)
        try:
            found = definition(Path(), entries, context, notes).model_copy(update={"path": None})
            if losses := notes.losses():
                raise ValueError(losses[0])
            if found.name != name or any(each.key == found.key for each in self.found):
                raise ValueError("its name must be unique, and have no space at either end")
        except ValueError as error:
            raise InvalidInput(
                self._redact(f"the agent type {name[:100]}: {cause(error)}")
            ) from None
        self.found.append(found)

    def _read_folder(self, folder: DefinitionFolder) -> None:
        if is_absent(folder.path):
            if not folder.optional:
                self.notes.warn(f"{folder.path}: there is no such folder of definitions")
            return
        single = folder.path.suffix.lower() in SUFFIXES
        root = folder.path.parent.parent if single else folder.path.parent
        context = SkillsAndMemory(self._loaded, folder, root, self._user, self._redact)
        found = listing(folder.path, lambda path: context.trusted or context.is_in_project(path))
        self.failed += found.failed
        for path in found.barred:
            self.notes.untrusted(f"{path}: a link out of the project,")
        for path in found.files:
            if real(path) not in self._seen:
                self._seen.add(real(path))
                self._read_file(path, context)

    def _read_file(self, path: Path, context: SkillsAndMemory) -> None:
        with self._reporting(str(path)) as notes:
            if path.suffix.lower() == ".toml":
                entries: list[KeyAndValue] | None = list(
                    codex_settings.entries(read_toml(path), notes)
                )
            else:
                entries = markdown.entries(read_text(path), notes)
            if entries is not None:
                self.found.append(definition(path, entries, context, notes))
            elif path == context.folder.path:
                raise ValueError("it has no front matter")
            else:
                notes.warn("skipped, as it has no front matter")

    def _read_codex_config(self, folder: DefinitionFolder) -> None:
        config = folder.path
        context = SkillsAndMemory(self._loaded, folder, config.parent, self._user, self._redact)
        if folder.source == "project":
            self.notes.dropped += guards_beside(config)
        if is_absent(config) or not self._may_follow(config, context):
            return
        with self._reporting(str(config)):
            document = read_toml(config)
            if folder.source == "project":
                self.notes.dropped += guards_in(config, document)
            for role in roles(config, document):
                with self._reporting(role.label) as notes:
                    self._read_role(role, context, notes)

    def _read_role(self, role: Role, context: SkillsAndMemory, notes: Notes) -> None:
        found = self.found_last
        if file := role.file():
            if not self._may_follow(file, context):
                return
            self._seen.add(real(file))
            found = self.found
        if context.folder.source == "project":
            role = replace(role, fallback=self._user_roles.get(role.name))
        found.append(definition(role.file() or role.config, role.entries(notes), context, notes))

    @cached_property
    def _user_roles(self) -> dict[str, Role]:
        """The user's Codex roles, by name."""
        return all_roles(Path.home() / ".codex" / CODEX_CONFIG) if self._user else {}

    def _may_follow(self, path: Path, context: SkillsAndMemory) -> bool:
        """Returns whether a file may be read, and warns if it lies outside an untrusted project."""
        if context.trusted or context.is_in_project(path):
            return True
        self.notes.untrusted(f"{path}: a link out of the project,")
        return False

    @contextmanager
    def _reporting(self, place: str) -> Iterator[Notes]:
        """Gives the notes for one definition. They are kept unless the definition fails to load."""
        notes = Notes()
        try:
            yield notes
        except ValueError as error:
            self.failed.append(Failure(place, cause(error)))
        else:
            self.notes.warnings += (f"{place}: {text}" for text in notes.warnings)
            self.notes.needs_trust += (f"{place}: {text}" for text in notes.needs_trust)
            self.notes.dropped += (replace(each, file=place) for each in notes.dropped)
