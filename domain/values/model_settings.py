"""Model settings, such as `temperature`: JSON values under pydantic-ai's names.

Each source of settings is laid over the source before it, key by key: the engine's, the agent
type's, and then those of the call that opens the root or starts the child.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping

from ..errors import InvalidInput
from .base import JsonObject

# Matches the names of headers and fields that hold a credential, but not `max_tokens`.
_CREDENTIAL = re.compile(
    r"(api|access|secret|private|subscription|functions)[-_]?key$|authorization$|^cookie$"
    r"|(^|[-_]|auth|access|api|bearer|session)(token|secret|password|credentials?|auth)$",
    re.IGNORECASE,
)
# These fields hold the name of one of a model's own tokens, such as `eos_token`.
_OF_A_TOKENIZER = re.compile(r"(^|_)(bos|eos|pad|stop|start|end|per)_token$")


def _keys_of_text(value: object) -> Iterator[str]:
    """Yields each key, at any depth, whose value is text."""
    if isinstance(value, dict):
        yield from (key for key, item in value.items() if isinstance(item, str))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    for item in items:
        yield from _keys_of_text(item)


def checked_settings(given: object, redact: Callable[[str], str]) -> JsonObject:
    """A copy of a user's settings. Raises `InvalidInput` unless they are safe to store."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InvalidInput('model_settings must be a dict, such as {"temperature": 0}')
    settings: JsonObject = {}
    for name, value in given.items():
        try:
            text = json.dumps({name: value}, allow_nan=False, ensure_ascii=False, default=_as_dict)
            setting = json.loads(text)
            keys = [key.strip()[-60:] for key in _keys_of_text(setting)]
        except (TypeError, ValueError, RecursionError):
            raise InvalidInput(f"the model setting {name[:60]} is not a JSON value") from None
        is_named = any(_CREDENTIAL.search(key) and not _OF_A_TOKENIZER.search(key) for key in keys)
        if is_named or redact(text) != text:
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
