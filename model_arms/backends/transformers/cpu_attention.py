"""Attention over a packed batch on a CPU. Each prefix group has one contiguous buffer per layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from model_arms.backends.transformers.batch import SHARED, Batch, GroupSpan
from model_arms.backends.transformers.layers import AttentionOptions

# Queries attend in blocks, so that a prefill skips most of the masked triangle. Buffers grow in blocks, so
# that shapes repeat: the matrix library compiles a kernel for each new shape.
_BLOCK_SIZE = 128


@dataclass
class ContiguousCache:
    owners: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    buffers: dict[int, Tensor] = field(default_factory=dict)
    """By layer index: the stacked keys and values."""
    source_buffers: dict[int, Tensor] = field(default_factory=dict)
    """The buffers that a fork copies its first slots from, one layer at a time, during its first batch."""

    def fork(self, slot_count: int) -> ContiguousCache:
        return ContiguousCache([SHARED] * slot_count, list(range(slot_count)), {}, self.buffers)


@dataclass
class QueryBlock:
    """Consecutive tokens of one group: their indices in the batch, and their slots in the group's cache."""

    tokens: slice
    slots: slice
    cache: ContiguousCache
    is_masked: Tensor
    """For each token and slot: whether the slot belongs to another sequence or comes later."""
    slot_positions: Tensor
    masks: dict[tuple[int | None, int], Tensor] = field(default_factory=dict)

    def update_cache(self, layer_index: int, key_values: Tensor) -> Tensor:
        """Store the block's keys and values, and return all that the block may attend to."""
        buffer = self.cache.buffers.get(layer_index)
        if buffer is None:
            buffer = self.cache.source_buffers.get(layer_index, key_values)[..., : self.slots.start, :]
        if (missing_count := len(self.slot_positions) - buffer.shape[-2]) > 0:
            buffer = self.cache.buffers[layer_index] = pad(buffer, (0, 0, 0, missing_count))
        buffer[..., self.slots, :] = key_values[..., self.tokens, :]
        return buffer[..., : len(self.slot_positions), :]

    def get_mask(self, window: int | None, queries_per_token: int, dtype: torch.dtype) -> Tensor:
        if (window, queries_per_token) not in self.masks:
            is_masked = self.is_masked
            if window is not None:
                is_masked = is_masked | (
                    self.slot_positions[self.slots, None] - self.slot_positions >= window
                )
            mask = torch.zeros(is_masked.shape, dtype=dtype).masked_fill_(is_masked, -torch.inf)
            self.masks[window, queries_per_token] = mask.repeat_interleave(queries_per_token, dim=0)
        return self.masks[window, queries_per_token]


def split_query_blocks(batch: Batch, span: GroupSpan) -> Iterator[QueryBlock]:
    """Record the span's owners and positions in its cache, and split its tokens into blocks."""
    cache = span.cache
    cache.owners += batch.owners[span.tokens]
    cache.positions += batch.positions[span.tokens]
    slot_owners, slot_positions = pad(torch.tensor([cache.owners, cache.positions]), (0, _BLOCK_SIZE))
    offset = span.tokens.start - span.first_slot
    for start in range(span.first_slot, len(cache.owners), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(cache.owners))
        owners = slot_owners[: -(-stop // _BLOCK_SIZE) * _BLOCK_SIZE]
        is_masked = (owners != SHARED) & (owners != owners[start:stop, None])
        is_masked |= torch.arange(len(owners)) > torch.arange(start, stop)[:, None]
        tokens = slice(start + offset, stop + offset)
        yield QueryBlock(tokens, slice(start, stop), cache, is_masked, slot_positions[: len(owners)])


def apply_block_attention(
    blocks: Sequence[QueryBlock],
    layer_index: int,
    query: Tensor,
    key_values: Tensor,
    options: AttentionOptions,
) -> Tensor:
    _, head_count, token_count, head_size = query.shape
    kv_head_count = key_values.shape[2]
    # The heads that share a key-value head become extra queries, so keys are never repeated.
    query = query.view(1, kv_head_count, -1, token_count, head_size).transpose(2, 3).contiguous()
    outputs = []
    for block in blocks:
        keys, values = block.update_cache(layer_index, key_values)
        mask = block.get_mask(options.sliding_window, head_count // kv_head_count, query.dtype)
        outputs.append(
            _compute_attention(query[:, :, block.tokens].flatten(2, 3), keys, values, mask, options)
        )
    output = torch.cat(outputs, dim=2).reshape(1, kv_head_count, token_count, -1).transpose(1, 2)
    return output.reshape(1, token_count, head_count, head_size)


def _compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, options: AttentionOptions
) -> Tensor:
    scaling, _, softcap = options
    if queries.dtype == torch.float32 and not softcap:
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scaling)
    # In half precision, two products of contiguous operands take half the time of the fused kernel.
    scores = queries @ keys.contiguous().mT
    if softcap:
        scores, scaling = (scores * (scaling / softcap)).tanh(), softcap
    return torch.add(mask, scores, alpha=scaling).softmax(-1) @ values.contiguous()
