"""Keeps a reply independent of its batch for models with `longrope`, such as Phi-3.5 and Phi-4-mini.

These models have one set of rotary frequencies for short sequences and one for long, and the library chooses
by the longest sequence in the batch. Here a request is long if its prompt and token budget can exceed the
short context, and short and long requests run in separate batches.
"""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from model_arms.backends.transformers.sequence import Engine, Results, get_max_length
from model_arms.generation.backend import Request


def get_short_context_length(config: Mapping[str, Any]) -> int | None:
    """Return the most tokens that use the short frequencies, or None for a model without longrope."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type")) not in ("longrope", "su"):
        return None
    name = "original_max_position_embeddings"
    length: int | None = rope.get(name) or config.get(name)
    return length


def separate_longrope_lengths(engine: Engine, model: Any) -> Engine:
    short_length = get_short_context_length(model.config.get_text_config().to_dict())
    return engine if short_length is None else _LongropeEngine(engine, model, short_length)


class _LongropeEngine:
    def __init__(self, engine: Engine, model: Any, short_length: int) -> None:
        self._engine, self._short_length = engine, short_length
        self._is_long = False
        for name, module in model.named_modules():
            if name.endswith("rotary_emb"):
                module.forward = partial(self._forward_rotary, module.forward)

    def run(self, queue: deque[Request]) -> Results:
        queues: dict[bool, deque[Request]] = {False: deque(), True: deque()}  # by whether a request is long

        def partition_queue() -> None:
            while queue:
                request = queue.pop()
                queues[get_max_length(request) - 1 > self._short_length].appendleft(request)

        partition_queue()
        while queues[False] or queues[True]:
            self._is_long = not queues[False]
            for result in self._engine.run(queues[self._is_long]):
                yield result
                partition_queue()

    def _forward_rotary(
        self, forward: Callable[..., tuple[Tensor, Tensor]], x: Tensor, position_ids: Tensor, **options: Any
    ) -> tuple[Tensor, Tensor]:
        if not self._is_long:
            return forward(x, position_ids, **options)
        # One extra position beyond the short context makes the library choose the long frequencies.
        cos, sin = forward(x, pad(position_ids, (0, 1), value=self._short_length), **options)
        return cos[:, :-1], sin[:, :-1]
