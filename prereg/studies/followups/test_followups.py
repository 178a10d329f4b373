"""The write-ups' open questions, each put as a prediction that could fail."""

import math
from itertools import combinations

import pytest

from prereg import Estimate, Records, every, prediction, report

from .scale import MODELS

pytestmark = pytest.mark.followup


@prediction("F1", "Through depth 7, exact search needs under a minute and a gigabyte, and selects well.")
def test_search_stays_cheap(frontier: Records) -> None:
    subsets = [frontier.where(depth=depth) for depth in (5, 6, 7)]
    report(*(subset.median(cost) for subset in subsets for cost in ("seconds", "megabytes")))
    assert every(
        *(subset.rate("decided") == 1 for subset in subsets), *(subset.rate() >= 0.85 for subset in subsets)
    )


@prediction("F2", "The generator's prior, with shorter behaviours ruled out, is the best selector.")
def test_the_prior_selects_best(selections: Records) -> None:
    prior_rate = selections.where("prior").rate()
    other_rates = [selections.where(name).rate() for name in ("plurality", "stability", "simplicity")]
    report(prior_rate, *other_rates)
    assert every(
        *(prior_rate > other for other in other_rates), (prior_rate - other_rates[0]).lower_bound > 0
    )


@prediction("F4", "Four times the thinking budget moves the wall.")
def test_more_thinking_helps(budgets: Records) -> None:
    short_thoughts, long_thoughts = budgets.where("think_512"), budgets.where("think_2048")
    report(
        short_thoughts.pass_at(6),
        long_thoughts.pass_at(6),
        short_thoughts.share("forced"),
        long_thoughts.share("forced"),
    )
    gain = long_thoughts.pass_at(6) - short_thoughts.pass_at(6)
    assert every(gain >= 0.1, gain.lower_bound > 0)


@prediction("F5", "The odds ratio per step is the same on every substrate, within a factor of 2.")
def test_one_depth_law(slopes: Records) -> None:
    fits = {name: slopes.where(substrate=name).logistic("depth") for name in slopes.levels("substrate")}
    report(*(fit.odds_ratio(f"{name} odds ratio", per=-1) for name, fit in fits.items()))
    per_step = [fit.coefficient(f"{name} slope", 1) for name, fit in fits.items()]
    gaps = [first - other for first, other in combinations(per_step, 2)]
    assert every(*(gap <= math.log(2) for gap in gaps), *(gap >= -math.log(2) for gap in gaps))


@prediction("F6", "Step-by-step search needs fewer interpreter calls when the model ranks the steps.")
def test_ranking_saves_calls(walks: Records) -> None:
    guided_walks, unguided_walks = walks.where("guided"), walks.where("unguided")
    report(
        guided_walks.rate(), unguided_walks.rate(), guided_walks.mean("calls"), unguided_walks.mean("calls")
    )
    assert (unguided_walks.mean("calls") - guided_walks.mean("calls")).lower_bound > 0


@prediction("F7", "Exact search and then the model beats the model alone at depths 3 to 5.")
def test_the_tool_identifies_and_the_model_compiles(compilations: Records) -> None:
    comparisons = []
    for subset in (compilations.where(depth=depth) for depth in (3, 4, 5)):
        difference = subset.where("searched_plan").pass_at(4) - subset.where("bare").pass_at(4)
        comparisons += [difference >= 0.1, difference.lower_bound > 0]
    assert every(*comparisons)


@prediction("F8", "Scale helps a model to write a program from its plan more than to find it from examples.")
def test_scale_helps_execution_more(sizes: Records) -> None:
    def estimate_gain(condition: str) -> Estimate:
        largest_rate, smallest_rate = (
            sizes.where(condition, model=MODELS[size]).rate() for size in ("3B", "135M")
        )
        return (largest_rate - smallest_rate).named(f"{condition}: 3B less 135M")

    execution, identification = estimate_gain("plan_given"), estimate_gain("bare")
    report(execution, identification)
    difference = (execution - identification).named("gain given the plan, less gain without")
    assert every(difference >= 0.2, difference.lower_bound > 0)


@prediction(
    "F9",
    "At depths 3 to 5, exact search and then SmolLM3-3B solves a tenth more tasks than the model alone.",
    decision_rule="interval",
)
def test_searched_plan_beats_model_alone(searched_plans: Records) -> None:
    with_plan, alone = (searched_plans.where(condition).rate() for condition in ("searched_plan", "bare"))
    assert with_plan - alone >= 0.1
