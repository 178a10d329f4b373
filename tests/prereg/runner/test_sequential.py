import json
from collections import Counter

import numpy as np
import pytest
import scipy

from prereg.datasets.items import read_items
from prereg.evaluation.sequential import shuffle_units
from prereg.verdicts.alpha_spending import compute_nominal_confidences, plan_look_sizes
from tests.support.arithmetic_models import sums
from tests.support.project import read_study_source


@pytest.fixture
def sequential_project(project):
    project.write_files({"test_study.py": read_study_source("sequential_sums"), "sums.csv": sums(count=600)})
    return project


def test_stops_early_resumes_and_verifies(sequential_project):
    project = sequential_project
    project.lock()
    run = project.run("-s")
    assert run.labels == {
        "GAP": "confirmed (registered)",
        "HIGH": "confirmed (registered)",
        "EVEN": "inconclusive (registered)",
    }
    trace, futile_trace = (run.report.evidence[key].sequential for key in ("strong", "parities"))
    assert (trace.stop_reason, futile_trace.stop_reason) == ("decided", "futile")
    assert trace.looks[0].verdicts == {"GAP": "confirmed", "HIGH": "inconclusive"}
    assert run.report.provenance.model_calls == 2 * trace.items < 300
    assert run.report.predictions["GAP"].confidence > 0.99
    assert "tends to be too large" in run.get_notes("GAP")
    assert run.output.stdout.str().count("measured q") == futile_trace.items

    resumed_run = project.run("-k", "GAP")
    assert resumed_run.report.provenance.model_calls == 0
    assert resumed_run.report.evidence["strong"].sequential == trace
    assert (
        "stopped where its design says"
        in project.depthwall("verify", resumed_run.report_path, "--unconfined").output
    )

    # Move the stop to the first look, at which the selected prediction was already decided.
    report = json.loads(resumed_run.report_path.read_text())
    for evidence in report["prereg"]["evidence"].values():
        del evidence["sequential"]["looks"][1:]
    resumed_run.report_path.write_text(json.dumps(report))
    project.depthwall("verify", resumed_run.report_path, "--unconfined", status=1)


def test_progress_line_of_rule_without_comparison(sequential_project, capfd):
    sequential_project.write_files({"sums.csv": sums(count=50)})
    sequential_project.edit_file("test_study.py", "parities.rate() > 0.5", "len(parities) == 50")
    run = sequential_project.run("-k", "EVEN")
    assert "look 1, 32 of 50 items: EVEN: undecided" in run.output.stderr.str() + capfd.readouterr().err


def test_prediction_added_later_does_not_move_an_earlier_stop(sequential_project):
    project, source = sequential_project, read_study_source("sequential_sums")
    project.write_files({"test_study.py": source.partition('@prediction("HIGH"')[0]})
    project.lock()
    first_run = project.run()
    project.write_files({"test_study.py": source.partition('@prediction("EVEN"')[0]})
    project.lock()
    run = project.run()
    assert run.labels["GAP"] == "confirmed (registered)"
    assert run.report.predictions["GAP"].figures == first_run.report.predictions["GAP"].figures
    first_look, *later_looks = run.report.evidence["strong"].sequential.looks
    assert first_look.verdicts.keys() == {"GAP", "HIGH"} and later_looks[-1].verdicts == {"HIGH": "confirmed"}
    for report_path in (first_run.report_path, run.report_path):
        project.depthwall("verify", report_path, "--unconfined")
    assert "at 32 of 600 items" in run.get_notes("GAP") and "tends to be too large" in run.get_notes("GAP")


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('threshold.")', 'threshold.", decision_rule="point_estimate")', 'expected "interval"'),
        ("split(parities)", "split(parities, tmp_path)", "uses the fixtures ['tmp_path']"),
        ('row(item, "parity", ', 'dict(task=f"x{item.id}", condition="parity", ', "records of unknown tasks"),
    ],
)
def test_rejects_unsupported_designs(sequential_project, old_text, new_text, message):
    sequential_project.edit_file("test_study.py", old_text, new_text)
    run = sequential_project.run("-k", "EVEN")
    assert run.verdicts == {"EVEN": "error"} and message in run.get_notes("EVEN")


def test_samples_generated_tasks_and_wrapped_function_sequentially(project):
    project.write_files(
        {"test_study.py": read_study_source("sequential_sources"), "sums.csv": sums(count=600)}
    )
    run = project.run("-p", "prereg.induction.plugin")
    assert run.verdicts == {"JUDGED": "confirmed", "TASKS": "confirmed"}
    judged_trace, generated_trace = (run.report.evidence[key].sequential for key in ("judged", "generated"))
    assert (judged_trace.items, judged_trace.planned_items, judged_trace.planned_calls) == (32, 200, 400)
    assert run.report.provenance.model_calls == 64
    assert Counter(run.report.evidence["generated"].records["depth"]) == {1: 16, 2: 16}
    assert generated_trace.planned_items == 48


def test_shuffle_keeps_clusters_whole_and_strata_in_proportion(tmp_path):
    rows = [
        {"id": index, "passage": index // 3, "level": "hard" if index < 150 else "easy"}
        for index in range(600)
    ]
    items = read_items(rows, "id", tmp_path, "passage")
    units = shuffle_units([items], 1, ["level"])
    assert all(len(unit) == 3 and len({int(id) // 3 for id in unit}) == 1 for unit in units)
    for size in (32, 100):
        assert Counter(int(unit[0]) < 150 for unit in units[:size])[True] == size // 4
    assert list(map(set, units)) == list(map(set, shuffle_units([items[::-1]], 1, ["level"])))
    assert units != shuffle_units([items], 2, ["level"])


@pytest.mark.parametrize("confidence", [0.95, 0.99])
def test_boundaries_spend_exactly_alpha(confidence):
    sizes = plan_look_sizes(5000)
    increments = np.random.default_rng(0).normal(size=(100_000, len(sizes))) * np.sqrt(np.diff([0, *sizes]))
    boundaries = scipy.special.ndtri((1 + np.array(compute_nominal_confidences(sizes, confidence))) / 2)
    crossing_rate = (increments.cumsum(axis=1) / np.sqrt(sizes) > boundaries).any(axis=1).mean()
    assert crossing_rate == pytest.approx((1 - confidence) / 2, rel=0.12)
