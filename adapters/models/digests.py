"""Short digests, by which the adapter recognises the parts of a request."""

from hashlib import sha256

from pydantic_core import to_json


def digest(*values: object) -> str:
    """Returns a digest of bytes, strings and JSON values that is the same in every process."""
    state = sha256()
    for value in values:
        state.update(value if isinstance(value, bytes) else to_json(value))
    return state.hexdigest()[:24]
