"""The row filters behind `Records.where`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from prereg.statistics.column_reader import (
    ColumnView,
    UnknownValueError,
    describe_unknown_name,
    get_column,
    read_column,
)
from prereg.statistics.column_store import Column, ColumnTable, Indices, Mask, is_nan
from prereg.statistics.exact import RecordError
from prereg.verdicts.recorder import get_recorder

ARM_COLUMNS = ("condition", "model")
"""A value that no row has is an error in these columns. In any other it selects nothing."""


def match_rows(table: ColumnTable, row_indices: Indices, name: str, value: Any) -> Mask:
    """Flag the rows whose cell equals `value` or, if that is a collection, one of its members."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    options = [_convert_option(name, option) for option in (value if is_collection else [value])]
    column = get_column(table, name, options)
    if column.levels.is_nan.any():
        read_column(table, row_indices, name)
    is_selected = column.levels.match_values(options)
    matched_values = set(column.levels.values[is_selected])
    for option in options:
        if option is not None and option not in matched_values and len(column.codes):
            _validate_absent_option(table, name, column, option)
    if name != "task":
        _reject_spelling_variants(name, column, row_indices, options)
    return is_selected[column.codes[row_indices]]


def _convert_option(name: str, option: Any) -> Any:
    if isinstance(option, np.generic):
        option = option.item()
    if not isinstance(option, str | int | float | None) or is_nan(option):
        raise RecordError(f"Invalid filter {name}={option!r}; expected a string, a number, a bool or None")
    return str(option) if name == "task" else option


def _validate_absent_option(table: ColumnTable, name: str, column: Column, option: Any) -> None:
    levels = column.levels
    if name in ARM_COLUMNS:
        raise UnknownValueError(describe_unknown_name(name, option, levels.values), table, name, [option])
    same_type, other_type = levels.is_text, levels.is_numeric
    if not isinstance(option, str):
        same_type, other_type = other_type, same_type
    if not same_type.any():
        view = ColumnView(table, name, column, np.arange(len(column.codes)))
        view.reject_cells(other_type[view.codes], f"has a different type from the filter {name}={option!r}")


def _normalize_text(text: str) -> str:
    return " ".join(text.split()).casefold()


def _reject_spelling_variants(name: str, column: Column, row_indices: Indices, options: list[Any]) -> None:
    """Raise if the filter would drop rows that differ from an option only in case or whitespace."""
    normalized_options = {_normalize_text(option) for option in options if isinstance(option, str)}
    variants = [
        value
        for code, value in enumerate(column.levels.values if normalized_options else ())
        if isinstance(value, str)
        and value not in options
        and _normalize_text(value) in normalized_options
        and (column.codes[row_indices] == code).any()
    ]
    if not variants:
        return
    problem = (
        f"The filter {name}={options[0] if len(options) == 1 else options!r} excludes rows with {variants},"
        " which differ only in case or whitespace"
    )
    recorder = get_recorder()
    if recorder.decision_rule != "point_estimate":
        raise RecordError(
            f"{problem}; expected one spelling. Correct the data, include them with"
            f" where({name}={[*options, *variants]}), or select exactly with"
            f" take(records[{name!r}] == {options[0]!r})"
        )
    recorder.notes[problem] = None  # a prediction that was locked with this filter keeps its verdict
