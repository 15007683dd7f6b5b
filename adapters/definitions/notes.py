"""Collects warnings about definition files whose problems do not stop them from loading."""

from dataclasses import dataclass, field

from ..config.guards import Guard, GuardKind
from ..config.trust import HOW_TO_TRUST


@dataclass
class Notes:
    """The warnings that arise while definitions are read.

    `needs_trust` repeats the warnings about settings that were ignored because the project is not
    trusted. `dropped` holds the rules, hooks, servers and restrictions that cannot take effect.
    """

    warnings: list[str] = field(default_factory=list)
    needs_trust: list[str] = field(default_factory=list)
    dropped: list[Guard] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def not_honoured(self, what: str) -> None:
        """Warns that Retinue does not support a setting, and ignores it."""
        self.warn(f"{what} is not honoured")

    def drop(self, kind: GuardKind, text: str, reason: str, *, is_expected: bool = False) -> None:
        """Notes that a rule, hook, server or restriction is left out, and why."""
        self.dropped.append(Guard(kind, text, reason=reason, is_expected=is_expected))

    def untrusted(self, what: str) -> None:
        """Warns that a setting is ignored because the project is not trusted."""
        text = f"{what} ignored, as the project is not trusted; {HOW_TO_TRUST}"
        self.warnings.append(text)
        self.needs_trust.append(text)
