"""Writes the items of other harnesses' logs as events, each of them once."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

from ...domain import events as e
from ...domain import ids
from ...domain.aggregates.agent import Agent
from ...domain.decisions import call_results
from ...domain.decisions.roots import store_preset
from ...domain.decisions.tool_calls.agent_tools import LABEL_CHARACTERS
from ...domain.errors import NotFound
from ...domain.events.codec import Record, timestamp
from ...domain.events.imported_items import Ended, ForeignLog, Name, Returned, Said, Spent, Told
from ...domain.presets.preset import Preset
from ...domain.values.messages import Text
from ...domain.values.model_calls import Response
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.usage import NOTHING, Usage
from ..commit.unit_of_work import Head
from ..inputs.sanitizer import LONGEST_NAME, Intake
from ..ports import Ports, Unable

ERASED = "its tree has been erased from this store"


class Step(NamedTuple):
    """All that the file has of one response."""

    time: float
    pieces: list[Said | Spent]


Passage: TypeAlias = Told | Step | Returned | Ended


@dataclass(slots=True)
class _Place:
    """An `import.reached` in the making."""

    log: ForeignLog
    agent: Agent
    time: float
    said: int = 0
    heard: int = 0
    calls: list[str] = field(default_factory=list)
    usage: Usage = NOTHING


def agent_id(source: e.Source, name: Name) -> str:
    return ids.digest(repr(("import", source, *name)))


class Scribe(Head):
    """A head that runs nobody, and dates each event as its log does."""

    def __init__(self, ports: Ports, intake: Intake) -> None:
        with ports.store.reading():
            position = ports.store.head()
        super().__init__(ports, Unable(), ports.random_bytes(6).hex(), "program", position)
        self.introduced = 0
        self._intake, self._cause = intake, e.IMPORT
        self._places: dict[str, _Place] = {}
        self._presets: dict[str | None, Preset] = {}

    def introduce(self, log: ForeignLog, parent_id: str | None) -> None:
        if self.find(own_id := agent_id(log.source, log.name)):
            return
        if self.store.stream(own_id, 0, 1):
            raise NotFound(ERASED)
        self._time, self.introduced = timestamp(log.started), self.introduced + 1
        parent = self.agent(parent_id) if parent_id else None
        agent, preset = Agent(own_id, parent.root if parent else own_id), self._preset(None)
        route: e.Route = "imported" if parent else "root"
        step, call = self._call_of(parent, log.call_id) if parent else (None, None)
        ordinal = parent.children + 1 if parent else 0
        if parent:
            self.emit(parent, e.ChildAdded(child=own_id, ordinal=ordinal, route=route, call=call))
        header = e.AgentSpawned(
            parent=parent_id,
            depth=parent.depth + 1 if parent else 0,
            ordinal=ordinal,
            route=route,
            preset=preset.id,
            step=step,
            call=call,
        )
        self.emit(agent, header)
        descriptor = e.AgentDescribed(
            label=" ".join(self._intake.redact(log.label).split())[:LABEL_CHARACTERS],
            mode=e.MODES[route],
            provider=f"imported:{log.source}",
            agent_type=log.agent_type and self._short(log.agent_type),
        )
        self.emit(agent, descriptor)
        external_id = self._short(log.name.external_id)
        self.emit(agent, e.AgentImported(source=log.source, external_id=external_id))
        store_preset(self, self.agent(agent.root), preset)

    def copy(self, log: ForeignLog, passages: list[Passage]) -> list[Returned]:
        """Passes over what is stored already. Returns the results that fit no call."""
        place, strays = self._place(log), []
        heard = place.heard
        for passage in passages:
            if isinstance(passage, Step):
                self._step(place, [piece for piece in passage.pieces if piece.line > place.said])
            elif passage.line is None or passage.line > heard:
                place.heard = max(place.heard, passage.line or 0)
                self._at(place, passage.time)
                if isinstance(passage, Told):
                    self._told(place, passage)
                elif isinstance(passage, Ended):
                    self._ended(place, passage)
                elif not self._returned(place, passage):
                    strays.append(passage)
        return strays

    def finish(self, log: ForeignLog) -> None:
        self._mark(log, whole=True)

    def commit(self) -> int:
        """Returns the number of events."""
        for place in list(self._places.values()):
            self._mark(place.log, whole=False)
        emitted = self.emitted
        self.write()
        return emitted

    def file_of(self, log: ForeignLog) -> str:
        return self._short(PurePath(log.path).name)

    def _mark(self, log: ForeignLog, *, whole: bool) -> None:
        """Records how far the file has been copied, if that is news."""
        place = self._place(log)
        agent = self._places.pop(place.agent.id).agent
        before = agent.reached
        reached = e.ImportReached(
            file=self.file_of(log),
            size=log.size,
            whole=whole,
            said=place.said,
            heard=place.heard,
            calls=tuple(place.calls),
            usage=place.usage,
            time=place.time,
        )
        if (
            before is None
            or (reached.said, reached.heard) != (before.said, before.heard)
            or (whole and (not before.whole or reached.size > before.size))
        ):
            self._at(place, place.time)
            self.emit(agent, reached)

    def _follow(self, record: Record) -> None:
        self.touched[record.stream] = None

    def _place(self, log: ForeignLog) -> _Place:
        if (place := self._places.get(own_id := agent_id(log.source, log.name))) is None:
            place = self._places[own_id] = self._load(log)
        return place

    def _load(self, log: ForeignLog) -> _Place:
        agent = self.agent(agent_id(log.source, log.name))
        if (at := agent.reached) is None:
            return _Place(log, agent, log.started)
        return _Place(log, agent, at.time, at.said, at.heard, list(at.calls), at.usage)

    def _at(self, place: _Place, time: float) -> None:
        place.time, self._time = time, timestamp(time)

    def _call_of(self, parent: Agent, call_id: str | None) -> tuple[int | None, int | None]:
        at = self._places.get(parent.id) or parent.reached
        if call_id and at and (call_id := self._short(call_id)) in at.calls:
            return parent.steps - 1, at.calls.index(call_id)
        return None, None

    def _told(self, place: _Place, told: Told) -> None:
        agent = place.agent
        order: e.MessageKind = "followup" if agent.parent and agent.runs else "prompt"
        message = e.MessageAccepted(
            id=ids.message_id(agent.id, agent.version + 1),
            kind="notice" if told.notice else order,
            sender="" if told.notice else agent.parent or e.OPERATOR,
            parts=(Text(text=self._intake.output(told.text, self._intake.limits.message_bytes)),),
        )
        self.emit(agent, message)
        self._open_run(place)

    def _step(self, place: _Place, pieces: list[Said | Spent]) -> None:
        if not pieces:
            return
        agent, place.said = place.agent, pieces[-1].line
        usage = sum((piece.usage for piece in pieces if isinstance(piece, Spent)), NOTHING)
        if said := [piece for piece in pieces if isinstance(piece, Said)]:
            # The request was made when the last thing that it answers had come in.
            self._at(place, min(place.time, said[0].time))
            self._open_turn(place, said[0].model)
            self.emit(
                agent, e.ModelRequested(step=agent.steps, attempt=1, fingerprint="", renderer=0)
            )
            self._at(place, said[-1].time)
            self._respond(place, Response(tuple(p for each in said for p in each.parts), usage))
        else:
            self._at(place, pieces[-1].time)
            self.emit(agent, e.UsageAdded(usage=usage))
        place.usage += usage

    def _respond(self, place: _Place, response: Response) -> None:
        agent, step = place.agent, place.agent.steps
        parts = self._intake.response(response, self._intake.limits).parts
        self.emit(
            agent, e.ModelResponded(step=step, parts=parts, finish="stop", usage=response.usage)
        )
        made = [part for part in parts if part.type == "tool_call"]
        place.calls = [call.id for call in made]
        for index, call in enumerate(made):
            self.emit(agent, e.ToolStarted(step=step, call=index, name=call.name))

    def _returned(self, place: _Place, result: Returned) -> bool:
        running = place.agent.turn and place.agent.turn.running
        call_id = self._short(result.call_id)
        for call in running.values() if running else ():
            if place.calls[call.index] == call_id:
                text = self._intake.output(result.text, self._intake.limits.tool_output_bytes)
                call_results.finish(self, place.agent, call, result.outcome, text)
                return True
        return False

    def _ended(self, place: _Place, ended: Ended) -> None:
        agent, ending = place.agent, ended.ending
        if (run := agent.run) is None:
            return
        if agent.turn or len(agent.inbox):
            self._open_turn(place, None)
            self.emit(agent, e.TurnEnded(stop_reason=ending.stop_reason))
        diagnostic = ending.diagnostic and self._intake.output(ending.diagnostic, DIAGNOSTIC_BYTES)
        result = e.RunEnded(
            run=run.id,
            status=ending.status,
            stop_reason=ending.stop_reason,
            error_code=ending.error_code,
            diagnostic=diagnostic,
            output_at=run.output_at,
            structured=None,
            usage=place.usage,
            answers=(),
        )
        self.emit(agent, result)

    def _open_run(self, place: _Place) -> None:
        if (agent := place.agent).run is None:
            place.usage = NOTHING
            run_id = ids.run_id(agent.id, agent.runs + 1)
            self.emit(agent, e.RunStarted(run=run_id, engine=e.IMPORT))

    def _open_turn(self, place: _Place, model: str | None) -> None:
        """One with no open call and no unread mail. Another model takes another turn."""
        self._open_run(place)
        agent = place.agent
        for call in list(agent.turn.running.values()) if agent.turn else ():
            call_results.finish(
                self, agent, call, "unknown", "The log has no result for this call."
            )
        if model and (preset := self._preset(self._short(model))).id != agent.preset:
            if agent.turn:
                self.emit(agent, e.TurnEnded(stop_reason="completed"))
            store_preset(self, self.agent(agent.root), preset)
            self.emit(agent, e.PresetChanged(preset=preset.id))
        unread = agent.inbox.orders | agent.inbox.news
        read = tuple(sorted(unread, key=lambda message_id: unread[message_id].version))
        if agent.turn is None:
            self.emit(agent, e.TurnStarted(read=read))
        elif read:
            self.emit(agent, e.MessageRead(read=read))

    def _preset(self, model: str | None) -> Preset:
        if model not in self._presets:
            self._presets[model] = Preset(model=model)
        return self._presets[model]

    def _short(self, name: str) -> str:
        return self._intake.output(name, LONGEST_NAME)
