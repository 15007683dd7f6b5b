"""Runs a scenario once, in real time and without crashes, on a new engine."""

import os

from ..bootstrap.wiring import assemble, real_ports
from ..scenarios import format, runner
from ..scenarios.in_process_engines import InProcessEngines


async def run_scenario(
    scenario: format.Scenario, store: str, timeout: float
) -> runner.ScenarioResult:
    """Runs the scenario under a new root of the store, and checks its expectations."""
    ports = real_ports(store, "create", runner.host_for(scenario))
    async with assemble(ports, {"drain_timeout": 0}, launcher_type=InProcessEngines) as assembly:
        taken = await assembly.runtime.query(lambda view: view.root_named(format.ROOT))
        name = f"{format.ROOT}-{os.urandom(4).hex()}" if taken else format.ROOT
        return await runner.run(scenario, assembly.runtime, name, timeout)
