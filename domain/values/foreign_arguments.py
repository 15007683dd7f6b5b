"""The arguments that models know from Claude Code's tool for delegation.

No tool's schema lists these arguments, but models send them out of habit. `subagent_type` is
another name for `agent_type`. The others have no effect, and the call's result says so. In each
function, `builtin` says which of Retinue's tools was called.
"""

from .base import JsonObject
from .permission_rules import DELEGATING_TOOLS
from .tools import TAKE_AN_AGENT_TYPE

_TYPE_ALIAS = "subagent_type"
_WITHOUT_EFFECT = {
    _TYPE_ALIAS: "this tool has no agent types",
    "model": "the agent's type decides its model, or else it uses yours",
    "name": "the description names the agent",
    "team_name": "a root leads at most one team, and adds to it with spawn_teammate",
    "mode": "an agent has your permissions, narrowed by its type",
    "max_turns": "the agent's type decides its limit",
    "cwd": "the agent works in your folder or in its worktree",
    "resume": "this is a new agent, and send_message continues an earlier one",
}


def agent_type_in(builtin: str | None, arguments: JsonObject) -> str | None:
    """The agent type that a call asks for, under either name."""
    name = translated(builtin, arguments).get("agent_type")
    return name if name and isinstance(name, str) else None


def translated(builtin: str | None, arguments: JsonObject) -> JsonObject:
    """The arguments as the tool's schema has them."""
    foreign = _foreign(builtin)
    own = {name: value for name, value in arguments.items() if name not in foreign}
    if builtin in TAKE_AN_AGENT_TYPE and arguments.get(_TYPE_ALIAS) and not own.get("agent_type"):
        own["agent_type"] = arguments[_TYPE_ALIAS]
    return own


def note_about(builtin: str | None, arguments: JsonObject) -> str | None:
    """Tells the model which of its arguments had no effect, if any."""
    reasons = _foreign(builtin)
    if builtin in TAKE_AN_AGENT_TYPE:
        is_used = arguments.get(_TYPE_ALIAS) == agent_type_in(builtin, arguments)
        reasons[_TYPE_ALIAS] = "" if is_used else "agent_type was used"
    ignored = (name for name, reason in reasons.items() if reason and arguments.get(name))
    return " ".join(f"{name} was ignored: {reasons[name]}." for name in ignored) or None


def _foreign(builtin: str | None) -> dict[str, str]:
    """The arguments that this tool accepts beyond its schema, each with why it has no effect."""
    if builtin not in (*DELEGATING_TOOLS, "subagent_outside"):
        return {}
    own = "name" if builtin == "spawn_teammate" else None
    return {name: reason for name, reason in _WITHOUT_EFFECT.items() if name != own}
