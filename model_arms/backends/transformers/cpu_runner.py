"""The packed engine's model runner for a CPU."""

import ctypes
import platform
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from model_arms.backends.transformers.batch import Batch, CacheUsage
from model_arms.backends.transformers.cpu_attention import (
    ContiguousCache,
    apply_block_attention,
    split_query_blocks,
)
from model_arms.backends.transformers.cpu_recurrence import RecurrentState, apply_gated_delta
from model_arms.backends.transformers.float32_logits import use_float32_logits
from model_arms.backends.transformers.layers import AttentionOptions
from model_arms.backends.transformers.prepacked import prepack_weights
from model_arms.backends.transformers.sequence import has_continuations

_DEFAULT_CACHE_BYTES = 3 << 30
_BATCHES_PER_HEAP_TRIM = 16


class CpuModelRunner:
    max_sequences = 192
    token_budget = 256
    fork_alignment = 1
    create_cache = ContiguousCache
    create_state = RecurrentState

    def __init__(self, model: Any, cache_bytes: int | None) -> None:
        prepack_weights(model)
        self._model, self._cache_bytes = model, cache_bytes or _DEFAULT_CACHE_BYTES
        # Until the first batch has shown the real sizes, one group counts as filling the cache.
        self._slot_bytes, self._state_bytes = self._cache_bytes, 0
        self._batch_count = 0

    def allocate_memory(self, max_sequences: int, mean_length: float) -> nullcontext[None]:
        return nullcontext()

    def has_capacity(
        self, reserved_usage: CacheUsage, requested_usage: CacheUsage, is_follow_up: bool
    ) -> bool:
        """Buffers grow on demand, so `cache_bytes` is a soft limit that the last group may exceed."""
        reserved_bytes = (
            reserved_usage.slot_count * self._slot_bytes + reserved_usage.state_count * self._state_bytes
        )
        return is_follow_up or reserved_bytes < self._cache_bytes

    @torch.inference_mode()
    def run_batch(self, batch: Batch) -> Tensor:
        self._batch_count += 1
        if self._batch_count % _BATCHES_PER_HEAP_TRIM == 0:
            _trim_heap()
        with use_float32_logits(self._model, batch.get_label_ids(), has_continuations(batch.sequences)):
            output = self._model(
                input_ids=torch.tensor([batch.tokens]),
                position_ids=torch.tensor([batch.positions]),
                use_cache=False,
                logits_to_keep=torch.tensor(batch.logit_indices),
                mixer=_CpuTokenMixer(batch),
            )
        for span in batch.spans:
            span.cache.source_buffers = {}
        buffers = batch.spans[0].cache.buffers.values()
        self._slot_bytes = sum(buffer.nbytes // buffer.shape[-2] for buffer in buffers)
        self._state_bytes = batch.segments[0].final_state.nbytes if batch.segments else 0
        logits: Tensor = output.logits[0].float()
        return logits


def _trim_heap() -> None:
    """Return freed memory to the operating system.

    Cache buffers are reallocated as they grow, and oneDNN's cached kernels are allocated between them. glibc
    keeps the resulting holes, which the next, larger buffers do not fit into.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _CpuTokenMixer:
    def __init__(self, batch: Batch) -> None:
        self._blocks = [block for span in batch.spans for block in split_query_blocks(batch, span)]
        self._segments = batch.segments

    def apply_attention(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        return apply_block_attention(self._blocks, layer_index, query, torch.stack([key, value]), options)

    def apply_recurrence(self, layer: Any, projections: Tensor, log_decay: Tensor, rate: Tensor) -> Tensor:
        return apply_gated_delta(self._segments, layer, projections, log_decay, rate)
