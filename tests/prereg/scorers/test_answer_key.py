"""`scorers.exact`, and what all scorers with an answer key share."""

import json

import pytest

from depthwall.errors import DepthwallError
from prereg import scorers
from prereg.scorers import choice, exact, number, score_columns
from tests.support.scorer_items import make_item
from tests.support.shared import shared


def test_shared_scorer_cases_match_their_labels():
    cases = list(map(json.loads, shared("cases/scorers.jsonl").read_text().splitlines()))
    grades = [
        getattr(scorers, case["scorer"])("answer")(make_item(**case["item"]), case["reply"]) for case in cases
    ]
    assert [grade["success"] for grade in grades] == [case["expected"] for case in cases]


@pytest.mark.parametrize(
    ("key", "reply", "outcome"),
    [
        ("New York", " new  york.\n", "solved"),
        ("Paris", '**"Paris"**.', "solved"),
        ("Paris", "Let me think.\n**Answer: Paris**", "solved"),
        ("Paris", "The answer is Paris. It is on the Seine.", "solved"),
        ("St. Louis", r"\boxed{\text{St. Louis}}", "solved"),
        ("The answer is no", "The answer is no", "solved"),
        ("Paris", '{"answer": "Paris", "sure": true}', "solved"),
        (True, "true", "solved"),
        ("WAHR", "True", "solved"),
        ("Paris", "Paris.\n\nIt is on the Seine.", "solved"),
        ("Yes", "**Yes**, there is no doubt.", "solved"),
        ("No", "Answer: No - it sinks.", "solved"),
        ("Yes", "Yes, but actually no", "wrong"),
        ("No", "No one knows.", "wrong"),
        ("No", "The answer is:\n- No\n- Yes", "wrong"),
        ("Paris", "Paris\nLyon", "wrong"),
        ("Paris", "Paris. Or maybe it is Lyon.", "wrong"),
        ("Paris", "Not Paris", "wrong"),
        ("Paris", "Paris or Lyon", "wrong"),
        ("007", "7", "wrong"),
        ("C++", "C", "wrong"),
        ("-5", "5", "wrong"),
        ("*", "+", "wrong"),
        ("Paris", " \n", "no_answer"),
        ("Paris", "Answer:", "no_answer"),
    ],
)
def test_exact_classifies_outcome(key, reply, outcome):
    assert exact("answer")(make_item(answer=key), reply)["outcome"] == outcome


@pytest.mark.parametrize(
    ("scorer", "key"),
    [
        *[(number, key) for key in ["n/a", "12,5", "1.234,5", "(5)", "5-", "about 5", "inf", True, ""]],
        *[(choice, key) for key in ["Paris", 2, "AB", None]],
        *[(exact, key) for key in [" ", None, float("nan"), "#DIV/0!", ["a", "b"]]],
    ],
)
def test_invalid_key_raises_even_for_empty_reply(scorer, key):
    with pytest.raises(DepthwallError, match=r"^item q7, column 'answer'"):
        score_columns(scorer("answer"), make_item(answer=key), "")
