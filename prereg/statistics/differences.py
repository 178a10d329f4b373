"""The difference of two samples, paired on the tasks that they share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prereg.statistics import intervals
from prereg.statistics.clusters import merge_cluster_labels
from prereg.statistics.column_store import Indices, Mask, factorize_values
from prereg.statistics.exact import Number, subtract_exactly
from prereg.statistics.intervals import Endpoints, Floats
from prereg.statistics.samples import NO_INTERVAL, Average, Sample, compute_bootstrap_interval, has_variance


def _align_tasks(left: NDArray[Any], right: NDArray[Any]) -> Indices:
    """Return the index of each `right` task in the union of both, which begins with the `left` tasks."""
    if left is right or np.array_equal(left, right):
        return np.arange(len(left))
    if set(left.tolist()).isdisjoint(right.tolist()):  # several times faster, which matters to `power`
        return len(left) + np.arange(len(right))
    return factorize_values([*left.tolist(), *right.tolist()])[len(left) :]


def restrict_to_shared_tasks(left: Sample, right: Sample) -> tuple[Sample, Sample]:
    """Return both on their shared tasks, or unchanged if those are under half of the smaller sample."""
    right_indices = _align_tasks(left.tasks, right.tasks)
    right_mask = right_indices < len(left.tasks)
    shared_count = int(right_mask.sum())
    smaller_count, larger_count = sorted([len(left.tasks), len(right.tasks)])
    if shared_count == larger_count or 2 * shared_count < smaller_count:
        return left, right
    left_mask = np.isin(np.arange(len(left.tasks)), right_indices)
    return left.select_tasks(left_mask), right.select_tasks(right_mask)


@dataclass(frozen=True, eq=False)
class SampleDifference(Sample):
    """`left - right`. Its tasks are the union of theirs."""

    left: Sample
    right: Sample
    right_indices: Indices

    @classmethod
    def from_samples(cls, left: Sample, right: Sample) -> SampleDifference:
        right_indices = _align_tasks(left.tasks, right.tasks)
        extra_tasks = right.tasks[right_indices >= len(left.tasks)]
        tasks = np.concatenate([left.tasks, extra_tasks]) if len(extra_tasks) else left.tasks
        clusters = None
        if left.clusters is not None or right.clusters is not None:
            labels = [
                np.full(len(s.tasks), None) if s.clusters is None else s.clusters for s in (left, right)
            ]
            task_indices = np.concatenate([np.arange(len(left.tasks)), right_indices])
            clusters = merge_cluster_labels(task_indices, np.concatenate(labels), len(tasks))
        return cls(tasks, left, right, right_indices, clusters=clusters)

    @cached_property
    def _operand_influences(self) -> Floats:
        influences = np.zeros((2, len(self.tasks)))
        influences[0, : len(self.left.tasks)] = self.left.influence
        influences[1, self.right_indices] = self.right.influence
        return influences

    @cached_property
    def value(self) -> Number | None:
        return subtract_exactly(self.left.value, self.right.value)

    @property
    def influence(self) -> Floats:
        return np.asarray(self._operand_influences[0] - self._operand_influences[1])

    @cached_property
    def _unit_differences(self) -> Floats:
        """Each unit's own difference, where both operands are averages over the same tasks."""
        return self.compute_pseudo_values(self.point, self.influence)

    @cached_property
    def method(self) -> str:
        left, right = self.left, self.right
        is_paired = len(self.tasks) == len(left.tasks) == len(right.tasks)
        if is_paired and isinstance(left, Average) and isinstance(right, Average):
            is_bootstrapped = left.bootstrap and right.bootstrap and not self.is_clustered
            if is_bootstrapped and has_variance(self._unit_differences):
                return "bootstrap"
            return "bonett-price" if left.is_proportion and right.is_proportion else "paired student"
        is_independent = self.unit_count == left.unit_count + right.unit_count
        return "newcombe" if is_independent and left.method == right.method == "wilson" else "zou-donner"

    def _combine_operand_intervals(self, confidence: float) -> Endpoints:
        correlation = intervals.estimate_correlation(*map(self.sum_by_unit, self._operand_influences))
        left, right = ((side.point, side.compute_interval(confidence)) for side in (self.left, self.right))
        return intervals.combine_intervals(*left, *right, correlation)

    def compute_interval(self, confidence: float) -> Endpoints:
        if self.method in ("newcombe", "zou-donner"):
            return self._combine_operand_intervals(confidence)
        if self.unit_count < 2:
            return NO_INTERVAL
        differences, adjusted_confidence = self._unit_differences, self.adjust_confidence(confidence)
        if self.method == "bootstrap":
            return compute_bootstrap_interval(self.tasks, differences, confidence)
        if self.method == "bonett-price":
            low, high = intervals.compute_paired_interval(differences, adjusted_confidence)
            if not (self.is_clustered and has_variance(self.sum_by_unit(np.ones(len(self.tasks))))):
                return low, high
            # Unlike the operands' intervals, this one can miss the variance of a few large clusters.
            combined_low, combined_high = self._combine_operand_intervals(confidence)
            return min(low, combined_low), max(high, combined_high)
        max_deviation = np.abs(self._operand_influences).max() * len(self.tasks)
        if np.ptp(differences) > 1e-9 * max_deviation:
            return intervals.compute_student_interval(differences, adjusted_confidence)
        scale = max(max_deviation, abs(self.point)) or abs(self.left.point)
        return intervals.compute_zero_variance_interval(self.point, scale, self.unit_count, confidence)

    def select_tasks(self, mask: Mask) -> SampleDifference:
        left_mask, right_mask = mask[: len(self.left.tasks)], mask[self.right_indices]
        return self.from_samples(self.left.select_tasks(left_mask), self.right.select_tasks(right_mask))
