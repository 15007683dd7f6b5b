"""The `audit` commands, which check the log and show what agents saw and did."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from ..adapters.config.loader import load_config
from ..adapters.config.merge_policies import over
from ..domain.events import ApprovalAnswered
from ..domain.presets.providers import OWN_PROVIDERS
from ..domain.values.authority import Layer, Policy
from ..engine.replay.replayer import Replay
from . import display, transcript_text
from .changes import changes
from .display import SHORT_ID, printable
from .evidence import checkpoint, keygen
from .policies import Allow, ConfigFile, Deny, ModeOption, policy_from
from .readers import At, console, reading
from .shared import FAILED, AgentName, AsJson, StoreOption, print_json
from .verify import verify
from .wait_lines import describe_changed_arguments, describe_wait

audit = typer.Typer(
    help="Check the log, and show what agents saw and did.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_REQUEST_FROM_SOURCE = {
    "copied": "This request is from before the cut, so it belongs to the source of this branch.",
    "reused": "This request was not sent, because the branch reused the source's answer.",
}
_STARTERS = {"model": "the model", "tool": "a tool", "program": "the program"}
_CALL_FROM_SOURCE = {
    "copied": "  copied: this call is from before the cut, so it was decided in the source",
    "reused": "  reused: the branch took the result that this call had in the source",
}


for command in (verify, checkpoint, keygen, changes):
    audit.command()(command)


@audit.command()
def request(
    agent: AgentName,
    step: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Show the request of this step. Steps count from 0.  [default: the last]",
        ),
    ] = None,
    attempt: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Show this attempt of the step. Attempts count from 1.  [default: the last]",
        ),
    ] = None,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show exactly what an agent's model was sent.

    The request is rebuilt from the log, and compared with its fingerprint, a hash that was recorded
    when the request was made. The exit status is 1 if they do not match.
    """
    with reading(store, at) as reader:
        sent = reader.request(agent, step, attempt)
    if as_json:
        print_json(sent)
    else:
        verdict = "matches" if sent.ok else "DOES NOT MATCH"
        print(
            f"Step {sent.step}, attempt {sent.attempt}, position {sent.position}:"
            f" {verdict} its fingerprint."
        )
        if sent.from_source:
            print(_REQUEST_FROM_SOURCE[sent.from_source])
        print(
            printable(
                f"Model: {sent.model}\nTools: {', '.join(tool['name'] for tool in sent.tools)}"
            )
        )
        if sent.settings:
            print(printable(f"Settings: {json.dumps(sent.settings, ensure_ascii=False)}"))
        for adjustment in sent.adjustments:
            print(printable(f"Adjusted for the vendor: {adjustment}"))
        print(printable(f"Instructions: {sent.instructions or '(none)'}"))
        console().print(*transcript_text.messages(sent.messages), sep="\n", soft_wrap=True)
    _exit_unless(sent.ok)


@audit.command()
def replay(
    agent: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="Replay only the tree that this agent belongs to."),
    ] = None,
    config: ConfigFile = None,
    allow: Allow = None,
    deny: Deny = None,
    permission_mode: ModeOption = None,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check that the engine would make the same decisions again.

    This runs the log through the installed engine, and shows the first event that comes out
    differently. It calls no model and no tool.

    To try another policy, pass --config, --allow, --deny or --permission-mode. The rules are added
    to the recorded policy, and the rest of it stays as it was. The command then also lists the
    recorded calls that the policy would refuse or ask about.

    The exit status is 1 if an event differs, or if the policy would refuse a call.
    """
    configured = load_config(None, config, user=False).config.policy or Policy() if config else None
    policy = over(configured, policy_from(allow, deny, permission_mode))
    with reading(store, at) as reader:
        found = reader.replay(agent, policy=policy)
    (print_json if as_json else print)(found if as_json else describe_replay(found))
    for each in () if as_json else (*found.refused, *found.asked):
        verb = "refuse" if each.verdict == "deny" else "ask about"
        call = f"call {each.call} of {each.label} ({each.agent_id[:SHORT_ID]})"
        call += transcript_text.in_source(each.from_source)
        print(
            printable(
                f"Would {verb} {call}, {each.tool} {json.dumps(each.arguments)[:200]}: {each.rule}"
            )
        )
    _exit_unless(found.ok and not found.refused)


@audit.command()
def explain(
    agent: AgentName,
    call: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Also explain why this tool call was allowed or refused, and what it waited"
            " for. The agent's calls count from 0.",
        ),
    ] = None,
    at: At = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show an agent's ancestors, and why it has or lacks each tool."""
    with reading(store, at) as reader:
        found = reader.explain(agent, call)
    if as_json:
        return print_json(found)
    lines = [
        f"{'  ' * depth}{each.label} ({each.agent_id[:SHORT_ID]}): {each.route},"
        f" started by {_STARTERS[each.started_by]} at position {each.position}"
        for depth, each in enumerate(found.lineage)
    ]
    lines += ["", transcript_text.branch_origin(found.branch)] if found.branch else []
    provider = found.lineage[-1].provider
    runner = (
        f"model {found.model or 'none'}"
        if provider in (None, *OWN_PROVIDERS)
        else f"provider {provider}"
    )
    lines += [
        "",
        f"Preset {found.preset}: {runner}, mode {found.mode}, max_depth {found.max_depth}",
    ]
    if origin := found.definition:
        lines += [f"Definition {origin.name}: {origin.source}, {origin.path or 'no file'}"]
    lines += [f"  {_describe_layer(layer)}" for layer in found.layers]
    lines += [f"  {rule}" for rule in found.branch_rules] + [""]
    lines += [
        f"  {'kept   ' if each.kept else 'removed'}  {each.name}: {each.rule}"
        + (
            ", but its children may have it"
            if each.delegable and not each.kept and each.stage != "backend"
            else ""
        )
        for each in found.capabilities
    ]
    if made := found.call:
        lines += [
            "",
            f"Call {made.number}, in step {made.step}: {made.name} {json.dumps(made.arguments)}",
        ]
        changed = map(describe_changed_arguments, made.changed_arguments)
        during = (*changed, *map(describe_wait, made.waits))
        lines += [
            f"  {'allowed' if made.allowed else 'not run'}: {made.rule}",
            *(_describe_answer(made.approval) if made.approval else ()),
            *([_CALL_FROM_SOURCE[made.from_source]] if made.from_source else ()),
            *(f"  {line}" for described in during for line in described),
            f"  outcome: {made.outcome or 'none yet'}",
        ]
    return print(printable("\n".join(lines)))


@audit.command()
def cite(
    agent: AgentName, at: At = None, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """List the evidence behind an agent's answer.

    This lists what each of the agent's descendants returned. A result is evidence if the
    descendant's parent received it. A result is stale if a later run or a retry of the same child
    has ended.
    """
    with reading(store, at) as reader:
        citations = reader.cite(agent)
    if as_json:
        return print_json(citations)
    table = Table(
        "agent", "id", "outcome", "position", "hash", "tokens", "evidence", box=None, pad_edge=False
    )
    for each in citations:
        evidence = ("yes" if each.evidence else f"no: {each.note}") + (
            ", stale" if each.stale else ""
        )
        evidence += f", {each.from_source}" if each.from_source else ""
        tokens = f"{each.usage.total_tokens:,}" if each.usage else ""
        cells = (
            each.label,
            each.agent_id[:SHORT_ID],
            each.status or each.kind,
            each.position,
            (each.hash or "")[:12],
            tokens,
            evidence,
        )
        table.add_row(*(Text(printable(str(cell or ""))) for cell in cells))
    return console().print(
        table
        if citations
        else "There is nothing to cite, because the agent has no results from children."
    )


def describe_replay(found: Replay) -> str:
    if (at := found.divergence) is None:
        reworded = (
            f" This version of Retinue words {found.reworded:,} of them differently."
            if found.reworded
            else ""
        )
        return f"{found.events:,} events replayed with no divergence.{reworded}"
    lines = [
        f"Diverged at position {at.position}, {at.type} ({at.stream} v{at.version}): {at.reason}."
    ]
    if found.altered and found.altered != at:
        lines += [
            f"Before that, {found.altered.type} at position {found.altered.position} was altered."
        ]
    lines += ["With --json, the output has the whole event."] if at.recorded else []
    return printable("\n".join(lines))


def _describe_answer(answer: ApprovalAnswered) -> Iterator[str]:
    """Yields what the rule of an approved or denied call does not say about the answer."""
    if answer.account:
        account = display.one_line(str(answer.account))
        yield f"  account of the command that recorded the answer: {account}"
    if answer.reason and answer.approved:
        yield f"  reason: {answer.reason!r}"


def _describe_layer(layer: Layer) -> str:
    """Describes a layer of permission rules in one line, leaving out its default settings."""
    settings = layer.model_dump(exclude={"source"}, exclude_defaults=True)
    shown = {name: ", ".join(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    return f"{layer.source}: " + "; ".join(f"{name} {v or 'none'}" for name, v in shown.items())


def _exit_unless(ok: bool) -> None:
    if not ok:
        raise typer.Exit(FAILED)
