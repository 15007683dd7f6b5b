"""Finds the agents that a scenario names by their labels, and waits for their states."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..domain.errors import NotFound, StoreUnavailable
from ..domain.ids import digest
from ..domain.presets.providers import OWN_PROVIDERS
from ..domain.values.base import JsonObject
from ..engine.commit.store_view import StoreView
from ..engine.runtime import Runtime
from ..projections.directory.entries import Entry
from ..projections.directory.fold import Directory
from ..projections.tables import Selection
from .format import ROOT, Condition

T = TypeVar("T")

FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.002, 0.25


def labelled(directory: Directory, root_id: str, label: str) -> Entry | None:
    """Returns the first agent of the tree that has this label.

    The label `root` always means the root, whatever the root's name is.
    """
    root = directory.get(root_id)
    if label == ROOT:
        return root
    return next(directory.select(Selection(within=root.path, name=digest(label))), None)


def cut_off(entry: Entry) -> bool:
    """Returns whether the agent is an outside provider's child that ended as `lost` or `killed`.

    Such a child ends in one of these ways when its engine crashes or closes.
    """
    return entry.provider not in (None, *OWN_PROVIDERS) and entry.status in ("lost", "killed")


class LabelledAgents:
    """The agents on one engine. `hanging` counts the hanging calls of each agent, by its id."""

    def __init__(self, runtime: Runtime, hanging: Counter[str]) -> None:
        self._runtime, self._hanging = runtime, hanging

    async def query(self, question: Callable[[StoreView], T]) -> T:
        """Reads the store, and waits out an outage, of which a real model would know nothing."""
        while True:
            with suppress(StoreUnavailable):
                return await self._runtime.query(question)

    async def resolve_labels(self, root: str, arguments: JsonObject | str) -> JsonObject | str:
        """Replaces a label in a tool call's arguments with the id of the labelled agent.

        The label may be the value of `agent_id`, or the start of a `request_id` like `ada-plan1`.
        """
        if isinstance(arguments, str):
            return arguments
        with suppress(NotFound):
            if isinstance(label := arguments.get("agent_id"), str):
                return arguments | {"agent_id": await self.agent_id(root, label)}
            if isinstance(request := arguments.get("request_id"), str):
                label, _, which = request.rpartition("-")
                return arguments | {"request_id": f"{await self.agent_id(root, label)}-{which}"}
        return arguments

    async def agent_id(self, root: str, label: str) -> str:
        if entry := await self.query(lambda view: labelled(view.directory, root, label)):
            return entry.id
        raise NotFound(f"no agent is labelled {label!r} yet; wait for it with `when`")

    async def poll(self, predicate: Callable[[StoreView], bool]) -> None:
        pause = FIRST_POLL_SECONDS
        while not await self.query(predicate):
            await asyncio.sleep(pause := min(2 * pause, LONGEST_POLL_SECONDS))

    def holds(self, root: str, condition: Condition, view: StoreView) -> bool:
        return all(
            self._is_in_state(labelled(view.directory, root, label), state)
            for label, state in condition.items()
        )

    def _is_in_state(self, entry: Entry | None, state: str) -> bool:
        if entry is None:
            return False
        # Such a child will never reach the state, so stop waiting for it.
        if cut_off(entry) or (state == "awaiting-approval" and entry.activity == "done"):
            return True
        if state == "hanging":
            return self._hanging[entry.id] > 0
        if state == "resting":
            return entry.due is not None
        if state in ("working", "idle"):
            return (entry.run is None) == (state == "idle")
        return state == (entry.activity if entry.run else entry.status)
