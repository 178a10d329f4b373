"""Sequential evidence with few-shot examples, a wrapped function, a judge and generated tasks."""

from oracle import Cell
from prereg import evidence, prediction, row, scorers


def reply_briefly(messages):
    return "A number."


def pass_everything(messages):
    return "GRADE: PASS"


@evidence(sequential=True)
def judged(lab):
    items = lab.items("sums.csv")
    examples = " ".join(item["question"] for item in items[:5])
    judge = scorers.grade_with_model(lab.wrap_function(pass_everything, "1"), "{question} {response}")
    return lab.wrap_function(reply_briefly, "1").answer(
        "few-shot", items[5:205], examples + " {question}", judge
    )


@evidence(sequential=True)
def generated(lab):
    tasks = [task for depth in (1, 2) for task in lab.tasks("list23", Cell(depth), 24)]
    return lab.measure(lambda task: [row(task, "drawn", success=True)], tasks)


@prediction("JUDGED", "Most replies pass.")
def test_judged(judged):
    assert judged.rate() > 0.5


@prediction("TASKS", "Most tasks exist.")
def test_generated(generated):
    assert generated.rate() > 0.5
