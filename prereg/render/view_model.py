"""The content of a write-up, independent of its format: studies, each with every model's results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from prereg.document import Amendment, EvidenceResult, PredictionResult, RunReport
from prereg.document.definition import Definition
from prereg.document.sequential import SequentialTrace
from prereg.figure import Figure
from prereg.presentation import Chart, Page, Table
from prereg.render.checks import CheckView, list_check_views, list_notes
from prereg.render.inferred_definitions import infer_definitions
from prereg.render.labels import FigureLabeler
from prereg.render.run_groups import RunGroup, group_runs
from prereg.runs.opening import OpenRun
from prereg.verdicts.status import Verdict

VERDICT_SYMBOLS = {
    Verdict.CONFIRMED: "✓",
    Verdict.REFUTED: "✗",
    Verdict.INCONCLUSIVE: "?",
    Verdict.STOPPED: "■",
    Verdict.ERROR: "!",
    Verdict.EXPLORATORY: "○",
    Verdict.SMOKE: "~",
}


class FigureSource(NamedTuple):
    """Where a figure comes from, so that the page can link it to its replies."""

    group: RunGroup
    evidence: Sequence[str]
    name: str
    definition: Definition | None
    excluded_tasks: Sequence[str] = ()


@dataclass(eq=False)
class PredictionRun:
    """One prediction in one run."""

    group: RunGroup
    report: RunReport
    id: str

    @property
    def result(self) -> PredictionResult:
        return self.report.predictions[self.id]

    @property
    def notes(self) -> list[str]:
        """The reason for the registration is left out, since a page gives it with the registration."""
        return [note for note in list_notes(self.report, self.id) if note != self.result.registration_reason]

    @property
    def amendments(self) -> list[Amendment]:
        ids = (self.id, self.id.partition("[")[0])
        return [amendment for amendment in self.report.amendments if amendment.id in ids]

    @property
    def sequential_evidence(self) -> list[tuple[EvidenceResult, SequentialTrace]]:
        evidence = filter(None, map(self.report.evidence.get, self.result.evidence))
        return [(result, result.sequential.restrict_to(self.id)) for result in evidence if result.sequential]

    @cached_property
    def labeler(self) -> FigureLabeler:
        return FigureLabeler(self.result, self.report)

    @cached_property
    def checks(self) -> list[CheckView]:
        return list_check_views(self.result, self.report)

    @property
    def other_figures(self) -> dict[str, Figure]:
        """The figures that appear neither in a check nor as one of its sides."""
        sides = [(side.name, side.figure) for view in self.checks for _, side in view.sides]
        return {
            name: figure for name, figure in self.result.other_figures.items() if (name, figure) not in sides
        }

    def get_source(self, name: str) -> FigureSource:
        label, definition = self.labeler.get_label(name), self.result.definitions.get(name)
        return FigureSource(self.group, self.result.evidence, label, definition, self.result.excluded_tasks)


class PublishedVerdict(NamedTuple):
    label: str
    verdict: Verdict
    faults: list[str]


@dataclass(eq=False)
class PredictionView:
    """One prediction in all runs."""

    id: str
    statement: str
    runs: list[PredictionRun] = field(default_factory=list)

    def get_run(self, group: RunGroup) -> PredictionRun | None:
        return next((run for run in self.runs if run.group is group), None)

    @property
    def published(self) -> PublishedVerdict | None:
        """The published verdict, unless the published run itself is on the page."""
        if any(run.report.provenance.published for run in self.runs):
            return None
        for run in self.runs:
            reference = run.report.reference
            if self.id in reference.verdicts:
                faults = reference.faults.get(self.id, [])
                return PublishedVerdict(_get_published_label(run.report), reference.verdicts[self.id], faults)
        return None


def _get_published_label(report: RunReport) -> str:
    return f"{report.reference.label}, published" if report.reference.label else "published"


@dataclass(eq=False)
class GroupResults:
    """The results of one run group in one study."""

    group: RunGroup
    pages: list[Page] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    sources: dict[str, FigureSource] = field(default_factory=dict)
    evidence: dict[str, EvidenceResult] = field(default_factory=dict)

    @property
    def declared_headline(self) -> list[str]:
        return list(dict.fromkeys(text for page in self.pages for text in page.format_headline(self.figures)))


@dataclass(eq=False)
class StudyView:
    name: str
    group_results: list[GroupResults] = field(default_factory=list)
    predictions: list[PredictionView] = field(default_factory=list)
    published_label: str = ""
    _reference_figures: dict[str, Figure] = field(default_factory=dict)

    @property
    def published_figures(self) -> dict[str, Figure]:
        """The published figures, unless the published run itself is on the page."""
        is_on_page = any(results.group.reports[0].provenance.published for results in self.group_results)
        return {} if is_on_page else self._reference_figures

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()

    @property
    def _pages(self) -> list[Page]:
        return [page for results in self.group_results for page in results.pages]

    @property
    def question(self) -> str | None:
        return next((page.question for page in self._pages if page.question), None)

    @property
    def charts(self) -> list[Chart]:
        return list(
            {(chart.name, chart.title): chart for page in self._pages for chart in page.charts}.values()
        )

    @property
    def tables(self) -> list[Table]:
        return list(
            {(table.name, table.title): table for page in self._pages for table in page.tables}.values()
        )

    @property
    def terms(self) -> dict[str, str]:
        return {term: description for page in self._pages for term, description in page.terms.items()}

    @property
    def main_prediction(self) -> PredictionView:
        """The first prediction that is not exploratory, or else the first."""
        return min(self.predictions, key=lambda view: view.runs[0].result.verdict is Verdict.EXPLORATORY)

    def find_prediction(self, id: str, statement: str) -> PredictionView | None:
        """The same id with another statement is another prediction."""
        return next((view for view in self.predictions if (view.id, view.statement) == (id, statement)), None)

    def list_published_faults(self, figure_names: set[str]) -> list[str]:
        """Return the published run's known faults in the evidence that these figures come from."""
        ids_by_fault: dict[str, list[str]] = {}
        for prediction in self.predictions:
            for run in prediction.runs:
                report = run.report
                evidence = [report.evidence[key] for key in run.result.evidence if key in report.evidence]
                is_published = report.provenance.published
                names = figure_names if is_published else figure_names & report.reference.figures.keys()
                if any(names & result.figures.keys() for result in evidence):
                    for fault in report.reference.faults.get(prediction.id, []):
                        ids_by_fault.setdefault(fault, []).append(prediction.id)
                    break  # another run would repeat the same faults, perhaps reworded
        return [f"{fault} ({', '.join(dict.fromkeys(ids))})" for fault, ids in ids_by_fault.items()]

    def add_report(self, group: RunGroup, report: RunReport, study: str) -> None:
        if not self.group_results or self.group_results[-1].group is not group:
            self.group_results.append(GroupResults(group))
        results, figures = self.group_results[-1], report.get_study_figures(study)
        results.pages.append(_get_page(report, study))
        results.figures |= figures
        results.evidence |= report.get_study_evidence(study)
        for id, result in report.get_study_predictions(study).items():
            if (prediction := self.find_prediction(id, result.statement)) is None:
                self.predictions.append(prediction := PredictionView(id, result.statement))
            prediction.runs.append(run := PredictionRun(group, report, id))
            results.sources |= {name: run.get_source(name) for name in result.figures}
        for key, evidence in report.get_study_evidence(study).items():
            results.sources |= {
                name: FigureSource(group, [key], name, evidence.definitions.get(name))
                for name in evidence.figures
            }
        if reference_figures := report.reference.figures:
            self._reference_figures |= {
                name: reference_figures[name] for name in figures.keys() & reference_figures
            }
            self.published_label = _get_published_label(report)


def _get_page(report: RunReport, study: str) -> Page:
    return report.studies[study].page if study in report.studies else Page()


class ReportView:
    def __init__(self, runs: Sequence[OpenRun]) -> None:
        for run in runs:
            infer_definitions(run.document)
        self.groups = group_runs(runs)
        self.studies: list[StudyView] = []
        for group in self.groups:
            for report in group.reports:
                for study in dict.fromkeys(result.study for result in report.predictions.values()):
                    self._get_or_create_study(report, study).add_report(group, report, study)

    def _get_or_create_study(self, report: RunReport, study: str) -> StudyView:
        """Two studies are the same if they share a prediction, or else their name and question."""
        keys = [(id, result.statement) for id, result in report.get_study_predictions(study).items()]
        name, question = study or "study", _get_page(report, study).question
        matches = [view for view in self.studies if any(view.find_prediction(*key) for key in keys)]
        matches += [view for view in self.studies if (view.name, view.question) == (name, question)]
        if not matches:
            self.studies.append(StudyView(name))
        return matches[0] if matches else self.studies[-1]

    @cached_property
    def predictions(self) -> list[PredictionView]:
        return [prediction for study in self.studies for prediction in study.predictions]

    @property
    def terms(self) -> dict[str, str]:
        return {term: description for study in self.studies for term, description in study.terms.items()}

    @property
    def predictions_not_run(self) -> dict[str, str]:
        """The statement of each locked prediction that no run on the page selected, by id."""
        run_ids = {id for view in self.predictions for id in (view.id, view.id.partition("[")[0])}
        studies = [
            study for group in self.groups for report in group.reports for study in report.studies.values()
        ]
        return {id: text for study in studies for id, text in study.not_run.items() if id not in run_ids}

    @property
    def has_several_groups(self) -> bool:
        return len(self.groups) > 1

    @property
    def remarks(self) -> list[str]:
        """A remark that does not apply to every group is prefixed with the titles of its groups."""
        titles_by_remark: dict[str, list[str]] = {}
        for group in self.groups:
            for remark in group.remarks:
                titles_by_remark.setdefault(remark, []).append(group.title)
        return [
            remark
            if len(titles) == len(self.groups) or remark.startswith(tuple(titles))
            else f"{', '.join(titles)}: {remark}"
            for remark, titles in titles_by_remark.items()
        ]

    @property
    def credits(self) -> list[str]:
        reports = [
            report for group in self.groups for report in group.reports if not report.provenance.published
        ]
        return list(
            dict.fromkeys(
                f"{_get_published_label(report)}: recomputed from its records."
                f" Credit: {report.reference.credit}"
                for report in reports
                if report.reference.credit and (report.reference.verdicts or report.reference.figures)
            )
        )
