"""Compare runs on the same tasks, paired task by task."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from pydantic import BaseModel

from depthwall.errors import DepthwallError
from prereg.document import EvidenceResult, RunReport
from prereg.figure import Figure
from prereg.runs.opening import open_run
from prereg.statistics import significance
from prereg.statistics.records import Records
from prereg.verdicts.status import Verdict

type TaskValues = Mapping[str, Any]
"""A measure's value on each task. It is None if a missing sample leaves it unknown."""


class RunDifference(BaseModel):
    evidence: str
    measure: str
    a: float
    b: float
    difference: Figure
    p: float
    """With missing tasks, the largest p-value that they could have given."""
    holm_p: float = 1.0
    tasks: int
    """The number of tasks that have a value in both runs."""
    missing: int = 0
    """The number of tasks that lack a value in either run."""
    range: tuple[float, float] | None = None
    """With missing tasks, the interval widened to cover all their possible values, if those are bounded."""


class RunComparison(BaseModel):
    a: str
    b: str
    differences: list[RunDifference]
    changed: dict[str, tuple[Verdict | None, Verdict | None]]


class _Run(NamedTuple):
    path: str | Path
    report: RunReport


def _split_by_level(records: Records, column: str) -> list[Records]:
    if not records.has(column):
        return [records]
    return [records.where(**{column: level}) for level in records.levels(column)]


def _partition_records(records: Records, columns: Sequence[str]) -> list[Records]:
    partitions = [records]
    for column in columns:
        partitions = [subset for partition in partitions for subset in _split_by_level(partition, column)]
    return partitions


def _group_by_task(records: Records, column: str) -> dict[str, list[Any]]:
    """Unlike `Records.by_task`, this keeps the None of a missing sample."""
    cells: dict[str, list[Any]] = {}
    for task, cell in zip(records.columns["task"], records.columns[column], strict=True):
        cells.setdefault(task, []).append(cell)
    return cells


def _compute_measures(evidence: EvidenceResult, by: Sequence[str]) -> dict[str, TaskValues]:
    """Return each condition's value on each task: whether it was solved, or else its mean score."""
    measures: dict[str, TaskValues] = {}
    if not evidence.records.get("task"):
        return dict(evidence.per_task)
    for records in _partition_records(Records.from_columns(evidence.records), ["condition", *by]):
        if records.has("success"):
            measures[f"{records.label} rate"] = {
                task: True if any(cells) else None if None in cells else False
                for task, cells in _group_by_task(records, "success").items()
            }
        elif (
            records.has("score") and not evidence.per_task and str not in map(type, records.columns["score"])
        ):
            measures[f"{records.label} mean score"] = {
                task: None if None in cells else mean(cells)
                for task, cells in _group_by_task(records, "score").items()
            }
    return measures | evidence.per_task


def _compute_p_value(before: TaskValues, after: TaskValues, clusters: Mapping[str, Any]) -> float:
    """Run the sign test with one vote per cluster, and with the missing tasks at each of their extremes."""
    values = [value for value in (*before.values(), *after.values()) if value is not None]
    limits = (0, 1) if min(values) >= 0 and max(values) <= 1 else (-math.inf, math.inf)
    p_values, directions = [], set()
    for before_default, after_default in (limits, limits[::-1]):
        votes = Counter[str]()
        for task in before:
            left = before_default if before[task] is None else before[task]
            right = after_default if after[task] is None else after[task]
            votes[clusters[task]] += (right > left) - (right < left)
        p_values.append(significance.paired_p(votes, dict.fromkeys(votes, 0)))
        directions.add(sum((vote > 0) - (vote < 0) for vote in votes.values()) > 0)
    return max(p_values) if len(directions) == 1 else 1.0


def _compute_difference(
    evidence: str, measure: str, before: TaskValues, after: TaskValues, clusters: Mapping[str, Any]
) -> RunDifference | None:
    tasks = [task for task in before if task in after]
    complete_count = sum(before[task] is not None and after[task] is not None for task in tasks)
    if not complete_count:
        return None
    before, after = ({task: values[task] for task in tasks} for values in (before, after))
    clusters = {task: clusters.get(task, f"task {task}") for task in tasks}
    records = Records.from_columns(
        {
            "task": tasks * 2,
            "condition": ["a"] * len(tasks) + ["b"] * len(tasks),
            "cluster": list(clusters.values()) * 2,
            "score": [
                None if value is None else float(value) for value in (*before.values(), *after.values())
            ],
        }
    )
    difference = records.where("b").mean("score") - records.where("a").mean("score")
    b, a = (float(operand.point or 0) for operand in difference.derivation.operands)
    bounds = difference.compute_range(difference.confidence) if difference.missing else None
    return RunDifference(
        evidence=evidence,
        measure=measure,
        a=a,
        b=b,
        difference=Figure.from_estimate(difference),
        p=_compute_p_value(before, after, clusters),
        tasks=complete_count,
        missing=len(tasks) - complete_count,
        range=bounds and (float(bounds[0]), float(bounds[1])),
    )


def _compare_evidence(
    key: str, first: EvidenceResult, second: EvidenceResult, by: Sequence[str]
) -> Iterator[RunDifference]:
    # With one model in each run, those two are compared. With several, each is paired with itself.
    if any(len(set(evidence.get_column("model")) - {None}) > 1 for evidence in (first, second)):
        by = list(dict.fromkeys(["model", *by]))
    # If the runs cluster differently, as an older one that has no clusters does, the coarser one is used.
    clusterings = [
        {
            task: f"cluster {cluster}"
            for task, cluster in zip(evidence.get_column("task"), evidence.get_column("cluster"), strict=True)
            if cluster is not None
        }
        for evidence in (first, second)
    ]
    clusters = max(clusterings, key=lambda clustering: len(clustering) - len(set(clustering.values())))
    before, after = _compute_measures(first, by), _compute_measures(second, by)
    for measure, values in before.items():
        if difference := _compute_difference(key, measure, values, after.get(measure, {}), clusters):
            yield difference


def _compare_pair(a: _Run, b: _Run, by: Sequence[str]) -> RunComparison:
    shared_keys = [key for key in a.report.evidence if key in b.report.evidence]
    if not shared_keys:
        raise DepthwallError(f"{a.path} and {b.path} have no evidence in common; expected at least one")
    for column in by:
        if not any(column in a.report.evidence[key].records for key in shared_keys):
            raise DepthwallError(f"Unknown --by {column!r}; expected a column of the evidence {shared_keys}")
    differences: list[RunDifference] = []
    for key in shared_keys:
        first, second = a.report.evidence[key], b.report.evidence[key]
        if first.tasks != second.tasks or set(first.get_column("task")) != set(second.get_column("task")):
            raise DepthwallError(
                f"{a.path} and {b.path} cannot be paired: their {key!r} tasks differ;"
                " expected the same seed, size and source"
            )
        differences += _compare_evidence(key, first, second, by)
    before, after = ({id: result.verdict for id, result in run.report.predictions.items()} for run in (a, b))
    changed = {
        id: (before.get(id), after.get(id)) for id in before | after if before.get(id) != after.get(id)
    }
    return RunComparison(
        a=a.report.provenance.title, b=b.report.provenance.title, differences=differences, changed=changed
    )


def compare_many(paths: Sequence[str | Path], by: Sequence[str] = ()) -> list[RunComparison]:
    """Compare each later run with the first.

    Args:
        paths: Two or more JSON reports or bundles, of runs on the same tasks.
        by: Columns by which each condition is also partitioned.

    Returns:
        One comparison for each later run, with p-values adjusted by Holm's method over all of them.
    """
    if len(paths) < 2:
        raise DepthwallError(f"Got {len(paths)} paths; expected two or more")
    runs = []
    for path in paths:
        with open_run(path) as run:
            runs.append(_Run(path, run.document))
    comparisons = [_compare_pair(runs[0], other, by) for other in runs[1:]]
    rows = [row for comparison in comparisons for row in comparison.differences]
    for row, adjusted_p in zip(rows, significance.holm([row.p for row in rows]), strict=True):
        row.holm_p = adjusted_p
    return comparisons


def compare_runs(a: str | Path, b: str | Path, by: Sequence[str] = ()) -> RunComparison:
    """Compare two runs.

    Args:
        a: The baseline's JSON report or bundle.
        b: That of a run on the same tasks.
        by: Columns by which each condition is also partitioned.

    Returns:
        B minus A for each condition that both runs have, and the verdicts that changed.
    """
    return compare_many([a, b], by)[0]
