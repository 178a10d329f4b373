"""Booleans, error values and decimal numbers as spreadsheets write them in different locales."""

import re
from collections.abc import Iterable

_BOOLEAN_PAIRS = (
    "true/false wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso waar/onwaar sant/falskt "
    "sand/falsk sann/usann tosi/epätosi prawda/fałsz pravda/nepravda igaz/hamis doğru/yanliş истина/ложь"
)
BOOLEANS = {
    name: value
    for pair in _BOOLEAN_PAIRS.split()
    for name, value in zip(pair.split("/"), (True, False), strict=True)
}
"""TRUE and FALSE in Excel's languages, casefolded."""

# Every error ends in "!" or "?", except the translations of #N/A.
ERROR_VALUE = re.compile(
    r"#(?:[¡¿]?[^\W\d_a-z]+(?:/0)?[!?]|N/[ABD]|NV|NA|SAKNAS|I/T|YOK|\u041d/\u0414)|Err:\d{3}"
)
NUMBER_PATTERNS = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:[,'\u2019 \u00a0\u202f]\d{3})+|\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:[.'\u2019 \u00a0\u202f]\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?"),
}
NUMBER_WITH_AFFIXES = re.compile(r"([$€£¥]? ?)([-+]?[\d.,][\d.,'\u2019 \u00a0\u202feE+-]*?)(\s?[%€£¥]?)")
DIGIT_SEPARATOR = re.compile(r"[.,'\u2019 \u00a0\u202f]")


def is_error_value(text: str) -> bool:
    """Detect `#N/A`, `#DIV/0!` and the like."""
    return ERROR_VALUE.fullmatch(text) is not None


def detect_decimal_mark(cells: Iterable[object], default: str | None) -> str | None:
    """Infer a column's decimal mark from cells such as `0,5`, which are valid under only one mark.

    Returns:
        "." or ","; `default` if no cell decides it; None if the cells contradict each other.
    """
    marks = set()
    for cell in cells:
        if isinstance(cell, str) and (match := NUMBER_WITH_AFFIXES.fullmatch(cell)):
            valid_marks = _list_valid_marks(match[2])
            if len(valid_marks) == 1:
                marks.add(valid_marks[0])
    if len(marks) > 1:
        return None
    return marks.pop() if marks else default


def normalize_decimal(text: str, decimal_mark: str | None) -> str:
    """Rewrite a number with a decimal point and no digit grouping. Other text is returned unchanged.

    Raises:
        ValueError: `decimal_mark` is None, and the value depends on it.
    """
    match = NUMBER_WITH_AFFIXES.fullmatch(text) if not text.isdecimal() else None
    if match is None:
        return text
    prefix, digits, suffix = match.groups()
    marks = [mark for mark in _list_valid_marks(digits) if decimal_mark in (mark, None)]
    values = {
        DIGIT_SEPARATOR.sub(lambda match, mark=mark: "." * (match[0] == mark), digits) for mark in marks
    }
    if len(values) > 1:
        raise ValueError(
            f"{text!r} could be {' or '.join(sorted(values, key=len))}, because the file's decimal mark is "
            "ambiguous; remove the thousands separator, or add a trailing 0 to the decimal"
        )
    return prefix + values.pop() + suffix if values else text


def _list_valid_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(digits)]
