"""Tests how Python functions are turned into tools."""

import asyncio
import json
import threading
from datetime import date
from functools import partial, wraps
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from retinue.adapters.tools.function import FunctionTool, tool
from retinue.domain.errors import InvalidInput
from retinue.engine.ports import Context

CONTEXT = Context("the deps", {}, "root", "agent", "key", None)


class Order(BaseModel):
    item: str
    due: date


def properties(function_tool):
    return function_tool.spec.parameters["properties"]


def test_the_signature_is_the_schema_and_the_docstring_the_description():
    @tool(effect="read")
    def search(query: Annotated[str, Field(description="What to find.")], limit: int = 5):
        """Search the catalogue."""

    assert (search.spec.name, search.spec.description) == ("search", "Search the catalogue.")
    assert search.spec.repeatable
    assert search.spec.parameters["required"] == ["query"]
    assert properties(search)["query"]["description"] == "What to find."
    assert properties(search)["limit"]["default"] == 5


def test_a_bare_tool_is_not_repeatable_and_can_still_be_called():
    @tool
    def double(number: int):
        return number * 2

    assert not double.spec.repeatable
    assert double(2) == 4


async def test_a_field_as_a_default_gives_its_value_and_its_constraints():
    @tool
    def page(size: int = Field(10, le=50, description="Rows."), tags=Field(default_factory=list)):  # noqa: B008
        return [size, tags]

    assert properties(page)["size"]["description"] == "Rows."
    assert await page.call({}, CONTEXT) == "[10,[]]"
    with pytest.raises(InvalidInput, match="arguments: size"):
        await page.call({"size": 51}, CONTEXT)


async def test_models_are_parsed_on_the_way_in_and_json_on_the_way_out():
    @tool
    def place(order: "Order"):
        assert order.due == date(2030, 1, 2)
        return order

    order = {"item": "flour", "due": "2030-01-02"}
    assert json.loads(await place.call({"order": order}, CONTEXT)) == order


@pytest.mark.parametrize(
    "spelling",
    [
        lambda deps: Context,
        lambda deps: Context[deps],
        lambda deps: Context[deps] | None,
        lambda deps: Annotated[Context[deps], "a note"],
        lambda deps: Context["Shop"],
        lambda deps: "Context[Shop]",
        lambda deps: "Context[Shop] | None",
        lambda deps: "Annotated[Context[list[Shop]], 1]",
    ],
)
async def test_the_context_is_passed_but_hidden_even_if_its_deps_are_a_local_class(spelling):
    class Shop:
        pass

    def stock(ctx, item: str) -> "Shop":
        return f"{ctx.deps}: {item}"

    stock.__annotations__["ctx"] = spelling(Shop)
    assert list(properties(tool(stock))) == ["item"]
    assert await tool(stock).call({"item": "rye"}, CONTEXT) == "the deps: rye"
    with pytest.raises(InvalidInput, match="ctx"):
        await tool(stock).call({"item": "rye", "ctx": {}}, CONTEXT)


async def test_an_async_function_runs_on_the_loop_and_plain_ones_side_by_side_in_threads():
    together = threading.Barrier(50, timeout=30)

    @tool
    async def here():
        return threading.get_ident()

    @tool
    def meet():
        together.wait()

    assert await here.call({}, CONTEXT) == str(threading.get_ident())
    await asyncio.gather(*(meet.call({}, CONTEXT) for _ in range(together.parties)))


async def test_methods_partials_callable_objects_and_decorated_functions_are_tools():
    class Till:
        def ring(self, order: "Order", prefix: str = ""):
            """Rings it up."""
            return prefix + order.item

        async def __call__(self, order: "Order"):
            """Rings it up."""
            return order.item

    @wraps(Till().ring)
    async def logged(**arguments):
        return Till().ring(**arguments)

    for function in (Till().ring, partial(Till().ring, prefix=""), Till(), logged):
        ring = FunctionTool(function, name="ring")
        assert ring.spec.description == "Rings it up."
        assert await ring.call({"order": {"item": "rye", "due": "2030-01-02"}}, CONTEXT) == "rye"


async def test_a_parameter_may_have_a_name_that_pydantic_reserves():
    @tool
    def query(schema: str, _id: int, model_config: str, arg_x: int):
        return [schema, _id, model_config, arg_x]

    arguments = {"schema": "s", "_id": 1, "model_config": "m", "arg_x": 2}
    assert list(properties(query)) == list(arguments)
    assert await query.call(arguments, CONTEXT) == '["s",1,"m",2]'


@pytest.mark.parametrize(
    ("arguments", "named"), [({}, "count"), ({"count": "x"}, "count"), ({"count": 1, "b": 2}, "b")]
)
async def test_bad_arguments_are_refused_by_name(arguments, named):
    @tool
    def take(count: int):
        raise AssertionError

    with pytest.raises(InvalidInput, match=f"Invalid arguments: {named}:"):
        await take.call(arguments, CONTEXT)


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
async def test_an_exception_in_a_thread_reaches_the_caller(raised, seen):
    @tool
    def fail():
        raise raised

    with pytest.raises(seen):
        await fail.call({}, CONTEXT)


def test_a_function_that_a_model_could_not_call_is_refused_at_once():
    def variadic(*items: str): ...
    def opaque(event: threading.Event): ...
    def undefined(thing: "Missing"): ...  # noqa: F821
    def unbound(self, item: str): ...

    for function in (variadic, opaque, undefined, unbound, lambda: None):
        with pytest.raises(InvalidInput, match=function.__name__):
            tool(function)
