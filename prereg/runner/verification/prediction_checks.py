"""Compares a reported verdict, with its marks and figures, to the recomputed one."""

import math
from collections.abc import Mapping

from prereg.document import PredictionResult
from prereg.document.definition import Definition
from prereg.figure import Figure
from prereg.runner.verification.result import MismatchError
from prereg.verdicts.status import Verdict

_UNCOMPARED_FIELDS = {
    "definitions",
    "figures",
    "notes",
    "items_needed",
    "registration_reason",
    "source_diff",
    "earlier_runs",
    "logged",
    "rule",
    "study",
}
"""Every other field must be equal. Figures have a tolerance, and advice may change between releases."""


def check_prediction(
    reported_result: PredictionResult, recomputed_result: PredictionResult, legacy_intervals: bool
) -> None:
    """With `legacy_intervals`, the intervals and the marks that depend on them are not compared."""
    verdict, registration = recomputed_result.verdict, recomputed_result.registration
    if reported_result.verdict is not verdict:
        cause = (
            f"the rule cannot be applied: {recomputed_result.notes[0]}"
            if verdict is Verdict.ERROR
            else f"its records give {verdict}"
        )
        raise MismatchError(f"the report says {reported_result.verdict}, and {cause}; expected one verdict")
    if verdict is Verdict.ERROR:
        return
    if reported_result.registration is not registration:
        raise MismatchError(
            f"the report says {reported_result.registration}, and the lock gives {registration}; expected"
            " one registration"
        )
    field_names = (
        {"statement"} if legacy_intervals else PredictionResult.model_fields.keys() - _UNCOMPARED_FIELDS
    )
    if reported_result.timestamp is None:  # a lock may be dated after its run
        field_names.discard("timestamp")
    if reported_result.logic is None:  # reports before format 3 have none
        field_names.discard("logic")
    for name in sorted(field_names):
        value, expected = getattr(reported_result, name), getattr(recomputed_result, name)
        if value != expected:
            raise MismatchError(
                f"`{name}` is {value!r:.200}; the records and the lock give {expected!r:.200}"
            )
    figures = reported_result.figures
    if legacy_intervals:
        # The value of a bound is the end of an interval.
        names = [
            name
            for name in recomputed_result.figures
            if not name.startswith(("lower bound of", "upper bound of"))
        ]
        figures = {name: figure for name, figure in figures.items() if name in names}
    check_figures(figures, recomputed_result.figures, compare_intervals=not legacy_intervals)
    for name, definition in reported_result.definitions.items():  # reports before format 3 have none
        if name not in recomputed_result.definitions or not _definitions_match(
            definition, recomputed_result.definitions[name]
        ):
            raise MismatchError(
                f"the definition of the figure {name!r} differs from what the rule gives; expected"
                f" {recomputed_result.definitions.get(name)!r:.200}"
            )


def _definitions_match(reported_definition: Definition, expected: Definition) -> bool:
    nested_fields = {"figure", "operands", "candidates"}
    return (
        reported_definition.model_dump(exclude=nested_fields) == expected.model_dump(exclude=nested_fields)
        and _figures_match(reported_definition.figure, expected.figure, compare_intervals=True)
        and all(
            len(children) == len(expected_children)
            and all(map(_definitions_match, children, expected_children, strict=True))
            for children, expected_children in (
                (reported_definition.operands, expected.operands),
                (reported_definition.candidates, expected.candidates),
            )
        )
    )


def check_figures(
    reported_figures: Mapping[str, Figure],
    recomputed_figures: Mapping[str, Figure],
    compare_intervals: bool = True,
) -> None:
    for name, figure in reported_figures.items():
        expected = recomputed_figures.get(name)
        if expected is None or not _figures_match(figure, expected, compare_intervals):
            raise MismatchError(f"the figure {name!r} is {figure}; the records give {expected}")


def _figures_match(reported_figure: Figure, expected: Figure, compare_intervals: bool) -> bool:
    if not compare_intervals:
        return _is_close(reported_figure.value, expected.value)
    values, expected_values = (
        (figure.value, *(figure.interval or (None, None))) for figure in (reported_figure, expected)
    )
    return reported_figure.counts == expected.counts and all(
        map(_is_close, values, expected_values, strict=True)
    )


def _is_close(value: float | None, expected: float | None) -> bool:
    if value is None or expected is None:
        return value is expected
    return math.isclose(value, expected, rel_tol=1e-6, abs_tol=1e-9)
