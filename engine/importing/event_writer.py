"""Writes the items of other harnesses' logs as events, each item only once."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath

from ...domain import events as e
from ...domain import ids
from ...domain.aggregates.agent import Agent
from ...domain.decisions import call_results
from ...domain.decisions.stored_presets import store_preset
from ...domain.decisions.tool_calls.agent_tools import LABEL_CHARACTERS
from ...domain.errors import NotFound
from ...domain.events.imported_items import (
    ExternalName,
    ForeignLog,
    ImportedFailure,
    ImportedPrompt,
    ImportedResponse,
    ImportedRunEnd,
    ImportedToolResult,
    ImportedUsage,
)
from ...domain.presets.preset import Preset
from ...domain.values.messages import Text
from ...domain.values.model_calls import Response
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.usage import NO_USAGE, UNANSWERED, Usage
from ..commit.unit_of_work import UnitOfWork
from ..inputs.sanitizer import LONGEST_NAME, Sanitizer
from .units import ImportedStep, ImportUnit

ERASED = "its tree has been erased from this store"
LONGEST_PATH = 4_096


@dataclass(slots=True)
class _ImportProgress:
    """How far one agent's file has been copied. It is stored as an `import.reached` event."""

    log: ForeignLog
    agent: Agent
    time: float
    said: int = 0
    heard: int = 0
    calls: list[str] = field(default_factory=list)
    usage: Usage = NO_USAGE


@lru_cache(4096)
def agent_id(source: e.ImportSource, name: ExternalName) -> str:
    """The id of an imported agent. It is derived, so importing a log again finds the same agent."""
    return ids.digest(repr(("import", source, *name)))


class ImportWriter:
    """Turns imported items into events, each dated as in its log. It runs no agent."""

    def __init__(self, unit: UnitOfWork, sanitizer: Sanitizer) -> None:
        # How many agents this writer has created.
        self.introduced = 0
        self._unit, self._sanitizer = unit, sanitizer
        self._progress: dict[str, _ImportProgress] = {}
        # The agents that have a run open according to their logs, at the latest unit given so far.
        self._running: set[str] = set()
        self._presets: dict[str | None, Preset] = {}

    def introduce(self, log: ForeignLog, parent_id: str | None) -> None:
        """Creates the log's agent, unless it exists.

        Raises `NotFound` if its tree has been erased.
        """
        if self._unit.find(own_id := agent_id(log.source, log.name)):
            return
        if self._unit.store.stream(own_id, 0, 1):
            raise NotFound(ERASED)
        self._unit.set_time(log.started)
        self.introduced += 1
        parent = self._unit.agent(parent_id) if parent_id else None
        agent, preset = Agent(own_id, parent.root if parent else own_id), self._preset(None)
        route: e.Route = "imported" if parent else "root"
        step, call = self._call_of(parent, log.call_id) if parent else (None, None)
        ordinal = parent.children + 1 if parent else 0
        if parent:
            self._unit.emit(
                parent, e.ChildAdded(child=own_id, ordinal=ordinal, route=route, call=call)
            )
        header = e.AgentSpawned(
            parent=parent_id,
            depth=parent.depth + 1 if parent else 0,
            ordinal=ordinal,
            route=route,
            preset=preset.id,
            step=step,
            call=call,
        )
        self._unit.emit(agent, header)
        descriptor = e.AgentDescribed(
            label=" ".join(self._sanitizer.redact(log.label).split())[:LABEL_CHARACTERS],
            mode=e.MODES[route],
            provider=f"imported:{log.source}",
            agent_type=log.agent_type and self._short(log.agent_type),
        )
        self._unit.emit(agent, descriptor)
        external_id = self._short(log.name.external_id)
        self._unit.emit(agent, e.AgentImported(source=log.source, external_id=external_id))
        store_preset(self._unit, self._unit.agent(agent.root), preset)

    def locate(self, log: ForeignLog) -> None:
        """Records the agent's project, unless it is recorded or the log does not give it."""
        agent = self._unit.agent(agent_id(log.source, log.name))
        if log.location and not agent.located:
            self._unit.set_time(agent.reached.time if agent.reached else log.started)
            project, branch = (
                text and self._sanitizer.output(text, LONGEST_PATH) for text in log.location
            )
            self._unit.emit(agent, e.AgentLocated(project=project, git_branch=branch))

    def copy(
        self, log: ForeignLog, units: list[ImportUnit]
    ) -> list[ImportedToolResult | ImportedFailure]:
        """Writes the items that are not stored yet.

        Returns the tool results that fit no open call, and the failures that belong to a run whose
        ending an earlier import has inferred and stored.
        """
        progress = self._progress_of(log)
        agent, heard = progress.agent, progress.heard
        strays: list[ImportedToolResult | ImportedFailure] = []
        for imported in units:
            if isinstance(imported, ImportedStep):
                self._write_step(
                    progress, [piece for piece in imported.pieces if piece.line > progress.said]
                )
            elif isinstance(imported, ImportedFailure):
                # Format 1 kept no failures, so it may have stored a response that came later.
                if imported.line > max(heard, progress.said):
                    progress.heard = imported.line
                    if agent.run is None and agent.id in self._running:
                        strays.append(imported)
                    else:
                        self._write_failure(progress, imported)
            elif imported.line is None or imported.line > heard:
                progress.heard = max(progress.heard, imported.line or 0)
                self._set_time(progress, imported.time)
                if isinstance(imported, ImportedPrompt):
                    self._write_prompt(progress, imported)
                elif isinstance(imported, ImportedRunEnd):
                    self._write_run_end(progress, imported)
                elif not self._write_tool_result(progress, imported):
                    strays.append(imported)
            if isinstance(imported, ImportedRunEnd):
                self._running.discard(agent.id)
            elif not isinstance(imported, ImportedToolResult):
                self._running.add(agent.id)
        return strays

    def finish(self, log: ForeignLog) -> None:
        self._record_progress(log, whole=True)

    def record_all_progress(self) -> None:
        """Records how far each open file has been copied. Every commit ends with this."""
        for progress in list(self._progress.values()):
            self._record_progress(progress.log, whole=False)

    def file_of(self, log: ForeignLog) -> str:
        return self._short(PurePath(log.path).name)

    def _record_progress(self, log: ForeignLog, *, whole: bool) -> None:
        """Records how far the file has been copied, if that has changed."""
        progress = self._progress_of(log)
        agent = self._progress.pop(progress.agent.id).agent
        before, (lines, digests) = agent.reached, log.identities
        identified = (before and before.identified) or 0
        first = bisect_right(lines, identified)
        end = len(lines) if whole else bisect_right(lines, max(progress.said, progress.heard))
        reached = e.ImportReached(
            file=self.file_of(log),
            size=log.size,
            whole=whole,
            said=progress.said,
            heard=progress.heard,
            calls=tuple(progress.calls),
            usage=progress.usage,
            time=progress.time,
            identified=lines[end - 1] if end > first else identified,
            identities=tuple(f"{digest:016x}" for digest in digests[first:end]),
            origins=tuple(map(self._short, log.origins)),
        )
        if (
            before is None
            or (reached.said, reached.heard) != (before.said, before.heard)
            or reached.identified != before.identified
            or (whole and (not before.whole or reached.size > before.size))
        ):
            self._set_time(progress, progress.time)
            self._unit.emit(agent, reached)

    def _progress_of(self, log: ForeignLog) -> _ImportProgress:
        if (progress := self._progress.get(own_id := agent_id(log.source, log.name))) is None:
            progress = self._progress[own_id] = self._load(log)
        return progress

    def _load(self, log: ForeignLog) -> _ImportProgress:
        agent = self._unit.agent(agent_id(log.source, log.name))
        if (at := agent.reached) is None:
            return _ImportProgress(log, agent, log.started)
        return _ImportProgress(log, agent, at.time, at.said, at.heard, list(at.calls), at.usage)

    def _set_time(self, progress: _ImportProgress, time: float) -> None:
        progress.time = time
        self._unit.set_time(time)

    def _call_of(self, parent: Agent, call_id: str | None) -> tuple[int | None, int | None]:
        """The step and the index of the call with this id, if the parent's last step made it."""
        at = self._progress.get(parent.id) or parent.reached
        if call_id and at and (call_id := self._short(call_id)) in at.calls:
            return parent.steps - 1, at.calls.index(call_id)
        return None, None

    def _write_prompt(self, progress: _ImportProgress, prompt: ImportedPrompt) -> None:
        agent = progress.agent
        order: e.MessageKind = "followup" if agent.parent and agent.runs else "prompt"
        message = e.MessageAccepted(
            id=ids.message_id(agent.id, agent.version + 1),
            kind="notice" if prompt.notice else order,
            sender="" if prompt.notice else agent.parent or e.OPERATOR,
            parts=(
                Text(
                    text=self._sanitizer.output(prompt.text, self._sanitizer.limits.message_bytes)
                ),
            ),
        )
        self._unit.emit(agent, message)
        self._open_run(progress)

    def _write_step(
        self, progress: _ImportProgress, pieces: list[ImportedResponse | ImportedUsage]
    ) -> None:
        if not pieces:
            return
        agent, progress.said = progress.agent, pieces[-1].line
        used = [piece for piece in pieces if isinstance(piece, ImportedUsage)]
        own = [piece.usage for piece in used if piece.model is None]
        usage = sum(own, NO_USAGE)
        if said := [piece for piece in pieces if isinstance(piece, ImportedResponse)]:
            self._write_request(progress, said[0].time, said[0].model)
            self._set_time(progress, said[-1].time)
            self._write_response(
                progress, Response(tuple(p for each in said for p in each.parts), usage)
            )
        elif own:
            self._set_time(progress, pieces[-1].time)
            self._unit.emit(agent, e.UsageAdded(usage=usage))
        progress.usage += usage
        for piece in used:
            if piece.model is not None:
                self._set_time(progress, max(progress.time, piece.time))
                nested = e.UsageAdded(usage=piece.usage, model=self._short(piece.model))
                self._unit.emit(agent, nested)
                progress.usage += piece.usage

    def _write_request(self, progress: _ImportProgress, answered: float, model: str | None) -> None:
        """Writes the request of a model call, dated to the last item before the call's outcome."""
        agent = progress.agent
        self._set_time(progress, min(progress.time, answered))
        self._open_turn(progress, model)
        request = e.ModelRequested(
            step=agent.steps, attempt=agent.attempts + 1, fingerprint="", renderer=0
        )
        self._unit.emit(agent, request)

    def _write_failure(self, progress: _ImportProgress, failure: ImportedFailure) -> None:
        self._write_request(progress, failure.time, failure.model)
        self._set_time(progress, failure.time)
        failed = e.ModelFailed(
            step=progress.agent.steps,
            kind="passing" if failure.is_passing else "permanent",
            error=self._sanitizer.output(failure.error, DIAGNOSTIC_BYTES),
            text="",
            retry_after=None,
            retry_at=None,
        )
        self._unit.emit(progress.agent, failed)
        progress.usage += UNANSWERED

    def _write_response(self, progress: _ImportProgress, response: Response) -> None:
        agent, step = progress.agent, progress.agent.steps
        parts = self._sanitizer.response(response, self._sanitizer.limits).parts
        self._unit.emit(
            agent, e.ModelResponded(step=step, parts=parts, finish="stop", usage=response.usage)
        )
        made = [part for part in parts if part.type == "tool_call"]
        progress.calls = [call.id for call in made]
        for index, call in enumerate(made):
            self._unit.emit(agent, e.ToolStarted(step=step, call=index, name=call.name))

    def _write_tool_result(self, progress: _ImportProgress, result: ImportedToolResult) -> bool:
        running = progress.agent.turn and progress.agent.turn.running
        call_id = self._short(result.call_id)
        for call in running.values() if running else ():
            if progress.calls[call.index] == call_id:
                text = self._sanitizer.output(result.text, self._sanitizer.limits.tool_output_bytes)
                call_results.finish(self._unit, progress.agent, call, result.outcome, text)
                return True
        return False

    def _write_run_end(self, progress: _ImportProgress, ended: ImportedRunEnd) -> None:
        agent, ending = progress.agent, ended.ending
        if (run := agent.run) is None:
            return
        if agent.turn or len(agent.inbox):
            self._open_turn(progress, None)
            self._unit.emit(agent, e.TurnEnded(stop_reason=ending.stop_reason))
        diagnostic = ending.diagnostic and self._sanitizer.output(
            ending.diagnostic, DIAGNOSTIC_BYTES
        )
        result = e.RunEnded(
            run=run.id,
            status=ending.status,
            stop_reason=ending.stop_reason,
            error_code=ending.error_code,
            diagnostic=diagnostic,
            output_at=run.output_at,
            structured=None,
            usage=progress.usage,
            answers=(),
        )
        self._unit.emit(agent, result)

    def _open_run(self, progress: _ImportProgress) -> None:
        if (agent := progress.agent).run is None:
            progress.usage = NO_USAGE
            run_id = ids.run_id(agent.id, agent.runs + 1)
            self._unit.emit(agent, e.RunStarted(run=run_id, engine=e.IMPORT))

    def _open_turn(self, progress: _ImportProgress, model: str | None) -> None:
        """Makes sure that a turn is open, with no open call and no unread message.

        If the model has changed, this starts a new turn, because a turn has one preset.
        """
        self._open_run(progress)
        agent = progress.agent
        for call in list(agent.turn.running.values()) if agent.turn else ():
            call_results.finish(
                self._unit, agent, call, "unknown", "The log has no result for this call."
            )
        if model and (preset := self._preset(self._short(model))).id != agent.preset:
            if agent.turn:
                self._unit.emit(agent, e.TurnEnded(stop_reason="completed"))
            store_preset(self._unit, self._unit.agent(agent.root), preset)
            self._unit.emit(agent, e.PresetChanged(preset=preset.id))
        unread = agent.inbox.orders | agent.inbox.news
        read = tuple(sorted(unread, key=lambda message_id: unread[message_id].version))
        if agent.turn is None:
            self._unit.emit(agent, e.TurnStarted(read=read))
        elif read:
            self._unit.emit(agent, e.MessageRead(read=read))

    def _preset(self, model: str | None) -> Preset:
        if model not in self._presets:
            self._presets[model] = Preset(model=model)
        return self._presets[model]

    def _short(self, name: str) -> str:
        return self._sanitizer.output(name, LONGEST_NAME)
