"""Records: the rows of one evidence function, and the statistics that a rule computes from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prereg.statistics import missing
from prereg.statistics.column_reader import ColumnView, TrackedRow, get_column, read_column
from prereg.statistics.column_statistics import build_any_hit, build_grouped, build_pass_at, build_share
from prereg.statistics.column_store import ColumnTable, Indices, LazyMapping, build_table
from prereg.statistics.derivation import Derivation, Selection
from prereg.statistics.estimates import Estimate, MissingBounds, SourceCells
from prereg.statistics.exact import RecordError
from prereg.statistics.filters import match_rows
from prereg.statistics.logistic import Logistic
from prereg.statistics.samples import Mean, Median, Sample
from prereg.verdicts.recorder import get_recorder

if TYPE_CHECKING:
    import pandas

type Row = dict[str, Any]

_CELL_PREFIXES = {"depth": "d", "destructive": "k"}
"""Figure names such as `d3k2` are stored in locks and reports, so these columns keep their abbreviations."""


@dataclass(frozen=True, eq=False)
class Records:
    """A selection of rows, each with a `task`, a `condition` and any other columns."""

    table: ColumnTable
    """All rows of the evidence, against which column names are validated."""
    row_indices: Indices
    label: str = ""
    selection: Selection | None = ()
    uncertain_rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    """Missing samples that a filter excluded, but might have selected had they been graded."""
    evidence_key: str | None = None

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]] | pandas.DataFrame) -> Records:
        """Build records from rows.

        Args:
            rows: Dictionaries or a pandas `DataFrame`. A cell that a row lacks is None.

        Returns:
            The records.
        """
        if hasattr(rows, "iloc") and hasattr(rows, "items"):  # detects a DataFrame without importing pandas
            return cls.from_columns({name: _convert_series(series) for name, series in rows.items()})
        row_list = list(rows)
        names = dict.fromkeys(["task", "condition"])
        for index, row in enumerate(row_list):
            if not isinstance(row, Mapping):
                raise RecordError(f"Invalid record {row!r} in row {index + 1}; expected a dictionary")
            names.update(row)
        return cls.from_columns({name: [row.get(name) for row in row_list] for name in names})

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any] | NDArray[Any]]) -> Records:
        """Build records from columns, as a report stores them.

        Args:
            columns: One list of cells per column, including `task` and `condition`.

        Returns:
            The records.
        """
        return cls(build_table(columns), np.arange(len(columns["task"])))

    def __post_init__(self) -> None:
        self.row_indices.flags.writeable = False

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        """The cells, without validation and without recording a read."""
        return LazyMapping(self.table, lambda name: self.table[name].get_cells(self.row_indices))

    def __repr__(self) -> str:
        return f"<{len(self.row_indices)} records: {self.label or 'all'}>"

    def __len__(self) -> int:
        if len(self.uncertain_rows):  # the length depends on missing samples
            self._record_raw_read("*")
        return len(self.row_indices)

    def __iter__(self) -> Iterator[Row]:
        self._record_raw_read("*")
        on_read = cache(self._record_raw_read)
        for cells in zip(*self.columns.values(), strict=True):
            yield TrackedRow(zip(self.table, cells, strict=True), on_read)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._read_raw(column).column.get_cells(self.row_indices)

    def to_pandas(self) -> pandas.DataFrame:
        """Return a copy as a `DataFrame`. A column with None cells gets a nullable dtype."""
        import pandas

        for name in ("*", *self.table):
            self._record_raw_read(name)
        lists = {name: cells.tolist() for name, cells in self.columns.items()}
        return pandas.DataFrame(
            {name: pandas.array(cells) if None in cells else cells for name, cells in lists.items()}
        )

    def has(self, column: str) -> bool:
        """Check for a column that may not exist.

        Args:
            column: The name of a column.

        Returns:
            Whether any of these rows has a value in it.
        """
        is_present = column in self.table
        if is_present and not self.table[column].is_none(self.row_indices).all():
            return True
        if len(self.uncertain_rows) or (is_present and self._is_unknown(self.row_indices, column).any()):
            self._record_raw_read(column)  # a missing sample might have had a value
        return False

    def take(self, rows: NDArray[Any], label: str | None = None) -> Records:
        """Select rows by position.

        Args:
            rows: A boolean mask or an array of indices.
            label: Replaces the label in the names of estimates.

        Returns:
            The selected records.
        """
        return replace(self, row_indices=self.row_indices[rows], label=label or self.label, selection=None)

    def where(self, condition: str | Sequence[str] | None = None, **filters: Any) -> Records:
        """Select rows.

        Args:
            condition: The name of a condition, or several.
            **filters: The required value of each column. A collection accepts any of its members.

        Returns:
            The matching records.
        """
        if condition is not None:
            filters = {"condition": condition, **filters}
        table, recorder = self.table, get_recorder()
        rows, uncertain_rows = self.row_indices, self.uncertain_rows
        for name, value in filters.items():
            is_match = match_rows(table, rows, name, value)
            if len(uncertain_rows):
                is_possible = match_rows(table, uncertain_rows, name, value)
                uncertain_rows = uncertain_rows[is_possible | self._is_unknown(uncertain_rows, name)]
            if name == "missing":  # excluded deliberately, but still reported
                recorder.record_missing(table, rows[missing.has_missing_reason(table, rows)].tolist())
            elif (is_unknown := self._is_unknown(rows, name)).any():
                uncertain_rows = np.union1d(uncertain_rows, rows[is_unknown & ~is_match])
            rows = rows[is_match]
            recorder.reads.append((Records(table, rows[:0]), name))
        label = " ".join(filter(None, [self.label, *_format_filters(filters)]))
        selection = None if self.selection is None else (*self.selection, filters)
        records = Records(table, rows, label, selection, uncertain_rows, self.evidence_key)
        if condition is not None:
            recorder.reads.append((records, "condition"))
        return records

    def cell(self, depth: int, destructive: int) -> Records:
        """Select one cell of a grid of induction tasks.

        Args:
            depth: The value of the column `depth`.
            destructive: The value of the column `destructive`.

        Returns:
            The matching records, labelled like `d3k2`.
        """
        return self.where(depth=depth, destructive=destructive)

    def levels(self, column: str) -> list[Any]:
        """List a column's distinct values.

        Args:
            column: The name of a column.

        Returns:
            The values other than None, in order of appearance.
        """
        return list(dict.fromkeys(self._read_raw(column).cells.tolist()))

    def by_task(self, column: str = "success") -> dict[str, list[Any]]:
        """Group a column by task.

        Args:
            column: The name of a column.

        Returns:
            Each task's values, without those that are None.
        """
        view = self._read_raw(column, drops_none=True)
        task_cells: dict[str, list[Any]] = {}
        for task, cell in zip(self.table["task"].get_cells(view.row_indices), view.cells, strict=True):
            task_cells.setdefault(task, []).append(cell)
        return task_cells

    def solved(self, column: str = "success") -> dict[str, bool]:
        """Reduce each task's samples to one bool.

        Args:
            column: A Boolean column.

        Returns:
            For each task, whether any of its samples is true.
        """
        view = self._read_raw(column, drops_none=True).validate_rows(is_pooled=False)
        return dict(zip(view.tasks.tolist(), (view.hit_counts > 0).tolist(), strict=True))

    def count(self, name: str) -> Estimate:
        """Count the rows.

        Args:
            name: The name shown in the report.

        Returns:
            An exact estimate, with no interval.
        """
        recorder, estimate = get_recorder(), Estimate(name, len(self.row_indices))
        recorder.reads.append((self, "*"))
        if not (uncertain_count := len(self.uncertain_rows)):
            return estimate
        recorder.record_missing(self.table, self.uncertain_rows.tolist())
        max_estimate = Estimate(name, len(self.row_indices) + uncertain_count)
        return replace(estimate, missing=MissingBounds(uncertain_count, estimate, max_estimate))

    def rate(self, column: str = "success") -> Estimate:
        """Estimate the proportion of tasks on which at least one sample is true.

        Args:
            column: A Boolean column.

        Returns:
            The estimate.
        """
        suffix = "rate" if column == "success" else column
        return self._build_estimate("rate", suffix, column, build_any_hit, is_pooled=False)

    def pass_at(self, k: int) -> Estimate:
        """Estimate, without bias, the probability that k samples of a task include a success.

        Args:
            k: At most the number of samples of each task.

        Returns:
            The estimate.
        """
        if not isinstance(k, int | np.integer) or k < 1:
            raise RecordError(f"Invalid k={k!r} for pass_at; expected an integer of 1 or more")
        # A row can summarise k samples that were not stored individually.
        is_summary = set(self.columns.get("best_of", ())) == {k}
        missing_tasks = set(self.table["task"].get_cells(self._find_missing_rows("success")))
        build_sample = build_any_hit if is_summary else partial(build_pass_at, k, missing_tasks)
        return self._build_estimate(f"pass@{k}", f"pass@{k}", "success", build_sample, is_pooled=False)

    def share(self, column: str = "success") -> Estimate:
        """Estimate the proportion of samples that are true.

        Args:
            column: A Boolean column.

        Returns:
            The estimate.
        """
        return self._build_estimate("share", f"{column} per sample", column, build_share, is_pooled=True)

    def mean(self, column: str) -> Estimate:
        """Estimate the mean over tasks of each task's mean.

        Args:
            column: A numeric column.

        Returns:
            The estimate.
        """
        return self._build_estimate(
            "mean", f"mean {column}", column, partial(build_grouped, Mean), is_pooled=True
        )

    def median(self, column: str) -> Estimate:
        """Estimate the median over all rows.

        Args:
            column: A numeric column.

        Returns:
            The estimate.
        """
        return self._build_estimate(
            "median", f"median {column}", column, partial(build_grouped, Median), is_pooled=True
        )

    def logistic(self, *predictors: str) -> Logistic:
        """Fit a logistic regression of whether each task was solved.

        Args:
            *predictors: Numeric columns that have one value per task.

        Returns:
            The fit.
        """
        rows = self.row_indices
        for name in ("success", *predictors):
            rows = Records(self.table, rows)._read_column(name).row_indices
        outcomes = read_column(self.table, rows, "success").validate_rows(is_pooled=False)
        fit = Logistic.from_columns(outcomes, predictors)
        missing_rows = np.unique(np.concatenate([*map(self._find_missing_rows, ("success", *predictors))]))
        get_recorder().record_missing(self.table, missing_rows.tolist())
        return fit.add_missing(outcomes, predictors, missing_rows) if len(missing_rows) else fit

    def _is_unknown(self, rows: Indices, column: str) -> NDArray[np.bool_]:
        if get_recorder().omits_missing:
            return np.zeros(len(rows), bool)
        if column == "outcome":  # it names the failure of a missing sample, so it is not None
            return missing.has_missing_reason(self.table, rows)
        return missing.is_ungraded(self.table, rows, column)

    def _find_missing_rows(self, column: str) -> Indices:
        rows = self.row_indices[missing.is_missing_from_statistic(self.table, self.row_indices, column)]
        return rows[:0] if get_recorder().omits_missing else np.concatenate([rows, self.uncertain_rows])

    def _read_column(self, column: str) -> ColumnView:
        get_recorder().reads.append((self, column))
        return read_column(self.table, self.row_indices, column)

    def _read_raw(self, column: str, *, drops_none: bool = False) -> ColumnView:
        get_column(self.table, column)
        self._record_raw_read(column, drops_none=drops_none)
        return read_column(self.table, self.row_indices, column)

    def _record_raw_read(self, column: str, *, drops_none: bool = False) -> None:
        """Record that cells left the `Records` API, so that `prereg.stats` can account for their tasks."""
        recorder, rows = get_recorder(), self.uncertain_rows
        recorder.reads.append((self, column))
        if drops_none:
            rows = self._find_missing_rows(column)
        elif column in self.table:
            rows = np.concatenate([rows, self.row_indices[self._is_unknown(self.row_indices, column)]])
        if len(rows) and column != "missing":
            recorder.record_missing(self.table, rows.tolist())
            recorder.has_raw_missing_read = True
            recorder.incomplete_tasks |= dict.fromkeys(self.table["task"].get_cells(rows))
        if "cluster" in self.table:
            view = read_column(self.table, self.row_indices, "cluster")
            recorder.clusters |= zip(view.tasks, view.clusters, strict=True)  # type: ignore[arg-type]

    def _build_estimate(
        self,
        statistic: str,
        suffix: str,
        column: str,
        build_sample: Callable[[ColumnView], Sample],
        *,
        is_pooled: bool,
    ) -> Estimate:
        view = self._read_column(column).validate_rows(is_pooled=is_pooled)
        name = f"{self.label} {suffix}".strip()
        sample, bounds = build_sample(view), None
        if len(rows := self._find_missing_rows(column)):
            get_recorder().record_missing(self.table, rows.tolist())
            observed_values = view.column.levels.values[np.unique(view.codes)]
            total_count = len(self.row_indices)
            bounds = missing.bound_missing(
                lambda value: build_sample(view.impute_rows(rows, value)),
                observed_values,
                len(rows),
                total_count,
            )
        return Estimate.from_sample(
            name,
            sample,
            source=SourceCells(view.column, view.row_indices),
            derivation=Derivation(
                "statistic", (), statistic, column, self.selection, name, self.evidence_key
            ),
            missing=bounds,
        )


def _format_filters(filters: Mapping[str, Any]) -> Iterator[str]:
    for name, value in filters.items():
        value = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        if name not in _CELL_PREFIXES:
            yield str(value) if name == "condition" else f"{name}={value}"
    yield "".join(f"{_CELL_PREFIXES[name]}{filters[name]}" for name in filters if name in _CELL_PREFIXES)


def _convert_series(series: pandas.Series) -> list[Any]:
    """Convert pandas's missing values to None, except in a plain float column, where NaN may be a bug."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f":
        return list(series.tolist())
    return list(series.astype(object).where(series.notna(), None).tolist())
