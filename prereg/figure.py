"""An estimate as a report stores it."""

import math
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, BaseModel, PlainSerializer

if TYPE_CHECKING:
    from prereg.statistics.estimates import Estimate


def _serialize_float(value: float) -> float | str:
    """JSON has no infinities and no NaN, so they are written as text."""
    return value if math.isfinite(value) else str(value)


Real = Annotated[float, PlainSerializer(_serialize_float, when_used="json")]
OptionalReal = Annotated[
    Real | None, AfterValidator(lambda value: None if value is None or math.isnan(value) else value)
]


def format_number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value + 0.0:.3g}"


class Figure(BaseModel):
    value: OptionalReal
    counts: tuple[int, int] | None = None
    interval: tuple[Real, Real] | None = None
    method: str | None = None
    clusters: int | None = None
    """The number of clusters, if they and not tasks are the interval's sampling units."""
    missing: int = 0
    """The number of missing samples. The value and the interval are computed without them."""

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Figure:
        return cls(
            value=None if estimate.point is None else float(estimate.point),
            counts=estimate.observed_counts,
            interval=estimate.observed_interval,
            method=estimate.method,
            clusters=estimate.cluster_count,
            missing=estimate.missing_count,
        )

    def __str__(self) -> str:
        counts = " ({}/{})".format(*self.counts) if self.counts else ""
        interval = " [{}, {}]".format(*map(format_number, self.interval)) if self.interval else ""
        return format_number(self.value) + counts + interval

    def __format__(self, spec: str) -> str:
        """`counts` gives "8 of 50", `interval` the value with its interval, and `.0%` a percentage."""
        if not spec or self.value is None:
            return str(self)
        if spec == "counts":
            return "{:,} of {:,}".format(*self.counts) if self.counts else format_number(self.value)
        if spec == "interval":
            return str(Figure(value=self.value, interval=self.interval))
        return format(self.value, spec)
