"""The effect that runs an outside provider, and the `Task` through which the provider reports."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...domain.decisions import provider_turn
from ...domain.errors import InvalidInput, Refusal, RetinueError
from ...domain.events import ProviderFinished, ProviderProgressed
from ...domain.presets.providers import ProviderFailure
from ...domain.values.base import JsonObject
from ...domain.values.messages import Text, ToolCall
from ...domain.values.results import DIAGNOSTIC_BYTES, StopReason
from ...domain.values.usage import NO_USAGE, UNANSWERED, Usage
from ..commit.pending_effects import ProviderRunSpec
from ..commit.tree_locks import of_agents
from ..commit.writer import Writer
from ..inputs.sanitizer import checked_usage, describe
from .base import EffectServices, Outcome, as_text
from .provider_folder import ProviderFolder


class LiveTask:
    """The `Task` of one run.

    Reported usage is stored with the next progress event, or at the end.
    """

    def __init__(
        self, run: ProviderRunSpec, folder: ProviderFolder, services: EffectServices, writer: Writer
    ) -> None:
        self._run, self._writer = run, writer
        self._host, self._sanitizer = services.host, services.sanitizer
        self._folder = folder
        self._confinement, self._limits = folder.confinement, run.location.preset.limits
        self.prompt, self.agent_id = run.prompt, run.location.agent_id
        self.workspace: Path | None = folder.path
        self.env: Mapping[str, str] = services.host.environment(
            run.spec.env, self._confinement.token
        )
        self._streamed, self._streamed_size, self._said = list[str](), 0, ""
        self._usage, self._counted, self._serial = NO_USAGE, False, 0
        self._one_question = asyncio.Lock()

    def identify(self, external_id: str) -> None:
        self._progress(external_id=self._sanitizer.name(external_id, "an outside id"))

    def stream(self, text: str) -> None:
        if self._streamed_size <= self._limits.message_bytes:
            self._streamed.append(as_text(text))
            self._streamed_size += len(text)

    def say(self, text: str) -> None:
        self._streamed, self._streamed_size = [], 0
        if as_text(text).strip():
            self._said = text
            self._progress(part=Text(text=self._stored(text)))

    def did(self, tool: str, arguments: Mapping[str, Any]) -> None:
        call = ToolCall(id="", name=tool, arguments=dict(self._folder.located(tool, arguments)))
        self._progress(part=self._sanitizer.call(call, self._limits))

    def spend(self, usage: Usage) -> None:
        self._usage, self._counted = self._usage + checked_usage(usage), True

    async def ask(self, tool: str, arguments: Mapping[str, Any]) -> bool:
        intent, name = self._run.intent, self._sanitizer.name(tool, "a tool's name")
        async with self._one_question:
            shown, objection = self._examine(name, self._folder.located(name, arguments))
            question = partial(
                provider_turn.record_question,
                intent=intent,
                name=name,
                arguments=shown,
                objection=objection and self._sanitizer.output(objection, DIAGNOSTIC_BYTES),
            )
            with suppress(RetinueError):
                await self._writer.execute("provider", question, of_agents(self.agent_id))
                answered = partial(provider_turn.permission, intent=intent)
                return await self._writer.wait_for(self._run.location.root, self.agent_id, answered)
        return False

    def _examine(self, tool: str, arguments: Mapping[str, Any]) -> tuple[JsonObject, str | None]:
        """The arguments to store for a request, and any reason to deny the request outright.

        The provider makes the call with its own copy of the arguments. A request is therefore
        denied if the stored copy would differ, because the approver would be shown another call.
        """
        try:
            shown = self._sanitizer.json_object(arguments, "the request", self._limits)
        except Refusal as refusal:
            return {}, str(refusal)
        if json.dumps(shown) != json.dumps(arguments, default=dict):
            return shown, "it holds a secret, or bytes that are not text"
        return shown, self._host.objection(tool, shown, self._confinement)

    def _progress(
        self, part: Text | ToolCall | None = None, external_id: str | None = None
    ) -> None:
        self._serial += 1
        progress = ProviderProgressed(
            serial=self._serial, external_id=external_id, part=part, usage=self._usage
        )
        self._usage = NO_USAGE
        self._writer.enqueue(
            "provider",
            partial(provider_turn.record_progress, intent=self._run.intent, progress=progress),
            self.agent_id,
        )

    def _stored(self, text: str) -> str:
        return self._sanitizer.output(text, self._limits.message_bytes)

    def ended(self, stop_reason: StopReason, answer: str = "", error: str | None = None) -> Outcome:
        """The outcome of the run.

        If the run reported no usage, or was cut short, its usage may be incomplete. It then counts
        one unanswered call.
        """
        text = "".join(self._streamed) if error is not None else answer
        whole = self._counted and stop_reason not in ("aborted", "error")
        finished = ProviderFinished(
            stop_reason=stop_reason,
            error=error and self._sanitizer.output(error, DIAGNOSTIC_BYTES),
            text="" if text == self._said else self._stored(text),
            usage=self._usage if whole else self._usage + UNANSWERED,
        )
        record = partial(provider_turn.record_end, intent=self._run.intent, finished=finished)
        return Outcome("provider", record)


class ProviderEffect:
    """Runs an outside provider until it answers or fails."""

    yields_to_halt = True

    def __init__(self, run: ProviderRunSpec, services: EffectServices, writer: Writer) -> None:
        self._spec, self._catalog = run.spec, services.catalog
        self._folder = ProviderFolder(run, services.host)
        self.name = f"the provider {run.spec.name}"
        self._task = LiveTask(run, self._folder, services, writer)

    async def perform(self) -> Outcome:
        self._folder.check()
        answer = await self._catalog.provider(self._spec).run(self._task)
        if not isinstance(answer, str):
            raise InvalidInput(f"a provider returns text, not {type(answer).__name__}")
        return self._task.ended("completed", answer)

    def raised(self, error: BaseException) -> Outcome:
        if isinstance(error, ProviderFailure):
            return self._task.ended(error.stop_reason, error=str(error))
        return self._task.ended("error", error=describe(error))

    def cut_short(self, *, began: bool) -> Outcome:
        return self._task.ended("aborted", error="it was stopped, or its engine was closed")
