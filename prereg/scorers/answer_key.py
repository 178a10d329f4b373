"""Scorers that compare a reply with an answer key: `exact`, `number` and `choice`."""

import re
import unicodedata
from string import ascii_uppercase
from typing import Any

from depthwall.errors import DepthwallError
from prereg.datasets.items import Item, describe_item
from prereg.datasets.prompts import get_field
from prereg.datasets.spreadsheet_values import BOOLEANS, is_error_value, normalize_decimal
from prereg.datasets.tables import find_column
from prereg.scorers.answer_extraction import (
    MAX_ANSWER_LENGTH,
    find_stated_answers,
    split_sentences,
    strip_formatting,
)
from prereg.scorers.choice_parser import find_letter, match_option_text, parse_letter, parse_listed_options
from prereg.scorers.number_literals import parse_number
from prereg.scorers.number_parser import find_number
from prereg.scorers.options import Option, OptionFields, detect_option_fields, parse_options
from prereg.scorers.protocol import Scorer

QUESTION_COLUMN = re.compile(r"question|prompt|problem|query|input", re.IGNORECASE)
LEADING_YES_NO = re.compile(
    r"[*_\"]*(yes|no|true|false)[*_\"]*(?:[,;:]| ?[\u2013\u2014]| -| \()", re.IGNORECASE
)
RETRACTION_CUE = re.compile(
    r"^\W*(?:or|and (?:yes|no))\b|\b(?:wait|actually|correction|on second thought)\b"
    r"|(?:^|[,;:.]|\bor|\bbut)\W{0,5}(?:yes|no|true|false)[*_\"]*(?:[.,!]|$)",
    re.IGNORECASE,
)
MAX_BARE_ANSWER_LENGTH = 40


def exact(column: str) -> Scorer:
    """Create a scorer that compares text, ignoring letter case, spacing and emphasis.

    Args:
        column: The column that holds the answer key.

    Returns:
        A scorer that gives `success`, `outcome` and `reason`.
    """

    def score(item: Item, answer: str) -> dict[str, Any]:
        key, text = read_answer_key(item, column), answer.strip()
        expected = {_normalize_text(key)}
        if key.isupper() and key.casefold() in BOOLEANS:  # a spreadsheet translates TRUE to WAHR or VRAI
            expected.add(str(BOOLEANS[key.casefold()]).casefold())
        candidates = [text]
        if _normalize_text(text) not in expected:
            stated_answer = next(find_stated_answers(answer), None)
            if stated_answer is not None:
                text = stated_answer
                candidates = [text, text.strip("*"), *split_sentences(text)[:1]]
            candidates += _find_leading_answer(text)
        is_correct = not expected.isdisjoint(map(_normalize_text, candidates))
        return _build_result(repr(key), repr(text) if text else None, is_correct)

    return score


def number(column: str) -> Scorer:
    """Create a scorer that compares the number that a reply gives as its answer, by value.

    Args:
        column: The column that holds the answer key.

    Returns:
        A scorer that gives `success`, `outcome` and `reason`.
    """

    def score(item: Item, answer: str) -> dict[str, Any]:
        key = read_answer_key(item, column)
        try:
            key = normalize_decimal(key, get_decimal_mark(item, column))
        except ValueError as error:
            raise _make_key_error(item, column, str(error)) from None
        expected = parse_number(key.rpartition("####")[2].strip())  # GSM8K's keys end in "#### 72"
        if expected is None:
            raise _make_key_error(
                item,
                column,
                f"{key!r:.60} is not a number;"
                f" expected a decimal point, as in 1234.5, or a form such as -3, 2/3 or 15%",
            )
        actual = parse_number(answer) if len(answer) <= MAX_BARE_ANSWER_LENGTH else None
        if actual is None and answer:
            actual = find_number(answer, _get_question_texts(item, column))
        if actual is None:
            return _build_result(expected.text, None, False)
        return _build_result(expected.text, actual.text, actual.equals_number(expected))

    return score


def choice(column: str, options: OptionFields | None = None, first_index: int | None = None) -> Scorer:
    """Create a scorer that compares the option that a reply chooses, by its letter or its text.

    Args:
        column: The column that holds the answer key: the option's letter, its label or its text.
        options: The field that holds the list of options, or one column per option. By default they are
            found by conventional column names, or in the question.
        first_index: Set it to 0 or 1 if the key is the option's index, counted from that number.

    Returns:
        A scorer that gives `success`, `outcome` and `reason`.
    """
    if first_index not in (None, 0, 1):
        raise DepthwallError(f"first_index is {first_index!r}; expected 0, 1 or None")

    def score(item: Item, answer: str) -> dict[str, Any]:
        questions = _get_question_texts(item, column)
        item_options = read_options(item, options, column)
        texts = {letter: option.text for letter, option in zip(ascii_uppercase, item_options, strict=False)}
        expected = _resolve_key_letter(item, column, item_options, texts, first_index)
        if texts:
            texts.setdefault(expected, "")  # the prompt may add an option, such as "none of these"
        actual = find_letter(answer, texts, questions) if answer else None
        return _build_result(expected, actual, actual == expected)

    return score


def read_answer_key(item: Item, column: str) -> str:
    """Return the cell as text. Raise if it is empty, a collection or a spreadsheet error."""
    cell = get_field(item, column) if str(column).endswith("]") else item[column]
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if isinstance(cell, list | tuple | dict):
        part = f"{column}[{'KEY' if isinstance(cell, dict) else 0}]"
        raise _make_key_error(
            item,
            column,
            f"{cell!r:.60} is a collection; expected one answer, as in {part!r}, or a custom scorer",
        )
    key = "" if cell is None else str(cell).strip()
    if not key:
        raise _make_key_error(item, column, "the cell is empty; expected an answer key")
    if is_error_value(key):
        raise _make_key_error(item, column, f"{key} is a spreadsheet error; expected an answer key")
    return key


def read_options(item: Item, fields: OptionFields | None, key_column: str) -> list[Option]:
    """Return the options in `fields`, else in conventionally named columns, else in the question."""
    if source := fields or detect_option_fields(item):
        cell = get_field(item, source) if isinstance(source, str) else [item[name] for name in source]
        if options := parse_options(cell):
            return options
        if fields:
            raise _make_key_error(item, fields, f"{cell!r:.60} is not a list of 2 to 26 options")
    question = "\n".join(_get_question_texts(item, key_column))
    return [Option(text) for text in parse_listed_options(question).values()]


def _resolve_key_letter(
    item: Item, column: str, options: list[Option], texts: dict[str, str], first_index: int | None
) -> str:
    key = read_answer_key(item, column)
    if first_index is not None:
        if key.isdecimal() and 0 <= int(key) - first_index < len(options):
            return ascii_uppercase[int(key) - first_index]
        raise _make_key_error(
            item,
            column,
            f"{key!r:.60} is not an index of its {len(options)} options;"
            f" expected {first_index} to {len(options) - 1 + first_index}",
        )
    labels = [option.label for option in options]
    if key in labels:
        return ascii_uppercase[labels.index(key)]
    if letter := parse_letter(key) or match_option_text(key, texts):
        return letter
    hint = "; for an index, pass first_index=0 or first_index=1" if key.isdecimal() else ""
    raise _make_key_error(
        item, column, f"{key!r:.60} is not an option's letter, such as B, or its text{hint}"
    )


def get_decimal_mark(item: Item, column: str) -> str | None:
    if not isinstance(item, Item) or not item.decimal_marks:  # a notebook may pass a dictionary
        return "."
    return item.decimal_marks.get(find_column(item.cells, column) or column, ".")


def _get_question_texts(item: Item, key_column: str) -> list[str]:
    """Return the cells that a reply may repeat before it answers."""
    return [
        cell
        for name, cell in item.items()
        if isinstance(cell, str) and " " in cell.strip() and name != key_column
        if "?" in cell or QUESTION_COLUMN.search(name)
    ]


def _find_leading_answer(text: str) -> list[str]:
    """Return the opening sentence, or an opening yes or no, if an explanation follows it."""
    match = LEADING_YES_NO.match(text)
    answer = match[1] if match else next(iter(split_sentences(text)), "")
    explanation = text.partition(answer)[2].strip() if answer else ""
    first_line = explanation.partition("\n")[0]
    # A short second line is a second candidate or a list entry, and "No. 5" is an abbreviation.
    is_explained = match or (len(first_line.split()) > 2 and not first_line[0].isdigit()) or ":" in first_line
    return [answer] if is_explained and not RETRACTION_CUE.search(explanation[:MAX_ANSWER_LENGTH]) else []


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFC", strip_formatting(text))
    return " ".join(text.replace("\u2019", "'").casefold().split())


def _build_result(expected: str, actual: str | None, is_correct: bool) -> dict[str, Any]:
    if actual is None:
        reason = f"expected {expected:.80}, found no single answer"
        return {"success": False, "outcome": "no_answer", "reason": reason}
    reason = f"expected {expected:.80}, found {actual:.80}"
    return {"success": is_correct, "outcome": "solved" if is_correct else "wrong", "reason": reason}


def _make_key_error(item: Item, column: object, cause: str) -> DepthwallError:
    return DepthwallError(f"{describe_item(item)}, column {column!r}: {cause}")
