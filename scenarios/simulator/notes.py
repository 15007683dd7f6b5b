"""What the simulator saw happen, which the log alone cannot show."""

from typing import Literal, NamedTuple


class Note(NamedTuple):
    """An effect, an acknowledgement or a fault that the simulator observed.

    `position` is the position of the log's last event at that time. A wrapper that sees a guarantee
    being broken writes a note of the kind "violation".
    """

    what: Literal[
        "model",
        "tool",
        "provider",
        "message",
        "child",
        "result",
        "fault",
        "acquire",
        "release",
        "hook",
        "question",
        "record",
        "violation",
    ]
    position: int
    agent: str = ""
    # The subject is a model call's step, a tool call's idempotency key, a recorded step's key, a
    # resource's token, an approval's id, or the id that was acknowledged.
    subject: str = ""
    detail: str = ""
