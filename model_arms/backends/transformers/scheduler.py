"""Continuous batching: which requests join each forward pass."""

from collections import deque
from itertools import islice

from model_arms.backends.transformers.batch import Batch, CacheUsage, ModelRunner
from model_arms.backends.transformers.prefix_group import (
    MAX_CHECKPOINTS,
    PrefixGroup,
    count_slots,
    peek_similar_requests,
)
from model_arms.backends.transformers.sequence import Results, Sequence
from model_arms.generation.backend import Completion, Request

_MAX_GROUP_SIZE = 8  # a sequence attends over its whole group's cache, so larger groups waste attention
_LOOKAHEAD_REQUESTS = 64


class Scheduler:
    def __init__(
        self, queue: deque[Request], runner: ModelRunner, max_sequences: int, is_hybrid: bool
    ) -> None:
        self._queue, self._runner = queue, runner
        self._max_sequences, self._is_hybrid = max_sequences, is_hybrid
        self._groups: list[PrefixGroup] = []
        self._last_group: PrefixGroup | None = None  # kept after it finishes, so its prefix can be reused

    def has_requests(self) -> bool:
        return bool(self._queue or self._groups)

    def list_sequences(self) -> list[Sequence]:
        return [sequence for group in self._groups for sequence in group.sequences.values()]

    def schedule_batch(self) -> Batch:
        """Return the next tokens of the running groups, and the prompts of as many new groups as fit."""
        batch = Batch()
        for group in self._groups:
            group.extend_batch(batch)
        token_limit = len(batch.tokens) + self._runner.token_budget
        while (
            self._queue and len(batch.logit_indices) < self._max_sequences and len(batch.tokens) < token_limit
        ):
            if not self._admit_group(batch):
                break
        return batch

    def finish_sequences(self, completions: list[Completion | None]) -> Results:
        """Yield and remove the sequences of the last batch that have a completion."""
        owners = [(group, owner) for group in self._groups for owner in group.sequences]
        for (group, owner), completion in zip(owners, completions, strict=True):
            if completion is not None:
                yield group.sequences[owner].request, completion
                group.finish_sequence(owner, self._pop_follow_up(group, owner))
        self._groups = [group for group in self._groups if group.sequences]

    def _admit_group(self, batch: Batch) -> bool:
        """Start the next requests as one group, and return whether there was capacity."""
        requests, prefix_length = peek_similar_requests(
            self._queue, min(_MAX_GROUP_SIZE, self._max_sequences)
        )
        while not self._has_group_capacity(requests, prefix_length):
            if self._groups:
                return False
            if self._last_group:
                self._last_group = None
            elif len(requests) > 1:
                requests, prefix_length = peek_similar_requests(self._queue, len(requests) // 2)
            else:
                break  # the runner raises an out-of-memory error if this request does outgrow its cache
        group = PrefixGroup(requests, prefix_length, self._runner, self._is_hybrid)
        for _ in requests:
            self._queue.popleft()
        self._groups.append(group)
        if self._last_group:
            group.reuse_prefix(self._last_group)
        self._last_group = group
        if self._is_hybrid:
            group.plan_checkpoints(islice(self._queue, _LOOKAHEAD_REQUESTS))
        group.extend_batch(batch)
        return True

    def _has_group_capacity(self, requests: list[Request], prefix_length: int) -> bool:
        usage = CacheUsage(count_slots(requests, prefix_length), len(requests) + 1 + MAX_CHECKPOINTS, 1)
        return self._runner.has_capacity(self._get_usage(), usage, is_follow_up=False)

    def _pop_follow_up(self, group: PrefixGroup, owner: int) -> Request | None:
        if not self._queue or not (slot_count := group.count_follow_up_slots(owner, self._queue[0])):
            return None
        has_capacity = self._runner.has_capacity(self._get_usage(), CacheUsage(slot_count), is_follow_up=True)
        return self._queue.popleft() if has_capacity else None

    def _get_usage(self) -> CacheUsage:
        usages = [group.get_usage() for group in {*self._groups, self._last_group} if group]
        return CacheUsage(*map(sum, zip(*usages, strict=True)))
