"""Tables as data, which each output format lays out in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prereg.figure import Figure
from prereg.render.chart_data import ChartData
from prereg.render.view_model import FigureSource, GroupResults, PredictionRun, ReportView, StudyView

CHECK_HEADER = ["figure", "value", "test", "outcome"]


class FigureCell(NamedTuple):
    """A cell for a figure, which the run may lack."""

    figure: Figure | None
    source: FigureSource | None = None
    headings: Sequence[str] = ()
    """The labels of its row and its column."""

    def __str__(self) -> str:
        return str(self.figure or "")


type TableRow = list[str | FigureCell]


@dataclass(frozen=True, eq=False)
class TableData:
    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[TableRow]
    caption: str = ""


def _make_cell(results: GroupResults, name: str, headings: Sequence[str] = ()) -> FigureCell:
    return FigureCell(results.figures.get(name), results.sources.get(name), headings)


def build_chart_table(chart: ChartData) -> TableData:
    cells = {
        (point.category, point.series, point.model): FigureCell(
            point.figure, point.source, [point.category, point.series]
        )
        for point in chart.points
    }
    models, has_series = chart.models, any(chart.series)
    rows: list[TableRow] = []
    for category in chart.categories:
        for series in chart.series:
            figures = [cells.get((category, series, model), FigureCell(None)) for model in models]
            if any(cell.figure for cell in figures):
                rows.append([category, series, *figures] if has_series else [category, *figures])
    label_columns = [chart.axis or "point", *(["series"] if has_series else [])]
    value_columns = models if len(models) > 1 else [chart.measure or "value"]
    return TableData(chart.name, chart.title, [*label_columns, *value_columns], rows)


def build_declared_tables(view: ReportView, study: StudyView) -> Iterator[TableData]:
    for declared_table in study.tables:
        for results in study.group_results:
            table = declared_table.restrict_to(results.figures)
            rows: list[TableRow] = [
                [
                    _make_cell(results, name, [*row, heading])
                    if (name := table.get_figure_name(cell))
                    else cell
                    for heading, cell in zip(table.header, row, strict=True)
                ]
                for row in table.rows
            ]
            title = f"{table.title}: {results.group.title}" if view.has_several_groups else table.title
            if rows:
                yield TableData(table.name or table.title, title, table.header, rows, table.caption)


def build_verdict_table(view: ReportView) -> TableData:
    published_labels = [prediction.published.label for prediction in view.predictions if prediction.published]
    titles = [group.title for group in view.groups] if view.has_several_groups else ["verdict"]
    rows: list[TableRow] = []
    for prediction in view.predictions:
        row: TableRow = [prediction.id, prediction.statement]
        for run in map(prediction.get_run, view.groups):
            row.append(", ".join([run.result.verdict, *run.result.marks]) if run else "")
        if published_labels:
            row.append(prediction.published.verdict if prediction.published else "")
        rows.append(row)
    for id, statement in view.predictions_not_run.items():
        rows.append([id, statement, *["locked, not run"] * len(titles), *[""] * len(published_labels[:1])])
    return TableData("verdicts", "Verdicts", ["id", "statement", *titles, *published_labels[:1]], rows)


def list_check_rows(run: PredictionRun) -> list[TableRow]:
    """Return a row for each check and control, each of their sides, and each other figure."""
    rows: list[TableRow] = []
    for view in run.checks:
        status = f"control {view.status}" if view.is_control else view.status
        rows.append([view.label, FigureCell(view.figure), view.requirement, status])
        rows += [[f"side: {label}", FigureCell(side.figure), "", ""] for label, side in view.sides]
    for name, figure in run.other_figures.items():
        rows.append([run.labeler.get_label(name), FigureCell(figure), "", ""])
    return rows


def build_check_table(view: ReportView) -> TableData:
    runs = [run for prediction in view.predictions for run in prediction.runs]
    rows: list[TableRow] = [[run.id, *row, run.group.title] for run in runs for row in list_check_rows(run)]
    return TableData("checks", "The figures behind each verdict", ["id", *CHECK_HEADER, "model"], rows)


def build_figure_table(view: ReportView, study: StudyView) -> TableData:
    """List every figure by the name that a study's declarations must use."""
    all_results, published = study.group_results, study.published_figures
    titles = [results.group.title for results in all_results] if view.has_several_groups else ["value"]
    rows: list[TableRow] = []
    for name in dict.fromkeys(name for results in all_results for name in results.figures):
        rows.append([name, *(_make_cell(results, name) for results in all_results)])
        if published:
            rows[-1].append(FigureCell(published.get(name)))
    header = ["figure", *titles, *([study.published_label] if published else [])]
    return TableData("figures", "Every figure", header, rows)
