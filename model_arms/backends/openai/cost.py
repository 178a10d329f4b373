"""The cost in money of one served model."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from model_arms.backends.openai.chat_plan import ChatPlan
from model_arms.backends.openai.client import Client
from model_arms.backends.openai.model_list import SELF_HOSTED_OWNERS
from model_arms.backends.openai.usage import bound_prompt_tokens
from model_arms.backends.openai.weights import MAX_REPEATED_REQUESTS
from model_arms.errors import ModelError
from model_arms.pricing import Price, TokenUsage, create_price, find_list_price
from model_arms.providers.provider import CostBound, Plan
from model_arms.questions import Reply
from model_arms.spec import ModelSpec

_MAX_PROBE_USAGE = TokenUsage(prefill=2_000, sampled=3_500)
_MAX_PADDING_FACTOR = 4  # the truncation checks double in length, up to twice the longest conversation


class CostTracker:
    def __init__(self, spec: ModelSpec, client: Client, owner: str | None) -> None:
        self._spec, self._client = spec, client
        self._price = self._find_price(owner)
        self._reply_ids: set[str] = set()
        self._reply_cost = 0.0

    def start_metering(self, owner: str | None) -> None:
        """`owner` is the `owned_by` that the server lists."""
        meter = self._client.meter
        self._price = meter.price = self._find_price(owner)
        if meter.limit is not None and meter.price is None and owner not in SELF_HOSTED_OWNERS:
            raise ModelError(
                f"--max-cost needs a price, and genai-prices lists none for {self._spec.name!r}; expected "
                "--price INPUT,OUTPUT, or price=(input, output) in lab.model, in dollars per million tokens"
            )

    def record_replies(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            if self._price and reply.id not in self._reply_ids:
                self._reply_ids.add(reply.id)
                usage = TokenUsage(reply.prefill_tokens, reply.sampled_tokens, reply.cached_tokens)
                self._reply_cost += self._price.compute_cost(usage)

    def summarize_cost(self) -> dict[str, Any] | None:
        """Return the dollars `spent` by this run, and the cost of all `replies` that it used."""
        if self._price is None:
            return None
        return {
            "spent": self._client.meter.total_cost,
            "replies": self._reply_cost,
            "price": self._price.source,
        }

    def estimate_max_cost(
        self, pending_plans: Sequence[Plan], stored_plans: Sequence[Plan]
    ) -> CostBound | None:
        if self._price is None:
            return None
        if self._spec.offline:
            return CostBound(0, 0, 0, self._price.source)
        compute_cost = self._price.compute_cost
        pending_usage, stored_usage = (
            list(map(_bound_usage, plans)) for plans in (pending_plans, stored_plans)
        )
        stored_costs = list(map(compute_cost, stored_usage))
        max_token_count = max(
            (usage.prefill + usage.sampled for usage in pending_usage + stored_usage), default=0
        )
        overhead = compute_cost(_MAX_PROBE_USAGE) + compute_cost(
            TokenUsage(_MAX_PADDING_FACTOR * max_token_count, 0)
        )
        overhead += 2 * sum(nlargest(MAX_REPEATED_REQUESTS, stored_costs))
        return CostBound(
            sum(map(compute_cost, pending_usage)), sum(stored_costs), overhead, self._price.source
        )

    def _find_price(self, owner: str | None) -> Price | None:
        if self._spec.price is not None:
            return create_price(self._spec.price)
        return None if owner in SELF_HOSTED_OWNERS else find_list_price(self._spec.name, self._client.url)


def _bound_usage(plan: Plan) -> TokenUsage:
    prefill, sampled = plan.estimate_max_tokens()
    if isinstance(plan, ChatPlan):  # its prefill is an estimate
        prefill = bound_prompt_tokens(plan.list_turn_messages()) + plan.thinking_budget * plan.has_two_turns
    return TokenUsage(prefill, sampled)
