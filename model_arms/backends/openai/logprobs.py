"""The most probable next tokens, as servers list them."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from model_arms.backends.openai.errors import RejectionError
from model_arms.errors import Unavailable

# Rounding can take the log-probability of a certain token just above 0.
Logprob = Annotated[float, Field(le=1e-3)]
_TOP_LOGPROBS_COUNTS = (100, 20, 5)  # llama.cpp allows any count, most servers 20, and a few 5


class TokenCandidate(BaseModel):
    token: str
    logprob: Logprob | None
    """None is minus infinity, which JSON cannot represent."""
    id: int | None = None

    @property
    def probability(self) -> float:
        return 0.0 if self.logprob is None else math.exp(self.logprob)


class SampledToken(BaseModel):
    token: str
    top_logprobs: list[TokenCandidate] | None = None


def is_valid_distribution(candidates: Sequence[TokenCandidate]) -> bool:
    return 0 < sum(candidate.probability for candidate in candidates) < 1.05


def probe_top_logprobs(
    request_candidates: Callable[[int], Sequence[TokenCandidate]], url: str
) -> tuple[int, int]:
    """Return the largest accepted `top_logprobs`, and how many tokens the server then lists."""
    for count in _TOP_LOGPROBS_COUNTS:
        try:
            candidates = request_candidates(count)
        except RejectionError as error:
            reason = str(error)
            continue
        nonzero_count = sum(candidate.probability > 0 for candidate in candidates)
        if nonzero_count > 1 and is_valid_distribution(candidates):
            return count, len(candidates)
        reason = f"The server at {url} returns no usable top_logprobs"
    raise Unavailable(
        f"Label probabilities require logprobs; expected a server that accepts top_logprobs of any of"
        f" {_TOP_LOGPROBS_COUNTS}. {reason}"
    )
