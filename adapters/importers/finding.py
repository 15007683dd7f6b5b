"""Finds logs in files and folders, and detects from their content which harness wrote them."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

from ...domain.events.imported_items import ForeignLog
from ...domain.values.base import JsonObject
from ...engine.importing.importer import Skipped
from .claude_code import ClaudeCode
from .codex import Codex
from .deepseek import DeepSeek
from .lines import JsonLine, Refused, read_lines

SUFFIXES = (".jsonl", ".jsonl.zst", ".jsonl.zstd")
# A file is skipped if no format recognises any of this many lines at its start.
DETECTION_LINES = 100


class LogFormat(Protocol):
    """The reader of one harness's logs.

    A parent's file holds information about its children, so all files are added before any file is
    translated.
    """

    def recognises(self, record: JsonObject) -> bool:
        """Returns whether the record shows that this harness wrote the file."""

    def add(self, path: Path, size: int) -> bool:
        """Scans a file, and returns whether the file holds a conversation."""

    def logs(self, is_imported: Callable[[ForeignLog], bool]) -> list[ForeignLog]:
        """Returns a log for each agent in the files that were added.

        If two logs share history that neither marks as copied, the history stays with the log that
        has already been imported.
        """


class LogSearch:
    """A search for logs under some paths.

    The constructor lists the candidate `files`. The caller passes each file to `look_into`, and
    then calls `logs`.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.found = 0
        self.skipped: list[Skipped] = []
        self._formats: tuple[LogFormat, ...] = (Codex(), DeepSeek(), ClaudeCode())
        files = (file for path in paths for file in self._files(path))
        self.files = list({os.path.realpath(file): file for file in files}.values())

    def look_into(self, file: Path) -> None:
        """Scans a file, or adds the file to `skipped` if it cannot be imported."""
        try:
            self._add(file)
        except Refused as refusal:
            self.skipped.append(Skipped(str(file), None, str(refusal)))
        except OSError as error:
            self._skip(error)

    def logs(self, is_imported: Callable[[ForeignLog], bool]) -> list[ForeignLog]:
        return [log for each in self._formats for log in each.logs(is_imported)]

    def _files(self, path: Path) -> Iterator[Path]:
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for some paths)
            self.skipped.append(Skipped(str(path), None, "there is no file or folder of this name"))
            return
        if not path.is_dir():
            yield path
            # Claude Code keeps a session's children in a folder named after the session's file.
            if not (path := path.with_suffix("") / "subagents").is_dir():
                return
        for folder, folders, names in os.walk(path, onerror=self._skip):
            folders.sort()
            yield from (Path(folder, name) for name in sorted(names) if name.endswith(SUFFIXES))

    def _add(self, file: Path) -> None:
        size = file.stat().st_size
        if not file.is_file():
            raise Refused("it is not a regular file")
        if not self._format_of(file).add(file, size):
            raise Refused("it holds no conversation of its own")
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
        self.skipped.append(Skipped(str(error.filename), None, f"cannot be read: {error.strerror}"))
