"""Encodes events as rows of the log, decodes them, and checks each stream's hash chain.

A row's `state` is one JSON object with three parts: an envelope (root, time, commit and so on), a
hash, and the event's body with a random salt. The hash covers the previous hash of the stream, the
envelope and a digest of the body. Erasure replaces the body with that digest, so the chain can
still be verified, and the salt keeps anybody from guessing the body from its digest.

The hash is of the exact stored bytes, so this module joins and slices bytes and never encodes a
body a second time. docs/reference/format.md specifies the format.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from operator import itemgetter
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from ..errors import MOST_FAULTS_EXAMINED, Damaged, TooNew, Unstorable, explain
from ..ids import ID_BYTES
from ..values.base import content_id
from ..versions.old_versions import UPCASTERS
from . import EVENT_TYPES, DomainEvent, PresetStored, RosterStored, TreeErased

FORMAT = 2
SALT_DIGITS = 32
# Python and pydantic both refuse to read an integer of more than 4,300 digits.
LONGEST_INTEGER = 4000

_EPOCH = datetime.fromtimestamp(0, UTC)
_SCALARS = frozenset({str, int, bool, type(None)})
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_TOO_MANY_DIGITS = b"0" * (LONGEST_INTEGER + 1)
ROOT_AT = len('{"root":"')
_HASH = b',"hash":"'
_DATA = b'","data":'
SALT = b'{"salt":"'
_HASH_DIGITS = 64
_SALTED_DATA, _CLOSING_BRACE = _DATA + SALT, ord("}")
_BODY_AT, FIELDS_AT = _HASH_DIGITS + len(_DATA), len(SALT) + SALT_DIGITS + len('",')
_ENVELOPE_VALUES = itemgetter("root", "schema", "time", "commit", "last", "cause")
# In an erased event, the body's digest takes the place of the body.
ERASED = b'","erased":"'
BLANK_END = len(ERASED) + _HASH_DIGITS + len('"}')
_ENVELOPE = re.compile(
    rb'(\{"root":"([0-9a-f]+)","schema":\d+,"time":"[-:.\dTZ]+","commit":"[-\w]+",'
    rb'"last":\w+,"cause":"\w+"),"hash":"([0-9a-f]{64})'
)
# The version of the rules is stored inside `commit`. A follower that runs on a release of format 1
# would take every event for unreadable if the envelope had another key.
_RULES_IN_COMMIT = re.compile(r"([^-]*)-r([0-9]{1,9})(-.*)")
# The errors with which pydantic rejects an unknown field, choice or kind of part.
_UNKNOWN_TO_THIS_VERSION = {
    "extra_forbidden",
    "unexpected_keyword_argument",
    "literal_error",
    "union_tag_invalid",
}


class Row(NamedTuple):
    """One row of the log. `state` is a JSON object: the envelope, then the body under "data"."""

    position: int
    stream: str
    version: int
    type: str
    state: bytes


@dataclass(slots=True)
class Record:
    """A decoded row: the event, and where and when it was committed.

    `last` marks the final event of its commit, and `rules` is the version of the rules that decided
    that commit. `schema` is the version of the stored body. `event` is always converted to the
    current version.
    """

    position: int
    root: str
    stream: str
    version: int
    time: str
    commit: str
    last: bool
    cause: str
    hash: str
    event: DomainEvent
    schema: int
    rules: int


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat("T", "microseconds")[:-6] + "Z"


def nanoseconds(time: str) -> int:
    """The time of an event in nanoseconds since 1970, as far as 63 bits can hold that."""
    microseconds = (datetime.fromisoformat(time) - _EPOCH) // timedelta(microseconds=1)
    return min(microseconds * 1000, 2**63 - 1)


def split_commit(stored: str) -> tuple[str, int]:
    """A commit's id, and the version of the rules that decided it. Format 1 named no version."""
    match = _RULES_IN_COMMIT.fullmatch(stored)
    return (match[1] + match[3], int(match[2])) if match else (stored, 1)


def encode_body(event: DomainEvent) -> bytes:
    """The JSON of an event. Raises `Unstorable` unless that JSON reads back as the same event.

    Every event passes through this function before it is applied or appended. So whatever the
    checks of single values have missed, the log never gets an event that it cannot give back.
    """
    try:
        body = event.__pydantic_serializer__.to_json(event, warnings=False)
        # Most events are given only text, small integers and empty tuples, which JSON gives back
        # unchanged, as it does the fields' defaults.
        if len(body) <= LONGEST_INTEGER:
            fields = event.__dict__
            for name in event.__pydantic_fields_set__:
                if type(value := fields[name]) not in _SCALARS and value != ():
                    break
            else:
                return body
        read_back = _DECODERS[event.type][1](body)
    except ValidationError as error:
        raise Unstorable(f"{event.type} cannot be stored: {explain(error)}") from None
    except ValueError:  # The serializer's message would repeat the value.
        raise Unstorable(f"{event.type} holds a value of the wrong type") from None
    if read_back.__dict__ != event.__dict__:
        changed = ", ".join(name for name, value in event if getattr(read_back, name) != value)
        raise Unstorable(f"{event.type} cannot be stored: {changed} would not read back unchanged")
    if len(body) > LONGEST_INTEGER and _has_long_integer(body):
        raise Unstorable(f"{event.type} holds an integer of more than {LONGEST_INTEGER} digits")
    return body


def encode_row(record: Record, body: bytes, salt: str, previous: str) -> Row:
    """Makes the record's row and sets the record's hash. `previous` is the stream's last hash."""
    stream, version, kind = record.stream, record.version, record.event.type
    salted = b'{"salt":"%b"%b' % (salt.encode(), b"}" if body == b"{}" else b"," + body[1:])
    envelope = _envelope_text(
        record.root,
        record.schema,
        record.time,
        record.commit,
        record.rules,
        record.last,
        record.cause,
    )
    record.hash = _link(previous, stream, version, kind, envelope, sha256(salted).hexdigest())
    state = b'%b,"hash":"%b","data":%b}' % (envelope.encode(), record.hash.encode(), salted)
    return Row(record.position, stream, version, kind, state)


@lru_cache(maxsize=16)
def _envelope_text(
    root: str, schema: int, time: str, commit: str, rules: int, last: bool, cause: str
) -> str:
    stored = commit.replace("-", f"-r{rules}-", 1)
    return (
        f'{{"root":"{root}","schema":{schema},"time":"{time}","commit":"{stored}",'
        f'"last":{"true" if last else "false"},"cause":"{cause}"'
    )


def decode_row(row: Row, previous: str | None = None) -> Record:
    """Decodes a row. If the stream's previous hash is given, this also checks the hash chain.

    Raises `TooNew` for an intact event that this version cannot read, and `Damaged` for any other
    fault.
    """
    try:
        return _decode_row(row, previous)
    except ValidationError as error:
        reason = explain(error)
        faults = error.errors() if error.error_count() <= MOST_FAULTS_EXAMINED else ()
        is_newer = previous is not None and any(
            each["type"] in _UNKNOWN_TO_THIS_VERSION for each in faults
        )
        damage = (
            TooNew(f"it needs a newer version of Retinue ({reason})")
            if is_newer
            else Damaged(reason)
        )
    except (ValueError, KeyError, TypeError):
        damage = Damaged("it is not a well-formed event")
    except Damaged as error:
        damage = error
    raise type(damage)(f"event {row.version} of agent {row.stream} cannot be read: {damage}")


def is_named_by_its_content(row: Row, stored_id: str) -> bool:
    """Whether `stored_id` is the digest of the stored bytes of the row's preset or roster."""
    _id_field, _, value_field = body_of(row).partition(b",")
    return content_id(value_field.partition(b":")[2][:-1]) == stored_id


def body_of(row: Row) -> bytes:
    """The JSON of a well-formed row's event."""
    return _unsalted(row.state.partition(_HASH)[2][_BODY_AT:-1])


def hash_of(row: Row) -> str:
    """The hash that the row claims to have.

    This does not check it, and erasure does not change it.
    """
    return match[3].decode() if (match := _ENVELOPE.match(row.state)) else ""


def has_exact_envelope(row: Row) -> bool:
    """Whether the row's envelope has exactly the form in which an engine writes one."""
    return _is_exact(row.state[: row.state.find(_HASH)])


def root_of(row: Row) -> str:
    """The text at the place where a row names its root, however damaged the rest may be."""
    return row.state[ROOT_AT : ROOT_AT + 2 * ID_BYTES].decode("ascii", "replace")


def root_and_hash_of(row: Row) -> tuple[str, str]:
    """The root and the hash that the row claims to have. Both are empty for a malformed row."""
    return (
        (match[2].decode(), match[3].decode())
        if (match := _ENVELOPE.match(row.state))
        else ("", "")
    )


def erase_body(row: Row) -> Row:
    """The row with its body replaced by the body's digest. A malformed row keeps no envelope."""
    if is_blank(row):
        return row
    kept = match[0] if (match := _ENVELOPE.match(row.state)) else b""
    digest = sha256(row.state[len(kept) + len(_DATA) : -1]).hexdigest()
    return row._replace(state=b'%b%b%b"}' % (kept, ERASED, digest.encode()))


def is_blank(row: Row) -> bool:
    """Whether the row's body has been erased."""
    return row.state.endswith(b'"}') and row.state.startswith(ERASED, -BLANK_END)


def is_erased(row: Row) -> bool:
    """Whether the row is part of an erased tree: a blank row, or the `tree.erased` event."""
    return is_blank(row) or row.type == TreeErased.type


def check_blank_row(row: Row, previous: str) -> tuple[str, str]:
    """Checks an erased row's link in the hash chain, and returns the row's root and hash."""
    if match := _ENVELOPE.fullmatch(row.state[:-BLANK_END]):
        envelope, root, claimed = (group.decode() for group in match.groups())
        digest = row.state[len(ERASED) - BLANK_END : -len('"}')].decode(errors="replace")
        if claimed == _link(previous, row.stream, row.version, row.type, envelope, digest):
            return root, claimed
    raise Damaged(
        f"event {row.version} of agent {row.stream} is blank, and its hash does not match"
    )


def _has_long_integer(body: bytes) -> bool:
    """Whether the JSON holds an integer with too many digits. Digits in a string do not count."""
    if _TOO_MANY_DIGITS not in body.translate(_DIGITS_AS_ZEROS):
        return False
    lengths: list[int] = []
    json.loads(body, parse_int=lambda digits: lengths.append(len(digits.lstrip("-"))))
    return max(lengths, default=0) > LONGEST_INTEGER


def _unsalted(body: bytes) -> bytes:
    return b"{" + (body[FIELDS_AT:] or b"}")


def _link(previous: str, stream: str, version: int, kind: str, envelope: str, digest: str) -> str:
    """The hash of an event, which links it to the previous event of its stream."""
    text = f"{previous}\n{stream}\n{version}\n{kind}\n{envelope}\n{digest}"
    return sha256(text.encode()).hexdigest()


def _decode_row(row: Row, previous: str | None) -> Record:
    position, stream, version, kind, state = row
    before, _, rest = state.partition(_HASH)
    envelope, schema, root, time, commit, last, cause, rules = _envelope(before)
    if not rest.startswith(_SALTED_DATA, _HASH_DIGITS) or rest[-1] != _CLOSING_BRACE:
        raise Damaged("it was erased" if is_blank(row) else "it is not a well-formed event")
    claimed, body = rest[:_HASH_DIGITS].decode(), rest[_BODY_AT:-1]
    is_linked = previous is not None and claimed == _link(
        previous, stream, version, kind, envelope, sha256(body).hexdigest()
    )
    newest, decode = _DECODERS.get(kind, (0, None))
    if decode is None or schema > newest:
        reason = f"{kind} with schema {schema} needs a newer version of Retinue"
        raise TooNew(reason) if is_linked else Damaged(reason)
    if previous is not None and not is_linked:
        raise Damaged("its hash does not match its content and the event before it")
    body = _unsalted(body)
    event = decode(body if schema == newest else _upcast(body, kind, range(schema, newest)))
    return Record(
        position, root, stream, version, time, commit, last, cause, claimed, event, schema, rules
    )


def _upcast(body: bytes, kind: str, schemas: range) -> bytes:
    """Converts a body to the current schema. The stored bytes, and so the hash, do not change."""
    fields = from_json(body)
    for schema in schemas:
        fields = UPCASTERS[kind, schema](fields)
    return to_json(fields)


@lru_cache(maxsize=16)
def _is_exact(before_hash: bytes) -> bool:
    return bool(_ENVELOPE.fullmatch(before_hash + _HASH + b"0" * _HASH_DIGITS))


@lru_cache(maxsize=16)
def _envelope(before_hash: bytes) -> tuple[str, int, str, str, str, bool, str, int]:
    """Parses an envelope into its text and its values.

    Most events of a commit share an envelope.
    """
    root, schema, time, stored, last, cause = _ENVELOPE_VALUES(from_json(before_hash + b"}"))
    if not type(root) is type(time) is type(stored) is str:
        raise Damaged("it is not a well-formed event")
    commit, rules = split_commit(stored)
    return before_hash.decode(), schema, root, time, commit, last, cause, rules


def _decoder(event_type: type[DomainEvent]) -> Callable[[bytes], DomainEvent]:
    decode: Callable[[bytes], DomainEvent] = event_type.__pydantic_validator__.validate_json
    # Presets and rosters are cached, because they are large, equal in most trees, and read whenever
    # a root is loaded.
    return lru_cache(maxsize=16)(decode) if event_type in (PresetStored, RosterStored) else decode


_DECODERS = {name: (kind.schema_version, _decoder(kind)) for name, kind in EVENT_TYPES.items()}
