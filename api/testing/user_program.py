"""Adapts a user's program, or a recording, to the crash simulator."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

from ..bootstrap.options import Options, check_names, with_lists
from ..domain.errors import InvalidInput, MissingDependency
from ..domain.values.base import JsonObject
from ..engine.inputs.sanitizer import describe
from ..engine.ports import Context, Tool, ToolOutput
from ..handles.engine import Engine
from ..projections.tables import ProjectionStore, Selection
from ..scenarios.simulator import virtual
from ..scenarios.simulator.instrumentation import Parts
from ..scenarios.simulator.trial import Trial
from .calling import call_sync_or_async, run_check
from .recordings.new_ids import NewIds
from .recordings.recording import Recording
from .recordings.rerun import Rerun
from .scenario_program import assemble_from

log = logging.getLogger("retinue")

Program: TypeAlias = Callable[[Engine], Awaitable[Any]]
AfterCrash: TypeAlias = Mapping[str, Any] | Callable[[], Any]

# How many virtual seconds a program has to finish, after each start or restart.
PROGRAM_HORIZON = 7200.0


def checked_options(given: object, *, needs_model: bool) -> Options:
    """Checks options of `open`, and turns iterators into lists, which each restart can read."""
    if not isinstance(given, Mapping):
        raise InvalidInput("after_crash must be a dict of options of open(), or return one")
    check_names(given)
    options = with_lists(cast(Options, given))
    if needs_model and isinstance(options.get("model"), str):
        raise InvalidInput("a simulation has no network, so its model must be a ScriptedModel")
    return options


@dataclass(slots=True)
class UserProgram:
    """What `simulate` was given, as a program that the simulator starts again after each crash.

    With `has_model_faults`, a recording's requests go to a model, to which faults can happen.
    """

    program: Program | Recording
    options: Options
    after_crash: AfterCrash | None = None
    setup: Callable[[], object] | None = None
    check: Callable[..., object] | None = None
    has_model_faults: bool = False
    # What `after_crash` has raised, which is a mistake in the test and not in the program.
    error_of_deploy: Exception | None = None
    # These belong to one trial of a recording: the UUIDs that its tools have made, and each tool's
    # first error, or None once a call of that tool has returned.
    _new_ids: NewIds = field(default_factory=lambda: NewIds(set()))
    _errors: dict[str, str | None] = field(default_factory=dict)

    def subject(self, horizon: float | None) -> virtual.SimulatedProgram:
        return virtual.SimulatedProgram(
            self._session, self._prepare, self._judge, horizon or PROGRAM_HORIZON
        )

    def check_tools_are_recorded(self) -> None:
        """Refuses a test of a recording in which none of the given tools could run."""
        if isinstance(recording := self.program, Recording):
            rerun = Rerun(recording._tree, recording._answers, self.options, self._new_ids)
            if unused := rerun.unrecorded_tools():
                problem = f"the recording has no tool {', '.join(unused)}"
                if len(unused) == len(rerun.tools):
                    raise InvalidInput(f"{problem}; give a renamed tool its old name in aliases")
                log.warning("%s, which therefore never runs", problem)

    def _prepare(self) -> None:
        if self.error_of_deploy:
            raise self.error_of_deploy
        if isinstance(self.program, Recording):
            self._new_ids, self._errors = NewIds(self.program._answers.uuids), {}
        if self.setup:
            call_sync_or_async(self.setup)

    async def _session(self, parts: Parts) -> Any:
        """Runs the program on a new engine, recovers every tree, and waits until all are quiet."""
        options = self.options | (await self._deployed() if parts.is_after_crash else {})
        if isinstance(self.program, Recording):
            return await self._rerun(self.program, parts, options)
        async with assemble_from(parts, options) as assembly:
            value = await self.program(assembly.engine)
            runtime = assembly.runtime
            await runtime.recoverer.recover()
            for root in await runtime.query(
                lambda view: list(view.directory.select(Selection(parent="")))
            ):
                await runtime.waits.quiet(root.id)
            return value

    async def _deployed(self) -> Options:
        """The options that replace the first ones after a crash."""
        if not callable(self.after_crash):
            return cast(Options, self.after_crash or {})
        try:
            given = self.after_crash()
            given = await given if inspect.isawaitable(given) else given
            needs_model = not isinstance(self.program, Recording)
            return checked_options({} if given is None else given, needs_model=needs_model)
        except Exception as error:
            self.error_of_deploy = error
            raise

    async def _rerun(self, recording: Recording, parts: Parts, options: Options) -> Any:
        rerun = Rerun(
            recording._tree,
            recording._answers,
            options,
            self._new_ids,
            asks_the_model=self.has_model_faults,
        )
        async with assemble_from(parts, rerun.options) as assembly:
            run = await rerun.start(assembly, self._call_real)
            if lacks := (await run.finish()).lacks:
                raise MissingDependency(lacks)
            return await rerun.result(assembly)

    async def _call_real(
        self, tool: Tool, arguments: JsonObject, context: Context[Any]
    ) -> str | ToolOutput:
        try:
            output = await tool.call(arguments, context)
        except Exception as error:
            self._errors.setdefault(tool.spec.name, describe(error))
            raise
        self._errors[tool.spec.name] = None
        return output

    def _judge(self, value: Any, tables: ProjectionStore, trial: Trial) -> Iterator[str]:
        """Runs the check. A tool that never works would pass most checks, so that is a problem."""
        if isinstance(self.program, Recording) and not trial.made:
            results = (call.result for call in self.program._answers.calls.values())
            worked = {each.name for each in results if each and each.outcome == "ok"}
            for name, error in self._errors.items():
                if error and name in worked:
                    yield f"{name} worked in the recording, and now fails in every call: {error}"
        yield from run_check(self.check, value)
