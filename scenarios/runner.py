"""Runs one scenario in real time and checks its expectations."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..domain.errors import Refusal
from ..engine.runtime import Runtime
from .expectations import unmet
from .fake_host import FakeHost
from .format import Scenario
from .player import Player, write_files


@dataclass(frozen=True, slots=True)
class ScenarioResult:
    """The outcome of one scenario, with a message for each failure."""

    name: str
    ok: bool
    failures: tuple[str, ...]


def host_for(scenario: Scenario) -> FakeHost:
    """Returns the `Host` that an engine needs in order to run the scenario."""
    return FakeHost(scenario.worktrees or "untouched")


async def run(
    scenario: Scenario, runtime: Runtime, root_name: str, timeout: float
) -> ScenarioResult:
    """Plays the scenario under a root named `root_name`, for at most `timeout` seconds."""
    with TemporaryDirectory(prefix="retinue-scenario-") as folder:
        workspace = Path(folder).resolve()
        write_files(scenario, workspace)
        try:
            async with asyncio.timeout(timeout):
                root = await Player(scenario, runtime, root_name).play(workspace)
        except TimeoutError:
            return ScenarioResult(
                scenario.name, False, (f"the tree was not quiet after {timeout:g} s",)
            )
        except Refusal as refusal:
            return ScenarioResult(
                scenario.name, False, (f"the engine refused a command: {refusal}",)
            )
    failures = await runtime.query(lambda view: tuple(unmet(scenario.expect, view.store, root)))
    return ScenarioResult(scenario.name, not failures, failures)
