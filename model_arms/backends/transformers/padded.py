"""The padded engine: static batches on the library's cache, for models that the packed engine lacks."""

import inspect
from collections import deque
from typing import Any

import torch
from torch import Tensor

from model_arms.backends.transformers.float32_logits import use_float32_logits
from model_arms.backends.transformers.sampling import update_sequences
from model_arms.backends.transformers.sequence import BatchingEngine, Results, Sequence, has_continuations
from model_arms.backends.transformers.unbatched import get_input_device
from model_arms.generation.backend import Completion, Request

_MAX_PREFILL_TOKENS = 16384  # bounds the activations of a batch's first forward pass


class PaddedEngine(BatchingEngine):
    def __init__(self, model: Any, max_sequences: int | None = None, max_stepwise_tokens: int = 32) -> None:
        """A continuation of over `max_stepwise_tokens` is scored in one forward pass, not by decoding."""
        super().__init__(max_sequences or (256 if model.device.type == "cuda" else 32))
        self._model, self._device = model, get_input_device(model)
        self._max_stepwise_tokens = max_stepwise_tokens
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # it is being renamed
        self._logit_options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}

    def _process_queue(
        self, queue: deque[Request], max_sequences: int, active_sequences: list[Sequence]
    ) -> Results:
        while queue:
            if self._has_long_continuation(queue[0]):
                active_sequences[:] = [Sequence(queue.popleft())]
                yield active_sequences[0].request, self._score_in_one_pass(active_sequences[0])
                continue
            prompts: set[tuple[int, ...]] = set()
            active_sequences.clear()
            while (
                queue
                and len(active_sequences) < max_sequences
                and sum(map(len, prompts)) < _MAX_PREFILL_TOKENS
            ):
                if self._has_long_continuation(queue[0]):
                    break
                prompts.add(tuple(queue[0].tokens))
                active_sequences.append(Sequence(queue.popleft()))
            yield from self._run_batch(active_sequences)

    def _run_batch(self, sequences: list[Sequence]) -> Results:
        """Run the sequences to completion, removing each from `sequences` as it finishes."""
        rows: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}  # by prompt and label ids
        cache_rows = [
            rows.setdefault((tuple(sequence.request.tokens), sequence.request.label_ids), len(rows))
            for sequence in sequences
        ]
        width = max(len(prompt) for prompt, _ in rows)
        tokens = self._make_tensor([[0] * (width - len(prompt)) + list(prompt) for prompt, _ in rows])
        mask = self._make_tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt, _ in rows])
        label_ids = {(row, -1): token_ids for (_, token_ids), row in rows.items() if token_ids}
        with use_float32_logits(self._model, label_ids, has_continuations(sequences)):
            logits, cache = self._run_forward_pass(tokens, mask, None)
        logits = logits[cache_rows]
        while True:
            completions = update_sequences(sequences, logits)
            for sequence, completion in zip(sequences, completions, strict=True):
                if completion is not None:
                    yield sequence.request, completion
            unfinished_indices = [index for index, completion in enumerate(completions) if completion is None]
            sequences[:] = [sequences[index] for index in unfinished_indices]
            if not sequences:
                return
            cache_rows = [cache_rows[index] for index in unfinished_indices]
            if cache_rows != list(range(len(mask))):
                with torch.inference_mode():
                    cache.reorder_cache(self._make_tensor(cache_rows))
                mask, cache_rows = mask[cache_rows], list(range(len(sequences)))
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            tokens = self._make_tensor([sequence.output_tokens[-1:] for sequence in sequences])
            with use_float32_logits(self._model, {}, has_continuations(sequences)):
                logits, cache = self._run_forward_pass(tokens, mask, cache)

    @torch.inference_mode()
    def _run_forward_pass(self, tokens: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        # generate() calls this method too. Models override it: Mamba drops the mask after the prefill.
        inputs = self._model.prepare_inputs_for_generation(
            tokens,
            attention_mask=mask,
            position_ids=(mask.cumsum(-1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            use_cache=True,
            is_first_iteration=cache is None,
            **self._logit_options,
            **{self._cache_name: cache},
        )
        output = self._model(**inputs)
        return output.logits[:, -1], output[self._cache_name]

    @torch.inference_mode()
    def _score_in_one_pass(self, sequence: Sequence) -> Completion:
        prompt, continuation = sequence.request.tokens, sequence.request.continuation
        tokens = self._make_tensor([[*prompt, *continuation[:-1]]])
        with use_float32_logits(self._model, {}, include_all_ids=True):
            logits = self._model(input_ids=tokens, use_cache=False).logits[0, -len(continuation) :]
        update_sequences([sequence], logits, [len(continuation)])
        return Completion(logprobs=sequence.logprobs)

    def _has_long_continuation(self, request: Request) -> bool:
        return len(request.continuation) > self._max_stepwise_tokens

    def _make_tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self._device)
