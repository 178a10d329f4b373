"""The labels, sentences and source code that describe a rule."""

from dataclasses import replace

import pytest

from prereg.document import PredictionResult
from prereg.document.definition import Definition
from prereg.render.chart_data import build_charts
from prereg.render.checks import list_check_views
from prereg.render.labels import FigureLabeler, shorten_model_names
from prereg.render.rule_text import describe_rule
from prereg.render.summary_text import build_headline
from prereg.render.terminal import format_summary
from prereg.render.view_model import ReportView
from prereg.runs.opening import open_run
from prereg.statistics.records import Records
from tests.support.arithmetic_models import sums
from tests.support.project import COINS, read_study_source
from tests.support.shared import ROOT
from tests.support.synthetic_runs import edit_report, make_run

LARGE_MODEL, SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORDS = Records.of(
    {
        "task": task,
        "condition": condition,
        "model": model,
        "level": level,
        "depth": 3,
        "success": task % 2 == 0,
        "score": task,
    }
    for task, level in enumerate(["easy", "easy", "hard", "hard"])
    for condition in ("a - b", "plain")
    for model in (LARGE_MODEL, SMALL_MODEL)
)
HARD_RECORDS = RECORDS.where("plain", level="hard")
LARGE_PLAIN_RECORDS = RECORDS.where("plain", model=LARGE_MODEL)
LARGE_HARD_RECORDS = LARGE_PLAIN_RECORDS.where(level="hard")
GAIN_ESTIMATE = HARD_RECORDS.where(model=LARGE_MODEL).share() - HARD_RECORDS.where(model=SMALL_MODEL).share()


def make_labeler(*estimates):
    definitions = {estimate.name: Definition.from_estimate(estimate) for estimate in estimates}
    return FigureLabeler(PredictionResult(statement="", verdict="confirmed", definitions=definitions))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([LARGE_MODEL, SMALL_MODEL], ["360M", "135M"]),
        (["gpt-4o", "gpt-4o-mini"], ["gpt-4o", "gpt-4o-mini"]),
        (["org/gpt-4", "org/gpt-5"], ["gpt-4", "gpt-5"]),
        (["a/model", "b/model"], ["a/model", "b/model"]),
        (["org/only"], ["only"]),
    ],
)
def test_short_model_names_stay_distinct(names, expected):
    assert list(shorten_model_names(names).values()) == expected


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (GAIN_ESTIMATE, "360M minus 135M, for plain, on hard"),
        (GAIN_ESTIMATE.lower_bound, "lower bound of (360M minus 135M, for plain, on hard)"),
        (GAIN_ESTIMATE.named("x - y").upper_bound, "upper bound of x - y"),
        (GAIN_ESTIMATE.lower_bound - 0.5, "(lower bound of (360M minus 135M, for plain, on hard)) minus 0.5"),
        (
            RECORDS.where("a - b", model=LARGE_MODEL, depth=3).mean("score"),
            "mean score of large a - b, on depth 3",
        ),
        (
            LARGE_HARD_RECORDS.mean("score") - LARGE_PLAIN_RECORDS.mean("score"),
            "mean score of hard minus all, for large plain",
        ),
        (
            LARGE_PLAIN_RECORDS.share() - LARGE_PLAIN_RECORDS.mean("score"),
            "success rate of large plain minus mean score of large plain",
        ),
        (
            LARGE_HARD_RECORDS.where(depth=3).share() - LARGE_PLAIN_RECORDS.share(),
            "(hard, depth 3) minus all, for large plain",
        ),
        (LARGE_PLAIN_RECORDS.where(success=False).mean("score"), "mean score of large plain, on not success"),
        (LARGE_HARD_RECORDS.take([0, 1], "first two").share(), "first two success per sample"),
    ],
)
def test_label_is_built_from_definition(estimate, expected):
    assert make_labeler(estimate).get_label(estimate.name) == expected.replace(
        "large", "SmolLM2-360M-Instruct"
    )


def test_figures_with_the_same_short_label_get_long_labels():
    rate_gain = HARD_RECORDS.where(model=LARGE_MODEL).rate() - HARD_RECORDS.where(model=SMALL_MODEL).rate()
    labeler = make_labeler(GAIN_ESTIMATE, rate_gain)
    assert (
        labeler.get_label(GAIN_ESTIMATE.name)
        == "success rate of 360M minus 135M, for plain, where level is hard"
    )
    assert labeler.get_label(rate_gain.name).startswith("solve rate of 360M minus 135M")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("direct level=hard success per sample", 2 / 6, "success rate of direct, on hard"),
        ("stepwise level=hard rate - direct level=hard rate", 2 / 6, "stepwise minus direct, on hard"),
        (
            "lower bound of stepwise pass@1 - direct pass@1",
            0.1,
            "lower bound of (pass@1 of stepwise minus direct)",
        ),
        ("sums.stepwise - direct rate", 4 / 12, "sums.stepwise minus solve rate of direct"),
        ("stepwise rate - direct rate", 0.5, "stepwise rate - direct rate"),
        ("lower bound of a - b", 0.1, "lower bound of a - b"),
        ("absent=1 rate", 0.5, "absent=1 rate"),
    ],
)
def test_format_2_name_is_parsed_only_if_records_give_its_value(tmp_path, name, value, expected):
    def add_figure(report):
        report["format"] = 2
        report["predictions"]["H1"]["figures"][name] = {"value": value, "interval": [0.1, 0.9]}

    with open_run(edit_report(make_run(tmp_path), add_figure)) as opened_run:
        [prediction] = ReportView([opened_run]).predictions
    assert prediction.runs[0].labeler.get_label(name) == expected
    assert prediction.runs[0].result.definitions[name].figure.interval == (0.1, 0.9)


def test_label_of_a_subset_chosen_by_position_says_so():
    estimate = replace(RECORDS, evidence_key="answers").where(model=LARGE_MODEL).take([0, 1]).share()
    assert make_labeler(estimate).get_label(estimate.name).endswith(", on selected records")


def test_sides_of_a_check_are_not_listed_again():
    with open_run(ROOT / "reports/phase1.json") as opened_run:
        runs = {view.id: view.runs[0] for view in ReportView([opened_run]).predictions}
    assert [side.label for side in runs["P4"].checks[0].sides] == list(runs["P4"].result.other_figures)
    assert runs["P4"].other_figures == {}
    assert list(runs["P1"].other_figures) == ["audit d5 collapsed"]


def test_headline_chart_and_terminal_use_the_items_of_the_claim(two_model_project):
    run = two_model_project.run()
    with open_run(run.report_path) as opened_run:
        view = ReportView([opened_run])
    [study] = view.studies
    assert build_headline(study, study.group_results[0]) == (
        "Yes. The data supports this claim, but the verdict is marked unlocked."
        " The success rate, for direct, where level is hard, is 85.7% (60 of 70) for 360M"
        " and 44.3% (31 of 70) for 135M: a difference of 41.4 points (95% interval 27.1 to 53.4)."
        " The rule tests whether that is at least 5 points."
    )
    points = build_charts(view, study)[0].points
    assert [(point.category, point.figure.counts) for point in points] == [
        ("360M", (60, 70)),
        ("135M", (31, 70)),
    ]
    terminal = "\n".join(text for text, _ in format_summary(run.report))
    assert "holds: 360M minus 135M, for direct, on hard = 0.414" in terminal
    assert "Allowing for 1 missing sample" in terminal and "model=" not in terminal + run.output.stdout.str()

    source = run.report.predictions["H1"].rule
    assert {"def estimate_gain(records):", "MARGIN = 0.05"} <= set(source)
    assert not any("def answers" in line or "@prediction" in line for line in source)


def test_rule_description_uses_only_recorded_logic(project):
    rules = """
def split(coins):
    return [coins.where(task=coins.levels("task")[start::2]).share() for start in (0, 1)]

@prediction("either", "s")
def test_either(coins):
    assert coins.share() > 0.9 or not coins.share().named("heads") > 0.99

@prediction("both", "s")
def test_both(coins):
    assert coins.share() > 0.9 and coins.rate() > 0.1

@prediction("sorted", "s")
def test_sorted(coins):
    assert sorted(split(coins), key=lambda rate: rate.value)[-1] > 0.01

@prediction("lowest", "s")
def test_lowest(coins):
    rates = [coins.where(success=True).share().named("all"), coins.share().named("some")]
    assert max(rates, key=lambda rate: -rate.value) > 0.01
"""
    project.write_study(rules, COINS)
    results = project.run().report.predictions
    texts = {id: describe_rule(result, list_check_views(result)) for id, result in results.items()}
    assert "the success rate is above 0.9, or [it is false that “heads” is above 0.99]" in texts["either"]
    assert [view.is_negated for view in list_check_views(results["either"])] == [False, True]
    assert texts["both"].startswith("The claim holds only if the success rate is above 0.9.")
    assert texts["sorted"].startswith("In this run the rule tested whether")
    assert texts["lowest"].startswith("The claim holds if the lowest of 2 candidates is above 0.01")


def test_published_g3_names_all_candidates_and_explains_its_unrecorded_control(published):
    result = published.report.predictions["G3"]
    views = list_check_views(result, published.report)
    assert views[2].label == "thinking macro AUROC minus the highest of 4 candidates"
    assert all(
        f"{name} macro AUROC" in views[2].explanations[-1]
        for name in ("nothink", "nextop", "surface", "random")
    )
    assert views[-1].status == "not recorded" and "cannot be made again" in views[-1].explanations[0]
    assert "def passes_recognition_rule(scores: Records, calibration: Records) -> bool:" in result.rule


def test_sequential_run_has_a_chart_of_its_looks_and_finds_its_store(two_model_project):
    source = read_study_source("two_models").partition('@prediction("H2"')[0]
    source = source.replace("@evidence", "@evidence(sequential=True)").replace("0.05", "0.25")
    two_model_project.write_files({"test_study.py": source, "sums.csv": sums(count=2000)})
    run = two_model_project.run()
    trace = run.report.evidence["answers"].sequential
    with open_run(run.report_path) as opened_run:
        view = ReportView([opened_run])
        assert opened_run.store and "q1" not in run.report.evidence["answers"].records["task"]
    [study] = view.studies
    chart = build_charts(view, study)[0]
    assert (chart.threshold, chart.categories) == (0.25, [str(look.items) for look in trace.looks])
    assert chart.points[0].figure.interval[0] < 0.25 < chart.points[-1].figure.interval[0]
    expected_clause = (
        f"after {trace.items} of 2,000 items, which saved {4 * (2000 - trace.items):,} model calls"
    )
    assert expected_clause in build_headline(study, study.group_results[0])
