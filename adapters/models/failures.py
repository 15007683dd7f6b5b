"""Says what kind of failure an error is, as far as the error itself shows."""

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
)
TOOL_INDEX = _words(r"\b(?:tools|function_?declarations)[.\[/](\d{1,6})")
_NO_QUOTA = _words(
    r"insufficient[ _](quota|balance|credit|funds)",
    r"credit balance|out of credits|spend(ing)?[ _](limit|cap)|api usage limits",
    r"per[ _-]?day|\b(daily|monthly)\b|\b[RT]PD\b",
)
_BUSY = _words(r"overloaded|over capacity|rate[ _]limit|too many requests|server is busy")
_BAD_REQUEST = _words(r"invalid|content_(filter|policy)|policy_violation|bad_?request")
_ABOUT_OUTPUT = _words(r"max_(completion_|output_|new_)?tokens|(output|completion) tokens")
_ABOUT_INPUT = _words(r"(prompt|input|message)s?[ _](tokens|length)|in (the|your) (prompt|input)")
_NUMBER = re.compile(r"\b\d{1,3}(?:,\d{3}){1,3}\b|\b\d{3,10}\b")
_REQUESTED = re.compile(r"limit:? (\d{1,12}),.{0,30}?requested:? ~?(\d{1,12})", re.IGNORECASE)
_INPUT_RATE = re.compile(r"(\d[\d,]{0,14}) input tokens per minute")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
_LONGEST_ERROR = 4_000

# If several endpoints have failed, the first of these kinds is the most likely to let work go on.
_PREFERRED: tuple[FailureKind, ...] = ("adjusted", "busy", "context-full", "passing", "permanent")


def classify(error: Exception, outgoing: Outgoing) -> ModelFailure:
    """Converts any error from a model call to a `ModelFailure`."""
    if isinstance(error, ModelFailure):
        return error
    if not isinstance(error, exceptions.ModelAPIError):
        return ModelFailure("permanent", f"{type(error).__name__}: {error}")
    retry_after = error.retry_after
    if retry_after is None and (delay := _RETRY_DELAY.search(all_words(error))):
        retry_after = float(delay[1])  # Gemini's, also through its API for OpenAI's clients.
    return ModelFailure(_kind(error, outgoing), _describe(error), retry_after)


def most_hopeful(failures: Sequence[ModelFailure]) -> ModelFailure:
    """Chooses the failure to report when every endpoint of a fallback has failed."""
    return min(
        reversed(failures), key=lambda each: (_PREFERRED.index(each.kind), each.retry_after or 0)
    )


def all_words(error: Exception) -> str:
    """Returns all that the server said, including the error's code and the parameter it names."""
    if not isinstance(error, exceptions.ModelAPIError):
        return str(error)[:_LONGEST_ERROR]
    said = [_describe(error), error.provider_error_code, error.body]
    return " ".join(str(each)[:_LONGEST_ERROR] for each in said if each)


def may_be_about_content(error: Exception) -> bool:
    """Returns whether a permanent failure may have been caused by a part of the request."""
    if isinstance(
        error,
        ModelFailure
        | exceptions.ModelAuthenticationError
        | exceptions.ModelNotFoundError
        | exceptions.ModelQuotaExceededError,
    ):
        return False
    return getattr(error, "status_code", 400) in (400, 415, 422) and not _NO_QUOTA.search(
        all_words(error)
    )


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
    if response.finish_reason == "error" and reason:
        # Such as Gemini's MALFORMED_FUNCTION_CALL. Another attempt usually gives a valid answer.
        raise ModelFailure("passing", f"the model's response ended with {reason}")
    # For chat completions, pydantic-ai reports "stop" even if the server sent no finish reason.
    is_chat = any(each.__name__ == "OpenAIStreamedResponse" for each in type(stream).__mro__)
    if (
        response.state != "complete"
        or response.finish_reason == "error"
        or (is_chat and response.finish_reason == "stop" and reason is None)
    ):
        raise ModelFailure("passing", "the stream ended before the response was complete")


def _kind(error: exceptions.ModelAPIError, outgoing: Outgoing) -> FailureKind:
    words, status = all_words(error), getattr(error, "status_code", None)
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ModelAuthenticationError):
        return "permanent"
    if status == 429 or isinstance(error, exceptions.ModelRateLimitError):
        if _NO_QUOTA.search(words):
            return "permanent"
        return "context-full" if _can_never_fit(words, outgoing) else "busy"
    full = isinstance(error, exceptions.ModelContextWindowExceededError)
    if full or status == 413 or (_CONTEXT_FULL.search(words) and not TOOL_INDEX.search(words)):
        return "context-full"
    if status in (503, 529) or isinstance(error, exceptions.ModelUnavailableError):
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
        cached = outgoing.sizes[outgoing.last_answer or 0]
        uncached = (outgoing.sizes[-1] - cached) // BYTES_PER_TOKEN
        return uncached > 1.25 * int(found[1].replace(",", ""))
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
