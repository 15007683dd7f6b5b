"""Model settings, such as `temperature`: JSON values under pydantic-ai's names.

Each source of settings is laid over the source before it, key by key: the engine's, the agent
type's, and then those of the call that opens the root or starts the child.
"""

import json
import re
from collections.abc import Callable, Mapping

from ..errors import InvalidInput
from .base import JsonObject

# Matches the names of fields that hold a credential, such as `apiKey`, but not `max_tokens`.
_CREDENTIAL = re.compile(
    r"(api|access|auth|secret|private|subscription)[-_]?keys?$|authorization$|^cookie$"
    r"|^(authentication|x-.*) ?key$|(token|secret|password|credentials?|[-_]auth|^auth)$",
    re.IGNORECASE,
)
# These fields hold the name of one of a model's own tokens, such as `eos_token`.
_OF_A_TOKENIZER = re.compile(r"(^|_)(bos|eos|pad|stop|start|end|per)_token$")
# Matches text that is the value of an Authorization header, or JSON with a credential in it.
_HOLDS_CREDENTIAL = re.compile(
    r'^(Bearer|Basic) [\w.~+/=-]{16,}$|"(api_?key|token|secret|password)" ?: ?"', re.IGNORECASE
)


def _has_credential(value: object, name: str = "", outer_name: str = "") -> bool:
    """Whether any text in the JSON value is a credential, by its name or by its form."""
    if isinstance(value, dict):
        return any(_has_credential(item, key.strip()[-60:], name) for key, item in value.items())
    if isinstance(value, list):
        return any(_has_credential(item, name, outer_name) for item in value)
    if not isinstance(value, str) or _OF_A_TOKENIZER.search(name):
        return False
    names = (name, f"{outer_name} {name}")
    return any(map(_CREDENTIAL.search, names)) or bool(_HOLDS_CREDENTIAL.search(value))


def checked_settings(given: object, redact: Callable[[str], str]) -> JsonObject:
    """A copy of a user's settings. Raises `InvalidInput` unless they are safe to store."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InvalidInput('model_settings must be a dict, such as {"temperature": 0}')
    settings: JsonObject = {}
    for name, value in given.items():
        try:
            text = json.dumps({name: value}, allow_nan=False, ensure_ascii=False, default=_as_dict)
            setting = json.loads(text)
            has_credential = _has_credential(setting)
        except (TypeError, ValueError, RecursionError):
            raise InvalidInput(f"the model setting {name[:60]} is not a JSON value") from None
        if has_credential or redact(text) != text:
            raise InvalidInput(
                f"the model setting {redact(name[:60])} holds a credential, and settings are stored"
                " in the log; put the credential in the environment or in a model object"
            )
        settings |= setting
    return settings


def _as_dict(value: object) -> dict[object, object]:
    if not isinstance(value, Mapping):
        raise TypeError
    return dict(value)


def overlaid(*sources: JsonObject | None) -> JsonObject:
    """Lays each source's settings over the earlier ones. The value None removes a setting."""
    merged = {key: value for source in sources for key, value in (source or {}).items()}
    return {key: value for key, value in sorted(merged.items()) if value is not None}
