"""Keeps the directory up to date: one entry for each agent, with totals for the agent's subtree.

Changes to the directory are committed in the same transaction as the events that cause them.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeAlias, TypeVar, get_args

from ...domain import events as e
from ...domain.events import index_keys
from ...domain.events.codec import Record
from ...domain.values.messages import truncate
from ...domain.values.results import UNFINISHED, Ending, Worktree
from ...domain.values.usage import NO_USAGE, UNANSWERED, Usage
from .cache import DirectoryCache
from .entries import NEVER, Entry, child_path, root_path
from .waits import WaitSummary

T = TypeVar("T")
_PlanEvent: TypeAlias = e.PlanRequired | e.PlanSubmitted | e.PlanApproved | e.PlanRefused
_ResponseEvent: TypeAlias = e.ModelResponded | e.ContextReplaced | e.ProviderFinished

# An entry keeps this much of the error after which a model call is tried again.
DELAY_BYTES = 300

# The first character of a ticket, by which a queue is sorted.
_BEGUN, _NEW = "0", "1"
# Each of these events may give a resting run something to do.
_ENDS_A_REST = (e.MessageAccepted, e.WaitClosed, e.ApprovalAnswered, e.ToolFinished)


class Directory(DirectoryCache):
    """The directory: the reads of `DirectoryCache`, and the folds that update entries from events.

    A fold changes only the entries of its own agent and of that agent's ancestors, and adds the
    entry of a new child. It therefore never reaches another tree.
    """

    def apply(self, record: Record) -> Entry:
        """Applies an event to the entries and bookmarks, and returns its agent's entry."""
        event, kind = record.event, type(record.event)
        entry = self._cached.get(record.stream) or self._entry_for(record)
        entry.version, entry.hash = record.version, record.hash
        self._changed[entry.id] = entry
        if entry.updated_at != record.time or record.version == 1:
            self._set_times(entry, record)
        if type(event) is e.PresetStored and record.cause == "open":
            self._set_metadata(entry, event.preset.metadata)
            entry.project = entry.project or event.preset.workspace
        elif kind is e.RunStarted and entry.route in e.BACKGROUND and not entry.run:
            entry.run_began = datetime.fromisoformat(record.time).timestamp()
        if fold := _FOLDS.get(kind):
            fold(self, entry, event)
        if entry.due and kind in _ENDS_A_REST:
            entry.due = 0
        if kind in index_keys.INDEXED:
            for name in index_keys.keys_of(event):
                self._bookmarks[entry.id, name] = record.version
        return entry

    def mark_damaged(self, agent_id: str, reason: str) -> None:
        """Marks an agent as damaged, so that it never runs again and no agent waits for it."""
        entry = self.find(agent_id) or self._add(Entry(agent_id, agent_id, root_path(agent_id, "")))
        self._set_run(entry, None)
        entry.damage = entry.damage or reason
        self._changed[agent_id] = entry

    # New entries.

    def _entry_for(self, record: Record) -> Entry:
        if entry := self.find(record.stream):
            return entry
        header = record.event
        if (
            isinstance(header, e.AgentSpawned)
            and header.parent
            and (parent := self.find(header.parent))
        ):
            return self._add_child(parent, record.stream, header.ordinal, header.route)
        return self._add(Entry(record.stream, record.root, root_path(record.stream, record.time)))

    def _add_child(self, parent: Entry, child: str, ordinal: int, route: e.Route) -> Entry:
        for above in self._lineage_to_update(parent.id):
            above.descendants += 1
        path = child_path(parent, ordinal)
        entry = Entry(child, parent.root, path, parent.id, parent.depth + 1, route)
        entry.in_branch = parent.in_branch
        return self._add(entry)

    # Changes that also reach the entries of an agent's ancestors.

    def _set_times(self, entry: Entry, record: Record) -> None:
        """Dates the agent and its root. An import may write an earlier event after a later one."""
        entry.started_at = entry.started_at or record.time
        for dated in (entry, self._cached.get(entry.root) or self.find(entry.root)):
            if dated and dated.updated_at < record.time:
                dated.updated_at, self._changed[dated.id] = record.time, dated

    def _set_declined(self, entry: Entry, reason: str | None) -> None:
        """Sets or clears why no engine takes the run, which the rows of its ancestors show too."""
        if entry.declined == reason:
            return
        change, entry.declined = bool(reason) - bool(entry.declined), reason
        for above in self._lineage_to_update(entry.id)[1:]:
            above.declined_descendants += change
            if reason or not above.declined_descendants:
                above.declined_below = reason and f"a descendant: {reason}"

    def _set_run(self, entry: Entry, run: str | None) -> None:
        """Sets or clears the agent's run, and updates its ancestors' counts of live descendants."""
        change = (run is not None) - (entry.run is not None)
        if change and entry.parent:
            for above in self._lineage_to_update(entry.parent):
                above.live_descendants += change
                is_concerned = above.id == entry.parent or not above.live_descendants
                if above.due and run is None and is_concerned:
                    above.due = 0
        entry.run = run
        if run is None:
            self._set_due(entry, None)
            entry.waits = None
            entry.engine, entry.run_usage, entry.run_worktrees = None, NO_USAGE, ()
            entry.approval, entry.chores, entry.delay, entry.run_began = None, [], None, 0
            self._set_place(entry, None)
            self._set_declined(entry, None)
            entry.suspended = entry.retrying = entry.stopping = entry.halting = False

    def _set_due(self, entry: Entry, due: float | None) -> None:
        """Begins or ends a run's rest, and updates its ancestors' counts of resting descendants."""
        change, entry.due = (due is not None) - (entry.due is not None), due
        for above in self._lineage_to_update(entry.id)[1:] if change else ():
            above.resting_descendants += change

    def _set_place(self, entry: Entry, placeless_under: str | None) -> None:
        """Takes the run out of any queue, and sets the ancestor from which up it holds no place."""
        if entry.placeless_under == placeless_under is None:
            return
        ancestors = self._lineage_to_update(entry.id)[1:]
        ids = [above.id for above in ancestors]
        if entry.ticket and entry.placeless_under:
            self.get(entry.placeless_under).queue_length -= 1
        for start, change in ((entry.placeless_under, -1), (placeless_under, 1)):
            for above in ancestors[ids.index(start) :] if start in ids else ():
                above.placeless_descendants += change
        entry.placeless_under, entry.ticket = placeless_under, None

    def _spend(self, entry: Entry, usage: Usage) -> None:
        """Adds usage to the agent's own total, and to the subtree totals along its lineage."""
        entry.usage += usage
        for above in self._lineage_to_update(entry.id):
            above.tree_usage += usage
            if above.run:
                above.run_usage += usage

    def _set_worktree(self, entry: Entry, kept: Worktree | None) -> None:
        """Sets the agent's kept worktree, which the results of its running ancestors list too."""
        earlier, entry.worktree = entry.worktree and entry.worktree.path, kept
        for above in self._lineage_to_update(entry.id):
            others = [each for each in above.run_worktrees if each.path != earlier]
            if above.run:
                above.run_worktrees = tuple(filter(None, (*others, kept)))

    # The folds, which `_FOLDS` assigns to the types of event.

    def _place_requested(self, entry: Entry, event: e.PlaceRequested) -> None:
        """Puts the run in the holder's queue, in the order that `decisions/places.py` explains."""
        if entry.run is None:  # The agent is damaged, so it would never leave the queue.
            return
        has_begun = entry.ticket[0] == _BEGUN if entry.ticket else bool(entry.placeless_under)
        self._set_place(entry, event.holder)
        holder = self.get(event.holder)
        holder.queue_length, holder.tickets = holder.queue_length + 1, holder.tickets + 1
        rank = _BEGUN if has_begun else _NEW
        entry.ticket = f"{rank}{0xFFFFFFFF - entry.depth:x}{holder.tickets:012x}"

    def _place_taken(self, entry: Entry, event: e.PlaceTaken) -> None:
        self._set_place(entry, None)

    def _place_released(self, entry: Entry, event: e.PlaceReleased) -> None:
        self._set_place(entry, entry.parent if entry.run else None)

    def _described(self, entry: Entry, event: e.AgentDescribed) -> None:
        entry.label, entry.agent_type = event.label, event.agent_type
        entry.provider, entry.placement = event.provider, event.placement

    def _stopped(self, entry: Entry, event: e.AgentStopped) -> None:
        entry.stopped = True

    def _message_accepted(self, entry: Entry, event: e.MessageAccepted) -> None:
        entry.stopped = entry.stopped and event.kind == "notice"

    def _child_added(self, entry: Entry, event: e.ChildAdded) -> None:
        self._add_child(entry, event.child, event.ordinal, event.route)
        if event.route == "foreground" and not event.by_tool and event.call in entry.running_calls:
            entry.running_calls.remove(event.call)

    def _spawned(self, entry: Entry, event: e.AgentSpawned) -> None:
        entry.preset, entry.retry_of = "" if entry.parent else event.preset, event.retry_of

    def _preset_changed(self, entry: Entry, event: e.PresetChanged) -> None:
        entry.preset = "" if entry.parent else event.preset
        if event.metadata is not None:
            self._set_metadata(entry, event.metadata)

    def _budget_set(self, entry: Entry, event: e.BudgetSet) -> None:
        entry.budget, entry.deadline = event.budget, event.deadline

    def _run_started(self, entry: Entry, event: e.RunStarted) -> None:
        if entry.imported:
            # No engine ever owns an imported run. The run is shown as lost unless its end is
            # imported too.
            self._show_ending(entry, UNFINISHED)
        elif not entry.damage:
            self._set_run(entry, event.run)
            entry.engine, entry.suspended = event.engine, False
            entry.lender = None
            self._set_declined(entry, None)

    def _run_claimed(self, entry: Entry, event: e.RunClaimed) -> None:
        entry.engine, entry.suspended = event.engine, False
        self._set_declined(entry, None)

    def _run_moved(self, entry: Entry, event: e.RunMoved) -> None:
        entry.lender, entry.engine = None if entry.lender else entry.engine, event.engine

    def _run_declined(self, entry: Entry, event: e.RunDeclined) -> None:
        self._set_declined(entry, event.reason if entry.run else None)

    def _run_suspended(self, entry: Entry, event: e.RunSuspended) -> None:
        entry.suspended = True

    def _run_released(self, entry: Entry, event: e.RunReleased) -> None:
        if entry.run:
            entry.engine = None
            self._set_due(entry, min(event.until or NEVER, NEVER))

    def _run_woken(self, entry: Entry, event: e.RunWoken) -> None:
        self._set_due(entry, None)

    def _run_halted(self, entry: Entry, event: e.RunHalted) -> None:
        entry.stopping = event.ending.stops_subtree and not entry.damage
        entry.halting, entry.delay = not entry.damage, None
        self._set_place(entry, entry.placeless_under)  # A run needs no place to end.

    def _run_ended(self, entry: Entry, event: e.RunEnded) -> None:
        self._set_run(entry, None)
        self._show_ending(entry, event)

    def _show_ending(self, entry: Entry, ending: Ending | e.RunEnded) -> None:
        entry.status, entry.stop_reason = ending.status, ending.stop_reason
        entry.diagnostic = ending.diagnostic

    def _branched(self, entry: Entry, event: e.AgentBranched) -> None:
        """Clears what belongs to the source. The subtree's total stays, because budgets need it."""
        entry.in_branch, entry.placement = True, "local"
        entry.usage = entry.run_usage = NO_USAGE
        entry.engine = entry.lender = entry.approval = entry.delay = entry.worktree = None
        entry.suspended = entry.asking = entry.retrying = False
        entry.has_left_source = entry.subtree_has_left_source = False
        entry.running_calls, entry.chores, entry.run_worktrees = [], [], ()
        self._set_due(entry, None)
        if entry.waits:
            entry.waits.postpone(event.paused)
        entry.run_began += event.paused if entry.run_began else 0
        entry.preset = entry.preset and (event.preset or entry.preset)
        self._set_declined(entry, None)

    def _tree_branched(self, entry: Entry, event: e.TreeBranched) -> None:
        entry.branched_at = entry.version

    def _source_left(self, entry: Entry, event: e.SourceLeft) -> None:
        entry.has_left_source = True
        for above in self._lineage_to_update(entry.id):
            above.subtree_has_left_source = True

    def _imported(self, entry: Entry, event: e.AgentImported) -> None:
        entry.imported, entry.external_id = True, event.external_id

    def _located(self, entry: Entry, event: e.AgentLocated) -> None:
        entry.project, entry.git_branch = event.project, event.git_branch

    def _usage_added(self, entry: Entry, event: e.UsageAdded) -> None:
        self._spend(entry, event.usage)

    def _model_requested(self, entry: Entry, event: e.ModelRequested | e.ProviderStarted) -> None:
        entry.asking, entry.retrying, entry.delay = event.reused is None, False, None

    def _model_deferred(self, entry: Entry, event: e.ModelDeferred) -> None:
        entry.retrying, entry.delay = False, entry.delay or event.reason

    def _model_responded(self, entry: Entry, event: _ResponseEvent) -> None:
        self._spend(entry, event.usage)
        entry.asking = False
        if event.reused:
            for above in self._lineage_to_update(entry.id):
                above.tree_reused += event.reused.usage

    def _provider_progressed(self, entry: Entry, event: e.ProviderProgressed) -> None:
        self._spend(entry, event.usage)
        entry.external_id = event.external_id or entry.external_id

    def _model_failed(self, entry: Entry, event: e.ModelFailed) -> None:
        self._spend(entry, event.usage or (NO_USAGE if event.reused else UNANSWERED))
        will_retry = event.retry_at is not None
        # A call that waits for a busy vendor may wait long, so it does not count as running.
        entry.asking, entry.retrying = False, will_retry and event.kind != "busy"
        why = "the vendor is busy" if event.kind == "busy" else "the call is tried again"
        entry.delay = f"{why} ({truncate(event.error, DELAY_BYTES)})" if will_retry else None

    def _run_abandoned(self, entry: Entry, event: e.RunAbandoned) -> None:
        if entry.asking:
            self._spend(entry, UNANSWERED)
        entry.asking = False
        _drop(entry.chores, "hooks")

    def _hooks(self, entry: Entry, event: e.HookStarted | e.HookFinished) -> None:
        _drop(entry.chores, "hooks")
        entry.chores += ["hooks"] if isinstance(event, e.HookStarted) and not event.reused else []

    def _approval(self, entry: Entry, event: e.ApprovalRequested | e.ApprovalAnswered) -> None:
        entry.approval = event.id if isinstance(event, e.ApprovalRequested) else None

    def _team(self, entry: Entry, event: e.TeamOpened | e.TeamClosed) -> None:
        entry.leads = isinstance(event, e.TeamOpened)

    def _plan(self, entry: Entry, event: _PlanEvent) -> None:
        entry.planning = not isinstance(event, e.PlanApproved)
        entry.plan_request = event.id if isinstance(event, e.PlanSubmitted) else None

    def _resource_moving(
        self, entry: Entry, event: e.ResourceAcquired | e.ResourceReleasing
    ) -> None:
        entry.chores += [event.id] if entry.run and event.id not in entry.chores else []

    def _resource_ready(self, entry: Entry, event: e.ResourceReady) -> None:
        _drop(entry.chores, event.id)
        entry.worktree = event.checkout.shown if event.checkout else entry.worktree

    def _resource_released(self, entry: Entry, event: e.ResourceReleased) -> None:
        _drop(entry.chores, event.id)
        if event.kind == "worktree":
            earlier = entry.worktree or entry.unusable_worktree
            self._set_worktree(entry, event.checkout.shown if event.checkout else None)
            entry.unusable_worktree = earlier if event.fate == "failed" else None

    def _worktree_removed(self, entry: Entry, event: e.WorktreeRemoved) -> None:
        self._set_worktree(entry, None)
        entry.unusable_worktree = None

    def _tool_started(self, entry: Entry, event: e.ToolStarted) -> None:
        is_listed = event.attempt > 1 and event.call in entry.running_calls
        if event.awaits is None and event.reused is None and not is_listed:
            entry.running_calls.append(event.call)

    def _tool_stopped(self, entry: Entry, event: e.ToolFinished | e.ToolSuspended) -> None:
        _drop(entry.running_calls, event.call)

    def _wait_opened(self, entry: Entry, event: e.WaitOpened) -> None:
        if event.kind != "step" and entry.run:
            entry.waits = entry.waits or WaitSummary()
            entry.waits.add(event)

    def _wait_closed(self, entry: Entry, event: e.WaitClosed) -> None:
        if event.kind != "step" and entry.waits:
            entry.waits.remove(event)
            entry.waits = entry.waits if entry.waits.by_call else None


def _drop(items: list[T], item: T) -> None:
    if item in items:
        items.remove(item)


_FOLDS: dict[type[e.DomainEvent], Callable[[Directory, Entry, Any], None]] = {
    e.AgentSpawned: Directory._spawned,
    e.AgentDescribed: Directory._described,
    e.AgentStopped: Directory._stopped,
    e.MessageAccepted: Directory._message_accepted,
    e.ChildAdded: Directory._child_added,
    e.PresetChanged: Directory._preset_changed,
    e.BudgetSet: Directory._budget_set,
    e.RunStarted: Directory._run_started,
    e.RunClaimed: Directory._run_claimed,
    e.RunMoved: Directory._run_moved,
    e.RunDeclined: Directory._run_declined,
    e.RunSuspended: Directory._run_suspended,
    e.RunReleased: Directory._run_released,
    e.RunWoken: Directory._run_woken,
    e.RunAbandoned: Directory._run_abandoned,
    e.RunHalted: Directory._run_halted,
    e.RunEnded: Directory._run_ended,
    e.PlaceRequested: Directory._place_requested,
    e.PlaceTaken: Directory._place_taken,
    e.PlaceReleased: Directory._place_released,
    e.ModelDeferred: Directory._model_deferred,
    e.ModelRequested: Directory._model_requested,
    e.ModelResponded: Directory._model_responded,
    e.ContextReplaced: Directory._model_responded,
    e.ModelFailed: Directory._model_failed,
    e.ProviderStarted: Directory._model_requested,
    e.ProviderProgressed: Directory._provider_progressed,
    e.ProviderFinished: Directory._model_responded,
    e.ToolStarted: Directory._tool_started,
    e.ToolFinished: Directory._tool_stopped,
    e.ToolSuspended: Directory._tool_stopped,
    e.WaitOpened: Directory._wait_opened,
    e.WaitClosed: Directory._wait_closed,
    e.HookStarted: Directory._hooks,
    e.HookFinished: Directory._hooks,
    e.ApprovalRequested: Directory._approval,
    e.ApprovalAnswered: Directory._approval,
    e.TreeBranched: Directory._tree_branched,
    e.AgentBranched: Directory._branched,
    e.SourceLeft: Directory._source_left,
    e.AgentImported: Directory._imported,
    e.AgentLocated: Directory._located,
    e.UsageAdded: Directory._usage_added,
    e.TeamOpened: Directory._team,
    e.TeamClosed: Directory._team,
    **dict.fromkeys(get_args(_PlanEvent), Directory._plan),
    e.ResourceAcquired: Directory._resource_moving,
    e.ResourceReleasing: Directory._resource_moving,
    e.ResourceReady: Directory._resource_ready,
    e.ResourceReleased: Directory._resource_released,
    e.WorktreeRemoved: Directory._worktree_removed,
}
