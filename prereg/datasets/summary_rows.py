"""Detects the totals and averages that people add above or below a table."""

import math
import re
from collections.abc import Sequence

from depthwall.errors import DepthwallError
from prereg.datasets.tables import SourceTable

EDGE_ROW_COUNT = 3
MIN_ID_COUNT = 5
SUMMARY_LABEL = re.compile(
    r"(?:(?:grand |sub)?totals?|sum|average|avg|mean|overall"
    r"|summe|gesamt|(?:gesamt)?ergebnis|mittelwert|durchschnitt|moyenne|promedio|totale):?",
    re.IGNORECASE,
)


def reject_summary_rows(table: SourceTable) -> None:
    """An item may be called "sum", so a summary row must also have an empty cell or a matching total."""
    row_count = len(table.rows)
    edge_indices = {*range(row_count)[:EDGE_ROW_COUNT], *range(row_count)[-EDGE_ROW_COUNT:]}
    labels = {}
    for name in table.names:
        body = [row[name] for index, row in enumerate(table.rows) if index not in edge_indices]
        has_numeric_ids = all(map(str.isdecimal, body)) and len(set(body)) == len(body) >= MIN_ID_COUNT
        column = [row[name] for row in table.rows]
        for index in edge_indices:
            cell = column[index]
            is_label = SUMMARY_LABEL.fullmatch(cell) or (has_numeric_ids and re.fullmatch(r"\D+", cell))
            if not is_label or column.count(cell) > 1:
                continue
            # In a later column, the label may be the answer to a question.
            if name == table.names[0] or _list_unique_texts(table, index) == [cell]:
                labels[index] = cell
    data_rows = [row for index, row in enumerate(table.rows) if index not in labels] if labels else []
    for name in table.names if data_rows else ():
        column = [row[name] for row in data_rows]
        for index, label in sorted(labels.items()):
            cell = table.rows[index][name]
            if (all(column) and not cell) or _is_sum_or_mean(cell, column):
                raise DepthwallError(
                    f"{table.locate_row(index)}: the row {label!r:.40} is a summary or a note;"
                    " expected only data rows, so delete it"
                )


def _list_unique_texts(table: SourceTable, index: int) -> list[str]:
    cells = [(name, cell) for name, cell in table.rows[index].items() if any(map(str.isalpha, cell))]
    return [cell for name, cell in cells if sum(row[name] == cell for row in table.rows) == 1]


def _is_sum_or_mean(cell: str, column: Sequence[str]) -> bool:
    try:
        value, *values = (float(text.replace(",", ".")) for text in (cell, *filter(None, column)))
        total = math.fsum(values)
    except ValueError, OverflowError:
        return False
    is_mean = len(set(values)) > 1 and math.isclose(value, total / len(values), rel_tol=0.01)
    return is_mean or (len(values) > 1 and total != 0 and math.isclose(value, total, rel_tol=0.01))
