"""Requests with a common prefix, which share one key-value cache.

The prefix is stored once. The sequences' own tokens follow it in order of arrival, and an attention mask
separates them. In a hybrid model, the prefix and each sequence also have a recurrent state.
"""

from collections import abc, deque

from model_arms.backends.transformers.batch import SHARED, Batch, CacheUsage, GroupSpan, ModelRunner, Segment
from model_arms.backends.transformers.sequence import Sequence, get_max_length
from model_arms.generation.backend import Request

MAX_CHECKPOINTS = 4
_MAX_UNSHARED_TOKENS = 96  # of one request's input, outside the group's prefix
_MAX_SCORED_TOKENS = 512  # of one sequence in one batch; each needs a row of logits

type Tokens = abc.Sequence[int]


class PrefixGroup:
    def __init__(
        self, requests: list[Request], prefix_length: int, runner: ModelRunner, is_hybrid: bool
    ) -> None:
        self.sequences = dict(enumerate(map(Sequence, requests)))
        self._prefix = requests[0].tokens[:prefix_length]
        self._runner, self._is_hybrid = runner, is_hybrid
        self._cache = runner.create_cache()
        self._slot_count = 0
        self._reserved_slot_count = count_slots(requests, prefix_length)
        self._cached_lengths = dict.fromkeys(self.sequences, prefix_length)
        self._states: dict[int, object] = {}  # by owner
        # A key-value cache can be cut at any length, but a recurrent state is valid for one length only.
        self._checkpoints: dict[int, object] = {}  # by prefix length

    def get_usage(self) -> CacheUsage:
        """Return the most that the group can use if every sequence runs to its token budget."""
        return CacheUsage(self._reserved_slot_count, 1 + len(self.sequences) + len(self._checkpoints), 1)

    def reuse_prefix(self, source: PrefixGroup) -> None:
        """Start from the part of the prefix that `source` has already scheduled."""
        length = self._get_reusable_length(source._prefix)
        if self._is_hybrid:
            self._checkpoints = {end: state for end, state in source._checkpoints.items() if end <= length}
            source._checkpoints = {}
            length = max(self._checkpoints, default=0)
            self._states[SHARED] = self._checkpoints.get(length)
        self._cache, self._slot_count = source._cache.fork(length), length

    def plan_checkpoints(self, upcoming_requests: abc.Iterable[Request]) -> None:
        """Keep the recurrent state at the prefix lengths that `upcoming_requests` can reuse."""
        inherited_checkpoints, self._checkpoints = self._checkpoints, {}
        length = len(self._prefix)
        for request in upcoming_requests:
            length = min(length, self._get_reusable_length(request.tokens))
            if length > self._slot_count:
                if length not in self._checkpoints:
                    self._checkpoints[length] = self._runner.create_state()
            elif checkpoint_end := max((end for end in inherited_checkpoints if end <= length), default=0):
                self._checkpoints[checkpoint_end] = inherited_checkpoints[checkpoint_end]
            if len(self._checkpoints) == MAX_CHECKPOINTS:
                break

    def extend_batch(self, batch: Batch) -> None:
        """Add the group's next tokens to `batch`."""
        first_token, first_slot = len(batch.tokens), self._slot_count
        if first_slot < len(self._prefix):
            for stop in sorted({*self._checkpoints, len(self._prefix)}):
                if (start := self._slot_count) < stop:
                    self._add_tokens(
                        batch, SHARED, self._prefix[start:stop], start, self._checkpoints.get(stop)
                    )
        last_prefix_index = len(batch.tokens) - 1
        for owner, sequence in self.sequences.items():
            request, position = sequence.request, self._cached_lengths[owner]
            tokens = sequence.output_tokens[-1:] or request.tokens[position:]
            logit_count = 1
            if request.continuation:
                scored_count = len(sequence.output_tokens)
                chunk = request.continuation[scored_count : scored_count + _MAX_SCORED_TOKENS]
                tokens, logit_count = [*tokens, *chunk[:-1]], len(chunk)
            if tokens:
                self._add_tokens(batch, owner, tokens, position, self._states.get(owner))
                self._cached_lengths[owner] += len(tokens)
            if len(tokens) < logit_count:  # the prompt is the prefix
                batch.logit_indices.append(last_prefix_index)
            batch.logit_indices += range(len(batch.tokens) - min(len(tokens), logit_count), len(batch.tokens))
            batch.logit_counts.append(logit_count)
            batch.sequences.append(sequence)
        batch.spans.append(GroupSpan(slice(first_token, len(batch.tokens)), first_slot, self._cache))

    def count_follow_up_slots(self, owner: int, request: Request) -> int | None:
        """Return the new slots that `request` needs if it extends the sequence's cached tokens, else None."""
        sequence, length = self.sequences[owner], self._cached_lengths[owner]
        if len(request.tokens) <= length:
            return None
        cached_tokens = [*sequence.request.tokens, *sequence.output_tokens][:length]
        return get_max_length(request) - length if list(request.tokens[:length]) == cached_tokens else None

    def finish_sequence(self, owner: int, follow_up: Request | None) -> None:
        """Remove a sequence. `follow_up`, such as a thought's answer, takes over its cache."""
        length = self._cached_lengths[owner]
        self._reserved_slot_count -= get_max_length(self.sequences.pop(owner).request) - length
        if follow_up:
            self.sequences[owner] = Sequence(follow_up)
            self._reserved_slot_count += get_max_length(follow_up) - length
        else:
            self._states.pop(owner, None)

    def _add_tokens(
        self, batch: Batch, owner: int, tokens: Tokens, position: int, final_state: object
    ) -> None:
        if self._is_hybrid:
            initial_state = self._states.get(owner, self._states.get(SHARED))
            self._states[owner] = self._runner.create_state() if final_state is None else final_state
            indices = slice(len(batch.tokens), len(batch.tokens) + len(tokens))
            batch.segments.append(Segment(indices, initial_state, self._states[owner]))
        batch.tokens += tokens
        batch.positions += range(position, position + len(tokens))
        batch.owners += [owner] * len(tokens)
        self._slot_count += len(tokens)

    def _get_reusable_length(self, tokens: Tokens) -> int:
        """Exclude the last common token: it may end a prefix, and is then run again for its logits."""
        length = max(_get_common_length(self._prefix, tokens) - 1, 0)
        return length - length % self._runner.fork_alignment


def peek_similar_requests(queue: deque[Request], max_count: int) -> tuple[list[Request], int]:
    """Return the first requests that share nearly all their input, and the length of their common prefix."""
    requests: list[Request] = []
    prefix_length, max_length = len(queue[0].tokens), 0
    for request in queue:
        common_length = min(prefix_length, _get_common_length(queue[0].tokens, request.tokens))
        max_length = max(max_length, len(request.tokens) + len(request.continuation[1:]))
        is_similar = max_length - common_length <= min(_MAX_UNSHARED_TOKENS, common_length)
        if requests and (len(requests) == max_count or not is_similar):
            break
        requests.append(request)
        prefix_length = common_length
    return requests, prefix_length


def count_slots(requests: list[Request], prefix_length: int) -> int:
    return prefix_length + sum(get_max_length(request) - prefix_length for request in requests)


def _get_common_length(left: Tokens, right: Tokens) -> int:
    if left == right:
        return len(left)
    mismatches = (index for index, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1])
    return next(mismatches, min(len(left), len(right)))
