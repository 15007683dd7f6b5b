"""Says what kind of failure an error is, as far as the error itself shows."""

import json
import re
from collections.abc import Sequence

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.models import StreamedResponse

from ...domain.values.messages import BYTES_PER_TOKEN
from ...domain.values.model_calls import FailureKind, ModelFailure
from .outgoing import Outgoing


def _words(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


# pydantic-ai recognises only some of these phrases, and each of them for only one API protocol.
_CONTEXT_FULL = _words(
    r"(exceed|overflow|(greater|longer|larger|more) than|(too \w+|not fit) (for|in)).{0,60}?"
    r"(context[ _](size|window|limit|length)|(model|sequence|input|prompt)[ _]len|n_ctx)",
    r"context[ _](size|window|limit|length).{0,30}?(exceed|overflow|is only|of only|is full)",
    r"context (overflow|is full)",
    r"max(imum)? (context|model|prompt|input|sequence) length",
    r"(prompt|input|conversation) (is |was )?too (long|large)",
    r"`inputs`.{0,40}must (be <=|have less than)",
    r"string_above_max_length|request_too_large",
    r"max_tokens must be at least 1, got -",  # vLLM has computed the room that is left.
)
TOOL_INDEX = _words(r"\b(?:tools|function_?declarations)[.\[/](\d{1,6})")
_NO_QUOTA = _words(
    r"insufficient[ _](quota|balance|credit|funds)",
    r"credit balance|out of credits|spend(ing)?[ _](limit|cap)|api usage limits",
    r"billing_(not_active|hard_limit)|budget.{0,12}exceeded|exceeded.{0,12}budget",
    r"per[ _-]?(day|week|month)|\b(daily|weekly|monthly)\b|\b[RT]PD\b",
)
_BUSY = _words(
    r"overloaded|over capacity|capacity[ _]exceeded|insufficient_system_resource",
    r"rate[ _]limit|too many requests|server is busy",
)
# The server refuses the model's own output, which will be different the next time.
_BAD_OUTPUT = _words(r"tool_use_failed|failed_generation|tool call validation failed")
_CUT_OFF = _words(r"error|abort|cancel|interrupt|timeout|insufficient")
_ABOUT_POLICY = _words(r"invalid_prompt|content[ _](filter|policy)|policy_violation|usage polic")
_ABOUT_A_PART = _words(r"\b(image|audio|video|pdf|multimodal|schema|grammar)s?\b")
_BAD_REQUEST = _words(r"invalid|content_(filter|policy)|policy_violation|bad_?request")
_ABOUT_OUTPUT = _words(r"max_(completion_|output_|new_)?tokens|(output|completion) tokens")
_ABOUT_INPUT = _words(r"(prompt|input|message)s?[ _](tokens|length)|in (the|your) (prompt|input)")
_NUMBER = re.compile(r"\b\d{1,3}(?:,\d{3}){1,3}\b|\b\d{3,10}\b")
_REQUESTED = re.compile(r"limit:? (\d{1,12}),.{0,30}?requested:? ~?(\d{1,12})", re.IGNORECASE)
_INPUT_RATE = re.compile(r"(\d[\d,]{0,14}) input tokens per minute")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_SECONDS = re.compile(r"\d{1,9}\.\d+")
_LONGEST_ERROR = 4_000
# The waits between this many attempts add up to more than five minutes.
_ATTEMPTS_THAT_OUTLAST_THE_CACHE = 13

# If several endpoints have failed, the first of these kinds is the most likely to let work go on.
_PREFERRED: tuple[FailureKind, ...] = ("adjusted", "busy", "context-full", "passing", "permanent")


def classify(error: Exception, outgoing: Outgoing) -> ModelFailure:
    """Converts any error from a model call to a `ModelFailure`."""
    if isinstance(error, ModelFailure):
        return error
    if not isinstance(error, exceptions.ModelAPIError):
        return ModelFailure("permanent", f"{type(error).__name__}: {error}")
    return ModelFailure(_kind(error, outgoing), _describe(error), _retry_after(error))


def combined(failures: Sequence[tuple[str, ModelFailure]]) -> ModelFailure:
    """Makes one failure, of the most hopeful kind, from those of the named endpoints."""
    best = min(
        (failure for _, failure in reversed(failures)),
        key=lambda each: (_PREFERRED.index(each.kind), each.retry_after or 0),
    )
    if len(failures) == 1:
        return best
    text = "; ".join(f"{name}: {failure}" for name, failure in failures)
    return ModelFailure(best.kind, text, best.retry_after)


def instead_of_a_stream(model_name: str, media_type: str, body: bytes) -> Exception:
    """Returns the error for an HTTP 200 whose body is not a stream of events."""
    text = body.decode(errors="replace")
    try:
        error = (document := json.loads(text))["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        text = f"the server sent {media_type or 'a body'} instead of a stream: {text[:200]}"
        return exceptions.ModelHTTPError(200, model_name, text)
    code = error.get("code") if isinstance(error, dict) else None
    if not (isinstance(code, int) and 400 <= code < 600):
        code = 429 if _BUSY.search(text) else 400
    return exceptions.ModelHTTPError(code, model_name, document)


def all_words(error: Exception) -> str:
    """Returns all that the server said, including the error's code and the parameter it names."""
    if not isinstance(error, exceptions.ModelAPIError):
        return str(error)[:_LONGEST_ERROR]
    said = [_describe(error), error.provider_error_code, error.body]
    return " ".join(str(each)[:_LONGEST_ERROR] for each in said if each)


def may_be_about_content(error: Exception, outgoing: Outgoing) -> bool:
    """Returns whether a failure may have been caused by a part of the request, or by its size.

    Local servers answer some bad requests with HTTP 500. That status is usually not the request's
    fault, so it counts only if the error names a kind of part, or if the last turn failed too.
    """
    words, status = all_words(error), getattr(error, "status_code", 400)
    if isinstance(error, ModelFailure) or _NO_QUOTA.search(words) or _BAD_OUTPUT.search(words):
        return False
    if status in (404, 500):
        return bool(_ABOUT_A_PART.search(words)) or (status == 500 and outgoing.follows_a_failure)
    if isinstance(
        error,
        exceptions.ModelAuthenticationError
        | exceptions.ModelNotFoundError
        | exceptions.ModelQuotaExceededError,
    ):
        return False
    return status in (400, 415, 422)


def names_a_policy(words: str) -> bool:
    return bool(_ABOUT_POLICY.search(words))


def is_from_the_server(error: Exception) -> bool:
    """Returns False for an error that the client raised before it sent the request."""
    return isinstance(error, exceptions.ModelHTTPError) or getattr(error, "in_stream", False)


def check_complete(stream: StreamedResponse, response: ai.ModelResponse) -> None:
    """Raises a `ModelFailure` unless the server has finished its response."""
    reason = (response.provider_details or {}).get("finish_reason")
    if reason == "model_context_window_exceeded":
        raise ModelFailure("context-full", "the context filled up while the model was answering")
    if reason == "pause_turn":
        raise ModelFailure(
            "permanent", "the server paused its own tools (pause_turn), which Retinue cannot resume"
        )
    if reason and (response.finish_reason == "error" or _CUT_OFF.search(str(reason))):
        # Such as vLLM's "abort". Another attempt usually gives a whole answer.
        kind: FailureKind = "busy" if _BUSY.search(str(reason)) else "passing"
        raise ModelFailure(kind, f"the model's response ended with {reason}")
    wrote_nothing = response.usage.input_tokens and not response.usage.output_tokens
    if response.finish_reason == "length" and wrote_nothing and not response.parts:
        raise ModelFailure("context-full", "the context had no room for an answer")
    # For chat completions, pydantic-ai reports "stop" even if the server sent no finish reason.
    is_chat = any(each.__name__ == "OpenAIStreamedResponse" for each in type(stream).__mro__)
    if (
        response.state != "complete"
        or response.finish_reason == "error"
        or (is_chat and response.finish_reason == "stop" and reason is None)
    ):
        raise ModelFailure("passing", "the stream ended before the response was complete")


def _retry_after(error: exceptions.ModelAPIError) -> float | None:
    if error.retry_after is not None:
        return error.retry_after
    # pydantic-ai reads neither a fraction in the header, nor Gemini's delay in OpenAI's format.
    header = (getattr(error, "headers", None) or {}).get("retry-after", "")
    if _SECONDS.fullmatch(header):
        return float(header)
    return float(delay[1]) if (delay := _RETRY_DELAY.search(all_words(error))) else None


def _kind(error: exceptions.ModelAPIError, outgoing: Outgoing) -> FailureKind:
    words, status = all_words(error), getattr(error, "status_code", None)
    if status == 402 and _counts_too_many(_describe(error), outgoing):
        return "context-full"
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ModelAuthenticationError):
        return "permanent"
    if _BAD_OUTPUT.search(words):
        return "passing"
    if status == 429 or isinstance(error, exceptions.ModelRateLimitError):
        if _NO_QUOTA.search(words):
            return "permanent"
        return "context-full" if _can_never_fit(words, outgoing) else "busy"
    full = isinstance(error, exceptions.ModelContextWindowExceededError)
    if full or status == 413 or (_CONTEXT_FULL.search(words) and not TOOL_INDEX.search(words)):
        return "context-full"
    if status in (498, 503, 529) or isinstance(error, exceptions.ModelUnavailableError):
        return "busy"
    if status is None and isinstance(error, exceptions.ModelRequestRejectedError):
        return "permanent"
    if status is None or status == 408 or status >= 500:
        if _BUSY.search(words):
            return "busy"
        code = f"{error.provider_error_code} {error.provider_error_type}"
        if status is not None or not _BAD_REQUEST.search(code):
            return "passing"
    return "context-full" if _counts_too_many(_describe(error), outgoing) else "permanent"


def _can_never_fit(words: str, outgoing: Outgoing) -> bool:
    """Returns whether the request alone is larger than a limit on tokens per minute."""
    if found := _REQUESTED.search(words):
        return "token" in words.lower() and int(found[2]) > int(found[1]) > 0
    if found := _INPUT_RATE.search(words):
        # Anthropic gives only the limit, and does not count what it reads from its cache.
        limit, cached = int(found[1].replace(",", "")), outgoing.sizes[outgoing.last_answer or 0]
        if outgoing.request.attempt >= _ATTEMPTS_THAT_OUTLAST_THE_CACHE:
            return outgoing.tokens > 0.9 * limit
        return (outgoing.sizes[-1] - cached) // BYTES_PER_TOKEN > 1.25 * limit
    return False


def _counts_too_many(message: str, outgoing: Outgoing) -> bool:
    """Returns whether a message gives about the request's number of tokens, and a lower limit."""
    is_only_about_output = _ABOUT_OUTPUT.search(message) and not _ABOUT_INPUT.search(message)
    if "token" not in message.lower() or is_only_about_output:
        return False
    numbers = [int(each.replace(",", "")) for each in _NUMBER.findall(message[:_LONGEST_ERROR])]
    limits = [number for number in numbers if number >= 1000]
    return any(
        outgoing.tokens / 2 <= count <= outgoing.tokens * 3 and count > min(limits)
        for count in limits
    )


def _describe(error: exceptions.ModelAPIError) -> str:
    if not isinstance(error, exceptions.ModelHTTPError):
        return str(error)
    match error.body:
        case (
            {"error": {"message": str(message)}}
            | [{"error": {"message": str(message)}}]
            | {"message": str(message)}
        ):
            return f"HTTP {error.status_code}: {message}"
        case body:
            return f"HTTP {error.status_code}: {body or 'no explanation'}"
