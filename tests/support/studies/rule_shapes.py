"""Rules of every shape under the interval rule. Each prediction's statement is its expected verdict."""

import pytest

from prereg import Inconclusive, control, every, evidence, prediction, stats


@evidence
def coins():
    """`success` has the interval [0.5, 0.69], and `gaps` is the same with a fifth of its samples missing."""
    return [
        {"task": i, "condition": "a", "success": i < 60, "group": i % 10, "tokens": 100 + i}
        | {"gaps": None if i % 5 == 0 else i < 60, "latency": None if i % 5 == 0 else 100 + i}
        for i in range(100)
    ]


@pytest.fixture
def rate(coins):
    return coins.rate()


def define_rule(verdict, **options):
    return lambda function: prediction(function.__name__, verdict, **options)(function)


def is_either_above(rate, first, second):
    return rate > first or rate > second


def is_above(rate, threshold):
    return bool(rate > threshold)


def assert_above(rate, threshold):
    assert rate > threshold


@define_rule("confirmed")
def test_interval_on_claimed_side(rate):
    assert rate > 0.4
    assert rate <= 0.8
    assert 0.4 < rate < 0.8
    assert rate.lower_bound > 0.4
    assert rate == 0.6
    assert stats.plain("p", 0.049) < 0.05


@define_rule("confirmed")
def test_established_alternative(rate):
    assert rate > 0.55 or rate > 0.4
    assert any(rate > threshold for threshold in (0.65, 0.3))
    assert is_either_above(rate, 0.55, 0.4)
    assert not (rate > 0.55 and rate > 0.9)


@define_rule("confirmed")
def test_decided_branch(rate):
    if rate > 0.9:
        pytest.fail("not reached")
    assert sum([not rate > 0.9, is_above(rate, 0.3)]) == 2


@define_rule("confirmed", decision_rule="point_estimate")
def test_point_estimate_override(rate):
    assert rate > 0.55


@define_rule("refuted")
def test_interval_on_other_side(rate):
    assert rate > 0.8


@define_rule("refuted")
def test_refuted_assertion_after_undecided(rate):
    assert rate > 0.65
    assert 0.55 < rate < 0.9
    assert rate > 0.9


@define_rule("refuted")
def test_refuted_operand_after_undecided(rate):
    assert rate > 0.65 and rate > 0.9


@define_rule("refuted")
def test_refuted_clause_after_inestimable(coins, rate):
    assert every(coins.where(group=99).rate() > 0.5, rate > 0.55, rate > 0.9)


@define_rule("refuted")
def test_refuted_subtest_after_undecided(rate, subtests):
    for threshold in (0.65, 0.9):
        with subtests.test():
            assert_above(rate, threshold)


@define_rule("refuted")
def test_error_after_refuted_guard(rate):
    assert rate > 0.9
    raise Inconclusive("not reached in plain Python")


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_comparison(rate, threshold):
    assert rate > threshold


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_negation(rate, threshold):
    assert not rate > threshold


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_bound(rate, threshold):
    assert rate.lower_bound >= threshold


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_conjunction(rate, threshold):
    assert every(rate > 0.4, rate > threshold)


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_disjunction(rate, threshold):
    assert rate > 0.9 or rate > threshold


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_negated_any(rate, threshold):
    assert not any([rate > threshold, rate > 0.9])


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_helper_bool(rate, threshold):
    assert not is_above(rate, threshold)


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_helper_assertion(rate, threshold):
    assert_above(rate, threshold)


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_branch(rate, threshold):
    if rate > threshold:
        assert rate > 0.4
    else:
        pytest.fail("below")


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_early_return(rate, threshold):
    assert rate > 0.4
    if rate < threshold:
        return
    assert rate > 0.9


@define_rule("inconclusive")
@pytest.mark.parametrize("threshold", [0.55, 0.65])
def test_undecided_control(rate, threshold):
    control(rate > threshold)
    assert rate > 0.4


@define_rule("inconclusive")
def test_many_alternatives_widen_intervals(rate):
    assert any(rate > 0.5 + index / 1000 for index in range(10))


@define_rule("inconclusive")
def test_many_requirements_widen_intervals(rate):
    for _ in range(10):
        assert rate > 0.7


@define_rule("inconclusive")
def test_selected_maximum_widens_interval(coins):
    best = max(range(10), key=lambda group: coins.where(group=group).rate().value)
    assert coins.where(group=best).rate() > 0.3


@define_rule("confirmed")
def test_holds_for_all_missing_outcomes(coins):
    assert coins.rate("gaps") > 0.3
    assert stats.rate("solved", coins.solved("gaps")) > 0.3


@define_rule("inconclusive")
def test_missing_samples_affect_rate(coins):
    assert coins.rate("gaps") > 0.485


@define_rule("inconclusive")
def test_missing_samples_affect_equality(coins):
    assert coins.rate("gaps") == 0.6


@define_rule("inconclusive")
def test_missing_samples_affect_per_task(coins):
    assert stats.rate("solved", coins.solved("gaps")) > 0.485


@define_rule("inconclusive")
def test_missing_samples_affect_value(coins):
    assert coins.rate("gaps").value > 0.1


@define_rule("inconclusive")
def test_missing_samples_affect_unbounded(coins):
    assert coins.mean("latency") > 1
