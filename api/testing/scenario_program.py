"""Adapts a scenario to the crash simulator."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..adapters.evidence.loading import is_evidence_file
from ..bootstrap.options import Options
from ..bootstrap.wiring import Assembly, assemble
from ..projections.directory.fold import Directory
from ..projections.tables import ProjectionStore
from ..scenarios import format
from ..scenarios.expectations import unmet
from ..scenarios.in_process_engines import InProcessEngines
from ..scenarios.labels import cut_off, labelled
from ..scenarios.player import Player, write_files
from ..scenarios.random_trees import random_tree
from ..scenarios.simulator import virtual
from ..scenarios.simulator.instrumentation import Parts
from ..scenarios.simulator.plans import OUTSIDE_FAULTS
from ..scenarios.simulator.trial import Trial
from ..scenarios.varied_trees import varied_tree

GENERATORS = {"random": random_tree, "varied": varied_tree}
# How many virtual seconds a scenario has to finish, after each start or restart.
SCENARIO_HORIZON = 120.0


def assemble_from(parts: Parts, options: Options) -> AbstractAsyncContextManager[Assembly]:
    """Builds an engine from the simulator's parts."""
    return assemble(
        parts.ports,
        options,
        catalog_type=parts.catalog_type,
        runtime_type=parts.runtime_type,
        launcher_type=InProcessEngines,
    )


def is_recording(source: str) -> bool:
    """Whether a file is a store or an evidence file, and so is not a scenario."""
    return Path(source).suffix.lower() in (".jsonl", ".db") or is_evidence_file(Path(source))


def load_scenario(source: str) -> format.Scenario:
    """Loads a scenario file, or generates the tree for a source such as `random:7`."""
    kind, _, number = source.partition(":")
    if kind in GENERATORS and number.isdecimal():
        return GENERATORS[kind](int(number))
    return format.load(Path(source))


class ScenarioProgram:
    """Adapts a scenario to the simulator, which runs `session` and then checks with `judge`."""

    def __init__(self, scenario: format.Scenario, workspace: Path) -> None:
        self.name, self.root_name = scenario.name, format.ROOT
        self.worktrees = scenario.worktrees or "untouched"
        self.hanging: Counter[str] = Counter()
        self.scenario, self.workspace = scenario, workspace

    def subject(self, horizon: float | None) -> virtual.SimulatedProgram:
        """Returns the scenario as a program that the virtual-clock simulator can run."""
        horizon = horizon or SCENARIO_HORIZON + self.scenario.longest_wait()
        return virtual.SimulatedProgram(
            self.session, self.hanging.clear, self.judge, horizon, self.worktrees
        )

    async def session(self, parts: Parts) -> str:
        """Plays the scenario on a new engine, and returns the id of the root."""
        scenario = self.scenario.deployed() if parts.is_after_crash else self.scenario
        async with assemble_from(parts, {}) as assembly:
            player = Player(scenario, assembly.runtime, self.root_name, self.hanging)
            return await player.play(self.workspace)

    def judge(self, root: str, tables: ProjectionStore, trial: Trial) -> Iterable[str]:
        """Returns the scenario's expectations that were not met.

        A crash may lose streamed text, a tool's outcome or an outside provider's run, but nothing
        else. So after a disturbance, only the `status` and `agents` expectations are checked, and
        not the status of an outside provider's child that was cut off. A fault of a tool or a model
        may change any outcome, and so may a pause that outlasts a deadline.
        """
        budget = self.scenario.budget
        is_late = budget and budget.max_seconds and trial.has_made("store-down", "freeze")
        if is_late or trial.has_made(*OUTSIDE_FAULTS) or self.scenario.erase:
            return ()
        expect, directory = self.scenario.expect, Directory(tables)
        if not trial.is_undisturbed:
            found = {label: labelled(directory, root, label) for label in expect.status}
            lost = [label for label, entry in found.items() if entry and cut_off(entry)]
            status = {label: each for label, each in expect.status.items() if label not in lost}
            expect = format.Expectations(status=status, agents=expect.agents)
        return unmet(expect, tables, root)


@contextmanager
def scenario_program(source: str) -> Iterator[ScenarioProgram]:
    """Loads a scenario, and writes its files to a workspace that is deleted when the block ends."""
    scenario = load_scenario(source)
    with TemporaryDirectory(prefix="retinue-scenario-") as folder:
        write_files(scenario, workspace := Path(folder).resolve())
        yield ScenarioProgram(scenario, workspace)
