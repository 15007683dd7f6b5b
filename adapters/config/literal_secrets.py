"""Rejects MCP servers, providers and hooks whose settings contain a literal secret.

These settings are stored in the log and later run exactly as stored, so a secret in them cannot be
redacted. The settings must refer to an environment variable instead.
"""

import re
from collections.abc import Callable, Iterable

from ...domain.presets.providers import ProviderSpec
from ...domain.values.hooks import Hook
from ...domain.values.tools import McpServer
from ...engine.inputs.redaction import SHORTEST_FROM_ENVIRONMENT, names_a_credential

# Matches `${NAME}` and `${NAME:-default}`.
PLACEHOLDER = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]{0,1000}))?\}")
# Matches the name of a credential. This differs from the list of variable names that redaction
# uses. It also covers headers and flags, and it matches only the end of a name, because a match
# here rejects the whole file.
_CREDENTIAL = re.compile(
    r"(?:^|[_-])(?:key|pass|pat|auth|credentials?)$"
    r"|(?:apikey|token|secret|password|passwd|passphrase|authorization|cookie)$",
    re.IGNORECASE,
)
# Captures the name in `--token value`, `?api_key=value` or `Authorization: Bearer value`. A value
# that starts like a path (with `/`, `.` or `~`) is not treated as a secret.
_ASSIGNMENT = re.compile(
    r"(?<![\w-])(?=(?:(--[\w-]{1,60})\s|([\w-]{1,60})(?:=|:\s(?:Bearer|Basic)\s))"
    r"[\"']?\w[\w.+/=-]{7})"
)


def refuse_secrets(
    servers: Iterable[McpServer],
    hooks: Iterable[Hook],
    redact: Callable[[str], str],
    providers: Iterable[ProviderSpec] = (),
) -> None:
    """Raises `ValueError` if any of these settings contains a secret, which the message omits."""
    for server in servers:
        prefix = f"the MCP server {server.name} holds a secret in"
        for key, value in (*server.env.items(), *server.headers.items()):
            references = PLACEHOLDER.findall(value)
            defaults = any(len(default) >= SHORTEST_FROM_ENVIRONMENT for _, default in references)
            literal = _CREDENTIAL.search(key) and value and (defaults or not references)
            if literal or _contains_secret(key, redact) or _contains_secret(value, redact):
                raise ValueError(
                    f"{prefix} {redact(key)}; write ${{NAME}} and set NAME in the environment"
                )
        for key, value in (("url", server.url or ""), ("command", " ".join(server.command))):
            if _contains_secret(value, redact):
                raise ValueError(
                    f"{prefix} its {key}; write ${{NAME}} and set NAME in the environment"
                )
    for provider in providers:
        texts = (*provider.command, provider.description, provider.cwd or "")
        if _contains_secret(" ".join(texts), redact):
            raise ValueError(f"provider {provider.name} holds a secret; list its name under env")
    for hook in hooks:
        command = " ".join((hook.command, *(hook.args or ()), *hook.only_if))
        if _contains_secret(command, redact) or _contains_secret(hook.matcher, redact):
            raise ValueError(
                f"a {hook.event} hook holds a secret; write ${{NAME}} and list NAME under env"
                " in retinue.toml"
            )


def suggests_a_secret(name: str) -> bool:
    """Returns whether a variable, a header or an option with this name may hold a credential."""
    return bool(_CREDENTIAL.search(name)) or names_a_credential(name)


def _contains_secret(text: str, redact: Callable[[str], str]) -> bool:
    """Returns whether `text` has something that `redact` hides, or assigns to a credential.

    A `${NAME}` reference is not a secret, though its default may be.
    """
    without_references = PLACEHOLDER.sub(r"\2", text)
    names = (found[1] or found[2] for found in _ASSIGNMENT.finditer(text))
    return redact(without_references) != without_references or any(map(_CREDENTIAL.search, names))
