"""Makes and parses the ids of agents, runs, messages, calls, resources and requests.

Only a root's id is random. Every other id is derived from its parent's id and its place in the log.
A call that is repeated after a crash therefore finds what it made before, and a replay makes the
same ids.
"""

import re
from hashlib import sha256
from typing import Literal, TypeAlias

from .errors import NotFound

ID_BYTES = 10
RequestKind: TypeAlias = Literal["plan", "shutdown"]


def could_be_id(text: str) -> bool:
    """Whether the text could be an agent's id or a prefix of one, and so is worth looking up."""
    return re.fullmatch(r"[0-9a-f]{1,20}", text) is not None


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[: 2 * ID_BYTES]


def child_id(parent: str, ordinal: int) -> str:
    """The id of a child that a program starts without a key."""
    return digest(f"{parent} child {ordinal}")


def called_child_id(parent: str, step: int, call: int) -> str:
    """The id of a child that a model starts with a tool call."""
    return digest(f"{parent} step {step} call {call}")


def tools_child_id(parent: str, step: int, call: int, key: str) -> str:
    """The id of a child that the code of a tool starts, under the key of its wait."""
    return digest(f"{parent} step {step} call {call} key {key}")


def keyed_child_id(parent: str, key: str, attempt: int) -> str:
    """The id of a child that a program starts with an idempotency key."""
    return digest(f"{parent} key {key} attempt {attempt}")


def resumed_child_id(earlier: str) -> str:
    """The id of the attempt that resumes a one-shot child which has no key."""
    return digest(f"{earlier} resumed")


def run_id(agent: str, ordinal: int) -> str:
    return f"{agent}-r{ordinal}"


def message_id(agent: str, version: int) -> str:
    return f"{agent}-m{version}"


def call_id(agent: str, step: int, call: int) -> str:
    """The id of a tool call, which the tool receives as its idempotency key."""
    return f"{agent}-s{step}-c{call}"


def resource_id(agent: str, version: int) -> str:
    return f"{agent}-x{version}"


def in_branch(plain_id: str, branch: str) -> str:
    """The id of a call, a resource or a worktree in a branch, whose source may use the plain id."""
    return f"{plain_id}-b{branch}"


def without_branch(own_id: str) -> str:
    """The plain id from which `in_branch` has made this one."""
    return own_id.partition("-b")[0]


def station_engine(resource: str) -> str:
    """The id of the engine in the station that has this resource id."""
    return digest(f"{resource} engine")[:12]


def approval_id(agent: str, version: int) -> str:
    return f"{agent}-a{version}"


def wait_id(agent: str, version: int) -> str:
    return f"{agent}-w{version}"


def split_wait_id(wait: str) -> tuple[str, int] | None:
    """The agent that waits and the version of the `wait.opened`, or None for any other text."""
    match = re.fullmatch(r"([0-9a-f]+)-w([0-9]{1,15})", wait)
    return (match[1], int(match[2])) if match else None


def request_id(teammate: str, kind: RequestKind, ordinal: int) -> str:
    """The id of a team's request to approve a plan or to shut down."""
    return f"{teammate}-{kind}{ordinal}"


def is_request_id(text: str, kind: RequestKind) -> bool:
    return f"-{kind}" in text


def split_request_id(request: str, kind: RequestKind) -> tuple[str, int]:
    """The teammate that the request concerns, and the request's ordinal."""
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
