"""The models and tools that were given for one root, one agent type or the whole engine."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...domain.values.tools import ToolSpec
from ..ports import Model, Tool


@dataclass(slots=True)
class Registry:
    """Models by their names, and tools by their names and their aliases."""

    models: dict[str, Model] = field(default_factory=dict)
    _tools: dict[tuple[str | None, str], Tool] = field(default_factory=dict)

    def add(self, model: Model | None, tools: Iterable[Tool]) -> None:
        self.models |= {model.name: model} if model else {}
        for tool in tools:
            spec = tool.spec
            self._tools |= {(spec.builtin, name): tool for name in (spec.name, *spec.aliases)}

    def tool(self, spec: ToolSpec) -> Tool | None:
        """The tool that has the spec's name, or else one of the spec's former names."""
        for name in (spec.name, *spec.aliases):
            if tool := self._tools.get((spec.builtin, name)):
                return tool
        return None
