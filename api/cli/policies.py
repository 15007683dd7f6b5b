"""The options that set a policy."""

from pathlib import Path
from typing import Annotated

import typer

from ..domain.errors import validating
from ..domain.values.authority import MODES, Policy

Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="RULE", help="Such as Write or 'Bash(git *)'. Repeatable."),
]
Deny = Annotated[
    list[str] | None,
    typer.Option("--deny", metavar="RULE", help="Binds in every mode. Repeatable."),
]
ModeOption = Annotated[
    str | None, typer.Option("--permission-mode", metavar="MODE", help=f"{', '.join(MODES)}.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A retinue.toml that you trust.")
]
TrustProject = Annotated[
    bool, typer.Option("--trust-project", help="Let this project's files start programs and allow.")
]


def policy_from(allow: list[str] | None, deny: list[str] | None, mode: str | None) -> Policy | None:
    given = {"allow": allow, "deny": deny, "mode": mode}
    with validating():
        policy = Policy.model_validate({name: value for name, value in given.items() if value})
    return policy if policy.model_fields_set else None
