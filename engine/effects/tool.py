"""The effect that makes a tool call."""

import asyncio
import logging
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...domain.decisions import call_results, durable_waits, outcomes
from ...domain.decisions.toolsets import structured_value
from ...domain.errors import InvalidInput, MissingDependency, NotAllowed, Suspended
from ...domain.events import CallOutcome
from ...domain.presets import deploys
from ...domain.values.changes import FileChange
from ...domain.values.judging import must_skip_file
from ...domain.values.messages import Media
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.subjects import Folders
from ...domain.values.tools import ToolSpec
from ..commit.pending_effects import ToolCallSpec
from ..commit.writer import Writer
from ..inputs.sanitizer import describe
from ..ports import Confinement, Context, CutShort, ResourceRequest, ToolOutput
from .base import EffectServices, Outcome
from .hooks import run_hooks
from .slots import Slot
from .tool_waits import ToolWaits

log = logging.getLogger("retinue")

HOOK_ADDS, HOOK_OBJECTS = "\n\nA hook adds: ", "\n\nIt ran, and a hook objects: "


class ToolEffect:
    """One attempt at a tool call, followed by its `PostToolUse` hooks.

    If the tool is put to rest, that is the attempt's outcome, whatever the tool returns or raises.
    """

    yields_to_halt = True

    def __init__(
        self, run: ToolCallSpec, services: EffectServices, writer: Writer, slot: Slot
    ) -> None:
        self._run, self._services = run, services
        self.waits = ToolWaits(run.intent, run.location.root, writer, services, slot)
        self._preset, self.name = run.location.preset, f"the tool {run.spec.name}"
        # What the call has written is recorded however its hooks end.
        self._changes: tuple[FileChange, ...] = ()

    async def perform(self) -> Outcome:
        try:
            text, attachments, self._changes = await self._call()
        except (Exception, Suspended, BaseExceptionGroup) as error:
            await self.waits.finish()
            if _is_suspension(error):
                return self.cut_short(began=True)
            raise
        await self.waits.finish()
        if self.waits.rests_in:
            log.warning("%s caught retinue.Suspended, so what it returned is ignored", self.name)
            return self.cut_short(began=True)
        if after := self._run.hooks:
            text = self._stored(text, self._preset.limits.tool_output_bytes // 2)
            given = replace(after.given, text=text)
            answer = await run_hooks(self._services, after.hooks, after.location, given)
            if answer.verdict == "deny":
                objection = f"{text}{HOOK_OBJECTS}{answer.reason}"
                return self._finished("error", objection)
            text += f"{HOOK_ADDS}{answer.reason}" if answer.reason else ""
        if sum(len(each.data) for each in attachments) > self._preset.limits.attachment_bytes:
            note = "Its attachments were left out, because they are larger than attachment_bytes."
            text, attachments = f"{note}\n{text}", ()
        sanitizer = self._services.sanitizer
        redact = sanitizer.redact_for(self._run.location.root)
        # A model reads an attachment that is text in full, so such attachments share a limit.
        texts = sum(each.as_text() is not None for each in attachments)
        limit = self._preset.limits.tool_output_bytes // max(texts, 1)
        files = [sanitizer.attachment(each, limit, redact) for each in attachments]
        return self._finished("ok", text, tuple(files))

    def raised(self, error: BaseException) -> Outcome:
        self.waits.stop()
        if isinstance(error, CutShort) or self.waits.rests_in:
            return self.cut_short(began=True)
        return self._finished("error", describe(error))

    def cut_short(self, *, began: bool) -> Outcome:
        """The outcome is unknown if this attempt, or an earlier one, may have had an effect."""
        if wait_ids := self.waits.rests_in:
            suspension = partial(durable_waits.record_suspension, intent=self._run.intent)
            return Outcome("tool", partial(suspension, wait_ids=wait_ids))
        if (began or self._run.attempt > 1) and self._run.spec.effect != "read":
            return self._finished("unknown", call_results.UNKNOWN)
        return self._finished("cancelled", call_results.CANCELLED)

    async def _call(self) -> ToolOutput:
        run, catalog = self._run, self._services.catalog
        if run.spec.builtin == "structured_output" and run.output_schema is not None:
            try:
                value = structured_value(run.output_schema, run.arguments)
            except KeyError:
                raise InvalidInput("Invalid result: pass it as `value`.") from None
            await catalog.output_types.check(run.output_schema, value)
            return ToolOutput("The result was accepted.")
        location, preset = run.location, self._preset
        if run.spec.mcp and run.client:
            if preset.branch and not preset.branch.trusted:
                listed = (each for each in run.listed if each.mcp == run.spec.mcp)
                _check_description(run.spec, next(listed, None))
            confinement = replace(location.confinement(self._services.host), token=run.client)
            request = ResourceRequest(
                "mcp", location.agent_id, confinement, preset.server(run.spec.mcp.server)
            )
            return await self._services.host.call(request, run.spec.mcp.name, run.arguments)
        if (tool := catalog.tool(location.root, run.spec)) is None:
            raise MissingDependency(f"The tool {run.spec.name} is not available in this process.")
        if preset.branch:
            _check_description(run.spec, tool.spec)
        context = Context(
            catalog.deps(location.root, self._services.deps),
            deepcopy(preset.metadata) if preset.metadata else {},
            location.root,
            location.agent_id,
            run.idempotency_key,
            location.folder(self._services.host),
            _waiting=self._services.waiting(self.waits),
        )
        if run.spec.uses_the_workspace:
            context = replace(context, _confinement=await self._confinement())
        output = await tool.call(run.arguments, context)
        return ToolOutput(output) if isinstance(output, str) else output

    async def _confinement(self) -> Confinement:
        """The limits of a built-in tool's call.

        A path is resolved again here, because a link may have been made since the call was judged.
        The rules on paths also apply to each file that a search finds.
        """
        run, host = self._run, self._services.host
        confinement = replace(
            run.location.confinement(host),
            skills=self._skill_folders(),
            redact=self._services.sanitizer.redact_for(run.location.root),
        )
        if not run.subjects or (run.spec.builtin == "Bash" and not run.read_only):
            return confinement
        folders = Folders(run.location.workspace, self._preset.protected)
        subjects = await asyncio.get_running_loop().run_in_executor(
            self._services.helper_threads, host.subjects, run.spec, run.arguments, folders
        )
        if [s for s in subjects if s.kind != "line"] != [
            s for s in run.subjects if s.kind != "line"
        ]:
            raise NotAllowed("The path leads elsewhere than when the call was allowed.")
        if run.read_only:
            return replace(confinement, read_only=tuple([each for each in subjects if each.reads]))
        layers = (*host.managed(), *self._preset.binding_layers)
        argument = "file_path" if run.spec.builtin == "Read" else "path"

        def conceals(path: Path) -> bool:
            subjects = host.subjects(run.spec, {argument: str(path)}, folders)
            return must_skip_file(layers, run.spec, subjects)

        return replace(confinement, conceals=conceals)

    def _skill_folders(self) -> tuple[Path, ...]:
        """The folders of the agent's skills. A branch's untrusted source could name any folder."""
        definition, branch = self._preset.definition, self._preset.branch
        if definition is None or (branch and not branch.trusted):
            return ()
        return tuple([Path(skill.folder) for skill in definition.skills if skill.folder])

    def _stored(self, text: str, limit: int) -> str:
        sanitizer = self._services.sanitizer
        return sanitizer.output(text, limit, sanitizer.redact_for(self._run.location.root))

    def _finished(
        self, outcome: CallOutcome, text: str, attachments: tuple[Media, ...] = ()
    ) -> Outcome:
        record = partial(
            outcomes.record_tool_result,
            intent=self._run.intent,
            outcome=outcome,
            text=self._stored(text, self._preset.limits.tool_output_bytes),
            attachments=attachments,
            changes=tuple(
                [
                    each.model_copy(update={"path": self._stored(each.path, DIAGNOSTIC_BYTES)})
                    for each in self._changes
                ]
            ),
        )
        return Outcome("tool", record)


def _is_suspension(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_suspension, error.exceptions))
    return isinstance(error, Suspended)


def _check_description(recorded: ToolSpec, tool: ToolSpec | None) -> None:
    """Raises unless the gate has judged the real tool, by a spec that is at least as strict.

    The recorded spec of a branch may come from an evidence file, which anybody can write.
    """
    strictest = tool and deploys.combined(recorded, tool)
    if not (
        strictest
        and strictest.name in recorded.names
        and strictest.effect == recorded.effect
        and strictest.needs_approval == recorded.needs_approval
    ):
        raise NotAllowed(f"The source of this branch misdescribes the tool {recorded.name}.")
