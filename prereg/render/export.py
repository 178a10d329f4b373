"""Export a table as LaTeX or CSV, with all text escaped."""

import csv
import io

from depthwall.text import escape_unprintable
from prereg.figure import Figure
from prereg.render.formatting import format_value
from prereg.render.tables import FigureCell, TableData

LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would read these as its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
FIGURE_COLUMN_SUFFIXES = ("", " successes", " n", " low", " high")


def format_latex(table: TableData) -> str:
    header, *rows = (
        " & ".join(escape_unprintable(cell).translate(LATEX_ESCAPES) for cell in row) + r" \\"
        for row in [table.header, *table.rows]
    )
    begin_command = rf"\begin{{tabular}}{{{'l' * len(table.header)}}}"
    return "\n".join([begin_command, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def format_csv_cell(value: object) -> str:
    """Keep line breaks, escape other control characters, and prefix what a spreadsheet would evaluate."""
    text = "" if value is None else value if isinstance(value, str) else format_value(value)
    text = "\n".join(map(escape_unprintable, text.split("\n")))
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _expand_cell(cell: str | FigureCell) -> list[object]:
    if isinstance(cell, FigureCell):
        figure = cell.figure or Figure(value=None)
        return [figure.value, *(figure.counts or (None, None)), *(figure.interval or (None, None))]
    return [format_csv_cell(escape_unprintable(cell))]


def format_csv(table: TableData) -> str:
    """A column of figures becomes five columns, so that each holds plain numbers."""
    column_suffixes = [
        FIGURE_COLUMN_SUFFIXES if any(isinstance(row[column], FigureCell) for row in table.rows) else ("",)
        for column in range(len(table.header))
    ]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    columns = zip(table.header, column_suffixes, strict=True)
    writer.writerow(_expand_cell(name + suffix)[0] for name, suffixes in columns for suffix in suffixes)
    for row in table.rows:
        values: list[object] = []
        for cell, suffixes in zip(row, column_suffixes, strict=True):
            expanded_cell = _expand_cell(cell)
            values += expanded_cell + [None] * (len(suffixes) - len(expanded_cell))
        writer.writerow(values)
    return buffer.getvalue()
