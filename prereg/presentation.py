"""A study's declaration of how to present its results, and the form in which a report stores it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from prereg.figure import Figure

FIELD_PATTERN = re.compile(r"\{([^{}:]+)(?::([^{}]*))?\}")
_FORMAT_SPEC = re.compile(r"counts|interval|\+?,?(\.\d)?[efg%]?")


class _CaptionedElement(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    title: str
    caption: str = ""
    name: str = ""
    """The stem of its file names. By default it is derived from the title."""


class Chart(_CaptionedElement):
    """A chart of figures with their intervals. Points for which a run has no figure are omitted.

    Args:
        title: The chart's title.
        series: Each series' label, and the name of its figures, in which `{x}` stands for the point.
            With `{s}` in both, there is a series for each value that the run's figure names have there.
        points: The values of `{x}`, as a list or as a mapping from label to value. By default, all.
        caption: The text below the chart.
        axis: The label of the points' axis.
        measure: The label of the values' axis.
        lines: Whether to join the points, as suits an ordered axis.
        name: The stem of its file names. By default it is derived from the title.
    """

    series: dict[str, str]
    points: dict[str, str] = {}
    axis: str = ""
    measure: str = ""
    lines: bool = False

    if TYPE_CHECKING:  # `points` may be given as a list

        def __init__(self, **fields: Any) -> None: ...

    @field_validator("points", mode="before")
    @classmethod
    def _label_points(cls, points: Any) -> Any:
        if isinstance(points, Mapping):
            return points
        return {str(point).replace("_", " "): str(point) for point in points}

    @field_validator("series")
    @classmethod
    def _validate_series(cls, series: dict[str, str]) -> dict[str, str]:
        for label, name in series.items():
            if name.count("{x}") != 1 or name.count("{s}") != min(label.count("{s}"), 1):
                raise ValueError(
                    f"series[{label!r}] is {name!r}; expected one {{x}}, and {{s}} only if the label has it"
                )
        return series

    def match_figures(self, figures: Collection[str]) -> dict[str, dict[str, str]]:
        """Return the figure name of each series and point, for those that are in `figures`."""
        labels = {x: label for label, x in self.points.items()}
        point_pattern = "|".join(map(re.escape, labels)) or "[^.]+"
        names: dict[str, dict[str, str]] = {}
        for series, template in self.series.items():
            pattern = re.escape(template).replace(r"\{s\}", "(?P<s>[^.]+)")
            pattern = pattern.replace(r"\{x\}", f"(?P<x>{point_pattern})")
            for match in filter(None, map(re.compile(pattern).fullmatch, figures)):
                label = series.replace("{s}", match.groupdict().get("s", ""))
                names.setdefault(label, {})[labels.get(match["x"], match["x"])] = match.string
        return names


class Table(_CaptionedElement):
    """A table of figures. Rows and columns for which a run has no figure are omitted.

    Args:
        title: The table's title.
        header: The column names.
        rows: The cells. One such as `{accuracy.hard}` is replaced by the figure of that name.
        caption: The text below the title.
        name: The stem of its file names. By default it is derived from the title.
    """

    header: list[str]
    rows: list[list[str]]

    @model_validator(mode="after")
    def _validate_row_lengths(self) -> Self:
        for index, row in enumerate(self.rows):
            if len(row) != len(self.header):
                raise ValueError(
                    f"rows[{index}] of {self.title!r} has {len(row)} cells; expected {len(self.header)}"
                )
        return self

    @staticmethod
    def get_figure_name(cell: str) -> str | None:
        return cell[1:-1] if cell.startswith("{") and cell.endswith("}") else None

    def restrict_to(self, figures: Collection[str]) -> Table:
        def is_available(cells: Sequence[str]) -> bool:
            names = [name for name in map(self.get_figure_name, cells) if name]
            return not names or any(name in figures for name in names)

        columns = [
            index for index in range(len(self.header)) if is_available([row[index] for row in self.rows])
        ]
        rows = [[row[index] for index in columns] for row in self.rows if is_available(row)]
        return self.model_copy(update={"header": [self.header[index] for index in columns], "rows": rows})


class Page(BaseModel):
    """A study's presentation as plain data, so that a report renders without the study's code."""

    question: str | None = None
    headline: list[str] = []
    finding: str = ""
    """The result of a headline that is a function."""
    charts: list[Chart] = []
    tables: list[Table] = []
    terms: dict[str, str] = {}
    cells: list[str] = []
    problem: str | None = None
    """The error that such a function raised."""

    @field_validator("headline")
    @classmethod
    def _validate_format_specs(cls, sentences: list[str]) -> list[str]:
        for name, spec in FIELD_PATTERN.findall(" ".join(sentences)):
            if not _FORMAT_SPEC.fullmatch(spec):
                raise ValueError(
                    f"Invalid format {spec!r} for {name!r}; expected counts, interval or one such as .2f"
                )
        return sentences

    def format_headline(self, figures: Mapping[str, Figure]) -> list[str]:
        available_names = {name for name, figure in figures.items() if figure.value is not None}
        sentences = [
            FIELD_PATTERN.sub(lambda match: format(figures[match[1]], match[2] or ""), sentence)
            for sentence in self.headline
            if all(name in available_names for name, _ in FIELD_PATTERN.findall(sentence))
        ]
        return [self.finding] if self.finding else sentences


@dataclass(frozen=True, kw_only=True)
class Presentation:
    question: str | None = None
    headline: str | Sequence[str] | Callable[[Mapping[str, Figure]], str | None] = ()
    """Sentences with figures in braces, each kept if the run has them; or a function of the figures."""
    charts: Sequence[Chart] = ()
    """The first that a run has figures for is the main chart."""
    tables: Sequence[Table] = ()
    terms: Mapping[str, str] = field(default_factory=dict)
    """Each term and its meaning. Braces in a term stand for a number, which the meaning may use."""
    cells: str | Sequence[str] = ()
    """A name for each group of tasks, with columns in braces. Of several, the first that a record fills."""

    def __post_init__(self) -> None:
        self._build_static_page()  # validates now, rather than after the run

    def _build_static_page(self) -> Page:
        return Page(
            question=self.question,
            headline=[] if callable(self.headline) else _to_list(self.headline),
            charts=list(self.charts),
            tables=list(self.tables),
            terms=dict(self.terms),
            cells=_to_list(self.cells),
        )

    def build_page(self, figures: Mapping[str, Figure]) -> Page:
        page = self._build_static_page()
        if callable(self.headline):
            try:
                page.finding = str(self.headline(figures) or "")
            except Exception as error:  # an error in the headline must not prevent the report
                page.problem = f"The study's headline function failed: {type(error).__name__}: {error}"
        return page


def _to_list(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
