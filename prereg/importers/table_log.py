"""Reads results from a table that has one row per sample and a `task` column."""

from collections import Counter
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from prereg.datasets.items import compute_fingerprint
from prereg.datasets.label_columns import RECORD_COLUMNS, extract_labels
from prereg.datasets.readers import read_table
from prereg.datasets.spreadsheet_values import detect_decimal_mark
from prereg.datasets.tables import SourceTable, find_column, format_names, parse_id
from prereg.importers import ImportedResults, ImportOptions
from prereg.importers.scores import build_missing_columns, build_score_columns, parse_score


def read_table_log(path: Path, options: ImportOptions) -> ImportedResults:
    table = read_table(path)
    columns = {name: column for name in RECORD_COLUMNS if (column := find_column(table.names, name))}
    if "task" not in columns:
        raise DepthwallError(
            f"{path} has no column 'task' to identify each row's item; it has {format_names(table.names)}"
        )
    grades = _read_grades(table, columns, options.score)
    labels = extract_labels(table, excluded_columns=columns.values(), cluster=options.cluster)

    rows = []
    for index, (cells, grade, label) in enumerate(zip(table.rows, grades, labels, strict=True)):
        row: dict[str, Any] = {"task": None, "condition": options.condition or path.stem}
        for name in ("task", "condition", "model"):
            if name in columns:
                row[name] = parse_id(cells[columns[name]])
                if row[name] is None:
                    raise DepthwallError(
                        f"{table.locate_row(index)}: column {columns[name]!r} is empty; expected a value"
                    )
        row |= {name: parse_id(cells[columns[name]]) for name in ("outcome", "reason") if name in columns}
        row |= label | grade
        reason = _parse_missing_reason(cells.get(columns.get("missing", "")))
        if reason or all(value is None for value in grade.values()):
            row |= build_missing_columns(reason or "no result")
        rows.append(row)
    # A column that is itself the score does not make two rows different samples.
    score_column = options.score and find_column(table.names, options.score)
    keys = [tuple(value for name, value in label.items() if name != score_column) for label in labels]
    _assign_sample_indices(table, columns.get("sample"), rows, keys)
    if options.condition is not None:
        rows = _select_condition(path, rows, options.condition)
    models = {row.get("model") for row in rows}
    fingerprints = {row["task"]: compute_fingerprint(row["task"], None) for row in rows}
    return ImportedResults(
        rows, path.stat().st_mtime, fingerprints, models.pop() if len(models) == 1 else None
    )


def _read_grades(table: SourceTable, columns: dict[str, str], score: str | None) -> list[dict[str, Any]]:
    """Return each row's `success`, its `score`, or both."""
    if score is not None:
        return build_score_columns(_parse_column(table, table.get_column_name(score, "score")))
    if "success" not in columns:
        if "score" in columns:
            return build_score_columns(_parse_column(table, columns["score"]))
        raise DepthwallError(
            f"{table.source} has no column 'success' or 'score'; "
            f"pass score= one of {format_names(table.names)}"
        )
    grades: list[dict[str, Any]] = []
    for index, value in enumerate(_parse_column(table, columns["success"])):
        if value not in (0, 1, None):
            raise DepthwallError(
                f"{table.locate_row(index)}: column {columns['success']!r} holds {value}; expected true or "
                f"false. To read it as a score, pass score={columns['success']!r}"
            )
        grades.append({"success": None if value is None else value == 1})
    if "score" in columns:
        for grade, value in zip(grades, _parse_column(table, columns["score"]), strict=True):
            grade["score"] = value
    return grades


def _parse_column(table: SourceTable, column: str) -> list[float | None]:
    cells = [row[column] for row in table.rows]
    # Some spreadsheets write quoted decimal commas in a comma-delimited file.
    is_ambiguous = column in table.decimal_marks or any(
        isinstance(cell, str) and "," in cell for cell in cells
    )
    decimal_mark = detect_decimal_mark(cells, None if is_ambiguous else ".")
    return [
        parse_score(cell, f"{table.locate_row(index)}, column {column!r}", decimal_mark)
        for index, cell in enumerate(cells)
    ]


def _parse_missing_reason(cell: Any) -> str | None:
    """The `missing` column holds either reasons or bools."""
    try:
        return "marked as missing" if parse_score(cell, "") else None
    except DepthwallError:
        return str(cell)


def _assign_sample_indices(
    table: SourceTable, column: str | None, rows: list[dict[str, Any]], label_keys: list[tuple[Any, ...]]
) -> None:
    """Without a `sample` column, a task's rows are its samples in order."""
    sample_counts: Counter[tuple[Any, ...]] = Counter()
    row_indices: dict[tuple[Any, ...], int] = {}
    numbers = _parse_column(table, column) if column else []
    for index, row in enumerate(rows):
        task_key = (row["task"], row["condition"], row.get("model"))
        number = numbers[index] if column else float(sample_counts[task_key])
        sample_counts[task_key] += 1
        if number is None or number < 0 or not number.is_integer():
            raise DepthwallError(
                f"{table.locate_row(index)}: column {column!r} holds {number}; "
                "expected a non-negative integer"
            )
        row["sample"] = int(number)
        first_index = row_indices.setdefault((*task_key, number, *label_keys[index]), index)
        if first_index != index:
            raise DepthwallError(
                f"{table.locate_row(index)}: sample {number:.0f} of task {row['task']!r} "
                f"is also at {table.locate_row(first_index)}"
                "; expected one row for each task and sample"
            )


def _select_condition(path: Path, rows: list[dict[str, Any]], condition: str) -> list[dict[str, Any]]:
    """Rename a table's only condition, or select one of several. Conditions are never merged."""
    conditions = list(dict.fromkeys(row["condition"] for row in rows))
    if len(conditions) == 1:
        return [row | {"condition": condition} for row in rows]
    if condition not in conditions:
        raise DepthwallError(
            f"{path} has no condition {condition!r}; expected one of {format_names(conditions)}"
        )
    return [row for row in rows if row["condition"] == condition]
