"""Rank statistics and significance tests."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import scipy

from prereg.statistics import intervals
from prereg.statistics.column_store import to_object_array
from prereg.statistics.estimates import Estimate, plain
from prereg.statistics.exact import RecordError
from prereg.statistics.intervals import Endpoints, Floats
from prereg.statistics.missing import bound_if_negligible
from prereg.statistics.per_task import get_cluster_labels
from prereg.statistics.samples import NO_INTERVAL, Ratio, TaskSet, UnpairedInterval
from prereg.verdicts.recorder import Inconclusive, get_recorder


def _to_floats(name: str, values: Sequence[Any]) -> Floats:
    for index, value in enumerate(values):
        if isinstance(value, str | None) or math.isnan(value):
            raise RecordError(f"Invalid value {value!r} at index {index} in {name}; expected a number")
    return np.array(values, float)


def auroc(scores: Sequence[float], positive: Sequence[bool]) -> Fraction | None:
    """Compute the probability that a positive scores higher than a negative, with ties counting half.

    Args:
        scores: One score per example.
        positive: Whether each example is a positive.

    Returns:
        The exact area under the ROC curve, or None if there is only one class.
    """
    if not set(positive) <= {0, 1} or len(scores) != len(positive):
        raise RecordError(f"Invalid `positive` for auroc; expected {len(scores)} bools, one per score")
    values, is_positive = _to_floats("`scores`", scores), np.array(positive, bool)
    positives, negatives = values[is_positive], np.sort(values[~is_positive])
    if not (len(positives) and len(negatives)):
        return None
    doubled_wins = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return Fraction(int(doubled_wins.sum()), 2 * len(positives) * len(negatives))


def spearman(name: str, xs: Sequence[float], ys: Sequence[float]) -> Estimate:
    """Estimate a rank correlation, with Bonett and Wright's interval.

    Args:
        name: The name shown in the report.
        xs: One number per task.
        ys: The second number of each task, in the same order.

    Returns:
        The estimate, which has no value if either sequence is constant.
    """
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return Estimate(name, None)
    correlation = float(scipy.stats.spearmanr(_to_floats("`xs`", xs), _to_floats("`ys`", ys)).statistic)
    # The pairs have no ids, so the size is divided by the largest design effect of the rule's clusters.
    recorder = get_recorder()
    cluster_sizes = np.array([*Counter(recorder.clusters.values()).values()] or [1])
    size = len(xs) * cluster_sizes.sum() / (cluster_sizes**2).sum()

    def compute_interval(confidence: float) -> Endpoints:
        if size < 4:
            return NO_INTERVAL
        limit = 1 - 12 / (size**3 - size)  # a perfect ranking is treated as one transposition from perfect
        center = math.atanh(np.clip(correlation, -limit, limit))
        error = math.sqrt((1 + correlation**2 / 2) / (size - 3))
        half_width = intervals.compute_normal_quantile(confidence) * error
        return min(math.tanh(center - half_width), correlation), max(
            math.tanh(center + half_width), correlation
        )

    estimate = Estimate(name, correlation, basis=UnpairedInterval("bonett-wright", compute_interval, len(xs)))
    missing_count = len(recorder.incomplete_tasks)
    return replace(estimate, missing=bound_if_negligible(estimate, missing_count, len(xs) + missing_count))


def fisher_p(name: str, one: Estimate, other: Estimate) -> Estimate:
    """Run Fisher's exact test, two-sided.

    Args:
        name: The name shown in the report.
        one: A rate.
        other: A rate on different tasks.

    Returns:
        The p-value. It has no value if a rate has none or is clustered, since the test assumes independence.
    """
    if one.value is None or other.value is None or one.cluster_count or other.cluster_count:
        return Estimate(name, None)
    table = []
    for estimate in (one, other):
        if not isinstance(estimate.basis, Ratio) or estimate.basis.totals.max() > 1:
            raise RecordError(f"{estimate.name!r} in {name!r} is not a rate; expected counts of tasks")
        hits, total = estimate.basis.counts
        table.append([hits, total - hits])
    return plain(name, float(scipy.stats.fisher_exact(table).pvalue))


def _get_shared_values(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[list[str], Floats]:
    """Return the shared tasks, and the sign of `one - other` on each."""
    tasks = [task for task in one if task in other]
    left = _to_floats("`one`", [one[t] for t in tasks])
    right = _to_floats("`other`", [other[t] for t in tasks])
    return tasks, (left > right).astype(float) - (left < right)


def discordant(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[int, int]:
    """Count the shared tasks on which two results differ.

    Args:
        one: A number or bool for each task.
        other: The same for another condition.

    Returns:
        The number of tasks on which `one` is greater, and the number on which `other` is.
    """
    signs = _get_shared_values(one, other)[1]
    return int((signs > 0).sum()), int((signs < 0).sum())


def paired_p(one: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """Run the exact sign test on the shared tasks, with one vote per cluster. For bools it is McNemar's.

    Args:
        one: A number or bool for each task.
        other: The same for another condition.

    Returns:
        The two-sided p-value.
    """
    tasks, signs = _get_shared_values(one, other)
    if not tasks:
        raise Inconclusive("paired_p got no shared task; expected `one` and `other` to have tasks in common")
    votes = TaskSet(to_object_array(tasks), clusters=get_cluster_labels(tasks)).sum_by_unit(signs)
    vote_count = int(np.count_nonzero(votes))
    return float(scipy.stats.binomtest(int((votes > 0).sum()), vote_count).pvalue) if vote_count else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple testing by Holm's method.

    Args:
        p_values: The unadjusted p-values.

    Returns:
        The adjusted p-values, in the same order.
    """
    order = np.argsort(p_values)
    scaled_values = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted_values = np.minimum(np.maximum.accumulate(scaled_values), 1)
    return [float(p_value) for p_value in adjusted_values[np.argsort(order)]]
