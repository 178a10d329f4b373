"""What evidence reads from an unscored reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from depthwall.seeds import stream
from model_arms.questions import Reply
from prereg.statistics.records import Row


def reply_columns(reply: Reply) -> Row:
    """Link a record to its reply.

    Args:
        reply: A result of `model.ask`.

    Returns:
        The columns `thinking_tokens`, `forced`, `cut_off` and `reply`.
    """
    return {
        "thinking_tokens": reply.thinking_tokens,
        "forced": reply.forced,
        "cut_off": reply.cut_off,
        "reply": reply.id,
    }


@dataclass(frozen=True)
class Readout:
    """The probabilities that a model gave to some labels as its next word."""

    reply: Reply
    _labels: Sequence[str]
    _tie_break_seed: tuple[object, ...]
    _extra_columns: Row

    @cached_property
    def ranking(self) -> list[str]:
        """The labels, most probable first. A seeded draw breaks ties, so that none favours A."""
        shuffled_labels = stream(*self._tie_break_seed).sample(self._labels, len(self._labels))
        return sorted(shuffled_labels, key=lambda label: -(self.reply.labels.get(label) or 0.0))

    def probability(self, label: str) -> float:
        """Get one label's probability.

        Args:
            label: One of the labels that were read.

        Returns:
            Its probability, normalised over the labels.
        """
        mass = self.reply.mass
        return (self.reply.labels[label] or 0.0) / mass if mass else 1 / len(self._labels)

    @property
    def columns(self) -> Row:
        """The columns to add to this readout's record."""
        return {"mass": self.reply.mass, **reply_columns(self.reply), **self._extra_columns}
