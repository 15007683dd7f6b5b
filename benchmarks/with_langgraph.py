"""Runs the workload on LangGraph, with each child as a graph of three nodes.

A checkpoint is saved after every node, and each child has its own thread id. The parent is a plain
loop that stores nothing, so LangGraph does less work than the other systems. This design is no
slower than using coroutines, or than using `Send` to a subgraph.
"""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter
from typing import Annotated, Any, TypedDict

import langsmith
import workload
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph


class State(TypedDict):
    messages: Annotated[list[str], operator.add]


def node(step: Callable[[str], str]) -> tuple[str, Any]:
    return step.__name__, lambda state: {"messages": [step(state["messages"][-1])]}


@contextmanager
def checkpointer(store: str) -> Iterator[PostgresSaver | SqliteSaver]:
    """Opens a checkpoint saver on a single connection.

    A saver holds a lock around each use of its connection, so a pool would add no speed.
    """
    if workload.on_postgres(store):
        with PostgresSaver.from_conn_string(store) as postgres:
            postgres.setup()
            yield postgres
    else:
        with SqliteSaver.from_conn_string(store) as sqlite:
            sqlite.setup()
            workload.check_synced(sqlite.conn)
            yield sqlite


def measure(store: str, children: int, concurrency: int) -> float:
    langsmith.configure(enabled=False)
    query, answer = map(workload.as_model, (workload.query, workload.answer))
    nodes = [node(step) for step in (query, workload.look_up, answer)]
    with checkpointer(store) as saver, ThreadPoolExecutor(concurrency) as threads:
        graph = StateGraph(State).add_sequence(nodes).add_edge(START, "query").compile(saver)

        def delegate(child: int) -> str:
            state = graph.invoke(
                State(messages=[workload.prompt(child)]),
                {"configurable": {"thread_id": str(child)}},
                durability="sync",
            )
            return str(state["messages"][-1])

        started = perf_counter()
        answers = list(threads.map(delegate, range(children)))
        seconds = perf_counter() - started
    workload.check(answers, children)
    return seconds
