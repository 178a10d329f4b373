"""Prices, cost bounds and the spending limit."""

import pytest

from model_arms.errors import CostLimitError, ModelError
from model_arms.pricing import CostLimit, TokenUsage, create_price, find_list_price
from model_arms.questions import Question

QUESTIONS = [Question(f"Item {index} 数字", seed=index, answer_budget=10) for index in range(60)]
PRICE = (1e6, 2e6)  # one dollar per input token, and two per output token


@pytest.fixture
def server(serve):
    """`billed_usages` holds the cost of each request at PRICE."""
    server = serve(lambda *_: "word " * 20, owner="system")
    server.billed_usages = []
    server.intercept = lambda _, reply: server.billed_usages.append(
        reply["usage"]["prompt_tokens"] + 2 * reply["usage"]["completion_tokens"]
    )
    return server


def test_dry_run_bounds_cost_and_provenance_matches_billed_usage(server, connect):
    model = connect(server, price=PRICE)
    bound = model.cost(QUESTIONS).dollars
    replies = model.ask(QUESTIONS)
    cost = model.provenance()["cost"]
    assert cost["spent"] == pytest.approx(sum(server.billed_usages))
    assert cost["replies"] == pytest.approx(
        sum(reply.prefill_tokens + 2 * reply.sampled_tokens for reply in replies)
    )
    assert cost["replies"] <= bound.pending_cost
    assert cost["spent"] - cost["replies"] <= bound.overhead
    rerun_bound = connect(server, price=PRICE).cost(QUESTIONS).dollars
    assert (rerun_bound.pending_cost, rerun_bound.stored_cost) == (0, pytest.approx(bound.pending_cost))


def test_limit_is_never_exceeded_and_no_reply_is_lost(server, connect):
    model = connect(server, price=PRICE, cost_limit=CostLimit(1200))
    with pytest.raises(CostLimitError, match="--max-cost=1200"):
        model.ask(QUESTIONS)
    assert 900 < sum(server.billed_usages) <= 1200
    stored_count = len(server.study_requests)
    assert model.cost(QUESTIONS).stored == stored_count > 0
    resumed_model = connect(server, price=PRICE)
    resumed_model.ask(QUESTIONS)
    assert resumed_model.calls == len(QUESTIONS) - stored_count


def test_limit_requires_a_price(server, connect):
    with pytest.raises(ModelError, match="--price INPUT,OUTPUT"):
        connect(server, cost_limit=CostLimit(1)).ask(QUESTIONS)
    assert server.requests == []


@pytest.mark.parametrize("url", ["https://api.openai.com/v1", "http://127.0.0.1:4000/v1"])
def test_finds_list_price_in_bundled_data(url):
    price = find_list_price("gpt-4o-mini", url)
    assert price.compute_cost(TokenUsage(10**6, 10**6)) == pytest.approx(0.15 + 0.6)
    assert price.compute_cost(TokenUsage(10**6, 0, cached_prefill=10**6)) == pytest.approx(0.075)
    assert find_list_price("my-own-model", url) is None


@pytest.mark.parametrize("rates", [(1,), (1, -1), (1, float("nan")), "12", 3])
def test_rejects_invalid_price(rates):
    with pytest.raises(ModelError, match="Invalid price"):
        create_price(rates)
