"""The per-task data behind an estimate, from which its interval and its pairing are computed."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from depthwall.seeds import derive_seed
from prereg.statistics import intervals
from prereg.statistics.clusters import ClusterLabels, compute_cluster_indices
from prereg.statistics.column_store import Indices, Mask
from prereg.statistics.exact import Number, to_exact
from prereg.statistics.intervals import Endpoints, Floats

RESAMPLE_COUNT = 10_000
MAX_EXACT_TERMS = 1000
"""A mean of more distinct values than this is summed in floating point."""
NO_INTERVAL = (math.nan, math.nan)


@dataclass(frozen=True, eq=False)
class TaskSet:
    """Task ids with their clusters. A sampling unit is a cluster, or a task that is in none."""

    tasks: NDArray[Any]
    clusters: ClusterLabels | None = field(default=None, kw_only=True)

    @cached_property
    def unit_indices(self) -> Indices:
        return np.arange(len(self.tasks)) if self.clusters is None else compute_cluster_indices(self.clusters)

    @cached_property
    def unit_count(self) -> int:
        return int(self.unit_indices.max(initial=-1)) + 1

    @property
    def is_clustered(self) -> bool:
        return self.clusters is not None and self.unit_count < len(self.tasks)

    def sum_by_unit(self, task_values: Floats) -> Floats:
        return np.bincount(self.unit_indices, task_values) if self.is_clustered else task_values

    def compute_pseudo_values(self, point: float, influence: Floats) -> Floats:
        """Return one value per unit, whose mean is `point` and whose variance is that of the jackknife."""
        if not self.is_clustered:
            return point + influence * len(self.tasks)
        # A large cluster pulls the estimate towards itself, so its residual understates its influence.
        leverage = np.bincount(self.unit_indices) / len(self.tasks)
        deviations = self.sum_by_unit(influence) / (1 - leverage) * (self.unit_count - 1)
        return np.asarray(point + deviations - deviations.mean())

    def adjust_confidence(self, confidence: float) -> float:
        """Raise the level to account for the degrees of freedom that unequal cluster sizes remove."""
        if not self.is_clustered:
            return confidence
        effective_count = len(self.tasks) ** 2 / (np.bincount(self.unit_indices) ** 2).sum()
        t = intervals.compute_t_quantile(max(effective_count, 2), confidence)
        return min(float(2 * scipy.special.stdtr(self.unit_count - 1, t) - 1), 1 - 1e-12)

    def _replace_tasks(self, mask: Mask, **changes: Any) -> Self:
        clusters = None if self.clusters is None else self.clusters[mask]
        return replace(self, tasks=self.tasks[mask], clusters=clusters, **changes)


class Sample(TaskSet, ABC):
    """A statistic of per-task data."""

    @property
    @abstractmethod
    def value(self) -> Number | None: ...

    @property
    @abstractmethod
    def method(self) -> str: ...

    @property
    @abstractmethod
    def influence(self) -> Floats:
        """Each task's first-order contribution to the value."""

    @abstractmethod
    def compute_interval(self, confidence: float) -> Endpoints:
        """Return non-finite endpoints if there are too few units."""

    def compute_strict_interval(self, confidence: float) -> Endpoints:
        """Return the interval, widened where one side could exceed the whole error rate."""
        return self.compute_interval(confidence)

    @abstractmethod
    def select_tasks(self, mask: Mask) -> Sample:
        """Return the same statistic on a subset of the tasks."""

    @property
    def counts(self) -> tuple[int, int] | None:
        return None

    @property
    def point(self) -> float:
        return math.nan if self.value is None else float(self.value)


class Average(Sample):
    """A weighted mean of one value per task."""

    bootstrap = False

    @property
    @abstractmethod
    def values(self) -> Floats: ...

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.tasks))

    @property
    def is_proportion(self) -> bool:
        return True

    @property
    def influence(self) -> Floats:
        return np.asarray(self.weights * (self.values - self.point) / self.weights.sum())

    @cached_property
    def unit_means(self) -> tuple[Floats, Floats]:
        """Each unit's mean and weight."""
        if not self.is_clustered:
            return self.values, self.weights
        weights = self.sum_by_unit(self.weights)
        return self.sum_by_unit(self.values * self.weights) / weights, weights

    @cached_property
    def method(self) -> str:
        if self.bootstrap and not self.is_clustered and has_variance(self.values):
            return "bootstrap"
        if not self.is_proportion:
            return "student"
        values, weights = self.unit_means
        is_bernoulli = ((values == 0) | (values == 1)).all() and not has_variance(weights)
        return "wilson" if is_bernoulli else "korn-graubard"

    def compute_interval(self, confidence: float) -> Endpoints:
        values, weights = self.unit_means
        if self.method == "wilson":
            return intervals.compute_wilson_interval(values.sum(), len(values), confidence)
        if len(values) < 2 or not math.isfinite(self.point):
            return NO_INTERVAL
        if self.method == "bootstrap":
            return compute_bootstrap_interval(self.tasks, values, confidence)
        if self.is_proportion:
            return intervals.compute_proportion_interval(values, weights, confidence)
        if not has_variance(values):
            return intervals.compute_zero_variance_interval(
                self.point, abs(self.point), len(values), confidence
            )
        if self.is_clustered:
            values = self.compute_pseudo_values(self.point, self.influence)
        return intervals.compute_student_interval(values, self.adjust_confidence(confidence))

    def compute_strict_interval(self, confidence: float) -> Endpoints:
        # With about 4 to 12 hits or misses, one side of Wilson's 95% interval errs up to 7% of the time.
        low, high = self.compute_interval(confidence)
        if self.method not in ("wilson", "korn-graubard") or math.isnan(low):
            return low, high
        values, weights = self.unit_means
        is_bernoulli = self.method == "wilson"
        size = len(values) if is_bernoulli else intervals.compute_effective_size(values, weights, confidence)
        exact_low, exact_high = intervals.compute_exact_bounds(self.point * size, size, confidence)
        return min(low, exact_low), max(high, exact_high)


def has_variance(values: Floats) -> bool:
    """Whether the values differ by more than rounding error."""
    return bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def compute_bootstrap_interval(tasks: NDArray[Any], values: Floats, confidence: float) -> Endpoints:
    """The percentile interval of a mean. The seed depends on the task ids but not on their order."""
    order = np.argsort(tasks)
    low, high = scipy.stats.bootstrap(
        (values[order],),
        np.mean,
        n_resamples=RESAMPLE_COUNT,
        batch=max(1, 10**6 // len(tasks)),
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(derive_seed(tasks[order].tolist())),
    ).confidence_interval
    return low, high


@dataclass(frozen=True, eq=False)
class Ratio(Average):
    """Total hits divided by total trials."""

    hits: Indices
    totals: Indices

    @cached_property
    def counts(self) -> tuple[int, int]:
        return int(self.hits.sum()), int(self.totals.sum())

    @cached_property
    def value(self) -> Number | None:
        return Fraction(*self.counts) if len(self.tasks) else None

    @cached_property
    def values(self) -> Floats:
        return self.hits / self.totals

    @cached_property
    def weights(self) -> Floats:
        return self.totals.astype(float)

    def select_tasks(self, mask: Mask) -> Ratio:
        return self._replace_tasks(mask, hits=self.hits[mask], totals=self.totals[mask])


@dataclass(frozen=True, eq=False)
class GroupedNumbers(Sample):
    """One or more numbers per task. `task_indices` holds each number's index in `tasks`."""

    task_indices: Indices
    cells: NDArray[Any]

    @cached_property
    def floats(self) -> Floats:
        return self.cells.astype(float)

    def select_tasks(self, mask: Mask) -> Self:
        is_kept, new_indices = mask[self.task_indices], np.cumsum(mask) - 1
        task_indices = new_indices[self.task_indices[is_kept]]
        return self._replace_tasks(mask, task_indices=task_indices, cells=self.cells[is_kept])


@dataclass(frozen=True, eq=False)
class Mean(GroupedNumbers, Average):
    """The mean over tasks of each task's mean."""

    bootstrap: bool = False

    @cached_property
    def value(self) -> Number | None:
        infinities = set(self.floats[np.isinf(self.floats)].tolist())
        if not len(self.tasks) or len(infinities) == 2:
            return None
        if infinities:
            return float(infinities.pop())
        sample_counts = np.bincount(self.task_indices)[self.task_indices]
        terms = Counter(zip(self.cells.tolist(), sample_counts.tolist(), strict=True))
        if len(terms) > MAX_EXACT_TERMS:
            return math.fsum(self.values) / len(self.tasks)
        total = sum(to_exact(cell) * Fraction(count, size) for (cell, size), count in terms.items())
        return total / len(self.tasks)

    @cached_property
    def values(self) -> Floats:
        return np.bincount(self.task_indices, self.floats) / np.bincount(self.task_indices)

    @cached_property
    def is_proportion(self) -> bool:
        return bool(self.floats.min() >= 0 and self.floats.max() <= 1)


@dataclass(frozen=True, eq=False)
class Median(GroupedNumbers):
    """The median of all the numbers, regardless of their tasks."""

    method = "order statistics"

    @cached_property
    def value(self) -> Number | None:
        if not len(self.tasks):
            return None
        order = np.argsort(self.floats)
        low, high = self.cells[order[[(len(order) - 1) // 2, len(order) // 2]]]
        midpoint = (to_exact(low) + to_exact(high)) / 2
        return None if math.isnan(midpoint) else midpoint

    @property
    def influence(self) -> Floats:
        signs = np.sign(self.floats - self.point)
        scores = np.bincount(self.task_indices, signs - signs.mean())
        # The scale is the standard error that the median's interval implies.
        low, high = self.compute_interval(0.95)
        error = (high - low) / (2 * intervals.compute_normal_quantile(0.95))
        return np.asarray(scores * error / (np.linalg.norm(self.sum_by_unit(scores)) or 1))

    def compute_interval(self, confidence: float) -> Endpoints:
        """Woodruff's interval: the quantiles at the bounds of the proportion of numbers below the median."""
        sorted_values, units = np.sort(self.floats), self.unit_indices[self.task_indices]
        value_count, unit_sizes = len(sorted_values), np.bincount(units).astype(float)
        # Ties are broken by unit, so that they count as correlation within a unit.
        is_below = np.zeros(value_count)
        is_below[np.lexsort((units, self.floats))[: value_count // 2]] = 1
        size = intervals.compute_effective_size(
            np.bincount(units, is_below) / unit_sizes, unit_sizes, confidence
        )
        trial_count = min(round(float(size)), value_count)
        tail_count = scipy.stats.binom.ppf((1 - confidence) / 2, trial_count, 0.5)
        if self.unit_count < 2 or tail_count < 1:
            return NO_INTERVAL
        index = max(0, math.floor(tail_count * value_count / trial_count) - 1)
        low, high = sorted_values[index], sorted_values[-1 - index]
        if low < high or math.isinf(low):
            return low, high
        if sorted_values[0] == sorted_values[-1]:
            return intervals.compute_zero_variance_interval(low, abs(low), self.unit_count, confidence)
        # A tied value represents the range up to the midpoints between it and its neighbours.
        previous_value = sorted_values[sorted_values < low].max(initial=sorted_values[0])
        next_value = sorted_values[sorted_values > high].min(initial=sorted_values[-1])
        return (low + previous_value) / 2, (high + next_value) / 2


@dataclass(frozen=True, eq=False)
class ShiftedSample(Sample):
    """`(1 - weight) * sample + weight * constant`."""

    sample: Sample
    constant: float
    weight: float

    def _mix_value(self, value: float) -> float:
        return (1 - self.weight) * value + self.weight * self.constant

    @property
    def value(self) -> Number | None:
        return None if self.sample.value is None else self._mix_value(self.sample.point)

    @property
    def method(self) -> str:
        return self.sample.method

    @property
    def influence(self) -> Floats:
        return (1 - self.weight) * self.sample.influence

    def compute_interval(self, confidence: float) -> Endpoints:
        low, high = map(self._mix_value, self.sample.compute_interval(confidence))
        return low, high

    def select_tasks(self, mask: Mask) -> ShiftedSample:
        return self._replace_tasks(mask, sample=self.sample.select_tasks(mask))


@dataclass(frozen=True, eq=False)
class UnpairedInterval:
    """An interval without per-task data, which therefore cannot be paired."""

    method: str
    compute_interval: Callable[[float], Endpoints]
    task_count: int
