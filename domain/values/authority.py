"""What an agent may do, as layers that must all agree. A child only ever gains layers."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias, get_args

from pydantic import BeforeValidator

from .base import Value
from .permission_rules import UNKNOWN, WRITERS, Rule, RuleText, Subject, rules_for
from .tools import ToolSpec

_ModeName: TypeAlias = Literal["plan", "dontAsk", "default", "acceptEdits", "bypassPermissions"]
# From strict to loose.
MODES: tuple[_ModeName, ...] = get_args(_ModeName)
_SPELLINGS = {mode.lower(): mode for mode in MODES}


def _normalise_mode(mode: object) -> object:
    return _SPELLINGS.get(mode.strip().lower(), mode) if isinstance(mode, str) else mode


PermissionMode: TypeAlias = Annotated[_ModeName, BeforeValidator(_normalise_mode)]
Verdict: TypeAlias = Literal["allow", "ask", "deny"]


def stricter(*modes: PermissionMode) -> PermissionMode:
    return min(modes, key=MODES.index)


class Policy(Value):
    """What a root may do. `delegate` is its children's ceiling, which is otherwise the same."""

    mode: PermissionMode = "default"
    allow: tuple[RuleText, ...] = ()
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    sandbox: bool = False
    delegate: "Policy | None" = None


class Layer(Value):
    """One party's say. With `allow` None it grants nothing, and `mode` caps those that do.

    With `tools`, a call must also be covered by one of those rules.
    """

    source: str
    mode: PermissionMode = "bypassPermissions"
    allow: tuple[RuleText, ...] | None = None
    ask: tuple[RuleText, ...] = ()
    deny: tuple[RuleText, ...] = ()
    tools: tuple[RuleText, ...] | None = None
    sandbox: bool = False

    def restricts(self) -> bool:
        return self != Layer(source=self.source)


class Authority(Value):
    layers: tuple[Layer, ...] = (Layer(source="the policy", mode="default", allow=()),)
    delegate: "Authority | None" = None

    @classmethod
    def of(cls, policy: Policy, source: str = "the policy") -> Self:
        layer = Layer(source=source, **policy.model_dump(exclude={"delegate"}))
        below = cls.of(policy.delegate, f"{source}'s delegate") if policy.delegate else None
        return cls(layers=(layer,), delegate=below)

    @property
    def ceiling(self) -> "Authority":
        return self.delegate or self

    def inherited(self) -> "Authority":
        """A child's: its parent's ceiling, which also binds whatever the child delegates."""
        own = self.ceiling
        if own.delegate is None:
            return own
        below = Authority(layers=own.layers + own.delegate.layers, delegate=own.delegate.delegate)
        return Authority(layers=own.layers, delegate=below)

    def narrowed(self, use: Layer, delegate: Layer | None = None) -> "Authority":
        """`use` binds the agent, and its children too unless `delegate` is there for them."""
        own = _with(self.layers, use)
        if delegate is None and self.delegate is None:
            return Authority(layers=own)
        below = _with(self.ceiling.layers, delegate or use)
        return Authority(
            layers=own, delegate=Authority(layers=below, delegate=self.ceiling.delegate)
        )


def _with(layers: tuple[Layer, ...], layer: Layer) -> tuple[Layer, ...]:
    return (*layers, layer) if layer.restricts() and layer not in layers else layers


class Ruling(NamedTuple):
    """A verdict on a call. `rule` is a sentence that explains it.

    If an `ask` rule or a hook is why the call needs approval, `asker` is the layer that asks, and
    `asked_about` is that rule.
    """

    verdict: Verdict
    rule: str
    asker: Layer | None = None
    asked_about: Rule | None = None


def judge(
    layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject], doubt: str | None = None
) -> Ruling:
    """`doubt` is a hook's reason to ask about the call."""
    subjects = subjects or (UNKNOWN,)
    if rule := forbidding_rule(layers, tool, subjects):
        return Ruling("deny", rule)
    strictest = min(layers, key=lambda layer: MODES.index(layer.mode))
    mode = f"mode {strictest.mode} of {strictest.source}"
    if strictest.mode == "plan" and tool.effect != "read":
        return Ruling("deny", f"{mode} changes nothing")
    ruling = _asking(layers, tool, subjects) or _granted(layers, tool, subjects, mode)
    if doubt is not None and ruling.asker is None:
        ruling = Ruling("ask", doubt, Layer(source="a hook"))
    if ruling.verdict == "ask" and strictest.mode in ("plan", "dontAsk"):
        return Ruling("deny", f"it needs approval, and {mode} never asks")
    return ruling


def forbidding_rule(
    layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject]
) -> str | None:
    """The rule that forbids the call in every mode, if there is one."""
    for layer in layers:
        if rule := _touching(layer.deny, tool, subjects):
            sure = _touching(layer.deny, tool, [each for each in subjects if not each.partial])
            doubt = ", and it is not certain what this call would do: write it more plainly"
            covers = rule.pattern is None or any(rule.covers(tool.kind, each) for each in subjects)
            return f"{layer.source} denies {sure or rule}{'' if sure or covers else doubt}"
        if layer.tools is not None and not (tool.answers or _covering(layer.tools, tool, subjects)):
            only = ", ".join(map(str, _rules(layer.tools, tool)))
            return f"{layer.source} allows only {only}" if only else unlisted(layer, tool)
    return None


def unlisted(layer: Layer, tool: ToolSpec) -> str | None:
    """Says so if the layer's list of tools leaves this one out altogether."""
    left_out = layer.tools is not None and not tool.answers and not _rules(layer.tools, tool)
    return f"{layer.source} does not list {tool.name}" if left_out else None


def denied(layer: Layer, tool: ToolSpec) -> str | None:
    """Says so if the layer denies every call of the tool."""
    whole = [rule for rule in _rules(layer.deny, tool) if rule.pattern is None]
    return f"{layer.source} denies {whole[0]}" if whole else None


def hiding_rule(layers: Sequence[Layer], tool: ToolSpec) -> str | None:
    """The rule that leaves no call of the tool possible, so that the model is not shown it."""
    reasons = (unlisted(layer, tool) or denied(layer, tool) for layer in layers)
    return next(filter(None, reasons), None)


def depends_on_arguments(layers: Sequence[Layer], tool: ToolSpec) -> bool:
    """Whether any rule depends on the call's arguments."""
    return any(rule.pattern is not None for rule in _rules(list(_all_rules(layers)), tool))


def must_skip_file(layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject]) -> bool:
    """Whether a search must skip this file, since it could not be read without more ado."""
    patterns = [rule for layer in layers for rule in _rules(layer.ask, tool) if rule.pattern]
    asked = any(rule.touches(tool.kind, each) for rule in patterns for each in subjects)
    return asked or forbidding_rule(layers, tool, subjects) is not None


def _asking(layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject]) -> Ruling | None:
    for layer in layers:
        if rule := _touching(layer.ask, tool, subjects):
            return Ruling("ask", f"{layer.source} asks about {rule}", layer, rule)
    return None


def _granted(
    layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject], mode: str
) -> Ruling:
    """Every layer that grants must allow the call, by its mode or by its rules."""
    caps = [layer.mode for layer in layers if layer.allow is None]
    because = f"{mode} allows it"
    for layer in layers:
        if layer.allow is None or _is_free(stricter(layer.mode, *caps), tool):
            continue
        if not (rules := _covering(layer.allow, tool, subjects)):
            return Ruling("ask", f"no rule of {layer.source} allows it, under {mode}")
        because = f"{layer.source} allows {rules}"
    return Ruling("allow", because)


def _is_free(mode: PermissionMode, tool: ToolSpec) -> bool:
    edits = mode == "acceptEdits" and tool.builtin in WRITERS
    return not tool.needs_approval or edits or mode == "bypassPermissions"


def _all_rules(layers: Sequence[Layer]) -> Iterator[str]:
    for layer in layers:
        yield from (*(layer.allow or ()), *layer.ask, *layer.deny, *(layer.tools or ()))


def _rules(rules: Sequence[str], tool: ToolSpec) -> list[Rule]:
    """A built-in tool answers to its usual name as well as to the one that it was given."""
    return (
        list(dict.fromkeys(rules_for(rules, tool.name) + rules_for(rules, tool.kind)))
        if rules
        else []
    )


def _touching(rules: Sequence[str], tool: ToolSpec, subjects: Sequence[Subject]) -> Rule | None:
    for rule in _rules(rules, tool):
        if any(rule.touches(tool.kind, subject) for subject in subjects):
            return rule
    return None


def _covering(rules: Sequence[str], tool: ToolSpec, subjects: Sequence[Subject]) -> str | None:
    """The rules that between them cover every subject."""
    candidates, used = _rules(rules, tool), dict[str, None]()
    for subject in [subject for subject in subjects if not subject.alias] or [UNKNOWN]:
        rule = next((rule for rule in candidates if rule.covers(tool.kind, subject)), None)
        if rule is None:
            return None
        used[str(rule)] = None
    return ", ".join(used)
