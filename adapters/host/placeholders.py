"""Expands `${NAME}` placeholders in an MCP server's settings, and redacts secret values."""

import json
import os
import re
from urllib.parse import quote

from ...domain.errors import MissingDependency
from ...domain.values.messages import REDACTED
from ...engine.inputs.redaction import SHORTEST_FROM_ENVIRONMENT
from ..config.literal_secrets import PLACEHOLDER, suggests_a_secret

# Captures the last name in a text such as `--token=`, `?key=` or `Authorization: Bearer `.
_LABEL = re.compile(r"""([\w-]+)(?:["']?[=:]\s*["']?(?:Bearer |Basic |token )?| )$""")
_LOGIN = re.compile(r"://[^\s/@]*:$")
# Matches a value that holds a credential: a URL with a login, a connection string with a password
# or a key, or a long run of letters and digits, as in the URL of a webhook.
_HOLDS_A_CREDENTIAL = re.compile(
    r"://[^\s/@]{1,512}@|(password|pwd|key|token|secret|sig)="
    r"|(?<![a-z0-9])(?=[a-z]*+\d)(?=\d*+[a-z])[a-z0-9]{20}",
    re.IGNORECASE,
)
_LONGEST_LABEL = 200


class Placeholders:
    """Fills placeholders from the environment, and remembers the secret values to hide them."""

    def __init__(self) -> None:
        self._spellings: set[str] = set()

    def fill(self, text: str, key: str = "") -> str:
        """Expands each `${NAME}` and `${NAME:-default}` in a text, which is the value of `key`.

        A value is a secret if the variable, the key or the words before it name a credential, or
        if the value is no path and looks as if it holds one.

        Raises `MissingDependency` if a variable is not set and has no default.
        """
        # No placeholder ends after the last brace, and searching there would take quadratic time.
        head, brace, tail = text.rpartition("}")
        return PLACEHOLDER.sub(lambda found: self._value(found, key), head + brace) + tail

    def hide(self, text: str) -> str:
        """Redacts the secrets that `fill` took from the environment, also in escaped or URL form.

        Values shorter than `SHORTEST_FROM_ENVIRONMENT` are not redacted.
        """
        if not self._spellings:
            return text
        longest_first = sorted(self._spellings, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), REDACTED, text)

    def _value(self, placeholder: re.Match[str], key: str) -> str:
        name, default = placeholder.group(1, 2)
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise MissingDependency(f"the environment variable {name} is not set")
        before = placeholder.string[
            max(placeholder.start() - _LONGEST_LABEL, 0) : placeholder.start()
        ]
        names = (name, key, *_LABEL.findall(before))
        is_secret = (
            any(map(suggests_a_secret, names))
            or _LOGIN.search(before)
            or (not value.startswith("/") and _HOLDS_A_CREDENTIAL.search(value))
        )
        if is_secret and len(bare := value.strip()) >= SHORTEST_FROM_ENVIRONMENT:
            raw = os.fsencode(bare)
            self._spellings |= {
                bare,
                json.dumps(bare)[1:-1],
                json.dumps(bare, ensure_ascii=False)[1:-1],
                repr(raw)[2:-1],
                quote(raw, safe=""),
                quote(raw, safe="/:@!$&'()*+,;=%"),
            }
        return value
