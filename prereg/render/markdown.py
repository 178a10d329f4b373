"""A Markdown write-up, with each table also as LaTeX and CSV, and each chart as PNG and PDF."""

from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from depthwall.text import escape_markdown, format_code_block
from prereg.render import reproduction, rule_text, summary_text, tables
from prereg.render.chart_data import ChartData, build_charts
from prereg.render.charts import draw_chart
from prereg.render.export import format_csv, format_latex
from prereg.render.formatting import format_markdown_list
from prereg.render.glossary import Glossary
from prereg.render.output_manifest import encode_text
from prereg.render.slugs import SlugRegistry
from prereg.render.tables import TableData, TableRow
from prereg.render.view_model import VERDICT_SYMBOLS, PredictionView, ReportView, StudyView


def _format_table(header: Sequence[str], rows: Sequence[TableRow]) -> str:
    lines = [
        map(escape_markdown, header),
        ["---"] * len(header),
        *(map(escape_markdown, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _format_heading(level: int, text: str) -> str:
    return f"{'#' * level} {escape_markdown(text)}"


class _MarkdownRenderer:
    def __init__(self, view: ReportView, asset_directory: str) -> None:
        self.view, self.asset_directory = view, asset_directory
        self.files: dict[str, bytes] = {}
        self._slugs = SlugRegistry()

    def export_table(self, table: TableData) -> str:
        name = self._slugs.create_slug(table.name)
        self.files[f"{name}.tex"] = encode_text(format_latex(table))
        self.files[f"{name}.csv"] = encode_text(format_csv(table))
        return name

    def render_document(self) -> Iterator[str]:
        view, verdicts = self.view, tables.build_verdict_table(self.view)
        self.export_table(verdicts)
        self.export_table(tables.build_check_table(view))
        yield _format_heading(1, summary_text.get_question(view.studies[0]))
        yield escape_markdown("; ".join(group.title for group in view.groups))
        yield from self.render_headlines(view.studies[0])
        yield from map(escape_markdown, view.remarks)
        yield from ("## Verdicts", _format_table(verdicts.header, verdicts.rows))
        for group in view.groups:
            suffix = f" of {group.title}" if view.has_several_groups else ""
            for chain in summary_text.list_gate_chains(group.predictions):
                steps = (f"{id} ({group.predictions[id].verdict})" for id in chain)
                yield escape_markdown(f"Gates{suffix}: {' → '.join(steps)}")
        for study in view.studies:
            yield from self.render_study(study)
        yield from self.render_reproduction()
        yield from map(escape_markdown, view.credits)

    def render_headlines(self, study: StudyView) -> Iterator[str]:
        for results in study.group_results:
            prefix = f"**{escape_markdown(results.group.title)}.** " if self.view.has_several_groups else ""
            yield prefix + escape_markdown(summary_text.build_headline(study, results))

    def render_study(self, study: StudyView) -> Iterator[str]:
        yield _format_heading(2, study.title)
        if study is not self.view.studies[0]:
            yield escape_markdown(summary_text.get_question(study))
            yield from self.render_headlines(study)
        for chart in build_charts(self.view, study):
            yield from self.render_chart(chart)
        for table in tables.build_declared_tables(self.view, study):
            self.export_table(table)
            yield from (_format_heading(3, table.title), escape_markdown(table.caption))
            yield _format_table(table.header, table.rows)
        for prediction in study.predictions:
            yield from self.render_prediction(prediction)
        self.export_table(tables.build_figure_table(self.view, study))

    def render_chart(self, chart: ChartData) -> Iterator[str]:
        table = tables.build_chart_table(chart)
        name = self.export_table(table)
        png, pdf = draw_chart(chart, "png", "pdf")
        self.files |= {f"{name}.png": png.data, f"{name}.pdf": pdf.data}
        url = quote(f"{self.asset_directory}/{name}.png", errors="surrogateescape")
        yield _format_heading(3, chart.title)
        yield f"![{escape_markdown(chart.title)}]({url})"
        yield escape_markdown(chart.full_caption)
        yield format_markdown_list(f"published fault: {fault}" for fault in chart.faults)
        yield _format_table(table.header, table.rows)

    def render_prediction(self, prediction: PredictionView) -> Iterator[str]:
        yield _format_heading(3, f"{prediction.id}: {prediction.statement}")
        for run in prediction.runs:
            result = run.result
            prefix = f"{run.group.title}: " if self.view.has_several_groups else ""
            verdict = (
                f"{prefix}{VERDICT_SYMBOLS[result.verdict]} {', '.join([result.verdict, *result.marks])}."
            )
            rule = rule_text.describe_rule(result, run.checks)
            yield f"**{escape_markdown(verdict)}** {escape_markdown(rule)}".strip()
            yield _format_table(tables.CHECK_HEADER, tables.list_check_rows(run))
            explanations = [f"{view.label}: {text}" for view in run.checks for text in view.explanations]
            registration = rule_text.describe_registration(result)
            yield format_markdown_list([*explanations, *run.notes, *registration, *map(str, run.amendments)])
            if result.excluded_tasks:
                yield escape_markdown(f"Excluded items: {', '.join(result.excluded_tasks)}.")
            if result.source_diff:
                yield from ("Edits since the lock:", format_code_block(result.source_diff, "diff"))
        for source in dict.fromkeys(tuple(run.result.rule) for run in prediction.runs):
            yield format_code_block(source, "python")
        if published := prediction.published:
            yield escape_markdown(f"{published.label}: {published.verdict}.")
            yield format_markdown_list(f"published fault: {fault}" for fault in published.faults)

    def render_reproduction(self) -> Iterator[str]:
        yield "## Reproducing this"
        yield from self.render_steps([reproduction.build_install_step(self.view.groups)])
        for group in self.view.groups:
            table = reproduction.build_provenance_table(group)
            self.export_table(table)
            yield _format_heading(3, group.title)
            yield from self.render_steps(step for run in group.runs for step in reproduction.list_steps(run))
            yield _format_table(table.header, table.rows)

    def render_steps(self, steps: Iterable[reproduction.ReproductionStep]) -> Iterator[str]:
        for instruction, commands in steps:
            yield from (escape_markdown(instruction), format_code_block(commands, "sh"))


def render_markdown(view: ReportView, asset_directory: str) -> tuple[str, dict[str, bytes]]:
    """Return the text, and the files that it expects in `asset_directory`."""
    renderer = _MarkdownRenderer(view, asset_directory)
    blocks = list(renderer.render_document())
    prose_blocks = (block.replace("\\_", "_") for block in blocks if not block.startswith("```"))
    terms = Glossary(view.terms).find_terms(*prose_blocks)
    entries = (
        f"- **{escape_markdown(text)}**: {escape_markdown(description)}." for text, description in terms
    )
    return "\n\n".join(filter(None, [*blocks, "## Terms", "\n".join(entries)])) + "\n\n", renderer.files
