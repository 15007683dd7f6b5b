"""Renders inbox messages and summaries for a model.

Every message other than a prompt or a follow-up is put in a frame, which is a pair of tags that
names the sender. The message's text is escaped, so that it cannot close the frame.
"""

from html import escape
from typing import Any

from pydantic_core import to_json

from ...domain.events import REQUESTS, MessageAccepted, ToolFinished
from ...domain.values.messages import PromptPart, Text, text_of
from ...domain.values.wording import Wording


def render_message(message: MessageAccepted, wording: Wording) -> tuple[PromptPart, ...]:
    """Returns a prompt or a follow-up unchanged, and any other message inside a frame."""
    if message.kind in REQUESTS:
        return message.parts
    facts: dict[str, Any] = {"from": message.sender, "label": message.sender_label}
    if message.notice:
        facts |= message.notice.ending.model_dump()
        facts["worktrees"] = "; ".join(
            wording.kept_worktree.format(path=each.path, branch=each.branch)
            for each in message.notice.worktrees
        )
        facts["steered_with"] = " | ".join(message.notice.steered_with)
        if took := message.notice.took:
            about = "~" if took.usage.estimated_calls else ""
            facts["tokens"] = f"{about}{took.usage.total_tokens}"
            facts |= {"tool_calls": str(took.tool_calls), "seconds": str(took.seconds)}
    if message.envelope:
        facts |= message.envelope.model_dump()
    written = ((name, _attribute_text(fact)) for name, fact in facts.items())
    attributes = " ".join(f'{name}="{escape(fact)}"' for name, fact in written if fact)
    lead_in = wording.from_a_hook if message.kind == "hook" else wording.from_a_child
    framed = wording.frame.format(
        lead_in=wording.from_the_team[message.envelope.type] if message.envelope else lead_in,
        kind=message.kind,
        attributes=attributes,
        text=escape(text_of(message.parts), quote=False),
    )
    return (Text(text=framed),)


def render_result(result: ToolFinished, wording: Wording) -> str:
    """Returns a tool's result, after the arguments that it had if an approver changed those."""
    if result.arguments is None:
        return result.text
    arguments = to_json(result.arguments).decode()
    return wording.changed_arguments.format(arguments=arguments) + result.text


def as_summary(summary: str, wording: Wording) -> Text:
    """Renders the summary that replaces the older messages of a conversation."""
    return Text(text=wording.summary.format(text=escape(summary, quote=False)))


def _attribute_text(fact: object) -> str:
    if isinstance(fact, tuple):
        return ", ".join(map(str, fact))
    return str(fact).lower() if isinstance(fact, bool) else str(fact or "")
