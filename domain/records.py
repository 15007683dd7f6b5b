"""An event as bytes: its envelope, its salted body and its link in the stream's hash chain."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from .errors import Damaged, explain
from .events import EVENT_TYPES, Event, PresetStored, RosterStored, TreeErased

FORMAT = 1
SALT_DIGITS = 32

_HASH = b',"hash":"'
_DATA = b'","data":'
_SALT = b'{"salt":"'
_HASH_DIGITS = 64
_SALTED_DATA, _CLOSING_BRACE = _DATA + _SALT, ord("}")
_BODY_AT, _FIELDS_AT = _HASH_DIGITS + len(_DATA), len(_SALT) + SALT_DIGITS + len('",')
_ENVELOPE_VALUES = itemgetter("root", "schema", "time", "commit", "last", "cause")
# In an erased event, the body's digest takes the place of the body.
ERASED = b'","erased":"'
BLANK_END = len(ERASED) + _HASH_DIGITS + len('"}')
_ENVELOPE = re.compile(
    rb'(\{"root":"([0-9a-f]+)","schema":\d+,"time":"[-:.\dTZ]+","commit":"[-\w]+",'
    rb'"last":\w+,"cause":"\w+"),"hash":"([0-9a-f]{64})'
)


class Row(NamedTuple):
    """One row of the log. `state` is a JSON object: the envelope, then the body under "data"."""

    position: int
    stream: str
    version: int
    type: str
    state: bytes


@dataclass(slots=True)
class Record:
    """A decoded row. `last` marks the final event of its commit."""

    position: int
    root: str
    stream: str
    version: int
    time: str
    commit: str
    last: bool
    cause: str
    hash: str
    event: Event


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def encode_body(event: Event) -> bytes:
    return event.__pydantic_serializer__.to_json(event)


def seal(record: Record, body: bytes, salt: str, previous: str) -> Row:
    """Gives the record its hash, which follows `previous` in its stream, and makes its row."""
    event = record.event
    salted = b'{"salt":"%b"%b' % (salt.encode(), b"}" if body == b"{}" else b"," + body[1:])
    envelope = (
        f'{{"root":"{record.root}","schema":{event.schema_version},"time":"{record.time}",'
        f'"commit":"{record.commit}","last":{"true" if record.last else "false"},'
        f'"cause":"{record.cause}"'
    )
    digest = sha256(salted).hexdigest()
    record.hash = _link(previous, record.stream, record.version, event.type, envelope, digest)
    state = b"".join((envelope.encode(), _HASH, record.hash.encode(), _DATA, salted, b"}"))
    return Row(record.position, record.stream, record.version, event.type, state)


def unseal(row: Row, previous: str | None = None) -> Record:
    """Decodes a row. Given the hash before it, also checks its link in the chain."""
    try:
        return _unseal(row, previous)
    except ValidationError as error:
        reason = explain(error)
    except (ValueError, KeyError, TypeError):
        reason = "it is not a well-formed event"
    except Damaged as error:
        reason = str(error)
    raise Damaged(f"event {row.version} of agent {row.stream} cannot be read: {reason}")


def body_of(row: Row) -> bytes:
    """The JSON of a well-formed row's event."""
    return _unsalted(row.state.partition(_HASH)[2][_BODY_AT:-1])


def hash_of(row: Row) -> str:
    """The one that it claims, which erasure leaves as it is."""
    return match[3].decode() if (match := _ENVELOPE.match(row.state)) else ""


def blanked(row: Row) -> Row:
    """Without its body. Of a malformed row, nothing is kept."""
    if is_blank(row):
        return row
    kept = match[0] if (match := _ENVELOPE.match(row.state)) else b""
    digest = sha256(row.state[len(kept) + len(_DATA) : -1]).hexdigest()
    return row._replace(state=b'%b%b%b"}' % (kept, ERASED, digest.encode()))


def is_blank(row: Row) -> bool:
    return row.state.endswith(b'"}') and row.state.startswith(ERASED, -BLANK_END)


def is_erased(row: Row) -> bool:
    """Whether it is one of those that an erased tree leaves."""
    return is_blank(row) or row.type == TreeErased.type


def unseal_blank(row: Row, previous: str) -> tuple[str, str]:
    """Checks its link in the chain, and returns its root and its hash."""
    if match := _ENVELOPE.fullmatch(row.state[:-BLANK_END]):
        envelope, root, claimed = (group.decode() for group in match.groups())
        digest = row.state[len(ERASED) - BLANK_END : -len('"}')].decode(errors="replace")
        if claimed == _link(previous, row.stream, row.version, row.type, envelope, digest):
            return root, claimed
    raise Damaged(
        f"event {row.version} of agent {row.stream} is blank, and its hash does not match"
    )


def _unsalted(body: bytes) -> bytes:
    return b"{" + (body[_FIELDS_AT:] or b"}")


def _link(previous: str, stream: str, version: int, kind: str, envelope: str, digest: str) -> str:
    text = f"{previous}\n{stream}\n{version}\n{kind}\n{envelope}\n{digest}"
    return sha256(text.encode()).hexdigest()


def _unseal(row: Row, previous: str | None) -> Record:
    position, stream, version, kind, state = row
    before, _, rest = state.partition(_HASH)
    envelope, schema, root, time, commit, last, cause = _envelope(before)
    if not rest.startswith(_SALTED_DATA, _HASH_DIGITS) or rest[-1] != _CLOSING_BRACE:
        raise Damaged("it was erased" if is_blank(row) else "it is not a well-formed event")
    newest, decode = _DECODERS.get(kind, (0, None))
    if decode is None or schema > newest:
        raise Damaged(f"{kind} with schema {schema} needs a newer version of Retinue")
    claimed, body = rest[:_HASH_DIGITS].decode(), rest[_BODY_AT:-1]
    if previous is not None and claimed != _link(
        previous, stream, version, kind, envelope, sha256(body).hexdigest()
    ):
        raise Damaged("its hash does not match its content and the event before it")
    event = decode(_unsalted(body))
    return Record(position, root, stream, version, time, commit, last, cause, claimed, event)


@lru_cache(maxsize=16)
def _envelope(before_hash: bytes) -> tuple[str, int, str, str, str, bool, str]:
    """Its text and its values. Most events of a commit have the same."""
    root, schema, time, commit, last, cause = _ENVELOPE_VALUES(from_json(before_hash + b"}"))
    if not type(root) is type(time) is type(commit) is str:
        raise Damaged("it is not a well-formed event")
    return before_hash.decode(), schema, root, time, commit, last, cause


def _decoder(event_type: type[Event]) -> Callable[[bytes], Event]:
    decode: Callable[[bytes], Event] = event_type.__pydantic_validator__.validate_json
    # These are large, alike in most trees, and read whenever an agent is loaded.
    return lru_cache(maxsize=16)(decode) if event_type in (PresetStored, RosterStored) else decode


_DECODERS = {name: (kind.schema_version, _decoder(kind)) for name, kind in EVENT_TYPES.items()}
