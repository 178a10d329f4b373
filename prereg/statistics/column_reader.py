"""Validated reads of one column. Invalid data raises an error that names the column and the row."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prereg.statistics.clusters import ClusterLabels, merge_cluster_labels
from prereg.statistics.column_store import Column, ColumnTable, Indices, Mask, describe_row
from prereg.statistics.duplicate_ids import validate_task_ids
from prereg.statistics.exact import RecordError
from prereg.statistics.intervals import Floats

MAX_LISTED_NAMES = 20


class UnknownValueError(RecordError):
    """The records lack a column, or the `values` in it that a rule requires."""

    def __init__(self, message: str, table: ColumnTable, column: str, values: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.table, self.column, self.values = table, column, values


def describe_unknown_name(kind: str, name: Any, known_names: Iterable[Any]) -> str:
    names = [str(known_name) for known_name in known_names if known_name is not None]
    close_matches = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    listing = ", ".join(names[:MAX_LISTED_NAMES]) + (", ..." if len(names) > MAX_LISTED_NAMES else "")
    return f"no record has the {kind} {name!r}; expected one of {listing}.{hint}"


def get_column(table: ColumnTable, name: str, filter_values: Sequence[Any] = ()) -> Column:
    if name in table:
        return table[name]
    row_count = len(table["task"].codes)
    # An empty table has no schema, and `missing` may be omitted when no sample is missing.
    if not row_count or name == "missing":
        return Column.from_cells(name, [None] * row_count)
    raise UnknownValueError(describe_unknown_name("column", name, table), table, name, filter_values)


@dataclass(frozen=True, eq=False)
class ColumnView:
    """One column, restricted to selected rows whose cell is not None."""

    table: ColumnTable
    name: str
    column: Column
    row_indices: Indices

    @cached_property
    def codes(self) -> Indices:
        return self.column.codes[self.row_indices]

    @property
    def cells(self) -> NDArray[Any]:
        return self.column.levels.values[self.codes]

    def reject_cells(self, is_invalid: Mask, problem: str) -> None:
        if is_invalid.any():
            index = is_invalid.argmax()
            location = describe_row(self.table, self.row_indices[index])
            raise RecordError(f"Column `{self.name}`, {location}: {self.cells[index]!r} {problem}")

    def _reject_text(self) -> None:
        self.reject_cells(self.column.levels.is_text[self.codes], "is text; expected a number")

    @property
    def numbers(self) -> NDArray[Any]:
        self._reject_text()
        return self.cells

    @cached_property
    def _task_groups(self) -> tuple[Indices, Indices]:
        """The result of `np.unique(..., return_inverse=True)` on the task codes, without sorting."""
        codes = self.table["task"].codes[self.row_indices]
        is_present = np.bincount(codes) > 0
        return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[codes]

    @cached_property
    def tasks(self) -> NDArray[Any]:
        all_tasks, task_codes = self.table["task"].levels.values, self._task_groups[0]
        return all_tasks if len(task_codes) == len(all_tasks) else all_tasks[task_codes]

    @property
    def task_indices(self) -> Indices:
        """Each row's index in `tasks`."""
        return self._task_groups[1]

    @cached_property
    def clusters(self) -> ClusterLabels | None:
        if "cluster" not in self.table:
            return None
        labels = self.table["cluster"].get_cells(self.row_indices)
        return merge_cluster_labels(self.task_indices, labels, len(self.tasks))

    @cached_property
    def sample_counts(self) -> Indices:
        return np.bincount(self.task_indices)

    @cached_property
    def hit_counts(self) -> Indices:
        levels = self.column.levels
        self.reject_cells(~levels.is_boolean[self.codes], "is not true or false; use mean() for a number")
        return np.bincount(self.task_indices, levels.floats[self.codes], len(self.tasks)).astype(np.intp)

    def get_task_values(self) -> Floats:
        """Return the one value that all rows of each task share."""
        self._reject_text()
        row_values, task_values = self.column.levels.floats[self.codes], np.empty(len(self.tasks))
        self.reject_cells(np.isinf(row_values), "is infinite; expected a finite predictor")
        task_values[self.task_indices] = row_values
        problem = "differs from another row of the same task; expected one value per task"
        self.reject_cells(task_values[self.task_indices] != row_values, problem)
        return task_values

    def validate_rows(self, *, is_pooled: bool) -> ColumnView:
        """Check the rows for a statistic that counts every row (`is_pooled`) or summarises each task."""
        for name in ("model",) if is_pooled else ("condition", "model"):
            codes = self.table[name].codes[self.row_indices] if name in self.table else self.codes[:0]
            if (codes != codes[:1]).any():
                values = self.table[name].levels.values[np.unique(codes)].tolist()
                raise RecordError(f"The records mix the {name}s {values}; select one with .where({name}=...)")
        validate_task_ids(self.table, self.row_indices, self.name, is_pooled)
        return self

    def impute_rows(self, row_indices: Indices, value: Any) -> ColumnView:
        """Return a view that also has these rows, with `value` in each."""
        column = self.column.replace_cells(row_indices, Column.from_cells(self.name, [value]))
        return ColumnView(self.table, self.name, column, np.union1d(self.row_indices, row_indices))


def read_column(table: ColumnTable, row_indices: Indices, name: str) -> ColumnView:
    column = get_column(table, name)
    if column.levels.is_none.any():
        row_indices = row_indices[~column.is_none(row_indices)]
    view = ColumnView(table, name, column, row_indices)
    if column.levels.is_nan.any():
        view.reject_cells(column.levels.is_nan[view.codes], "is NaN; expected a number, or None if missing")
    return view


class TrackedRow(dict[str, Any]):
    """A row that reports which of its cells are read."""

    def __init__(self, cells: Iterable[tuple[str, Any]], on_read: Callable[[str], None]) -> None:
        super().__init__(cells)
        self._on_read = on_read

    def __getitem__(self, name: str) -> Any:
        self._on_read(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._on_read(name)
        return super().get(name, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self.items()),)
