"""Infers the scorer and its arguments from the answer keys."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.datasets.items import Item
from prereg.datasets.prompts import get_field
from prereg.scaffold.columns import ColumnRoles, find_named_column, normalize_name
from prereg.scaffold.source import to_literal
from prereg.scorers.answer_key import read_options
from prereg.scorers.choice_parser import parse_letter, parse_listed_options

MATH_NOTATION = re.compile(r"\\[a-zA-Z]{2,}|[\w)}]\^[\w({-]|√|\b\d+[a-z]\b ?[-+=]|\b[a-z] ?[+=] ?\d")
DECIMAL_COMMA = re.compile(r"-?[\d. \u00a0]+,\d\d?")
NUMBER_WITH_UNIT = re.compile(r"-?[\d.,/]+ \(?[^\W\d]+[^\d]*")
MAX_EXACT_KEY_WORDS = 5
MAX_LABEL_COUNT = 10


@dataclass(frozen=True)
class UnitTestLayout:
    arguments: str
    example_field: str | None = None
    instruction: str | None = None


def infer_tests(items: Sequence[Item]) -> UnitTestLayout | None:
    """Recognize HumanEval's `test` and `entry_point`, MBPP's `test_list`, or a column of assertions."""
    column = find_named_column(items[0], "test", "tests", "test list", "test code")
    if column is None or "assert" not in str(items[0][column]):
        return None
    if entry_point := find_named_column(items[0], "entry point"):
        calls_check = "def check(" in items[0][column]
        tests = f"{{{column}}}\ncheck({{{entry_point}}})" if calls_check else f"{{{column}}}"
        prompt = find_named_column(items[0], "prompt")
        has_signature = prompt and f"def {items[0][entry_point]}" in items[0][prompt]
        return UnitTestLayout(
            to_literal(tests) + (f", prefix={to_literal(f'{{{prompt}}}')}" if has_signature else "")
        )
    fields = [column]
    if isinstance(items[0][column], list):
        lengths = {len(item[column] or []) for item in items}
        if len(lengths) > 1:
            raise DepthwallError(
                f"column {column!r} holds lists of different lengths; join each into one text"
            )
        fields = [f"{column}[{index}]" for index in range(lengths.pop())]
    setup = find_named_column(items[0], "test setup code")
    tests = "\n".join(f"{{{name}}}" for name in ([setup] if setup else []) + fields)
    if (imports := find_named_column(items[0], "test imports")) and isinstance(items[0][imports], list):
        tests = f"exec('\\n'.join({{{imports}}}))\n{tests}"  # a list is formatted as its Python literal
    if fields == [column]:
        return UnitTestLayout(to_literal(tests))
    # The first assertion tells the model the function's name.
    return UnitTestLayout(
        to_literal(tests), fields[0], "Write Python code that passes this test, in one code block."
    )


def infer_scorer(items: Sequence[Item], roles: ColumnRoles, column: str, keys: list[str]) -> str:
    def make_error(cause: str) -> DepthwallError:
        return DepthwallError(f"column {column!r}: {cause}. Pass --scorer, or name another key with --answer")

    if roles.options:
        return "choice"
    letters = [letter for key in keys if (letter := parse_letter(key))]
    if 2 * len(letters) > len(keys):
        if any(parse_listed_options(str(get_field(item, roles.prompt_fields[-1]))) for item in items):
            return "choice"
        if set(letters) <= set("ABCDE"):
            raise DepthwallError(
                f"column {column!r} holds letters, but no options were found. Pass --options COLUMN for each "
                "option, or --scorer choice"
            )
    errors = [_get_key_error(scorers.number(column), item) for item in items]
    if not any(errors):
        if "label" in normalize_name(column) and is_label_set(keys):
            raise make_error(f"the keys, such as {keys[0]!r}, look like class indices; expected class names")
        if code := next((key for key in keys if re.fullmatch(r"0\d{3,}", key)), None):
            raise make_error(f"{code!r} could be a number or a code; expected no leading zero in a number")
        return "number"
    other_keys = [(key, error) for key, error in zip(keys, errors, strict=True) if error]
    if any(MATH_NOTATION.search(key) for key, _ in other_keys):
        for key, _ in other_keys:
            if len(re.findall(r"\b(?<!\\)[a-z]{3,} ", key)) > MAX_EXACT_KEY_WORDS and "\\boxed" not in key:
                raise make_error(f"{key!r:.60} is a derivation; expected it to end in a \\boxed answer")
        return "match_math"
    key, error = other_keys[0]
    if all(NUMBER_WITH_UNIT.fullmatch(key) for key, _ in other_keys):
        raise make_error(f"{key!r:.60} is a number with a unit; expected the number alone")
    if all(DECIMAL_COMMA.fullmatch(key) for key, _ in other_keys) or "decimal mark" in str(error):
        raise DepthwallError(f"{error}. Write decimals with a point, or pass --scorer exact")
    if 4 * len(other_keys) <= len(keys):
        raise make_error(f"most keys are numbers, but {key!r:.60} is not; expected one type")
    long_keys = [key for key in keys if len(key.split()) > MAX_EXACT_KEY_WORDS]
    if 4 * len(long_keys) > len(keys):
        raise make_error(
            f"a reply would seldom match {long_keys[0]!r:.60} exactly; "
            "free text needs scorers.grade_with_model"
        )
    return "exact"


def is_label_set(keys: list[str]) -> bool:
    """Detect a few labels that recur, such as True and False."""
    labels = set(keys)
    return 1 < len(labels) <= min(MAX_LABEL_COUNT, len(keys) / 3) or labels == {"True", "False"}


def _get_key_error(scorer: Callable[[Item, str], Any], item: Item) -> str | None:
    try:
        scorer(item, "")
    except DepthwallError as error:
        return str(error)
    return None


def format_choice_arguments(
    items: Sequence[Item], roles: ColumnRoles, column: str, first_index: int | None
) -> str:
    if first_index is None:
        errors = {
            index: next(filter(None, (_get_key_error(scorer, item) for item in items)), None)
            for index in (None, 0, 1)
            for scorer in [scorers.choice(column, roles.options, index)]
        }
        valid_indices = [index for index, error in errors.items() if error is None]
        if not valid_indices:
            raise DepthwallError(f"{errors[None]}. Correct the key, or pass --answer or --scorer")
        has_labels = any(option.label for option in read_options(items[0], roles.options, column))
        if len(valid_indices) > 1 and not (has_labels and None in valid_indices):
            raise DepthwallError(
                f"column {column!r} does not show whether options are counted from 0 or from 1. "
                "Pass --first-index 0 or --first-index 1"
            )
        first_index = valid_indices[0]
    arguments = ""
    if isinstance(roles.options, str):
        arguments = f", options={to_literal(roles.options)}"
    elif roles.options:
        arguments = f", options=[{', '.join(map(to_literal, roles.options))}]"
    return arguments if first_index is None else f"{arguments}, first_index={first_index}"
