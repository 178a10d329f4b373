"""What the packed engine's scheduler and its model runner exchange."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from torch import Tensor

from model_arms.backends.transformers.sequence import Sequence

SHARED = -1
"""The owner of the cache slots that all of a group's sequences attend to."""


class KeyValueCache(Protocol):
    """The keys and values of one prefix group, one slot per token."""

    def fork(self, slot_count: int) -> Self:
        """Return a cache that starts with the first `slot_count` slots of this one."""


class GroupSpan(NamedTuple):
    """One group's tokens in a batch. They fill the slots of `cache` from `first_slot` on."""

    tokens: slice
    first_slot: int
    cache: Any


class Segment(NamedTuple):
    """Consecutive tokens of one sequence, for the recurrent layers.

    `initial_state` is None at the start of a sequence. It is not modified unless it is also `final_state`.
    """

    tokens: slice
    initial_state: Any
    final_state: Any


@dataclass
class Batch:
    """The new tokens of every group, packed into one sequence for one forward pass."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    """For each token, its sequence's index in its group, or SHARED."""
    spans: list[GroupSpan] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    sequences: list[Sequence] = field(default_factory=list)
    logit_counts: list[int] = field(default_factory=list)
    """For each sequence, its number of entries in `logit_indices`."""
    logit_indices: list[int] = field(default_factory=list)
    """The indices of the tokens whose logits are needed."""

    def get_label_ids(self) -> dict[tuple[int, int], tuple[int, ...]]:
        """Return each readout's label ids, by (row, position) of the output layer's input."""
        label_ids, offset = {}, 0
        for sequence, logit_count in zip(self.sequences, self.logit_counts, strict=True):
            if sequence.request.label_ids:
                label_ids[0, offset] = sequence.request.label_ids
            offset += logit_count
        return label_ids


class CacheUsage(NamedTuple):
    slot_count: int = 0
    state_count: int = 0
    group_count: int = 0


class ModelRunner(Protocol):
    """Runs batches on one kind of device, and stores their keys, values and recurrent states."""

    max_sequences: int
    """The default batch size."""
    token_budget: int
    """A batch admits no more groups once the new ones have this many tokens."""
    fork_alignment: int
    """A cache can be forked only at multiples of this many slots."""

    def allocate_memory(self, max_sequences: int, mean_length: float) -> AbstractContextManager[object]:
        """Hold the memory for one pass over a queue whose requests have `mean_length` tokens."""

    def has_capacity(
        self, reserved_usage: CacheUsage, requested_usage: CacheUsage, is_follow_up: bool
    ) -> bool:
        """Return whether a new group, or a follow-up in a running group, may start."""

    def create_cache(self) -> KeyValueCache: ...

    def create_state(self) -> object: ...

    def run_batch(self, batch: Batch) -> Tensor:
        """Return one row of logits for each of the batch's `logit_indices`."""
