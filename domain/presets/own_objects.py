"""Marks the model and the tools of a preset for which only its root's own objects will do.

A preset inherits these marks from its parent's. But a root can get objects of its own after a child
has started, and a child can be given the root's model again by its name. So the marks are also
worked out from the root as it is now, whenever an engine is about to run an agent.
"""

from ..values.model_terms import is_same_model
from ..values.tools import OF_THE_ROOT
from .preset import OwnObjects, Preset


def marked(preset: Preset, own: OwnObjects) -> Preset:
    """The preset with marks for these objects. If it has them all, this is the same preset."""
    if preset.outside or not any(own):
        return preset
    unmarked = (spec for spec in preset.program_tools if spec.owner != OF_THE_ROOT)
    names = {spec.name for spec in unmarked if not own.tools.isdisjoint(spec.names)}
    tools = (
        spec.model_copy(update={"owner": OF_THE_ROOT}) if spec.name in names else spec
        for spec in preset.tools
    )
    model = own.model if _means(preset.model or "", own.model) else None
    return preset.with_changes(
        tools=tuple(tools) if names else None,
        model=model,
        own_model=model,
        supplied=tuple(sorted({*preset.supplied, *own.supplied})),
    )


def has_the_engines_model(preset: Preset, *engines_models: str | None) -> bool:
    """Whether the preset has one of these models because nobody chose a model for its agent."""
    is_chosen = (
        preset.own_model
        or preset.overruled
        or "model" in (preset.own_settings or ())
        or (preset.definition and preset.definition.model)
    )
    return not is_chosen and preset.model in engines_models


def _means(name: str, own_model: str) -> bool:
    """Whether a model's name stands for the root's own model. Another object never does."""
    is_alike = not name.startswith("object:") and is_same_model(name, own_model)
    return bool(own_model) and (name == own_model or is_alike)
