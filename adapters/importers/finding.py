"""Finds logs in files and folders, and detects from their content which harness wrote them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Protocol

from ...domain.events.imported_items import ForeignLog
from ...domain.values.base import JsonObject
from ...engine.importing.earlier_imports import EarlierImport
from ...engine.importing.importer import NO_SUCH_PATH, Remark
from .claude_code import ClaudeCode
from .codex import Codex
from .deepseek import DeepSeek
from .lines import JsonLine, Refused, read_lines

_COMPRESSED = (".zst", ".zstd")
SUFFIXES = tuple(f".jsonl{ending}" for ending in ("", *_COMPRESSED))
# A file is skipped if no format recognises any of this many lines at its start.
DETECTION_LINES = 100
_NOTHING_OF_ITS_OWN = "it holds no conversation of its own"


class LogFormat(Protocol):
    """The reader of one harness's logs.

    A parent's file holds information about its children, so all files are added before any file is
    translated.
    """

    def recognises(self, record: JsonObject) -> bool:
        """Returns whether the record shows that this harness wrote the file."""

    def add(self, path: Path, size: int) -> bool:
        """Scans a file, and returns whether the file holds a conversation."""

    def logs(
        self, earlier: Mapping[str, EarlierImport], skip: Callable[[Path], None]
    ) -> list[ForeignLog]:
        """Returns a log for each agent in the files that were added.

        `earlier` says what the store has counted already. `skip` is called with each file that
        turns out to hold only a copy.
        """


class LogSearch:
    """A search for logs under some paths.

    The constructor lists the candidate `files`. The caller passes each file to `look_into`, and
    then calls `logs`.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.found = 0
        self.skipped: list[Remark] = []
        self.warnings: list[Remark] = []
        self._formats: tuple[LogFormat, ...] = (Codex(), DeepSeek(), ClaudeCode())
        files: dict[str, Path] = {}
        for path in dict.fromkeys(paths):
            if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some paths)
                self.skipped.append(Remark(str(path), None, NO_SUCH_PATH))
            elif found := {os.path.realpath(file): file for file in self._files(path)}:
                files |= found
            else:
                self.warnings.append(Remark(str(path), None, "the folder holds no log files"))
        self.files = list(files.values())

    def look_into(self, file: Path) -> None:
        """Scans a file, or adds the file to `skipped` if it cannot be imported."""
        try:
            self._add(file)
        except Refused as refusal:
            self.skipped.append(Remark(str(file), None, str(refusal)))
        except OSError as error:
            self._skip(error)

    def logs(self, earlier: Mapping[str, EarlierImport]) -> list[ForeignLog]:
        def skip(file: Path) -> None:
            self.skipped.append(Remark(str(file), None, _NOTHING_OF_ITS_OWN))

        return [log for each in self._formats for log in each.logs(earlier, skip)]

    def _files(self, path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
            # Claude Code keeps a session's children in a folder named after the session's file.
            session = path.with_suffix("") if path.suffix in _COMPRESSED else path
            if not (path := session.with_suffix("") / "subagents").is_dir():
                return
        for folder, folders, names in os.walk(path, onerror=self._skip):
            folders.sort()
            yield from (Path(folder, name) for name in sorted(names) if name.endswith(SUFFIXES))

    def _add(self, file: Path) -> None:
        size = file.stat().st_size
        if not file.is_file():
            raise Refused("it is not a regular file")
        if not self._format_of(file).add(file, size):
            raise Refused(_NOTHING_OF_ITS_OWN)
        self.found += 1

    def _format_of(self, file: Path) -> LogFormat:
        reasons = []
        for line in islice(read_lines(file), DETECTION_LINES):
            for each in self._formats:
                if isinstance(line, JsonLine) and each.recognises(line.record):
                    return each
            reasons.append(None if isinstance(line, JsonLine) else line.reason)
        if not reasons:
            raise Refused("it is empty")
        fault = f" ({reasons[0]})" if reasons[0] else ""
        raise Refused(f"it is no log of Claude Code, Codex or DeepSeek Harness{fault}")

    def _skip(self, error: OSError) -> None:
        self.skipped.append(Remark(str(error.filename), None, f"cannot be read: {error.strerror}"))
