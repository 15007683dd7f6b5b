"""Decides whether an agent may make a tool call, by applying each of its permission layers."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from . import patterns
from .authority import MODES, Layer, PermissionMode, Verdict, stricter
from .permission_rules import WRITERS, Rule, first_touching, parse_rule
from .subjects import UNKNOWN, Subject, SubjectKind, of_kind
from .tools import ToolSpec

# The tools whose rules apply to the paths that a command reads and writes.
READ = ToolSpec(name="Read", description="", parameters={}, effect="read", builtin="Read")
_EDIT = ToolSpec(name="Edit", description="", parameters={}, effect="write", builtin="Edit")
# In a ruling, these words begin advice with which the model may get by without an approval.
HINT = ". Note that "
_ONLY_READS = "it only reads"


class Ruling(NamedTuple):
    """A verdict on a call. `rule` is a sentence that explains it.

    If an `ask` rule or a hook is why the call needs approval, `asker` is the layer that asks, and
    `asked_about` is that rule. `read_only` is true if the call is allowed only because some of its
    commands do nothing but read.
    """

    verdict: Verdict
    rule: str
    asker: Layer | None = None
    asked_about: Rule | None = None
    read_only: bool = False


def judge(
    layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject], doubt: str | None = None
) -> Ruling:
    """Decides whether a call is allowed, denied or needs approval.

    A denial by any layer comes first, then the limits of `plan` mode, then `ask` rules, and last
    the `allow` rules. `doubt` is a hook's reason for asking about the call.
    """
    subjects = subjects if of_kind(subjects, "own") else (UNKNOWN,)
    if rule := forbidding_rule(layers, tool, subjects):
        return Ruling("deny", rule)
    strictest = min(layers, key=lambda layer: MODES.index(layer.mode))
    mode = f"mode {strictest.mode} of {strictest.source}"
    harmless = _read_only_commands(layers, subjects)
    if strictest.mode != "plan" or tool.effect == "read":
        granted = _granted(layers, tool, subjects, harmless, mode)
    elif harmless.issuperset(_certain(subjects)) and all(
        layer.read_only_commands for layer in layers if layer.allow is not None
    ):
        granted = Ruling("allow", _ONLY_READS, read_only=True)
    else:
        return Ruling("deny", f"{mode} changes nothing")
    ruling = _asking(layers, tool, subjects) or granted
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
        if rule := first_rule_about(layer.deny, tool, subjects):
            sure = first_rule_about(
                layer.deny, tool, [each for each in subjects if not each.partial]
            )
            doubt = ", and it is not certain what this call would do: write it more plainly"
            own = of_kind(subjects, "own")
            covers = rule.pattern is None or any(rule.covers(tool.kind, each) for each in own)
            return f"{layer.source} denies {sure or rule}{'' if sure or covers else doubt}"
        writes = layer.from_claude_code and tool.builtin in WRITERS
        if writes and (rule := first_rule_about(layer.deny, READ, subjects)):
            return f"{layer.source} denies {rule}, which also keeps the file from being changed"
        if rule := _touching_files(layer.deny, layer, layers, subjects):
            return f"{layer.source} denies {rule}, and the command names such a file"
        if layer.tools is not None and not (tool.answers or _covering(layer.tools, tool, subjects)):
            only = ", ".join(map(str, _rules(layer.tools, tool)))
            return f"{layer.source} allows only {only}" if only else unlisted(layer, tool)
    return None


def unlisted(layer: Layer, tool: ToolSpec) -> str | None:
    """An explanation if the layer's list of tools leaves this tool out altogether, or else None."""
    left_out = layer.tools is not None and not tool.answers and not _rules(layer.tools, tool)
    return f"{layer.source} does not list {tool.name}" if left_out else None


def denied(layer: Layer, tool: ToolSpec) -> str | None:
    """An explanation if the layer denies every call of the tool, or else None."""
    whole = [rule for rule in _rules(layer.deny, tool) if rule.pattern is None]
    return f"{layer.source} denies {whole[0]}" if whole else None


def hiding_rule(layers: Sequence[Layer], tool: ToolSpec) -> str | None:
    """The rule that forbids every call of the tool, if there is one.

    The model is not shown such a tool.
    """
    reasons = (unlisted(layer, tool) or denied(layer, tool) for layer in layers)
    return next(filter(None, reasons), None)


def depends_on_arguments(layers: Sequence[Layer], tool: ToolSpec) -> bool:
    """Whether any rule depends on the call's arguments."""
    if tool.builtin in WRITERS and any(layer.from_claude_code for layer in layers):
        return True
    return depends_on_files(layers, tool) or bool(_with_pattern(list(_all_rules(layers)), tool))


def depends_on_files(layers: Sequence[Layer], tool: ToolSpec) -> bool:
    """Whether the tool runs commands, and any rule depends on the files that a command names."""
    return tool.builtin == "Bash" and any(
        layer.read_only_commands or layer.from_claude_code for layer in layers
    )


def depends_on_line(layers: Sequence[Layer], tool: ToolSpec) -> bool:
    """Whether any rule depends on the whole of a command line."""
    return any(rule.needs_line for rule in _rules(list(_all_rules(layers)), tool))


def must_skip_file(layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject]) -> bool:
    """Whether a search must skip a file, because reading the file is denied or needs approval."""
    on_paths = [rule for layer in layers for rule in _with_pattern(layer.ask, tool)]
    asked = first_touching(on_paths, tool.kind, subjects) is not None
    return asked or forbidding_rule(layers, tool, subjects) is not None


def _asking(layers: Sequence[Layer], tool: ToolSpec, subjects: Sequence[Subject]) -> Ruling | None:
    for layer in layers:
        rule = first_rule_about(layer.ask, tool, subjects)
        if rule := rule or _touching_files(layer.ask, layer, layers, subjects):
            return Ruling("ask", f"{layer.source} asks about {rule}", layer, rule)
        if layer.from_claude_code and (removed := of_kind(subjects, "removal")):
            return Ruling("ask", f"the command would remove {removed[0].text}", layer)
    return None


def _granted(
    layers: Sequence[Layer],
    tool: ToolSpec,
    subjects: Sequence[Subject],
    harmless: set[Subject],
    mode: str,
) -> Ruling:
    """Allows the call if every layer that has `allow` rules allows it, by its mode or by a rule.

    The `harmless` commands need no rule in a layer that has `read_only_commands`.
    """
    caps = [layer.mode for layer in layers if layer.allow is None]
    because, read_only = f"{mode} allows it", False
    for layer in layers:
        if layer.allow is None or _is_free(stricter(layer.mode, *caps), tool):
            continue
        allow = (*layer.allow, *_simple_rules(layer, tool, subjects))
        rules = _covering(allow, tool, subjects)
        if rules is None and layer.read_only_commands:
            rules = _covering(allow, tool, _unwrapped(subjects, allow, tool), harmless)
            read_only = read_only or bool(harmless)
        if rules is None:
            hint = _hint(layer, tool, subjects, harmless)
            return Ruling("ask", f"no rule of {layer.source} allows it, under {mode}{hint}")
        because = f"{layer.source} allows {rules}" if rules else _ONLY_READS
    return Ruling("allow", because, read_only=read_only)


def _simple_rules(layer: Layer, tool: ToolSpec, subjects: Sequence[Subject]) -> Sequence[str]:
    """The `allow` rules from Claude Code's settings that may cover this call."""
    if not of_kind(subjects, "complexity"):
        return layer.allow_simple
    return [str(rule) for rule in _rules(layer.allow_simple, tool) if rule.pattern is None]


def _unwrapped(subjects: Sequence[Subject], allow: Sequence[str], tool: ToolSpec) -> list[Subject]:
    """The subjects, with `pytest` in place of `timeout 60 pytest` unless a rule covers that."""
    rules = _rules(allow, tool)
    return [
        Subject(text=each.wrapped, partial=each.partial)
        if each.wrapped and not any(rule.covers(tool.kind, each) for rule in rules)
        else each
        for each in subjects
    ]


def _hint(layer: Layer, tool: ToolSpec, subjects: Sequence[Subject], harmless: set[Subject]) -> str:
    """Explains why a command that looks allowed needs approval, or returns an empty string."""
    if layer.read_only_commands and any(s.reads and s not in harmless for s in subjects):
        return f"{HINT}the command could read what a rule or a hook on Read restricts"
    parts = of_kind(subjects, "complexity")
    if parts and _covering(layer.allow_simple, tool, subjects, harmless):
        return f"{HINT}Claude Code's allow rules do not cover a command line with {parts[0].text}"
    return ""


def _read_only_commands(layers: Sequence[Layer], subjects: Sequence[Subject]) -> set[Subject]:
    """The commands among the subjects that only read, and read only what `Read` may."""
    if not (readers := [each for each in subjects if each.reads]):
        return set()
    may, paths = {"nothing"}, _paths(subjects, "read")
    if not forbidding_rule(layers, READ, paths):
        may.add("names")
        if not any(first_rule_about(layer.ask, READ, paths) for layer in layers):
            may.add("files")
    if judge(layers, READ, ()).verdict == "allow":
        may.add("everything")
    return {each for each in readers if each.reads in may}


def _touching_files(
    rules: Sequence[str], layer: Layer, layers: Sequence[Layer], subjects: Sequence[Subject]
) -> Rule | None:
    """The first of a layer's rules on paths that may apply to a file that a command names.

    The rules of Claude Code's settings apply to commands, as they do there. The other layers' rules
    apply only to what a command reads, and only once `read_only_commands` is on.
    """
    applied: list[tuple[SubjectKind, ToolSpec]] = []
    if layer.from_claude_code:
        applied = [("read", READ), ("write", _EDIT)]
    elif any(each.read_only_commands for each in layers):
        applied = [("read", READ)]
    for kind, tool in applied:
        on_paths = _with_pattern(rules, tool)
        if on_paths and (rule := first_touching(on_paths, tool.kind, _paths(subjects, kind))):
            return rule
    return None


def _paths(subjects: Sequence[Subject], kind: SubjectKind) -> list[Subject]:
    """The paths that a command reads or writes, as a file tool's own subjects."""
    return [
        Subject(text=each.text, partial=each.partial, alias=each.alias)
        for each in of_kind(subjects, kind)
    ]


def _is_free(mode: PermissionMode, tool: ToolSpec) -> bool:
    """Whether the mode lets the tool run with no `allow` rule."""
    edits = mode == "acceptEdits" and tool.builtin in WRITERS
    return not tool.needs_approval or edits or mode == "bypassPermissions"


def _all_rules(layers: Sequence[Layer]) -> Iterator[str]:
    for layer in layers:
        yield from (*(layer.allow or ()), *layer.allow_simple)
        yield from (*layer.ask, *layer.deny, *(layer.tools or ()))


def _rules(rules: Sequence[str], tool: ToolSpec) -> list[Rule]:
    """The rules that name the tool, by any of its names."""
    return [rule for rule in map(parse_rule, rules) if any(map(rule.names, tool.names))]


def _with_pattern(rules: Sequence[str], tool: ToolSpec) -> list[Rule]:
    """The rules that name the tool, and apply to only some of its calls."""
    return [rule for rule in _rules(rules, tool) if rule.pattern]


def first_rule_about(
    rules: Sequence[str], tool: ToolSpec, subjects: Sequence[Subject]
) -> Rule | None:
    """The first rule that may apply to any subject. This cautious test is for `deny` and `ask`."""
    return first_touching(_rules(rules, tool), tool.kind, subjects)


def _certain(subjects: Sequence[Subject]) -> list[Subject]:
    """The subjects that `allow` rules must cover."""
    return [subject for subject in of_kind(subjects, "own") if not subject.alias] or [UNKNOWN]


def _covering(
    rules: Sequence[str],
    tool: ToolSpec,
    subjects: Sequence[Subject],
    exempt: Container[Subject] = (),
) -> str | None:
    """The rules that between them surely cover every subject. This strict test is for `allow`.

    The result is None if they do not, and is empty if every subject is `exempt`.
    """
    candidates, used = _rules(rules, tool), dict[str, None]()
    for line in (each for each in of_kind(subjects, "line") if not each.alias):
        for whole in candidates:
            if patterns.has_syntax(pattern := whole.pattern or "") and patterns.line_matches(
                pattern, line.text
            ):
                return str(whole)
    for subject in _certain(subjects):
        if rule := next((rule for rule in candidates if rule.covers(tool.kind, subject)), None):
            used[str(rule)] = None
        elif subject not in exempt:
            return None
    return ", ".join(used)
