"""Works out from a child's first events which delegation a program asked for."""

from collections.abc import Sequence
from typing import NamedTuple

from ...domain import events as e
from ...domain import ids
from ...domain.decisions import continuations, mail
from ...domain.decisions.context import QueryContext
from ...domain.decisions.delegation import Delegation
from ...domain.decisions.teams.membership import TeamMembership
from ...domain.presets.composition import REQUEST
from ...domain.presets.preset import Preset


class RecordedChild(NamedTuple):
    """A child as it was started. `events` are the first events of its stream."""

    id: str
    header: e.AgentSpawned
    descriptor: e.AgentDescribed
    message: e.MessageAccepted
    events: Sequence[e.DomainEvent]
    preset: Preset


def request_for(context: QueryContext, child: RecordedChild, inherited: Preset) -> Delegation:
    """The request that starts this child under a parent with the preset `inherited`.

    The request leaves out whatever the child would have inherited anyway.
    """
    child_id, header, descriptor, message, events, preset = child
    if message.resumes:  # The first attempt has the prompt that was repeated.
        original = ids.keyed_child_id(header.parent or "", header.key or "", 1)
        parts = continuations.first_message(context, original).parts
        message = message.model_copy(update={"parts": parts})
    added = preset.authority.layers[len(inherited.authority.ceiling.layers) :]
    of_type = preset.definition if descriptor.agent_type else None
    removed = dict.fromkeys(
        (*inherited.model_settings, *(of_type.model_settings if of_type else ()))
    )
    usual_model = (of_type and of_type.model) or inherited.model
    has_own_settings = of_type or preset.model_settings != inherited.model_settings
    is_ours = preset.outside is None
    membership = TeamMembership(plan_required=e.PlanRequired() in events)
    return Delegation(
        recorded_id=child_id if context.lineage(header.parent or "")[0].in_branch else None,
        route=header.route,
        prompt=prompt_of(message, header.key),
        label=descriptor.label,
        provider=descriptor.provider or "",
        model=None if preset.model == usual_model else preset.model,
        model_settings=removed | preset.model_settings if is_ours and has_own_settings else None,
        persona=preset.persona if is_ours else None,
        agent_type=descriptor.agent_type,
        isolation=descriptor.isolation,
        placement=descriptor.placement,
        tools=next((layer.tools for layer in added if layer.source == REQUEST), None),
        max_depth=preset.max_depth if is_ours else None,
        budget=next((each.budget for each in events if isinstance(each, e.BudgetSet)), None),
        membership=membership if e.TeammateJoined() in events else None,
        retry_failed="resume" if message.resumes else header.retry_of is not None,
    )


def prompt_of(message: e.MessageAccepted, key: str | None) -> mail.Prompt:
    return mail.Prompt(
        parts=message.parts,
        output_schema=message.output_schema,
        key=key,
        by=message.by,
        traceparent=message.traceparent,
        steer=message.steers,
    )
