"""The built-in tool that shows a file: Read."""

import codecs
import os
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ...domain.errors import InvalidInput, LimitExceeded
from ...domain.values.messages import Media
from ...engine.ports import Context, ToolOutput
from ..models.file_signatures import media_type_of
from ..workspace.file_access import as_text, is_binary
from ..workspace.skill_files import readable_place
from .text_lines import bounded, numbered_lines

READ_LINES = 2000
READ_WIDTH = 2000
IMAGE_BYTES = 5_000_000


def read(
    ctx: Context[Any],
    file_path: Annotated[
        str, Field(description="An absolute path, or one relative to the workspace.")
    ],
    offset: Annotated[int, Field(ge=0, lt=2**31, description="The first line, from 1.")] = 1,
    limit: Annotated[int, Field(ge=1, description="How many lines, up to 2000.")] = READ_LINES,
    pages: Annotated[str, Field(description="Has no effect: PDFs are not shown.")] = "",
    allow_large: Annotated[bool, Field(description="Has no effect: use offset.")] = False,
) -> str | ToolOutput:
    """Shows a text file, or a PNG, JPEG, GIF or WebP image, from the workspace or from the folder
    of one of your skills. Each line comes after its number and a tab, which are not in the file."""
    place, name = readable_place(ctx.workspace, ctx._confinement, file_path)
    notes = ["[pages was ignored. Choose lines with offset and limit.]"] if pages else []
    with place.open_any(name) as file:
        start = os.pread(file.fileno(), 16, 0)
        media_type = media_type_of(start)
        if media_type and media_type.startswith("image/"):
            image = _image(file_path, file, media_type)
            said = f"[{Path(file_path).name} is attached: {media_type}, {len(image.data):,} bytes.]"
            return ToolOutput("\n".join([said, *notes]), (image,))
        if is_binary(file):
            raise InvalidInput(f"{file_path} {_why_not_text(start)}")
        page = _page(file, max(offset, 1), min(limit, READ_LINES), allow_large)
    return "\n".join([page, *notes])


def _page(file: BufferedReader, first: int, limit: int, allow_large: bool) -> str:
    def more(shown: int) -> str:
        despite = ", and allow_large does not make a page longer" if allow_large else ""
        return f"[More lines follow{despite}. Read on with offset={first + shown}.]"

    mark = " [line cut; Grep shows the text around a match]"
    with as_text(file) as text:
        lines = islice(numbered_lines(text, READ_WIDTH), first - 1, None)
        marked = (f"{number:6}\t{line}{mark if cut else ''}" for number, line, cut in lines)
        page = bounded(marked, limit, more)
    return page or ("[The file is empty.]" if first == 1 else f"[The file has no line {first}.]")


def _image(name: str, file: BufferedReader, media_type: str) -> Media:
    data = file.read(IMAGE_BYTES + 1)
    if len(data) > IMAGE_BYTES:
        raise LimitExceeded(
            f"{name} is an image of {os.fstat(file.fileno()).st_size:,} bytes, and Read shows"
            f" images of at most {IMAGE_BYTES:,} bytes. Make a smaller copy, and read that."
        )
    return Media(media_type=media_type, data=data)


def _why_not_text(start: bytes) -> str:
    """Says why a binary file that starts with these bytes is not shown."""
    if media_type_of(start) == "application/pdf":
        return "is a PDF, whose pages Read cannot show. Extract its text, as with pdftotext."
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "is text in UTF-16 or UTF-32, and Read shows only UTF-8. Convert it, as with iconv."
    return "is a binary file: neither UTF-8 text nor a PNG, JPEG, GIF or WebP image."
