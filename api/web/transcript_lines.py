"""The lines of a transcript, as the viewer gets them.

The page's scripts read the field names and `type` values.
"""

from dataclasses import dataclass, field
from typing import Literal

from ..domain import events as e
from .event_text import EventText


@dataclass(slots=True)
class ReceivedMessage:
    """A message that arrived in the agent's inbox.

    `read` is the position at which the agent read the message, and `dropped` is the position at
    which it was discarded. `about` is a notice's status, or the type of a team message.
    """

    kind: e.MessageKind
    sender: str
    text: str
    attachments: list[str]
    about: str | None
    read: int | None = None
    dropped: int | None = None
    type: Literal["heard"] = "heard"


@dataclass(frozen=True, slots=True)
class ModelText:
    """Text that the agent's model or outside provider wrote."""

    text: str
    type: Literal["said"] = "said"


@dataclass(frozen=True, slots=True)
class CallStep:
    """Something that happened to a tool call: a decision about it, its start or its result.

    A result is `reused` if a branch took it from its source, and did not run the call.
    """

    position: int
    time: float | None
    outcome: str
    text: str = ""
    reused: bool = False


@dataclass(slots=True)
class TranscriptCall:
    """A tool call, with its result and the child that it started or waits for.

    `rulings` holds the decisions of the permission rules, of hooks and of approvers, and `starts`
    has a step for each attempt to run the tool. An outage splits a call into several lines. Each
    line but the last has the position of the next in `continued_at`, and each but the first
    `is_continuation`.
    """

    name: str
    arguments: dict[str, str] | str
    child: str | None = None
    rulings: list[CallStep] = field(default_factory=list)
    starts: list[CallStep] = field(default_factory=list)
    result: CallStep | None = None
    continued_at: int | None = None
    is_continuation: bool = False
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class CutLine:
    """The point at which an agent enters a branch. `facts` holds terms and their texts."""

    title: str
    facts: dict[str, str]
    type: Literal["cut"] = "cut"


@dataclass(frozen=True, slots=True)
class TranscriptLine:
    """One entry of a transcript. It is shown from `position` on, and its `id` never changes."""

    id: str
    position: int
    time: float | None
    body: ReceivedMessage | ModelText | TranscriptCall | EventText | CutLine
