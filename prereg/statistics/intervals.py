"""Closed-form confidence intervals, with one value per sampling unit (a task or a cluster).

Units lie along the last axis, so that simulations can compute many intervals in one call. The formulas are
written out because importing statsmodels takes about a second. The tests compare the two.
"""

from typing import Any

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Endpoints = tuple[Any, Any]
MAX_HITS_FOR_EXACT_BOUND = 3
DISPERSION_PRIOR = 0.5
"""Added to a sum of squares, for the all-or-none unit that a small sample may not include."""
SKEW_INFLATION = 2
"""A small sample underestimates skewness. With this factor, ten lognormal values give 90% coverage."""


def compute_normal_quantile(confidence: float) -> float:
    return float(scipy.special.ndtri((1 + confidence) / 2))


def compute_t_quantile(unit_count: Any, confidence: float) -> Any:
    return scipy.special.stdtrit(unit_count - 1, (1 + confidence) / 2)


def compute_wilson_interval(hits: Any, total: Any, confidence: float) -> Endpoints:
    """Wilson's interval, with Brown, Cai and DasGupta's exact bound for counts near 0 or `total`."""
    z, proportion = compute_normal_quantile(confidence), np.divide(hits, total)
    center, scale = proportion + z**2 / (2 * total), 1 + z**2 / total
    half_width = z * np.sqrt(proportion * (1 - proportion) / total + z**2 / (4 * total**2))
    low, high = np.clip([(center - half_width) / scale, (center + half_width) / scale], 0, 1)
    exact_low, exact_high = compute_exact_bounds(hits, total, confidence)
    return (
        np.where(hits <= MAX_HITS_FOR_EXACT_BOUND, np.fmin(low, exact_low), low),
        np.where(total - hits <= MAX_HITS_FOR_EXACT_BOUND, np.fmax(high, exact_high), high),
    )


def compute_exact_bounds(hits: Any, total: Any, confidence: float) -> Endpoints:
    """Clopper and Pearson's bounds, each of which is one-sided at `confidence`."""

    def compute_lower_bound(count: Any) -> Any:
        return np.where(count > 0, scipy.special.betaincinv(count, total - count + 1, 1 - confidence), 0.0)

    return compute_lower_bound(hits), 1 - compute_lower_bound(total - hits)


def compute_effective_size(values: Floats, weights: Floats, confidence: float) -> Any:
    """Korn and Graubard's number of independent Bernoulli trials that is equivalent to these proportions.

    Equally weighted units of value 0 or 1 count as one trial each. Units with values between count as more.
    """
    weights = weights / weights.sum(-1, keepdims=True)
    unit_count = 1 / (weights**2).sum(-1)
    mean = (weights * values).sum(-1)
    sum_of_squares = ((weights * (values - mean[..., None])) ** 2).sum(-1) * unit_count**2
    max_sum_of_squares = unit_count * mean * (1 - mean)
    dispersion = (sum_of_squares + DISPERSION_PRIOR) / (max_sum_of_squares + DISPERSION_PRIOR)
    # The dispersion is estimated, so it is inflated by (t / z) squared, up to its maximum.
    t = compute_t_quantile(np.maximum(unit_count, 2), confidence)
    inflation = (t / compute_normal_quantile(confidence)) ** 2
    return unit_count / np.minimum(dispersion * inflation, np.maximum(dispersion, 1))


def compute_proportion_interval(values: Floats, weights: Floats, confidence: float) -> Endpoints:
    """The interval of a weighted mean of values from 0 to 1."""
    size = compute_effective_size(values, weights, confidence)
    mean = (weights * values).sum(-1) / weights.sum(-1)
    return compute_wilson_interval(mean * size, size, confidence)


def compute_paired_interval(differences: Floats, confidence: float) -> Endpoints:
    """Bonett and Price's interval, which adds a discordant pair of typical size in each direction."""
    z = compute_normal_quantile(confidence)
    pseudo_count = (z / compute_normal_quantile(0.95)) ** 2
    sum_of_squares = (differences**2).sum(-1)
    typical_difference = (sum_of_squares + 2) / (np.abs(differences).sum(-1) + 2)
    size = differences.shape[-1] + 2 * pseudo_count
    center = differences.sum(-1) / size
    variance = (sum_of_squares + 2 * pseudo_count * typical_difference**2) / size - center**2
    half_width, mean = z * np.sqrt(variance / size), differences.mean(-1)
    return np.clip(center - half_width, -1, mean), np.clip(center + half_width, mean, 1)


def compute_student_interval(values: Floats, confidence: float) -> Endpoints:
    """Student's interval, extended on the side of the longer tail by Johnson's skewness term."""
    unit_count, mean = values.shape[-1], values.mean(-1)
    deviation, t = values.std(-1, ddof=1), compute_t_quantile(unit_count, confidence)
    with np.errstate(all="ignore"):
        sum_of_cubes = (((values - mean[..., None]) / deviation[..., None]) ** 3).sum(-1)
    skewness = sum_of_cubes * unit_count / ((unit_count - 1) * max(unit_count - 2, 1))
    shift = SKEW_INFLATION * np.nan_to_num(skewness) / np.sqrt(unit_count) * (2 * t**2 + 1) / 6
    error = deviation / np.sqrt(unit_count)
    return mean - error * (t + np.maximum(-shift, 0)), mean + error * (t + np.maximum(shift, 0))


def compute_zero_variance_interval(
    value: float, scale: float, unit_count: int, confidence: float
) -> Endpoints:
    """For identical values: the proportion of units that Wilson's bound allows may differ by `scale`."""
    half_width = (scale or 1) * compute_wilson_interval(0, unit_count, confidence)[1]
    return value - half_width, value + half_width


def estimate_correlation(left: Floats, right: Floats) -> Any:
    """The correlation of two estimates from their influences, shrunk when few units contribute to it."""
    products = left * right
    with np.errstate(all="ignore"):
        correlation = np.nan_to_num(products.sum(-1) / np.sqrt((left**2).sum(-1) * (right**2).sum(-1)))
        effective_count = np.nan_to_num(np.abs(products).sum(-1) ** 2 / (products**2).sum(-1))
    return np.minimum(correlation, correlation * effective_count / (effective_count + 2))


def combine_intervals(
    left: Any, left_interval: Endpoints, right: Any, right_interval: Endpoints, correlation: Any = 0.0
) -> Endpoints:
    """Zou and Donner's interval of `left - right`. For two independent rates it is Newcombe's."""

    def combine_margins(left_margin: Any, right_margin: Any) -> Any:
        return np.sqrt(left_margin**2 + right_margin**2 - 2 * correlation * left_margin * right_margin)

    lower_margin = combine_margins(left - left_interval[0], right_interval[1] - right)
    upper_margin = combine_margins(left_interval[1] - left, right - right_interval[0])
    return left - right - lower_margin, left - right + upper_margin
