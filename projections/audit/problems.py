"""The faults that a verification finds."""

from dataclasses import dataclass

PROBLEMS_LISTED = 1_000
REBUILD_HINT = ". If the log is intact, run `retinue rebuild` to recompute this data from the log"


@dataclass(frozen=True, slots=True)
class Problem:
    """A fault that verification found, located at the first bad event of a stream.

    `stream` and `version` are None if the fault concerns a whole tree or the whole log. `root`
    names the tree, if that is known.
    """

    stream: str | None
    version: int | None
    reason: str
    root: str | None = None


class Problems(dict[str, Problem]):
    """The earliest problem of each stream, for a bounded number of streams."""

    def add(self, stream: str, version: int, reason: str) -> None:
        known = self.get(stream)
        if known and known.version is not None and known.version <= version:
            return
        if known or len(self) < PROBLEMS_LISTED:
            self[stream] = Problem(stream, version, reason)

    def add_general(self, reason: str) -> None:
        self[""] = Problem(None, None, reason)
