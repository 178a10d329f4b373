"""What responses report besides the reply: the served model and the billed tokens."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from depthwall.text import escape_unprintable
from model_arms.errors import ModelError
from model_arms.pricing import CostLimit, Price, TokenUsage

_SERVED_FIELDS = ("model", "system_fingerprint", "provider")
_TEMPLATE_TOKENS_PER_MESSAGE = 16
_HAS_RESERVATION = ContextVar("has_reservation", default=False)


class _TokenDetails(BaseModel):
    reasoning_tokens: NonNegativeInt | None = None
    cached_tokens: NonNegativeInt | None = None


class ReportedUsage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None

    @property
    def unlisted_tokens(self) -> int:
        """The tokens that appear only in the total, as Gemini's thinking tokens do."""
        if not self.prompt_tokens:
            return 0
        return max((self.total_tokens or 0) - self.prompt_tokens - (self.completion_tokens or 0), 0)

    @property
    def sampled_tokens(self) -> int:
        return (self.completion_tokens or 0) + self.unlisted_tokens

    @property
    def thinking_tokens(self) -> int:
        return (self.completion_tokens_details or _TokenDetails()).reasoning_tokens or self.unlisted_tokens

    @property
    def cached_tokens(self) -> int:
        return (self.prompt_tokens_details or _TokenDetails()).cached_tokens or 0


def bound_prompt_tokens(messages: Iterable[Mapping[str, str]]) -> int:
    """Return an upper bound without a tokenizer: a token holds at least one byte."""
    return sum(len(message["content"].encode()) + _TEMPLATE_TOKENS_PER_MESSAGE for message in messages)


class CostMeter:
    """Adds up the cost of one model's requests, probes included."""

    def __init__(self, limit: CostLimit | None = None) -> None:
        self.price: Price | None = None
        self.limit, self.total_cost = limit, 0.0
        self._lock = threading.Lock()

    @contextmanager
    def reserve_cost(self, get_max_usage: Callable[[], TokenUsage]) -> Iterator[None]:
        """Reserve the cost of all requests that this thread sends inside the block."""
        if self.limit is None or self.price is None or _HAS_RESERVATION.get():
            yield
            return
        with self.limit.reserve_cost(self.price.compute_cost(get_max_usage())), _HAS_RESERVATION.set(True):
            yield

    def record_response(self, body: Mapping[str, Any], content: Any) -> None:
        if self.price is None or not isinstance(content, dict):
            return
        reported_usage = ReportedUsage.model_validate(content.get("usage") or {})
        if reported_usage.prompt_tokens:
            usage = TokenUsage(
                reported_usage.prompt_tokens, reported_usage.sampled_tokens, reported_usage.cached_tokens
            )
        else:  # a reply with no usage is assumed to cost the maximum
            usage = bound_request_usage(body) if content.get("choices") else TokenUsage(0, 0)
        cost = self.price.compute_cost(usage)
        with self._lock:
            self.total_cost += cost
        if self.limit is not None:
            self.limit.add_cost(cost)


def bound_request_usage(body: Mapping[str, Any]) -> TokenUsage:
    prefill = bound_prompt_tokens(body["messages"]) if "messages" in body else len(body["prompt"])
    return TokenUsage(prefill, body.get("max_tokens", body.get("max_completion_tokens", 0)))


def parse_served_by(content: Any) -> dict[str, str]:
    fields = content if isinstance(content, dict) else {}
    return {
        name: fields[name] for name in _SERVED_FIELDS if isinstance(fields.get(name), str) and fields[name]
    }


class ServedModelTracker:
    """The `model`, `system_fingerprint` and `provider` in one run's responses."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.fingerprints: set[str] = set()
        self.providers: set[str] = set()
        self.last_served_by: dict[str, str] = {}
        self._lock = threading.Lock()

    def record_response(self, content: Any) -> None:
        served_by = parse_served_by(content)
        with self._lock:
            self.model = self.model or served_by.get("model")
            if served_by.get("model", self.model) != self.model:
                raise ModelError(
                    escape_unprintable(
                        f"The served model changed from {self.model!r} to {served_by['model']!r} during the "
                        "run; expected one model. Pass a pinned version of its name, or run again"
                    )
                )
            self.last_served_by = served_by
            self.fingerprints.update(filter(None, [served_by.get("system_fingerprint")]))
            self.providers.update(filter(None, [served_by.get("provider")]))
