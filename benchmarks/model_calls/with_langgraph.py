"""Runs a job on LangGraph and `ChatAnthropic` with their default settings.

The graph fans out with `Send`, and has no checkpointer. Each child catches its own API error,
because the first error would otherwise end the whole graph.
"""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypedDict

import anthropic
import langsmith
from langchain_anthropic import ChatAnthropic
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send
from langsmith.utils import tracing_is_enabled

from . import workload
from .client import FanOut, Job


class Batch(TypedDict):
    prompts: list[str]
    answers: Annotated[list[tuple[str, str | None]], operator.add]


def agent_graph(model: ChatAnthropic) -> Any:
    """Returns the usual loop of a model node and a tool node."""
    with_tools = model.bind_tools([workload.read_page])

    async def call_model(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await with_tools.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", call_model)
    graph.add_node("tools", ToolNode([workload.read_page]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


@asynccontextmanager
async def set_up(job: Job) -> AsyncIterator[FanOut]:
    langsmith.configure(enabled=False)
    assert not tracing_is_enabled()
    model = ChatAnthropic(model=workload.MODEL)
    agent = agent_graph(model)

    async def ask(prompt: str) -> str:
        messages = [("system", job.instructions), ("user", prompt)]
        if job.kind == "agent":
            return (await agent.ainvoke({"messages": messages}))["messages"][-1].text
        return (await model.ainvoke(messages)).text

    async def child(prompt: str) -> dict[str, Any]:
        try:
            return {"answers": [(prompt, await ask(prompt))]}
        except anthropic.APIError:
            return {"answers": [(prompt, None)]}

    graph = StateGraph(Batch)
    graph.add_node("child", child)
    graph.add_conditional_edges(START, lambda batch: [Send("child", p) for p in batch["prompts"]])
    batch = graph.compile()

    async def fan_out(tree: str, prompts: list[str]) -> list[str | None]:
        answers = dict((await batch.ainvoke({"prompts": prompts}))["answers"])
        return [answers[prompt] for prompt in prompts]

    yield fan_out
