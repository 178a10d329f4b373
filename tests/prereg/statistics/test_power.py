import numpy as np
import pytest
import scipy

from depthwall.errors import DepthwallError
from prereg import Records
from prereg.cli.power import format_power_table
from prereg.statistics.assumptions import Assumption, measure_correlation
from prereg.statistics.power import PowerSettings, compute_power_curves
from prereg.statistics.simulation import DryRunEvidence
from prereg.statistics.study_simulator import SimulatedRule
from prereg.verdicts.decision import RuleResult
from prereg.verdicts.recorder import AssertionRecorder, BooleanFormula, PlainValue, use_recorder

PLACEHOLDERS = {"success": False, "parsed": False, "tokens": 0, "outcome": "wrong", "fault": None}


def build_evidence(task_count=30, cluster_size=None, **options):
    rows = [
        {"task": task, "condition": condition, "sample": sample, "level": "very hard" if task < 3 else "easy"}
        | {"asked": True, **PLACEHOLDERS}
        | ({"cluster": task // cluster_size} if cluster_size else {})
        for condition in ("before", "after")
        for task in range(task_count)
        for sample in range(2)
    ]
    return DryRunEvidence(Records.of(rows), set(PLACEHOLDERS), **options)


def compute_curve(rule, *assume, evidence=None, decision_rule="point_estimate", **settings):
    def run_rule(records, look):
        with use_recorder(AssertionRecorder(decision_rule, look=look)) as recorder:
            value = rule(records["key"])
            recorder.record_assertion(value if isinstance(value, BooleanFormula) else PlainValue(value), "")
        return RuleResult(recorder)

    settings = PowerSettings(
        list(map(Assumption.parse, assume)), **{"simulation_count": 20, "target": 0} | settings
    )
    return compute_power_curves(
        {"H": SimulatedRule(["key"], run_rule)}, {"key": evidence or build_evidence()}, settings
    )["H"]


def compare_conditions(records):
    return records.where("after").rate() > records.where("before").rate()


def test_point_estimate_power_matches_binomial():
    def compute_exact_power(before, after):
        hits = range(31)
        return scipy.stats.binom.pmf(hits, 30, before) @ scipy.stats.binom.sf(hits, 30, after)

    curve = compute_curve(
        compare_conditions, "0.3", "condition=after:0.45", simulation_count=300, target=0.95
    )
    assert curve.registered.probability == pytest.approx(compute_exact_power(0.3, 0.45), abs=0.06)
    assert curve.no_effect.probability == pytest.approx(compute_exact_power(0.375, 0.375), abs=0.08)
    assert curve.other_sizes[-1].task_count in (60, 120) and curve.other_sizes[-1].probability >= 0.95
    header, row, *_ = format_power_table({"H": curve}, PowerSettings([], target=0.95))
    assert row[header.index("with no effect") :].startswith(f"{curve.no_effect.probability:.0%}")


def test_correlated_power_and_smallest_effect_match_normal_approximation():
    options = {"decision_rule": "interval", "simulation_count": 200, "target": 0.8, "correlation": 0.6}
    curve = compute_curve(
        compare_conditions, "0.47", "condition=after:0.53", evidence=build_evidence(400), **options
    )
    error = np.sqrt(2 * 0.47 * 0.53 * (1 - 0.6) / 400)
    assert curve.registered.probability == pytest.approx(scipy.special.ndtr(0.06 / error - 1.96), abs=0.09)
    assert curve.no_effect.probability < 0.06
    assert curve.smallest_effect == pytest.approx(2.8 * error, rel=0.15)


def test_simulated_correlation_equals_assumption_despite_unequal_rates():
    correlations = []

    def record_correlation(records):
        correlations.append(measure_correlation([records]))
        return True

    compute_curve(
        record_correlation, "0.3", "condition=after:0.5", evidence=build_evidence(500), correlation=0.5
    )
    assert np.mean(correlations[:20]) == pytest.approx(0.5, abs=0.03)


def test_sequential_design_uses_a_fraction_of_the_tasks():
    evidence = build_evidence(1000, is_sequential=True)
    curve = compute_curve(
        compare_conditions, "0.3", "condition=after:0.7", evidence=evidence, decision_rule="interval"
    )
    assert curve.registered.probability == 1 and 0.04 < curve.registered.used_fraction < 0.15
    assert 0.5 < curve.no_effect.used_fraction < 0.95


def test_cluster_correlation_lowers_power():
    independent_curve, correlated_curve = (
        compute_curve(
            lambda records: records.where("after").rate() > 0.5,
            "0.62",
            evidence=build_evidence(400, cluster_size=10),
            decision_rule="interval",
            cluster_correlation=correlation,
        ).registered.probability
        for correlation in (0, 1)
    )
    assert independent_curve > 0.9 and correlated_curve < 0.6


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda records: records.share("parsed") > 0.5, "H reads `parsed`.*measure=parsed:RATE"),
        (lambda records: records.mean("tokens") > 5, "measure=tokens:MEAN~SD"),
        (lambda records: records.where(parsed=True).count("n") > 5, "`parsed`"),
        (lambda records: records.where(fault=None).count("n") > 5, "`fault`"),
        (lambda records: sum(row["tokens"] for row in records) > 5, "`tokens`"),
        (lambda records: "solved" in records.levels("outcome"), "`outcome`.*`simulate`"),
    ],
)
def test_unsimulated_column_names_required_assumption(rule, message):
    with pytest.raises(DepthwallError, match=message):
        compute_curve(rule, "0.5")


def test_unread_rows_need_no_assumption():
    curve = compute_curve(lambda records: records.where("after").rate() > 0.5, "condition=after:1")
    assert curve.registered.probability == 1
    with pytest.raises(DepthwallError, match=r"no rate is assumed for it in before\. A bare"):
        compute_curve(compare_conditions, "condition=after:1")


def test_simulates_boolean_and_numeric_measures():
    curves = [
        compute_curve(lambda r: r.share("parsed") > 0.5, f"measure=parsed:{rate}") for rate in (0.1, 0.9)
    ]
    assert [curve.registered.probability for curve in curves] == [0, 1]
    curve = compute_curve(
        lambda records: records.where("before").mean("tokens") > records.where("after").mean("tokens"),
        "measure=tokens:300~50",
        "measure=tokens,condition=after:200~50",
        decision_rule="interval",
    )
    assert curve.registered.probability == 1 and curve.no_effect.probability < 0.2


def test_user_assumption_overrides_study_default():
    evidence = build_evidence(simulate=lambda simulation: simulation.assume("parsed", 1))
    default, overridden_curve = (
        compute_curve(lambda records: records.share("parsed") > 0.5, assumption, evidence=evidence)
        for assumption in ("0.5", "measure=parsed:0")
    )
    assert (default.registered.probability, overridden_curve.registered.probability) == (1, 0)
    assert "measure=parsed:1" in list(format_power_table({"H": default}, PowerSettings([])))[-1]
    assert not overridden_curve.default_rates


def test_resampling_preserves_strata_proportions():
    def is_tenth_hard(records):
        return 10 * len(records.where(level="very hard")) == len(records)

    stratified_curve, unstratified_curve = (
        compute_curve(is_tenth_hard, "0.5", evidence=build_evidence(strata=strata), target=1.1).other_sizes[0]
        for strata in (["level"], [])
    )
    assert stratified_curve.probability == 1 and unstratified_curve.probability < 0.6


def test_assumption_filter_accepts_spaces():
    curve = compute_curve(lambda records: records.share() == 0.05, "0", "level=very hard, condition=after:1")
    assert curve.registered.probability == 1


@pytest.mark.parametrize(
    ("assumption", "message"),
    [
        ("measure=parsde:0.5", "no evidence has"),
        ("levle=easy:0.5", "covers no record"),
        ("measure=tokens:300", "MEAN~SD"),
        ("measure=tokens:3~-1", "MEAN~SD"),
        ("0.5~0.1", "success is a bool"),
        ("nan", "from 0 to 1"),
    ],
)
def test_rejects_invalid_assumptions(assumption, message):
    with pytest.raises(DepthwallError, match=message):
        compute_curve(compare_conditions, "0.5", assumption)
