"""Retinue runs trees of delegated AI agents on an append-only event log."""

from importlib import import_module as _import
from importlib.util import find_spec as _find
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:
    # The names load at their first use, so a command that only reads never imports the engine.

    def __getattr__(name: str) -> object:
        if name == "testing":
            return _import("retinue.testing")
        # `from . import x` asks here before it imports a module.
        if _find(f"retinue.{name}") or name not in (*__dir__(), "__all__"):
            raise AttributeError(f"module 'retinue' has no attribute {name!r}")
        return globals().setdefault(name, getattr(_import("retinue._public"), name))

    def __dir__() -> list[str]:
        return list(_import("retinue._public").__all__)
