"""The contract that every backend keeps: continue token ids, or score the next token."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from model_arms.questions import GREEDY_SAMPLING, Sampling


@dataclass(frozen=True, eq=False)
class Request:
    tokens: Sequence[int]
    max_tokens: int = 1
    sampling: Sampling = GREEDY_SAMPLING
    seed: int = 0
    stop_ids: frozenset[int] = frozenset()
    stop_condition: Callable[[Sequence[int]], bool] | None = None
    """True once the tokens generated so far are all that is wanted."""
    label_ids: tuple[int, ...] = ()
    """If given, report the probability of each of these ids coming next, and generate nothing."""
    on_token: Callable[[], object] | None = None
    """Called for each token as it is generated, by the backends that see them arrive."""
    continuation: Sequence[int] = ()
    """If given, report the log-probability of each of these tokens after `tokens`, and generate nothing."""

    def stops_after(self, generated_tokens: Sequence[int]) -> bool:
        return generated_tokens[-1] in self.stop_ids or (
            self.stop_condition is not None and self.stop_condition(generated_tokens)
        )


@dataclass(frozen=True)
class Completion:
    tokens: Sequence[int] = ()
    """Ends with the stop token, if there was one. It may run past a stop: the caller cuts it."""
    probabilities: Mapping[int, float] = field(default_factory=dict)
    """From the raw distribution over the whole vocabulary. An id that was not reported is left out."""
    logprobs: Sequence[float] = ()
    """One for each token of the request's `continuation`."""


class Backend(Protocol):
    context: int | None
    """The most tokens that a prompt and its continuation may hold, if known."""

    def run(self, queue: deque[Request]) -> Iterator[tuple[Request, Completion]]:
        """Take requests from the left of the queue as there is room, and yield each as it finishes.

        The caller may add to the queue between yields. That is how an answer follows its thought while
        the thought is still in the backend's cache.
        """

    def require_readouts(self) -> None:
        """Raise ModelError unless given token ids can be scored."""

    def close(self) -> None: ...


@runtime_checkable
class LikelihoodBackend(Backend, Protocol):
    """A backend that accepts requests with a `continuation`."""

    likelihood_margin: int
    """The context that such a request needs beyond its prompt and all but the last continuation token."""

    def require_likelihoods(self) -> None:
        """Raise `Unavailable` unless continuations can be scored."""
