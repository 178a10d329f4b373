"""How often each kind of 95% interval covers the true value: docs/coverage.csv.

    python -m tests.benchmarks.coverage [KIND ...] [--runs 5000]

A cell is one size, rate and design. Width is relative to 3.92 true standard deviations of the estimate, so
1 is the ideal. Each simulator returns the true value, the point estimates and the interval endpoints.

Cells cross 10, 20, 50 and 200 tasks (every size, for a rate) with 1 to 8 samples, rates from 0.02 to 0.98,
and correlations within a task from 0 to 1. Other numbers are normal, exponential, lognormal or Poisson.
Cluster rows have 10, 20 or 50 clusters, and prediction-powered rows 30, 100 or 300 labels on 1,000 tasks.
Studies that give no interval are omitted.
"""

import argparse
from functools import cache, partial
from itertools import product

import numpy as np
import scipy

from prereg.statistics import intervals, significance
from prereg.statistics.column_statistics import compute_pass_at
from prereg.statistics.column_store import to_object_array
from prereg.statistics.differences import SampleDifference, restrict_to_shared_tasks
from prereg.statistics.logistic import Logistic
from prereg.statistics.ppi import PredictionPoweredMean
from prereg.statistics.samples import Mean, Median, Ratio

subtract_samples = SampleDifference.from_samples

CONFIDENCE = 0.95
TASK_COUNTS = (10, 20, 50, 200)
SAMPLE_COUNTS = (1, 2, 4, 8)
RATES = (0.02, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.98)
CORRELATIONS = (0, 0.2, 0.6, 1)
"""Between two samples of one task, or two tasks of one cluster."""
RATE_PAIRS = ((0.02, 0.02), (0.05, 0.02), (0.1, 0.02), (0.3, 0.1), (0.5, 0.5), (0.52, 0.5), (0.6, 0.5))
RATE_PAIRS += ((0.9, 0.5), (0.98, 0.02), (0.98, 0.9))
REDUCED_RATE_PAIRS = ((0.05, 0.02), (0.5, 0.5), (0.98, 0.7))
DISTRIBUTIONS = {
    "normal": scipy.stats.norm(5),
    "exponential": scipy.stats.expon(scale=300),
    "lognormal": scipy.stats.lognorm(1, scale=300),
    "counts": scipy.stats.poisson(3),
}
QUANTILES = (np.arange(2000) + 0.5) / 2000
UNVECTORIZED_DIVISOR = 5
"""Simulators that build one sample at a time divide the number of runs by this."""


@cache
def build_population(rate, correlation):
    """The success probabilities of 2,000 tasks, in ascending order."""
    if correlation == 0:
        return np.full(len(QUANTILES), rate)
    if correlation == 1:
        return np.greater(QUANTILES, 1 - rate).astype(float)
    concentration = 1 / correlation - 1
    return scipy.stats.beta.ppf(QUANTILES, rate * concentration, (1 - rate) * concentration)


def draw_tasks(rng, run_count, task_count):
    return rng.integers(len(QUANTILES), size=(run_count, task_count))


@cache
def create_ids(count):
    return to_object_array([str(task) for task in range(count)])


def estimate_shares(hits, totals):
    totals = np.broadcast_to(totals, hits.shape)
    endpoints = intervals.compute_proportion_interval(hits / totals, totals, CONFIDENCE)
    return hits.sum(-1) / totals.sum(-1), endpoints


def collect_samples(true_value, samples):
    """Runs without a finite interval are left out."""
    rows = [
        (sample.point, *sample.compute_interval(CONFIDENCE)) for sample in samples if sample.value is not None
    ]
    table = np.array(rows).reshape(-1, 3)
    table = table[np.isfinite(table).all(-1)]
    return true_value, table[:, 0], (table[:, 1], table[:, 2])


def collect_estimates(true_value, estimates):
    table = np.array([(e.value, *e.interval) for e in estimates if e.interval]).reshape(-1, 3)
    return table[:, 0].mean() if true_value is None else true_value, table[:, 0], (table[:, 1], table[:, 2])


def simulate_rate(rng, run_count, task_count, rate):
    hits = rng.binomial(task_count, rate, run_count)
    return rate, hits / task_count, intervals.compute_wilson_interval(hits, task_count, CONFIDENCE)


def simulate_share(rng, run_count, task_count, sample_count, rate, correlation, is_unequal=False):
    population = build_population(rate, correlation)
    totals = rng.integers(1, sample_count + 1, (run_count, task_count)) if is_unequal else sample_count
    hits = rng.binomial(totals, population[draw_tasks(rng, run_count, task_count)])
    return population.mean(), *estimate_shares(hits, totals)


def simulate_pass_at_half(rng, run_count, task_count, sample_count, rate, correlation):
    k, population = sample_count // 2, build_population(rate, correlation)
    values_by_hits = np.array(
        [float(compute_pass_at(k, hits, sample_count)) for hits in range(sample_count + 1)]
    )
    values = values_by_hits[rng.binomial(sample_count, population[draw_tasks(rng, run_count, task_count)])]
    return (1 - (1 - population) ** k).mean(), *estimate_shares(values, 1)


def simulate_score(rng, run_count, task_count, rate, correlation):
    population = build_population(rate, correlation)
    return population.mean(), *estimate_shares(population[draw_tasks(rng, run_count, task_count)], 1)


def draw_measurements(rng, run_count, task_count, sample_count, distribution, side_count=1):
    """The task accounts for half of the variance in a value's normal score."""
    task_effects = rng.normal(size=(run_count, task_count, 1))
    noise = rng.normal(size=(side_count, run_count, task_count, sample_count))
    quantiles, population = (
        scipy.special.ndtr((task_effects + noise) / np.sqrt(2)),
        DISTRIBUTIONS[distribution].ppf(QUANTILES),
    )
    return population, population[(quantiles * len(population)).astype(int).clip(max=len(population) - 1)]


def simulate_mean(rng, run_count, task_count, sample_count, distribution):
    population, [values] = draw_measurements(rng, run_count, task_count, sample_count, distribution)
    return (
        population.mean(),
        values.mean((1, 2)),
        intervals.compute_student_interval(values.mean(-1), CONFIDENCE),
    )


def simulate_paired_means(rng, run_count, task_count, sample_count, distribution):
    population, (left, right) = draw_measurements(rng, run_count, task_count, sample_count, distribution, 2)
    differences = (1.5 * left - right).mean(-1)
    return (
        0.5 * population.mean(),
        differences.mean(-1),
        intervals.compute_student_interval(differences, CONFIDENCE),
    )


def simulate_unpaired_means(rng, run_count, task_count, sample_count, distribution):
    (_, *left), (_, *right) = (
        simulate_mean(rng, run_count, size, sample_count, distribution)
        for size in (task_count, 2 * task_count)
    )
    return 0, left[0] - right[0], intervals.combine_intervals(*left, *right)


def simulate_paired_shares(rng, run_count, task_count, sample_count, rates, correlation):
    tasks, populations = (
        draw_tasks(rng, run_count, task_count),
        [build_population(r, correlation) for r in rates],
    )
    left, right = (rng.binomial(sample_count, population[tasks]) / sample_count for population in populations)
    endpoints = intervals.compute_paired_interval(left - right, CONFIDENCE)
    return populations[0].mean() - populations[1].mean(), (left - right).mean(-1), endpoints


def simulate_unpaired_shares(rng, run_count, task_count, sample_count, rates, correlation):
    (left_value, *left), (right_value, *right) = (
        simulate_share(rng, run_count, task_count, sample_count, rate, correlation) for rate in rates
    )
    return left_value - right_value, left[0] - right[0], intervals.combine_intervals(*left, *right)


def simulate_partly_paired(rng, run_count, task_count, sample_count, rates, correlation, shared_fraction):
    offset = round(task_count * (1 - shared_fraction))
    ids, populations = create_ids(offset + task_count), [build_population(r, correlation) for r in rates]
    tasks, totals = (
        draw_tasks(rng, run_count // UNVECTORIZED_DIVISOR, len(ids)),
        np.full(task_count, sample_count),
    )
    pairs = (
        (Ratio(ids[:task_count], left[:task_count], totals), Ratio(ids[offset:], right[offset:], totals))
        for left, right in zip(*(rng.binomial(sample_count, p[tasks]) for p in populations), strict=True)
    )
    differences = (subtract_samples(*restrict_to_shared_tasks(*pair)) for pair in pairs)
    return collect_samples(populations[0].mean() - populations[1].mean(), differences)


def simulate_paired_unequal(rng, run_count, task_count, rates, correlation):
    populations = [build_population(rate, correlation) for rate in rates]

    def draw_ratio(probabilities):
        totals = rng.integers(1, 9, task_count)
        return Ratio(create_ids(task_count), rng.binomial(totals, probabilities), totals)

    runs = draw_tasks(rng, run_count // UNVECTORIZED_DIVISOR, task_count)
    differences = (subtract_samples(*(draw_ratio(p[tasks]) for p in populations)) for tasks in runs)
    return collect_samples(populations[0].mean() - populations[1].mean(), differences)


def simulate_clustered(rng, run_count, cluster_count, cluster_size, rates, correlation):
    """One rate, or the paired difference of two whose clusters vary independently."""
    populations = [build_population(rate, correlation) for rate in rates]

    def draw_sample():
        sizes = (
            np.ceil(rng.lognormal(1, 1, cluster_count)).astype(int)
            if cluster_size == "unequal"
            else cluster_size
        )
        clusters = np.repeat(np.arange(cluster_count), sizes)
        ratios = []
        for population in populations:
            hits = rng.binomial(1, rng.choice(population, cluster_count)[clusters])
            ratios.append(
                Ratio(create_ids(len(hits)), hits, np.ones_like(hits), clusters=clusters.astype(object))
            )
        return subtract_samples(*ratios) if len(ratios) == 2 else ratios[0]

    true_value = populations[0].mean() - sum(population.mean() for population in populations[1:])
    return collect_samples(true_value, (draw_sample() for _ in range(run_count // UNVECTORIZED_DIVISOR)))


def simulate_clustered_mean(rng, run_count, cluster_count, cluster_size, distribution):
    population, [runs] = draw_measurements(
        rng, run_count // UNVECTORIZED_DIVISOR, cluster_count, cluster_size, distribution
    )
    clusters = np.repeat(np.arange(cluster_count), cluster_size).astype(object)
    create_mean = partial(Mean, create_ids(len(clusters)), np.arange(len(clusters)), clusters=clusters)
    return collect_samples(population.mean(), (create_mean(values.ravel()) for values in runs))


def draw_ppi_sample(rng, label_count, labels, judge_errors):
    """`judge_errors` are the judge's false-positive and false-negative rates."""
    scores = labels ^ (rng.random(len(labels)) < np.where(labels, judge_errors[1], judge_errors[0]))
    known_labels = np.where(np.arange(len(labels)) < label_count, labels, np.nan)
    return PredictionPoweredMean(create_ids(len(labels)), scores.astype(float), known_labels)


def simulate_ppi(rng, run_count, label_count, rates, judge_errors):
    """1,000 judged tasks. Two rates give a difference of conditions that are labelled on the same tasks."""

    def draw_sample():
        noise = (rng.normal(size=(len(rates), 1000)) + rng.normal(size=1000)) / np.sqrt(2)
        samples = [
            draw_ppi_sample(rng, label_count, labels, judge_errors)
            for labels in noise < scipy.special.ndtri(rates)[:, None]
        ]
        return subtract_samples(*samples) if len(samples) == 2 else samples[0]

    return collect_samples(
        rates[0] - sum(rates[1:]), (draw_sample() for _ in range(run_count // UNVECTORIZED_DIVISOR))
    )


def simulate_ppi_score(rng, run_count, label_count, distribution, noise_scale):
    population = DISTRIBUTIONS[distribution].ppf(QUANTILES)

    def draw_sample():
        labels = rng.choice(population, 1000)
        scores = 0.8 * labels + rng.normal(1, noise_scale, 1000) * population.std()
        return PredictionPoweredMean(
            create_ids(1000), scores, np.where(np.arange(1000) < label_count, labels, np.nan)
        )

    return collect_samples(
        population.mean(), (draw_sample() for _ in range(run_count // UNVECTORIZED_DIVISOR))
    )


def simulate_medians(rng, run_count, task_count, sample_count, distribution, side_count):
    run_count //= UNVECTORIZED_DIVISOR
    population, sides = draw_measurements(rng, run_count, task_count, sample_count, distribution, side_count)
    create_median = partial(Median, create_ids(task_count), np.repeat(np.arange(task_count), sample_count))
    medians = [[create_median(values.ravel()) for values in side] for side in sides]
    if side_count == 1:
        return collect_samples(np.median(population), medians[0])
    return collect_samples(0, map(subtract_samples, *medians, strict=True))


def simulate_bootstrap(rng, run_count, task_count, rate):
    population = build_population(rate, 0.2)
    runs = population[draw_tasks(rng, run_count // UNVECTORIZED_DIVISOR, task_count)]
    means = (Mean(create_ids(task_count), np.arange(task_count), values, True) for values in runs)
    return collect_samples(population.mean(), means)


def draw_fit(rng, ids, rate, slopes):
    predictors = np.column_stack([np.arange(len(ids)) // 5**i % 5 - 2.0 for i in range(len(slopes))])
    probabilities = scipy.special.expit(scipy.special.logit(rate) + predictors @ slopes)
    return Logistic(ids, rng.random(len(ids)) < probabilities, predictors)


def simulate_slope(rng, run_count, task_count, rate, slope):
    fits = (
        draw_fit(rng, create_ids(task_count), rate, [slope]) for _ in range(run_count // UNVECTORIZED_DIVISOR)
    )
    return collect_samples(slope, (fit.coefficient("", 1).basis for fit in fits))


def simulate_slope_difference(rng, run_count, task_count, rate, design):
    left_ids, right_ids = np.split(create_ids(2 * task_count), 2)

    def draw_difference():
        if design == "one fit":
            fit = draw_fit(rng, left_ids, rate, [0.5, 0.5])
            return subtract_samples(fit.coefficient("", 1).basis, fit.coefficient("", 2).basis)
        left, right = (draw_fit(rng, ids, rate, [0.5]) for ids in (left_ids, right_ids))
        if design == "same tasks":  # on most tasks the second outcome equals the first
            outcomes = np.where(rng.random(task_count) < 0.7, left.outcomes, right.outcomes)
            right = Logistic(left_ids, outcomes, left.predictors)
        return subtract_samples(left.coefficient("", 1).basis, right.coefficient("", 1).basis)

    return collect_samples(0, (draw_difference() for _ in range(run_count // UNVECTORIZED_DIVISOR)))


def simulate_aic_gain(rng, run_count, task_count, rate, second_slope, is_nested):
    """The true value is the expected gain at this size."""
    ids, gains = create_ids(task_count), []
    for _ in range(run_count // UNVECTORIZED_DIVISOR):
        full_fit = draw_fit(rng, ids, rate, [0.5, second_slope])
        find_first_fit, second_fit = (
            Logistic(ids, full_fit.outcomes, full_fit.predictors[:, [i]]) for i in (0, 1)
        )
        gains.append((full_fit if is_nested else second_fit).aic_gain("", find_first_fit))
    return collect_estimates(None, gains)


def simulate_spearman(rng, run_count, task_count, correlation):
    covariance = [[1, correlation], [correlation, 1]]
    runs = rng.multivariate_normal([0, 0], covariance, (run_count // UNVECTORIZED_DIVISOR, task_count))
    return collect_estimates(
        6 / np.pi * np.arcsin(correlation / 2), (significance.spearman("", *run.T) for run in runs)
    )


SINGLE_RATES, LABEL_COUNTS = ((0.05,), (0.5,), (0.8,)), (30, 100, 300)
JUDGE_ERRORS = ((0.02, 0.02), (0.15, 0.02), (0.1, 0.1), (0.5, 0.5))
KINDS = {
    "rate": (simulate_rate, range(10, 201), RATES),
    "share": (simulate_share, TASK_COUNTS, SAMPLE_COUNTS, RATES, CORRELATIONS),
    "share, unequal samples": (
        partial(simulate_share, is_unequal=True),
        TASK_COUNTS,
        SAMPLE_COUNTS[1:],
        RATES,
        CORRELATIONS,
    ),
    "pass@k": (simulate_pass_at_half, TASK_COUNTS, SAMPLE_COUNTS[2:], RATES, CORRELATIONS),
    "mean of scores from 0 to 1": (simulate_score, TASK_COUNTS, RATES, (0.05, 0.2, 0.6)),
    "mean of other numbers": (simulate_mean, TASK_COUNTS, (1, 4, 8), DISTRIBUTIONS),
    "median": (partial(simulate_medians, side_count=1), TASK_COUNTS, (1, 4, 8), DISTRIBUTIONS),
    "logistic coefficient": (simulate_slope, TASK_COUNTS, (0.02, 0.1, 0.5, 0.98), (0, 0.5, 1)),
    "AIC gain": (simulate_aic_gain, TASK_COUNTS, (0.1, 0.5), (0, 0.5), (True, False)),
    "Spearman": (simulate_spearman, TASK_COUNTS, (0, 0.5, 0.9)),
    "paired rates and shares": (simulate_paired_shares, TASK_COUNTS, SAMPLE_COUNTS, RATE_PAIRS, CORRELATIONS),
    "paired, unequal samples": (simulate_paired_unequal, TASK_COUNTS, REDUCED_RATE_PAIRS, (0, 0.2, 1)),
    "partly paired": (simulate_partly_paired, TASK_COUNTS, (1, 8), REDUCED_RATE_PAIRS, (0.2, 1), (0.3, 0.8)),
    "unpaired rates and shares": (
        simulate_unpaired_shares,
        TASK_COUNTS,
        SAMPLE_COUNTS,
        RATE_PAIRS,
        CORRELATIONS,
    ),
    "paired means": (simulate_paired_means, TASK_COUNTS, (1, 4, 8), DISTRIBUTIONS),
    "unpaired means": (simulate_unpaired_means, TASK_COUNTS, (1, 4, 8), DISTRIBUTIONS),
    "paired medians": (
        partial(simulate_medians, side_count=2),
        TASK_COUNTS,
        (1, 4),
        ("normal", "lognormal", "counts"),
    ),
    "two logistic coefficients": (
        simulate_slope_difference,
        TASK_COUNTS,
        (0.1, 0.5),
        ("one fit", "same tasks", "other tasks"),
    ),
    "bootstrap, at 48 tasks": (simulate_bootstrap, (48,), (0.25, 0.5)),
    "rate, clusters of 10": (simulate_clustered, (10, 20, 50), (10,), SINGLE_RATES, (0, 0.2, 0.6)),
    "rate, each prompt 5 times": (simulate_clustered, (10, 20, 50), (5,), SINGLE_RATES, (1,)),
    "rate, unequal clusters": (simulate_clustered, (10, 20, 50), ("unequal",), SINGLE_RATES, (0.2, 1)),
    "paired rates, clusters": (
        simulate_clustered,
        (10, 20, 50),
        (10, "unequal"),
        REDUCED_RATE_PAIRS,
        (0.2, 1),
    ),
    "mean, clusters of 10": (simulate_clustered_mean, (10, 20, 50), (10,), ("normal", "exponential")),
    "prediction-powered rate": (simulate_ppi, LABEL_COUNTS, (*SINGLE_RATES, (0.95,)), JUDGE_ERRORS),
    "prediction-powered mean": (simulate_ppi_score, LABEL_COUNTS, ("normal", "exponential"), (0.3, 3)),
    "prediction-powered difference": (simulate_ppi, LABEL_COUNTS, ((0.5, 0.5), (0.9, 0.7)), JUDGE_ERRORS),
}


def measure_coverage(simulate, *axes, run_count):
    """Yield each cell with its coverage, its relative width and its narrowest interval."""
    for seed, cell in enumerate(product(*axes)):
        true_value, points, (low, high) = simulate(np.random.default_rng(seed), run_count, *cell)
        if len(points) < run_count / UNVECTORIZED_DIVISOR / 4:  # rarely estimable
            continue
        coverage = np.mean((low <= true_value + 1e-9) & (true_value - 1e-9 <= high))
        with np.errstate(divide="ignore"):
            yield cell, coverage, np.mean(high - low) / (3.92 * points.std()), np.min(high - low)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--runs", type=int, default=5000)
    arguments = parser.parse_args()
    print("| estimate | cells | least coverage | mean coverage | median width | worst cell |")
    print("|---|---|---|---|---|---|")
    for kind in arguments.kinds:
        results = measure_coverage(*KINDS[kind], run_count=arguments.runs)
        cells, coverages, widths, min_widths = zip(*results, strict=True)
        assert min(min_widths) > 0, f"{kind} gave an interval of zero width"
        figures = f"{min(coverages):.1%} | {np.mean(coverages):.1%} | {np.median(widths):.2f}"
        print(f"| {kind} | {len(cells)} | {figures} | {cells[np.argmin(coverages)]} |", flush=True)


if __name__ == "__main__":
    main()
