"""The models, tools and providers that this engine has. The log holds their names, but no code."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from inspect import isawaitable
from pathlib import Path

from ...domain.decisions.tool_calls.approvals import Approval
from ...domain.decisions.tool_calls.dispatch import BUILTINS
from ...domain.errors import Refusal
from ...domain.presets.preset import Preset
from ...domain.presets.providers import ProviderSpec
from ...domain.values.model_calls import Endpoint
from ...domain.values.tools import ToolSpec
from ..lookups import look_up
from ..ports import Approver, Launcher, Model, OutputChecker, Provider, Tool


@dataclass(slots=True)
class _Registry:
    """The models and tools of one root, or of the whole engine."""

    models: dict[str, Model] = field(default_factory=dict)
    tools: dict[tuple[str | None, str], Tool] = field(default_factory=dict)


class Catalog:
    """Finds the model, tool or provider that a preset names.

    Within a tree, an object that was given for its root hides an object of the same name that was
    given for the whole engine.
    """

    def __init__(
        self,
        connect: Callable[[str], Model],
        connect_provider: Callable[[ProviderSpec], Provider],
        output_types: OutputChecker,
        launcher: Launcher,
        *,
        runs_agents: bool = True,
        approver: Approver | None = None,
    ) -> None:
        self.output_types, self.launcher, self.approver = output_types, launcher, approver
        self.providers: dict[str, Provider] = {}
        self._connect, self._connect_provider = connect, connect_provider
        self._runs_agents = runs_agents
        self._shared = _Registry()
        self._of_root: dict[str, _Registry] = {}
        # Counts additions, so that recovery knows when a run it had to skip is worth another look.
        self.generation = 0

    def add(self, root: str | None, model: Model | None = None, tools: Iterable[Tool] = ()) -> None:
        """Registers a model and tools for one root, or for the whole engine if `root` is None."""
        new_tools = {(tool.spec.builtin, tool.spec.name): tool for tool in tools}
        if model or new_tools:
            registry = self._registry(root)
            registry.tools |= new_tools
            registry.models |= {model.name: model} if model else {}
            self.generation += 1

    def share(self, model: Model) -> None:
        """Adds a model that any engine could connect to by its name."""
        self._shared.models.setdefault(model.name, model)

    def add_for_child(self, root: str, model: Model, stored_as: str | None, suffix: str) -> str:
        """Registers a child's own model without hiding another, and returns its name for presets.

        If the model's name is taken, the name gets `suffix`, which no other engine uses. After a
        restart, such a child therefore runs only when the program repeats the call that started it,
        and so passes the object again. `stored_as` is the name that the first call stored.
        """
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
            self.generation += 1
        return name

    def model(self, root: str | None, name: str) -> Model:
        """The model with this name, connected if need be.

        Raises a `Refusal` that says why if it cannot.
        """
        if (model := self._known_model(root, name)) is None:
            model = look_up(f"connecting the model {name}", lambda: self._connect(name))
            model = self._shared.models.setdefault(name, model)
        return model

    def tool(self, root: str, spec: ToolSpec) -> Tool | None:
        key = (spec.builtin, spec.name)
        return self._of_root.get(root, self._shared).tools.get(key) or self._shared.tools.get(key)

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

    def missing(self, root: str, preset: Preset) -> list[str]:
        if not self._runs_agents:
            return ["the right to run agents"]
        missing = [
            f"the tool {spec.name}"
            for spec in preset.tools
            if spec.builtin not in BUILTINS and not spec.mcp and self.tool(root, spec) is None
        ]
        folder = preset.workspace
        if folder and not look_up(f"looking for the folder {folder}", Path(folder).is_dir):
            missing.append(f"the workspace {folder}")
        if not (outside := preset.outside) and preset.model is None:
            return [*missing, "a model (--model, or pass model= to open(), root() or this call)"]
        try:
            self.provider(outside) if outside else self.model(root, preset.model or "")
        except Refusal as refusal:
            what = f"provider {outside.name}" if outside else f"model {preset.model}"
            missing.append(f"the {what} ({refusal})")
        return missing

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        tools = {spec.name: self.tool(root, spec) for spec in preset.tools}
        return self.launcher.missing(preset, tools, self._known_model(root, preset.model or ""))

    def endpoints(self, root: str, model: str) -> Sequence[Endpoint]:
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

    async def close(self) -> None:
        for registry in (self._shared, *self._of_root.values()):
            for model in registry.models.values():
                await model.close()

    def _registry(self, root: str | None) -> _Registry:
        return self._shared if root is None else self._of_root.setdefault(root, _Registry())

    def _known_model(self, root: str | None, name: str) -> Model | None:
        registry = self._of_root.get(root or "", self._shared)
        return registry.models.get(name) or self._shared.models.get(name)
