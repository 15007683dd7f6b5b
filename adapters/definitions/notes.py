"""Collects warnings about definition files whose problems do not stop them from loading."""

from dataclasses import dataclass, field

from ..config.guards import Guard, GuardKind
from ..config.trust import HOW_TO_TRUST


@dataclass
class Notes:
    """The warnings that arise while definitions are read.

    `needs_trust` repeats the warnings about settings that were ignored because the project is not
    trusted. `dropped` holds the rules, hooks, servers and restrictions that cannot take effect.
    `remarks` repeats the warnings that report no lost setting.
    """

    warnings: list[str] = field(default_factory=list)
    needs_trust: list[str] = field(default_factory=list)
    dropped: list[Guard] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def remark(self, text: str) -> None:
        """Warns of something that may well be what the author meant."""
        self.warnings.append(text)
        self.remarks.append(text)

    def losses(self) -> list[str]:
        """Says of each setting that does not take effect as it was written why that is."""
        dropped = [f"{each.text}: {each.reason}" for each in self.dropped if not each.is_expected]
        return [*(each for each in self.warnings if each not in self.remarks), *dropped]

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
