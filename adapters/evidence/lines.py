"""Reads the lines of an evidence file or a checkpoint, which may come from anybody."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from ...domain.errors import Damaged, InvalidInput, LimitExceeded, Outdated, explain
from .layout import VERSION, FileLine, FirstLine

L = TypeVar("L", bound=FileLine)

LINE_BYTES = 64 * 1024**2
FILE_BYTES = 16 * 1024**3
# A parsed value takes far more memory than its text, so the size of a line is no bound by itself.
MOST_VALUES = 500_000
REWRITTEN = "it is not spelled as Retinue writes it"
TOO_MANY_VALUES = f"it has more than {MOST_VALUES:,} JSON values"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class DamagedLine(Damaged):
    """A file is damaged. The message names the line, and `reason` is the rest of the message."""

    def __init__(self, where: str, reason: str = "") -> None:
        super().__init__(f"{where}: {reason}" if reason else where)
        self.reason = reason


class NumberedLine(NamedTuple):
    """A line of a file, without its line ending. `is_last` is true for the file's last line."""

    path: Path
    number: int
    text: bytes
    is_last: bool = False

    def damaged(self, reason: str) -> DamagedLine:
        return DamagedLine(
            f"{self.path} is damaged at line {self.number}", " ".join(reason.split())
        )

    def parse(self, kind: type[L], what: str) -> L:
        """Decodes the line, or raises `Damaged`. `what` says what the line should be."""
        try:
            return kind.model_validate_json(self.text)
        except ValidationError as error:
            raise self.damaged(f"it is not {what} ({explain(error)[:200]})") from None

    def parse_closing(self, kind: type[L]) -> L:
        """Decodes a closing line. No hash covers that line, so it has only one valid spelling."""
        try:
            closing = kind.model_validate_json(self.text)
        except ValidationError:
            raise self.damaged(
                "the file ends here, and not with a valid closing line, so it was cut or changed"
            ) from None
        if closing.encoded() != self.text:
            raise self.damaged(REWRITTEN)
        return closing

    def is_header_of(self, kind: str) -> bool:
        """Whether this line begins that kind of file. Raises `Outdated` if the file is too new."""
        try:
            first = FirstLine.model_validate_json(self.text)
        except ValidationError:
            return False
        if first.retinue == kind and first.version > VERSION:
            raise Outdated(
                f"line {self.number} of {self.path} names version {first.version}, and this"
                f" Retinue reads such files up to version {VERSION}; upgrade Retinue"
            )
        return first.retinue == kind


def read_lines(path: Path) -> Iterator[NumberedLine]:
    """Yields a file's lines. A BOM, the kind of line ending and blank lines are not content."""
    try:
        if path.stat().st_size > FILE_BYTES:
            raise LimitExceeded(f"{path} is larger than the limit of {FILE_BYTES // 1024**3} GiB")
        with path.open("rb") as file:
            held = None
            for number, text in enumerate(iter(partial(file.readline, LINE_BYTES + 1), b""), 1):
                line = NumberedLine(path, number, _content(text, number))
                if len(text) > LINE_BYTES:
                    raise line.damaged(f"it is longer than {LINE_BYTES // 1024**2} MiB")
                if has_too_many_values(line.text):
                    raise line.damaged(TOO_MANY_VALUES)
                if line.text:
                    yield from (held,) if held else ()
                    held = line
            yield from (held._replace(is_last=True),) if held else ()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror or error}") from None


def has_too_many_values(json: bytes) -> bool:
    def count(text: bytes) -> int:
        return sum(map(text.count, (b",", b"[", b"{")))

    return (
        count(json) > MOST_VALUES and count(_STRING.sub(b"", json, 2 * MOST_VALUES)) > MOST_VALUES
    )


def _content(text: bytes, number: int) -> bytes:
    return (text.removeprefix(BOM_UTF8) if number == 1 else text).rstrip(b"\r\n")
