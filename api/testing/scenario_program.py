"""Adapts a scenario to the crash simulator."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..bootstrap.options import Options
from ..bootstrap.wiring import Assembly, assemble
from ..projections.directory.fold import Directory
from ..projections.tables import ProjectionStore
from ..scenarios import format
from ..scenarios.expectations import unmet
from ..scenarios.in_process_engines import InProcessEngines
from ..scenarios.player import Player, cut_off, labelled, write_files
from ..scenarios.random_trees import random_tree
from ..scenarios.simulator import virtual
from ..scenarios.simulator.instrumentation import Parts

RANDOM = "random:"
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


def load_scenario(source: str) -> format.Scenario:
    """Loads a scenario file, or generates the random tree for a source of the form `random:N`."""
    if source.startswith(RANDOM) and (number := source.removeprefix(RANDOM)).isdecimal():
        return random_tree(int(number))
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
        async with assemble_from(parts, {}) as assembly:
            return await Player(self.scenario, assembly.runtime, self.root_name, self.hanging).play(
                self.workspace
            )

    def judge(self, root: str, tables: ProjectionStore, faults: bool) -> Iterable[str]:
        """Returns the scenario's expectations that were not met.

        A crash may lose streamed text, a tool's outcome or an outside provider's run, but nothing
        else. So with `faults`, only the `status` and `agents` expectations are checked, and not the
        status of an outside provider's child that was cut off.
        """
        expect, directory = self.scenario.expect, Directory(tables)
        if faults:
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
