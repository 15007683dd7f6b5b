"""Works out which paths a word of a command stands for."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ..config.paths import expanded
from .commands import Word
from .work_budget import WorkBudget

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}|\$\((pwd)\)")
_ENTRY_UNITS = 2


def expand(word: Word, folder: Path, values: Sequence[Word], budget: WorkBudget) -> list[str]:
    """Returns the texts that Bash may make of a word, when the command runs in `folder`.

    The result is exact for a literal word and for a glob. Otherwise it is a guess, in which a
    variable stands for each of the `values` that the script assigns to any variable.
    """
    if word.literal is not None:
        return [word.literal]
    known = {"HOME": str(expanded("~")), "PWD": str(folder), "pwd": str(folder)}
    texts = []
    for value in values or [Word("", None)]:
        budget.spend(len(word.source) + len(value.source))

        def filled(variable: re.Match[str], value: Word = value) -> str:
            name = variable[variable.lastindex or 0]
            return known.get(name) or value.literal or value.source or variable[0]

        text = _VARIABLE.sub(filled, word.source).replace('"', "").replace("'", "")
        texts.append(re.sub("^~(?=/|$)", lambda _: known["HOME"], text))
    return [path for text in dict.fromkeys(texts) for path in _glob(text, folder, budget) or [text]]


def _glob(pattern: str, folder: Path, budget: WorkBudget) -> list[str]:
    """Lists the paths that match a pattern. The budget pays for each name that is looked at."""
    found = [""]
    for step in pattern.split("/"):
        if re.search(r"[*?\[]", step):
            found = [f"{at}{name}/" for at in found for name in _names(folder / at, step, budget)]
        else:
            budget.spend(len(found))
            found = [f"{at}{step}/" for at in found]
    return sorted(path[:-1] for path in found)


def _names(folder: Path, pattern: str, budget: WorkBudget) -> Iterator[str]:
    """Yields the matching names in a folder. Before version 5.2, Bash also matches `..`."""
    is_for_hidden = pattern.startswith(".")
    yield from [".."] if is_for_hidden and fnmatchcase("..", pattern) else []
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in entries:
            budget.spend(_ENTRY_UNITS)
            # In the C locale, `?` stands for a byte and not for a character.
            matches = fnmatchcase(entry.name, pattern) or fnmatchcase(
                os.fsencode(entry.name), os.fsencode(pattern)
            )
            if matches and (is_for_hidden or entry.name[0] != "."):
                yield entry.name
