"""Rebuilds the request that a model was sent, and checks it against the recorded fingerprint."""

from copy import copy
from dataclasses import dataclass, field
from functools import partial

from ...domain.decisions.toolsets import toolset_for_request
from ...domain.errors import NotFound
from ...domain.events import ModelRequested, ModelResponded
from ...domain.values.base import JsonObject
from ...domain.values.messages import Message
from ...domain.versions.old_versions import rules_of
from ..conversation.fold import load_conversation
from ..conversation.summaries import asked
from ..directory.entries import Entry
from ..resume import read_records, stored_events
from ..tables import ProjectionStore
from ..views.branches import FromSource, TreeCuts, from_source


@dataclass(frozen=True, slots=True)
class SentRequest:
    """A model request, rebuilt from the log.

    `ok` is true if the rebuilt request matches the `fingerprint` that was recorded when the request
    was sent, which means that the two requests are identical byte for byte. `settings` are the
    model settings. `adjustments` says what was then left out or changed to suit the vendor, and is
    known only if the request was answered. In a branch, `from_source` marks a request that the
    source sent before the cut, or that the branch answered from the record and did not send.
    """

    ok: bool
    agent_id: str
    step: int
    attempt: int
    position: int
    fingerprint: str
    model: str | None
    instructions: str
    tools: tuple[JsonObject, ...]
    messages: tuple[Message, ...]
    settings: JsonObject = field(default_factory=dict)
    adjustments: tuple[str, ...] = ()
    from_source: FromSource | None = None


def sent_request(
    tables: ProjectionStore, entry: Entry, step: int | None, attempt: int | None
) -> SentRequest:
    """Rebuilds one of an agent's model requests. `step` and `attempt` default to the latest."""
    found, steps, adjustments, is_latest = None, list[int](), tuple[str, ...](), False
    cuts = TreeCuts(tables, entry.root)
    for record, agent in read_records(tables, entry):
        if type(event := record.event) is ModelRequested:
            steps.append(event.step)
            if is_latest := step in (None, event.step) and attempt in (None, event.attempt):
                preset = cuts.preset(agent.open_turn.preset, record.position)
                found, adjustments = (record, event, preset, copy(agent)), ()
        elif type(event) is ModelResponded and is_latest:
            adjustments = event.adjustments
    if found is None:
        had = f"its steps are {steps[0]} to {steps[-1]}" if steps else "it has made none"
        raise NotFound(f"agent {entry.id} made no such model request; {had}")
    record, event, preset, agent = found
    wording = rules_of(event.renderer).wording
    offered = toolset_for_request(agent, preset, event.cut, wording)
    history = partial(stored_events, tables)
    conversation = asked(
        load_conversation(history, wording, entry.id, record.version, agent.replaced_at), event.cut
    )
    shown = {"name", "description", "parameters"}
    return SentRequest(
        conversation.fingerprint(offered) == event.fingerprint,
        entry.id,
        event.step,
        event.attempt,
        record.position,
        event.fingerprint,
        offered.preset.model,
        offered.instructions,
        tuple(spec.model_dump(include=shown) for spec in offered.tools.values()),
        tuple(conversation.messages),
        preset.model_settings,
        adjustments,
        from_source(record, cuts.position),
    )
