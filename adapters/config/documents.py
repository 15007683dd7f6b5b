"""Reads the small files that people write, and says what is wrong with one.

Everything here raises `ValueError` with a cause that leaves the path to the caller.
"""

import os
import stat
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ...domain.errors import explain
from ...domain.presets.preset import MIB
from ...domain.values.base import JsonObject

FILE_BYTES = MIB

_Model = TypeVar("_Model", bound=BaseModel)


def is_absent(path: Path) -> bool:
    """A broken link or a closed folder is not absence: reading it tells the cause."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def read_text(path: Path) -> str:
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
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def validated(
    model: type[_Model], document: object, tables: Mapping[str, type[BaseModel]]
) -> _Model:
    """`tables` gives the keys of each top-level table, for suggestions."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        unknown = [
            _describe_unknown_key(
                [str(step)[:60] for step in problem["loc"]], {"": model, **tables}
            )
            for problem in error.errors()
            if problem["type"] == "extra_forbidden"
        ]
        raise ValueError("; ".join(unknown[:5]) or cause(error)) from None


def cause(error: ValueError) -> str:
    text = explain(error) if isinstance(error, ValidationError) else str(error)
    return text.replace("Value error, ", "")


def _describe_unknown_key(location: list[str], tables: Mapping[str, type[BaseModel]]) -> str:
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
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0))
