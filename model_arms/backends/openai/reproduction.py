"""Deciding from repeated requests whether a server still has the model that gave some stored replies.

If any repeat differs from its stored reply, all are sent a second time, to measure the server's own
variation. Replies are compared in full, and by their last number or word. The model differs if the stored
replies are the outliers significantly often, or if a server that agrees with itself contradicts several of
them.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from math import comb

from model_arms.questions import Reply

_SIGNIFICANCE_LEVEL = 0.005
_MIN_REPRODUCED_FRACTION = 0.9
_PROBABILITY_TOLERANCE = 0.05  # batching alone moves a label's probability by up to about 0.02
_TOKEN_LOGPROB_TOLERANCE = 0.05
_MAX_COMPARED_WORDS = 300


@dataclass
class OutlierCounts:
    """How stored replies compare with one or two repeats of each, under one distance."""

    reproduced_count: int = 0
    """Stored replies that equal one of their repeats."""
    unstable_count: int = 0
    """Requests whose two repeats differ from each other."""
    stored_outliers: int = 0
    """Requests whose stored reply is the least similar of the three."""
    repeat_outliers: int = 0

    @property
    def is_significant(self) -> bool:
        # For one model the three replies are exchangeable, so the stored one is the outlier 1 time in 3.
        trial_count = self.stored_outliers + self.repeat_outliers
        tail = range(self.stored_outliers, trial_count + 1)
        p_value = sum(comb(trial_count, k) * 2 ** (trial_count - k) for k in tail) / 3**trial_count
        return bool(p_value <= _SIGNIFICANCE_LEVEL)

    def has_stable_outliers(self, min_count: float) -> bool:
        """Whether the server agrees with itself, and contradicts at least `min_count` stored replies."""
        return self.unstable_count == 0 and self.stored_outliers >= max(min_count, 1)


class Reproduction:
    """Each element of `samples` is a stored reply followed by its one or two repeats."""

    def __init__(self, samples: Sequence[Sequence[Reply]]) -> None:
        self.count = len(samples)
        self.replies = _count_outliers(samples, measure_distance)
        # A nondeterministic server varies its wording far more than its conclusions.
        self._conclusion_counts = _count_outliers(samples, _measure_conclusion_distance)

    @property
    def has_few_outliers(self) -> bool:
        """Too few to be significant, but a nearly deterministic server rarely has two by chance."""
        return self.replies.has_stable_outliers(min(2, self.count / 10)) and not self.replies.is_significant

    @property
    def shows_change(self) -> bool:
        is_significant = self.replies.is_significant or self._conclusion_counts.is_significant
        return is_significant or self.has_few_outliers or self._conclusion_counts.has_stable_outliers(3)

    @property
    def confirms_model(self) -> bool:
        """Whether the repeats are positive evidence for the same model, and not merely none against it."""
        return (
            self.replies.reproduced_count >= _MIN_REPRODUCED_FRACTION * self.count > 0
            and not self.shows_change
        )

    def describe_counts(self) -> str:
        return f"The server reproduced {self.replies.reproduced_count} of {self.count} stored replies"

    def describe_reuse(self) -> str:
        if self.replies.reproduced_count == self.count and self.replies.unstable_count == 0:
            return (
                f"{self.describe_counts()} before they were reused. With 95% confidence, that rules out a "
                f"change of model that alters over {1 - 0.05 ** (1 / self.count):.0%} of replies, but not a "
                "smaller change."
            )
        return (
            f"{self.describe_counts()} before they were reused. A nondeterministic server can differ that "
            "much from itself, so a change of weights is not ruled out. Use --model-version to mark one."
        )


def _count_outliers(
    samples: Sequence[Sequence[Reply]], measure: Callable[[Reply, Reply], float]
) -> OutlierCounts:
    counts = OutlierCounts()
    for stored_reply, *repeats in samples:
        distances = [measure(stored_reply, repeat) for repeat in repeats]
        counts.reproduced_count += 0 in distances
        if len(repeats) < 2:
            continue
        repeat_distance = measure(*repeats)
        counts.unstable_count += repeat_distance > 0
        # The outlier is the reply outside the closest pair.
        min_distance, second_min_distance, _ = sorted([repeat_distance, *distances])
        if min_distance < second_min_distance:
            counts.stored_outliers += min_distance == repeat_distance
            counts.repeat_outliers += min_distance != repeat_distance
    return counts


def _measure_conclusion_distance(first: Reply, second: Reply) -> float:
    """The conclusion is an answer's last number, or else its last word."""
    conclusions = [
        (re.findall(r"\d+", reply.answer) or re.findall(r"\w+", reply.answer))[-1:]
        for reply in (first, second)
    ]
    return conclusions[0] != conclusions[1]


def measure_distance(first: Reply, second: Reply) -> float:
    """Return a symmetric distance, which is 0 for replies that are equal up to rounding."""
    if first.likelihoods:
        pairs = zip(first.likelihoods, second.likelihoods, strict=True)
        distance = max(abs(left.logprob - right.logprob) / left.token_count for left, right in pairs)
        return distance if distance > _TOKEN_LOGPROB_TOLERANCE else 0
    if first.mass and second.mass:
        distance = max(
            abs((first.labels[label] or 0) / first.mass - (second.labels[label] or 0) / second.mass)
            for label in first.labels
        )
        return distance if distance > _PROBABILITY_TOLERANCE else 0
    first_words, second_words = sorted(f"{reply.thought} {reply.answer}".split() for reply in (first, second))
    if first_words == second_words:
        return 0
    matcher = SequenceMatcher(
        None, first_words[:_MAX_COMPARED_WORDS], second_words[:_MAX_COMPARED_WORDS], autojunk=False
    )
    return 2 - matcher.ratio()
