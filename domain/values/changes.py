"""What an agent changed outside the log: the files that its tools wrote, and its commits."""

from dataclasses import dataclass

from .base import Value

# This stands in place of the digest of a file that existed and could not be read.
UNREADABLE = "unreadable"
SUBJECT_BYTES = 256


class FileChange(Value):
    """One write of a built-in tool, with the SHA-256 of the file before and after the write.

    `path` is absolute. `before` is None if the write created the file.
    """

    path: str
    before: str | None
    after: str


@dataclass(frozen=True, slots=True)
class GitCommit:
    """A commit's full id, and the first line of its message."""

    id: str
    subject: str


class NewCommits(Value):
    """A worktree's new commits: their `count`, and the `latest` of them, oldest first."""

    count: int
    latest: tuple[GitCommit, ...]
