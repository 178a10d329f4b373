"""A comparison that cannot stop early, because its count is exact only at the last look."""

from prereg import evidence, prediction, scorers


@evidence(sequential=True)
def answers(lab, model):
    items = lab.items("sums.csv")
    direct = model.answer("direct", items, "{question}", scorers.number("answer"))
    return direct + model.answer("polite", items, "Please: {question}", scorers.number("answer"))


@prediction("H", "Politeness does no harm.")
def test_no_regression(answers):
    assert answers.where("polite").rate() - answers.where("direct").rate() > -0.05
    assert answers.count("records") > 0
