"""Builds a table from the cells of a worksheet or a delimited file: finds the header, validates the rows."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from depthwall.errors import DepthwallError
from prereg.datasets.summary_rows import reject_summary_rows
from prereg.datasets.tables import POSITIONAL_COLUMN_PREFIX, SourceTable, format_names, index_column_names

MAX_TITLE_ROWS = 10
SAMPLE_ROW_COUNT = 200
MAX_NAME_LENGTH = 64
NUMERIC_CELL = re.compile(r"[-+$€£]?\d[\d.,/]*%?")
YEAR_PATTERN = re.compile(r"(?:19|20)\d\d")
COMMON_COLUMN_NAME = re.compile(
    r"(?:id|task|questions?|prompt|problem|input|text|answers?|target|label|success|score|name|level|category)",
    re.IGNORECASE,
)


class GridRow(NamedTuple):
    line_number: int
    cells: list[str]


def clean_rows(rows: Iterable[tuple[int, Sequence[str]]]) -> list[GridRow]:
    """Drop empty rows, normalize to NFC, and strip one-line cells. Other cells keep their indentation."""
    cleaned_rows = (
        GridRow(
            number, [unicodedata.normalize("NFC", cell if "\n" in cell else cell.strip()) for cell in cells]
        )
        for number, cells in rows
    )
    return [row for row in cleaned_rows if any(row.cells)]


def build_grid_table(rows: list[GridRow], source: str) -> SourceTable:
    """Skip any title rows, then read the header and the rows below it."""
    if not rows:
        return SourceTable(source, [], [])
    header, *rows = rows[_count_title_rows(rows) :]
    if _is_data_row(header.cells, rows[:SAMPLE_ROW_COUNT]):
        rows.insert(0, header)
        names = [f"{POSITIONAL_COLUMN_PREFIX}{index + 1}" for index in range(len(header.cells))]
        header = GridRow(header.line_number, names)
    column_indices = index_column_names(header.cells, f"{source}:{header.line_number}")
    unnamed_indices = [index for index, name in enumerate(header.cells) if not name]
    min_cell_count = max(column_indices.values()) + 1
    for line_number, cells in rows:
        if cells == header.cells and len(column_indices) > 1:
            raise DepthwallError(
                f"{source}:{line_number}: the row repeats the header; expected one header row"
            )
        if len(cells) < min_cell_count or any(cells[len(header.cells) :]):
            raise DepthwallError(
                f"{source}:{line_number}: the row has {len(cells)} cells; expected {len(header.cells)}, "
                f"as on line {header.line_number} ({format_names(header.cells):.200}). "
                "Separate cells with commas, semicolons or tabs, put a cell that contains the delimiter in "
                "double quotes, and delete any notes outside the table"
            )
        for index in unnamed_indices:
            cell = cells[index] if index < len(cells) else ""
            is_row_index = index == 0 and len(column_indices) > 1 and cell.isdigit()  # from pandas or R
            if cell and not is_row_index:
                raise DepthwallError(
                    f"{source}:{line_number}: column {index + 1} holds {cell!r:.40} but has no name in the "
                    f"header on line {header.line_number}; name or delete that column"
                )
    table = SourceTable(
        source,
        list(column_indices),
        [{name: row.cells[index] for name, index in column_indices.items()} for row in rows],
        [row.line_number for row in rows],
        is_untyped=True,
    )
    reject_summary_rows(table)
    return table


def _count_title_rows(rows: list[GridRow]) -> int:
    """A title is much narrower than the header, or narrower and above a blank row or common column names."""
    widths = [sum(map(bool, row.cells)) for row in rows[: MAX_TITLE_ROWS + 1]]
    for index in reversed(range(1, min(len(widths), len(rows) - 1))):
        title_width, cells = max(widths[:index]), rows[index].cells
        follows_blank_row = rows[index].line_number > rows[index - 1].line_number + 1
        is_header_like = follows_blank_row or len(set(filter(COMMON_COLUMN_NAME.fullmatch, cells))) > 1
        is_wider = widths[index] >= 2 * title_width or (widths[index] > title_width and is_header_like)
        if is_wider and all(_classify_cell(cell) == "name" for cell in cells if cell):
            return index
    return 0


def _is_data_row(first_cells: list[str], rows: list[GridRow]) -> bool:
    """Detect a first row that resembles the rows below it in some column and contrasts with them in none."""
    if any(map(COMMON_COLUMN_NAME.fullmatch, first_cells)):
        return False
    is_data_like = False
    for index, cell in enumerate(first_cells):
        column = [row.cells[index] for row in rows if index < len(row.cells) and row.cells[index]]
        if not cell or not column:
            continue
        kind, column_kinds = _classify_cell(cell), set(map(_classify_cell, column))
        if len(column_kinds) == 1 and kind not in column_kinds:
            return False
        is_value = kind in column_kinds and kind != "name" and not YEAR_PATTERN.fullmatch(cell)
        is_repeated_label = column.count(cell) > 1
        is_data_like |= is_value or is_repeated_label
    return is_data_like and first_cells not in (row.cells for row in rows)


def _classify_cell(cell: str) -> Literal["number", "sentence", "name"]:
    if NUMERIC_CELL.fullmatch(cell):
        return "number"
    word_count = len(cell.split())
    is_sentence = word_count > 4 or (word_count > 1 and cell.endswith(("?", ".")))
    return "sentence" if is_sentence or len(cell) > MAX_NAME_LENGTH else "name"
