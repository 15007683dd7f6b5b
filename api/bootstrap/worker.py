"""Runs a worker: an engine that takes any remote run that it can execute, and logs its work."""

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
    "a worker ignores the policy in its configuration, because each run takes its policy from the"
    " log; put this machine's limits in the managed policy"
)


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    """The settings of a worker.

    They are plain values, so that they can be sent to another machine. `lease` is in seconds.
    """

    store: str
    app: str | None
    config: Path | None
    concurrency: int
    lease: float


async def work(settings: WorkerSettings) -> None:
    """Runs a worker until the task is cancelled.

    The worker then lets its tool calls finish, and leaves its runs for other workers.
    """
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
    """Runs a worker as a Ray replica, and retries for as long as the store is unavailable.

    The retries are needed because Ray may restart a replica while the database is down.
    """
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
    """Formats each log record as one line of JSON.

    A record of the worker's logger is an event with its own fields. Any other record becomes an
    `engine.message` event, whose text is redacted.
    """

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
    """Makes Retinue's loggers write lines of JSON to standard error, from the level INFO up."""
    logger, handler = logging.getLogger("retinue"), logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
