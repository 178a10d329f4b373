"""Token prices in US dollars, and the limit on a run's spending."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from model_arms.errors import CostLimitError, ModelError


class TokenUsage(NamedTuple):
    """The billed tokens of one request. `cached_prefill` is part of `prefill`."""

    prefill: int
    sampled: int
    cached_prefill: int = 0


@dataclass(frozen=True)
class Price:
    source: str
    """Where the price comes from, as a phrase for reports."""
    compute_cost: Callable[[TokenUsage], float]


def create_price(rates: Sequence[float]) -> Price:
    """Build a price from `rates`, the dollars per million input tokens and per million output tokens."""
    match rates:
        case [int() | float() as input_rate, int() | float() as output_rate] if all(
            0 <= rate < math.inf for rate in rates
        ):
            return Price(
                f"${input_rate:g} per million input tokens and ${output_rate:g} per million output tokens",
                lambda usage: (usage.prefill * input_rate + usage.sampled * output_rate) / 1e6,
            )
    raise ModelError(
        f"Invalid price={rates!r}; expected two non-negative numbers, the US dollars per million input "
        "tokens and per million output tokens"
    )


def find_list_price(name: str, url: str) -> Price | None:
    """Look a model up in genai-prices' bundled data: by `url`, or for a proxy by the model's vendor."""
    from genai_prices import Usage, calc_price  # slow to import

    for provider_url in (url, None):
        try:
            list_price = calc_price(Usage(input_tokens=0), name, provider_api_url=provider_url)
        except LookupError:
            continue
        model, provider = list_price.model, list_price.provider
        break
    else:
        return None

    def compute_cost(usage: TokenUsage) -> float:
        cached_tokens = min(usage.cached_prefill, usage.prefill)
        tokens = Usage(
            input_tokens=usage.prefill, output_tokens=usage.sampled, cache_read_tokens=cached_tokens
        )
        return float(model.calc_price(tokens, provider).total_price)

    source = f"{provider.name}'s list price for {model.id} in genai-prices {version('genai-prices')}"
    return Price(source, compute_cost)


def format_cost(amount: float) -> str:
    """Format to the cent, or below one dollar to three significant digits."""
    decimals = 2 - math.floor(math.log10(amount)) if 0 < amount < 1 else 2
    return f"${amount:,.{decimals}f}"


class CostLimit:
    """The spending limit of one run, shared by all its models and threads."""

    def __init__(self, max_cost: float) -> None:
        self.max_cost = max_cost
        self._total_cost = 0.0
        self._reservations: list[float] = []
        self._condition = threading.Condition()

    @contextmanager
    def reserve_cost(self, amount: float) -> Iterator[None]:
        """Hold the maximum cost of one request while it is in flight, so the limit is never exceeded."""
        with self._condition:
            # A request usually costs less than it reserved, which may make room for this one.
            while self._total_cost + sum(self._reservations) + amount > self.max_cost:
                if not self._reservations:
                    raise CostLimitError(
                        f"Stopped at --max-cost={self.max_cost:g}: {format_cost(self._total_cost)} is "
                        f"spent, and the next request could cost {format_cost(amount)}. All replies are "
                        "stored: run again to continue"
                    )
                self._condition.wait()
            self._reservations.append(amount)
        try:
            yield
        finally:
            with self._condition:
                self._reservations.remove(amount)
                self._condition.notify_all()

    def add_cost(self, amount: float) -> None:
        with self._condition:
            self._total_cost += amount
