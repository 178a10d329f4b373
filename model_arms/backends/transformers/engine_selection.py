"""Chooses the fastest engine that computes what the library's `generate()` does for a model."""

import logging
from collections import deque
from statistics import fmean
from typing import Any

import torch

from model_arms.backends.transformers import packed
from model_arms.backends.transformers.longrope import separate_longrope_lengths
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.backends.transformers.sequence import Engine
from model_arms.backends.transformers.unbatched import UnbatchedEngine
from model_arms.errors import ModelError, get_first_line
from model_arms.generation.backend import Request

_logger = logging.getLogger(__name__)

# Mean absolute difference of a probe request's log-probabilities that rounding can explain.
_FLOAT32_TOLERANCE = 0.002
_HALF_PRECISION_TOLERANCE = 0.2
_PROBE_STEPWISE_TOKENS = 3
# Left padding, a shared prompt, sequences that finish at different steps, and a one-pass continuation.
_PROBE_REQUESTS = (
    Request(range(40, 63), continuation=(70, 71)),
    Request(range(80, 82), continuation=(72,)),
    Request(range(80, 82), continuation=(73, 74, 75)),
    Request(range(90, 97), continuation=(76, 77, 78)),
    Request(range(50, 53), continuation=(64, 65, 66, 67)),
)


def create_engine(model: Any, max_sequences: int | None = None, cache_bytes: int | None = None) -> Engine:
    """Return the packed engine if it supports the model, else the padded one if it passes a probe.

    Raises:
        ModelError: If `generate()` itself cannot run the model.
    """
    engine: Engine
    if packed.is_supported(model):
        engine = packed.PackedEngine(model, max_sequences, cache_bytes)
    elif not packed.is_listed_architecture(model) and (mismatch := find_padding_mismatch(model)):
        _logger.warning(
            "Running model_type=%r one request at a time through generate(), which is slow: %s",
            model.config.model_type,
            mismatch,
        )
        engine = UnbatchedEngine(model)
    else:
        engine = PaddedEngine(model, max_sequences)
    return separate_longrope_lengths(engine, model)


def find_padding_mismatch(model: Any) -> str | None:
    """Compare padded batches with `generate()` on the loaded weights. Describe any difference."""
    try:
        expected = dict(UnbatchedEngine(model).run(deque(_PROBE_REQUESTS)))
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"Unsupported model_type={model.config.model_type!r}: generate() fails on a prompt of token ids "
            f"with {type(error).__name__}: {get_first_line(error)}"
        ) from error
    # Sparse attention drops keys only in sequences that are much longer than the probe's.
    if any("Indexer" in type(module).__name__ for module in model.modules()):
        return "padding changes which keys its sparse attention selects"
    try:
        actual = dict(PaddedEngine(model, None, _PROBE_STEPWISE_TOKENS).run(deque(_PROBE_REQUESTS)))
    except Exception as error:  # architectures without the standard cache fail in many ways
        return f"padded batches fail with {type(error).__name__}: {get_first_line(error)}"
    difference = max(
        fmean(
            abs(left - right)
            for left, right in zip(actual[request].logprobs, completion.logprobs, strict=True)
        )
        for request, completion in expected.items()
    )
    tolerance = _FLOAT32_TOLERANCE if model.dtype == torch.float32 else _HALF_PRECISION_TOLERANCE
    if difference > tolerance:
        return f"padded batches change log-probabilities by {difference:.3f}, expected at most {tolerance}"
    return None
