"""Keeps secrets out of the log, and so out of everything that is made from it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from ...domain.values.messages import REDACTED

# A shorter value in the environment is more likely a word or a switch than a secret.
SHORTEST_FROM_ENVIRONMENT = 8

_CREDENTIAL_NAME = re.compile(
    r"(?:^|_)(?:KEY|PASS|SSHPASS|PAT|CREDENTIALS?)$|(?:APIKEY|TOKEN|_PWD)$|SECRET|PASSWORD|PASSWD|PASSPHRASE",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(?:FILE|PATH|DIR|NAME|APPLICATION_CREDENTIALS)$", re.IGNORECASE)
PEM_FIRST_LINE = "-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
PEM_LAST_LINE = "-----END [A-Z ]{0,20}PRIVATE KEY-----"
_TO_THE_END = f"(?:[^-]++|-(?!----))*+{PEM_LAST_LINE}"
BASE64_LINES = r"(?:.{0,120}?[A-Za-z0-9+/]{60,})+(?:.{0,12}?[A-Za-z0-9+/=]{16,})?"
# A shape is the pattern of a well-known kind of key. A shape matches at the start of a word, or
# right after an escape such as \n in JSON text.
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))"

# Each shape has a literal that every match contains. Searching for the literal first means that the
# pattern is not run on most text.
_SHAPES = [
    (literal, re.compile(pattern, re.DOTALL))
    for literal, pattern in {
        "sk-": _START + r"sk-(?:[a-z0-9]{2,8}-){0,2}(?=[\w-]{0,60}[A-Z0-9][\w-]{8})[\w-]{20,}",
        "k_live_": _START + r"[sr]k_live_[A-Za-z0-9]{20,}",
        "ghp_": _START + r"ghp_[A-Za-z0-9]{30,}",
        "gho_": _START + r"gho_[A-Za-z0-9]{30,}",
        "ghs_": _START + r"ghs_[A-Za-z0-9]{30,}",
        "github_pat_": _START + r"github_pat_\w{30,}",
        "glpat-": _START + r"glpat-[\w-]{20,}",
        # The keys in AWS's documentation end in EXAMPLE.
        "AKIA": _START + r"AKIA(?![A-Z0-9]{9}EXAMPLE\b)[A-Z0-9]{16}\b",
        "AIza": _START + r"AIza[\w-]{35}",
        "xox": _START + r"xox[abprs]-[A-Za-z0-9-]{20,}",
        # If a word does not begin a token, no later "eyJ" in the word does. The group `harmless`
        # passes over such a word, which would otherwise be scanned again from each "eyJ".
        "eyJ": _START + r"eyJ(?:[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}|(?P<harmless>[\w-]*))",
        # A key that lacks its last line is recognised by the base64 after its first line.
        "PRIVATE KEY": f"{PEM_FIRST_LINE}(?:{_TO_THE_END}|{BASE64_LINES})",
    }.items()
]
_URL_PASSWORD = re.compile(
    r"""(://(?:\$\{[^\s{}/@"']{1,100}\}|[^\s/:@"']){0,256}+:)([^\s/"']{1,256})@"""
)
# What shells, templates and format strings put in the place of a password.
_NOT_A_PASSWORD = re.compile(
    r"""
      \$\{\w+(:?[-?])?\} | \$\([A-Z_]+\) | \$[A-Z]+(_[A-Z0-9]+)+
    | \$(?i:([a-z]+_|db|pg)?(pass|password|pwd?|token|secret))
    | [$\#]?\{\{?\.?[A-Za-z_][A-Za-z_.]*\d?(\([\w.]*\)|\[\w+\])?\}\}? | \{\d?\}
    | %s | %\(\w+\)s | %[A-Z_]+% | <[A-Za-z_-]+> | \*+
    """,
    re.VERBOSE,
)
_PEM_BEGINS = "-----BEGIN"
# How each shape begins. Only a PEM key can contain whitespace, so the other openings matter only in
# the last word of a text.
_OPENINGS = (
    *(literal for literal, _ in _SHAPES if literal not in ("k_live_", "PRIVATE KEY")),
    *("sk_live_", "rk_live_", "://", _PEM_BEGINS),
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class Redactor:
    """Replaces secrets in text with a mark.

    It knows the secrets that it is given, the values of environment variables that are named like
    credentials, and unless `shapes` is false, the shapes of well-known keys and of URLs' passwords.
    """

    def __init__(
        self, secrets: Iterable[str], environment: Mapping[str, str], *, shapes: bool = True
    ) -> None:
        self._shapes = _SHAPES if shapes else []
        values = {*(secret.strip() for secret in secrets), *_credentials(environment)}
        values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
        self._secrets = sorted(filter(None, values), key=lambda value: (-len(value), value))
        self._starts: dict[str, list[str]] = {}
        for start in (*self._secrets, *_OPENINGS):
            self._starts.setdefault(start[0], []).append(start)
        self._longest = max(map(len, (*self._secrets, *_OPENINGS)))

    def __call__(self, text: str, is_public: Callable[[str], bool] | None = None) -> str:
        """The text without secrets, and without the lone surrogates that UTF-8 cannot carry.

        The password of a URL is kept if `is_public` accepts the text `://user:password@`.
        """
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        for literal, shape in self._shapes:
            if literal in text:
                text = shape.sub(_replacement, text)
        if self._shapes and "://" in text:
            text = _URL_PASSWORD.sub(partial(_without_password, is_public), text)
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)

    def stable_length(self, text: str) -> int:
        """How many leading characters of streamed text are safe to redact and send now.

        The rest may be the start of a secret.
        """
        word = max(map(text.rfind, " \n\t")) + 1
        begun = [text.find(opening, word) for opening in _OPENINGS] + [text.find(_PEM_BEGINS)]
        end = min((at for at in begun if at >= 0), default=len(text))
        while (earlier := self._before_overlaps(text, end)) < end:
            end = earlier
        return end

    def _before_overlaps(self, text: str, end: int) -> int:
        """Moves `end` back to the start of the secrets and openings that would reach past it."""
        for initial in self._starts.keys() & text[max(end - self._longest, 0) : end]:
            for start in self._starts[initial]:
                while (earlier := _start_of_overlap(text, end, start)) < end:
                    end = earlier
        return end


def _without_password(is_public: Callable[[str], bool] | None, login: re.Match[str]) -> str:
    is_kept = _NOT_A_PASSWORD.fullmatch(login[2]) or (is_public and is_public(login[0]))
    return login[0] if is_kept else f"{login[1]}{REDACTED}@"


def _replacement(match: re.Match[str]) -> str:
    return match[0] if match.lastgroup == "harmless" else REDACTED


def _start_of_overlap(text: str, end: int, wanted: str) -> int:
    """Where a match of `wanted` that would reach past `end` begins, or `end` if there is none.

    A match that the end of the text cuts off counts too.
    """
    at = max(end - len(wanted), -1)
    while (at := text.find(wanted[0], at + 1, end)) >= 0:
        if wanted.startswith(text[at : at + len(wanted)]):
            return at
    return end


def names_a_credential(variable: str) -> bool:
    """Whether the name of an environment variable suggests that its value is a secret."""
    return bool(_CREDENTIAL_NAME.search(variable)) and not _NAMES_A_PLACE.search(variable)


def _credentials(environment: Mapping[str, str]) -> list[str]:
    return [
        value.strip()
        for name, value in environment.items()
        if names_a_credential(name) and len(value.strip()) >= SHORTEST_FROM_ENVIRONMENT
    ]
