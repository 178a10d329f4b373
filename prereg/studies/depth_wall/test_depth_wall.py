"""Where is the wall, and what is it made of? Thresholds are exact: 0.1 means one tenth."""

from itertools import islice, pairwise

import pytest

from prereg import Inconclusive, Records, control, every, prediction, report
from prereg.stats import paired_p, plain

from .design import LADDER
from .figures import estimate_false_passes, estimate_thinking_length, fit_depth_law

LABEL_MASS = 0.1


@pytest.mark.phase0
@prediction("P0a", "At least a fifth of nominal depth-3 tasks have a shorter equivalent.")
def test_many_tasks_collapse(audits: Records) -> None:
    assert audits.where(depth=3).rate("collapsed") >= 0.2


@pytest.mark.phase0
@prediction("P0b", "Collapsed tasks are solved more often than true ones.")
def test_collapsed_tasks_are_solved_more_often(nominal: Records) -> None:
    samples = nominal.where("bare", depth=3)
    control(samples.pass_at(6) > 0)
    collapsed_rate, true_rate = (samples.where(collapsed=kind).pass_at(6) for kind in (True, False))
    report(collapsed_rate, true_rate)
    assert collapsed_rate > true_rate


@pytest.mark.phase1
@prediction("P1", "Transparent pipelines stay solvable at depths 4 and 5.")
def test_transparent_pipelines_stay_solvable(grid: Records) -> None:
    report(grid.where("audit", depth=5).rate("collapsed"))
    samples = grid.where("bare")
    assert every(samples.cell(4, 0).pass_at(6) >= 0.4, samples.cell(5, 0).pass_at(6) >= 0.4)


@pytest.mark.phase1
@prediction("P2", "At depth 3, destructive steps lower the solve rate.")
def test_destructive_steps_lower_solve_rate(grid: Records) -> None:
    rates = [grid.where("bare").cell(3, k).pass_at(6) for k in range(4)]
    report(*rates)
    assert every(
        *(previous_rate >= next_rate for previous_rate, next_rate in pairwise(rates)),
        rates[0] - rates[2] >= 0.3,
    )


@pytest.mark.phase1
@prediction("P3", "Counting transparent and destructive steps apart explains more than depth alone.")
def test_step_classes_improve_fit(grid: Records) -> None:
    samples = grid.where("bare")
    report(*islice(fit_depth_law(samples), 4))
    by_class, by_depth = samples.logistic("transparent", "destructive"), samples.logistic("depth")
    if not (by_class.estimable and by_depth.estimable):
        raise Inconclusive("the outcomes are separated, so the logistic fit has no finite solution")
    assert by_class.aic_gain("AIC gain over depth alone", by_depth) > 2


@pytest.mark.phase1
@prediction("P4", "The first type is in the top 3 more often in d3k0 than in d2k1.")
def test_destructive_step_lowers_top_3_rate(grid: Records) -> None:
    ranks = grid.where("first_type")
    control(ranks.median("mass") >= LABEL_MASS)
    transparent_estimate, destructive_estimate = (
        ranks.cell(3, 0).rate().named("d3k0 top 3"),
        ranks.cell(2, 1).rate().named("d2k1 top 3"),
    )
    report(transparent_estimate, destructive_estimate)
    assert transparent_estimate > destructive_estimate


@pytest.mark.phase1
@prediction("P5", "False passes are rare without destructive steps, and grow with them.")
def test_false_passes_grow_with_destruction(grid: Records) -> None:
    shares = [estimate_false_passes(grid.where("bare", destructive=k)) for k in range(4)]
    report(*shares)
    defined_shares = [share for share in shares if share.value is not None]
    if len(defined_shares) < 2:
        raise Inconclusive("under two levels of k have a sample that is right on the visible examples")
    assert every(
        shares[0] <= 0.02,
        *(next_rate >= previous_rate for previous_rate, next_rate in pairwise(defined_shares)),
        defined_shares[-1] > defined_shares[0],
    )


@pytest.mark.phase1
@prediction("P6", "Thinking length by depth and by outcome.", exploratory=True)
def test_reports_thinking_length(grid: Records) -> None:
    if any(grid.where(("bare", "greedy"))["thinking_tokens"]):
        report(*estimate_thinking_length(grid))
    else:
        report(grid.where("bare").mean("thinking_tokens"))


@pytest.mark.phase1
@prediction("P9", "The median rank of the first type is better in d3k0 than in d2k2.")
def test_destruction_worsens_the_first_rank(grid: Records) -> None:
    ranks = grid.where("first_type")
    control(ranks.median("mass") >= LABEL_MASS)
    transparent_estimate, destructive_estimate = (
        ranks.cell(3, 0).median("rank"),
        ranks.cell(2, 2).median("rank"),
    )
    report(transparent_estimate, destructive_estimate)
    assert transparent_estimate < destructive_estimate


@pytest.mark.phase2
@prediction("P7", "Given the plan, the model writes the program, whatever its steps.")
def test_plan_given_is_solved(discriminator: Records) -> None:
    plan_given = discriminator.where("plan_given")
    gap = plan_given.where(destructive=0).pass_at(4) - plan_given.where(destructive=2).pass_at(4)
    assert every(*(plan_given.cell(*cell).pass_at(4) >= 0.7 for cell in LADDER), gap < 0.1)


@pytest.mark.phase2
@prediction("P8", "Showing intermediate states rescues destructive pipelines.")
def test_intermediates_raise_solve_rate(discriminator: Records) -> None:
    intermediates, bare = discriminator.where("intermediates"), discriminator.where("bare")
    comparisons = []
    for depth in (2, 3, 4):
        destructive_estimate = intermediates.cell(depth, 2).pass_at(4)
        gap = destructive_estimate - intermediates.cell(depth, 0).pass_at(4)
        comparisons += [destructive_estimate > bare.cell(depth, 2).pass_at(4), gap >= -0.15, gap <= 0.15]
    assert every(*comparisons)


@pytest.mark.phase3
@prediction("P10", "Steps shown one at a time are identified at depths 2 and 3.")
def test_segmented_steps_are_identified(segments: Records) -> None:
    assert every(*(segments.cell(depth, k).pass_at(4) >= 0.5 for depth, k in LADDER if depth < 4))


@pytest.mark.phase3
@prediction("P11", "Without thinking, the model tells the true pipeline from a decoy.")
def test_direct_choice_rejects_decoy(choices: Records) -> None:
    direct_choices = choices.where("2afc")
    control(direct_choices.median("mass") >= LABEL_MASS)
    report(direct_choices.rate("chose_a"), choices.where("length_alone").mean("score"))
    assert every(*(direct_choices.cell(*cell).rate() >= 0.8 for cell in LADDER))


@pytest.mark.phase3
@prediction("P12", "With thinking, it does so nearly always.")
def test_thinking_choice_rejects_decoy(choices: Records) -> None:
    direct_choices, thinking_choices = choices.where("2afc"), choices.where("2afc_thinking")
    control(thinking_choices.median("mass") >= LABEL_MASS)
    report(thinking_choices.rate("chose_a"), thinking_choices.rate() - direct_choices.rate())
    report(plain("McNemar p", paired_p(thinking_choices.solved(), direct_choices.solved())))
    assert thinking_choices.rate() >= 0.9
