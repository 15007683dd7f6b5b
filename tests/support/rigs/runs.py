"""Runs one child of an outside provider through the public API, and reads what the child did."""

from contextlib import asynccontextmanager

import retinue
from retinue.engine.effects.provider import LiveTask
from support.script import eventually
from support.stores import events


class Runs:
    """Delegates to a provider named `x`, and reads the child's progress from the store.

    `asked` collects the child's requests for permission. Starting the child is always allowed.
    """

    def __init__(self, store, workspace):
        self.store, self.workspace, self.asked = store, workspace, []

    @asynccontextmanager
    async def lead(self, table, allow=lambda approval: True):
        async def approver(approval):
            if approval.tool == "subagent_x":
                return True
            self.asked.append((approval.tool, approval.arguments))
            return allow(approval)

        options = {"workspace": self.workspace, "config": {"providers": {"x": table}}}
        async with retinue.open(self.store, approver=approver, **options) as engine:
            yield await engine.root("lead")

    async def delegate(self, table, prompt="Go.", **options):
        async with self.lead(table, **options) as lead:
            return await lead.delegate(prompt, provider="x")

    async def stopped_after(self, text, table, monkeypatch):
        """Starts a job, stops it once it has streamed `text`, and returns its result.

        Streamed chunks are not stored, so this method patches `LiveTask.stream` to see them arrive.
        """
        pieces, stream = [], LiveTask.stream
        monkeypatch.setattr(
            LiveTask, "stream", lambda task, piece: (stream(task, piece), pieces.append(piece))
        )
        async with self.lead(table) as lead:
            job = await lead.start_job("Go.", provider="x")
            await eventually(lambda: "".join(pieces) == text)
            await lead.stop(job.id)
            return await lead.wait(job.id)

    def progress(self, field):
        """Returns the non-empty values of this field in the `provider.progressed` events."""
        values = (event.data.get(field) for event in events(self.store, "provider.progressed"))
        return [value for value in values if value]

    @property
    def said(self):
        """The texts that the child produced."""
        return [part["text"] for part in self.progress("part") if "text" in part]

    @property
    def did(self):
        """The name and the arguments of each tool call that the child made."""
        return [
            (part["name"], part["arguments"]) for part in self.progress("part") if "name" in part
        ]

    @property
    def files(self):
        """The tool and the file's name in each request for permission."""
        return [(tool, given["file_path"].rpartition("/")[2]) for tool, given in self.asked]
