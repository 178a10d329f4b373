"""The packed engine's model runner for a CUDA device: pools sized by free memory, and CUDA graphs."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model_arms.backends.transformers import cuda_kernels
from model_arms.backends.transformers.batch import Batch, CacheUsage
from model_arms.backends.transformers.cuda_memory import PAGE_SLOTS, PagedCache, PooledIndex, TensorPool
from model_arms.backends.transformers.cuda_mixer import BatchColumns, CudaTokenMixer, describe_batch
from model_arms.backends.transformers.float32_logits import use_float32_logits
from model_arms.backends.transformers.prefix_group import MAX_CHECKPOINTS
from model_arms.backends.transformers.scheduler import Scheduler
from model_arms.backends.transformers.sequence import has_continuations
from model_arms.generation.backend import Request

_POOL_FRACTION = 0.8  # of free memory; the rest is for activations
_ADMISSION_FRACTION = 0.75  # of the page pool; the rest lets answers continue their thoughts
_GRAPH_SIZES = (16, 32, 64, 128, 192, 256, 384, 512, 640, 768, 896, 1024, 1152)  # in tokens
_COLUMN_COUNT = len(BatchColumns._fields) - 1  # without the page table


def check_kernel_launch(device: torch.device) -> None:
    """Raise an exception if Triton cannot run on `device`, as without a C compiler."""
    with torch.cuda.device(device):
        cuda_kernels.set_flag[(1,)](torch.zeros(1, device=device))


class CudaModelRunner:
    max_sequences = 1024
    fork_alignment = PAGE_SLOTS

    def __init__(self, model: Any, cache_bytes: int | None, is_hybrid: bool) -> None:
        self._model, self._device, self._cache_bytes = model, model.device, cache_bytes
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._graph_logits: Tensor | None = None
        self._supports_graphs = False
        self.token_budget, self._state_bytes = 1, 0
        # One token through the model shows the size of a page and of a state, and the next whether the model
        # waits for the device, as dynamic rotary embeddings do. A graph cannot contain such a wait.
        self._create_pools(page_count=4, state_count=8)
        batch = Scheduler(deque([Request([0])]), self, 1, is_hybrid).schedule_batch()
        self.run_batch(batch)
        self._page_bytes, self._state_bytes = self._pages.get_entry_bytes(), self._states.get_entry_bytes()
        columns, stage_sizes = describe_batch(batch)
        inputs = self._copy_columns(columns, _GRAPH_SIZES[0])
        with torch.cuda.device(self._device):
            self._supports_graphs = not _waits_for_device(lambda: self._forward(inputs, 1, stage_sizes))

    @contextmanager
    def allocate_memory(self, max_sequences: int, mean_length: float) -> Iterator[None]:
        torch.cuda.empty_cache()
        # A lower limit after running out of memory also leaves more memory to the activations.
        scale = min(max_sequences / self.max_sequences, 1)
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        pool_bytes = self._cache_bytes or int(free_bytes * _POOL_FRACTION * (0.6 + 0.4 * scale))
        self.token_budget = max(int(8192 * scale), 512)
        # About half of a mean request is a prefix that other requests share.
        sequence_bytes = self._state_bytes + self._page_bytes * mean_length / PAGE_SLOTS / 2
        state_count = int(min(pool_bytes / sequence_bytes, 2 * max_sequences)) + MAX_CHECKPOINTS + 2
        self._create_pools(
            max(pool_bytes - state_count * self._state_bytes, 0) // self._page_bytes, state_count
        )
        try:
            yield
        finally:
            self._create_pools(0, 0)
            torch.cuda.empty_cache()

    def has_capacity(
        self, reserved_usage: CacheUsage, requested_usage: CacheUsage, is_follow_up: bool
    ) -> bool:
        state_count = reserved_usage.state_count + requested_usage.state_count
        partial_page_count = reserved_usage.group_count + requested_usage.group_count
        page_count = (
            reserved_usage.slot_count + requested_usage.slot_count
        ) / PAGE_SLOTS + partial_page_count
        has_pages = page_count <= self._pages.capacity * (1 if is_follow_up else _ADMISSION_FRACTION)
        return has_pages and (not self._state_bytes or state_count <= self._states.capacity)

    def create_cache(self) -> PagedCache:
        return PagedCache(self._pages)

    def create_state(self) -> PooledIndex:
        return self._states.allocate_index()

    @torch.inference_mode()
    def run_batch(self, batch: Batch) -> Tensor:
        columns, stage_sizes = describe_batch(batch)
        label_ids, row_count = batch.get_label_ids(), len(batch.logit_indices)
        is_scoring = has_continuations(batch.sequences)
        size = max(len(batch.tokens), row_count)
        graph_size = next((graph_size for graph_size in _GRAPH_SIZES if graph_size >= size), None)
        is_replayable = self._supports_graphs and len(stage_sizes) <= 1 and not (label_ids or is_scoring)
        with torch.cuda.device(self._device):
            if graph_size and is_replayable:
                return self._run_graph(self._copy_columns(columns, graph_size), bool(stage_sizes))[:row_count]
            inputs = self._copy_columns(columns, size + -size % 16)  # kernels are compiled per alignment
            inputs = inputs._replace(logit_indices=inputs.logit_indices[:row_count])
            with use_float32_logits(self._model, label_ids, is_scoring):
                return self._forward(inputs, len(columns.block_starts), stage_sizes)

    def _create_pools(self, page_count: int, state_count: int) -> None:
        self._graphs, self._graph_logits = {}, None
        self._pages = TensorPool(page_count, self._device)
        self._states = TensorPool(state_count, self._device)
        # Large enough for any graph's batch: the scheduler counts a shared page once for each group.
        self._graph_inputs = torch.zeros(
            _COLUMN_COUNT * _GRAPH_SIZES[-1] + page_count, dtype=torch.int64, device=self._device
        )

    def _copy_columns(self, columns: BatchColumns[list[int]], size: int) -> BatchColumns[Tensor]:
        """Copy the columns to the device in one transfer, padded with zeros to `size` entries."""
        host_values = np.zeros(_COLUMN_COUNT * size + len(columns.page_table), np.int64)
        for index, column in enumerate(columns):
            host_values[index * size : index * size + len(column)] = column
        if len(host_values) <= len(self._graph_inputs):
            values = self._graph_inputs[: len(host_values)].copy_(torch.from_numpy(host_values))
        else:
            values = torch.from_numpy(host_values).to(self._device)
        return BatchColumns[Tensor]._make(
            torch.split(values, [size] * _COLUMN_COUNT + [len(columns.page_table)])
        )

    def _run_graph(self, inputs: BatchColumns[Tensor], is_hybrid: bool) -> Tensor:
        size = len(inputs.tokens)
        stage_sizes = [size] if is_hybrid else []
        if size in self._graphs and self._graph_logits is not None:
            self._graphs[size].replay()
            return self._graph_logits
        # A capture runs nothing, so the first batch of each size runs directly. That is also the warm-up.
        logits = self._forward(inputs, size, stage_sizes)
        if self._graph_logits is None:
            self._graph_logits = logits.new_empty(_GRAPH_SIZES[-1], logits.shape[-1])
        graph = torch.cuda.CUDAGraph()
        shared_memory = next((other.pool() for other in self._graphs.values()), None)
        with torch.cuda.graph(graph, shared_memory, capture_error_mode="thread_local"):
            self._graph_logits[:size] = self._forward(inputs, size, stage_sizes)
        self._graphs[size] = graph
        return logits

    @torch.inference_mode()
    def _forward(self, inputs: BatchColumns[Tensor], block_count: int, stage_sizes: list[int]) -> Tensor:
        output = self._model(
            input_ids=inputs.tokens[None],
            position_ids=inputs.positions[None],
            use_cache=False,
            logits_to_keep=inputs.logit_indices,
            mixer=CudaTokenMixer(inputs, block_count, stage_sizes, self._pages, self._states),
        )
        logits: Tensor = output.logits[0]
        return logits


def _waits_for_device(function: Callable[[], object]) -> bool:
    """Return whether `function` makes the host wait for the device."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught_warnings)
