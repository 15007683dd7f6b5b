"""A worker: an engine that takes whichever remote runs it can, and says what it does."""

import asyncio
import logging
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from ..domain.errors import Outdated, StoreUnavailable
from ..domain.events.codec import timestamp
from ..engine.inputs.redaction import Redactor
from ..engine.runtime import EngineRole
from ..json_lines import json_line
from .options import load_app
from .wiring import assemble, real_ports

log = logging.getLogger("retinue.worker")

CONCURRENCY = 32
RETRY_SECONDS = 1
POLICY_IGNORED = (
    "a configuration's policy does not bind a worker, whose runs have theirs from the log;"
    " put this machine's limits in the managed policy"
)


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    """Plain values, so that they can be sent to another machine."""

    store: str
    app: str | None
    config: Path | None
    concurrency: int
    lease: float


async def work(settings: WorkerSettings) -> None:
    """Until it is cancelled. Then it finishes its tool calls and leaves its runs to the others."""
    options = load_app(settings.app)
    if settings.config:
        options["config"] = settings.config
    ports = real_ports(settings.store, "create", lease=settings.lease)
    async with assemble(
        ports, options, role=EngineRole("worker", concurrency=settings.concurrency)
    ) as assembly:
        facts = {"engine": assembly.runtime.id, "host": socket.gethostname()}
        log.info("worker.started", extra={"facts": facts | {"concurrency": settings.concurrency}})
        if settings.config and assembly.configured_policy:
            logging.getLogger("retinue").warning("%s", POLICY_IGNORED)
        try:
            await assembly.runtime.serve()
        finally:
            log.info("worker.draining")


async def work_as_replica(settings: WorkerSettings) -> None:
    """Ray may restart it while the database is down, so it waits for the database."""
    log_as_json()
    while True:
        try:
            return await work(settings)
        except Outdated:
            raise
        except StoreUnavailable as error:
            logging.getLogger("retinue").warning("%s", error)
            await asyncio.sleep(RETRY_SECONDS)


class _JsonLines(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self._redact = Redactor((), os.environ)

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": timestamp(record.created), "level": record.levelname.lower()}
        if record.name == log.name:
            line |= {"event": record.getMessage(), **getattr(record, "facts", {})}
        else:
            line |= {"event": "engine.message", "text": self._redact(super().format(record))}
        return json_line(line | {"pid": record.process})


def log_as_json() -> None:
    logger, handler = logging.getLogger("retinue"), logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
