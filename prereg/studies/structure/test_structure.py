"""Is the wall made of structure or of values, and is it the same on every substrate?"""

import pytest

from prereg import Records, control, every, prediction, report

from .evidence import estimate_value_tax


def assert_no_value_tax(proposals: Records) -> None:
    samples = proposals.where("bare", depth=3)
    control(samples.share("runnable") >= 0.5)
    report(samples.rate("structure"), samples.pass_at(8), estimate_value_tax(samples.where(parametric=True)))
    assert estimate_value_tax(samples) <= 0.05


def assert_true_skeleton_fills(fills: Records) -> None:
    assert every(*(fills.where("true_fill", depth=depth).rate() >= 0.95 for depth in fills.levels("depth")))


def assert_random_skeletons_fail(fills: Records) -> None:
    assert fills.where("random_fill_200", depth=3).rate() <= 0.5


@pytest.mark.structure
@prediction("S1", "The model's failures are of structure, not of values.")
def test_no_value_tax(proposals: Records) -> None:
    assert_no_value_tax(proposals)


@pytest.mark.structure
@prediction("S2", "Given the true skeleton, search finds the values.")
def test_true_skeleton_fills(fills: Records) -> None:
    assert_true_skeleton_fills(fills)


@pytest.mark.structure
@prediction("S3", "Random skeletons seldom do.")
def test_random_skeletons_fail(fills: Records) -> None:
    assert_random_skeletons_fail(fills)


@pytest.mark.structure
@prediction("S4", "The solve rate when the model names operations.", exploratory=True)
def test_naming_operations(namings: Records) -> None:
    for depth in namings.levels("depth"):
        samples = namings.where("named", depth=depth)
        report(namings.where("named_greedy", depth=depth).rate(), samples.pass_at(8), samples.share("parsed"))


@pytest.mark.crosssubstrate
@prediction("X1", "The model's failures are of structure, not of values.")
def test_no_value_tax_anywhere(cross_proposals: Records) -> None:
    assert_no_value_tax(cross_proposals)


@pytest.mark.crosssubstrate
@prediction("X2", "Given the true skeleton, search finds the values.")
def test_true_skeleton_fills_anywhere(cross_fills: Records) -> None:
    assert_true_skeleton_fills(cross_fills)


@pytest.mark.crosssubstrate
@prediction("X3", "Random skeletons seldom do.")
def test_random_skeletons_fail_anywhere(cross_fills: Records) -> None:
    assert_random_skeletons_fail(cross_fills)


@pytest.mark.crosssubstrate
@prediction("X4", "Exact search solves nearly every task, and beats the model.")
def test_search_beats_the_model(cross_fills: Records, cross_proposals: Records) -> None:
    search_rate = cross_fills.where("brute").rate()
    difference = search_rate - cross_proposals.where("bare").pass_at(8)
    assert every(search_rate >= 0.9, difference.lower_bound > 0)
