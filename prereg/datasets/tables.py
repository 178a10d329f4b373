"""The in-memory table that every file format is read into."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from depthwall.errors import DepthwallError

POSITIONAL_COLUMN_PREFIX = "column_"
"""A file with no header row gets the columns `column_1`, `column_2` and so on."""


@dataclass(frozen=True)
class SourceTable:
    """Rows that all have every column. A cell that the source omitted is None.

    Attributes:
        source: The file's path, or a description of the iterable, for error messages.
        names: The column names.
        rows: The cells of each row, by column name.
        line_numbers: The line on which each row starts, if the format has lines.
        is_untyped: The format cannot distinguish 3 from "3".
        decimal_marks: The decimal mark of each column where it is not a point. None means ambiguous.
    """

    source: str
    names: list[str]
    rows: list[dict[str, Any]]
    line_numbers: Sequence[int] | None = None
    is_untyped: bool = False
    decimal_marks: dict[str, str | None] = field(default_factory=dict)

    def locate_row(self, index: int) -> str:
        if self.line_numbers is None:
            return f"{self.source}, row {index + 1}"
        return f"{self.source}:{self.line_numbers[index]}"

    def get_column_name(self, name: str, parameter: str) -> str:
        """Resolve `name`, which the user passed as `parameter`, or raise an error that lists the columns."""
        column = find_column(self.names, name)
        if column is None:
            raise DepthwallError(
                f"{self.source} has no {parameter} column {name!r};"
                f" expected one of {format_names(self.names)}"
            )
        return column


def build_table(
    mappings: Iterable[Any], source: str, line_numbers: Sequence[int] | None = None
) -> SourceTable:
    table = SourceTable(source, [], [], line_numbers)
    names: dict[str, None] = {}
    for index, mapping in enumerate(mappings):
        if not isinstance(mapping, Mapping):
            raise DepthwallError(
                f"{table.locate_row(index)}: expected a mapping of columns to cells, "
                f"found {type(mapping).__name__}"
            )
        row = {str(name): to_plain_value(cell) for name, cell in mapping.items()}
        if row.keys() != names.keys():
            names.update(dict.fromkeys(row))
        table.rows.append(row)
    table.names.extend(names)
    table.rows[:] = [row if len(row) == len(names) else names | row for row in table.rows]
    return table


def index_column_names(header: Sequence[str], location: str) -> dict[str, int]:
    """Return the index of each named column. Raise if two have the same name."""
    indices: dict[str, int] = {}
    for index, name in enumerate(header):
        if name in indices:
            raise DepthwallError(
                f"{location}: columns {indices[name] + 1} and {index + 1} are both named {name!r}"
                "; expected unique column names"
            )
        if name:
            indices[name] = index
    return indices


def to_plain_value(cell: Any) -> Any:
    """Normalize text to NFC, convert NumPy values, and convert NaN, a data frame's null, to None."""
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell)
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def find_column(names: Collection[str], name: str) -> str | None:
    """Return `name` if it is in `names`, or else the only one that differs from it in letter case."""
    if name in names:
        return name
    matches = [candidate for candidate in names if candidate.casefold() == str(name).casefold()]
    return matches[0] if len(matches) == 1 else None


def format_names(names: Iterable[object]) -> str:
    """List names for an error message, and explain them if they are positional."""
    names = list(names)
    is_positional = names[:1] == [f"{POSITIONAL_COLUMN_PREFIX}1"]
    return ", ".join(map(repr, names)) + (" (the file has no header row)" if is_positional else "")


def parse_id(cell: Any) -> str | None:
    """Return the cell as an id, so that 7, 7.0 and "7" are equal. Return None if it cannot be one."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if cell is None or isinstance(cell, list | tuple | dict):
        return None
    return str(cell).strip() or None
