"""Estimates: exact point values with intervals, which can be subtracted and compared."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from prereg.statistics.column_store import Column, Indices, is_nan
from prereg.statistics.derivation import Derivation
from prereg.statistics.differences import SampleDifference, restrict_to_shared_tasks
from prereg.statistics.exact import Number, RecordError, subtract_exactly, to_exact
from prereg.statistics.intervals import Endpoints
from prereg.statistics.samples import NO_INTERVAL, Average, Sample, ShiftedSample, UnpairedInterval
from prereg.verdicts.recorder import RELATIONS, Comparison, get_recorder

type Interval = tuple[float, float]
MAX_UNBOUNDED_MISSING = 0.05
"""The largest proportion of missing samples at which an unbounded measure can decide a verdict."""
RESULT_COLUMNS = {"success", "score", "outcome", "cut_off", "missing"}


class SourceCells(NamedTuple):
    """The cells from which an estimate was computed."""

    column: Column
    row_indices: Indices

    def shares_cells(self, other: SourceCells) -> bool:
        return self.column is other.column and bool(np.isin(self.row_indices, other.row_indices).any())


class MissingBounds(NamedTuple):
    """An estimate recomputed with its missing samples at their least and most favourable values."""

    sample_count: int
    min_estimate: Estimate
    max_estimate: Estimate

    @classmethod
    def create_unbounded(cls, sample_count: int) -> MissingBounds:
        return cls(sample_count, Estimate("", None), Estimate("", None))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A named value with its confidence interval. Comparing it with a number gives a `Comparison`."""

    name: str
    point: Number | None
    observed_counts: tuple[int, int] | None = None
    basis: Sample | UnpairedInterval | None = None
    source: SourceCells | None = None
    confidence: float = field(default_factory=lambda: get_recorder().get_confidence())
    derivation: Derivation = field(default_factory=Derivation)
    missing: MissingBounds | None = None
    is_strict: bool = field(default_factory=lambda: get_recorder().decision_rule == "interval")
    """Whether its interval decides a verdict. Otherwise it is the interval that earlier releases report."""

    @classmethod
    def from_sample(cls, name: str, sample: Sample, **fields: Any) -> Estimate:
        return cls(name, sample.value, sample.counts, sample, **fields)

    @property
    def value(self) -> Number | None:
        """The point estimate from the samples that are not missing, or None if there are none."""
        get_recorder().value_read_count += 1
        return self._read_raw(self.point)

    @property
    def counts(self) -> tuple[int, int] | None:
        """The successes and the total of a rate or a share, without the missing samples."""
        return self._read_raw(self.observed_counts)

    @property
    def interval(self) -> Interval | None:
        """The confidence interval from the samples that are not missing."""
        return self._read_raw(self.observed_interval)

    def _read_raw[Value](self, value: Value) -> Value:
        """Record that `value` left this API, where no bound on missing samples applies to it."""
        get_recorder().has_raw_missing_read |= self.missing is not None
        return value

    @property
    def sampled(self) -> bool:
        """Whether it comes from a sample, as opposed to being a count or a constant."""
        return self.basis is not None

    @property
    def method(self) -> str | None:
        return self.basis.method if self.basis and self.observed_interval else None

    @property
    def task_count(self) -> int:
        if isinstance(self.basis, Sample):
            return len(self.basis.tasks)
        return self.basis.task_count if self.basis else 0

    @property
    def cluster_count(self) -> int | None:
        return self.basis.unit_count if isinstance(self.basis, Sample) and self.basis.is_clustered else None

    @property
    def missing_count(self) -> int:
        return self.missing.sample_count if self.missing else 0

    @cached_property
    def observed_interval(self) -> Interval | None:
        low, high = map(float, self._compute_endpoints(self.confidence))
        return (low, high) if math.isfinite(low) and math.isfinite(high) else None

    def _compute_endpoints(self, confidence: float) -> Endpoints:
        if self.basis is None or self.point is None or math.isinf(self.point):
            return NO_INTERVAL
        with np.errstate(invalid="ignore"):  # an infinite cell gives NaN, and so no interval
            if self.is_strict and isinstance(self.basis, Sample):
                return self.basis.compute_strict_interval(confidence)
            return self.basis.compute_interval(confidence)

    def compute_range(self, confidence: float | None) -> tuple[Number, Number] | None:
        """Return the interval at `confidence`, or the point for None, over all values of missing samples."""
        estimates = (self.missing.min_estimate, self, self.missing.max_estimate) if self.missing else (self,)
        ranges = [bounds for part in estimates if (bounds := part._compute_observed_range(confidence))]
        if len(ranges) < len(estimates):
            return None
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _compute_observed_range(self, confidence: float | None) -> tuple[Number, Number] | None:
        if self.point is None:
            return None
        if confidence is None or not self.sampled:
            return to_exact(self.point), to_exact(self.point)
        return (
            self if confidence == self.confidence else replace(self, confidence=confidence)
        ).observed_interval

    def named(self, name: str) -> Estimate:
        """Rename the estimate.

        Args:
            name: The name shown in the report.

        Returns:
            A copy with that name.
        """
        return replace(self, name=name)

    @property
    def lower_bound(self) -> Estimate:
        return self._create_bound(is_upper=False)

    @property
    def upper_bound(self) -> Estimate:
        return self._create_bound(is_upper=True)

    def _create_bound(self, *, is_upper: bool) -> Estimate:
        name = f"{'upper' if is_upper else 'lower'} bound of {self.name}"
        return Estimate(
            name,
            self.observed_interval[is_upper] if self.observed_interval else None,
            basis=UnpairedInterval(self.method or "", self._compute_endpoints, self.task_count),
            confidence=self.confidence,
            derivation=Derivation("upper_bound" if is_upper else "lower_bound", (self,), default_name=name),
            missing=self.missing
            and MissingBounds(
                self.missing_count, *(extreme._create_bound(is_upper=is_upper) for extreme in self._extremes)
            ),
        )

    @property
    def _extremes(self) -> tuple[Estimate, Estimate]:
        return (self.missing.min_estimate, self.missing.max_estimate) if self.missing else (self, self)

    def __sub__(self, other: Estimate | Number) -> Estimate:
        if not isinstance(other, Estimate):
            other = Estimate(str(other), to_exact(other), derivation=Derivation("constant"))
        # Pairing a subset with its superset on their shared tasks would compare the subset with itself.
        is_nested = bool(self.source and other.source and self.source.shares_cells(other.source))
        difference = self._subtract_estimate(other, is_nested)
        expects_same_tasks = self.is_strict and self._differs_only_in_arm(other)
        if not (
            self.missing
            or other.missing
            or (expects_same_tasks and self.task_count + other.task_count != 2 * difference.task_count)
        ):
            return difference
        min_estimate = self._extremes[0]._subtract_estimate(other._extremes[1], is_nested)
        max_estimate = self._extremes[1]._subtract_estimate(other._extremes[0], is_nested)
        bounds = MissingBounds(self.missing_count + other.missing_count, min_estimate, max_estimate)
        if expects_same_tasks:
            bounds = _bound_unshared_tasks(bounds, self._extremes[0], other._extremes[1])
        return replace(difference, missing=bounds if bounds.sample_count else None)

    def _differs_only_in_arm(self, other: Estimate) -> bool:
        """Whether both select the same tasks by design, in different conditions or models."""
        if self.derivation.selection is None or other.derivation.selection is None:
            return False
        left, right = (
            {
                name: repr(value)
                for filters in selection
                for name, value in filters.items()
                if name not in ("condition", "model")
            }
            for selection in (self.derivation.selection, other.derivation.selection)
        )
        return left == right and RESULT_COLUMNS.isdisjoint(left)

    def mix_with_constant(self, constant: float, weight: float) -> Estimate:
        """Return the estimate if the proportion `weight` of all tasks had the value `constant`."""
        if not isinstance(sample := self.basis, Sample):
            return self
        return Estimate.from_sample(
            self.name, ShiftedSample(sample.tasks, sample, constant, weight, clusters=sample.clusters)
        )

    def _subtract_estimate(self, other: Estimate, is_nested: bool) -> Estimate:
        name, point = f"{self.name} - {other.name}", subtract_exactly(self.point, other.point)
        derivation = Derivation("difference", (self, other), default_name=name)
        if point is None:
            return Estimate(name, None, derivation=derivation)
        if not (isinstance(self.basis, Sample) and isinstance(other.basis, Sample)):
            return Estimate(name, point, basis=self._subtract_intervals(other), derivation=derivation)
        left, right = self.basis, other.basis
        if not is_nested:
            left, right = restrict_to_shared_tasks(left, right)
        if left is not self.basis:
            name += f" on {len(left.tasks)} shared tasks"
            operands = tuple(
                replace(estimate, point=sample.value, observed_counts=sample.counts, basis=sample)
                for estimate, sample in ((self, left), (other, right))
            )
            derivation = Derivation(
                "difference", operands, default_name=name, shared_task_count=len(left.tasks)
            )
        return Estimate.from_sample(name, SampleDifference.from_samples(left, right), derivation=derivation)

    def _subtract_intervals(self, other: Estimate) -> UnpairedInterval | None:
        """The interval of a difference that cannot be paired. It is valid for any correlation."""
        if not (self.sampled or other.sampled):
            return None

        def compute_interval(confidence: float) -> Endpoints:
            left, right = (
                operand._compute_endpoints(confidence) if operand.sampled else (operand.point, operand.point)
                for operand in (self, other)
            )
            return left[0] - right[1], left[1] - right[0]  # type: ignore[operator]

        task_count = max(self.task_count, other.task_count)
        return UnpairedInterval(self.method or other.method or "", compute_interval, task_count)

    def _build_comparison(self, relation: str, other: Estimate | Number) -> Comparison:
        if isinstance(other, Estimate):
            return (self - other)._build_comparison(relation, 0)
        try:
            threshold = to_exact(other)
        except RecordError:
            raise RecordError(f"Invalid threshold {other!r} for {self.name}; expected a number") from None
        is_bound = self.derivation.operation in ("lower_bound", "upper_bound")
        if is_bound and relation not in ("==", "!=") and get_recorder().decision_rule == "interval":
            operand: Estimate = self.derivation.operands[0]
            return operand._build_comparison(relation, threshold)
        holds = None if self.point is None else RELATIONS[relation](to_exact(self.point), threshold)
        comparison, force_truth = Comparison(self, relation, threshold, holds), get_recorder().force_truth
        return replace(comparison, holds=force_truth(comparison)) if force_truth else comparison

    def __ge__(self, other: Estimate | Number) -> Comparison:
        return self._build_comparison(">=", other)

    def __gt__(self, other: Estimate | Number) -> Comparison:
        return self._build_comparison(">", other)

    def __le__(self, other: Estimate | Number) -> Comparison:
        return self._build_comparison("<=", other)

    def __lt__(self, other: Estimate | Number) -> Comparison:
        return self._build_comparison("<", other)

    def __eq__(self, other: Estimate | Number) -> Comparison:  # type: ignore[override]
        return self._build_comparison("==", other)

    def __ne__(self, other: Estimate | Number) -> Comparison:  # type: ignore[override]
        return self._build_comparison("!=", other)

    def __bool__(self) -> bool:
        raise TypeError(f"Estimate {self.name!r} has no truth value; expected a comparison with a threshold")

    def _reject_arithmetic(self, *operands: object) -> NoReturn:
        raise TypeError(
            f"Estimate {self.name!r} is not a number; expected it to be subtracted from or compared, as in"
            " `a - b > 0.1` or, in place of abs(), `-0.1 < a - b < 0.1`. Its `.value` has no interval"
        )

    __abs__ = __neg__ = __float__ = __int__ = __round__ = __pow__ = __rsub__ = _reject_arithmetic
    __add__ = __radd__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _reject_arithmetic

    def __repr__(self) -> str:
        return f"<{self.name} = {self.point}>"


def _bound_unshared_tasks(bounds: MissingBounds, left: Estimate, right: Estimate) -> MissingBounds:
    """Treat the tasks that pairing dropped as missing, since a tool may have omitted its failures."""
    shared_count = bounds.min_estimate.task_count
    unshared_count = left.task_count + right.task_count - 2 * shared_count
    if not shared_count or unshared_count <= 0:
        return bounds
    missing_count = bounds.sample_count + unshared_count
    weight = unshared_count / (unshared_count + shared_count)
    if all(isinstance(side.basis, Average) and side.basis.is_proportion for side in (left, right)):
        return MissingBounds(
            missing_count,
            bounds.min_estimate.mix_with_constant(-1, weight),
            bounds.max_estimate.mix_with_constant(1, weight),
        )
    if weight > MAX_UNBOUNDED_MISSING:
        return MissingBounds.create_unbounded(missing_count)
    return bounds._replace(sample_count=missing_count)


def plain(name: str, value: Number | None) -> Estimate:
    """Wrap a number that has no interval, such as a count or a p-value. It is compared exactly.

    Args:
        name: The name shown in the report.
        value: The number, or None if it cannot be estimated.

    Returns:
        An estimate without an interval.
    """
    if is_nan(value):
        raise RecordError(f"Invalid value NaN for {name!r}; expected a number, or None if it is unknown")
    recorder = get_recorder()
    missing = (
        MissingBounds.create_unbounded(recorder.missing_count) if recorder.has_raw_missing_read else None
    )
    return Estimate(name, value, missing=missing)
