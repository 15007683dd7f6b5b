"""Gives each run, call and wait the name and the attributes of its span.

The names follow OpenTelemetry's GenAI semantic conventions. What those lack begins with `retinue.`.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from pydantic_core import to_json

from ...projections.analytics.activity import AgentNames, TimedRow
from ...projections.analytics.rows import ModelCallRow, RunRow, ToolCallRow, WaitRow

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"

# This says how much of the text that users, models and tools wrote is included in the spans.
TextDetail: TypeAlias = Literal["nothing", "labels", "content"]
Attribute: TypeAlias = str | int | float | list[str]
Attributes: TypeAlias = dict[str, Attribute]

# This gives the conventions' name for a provider. Each key is a present or former name of the
# provider in pydantic-ai, or names the harness from which a log was imported.
PROVIDERS = {
    **dict.fromkeys(("openai-chat", "openai-responses", "imported:codex"), "openai"),
    **dict.fromkeys(("google", "google-gla", "google-interactions"), "gcp.gemini"),
    **dict.fromkeys(("google-cloud", "google-vertex"), "gcp.vertex_ai"),
    **dict.fromkeys(("azure", "azure-responses"), "azure.ai.openai"),
    **dict.fromkeys(("bedrock", "bedrock-mantle"), "aws.bedrock"),
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "imported:claude-code": "anthropic",
    "imported:deepseek": "deepseek",
}
_ANSWERED = ("stop", "length", "refusal", "summary")


class SpanDescription(NamedTuple):
    """A span without its ids and times. `failure` is the status message of a span that failed."""

    name: str
    attributes: Attributes
    is_client: bool = False
    failure: str | None = None


class SpanDescriber:
    """Describes spans with as much text as `text_detail` allows."""

    def __init__(self, text_detail: TextDetail) -> None:
        self._text_detail = text_detail

    def tree(self, label: str) -> SpanDescription:
        name = self._label(label)
        return _operation("invoke_workflow", name, {"gen_ai.workflow.name": name})

    def row(self, row: TimedRow, agent: AgentNames) -> SpanDescription:
        match row:
            case RunRow():
                span = self._run(row, agent)
            case ModelCallRow():
                span = self._model_call(row, agent)
            case ToolCallRow():
                span = self._tool_call(row)
            case WaitRow():
                span = self._wait(row)
        span.attributes["gen_ai.conversation.id"] = row.agent_id
        span.attributes["retinue.root.id"] = row.root_id
        return span

    def _run(self, run: RunRow, agent: AgentNames) -> SpanDescription:
        name = self._label(agent.label) or agent.agent_type
        attributes = {
            "gen_ai.provider.name": PROVIDERS.get(agent.provider or "", "retinue"),
            "gen_ai.agent.id": run.agent_id,
            "gen_ai.agent.name": name,
            "gen_ai.output.messages": self._output_messages(run.output, run.stop_reason),
            "retinue.run.id": run.id,
            "retinue.run.continues": run.continues,
            "retinue.agent_type": agent.agent_type,
            "retinue.outcome": run.status,
        }
        span = _operation("invoke_agent", name, attributes)
        if run.status in ("failed", "lost", "abandoned"):
            return self._failed(span, run.error_code or run.status, run.diagnostic)
        return span

    def _model_call(self, call: ModelCallRow, agent: AgentNames) -> SpanDescription:
        provider, model = _provider_and_model(call.model, agent.provider)
        answered = call.outcome if call.outcome in _ANSWERED else None
        attributes: dict[str, Attribute | None] = {
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.response.model": _provider_and_model(call.answered_by, agent.provider)[1],
            "gen_ai.response.finish_reasons": [answered] if answered else None,
            "gen_ai.output.messages": self._output_messages(call.output, call.outcome),
            "retinue.outcome": call.outcome,
            "retinue.from_source": call.from_source,
        }
        if has_usage(call):
            attributes |= {
                "gen_ai.usage.input_tokens": call.input_tokens,
                "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": call.cache_write_tokens,
                "gen_ai.usage.output_tokens": call.output_tokens,
                "retinue.cost_usd": call.cost_usd,
            }
        span = _operation("chat", model, attributes)._replace(is_client=True)
        if call.outcome in ("failed", "unanswered"):
            return self._failed(span, call.outcome, call.error)
        return span

    def _tool_call(self, call: ToolCallRow) -> SpanDescription:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": self._content(call.arguments),
            "gen_ai.tool.call.result": self._content(call.result),
            "retinue.approved_arguments": self._content(call.approved_arguments),
            "retinue.outcome": call.outcome,
            "retinue.from_source": call.from_source,
        }
        span = _operation("execute_tool", call.name, attributes)
        return self._failed(span, call.refusal or "tool_error") if call.outcome == "error" else span

    def _wait(self, wait: WaitRow) -> SpanDescription:
        """The conventions have no operation for a wait, so its attributes are Retinue's own."""
        attributes = {
            "retinue.wait.id": wait.id,
            "retinue.wait.kind": wait.kind,
            "retinue.wait.text": self._content(wait.text or None),
            "retinue.wait.value": self._content(wait.value),
            "retinue.outcome": wait.outcome,
            "retinue.from_source": wait.from_source,
        }
        span = SpanDescription(f"wait {wait.kind}", _present(attributes))
        return span if wait.error is None else self._failed(span, f"{wait.kind}_error", wait.error)

    def _failed(
        self, span: SpanDescription, kind: str, message: str | None = None
    ) -> SpanDescription:
        span.attributes["error.type"] = kind
        return span._replace(failure=self._content(message) or "")

    def _label(self, label: str) -> str | None:
        return None if self._text_detail == "nothing" else label

    def _content(self, text: str | None) -> str | None:
        return text if self._text_detail == "content" else None

    def _output_messages(self, text: str | None, reason: str | None) -> str | None:
        if not self._content(text):
            return None
        parts = [{"type": "text", "content": text}]
        message = {"role": "assistant", "parts": parts, "finish_reason": reason or "unfinished"}
        return to_json([message]).decode()


def has_usage(call: ModelCallRow) -> bool:
    """Whether the call's tokens are known and its tree's own. A failed call may have some."""
    is_known = call.outcome in (*_ANSWERED, "usage") or call.input_tokens > 0
    return is_known and not call.from_source


def _provider_and_model(model: str | None, harness: str | None) -> tuple[str, str | None]:
    """Splits a model's name. An imported agent's provider follows from its harness."""
    if harness in PROVIDERS:
        return PROVIDERS[harness], model
    if not model or ":" not in model:
        return "unknown", model
    provider, _, name = model.removeprefix("object:").partition("#")[0].partition(":")
    provider = provider.removeprefix("gateway/")
    return PROVIDERS.get(provider, provider), name


def _operation(
    operation: str, subject: str | None, attributes: Mapping[str, Attribute | None]
) -> SpanDescription:
    name = f"{operation} {subject}" if subject else operation
    return SpanDescription(name, _present({"gen_ai.operation.name": operation, **attributes}))


def _present(attributes: Mapping[str, Attribute | None]) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}
