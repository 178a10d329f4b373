"""Postprocessing: from logits to sampled tokens, label probabilities and log-likelihoods."""

import math
from itertools import accumulate

import torch
from torch import Tensor

from model_arms.backends.transformers.sequence import Sequence
from model_arms.errors import ModelError
from model_arms.generation.backend import Completion

_NON_FINITE_MESSAGE = "The model's logits are not finite; set the engine argument dtype=float32"


def update_sequences(
    sequences: list[Sequence], logits: Tensor, logit_counts: list[int] | None = None
) -> list[Completion | None]:
    """Advance each sequence by its rows of `logits`.

    Args:
        sequences: The sequences of one forward pass.
        logits: The logits of all sequences, in order.
        logit_counts: The number of rows of each sequence. Only a continuation can have more than one.

    Returns:
        For each sequence, its completion if it has finished, else None.
    """
    offsets = [0, *accumulate(logit_counts or [1] * len(sequences))]
    generating_sequences = {
        offset: sequence
        for offset, sequence in zip(offsets, sequences, strict=False)
        if not (sequence.request.label_ids or sequence.request.continuation)
    }
    sampling_logits = (
        logits if len(generating_sequences) == len(logits) else logits[list(generating_sequences)]
    )
    tokens = iter(
        sample_next_tokens(list(generating_sequences.values()), sampling_logits)
        if generating_sequences
        else ()
    )
    completions: list[Completion | None] = []
    for sequence, start, stop in zip(sequences, offsets, offsets[1:], strict=False):
        if sequence.request.continuation:
            completions.append(_score_continuation(sequence, logits[start:stop]))
        elif sequence.request.label_ids:
            completions.append(_read_labels(sequence.request.label_ids, logits[start]))
        else:
            completions.append(_append_token(sequence, next(tokens)))
    return completions


def _append_token(sequence: Sequence, token: int) -> Completion | None:
    request, tokens = sequence.request, sequence.output_tokens
    tokens.append(token)
    if request.on_token:
        request.on_token()
    return Completion(tokens) if len(tokens) == request.max_tokens or request.stops_after(tokens) else None


def _read_labels(label_ids: tuple[int, ...], logits: Tensor) -> Completion:
    probabilities = logits.float().softmax(-1)[list(label_ids)].tolist()
    if any(map(math.isnan, probabilities)):
        raise ModelError(_NON_FINITE_MESSAGE)
    return Completion(probabilities=dict(zip(label_ids, probabilities, strict=True)))


def _score_continuation(sequence: Sequence, logits: Tensor) -> Completion | None:
    continuation, start = sequence.request.continuation, len(sequence.output_tokens)
    tokens = list(continuation[start : start + len(logits)])
    logprobs = logits.float().log_softmax(-1)[range(len(tokens)), tokens].tolist()
    if not all(map(math.isfinite, logprobs)):
        raise ModelError(_NON_FINITE_MESSAGE)
    sequence.output_tokens += tokens
    sequence.logprobs += logprobs
    return Completion(logprobs=sequence.logprobs) if len(sequence.logprobs) == len(continuation) else None


def sample_next_tokens(sequences: list[Sequence], logits: Tensor) -> list[int]:
    """Apply temperature, then top-k, then top-p, in the order of both transformers and vLLM."""
    samplings = [sequence.request.sampling for sequence in sequences]
    width = min(max(sampling.top_k for sampling in samplings), logits.shape[-1])
    device = logits.device if logits.is_cuda else torch.device("cpu")  # MPS has no float64
    values, token_ids = (tensor.to(device) for tensor in logits.topk(width))
    if not values[:, 0].isfinite().all():  # topk ranks NaN first
        raise ModelError(_NON_FINITE_MESSAGE)
    # Half-precision logits often tie. Ordering ties by id keeps a sample independent of the batch's width.
    token_ids, order = token_ids.sort()
    values, order = values.gather(1, order).double().sort(descending=True, stable=True)
    token_ids = token_ids.gather(1, order)

    settings = [
        (sampling.temperature or 1.0, min(sampling.top_k, width), sampling.top_p, sequence.random.random())
        for sequence, sampling in zip(sequences, samplings, strict=True)
    ]
    temperature, top_k, top_p, uniform = values.new_tensor(settings).T[:, :, None]
    shifted_values = values - values[:, :1]  # so that no temperature is small enough to overflow
    is_past_top_k = torch.arange(width, device=device) >= top_k
    weights = (shifted_values / temperature).masked_fill(is_past_top_k, -torch.inf).softmax(-1)
    cumulative_weights = weights.masked_fill(weights.cumsum(-1) - weights >= top_p, 0).cumsum(-1)
    indices = (cumulative_weights < uniform * cumulative_weights[:, -1:]).sum(-1, keepdim=True)
    return token_ids.gather(1, indices)[:, 0].tolist()
