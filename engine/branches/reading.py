"""Builds a branch's record from the source's events that the branch's root has stored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from ...domain import events as e
from ...domain.aggregates.agent import Agent
from ...domain.aggregates.open_calls import OpenCall
from ...domain.decisions import branches, wait_endings
from ...domain.decisions.toolsets import toolset_for
from ...domain.events.codec import Record, Row, decode_row
from ...domain.presets.preset import Preset
from ...domain.values.branches import Reused
from ...domain.values.usage import NO_USAGE, Usage
from ...projections.conversation.comparable import Comparable
from ...projections.conversation.summaries import index_of_cut
from ..commit.store_view import StoreView
from .inputs import InputReader
from .record import REFUSALS_TO_REUSE, AnswerEvent, BranchRecord, Cue, CueKind, RecordedAnswer
from .request_keys import RequestKeys

_CANCELLED = e.ModelFailed(
    step=0, kind="cancelled", error="", text="", retry_after=None, retry_at=None
)


def read_record(view: StoreView, root_id: str) -> BranchRecord:
    source = SourceEvents(view, root_id)
    reader = _RecordReader(source)
    for record in source.later:
        reader.read(record)
    return reader.finish()


class SourceEvents:
    """All the events of a branch's source: the copied events, and the `later` ones."""

    def __init__(self, view: StoreView, root_id: str) -> None:
        self.root_id, self.origin, self._view = root_id, branches.origin_of(view, root_id), view
        self.later = list(_without_gaps(map(decode_row, self._stored_rows())))
        self._by_stream: dict[str, list[Record]] = defaultdict(list)
        self._presets: dict[str, Preset] = {}
        for record in self.later:
            self._by_stream[record.stream].append(record)
            if isinstance(record.event, e.PresetStored):
                self._presets[record.event.id] = record.event.preset

    @property
    def workspaces(self) -> set[str | None]:
        return {self.origin.terms.workspace, *self.origin.terms.foreign_folders}

    def preset(self, preset_id: str) -> Preset:
        return self._presets.get(preset_id) or self._view.preset(self.root_id, preset_id)

    def history(self, stream: str, after: int, until: int) -> Iterator[e.DomainEvent]:
        later = self._by_stream.get(stream, [])
        copied = later[0].version - 1 if later else until
        if after < min(copied, until):
            yield from self._view.history(stream, after, min(copied, until))
        yield from (each.event for each in later[max(after - copied, 0) : max(until - copied, 0)])

    def agent_at(self, stream: str, version: int) -> Agent:
        agent = Agent(stream, self.root_id)
        for event in self.history(stream, 0, version):
            agent.apply(event)
        return agent

    def lineage(self, agent_id: str | None) -> Iterator[str]:
        while agent_id:
            yield agent_id
            header = next(self.history(agent_id, 0, 1), None)
            agent_id = header.parent if isinstance(header, e.AgentSpawned) else None

    def _stored_rows(self) -> Iterator[Row]:
        version = self._view.lineage(self.root_id)[0].branched_at + 1
        while isinstance(page := self._view.event(self.root_id, version), e.SourceStored):
            yield from (Row(*row[:4], row[4].encode()) for row in page.rows)
            version += 1


def _without_gaps(records: Iterable[Record]) -> Iterator[Record]:
    """Puts empty events in the place of the record of a source that is itself a branch."""
    for before, record in pairwise(chain([None], records)):
        assert record is not None
        if before and isinstance(before.event, e.TreeBranched):
            for version in range(before.version + 1, record.version):
                yield replace(before, version=version, event=e.SourceStored(rows=()))
        yield record


@dataclass(slots=True)
class _OpenRequest:
    """A request that has no answer yet. Its `cue` is None if the request was open at the cut."""

    key: str
    step: int
    summary: tuple[int, int] | None
    cue: Cue | None
    # The text that was streamed before a failure, and the usage that a provider has reported.
    streamed: str = ""
    usage: Usage = NO_USAGE


class _RecordReader:
    """Folds the source's agents over the later events, and notes each outcome and each cue."""

    def __init__(self, source: SourceEvents) -> None:
        self._source, self._record = source, BranchRecord(source.workspaces)
        self._keys = RequestKeys(source.history, Comparable(source.workspaces))
        self._agents: dict[str, Agent] = {}
        self._inputs = InputReader(source.origin, source.preset, self._agent)
        self._requests: dict[str, _OpenRequest] = {}
        self._commit = 0
        # The calls whose recorded result does not count, by agent, step and call.
        self._outdated: set[tuple[str, int, int]] = set()
        # The changed agents and their ancestors.
        self._changed = {a for each in source.origin.changes for a in source.lineage(each.agent)}

    def read(self, record: Record) -> None:
        if record.stream not in self._agents:
            self._load(record.stream, record.version - 1)
        agent, event = self._agents[record.stream], record.event
        if given := self._inputs.read(record):
            self._cue("input", record).input = given
        if isinstance(event, e.ToolStarted | e.ToolFinished) and not agent.launched:
            self._call(agent, record, event)
        elif isinstance(event, e.WaitClosed):
            self._wait(agent, record, event)
        was_released = agent.phase.place == "released"
        agent.apply(event)
        self._request(agent, record)
        match event:
            case e.MessageAccepted(parts=parts) if agent.parent and not agent.runs:
                self._record.first_prompts.setdefault(agent.id, parts)
            case e.TurnStarted():
                self._cue("turn", record)
            case e.TurnEnded():
                self._cue("turn-end", record)
            case e.RunEnded():
                self._cue("run-end", record)
                self._keys.rest(agent.id)
            case e.PlaceReleased():
                self._cue("release", record)
            case e.PlaceRequested() if was_released:
                self._cue("queue", record)
            case e.HookFinished(call=None, answer=answer):
                step = last_step(agent)
                place = agent.id, step, agent.live_run.ending is not None
                self._record.hook_answers[place] = _mark(record, step), answer
                self._cue("hooks", record)
            case e.RunHalted():
                self._record.halts.setdefault((agent.id, agent.runs_ended), self._commit)
                if (request := self._requests.get(agent.id)) and request.cue:
                    self._record.open_at_halts.setdefault(self._commit, []).append(request.cue)
                if not given:
                    cue = self._cue("halt", record)
                    cue.event, cue.step, cue.affects_others = event, agent.steps, event.by is None
        self._commit += record.last

    def finish(self) -> BranchRecord:
        record = self._record
        record.cues = [cue for cue in record.cues if cue.kind != "request" or cue.answer]
        record.last_cue = {cue.agent: cue.position for cue in record.cues if cue.kind != "input"}
        return record

    def _agent(self, agent_id: str) -> Agent:
        return self._agents[agent_id]

    def _load(self, agent_id: str, version: int) -> None:
        """Gets an agent's state at the cut, and notes what was open then."""
        agent = self._agents[agent_id] = self._source.agent_at(agent_id, version)
        if agent.awaits_model or agent.awaits_provider:
            self._open_request(agent, None)
        if agent.run and agent.run.ending:
            self._record.halts[agent_id, agent.runs_ended] = -1

    def _cue(self, kind: CueKind, record: Record) -> Cue:
        agent = self._agents[record.stream]
        cue = Cue(kind, agent.id, record.position, self._commit, agent.runs_ended)
        self._record.cues.append(cue)
        return cue

    def _call(self, agent: Agent, record: Record, event: e.ToolStarted | e.ToolFinished) -> None:
        """Notes the start or the end of a tool call. The agent has not applied the event yet."""
        turn, place = agent.open_turn, (agent.id, event.step, event.call)
        groups = turn.running, turn.watching, turn.resting
        begun = next(filter(None, (calls.get(event.call) for calls in groups)), None)
        if event.call in turn.delegated:
            return
        spec = toolset_for(agent, self._source.preset(turn.preset)).named(event.name)
        is_decided = bool(spec and spec.is_of_the_engine and spec.builtin != "structured_output")
        cue = self._cue("call" if isinstance(event, e.ToolStarted) else "result", record)
        cue.event, cue.step, cue.call = event, event.step, event.call
        cue.affects_others = is_decided
        if isinstance(event, e.ToolFinished) and place not in self._outdated:
            if not (is_decided and begun) or event.reused or _cannot_be_decided_again(begun, event):
                self._record.results[place] = _mark(record, event.step), event
            has_run = event.outcome == "unknown" or (begun and not event.refusal)
            if has_run and not agent.live_run.ending:
                self._record.have_run.add(place)
        elif (
            isinstance(event, e.ToolStarted)
            and is_decided
            and not (event.reused or _was_rewritten(turn.pending[0]))
        ):
            self._record.permissions[place] = record.position

    def _wait(self, agent: Agent, record: Record, event: e.WaitClosed) -> None:
        """Notes a wait's outcome. If that was an input that is left out, the call must run anew."""
        place, until = (agent.id, event.step, event.call), self._source.origin.inputs_until
        waiting = wait_endings.find_open(agent, event.id)
        is_left_out = bool(event.by) and until is not None and record.position > until
        if is_left_out or (waiting and waiting.wait.subject in self._changed):
            self._outdated.add(place)
        # What a step returned may depend on the answer or the child that is different now.
        is_stale = event.kind == "step" and place in self._outdated
        if waiting and event.has_result and not (is_left_out or is_stale):
            reused = event.model_copy(update={"reused": _mark(record, event.step)})
            self._record.waits[(*place, waiting.wait.key)] = reused

    def _request(self, agent: Agent, record: Record) -> None:
        """Keeps only the last attempt at each request, because a branch repeats no retry."""
        event, request = record.event, self._requests.get(agent.id)
        if isinstance(event, e.ModelRequested | e.ProviderStarted):
            self._open_request(agent, self._cue("request", record))
            self._requests[agent.id].streamed = request.streamed if request else ""
        elif request is None:
            return
        elif isinstance(event, e.ModelFailed):
            request.streamed = event.text if event.text.strip() else request.streamed
        elif isinstance(event, e.ProviderProgressed):
            request.usage += event.usage
        elif isinstance(event, e.ModelResponded | e.ContextReplaced | e.ProviderFinished):
            paid = event.reused.usage if event.reused else request.usage + event.usage
            if isinstance(event, e.ProviderFinished):
                event = event.model_copy(update={"text": agent.live_run.output})
            answer = self._close_request(agent, _mark(record, request.step, paid), event)
            self._record.by_key[answer.key].append(answer)
            self._cue("answer", record).answer = answer
        elif isinstance(event, e.TurnEnded):
            text = agent.live_run.output if agent.launched else request.streamed
            unanswered = _CANCELLED.model_copy(update={"text": text})
            self._close_request(agent, _mark(record, request.step, request.usage), unanswered)

    def _open_request(self, agent: Agent, cue: Cue | None) -> None:
        turn = agent.open_turn
        key, summary = self._keys.key(agent, self._source.preset(turn.preset)), None
        if turn.cut and agent.awaits_model:
            summary = index_of_cut(self._keys.conversation(agent), turn.cut), turn.cut.room
        self._requests[agent.id] = _OpenRequest(key, agent.steps, summary, cue)

    def _close_request(self, agent: Agent, mark: Reused, event: AnswerEvent) -> RecordedAnswer:
        request = self._requests.pop(agent.id)
        answer = RecordedAnswer(request.key, mark, event, request.summary)
        self._record.answers[mark.position] = answer
        if request.cue:
            request.cue.answer = answer
        else:
            self._record.open_at_the_cut[agent.id] = answer
        return answer


def last_step(agent: Agent) -> int:
    """The step of the agent's last response. An outside provider's steps do not count."""
    return -1 if agent.launched else agent.steps - 1


def _mark(record: Record, step: int, usage: Usage = NO_USAGE) -> Reused:
    usage = replace(usage, unanswered_calls=0)
    return Reused(position=record.position, stream=record.stream, step=step, usage=usage)


def _cannot_be_decided_again(call: OpenCall, result: e.ToolFinished) -> bool:
    """Whether a call of Retinue's own had a result that depends on more than the agents' work."""
    return result.refusal in REFUSALS_TO_REUSE or call.builtin == "list_agents"


def _was_rewritten(call: OpenCall) -> bool:
    by_a_hook = call.hooked is not None and call.hooked.arguments is not None
    return by_a_hook or call.approved_arguments is not None
