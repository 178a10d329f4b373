"""Reading label probabilities from a chat reply's logprobs.

If the server continues an assistant message, that message begins with `Answer:`. Otherwise, as on Ollama,
the model is asked for its choice alone. Ollama lists 20 candidates, and llama.cpp 100.
"""

import re
from collections.abc import Sequence

from model_arms.backends.openai.chat_completion import ChatTurn
from model_arms.backends.openai.logprobs import TokenCandidate, is_valid_distribution
from model_arms.generation.plan import READOUT_CUE

# What a model may write before its label: whitespace, Markdown, a bracket, or the readout cue.
_LABEL_PREFIX = re.compile(rf"[\s*_`\"'(\[]*(?:{READOUT_CUE.removesuffix(':')}\b[\s*_`\"'(\[:]*)?")


def has_label_distribution(turn: ChatTurn) -> bool:
    if turn.finish_reason not in ("stop", "length") or turn.thinking_tokens or not turn.logprobs:
        return False
    return is_valid_distribution(_find_label_candidates(turn))


def compute_label_probabilities(labels: Sequence[str], turn: ChatTurn) -> dict[str, float | None]:
    probabilities: dict[str, float | None] = dict.fromkeys(labels)
    if labels and has_label_distribution(turn):
        for candidate in _find_label_candidates(turn):
            label = candidate.token.strip()
            if label in probabilities:
                probabilities[label] = (probabilities[label] or 0.0) + candidate.probability
    return probabilities


def _find_label_candidates(turn: ChatTurn) -> list[TokenCandidate]:
    """Use the first token after the prefix. A prefix token that was not the most probable is not skipped."""
    text = ""
    for sampled in turn.logprobs:
        text += sampled.token
        candidates = sampled.top_logprobs or []
        top = max(candidates, key=lambda candidate: candidate.probability, default=None)
        if top is None or top.token != sampled.token or not _LABEL_PREFIX.fullmatch(text):
            return candidates
    return turn.logprobs[0].top_logprobs or []
