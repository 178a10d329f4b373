"""Evidence that asks a model for the sums in sums.csv."""

from prereg import evidence, scorers


@evidence
def answers(lab, model):
    return model.answer("direct", lab.items("sums.csv"), "{question}", scorers.number("answer"))
