"""One child of an outside provider, through the public API."""

from contextlib import asynccontextmanager

import retinue
from retinue.engine.effects.provider import LiveTask
from support.script import eventually
from support.stores import events


class Runs:
    """`asked` holds the child's requests. Starting it is always allowed."""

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
        """Pieces of a message are not stored, so only the task can tell that they have come."""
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
        values = (event.data.get(field) for event in events(self.store, "provider.progressed"))
        return [value for value in values if value]

    @property
    def said(self):
        return [part["text"] for part in self.progress("part") if "text" in part]

    @property
    def did(self):
        return [
            (part["name"], part["arguments"]) for part in self.progress("part") if "name" in part
        ]

    @property
    def files(self):
        """The tool and the file's name of each request."""
        return [(tool, given["file_path"].rpartition("/")[2]) for tool, given in self.asked]
