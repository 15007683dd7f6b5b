"""Reads the managed policy: the permission rules that an administrator sets for a machine.

The policy applies to every tool call, and a change to its files takes effect without a restart. It
fails closed: if a policy file cannot be read or is invalid, every call is denied.
"""

import os
import time
from pathlib import Path

from ...domain.errors import InvalidInput
from ...domain.values.authority import Layer, PermissionMode, stricter
from ...domain.values.base import Value
from ...domain.values.permission_rules import RuleText, misspelling
from .documents import is_absent, read_toml, validated

SYSTEM_POLICY = Path("/etc/retinue/policy.toml")
VARIABLE = "RETINUE_MANAGED_POLICY"
SOURCE = "the managed policy"
# Two writes within one tick of the file system's clock can leave the same timestamps and size. A
# file that changed less than this long ago is therefore not cached.
_TICK_SECONDS = 0.05


class _ManagedRules(Value):
    """The settings of a managed policy. They can only restrict, so there is no `allow`."""

    mode: PermissionMode = "bypassPermissions"
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    sandbox: bool = False


class _Document(_ManagedRules):
    """A managed policy file, whose rules may be at the top level, under `[policy]`, or both."""

    policy: _ManagedRules = _ManagedRules()

    def layer(self) -> Layer:
        return Layer(
            source=SOURCE,
            mode=stricter(self.mode, self.policy.mode),
            ask=self.ask + self.policy.ask,
            deny=self.deny + self.policy.deny,
            sandbox=self.sandbox or self.policy.sandbox,
        )


class ManagedPolicy:
    """The managed policy files of this machine, each cached until it changes.

    The `system` file is optional. The `named` file defaults to the path in the environment variable
    `RETINUE_MANAGED_POLICY`, and must exist if it is given.
    """

    def __init__(self, system: Path = SYSTEM_POLICY, named: Path | None = None) -> None:
        given = named or os.environ.get(VARIABLE)
        self._named = Path(given).absolute() if given else None
        self._cache: dict[Path, tuple[tuple[int, ...], Layer]] = {}
        self.files = tuple(dict.fromkeys(filter(None, (system, self._named))))
        self.agent_folders = tuple(dict.fromkeys(file.parent / "agents" for file in self.files))

    def layers(self) -> tuple[Layer, ...]:
        """Returns a permission layer for each file. An unusable file's layer denies every call."""
        layers = []
        for path in self._applicable_files():
            try:
                layers.append(self._layer(path))
            except InvalidInput as error:
                layers.append(Layer(source=f"{SOURCE} (unusable: {error})", deny=("*",)))
        return tuple(layers)

    def by_file(self) -> list[tuple[Path, Layer]]:
        return list(zip(self._applicable_files(), self.layers(), strict=False))

    def check(self) -> None:
        """Raises `InvalidInput` if a policy file is unusable."""
        for path in self._applicable_files():
            self._layer(path)

    def _applicable_files(self) -> list[Path]:
        return [path for path in self.files if path == self._named or not is_absent(path)]

    def _layer(self, path: Path) -> Layer:
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (cached := self._cache.get(path)) and cached[0] == stamp:
                return cached[1]
            safe_to_cache = abs(time.time() - status.st_ctime) > _TICK_SECONDS
            layer = validated(_Document, read_toml(path), {"policy": _ManagedRules}).layer()
            if problem := misspelling(layer.deny + layer.ask, ()):
                raise ValueError(problem)
        except OSError as error:
            raise InvalidInput(f"{path}: {error.strerror}") from None
        except ValueError as error:
            raise InvalidInput(f"{path}: {error}") from None
        if safe_to_cache:
            self._cache[path] = stamp, layer
        return layer
