"""The long run of the simulator: `make simulate-long`.

Each seed chooses a tree, and runs it several times with crashes and faults at random places. Most
of those runs are crashed again and again, so the recovery of a recovery is tested too. The totals
and the next seed are saved as the run goes, and the same command goes on from there.
"""

import argparse
import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from dataclasses import asdict
from functools import lru_cache
from itertools import count
from pathlib import Path
from random import Random

from retinue.domain.events import codec
from retinue.scenarios.format import library
from retinue.scenarios.simulator import coverage, virtual
from retinue.scenarios.simulator.explore import Explorer
from retinue.scenarios.simulator.plans import FAULTS, STORE_FAULTS, TIMING_ONLY, TREE_LOCKS
from retinue.scenarios.simulator.report import Report, count_trial
from retinue.testing.branch_simulation import branch_subjects
from retinue.testing.calling import silence_engine_log
from retinue.testing.scenario_program import scenario_program
from retinue.testing.simulation import repeat_command

RUNS_OF_A_SEED, SEEDS_SAVED_TOGETHER = 6, 200
# Each crash inside a tool keeps that tool's frames on the stack until its run has been checked.
MOST_CRASHES, MOST_INSIDE_TOOLS = 40, 8
# The crashes of a run begin after up to this many crash points.
MOST_POINTS_SKIPPED = 30
FAULT_CHANCE, OUTSIDE_FAULT_CHANCE = 0.002, 0.005


class RandomPlan:
    """Chooses the crashes and faults of one run, and keeps them as a plan that repeats the run."""

    def __init__(self, random, most_crashes, faults):
        self.items, self._random, self._faults = [], random, faults
        self._chance = random.choice((0.2, 0.35, 0.5, 0.6))
        self._points_before_the_first = random.randrange(MOST_POINTS_SKIPPED)
        self._crashes_left, self._left_inside_tools = most_crashes, MOST_INSIDE_TOOLS

    def __call__(self, place):
        if not place.is_crash:
            is_frequent = place.what in (*STORE_FAULTS, "shutdown")
            chance = (FAULT_CHANCE if is_frequent else OUTSIDE_FAULT_CHANCE) * (
                place.what in self._faults
            )
        elif self._points_before_the_first:
            self._points_before_the_first -= 1
            return False
        elif self._crashes_left and (self._left_inside_tools or not place.inner):
            chance = self._chance
        else:
            return False
        if is_chosen := self._random.random() < chance:
            self.items.append(place.item)
            self._crashes_left -= place.is_crash
            self._left_inside_tools -= bool(place.inner)
        return is_chosen


def run_seed(seed):
    """One seed in twenty each takes a shipped scenario, a branch or a plain random tree."""
    random, report, kind = Random(f"long run {seed}"), Report(), seed % 20
    source = {1: str(random.choice(library())), 2: f"random:{seed}"}.get(kind, f"varied:{seed}")
    is_branch = kind == 3
    # These two have outcomes to meet, which many crashes or a failing tool would rightly change.
    most_crashes, faults = (
        (2, (*STORE_FAULTS, "shutdown")) if kind in (1, 3) else (MOST_CRASHES, FAULTS)
    )
    with scenario_program(source) as program, silence_engine_log():
        subject = branch_subjects(program) if is_branch else lambda _: program.subject(None)
        explorer = Explorer(
            program.name,
            lambda seed, plan: virtual.run(subject(seed), seed, plan),
            repeat_command(source, *(["--branch"] if is_branch else [])),
        )
        for number in range(RUNS_OF_A_SEED):
            # The seed's own faults freeze every fourth crashed process, and each of those goes on.
            start, most = (
                ((), min(most_crashes, 8)) if number == 0 else ((TIMING_ONLY,), most_crashes)
            )
            start += (TREE_LOCKS,) if (seed + number) % 2 else ()
            plan = RandomPlan(random, most, faults)
            count_trial(report, trial := virtual.run(subject(seed), seed, start, plan))
            if trial.problems:
                report.violations.append(
                    explorer.violation((*start, *plan.items), trial, shrinks=True)
                )
                break
    return report


def prepare_process():
    """Makes a process of the pool faster, and leaves Ctrl-C to the main process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Each restart decodes the rows that the last one did, and looks for secrets in the environment.
    codec._decode_row = lru_cache(4096)(codec._decode_row)
    os.environ.clear()
    gc.freeze()
    gc.set_threshold(20_000)


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=1_000_000, help="stop at this many in all")
    parser.add_argument("--seed", type=int, help="start new totals, from this seed")
    parser.add_argument("--state", type=Path, default=Path("build", "long-run.json"))
    parser.add_argument("--seeds-at-once", type=int, default=SEEDS_SAVED_TOGETHER)
    given = parser.parse_args(arguments)
    first = 1 if given.seed is None else given.seed
    state = {"first_seed": first, "next_seed": first, "seconds": 0, "report": {}}
    if given.seed is None and given.state.exists():
        state = json.loads(given.state.read_text())
    report = Report(**state["report"])
    with multiprocessing.get_context("fork").Pool(None, prepare_process) as pool:
        for start in count(state["next_seed"], given.seeds_at_once):
            if report.crash_points >= given.crashes:
                break
            began, end = time.monotonic(), start + given.seeds_at_once
            for part in pool.imap_unordered(run_seed, range(start, end)):
                report.add(part)
            if report.violations:
                print(*report.violations, f"Nothing from seed {start} on was counted.", sep="\n\n")
                return 1
            seconds = state["seconds"] + time.monotonic() - began
            state |= {"next_seed": end, "seconds": seconds, "report": asdict(report)}
            save(state, given.state)
            print(f"seed {end - 1:,}: {report.crash_points:,} crashes", flush=True)
    print(
        f"Seeds {state['first_seed']:,} to {state['next_seed'] - 1:,}. Simulated runs:"
        f" {report.runs:,}. Crashes: {report.crash_points:,}. Other faults:"
        f" {sum(report.faults.values()):,}. Violations: 0. Minutes: {state['seconds'] / 60:.0f}."
    )
    print(coverage.summary(report.reached))
    return 0


def save(state, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    (draft := file.with_suffix(".draft")).write_text(json.dumps(state))
    draft.replace(file)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from the last seed that is shown.")
