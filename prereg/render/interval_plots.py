"""The geometry of the small plot that shows a figure and its interval against a threshold."""

import math
from typing import NamedTuple

from prereg.render.checks import CheckView

MARGIN_PERCENT = 3


class IntervalPlot(NamedTuple):
    """`low` and `high` are the limits of the axis. The other fields are percentages of its width."""

    low: float
    high: float
    threshold: float
    passing_region: tuple[float, float] | None
    value: float
    interval: tuple[float, float] | None


def _choose_limits(numbers: list[float], is_proportion: bool) -> tuple[float, float]:
    """Proportions share the axis from 0 to 1, unless that would hide the distances between `numbers`."""
    low, high = min(numbers), max(numbers)
    if is_proportion and low >= 0 and high <= 1 and not 0 < high - low < 0.1:
        return 0, 1
    span = high - low or abs(high) or 1
    step = 10.0 ** math.floor(math.log10(span))
    padding = span / 20
    return math.floor((low - padding) / step) * step, math.ceil((low + span + padding) / step) * step


def build_interval_plot(view: CheckView) -> IntervalPlot | None:
    check, figure = view.check, view.figure
    if figure.value is None:
        return None
    interval = check.interval or figure.interval
    numbers = [check.threshold, figure.value, *(interval or ())]
    finite_numbers = [number for number in numbers if abs(number) < 1e300]
    if any(map(math.isnan, numbers)) or not finite_numbers:
        return None
    low, high = _choose_limits(finite_numbers, is_proportion=figure.counts is not None)

    def convert_to_percent(number: float) -> float:
        fraction = (min(max(number, low), high) - low) / (high - low)
        return round(MARGIN_PERCENT + (100 - 2 * MARGIN_PERCENT) * fraction, 1)

    threshold = convert_to_percent(check.threshold)
    passing_region = {">": (threshold, 100.0), "<": (0.0, threshold)}.get(check.relation[:1])
    interval = interval and (convert_to_percent(interval[0]), convert_to_percent(interval[1]))
    return IntervalPlot(low, high, threshold, passing_region, convert_to_percent(figure.value), interval)
