"""The error rates of the interval rule: docs/error-rates.csv.

    python -m tests.benchmarks.verdict_errors [--runs 1000] [--sequential]

In each scenario the true value equals the threshold, which is the worst case. `estimate > threshold` is then
a false claim and `estimate >= threshold` a true one, and likewise for `<` and `<=`.

The true value equals the threshold, and each figure is the worse of the two directions. Missing samples are
all failures or all the largest values.
"""

import argparse
import re
from functools import cache, partial

import numpy as np
import scipy

from depthwall.seeds import derive_seed
from prereg import Estimate, Records
from prereg.statistics.column_store import Column, build_table
from prereg.verdicts.alpha_spending import Look, plan_look_sizes
from prereg.verdicts.decision import RuleResult
from prereg.verdicts.recorder import RELATIONS, AssertionRecorder, Compound, use_recorder
from prereg.verdicts.status import Verdict

SIZES = (20, 60, 300, 2000)


@cache
def build_key_columns(item_count, condition_count):
    conditions = np.repeat([str(index) for index in range(condition_count)], item_count).tolist()
    return build_table({"task": list(range(item_count)) * condition_count, "condition": conditions})


def build_records(values, is_missing=None, clusters=None):
    """`values` has one row per condition. Each cell goes in the column `x`."""
    table, column = dict(build_key_columns(*values.shape[::-1])), Column.from_cells("x", values.ravel())
    table["x"] = (
        column
        if is_missing is None
        else column.replace_cells(is_missing.ravel(), Column.from_cells("x", [None]))
    )
    if clusters is not None:
        table["cluster"] = Column.from_cells("cluster", np.tile(clusters, len(values)))
    return Records(table, np.arange(values.size))


def draw_clusters(rng, item_count, cluster_size):
    """`cluster_size` is a number, or "unequal" for lognormal sizes with a mean of about 5."""
    if cluster_size != "unequal":
        return np.arange(item_count) // cluster_size
    return np.repeat(np.arange(item_count), np.ceil(rng.lognormal(1, 1, item_count)).astype(int))[:item_count]


def draw_normals(rng, shape, clusters, correlation):
    shared = rng.normal(size=shape)[:, clusters]
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=shape)


def simulate_rate(rng, item_count, rate, cluster_size=1, correlation=0.0, missing_rate=0.0):
    """Only failures are missing, which is the least favourable case."""
    clusters = draw_clusters(rng, item_count, cluster_size)
    hits = draw_normals(rng, (1, item_count), clusters, correlation) < scipy.special.ndtri(rate)
    is_missing = ~hits & (rng.random(hits.shape) < missing_rate / (1 - rate))
    return [build_records(hits, is_missing, None if cluster_size == 1 else clusters).rate("x")], rate


def simulate_difference(rng, item_count, rates, cluster_size=1, correlation=0.0, missing_rate=0.0):
    """Each cluster has its own effect. Only the first condition's failures are missing."""
    clusters = draw_clusters(rng, item_count, cluster_size)
    noise = (
        draw_normals(rng, (2, item_count), clusters, correlation) + rng.normal(size=item_count)
    ) / np.sqrt(2)
    hits = noise < scipy.special.ndtri(rates)[:, None]
    is_missing = ~hits & (rng.random(hits.shape) < np.array([[missing_rate / (1 - rates[0])], [0]]))
    records = build_records(hits, is_missing, None if cluster_size == 1 else clusters)
    return [records.where("0").rate("x") - records.where("1").rate("x")], round(rates[0] - rates[1], 9)


def simulate_measure(rng, item_count, statistic, cluster_size=1, correlation=0.0, missing_rate=0.0):
    """Exponential values with a mean of 300, of which the largest are missing."""
    clusters = draw_clusters(rng, item_count, cluster_size)
    quantiles = scipy.special.ndtr(draw_normals(rng, (1, item_count), clusters, correlation))
    records = build_records(
        -300 * np.log(quantiles), quantiles < missing_rate, None if cluster_size == 1 else clusters
    )
    return [getattr(records, statistic)("x")], 300 if statistic == "mean" else 300 * np.log(2)


def simulate_five_rates(rng, item_count):
    records = build_records(rng.random((5, item_count)) < 0.5)
    return [records.where(str(index)).rate("x") for index in range(5)], 0.5


SCENARIOS = {
    "rate 0.5": partial(simulate_rate, rate=0.5),
    "rate 0.92": partial(simulate_rate, rate=0.92),
    "rate 0.99": partial(simulate_rate, rate=0.99),
    "rate, clusters of 10": partial(simulate_rate, rate=0.7, cluster_size=10, correlation=0.5),
    "rate, each item 5 times": partial(simulate_rate, rate=0.7, cluster_size=5, correlation=1.0),
    "rate, unequal clusters": partial(simulate_rate, rate=0.7, cluster_size="unequal", correlation=0.8),
    "rate, 3% missing": partial(simulate_rate, rate=0.5, missing_rate=0.03),
    "paired, no difference": partial(simulate_difference, rates=(0.5, 0.5)),
    "paired, difference 0.05": partial(simulate_difference, rates=(0.98, 0.93)),
    "paired, clusters of 10": partial(
        simulate_difference, rates=(0.6, 0.5), cluster_size=10, correlation=0.8
    ),
    "paired, unequal clusters": partial(
        simulate_difference, rates=(0.6, 0.5), cluster_size="unequal", correlation=1
    ),
    "paired, 40% of one side missing": partial(simulate_difference, rates=(0.5, 0.5), missing_rate=0.4),
    "paired, clusters, 3% missing": partial(
        simulate_difference, rates=(0.5, 0.5), cluster_size=5, correlation=0.8, missing_rate=0.03
    ),
    "mean": partial(simulate_measure, statistic="mean"),
    "mean, unequal clusters": partial(
        simulate_measure, statistic="mean", cluster_size="unequal", correlation=0.5
    ),
    "median, clusters, 3% missing": partial(
        simulate_measure, statistic="median", cluster_size=5, correlation=0.5, missing_rate=0.03
    ),
    "`any` or `every` of 5 rates": simulate_five_rates,
}


def decide_claim(estimates, operator, relation, threshold, look=None):
    recorder = AssertionRecorder("interval", look=look)
    comparisons = tuple(RELATIONS[relation](estimate, threshold) for estimate in estimates)
    recorder.record_assertion(Compound(operator, comparisons), "")
    return RuleResult(recorder).verdict


def measure_error_rates(scenario, item_count, run_count):
    """Return how often a false claim is confirmed and a true one refuted, each in its worse direction."""
    rng, error_counts = np.random.default_rng(derive_seed(scenario, item_count)), np.zeros((2, 2))
    for _ in range(run_count):
        with use_recorder(AssertionRecorder("interval")):
            estimates, threshold = SCENARIOS[scenario](rng, item_count)
            for index, relation in enumerate("><"):
                error_counts[0, index] += (
                    decide_claim(estimates, "or", relation, threshold) is Verdict.CONFIRMED
                )
                error_counts[1, index] += (
                    decide_claim(estimates, "and", f"{relation}=", threshold) is Verdict.REFUTED
                )
    return error_counts.max(axis=1) / run_count


def measure_sequential_error_rate(scenario, item_count, run_count):
    """Return how often any look confirms a false claim, in the worse direction. Futility only lowers it."""
    rng, error_counts = np.random.default_rng(derive_seed(scenario, "sequential")), np.zeros(2)
    for _ in range(run_count):
        [estimate], threshold = SCENARIOS[scenario](rng, item_count)
        sample, has_error = estimate.basis, np.zeros(2, bool)
        for index, size in enumerate(sizes := plan_look_sizes(sample.unit_count)):
            with use_recorder(AssertionRecorder("interval", look=Look(sizes, index))) as recorder:
                prefix = [Estimate.from_sample("", sample.select_tasks(sample.unit_indices < size))]
                verdict = decide_claim(prefix, "or", ">", threshold, recorder.look)
            has_error |= verdict is Verdict.CONFIRMED, verdict is Verdict.REFUTED
        error_counts += has_error
    return error_counts.max() / run_count


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--sequential", action="store_true")
    arguments = parser.parse_args()
    if arguments.sequential:
        for scenario in (name for name in arguments.scenarios if not re.search("missing|every", name)):
            print(
                f"| {scenario} | {measure_sequential_error_rate(scenario, 1000, arguments.runs):.1%} |",
                flush=True,
            )
        return
    print("| items |", " | ".join(f"{size:,}" for size in SIZES), "|\n" + "|---" * (len(SIZES) + 1) + "|")
    for scenario in arguments.scenarios:
        rates = (measure_error_rates(scenario, size, arguments.runs) for size in SIZES)
        print(
            f"| {scenario} |",
            " | ".join("{:.1f} / {:.1f}".format(*100 * pair) for pair in rates),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
