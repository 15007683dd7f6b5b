"""The built-in tools that search the workspace: Glob and Grep."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...domain.errors import InvalidInput, LimitExceeded, NotFound, Refusal
from ...engine.ports import Context
from ..workspace.file_access import Workspace
from .file_types import FILE_TYPES
from .matching_lines import FileMatcher, OutputMode
from .search_patterns import WILDCARD, PatternSearch, literal_folder, separate_globs
from .search_scope import SearchScope
from .text_lines import bounded

SEARCH_RESULTS = 500
NO_MATCHES = "No matches. Folders such as .venv and node_modules are searched only if named."

_Count = Annotated[int, Field(ge=0, lt=2**31)]


def glob(
    ctx: Context[Any],
    pattern: Annotated[
        str, Field(min_length=1, max_length=1000, description="Such as src/**/*.{py,md}.")
    ],
    path: Annotated[str, Field(description="The folder that the pattern starts from.")] = ".",
) -> str:
    """Lists the files whose paths match a pattern, sorted by path. `*` stays in one folder, and
    `**/` spans any number. Skips what .gitignore names, unless the call names that path."""
    workspace = Workspace(ctx.workspace, ctx._confinement)
    if not workspace.resolve(path).is_dir():
        raise InvalidInput(f"{path} is not a folder.")
    folder = literal_folder(pattern)
    rest = pattern.removeprefix(folder) or "*"
    try:
        start = workspace.resolve(Path(path, folder))
    except NotFound:
        return NO_MATCHES
    if not start.is_dir():
        return NO_MATCHES
    matches = PatternSearch().glob(rest)
    named = [] if WILDCARD.search(rest) else [start / rest]
    scope = SearchScope(
        workspace, Path(path, folder), lambda file: matches(file.relative_to(start)), named
    )
    more = "[There are more matches. Narrow the pattern or path to see them.]"
    with _in_time("pattern or path"):
        files = scope.files(None if "**" in rest else rest.count("/") + 1)
        found = bounded(map(workspace.name, files), SEARCH_RESULTS, lambda _: more)
    return "\n".join([found or NO_MATCHES, *scope.notes()])


def grep(
    ctx: Context[Any],
    pattern: Annotated[
        str, Field(max_length=4000, description="A regular expression, in Python's syntax.")
    ],
    path: Annotated[str, Field(description="The file or folder to search.")] = ".",
    glob: Annotated[
        str,
        Field(max_length=1000, description="Only these files, such as *.py, src/** or !*.md."),
    ] = "",
    ignore_case: Annotated[bool, Field(alias="-i", title="-i", description="Ignore case.")] = False,
    type: Annotated[
        str, Field(max_length=100, description="Only this type of file, such as py, ts or rust.")
    ] = "",
    output_mode: Annotated[
        OutputMode,
        Field(description="The matching lines, only the files' paths, or path:count for each."),
    ] = "content",
    after: Annotated[_Count, Field(alias="-A", description="Lines to show after a match.")] = 0,
    before: Annotated[_Count, Field(alias="-B", description="Lines to show before a match.")] = 0,
    around: Annotated[_Count, Field(alias="-C", description="Lines to show on both sides.")] = 0,
    context: Annotated[_Count, Field(description="The same as -C.")] = 0,
    line_numbers: Annotated[
        bool, Field(alias="-n", title="-n", description="Show line numbers.")
    ] = True,
    only_matching: Annotated[
        bool, Field(alias="-o", title="-o", description="Show only the matching parts of a line.")
    ] = False,
    multiline: Annotated[
        bool, Field(description="Let a match span lines, and let . match a line break.")
    ] = False,
    head_limit: Annotated[
        _Count, Field(description="How many lines of the result to give. 0 gives all that fit.")
    ] = SEARCH_RESULTS,
    offset: Annotated[_Count, Field(description="How many lines of the result to skip.")] = 0,
) -> str:
    """Searches text files, and gives each matching line as path:line:text. Skips what .gitignore
    names, unless `path` or the start of `glob` names that path."""
    workspace = Workspace(ctx.workspace, ctx._confinement)
    start = workspace.resolve(path)
    search = PatternSearch()
    matcher = FileMatcher(
        search.expression(pattern, ignore_case=ignore_case, multiline=multiline),
        output_mode,
        multiline,
        before or context or around,
        after or context or around,
        line_numbers,
        only_matching,
        ctx._confinement.redact,
    )
    if not start.is_dir():
        if workspace.conceals(path):
            return NO_MATCHES
        with workspace.open(path) as file, _in_time("pattern"):
            return _page(matcher.results(workspace.name(start), file), offset, head_limit)
    relative_glob = glob.replace(f"{workspace.root}/", "")
    scope = _grep_scope(workspace, path, search, separate_globs(relative_glob), type)
    with _in_time("pattern, path or glob"):
        page = _page(_in_files(workspace, scope.files(), matcher), offset, head_limit)
    unknown = f"[The type {type} is not known, so the files named *.{type} were searched.]"
    notes = [unknown] if type and type.lower() not in FILE_TYPES else []
    return "\n".join([page, *notes, *scope.notes()])


def _grep_scope(
    workspace: Workspace, path: str, search: PatternSearch, globs: list[str], file_type: str
) -> SearchScope:
    """Returns the files under `path` that match the globs, and have the type if one is given."""
    filters = [search.glob(*globs, at_any_depth=True)]
    if file_type:
        of_the_type = FILE_TYPES.get(file_type.lower(), (f"*.{file_type}",))
        filters.append(search.glob(*of_the_type, at_any_depth=True))

    def wanted(file: Path) -> bool:
        name = Path(workspace.name(file))
        return all(matches(name) for matches in filters)

    spelled_out = {literal_folder(each) if WILDCARD.search(each) else each for each in globs}
    bases = (workspace.root, workspace.resolve(path))
    named = {base / each for base in bases for each in spelled_out if not each.startswith("!")}
    return SearchScope(workspace, path, wanted, named)


def _in_files(workspace: Workspace, files: Iterable[Path], matcher: FileMatcher) -> Iterator[str]:
    """Yields the results of each text file. Lines of context are set off from the last file's."""
    has_results = False
    for path in files:
        with suppress(Refusal), workspace.open(path) as file:
            for at, line in enumerate(matcher.results(workspace.name(path), file)):
                if at == 0 and has_results and matcher.shows_context:
                    yield "--"
                has_results = True
                yield line


def _page(lines: Iterator[str], offset: int, limit: int) -> str:
    """Returns the lines of Grep's result from `offset` on, and says how to get the next page."""

    def more(shown: int) -> str:
        return f"[More results follow. Narrow the search, or go on with offset={offset + shown}.]"

    skipped = sum(1 for _ in islice(lines, offset))
    if page := bounded(lines, limit or None, more):
        return page
    return f"[The result ends at line {skipped}. Lower the offset.]" if skipped else NO_MATCHES


@contextmanager
def _in_time(narrow: str) -> Iterator[None]:
    """Explains a search that runs out of time. `narrow` names the arguments that could help."""
    try:
        yield
    except (TimeoutError, MemoryError):
        raise LimitExceeded(
            f"The search took too long. Simplify or narrow the {narrow}, and avoid nested repeats."
        ) from None
