"""The `Environment` of a running engine: its models and tools, and the machine that it is on."""

import sys
from collections.abc import Sequence
from typing import Protocol

from pydantic_core import to_json

from ...domain.aggregates.agent import Agent
from ...domain.decisions.context import EngineKind, Environment, ModelWait
from ...domain.decisions.toolsets import Toolset
from ...domain.events import Cut
from ...domain.presets.preset import Preset
from ...domain.values.authority import Layer
from ...domain.values.base import JsonObject
from ...domain.values.subjects import Folders, Subject
from ...domain.values.tools import ToolSpec
from ...projections.conversation import summaries
from ..admission.controller import AdmissionController
from ..lookups import look_up
from ..ports import Capabilities, Host
from .conversation_cache import ConversationCache


class EngineEnvironment(Environment, Protocol):
    """The domain's `Environment`, with what only the engine asks of it."""

    def before_transaction(self) -> None:
        """Reads what most transactions need from the machine, before the write lock is taken."""

    def admit_model_call(self, agent: Agent, preset: Preset) -> ModelWait | None:
        """Returns None if the agent may call its model now."""

    def seconds_in_line(self, agent: Agent) -> float:
        """How long the agent's call waited for its turn while the vendor was accepting others."""

    def summary_boundary(
        self, agent: Agent, toolset: Toolset, conversations: ConversationCache
    ) -> Cut | None:
        """The part of the transcript to summarise so that the next request fits the model."""


class LiveEnvironment:
    """An environment that answers from the engine's catalog and from its host.

    An environment in which no agent runs needs no `admission`.
    """

    def __init__(
        self,
        capabilities: Capabilities,
        host: Host,
        engine_kind: EngineKind,
        admission: AdmissionController | None = None,
    ) -> None:
        self._admission = admission
        self._capabilities, self._host, self._engine_kind = capabilities, host, engine_kind
        self._managed: Sequence[Layer] | None = None

    def before_transaction(self) -> None:
        self._managed = self._host.managed()

    @property
    def host(self) -> str:
        return self._host.name

    def reaches(self, folder: str) -> bool:
        return look_up(f"looking for the folder {folder}", lambda: self._host.reaches(folder))

    def is_supplied(self, root: str) -> bool:
        return self._capabilities.is_supplied(root)

    def missing(self, root: str, preset: Preset) -> Sequence[str]:
        return self._capabilities.missing(root, preset)

    def missing_elsewhere(self, root: str, preset: Preset) -> Sequence[str]:
        return self._capabilities.missing_elsewhere(root, preset)

    def missing_for_call(self, root: str, preset: Preset, tool: ToolSpec | None) -> str | None:
        return self._capabilities.missing_for_call(root, preset, tool)

    def unpriced(self, root: str, model: str) -> Sequence[str]:
        return [each.name for each in self._capabilities.endpoints(root, model) if not each.priced]

    def argument_problem(self, root: str, tool: ToolSpec, arguments: JsonObject) -> str | None:
        return look_up(
            f"checking the arguments of a call of {tool.name}",
            lambda: self._capabilities.argument_problem(root, tool, arguments),
            (root, to_json([tool, arguments])),
        )

    def has_approver(self) -> bool:
        return self._capabilities.has_approver()

    def relays(self, preset: Preset) -> bool:
        return self._engine_kind != "program" and preset.attended

    def managed(self) -> Sequence[Layer]:
        return self._host.managed() if self._managed is None else self._managed

    def subjects(
        self, tool: ToolSpec, arguments: JsonObject, folders: Folders
    ) -> Sequence[Subject]:
        return look_up(
            f"finding what a call of {tool.name} acts on",
            lambda: self._host.subjects(tool, arguments, folders),
            (tool.builtin, folders, to_json(arguments)),
        )

    def with_own_objects(self, root: str, preset: Preset, of_root: Preset) -> Preset:
        return self._capabilities.with_own_objects(root, preset, of_root)

    def adapted(self, agent: Agent, preset: Preset) -> Preset:
        return self._capabilities.adapted(agent.root, preset)

    def as_recorded(self, root: str, preset: Preset) -> Preset:
        return preset

    def admit_model_call(self, agent: Agent, preset: Preset) -> ModelWait | None:
        return self._admission.admit(agent, preset) if self._admission else None

    def seconds_in_line(self, agent: Agent) -> float:
        return self._admission.seconds_in_line(agent.id) if self._admission else 0.0

    def summary_boundary(
        self, agent: Agent, toolset: Toolset, conversations: ConversationCache
    ) -> Cut | None:
        preset = toolset.preset
        known = preset.limits.context_tokens or self._capabilities.context_tokens(
            agent.root, preset.model or ""
        )
        window = min(filter(None, (known, agent.window)), default=None)
        if window is None:
            return None
        refused = agent.open_turn.overflow is not None
        return summaries.plan(
            conversations.of(agent), toolset, min(window, sys.maxsize), refused=refused
        )
