"""Tests the cost of imported calls: nested calls, extras, and prices that cannot be known."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from retinue.adapters.importers.prices import Charge, priced
from retinue.cli import analytics
from support.logs import imported
from support.written_logs import START, answers, asks, codex, header, rows, turn, write

pytestmark = pytest.mark.contract("OBS-1")

OPUS, SONNET = "claude-opus-4-8", "claude-sonnet-4-6"


def outcome(path, folder, records):
    """Imports one log, and returns its cost and the reasons of its warnings."""
    done = imported(path, write(folder / "log.jsonl", records))
    [row] = rows(path).values()
    return row.usage.cost_usd, [each.reason for each in done.warnings]


def assert_cost(got, expected):
    """`expected` is a cost, or words from the reason why the cost is unknown."""
    cost, reasons = got
    if isinstance(expected, str):
        assert cost is None and [expected in reason for reason in reasons] == [True]
    else:
        assert (cost, reasons) == (pytest.approx(expected), [])


@pytest.mark.parametrize("provider", ["anthropic", "openai", "deepseek", "google"])
def test_costs_equal_those_that_the_package_of_prices_computes(provider):
    [listed] = [each for each in get_snapshot().providers if each.id == provider]
    compared = 0
    for model in listed.models:
        for tokens, time in ((200_000, START - 3e7), (200_001, START), (300_000, START + 7_200)):
            counts = {"cache_read_tokens": 700, "cache_write_tokens": 50, "output_tokens": 90}
            usage, _ = priced(Charge(tokens, **counts), model.id, time)
            if usage.cost_usd is not None:
                when, compared = datetime.fromtimestamp(time, UTC), compared + 1
                used = genai_prices.Usage(input_tokens=tokens, **counts)
                price = genai_prices.calc_price(used, model.id, genai_request_timestamp=when)
                assert usage.cost_usd == pytest.approx(float(price.total_price)), model.id
    assert compared > len(listed.models)


HOUR = {
    "cache_creation_input_tokens": 3_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 1_000},
}


@pytest.mark.parametrize(
    ("model", "extra", "expected"),
    [
        (OPUS, {"speed": "standard", "service_tier": "standard", "inference_geo": "global"}, 0.525),
        (OPUS, {"speed": "fast"}, 1.05),
        (OPUS, {"service_tier": "batch"}, 0.2625),
        (OPUS, {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 9}}, 0.555),
        (OPUS, HOUR, 0.525 + 0.0125 + 0.01),
        (SONNET, {"speed": "fast"}, "with speed fast"),
        (OPUS, {"service_tier": "priority"}, "with service_tier priority"),
        (OPUS, {"inference_geo": "us"}, "with inference_geo us"),
        (OPUS, {"speed": "fast", "inference_geo": "us"}, "speed fast and inference_geo us"),
        (OPUS, {"server_tool_use": {"code_execution_requests": 1}}, "code_execution_requests"),
        ("claude-3-haiku", {"server_tool_use": {"web_search_requests": 1}}, "web searches"),
        ("homemade", {}, "no price for homemade"),
    ],
)
def test_the_extras_of_claude_code(path, tmp_path, model, extra, expected):
    # The first line of a response may not have the extras yet.
    lines = answers(2, 100_000, model) | {"uuid": "first"}, answers(2, 100_000, model, **extra)
    assert_cost(outcome(path, tmp_path, [asks(1, "Go."), *lines]), expected)


def settings(**fields):
    return codex(1, "event_msg", type="thread_settings_applied", thread_settings=fields)


def searches(action):
    return codex(1, "response_item", type="web_search_call", action={"type": action})


@pytest.mark.parametrize(
    ("during", "expected"),
    [
        ([settings(service_tier="default")], 0.135),
        ([settings(service_tier="priority")], 0.27),
        ([codex(1, "turn_context", service_tier="flex")], 0.0675),
        ([settings(service_tier="priority"), settings()], 0.135),
        ([searches("search"), searches("open_page"), searches("search")], 0.155),
        ([settings(service_tier="scale")], "with service_tier scale"),
        ([codex(1, "response_item", type="image_generation_call")], "image generation"),
    ],
)
def test_the_extras_of_codex(path, tmp_path, during, expected):
    records = [header(0, "a"), *turn(1, "Go.", 100_000, 100_000, during=during)]
    assert_cost(outcome(path, tmp_path, records), expected)


def test_a_tier_has_no_price_before_the_day_from_which_it_is_listed():
    usage, reason = priced(Charge(100, terms=(("service_tier", "priority"),)), "gpt-5", START - 1e7)
    assert usage.cost_usd is None and reason.endswith("priority on the day of the call")


def nested(kind, tokens, output, model=None):
    return {"type": kind, "input_tokens": tokens, "output_tokens": output, "model": model}


@pytest.mark.parametrize(
    ("iterations", "by_model"),
    [
        ([nested("message", 1_000, 10)], {SONNET: (1_000, 0.00315)}),
        (
            [nested("message", 500, 5), *[nested("advisor_message", 10_000, 200, OPUS)] * 2],
            {SONNET: (1_000, 0.00315), OPUS: (20_000, 0.11)},
        ),
        (
            [nested("compaction", 100_000, 1_000), nested("message", 1_000, 10)],
            {SONNET: (101_000, 0.31815)},
        ),
        (
            [
                nested("message", 2_000, 40, OPUS),
                nested("message", 400, 4, SONNET),
                nested("fallback_message", 600, 6, SONNET),
            ],
            {SONNET: (1_000, 0.00315), OPUS: (2_000, 0.011)},
        ),
    ],
    ids=["plain", "advisor", "compaction", "fallback"],
)
def test_nested_calls_are_counted_once_under_their_own_model(
    path, tmp_path, capsys, iterations, by_model
):
    records = [asks(1, "Go.")]
    for number, listed in enumerate(([], iterations, iterations)):
        records.append(answers(2, 1_000, iterations=listed) | {"uuid": f"line {number}"})
        cost, _ = outcome(path, tmp_path, records)
    assert cost == pytest.approx(sum(cost for _, cost in by_model.values()))
    analytics.stats("model", store=path, as_json=True)
    stats = json.loads(capsys.readouterr().out)
    assert {
        row["model"]: (row["input_tokens"], round(row["cost_usd"], 9)) for row in stats
    } == by_model


@pytest.mark.parametrize(
    ("iterations", "expected"),
    [
        ([nested("advisor_message", 10, 1)], "does not name the model"),
        ([nested("message", 10, 0, OPUS), nested("fallback_message", 9, 1, SONNET)], "declined"),
    ],
)
def test_a_nested_call_without_a_price(path, tmp_path, iterations, expected):
    records = [asks(1, "Go."), answers(2, 1_000, iterations=iterations)]
    assert_cost(outcome(path, tmp_path, records), expected)
    assert rows(path)["main"].usage.input_tokens == 1_010


LONG = nested("message", 150_000, 10)
WRITES = LONG | {"cache_creation_input_tokens": 1_500}


@pytest.mark.parametrize(
    ("tokens", "usage", "counted", "expected"),
    [
        (300_000, {"iterations": [LONG, LONG]}, 300_000, 0.945),
        (0, {"iterations": [LONG, nested("message", 250_000, 0)]}, 400_000, 0.45015 + 1.5),
        (300_000, {"iterations": [WRITES, WRITES], **HOUR}, 303_000, 0.945 + 0.0075 + 0.006),
        (0, {"iterations": [nested("message", 5_000, 10)]}, 5_000, 0.01515),
        (1_000, {"iterations": [{"input_tokens": 1_000, "output_tokens": 10}]}, 1_000, 0.00315),
        (1_000, {"iterations": [nested(None, 1_000, 10, OPUS)]}, 1_000, "has no type"),
        (1_000, {"iterations": [7, nested("compaction", 500, 0)]}, 1_500, "cannot be read"),
        (1_000, {"iterations": [nested("message", "many", 0)]}, 1_000, "cannot be read"),
    ],
)
@pytest.mark.parametrize("is_listed_late", [False, True])
def test_the_answering_iterations(path, tmp_path, tokens, usage, counted, expected, is_listed_late):
    model = "claude-sonnet-4-5"  # Its rates are higher above 200,000 input tokens.
    first = [answers(2, tokens, model) | {"uuid": "first"}] if is_listed_late else []
    records = [asks(1, "Go."), *first, answers(2, tokens, model, **usage)]
    assert_cost(outcome(path, tmp_path, records), expected)
    assert rows(path)["main"].usage.input_tokens == counted


@pytest.mark.parametrize(
    ("later", "tokens"),
    [
        ([nested("compaction", 500, 0), nested("advisor_message", 9_000, 10, OPUS)], 9_500),
        ([nested("advisor_message", count, 20, OPUS) for count in (500, 9_000)], 9_500),
        ([nested("advisor_message", 9_000, 10, model) for model in (SONNET, OPUS)], 18_000),
        ([nested("compaction", 500, 0), nested("advisor_message", 9_100, 10, OPUS)], 9_600),
    ],
)
def test_a_nested_call_that_a_later_line_lists_at_another_place(path, tmp_path, later, tokens):
    first = answers(2, 1_000, iterations=[nested("advisor_message", 9_000, 10, OPUS)])
    records = [asks(1, "Go."), first | {"uuid": "first"}, answers(2, 1_000, iterations=later)]
    assert outcome(path, tmp_path, records)[1] == []
    assert rows(path)["main"].usage.input_tokens == 1_000 + tokens
