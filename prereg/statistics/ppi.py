"""Prediction-powered inference: a judge's mean score, corrected by reference labels on a random subset."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prereg.statistics import intervals
from prereg.statistics.column_store import Mask, to_object_array
from prereg.statistics.estimates import Estimate, MissingBounds
from prereg.statistics.exact import Number, RecordError
from prereg.statistics.intervals import Endpoints, Floats
from prereg.statistics.missing import bound_if_negligible
from prereg.statistics.per_task import get_cluster_labels, validate_number
from prereg.statistics.samples import NO_INTERVAL, Mean, Sample
from prereg.verdicts.recorder import get_recorder

MIN_LABEL_COUNT = 10


@dataclass(frozen=True, eq=False)
class PredictionPoweredMean(Sample):
    """The labels' mean, plus `judge_weight` times the judge's mean on all tasks minus on the labelled."""

    judge_scores: Floats
    labels: Floats
    """NaN for a task without a reference label."""
    method = "prediction-powered"

    @cached_property
    def _is_labelled(self) -> Mask:
        return ~np.isnan(self.labels)

    @cached_property
    def _labelled_pairs(self) -> tuple[Floats, Floats]:
        return self.judge_scores[self._is_labelled], self.labels[self._is_labelled]

    @cached_property
    def is_proportion(self) -> bool:
        labels = self._labelled_pairs[1]
        return bool(labels.min() >= 0 and labels.max() <= 1)

    @cached_property
    def judge_weight(self) -> float:
        """The variance-minimising weight (PPI++). It is 0 for a judge that does not predict the labels."""
        scores, labels = self._labelled_pairs
        variance = max(scores.var(), self.judge_scores.var())
        return max(float(np.cov(scores, labels, bias=True)[0, 1] / variance), 0) if variance else 0

    @cached_property
    def value(self) -> Number | None:
        scores, labels = self._labelled_pairs
        if len(labels) < 2:
            return None
        value = float(labels.mean() + self.judge_weight * (self.judge_scores.mean() - scores.mean()))
        return min(max(value, 0), 1) if self.is_proportion else value

    @cached_property
    def _residual_influence(self) -> Floats:
        scores, labels = self._labelled_pairs
        residuals, influence = labels - self.judge_weight * scores, np.zeros(len(self.tasks))
        influence[self._is_labelled] = (residuals - residuals.mean()) / len(labels)
        return influence

    @property
    def influence(self) -> Floats:
        deviations = self.judge_scores - self.judge_scores.mean()
        return np.asarray(self._residual_influence + self.judge_weight * deviations / len(self.tasks))

    def compute_interval(self, confidence: float) -> Endpoints:
        labels, is_labelled = self._labelled_pairs[1], self._is_labelled
        unit_count = len(np.unique(self.unit_indices[is_labelled]))
        if len(labels) < MIN_LABEL_COUNT or unit_count < 3:
            return NO_INTERVAL
        clusters = None if self.clusters is None else self.clusters[is_labelled]
        labels_only = Mean(self.tasks[is_labelled], np.arange(len(labels)), labels, clusters=clusters)
        low, high = labels_only.compute_interval(confidence)
        label_variance = (labels_only.sum_by_unit(labels_only.influence) ** 2).sum()
        variance = (self.sum_by_unit(self.influence) ** 2).sum() * (unit_count - 1) / (unit_count - 2)
        # A few labels can miss all of a judge's errors, so one error of full size is assumed.
        prior = (max(np.ptp(labels), self.is_proportion) / len(labels)) ** 2
        if not prior:
            return low, high
        inflation = intervals.compute_t_quantile(unit_count - 1, confidence)
        inflation /= intervals.compute_t_quantile(unit_count, confidence)
        # The labels' own interval supplies the asymmetry near 0 and 1, or for skewed values.
        scale = inflation * math.sqrt((variance + prior) / (label_variance + prior))
        if self.is_proportion:
            size = intervals.compute_effective_size(*labels_only.unit_means, confidence) / scale**2
            return intervals.compute_wilson_interval(self.point * size, size, confidence)
        return self.point - scale * (labels.mean() - low), self.point + scale * (high - labels.mean())

    def select_tasks(self, mask: Mask) -> PredictionPoweredMean:
        return self._replace_tasks(mask, judge_scores=self.judge_scores[mask], labels=self.labels[mask])


def estimate_ppi_mean(
    name: str, judge_scores: Mapping[str, Number], reference_labels: Mapping[str, Number]
) -> Estimate:
    """Estimate the mean reference label over all tasks, using a judge's scores to narrow the interval.

    Args:
        name: The name shown in the report.
        judge_scores: The judge's score, a number or a bool, for every task.
        reference_labels: The reference label for a random subset of those tasks.

    Returns:
        An estimate that is free of the judge's bias. It has no interval with fewer than 10 labels.
    """
    scores, labels = (
        {str(task): value for task, value in values_by_task.items()}
        for values_by_task in (judge_scores, reference_labels)
    )
    incomplete_tasks = get_recorder().incomplete_tasks
    for task, value in (*scores.items(), *labels.items()):
        validate_number(name, task, value)
    if unknown_tasks := [task for task in labels if task not in scores and task not in incomplete_tasks]:
        raise RecordError(
            f"`reference_labels` of {name!r} has the task {unknown_tasks[0]!r}, which `judge_scores` lacks;"
            " expected labels for a subset of the judged tasks"
        )
    sample = PredictionPoweredMean(
        to_object_array(list(scores)),
        np.array(list(scores.values()), float),
        np.array([labels.get(task, math.nan) for task in scores], float),
        clusters=get_cluster_labels(scores),
    )
    estimate = Estimate.from_sample(name, sample)
    if not incomplete_tasks or sample.value is None:
        return estimate
    missing_count, total_count = len(incomplete_tasks), len(scores.keys() | incomplete_tasks.keys())
    if not sample.is_proportion:
        return replace(estimate, missing=bound_if_negligible(estimate, missing_count, total_count))
    extremes = (estimate.mix_with_constant(value, missing_count / total_count) for value in (0, 1))
    return replace(estimate, missing=MissingBounds(missing_count, *extremes))
