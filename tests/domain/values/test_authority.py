"""Tests, with generated policies, that a child's authority is never wider than its ancestors'."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retinue import NotAllowed, Policy
from retinue.adapters.workspace.call_subjects import subjects
from retinue.domain.presets import composition
from retinue.domain.presets.preset import Preset
from retinue.domain.values.authority import MODES, Authority
from retinue.domain.values.definitions import Definition, Restrictions, Roster
from retinue.domain.values.judging import judge
from retinue.domain.values.subjects import Folders
from retinue.handles.arguments import BUILT_IN_TOOLS

TOOLS = {name: BUILT_IN_TOOLS[name].spec for name in ("Read", "Write", "Bash")}
CALLS = [
    (TOOLS[name], subjects(TOOLS[name], {argument: text}, Folders("/nowhere")))
    for name, argument, texts in (
        ("Read", "file_path", ("src/a", ".env")),
        ("Write", "file_path", ("src/a", ".env")),
        (
            "Bash",
            "command",
            ("git log", "git push", "git log; rm a", "'", "ls", "cat .env", "grep -r a ."),
        ),
    )
    for text in texts
]
RULES = [*TOOLS, "Read(.env)", "Write(src/**)", "Bash(git *)", "Bash(git push)", "Bash(rm *)"]
FREEDOM = {"deny": 0, "ask": 1, "allow": 2}

rules = st.lists(st.sampled_from(RULES), max_size=3).map(tuple)
few = st.lists(st.sampled_from(RULES), max_size=1).map(tuple)
modes = st.sampled_from(MODES[::-1])
policies = st.recursive(
    st.none(),
    lambda below: st.builds(
        Policy,
        mode=modes,
        allow=rules,
        ask=few,
        deny=few,
        delegate=below,
        read_only_commands=st.booleans(),
    ),
    max_leaves=3,
).filter(bool)
limits = {
    "tools": st.none() | rules,
    "disallowed_tools": few,
    "permission_mode": st.none() | modes,
    "sandbox": st.booleans(),
}
definitions = st.none() | st.builds(
    Definition,
    **dict.fromkeys(("name", "description", "prompt"), st.just("role")),
    source=st.just("flag"),
    delegate=st.none() | st.builds(Restrictions, **limits),
    **limits,
)


def freedom(preset, authority):
    """For each call, how freely it can be made."""
    return [
        FREEDOM[judge(authority.layers, spec, acts_on).verdict] * (spec in preset.tools)
        for spec, acts_on in CALLS
    ]


def sandboxed(authority):
    return any(layer.sandbox for layer in authority.layers)


@pytest.mark.contract("AUTH-2", "AUTH-3")
@settings(max_examples=300)
@given(policies, definitions, st.lists(st.tuples(definitions, st.none() | rules), max_size=4))
def test_no_child_may_make_or_delegate_a_call_that_an_ancestor_could_not_delegate(
    policy, role, generations
):
    draft = Preset(tools=tuple(TOOLS.values()), policy=policy, definition=role)
    lineage = [composition.for_root(draft, Roster(definitions=()), {})]
    for definition, requested in generations:
        try:
            child = composition.for_child(lineage[-1], definition, requested, {})
        except NotAllowed:
            continue
        for ancestor in lineage:
            ceiling = freedom(ancestor, ancestor.authority.ceiling)
            for authority in (child.authority, child.authority.ceiling):
                assert all(map(int.__le__, freedom(child, authority), ceiling))
                assert sandboxed(authority) >= sandboxed(ancestor.authority.ceiling)
        lineage.append(child)


@pytest.mark.contract("AUTH-3")
@pytest.mark.parametrize(
    ("mode", "verdicts"),
    [
        ("plan", "allow deny deny"),
        ("dontAsk", "allow deny deny"),
        ("default", "allow ask ask"),
        ("acceptEdits", "allow allow ask"),
        ("bypassPermissions", "allow allow allow"),
    ],
)
def test_each_mode_allows_what_it_says_and_a_denial_binds_in_all(mode, verdicts):
    def judged(**rules):
        layers = Authority.of(Policy(mode=mode, **rules)).layers
        return [judge(layers, spec, ()).verdict for spec in TOOLS.values()]

    assert judged() == verdicts.split()
    assert judged(allow=list(TOOLS), deny=list(TOOLS)) == ["deny"] * 3
    assert judged(allow=list(TOOLS)) == (judged() if mode == "plan" else ["allow"] * 3)
