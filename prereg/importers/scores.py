"""Converts a log's scores to the `success`, `score` and `missing` columns."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from depthwall.errors import DepthwallError
from prereg.datasets.spreadsheet_values import BOOLEANS, is_error_value, normalize_decimal
from prereg.datasets.tables import format_names

BOOLEAN_TEXTS = BOOLEANS | {"yes": True, "no": False}
NULL_TEXTS = {"", "na", "n/a", "<na>", "nan", "none", "null", "-", "\u2013", "\u2014"}
MAX_REASON_LENGTH = 120


def select_name(source: object, parameter: str, names: Iterable[str], requested_name: str | None) -> str:
    """Return `requested_name`, or the only name. A default would let the log's order decide a verdict."""
    names = list(dict.fromkeys(names))
    if not names:
        raise DepthwallError(f"{source}: no sample has a {parameter}; expected at least one")
    if requested_name is None and len(names) > 1:
        raise DepthwallError(
            f"{source} has several {parameter}s, {format_names(names)}; "
            f"pass one, as in {parameter}={names[0]!r}"
        )
    if requested_name is not None and requested_name not in names:
        raise DepthwallError(
            f"{source} has no {parameter} {requested_name!r}; expected one of {format_names(names)}"
        )
    return names[0] if requested_name is None else requested_name


def parse_score(value: Any, location: str, decimal_mark: str | None = ".") -> float | None:
    """Convert a bool, a number or its text to a float. Return None for a null or a spreadsheet error."""
    number = value
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-")
        if text.casefold() in NULL_TEXTS or is_error_value(text):
            return None
        try:
            text = normalize_decimal(text, decimal_mark)
        except ValueError as error:
            raise DepthwallError(f"{location}: {error}") from None
        try:
            number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            number = BOOLEAN_TEXTS.get(text.casefold(), value)
    if number is None or (isinstance(number, float) and math.isnan(number)):
        return None
    if not isinstance(number, int | float) or math.isinf(number):
        raise DepthwallError(f"{location}: {value!r:.60} is neither a bool nor a finite number such as 0.5")
    return float(number)


def build_score_columns(scores: Sequence[float | None], are_grades: bool = False) -> list[dict[str, Any]]:
    """Give each score a `success` too if all are grades, or all are 0 or 1. No threshold is assumed."""
    if are_grades or all(score in (0, 1, None) for score in scores):
        return [{"success": None if score is None else score == 1, "score": score} for score in scores]
    return [{"score": score} for score in scores]


def build_missing_columns(reason: str) -> dict[str, Any]:
    first_line = reason.strip().partition("\n")[0]
    return {"success": None, "score": None, "missing": first_line[:MAX_REASON_LENGTH] or "failed to run"}
