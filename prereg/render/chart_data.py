"""The content of each chart: those that a study declares, and those derived from its results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from depthwall.errors import DepthwallError
from prereg.document import EvidenceResult
from prereg.document.definition import Definition
from prereg.figure import Figure
from prereg.presentation import Chart
from prereg.render.checks import Side, find_main_check
from prereg.render.formatting import capitalize_first, format_without_interval
from prereg.render.labels import describe_measure, strip_bound
from prereg.render.view_model import FigureSource, PredictionView, ReportView, StudyView
from prereg.statistics.records import Records

MAX_CONDITIONS = 40


class DataPoint(NamedTuple):
    model: str
    series: str
    category: str
    figure: Figure
    source: FigureSource | None
    """None for a published figure."""

    @property
    def is_published(self) -> bool:
        return self.source is None


@dataclass(eq=False, kw_only=True)
class ChartData:
    name: str
    title: str
    caption: str
    axis: str
    measure: str
    points: list[DataPoint]
    categories: list[str] = field(default_factory=list)
    """In the order of the axis. The default is their order in `points`."""
    has_lines: bool = False
    is_horizontal: bool = False
    threshold: float | None = None
    faults: list[str] = field(default_factory=list)
    """The known faults of the published figures in it."""
    page_models: list[str] = field(default_factory=list)
    """Every model on the page, so that each has the same colour in all charts."""

    def __post_init__(self) -> None:
        present_categories = dict.fromkeys(point.category for point in self.points)
        self.categories = [
            category for category in self.categories or present_categories if category in present_categories
        ]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(point.model for point in self.points))

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(point.series for point in self.points))

    @property
    def full_caption(self) -> str:
        default = f"{capitalize_first(self.measure) or 'The value'} for each {self.axis or 'point'}."
        has_intervals = any(point.figure.interval for point in self.points)
        return (self.caption or default) + (" Bars are confidence intervals." if has_intervals else "")


def build_charts(view: ReportView, study: StudyView) -> list[ChartData]:
    """Return a study's charts, or default ones if it declares none. The first is the main chart."""
    declared_charts = [data for chart in study.charts if (data := _build_declared_chart(study, chart)).points]
    predictions = sorted(study.predictions, key=lambda prediction: prediction is not study.main_prediction)
    sequential_charts = [chart for prediction in predictions for chart in _build_sequential_chart(prediction)]
    charts = (
        declared_charts + sequential_charts
        if declared_charts
        else [*sequential_charts[:1], *_build_comparison_chart(study), *sequential_charts[1:]]
    )
    keys = dict.fromkeys(key for results in study.group_results for key in results.evidence)
    for chart in [] if declared_charts else [_build_condition_chart(study, key) for key in keys]:
        is_duplicate = any(_format_figures(chart) == _format_figures(other) for other in charts)
        # A single point compares nothing, so it is drawn only if there is no other chart.
        if len(chart.points) > bool(charts) and not is_duplicate:
            charts.append(chart)
    for chart in charts:
        chart.page_models = [group.title for group in view.groups]
    return charts


def _format_figures(chart: ChartData) -> list[str]:
    return sorted(format_without_interval(point.figure) for point in chart.points)


def _build_declared_chart(study: StudyView, chart: Chart) -> ChartData:
    points, figure_names = [], set[str]()
    figure_sets: list[tuple[str, Mapping[str, Figure], Mapping[str, FigureSource]]] = [
        (results.group.title, results.figures, results.sources) for results in study.group_results
    ]
    for model, figures, sources in [*figure_sets, (study.published_label, study.published_figures, {})]:
        for series, names in chart.match_figures(figures).items():
            figure_names.update(names.values())
            points += [
                DataPoint(model, series, category, figures[name], sources.get(name))
                for category, name in names.items()
            ]
    return ChartData(
        name=chart.name or chart.title,
        title=chart.title,
        caption=chart.caption,
        axis=chart.axis,
        measure=chart.measure,
        points=points,
        categories=list(chart.points),
        has_lines=chart.lines,
        faults=study.list_published_faults(figure_names),
    )


def _build_comparison_chart(study: StudyView) -> Iterator[ChartData]:
    """Yield the figures that decided the main prediction, on exactly the items that it covers."""
    prediction = study.main_prediction
    main_view = find_main_check(prediction.runs[0].checks)
    if main_view is None or main_view.definition is None or main_view.is_control:
        return
    points = []
    for run in prediction.runs:
        view = next((view for view in run.checks if view.label == main_view.label), None)
        if view and view.definition:
            estimate = strip_bound(view.definition)
            for label, side in view.sides or [Side(view.labeler.format_label(estimate), estimate)]:
                source = run.get_source(view.check.figure)._replace(
                    name=view.labeler.format_label(side), definition=side
                )
                figure = side.figure
                if view.check.interval and not view.sides:  # the range that was compared with the threshold
                    figure = figure.model_copy(update={"interval": view.check.interval})
                points.append(DataPoint(run.group.title, "", label, figure, source))
    estimate = strip_bound(main_view.definition)
    contrast = main_view.labeler.get_contrast(estimate, is_long=True) if main_view.sides else None
    if contrast:
        measure = contrast.measure
        title = ", ".join(filter(None, [measure or "the two sides", contrast.scope]))
        caption = f"The two sides that {prediction.id} compares. Its verdict rests on their difference."
    else:
        measure = describe_measure(estimate)
        title = main_view.labeler.format_label(estimate, is_long=True)
        caption = f"The figure that {prediction.id} tests. The dashed line is its threshold."
        caption += " Its interval is widened for the missing samples." if main_view.figure.missing else ""
    if any(point.figure.interval for point in points):
        yield ChartData(
            name=f"{prediction.id} comparison",
            title=capitalize_first(title),
            caption=caption,
            axis="side" if contrast else "figure",
            measure="" if measure == points[0].category else measure,
            points=points,
            is_horizontal=True,
            threshold=None if contrast else main_view.check.threshold,
        )


def _build_sequential_chart(prediction: PredictionView) -> Iterator[ChartData]:
    """Yield the interval of the prediction's main comparison at each look of its sequential design."""
    main_view = find_main_check([view for view in prediction.runs[0].checks if not view.is_control])
    if main_view is None:
        return
    # A figure's name can change between looks, so comparisons are matched by position and threshold.
    index, points = main_view.prediction.checks.index(main_view.check), []
    for run in prediction.runs:
        source = FigureSource(run.group, [], main_view.label, None)
        for look in [look for _, trace in run.sequential_evidence[:1] for look in trace.looks]:
            for check in look.checks.get(run.id, [])[index : index + 1]:
                if (check.relation, check.threshold) == (main_view.check.relation, main_view.check.threshold):
                    figure = Figure(value=check.value, interval=check.interval)
                    points.append(DataPoint(run.group.title, "", str(look.items), figure, source))
    if points:
        yield ChartData(
            name=f"{prediction.id} looks",
            title=f"{prediction.id} at each look",
            caption=f"The estimate of “{main_view.label}” as items were added."
            " The dashed line is the threshold. Intervals are widened to allow for the repeated looks.",
            axis="items evaluated",
            measure="difference" if main_view.sides else "estimate",
            points=points,
            categories=sorted({point.category for point in points}, key=int),
            has_lines=True,
            threshold=main_view.check.threshold,
        )


def _build_condition_chart(study: StudyView, key: str) -> ChartData:
    """Only success is charted. Raw scores of different conditions need not be on one scale."""
    points = []
    for results in study.group_results:
        for model, condition, definition in _estimate_success_rates(results.evidence.get(key)):
            label = results.group.get_model_label(model, len(study.group_results) > 1)
            name = f"success rate of {' '.join(map(str, filter(None, [model, condition])))} in {key}"
            source = FigureSource(results.group, [key], name, definition)
            points.append(DataPoint(label, "", str(condition), definition.figure, source))
    conditions = list(dict.fromkeys(point.category for point in points))
    truncation_note = (
        f" Only the first {MAX_CONDITIONS} conditions are drawn." if conditions[MAX_CONDITIONS:] else ""
    )
    return ChartData(
        name=f"{key} success",
        title=f"Success by condition in {key}",
        caption=f"The share of samples that succeed in each condition, on all its tasks.{truncation_note}",
        axis="condition",
        measure="success rate",
        points=[point for point in points if point.category in conditions[:MAX_CONDITIONS]],
        is_horizontal=True,
    )


def _estimate_success_rates(evidence: EvidenceResult | None) -> Iterator[tuple[object, object, Definition]]:
    if evidence is None or not evidence.records.get("success"):
        return
    names = ("task", "condition", "model", "success", "cluster", "missing", "best_of")
    records = Records.from_columns(
        {name: evidence.records[name] for name in names if name in evidence.records}
    )
    arms = dict.fromkeys(zip(evidence.get_column("model"), evidence.get_column("condition"), strict=True))
    for model, condition in arms:
        arm = records.where(condition, **({"model": model} if "model" in evidence.records else {}))
        # A `best_of` row summarises several samples, so it is not comparable with a single one.
        if arm.has("success") and not arm.has("best_of"):
            try:
                yield model, condition, Definition.from_estimate(arm.share())
            except DepthwallError:  # a study may store something other than a bool in `success`
                continue
