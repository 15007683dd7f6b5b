"""What every effect has to work with, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..commit.unit_of_work import UnitOfWork
from ..inputs.catalog import Catalog
from ..inputs.sanitizer import Sanitizer
from ..ports import Host


class Outcome(NamedTuple):
    cause: str
    command: Callable[[UnitOfWork], None]


@dataclass(frozen=True, slots=True)
class EffectServices:
    catalog: Catalog
    sanitizer: Sanitizer
    deps: Any
    host: Host


class Effect(Protocol):
    """One that does not `yield_to_halt` is cleanup, which a halted run still waits for."""

    @property
    def yields_to_halt(self) -> bool: ...

    async def perform(self) -> Outcome: ...

    def raised(self, error: BaseException) -> Outcome: ...

    def cut_short(self, *, began: bool) -> Outcome: ...
