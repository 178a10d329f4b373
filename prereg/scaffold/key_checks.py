"""Checks the answer keys against the generated prompt and scorer."""

from collections.abc import Sequence
from string import ascii_uppercase

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.datasets.items import Item
from prereg.datasets.spreadsheet_values import normalize_decimal
from prereg.scaffold.columns import ColumnRoles
from prereg.scorers.answer_key import get_decimal_mark, read_answer_key, read_options
from prereg.scorers.protocol import Response, ScoringContext, score_responses


def check_prompts_determine_keys(items: Sequence[Item], prompts: list[str], keys: list[str]) -> None:
    """Equal prompts with different keys mean that a column is missing, unless they are rare label noise."""
    first_indices: dict[str, int] = {}
    pairs = [(first_indices.setdefault(prompt, index), index) for index, prompt in enumerate(prompts)]
    conflicts = [
        (first_index, second_index)
        for first_index, second_index in pairs
        if keys[first_index] != keys[second_index]
    ]
    if 20 * len(conflicts) > len(items):
        first_index, second_index = conflicts[0]
        raise DepthwallError(
            f"items {items[first_index].id} and {items[second_index].id} have the same prompt and different"
            f" keys. "
            "Pass --question COLUMN for each column that the prompt should show, in order"
        )


def check_keys(
    items: Sequence[Item], roles: ColumnRoles, scorer_name: str, scorer: scorers.Scorer
) -> str | None:
    """Score each key as if it were the reply. Return the reason if that is not possible here."""
    column = roles.answer
    if column is None:
        return "the file has no reference solutions"
    if scorer_name == "choice":
        for item in items:
            option_count = len(read_options(item, roles.options, column)) or len(ascii_uppercase)
            if not any(scorer(item, letter)["success"] for letter in ascii_uppercase[:option_count]):
                raise DepthwallError(
                    f"item {item.id}: the key {read_answer_key(item, column)!r} is not one of its"
                    f" {option_count} options; expected an option's letter, index or text"
                )
        return None
    context = ScoringContext()
    if isinstance(scorer, scorers.BatchScorer):
        try:
            scorer.check_environment(context)
        except DepthwallError as error:
            return str(error)
    responses = [Response(item, _format_key_as_reply(item, column, scorer_name)) for item in items]
    for item, grade in zip(items, score_responses(scorer, responses, context), strict=True):
        if not grade["success"]:
            raise DepthwallError(
                f"item {item.id}: its own key, in column {column!r}, fails scorers.{scorer_name} "
                f"({grade.get('reason') or grade.get('missing')}). "
                "Correct the key, or pass --scorer or --answer"
            )
    return None


def _format_key_as_reply(item: Item, column: str, scorer_name: str) -> str:
    key = read_answer_key(item, column)
    match scorer_name:
        case "run_unit_tests":
            return f"```python\n{item[column]}\n```"
        case "match_math" if "\\boxed" not in key and "####" not in key:
            return f"\\boxed{{{key}}}"
        case "number":
            return normalize_decimal(key, get_decimal_mark(item, column) or ".").rpartition("####")[2]
        case _:
            return key
