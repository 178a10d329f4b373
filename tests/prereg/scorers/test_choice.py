"""`scorers.choice` and `scorers.format_options`."""

import pytest

from depthwall.errors import DepthwallError
from prereg.scorers import choice, format_options
from tests.support.scorer_items import make_item

CHOICE_QUESTION = "Which is the capital of France?\nA) Lyon\nB) Paris\nC) Nice\nD) Lille"


REPLIES_BY_LETTER = {
    "B": [
        *["B", "b", "(b)", "B.", "**B**", "[B]", "B) Paris", "B. Paris", "B: Paris", "Option B", "Paris"],
        *["Answer: B", "ANSWER: b", "**Answer:** B", "The answer is (b).", "The answer is **B**: Paris."],
        *[
            r"\boxed{B}",
            r"$\boxed{\text{B}}$",
            '{"answer": "B"}',
            "The correct option is B.",
            "B is correct.",
        ],
        *[
            "I think it's B.",
            "I would choose B.",
            "B, I think.",
            "B, a city on the Seine",
            "B because it is.",
        ],
        *["Answer - B", "The answer is 'B'.", "Output: B", "I believe B.", "B Paris", "(\uff22)"],
        *["Not A, not C, but B.", "After thinking, **B** fits.", "Answer: B and I am sure"],
        "The answer is Paris.",
        "The correct answer is:\n\nB) Paris",
        "A good guess is B.",
        "A city on the Seine, so the answer is B.",
        "The answer is a city on the Seine: (B).",
        "The capital of France is B) Paris.",
        "The answer is A. No, wait: the answer is B.",
        "The answer is not A. It is B.",
        "Option A is wrong. Option B fits.",
        "B\n\nOption A is a smaller city, and so is option C.",
        "The answer is B. A is wrong, and C is too.",
        f"{CHOICE_QUESTION}\n\nB",
        "A) Lyon\nB) Paris\nC) Nice\nD) Lille\n\nAnswer: B",
        "A) Lyon\nB) Paris\nC) Nice\nD) Lille\n\nB) Paris",
        *["Answer: B\n\\boxed{C = 2\\pi r}", "Answer: B\n\\boxed{T}", "P(A) is small, so (B).", "(B): Paris"],
        "The capital is (B) Paris.\n\n(A) Lyon lies on the Rhone.",
        "(A) is too small. (D) is too far north. Therefore (B).",
        "The best fit is (B) Paris.\n\n**Why the others fail:**\n- (A) Lyon: inland\n- (C) Nice: small",
        "A. Lyon: incorrect\nB. Paris: correct\nC. Nice: not correct",
    ],
    "A": ["A", "a", "A.", "Answer: A", "The answer is A because it is.", "A is the right one.", "I pick A."],
    "I": ["I", "Answer: I", "(I)"],
}


@pytest.mark.parametrize("key", REPLIES_BY_LETTER)
def test_choice_extracts_letter(key):
    score, item = (
        choice("answer"),
        make_item(question=CHOICE_QUESTION if key != "I" else "Which?", answer=key),
    )
    assert [reply for reply in REPLIES_BY_LETTER[key] if score(item, reply)["outcome"] != "solved"] == []


def test_choice_reports_no_answer_without_a_single_valid_letter():
    replies = [
        *[
            "",
            "I don't know.",
            "I'm not sure.",
            "A city in France.",
            "The answer is a city.",
            CHOICE_QUESTION,
        ],
        *["A or B", "The answer is A or B.", "Answer: A, B", "It is either A or B.", "A/B", "It is not A."],
        *["A) Lyon\nB) Paris\nC) Nice", "(A) Lyon (B) Paris (C) Nice", "Answer:\nA) Lyon\nB) Paris\nC) Nice"],
        *[
            "Take vitamin A.",
            "The answer is D.C.",
            "B-cells do it.",
            "Is it (A)?",
            *["E", "Answer: E", "Answer: A\nNo. Answer: E", "I", "Option Q is correct", r"\boxed{A^2}"],
            "Answer:\nC) Nice\nD) Lille",
            "Neither A nor B is correct.",
        ],
    ]
    score, item = choice("answer"), make_item(question=CHOICE_QUESTION, answer="A")
    assert {reply: score(item, reply)["outcome"] for reply in replies} == dict.fromkeys(replies, "no_answer")


@pytest.mark.parametrize(
    "options",
    [
        {"choices": ["Lyon", "Paris"]},
        {"A": "Lyon", "B": "Paris", "C": ""},
        {"option_1": "Lyon", "option_2": "Paris"},
        {"options": {"B": "Paris", "A": "Lyon"}},
        {"choices": {"text": ["Lyon", "Paris"], "label": ["A", "B"]}},
        {
            "question": {
                "stem": "?",
                "choices": [{"text": "Lyon", "label": "A"}, {"text": "Paris", "label": "B"}],
            }
        },
    ],
)
def test_choice_matches_option_text(options):
    item = make_item(answer="(b)", **options)
    assert choice("answer")(item, "Paris.")["success"]
    assert choice("answer")(item, "lyon") == {
        "success": False,
        "outcome": "wrong",
        "reason": "expected B, found A",
    }
    assert choice("answer")(item, "C")["outcome"] == "no_answer"


@pytest.mark.parametrize(
    ("cells", "arguments"),
    [
        ({"choices": ["7", "14", "1"], "answer": 1}, {"first_index": 0}),
        ({"days": ["7", "14", "2"], "answer": "2"}, {"options": "days", "first_index": 1}),
        ({"x": "7", "y": "14", "answer": "B"}, {"options": ["x", "y"]}),
        ({"choices": {"text": ["7", "14"], "label": ["1", "2"]}, "answer": "2"}, {}),
    ],
)
def test_choice_resolves_index_and_label_keys(cells, arguments):
    score, item = choice("answer", **arguments), make_item(**cells)
    assert [score(item, reply)["outcome"] for reply in ("B", "14", "B) 14", "7")] == [
        *["solved"] * 3,
        "wrong",
    ]


def test_choice_rejects_index_key_without_first_index():
    with pytest.raises(DepthwallError, match="pass first_index=0 or first_index=1"):
        choice("answer")(make_item(choices=["7", "9"], answer=1), "B")


def test_format_options_assigns_letters():
    assert format_options({"text": ["owl", "eel"], "label": ["1", "2"]}) == "A) owl\nB) eel"
    with pytest.raises(DepthwallError, match="expected a list of 2 to 26 options"):
        format_options("owl, eel")
