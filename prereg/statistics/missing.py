"""Identifies missing samples, and bounds an estimate over the values that they could have had."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prereg.statistics.column_reader import get_column
from prereg.statistics.column_store import ColumnTable, Indices, Mask
from prereg.statistics.estimates import MAX_UNBOUNDED_MISSING, Estimate, MissingBounds
from prereg.statistics.samples import Sample
from prereg.verdicts.recorder import get_recorder

GRADE_COLUMNS = ("success", "score")


def has_missing_reason(table: ColumnTable, row_indices: Indices) -> Mask:
    return ~table["missing"].is_none(row_indices) if "missing" in table else np.zeros(len(row_indices), bool)


def is_ungraded(table: ColumnTable, row_indices: Indices, name: str) -> Mask:
    """Flag the rows whose cell is None because the sample has no grade, not because None is its value."""
    column = get_column(table, name)
    if name == "missing" or not column.levels.is_none.any():
        return np.zeros(len(row_indices), bool)
    is_missing = has_missing_reason(table, row_indices)
    if name in GRADE_COLUMNS:
        conditions = table["condition"].codes
        is_missing |= np.isin(conditions[row_indices], conditions[~column.levels.is_none[column.codes]])
    return column.is_none(row_indices) & is_missing


def count_missing_grades(table: ColumnTable) -> int:
    row_indices = np.arange(len(table["task"].codes))
    masks = [is_ungraded(table, row_indices, name) for name in GRADE_COLUMNS if name in table]
    return int(np.any(masks, axis=0).sum())


def is_missing_from_statistic(table: ColumnTable, row_indices: Indices, name: str) -> Mask:
    """Flag the rows whose value a statistic of the column cannot use."""
    if get_recorder().decision_rule == "point_estimate":
        return is_ungraded(table, row_indices, name)
    # A blocked reply has placeholders in columns such as `cut_off`, so no cell of its row is trusted.
    return get_column(table, name).is_none(row_indices) | has_missing_reason(table, row_indices)


def bound_missing(
    impute_sample: Callable[[Any], Sample],
    observed_values: NDArray[Any],
    missing_count: int,
    total_count: int,
) -> MissingBounds:
    """Recompute a statistic with every missing sample at its minimum, and then at its maximum.

    Values from 0 to 1 are bounded by 0 and 1. Any other measure uses its observed extremes, and has no
    bounds if too many samples are missing.
    """
    low, high = min(observed_values, default=0), max(observed_values, default=1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    elif missing_count > MAX_UNBOUNDED_MISSING * total_count:
        return MissingBounds.create_unbounded(missing_count)
    return MissingBounds(
        missing_count, *(Estimate.from_sample("", impute_sample(value)) for value in (low, high))
    )


def bound_if_negligible(estimate: Estimate, missing_count: int, total_count: int) -> MissingBounds | None:
    """For a statistic whose extremes cannot be computed: only the limit on the missing proportion applies."""
    if missing_count > MAX_UNBOUNDED_MISSING * total_count:
        return MissingBounds.create_unbounded(missing_count)
    return MissingBounds(missing_count, estimate, estimate) if missing_count else None
