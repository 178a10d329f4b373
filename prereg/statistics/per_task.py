"""Estimates from values by task. Clusters and missing samples come from the records that the rule read."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prereg.statistics.clusters import ClusterLabels
from prereg.statistics.column_store import to_object_array
from prereg.statistics.estimates import Estimate
from prereg.statistics.exact import Number, RecordError
from prereg.statistics.missing import bound_missing
from prereg.statistics.samples import GroupedNumbers, Mean, Median, Ratio, Sample
from prereg.verdicts.recorder import get_recorder


def get_cluster_labels(tasks: Collection[Any]) -> ClusterLabels | None:
    clusters = get_recorder().clusters
    return to_object_array([clusters.get(str(task)) for task in tasks]) if clusters else None


def validate_number(name: str, task: Any, value: Any) -> None:
    if isinstance(value, str | None) or math.isnan(value):
        raise RecordError(f"Invalid value {value!r} for task {task!r} in {name!r}; expected a number")


def _build_grouped(
    create_sample: Callable[..., GroupedNumbers], per_task: Mapping[str, list[Number]]
) -> Sample:
    task_indices = np.repeat(np.arange(len(per_task)), np.array([*map(len, per_task.values())], np.intp))
    cells = to_object_array([value for values in per_task.values() for value in values])
    return create_sample(
        to_object_array(list(per_task)), task_indices, cells, clusters=get_cluster_labels(per_task)
    )


def _estimate_grouped(
    name: str, create_sample: Callable[..., GroupedNumbers], per_task: Mapping[str, Iterable[Number]]
) -> Estimate:
    values = {str(task): numbers for task, cells in per_task.items() if (numbers := list(cells))}
    for task, numbers in values.items():
        for number in numbers:
            validate_number(name, task, number)
    estimate = Estimate.from_sample(name, _build_grouped(create_sample, values))
    if not (incomplete_tasks := get_recorder().incomplete_tasks):
        return estimate
    typical_count = max(map(len, values.values()), default=1)

    def impute_sample(value: Number) -> Sample:
        return _build_grouped(
            create_sample, values | dict.fromkeys(incomplete_tasks, [value] * typical_count)
        )

    observed_values = to_object_array([number for numbers in values.values() for number in numbers])
    total_count = len(values.keys() | incomplete_tasks.keys())
    return replace(
        estimate, missing=bound_missing(impute_sample, observed_values, len(incomplete_tasks), total_count)
    )


def mean(name: str, per_task: Mapping[str, Number], *, bootstrap: bool = False) -> Estimate:
    """Estimate the mean of one number per task.

    Args:
        name: The name shown in the report.
        per_task: Each task's number.
        bootstrap: Use the percentile bootstrap, for a protocol that requires it. Ignored with clusters.

    Returns:
        The estimate.
    """
    values = {task: [value] for task, value in per_task.items()}
    return _estimate_grouped(name, partial(Mean, bootstrap=bootstrap), values)


def median(name: str, per_task: Mapping[str, Iterable[Number]]) -> Estimate:
    """Estimate the median of all the numbers.

    Args:
        name: The name shown in the report.
        per_task: Each task's numbers.

    Returns:
        The estimate.
    """
    return _estimate_grouped(name, Median, per_task)


def rate(name: str, per_task: Mapping[str, bool]) -> Estimate:
    """Estimate the proportion of tasks that are true.

    Args:
        name: The name shown in the report.
        per_task: A bool for each task.

    Returns:
        The estimate.
    """
    for task, hit in per_task.items():
        if hit not in (0, 1):
            raise RecordError(f"Invalid value {hit!r} for task {task!r} in {name!r}; expected a bool")
    return ratio(name, {task: (hit, 1) for task, hit in per_task.items()})


def _build_ratio(per_task: Mapping[str, tuple[int, int]]) -> Sample:
    hits, totals = np.array(list(per_task.values()), np.intp).reshape(-1, 2).T
    return Ratio(to_object_array(list(per_task)), hits, totals, clusters=get_cluster_labels(per_task))


def ratio(name: str, per_task: Mapping[str, tuple[int, int]]) -> Estimate:
    """Estimate total hits over total trials, allowing for correlation between the trials of one task.

    Args:
        name: The name shown in the report.
        per_task: Each task's `(hits, trials)`.

    Returns:
        The estimate.
    """
    for task, (hits, total) in per_task.items():
        if not 0 <= hits <= total or hits % 1 or total % 1:
            raise RecordError(
                f"Invalid counts {(hits, total)!r} for task {task!r} in {name!r};"
                " expected integers with 0 <= hits <= trials"
            )
    counts = {str(task): task_counts for task, task_counts in per_task.items() if task_counts[1]}
    estimate = Estimate.from_sample(name, _build_ratio(counts))
    if not (incomplete_tasks := get_recorder().incomplete_tasks):
        return estimate
    max_trials = max((total for _, total in counts.values()), default=1)

    def impute_sample(value: int) -> Sample:
        return _build_ratio(counts | dict.fromkeys(incomplete_tasks, (value * max_trials, max_trials)))

    return replace(
        estimate, missing=bound_missing(impute_sample, np.arange(2), len(incomplete_tasks), len(counts))
    )
