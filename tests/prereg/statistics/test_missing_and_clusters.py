from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from depthwall.errors import DepthwallError
from prereg import Records, stats
from prereg.verdicts.recorder import AssertionRecorder, use_recorder
from tests.benchmarks import coverage, verdict_errors


@pytest.fixture(autouse=True)
def recorder():
    with use_recorder(AssertionRecorder("interval")) as recorder:
        yield recorder


def build_two_conditions(successes):
    keys = product("ab", range(4), range(2))
    return Records.of(
        {"condition": condition, "task": task, "sample": sample, "success": success}
        for (condition, task, sample), success in zip(keys, successes, strict=True)
    )


@pytest.mark.parametrize(
    "estimate",
    [
        lambda records: records.where("a").rate() - records.where("b").rate(),
        lambda records: records.where("a").pass_at(2) - records.where("b").pass_at(1),
        lambda records: records.share() - 0.5,
        lambda records: records.where("a").mean("success"),
        lambda records: records.where(success=False).where("a").count("failures"),
    ],
)
def test_missing_bounds_equal_extremes_over_all_completions(estimate):
    successes = [True, None, None, None, False, None, False, False] + [False, True, False, None] + [True] * 4
    values = [estimate(build_two_conditions(successes)).point]
    for completion in map(iter, product((False, True), repeat=successes.count(None))):
        completed_successes = [next(completion) if success is None else success for success in successes]
        values.append(estimate(build_two_conditions(completed_successes)).point)
    assert estimate(build_two_conditions(successes)).compute_range(None) == (min(values), max(values))


@pytest.mark.parametrize("decision_rule", ["interval", "point_estimate"])
def test_mostly_missing_table_has_worst_case_bounds(decision_rule):
    records = Records.of(
        {"task": i, "condition": "a", "success": True if i < 10 else None} for i in range(500)
    )
    with use_recorder(AssertionRecorder(decision_rule)) as recorder:
        assert records.rate().compute_range(None) == (Fraction(1, 50), 1)
    assert recorder.missing_count == 490


@pytest.mark.parametrize(("missing_count", "is_bounded"), [(5, True), (6, False)])
def test_unbounded_measure_tolerates_five_percent_missing(missing_count, is_bounded):
    records = Records.of(
        {"task": i, "condition": "a", "tokens": i, "success": None if i < missing_count else i % 3 == 0}
        | {"missing": "blocked" if i < missing_count else None}
        for i in range(100)
    )
    for estimate in (
        records.mean("tokens"),
        records.median("tokens"),
        records.logistic("tokens").coefficient("", 1),
    ):
        assert (estimate.compute_range(0.95) is not None) == is_bounded


def test_length_after_filter_on_missing_cells_is_raw_missing_read(recorder):
    records = Records.of({"task": i, "condition": "a", "success": i < 4 or None} for i in range(10))
    successes = records.where(success=True)
    assert (len(records), successes.count("successes").compute_range(None)) == (10, (4, 10))
    assert not recorder.has_raw_missing_read
    assert len(successes) == 4 and recorder.has_raw_missing_read


@pytest.mark.parametrize("attribute", ["value", "counts", "interval"])
def test_plain_attribute_of_incomplete_estimate_is_raw_missing_read(recorder, attribute):
    rate = Records.of({"task": i, "condition": "a", "success": i < 4 or None} for i in range(10)).rate()
    assert repr(rate) and rate.lower_bound.compute_range(0.95) and not recorder.has_raw_missing_read
    assert getattr(rate, attribute) and recorder.has_raw_missing_read


def test_tasks_absent_from_one_condition_count_as_missing():
    rows = [{"task": i, "condition": "a", "success": i < 100} for i in range(300)]
    records = Records.of(rows + [{"task": i, "condition": "b", "success": False} for i in range(100)])
    difference = records.where("a").rate() - records.where("b").rate()
    assert (difference.point, difference.missing_count) == (1, 200)
    assert difference.compute_range(None)[0] < 0
    shared_records = records.where(task=range(100))
    assert (shared_records.where("a").rate() - shared_records.where("b").rate()).missing_count == 0


def test_repeated_tasks_in_one_cluster_add_no_information():
    def list_intervals(repeat_count):
        records = Records.of(
            {
                "task": f"{i}/{copy}",
                "cluster": i,
                "condition": condition,
                "success": i % 5 < success_probability,
                "x": i * success_probability,
            }
            for condition, success_probability in (("a", 3), ("b", 2))
            for i in range(30)
            for copy in range(repeat_count)
        )
        a, b = records.where("a"), records.where("b")
        estimates = [a.rate(), a.mean("x"), a.median("x"), a.rate() - b.rate(), a.mean("x") - b.mean("x")]
        estimates.append(stats.rate("", a.solved()))
        return np.array([e.interval for e in estimates]), stats.paired_p(a.solved(), b.solved())

    (single_intervals, single_p), (repeated_intervals, repeated_p) = list_intervals(1), list_intervals(5)
    np.testing.assert_allclose(repeated_intervals, single_intervals)
    assert repeated_p == single_p


def test_clusters_that_share_a_task_are_merged():
    labels = {"a": ["x", "x", "y", "y", None], "b": ["p", "q", "q", None, None]}
    records = Records.of(
        {"task": task, "condition": condition, "cluster": label, "success": task < 2}
        for condition, cells in labels.items()
        for task, label in enumerate(cells)
    )
    assert records.where("a").rate().cluster_count == 3
    assert (
        (records.where("a").rate() - records.where("b").rate()).cluster_count
        == records.share().cluster_count
        == 2
    )


@pytest.mark.parametrize(
    "scenario", ["rate, each item 5 times", "paired, unequal clusters", "paired, 40% of one side missing"]
)
def test_simulated_verdict_error_rates(scenario):
    assert verdict_errors.measure_error_rates(scenario, 100, 200).max() <= 0.05


def test_ppi_removes_judge_bias_and_narrows_the_interval():
    rng = np.random.default_rng(0)
    true_outcomes = rng.random(2000) < 0.5
    scores, labels = (
        dict(enumerate(true_outcomes | (rng.random(2000) < 0.15))),
        dict(enumerate(true_outcomes[:200])),
    )
    estimate = stats.estimate_ppi_mean("accuracy", scores, labels)
    assert estimate.interval[0] < 0.5 < estimate.interval[1] < stats.rate("", scores).interval[0]
    assert np.ptp(estimate.interval) < 0.7 * np.ptp(stats.rate("", labels).interval)
    with pytest.raises(DepthwallError, match="task 'unjudged'"):
        stats.estimate_ppi_mean("accuracy", scores, {"unjudged": 1})


def test_ppi_coverage_with_30_labels():
    axes = (30,), ((0.8,), (0.9, 0.7)), ((0.15, 0.02),)
    assert (
        min(cell[1] for cell in coverage.measure_coverage(coverage.simulate_ppi, *axes, run_count=1000))
        >= 0.9
    )


def test_absent_value_among_incomplete_rows_is_raw_missing_read(recorder):
    records = Records.of(
        {"task": i, "condition": "a", "success": i < 4 or None, "error": None} for i in range(10)
    )
    assert records.has("success") and not records.has("error") and not recorder.has_raw_missing_read
    assert not records.where(success=False).has("error") and recorder.has_raw_missing_read
