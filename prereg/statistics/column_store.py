"""Dictionary-encoded columns. Each distinct value is stored and validated once, and rows hold its code."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prereg.statistics.exact import RecordError

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
CELL_TYPES = {str, int, float, bool, type(None)}


def to_object_array(values: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def compute_offsets(lengths: Indices) -> Indices:
    """Return the start of each segment, if segments of these lengths are concatenated."""
    return np.cumsum(lengths) - lengths


def factorize_values(values: Sequence[Any]) -> Indices:
    """Number the distinct values in order of appearance, and return each value's number."""
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(codes.__getitem__, values), np.intp, len(values))


def is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct values of a column, with masks of their types."""

    values: NDArray[Any]

    @cached_property
    def is_none(self) -> Mask:
        return np.array([value is None for value in self.values], bool)

    @cached_property
    def is_text(self) -> Mask:
        return np.array([isinstance(value, str) for value in self.values], bool)

    @cached_property
    def is_numeric(self) -> Mask:
        return ~(self.is_none | self.is_text)

    @cached_property
    def floats(self) -> NDArray[np.float64]:
        """The values as floats, with NaN for text and None."""
        return np.where(self.is_numeric, self.values, math.nan).astype(float)

    @cached_property
    def is_nan(self) -> Mask:
        return self.is_numeric & np.isnan(self.floats)

    @cached_property
    def is_boolean(self) -> Mask:
        return np.asarray((self.floats == 0) | (self.floats == 1))

    def match_values(self, options: Sequence[Any]) -> Mask:
        option_set = set(options)
        return np.array([value in option_set for value in self.values], bool)


class Column(NamedTuple):
    levels: Levels
    codes: Indices

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[Any] | NDArray[Any]) -> Column:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "b" and cells.any() and not cells.all():
            return cls._create_read_only([False, True], cells.astype(np.intp))
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            values, codes = np.unique(cells, return_inverse=True)
            return cls._create_read_only(values.tolist(), codes)
        cell_types = set(map(type, cells))
        if not cell_types <= CELL_TYPES:
            cells = [_convert_cell(name, row_index, cell) for row_index, cell in enumerate(cells)]
            cell_types = set(map(type, cells))
        # True, 1 and 1.0 are equal dictionary keys, but each cell must keep its type.
        has_mixed_numbers = len(cell_types & {bool, int, float}) > 1
        keys = [(type(cell), cell) for cell in cells] if has_mixed_numbers else list(cells)
        return cls._create_read_only(
            list(dict(zip(keys, cells, strict=True)).values()), factorize_values(keys)
        )

    @classmethod
    def _create_read_only(cls, values: list[Any], codes: Indices) -> Column:
        levels = to_object_array(values)
        levels.flags.writeable = codes.flags.writeable = False
        return cls(Levels(levels), codes)

    def get_cells(self, row_indices: Indices) -> NDArray[Any]:
        cells = self.levels.values[self.codes[row_indices]]
        cells.flags.writeable = False
        return cells

    def is_none(self, row_indices: Indices) -> Mask:
        return self.levels.is_none[self.codes[row_indices]]

    def replace_cells(self, rows: Indices | Mask, replacement: Column) -> Column:
        """Return a copy in which the selected rows hold the cells of `replacement`."""
        codes = self.codes.copy()
        codes[rows] = len(self.levels.values) + replacement.codes
        return Column(Levels(np.concatenate([self.levels.values, replacement.levels.values])), codes)


type ColumnTable = Mapping[str, Column]


def _convert_cell(name: str, row_index: int, cell: Any) -> Any:
    if isinstance(cell, np.bool_ | np.number | np.str_):
        cell = cell.item()
    if not isinstance(cell, str | int | float | None):
        raise RecordError(
            f"Invalid cell {cell!r} in column `{name}`, row {row_index + 1};"
            " expected a string, a number, a bool or None"
        )
    return cell


def build_table(columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> ColumnTable:
    expectation = "expected a `task` and a `condition` in every record"
    for name in ("task", "condition"):
        if name not in columns:
            raise RecordError(f"The records have no `{name}` column; {expectation}")
        for row_index, cell in enumerate(columns[name]):
            if cell is None or is_nan(cell):
                raise RecordError(f"Record in row {row_index + 1} has no `{name}`; {expectation}")
    row_count = len(columns["task"])
    for name, cells in columns.items():
        if not isinstance(name, str):
            raise RecordError(f"Invalid column name {name!r}; expected a string")
        if len(cells) != row_count:
            raise RecordError(f"Column `{name}` has {len(cells)} cells; expected {row_count}, as in `task`")
    columns = {**columns, "task": [str(task) for task in columns["task"]]}
    return {name: Column.from_cells(name, cells) for name, cells in columns.items()}


def describe_row(table: ColumnTable, row_index: int) -> str:
    task, condition = (table[name].get_cells(np.array([row_index]))[0] for name in ("task", "condition"))
    return f"row {row_index + 1} (task {task!r}, condition {condition!r})"


@dataclass(frozen=True, eq=False)
class LazyMapping[Value](Mapping[str, Value]):
    """A value for each column of `table`, computed when it is read, since a rule reads few columns."""

    table: ColumnTable
    compute_value: Callable[[str], Value]

    def __getitem__(self, name: str) -> Value:
        return self.compute_value(name)

    def __contains__(self, name: object) -> bool:
        return name in self.table

    def __iter__(self) -> Iterator[str]:
        return iter(self.table)

    def __len__(self) -> int:
        return len(self.table)
