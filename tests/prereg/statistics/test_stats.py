import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import scipy
from statsmodels.stats.multitest import multipletests

from depthwall.errors import DepthwallError
from prereg import Inconclusive, Records, stats
from prereg.statistics import intervals
from prereg.statistics.column_statistics import compute_pass_at
from prereg.verdicts.recorder import AssertionRecorder, use_recorder
from tests.benchmarks import coverage


def build_rate(hits, total, prefix="t"):
    return stats.rate("r", {f"{prefix}{i}": i < hits for i in range(total)})


def build_records(condition="a", **columns):
    count = len(next(iter(columns.values())))
    return Records.from_columns({"task": range(count), "condition": [condition] * count, **columns})


@pytest.mark.parametrize("hits", range(7))
def test_pass_at_k_equals_mean_over_subsets(hits):
    subsets = list(combinations([i < hits for i in range(6)], 3))
    assert compute_pass_at(3, hits, 6) == Fraction(sum(map(any, subsets)), len(subsets))


def test_intervals_match_newcombes_worked_examples():
    assert build_rate(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)
    difference = build_rate(56, 70) - build_rate(48, 80, "other")
    assert (difference.method, difference.interval) == ("newcombe", pytest.approx((0.0524, 0.3339), abs=1e-4))


@pytest.mark.parametrize("confidence", [0.95, 0.99])
def test_wilson_interval_matches_statsmodels(confidence):
    from statsmodels.stats.proportion import proportion_confint

    hits = np.arange(3.5, 37)
    expected = proportion_confint(hits, 40.5, 1 - confidence, method="wilson")
    np.testing.assert_allclose(
        intervals.compute_wilson_interval(hits, 40.5, confidence), expected, rtol=1e-12
    )


def test_exact_rate_coverage_exceeds_90_percent():
    probabilities = np.linspace(0.02, 0.98, 193)[:, None]
    for total in (*range(10, 61), 100, 200):
        hits = np.arange(total + 1)
        low, high = intervals.compute_wilson_interval(hits, total, 0.95)
        covered_mass = scipy.stats.binom.pmf(hits, total, probabilities) * (
            (low <= probabilities) & (probabilities <= high)
        )
        assert covered_mass.sum(axis=1).min() > 0.9, total


@pytest.mark.parametrize(
    ("kind", "axes", "runs"),
    [
        ("share", [(10, 20, 200), (1, 8), (0.02, 0.5, 0.9), coverage.CORRELATIONS], 1000),
        ("pass@k", [(10, 50), (8,), (0.02, 0.5), (0, 0.6)], 1000),
        ("mean of other numbers", [(10, 50), (4,), ("normal", "exponential")], 1000),
        ("median", [(10, 50), (4,), ("normal",)], 1000),
        ("paired rates and shares", [(10, 50), (1, 8), coverage.RATE_PAIRS, (0.2, 1)], 1000),
        ("unpaired rates and shares", [(10, 50), (1, 8), coverage.REDUCED_RATE_PAIRS, (0.2,)], 1000),
        ("partly paired", [(20,), (4,), [(0.5, 0.5)], (0.6,), (0.3, 0.8)], 750),
        ("two logistic coefficients", [(100,), (0.5,), ("one fit", "same tasks", "other tasks")], 500),
    ],
)
def test_simulated_coverage_and_width(kind, axes, runs):
    cells, coverages, widths, min_widths = zip(
        *coverage.measure_coverage(coverage.KINDS[kind][0], *axes, run_count=runs), strict=True
    )
    assert min(coverages) >= 0.9, cells[np.argmin(coverages)]
    assert np.mean(coverages) >= 0.94
    assert min(min_widths) > 0
    assert np.median(widths) < 1.5


def test_records_use_the_simulated_interval_functions():
    hits = np.random.default_rng(0).random((2, 20, 4)) < 0.4
    result = Records.of(
        {"task": task, "condition": "ab"[side], "sample": sample, "success": hit, "tokens": 5 * hit + task}
        for (side, task, sample), hit in np.ndenumerate(hits)
    )
    records_a, records_b, shares = result.where("a"), result.where("b"), hits.mean(-1)
    assert records_a.share().interval == pytest.approx(
        np.array(intervals.compute_proportion_interval(shares[0], np.ones(20), 0.95))
    )
    assert records_a.pass_at(1).interval == pytest.approx(records_a.share().interval)
    paired_interval = intervals.compute_paired_interval(shares[0] - shares[1], 0.95)
    assert (records_a.share() - records_b.share()).interval == pytest.approx(paired_interval)
    paired_interval = intervals.compute_student_interval(5 * (shares[0] - shares[1]), 0.95)
    assert (records_a.mean("tokens") - records_b.mean("tokens")).interval == pytest.approx(paired_interval)


@pytest.mark.parametrize("cell", [0, 1, 0.5, 4000, -3])
def test_constant_values_give_nonzero_width(cell):
    constant_records = build_records(x=[cell] * 12, success=[cell == 1] * 12)
    result = [
        constant_records.mean("x"),
        constant_records.median("x"),
        constant_records.share(),
        constant_records.rate(),
    ]
    result.append(stats.mean("b", dict.fromkeys("abc", cell), bootstrap=True))
    for estimate in (*result, *(value - value for value in result)):
        low, high = estimate.interval
        assert low <= estimate.value <= high and high - low > 0.1


def test_tied_median_has_nonzero_width():
    assert build_records(rank=[1] * 19 + [3]).median("rank").interval == (1, 2)


def test_median_interval_matches_scipy():
    exact = scipy.stats.quantile_test(range(25)).confidence_interval()
    assert build_records(x=range(25)).median("x").interval == tuple(exact)


def test_task_is_the_sampling_unit_of_a_ratio():
    clustered_ratio = stats.ratio("r", {"a": (100, 100), "b": (0, 100), "c": (0, 100)})
    assert clustered_ratio.interval == build_rate(1, 3).interval


def test_difference_pairs_shared_tasks_in_any_order():
    baseline_rate = stats.rate("before", {f"t{i}": i < 40 for i in reversed(range(99))})
    difference = build_rate(50, 100) - baseline_rate
    assert (difference.name, difference.value) == ("r - before on 99 shared tasks", Fraction(10, 99))
    assert difference.interval == pytest.approx((build_rate(50, 99) - build_rate(40, 99)).interval)
    assert difference.interval[0] > 0 > (build_rate(50, 100) - build_rate(40, 99, "other")).interval[0]


def test_small_overlap_and_subset_are_not_paired():
    offset_rate = stats.rate("later", {f"t{i}": True for i in range(19, 39)})
    assert (offset_rate - build_rate(10, 20)).value == Fraction(1, 2)
    all_records = build_records(success=[True] * 10 + [False] * 30, hard=[False] * 10 + [True] * 30)
    gap = all_records.rate() - all_records.where(hard=True).rate()
    assert gap.value == Fraction(1, 4) and gap.interval[0] > 0


def test_nested_differences():
    second_difference = (build_rate(30, 40) - build_rate(10, 40)) - (
        build_rate(12, 40, "u") - build_rate(10, 40, "u")
    )
    assert (
        second_difference.value == Fraction(9, 20)
        and 0.2 < second_difference.interval[0] < 0.45 < second_difference.interval[1] < 0.7
    )
    half_rate = build_rate(20, 40)
    assert (half_rate - 0.5).interval == pytest.approx([end - 0.5 for end in half_rate.interval])
    assert (half_rate.lower_bound - half_rate).value == pytest.approx(half_rate.interval[0] - 0.5)


def test_confidence_is_fixed_at_creation():
    def build_estimates():
        return [
            build_rate(20, 40),
            build_rate(25, 40) - build_rate(20, 40),
            build_records(x=range(40)).mean("x"),
            fit_doses().odds_ratio("or"),
        ]

    with use_recorder(AssertionRecorder(confidence=0.99)):
        strict_estimates = build_estimates()
    for strict, default in zip(strict_estimates, build_estimates(), strict=True):
        assert (strict.named("n").lower_bound.confidence, default.confidence) == (0.99, 0.95)
        assert (
            strict.lower_bound.value
            < default.lower_bound.value
            < default.upper_bound.value
            < strict.upper_bound.value
        )


def test_single_task_share_is_fragile_and_count_is_not():
    assert (stats.ratio("r", {"only": (2, 6)}) > 0.5).fragile
    assert not (stats.plain("n", 3) == 0).fragile


def build_dose_records():
    rng = np.random.default_rng(0)
    shot_counts, length = np.arange(300) % 5, rng.normal(5e6, 1e6, 300)
    return build_records(
        shot_counts=shot_counts, length=length, success=rng.random(300) < scipy.special.expit(shot_counts - 2)
    )


def fit_doses(*extra_predictors):
    return build_dose_records().logistic("shot_counts", *extra_predictors)


def test_logistic_fit_matches_statsmodels():
    from statsmodels.discrete.discrete_model import Logit

    data = build_dose_records().to_pandas().assign(intercept=1)
    expected = Logit(data["success"], data[["intercept", "shot_counts", "length"]].astype(float)).fit(
        disp=False
    )
    actual = fit_doses("length")
    for index, name in enumerate(expected.params.index):
        coefficient = actual.coefficient(name, index)
        assert (coefficient.value, *coefficient.interval) == pytest.approx(
            (expected.params[name], *expected.conf_int().loc[name])
        )
    assert actual.aic("aic").value == pytest.approx(expected.aic)
    assert actual.likelihood_ratio_p("p", build_dose_records().logistic()).value == pytest.approx(
        expected.llr_pvalue, rel=1e-5, abs=0
    )
    assert actual.predict("p", 1, 5e6).value == pytest.approx(expected.predict([1, 1, 5e6])[0])


def test_odds_ratio_has_expected_direction():
    increase_ratio, decrease_ratio = fit_doses().odds_ratio("rise"), fit_doses().odds_ratio("fall", per=-1)
    assert 1 < increase_ratio.value == pytest.approx(math.exp(fit_doses().coefficient("slope", 1).value))
    assert (decrease_ratio.value, *decrease_ratio.interval) == pytest.approx(
        [1 / value for value in (increase_ratio.value, *increase_ratio.interval[::-1])]
    )


def test_aic_gain_rejects_different_tasks():
    with pytest.raises(DepthwallError, match="same tasks"):
        fit_doses("length").aic_gain(
            "gain", build_dose_records().where(shot_counts=range(4)).logistic("shot_counts")
        )


@pytest.mark.parametrize(
    ("solved", "estimable"),
    [((4, 0, 0), False), ((2, 0, 0), False), ((0, 0, 0), False), ((4, 2, 0), False), ((3, 1, 0), True)],
)
def test_separated_fit_is_not_estimable(solved, estimable):
    result = build_records(depth=np.arange(12) // 4, success=[i < hits for hits in solved for i in range(4)])
    assert (result.logistic("depth").odds_ratio("or").value is not None) is estimable


def test_outlier_predictor_is_estimable_and_constant_is_not():
    result = build_records(x=[0, 0, 0, 1, 1, 1, 40], constant=[2] * 7, success=[1, 1, 0, 1, 0, 0, 0])
    assert result.logistic("x").odds_ratio("or").value == pytest.approx(1 / 4)
    assert not result.logistic("constant").estimable


def test_auroc_counts_ties_as_half():
    assert stats.auroc([3, 2, 2, 1], [True, True, False, False]) == Fraction(7, 8)
    assert stats.auroc([1, 2], [True, True]) is None


def test_fisher_test_requires_rates():
    assert stats.fisher_p("p", build_rate(4, 4), build_rate(0, 4, "u")).value == pytest.approx(2 / 70)
    assert stats.fisher_p("p", build_rate(0, 0), build_rate(1, 4)).value is None
    for records_b in (stats.mean("m", {"a": 0.5}), stats.ratio("r", {"a": (1, 4)})):
        with pytest.raises(DepthwallError, match="not a rate"):
            stats.fisher_p("p", build_rate(1, 4), records_b)


def test_paired_test_uses_shared_tasks():
    assert stats.paired_p(dict.fromkeys("abcdef", True), dict.fromkeys("bcdefg", False)) == 2 / 32
    with pytest.raises(Inconclusive):
        stats.paired_p({"a": True}, {"b": False})


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: stats.rate("r", {"a": 0.5}),
        lambda: stats.mean("m", {"a": math.nan}),
        lambda: stats.median("m", {"a": ["1"]}),
        lambda: stats.ratio("r", {"a": (3, 2)}),
        lambda: stats.plain("p", math.nan),
        lambda: stats.auroc([math.nan, 1], [True, False]),
    ],
)
def test_rejects_invalid_per_task_values(invalid_call):
    with pytest.raises(DepthwallError):
        invalid_call()


@pytest.mark.parametrize("p_values", [[0.2], [0.04, 0.001, 0.03, 0.03, 0.6, 0.012], [1.0, 0.0, 0.5]])
def test_holm_matches_statsmodels(p_values):
    assert stats.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert stats.holm([]) == []
