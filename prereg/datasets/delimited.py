"""Parses CSV and TSV text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from depthwall.errors import DepthwallError
from prereg.datasets.grid import MAX_TITLE_ROWS, GridRow, build_grid_table, clean_rows
from prereg.datasets.spreadsheet_values import detect_decimal_mark
from prereg.datasets.tables import SourceTable

DELIMITERS = ",;\t"
DELIMITER_DIRECTIVE = re.compile(r"sep=(.)\n")  # Excel's optional first line
MAX_CELL_LENGTH = 2**31 - 1  # the csv module's default is shorter than some prompts
SAMPLE_ROW_COUNT = 50


def parse_delimited(text: str, source: str, default_delimiter: str) -> SourceTable:
    """Parse `text`, whose delimiter is detected. `default_delimiter` breaks a tie."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        if directive := DELIMITER_DIRECTIVE.match(text):
            text, delimiter = text[directive.end() - 1 :], directive[1]
        else:
            delimiter = _detect_delimiter(text, default_delimiter)
        rows = (
            _parse_tsv(text, source)
            if delimiter == "\t"
            else clean_rows(_parse_rows(text, delimiter, source))
        )
    finally:
        csv.field_size_limit(previous_limit)
    table = build_grid_table(rows, source)
    if delimiter in ";\t":  # spreadsheets use semicolons where the comma is the decimal mark
        for name in table.names:
            mark = detect_decimal_mark((row[name] for row in table.rows), None if delimiter == ";" else ".")
            if mark != ".":
                table.decimal_marks[name] = mark
    return table


def _parse_rows(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise DepthwallError(
            f"{source}:{line_number}: a double quote is not closed, or text follows it ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as ""'
        ) from error


def _detect_delimiter(text: str, default_delimiter: str) -> str:
    """Use the first line's delimiter, unless that line is a title above rows that have another."""
    sample = text[:1_000_000]
    first_line = next((line for line in io.StringIO(sample) if line.strip()), "")
    if default_delimiter == "\t" and "\t" in first_line:
        return "\t"
    first_line = re.sub(r'"[^"]*"', "", first_line)
    candidates = sorted(DELIMITERS, key=first_line.count, reverse=True)
    return max(candidates, key=lambda delimiter: _count_regular_rows(sample, delimiter))


def _count_regular_rows(sample: str, delimiter: str) -> int:
    """Count the rows of equal width, above 1, that follow any title. Return 0 if the widths vary."""
    reader = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths = [len(cells) for cells in islice(reader, SAMPLE_ROW_COUNT) if "".join(cells).strip()]
    is_punctuation = sample.count(f"{delimiter} ") == sample.count(delimiter)  # as in one column of prose
    if not widths or (widths[0] > 1 and len(set(widths)) == 1):
        return len(widths)
    ((width, count),) = Counter(widths).most_common(1)
    title_count = widths.index(width)
    is_regular = width > 1 and count > 1 and title_count <= MAX_TITLE_ROWS
    follows_title = title_count + count == len(widths) and not is_punctuation
    return count if is_regular and (title_count == 0 or follows_title) else 0


def _parse_tsv(text: str, source: str) -> list[GridRow]:
    """Spreadsheets quote TSV cells as in CSV, and most other programs treat a quote as plain text."""
    if '"' not in text:
        return clean_rows(_parse_rows(text, "\t", source))
    literal_rows = clean_rows(enumerate((line.split("\t") for line in text.split("\n")), start=1))
    width = len(literal_rows[-1].cells)
    body = [row for index, row in enumerate(literal_rows) if index >= MAX_TITLE_ROWS or len(row.cells) > 1]
    title_count = len(literal_rows) - len(body)
    if width == 1 or body != literal_rows[title_count:] or any(len(row.cells) != width for row in body):
        return clean_rows(_parse_rows(text, "\t", source))
    try:
        quoted_rows = clean_rows(_parse_rows(text, "\t", source))
    except DepthwallError:
        return literal_rows
    if any(len(row.cells) != width for row in quoted_rows[title_count:]):
        return literal_rows
    for line_number, cells in quoted_rows:
        if any(re.search(r"\n(?!\t)", cell) for cell in cells):  # a line of code may start with a tab
            raise DepthwallError(
                f"{source}:{line_number}: a double quote joins this line to the next, although each line "
                "is a complete row. Remove the stray quotes, or save the file as CSV or XLSX"
            )
    return quoted_rows
