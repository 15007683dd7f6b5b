"""Keeps what a root was given for itself from being replaced by the engine's settings.

The model, the tools, the policy and the placement can come from `open`, for every root, or from
`Engine.root`, for one root. Reopening a root applies the engine's settings again, with two
exceptions:

- A *lookup*, which is `root(name, create=False)`, keeps the root's own settings. The engine's
  `deny` and `ask` rules bind beside the root's own policy.
- A model or a tool of the root's own is never replaced by the engine's of the same name, because
  the two may differ in nothing but whose account they use.
"""

from typing import Any, get_args

from ..presets.preset import OwnSetting, Preset
from ..values.authority import Policy
from ..values.definitions import MEMORY_TOOLS
from ..values.model_terms import is_same_model
from ..values.tools import OF_THE_ROOT
from .root_settings import RootSettings
from .tool_calls.dispatch import BUILTINS

_SETTINGS: tuple[OwnSetting, ...] = get_args(OwnSetting)
# The tools that a root has without being given them.
_NOT_CHOSEN = (*BUILTINS, *MEMORY_TOOLS)


def keeping_own(given: RootSettings, stored: Preset | None, *, is_lookup: bool) -> RootSettings:
    """The settings to apply to a root, and the record of which of them are the root's own."""
    if stored is None:
        return _recording(given, set(given.own_settings or ()), given.policy)
    if stored.own_settings is None and not (is_lookup or given.own_settings or given.supplied):
        # A root of format 1 that is opened as before keeps its preset.
        return given.model_copy(update={"own_settings": None})
    passed = set(given.own_settings or ())
    earlier = stored.own_settings or unexplained_settings(stored, given)
    # What `for_root` once supplied and does not supply now is missing, and has no stand-in.
    unsupplied = set(stored.supplied) - set(given.supplied or ())
    kept = {*earlier, *unsupplied} if is_lookup else ()
    changes = _without_stand_ins(given, stored)
    changes |= {name: None for name in _SETTINGS if name in kept and name not in passed}
    if is_lookup:
        changes["supplied"] = tuple(sorted({*stored.supplied, *(given.supplied or ())}))
    elif given.supplied is None and not given.for_root_failed:
        changes["supplied"] = ()
    settings = given.model_copy(update=changes)
    own = passed | {name for name in earlier if getattr(settings, name) is None}
    if "model" in earlier and changes.get("own_model"):
        own.add("model")
    settings = _recording(settings, own, settings.policy or stored.own_policy or stored.policy)
    if is_lookup and settings.own_policy:
        of_the_engine = given.of_the_engine and given.of_the_engine.policy
        policy = _with_rules_of(settings.own_policy, of_the_engine or Policy())
        return settings.model_copy(update={"policy": policy})
    return settings


def _recording(settings: RootSettings, own: set[OwnSetting], policy: Policy | None) -> RootSettings:
    """The settings with the fields that say which are the root's own. `policy` may be one."""
    changes = {
        "own_settings": tuple(sorted(own)),
        "own_policy": policy if "policy" in own else None,
        "own_model": settings.model and (settings.own_model or ""),
        "supplied": settings.supplied and tuple(s for s in settings.supplied if s not in own),
    }
    return settings.model_copy(update=changes)


def unexplained_settings(stored: Preset, given: RootSettings) -> list[OwnSetting]:
    """The settings in which a root of format 1 differs from the engine's settings.

    Format 1 did not record who gave a setting, so each of these may be the root's own.
    """
    if stored.own_settings is not None:
        return []
    tools = {spec.name for spec in stored.tools if spec.builtin not in _NOT_CHOSEN and not spec.mcp}
    differs: dict[OwnSetting, bool] = {
        "model": given.model not in (None, stored.model, stored.overruled),
        "tools": given.tools is not None and tools != {spec.name for spec in given.tools},
        "policy": stored.policy != Policy() and given.policy != stored.policy,
        "placement": given.placement not in (None, stored.placement),
    }
    return [name for name in _SETTINGS if differs[name] and name not in (given.own_settings or ())]


def _without_stand_ins(given: RootSettings, stored: Preset) -> dict[str, Any]:
    """The changes that put the root's own model and tools back in the place of the engine's."""
    chosen = {*(given.own_settings or ()), *(given.supplied or ())}
    changes: dict[str, Any] = {}
    if "model" not in chosen and given.model and is_same_model(given.model, stored.own_model):
        changes |= {"model": stored.own_model, "own_model": stored.own_model}
    if "tools" not in chosen and given.tools:
        own = {name: t for t in stored.tools if t.owner == OF_THE_ROOT for name in t.names}
        tools = (next((own[n] for n in spec.names if n in own), spec) for spec in given.tools)
        changes["tools"] = tuple({spec.name: spec for spec in tools}.values())
    return changes


def _with_rules_of(policy: Policy, other: Policy) -> Policy:
    """The policy with the `deny` and `ask` rules of another, for the root and its descendants."""
    below = None
    if policy.delegate or other.delegate:
        below = _with_rules_of(policy.delegate or policy, other.delegate or other)
    rules = {
        kind: tuple(dict.fromkeys(getattr(policy, kind) + getattr(other, kind)))
        for kind in ("deny", "ask")
    }
    return policy.model_copy(update=rules | {"delegate": below})
