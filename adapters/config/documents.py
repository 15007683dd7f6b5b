"""Reads and validates small hand-written files, such as configuration and agent definitions.

A bad file raises `ValueError`. The message gives the cause but not the path, which the caller adds.
"""

import json
import os
import re
import stat
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ...domain.errors import explain
from ...domain.presets.preset import MIB
from ...domain.values.base import JsonObject

FILE_BYTES = MIB
DEEPEST = 64

# Matches the dots and parts of a key that is too deep. tomllib needs quadratic time and memory for
# such a key, so the key must be found before the text is parsed.
_KEY_PART = r"""(?:[A-Za-z0-9_-]++|"(?:[^"\\\n]++|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{DEEPEST}}}")

_Model = TypeVar("_Model", bound=BaseModel)


def is_absent(path: Path) -> bool:
    """Returns whether nothing at all exists at `path`.

    A broken link, or a path in a folder that we may not enter, does not count as absent. The caller
    then tries to read the path, and so reports the real cause.
    """
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def read_text(path: Path) -> str:
    """Reads a regular UTF-8 file of at most 1 MiB, and normalises its line endings."""
    try:
        with open(path, "rb", opener=_open_nonblocking) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError("it is not a regular file")
            content = file.read(FILE_BYTES + 1)
        if len(content) > FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def read_toml(path: Path) -> JsonObject:
    """Reads a TOML file whose tables and arrays are nested at most `DEEPEST` deep."""
    text = read_text(path)
    try:
        if not _DEEP_KEY.search(text) and _fits(document := tomllib.loads(text), DEEPEST):
            return document
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}") from None
    except RecursionError:
        pass
    raise ValueError("it is nested too deeply")


def read_json(path: Path, unique: Collection[str] = ()) -> JsonObject:
    """Reads a file that holds a JSON object, nested at most `DEEPEST` deep, or nothing at all.

    No object may repeat a key whose lower-case form is in `unique`.
    """

    def as_object(pairs: list[tuple[str, object]]) -> JsonObject:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1 and key.lower() in unique:
                raise ValueError(f"{key} is given twice")
        return dict(pairs)

    try:
        document = json.loads(
            text if (text := read_text(path)).strip() else "{}", object_pairs_hook=as_object
        )
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if not _fits(document, DEEPEST):
        raise ValueError("it is nested too deeply")
    return document


def _fits(value: object, levels: int) -> bool:
    """Returns whether a value has at most this many levels of tables and arrays."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_fits(item, levels - 1) for item in items)


def validated(
    model: type[_Model], document: object, tables: Mapping[str, type[BaseModel]]
) -> _Model:
    """Validates `document` as a `model`, and suggests corrections for unknown keys.

    `tables` maps the name of each top-level table to the model that lists the table's keys.
    """
    try:
        return model.model_validate(document)
    except ValidationError as error:
        unknown = (
            _describe_unknown_key(
                [str(step)[:60] for step in problem["loc"]], {"": model, **tables}
            )
            for problem in error.errors()
            if problem["type"] == "extra_forbidden"
        )
        raise ValueError("; ".join(islice(unknown, 5)) or cause(error)) from None


def cause(error: ValueError) -> str:
    """Returns an error's message in a form for people, without pydantic's prefix."""
    text = explain(error) if isinstance(error, ValidationError) else str(error)
    return text.replace("Value error, ", "")


def _describe_unknown_key(location: list[str], tables: Mapping[str, type[BaseModel]]) -> str:
    """Names an unknown key, and suggests a similar key or another table that has this key."""
    key, own_table = location[-1].lower(), location[0] if len(location) > 1 else ""
    message = f"unknown key {'.'.join(location)}"
    other_tables = [
        name for name, table in tables.items() if name != own_table and key in table.model_fields
    ]
    close = get_close_matches(key, tables[own_table].model_fields, n=1)
    hints = [
        *close,
        *(f"{key} under [{name}]" if name else f"{key} at the top" for name in other_tables),
    ]
    return f"{message} (did you mean {' or '.join(hints)}?)" if hints else message


def _open_nonblocking(path: str, flags: int) -> int:
    """Opens a path without blocking on a named pipe, and without adopting a terminal."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0))
