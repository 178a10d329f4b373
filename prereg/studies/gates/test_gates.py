"""Can a model recognise which unfinished skeletons can be completed, and prune a search with that?"""

import pytest

from prereg import Records, control, every, prediction, report

from .recognition_metrics import estimate_macro_auroc, estimate_recall_at_4

OTHER_SCORERS = ("nothink", "nextop", "surface", "random")
DIRECT_ARMS = ("direct_sampled", "direct_total")


def passes_recognition_rule(scores: Records, calibration: Records) -> bool:
    """G3's six checks."""
    control(scores.median("mass") >= 0.1)
    area = estimate_macro_auroc(scores)
    comparisons = [area >= 0.65, area.lower_bound > 0.5]
    for metric, margin in ((estimate_macro_auroc, 0.05), (estimate_recall_at_4, 0.1)):
        other_estimates = [metric(calibration.where(scorer)) for scorer in OTHER_SCORERS]
        difference = metric(scores) - max(other_estimates, key=lambda estimate: estimate.value or 0)
        comparisons += [difference >= margin, difference.lower_bound > 0]
    return bool(every(*comparisons))


@pytest.mark.gates
@prediction("G1", "Every task is exactly as deep as it claims, and no two behave alike.")
def test_tasks_have_exact_depth_and_distinct_behaviour(receipts: Records) -> None:
    report(receipts.rate().named("exact depth"))
    duplicate_tasks, inexact_tasks = receipts.where(distinct=False), receipts.where(success=False)
    assert every(
        inexact_tasks.count("tasks not of their depth") == 0,
        duplicate_tasks.count("tasks that behave alike") == 0,
    )
    # After the assertion: one collapsed task refutes, however many others are undecided.
    control(receipts.where(decided=False).count("undecided tasks") == 0)


@pytest.mark.gates
@prediction("G2", "An oracle's narrow beam over type prefixes keeps a solving path.", needs="G1")
def test_oracle_beam_keeps_solving_path(oracle_beams: Records) -> None:
    development = oracle_beams.where(split="development")
    assert every(development.rate("covered") >= 0.9, development.mean("compression") >= 10)


@pytest.mark.gates
@prediction("G3", "With thinking, the model recognises which prefixes can be completed.", needs="G2")
def test_model_recognises_live_prefixes(calibration: Records) -> None:
    assert passes_recognition_rule(calibration.where("thinking"), calibration)


@pytest.mark.gates
@prediction("G4", "Search guided by that beats direct sampling at the same cost.", needs="G3")
def test_guided_search_beats_direct_sampling(searches: Records) -> None:
    guided_records = searches.where("thinking")
    report(guided_records.rate())
    comparisons = [guided_records.rate() > searches.where(arm).rate() for arm in ("shuffled", "nextop")]
    for direct_records in map(searches.where, DIRECT_ARMS):
        control(direct_records.where(matched=False).count(f"{direct_records.label} exhausted pools") == 0)
        difference = guided_records.rate() - direct_records.rate()
        comparisons += [difference >= 0.1, difference.lower_bound > 0]
        comparisons += [
            guided_records.where(shard=shard).rate() > direct_records.where(shard=shard).rate()
            for shard in (0, 1)
        ]
    assert every(*comparisons)


@pytest.mark.followup
@prediction("F3", "With the residual state on show, the model passes G3's rule, singly or listwise.")
def test_residuals_make_prefixes_readable(residuals: Records, calibration: Records) -> None:
    single_passes, listwise_passes = (
        passes_recognition_rule(residuals.where(name), calibration) for name in ("residual", "listwise")
    )
    assert single_passes or listwise_passes
