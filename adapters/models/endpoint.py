"""Sends a request to one vendor's model, and learns from the answer or the refusal."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic
from typing import cast

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.settings import ModelSettings

from ...domain.values.base import JsonObject
from ...domain.values.model_calls import Endpoint, FinishReason, ModelFailure, Request, Response
from . import caching, clients, failures, wire
from .attachments import choose_attachments
from .cut_prompts import CutPromptWarning
from .outgoing import BINDING, CACHE_MARKS, STALE_REASONING, Outgoing, shortened
from .overflow import OverflowJudge
from .refusals import RefusedParts, names_the_setup, names_the_tools
from .settings import controls_caching
from .tool_lists import ToolChooser
from .translation import from_response, to_history, to_parameters
from .usage import is_priced, usage_of

_FINISH_REASONS: dict[str | None, FinishReason] = {"length": "length", "content_filter": "refusal"}


class HostedEndpoint:
    """One pydantic-ai model that is not a fallback, with what its calls have shown so far.

    `name` is None for a model object, which keeps its own settings for the prompt cache.
    `other_origin` is the `provider` under which earlier releases stored a fallback's reasoning.
    """

    def __init__(self, model: Model, name: str | None, other_origin: str) -> None:
        self.model = model
        self.identity = Endpoint(
            name or clients.name_of(model), clients.account_of(model), is_priced(model)
        )
        self.busy_until = 0.0
        self._is_anthropic = clients.api_of(model) == "anthropic"
        self._is_named = name is not None
        self._is_openai = clients.host_of(model) == "api.openai.com"
        self._origins = (clients.reasoning_origin(model), other_origin)
        binds = model.profile.get("anthropic_binds_thinking_blocks", False)
        self._bound_to = model.model_name if binds else None
        self._splits_instructions = self._is_named and self._is_anthropic
        self._cache = None
        if model.profile.get("supports_cache", False):
            self._cache = caching.PromptCache(splits_instructions=self._splits_instructions)
        self._tools = ToolChooser(model)
        self._refused = RefusedParts()
        self._overflow = OverflowJudge()
        self._cut_prompt = CutPromptWarning(self.identity.name)

    @property
    def unsent_calls(self) -> int:
        return self._cache.waiting_calls if self._cache else 0

    def prepare(self, request: Request, settings: JsonObject) -> Outgoing:
        """Mends the request, and leaves out the parts that the server would refuse."""
        omissions = self._refused.omissions(request)
        tools = self._tools.choose(request.tools, omissions, omissions.most_tools)
        attachments = choose_attachments(
            request.messages, self.model, omissions, omissions.most_attachments
        )
        messages, adjustments = attachments.messages, tools.adjustments + attachments.adjustments
        if size := self._overflow.summary_bytes(request):
            messages = [shortened(message, size) for message in messages]
            adjustments.append("The text to summarise was cut, because the server refused it.")
        instructions = "\n\n".join(filter(str.strip, (request.instructions, tools.note)))
        uses_cache = self._is_named and not (request.summarising or controls_caching(settings))
        if uses_cache and CACHE_MARKS in omissions:
            uses_cache = False
            adjustments.append("The prompt cache is not used, because the server refused it.")
        outgoing = Outgoing(
            request, settings, instructions, tools, attachments.sent, adjustments, uses_cache
        )
        outgoing.add_messages(messages, self._origins, self._bound_to, omissions)
        return outgoing

    @asynccontextmanager
    async def stream(
        self, outgoing: Outgoing, on_life: Callable[[], None]
    ) -> AsyncIterator[StreamedResponse]:
        """Makes the call. The block is entered once the response has begun."""
        async with AsyncExitStack() as stack:
            marks = None
            if self._cache and outgoing.uses_cache:
                marks = await stack.enter_async_context(self._cache.marks(outgoing, on_life))
            settings, places = self._with_caching(outgoing, marks.places if marks else [])
            keep_timeout = "timeout" in settings or "timeout" in (self.model.settings or {})
            heard = wire.WireListener(on_life, keep_timeout)
            stack.enter_context(wire.listening(clients.http_client_of(self.model), heard))
            parameters = to_parameters(self._instructions(outgoing, places), outgoing.tools.offered)
            call = model_request_stream(
                self.model,
                to_history(outgoing.messages, places),
                model_settings=cast(ModelSettings, settings),
                model_request_parameters=parameters,
            )
            try:
                stream = await stack.enter_async_context(call)
            except UnexpectedModelBehavior as error:
                if not heard.other_body:
                    raise
                name, body = self.model.model_name, heard.other_body
                raise failures.instead_of_a_stream(name, heard.media_type, body) from error
            if marks:
                marks.response_began()
            yield stream

    def answered(self, outgoing: Outgoing, stream: StreamedResponse) -> Response:
        """Converts the response of a stream that has ended, or raises `ModelFailure`."""
        response = stream.get()
        failures.check_complete(stream, response)
        self.busy_until = 0.0
        if self._cache:
            self._cache.answered(outgoing, calls_tools=bool(response.tool_calls))
        self._refused.answered(outgoing)
        self._overflow.answered(outgoing)
        self._cut_prompt.check(outgoing, response.usage)
        if _server_dropped_reasoning(response):
            self._refused.remember(outgoing.reasoning)
            outgoing.adjustments.append(STALE_REASONING)
        binding = {BINDING: outgoing.binding(self.model.model_name)} if self._is_anthropic else {}
        provider = self.identity.name.partition(":")[0]
        return Response(
            from_response(response, outgoing.tools.offered, self._origins[0], binding),
            usage_of(response, outgoing, self.model),
            _FINISH_REASONS.get(response.finish_reason, "stop"),
            self.identity.name,
            f"{provider}:{response.model_name or self.model.model_name}",
            tuple(dict.fromkeys(outgoing.adjustments)),
        )

    def failed(self, outgoing: Outgoing, error: Exception) -> ModelFailure:
        """Converts an error, and decides how the next attempt differs if it was a refusal."""
        failure = failures.classify(error, outgoing)
        is_refusal = failure.kind == "permanent" or (
            failure.kind == "passing" and getattr(error, "status_code", None) == 500
        )
        if is_refusal and failures.may_be_about_content(error, outgoing):
            words = failures.all_words(error)
            if self._refused.adjust(outgoing, words):
                return ModelFailure("adjusted", str(failure))
            is_explained = (
                names_the_setup(outgoing, words)
                or names_the_tools(words)
                or failures.names_a_policy(words)
            )
            is_unexplained = failures.is_from_the_server(error) and not is_explained
            if is_unexplained and (kind := self._overflow.judge(outgoing)) != "permanent":
                failure = ModelFailure(kind, str(failure))
        if failure.kind == "busy" and failure.retry_after:
            self.busy_until = monotonic() + failure.retry_after
        if failure.kind in ("permanent", "context-full"):
            self._refused.abandon_trial(outgoing.request)
        return failure

    def _with_caching(
        self, outgoing: Outgoing, places: list[caching.MarkPlace]
    ) -> tuple[JsonObject, list[caching.MarkPlace]]:
        """Returns the settings for these marks, and the marks that the settings do not place."""
        settings = dict(outgoing.settings)
        if self._is_openai and outgoing.uses_cache:
            # OpenAI routes by this key to a cache. Other servers may refuse the parameter.
            settings.setdefault("openai_prompt_cache_key", outgoing.head_digest)
        if places and self._is_anthropic:
            end = len(outgoing.messages)
            rest = [place for place in places if place != end]
            return settings | caching.anthropic_settings(places, end), rest
        # For other vendors, pydantic-ai marks either everything or all that precedes the messages.
        if len(outgoing.messages) in places:
            return settings | {"cache": True}, []
        if places and (places != ["tools"] or not outgoing.instructions):
            return settings | {"cache": {"messages": False}}, places
        return settings, []

    def _instructions(
        self, outgoing: Outgoing, places: list[caching.MarkPlace]
    ) -> list[ai.InstructionPart]:
        text = outgoing.instructions
        first, *rest = caching.split_instructions(text) if self._splits_instructions else (text,)
        # pydantic-ai puts its mark before the first part that is `dynamic`.
        last = [ai.InstructionPart(each, dynamic="opening" in places) for each in rest]
        return [ai.InstructionPart(first), *last]


def _server_dropped_reasoning(response: ai.ModelResponse) -> bool:
    """Returns whether Anthropic found stale reasoning that had no binding to show it."""
    changes = (response.provider_details or {}).get("input_transformations") or ()
    return any(change.get("type") == "thinking_dropped" for change in changes)
