"""Decides which of an agent's tools a model is offered."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from pydantic_ai.models import Model, ModelRequestParameters

from ...domain.values.tools import ToolSpec
from .bounded_map import BoundedMap
from .clients import api_of
from .tool_schemas import MendedTool, mend, without_schema

_MOST_TOOLS_ON_CHAT = 128


@dataclass(slots=True)
class ToolList:
    """The tools of one request, in order, and the names of the tools that were left out."""

    offered: list[MendedTool] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    adjustments: list[str] = field(default_factory=list)

    @property
    def note(self) -> str:
        """What the model is told about the tools that were left out."""
        names = ", ".join(self.left_out)
        return names and f"These tools cannot be used, because your server refuses them: {names}."


class ToolChooser:
    """Mends tools for one model, and remembers the results because many requests repeat them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        api = api_of(model)
        self._most = _MOST_TOOLS_ON_CHAT if api == "chat" else None
        self._plain_keys = api not in ("chat", "responses") or "claude" in model.model_name.lower()
        # The key is the spec's `id`. The value holds the spec, so that the `id` is not reused.
        self._mended: BoundedMap[int, tuple[ToolSpec, MendedTool | None]] = BoundedMap(2048)

    def choose(
        self, specs: Sequence[ToolSpec], refused: Container[str], most: int | None
    ) -> ToolList:
        """`refused` holds the ids of tools, and `most` a limit, that the server has made known."""
        tools = ToolList()
        for spec in specs:
            _, tool = self._mended.get(id(spec)) or self._mended.put(id(spec), self._mend(spec))
            # Without this tool the run could not give its result.
            if tool and tool.id in refused and spec.builtin == "structured_output":
                tools.offered.append(without_schema(tool))
            elif tool and tool.id not in refused:
                tools.offered.append(tool)
            else:
                reason = "the server refused it" if tool else "its schema cannot be sent"
                tools.left_out.append(spec.name)
                tools.adjustments.append(f"The tool {spec.name} was left out, because {reason}.")
        if (most := most or self._most) and len(tools.offered) > most:
            _keep_at_most(tools, most)
        tools.adjustments += [each for tool in tools.offered for each in tool.adjustments]
        return tools

    def _mend(self, spec: ToolSpec) -> tuple[ToolSpec, MendedTool | None]:
        try:
            tool = mend(spec, plain_keys=self._plain_keys)
            # pydantic-ai rewrites schemas for each vendor, and raises an error for some.
            parameters = ModelRequestParameters(function_tools=[tool.definition])
            self._model.customize_request_parameters(parameters)
        except Exception:  # A schema from an MCP server can be malformed in any way.
            return spec, None
        return spec, tool


def _keep_at_most(tools: ToolList, most: int) -> None:
    """Leaves out the last MCP tools first, then the user's own tools, and Retinue's tools last."""
    ranked = sorted(tools.offered, key=lambda t: (t.spec.builtin is None, t.spec.mcp is not None))
    surplus = [tool.spec.name for tool in ranked[most:]]
    tools.offered = [tool for tool in tools.offered if tool.spec.name not in surplus]
    tools.left_out += surplus
    tools.adjustments.append(
        f"The server takes at most {most} tools, so these were left out: {', '.join(surplus)}."
    )
