"""Where an agent's loop runs, and so which engine may have its run.

A `remote` run is queued for any worker. A `process` or `pane` run belongs to a program's engine,
which starts a station for it, lends it the run, and gets it back to release the station and end it.
"""

from collections.abc import Sequence

from .. import ids
from ..aggregates.agent import Agent
from ..errors import MissingDependency
from ..events import RunDeclined, RunMoved
from ..presets.preset import Preset
from ..values.resources import STATIONS
from .context import Tree

A_WORKER = "the post of a worker: start `retinue worker`"


def isolated(tree: Tree, agent: Agent) -> bool:
    """Whether it needs a worktree of its own, as it also does once a borrowed one is removed."""
    if agent.isolation or agent.ledger.host or agent.borrowed is None:
        return bool(agent.isolation or agent.ledger.host)
    lent = (each.worktree for each in tree.lineage(agent.id)[1:])
    return not any(each and f"{agent.borrowed}/".startswith(f"{each.path}/") for each in lent)


def missing(tree: Tree, agent: Agent, preset: Preset) -> Sequence[str]:
    """What this engine lacks to run the agent."""
    lacking, ledger = _out_of_place(tree, agent, preset), agent.ledger
    if agent.borrowed and not isolated(tree, agent) and not tree.reaches(agent.borrowed):
        return [*lacking, f"its ancestor's worktree {agent.borrowed}"]
    if ledger.checkout and ledger.host != tree.host and not tree.reaches(ledger.checkout.path):
        return [*lacking, f"the worktree {ledger.checkout.path} on {ledger.host}"]
    return lacking


def _out_of_place(tree: Tree, agent: Agent, preset: Preset) -> Sequence[str]:
    """What keeps this engine from taking a run of the agent.

    A worker also takes a root whose children are remote, so that its tree outlives its program.
    """
    if tree.role == "program" and agent.placement == "local":
        return tree.missing(agent.root, preset)
    if tree.role == "program":
        return [A_WORKER] if agent.placement == "remote" else unplaceable(tree, agent.root, preset)
    if tree.role == "worker" and preset.placement == "remote":
        return tree.missing(agent.root, preset)
    return ["the post of a program"]


def unplaceable(tree: Tree, root: str, preset: Preset) -> Sequence[str]:
    """Why a child with this preset could not run. What the workers have is not known here."""
    if preset.placement == "local":
        return tree.missing(root, preset)
    here = () if preset.placement == "remote" else tree.missing(root, preset)
    return [*here, *tree.missing_elsewhere(root, preset)]


def check_possible(tree: Tree, root: str, preset: Preset) -> None:
    """Whether any child at all could be placed as the preset says."""
    if lacking := tree.missing_elsewhere(root, Preset(placement=preset.placement)):
        raise MissingDependency(f"this engine lacks {'; '.join(lacking)}")


def is_at_its_station(tree: Tree, agent: Agent) -> bool:
    station = agent.ledger.station
    return station is not None and ids.station_engine(station.id) == tree.engine


def is_out_of_place(tree: Tree, agent: Agent) -> bool:
    return agent.placement in STATIONS and not is_at_its_station(tree, agent)


def move(tree: Tree, agent: Agent) -> None:
    """To its station, or from there back to the engine that started that."""
    run, station = agent.live_run, agent.ledger.station
    assert station is not None
    tree.emit(agent, RunMoved(run=run.id, engine=run.lender or ids.station_engine(station.id)))


def decline(tree: Tree, agent: Agent, reason: str) -> None:
    if reason not in agent.live_run.declined:
        tree.emit(agent, RunDeclined(run=agent.live_run.id, reason=reason))
