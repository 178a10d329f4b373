"""Options and answer keys for `model.score_choices`, and the record columns of a likelihood reply."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from depthwall.errors import DepthwallError
from model_arms.questions import Likelihood, Reply
from prereg.datasets.items import Item
from prereg.datasets.tables import format_names
from prereg.evaluation.queries import Query
from prereg.scorers.answer_key import read_answer_key
from prereg.statistics.records import Row

type Choices = str | Sequence[str] | Callable[[Item], Sequence[str]]
type Normalization = Literal["characters"] | None

NORMALIZATIONS = (None, "characters")
_PLACEHOLDER_LIKELIHOOD = Likelihood("", -1.0, 1)  # the replies of a dry run hold no likelihoods


class MultipleChoice(NamedTuple):
    options: list[str]
    key_index: int


def read_multiple_choice(item: Item, choices: Choices, answer: str) -> MultipleChoice:
    """Return an item's options and the index of the correct one."""
    options, labels = _read_options(item, choices)
    _get_cell(item, "answer", answer)
    key = read_answer_key(item, answer)
    indices = {label.upper(): index for index, label in enumerate(labels or ascii_uppercase[: len(options)])}
    if not any(label.isdecimal() for label in indices):  # numeric labels may count from 1
        indices |= {str(index): index for index in range(len(options))}
    if key.upper() not in indices:
        raise DepthwallError(
            f"Item {item.id}: invalid key {key!r:.60} in answer={answer!r} for {len(options)} options; "
            f"expected one of {list(indices)}"
        )
    return MultipleChoice(options, indices[key.upper()])


def grade_choice(reply: Reply, multiple_choice: MultipleChoice, normalize: Normalization) -> Row:
    """The first of several equally likely options is chosen, as in lm-evaluation-harness."""
    options, key_index = multiple_choice
    likelihoods = reply.likelihoods or [_PLACEHOLDER_LIKELIHOOD] * len(options)
    scores = [
        likelihood.logprob / (len(option) if normalize else 1)
        for option, likelihood in zip(options, likelihoods, strict=True)
    ]
    chosen_index = scores.index(max(scores))
    return {
        "success": chosen_index == key_index,
        "logprob": likelihoods[key_index].logprob,
        "chosen_index": chosen_index,
        "reason": f"chose {options[chosen_index]!r}; the key is {options[key_index]!r}",
    }


def grade_text(reply: Reply, query: Query) -> Row:
    (likelihood,) = reply.likelihoods or [_PLACEHOLDER_LIKELIHOOD]
    byte_count = len(query.question.prompt.encode())
    return {"logprob": likelihood.logprob, "token_count": likelihood.token_count, "byte_count": byte_count}


def _read_options(item: Item, choices: Choices) -> tuple[list[str], list[str]]:
    """Return the options, and their labels if the item gives any."""
    value: Any
    if isinstance(choices, str):
        value = _get_cell(item, "choices", choices)
        if isinstance(value, str):  # a CSV cell
            with suppress(ValueError):
                value = json.loads(value)
    elif callable(choices):
        value = choices(item)
    else:
        value = [_get_cell(item, "choices", column) for column in choices]
    options, labels = value, []
    if isinstance(value, Mapping):
        is_parallel_lists = isinstance(value.get("text"), list | tuple)  # as in ARC and OpenBookQA
        options = value["text"] if is_parallel_lists else list(value.values())
        labels = [str(label) for label in (value.get("label", ()) if is_parallel_lists else value)]
    if not (
        isinstance(options, list | tuple)
        and len(options) >= 2
        and len(labels) in (0, len(options))
        and all(isinstance(option, str | int | float) and str(option) for option in options)
    ):
        raise DepthwallError(
            f"Item {item.id}: choices gives {value!r:.80}; expected a list of at least 2 non-empty options"
        )
    return [str(option) for option in options], labels


def _get_cell(item: Item, parameter: str, column: str) -> Any:
    if column not in item:
        raise DepthwallError(
            f"Item {item.id}: {parameter}={column!r} is not a column; expected one of {format_names(item)}"
        )
    return item[column]
