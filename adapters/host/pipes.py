"""Writes a program's input and reads its output on the event loop, in bounded memory."""

import asyncio
import os
import re

from ...engine.inputs.redaction import BASE64_LINES, PEM_FIRST_LINE, PEM_LAST_LINE

_CHUNK = 1 << 20
_KEY_BEGINS = re.compile(PEM_FIRST_LINE.encode())
_KEY_ENDS = re.compile(PEM_LAST_LINE.encode())
# This matches the text that redaction treats as the body of a private key whose END line is
# missing.
_KEY_BODY = re.compile(BASE64_LINES.encode(), re.DOTALL)
# Where long output is cut: at the first of these kinds of byte that is near enough to the gap.
_BREAKS = (b"\n", b" \t\r", b'",')
_NEAR_BYTES = 2_000


class _Pipe:
    """A pipe whose end `ours` is for this process, and whose end `theirs` is for a program."""

    def __init__(self, ours: int, theirs: int) -> None:
        self.ours, self.theirs = ours, theirs
        self._open = {ours, theirs}
        self._loop = asyncio.get_running_loop()
        os.set_blocking(ours, False)

    def handed_over(self) -> None:
        """Closes this process's copy of `theirs`. Call this once the program has started."""
        self._open.remove(self.theirs)
        os.close(self.theirs)

    def close(self) -> None:
        if self.ours in self._open:
            self._loop.remove_reader(self.ours)
            self._loop.remove_writer(self.ours)
        while self._open:
            os.close(self._open.pop())


class Input(_Pipe):
    """A pipe that writes `data` to a program's standard input, and then closes."""

    def __init__(self, data: bytes) -> None:
        super().__init__(*reversed(os.pipe()))
        self._rest = memoryview(data)

    def handed_over(self) -> None:
        super().handed_over()
        self._loop.add_writer(self.ours, self._write)

    def _write(self) -> None:
        try:
            self._rest = self._rest[os.write(self.ours, self._rest[:_CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._rest = self._rest[:0]
        if not self._rest:
            self.close()


class Output(_Pipe):
    """A pipe that collects a program's output, and keeps at most `limit` bytes.

    Of a longer output it keeps the start and the end. `ended` completes at the end of the file.
    """

    def __init__(self, limit: int) -> None:
        super().__init__(*os.pipe())
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._limit, self._size = limit, 0
        self._kept = bytearray()
        self._loop.add_reader(self.ours, self.read)

    @property
    def cut(self) -> bool:
        return self._size > self._limit

    def read(self) -> None:
        try:
            data = os.read(self.ours, _CHUNK)
        except BlockingIOError:
            return
        if not data and self._loop.remove_reader(self.ours):
            self.ended.set_result(None)
        self._size += len(data)
        self._kept += data
        half = self._limit // 2
        del self._kept[half : half + max(len(self._kept) - self._limit, 0)]

    def text(self, advice: str = "") -> str:
        """Returns the output, with a note and `advice` in place of any bytes that were left out."""
        kept, half = bytes(self._kept), self._limit // 2
        if self.cut:
            head, tail = _head(kept[:half]), _tail(kept[half:])
            gap = self._size - len(head) - len(tail)
            note = f"[... {gap} bytes left out ...]\n{advice}".rstrip("\n")
            kept = b"\n".join((head, note.encode(), tail))
        return kept.decode(errors="replace")


def _head(data: bytes) -> bytes:
    """Shortens the output that is kept before a gap, so that it does not end inside a secret.

    Redaction would not recognise half a secret. So the result ends after a whole line, or after a
    whole word if no line break is near, and a private key that has no END line is dropped.
    """
    data = data[: max(len(data) - _first_break(data[::-1]) - 1, 0)]
    keys = [key.start() for key in _KEY_BEGINS.finditer(data)]
    return data[: keys[-1]] if keys and not _KEY_ENDS.search(data, keys[-1]) else data


def _tail(data: bytes) -> bytes:
    """Shortens the output that is kept after a gap, so that it does not begin inside a secret."""
    data = _after_a_break(data)
    begins, ends = _KEY_BEGINS.search(data), _KEY_ENDS.search(data)
    if ends and not (begins and begins.start() < ends.start()):
        return data[ends.end() :]
    stop = begins.start() if begins else len(data)
    if body := _KEY_BODY.match(data, 0, stop):
        return _after_a_break(data[body.end() : stop]) + data[stop:]
    return data


def _after_a_break(data: bytes) -> bytes:
    """Drops the first line, which may be partial, or the first word if that line is long."""
    return data[_first_break(data.removesuffix(b"\n")) + 1 :]


def _first_break(data: bytes) -> int:
    """The index of the byte at which to cut, which is past the end if the data is one word."""
    firsts = [
        min((at for at in map(data.find, kind) if at >= 0), default=len(data)) for kind in _BREAKS
    ]
    return next((at for at in firsts if at < min(len(data), _NEAR_BYTES)), min(firsts))
