"""Sequential evidence on sums.csv. The strong model adds up to 1,000, and the weak one up to 20."""

import pytest

from prereg import control, evidence, prediction, row, scorers


def ask_model(lab, name):
    return lab.model(name).answer("direct", lab.items("sums.csv"), "{question}", scorers.number("answer"))


@evidence(sequential=True)
def strong(lab):
    return ask_model(lab, "strong")


@evidence(sequential=True)
def weak(lab):
    return ask_model(lab, "weak")


@evidence(sequential=True)
def parities(lab):
    def measure_parity(item):
        print("measured", item.id)
        return [row(item, "parity", success=int(item["answer"]) % 4 == 0)]

    return lab.measure(measure_parity, lab.items("sums.csv"))


@pytest.fixture
def strong_rate(strong):
    control(strong.share("cut_off") < 0.5)
    return strong.rate()


@prediction("GAP", "Decided at the first look.")
def test_gap(strong_rate, weak):
    assert strong_rate > weak.rate()


@prediction("HIGH", "Decided at a later look.", needs="GAP")
def test_high_rate(strong_rate):
    assert strong_rate > 0.7


@prediction("EVEN", "The true rate equals the threshold.")
def test_even_split(parities):
    assert parities.rate() > 0.5
