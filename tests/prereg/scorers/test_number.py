"""`scorers.number`."""

import itertools

import pytest

from prereg.datasets.items import read_items
from prereg.scorers import number, number_parser
from tests.support.scorer_items import make_item
from tests.support.shared import shared

WORD_PROBLEM = "Tom has 3 baskets of 4 apples. How many apples has he?"


REPLIES_BY_NUMBER = {
    "12": [
        "12",
        " 12.\n",
        "**12**",
        "12.0",
        "+12",
        "$12.00",
        "12 apples",
        "12kg",
        "12 m^2",
        "12 g of CO2",
        "\uff11\uff12",
        "Twelve.",
        "The answer is twelve.",
        "Answer: 12",
        "**Answer:** 12",
        "**Final Answer**\n\n12",
        '{"answer": 12, "confidence": 0.9}',
        "<answer>12</answer> (3 baskets)",
        "3 * 4 = 12\n#### 12",
        "The answer is 12. I checked it 2 times.",
        "The answer is 12 apples in 3 baskets.",
        "The answer is 3 x 4 = 12.",
        "The answer to 3 times 4 is 12.",
        "The answer is 7. Wait, no. The answer is 12.",
        "The answer is 12, not 7.",
        "The answer is 12. A common wrong answer is 7.",
        r"So $\boxed{12}$ apples are in the 3 baskets.",
        r"The answer is \(\boxed{12 \text{ apples}}\).",
        "The answer is:\n\\[\n12\n\\]",
        "12 (3 times 4)",
        "12, because 3 baskets hold 4 each",
        "12\n\nExplanation: 3 baskets hold 4 each.",
        "12 is the product of 3 and 4.",
        "There are 12 apples in the 3 baskets.",
        "He has **12** apples, 2 more than Ann.",
        "Since each basket holds 4, he has 12.",
        "3 + 9 = 12",
        "15-3=12",
        "12 = 3 x 4",
        "  8\n+ 4\n---\n12",
        "- 12",
        "```\n12\n```",
        "1. Multiply 3 by 4 to get 12.\n2. That is all.",
        f"{WORD_PROBLEM}\n12",
        "He has 12. Shall I do 2 more?",
        "__12__",
        "**Step 1:** 3 x 4 gives 12",
        "It is 12, which is 2 more than 10.",
        "Answer: The product of 3 and 4 is 12.",
        "Final answer: 3 times 4 is 12",
        "The answer is 11 + 1, or 12.",
        "Answer: 12\nIf one were eaten, the answer would be 11.",
        *[r"\boxed{x = 12}", r"\boxed{3 \times 4 = 12}", r"\boxed{12\,\text{cm}^2}", r"\boxed{12^\circ}"],
        *[r"\boxed{\textbf{(C)}\ 12}", r"\boxed{12 \text{ t-shirts}}", r"\boxed{12}. I used \boxed{}."],
        *["It costs $12/hour.", "It is $12 a day.", "Answer: 12 p.m.", "The answer is 12, as 2x = 24."],
        *["3 x 4 = 12. So the answer is correct.", "Answer: Let us think.\n3 x 4 = 12", "Answer:\n- 12"],
        "Answer: Mr. Lee packs 2 x 4 = 8.\nWith Tom's that is 8 + 4 = 12.",
        "<|begin_of_box|>12<|end_of_box|>",
    ],
    "1234.5": [
        "1,234.50",
        "It costs $1,234.50.",
        "1 234.5",
        "1.2345e3",
        r"1{,}234.5",
        r"1.2345 \times 10^{3}",
    ],
    "-5": [
        "-5",
        "\u22125",
        "4 - 9 = -5",
        "It is -$5.",
        "negative 5",
        "x=-5",
        "**-5**",
        "The answer is (-5).",
        *[r"\boxed{- 5}", "The answer is $- 5$.", "x = - 5", "Answer: - 5"],
    ],
    "3/4": ["0.75", ".75", "3/4", "6 / 8", r"\boxed{\frac{3}{4}}", "¾", "75%", "The answer is 3/4 or 0.75."],
    "-0.5": [r"-\frac{1}{2}", r"\frac{-1}{2}", "-1/2", r"\boxed{- \frac12}", r"-\tfrac 1{2}"],
    "2.5": ["2 1/2", "2½", r"2\frac{1}{2}", "5/2 = 2.5"],
    "15%": ["15", "15 percent", r"15\%", "0.15"],
    "1500000": ["1.5 million", "1,500,000"],
    "Half of 48 is 24.\n#### 72": ["72"],
    "0.30000000000000004": ["0.3"],
}


@pytest.mark.parametrize("key", REPLIES_BY_NUMBER)
def test_number_extracts_value(key):
    matching_item, other_item = (
        make_item(question=WORD_PROBLEM, answer=key),
        make_item(question=WORD_PROBLEM, answer="7"),
    )
    score = number("answer")
    assert [
        reply for reply in REPLIES_BY_NUMBER[key] if score(matching_item, reply)["outcome"] != "solved"
    ] == []
    assert [reply for reply in REPLIES_BY_NUMBER[key] if score(other_item, reply)["outcome"] != "wrong"] == []


def test_number_rejects_values_that_contain_the_keys_digits():
    replies = ["-12", "120", "1.2", "12.5", "12,000", "1/12", "12 million", "12 + 1 = 13", "Not 12 but 13."]
    outcomes = {reply: number("answer")(make_item(answer=12), reply)["outcome"] for reply in replies}
    assert outcomes == dict.fromkeys(replies, "wrong")
    assert not number("answer")(make_item(answer=10**18), str(10**18 + 1))["success"]


def test_number_reports_no_answer_without_a_single_number():
    replies = [
        *[
            "",
            " \n",
            "I don't know.",
            "No one knows.",
            WORD_PROBLEM,
            "What is 3 times 4?",
            "3 x 4 =",
            "3 * 4",
            "Answer: < 4",
            "The answer is >= 4.",
        ],
        *["3 or 4", "The answer is 3 or 4.", "between 3 and 4", "3-4", "3,4", "1/0", r"\boxed{}", "9" * 5000],
        *[r"\boxed{4\sqrt{3}}", r"\boxed{4\pi}", "It is not 4.", "You need to divide 8 by 4.", "3:04"],
    ]
    outcomes = {
        reply: number("answer")(make_item(question=WORD_PROBLEM, answer=4), reply)["outcome"]
        for reply in replies
    }
    assert outcomes == dict.fromkeys(replies, "no_answer")


@pytest.mark.parametrize(
    "answer",
    [
        *["5x", "3+5i", "5 + a", "n - 5", "5^n", "e^5", "5²", "5ab", "5(x+1)", "5/x", "n/5", "f(5)", "x > 5"],
        *[r"\log_2 5", r"\pm 5", r"\frac{5}{x}", r"\sqrt5", r"5 - \sqrt{3}", r"x \le 5", "5 ln 2"],
        *["5, 9", "5 and 9", "(5, 9)", "[5, 9)", "x = 5, y = 9", "x = 9 or x = 5", "y = 2x + 5"],
        *["none", "undefined", r"\infty", "there is no solution", "the function grows without any limit"],
    ],
)
@pytest.mark.parametrize("template", [r"\boxed{ANSWER}", "The answer is ANSWER.", "<answer>ANSWER</answer>"])
def test_number_rejects_stated_answer_that_is_not_one_number(answer, template):
    reply = "Put t = 5.\n" + template.replace("ANSWER", answer)
    assert number("answer")(make_item(answer=5), reply)["outcome"] == "no_answer"


def test_number_reads_every_gsm8k_solution():
    score, failures = number("answer"), []
    for item in read_items(shared("benchmarks/gsm8k-test.jsonl")):
        derivation, key = item["answer"].split("#### ")
        replies = [item["answer"], f"{derivation}The answer is {key}."]
        failures += [reply for reply in replies if not score(item, reply)["success"]]
    assert failures == []


def test_number_fast_path_matches_full_search():
    openings = ["", "Hm. ", "Well, let me see. ", "The answer is five. ", "Not so. One more. ", "Step. "]
    subjects = ["It", "That", "The answer", "The sum", "The step", "The product"]
    for opening, subject, digits, end in itertools.product(
        openings, subjects, ["0", "12", "2027"], ["", ".\n"]
    ):
        reply = f"{opening}{subject} is {digits}{end}"
        for questions in (["What is 12 + 0?"], [reply.strip()]):
            assert number_parser.find_number(reply, questions) == number_parser._search_reply(
                reply, questions
            ), reply


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        *[(reply, "no_answer") for reply in ["Answer: 5!", "The answer is $5!$.", "There are 5! ways."]],
        *[(reply, "solved") for reply in ["The answer is 5!", "I got 5! That was easy.", "5!/4! = 5"]],
    ],
)
def test_number_distinguishes_factorial_from_exclamation(reply, outcome):
    assert number("answer")(make_item(answer="5"), reply)["outcome"] == outcome
