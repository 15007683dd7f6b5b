"""Ids below a root are derived, so a call that is repeated after a crash finds what it made."""

import re
from hashlib import sha256
from typing import Literal, TypeAlias

from .errors import NotFound

ID_BYTES = 10
RequestKind: TypeAlias = Literal["plan", "shutdown"]


def could_be_id(text: str) -> bool:
    """Whether the text is an agent's id or the start of one. Nothing else is worth a query."""
    return re.fullmatch(r"[0-9a-f]{1,20}", text) is not None


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[: 2 * ID_BYTES]


def child_id(parent: str, ordinal: int) -> str:
    return digest(f"{parent} child {ordinal}")


def called_child_id(parent: str, step: int, call: int) -> str:
    return digest(f"{parent} step {step} call {call}")


def keyed_child_id(parent: str, key: str, attempt: int) -> str:
    return digest(f"{parent} key {key} attempt {attempt}")


def run_id(agent: str, ordinal: int) -> str:
    return f"{agent}-r{ordinal}"


def message_id(agent: str, version: int) -> str:
    return f"{agent}-m{version}"


def call_id(agent: str, step: int, call: int) -> str:
    return f"{agent}-s{step}-c{call}"


def resource_id(agent: str, version: int) -> str:
    return f"{agent}-x{version}"


def station_engine(resource: str) -> str:
    return digest(f"{resource} engine")[:12]


def approval_id(agent: str, version: int) -> str:
    return f"{agent}-a{version}"


def request_id(teammate: str, kind: RequestKind, ordinal: int) -> str:
    return f"{teammate}-{kind}{ordinal}"


def is_request_id(text: str, kind: RequestKind) -> bool:
    return f"-{kind}" in text


def split_request_id(request: str, kind: RequestKind) -> tuple[str, int]:
    if match := re.fullmatch(rf"([0-9a-f]+)-{kind}([1-9][0-9]{{0,14}})", request):
        return match[1], int(match[2])
    raise NotFound(f"there is no {kind} request {request[:80]!r}")


def split_approval_id(approval: str) -> tuple[str, int]:
    """The agent that asks, and the version of the `approval.requested` in its stream."""
    if match := re.fullmatch(r"([0-9a-f]+)-a([0-9]{1,15})", approval):
        return match[1], int(match[2])
    raise NotFound(f"there is no approval {approval[:80]!r}")


def split_message_id(message: str) -> tuple[str, int]:
    """The recipient, and the version of the `message.accepted` in its stream."""
    if match := re.fullmatch(r"([0-9a-f]+)-m([0-9]{1,15})", message):
        return match[1], int(match[2])
    raise NotFound(f"there is no message {message!r}")
