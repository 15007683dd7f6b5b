"""The handle that the command line uses for what an `Engine` and a `Root` do not offer."""

from typing import Any

from ..domain.decisions import budgets
from ..domain.decisions.mail import Prompt
from ..domain.errors import NotFound
from ..domain.events import OPERATOR, MessageAccepted, WorktreeRemoved
from ..domain.ids import split_message_id
from ..domain.presets.preset import Preset
from ..domain.values.results import Result
from ..domain.values.usage import Budget
from ..engine.commit.store_view import StoreView
from ..engine.recovery.orphans import Orphan
from ..engine.runtime import Runtime
from ..projections.directory.entries import NEVER, AgentRow
from ..projections.directory.listing import resolve
from ..projections.tables import Selection
from ..projections.views.denials import DeniedCalls, denied_calls, unattended
from ..projections.views.kept_worktrees import WorktreeOwner, former_owners, owners
from ..projections.views.progress import ProgressFollower, TreeProgress
from . import outside_input
from .arguments import Inputs, resume_key
from .engine import Engine
from .kept_worktrees import has_a_folder

RESTING_ROWS = 20


class Operator:
    """The command line's handle on an engine, which is not part of the public API.

    A `Root` reaches only its own tree, and opening a root records the program's settings. An
    `Operator` reaches any agent of the store, and changes no setting by doing so.
    """

    def __init__(self, engine: Engine, runtime: Runtime, inputs: Inputs) -> None:
        self.engine, self._runtime, self._inputs = engine, runtime, inputs

    # Commands.

    def prompt(self, message: str, *, steer: bool) -> Prompt:
        """Checks and redacts a message for `send`."""
        return self._inputs.prompt(message, steer=steer)

    async def send(self, agent: AgentRow, prompt: Prompt) -> str:
        """Commits a prompt or a follow-up for the agent, and returns the message's id."""
        await self._runtime.commands.prepare(agent.root_id)
        return await self._runtime.commands.send(OPERATOR, agent.id, prompt)

    async def resume(self, agent: AgentRow, key: str | None) -> Result[Any]:
        """Has the agent's last run go on from its last step, and waits for the result."""
        resumed = await self._runtime.commands.resume(agent.root_id, agent.id, resume_key(key))
        result, _ = await self._runtime.waits.resumed(agent.root_id, resumed)
        return result

    async def interrupt(self, agent: AgentRow) -> bool:
        """Ends the agent's current turn. Returns whether there was a turn to end."""
        return await self._runtime.commands.interrupt(agent.root_id, OPERATOR, agent.id)

    async def stop(self, agent: AgentRow) -> int:
        """Stops the agent and its descendants. Returns the number of runs, once all have ended."""
        return await self._runtime.commands.stop(agent.root_id, OPERATOR, agent.id)

    async def signal(
        self, agent: AgentRow, name: str, value: Any, *, key: str | None, by: str
    ) -> None:
        """Sends a signal to the agent or, if the agent is a root, to its whole tree."""
        to = agent.id if agent.parent_id else None
        await outside_input.signal(
            self._runtime, self._inputs, agent.root_id, name, value, key=key, agent_id=to, by=by
        )

    async def set_model(self, agent: AgentRow, name: str) -> None:
        model = await self._inputs.model(name)
        await self._runtime.commands.set_model(agent.root_id, agent.id, model, by_name=True)

    async def record_removal(self, owner: WorktreeOwner, removal: WorktreeRemoved) -> None:
        await self._runtime.commands.remove_worktree(owner.attempts, removal)

    async def finish_erasures(self) -> None:
        """Clears erased content from the store's files, in case an erasure was killed midway."""
        await self._runtime.commands.scrub()

    # Waits. A wait for a result raises `MissingDependency` if no live engine can produce it.

    async def answer_to(self, root_id: str, message_id: str) -> Result[Any]:
        """Takes over the tree's orphaned runs, and waits for the result of a message."""
        await self._runtime.recoverer.recover([root_id])
        result, _ = await self._runtime.waits.result(root_id, message_id, patient=False)
        return result

    async def result_of(self, root_id: str, agent_id: str) -> Result[Any]:
        """Waits until the agent has handled its current messages, and returns its result."""
        result, _ = await self._runtime.waits.wait(root_id, agent_id, patient=False)
        return result

    async def until_idle(self, root_id: str) -> None:
        """Waits until this engine can do no more in the tree."""
        await self._runtime.waits.until_idle(root_id)

    # Queries.

    async def find_orphans(self) -> list[Orphan]:
        """Returns the runs that have no live engine. This engine need not be started."""
        return await self._runtime.find_orphans()

    async def check_runnable(self, agent: AgentRow) -> str | None:
        """Returns the reason why the agent must wait for another engine, or None if it need not.

        Raises `MissingDependency` if this engine cannot run the agent and no other engine is live.
        A remote agent that has no worker raises nothing, and gets a reason instead.
        """
        return await self._runtime.waits.check_runnable(agent.id)

    async def is_the_only_engine(self) -> bool:
        return len(await self._runtime.query(StoreView.alive)) == 1

    async def last_position(self) -> int:
        return await self._runtime.query(lambda view: view.store.head())

    async def calls_denied_unasked(self, root_id: str, after: int) -> int:
        """Counts the tree's calls after a position that were denied for lack of an approver."""
        return await self._runtime.query(lambda view: unattended(view.store, root_id, after))

    async def denied_calls(self, result: Result[Any]) -> tuple[DeniedCalls, ...]:
        return await self._runtime.query(
            lambda view: denied_calls(view.store, result.agent_id, result.run_id)
        )

    async def has_joined_a_turn(self, message_id: str) -> bool:
        """Whether a message was accepted as a steering message, and not as an ordinary one."""
        event = await self._runtime.query(lambda view: view.event(*split_message_id(message_id)))
        return isinstance(event, MessageAccepted) and event.steers

    async def has_ever_run(self, agent_id: str) -> bool:
        return await self._runtime.query(lambda view: view.agent(agent_id).runs > 0)

    async def worktree_owners(self, within: str | None = None) -> list[WorktreeOwner]:
        """Returns the kept worktrees of a subtree, or all, with those that are partly removed."""
        kept = await self._runtime.query(lambda view: owners(view.store, within))
        removed = [] if within else await self._runtime.query(lambda v: former_owners(v.store))
        paths = {each.worktree.path for each in kept}
        return kept + [r for r in removed if r.worktree.path not in paths and has_a_folder(r)]

    async def worktree_owner(self, name: str) -> WorktreeOwner:
        """Finds a worktree by its agent. Only agents with a worktree make a label ambiguous."""
        kept = await self.worktree_owners()
        named = [each for each in kept if name in (each.label, *each.attempts)]
        if len(present := list(filter(has_a_folder, named)) or named) == 1:
            return present[0]
        entry = await self._runtime.query(lambda view: resolve(view.directory, name))
        for each in kept:
            if entry.id in each.attempts:
                return each
        raise NotFound(f"{entry.label!r} has no kept worktree; `retinue worktrees` lists them")

    async def root_preset(self, root_name: str) -> Preset | None:
        """Returns the preset of a stored root, or None for an unknown root."""

        def preset(view: StoreView) -> Preset | None:
            root = view.root_named(root_name)
            return view.preset(root.id, view.agent(root.id).preset) if root else None

        return await self._runtime.query(preset)

    async def preset_of(self, agent: AgentRow) -> Preset:
        """Returns the preset under which the agent's next turn will run."""
        return await self._runtime.query(
            lambda view: view.preset(agent.root_id, view.agent(agent.id).preset)
        )

    async def amended_budget(self, root_name: str, changes: Budget) -> Budget:
        """Returns a stored root's budget with the bounds that `changes` sets. Other bounds stay."""
        root = await self._runtime.query(lambda view: view.root_named(root_name))
        return budgets.amended(root, changes.model_dump(exclude_none=True)) if root else changes

    @property
    def has_approver(self) -> bool:
        return self._runtime.catalog.has_approver()

    async def resting_rows(self, root_id: str | None) -> list[AgentRow]:
        """Returns the rows of the first resting agents of a tree, or of the whole store."""

        def rows(view: StoreView) -> list[AgentRow]:
            within = root_id and view.directory.get(root_id).path
            resting = Selection(within=within, due_by=NEVER, limit=RESTING_ROWS)
            return [entry.shown(None) for entry in view.directory.page(resting)]

        return await self._runtime.query(rows)

    async def progress(self, follower: ProgressFollower, limit: int) -> TreeProgress:
        """Returns what the follower's trees are doing now, with at most `limit` agents shown."""
        return await self._runtime.query(
            lambda view: follower.look(view.store, view.alive(), view.now, limit)
        )
