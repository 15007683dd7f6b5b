"""Finds a few simulated runs that together reach every transition that a run can reach.

`tests/scenarios/simulator/test_coverage.py` repeats those runs. After a change to the engine or its
tables, find them again with `make covering-runs`. That takes about five minutes on two cores. With
`ARGS="NAME ..."`, it only adds what those scenarios reach.
"""

import json
import multiprocessing
import sys
from pathlib import Path
from typing import NamedTuple

from retinue.scenarios.format import library
from retinue.scenarios.simulator import virtual
from retinue.testing.branch_simulation import BranchProgram, record_source
from retinue.testing.calling import silence_engine_log
from retinue.testing.scenario_program import scenario_program

FILE = Path(__file__).parents[1] / "scenarios/simulator/covering_runs.jsonl"
SHIPPED = {file.stem: str(file) for file in library()}
VARIED_TREES = 500


class CoveringRun(NamedTuple):
    """A run of a scenario. With `cut`, the run is of a branch of the tree that the plan made."""

    source: str
    plan: tuple = ()
    cut: int | None = None
    plan_of_branch: tuple = ()

    def trial(self):
        with (
            scenario_program(SHIPPED.get(self.source, self.source)) as program,
            silence_engine_log(),
        ):
            if self.cut is None:
                return virtual.run(program.subject(None), 0, self.plan)
            branch = BranchProgram(program, record_source(program, 0, self.plan), self.cut, None)
            return virtual.run(branch.subject(None), 0, self.plan_of_branch)


def stored_runs():
    lines = map(json.loads, FILE.read_text().splitlines())
    return [CoveringRun(name, tuple(plan), cut, tuple(later)) for name, plan, cut, later in lines]


def commit_ends(trial):
    return list({event.commit: event.position for event in trial.events}.values())


def candidates(source):
    """What each run of a scenario reaches. Of a random tree, only some runs are tried."""
    calm = CoveringRun(source).trial()
    stride = 1 if source in SHIPPED else 12
    stops = [each.item for each in calm.possible if each.what in ("kill", "shutdown")]
    runs = [CoveringRun(source, (item,)) for item in stops[stride - 1 :: stride + stride // 2]]
    if "tree.erased" not in calm.reached:
        runs += [CoveringRun(source, (), cut) for cut in commit_ends(calm)[stride // 4 :: stride]]
    if source == "nested":
        stopped = ("shutdown@8",)
        runs += [
            CoveringRun(source, stopped, cut)
            for cut in commit_ends(CoveringRun(source, stopped).trial())
        ]
        runs += [CoveringRun(source, (), 4, (f"shutdown@{place}",)) for place in range(8)]
        runs += [CoveringRun(source, (), 4, (point,)) for point in range(8)]
    trials = {CoveringRun(source): calm} | {run: run.trial() for run in runs}
    return {run: trial.reached for run, trial in trials.items() if not trial.problems}


def main(named):
    sources = named or [*SHIPPED, *(f"varied:{number}" for number in range(VARIED_TREES))]
    reach = {run: run.trial().reached for run in stored_runs()} if named else {}
    with multiprocessing.Pool() as pool:
        for found in pool.imap(candidates, sources):
            reach |= found
    left, chosen = set().union(*reach.values()), []
    while left:
        chosen.append(best := max(reach, key=lambda run: len(left & reach[run])))
        left -= reach[best]
    FILE.write_text("".join(f"{line}\n" for line in sorted(map(json.dumps, chosen))))


if __name__ == "__main__":
    main(sys.argv[1:])
