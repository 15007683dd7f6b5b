"""The models, tools and providers that this engine has. The log holds their names, but no code."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from inspect import isawaitable
from pathlib import Path
from typing import Any

from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.decisions.tool_calls.dispatch import BUILTINS
from ...domain.errors import MissingDependency, Refusal
from ...domain.presets import deploys, own_objects
from ...domain.presets.preset import SUPPLIED, OwnObjects, Preset
from ...domain.presets.providers import ProviderSpec
from ...domain.values.definitions import Definition
from ...domain.values.model_calls import Endpoint
from ...domain.values.model_terms import is_same_model
from ...domain.values.tools import OF_THE_ROOT, ToolSpec
from ..lookups import NotReady, look_up
from ..ports import Approver, Launcher, Model, OutputChecker, Provider, Tool
from .registry import Registry
from .sanitizer import Sanitizer
from .supplies import Supplies, Supply

log = logging.getLogger("retinue")

_OWN = "it is the root's own, so pass it to root() again, or supply it with for_root"


def _code_of(tool: Tool) -> object:
    """The function that a tool runs, which tools with different flags may share."""
    return getattr(tool, "function", tool)


class Catalog:
    """Finds the model, tool or provider that a preset names.

    Within a tree, an object that was given for its root hides an object of the same name that was
    given for the whole engine. If the preset says that an object is the root's own, the engine's is
    not even looked for. `supplies` is None unless the program has a `for_root`.
    """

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
        self.output_types, self.launcher, self.approver = output_types, launcher, approver
        self.runs_agents, self.supplies = runs_agents, supplies
        self.providers: dict[str, Provider] = {}
        self._connect, self._connect_provider = connect, connect_provider
        self._sanitizer, self._drops_missing_tools = sanitizer, drops_missing_tools
        self._shared = Registry()
        self._of_root: dict[str, Registry] = {}
        self._of_type: dict[str, Registry] = {}
        self._engines_model: str | None = None
        self._additions = 0
        self._dropped: set[str] = set()

    # Adding and removing.

    def add(self, root: str | None, model: Model | None = None, tools: Sequence[Tool] = ()) -> None:
        """Registers a model and tools for one root, or for the whole engine if `root` is None."""
        if model and root is None:
            self._engines_model = model.name
        if model or tools:
            self._registry(root).add(model, tools)
            self._additions += 1

    def add_for_type(
        self, definition: Definition, model: Model | None, tools: Iterable[Tool]
    ) -> None:
        """Registers an agent type's own tools, and its model under the name in its definition."""
        self._of_type.setdefault(definition.owner, Registry()).add(None, tools)
        if model and definition.model:
            self._shared.models[definition.model] = model

    def share(self, model: Model) -> None:
        """Adds a model that any engine could connect to by its name."""
        self._shared.models.setdefault(model.name, model)

    def add_for_child(self, root: str, model: Model, stored_as: str | None, suffix: str) -> str:
        """Registers a child's own model without hiding another, and returns its name for presets.

        If the model's name is taken, the name gets `suffix`, which no other engine uses. After a
        restart, such a child therefore runs only when the program repeats the call that started it,
        and so passes the object again. `stored_as` is the name that the first call stored.
        """
        self._require_supply(root)
        registry = self._registry(root)
        if stored_as and self._known_model(root, stored_as) is None:
            name = stored_as
        elif self._known_model(root, model.name) in (None, model):
            name = model.name
        else:
            unused = f"{model.name}#{suffix}.{len(registry.models)}"
            name = next((name for name, known in registry.models.items() if known is model), unused)
        if self._known_model(root, name) is None:
            registry.models[name] = model
            self._additions += 1
        return name

    def forget(self, root: str) -> None:
        """Lets go of everything that was given or supplied for a root."""
        self._of_root.pop(root, None)
        if self.supplies:
            self.supplies.forget(root)

    async def close(self) -> None:
        if self.supplies:
            await self.supplies.close()
        for registry in (self._shared, *self._of_root.values()):
            for model in registry.models.values():
                await model.close()

    # Finding objects.

    def model(self, root: str | None, name: str) -> Model:
        """The model with this name, connected if need be.

        Raises a `Refusal` that says why if it cannot.
        """
        if (model := self._known_model(root, name)) is None:
            model = look_up(f"connecting the model {name}", lambda: self._connect(name))
            model = self._shared.models.setdefault(name, model)
        return model

    def model_for(self, root: str, preset: Preset) -> Model:
        """The model that answers for a preset. Raises a `Refusal` as `model` does."""
        name = self._successor_of_model(root, preset) or preset.model or ""
        if preset.needs_own_model and not any(name in each.models for each in self._own(root)):
            raise MissingDependency(_OWN)
        return self.model(root, name)

    def tool(self, root: str, spec: ToolSpec) -> Tool | None:
        registries = self._own(root)
        if of_its_type := self._of_type.get(spec.owner):
            registries.append(of_its_type)
        if of_its_type or not spec.owner:  # A deploy may have moved a type's tool to the engine.
            registries.append(self._shared)
        return next(filter(None, (each.tool(spec) for each in registries)), None)

    def deps(self, root: str, of_the_engine: Any) -> Any:
        supply = self._supply(root)
        return supply.objects.get("deps", of_the_engine) if supply else of_the_engine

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

    def has_other_model_like(self, model: Model) -> bool:
        """Whether a root that is given this model has it in place of one of the engine's."""
        shared = self._shared.models.items()
        alike = [each for name, each in list(shared) if is_same_model(name, model.name)]
        return bool(alike) and model not in alike

    def has_other_tool_like(self, tool: Tool) -> bool:
        """Whether a root that is given this tool has it in place of one of the engine's."""
        of_the_engine = self._shared.tool(tool.spec)
        of_types = (each.tool(tool.spec) for each in self._of_type.values())
        alike = [of_the_engine] if of_the_engine else filter(None, of_types)
        return any(_code_of(each) != _code_of(tool) for each in alike)

    # What decisions ask.

    def generation(self, root: str) -> tuple[int, int]:
        """A value that changes whenever a run that this engine skipped is worth another look."""
        supply = self._supply(root)
        return self._additions, supply.serial if supply else 0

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
        missing = list(self._missing_for_tools(root, preset))
        folder = preset.workspace
        if folder and not look_up(f"looking for the folder {folder}", Path(folder).is_dir):
            missing.append(f"the workspace {folder}")
        if not outside and preset.model is None:
            return [*missing, "a model (--model, or pass model= to open(), root() or this call)"]
        try:
            self.provider(outside) if outside else self.model_for(root, preset)
        except Refusal as refusal:
            what = f"provider {outside.name}" if outside else f"model {preset.model}"
            missing.append(f"the {what} ({refusal})")
        return missing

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
        return deploys.adapted(preset, changed, model) if changed or model else preset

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

    def has_approver(self) -> bool:
        return self.approver is not None

    async def ask(self, approval: Approval) -> object:
        said = self.approver(approval) if self.approver else False
        return await said if isawaitable(said) else said

    def _missing_for_tools(self, root: str, preset: Preset) -> Iterator[str]:
        for spec in preset.tools:
            is_function = spec.builtin not in BUILTINS and not spec.mcp
            if is_function and not self.tool(root, spec) and not self._may_drop(root, spec):
                yield f"the tool {spec.name}" + (f" ({_OWN})" if spec.owner == OF_THE_ROOT else "")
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

    def _successor_of_model(self, root: str, preset: Preset) -> str | None:
        """The name of the model that `for_root` supplies now, if it once supplied the preset's."""
        if preset.needs_own_model and "model" in preset.supplied and (now := self._supply(root)):
            return next((name for name in now.registry.models if name != preset.model), None)
        return None

    def _require_supply(self, root: str) -> None:
        if self.supplies:
            self.supplies.require(root)

    def _supply(self, root: str) -> Supply | None:
        return self.supplies.get(root) if self.supplies else None

    def _own(self, root: str) -> list[Registry]:
        """The registries of what was given for the root, and of what `for_root` has supplied."""
        supply = self._supply(root)
        supplied = supply.registry if supply and not supply.failure else None
        return [each for each in (self._of_root.get(root), supplied) if each]

    def _registry(self, root: str | None) -> Registry:
        return self._shared if root is None else self._of_root.setdefault(root, Registry())

    def _known_model(self, root: str | None, name: str) -> Model | None:
        for registry in self._own(root or ""):
            if model := registry.models.get(name):
                return model
        return self._shared.models.get(name)
