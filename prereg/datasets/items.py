"""The items of a dataset."""

import datetime
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from depthwall.errors import DepthwallError
from prereg.datasets.label_columns import extract_labels
from prereg.datasets.readers import read_table
from prereg.datasets.tables import SourceTable, build_table, find_column, format_names, parse_id

type Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass(slots=True, eq=False, repr=False)
class Item(Mapping[str, Any]):
    """One row of a dataset.

    Attributes:
        id: The item's identifier, which is `task` in its records.
        cells: Every cell of the row, by column name.
        columns: The short cells that are copied into its records.
        fingerprint: A hash of `id` and `cells`.
        cluster: The identifier of the item's declared cluster, or None if the study declares none.
        decimal_marks: See `SourceTable.decimal_marks`.
    """

    id: str
    cells: dict[str, Any]
    columns: dict[str, Any]
    fingerprint: str
    cluster: str | None = None
    decimal_marks: Mapping[str, str | None] | None = None

    def __getitem__(self, column: str) -> Any:
        name = find_column(self.cells, column)
        if name is None:
            raise DepthwallError(
                f"the items have no column {column!r}; expected one of {format_names(self.cells)}"
            )
        return self.cells[name]

    def __contains__(self, column: object) -> bool:
        return find_column(self.cells, str(column)) is not None

    def get(self, column: str, default: Any = None) -> Any:
        return self[column] if column in self else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"Item({self.id!r}, {self.cells!r})"


def describe_item(item: Mapping[str, Any]) -> str:
    """Name an item in an error message. A notebook may pass a scorer a plain dictionary."""
    return f"item {item.id}" if isinstance(item, Item) else "the item"


def read_items(
    source: Source, id: str = "id", directory: Path = Path(), cluster: str | None = None
) -> list[Item]:
    """Read one item per row.

    Args:
        source: A path, or an iterable of mappings.
        id: The id column. Without a column named "id", the default is the row number, from 1.
        directory: The base of a relative path.
        cluster: The column that identifies each item's cluster.

    Returns:
        The items, in the source's order.
    """
    table = _load_table(source, directory)
    id_column = find_column(table.names, id) if id == "id" else table.get_column_name(id, "id")
    labels = extract_labels(table, excluded_columns=[id_column], cluster=cluster)
    items = []
    for index, item_id in enumerate(_read_ids(table, id_column)):
        cells, columns = table.rows[index], labels[index]
        try:
            fingerprint = compute_fingerprint(item_id, cells)
        except (TypeError, ValueError) as error:
            raise DepthwallError(
                f"{table.locate_row(index)}: {error}; drop that column or convert it to text"
            ) from error
        cluster_id = None if cluster is None else columns["cluster"]
        items.append(Item(item_id, cells, columns, fingerprint, cluster_id, table.decimal_marks))
    return items


def _load_table(source: Source, directory: Path) -> SourceTable:
    if isinstance(source, str | os.PathLike):
        return read_table(directory / Path(source).expanduser())
    if isinstance(source, Mapping):
        raise DepthwallError(
            f"source is one mapping, with the keys {format_names(source):.200}; "
            "pass a list of rows, or choose one split"
        )
    if hasattr(source, "iterrows"):  # iterating a data frame gives its column names
        source = source.to_dict("records")  # type: ignore[attr-defined]
    if not isinstance(source, Iterable):
        raise DepthwallError(f"source is {source!r:.60}; expected a path or an iterable of mappings")
    table = build_table(source, "the items")
    if not table.rows:
        raise DepthwallError("source has no items: the iterable is empty or exhausted; expected at least one")
    return table


def _read_ids(table: SourceTable, column: str | None) -> list[str]:
    if column is None:
        return [str(number) for number in range(1, len(table.rows) + 1)]
    row_indices: dict[str, int] = {}
    for index, row in enumerate(table.rows):
        item_id = parse_id(row[column])
        if item_id is None:
            raise DepthwallError(
                f"{table.locate_row(index)}: column {column!r} holds {row[column]!r:.40}; expected an id"
            )
        if item_id in row_indices:
            raise DepthwallError(
                f"{table.locate_row(index)}: column {column!r} repeats the id {item_id!r} of "
                f"{table.locate_row(row_indices[item_id])}; expected a unique id for each item"
            )
        row_indices[item_id] = index
    return list(row_indices)


def _encode_cell(cell: Any) -> Any:
    if isinstance(
        cell, datetime.date | datetime.time | datetime.timedelta | Decimal | Fraction | UUID | PurePath
    ):
        return str(cell)
    if isinstance(cell, bytes):
        return hashlib.sha256(cell).hexdigest()
    if isinstance(cell, set | frozenset):
        return sorted(map(CELL_ENCODER.encode, cell))
    if isinstance(cell, Mapping):
        return dict(cell)
    if hasattr(cell, "tolist"):
        return cell.tolist()
    raise TypeError(f"a cell holds a {type(cell).__name__}, which cannot be hashed; expected a JSON value")


CELL_ENCODER = json.JSONEncoder(sort_keys=True, default=_encode_cell)


def compute_fingerprint(item_id: str, content: Any) -> str:
    return hashlib.sha256(CELL_ENCODER.encode([item_id, content]).encode()).hexdigest()[:24]
