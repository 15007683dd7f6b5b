"""Servers, providers and hooks are stored in the log and run as written, so they hold no secret."""

import re
from collections.abc import Callable, Iterable

from ...domain.presets.providers import ProviderSpec
from ...domain.values.tools import Hook, McpServer

_REFERENCE = re.compile(r"\$\{\w+\}")
# Not redaction's list of variables: it also names headers and flags, and only a name's end counts,
# because a match here refuses the file.
_CREDENTIAL = re.compile(
    r"(?:^|[_-])(?:key|pass|pat|auth|credentials?)$"
    r"|(?:apikey|token|secret|password|passwd|passphrase|authorization|cookie)$",
    re.IGNORECASE,
)
# As in `--token value`, `?api_key=value` and `Authorization: Bearer value`. A path is no secret.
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
    """Raises `ValueError`, without repeating the secret."""
    for server in servers:
        prefix = f"the MCP server {server.name} holds a secret in"
        for key, value in (*server.env.items(), *server.headers.items()):
            literal = _CREDENTIAL.search(key) and value and not _REFERENCE.search(value)
            if literal or _contains_secret(key, redact) or _contains_secret(value, redact):
                raise ValueError(
                    f"{prefix} {redact(key)}; write ${{NAME}} and set NAME in the environment"
                )
        for key, value in (("url", server.url or ""), ("command", " ".join(server.command))):
            if _contains_secret(value, redact):
                raise ValueError(f"{prefix} its {key}; pass it as ${{NAME}} under env or headers")
    for provider in providers:
        if _contains_secret(" ".join((*provider.command, provider.description)), redact):
            raise ValueError(f"provider {provider.name} holds a secret; list its name under env")
    for hook in hooks:
        if _contains_secret(hook.command, redact) or _contains_secret(hook.matcher, redact):
            raise ValueError(
                f"a {hook.event} hook holds a secret; write ${{NAME}} and list NAME under env"
                " in retinue.toml"
            )


def _contains_secret(text: str, redact: Callable[[str], str]) -> bool:
    without_references = _REFERENCE.sub("", text)
    names = (found[1] or found[2] for found in _ASSIGNMENT.finditer(text))
    return redact(without_references) != without_references or any(map(_CREDENTIAL.search, names))
