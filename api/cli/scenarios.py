"""The command that runs scenario files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..bootstrap.wiring import boot, real_ports
from ..projections.directory.listing import root_named
from .display import printable
from .shared import FAILED, AsJson, print_json, until_signalled

if TYPE_CHECKING:
    from ..scenarios.runner import ScenarioResult

Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="Scenario files.  [default: the shipped library]"),
]
ScratchStore = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="RETINUE_STORE",
        metavar="STORE",
        help="Keep the events here.  [default: nowhere]",
    ),
]


def scenario(
    files: Files = None,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For each scenario.")
    ] = 30,
    store: ScratchStore = None,
    as_json: AsJson = False,
) -> None:
    """Run scripted scenarios and check their expectations."""
    from ..scenarios import format, runner  # Only this command needs YAML.
    from ..scenarios.in_process_engines import InProcessEngines

    scenarios = [format.load(path) for path in files or format.library()]

    async def run_all() -> list["ScenarioResult"]:
        verdicts = []
        for each in scenarios:
            ports = real_ports(store or ":memory:", "create", runner.host_for(each))
            async with boot(ports, {"drain_timeout": 0}, launcher_type=InProcessEngines) as engine:
                runtime = engine._runtime
                taken = await runtime.query(lambda view: root_named(view.directory, format.ROOT))
                name = f"{format.ROOT}-{os.urandom(4).hex()}" if taken else format.ROOT
                verdicts.append(verdict := await runner.run(each, runtime, name, timeout))
            if not as_json:
                lines = [
                    f"{'ok    ' if verdict.ok else 'FAILED'} {verdict.name}",
                    *verdict.failures,
                ]
                print(printable("\n       ".join(lines)), flush=True)
        return verdicts

    verdicts = until_signalled(run_all())
    passed = sum(verdict.ok for verdict in verdicts)
    if as_json:
        print_json({"ok": passed == len(verdicts), "scenarios": verdicts})
    else:
        print(f"{passed} of {len(verdicts)} scenarios held.")
    if passed < len(verdicts):
        raise typer.Exit(FAILED)
