"""Builds the sample behind each statistic of `Records` from one column."""

import math
from fractions import Fraction
from functools import cache, partial

import numpy as np

from prereg.statistics.column_reader import ColumnView, UnknownValueError
from prereg.statistics.column_store import to_object_array
from prereg.statistics.samples import Mean, Median, Ratio, Sample


def build_any_hit(view: ColumnView) -> Sample:
    hits = np.minimum(view.hit_counts, 1)
    return Ratio(view.tasks, hits, np.ones_like(hits), clusters=view.clusters)


def build_share(view: ColumnView) -> Sample:
    return Ratio(view.tasks, view.hit_counts, view.sample_counts, clusters=view.clusters)


def build_grouped(statistic: type[Mean | Median], view: ColumnView) -> Sample:
    return statistic(view.tasks, view.task_indices, view.numbers, clusters=view.clusters)


def compute_pass_at(k: int, hit_count: int, sample_count: int) -> Fraction:
    """The unbiased estimate of the probability that k samples include a hit."""
    return 1 - Fraction(math.comb(sample_count - hit_count, k), math.comb(sample_count, k))


def build_pass_at(k: int, missing_tasks: set[str], view: ColumnView) -> Sample:
    """Leave out the tasks that have fewer than k samples because some are missing."""
    is_complete = view.sample_counts >= k
    for task, count in zip(view.tasks[~is_complete], view.sample_counts[~is_complete], strict=True):
        if task not in missing_tasks:
            message = f"Too few samples for pass@{k}: task {task!r} has {count}; expected at least {k}"
            raise UnknownValueError(message, view.table, "sample", [k])
    if (view.sample_counts <= k).all():
        sample = build_any_hit(view)
    else:
        counts = view.hit_counts.tolist(), np.maximum(view.sample_counts, k).tolist()
        values = to_object_array(list(map(cache(partial(compute_pass_at, k)), *counts, strict=True)))
        sample = Mean(view.tasks, np.arange(len(values)), values, clusters=view.clusters)
    return sample if is_complete.all() else sample.select_tasks(is_complete)
