"""Works out a root's settings from the arguments of `Engine.root`, `for_root` and `open`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from ..adapters.config.merge_policies import over
from ..adapters.models.connect import ModelLike, is_a_name
from ..domain.decisions.root_settings import RootSettings
from ..domain.decisions.roots import RootPlan
from ..domain.errors import MissingDependency, NotFound, validating
from ..domain.presets.preset import OwnSetting
from ..domain.values.authority import Policy
from ..domain.values.base import JsonObject
from ..domain.values.tools import OF_THE_ROOT, ToolSpec
from ..domain.values.usage import Budget
from ..engine.inputs.supplies import Supply
from ..engine.ports import Tool
from ..engine.runtime import Runtime
from .arguments import Inputs, ToolLike, as_tools


@dataclass(frozen=True, slots=True)
class RootOpener:
    """Opens the roots of one engine. An argument outranks `for_root`, which outranks `open`.

    `defaults` are the settings of `open`. `on_opened` is told what each opening has changed.
    """

    runtime: Runtime
    inputs: Inputs
    defaults: RootSettings
    configured_policy: Policy | None
    on_opened: Callable[[RootPlan], None]

    async def open(
        self,
        name: str,
        given: Mapping[str, Any],
        model: ModelLike | None,
        tools: Iterable[ToolLike] | None,
        budget: Budget | None,
        *,
        create: bool,
    ) -> str:
        """Opens the root and returns its id. `given` holds checked fields of `RootSettings`."""
        catalog = self.runtime.catalog
        own = {key: value for key, value in given.items() if value is not None}
        if "policy" in own:
            own["policy"] = over(self.configured_policy, own["policy"])
        if model is None and "agent_type" in own:
            of_type = self.defaults.roster_or(None).named(own["agent_type"]).model
            # The catalog already has a type's model object, under the name in its definition.
            model = of_type if of_type and is_a_name(of_type) else None
            own |= {"model": of_type, "own_model": ""} if of_type else {}
        own_model = None if model is None else await self.inputs.model(model)
        if own_model:
            replaces = not isinstance(model, str) and catalog.has_other_model_like(own_model)
            own |= {"model": own_model.name, "own_model": own_model.name if replaces else ""}
        own_tools = None if tools is None else as_tools(tools)
        if own_tools is not None:
            own["tools"] = self._specs(own_tools, catalog.has_other_tool_like)
        own["own_settings"] = [each for each in get_args(OwnSetting) if each in own]
        with validating():
            budget = None if budget is None else Budget.model_validate(budget)
        supply = await self._supply(name, own.get("metadata"), create=create)
        with validating():
            defaults = dict(self.defaults) | {"of_the_engine": self.defaults}
            settings = RootSettings.model_validate(defaults | self._supplied(supply, own) | own)
        plan = await self.runtime.commands.open_root(
            name, settings, budget, own_model, own_tools or (), create=create, supply=supply
        )
        self.on_opened(plan)
        return plan.id

    async def _supply(
        self, name: str, metadata: JsonObject | None, *, create: bool
    ) -> Supply | None:
        """Calls `for_root`, if there is one. Its failure keeps only a new root from opening."""
        if (supplies := self.runtime.catalog.supplies) is None:
            return None
        stored = await self.runtime.query(lambda view: view.root_named(name))
        if not (stored or create):
            raise NotFound(f"there is no root {name[:80]!r}")
        if metadata is None:
            metadata = stored.metadata if stored else {}
        supply = await supplies.call(name, metadata)
        if supply.failure and not stored:
            raise MissingDependency(f"the root {name[:80]!r} was not created: {supply.failure}")
        return supply

    def _supplied(self, supply: Supply | None, own: Mapping[str, Any]) -> dict[str, Any]:
        """The settings from `for_root`. If that has failed, the root keeps what it has."""
        if supply is None:
            return {}
        if supply.failure:
            return {"model": None, "tools": None, "for_root_failed": True}
        objects, settings = supply.objects, dict[str, Any]()
        if model := objects.get("model"):
            settings |= {"model": model.name, "own_model": model.name}
        if "tools" in objects:
            settings["tools"] = self._specs(objects["tools"], lambda tool: not tool.spec.builtin)
        return settings | {"supplied": sorted(key for key in objects if key not in own)}

    def _specs(self, tools: Sequence[Tool], is_own: Callable[[Tool], bool]) -> list[ToolSpec]:
        """The tools as a preset stores them, with a mark on those that no other may replace."""
        specs = ((self.inputs.sanitizer.spec(tool.spec), is_own(tool)) for tool in tools)
        return [s.model_copy(update={"owner": OF_THE_ROOT}) if own else s for s, own in specs]
