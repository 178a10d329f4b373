"""The `compare` command."""

import pytest

from prereg.compare import compare_runs
from tests.support.synthetic_runs import edit_report, make_run


def test_pairs_tasks_and_adjusts_p_values_over_all_tables(depthwall, tmp_path):
    counts = {"a": (2, 2), "b": (8, 2), "c": (2, 12)}
    a, b, c = (
        make_run(tmp_path, name, model=name, success_counts=success_counts)
        for name, success_counts in counts.items()
    )
    second_comparison, third_comparison = depthwall("compare", a, b, c, "--json").rows()
    direct, stepwise = second_comparison["differences"][0], third_comparison["differences"][1]
    assert (direct["measure"], direct["difference"]["value"], direct["p"]) == ("direct rate", 0.5, 2 / 2**6)
    assert (stepwise["holm_p"], direct["holm_p"]) == pytest.approx((4 * 2 / 2**10, 3 * 2 / 2**6))
    assert (second_comparison["changed"], third_comparison["changed"]) == (
        {},
        {"H1": ["refuted", "confirmed"]},
    )
    text = depthwall("compare", a, b, c, "--by", "level").stdout
    assert "C - A" in text and "direct level=hard rate" in text


def test_rejects_runs_that_cannot_be_paired(depthwall, tmp_path):
    a, b = make_run(tmp_path, "a"), make_run(tmp_path, "b", task_count=11)
    assert "tasks differ" in depthwall("compare", a, b, status=1).stderr
    assert "'levle'" in depthwall("compare", a, a, "--by", "levle", status=1).stderr
    depthwall("compare", a, status=2)


def test_compares_mean_scores_and_declared_measures(tmp_path):
    def make_scored_run(name, score, per_task=None):
        def update_report(report):
            evidence = report["evidence"]["sums"]
            evidence["records"] |= {
                "success": [None] * 24,
                "score": [None if name == "b" else 9] + [score] * 23,
            }
            evidence["per_task"] = per_task or {}

        return edit_report(make_run(tmp_path, name), update_report)

    direct, _ = compare_runs(make_scored_run("a", 1), make_scored_run("b", 3)).differences
    assert (direct.measure, direct.tasks, direct.difference.value) == ("direct mean score", 11, 2)
    runs = (
        make_scored_run(name, 1, {"area": {"t0": value, "t1": 0.5}}) for name, value in (("a", 0.5), ("b", 1))
    )
    assert [(row.measure, row.difference.value) for row in compare_runs(*runs).differences] == [
        ("area", 0.25)
    ]


def test_pairs_each_model_of_a_study_with_itself(tmp_path):
    def make_multi_model_run(name, models):
        return edit_report(
            make_run(tmp_path, name), lambda run: run["evidence"]["sums"]["records"].update(model=models)
        )

    comparison = compare_runs(
        make_multi_model_run("a", ["x", "y"] * 12), make_multi_model_run("b", ["x", "z"] * 12)
    )
    assert [row.measure for row in comparison.differences] == ["direct model=x rate", "stepwise model=x rate"]
    assert (
        len(
            compare_runs(
                make_multi_model_run("a", ["x"] * 24), make_multi_model_run("b", ["y"] * 24)
            ).differences
        )
        == 2
    )


def test_pairs_format_1_scorers_by_auroc(tmp_path):
    def make_format_1_run(name, scores):
        def update_report(report):
            records = {"task": ["t"] * 2 + ["u"] * 2, "condition": ["guess"] * 4, "length": [1] * 4}
            report["evidence"]["sums"]["records"] = records | {"live": [True, False] * 2, "score": scores}
            report.update(format=1, studies={})

        return edit_report(make_run(tmp_path, name), update_report)

    [row] = compare_runs(
        make_format_1_run("a", [0, 1, 5, 5]), make_format_1_run("b", [1, 0, 6, 5])
    ).differences
    assert (row.measure, row.a, row.b) == ("guess AUROC", 0.25, 1)


def set_columns(path, **columns):
    return edit_report(path, lambda report: report["evidence"]["sums"]["records"].update(columns))


def test_cluster_is_the_unit_of_the_interval_and_the_test(depthwall, tmp_path):
    a, b = make_run(tmp_path, "a", success_counts=(0, 0)), make_run(tmp_path, "b", success_counts=(8, 0))
    unclustered_difference = compare_runs(a, b).differences[0]
    clustered_difference = compare_runs(
        a, set_columns(b, cluster=[index // 4 for index in range(12)] * 2)
    ).differences[0]
    assert (unclustered_difference.p, clustered_difference.p, clustered_difference.difference.clusters) == (
        2 / 2**8,
        2 / 2**2,
        3,
    )
    assert clustered_difference.difference.interval[0] < 0 < unclustered_difference.difference.interval[0]
    assert "over 3 clusters" in depthwall("compare", a, b).stdout


@pytest.mark.parametrize(("missing_count", "expected_p"), [(1, 2 * 13 / 2**12), (7, 1)])
def test_missing_samples_take_their_least_favourable_values(depthwall, tmp_path, missing_count, expected_p):
    complete_count = 12 - missing_count
    a = set_columns(make_run(tmp_path, "a"), success=[False] * complete_count + [True] * (12 + missing_count))
    b = set_columns(
        make_run(tmp_path, "b"), success=[True] * complete_count + [None] * missing_count + [True] * 12
    )
    row = compare_runs(a, b).differences[0]
    assert (row.tasks, row.missing, row.a, row.b) == (complete_count, missing_count, 0, 1)
    assert row.p == pytest.approx(expected_p)
    assert row.range[0] < (complete_count - missing_count) / 12
    assert f"with {missing_count} missing" in depthwall("compare", a, b).stdout
