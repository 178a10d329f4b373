"""The trace of a sequential design: its looks, and where and why it stopped."""

from typing import Literal

from pydantic import BaseModel

from prereg.figure import OptionalReal, Real
from prereg.verdicts.alpha_spending import Look
from prereg.verdicts.status import Verdict

type StopReason = Literal["decided", "futile", "exhausted"]


class LookCheck(BaseModel):
    """One comparison at one look."""

    figure: str
    relation: str
    threshold: Real
    value: OptionalReal
    interval: tuple[Real, Real] | None
    """The range that was compared with the threshold."""


class LookResult(BaseModel):
    items: int
    """The cumulative number of items of this evidence."""
    verdicts: dict[str, Verdict]
    """By prediction. One that stopped at an earlier look is absent."""
    checks: dict[str, list[LookCheck]]
    """By prediction. A prediction whose gate is not yet confirmed has none."""
    replies_hash: str | None = None
    """`EvidenceResult.replies_hash` of the replies so far."""


class SequentialTrace(BaseModel):
    look_sizes: tuple[int, ...]
    """The cumulative number of sampling units (items or clusters) at every planned look."""
    planned_items: int
    planned_calls: int
    """The number of model calls that all the items would have needed."""
    looks: list[LookResult]
    """The looks that were made. The records are those of the last."""
    stop_reason: StopReason

    @property
    def last_look(self) -> Look:
        return Look(self.look_sizes, len(self.looks) - 1)

    @property
    def items(self) -> int:
        return self.looks[-1].items

    def restrict_to(self, prediction_id: str) -> SequentialTrace:
        """Drop the looks that were made after a prediction stopped, for others that were locked later."""
        looks = [look for look in self.looks if prediction_id in look.verdicts]
        if len(looks) in (0, len(self.looks)):
            return self
        is_futile = looks[-1].verdicts[prediction_id] is Verdict.INCONCLUSIVE
        return self.model_copy(update={"looks": looks, "stop_reason": "futile" if is_futile else "decided"})
