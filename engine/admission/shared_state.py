"""What engines tell each other about their model calls, through a side table of the store.

This is operating state and not history, so it is in no event. The table has three kinds of row:

- One row holds the `ModelLimit`s that each engine was opened with. They bind every engine for as
  long as the engine that brought them is alive.
- Each limit has a `Quota` for each account that is using it.
- An account that its vendor has just refused has a row with the end of its pause.

A `SharedState` lasts for one transaction. While the store has limits, the transactions that read
the table take turns. Its times are those of the database's clock, on which all engines agree.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from ...domain.values.model_terms import ModelLimit, strictest
from ..store_port import SharedRow, Store
from .quotas import Quota

T = TypeVar("T")

_LIMITS_ROW = "limits"
_LIMITS = TypeAdapter(dict[str, dict[str, ModelLimit]])
_QUOTA, _PAUSE = TypeAdapter(Quota), TypeAdapter(float)


class SharedState:
    """One transaction's copy of the side table.

    While the table has no current row, reading it costs no query. `alive` gives the live engines,
    and `declares` says whether this engine brings limits of its own.
    """

    def __init__(
        self, store: Store, now: float, alive: Callable[[], frozenset[str]], declares: bool
    ) -> None:
        self._store, self._find_alive = store, alive
        self.now, self._rows = store.shared_rows(now, declares=declares)
        self._changed: dict[str, SharedRow] = {}
        self._quotas: dict[str, Quota] = {}

    @cached_property
    def _alive(self) -> frozenset[str]:
        return self._find_alive()

    def limits(self, engine: str, own: dict[str, ModelLimit]) -> dict[str, ModelLimit]:
        """Declares an engine's own limits, and returns the strictest limit for each pattern."""
        if not (own or _LIMITS_ROW in self._rows):
            return {}
        stored = self._read(_LIMITS_ROW, _LIMITS, {})
        declared = {each: limits for each, limits in stored.items() if each in self._alive}
        declared = {each: limits for each, limits in (declared | {engine: own}).items() if limits}
        self._write(_LIMITS_ROW, _LIMITS.dump_json(declared), math.inf if declared else 0)
        if stored.keys() - declared.keys():  # Nothing else would clear the quotas of a lost limit.
            for name in [each for each in self._rows if each.startswith("quota ")]:
                self.quota(name.removeprefix("quota "))
        merged: dict[str, ModelLimit] = {}
        for pattern, limit in (each for limits in declared.values() for each in limits.items()):
            other = merged.get(key := pattern.casefold())
            merged[key] = strictest(limit, other) if other else limit
        return merged

    def quota(self, name: str) -> Quota:
        """The quota with this name. `save` stores any change to it."""
        if (quota := self._quotas.get(name)) is None:
            quota = self._quotas[name] = self._read(f"quota {name}", _QUOTA, Quota())
            quota.forget_the_dead(self._alive, self.now)
        return quota

    def seconds_paused(self, account: str) -> float:
        """How long the account's pause still lasts. This is not positive if there is none."""
        return self._read(f"pause {account}", _PAUSE, 0.0) - self.now if self._rows else 0

    def pause(self, account: str, seconds: float) -> None:
        if seconds > self.seconds_paused(account):
            until = self.now + seconds
            self._write(f"pause {account}", _PAUSE.dump_json(until), until)

    def save(self) -> None:
        """Writes the rows that have changed. A row expires once it would hold nothing back."""
        for name, quota in self._quotas.items():
            spent_until = max(quota.requests_spent_until, quota.tokens_spent_until)
            expires = math.inf if quota.calls or quota.claims else spent_until
            self._write(f"quota {name}", _QUOTA.dump_json(quota), expires)
        if self._changed:
            self._store.save_shared_rows(list(self._changed.values()), self.now)

    def _read(self, name: str, codec: TypeAdapter[T], default: T) -> T:
        # A row that was damaged is replaced, because each engine writes its own part again.
        with suppress(KeyError, ValidationError):
            return codec.validate_json(self._rows[name])
        return default

    def _write(self, name: str, state: bytes, expires: float) -> None:
        if state != self._rows.get(name):
            self._rows[name], self._changed[name] = state, SharedRow(name, state, float(expires))
