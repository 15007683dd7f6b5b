"""Runs the workload on DBOS, as a parent workflow whose child workflows have three steps each.

It uses plain functions and the default pool, which were measured to be faster than coroutines or a
small pool. DBOS has no admin server to turn off. It opens SQLite with SQLite's default
`synchronous` setting.
"""

import sqlite3
from collections import deque
from contextlib import closing
from time import perf_counter

import workload
from dbos import DBOS, WorkflowHandle

query = DBOS.step()(workload.as_model(workload.query))
look_up = DBOS.step()(workload.look_up)
answer = DBOS.step()(workload.as_model(workload.answer))


@DBOS.workflow()
def child(prompt: str) -> str:
    return answer(look_up(query(prompt)))


@DBOS.workflow()
def parent(children: int, concurrency: int) -> list[str]:
    prompts = map(workload.prompt, range(children))
    if concurrency == 1:
        return [child(prompt) for prompt in prompts]
    # The parent limits the running workflows itself. A DBOS queue would add its polling interval.
    answers = []
    running: deque[WorkflowHandle[str]] = deque()
    for prompt in prompts:
        if len(running) == concurrency:
            answers.append(running.popleft().get_result())
        running.append(DBOS.start_workflow(child, prompt))
    return answers + [handle.get_result() for handle in running]


def measure(store: str, children: int, concurrency: int) -> float:
    url = store
    if not workload.on_postgres(store):
        url = f"sqlite:///{store}"
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            workload.check_synced(connection)
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": url,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    try:
        started = perf_counter()
        answers = parent(children, concurrency)
        seconds = perf_counter() - started
    finally:
        DBOS.destroy()
    workload.check(answers, children)
    return seconds
