"""One request at a time through the library's `generate()`: the reference and fallback for batching."""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from model_arms.backends.transformers.float32_logits import use_float32_logits
from model_arms.backends.transformers.sampling import update_sequences
from model_arms.backends.transformers.sequence import BatchingEngine, Results, Sequence, get_max_length
from model_arms.generation.backend import Completion, Request


def get_input_device(model: Any) -> Any:
    """Offloaded weights are on the meta device, and their modules move their own inputs."""
    return "cpu" if model.device.type == "meta" else model.device


class UnbatchedEngine(BatchingEngine):
    def __init__(self, model: Any) -> None:
        super().__init__(max_sequences=1)
        # The checkpoint's defaults, such as a repetition penalty or an end token, must not apply.
        model.generation_config = GenerationConfig()  # type: ignore[no-untyped-call]
        self._model = model

    def _process_queue(
        self, queue: deque[Request], max_sequences: int, active_sequences: list[Sequence]
    ) -> Results:
        while queue:
            request = queue.popleft()
            yield request, self._generate_completion(Sequence(request))

    def _generate_completion(self, sequence: Sequence) -> Completion:
        request = sequence.request
        completions: list[Completion] = []

        def force_next_token(_: Tensor, logits: Tensor) -> Tensor:
            if not completions:  # generate() may run a step past the stopping criterion
                completions.extend(filter(None, update_sequences([sequence], logits)))
            forced_logits = torch.full_like(logits, -torch.inf)
            forced_logits[0, sequence.output_tokens[-1:] or [0]] = 0
            return forced_logits

        tokens = torch.tensor([list(request.tokens)], device=get_input_device(self._model))
        label_ids = {(0, -1): request.label_ids} if request.label_ids else {}
        with use_float32_logits(self._model, label_ids, bool(request.continuation)):
            self._model.generate(
                input_ids=tokens,
                attention_mask=torch.ones_like(tokens),
                max_new_tokens=get_max_length(request) - len(request.tokens),
                logits_processor=[force_next_token],
                stopping_criteria=[lambda *_, **__: torch.tensor([bool(completions)], device=tokens.device)],
            )
        return completions[0]
