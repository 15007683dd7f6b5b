"""Decides which engine may own an agent's run, from the agent's placement.

A `local` run belongs to a program's engine. A `remote` run is queued for any worker. A `process` or
`pane` run belongs to a program's engine, which starts a *station* for it: a child process with an
engine of its own. The program's engine lends the run to the station. At the end, it gets the run
back, releases the station and ends the run.
"""

from collections.abc import Sequence

from .. import ids
from ..aggregates.agent import Agent
from ..errors import MissingDependency
from ..events import RunDeclined, RunMoved
from ..presets.preset import Preset
from ..values.resources import STATIONS
from .context import DecisionContext, QueryContext

A_WORKER = "the role of a worker: start `retinue worker`"


def needs_own_worktree(context: QueryContext, agent: Agent) -> bool:
    """Whether the agent needs a worktree of its own.

    It does if it asked for isolation or has had a worktree before. It also does if it was working
    in an ancestor's worktree, and that worktree has been removed.
    """
    if agent.isolation or agent.ledger.host or agent.borrowed is None:
        return bool(agent.isolation or agent.ledger.host)
    lent = (each.worktree for each in context.lineage(agent.id)[1:])
    return not any(each and f"{agent.borrowed}/".startswith(f"{each.path}/") for each in lent)


def missing_to_run(context: QueryContext, agent: Agent, preset: Preset) -> Sequence[str]:
    """The things that this engine lacks to run the agent. An empty list means that it can."""
    preset = with_own_objects(context, agent.root, preset)
    lacking, ledger = _missing_for_placement(context, agent, preset), agent.ledger
    if (
        agent.borrowed
        and not needs_own_worktree(context, agent)
        and not context.environment.reaches(agent.borrowed)
    ):
        return [*lacking, f"its ancestor's worktree {agent.borrowed}"]
    if (
        ledger.checkout
        and ledger.host != context.environment.host
        and not context.environment.reaches(ledger.checkout.path)
    ):
        return [*lacking, f"the worktree {ledger.checkout.path} on {ledger.host}"]
    return lacking


def _missing_for_placement(context: QueryContext, agent: Agent, preset: Preset) -> Sequence[str]:
    """The things that this kind of engine lacks to take a run with the agent's placement.

    A worker also takes a root whose children are remote, so that the tree outlives its program.
    """
    if context.engine_kind == "program" and agent.placement == "local":
        return context.environment.missing(agent.root, preset)
    if context.engine_kind == "program":
        return (
            [A_WORKER]
            if agent.placement == "remote"
            else missing_to_place(context, agent.root, preset)
        )
    if context.engine_kind == "worker" and preset.placement == "remote":
        return context.environment.missing(agent.root, preset)
    return ["the role of a program: a worker or a station cannot take this run"]


def missing_to_place(context: QueryContext, root: str, preset: Preset) -> Sequence[str]:
    """The things that a new child with this preset would lack.

    What workers have is not known here.
    """
    if preset.branch:  # The record may answer all that the child asks.
        return ()
    preset = with_own_objects(context, root, preset)
    if preset.placement == "local":
        return context.environment.missing(root, preset)
    here = () if preset.placement == "remote" else context.environment.missing(root, preset)
    return [*here, *context.environment.missing_elsewhere(root, preset)]


def with_own_objects(context: QueryContext, root: str, preset: Preset) -> Preset:
    """The preset, marked so that no object of the engine's stands in for one of the root's own."""
    of_root, entry = preset, context.find(root)
    if entry and entry.preset != preset.id and not entry.damage:
        of_root = context.preset(root, entry.preset)
    return context.environment.with_own_objects(root, preset, of_root)


def check_possible(context: QueryContext, root: str, preset: Preset) -> None:
    """Refuses a placement in which no child at all could run, such as `pane` without tmux."""
    if lacking := context.environment.missing_elsewhere(root, Preset(placement=preset.placement)):
        raise MissingDependency(f"this engine lacks {'; '.join(lacking)}")


def is_at_its_station(context: QueryContext, agent: Agent) -> bool:
    station = agent.ledger.station
    return station is not None and ids.station_engine(station.id) == context.engine


def must_move_to_station(context: QueryContext, agent: Agent) -> bool:
    return agent.placement in STATIONS and not is_at_its_station(context, agent)


def move(context: DecisionContext, agent: Agent) -> None:
    """Lends the run to its station, or returns it from the station to the engine that lent it."""
    run, station = agent.live_run, agent.ledger.station
    assert station is not None
    context.emit(agent, RunMoved(run=run.id, engine=run.lender or ids.station_engine(station.id)))


def decline(context: DecisionContext, agent: Agent, reason: str) -> None:
    """Records why this engine cannot take the run, unless that reason is already recorded."""
    if reason not in agent.live_run.declined:
        context.emit(agent, RunDeclined(run=agent.live_run.id, reason=reason))
