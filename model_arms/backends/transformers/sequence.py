"""A request in progress, and the interface of the engines that process it."""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Protocol

import torch

from model_arms.errors import ModelError, get_first_line
from model_arms.generation.backend import Completion, Request

type Results = Iterator[tuple[Request, Completion]]


class Sequence:
    """A request in progress. It has its own random stream, so its samples do not depend on its batch."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.random = random.Random(request.seed)
        self.output_tokens: list[int] = []
        """The tokens sampled so far, or the part of the request's continuation that has been scored."""
        self.logprobs: list[float] = []


def get_max_length(request: Request) -> int:
    """Return the most tokens that the prompt and its output can have together."""
    return len(request.tokens) + (len(request.continuation) or request.max_tokens)


def has_continuations(sequences: list[Sequence]) -> bool:
    return any(sequence.request.continuation for sequence in sequences)


class Engine(Protocol):
    def run(self, queue: deque[Request]) -> Results:
        """Process the queue as `Backend.run` specifies."""


class BatchingEngine(ABC):
    """An engine that halves its batch size and restarts its active requests when memory runs out."""

    def __init__(self, max_sequences: int) -> None:
        self._max_sequences = max_sequences

    def run(self, queue: deque[Request]) -> Results:
        max_sequences = self._max_sequences
        while queue:
            active_sequences: list[Sequence] = []
            try:
                yield from self._process_queue(queue, max_sequences, active_sequences)
            except torch.OutOfMemoryError as error:
                if max_sequences == 1:
                    raise ModelError(
                        "Out of memory with a batch of one request; shorten the prompt or the token budgets, "
                        f"or set the engine argument device_map=auto: {get_first_line(error)}"
                    ) from error
                # Each request is seeded, so a restart samples the same tokens.
                queue.extendleft(sequence.request for sequence in reversed(active_sequences))
                max_sequences = max((len(active_sequences) or max_sequences) // 2, 1)

    @abstractmethod
    def _process_queue(
        self, queue: deque[Request], max_sequences: int, active_sequences: list[Sequence]
    ) -> Results:
        """Process the queue. On an error, `active_sequences` must list its unfinished requests."""
