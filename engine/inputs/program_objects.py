"""The model and tool objects that a program has given to one engine."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...domain.errors import MissingDependency
from ...domain.presets.preset import Preset
from ...domain.values.definitions import Definition
from ...domain.values.model_terms import is_same_model
from ...domain.values.tools import ToolSpec
from ..lookups import look_up
from ..ports import Model, Tool
from .registry import Registry
from .supplies import Supplies, Supply

OWN_IS_MISSING = "it is the root's own, so pass it to root() again, or supply it with for_root"


def _code_of(tool: Tool) -> object:
    """The function that a tool runs, which tools with different flags may share."""
    return getattr(tool, "function", tool)


class ProgramObjects:
    """Holds models and tools, and finds the one that a preset names.

    Within a tree, an object that was given for its root hides an object of the same name that was
    given for the whole engine. If the preset says that an object is the root's own, the engine's is
    not even looked for. `supplies` is None unless the program has a `for_root`.
    """

    def __init__(self, connect: Callable[[str], Model], supplies: Supplies | None) -> None:
        self._connect, self.supplies = connect, supplies
        self._shared = Registry()
        self._of_root: dict[str, Registry] = {}
        self._of_type: dict[str, Registry] = {}
        self._engines_model: str | None = None
        self._additions = 0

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

    def share(self, model: Model, name: str | None = None) -> None:
        """Adds a model for every tree, under its own name or under this one."""
        self._shared.models.setdefault(name or model.name, model)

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
            raise MissingDependency(OWN_IS_MISSING)
        return self.model(root, name)

    def tool(self, root: str, spec: ToolSpec) -> Tool | None:
        registries = self._own(root)
        if of_its_type := self._of_type.get(spec.owner):
            registries.append(of_its_type)
        if of_its_type or not spec.owner:  # A deploy may have moved a type's tool to the engine.
            registries.append(self._shared)
        for registry in registries:
            if tool := registry.tool(spec):
                return tool
        return None

    def deps(self, root: str, of_the_engine: Any) -> Any:
        supply = self._supply(root)
        return supply.objects.get("deps", of_the_engine) if supply else of_the_engine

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

    def generation(self, root: str) -> tuple[int, int]:
        """A value that changes whenever a run that this engine skipped is worth another look."""
        supply = self._supply(root)
        return self._additions, supply.serial if supply else 0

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
