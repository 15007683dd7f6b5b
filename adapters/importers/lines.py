"""Reads the records of a JSON Lines file, plain or compressed with zstd, in bounded memory."""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from ...domain.events.imported_items import UnreadableLine
from ...domain.values.base import JsonObject

MIB = 2**20
LONGEST_LINE = 32 * MIB
# A compressed file may expand to this many bytes, or to this many times its own size if that is
# more.
EXPANSION_BYTES, EXPANSION_TIMES = 64 * MIB, 200

_READ_BYTES = 2**16
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Four compressed bytes can expand to 128 KiB, so a read of this size expands to at most 16 MiB.
_ZSTD_READ_BYTES = 512
_CUT = "its last line is cut off"


class Refused(Exception):
    """Raised when a whole file has to be skipped. The message gives the reason."""


class JsonLine(NamedTuple):
    """One parsed line. `offset` is where the line starts, in bytes of the uncompressed file."""

    number: int
    offset: int
    record: JsonObject


def read_lines(path: Path, number: int = 1, offset: int = 0) -> Iterator[JsonLine | UnreadableLine]:
    """Yields the file's lines, starting at the line that has this number and offset.

    Blank lines are counted, but are not yielded.
    """
    with io.BufferedReader(path.open("rb", buffering=0), _READ_BYTES) as file:
        zstd_reader = _ZstdReader(file) if file.peek(4).startswith(_ZSTD_MAGIC) else None
        stream = io.BufferedReader(zstd_reader) if zstd_reader else file
        if zstd_reader:
            for position in range(0, offset, MIB):
                stream.read(min(MIB, offset - position))
        else:
            file.seek(offset)
        last = b"\n"
        while text := stream.readline(LONGEST_LINE + 1):
            start, offset = offset, offset + len(text)
            if len(text) > LONGEST_LINE:
                while text and not text.endswith(b"\n"):
                    offset += len(text := stream.readline(MIB))
                yield UnreadableLine(number, f"a line is longer than {LONGEST_LINE // MIB} MiB")
            elif line := _parsed(number, start, text):
                yield line
            number, last = number + 1, text
        if zstd_reader and zstd_reader.damage and last.endswith(b"\n"):
            yield UnreadableLine(number, zstd_reader.damage)


def _parsed(number: int, offset: int, text: bytes) -> JsonLine | UnreadableLine | None:
    """Parses a line, and returns None if it is blank."""
    try:
        record = from_json(text, cache_strings="keys")
    except ValueError:
        if not text.removeprefix(b"\xef\xbb\xbf").strip():
            return None
        # The standard parser is slower, but it accepts a byte order mark, half of a surrogate pair
        # and deeper nesting.
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            return UnreadableLine(number, "a line is not JSON" if text.endswith(b"\n") else _CUT)
    if isinstance(record, dict) and isinstance(record.get("type"), str):
        return JsonLine(number, offset, record)
    return UnreadableLine(number, "a line is not a record with a type")


class _ZstdReader(io.RawIOBase):
    """A stream of the decompressed content of all the zstd frames in a file.

    zstandard's own reader does not report that the last frame is incomplete. This reader sets
    `damage` to the reason if the data is incomplete or corrupt.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.damage: str | None = None
        self._chunks, self._rest = self._expand(file), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        taken, self._rest = self._rest[: len(room)], self._rest[len(room) :]
        room[: len(taken)] = taken
        return len(taken)

    def _expand(self, file: BinaryIO) -> Iterator[bytes]:
        try:
            import zstandard
        except ImportError:
            raise Refused("zstd needs an extra: pip install 'retinue[analytics]'") from None
        room = limit = max(EXPANSION_BYTES, EXPANSION_TIMES * os.fstat(file.fileno()).st_size)
        decompressor, unused = zstandard.ZstdDecompressor(), b""
        frame = None
        while compressed := unused or file.read(_ZSTD_READ_BYTES):
            frame = frame or decompressor.decompressobj()
            try:
                chunk = frame.decompress(compressed)
            except zstandard.ZstdError:
                self.damage = "the compressed data is damaged from here on"
                return
            if (room := room - len(chunk)) < 0:
                raise Refused(f"it expands to more than its limit of {limit // MIB:,} MiB")
            frame, unused = (None, frame.unused_data) if frame.eof else (frame, b"")
            if chunk:
                yield chunk
        self.damage = _CUT if frame else None
