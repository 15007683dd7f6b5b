"""The options that set the permission policy and choose which configuration is trusted."""

from pathlib import Path
from typing import Annotated

import typer

from ..domain.errors import validating
from ..domain.values.authority import MODES, Policy

Allow = Annotated[
    list[str] | None,
    typer.Option(
        "--allow",
        metavar="RULE",
        help="Allow the tool calls that match this rule, such as Write or 'Bash(git *)',"
        " without asking for approval. You can repeat this option.",
    ),
]
Deny = Annotated[
    list[str] | None,
    typer.Option(
        "--deny",
        metavar="RULE",
        help="Refuse the tool calls that match this rule, such as 'Read(.env)', in every"
        " permission mode. You can repeat this option.",
    ),
]
KeepRules = Annotated[
    bool,
    typer.Option(
        "--keep-rules",
        help="When you continue a root, add the rules that you give now to its earlier rules."
        " Without this option, they replace the earlier rules.",
    ),
]
ModeOption = Annotated[
    str | None,
    typer.Option(
        "--permission-mode",
        metavar="MODE",
        help="Set the permission mode, which decides what agents may do without an allow rule."
        f" From the strictest to the loosest, the modes are: {', '.join(MODES)}.",
    ),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Read settings from this retinue.toml file. The file is trusted, so it can run"
        " hooks and MCP servers, and add allow rules.",
    ),
]
TrustProject = Annotated[
    bool,
    typer.Option(
        "--trust-project",
        help="Trust this project for this one command. All of the project's configuration"
        " then applies, so it can run hooks and MCP servers, and add allow rules.",
    ),
]


def policy_from(allow: list[str] | None, deny: list[str] | None, mode: str | None) -> Policy | None:
    """Returns the policy that the flags describe, or None if none of the flags was given."""
    given = {"allow": allow, "deny": deny, "mode": mode}
    with validating():
        policy = Policy.model_validate({name: value for name, value in given.items() if value})
    return policy if policy.model_fields_set else None
