"""The lines of an evidence file and of a checkpoint. The fields of these classes are the format."""

import json
from typing import Annotated, Literal, TypeAlias

from pydantic import ConfigDict, Field

from ...domain.events.codec import Row
from ...domain.values.base import JsonObject, Value

VERSION = 1
# A checkpoint's line lists this many of a tree's agents, each with this many digits of a hash.
AGENTS_LISTED, SHORT_HASH = 100_000, 16

AgentId: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{1,20}$")]
Hex256: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Count: TypeAlias = Annotated[int, Field(ge=0, le=2**62)]
Serial: TypeAlias = Annotated[int, Field(ge=1, le=2**62)]


def encode_line(fields: JsonObject) -> bytes:
    """A line without its ending. It is ASCII, so that no program will split or convert it."""
    return json.dumps(fields, separators=(",", ":")).encode()


def encode_row_line(row: Row) -> bytes:
    """The `EventLine` of a row. Bytes that are not text are replaced, so the hash fails."""
    return encode_line(row._asdict() | {"state": row.state.decode(errors="replace")})


class FileLine(Value):
    """The base of every kind of line."""

    model_config = ConfigDict(strict=True, defer_build=True)

    def encoded(self) -> bytes:
        return encode_line(self.model_dump())


class FirstLine(FileLine):
    """The start of either file's header, which every later version will keep."""

    model_config = ConfigDict(extra="ignore")

    retinue: Literal["evidence", "checkpoint"]
    version: Serial


class TreeLine(FileLine):
    """A checkpoint's line for one tree, which is a leaf of the Merkle tree.

    `digest` covers the hashes of the tree's first `events` events. `agents` has each agent's last
    version and the start of its last hash, and serves only to say where a change is.
    """

    root: str
    events: Serial
    digest: Hex256
    agents: dict[str, tuple[int, str]]


class CheckpointClosing(FileLine):
    """The closing line of a checkpoint."""

    time: Annotated[str, Field(pattern=r"^[-:.0-9TZ]{27}$")]
    trees: Count
    merkle_root: Hex256
    public_key: Hex256 | None = None
    signature: str | None = None


class InclusionProof(FileLine):
    """The proof that a tree is in a checkpoint.

    `closing` and `tree` are the text of two of the checkpoint's lines. `index` counts the trees
    before this one, and `path` is the audit path of RFC 6962.
    """

    closing: str
    tree: str
    index: Count
    path: Annotated[tuple[Hex256, ...], Field(max_length=64)]


class EvidenceHeader(FirstLine):
    """The header of an evidence file. `whole` is false if the tree had later events."""

    model_config = ConfigDict(extra="forbid")

    format: Serial
    root: AgentId
    whole: bool
    signed: bool
    checkpoint: InclusionProof | None


class EventLine(FileLine):
    """One event of an evidence file. `state` is the text of its stored bytes."""

    position: Serial
    stream: AgentId
    version: Serial
    type: Annotated[str, Field(pattern=r"^[a-z_.]{1,100}$")]
    state: str


class EvidenceClosing(FileLine):
    """The closing line of an evidence file.

    `digest` is the one that `audit verify` prints, and `sha256` covers all the earlier lines.
    """

    events: Serial
    digest: str
    sha256: Hex256
    public_key: Hex256 | None = None
    signature: str | None = None
