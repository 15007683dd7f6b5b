"""Checks, bounds and redacts everything from a user, a model or a tool before it is stored.

A user's input is refused if it is too large or malformed. The output of a model or a tool is
shortened or repaired instead, because there is no caller to give an error to.

These checks give the best error at the earliest moment. `codec.encode_body` is the final check,
which every event passes.
"""

import json
import logging
import math
import operator
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

from ...domain.errors import InvalidInput, LimitExceeded, Refusal, RetinueError
from ...domain.events.codec import LONGEST_INTEGER
from ...domain.presets.preset import Limits
from ...domain.values.base import JsonObject
from ...domain.values.messages import (
    REDACTED,
    Media,
    Opaque,
    PromptPart,
    ResponsePart,
    Text,
    ToolCall,
    truncate,
)
from ...domain.values.model_calls import FINISH_REASONS, Response
from ...domain.values.results import DIAGNOSTIC_BYTES
from ...domain.values.tools import ToolSpec
from ...domain.values.usage import Usage
from .redaction import Redactor

log = logging.getLogger("retinue")

LARGEST_INTEGER = 10**LONGEST_INTEGER
# Usage is added up, so each figure must leave room for any total to be stored too.
LARGEST_USAGE = 10**100
LONGEST_NAME = 1000
# An engine remembers this many of the URLs' passwords that models have written.
WRITTEN_PASSWORDS = 10_000

Redact: TypeAlias = Callable[[str], str]


class Sanitizer:
    """Makes values safe to store. In each method, `what` names the value for error messages."""

    def __init__(self, redact: Redactor, limits: Limits) -> None:
        self.redact = redact
        self.limits = limits
        # The logins in URLs that models have written, each with its tree. The oldest comes first.
        self._written: dict[tuple[str, str], None] = {}

    def redact_for(self, root: str) -> Redact:
        """A redaction that keeps the passwords which the models of this tree have written in URLs.

        A model has not been shown any secret, so a password that it writes is one that it made up.
        """
        return lambda text: self.redact(text, lambda login: (root, login) in self._written)

    def _redact_from_model(self, root: str) -> Redact:
        def remember(login: str) -> bool:
            self._written[root, login] = None
            if len(self._written) > WRITTEN_PASSWORDS:
                del self._written[next(iter(self._written))]
            return True

        return lambda text: self.redact(text, remember)

    def text(self, text: object, what: str) -> str:
        if not isinstance(text, str):
            raise InvalidInput(f"{what} must be text, not {type(text).__name__}")
        _check_size(text, what, self.limits.message_bytes)
        return self.redact(text)

    def name(self, name: object, what: str) -> str:
        if not isinstance(name, str) or not name.strip() or len(name) > LONGEST_NAME:
            raise InvalidInput(f"{what} must be text of 1 to {LONGEST_NAME} characters")
        return self.redact(name)

    def verbatim(self, name: str, what: str) -> str:
        """Checks a name that must be stored unchanged, because it is used for lookups."""
        if self.name(name, what) != name:
            raise InvalidInput(f"{what} holds a secret, or bytes that are not text")
        return name

    def prompt(self, pieces: Iterable[str | Media]) -> tuple[PromptPart, ...]:
        pieces = [piece for piece in pieces if isinstance(piece, Media) or piece.strip()]
        if not pieces:
            raise InvalidInput("the message is empty")
        texts = [piece for piece in pieces if isinstance(piece, str)]
        _check_size("".join(texts), "the message", self.limits.message_bytes)
        attached = sum(len(piece.data) for piece in pieces if isinstance(piece, Media))
        if attached > (limit := self.limits.attachment_bytes):
            raise LimitExceeded(f"the attachments are too large: attachment_bytes is {limit}")
        return tuple([Text(text=self.redact(p)) if isinstance(p, str) else p for p in pieces])

    def json_object(
        self, value: object, what: str, limits: Limits | None = None, redact: Redact | None = None
    ) -> JsonObject:
        limits = limits or self.limits
        if not isinstance(value, Mapping):
            raise InvalidInput(f"{what} must be a JSON object")
        cleaned: JsonObject = _Cleaner(redact or self.redact, what, limits).clean(value, 1)
        return cleaned

    def spec(self, spec: ToolSpec) -> ToolSpec:
        """Redacts a tool's spec, since a docstring or a default value may hold a secret."""
        description = self.redact(spec.description)
        parameters = self.json_object(spec.parameters, f"the schema of {spec.name}", Limits())
        return spec.model_copy(update={"description": description, "parameters": parameters})

    def output(self, text: str, limit: int, redact: Redact | None = None) -> str:
        """Redacts a model's or a tool's text, and shortens it to `limit` bytes."""
        # Redact first: a cut could leave half of a secret that no longer matches.
        return truncate((redact or self.redact)(text), limit)

    def attachment(self, file: Media, limit: int, redact: Redact) -> Media:
        """Redacts and shortens a file that a tool has returned, as far as the file is text."""
        text = file.as_text()
        return Media(
            media_type=self.output(file.media_type, LONGEST_NAME),
            data=file.data if text is None else self.output(text, limit, redact).encode(),
        )

    def diagnostic(self, error: BaseException) -> str:
        """An exception as redacted text, shortened to the size of a stored diagnostic."""
        return self.output(describe(error), DIAGNOSTIC_BYTES)

    def log_traceback(self, level: int, message: str, error: BaseException) -> None:
        """Logs a message with an exception's traceback, whose text is redacted."""
        if log.isEnabledFor(level):
            raised = (type(error), error, error.__traceback__)
            record = log.makeRecord(log.name, level, __file__, 0, "%s", (message,), raised)
            record.exc_text = self.redact(_traceback_of(error).rstrip())
            log.handle(record)

    def log_raised(self, what: str, error: BaseException) -> None:
        """Logs an exception from the program's own code, such as a tool.

        One of Retinue's own errors is an ordinary refusal, and so is logged only for debugging.
        """
        level = logging.DEBUG if isinstance(error, RetinueError) else logging.WARNING
        self.log_traceback(level, f"{what} raised {type(error).__name__}", error)

    def response(self, response: Response, limits: Limits, root: str | None = None) -> Response:
        """Makes a response safe to store. `root` is given if the model saw only redacted text."""
        usage = checked_usage(response.usage)
        if response.finish not in FINISH_REASONS:
            raise InvalidInput(
                f"finish is one of {', '.join(FINISH_REASONS)}, not {response.finish!r}"
            )
        redact = self.redact if root is None else self._redact_from_model(root)
        parts = [self._cleaned(part, limits, redact) for part in response.parts]
        return Response(
            tuple([part for part in parts if part]),
            usage,
            response.finish,
            response.endpoint,
            response.model and self.output(response.model, LONGEST_NAME),
            tuple([self.output(each, LONGEST_NAME) for each in response.adjustments]),
        )

    def call(self, call: ToolCall, limits: Limits, redact: Redact | None = None) -> ToolCall:
        arguments: JsonObject | str
        written = call.arguments
        try:
            parsed = json.loads(written.strip() or "{}") if isinstance(written, str) else written
            arguments = self.json_object(parsed, "the arguments", limits, redact)
        except (Refusal, ValueError, RecursionError) as error:
            raw = written if isinstance(written, str) else f"({error})"
            arguments = parsed = self.output(raw, limits.tool_output_bytes)
        return ToolCall(
            id=self.output(call.id, LONGEST_NAME),
            name=self.output(call.name, LONGEST_NAME),
            arguments=arguments,
            redacted=was_redacted(parsed, arguments),
        )

    def _cleaned(self, part: ResponsePart, limits: Limits, redact: Redact) -> ResponsePart | None:
        if part.type == "text":
            text = self.output(part.text, limits.message_bytes, redact)
            return part if text is part.text else Text(text=text)
        if part.type == "tool_call":
            return self.call(part, limits, redact)
        return part if self._is_storable_whole(part, limits, redact) else None

    def _is_storable_whole(self, part: Opaque, limits: Limits, redact: Redact) -> bool:
        try:
            return self.json_object(part.data, "an opaque part", limits, redact) == part.data
        except Refusal:
            return False


def was_redacted(written: object, stored: object) -> bool:
    """Whether a secret was taken out of a JSON value on its way into the log."""
    return written != stored and _marks_in(stored) > _marks_in(written)


def _marks_in(value: object) -> int:
    if isinstance(value, Mapping):
        return _marks_in(list(value.items()))
    if isinstance(value, list | tuple):
        return sum(map(_marks_in, value))
    return value.count(REDACTED) if isinstance(value, str) else 0


class _Cleaner:
    """Copies and redacts one JSON value, and stops as soon as the value exceeds a limit."""

    def __init__(self, redact: Redact, what: str, limits: Limits) -> None:
        self._redact, self._what, self._limits = redact, what, limits
        self._size = 0

    def clean(self, value: object, depth: int) -> Any:
        self._size += _utf8_length(value) if isinstance(value, str) else 1
        if self._size > (limit := self._limits.message_bytes):
            raise LimitExceeded(f"{self._what} is too large: message_bytes is {limit}")
        if isinstance(value, str):
            return self._redact(value)
        if value is None or (isinstance(value, int) and abs(value) < LARGEST_INTEGER):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if depth > (limit := self._limits.json_depth):
            raise LimitExceeded(f"{self._what} is nested too deeply: json_depth is {limit}")
        if isinstance(value, list | tuple):
            return [self.clean(item, depth + 1) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {self.clean(k, depth): self.clean(v, depth + 1) for k, v in value.items()}
        raise InvalidInput(f"{self._what} holds a {type(value).__name__} that JSON cannot carry")


def checked_usage(usage: Usage) -> Usage:
    """The usage in plain numbers, with a cost such as a `Decimal` converted to a float.

    Raises `InvalidInput` if a figure is not a possible amount.
    """
    if not isinstance(usage, Usage):
        raise InvalidInput(f"usage must be a Usage, not {type(usage).__name__}")
    return Usage(
        _count(usage.input_tokens, "input_tokens"),
        _count(usage.cache_read_tokens, "cache_read_tokens"),
        _count(usage.cache_write_tokens, "cache_write_tokens"),
        _count(usage.output_tokens, "output_tokens"),
        None if usage.cost_usd is None else _cost(usage.cost_usd),
        _count(usage.unanswered_calls, "unanswered_calls"),
        _count(usage.estimated_calls, "estimated_calls"),
    )


def describe(error: BaseException) -> str:
    """An error as one piece of text. This works even if the error's `__str__` raises."""
    with suppress(BaseException):
        return str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
    return type(error).__name__


def _traceback_of(error: BaseException) -> str:
    """An error's traceback. This works even if the error's own methods raise."""
    with suppress(BaseException):
        return "".join(traceback.format_exception(error))
    return "".join([*traceback.format_tb(error.__traceback__), describe(error)])


def _count(number: Any, name: str) -> int:
    if type(number) is int and 0 <= number <= LARGEST_USAGE:
        return number
    with suppress(TypeError):
        if 0 <= (count := operator.index(number)) <= LARGEST_USAGE:
            return int(count)
    raise InvalidInput(
        f"an impossible Usage was reported: {name} must be a count from 0 to 10**100"
    )


def _cost(number: object) -> float:
    if type(number) is float and abs(number) <= LARGEST_USAGE:
        return number
    with suppress(OverflowError, ValueError):
        if isinstance(number, float | Real | Decimal) and abs(float(number)) <= LARGEST_USAGE:
            return float(number)
    raise InvalidInput("an impossible Usage was reported: cost_usd must be a finite number")


def _utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _check_size(text: str, what: str, limit: int) -> None:
    if len(text) > limit or _utf8_length(text) > limit:
        raise LimitExceeded(f"{what} is too large: message_bytes is {limit}")
