"""The structure of a figure: its statistic, the rows that it covers, and its operands."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, model_validator

from prereg.figure import Figure
from prereg.statistics.derivation import Derivation, Operation, Selection

if TYPE_CHECKING:
    from prereg.statistics.estimates import Estimate

MAX_DEPTH = 4
MAX_SELECTED_VALUES = 12
_OPERAND_COUNTS = {"difference": 2, "lower_bound": 1, "upper_bound": 1}


class Definition(BaseModel):
    name: str
    is_named: bool
    """Whether the study chose `name`, as opposed to depthwall generating it."""
    figure: Figure
    operation: Operation
    operands: list[Definition] = []
    """Both sides of a difference, as they were paired, or the estimate that a bound belongs to."""
    statistic: str | None = None
    """`rate`, `share`, `mean`, `median` or `pass@k`."""
    column: str | None = None
    evidence: str | None = None
    """The key of the evidence whose records it was computed from."""
    selection: dict[str, list[str]] | None = None
    """The allowed values of each filtered column. Null if the rows cannot be described that way."""
    shared_task_count: int | None = None
    """For a difference, the number of tasks to which both sides were restricted, if they were."""
    candidates: list[Definition] = []
    """The estimates, this one included, from which the rule's `max` or `min` chose it."""

    @model_validator(mode="after")
    def _validate_operand_count(self) -> Self:
        expected = _OPERAND_COUNTS.get(self.operation, 0)
        if len(self.operands) != expected:
            raise ValueError(
                f"{self.operation} {self.name!r} has {len(self.operands)} operands; expected {expected}"
            )
        return self

    @classmethod
    def from_estimate(
        cls,
        estimate: Estimate,
        choices: Mapping[Derivation, Sequence[Estimate]] | None = None,
        depth: int = 0,
    ) -> Definition:
        """`choices` has the candidates of each estimate that `max` or `min` returned."""
        derivation, figure = estimate.derivation, Figure.from_estimate(estimate)
        if depth == MAX_DEPTH:
            return cls(name=estimate.name, is_named=True, figure=figure, operation="custom")
        candidates = choices.get(derivation, ()) if choices else ()
        return cls(
            name=estimate.name,
            is_named=estimate.name != derivation.default_name,
            figure=figure,
            operation=derivation.operation,
            operands=[cls.from_estimate(operand, choices, depth + 1) for operand in derivation.operands],
            statistic=derivation.statistic,
            column=derivation.column,
            evidence=derivation.evidence,
            selection=_merge_selection(derivation.selection),
            shared_task_count=derivation.shared_task_count,
            candidates=[cls.from_estimate(candidate, None, depth + 1) for candidate in candidates],
        )


def _merge_selection(selection: Selection | None) -> dict[str, list[str]] | None:
    if selection is None:
        return None
    merged_filters: dict[str, list[str]] = {}
    for filters in selection:
        for column, allowed_values in filters.items():
            values = _list_values(allowed_values)
            merged_filters[column] = [
                value for value in merged_filters.get(column, values) if value in values
            ]
    return (
        merged_filters
        if all(0 < len(values) <= MAX_SELECTED_VALUES for values in merged_filters.values())
        else None
    )


def _list_values(filter_value: Any) -> list[str]:
    if isinstance(filter_value, str) or not isinstance(filter_value, Collection):
        return [str(filter_value)]
    return (
        sorted(map(str, filter_value))
        if isinstance(filter_value, set | frozenset)
        else list(map(str, filter_value))
    )
