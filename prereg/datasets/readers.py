"""Reads a table from a file, by its extension.

In a workbook, a sheet with a single column beside the table's sheet is taken as notes, and each row of a
merged cell gets its value, except in `.ods`.
"""

import bz2
import datetime
import gzip
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from functools import partial
from pathlib import Path
from typing import Any

from depthwall import jsonl
from depthwall.errors import DepthwallError
from prereg.datasets.decoding import decode_text
from prereg.datasets.delimited import parse_delimited
from prereg.datasets.grid import build_grid_table, clean_rows
from prereg.datasets.tables import SourceTable, build_table, format_names, index_column_names

MAX_TEXT_BYTES = 2**30
DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
ODS_ROW_SPAN = re.compile(rb'table:number-rows-spanned="(?!1")')


def read_table(path: Path) -> SourceTable:
    """Read a file in any format of `TEXT_PARSERS`, which may be compressed, or of `BINARY_READERS`."""
    if path.is_dir():
        raise DepthwallError(f"{path} is a directory; expected a file")
    suffix = path.suffix.lower()
    text_suffix = Path(path.stem).suffix.lower() if suffix in DECOMPRESSORS else suffix
    try:
        if suffix in BINARY_READERS:
            table = BINARY_READERS[suffix](path)
        elif text_suffix in TEXT_PARSERS:
            table = TEXT_PARSERS[text_suffix](_read_text(path), str(path))
        else:
            extensions = ", ".join([*TEXT_PARSERS, *BINARY_READERS])
            raise DepthwallError(
                f"{path}: unsupported file extension {suffix!r}; expected one of {extensions}. "
                "Save a spreadsheet as XLSX or CSV"
            )
    except OSError as error:
        raise DepthwallError(f"{path}: {error.strerror or error}") from error
    if not table.rows:
        raise DepthwallError(f"{path}: the file has no rows; expected at least one")
    return table


def _read_text(path: Path) -> str:
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            if file.seek(MAX_TEXT_BYTES) and file.read(1):
                raise DepthwallError(f"{path} exceeds the limit of {MAX_TEXT_BYTES:,} bytes; use Parquet")
            file.seek(0)
            data: bytes = file.read()
    except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DepthwallError(
            f"{path}: the data is truncated or corrupt ({error}); expected a complete {path.suffix} file"
        ) from error
    return decode_text(data, str(path))


def _parse_json_lines(text: str, source: str) -> SourceTable:
    rows, line_numbers = [], []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip(" \t\r\ufeff"):
            row = jsonl.parse_row(Path(source), number, line.encode())
            if isinstance(row, jsonl.Problem):
                raise DepthwallError(str(row))
            rows.append(row)
            line_numbers.append(number)
    return build_table(rows, source, line_numbers)


def _parse_json(text: str, source: str) -> SourceTable:
    try:
        document = json.loads(text, parse_float=jsonl.parse_number)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # the datasets library writes JSON Lines with this extension
            return _parse_json_lines(text, source)
        raise DepthwallError(
            f"{source}:{error.lineno}: not JSON ({error.msg}, column {error.colno});"
            f" expected a list of objects"
        ) from error
    except (ValueError, RecursionError) as error:
        raise DepthwallError(f"{source}: not JSON ({error}); expected a list of objects") from error
    if isinstance(document, dict):
        row_lists = [value for value in document.values() if isinstance(value, list) and value]
        row_lists = [value for value in row_lists if isinstance(value[0], dict)]
        if len(row_lists) == 1:
            return build_table(row_lists[0], source)
    if not isinstance(document, list):
        raise DepthwallError(f"{source}: expected one list of objects, with one object per row")
    return build_table(document, source)


def _read_parquet(path: Path) -> SourceTable:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            data = pyarrow.parquet.ParquetFile(file).read()
    except pyarrow.ArrowException as error:
        raise DepthwallError(f"{path}: not a Parquet file ({error}); expected a complete one") from error
    columns = index_column_names(data.column_names, str(path))
    columns.pop("__index_level_0__", None)  # pandas' row index
    return build_table(data.select(list(columns)).to_pylist(), str(path))


def _read_workbook(path: Path) -> SourceTable:
    """Cells become text, so that a workbook gives the same items as its CSV export."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    is_ods = path.suffix.lower() == ".ods"  # the library cannot read its merged cells

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = [
                workbook.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
                for metadata in workbook.sheets_metadata
                if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet
            ]
    except CalamineError as error:
        raise DepthwallError(
            f"{path}: not a workbook ({error}); expected a complete {path.suffix} file without a password"
        ) from error
    if is_ods and ODS_ROW_SPAN.search(zipfile.Path(path, "content.xml").read_bytes()):
        raise DepthwallError(
            f"{path} has a cell that is merged across rows, which cannot be read from ODS; save it as XLSX"
        )
    # A sheet with one column, beside a table, holds notes.
    sheets = [sheet for sheet in sheets if sheet.width > 1] or [sheet for sheet in sheets if sheet.height]
    if len(sheets) != 1:
        raise DepthwallError(
            f"{path} has {len(sheets)} visible sheets with data "
            f"({format_names(sheet.name for sheet in sheets)}); expected 1. "
            "Hide the others, or save one as CSV"
        )
    rows = sheets[0].to_python(skip_empty_area=False, preserve_errors=True)
    grid = [list(map(_format_workbook_cell, row)) for row in rows]
    # A cell that is merged across rows, such as a shared passage, belongs to each of them.
    for (top_row, left_column), (bottom_row, _) in [] if is_ods else sheets[0].merged_cell_ranges:
        if left_column < len(grid[0]):
            for row in grid[top_row + 1 : bottom_row + 1]:
                row[left_column] = grid[top_row][left_column]
    return build_grid_table(clean_rows(enumerate(grid, start=1)), str(path))


def _format_workbook_cell(cell: object) -> str:
    match cell:
        case bool():
            return str(cell).upper()
        case float():
            return f"{cell:.15g}"  # a spreadsheet's precision
        case datetime.date() | datetime.time():
            return cell.isoformat()
        case _:  # an error cell has its text, such as #N/A, in `value`
            return str(getattr(cell, "value", cell)).replace("\r\n", "\n")


TEXT_PARSERS: dict[str, Callable[[str, str], SourceTable]] = {
    ".csv": partial(parse_delimited, default_delimiter=","),
    ".tsv": partial(parse_delimited, default_delimiter="\t"),
    ".txt": partial(parse_delimited, default_delimiter="\t"),  # Excel's "Unicode Text"
    ".json": _parse_json,
    ".jsonl": _parse_json_lines,
    ".ndjson": _parse_json_lines,
}
BINARY_READERS: dict[str, Callable[[Path], SourceTable]] = {
    ".parquet": _read_parquet,
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
}
