"""A study that compares two scripted models on sums.csv, with rules of several shapes."""

from prereg import control, every, evidence, prediction, report, scorers

MODELS = ("org/Adder-360M-Instruct", "org/Adder-135M-Instruct")
MARGIN = 0.05


@evidence
def answers(lab):
    for name in MODELS:
        for condition, prompt in {"direct": "{question}", "stepwise": "{question} Think."}.items():
            yield from lab.model(name).answer(
                condition, lab.items("sums.csv"), prompt, scorers.number("answer")
            )


def estimate_gain(records):
    larger, smaller = (records.where(model=name).share() for name in MODELS)
    return larger - smaller


@prediction("H1", "The larger model is better at hard sums.")
def test_hard_sums(answers):
    assert estimate_gain(answers.where("direct", level="hard")) >= MARGIN


@prediction("H2", "Thinking does the smaller model no harm.")
def test_no_regression(answers):
    smaller = answers.where(model=MODELS[1])
    control(smaller.where("direct", level="easy").share() > 0.2)
    assert (smaller.where("stepwise").share() - smaller.where("direct").share()).lower_bound >= -0.02


@prediction("H3", "The smaller model's better prompt matches the larger model.")
def test_best_prompt(answers):
    smaller = answers.where(model=MODELS[1])
    best = max((smaller.where(name).share() for name in ("direct", "stepwise")), key=lambda rate: rate.value)
    report(smaller.where("direct").mean("thinking_tokens"))
    assert every(best >= answers.where("direct", model=MODELS[0]).share(), best > 0.1)
