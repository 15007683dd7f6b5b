"""The account under which a command ran, as the operating system named it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Account:
    """A user on a host. Unlike the name in an event's `by`, a command's caller cannot choose it."""

    user: str
    host: str

    def __str__(self) -> str:
        return f"{self.user}@{self.host}"
