"""A prediction's comparisons as every output shows them: label, figure, sides and status."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prereg.document import Check, PredictionResult, RunReport
from prereg.document.check import LogicNode
from prereg.document.definition import Definition
from prereg.figure import Figure, format_number
from prereg.render.formatting import format_count
from prereg.render.labels import FigureLabeler, strip_bound
from prereg.verdicts.status import Verdict

RELATION_WORDS = {
    ">=": "at least",
    ">": "above",
    "<=": "at most",
    "<": "below",
    "==": "exactly",
    "!=": "other than",
}
NOT_RECORDED_EXPLANATION = (
    "The published records lack the data that this control reads, and they cannot be made again."
    " The verdict is therefore given without it, and it may have failed."
)


class Side(NamedTuple):
    label: str
    definition: Definition


@dataclass(frozen=True)
class CheckView:
    check: Check
    prediction: PredictionResult
    labeler: FigureLabeler
    is_control: bool
    is_published: bool

    @property
    def label(self) -> str:
        return self.labeler.get_label(self.check.figure)

    @property
    def figure(self) -> Figure:
        return self.prediction.figures[self.check.figure]

    @property
    def definition(self) -> Definition | None:
        return self.prediction.definitions.get(self.check.figure)

    @property
    def sides(self) -> list[Side]:
        """Both sides, if the figure is a difference of two estimates or a bound of one."""
        if self.definition is None:
            return []
        difference = strip_bound(self.definition)
        contrast = self.labeler.get_contrast(difference)
        if contrast is None or any(operand.operation == "constant" for operand in difference.operands):
            return []
        labels = contrast[:2] if contrast.measure else map(self.labeler.format_label, difference.operands)
        return list(map(Side, labels, difference.operands, strict=True))

    @property
    def requirement(self) -> str:
        relation = self.check.relation
        return f"{RELATION_WORDS.get(relation, relation)} {format_number(self.check.threshold)}"

    @property
    def status(self) -> str:
        if self.check.holds is not None:
            return "holds" if self.check.holds else "fails"
        if self.figure.value is not None:
            return "undecided"
        return "not recorded" if self.is_control and self.is_published else "not estimable"

    @property
    def is_negated(self) -> bool:
        """Whether the claim needs this comparison to fail."""
        logic, checks = self.prediction.logic, self.prediction.checks
        return logic is not None and any(
            checks[index] is self.check for index in _list_negated_indices(logic)
        )

    @property
    def is_deciding(self) -> bool:
        """Whether it is a reason for a verdict other than `confirmed`."""
        verdict, holds = self.prediction.verdict, self.check.holds
        if self.is_control:
            return verdict is Verdict.INCONCLUSIVE and not holds and self.status != "not recorded"
        return (verdict, holds) in ((Verdict.REFUTED, self.is_negated), (Verdict.INCONCLUSIVE, None))

    @property
    def explanations(self) -> list[str]:
        check, sentences = self.check, []
        if self.is_negated:
            sentences.append("The rule negates this comparison, so the claim needs it to fail.")
        if self.status == "not recorded":
            sentences.append(NOT_RECORDED_EXPLANATION)
        if check.interval and check.interval != self.figure.interval:
            low, high = map(format_number, check.interval)
            missing_count = self.figure.missing
            cause = format_count(missing_count, "missing sample") if missing_count else "multiple comparisons"
            sentences.append(f"Allowing for {cause}, the range that decides it is {low} to {high}.")
        if self.definition:
            sentences += self._describe_structure(self.definition)
        if clusters := (strip_bound(self.definition).figure if self.definition else self.figure).clusters:
            sentences.append(f"Its interval is over {format_count(clusters, 'cluster')} of related tasks.")
        return sentences

    def _describe_structure(self, definition: Definition) -> Iterator[str]:
        if count := definition.shared_task_count:
            is_nested = self.definition and definition is not strip_bound(self.definition)
            subject = (
                f"Both sides of “{self.labeler.format_label(definition)}”" if is_nested else "Both sides"
            )
            yield f"{subject} are restricted to the {format_count(count, 'task')} that they share."
        if definition.candidates:
            labels = (
                f"{self.labeler.format_label(c)} ({format_number(c.figure.value)})"
                for c in definition.candidates
            )
            yield f"The candidates are: {'; '.join(labels)}."
        for operand in definition.operands:
            yield from self._describe_structure(operand)


def _list_negated_indices(node: LogicNode | int, is_negated: bool = False) -> list[int]:
    if isinstance(node, int):
        return [node] if is_negated else []
    is_negated ^= node.operator == "not"
    return [index for operand in node.operands for index in _list_negated_indices(operand, is_negated)]


def list_check_views(prediction: PredictionResult, report: RunReport | None = None) -> list[CheckView]:
    """Return the checks, and then the controls."""
    labeler = FigureLabeler(prediction, report)
    return [
        CheckView(check, prediction, labeler, is_control, bool(report and report.provenance.published))
        for checks, is_control in ((prediction.checks, False), (prediction.controls, True))
        for check in checks
    ]


def list_notes(report: RunReport, id: str) -> list[str]:
    """Return a prediction's notes with readable labels, except those that a control's own line repeats."""
    prediction = report.predictions[id]
    control_lines = {f"control {view.status}: {view.label}" for view in list_check_views(prediction, report)}
    notes = map(FigureLabeler(prediction, report).replace_names, report.get_notes(id))
    return [note for note in notes if note not in control_lines]


def find_main_check(views: list[CheckView]) -> CheckView | None:
    """Return the check that best explains the verdict: a deciding one, else one that holds, else any."""
    candidates = [view for view in views if view.is_deciding or not view.is_control]
    return max(
        candidates,
        key=lambda view: (view.is_deciding, view.is_control, view.check.holds is True, bool(view.sides)),
        default=None,
    )
