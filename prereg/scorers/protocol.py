"""The two kinds of scorer, and the conversion of their results to record columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from depthwall.errors import DepthwallError
from model_arms.store import Store
from prereg.datasets.items import Item, describe_item
from prereg.datasets.tables import to_plain_value

type Scorer = Callable[[Item, str], Any]
"""Returns a bool, a number, a dictionary of columns, or None for a missing sample."""

RESERVED_COLUMNS = ("task", "condition", "sample", "model", "reply", "cut_off", "thinking_tokens", "forced")
NO_GRADE_REASON = "the scorer gave no grade"


class Response(NamedTuple):
    """One sample to score. `text` is the reply's answer, without its thought."""

    item: Item
    text: str
    condition: str = ""
    sample: int = 0


@dataclass(frozen=True)
class ScoringContext:
    """What a batch scorer may know about the run.

    Attributes:
        is_dry_run: The responses are placeholders, so the scorer may skip costly work.
        grade_cache: A store for costly grades. It is None outside a live run, so `verify` trusts no cache.
        unconfined: The user allowed generated code to run without a sandbox.
    """

    is_dry_run: bool = False
    grade_cache: Store | None = None
    unconfined: bool = False


class BatchScorer(ABC):
    """A scorer that receives a condition's responses together, up to 20,000 in a call.

    To ask a model, it holds a `lab.model` and calls its `ask`, in a dry run too. Those requests are then
    locked, costed, stored and replayed like any others.
    """

    grade_column = "success"
    """The column that holds the grade: `success` or `score`."""

    @abstractmethod
    def score_batch(self, responses: Sequence[Response], context: ScoringContext) -> Sequence[Any]:
        """Score responses. Missing and cut-off replies are not among them.

        Args:
            responses: The samples to score.
            context: The mode and resources of the run.

        Returns:
            One result for each response, in order, of any type that a plain scorer may return.
        """

    def check_environment(self, context: ScoringContext) -> None:  # noqa: B027 (an optional hook)
        """Raise if scoring cannot work here. A live run calls this before it pays for any reply."""

    def __call__(self, item: Item, answer: str) -> Any:
        return self.score_batch([Response(item, answer)], ScoringContext())[0]


def score_responses(
    scorer: Scorer, responses: Sequence[Response], context: ScoringContext
) -> list[dict[str, Any]]:
    """Return the record columns for each response, from either kind of scorer."""
    if isinstance(scorer, BatchScorer):
        results = scorer.score_batch(responses, context) if responses else []
        if len(results) != len(responses):
            raise DepthwallError(
                f"{type(scorer).__name__}.score_batch returned {len(results)} results;"
                f" expected {len(responses)}, one for each response"
            )
        return [
            _to_columns(response.item, result) for response, result in zip(responses, results, strict=True)
        ]
    cache: dict[tuple[str, str], dict[str, Any]] = {}  # an item's samples are often identical
    for item, text, *_ in responses:
        if (item.id, text) not in cache:
            cache[item.id, text] = score_columns(scorer, item, text)
    return [cache[item.id, text] for item, text, *_ in responses]


def score_columns(scorer: Scorer, item: Item, answer: str) -> dict[str, Any]:
    """Call a scorer on one answer, and return its result as record columns."""
    try:
        result = scorer(item, answer)
    except Exception as error:
        if isinstance(error, DepthwallError) and str(error).startswith(describe_item(item)):
            raise
        raise DepthwallError(
            f"{describe_item(item)}: the scorer raised {type(error).__name__}: {error}"
            f" (on the answer {answer!r:.80}); expected it to return a grade"
        ) from error
    return _to_columns(item, result)


def _to_columns(item: Item, result: Any) -> dict[str, Any]:
    if not isinstance(result, dict | Mapping) or not result:
        result = _wrap_scalar(item, result)
    columns = {name: _validate_cell(item, name, value) for name, value in result.items()}
    grades = [columns[name] for name in ("success", "score") if name in columns]
    if columns.get("missing") or (grades and all(grade is None for grade in grades)):
        columns |= {"success": None, "score": None, "missing": columns.get("missing") or NO_GRADE_REASON}
    return columns


def _wrap_scalar(item: Item, result: Any) -> dict[str, Any]:
    value = to_plain_value(result)
    if result is None or isinstance(value, bool):
        return {"success": value}
    if isinstance(value, int | float | Fraction | Decimal):
        return {"score": value}
    raise DepthwallError(
        f"{describe_item(item)}: the scorer returned {result!r:.60};"
        " expected a bool, a number, a dictionary of columns or None"
    )


def _validate_cell(item: Item, name: Any, value: Any) -> Any:
    if not isinstance(name, str) or name in RESERVED_COLUMNS:
        raise DepthwallError(
            f"{describe_item(item)}: the scorer returned a column named {name!r};"
            f" expected a string other than {', '.join(RESERVED_COLUMNS)}"
        )
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None:
        return None
    if name == "success":
        if value in (True, False):
            return bool(value)
        expected = "a bool"
    elif name == "missing":
        if isinstance(value, str):
            return value or None
        expected = "a string that gives the reason"
    else:
        if isinstance(value, int) or (name != "score" and isinstance(value, str)):
            return value
        if isinstance(value, float | Fraction | Decimal) and math.isfinite(value):
            return float(value)
        expected = "a finite number" if name == "score" else "a bool, a finite number, a string"
    raise DepthwallError(
        f"{describe_item(item)}: the scorer returned {value!r:.60} for {name!r}; expected {expected} or None"
    )
