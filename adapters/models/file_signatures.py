"""Recognises images and PDFs by the bytes with which they start."""

import re

SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF"),
}


def media_type_of(data: bytes) -> str | None:
    """Returns the media type of the files that start as `data` does, or None if it is unknown."""
    return next((name for name, signature in SIGNATURES.items() if signature.match(data)), None)
