"""Selects the columns of a table that are copied into records, so that rules can filter by them."""

import hashlib
import math
import re
from collections.abc import Iterable
from typing import Any

from depthwall.errors import DepthwallError
from prereg.datasets.spreadsheet_values import BOOLEANS, normalize_decimal
from prereg.datasets.tables import SourceTable, parse_id

MAX_LABEL_LENGTH = 64
CANONICAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?(e-[0-9]{1,3})?")
# A data column with one of these names gets the prefix `item_`, so that it cannot shadow the record's own.
RECORD_COLUMNS = frozenset(
    {"task", "condition", "sample", "model", "success", "score", "outcome", "reason", "missing"}
)


def extract_labels(
    table: SourceTable, excluded_columns: Iterable[str | None] = (), cluster: str | None = None
) -> list[dict[str, Any]]:
    """Return each row's short scalar cells, and its `cluster` identifier if `cluster` names a column."""
    excluded_names = set(excluded_columns)
    reserved_names = RECORD_COLUMNS if cluster is None else RECORD_COLUMNS | {"cluster"}
    labels: list[dict[str, Any]] = [{} for _ in table.rows]
    for name in table.names:
        cells = [row[name] for row in table.rows]
        if name in excluded_names or not all(map(_is_label, cells)):
            continue
        cells = [None if cell == "" else cell for cell in cells]
        if table.is_untyped:
            cells = _infer_types(cells, table.decimal_marks.get(name, "."))
        column = f"item_{name}" if name in reserved_names else name
        for row, cell in zip(labels, cells, strict=True):
            row[column] = cell
    if cluster is not None:
        for row, cluster_id in zip(labels, _read_cluster_ids(table, cluster), strict=True):
            row["cluster"] = cluster_id
    return labels


def _read_cluster_ids(table: SourceTable, cluster: str) -> list[str]:
    """Cells that differ only in letter case or whitespace share an identifier."""
    column = table.get_column_name(cluster, "cluster")
    ids_by_key: dict[str, str] = {}
    cluster_ids = []
    for index, row in enumerate(table.rows):
        cell = row[column]
        text = repr(cell) if cell and isinstance(cell, list | tuple | dict) else parse_id(cell)
        if text is None:  # the CSV export of a merged cell leaves the rest of its cluster empty
            raise DepthwallError(
                f"{table.locate_row(index)}: cluster column {column!r} is empty; "
                "expected a value in every row"
            )
        key = " ".join(text.casefold().split())
        if key not in ids_by_key:
            ids_by_key[key] = text if _is_label(text) else hashlib.sha256(key.encode()).hexdigest()[:16]
        cluster_ids.append(ids_by_key[key])
    return cluster_ids


def _is_label(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) <= MAX_LABEL_LENGTH and "\n" not in cell
    if isinstance(cell, float):
        return math.isfinite(cell)
    return cell is None or isinstance(cell, int)


def _infer_types(cells: list[str | None], decimal_mark: str | None) -> list[Any]:
    """Convert a column to bools or numbers, if every cell converts and distinct numbers stay distinct."""
    texts = {cell for cell in cells if cell is not None}
    # A spreadsheet writes a translated boolean in uppercase. In another case it is an ordinary word.
    if all(text.casefold() in (BOOLEANS if text.isupper() else ("true", "false")) for text in texts):
        return [None if cell is None else BOOLEANS[cell.casefold()] for cell in cells]
    numbers: dict[str | None, float | None] = {None: None}
    for text in texts:
        digits = normalize_decimal(text, ",") if decimal_mark == "," else text
        if not CANONICAL_NUMBER.fullmatch(digits):  # 007 is a code
            return cells
        numbers[text] = int(digits) if digits.lstrip("-").isdigit() else float(digits)
    if len(set(numbers.values())) < len(numbers):
        return cells
    return [numbers[cell] for cell in cells]
