"""Does SmolLM2-1.7B solve more of GSM8K's test set than SmolLM2-135M?"""

from prereg import evidence, prediction, report, scorers

SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@evidence(sequential=True)
def answers(lab):
    items, score = lab.items("gsm8k.jsonl"), scorers.number("answer")
    return [
        record
        for name in (SMALL, LARGE)
        for record in lab.model(name).answer(
            "direct", items, "{question}", score, greedy=True, answer_budget=256
        )
    ]


@prediction("H1", "SmolLM2-1.7B solves more GSM8K problems than SmolLM2-135M.")
def test_larger_model_is_better(answers):
    small, large = (answers.where(model=name).rate() for name in (SMALL, LARGE))
    report(small, large)
    assert large > small
