"""Turns the value that a tool's function returns into text and attachments for the model."""

from pydantic_core import to_json, to_jsonable_python

from ...domain.errors import InvalidInput
from ...domain.values.messages import Attachment, Media
from ...engine.ports import ToolOutput


def as_output(value: object) -> str | ToolOutput:
    """Returns a value as JSON, and takes out the attachments in its lists, tuples and dicts.

    A list that holds attachments, and otherwise only strings, becomes plain lines and not JSON.
    """
    attachments: list[Media] = []

    def with_marks(item: object) -> object:
        """The item, with a numbered mark in the place of each attachment."""
        if isinstance(item, Attachment):
            if not (isinstance(item.data, bytes) and isinstance(item.media_type, str)):
                raise InvalidInput("an Attachment takes bytes and then a media type")
            attachments.append(Media(media_type=item.media_type, data=item.data))
            return f"[attachment {len(attachments)}: {item.media_type}]"
        if isinstance(item, dict):
            return {key: with_marks(each) for key, each in item.items()}
        return list(map(with_marks, item)) if isinstance(item, list | tuple) else item

    marked = with_marks(value)
    lines = marked if isinstance(marked, list) else [marked]
    if attachments and all(isinstance(line, str) for line in lines):
        return ToolOutput("\n".join(map(str, lines)), tuple(attachments))
    return ToolOutput(_as_json(marked), tuple(attachments)) if attachments else _as_json(marked)


def _as_json(value: object) -> str:
    """A tool's result as JSON, in which a replacement character stands for each lone surrogate.

    Python gives such surrogates for a file name that is not UTF-8.
    """
    plain = to_jsonable_python(_without_surrogates(value), fallback=str, bytes_mode="base64")
    return to_json(_without_surrogates(plain), inf_nan_mode="strings").decode()


def _without_surrogates(value: object) -> object:
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return list(map(_without_surrogates, value)) if isinstance(value, list) else value
