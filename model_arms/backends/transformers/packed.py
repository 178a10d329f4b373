"""The packed engine: continuous batching with shared prefixes and no padding.

Each batch packs the new tokens of all requests into one sequence for the model's own layers. Only attention
and a hybrid model's recurrent layers, which are replaced, distinguish the requests.
"""

import logging
from collections import deque
from statistics import fmean
from typing import Any

import torch

from model_arms.backends.transformers.batch import ModelRunner
from model_arms.backends.transformers.cpu_runner import CpuModelRunner
from model_arms.backends.transformers.layers import replace_attention, replace_recurrent_layers
from model_arms.backends.transformers.sampling import update_sequences
from model_arms.backends.transformers.scheduler import Scheduler
from model_arms.backends.transformers.sequence import BatchingEngine, Results, Sequence, get_max_length
from model_arms.errors import get_first_line
from model_arms.generation.backend import Request

_logger = logging.getLogger(__name__)

# These have only causal attention, full or in a sliding window, and gated delta layers. Tests compare each
# with the library's own forward pass.
MODEL_TYPES = (
    *("llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_text", "smollm3", "phi", "phi3"),
    *("mistral", "ministral", "ministral3", "mistral3"),
    *("gemma", "gemma2", "gemma3", "gemma3_text", "gemma4", "gemma4_text"),
    *("gpt2", "gpt_neox", "olmo", "olmo2"),
)


def is_supported(model: Any) -> bool:
    is_offloaded = any(hasattr(module, "_hf_hook") for module in model.modules())
    if is_offloaded or not is_listed_architecture(model):
        return False
    return model.device.type == "cpu" or (model.device.type == "cuda" and _can_run_kernels(model.device))


def _can_run_kernels(device: torch.device) -> bool:
    try:
        from model_arms.backends.transformers.cuda_runner import check_kernel_launch  # imports Triton

        check_kernel_launch(device)
    except Exception as error:
        _logger.warning(
            "Using padded batches, because Triton cannot run on %s: %s", device, get_first_line(error)
        )
        return False
    return True


def is_listed_architecture(model: Any) -> bool:
    config, text_config = model.config, model.config.get_text_config()
    return (
        type(model).__module__.startswith("transformers.")  # custom code may reuse a listed model_type
        and config.model_type in MODEL_TYPES
        and text_config.model_type in MODEL_TYPES
        and getattr(text_config, "use_bidirectional_attention", None) not in (True, "all")
    )


class PackedEngine(BatchingEngine):
    """Replaces layers of the model, which can no longer be called in any other way."""

    def __init__(self, model: Any, max_sequences: int | None = None, cache_bytes: int | None = None) -> None:
        replace_attention(model)
        self._is_hybrid = replace_recurrent_layers(model)
        self._runner: ModelRunner
        if model.device.type == "cpu":
            self._runner = CpuModelRunner(model, cache_bytes)
        else:
            from model_arms.backends.transformers.cuda_runner import CudaModelRunner  # imports Triton

            self._runner = CudaModelRunner(model, cache_bytes, self._is_hybrid)
        super().__init__(max_sequences or self._runner.max_sequences)

    def _process_queue(
        self, queue: deque[Request], max_sequences: int, active_sequences: list[Sequence]
    ) -> Results:
        with self._runner.allocate_memory(max_sequences, fmean(map(get_max_length, queue))):
            scheduler = Scheduler(queue, self._runner, max_sequences, self._is_hybrid)
            try:
                while scheduler.has_requests():
                    batch = scheduler.schedule_batch()
                    logits = self._runner.run_batch(batch)
                    completions = update_sequences(batch.sequences, logits, batch.logit_counts)
                    del batch, logits  # frees the caches and states of finished groups in time for the next
                    yield from scheduler.finish_sequences(completions)
            finally:
                active_sequences[:] = scheduler.list_sequences()
