"""A run's verdicts, as pytest prints them when it ends."""

from collections.abc import Iterator, Mapping

from depthwall.text import align_columns, escape_unprintable
from prereg.document import PredictionResult, RunReport
from prereg.document.remarks import list_remarks
from prereg.figure import Figure, format_number
from prereg.presentation import Table
from prereg.render.checks import list_check_views, list_notes
from prereg.render.formatting import format_without_interval
from prereg.render.labels import FigureLabeler
from prereg.verdicts.status import Verdict

type SummaryLine = tuple[str, Verdict | None]


def format_summary(report: RunReport) -> list[SummaryLine]:
    """Return printable lines. The first line of a prediction comes with its verdict, for colouring."""
    footer = [""]
    for name, study in report.studies.items():
        figures = report.get_study_figures(name)
        for table in study.page.tables:
            footer += _format_table(table.restrict_to(figures), figures)
        footer += [study.page.problem] if study.page.problem else []
    footer += list_remarks(report)
    provenance = report.provenance
    if provenance.model and not provenance.published:
        call_summary = (
            f"{provenance.model_calls:,} model calls in this run, {provenance.tokens.replies:,} replies used"
        )
        footer.append(f"{provenance.model} on {provenance.backend}: {call_summary}.")
    return [*_format_verdicts(report), *((escape_unprintable(text), None) for text in footer)]


def _format_verdicts(report: RunReport) -> Iterator[SummaryLine]:
    width = max((len(escape_unprintable(id)) for id in report.predictions), default=0) + 2
    for id, result in report.predictions.items():
        marks = f" ({', '.join(result.marks)})" if result.marks else ""
        statement = escape_unprintable(result.statement + marks)
        yield f"{escape_unprintable(id):<{width}}{result.verdict:<14}{statement}", result.verdict
        notes = [line for note in list_notes(report, id) for line in note.split("\n")]
        for line in [*format_figure_lines(result, report), *notes]:
            yield " " * width + escape_unprintable(line), None


def format_figure_lines(result: PredictionResult, report: RunReport | None = None) -> Iterator[str]:
    """Yield each check and control with its sides, and then each other figure."""
    previous_details: list[str] = []
    for view in list_check_views(result, report):
        prefix = "control " if view.is_control else ""
        requirement = f"{view.check.relation} {format_number(view.check.threshold)}"
        yield f"{prefix}{view.status}: {view.label} = {view.figure}, needs {requirement}"
        sides = " against ".join(
            f"{label} {format_without_interval(side.figure)}" for label, side in view.sides
        )
        details = [sides, *view.explanations]
        if details != previous_details:  # a figure and its bound have the same ones
            yield from (f"  {line}" for line in details if line)
        previous_details = details
    labeler = FigureLabeler(result, report)
    yield from (f"{labeler.get_label(name)} = {figure}" for name, figure in result.other_figures.items())


def _format_table(table: Table, figures: Mapping[str, Figure]) -> list[str]:
    def format_cell(cell: str) -> str:
        if (name := table.get_figure_name(cell)) is None:
            return escape_unprintable(cell)
        return format_without_interval(figures[name]) if name in figures else ""

    if not table.rows:
        return []
    label_count = sum(table.get_figure_name(cell) is None for cell in table.rows[0])
    rows = [list(map(escape_unprintable, table.header)), *(list(map(format_cell, row)) for row in table.rows)]
    return [table.title, *align_columns(rows, text_columns=label_count), ""]
