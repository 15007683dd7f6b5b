"""Limits how many children of `Root.delegate_many` run at a time.

The limit is applied in the calling program, and the engine sees only ordinary foreground children.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ..domain.errors import InvalidInput
from ..domain.values.results import Result
from .arguments import PromptLike

Prompts: TypeAlias = Mapping[str, PromptLike] | Iterable[tuple[str, PromptLike]]
KeyedResult: TypeAlias = tuple[str, Result[Any]]


def keyed_prompts(prompts: Prompts) -> Iterator[tuple[str, PromptLike]]:
    """Checks and yields each `(key, prompt)` pair.

    The pairs are read lazily, so the caller need not build a prompt until its child can start.
    """
    if isinstance(prompts, str) or not isinstance(prompts, Iterable):
        raise InvalidInput("prompts must be a mapping of keys to prompts, or (key, prompt) pairs")
    for pair in prompts.items() if isinstance(prompts, Mapping) else prompts:
        if not (
            isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) and pair[0]
        ):
            raise InvalidInput("each prompt needs a key, which must be a non-empty string")
        yield pair


async def run_concurrently(
    items: Iterator[tuple[str, PromptLike]],
    run: Callable[[str, PromptLike], Awaitable[Result[Any]]],
    concurrency: int,
    already_running: Iterable[Awaitable[object]],
) -> AsyncGenerator[KeyedResult, None]:
    """Calls `run` for each item, `concurrency` at a time, and yields each key with its result.

    `already_running` holds waits for children that earlier calls left running. These children count
    against `concurrency` until they end, but their results and errors are ignored.

    After an error, no more items start. The first error is raised once the items in progress have
    been yielded.
    """
    ended: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
    keys: dict[asyncio.Future[Any], str | None] = {}
    errors: list[BaseException] = []

    def start(key: str | None, work: Awaitable[object]) -> None:
        keys[task := asyncio.ensure_future(work)] = key
        task.add_done_callback(ended.put_nowait)

    try:
        for work in already_running:
            start(None, work)
        has_more = True
        while True:
            try:
                while has_more and not errors and len(keys) < concurrency:
                    item = next(items)
                    start(item[0], run(*item))
            except StopIteration:
                has_more = False
            except Exception as error:
                errors.append(error)
            if (errors or not has_more) and not any(keys.values()):
                break
            key = keys.pop(task := await ended.get())
            if failure := task.exception():
                failure.add_note(f"It was raised for the key {key!r}.")
                errors += [failure] if key else []
            elif key:
                yield key, task.result()
        if errors:
            raise errors[0]
    finally:
        for task in keys:
            task.cancel()
        await asyncio.gather(*keys, return_exceptions=True)
