"""The built-in tools that change the workspace: Write and Edit."""

import re
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from pydantic import Field

from ...domain.errors import InvalidInput, LimitExceeded
from ...domain.values.messages import REDACTED
from ...engine.ports import Context, ToolOutput
from ..workspace.file_access import Workspace
from .function import FunctionTool

FILE_BYTES = 10_000_000
BOM = "\ufeff"
ENDING = re.compile(r"\r\n|\r|\n")

_PATH = "A file in the workspace, by its absolute or its relative path."
_LOCKS = [Lock() for _ in range(64)]


def write(
    ctx: Context[Any],
    file_path: Annotated[str, Field(description=_PATH)],
    content: Annotated[str, Field(description="All of the file's text.")],
) -> ToolOutput:
    """Creates a text file of up to 10 MB, or replaces all of one. Makes missing folders.
    To change part of a file, use Edit."""
    workspace = Workspace(ctx.workspace, ctx._confinement)
    path = workspace.locate(file_path, writing=True)
    refuse_mark(content)
    encoded = content.encode()
    _check_size(len(encoded))
    with _lock(path):
        change = workspace.write(file_path, encoded)
    done = "Replaced" if change.before else "Created"
    return ToolOutput(f"{done} {workspace.name(path)}.", changes=(change,))


def edit(
    ctx: Context[Any],
    file_path: Annotated[str, Field(description=_PATH)],
    old_string: Annotated[
        str,
        Field(
            min_length=1,
            description="The exact text with its indentation, without Read's line numbers.",
        ),
    ],
    new_string: Annotated[str, Field(description="The text to put in its place.")],
    replace_all: Annotated[bool, Field(description="Replace every occurrence.")] = False,
) -> ToolOutput:
    """Replaces `old_string` with `new_string` in a file of up to 10 MB.
    Unless `replace_all` is set, `old_string` must occur exactly once: include enough lines."""
    workspace = Workspace(ctx.workspace, ctx._confinement)
    path = workspace.locate(file_path, writing=True)
    refuse_mark(new_string)
    old, new = _normalize_newlines(old_string), _normalize_newlines(new_string)
    if old == new:
        raise InvalidInput("old_string and new_string are the same, so nothing would change.")
    with _lock(path):
        with workspace.open_bytes(path) as file:
            before = file.read(FILE_BYTES + 1)
        _check_size(len(before))
        text = before.decode(errors="surrogateescape")
        body = text.removeprefix(BOM)
        between = _split(_normalize_newlines(body), old, replace_all)
        count = len(between) - 1
        _check_size(sum(map(len, between)) + count * len(new))
        edited = BOM * text.startswith(BOM) + _join(between, old, new, body)
        after = edited.encode(errors="surrogateescape")
        _check_size(len(after))
        if edited.count(REDACTED) > text.count(REDACTED):
            refuse_mark(edited)
        change = workspace.write(path, after)
    done = f"Replaced {count} occurrence{'s' * (count > 1)} in {workspace.name(path)}."
    return ToolOutput(done, changes=(change,))


def refuse_mark(text: str, done: str = "written") -> None:
    """Raises `InvalidInput` if the text has the redaction mark, which would overwrite a secret."""
    if REDACTED in text:
        raise InvalidInput(
            f"Nothing was {done}, because the text holds {REDACTED}. That mark stands for a secret"
            " that was hidden from you, and would be saved in its place. Change only the text"
            " around it."
        )


def _lock(path: Path) -> Lock:
    """Returns the lock that serialises this process's changes to a file. Files may share a lock."""
    return _LOCKS[hash(str(path).casefold()) % len(_LOCKS)]


def _check_size(size: int) -> None:
    if size > FILE_BYTES:
        raise LimitExceeded(f"Write and Edit handle files of at most {FILE_BYTES:,} bytes.")


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _split(text: str, old: str, replace_all: bool) -> list[str]:
    """Splits the text at each occurrence of `old`.

    Raises `InvalidInput` if there is no occurrence, or if there are several without `replace_all`.
    """
    first = text.find(old)
    if first < 0:
        advice = "Read the file again, and copy the text with its exact white space."
        if REDACTED in old or "\ufffd" in old:
            hidden = (
                f"{REDACTED} stands for a secret"
                if REDACTED in old
                else "\ufffd stands for bad bytes"
            )
            advice = f"{hidden} in the file. Match only the text before or after it."
        raise InvalidInput(f"old_string was not found. {advice}")
    if not replace_all and text.find(old, first + 1) >= 0:
        raise InvalidInput(
            f"old_string occurs {max(text.count(old), 2)} times. Add the text around the one that"
            " you mean, or set replace_all."
        )
    return text.split(old)


def _join(between: list[str], old: str, new: str, original: str) -> str:
    """Joins the pieces from `_split` with `new`, and restores the line endings of `original`.

    Existing lines keep their endings. New lines get the first ending of the text that they replace,
    or the file's most common ending if that text has none.
    """
    if "\r" not in original:
        return new.join(between)
    pairs = original.count("\r\n")
    tally = {"\r\n": pairs} | {each: original.count(each) - pairs for each in "\n\r"}
    usual = max(tally, key=tally.__getitem__)
    endings = (match[0] for match in ENDING.finditer(original))
    pieces = []
    for piece in between:
        pieces.append(re.sub("\n", lambda _: next(endings), piece))
        replaced = list(islice(endings, old.count("\n")))
        pieces.append(new.replace("\n", replaced[0] if replaced else usual))
    return "".join(pieces[:-1])


WRITE = FunctionTool(write, effect="write", needs_approval=True, name="Write", builtin="Write")
EDIT = FunctionTool(edit, effect="write", needs_approval=True, name="Edit", builtin="Edit")
