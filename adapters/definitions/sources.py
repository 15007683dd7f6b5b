"""Finds all agent definitions, and decides which one is used for each name.

Each file is read separately, so a bad file does not stop the others from loading.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...domain.errors import NotFound
from ...domain.values.definitions import BUILT_IN, SOURCES, Definition, rank
from ..config.documents import cause, is_absent, read_text, read_toml
from ..config.guards import Guard
from ..config.loader import DefinitionFolder, LoadedConfig
from ..config.paths import project_roots, real, user_roots
from . import markdown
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
    were left out of definitions which otherwise loaded.
    """

    active: tuple[Definition, ...]
    shadowed: tuple[tuple[Definition, Definition], ...]
    disabled: tuple[Definition, ...]
    failed: tuple[Failure, ...]
    warnings: tuple[str, ...]
    needs_trust: tuple[str, ...]
    dropped: tuple[Guard, ...]


def discover(
    loaded: LoadedConfig,
    flag_paths: Sequence[Path] = (),
    *,
    user: bool = True,
    redact: Callable[[str], str],
) -> Discovery:
    """Reads the definitions from every source, and ranks the valid ones with the built-in types.

    `flag_paths` are files or folders that the caller names, and each must exist. With `user=False`,
    the user's own folders are not searched.
    """
    search = _DefinitionSearch(loaded, user, redact)
    folders = [*_folders(loaded, flag_paths, user), *_plugins(search.failed)]
    # The highest-ranking source is read first, so a file that several sources include is read once
    # and belongs to the highest of them.
    for folder in sorted(folders, key=lambda each: -SOURCES.index(each.source)):
        search.read_folder(folder)
    settings = loaded.config.definitions
    ranking = rank([*search.found, *(BUILT_IN if settings.builtins else ())], settings.disabled)
    return Discovery(
        *ranking,
        failed=tuple(Failure(redact(path), redact(reason)) for path, reason in search.failed),
        warnings=tuple(dict.fromkeys(map(redact, search.notes.warnings))),
        needs_trust=tuple(dict.fromkeys(map(redact, search.notes.needs_trust))),
        dropped=tuple(
            replace(each, text=redact(each.text), file=redact(each.file))
            for each in search.notes.dropped
        ),
    )


def _folders(
    loaded: LoadedConfig, flag_paths: Sequence[Path], user: bool
) -> Iterator[DefinitionFolder]:
    for path in flag_paths:
        if is_absent(path):
            raise NotFound(f"{path}: there is no such file or folder of definitions")
        yield DefinitionFolder(real(path.parent) / path.name, "flag")
    users = [root / "agents" for root in user_roots()] if user else []
    yield from (DefinitionFolder(path, "user", optional=True) for path in users)
    for path in (root / "agents" for root in project_roots(loaded.project)):
        if real(path) not in map(real, users):
            yield DefinitionFolder(path, "project", optional=True)
    yield from loaded.folders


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
    """Collects definitions, failures and warnings while folders are read, each file only once."""

    def __init__(self, loaded: LoadedConfig, user: bool, redact: Callable[[str], str]) -> None:
        self._loaded, self._user, self._redact = loaded, user, redact
        self._seen: set[Path] = set()
        self.found: list[Definition] = []
        self.failed: list[Failure] = []
        self.notes = Notes()

    def read_folder(self, folder: DefinitionFolder) -> None:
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
        notes = Notes()
        try:
            if path.suffix.lower() == ".toml":
                entries: list[KeyAndValue] | None = [
                    KeyAndValue(*each) for each in read_toml(path).items()
                ]
            else:
                entries = markdown.entries(read_text(path), notes)
            if entries is not None:
                self.found.append(definition(path, entries, context, notes))
            elif path == context.folder.path:
                raise ValueError("it has no front matter")
            else:
                notes.warn("skipped, as it has no front matter")
        except ValueError as error:
            self.failed.append(Failure(str(path), cause(error)))
        else:
            self.notes.warnings += (f"{path}: {text}" for text in notes.warnings)
            self.notes.needs_trust += (f"{path}: {text}" for text in notes.needs_trust)
            self.notes.dropped += (replace(each, file=str(path)) for each in notes.dropped)
