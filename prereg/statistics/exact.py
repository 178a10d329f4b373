"""Exact arithmetic, so that a value equal to its threshold compares as equal."""

import math
from decimal import Decimal
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from depthwall.errors import DepthwallError

type Number = Fraction | float
MAX_LITERAL_DIGITS = 12
MAX_DENOMINATOR = 10**6


class RecordError(DepthwallError, ValueError):
    """Records or estimates are invalid for the requested operation."""


def to_exact(number: Any) -> Number:
    """Convert `0.1` to one tenth and `1 / 3` to one third. Any other float keeps its binary value."""
    if isinstance(number, np.floating):
        number = float(str(number))  # the digits of a float32, not those of its float64 conversion
    elif isinstance(number, np.generic):
        number = number.item()
    if isinstance(number, Rational | Decimal):
        return Fraction(number)
    if not isinstance(number, float) or math.isnan(number):
        raise RecordError(f"Invalid value {number!r}; expected a number")
    if math.isinf(number):
        return number
    literal = f"{number:.{MAX_LITERAL_DIGITS}g}"
    if float(literal) == number:
        return Fraction(literal)
    simple_fraction = Fraction(number).limit_denominator(MAX_DENOMINATOR)
    return simple_fraction if float(simple_fraction) == number else Fraction(number)


def subtract_exactly(left: Number | None, right: Number | None) -> Number | None:
    """Return None if either operand is None, or if both are the same infinity."""
    if left is None or right is None:
        return None
    difference = to_exact(left) - to_exact(right)
    return None if math.isnan(difference) else difference
