"""Checks the engine's guarantees by comparing a finished log with the simulator's notes.

The checker reads events as plain JSON and shares no code with the engine's decisions, so that it
cannot repeat a mistake that the decisions make. Each rule is a function that is named after what
must be true, and that yields a message for each violation.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ...projections.views.events import Event
from . import branch_checker, queue_checker, team_checker, wait_checker
from .log_index import LogIndex
from .notes import Note

_OUTCOMES = ("model.responded", "tool.finished", "record.finished")
# After one of these events, an agent may leave waking messages unread until its next prompt or
# follow-up.
_PARKING = ("run.halted", "agent.stopped", "call.made", "record.started", "teammate.left")


def violations(events: Sequence[Event], notes: Sequence[Note]) -> Iterator[str]:
    """Yields a message for each violation. Of an erased tree, only the erasure is checked."""
    erased = {event.root for event in events if event.type == "tree.erased"}
    erased_agents = {event.stream for event in events if event.root in erased}
    yield from _an_erasure_leaves_no_body(events, erased)
    yield from (note.detail for note in notes if note.what == "violation")
    log = LogIndex([event for event in events if event.stream not in erased_agents])
    notes = [note for note in notes if note.agent not in erased_agents]
    yield from _no_decision_raises(log)
    yield from _nothing_acknowledged_is_lost(log, notes)
    yield from _one_result_for_each_run(log)
    yield from _each_result_is_delivered_once(log)
    yield from _mail_is_read_once_and_in_order(log)
    yield from _each_call_has_one_result_and_one_child(log)
    yield from _effects_follow_their_intents(log, notes)
    yield from _a_provider_runs_once_at_most(log, notes)
    yield from _requests_are_well_formed(log, notes)
    yield from _a_run_ends_with_its_resources_released(log)
    yield from _resources_are_recorded_first_and_never_leaked(log, notes)
    yield from _no_call_begins_without_permission(log)
    yield from _a_resumed_run_forgets_nothing(log, notes)
    yield from queue_checker.violations(log)
    yield from wait_checker.violations(log)
    yield from branch_checker.violations(log, notes)
    yield from team_checker.violations(log, notes)


def _an_erasure_leaves_no_body(events: Sequence[Event], erased: set[str]) -> Iterator[str]:
    for event in events:
        if event.root in erased and event.type != "tree.erased" and event.data is not None:
            yield f"event {event.position} still has its body after its tree was erased"


def _no_decision_raises(log: LogIndex) -> Iterator[str]:
    for event in log.of["run.halted"]:
        if event.data["ending"]["error_code"] == "internal_error":
            yield f"for {log.name(event.agent)}, {event.data['ending']['diagnostic']}"


def _nothing_acknowledged_is_lost(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    stored = {
        "message": {(e.data["id"], ""): e.position for e in log.of["message.accepted"]},
        "child": {(e.agent, ""): e.position for e in log.of["agent.spawned"]},
        "result": {(e.data["run"], e.data["status"]): e.position for e in log.of["run.ended"]},
    }
    for note in notes:
        if note.what in stored:
            position = stored[note.what].get((note.subject, note.detail))
            if position is None or position > note.position:
                yield f"the {note.what} {note.subject} was acknowledged without being in the log"


def _one_result_for_each_run(log: LogIndex) -> Iterator[str]:
    closed = Counter(e.data["run"] for e in log.of["run.ended"] + log.of["run.abandoned"])
    continued = Counter(e.data["continues"] for e in log.of["run.started"])
    for event in log.of["run.started"]:
        if (times := closed[event.data["run"]]) != 1:
            yield f"a run of {log.name(event.agent)} was closed {times} times, not once"
    for event in log.of["run.abandoned"]:
        if (times := continued[event.data["run"]]) != 1:
            yield f"an abandoned run of {log.name(event.agent)} was continued {times} times"


def _each_result_is_delivered_once(log: LogIndex) -> Iterator[str]:
    """Checks that a background run sends one notice, and a foreground run answers its tool call."""
    notices = Counter(
        (e.agent, e.data["notice"]["run"]) for e in log.of["message.accepted"] if e.data["notice"]
    )
    returned = Counter((e.agent, e.data["run"]) for e in log.of["tool.finished"])
    for event in log.of["run.ended"]:
        header = log.headers[event.agent]
        delivery = header["parent"], event.data["run"]
        expected = int(header["route"] in ("job", "continuable"))
        if (times := notices.pop(delivery, 0)) != expected:
            name = log.name(event.agent)
            yield f"a run of {name} gave its parent {times} notices, not {expected}"
        if (
            header["route"] == "foreground"
            and header["call"] is not None
            and not header["key"]
            and not returned[delivery]
        ):
            yield f"the result of {log.name(event.agent)} never answered its call"
    for agent, run in notices:
        yield f"{log.name(agent)} got a notice of {run}, but none of its children ended that run"


def _mail_is_read_once_and_in_order(log: LogIndex) -> Iterator[str]:
    """Checks the reading of messages, and that no agent ignores a message that should wake it.

    Only prompts and follow-ups have to be read in the order in which they arrived, except that a
    request to resume goes first. A steering message overtakes the others, and its turn neither
    calls the model nor completes before reading it.
    """
    steering: dict[str, set[str]] = defaultdict(set)
    unread: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    awake: dict[str, bool] = {}
    for _, agent, kind, data in log.events:
        inbox = unread[agent]
        if kind == "message.accepted":
            if data.get("resumes"):
                inbox = unread[agent] = {data["id"]: data} | inbox
            inbox[data["id"]] = data
            if data.get("steers"):
                steering[agent].add(data["id"])
            awake[agent] = awake.get(agent, False) or _is_prompt_or_followup(data)
        elif kind in _PARKING or (
            kind == "run.ended" and log.headers[agent]["route"] in ("foreground", "job")
        ):
            awake[agent] = False
        elif kind in ("model.requested", "turn.ended") and steering[agent]:
            if data.get("stop_reason", "completed") == "completed" and not data.get("reused"):
                yield f"{log.name(agent)} went on without reading {min(steering[agent])}"
            if kind == "turn.ended":
                steering[agent].clear()
        # A request to resume is read together with the prompts that it lets go on.
        read = sorted(data.get("read", ()), key=lambda each: not inbox.get(each, {}).get("resumes"))
        for message in (*read, *data.get("discarded", ())):
            oldest = next(
                (each for each, mail in inbox.items() if _is_prompt_or_followup(mail)), None
            )
            if message not in inbox:
                yield f"{log.name(agent)} read {message} twice, or without having been sent it"
            elif message in steering[agent]:
                steering[agent].remove(inbox.pop(message)["id"])
            elif _is_prompt_or_followup(inbox.pop(message)) and message != oldest:
                yield f"{log.name(agent)} read {message} before {oldest}, which came first"
    for agent, inbox in unread.items():
        if awake.get(agent) and any(mail["wake"] for mail in inbox.values()):
            yield f"{log.name(agent)} was left with waking mail unread"


def _is_prompt_or_followup(message: dict[str, Any]) -> bool:
    return message["kind"] in ("prompt", "followup")


def _each_call_has_one_result_and_one_child(log: LogIndex) -> Iterator[str]:
    results = Counter((e.agent, e.data["step"], e.data["call"]) for e in log.of["tool.finished"])
    children: Counter[tuple[str, int, int]] = Counter()
    steps: dict[str, int] = {}
    for _, agent, kind, data in log.events:
        if kind == "model.responded":
            step = steps[agent] = steps.get(agent, _steps_inherited(log, agent) - 1) + 1
            calls = sum(part["type"] == "tool_call" for part in data["parts"])
            if wrong := [call for call in range(calls) if results[agent, step, call] != 1]:
                yield (
                    f"call {wrong[0]} of step {step} of {log.name(agent)} does not have exactly"
                    " one result"
                )
        elif kind == "provider.asked" and results[agent, data["step"], 0] != 1:
            yield f"request {data['step']} of {log.name(agent)} does not have exactly one answer"
        elif kind == "child.added" and data["call"] is not None and not data.get("by_tool"):
            children[call_key := (agent, steps[agent], data["call"])] += 1
            if children[call_key] == 2:
                yield f"one call of {log.name(agent)} started two children"
    keyed = (header for header in log.headers.values() if header["key"])
    keys = Counter((h["parent"], h["key"], h["retry_of"], h["step"], h["call"]) for h in keyed)
    for (parent, *_), times in keys.items():
        if times > 1:
            yield f"one key of {log.name(parent)} started {times} children"


def _steps_inherited(log: LogIndex, agent: str) -> int:
    """An attempt that resumes a child goes on counting that child's steps."""
    return int((log.headers[agent]["seed"] or {}).get("steps", 0))


def _effects_follow_their_intents(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    """Checks that each effect began after its own intent was committed, and before its outcome.

    An intent is the event that announces a model call, a tool call or a recorded step. An effect
    that is unsafe to repeat must also run at most once.
    """
    intents: dict[tuple[str, str], list[int]] = defaultdict(list)
    outcomes: dict[tuple[str, str], int] = {}
    for position, agent, kind, data in log.events:
        if kind in ("model.requested", "tool.started", "record.started"):
            intents[agent, _subject(agent, data)].append(position)
        elif kind in _OUTCOMES and not data.get("error"):
            outcomes[agent, _subject(agent, data)] = position
    done: Counter[tuple[str, str]] = Counter()
    for note in sorted(notes, key=lambda note: note.position):
        if note.what in ("model", "tool", "record"):
            subject = note.subject.partition("-b")[0] if note.what == "tool" else note.subject
            done[key := (note.agent, subject)] += 1
            what = f"step {note.subject}" if note.what == "model" else note.detail.split()[1]
            until = min(note.position, outcomes.get(key, note.position))
            announced = sum(position <= until for position in intents[key])
            # Two processes may make a repeatable step at once, and either may finish first.
            overlaps = note.what == "record" and 1 < done[key] <= announced
            if note.detail.startswith("unsafe") and done[key] > 1:
                yield f"{what}, which is not safe to repeat, ran twice for {log.name(note.agent)}"
            elif outcomes.get(key, note.position + 1) <= note.position and not overlaps:
                yield f"{what} of {log.name(note.agent)} began after its outcome was committed"
            elif done[key] > announced:
                yield f"{what} of {log.name(note.agent)} began before its intent was committed"


def _subject(agent: str, data: dict[str, Any]) -> str:
    """Returns the `Note.subject` of the effect that an intent or an outcome belongs to."""
    if "call" in data:
        return f"{agent}-s{data['step']}-c{data['call']}"
    return str(data["step"] if "step" in data else data["key"])


def _a_provider_runs_once_at_most(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    """Checks that each outside provider ran at most once, and only after its intent was committed.

    A run must be `lost` exactly when the log shows that the provider started and does not show that
    it finished. That does not hold for a run that was killed, or had been halted before a crash.
    """
    started = {event.agent: event.position for event in reversed(log.of["provider.started"])}
    runs = [note for note in notes if note.what == "provider"]
    for agent, times in Counter(note.agent for note in runs).items():
        if times > 1:
            yield f"the provider of {log.name(agent)} ran {times} times"
    for note in runs:
        if started.get(note.agent, note.position + 1) > note.position:
            yield f"the provider of {log.name(note.agent)} began before its intent was committed"
    unfinished = started.keys() - {event.agent for event in log.of["provider.finished"]}
    for _, agent, _, data in log.of["run.ended"]:
        if data["status"] in ("killed", _status_of_a_halt_before_a_crash(log, agent)):
            continue
        if (data["status"] == "lost") != (agent in unfinished):
            yield (
                f"the run of {log.name(agent)} ended as {data['status']}, but a run must be lost"
                " exactly when its provider started and did not finish"
            )


def _status_of_a_halt_before_a_crash(log: LogIndex, agent: str) -> str | None:
    """Returns the status of the agent's first halt, if that came before its first abandoned run."""
    halts, abandoned = log.by[agent, "run.halted"], log.by[agent, "run.abandoned"]
    if halts and abandoned and halts[0].position < abandoned[0].position:
        return str(halts[0].data["ending"]["status"])
    return None


def _requests_are_well_formed(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    """Checks the messages of each model request, from the outline in the request's note."""
    for note in notes:
        if note.what != "model":
            continue
        messages = [word.split(",") for word in note.detail.split()]
        calls = [
            (at + 1, ids) for at, (role, *ids) in enumerate(messages) if role == "assistant" and ids
        ]
        results = [(at, ids) for at, (role, *ids) in enumerate(messages) if role == "tool"]
        used = [each for _, ids in calls for each in ids]
        whose = f"step {note.subject} of {log.name(note.agent)}"
        if calls != results or len(used) != len(set(used)):
            yield f"the request for {whose} does not pair each tool call with one result"
        if not messages or messages[0][0] != "user" or messages[-1][0] == "assistant":
            yield (
                f"the request for {whose} does not begin with a user message, or ends with"
                " the model's own message"
            )
        # A slow engine may make a call after the log has grown. So count only the messages that
        # were read before the call's intent.
        asked = [
            e.position
            for e in log.by[note.agent, "model.requested"]
            if str(e.data["step"]) == note.subject and e.position <= note.position
        ]
        read = {_user_messages_before(log, note.agent, position) for position in asked}
        user_messages = sum(role == "user" for role, *_ in messages)
        summarised = any(
            e.data["cut"] and e.position <= note.position
            for e in log.by[note.agent, "model.requested"]
        )
        if (
            asked
            and not (log.headers[note.agent]["seed"] or summarised)
            and user_messages not in read
        ):
            yield (
                f"the request for {whose} holds {user_messages} messages, and {max(read)} were read"
            )


def _user_messages_before(log: LogIndex, agent: str, position: int) -> int:
    """Counts the messages that the agent had read, and that its model must therefore be sent.

    A resume that says nothing is left out, unless it carries the note about a new worktree.
    """
    wordless = {e.data["id"] for e in log.by[agent, "message.accepted"] if not e.data["parts"]}
    notes = [e for e in log.by[agent, "resource.ready"] if e.data["note"]]
    count, has_note = 0, False
    for event in sorted(notes + log.by[agent, "turn.started"] + log.by[agent, "message.read"]):
        if event.position >= position:
            break
        has_note |= event.type == "resource.ready"
        for message in event.data.get("read", ()):
            count += has_note or message not in wordless
            has_note = False
    return count


def _a_resumed_run_forgets_nothing(log: LogIndex, notes: Sequence[Note]) -> Iterator[str]:
    """Checks that a request after a resume still holds every tool result of the resumed run.

    A model that is not shown a result would make the call again. A summary may replace results.
    """
    for position, agent, _, data in log.of["message.accepted"]:
        earlier = log.headers[agent]["retry_of"] or agent
        if not data.get("resumes") or log.of["context.replaced"]:
            continue
        finished = sum(e.position < position for e in log.by[earlier, "tool.finished"])
        steps = sum(e.position < position for e in log.by[agent, "model.responded"])
        for note in notes:
            if (note.what, note.agent) == ("model", agent) and int(note.subject) >= steps:
                words = [word for word in note.detail.split() if word.startswith("tool")]
                if sum(word.count(",") for word in words) < finished:
                    yield f"{log.name(agent)} was resumed without the results of its tool calls"


def _a_run_ends_with_its_resources_released(log: LogIndex) -> Iterator[str]:
    held: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for _, agent, kind, data in log.events:
        if kind == "resource.acquired":
            held[agent][data["id"]] = data
        elif kind == "agent.branched":
            held[agent].clear()
        elif kind == "resource.released" and not held[agent].pop(data["id"], None):
            yield f"{log.name(agent)} released {data['id']}, which it did not hold"
        elif kind == "resource.releasing" and held[agent][data["id"]]["kind"] == "worktree":
            if len(held[agent]) > 1:
                yield f"{log.name(agent)} released its worktree before its programs"
        elif kind == "run.ended" and any(not each["engine"] for each in held[agent].values()):
            yield f"a run of {log.name(agent)} ended before its resources were released"
    for agent, resources in held.items():
        for token in resources:
            yield f"{log.name(agent)} never released the resource {token}"


def _resources_are_recorded_first_and_never_leaked(
    log: LogIndex, notes: Sequence[Note]
) -> Iterator[str]:
    """Checks that each resource was in the log before it existed, and was then released or kept."""
    recorded = {e.data["id"]: e.position for e in reversed(log.of["resource.acquired"])}
    in_use = {e.data["id"] for e in log.of["resource.released"] if e.data["fate"] == "kept"}
    existing: dict[str, Note] = {}
    for note in notes:
        if note.what in ("acquire", "hook"):
            existing[note.subject] = note
            if recorded.get(note.subject, note.position + 1) > note.position:
                yield f"{log.name(note.agent)} started a resource that was not yet in the log"
        elif note.what == "release":
            existing.pop(note.subject, None)
    for token, note in existing.items():
        if token not in in_use:
            yield f"{log.name(note.agent)} leaked {token} ({note.detail})"


def _no_call_begins_without_permission(log: LogIndex) -> Iterator[str]:
    answers = Counter(e.data["id"] for e in log.of["approval.answered"])
    approved = {e.data["id"] for e in log.of["approval.answered"] if e.data["approved"]}
    forbidden: dict[tuple[str, int, int], str] = {}
    cut = branch_checker.cut_of(log)
    for position, agent, kind, data in log.events:
        key = agent, data.get("step", -1), data.get("call", -1)
        if position <= cut:  # A branch asks again about a call that was at the gate.
            continue
        if kind == "approval.requested":
            if answers[data["id"]] != 1:
                yield f"an approval for {log.name(agent)} was answered {answers[data['id']]} times"
            if data["id"] not in approved:
                forbidden[key] = "its approval was not given"
        elif kind == "tool.judged" and data["verdict"] == "deny":
            forbidden[key] = data["rule"]
        elif key in forbidden and (kind == "tool.started" or data.get("outcome") == "ok"):
            yield f"{data['name']} began for {log.name(agent)} although {forbidden[key]}"
