"""Distinguishes several samples of one task from different tasks that share an id.

Rows with equal `task`, `condition`, `model` and `sample` are different tasks. Without a `sample` column
they are one task's samples, unless another column divides every task's rows evenly, as `depth` does when
ids restart at each depth.
"""

import numpy as np

from prereg.statistics.column_store import ColumnTable, Indices, describe_row
from prereg.statistics.exact import RecordError

REPLY_COLUMNS = {"success", "score", "outcome", "reason", "reply", "thinking_tokens", "missing"}
"""These vary between the samples of one task, so they do not indicate a second task."""


def validate_task_ids(
    table: ColumnTable, row_indices: Indices, measured_column: str, is_pooled: bool
) -> None:
    """Raise if rows that would be read as samples of one task appear to belong to different tasks.

    A pooled statistic counts every row, so it accepts consecutive rows about the parts of one task.
    """
    task_keys = _compute_row_keys(table, row_indices, "task", "condition", "model")
    keys = _compute_row_keys(table, row_indices, "sample", prefix_keys=task_keys)
    if (np.diff(keys) > 0).all():
        return
    sorted_keys = np.sort(keys)
    duplicate_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(duplicate_keys):
        return
    segment_count = 1 + np.count_nonzero(np.diff(task_keys))
    if is_pooled and segment_count == len(np.unique(task_keys)):
        return

    is_duplicate = np.isin(keys, duplicate_keys)
    row_indices, keys = row_indices[is_duplicate], keys[is_duplicate]
    candidates = [name for name in table if name != measured_column and name not in REPLY_COLUMNS]
    design_column = next(
        (name for name in candidates if _is_design_column(table, name, row_indices, keys)), None
    )
    has_sample_numbers = "sample" in table and not table["sample"].is_none(row_indices).all()
    if not (has_sample_numbers or design_column):
        return

    first_row, *later_rows = row_indices[keys == keys[0]]
    second_row, detail = later_rows[0], "the same `sample`"
    if design_column:
        codes, values = table[design_column].codes, table[design_column].levels.values
        second_row = next(row for row in later_rows if codes[row] != codes[first_row])
        detail = f"`{design_column}` {values[codes[first_row]]!r} and {values[codes[second_row]]!r}"
    raise RecordError(
        f"Duplicate id in column `task`: {describe_row(table, first_row)} and row {second_row + 1} have"
        f" the same id and {detail}; expected a unique id per task. Change the ids, number each task's"
        " samples in the column `sample`, or select rows with .where(...)"
    )


def _compute_row_keys(
    table: ColumnTable, row_indices: Indices, *names: str, prefix_keys: Indices | None = None
) -> Indices:
    """Return an integer per row, which is equal for rows that agree in the named columns."""
    keys = np.zeros(len(row_indices), np.intp) if prefix_keys is None else prefix_keys
    for name in names:
        if name in table:
            keys = keys * len(table[name].levels.values) + table[name].codes[row_indices]
    return keys


def _is_design_column(table: ColumnTable, name: str, row_indices: Indices, keys: Indices) -> bool:
    """Whether the column partitions the rows of every id evenly, which a measurement would not."""
    levels, codes = table[name].levels, table[name].codes[row_indices]
    if all(isinstance(value, bool | None) for value in levels.values):
        return False
    id_indices = np.unique(keys, return_inverse=True)[1]
    partition_keys = _compute_row_keys(table, row_indices, name, prefix_keys=id_indices)
    partitions, sizes = np.unique(partition_keys, return_counts=True)
    partition_ids = partitions // len(levels.values)
    partition_counts = np.bincount(partition_ids)
    is_even = np.array_equal(sizes * partition_counts[partition_ids], np.bincount(id_indices)[partition_ids])
    if partition_counts.min() < 2 or not is_even:
        return False
    # Measurements also vary between rows, but do not take the same few values for every id.
    return bool(levels.is_text[codes].all() or len(np.unique(codes)) == partition_counts.max())
