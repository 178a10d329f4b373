"""Recovers the structure of figures in reports that recorded only their names.

A generated name is ambiguous, and a study may have chosen a name that resembles one. A parse is therefore
accepted only if evaluating it on the report's records gives the stored value.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product

from depthwall.errors import DepthwallError
from prereg.document import RunReport
from prereg.document.definition import Definition
from prereg.figure import Figure
from prereg.statistics.estimates import Estimate
from prereg.statistics.records import Records

_GRID_PATTERN = re.compile(r"(?:d(?P<depth>\d+))?(?:k(?P<destructive>\d+))?")


def infer_definitions(report: RunReport) -> None:
    """Fill in, in place, the definitions of each prediction that has none."""
    for prediction in report.predictions.values():
        if prediction.figures and not prediction.definitions:
            keys = [key for key in prediction.evidence if key in report.evidence]
            with suppress(DepthwallError):  # records that are no longer valid leave the names as they are
                evidence = {key: Records.from_columns(report.evidence[key].records) for key in keys}
                prediction.definitions = {
                    name: next(_parse_name(name, prediction.figures, evidence)) for name in prediction.figures
                }


def _parse_name(
    name: str, figures: Mapping[str, Figure], evidence: Mapping[str, Records]
) -> Iterator[Definition]:
    """Yield each parse that agrees with `figures`. The last resort is a name that the study chose."""
    figure = figures.get(name)
    for definition in _list_parses(name, figures, evidence):
        value = definition.figure.value
        if figure is None:
            yield definition
        elif (
            value is not None
            and figure.value is not None
            and math.isclose(value, figure.value, abs_tol=1e-12)
        ):
            yield definition.model_copy(update={"figure": figure})
    if figure:
        yield Definition(name=name, is_named=True, figure=figure, operation="custom")


def _list_parses(
    name: str, figures: Mapping[str, Figure], evidence: Mapping[str, Records]
) -> Iterator[Definition]:
    """A figure that the report did not store gets no interval, since the methods have changed."""
    side, _, operand_name = name.partition(" bound of ")
    if side in ("lower", "upper") and name in figures and (interval := figures[name].interval):
        for operand in _parse_name(operand_name, figures, evidence):
            operand.figure = operand.figure.model_copy(update={"interval": interval})
            bound = Figure(value=interval[side == "upper"])
            yield Definition(
                name=name,
                is_named=False,
                figure=bound,
                operation="upper_bound" if side == "upper" else "lower_bound",
                operands=[operand],
            )
    left_name, separator, right_name = name.rpartition(" - ")
    if separator:
        for left, right in product(
            *(_parse_name(part, figures, evidence) for part in (left_name, right_name))
        ):
            if left.figure.value is not None and right.figure.value is not None:
                difference = Figure(value=left.figure.value - right.figure.value)
                yield Definition(
                    name=name,
                    is_named=False,
                    figure=difference,
                    operation="difference",
                    operands=[left, right],
                )
    for key, records in evidence.items():
        with suppress(DepthwallError):
            if (estimate := _evaluate_statistic(records, name.split())) is not None:
                definition = Definition.from_estimate(estimate)
                definition.name, definition.evidence, definition.figure.interval = name, key, None
                yield definition


def _evaluate_statistic(records: Records, words: list[str]) -> Estimate | None:
    """Evaluate a name that consists of filters and then a statistic, such as `direct level=hard pass@4`."""
    match words:
        case [column, "per", "sample"]:
            return records.share(column)
        case ["mean", column]:
            return records.mean(column)
        case ["median", column]:
            return records.median(column)
        case [word] if pass_match := re.fullmatch(r"pass@(\d+)", word):
            return records.pass_at(int(pass_match[1]))
        case [word]:
            return records.rate("success" if word == "rate" else word)
        case [word, *remaining_words] if grid_match := _GRID_PATTERN.fullmatch(word):
            filters = {axis: int(value) for axis, value in grid_match.groupdict().items() if value}
            return _evaluate_statistic(records.where(None, **filters), remaining_words)
        case [word, *remaining_words]:
            column, _, text = word.partition("=") if "=" in word else ("condition", "", word)
            if values := [value for value in records.levels(column) if str(value) == text]:
                return _evaluate_statistic(records.where(**{column: values[0]}), remaining_words)
    return None
