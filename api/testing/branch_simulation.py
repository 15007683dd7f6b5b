"""Adapts a branch of a scenario's tree to the crash simulator."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import cache
from random import Random
from typing import cast

from ..adapters.store.leases import Leases
from ..adapters.store.sql import SqlStore, scratch_store
from ..branching.run import Change, RunningBranch, plan_for
from ..branching.source import SourceTree, source_in
from ..branching.terms import BranchChoices
from ..domain import events as e
from ..engine.ports import Ports
from ..engine.replay.replayer import replay
from ..projections.audit.branch_summary import Branched
from ..projections.directory.fold import Directory
from ..projections.tables import ProjectionStore
from ..scenarios.fake_host import FakeHost
from ..scenarios.player import Player
from ..scenarios.simulator import virtual
from ..scenarios.simulator.instrumentation import Parts
from ..scenarios.simulator.plans import OUTSIDE_FAULTS, Plan
from ..scenarios.simulator.trial import Trial
from .scenario_program import ScenarioProgram, assemble_from

OTHER_INSTRUCTIONS = "These instructions are new in the branch."


def record_source(program: ScenarioProgram, seed: int = 0, plan: Plan = ()) -> SourceTree:
    """Plays the scenario once, by default with no crash and no fault, and returns its tree."""
    found: list[SourceTree] = []

    def keep(root: str, tables: ProjectionStore, trial: Trial) -> Iterable[str]:
        found.append(source_in(cast(SqlStore, tables), root, None))
        return ()

    program.scenario = program.scenario.model_copy(update={"erase": False})
    trial = virtual.run(replace(program.subject(None), judge=keep), seed, plan)
    if trial.problems:
        raise AssertionError(f"{program.name} cannot be branched: {trial.problems[0]}")
    return found[0]


class BranchProgram:
    """A branch of a scenario's tree, which is made again after each crash and so goes on.

    The branch is cut at the position `at`. With `changed`, that agent gets other instructions.
    `outcome` is the outcome of the latest trial.
    """

    outcome: Branched

    def __init__(
        self, program: ScenarioProgram, source: SourceTree, at: int | None, changed: str | None
    ) -> None:
        self._program, self._is_changed = program, changed is not None
        self._change = Change(instructions=None if changed is None else OTHER_INSTRUCTIONS)
        source = source.changing(changed) if changed else source
        self._plan = plan_for(source, BranchChoices(at, effects="run"), self._change, {})

    @classmethod
    def for_seed(cls, program: ScenarioProgram, seed: int) -> "BranchProgram":
        """Seed 0 branches the whole tree unchanged. Other seeds choose a cut, or a change.

        No agent is changed in a scenario whose scripts wait for each other or for the operator.
        """
        source, random = record_source(program), Random(f"branch {seed}")
        if seed % 2 == 0 and seed and not program.scenario.has_waits():
            asked = (each for each in source.records if isinstance(each.event, e.ModelRequested))
            return cls(program, source, None, random.choice(list(asked)).stream)
        ends = [record.position for record in source.records if record.last]
        return cls(program, source, random.choice(ends) if seed else None, None)

    def subject(self, horizon: float | None) -> virtual.SimulatedProgram:
        return replace(self._program.subject(horizon), session=self._session, judge=self._judge)

    async def _session(self, parts: Parts) -> Branched:
        program = self._program
        async with assemble_from(parts, {}) as assembly:
            runtime = assembly.runtime
            player = Player(program.scenario, runtime, program.root_name, program.hanging)
            runtime.catalog.add(None, *await player.equip(program.workspace))
            run = RunningBranch(self._plan, assembly, {})
            await run.start(self._change, names_workspace=False)
            return await run.finish()

    def _judge(self, outcome: Branched, tables: ProjectionStore, trial: Trial) -> Iterator[str]:
        """Checks that the branch replays and, with no change, ends as its source did at no cost."""
        self.outcome, source = outcome, self._plan.source
        yield from filter(None, [outcome.lacks])
        with closing(scratch_store()) as scratch, scratch.writing():
            host = FakeHost("untouched")
            ports = Ports(scratch, Leases(scratch), Executor(), time.time, os.urandom, host)
            if divergence := replay(tables, ports).divergence:
                yield f"the replay diverges at position {divergence.position}: {divergence.reason}"
        if self._is_changed or trial.has_made(*OUTSIDE_FAULTS):
            return
        ended = {r.stream: r.event for r in source.records if isinstance(r.event, e.RunEnded)}
        for agent_id, end in ended.items():
            entry = Directory(tables).find(agent_id)
            if (status := entry and entry.status) != end.status:
                yield f"agent {agent_id} ended as {end.status} in the source, and here as {status}"
        if outcome.made.tool_calls or outcome.made.model_calls:
            yield f"a branch with no change made new calls: {outcome.made}"


def branch_subjects(program: ScenarioProgram) -> Callable[[int], virtual.SimulatedProgram]:
    """Returns the function that gives the branch of the scenario's tree which a seed chooses."""
    return cache(lambda seed: BranchProgram.for_seed(program, seed).subject(None))
