"""The depth-wall study's figures, under the names that reports and charts know them by."""

import statistics
from collections.abc import Iterator

from prereg import Estimate, Records, stats
from prereg.stats import plain
from substrates.lists import list23


def split_by_cell(records: Records) -> Iterator[tuple[str, Records]]:
    cells = {
        (depth, k) for depth, k in zip(records["depth"], records["destructive"], strict=True) if k is not None
    }
    return ((f"d{depth}k{k}", records.cell(depth, k)) for depth, k in sorted(cells))


def split_by_depth(records: Records) -> Iterator[tuple[str, Records]]:
    return ((f"d{depth}", records.where(depth=depth)) for depth in sorted(records.levels("depth")))


def audits(records: Records) -> Iterator[Estimate]:
    for name in records.levels("set"):
        for label, subset in split_by_depth(records.where(set=name)):
            yield subset.rate("collapsed").named(f"p0.{name}.{label}.collapsed")
    yield records.where(depth=3).rate("collapsed").named("p0.pooled.d3.collapsed")


def nominal(records: Records) -> Iterator[Estimate]:
    for name in records.levels("set"):
        for condition in records.where(set=name).levels("condition"):
            for label, subset in split_by_depth(records.where(condition, set=name)):
                measure = "passk" if condition == "bare" else condition
                for kind, collapsed in (("collapsed", True), ("true", False)):
                    yield (
                        subset.where(collapsed=collapsed).rate().named(f"p0.{name}.{label}.{kind}.{measure}")
                    )
    if "hidden_pass" in records.levels("condition"):
        true_d2 = records.where("hidden_pass", depth=2, collapsed=False)
        yield true_d2.where(destructive=0).rate().named("p0.m2.true_d2.k0")
        yield true_d2.where(destructive=(1, 2)).rate().named("p0.m2.true_d2.k1plus")


def estimate_false_passes(samples: Records) -> Estimate:
    """Of the samples that are right on the visible examples, the share that fail a hidden one."""
    counts = {
        task: (len(hits) - sum(hits), len(hits))
        for task, hits in samples.where(visible_pass=True).by_task().items()
    }
    return stats.ratio(f"{samples.label} false passes", counts)


def estimate_thinking_length(records: Records) -> Iterator[Estimate]:
    """Thinking length by depth and by outcome, and the share of greedy thoughts that hit the cap."""
    for label, subset in split_by_depth(records.where(("bare", "greedy"))):
        samples = subset.where("bare")
        solved = samples.solved()
        yield samples.mean("thinking_tokens").named(f"grid.{label}.mean_think")
        for outcome_name, outcome in (("solved", True), ("failed", False)):
            outcome_samples = samples.where(task=[task for task in solved if solved[task] == outcome])
            if len(outcome_samples):
                yield outcome_samples.mean("thinking_tokens").named(f"grid.{label}.mean_think_{outcome_name}")
        yield subset.where("greedy").rate("forced").named(f"grid.{label}.greedy_think_at_cap")
    yield records.where("greedy").rate("forced").named("grid.greedy_think_at_cap")


def fit_depth_law(samples: Records) -> Iterator[Estimate]:
    by_depth, by_class = samples.logistic("depth"), samples.logistic("transparent", "destructive")
    yield by_depth.odds_ratio("fit.depth.odds_factor", per=-1)
    yield plain("fit.blind_guessing.odds_factor", len(list23.operations))
    yield by_depth.aic("fit.depth.aic")
    yield by_class.aic("fit.two.aic")
    yield by_depth.coefficient("fit.depth.intercept", 0)
    yield by_depth.coefficient("fit.depth.slope", 1)
    yield by_class.coefficient("fit.two.coef_transparent", 1)
    yield by_class.coefficient("fit.two.coef_destructive", 2)
    yield by_class.likelihood_ratio_p("fit.lr_p", by_depth)
    yield from (by_depth.predict(f"fit.depth.pred_d{depth}", depth) for depth in (1, 2, 3))


def grid(records: Records) -> Iterator[Estimate]:
    samples, greedy, ranks, audit_records = map(records.where, ("bare", "greedy", "first_type", "audit"))
    yield audit_records.rate().named("grid.oracle")
    min_depths = audit_records.where(depth=5).by_task("min_depth")
    yield stats.rate(
        "grid.d5.true_depth_4", {task: min_depth == 4 for task, [min_depth] in min_depths.items()}
    )
    yield audit_records.rate("collapsed").named("grid.collapsed")
    for label, subset in [
        *split_by_cell(records),
        *split_by_depth(records),
        ("d3plus", records.where(depth=(3, 4, 5))),
    ]:
        yield subset.where("bare").pass_at(6).named(f"grid.{label}.pass6")
        yield subset.where("greedy").rate().named(f"grid.{label}.greedy")
        yield subset.where("first_type").median("rank").named(f"grid.{label}.first_op_median_rank")
        yield subset.where("first_type").rate().named(f"grid.{label}.first_op_top3")
    deep_outcomes = records.where(("bare", "greedy"), depth=(3, 4, 5)).by_task()
    yield stats.rate("grid.d3plus.any_solve", {task: any(hits) for task, hits in deep_outcomes.items()})
    yield ranks.median("mass").named("grid.first_op_label_mass")
    yield samples.share("runnable").named("grid.runnable")
    yield estimate_false_passes(samples).named("grid.false_pass")
    yield from (
        estimate_false_passes(samples.where(destructive=k)).named(f"grid.false_pass.k{k}") for k in range(4)
    )
    yield stats.fisher_p("p4.fisher_p", ranks.cell(3, 0).rate(), ranks.cell(2, 1).rate())
    yield from fit_depth_law(samples)

    yield from estimate_thinking_length(records)
    yield from (
        subset.mean("thinking_tokens").named(f"grid.{label}.mean_think")
        for label, subset in split_by_cell(samples)
    )
    is_short = {task: tokens < 20 for task, [tokens] in greedy.by_task("thinking_tokens").items()}
    yield stats.rate("grid.greedy_think_under_20", is_short)
    lengths, task_depths = samples.by_task("thinking_tokens"), samples.by_task("depth")
    means = [statistics.mean(tokens) for tokens in lengths.values()]
    yield stats.spearman("grid.spearman_think_depth", means, [task_depths[task][0] for task in lengths])


def _estimate_cell_rates(records: Records, name: str) -> Iterator[Estimate]:
    for label, subset in [*split_by_cell(records), ("all", records)]:
        yield subset.rate().named(name.format(label))
        if not subset.has("best_of"):
            yield subset.share().named(f"{name.format(label)}.per_sample")


def discriminator(records: Records) -> Iterator[Estimate]:
    for condition in records.levels("condition"):
        yield from _estimate_cell_rates(records.where(condition), "disc.{}." + condition)


def segments(records: Records) -> Iterator[Estimate]:
    return _estimate_cell_rates(records, "probe.{}.segmented")


def choices(records: Records) -> Iterator[Estimate]:
    direct_choices, thinking_choices = records.where("2afc"), records.where("2afc_thinking")
    yield from _estimate_cell_rates(direct_choices, "probe.{}.twoafc")
    yield from _estimate_cell_rates(thinking_choices, "p12.{}.correct")
    yield direct_choices.rate("chose_a").named("probe.share_of_a")
    yield thinking_choices.rate("chose_a").named("p12.share_of_a")
    yield records.where("length_alone").mean("score").named("probe.length_alone")
    if thinking_choices.has("parsed"):
        yield thinking_choices.rate("parsed").named("p12.parsed")
        yield thinking_choices.where(parsed=True).rate().named("p12.correct_among_parsed")
    yield (thinking_choices.rate() - direct_choices.rate()).named("p12.think_minus_nothink")
    yield from map(  # noqa: B912
        plain,
        ("p12.think_only", "p12.nothink_only"),
        stats.discordant(thinking_choices.solved(), direct_choices.solved()),
    )
    yield plain("p12.mcnemar_p", stats.paired_p(thinking_choices.solved(), direct_choices.solved()))
