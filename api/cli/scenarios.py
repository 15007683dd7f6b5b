"""The `scenario` command, which runs scenario files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .display import printable
from .shared import FAILED, AsJson, print_json, until_signalled

if TYPE_CHECKING:
    from ..scenarios.runner import ScenarioResult

Files = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="FILE",
        help="The scenario files to run.  [default: the scenarios that come with Retinue]",
    ),
]
ScratchStore = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="RETINUE_STORE",
        metavar="STORE",
        help="Keep the scenarios' events in this store.  [default: the events are not kept]",
    ),
]


def scenario(
    files: Files = None,
    timeout: Annotated[
        float,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="Fail a scenario that takes longer than this many seconds.",
        ),
    ] = 30,
    store: ScratchStore = None,
    as_json: AsJson = False,
) -> None:
    """Run scripted scenarios and check their expectations."""
    from ..scenarios import format  # Only this command needs YAML.
    from ..testing.scenario_runs import run_scenario

    scenarios = [format.load(path) for path in files or format.library()]

    async def run_all() -> list["ScenarioResult"]:
        verdicts = []
        for each in scenarios:
            verdicts.append(verdict := await run_scenario(each, store or ":memory:", timeout))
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
        print(f"{passed} of {len(verdicts)} scenarios passed.")
    if passed < len(verdicts):
        raise typer.Exit(FAILED)
