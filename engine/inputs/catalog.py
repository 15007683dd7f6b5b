"""What this engine is able to run. The log holds the names of things, but no code."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from inspect import isawaitable
from pathlib import Path

from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.decisions.tool_calls.dispatch import AGENT_TOOLS, BUILTINS
from ...domain.errors import InvalidInput, MissingDependency, Refusal, validating
from ...domain.presets import deploys, own_objects
from ...domain.presets.preset import SUPPLIED, OwnObjects, Preset
from ...domain.presets.providers import ProviderSpec
from ...domain.values.base import JsonObject
from ...domain.values.model_calls import Endpoint
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.tools import OF_THE_ROOT, ToolSpec
from ..lookups import NotReady, look_up
from ..ports import Approver, Launcher, Model, OutputChecker, Provider
from .program_objects import OWN_IS_MISSING, ProgramObjects
from .sanitizer import Sanitizer
from .supplies import Supplies

log = logging.getLogger("retinue")


class Catalog(ProgramObjects):
    """An engine's models, tools, providers and approver, and how well they fit a stored preset."""

    def __init__(
        self,
        connect: Callable[[str], Model],
        connect_provider: Callable[[ProviderSpec], Provider],
        output_types: OutputChecker,
        launcher: Launcher,
        sanitizer: Sanitizer,
        *,
        runs_agents: bool = True,
        approver: Approver | None = None,
        supplies: Supplies | None = None,
        drops_missing_tools: bool = False,
    ) -> None:
        super().__init__(connect, supplies)
        self.output_types, self.launcher, self.approver = output_types, launcher, approver
        self.runs_agents, self._connect_provider = runs_agents, connect_provider
        self.providers: dict[str, Provider] = {}
        self._sanitizer, self._drops_missing_tools = sanitizer, drops_missing_tools
        self._dropped: set[str] = set()
        # Most steps ask about the same preset, and the engine's own tools never change.
        self._last_fitting: Preset | None = None

    def provider(self, spec: ProviderSpec) -> Provider:
        """The provider that the spec describes.

        Raises a `Refusal` that says why if it is unavailable.
        """
        own = self.providers.get(spec.name) if spec.kind == "python" else None
        return own or look_up(
            f"looking for the provider {spec.name}",
            lambda: self._connect_provider(spec),
            spec.model_dump_json(),
        )

    def is_supplied(self, root: str) -> bool:
        try:
            with suppress(MissingDependency):
                self._require_supply(root)
        except NotReady:
            return False
        return True

    def missing(self, root: str, preset: Preset) -> list[str]:
        if not self.runs_agents:
            return ["the right to run agents"]
        outside = preset.outside
        try:
            if not outside:
                self._require_supply(root)
        except MissingDependency as failure:
            return [f"the objects of its root ({failure})"]
        if preset.branch:  # A branch needs only what `missing_for_call` asks for.
            return []
        missing = list(self._missing_for_tools(root, preset, preset.tools))
        folder = preset.workspace
        if folder and not look_up(f"looking for the folder {folder}", Path(folder).is_dir):
            missing.append(f"the workspace {folder}")
        return [*missing, *self._missing_for_model(root, preset)]

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None:
        if tool:
            missing = list(self._missing_for_tools(root, preset, [tool]))
        else:
            missing = list(self._missing_for_model(root, preset))
        return self._sanitizer.redact("; ".join(missing)) or None

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        tools = {spec.name: self.tool(root, spec) for spec in preset.tools}
        return self.launcher.missing(preset, tools, self._known_model(root, preset.model or ""))

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset:
        """The preset with marks for the root's own objects, and for what `for_root` gives now."""
        preset = own_objects.marked(preset, of_root.own_objects)
        if (supply := self._supply(root)) is None:
            return preset
        objects, chosen = supply.objects, set(preset.own_settings or ())
        if preset.definition and preset.definition.model == preset.model:
            chosen.discard("model")  # An agent type names a model, and not whose key to use.
        supplied = tuple(key for key in SUPPLIED if key in objects and key not in chosen)
        model = objects["model"].name if "model" in supplied else ""
        if model and own_objects.has_the_engines_model(preset, self._engines_model, of_root.model):
            model = preset.model or model  # `adapted` then moves the preset to the supplied model.
        tools = objects["tools"] if "tools" in supplied else ()
        names = frozenset(name for tool in tools for name in tool.spec.names)
        return own_objects.marked(preset, OwnObjects(model, names, supplied))

    def adapted(self, root: str, preset: Preset) -> Preset:
        """The preset for this engine's code, or the same object if the preset fits that code."""
        has_only_the_engines = not self.supplies and root not in self._of_root
        if has_only_the_engines and preset is self._last_fitting:
            return preset
        with suppress(MissingDependency):
            self._require_supply(root)
        changed: dict[str, ToolSpec | None] = {}
        for stored in preset.program_tools:
            if tool := self.tool(root, stored):
                if not deploys.fits(stored, tool.spec):
                    changed[stored.name] = self._sanitizer.spec(tool.spec)
            elif self._may_drop(root, stored):
                changed[stored.name] = None
                self._warn_of_dropping(stored)
        model = self._successor_of_model(root, preset)
        if changed or model:
            return deploys.adapted(preset, changed, model)
        self._last_fitting = preset if has_only_the_engines else None
        return preset

    def endpoints(self, root: str, model: str) -> Sequence[Endpoint]:
        self._require_supply(root)
        return self.model(root, model).endpoints

    def context_tokens(self, root: str, model: str) -> int | None:
        """The size of the model's context, if known.

        An unavailable model fails later, at its call.
        """
        try:
            return self.model(root, model).context_tokens
        except Refusal:
            return None

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None:
        try:
            if tool.builtin in AGENT_TOOLS:
                with validating("Invalid arguments"):
                    AGENT_TOOLS[tool.builtin].model_validate(arguments)
            else:
                self.output_types.check_arguments(
                    ProgramObjects.tool(self, root, tool), tool, arguments
                )
        except InvalidInput as error:
            return self._sanitizer.output(str(error), DIAGNOSTIC_BYTES)
        # The call itself reports a validator or a schema that is faulty.
        except Exception as error:
            self._sanitizer.log_raised(f"checking the arguments of {tool.name}", error)
        return None

    def has_approver(self) -> bool:
        return self.approver is not None

    async def ask(self, approval: Approval) -> object:
        said = self.approver(approval) if self.approver else False
        return await said if isawaitable(said) else said

    def _missing_for_model(self, root: str, preset: Preset) -> Iterator[str]:
        outside = preset.outside
        if not outside and preset.model is None:
            yield "a model (--model, or pass model= to open(), root() or this call)"
            return
        try:
            self.provider(outside) if outside else self.model_for(root, preset)
        except Refusal as refusal:
            what = f"provider {outside.name}" if outside else f"model {preset.model}"
            yield f"the {what} ({refusal})"

    def _missing_for_tools(
        self, root: str, preset: Preset, tools: Sequence[ToolSpec]
    ) -> Iterator[str]:
        for spec in tools:
            is_function = spec.builtin not in BUILTINS and not spec.mcp
            if is_function and not self.tool(root, spec) and not self._may_drop(root, spec):
                advice = f" ({OWN_IS_MISSING})" if spec.owner == OF_THE_ROOT else ""
                yield f"the tool {spec.name}{advice}"
        supply = self._supply(root)
        has_deps = supply and "deps" in supply.objects
        if "deps" in preset.supplied and preset.program_tools and not has_deps:
            yield "the deps that for_root supplies"

    def _may_drop(self, root: str, spec: ToolSpec) -> bool:
        """Whether to go on without a missing tool. A root's own tool may only be late."""
        is_final = spec.owner != OF_THE_ROOT or bool(self._own(root))
        return self._drops_missing_tools and is_final and not spec.builtin

    def _warn_of_dropping(self, spec: ToolSpec) -> None:
        if spec.name not in self._dropped:
            self._dropped.add(spec.name)
            log.warning("agents go on without the tool %s, because this engine lacks it", spec.name)
