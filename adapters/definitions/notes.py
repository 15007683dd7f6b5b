"""What is worth telling about a file that still loads."""

from dataclasses import dataclass, field

from ..config.trust import HOW_TO_TRUST


@dataclass
class Notes:
    warnings: list[str] = field(default_factory=list)
    needs_trust: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def not_honoured(self, what: str) -> None:
        self.warn(f"{what} is not honoured")

    def untrusted(self, what: str) -> None:
        text = f"{what} ignored, as the project is not trusted; {HOW_TO_TRUST}"
        self.warnings.append(text)
        self.needs_trust.append(text)
