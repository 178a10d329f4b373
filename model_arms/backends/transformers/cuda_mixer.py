"""Describes a packed batch to the CUDA kernels, and launches them."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.activations import ACT2FN
from triton import cdiv, next_power_of_2

from model_arms.backends.transformers import cuda_kernels
from model_arms.backends.transformers.batch import SHARED, Batch, Segment
from model_arms.backends.transformers.cuda_memory import PAGE_SLOTS, TensorPool
from model_arms.backends.transformers.layers import AttentionOptions

_BLOCK_TOKENS = 16
_TILE_BYTES = 32 << 10  # of queries; keys and values get half each, which fits any GPU's shared memory
_TILE_CHANNELS = 512
_TILE_VALUES = 32


class BatchColumns[Column](NamedTuple):
    """A batch as integer columns. None is longer than `tokens`, except `page_table`."""

    tokens: Column
    positions: Column
    owners: Column
    pool_slots: Column
    logit_indices: Column
    block_starts: Column
    block_lengths: Column
    block_first_slots: Column
    block_page_offsets: Column
    segment_starts: Column
    segment_lengths: Column
    initial_states: Column
    final_states: Column
    page_table: Column


def describe_batch(batch: Batch) -> tuple[BatchColumns[list[int]], list[int]]:
    """Allocate the batch's pages. Return its columns, and the number of segments in each stage."""
    columns = BatchColumns[list[int]]._make([] for _ in BatchColumns._fields)
    columns = columns._replace(
        tokens=batch.tokens, positions=batch.positions, owners=batch.owners, logit_indices=batch.logit_indices
    )
    for tokens, first_slot, cache in batch.spans:
        slots = range(first_slot, first_slot + tokens.stop - tokens.start)
        cache.allocate_slots(slots.stop)
        pages = cache.pages
        columns.pool_slots.extend(
            pages[slot // PAGE_SLOTS] * PAGE_SLOTS + slot % PAGE_SLOTS for slot in slots
        )
        for offset in range(0, len(slots), _BLOCK_TOKENS):
            columns.block_starts.append(tokens.start + offset)
            columns.block_lengths.append(min(len(slots) - offset, _BLOCK_TOKENS))
            columns.block_first_slots.append(first_slot + offset)
            columns.block_page_offsets.append(len(columns.page_table))
        columns.page_table.extend(pages)
    stages = _split_stages(batch.segments)
    for stage in stages:
        for tokens, initial_state, final_state in stage:
            columns.segment_starts.append(tokens.start)
            columns.segment_lengths.append(tokens.stop - tokens.start)
            columns.initial_states.append(initial_state or 0)
            columns.final_states.append(final_state)
    return columns, list(map(len, stages))


def _split_stages(segments: list[Segment]) -> list[list[Segment]]:
    """Put each segment in a later stage than the one that writes its initial state."""
    stages = defaultdict(list)
    writer_stages: dict[int, int] = {}
    for segment in segments:
        stage = writer_stages[segment.final_state] = writer_stages.get(segment.initial_state, -1) + 1
        stages[stage].append(segment)
    return list(stages.values())


class CudaTokenMixer:
    def __init__(
        self,
        columns: BatchColumns[Tensor],
        block_count: int,
        stage_sizes: list[int],
        page_pool: TensorPool,
        state_pool: TensorPool,
    ) -> None:
        self._columns, self._block_count, self._stage_sizes = columns, block_count, stage_sizes
        self._page_pool, self._state_pool = page_pool, state_pool
        self._slot_owners = self._store_in_slots("owners", columns.owners.int())
        self._slot_positions = self._store_in_slots("positions", columns.positions.int())

    def apply_attention(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        _, head_count, _, head_size = query.shape
        queries = query.transpose(1, 2).contiguous()
        outputs = torch.zeros_like(queries)
        padded_size = max(next_power_of_2(head_size), 16)
        tile_rows = max(_TILE_BYTES // (padded_size * query.itemsize), 2 * _BLOCK_TOKENS)
        tile_heads = math.gcd(head_count // key.shape[1], min(tile_rows // _BLOCK_TOKENS, 4))
        columns = self._columns
        cuda_kernels.compute_paged_attention[self._block_count, head_count // tile_heads](
            queries,
            outputs,
            self._store_in_slots(("keys", layer_index), key[0].transpose(0, 1).to(query.dtype)),
            self._store_in_slots(("values", layer_index), value[0].transpose(0, 1).to(query.dtype)),
            self._slot_owners,
            self._slot_positions,
            columns.page_table,
            columns.owners,
            columns.positions,
            columns.block_starts,
            columns.block_lengths,
            columns.block_first_slots,
            columns.block_page_offsets,
            float(options.scaling),
            SLIDING_WINDOW=options.sliding_window or 0,
            SOFTCAP=options.softcap or 0,
            SHARED=SHARED,
            PAGE_SLOTS=PAGE_SLOTS,
            BLOCK_TOKENS=_BLOCK_TOKENS,
            HEAD_COUNT=head_count,
            KV_HEAD_COUNT=key.shape[1],
            HEAD_SIZE=head_size,
            PADDED_SIZE=padded_size,
            TILE_HEADS=tile_heads,
            TILE_SLOTS=min(tile_rows // 2, PAGE_SLOTS),
            num_stages=2,
        )
        return outputs

    def apply_recurrence(self, layer: Any, projections: Tensor, log_decay: Tensor, rate: Tensor) -> Tensor:
        token_count, channel_count = projections.shape
        tap_count = layer.conv1d.weight.shape[-1]
        windows = self._state_pool.get_tensor(("windows", layer), (tap_count, channel_count), torch.float32)
        convolution_outputs = torch.zeros_like(projections, dtype=torch.float32)
        self._launch_by_stage(
            cuda_kernels.compute_causal_convolution,
            (cdiv(channel_count, _TILE_CHANNELS),),
            (projections, convolution_outputs, layer.conv1d.weight, windows),
            CHANNEL_COUNT=channel_count,
            TAP_COUNT=tap_count,
            PADDED_TAPS=next_power_of_2(tap_count),
            TILE_CHANNELS=_TILE_CHANNELS,
        )
        matrix_shape = (layer.num_v_heads, layer.head_k_dim, layer.head_v_dim)
        matrices = self._state_pool.get_tensor(("matrices", layer), matrix_shape, torch.float32)
        outputs = projections.new_zeros(token_count, layer.num_v_heads, layer.head_v_dim)
        self._launch_by_stage(
            cuda_kernels.compute_gated_delta_rule,
            (layer.num_v_heads, cdiv(layer.head_v_dim, _TILE_VALUES)),
            (ACT2FN[layer.activation](convolution_outputs), outputs, log_decay, rate, matrices),
            KEY_HEAD_COUNT=layer.num_k_heads,
            VALUE_HEAD_COUNT=layer.num_v_heads,
            KEY_SIZE=layer.head_k_dim,
            VALUE_SIZE=layer.head_v_dim,
            PADDED_KEY_SIZE=next_power_of_2(layer.head_k_dim),
            TILE_VALUES=_TILE_VALUES,
        )
        return outputs

    def _launch_by_stage(
        self, kernel: Any, grid: tuple[int, ...], tensors: tuple[Tensor, ...], **constants: int
    ) -> None:
        columns, first_segment = self._columns, 0
        segments = (
            columns.segment_starts,
            columns.segment_lengths,
            columns.initial_states,
            columns.final_states,
        )
        for stage_size in self._stage_sizes:
            kernel[stage_size, *grid](*tensors, *segments, first_segment, **constants)
            first_segment += stage_size

    def _store_in_slots(self, name: object, values: Tensor) -> Tensor:
        """Write one value per token to the pool's tensor `name`, and return that tensor indexed by slot."""
        pages = self._page_pool.get_tensor(name, (PAGE_SLOTS, *values.shape[1:]), values.dtype)
        return pages.flatten(0, 1).index_copy_(0, self._columns.pool_slots, values)
