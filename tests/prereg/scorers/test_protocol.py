"""The conversion of a scorer's result to record columns."""

from fractions import Fraction

import numpy as np
import pytest

from depthwall.errors import DepthwallError
from prereg.scorers import score_columns
from tests.support.scorer_items import make_item


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        (True, {"success": True}),
        (np.False_, {"success": False}),
        (1, {"score": 1}),
        (None, {"success": None, "score": None, "missing": "the scorer gave no grade"}),
        (Fraction(1, 4), {"score": 0.25}),
        ({"success": 1, "words": np.int64(3), "tone": None}, {"success": True, "words": 3, "tone": None}),
    ],
)
def test_scorer_result_is_converted_to_builtin_types(result, columns):
    assert repr(score_columns(lambda item, answer: result, make_item(), "")) == repr(columns)


@pytest.mark.parametrize(
    "result",
    [
        "yes",
        np.nan,
        np.inf,
        [True],
        {},
        {"success": "no"},
        {"success": 0.5},
        {"task": 1},
        {"x": np.nan},
    ],
)
def test_invalid_scorer_result_error_names_the_item(result):
    with pytest.raises(DepthwallError, match=r"^item q7"):
        score_columns(lambda item, answer: result, make_item(), "")


def test_assertion_in_scorer_raises_depthwall_error():
    def score(item, answer):
        assert answer

    with pytest.raises(DepthwallError, match="item q7: the scorer raised AssertionError"):
        score_columns(score, make_item(), "")
