"""Converts the records of a study with a format 1 or 2 lock for its predictions under the interval rule.

Such a study scores every reply and forms no implicit clusters, as it did when it was locked. Two extra
columns keep what the current rules would have recorded.
"""

from dataclasses import replace

from prereg.statistics.records import Records, Row

UNGRADED_COLUMN = "legacy_ungraded"
"""The reason why the current rules would not have scored the reply."""
CLUSTER_COLUMN = "legacy_cluster"
CUT_OFF = "cut_off"


def add_cluster_column(rows: list[Row], clustered_rows: list[Row]) -> list[Row]:
    if clustered_rows is rows:
        return rows
    pairs = zip(rows, clustered_rows, strict=True)
    return [row | {CLUSTER_COLUMN: clustered_row["cluster"]} for row, clustered_row in pairs]


def convert_legacy_records(records: Records) -> Records:
    if not (records.has(UNGRADED_COLUMN) or records.has(CLUSTER_COLUMN)):
        return records
    columns = records.columns
    rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    return replace(Records.of(map(_convert_row, rows)), evidence_key=records.evidence_key)


def _convert_row(row: Row) -> Row:
    if (cluster := row.pop(CLUSTER_COLUMN, None)) is not None:
        row["cluster"] = cluster
    if not (reason := row.pop(UNGRADED_COLUMN, None)):
        return row
    cleared_row = row | dict.fromkeys(row.keys() & {"success", "score", "outcome"})
    if reason == CUT_OFF and row.get("success") is not None:
        return cleared_row | {"success": False, "outcome": CUT_OFF}
    return cleared_row | {"missing": reason}
