"""Decides which attachments a model can be sent, from what is known before the request.

Every request repeats the attachments of earlier turns, so a single attachment that the server
refuses would otherwise end the conversation for good.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic_ai.messages import BinaryContent
from pydantic_ai.models import Model

from ...domain.values.messages import Media, Message, Part, Text
from .clients import api_of
from .digests import digest
from .file_signatures import SIGNATURES, media_type_of

_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
_TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|jsonl|xml|yaml|x-yaml|toml)")
# These are sizes in base64. They leave room for text within requests of 32 MB and 50 MB.
_ANTHROPIC_TOTAL_BYTES, _OPENAI_TOTAL_BYTES = 30_000_000, 48_000_000
_ANTHROPIC_IMAGE_BYTES = 10 * 2**20


@dataclass(slots=True)
class Attachments:
    """The messages of a request, with a note in the place of each attachment that is left out.

    `sent` holds the remaining attachments by their digests, the newest first.
    """

    messages: list[Message]
    sent: dict[str, Media] = field(default_factory=dict)
    adjustments: list[str] = field(default_factory=list)


def choose_attachments(
    messages: Sequence[Message], model: Model, refused: Container[str], most: int | None
) -> Attachments:
    """Mends or leaves out attachments. If they are too many or too large, the oldest go first."""
    messages = list(map(_with_attachments_as_parts, messages))
    chosen = Attachments(messages)
    having = [
        at
        for at, message in enumerate(messages)
        if any(part.type == "media" for part in message.parts)
    ]
    if not having:
        return chosen
    api = api_of(model)
    room = {"anthropic": _ANTHROPIC_TOTAL_BYTES, "other": float("inf")}.get(
        api, _OPENAI_TOTAL_BYTES
    )

    def choose(given: Media) -> Part:
        nonlocal room
        media = _with_usable_type(given, model)
        key, size = digest(media.media_type, media.data), len(media.data) * 4 // 3
        is_image = media.media_type.startswith("image/")
        if not media.data:
            reason = "it is empty"
        elif not _is_readable(media, model):
            is_text = _TEXT_TYPE.fullmatch(media.media_type) and not _is_utf8(media.data)
            reason = "its text is not in UTF-8" if is_text else "the model cannot read it"
        elif key in refused:
            reason = "the server refused it"
        elif len(chosen.sent) == most:
            reason = f"the server takes at most {most} in a request"
        elif size > room or (api == "anthropic" and is_image and size > _ANTHROPIC_IMAGE_BYTES):
            reason = "the request would be too large with it"
        else:
            room -= size
            chosen.sent[key] = media
            if not given.media_type.lower().startswith(media.media_type):
                chosen.adjustments.append(f"{_describe(given)} was sent as {media.media_type}.")
            return media
        chosen.adjustments.append(f"{_describe(given)} was left out, because {reason}.")
        return Text(text=f"[{chosen.adjustments[-1]}]")

    for at in reversed(having):
        parts = [choose(p) if p.type == "media" else p for p in reversed(messages[at].parts)]
        chosen.messages[at] = Message(role=messages[at].role, parts=tuple(reversed(parts)))
    return chosen


def _with_attachments_as_parts(message: Message) -> Message:
    """Moves the attachments of each tool's result out of the result, and puts them after it."""
    results = [part for part in message.parts if part.type == "tool_result"]
    if not any(result.attachments for result in results):
        return message
    parts: list[Part] = []
    for result in results:
        parts += (result.model_copy(update={"attachments": ()}), *result.attachments)
    return Message(role="tool", parts=tuple(parts))


def looks_damaged(media: Media) -> bool:
    """Returns whether the data does not start as files of its type do."""
    signature = SIGNATURES.get(media.media_type)
    return signature is not None and not signature.match(media.data)


def _describe(media: Media) -> str:
    return f"An attachment ({media.media_type}, {len(media.data):,} bytes)"


def _with_usable_type(media: Media, model: Model) -> Media:
    """Corrects a wrong media type, and falls back to plain text for a text format."""
    stated = media.media_type.partition(";")[0].strip().lower()
    stated = _ALIASES.get(stated, stated)
    if stated.startswith("image/") or stated == "application/octet-stream":
        stated = media_type_of(media.data) or stated
    media = media.model_copy(update={"media_type": stated})
    if _TEXT_TYPE.fullmatch(stated) and not _is_readable(media, model):
        return media.model_copy(update={"media_type": "text/plain"})
    return media


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _is_readable(media: Media, model: Model) -> bool:
    """Returns False if pydantic-ai's profile of the model, or its client, rules the file out."""
    content = BinaryContent(media.data, media_type=media.media_type)
    profile, api = cast(dict[str, Any], model.profile), api_of(model)
    if api != "other" and _TEXT_TYPE.fullmatch(media.media_type):
        if not _is_utf8(media.data):
            return False
        if api == "chat":  # This client puts the file's text in the message.
            return True
    if content.is_image:
        kind, flag = "image", "supports_image_input"
    elif content.is_audio:
        kind, flag = "audio", "supports_audio_file_input"
    elif content.is_video:
        kind, flag = "video", "supports_video_input"
    elif content.is_document:
        kind, flag = "document", "supports_document_input"
    else:
        return api == "other"
    supported = profile.get(f"supported_{kind}_media_types")
    return profile.get(flag, True) and (supported is None or media.media_type in supported)
