"""Logistic regression on one outcome per task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from prereg.statistics import intervals
from prereg.statistics.column_reader import ColumnView, get_column, read_column
from prereg.statistics.column_store import Indices, Mask
from prereg.statistics.estimates import MAX_UNBOUNDED_MISSING, Estimate, MissingBounds
from prereg.statistics.exact import Number, RecordError
from prereg.statistics.intervals import Endpoints, Floats
from prereg.statistics.missing import bound_if_negligible
from prereg.statistics.samples import NO_INTERVAL, Sample, TaskSet, UnpairedInterval

MAX_ITERATIONS = 100
SEPARATION_LOG_ODDS = 15
"""Separated outcomes drive some fitted log-odds beyond this magnitude."""


@dataclass(frozen=True, eq=False)
class Logistic(TaskSet):
    """A fit with an intercept and one row per task. Without a finite solution its estimates have no value."""

    outcomes: Mask
    predictors: Floats
    missing_count: int = 0
    imputed_fits: tuple[Logistic, ...] = ()
    """The fits with all missing outcomes false, and with all true. Empty if they cannot bound this one."""

    @classmethod
    def from_columns(cls, outcomes: ColumnView, predictor_names: Sequence[str]) -> Logistic:
        predictors = np.empty((len(outcomes.tasks), len(predictor_names)))
        for index, name in enumerate(predictor_names):
            predictors[:, index] = read_column(outcomes.table, outcomes.row_indices, name).get_task_values()
        return cls(outcomes.tasks, outcomes.hit_counts > 0, predictors, clusters=outcomes.clusters)

    def add_missing(self, outcomes: ColumnView, predictor_names: Sequence[str], rows: Indices) -> Logistic:
        """Return this fit with the data that bounds its estimates over the missing `rows`."""
        has_predictors = not any(
            get_column(outcomes.table, name).is_none(rows).any() for name in predictor_names
        )
        is_bounded = has_predictors and len(rows) <= MAX_UNBOUNDED_MISSING * (len(rows) + len(outcomes.codes))
        values = (False, True) if is_bounded else ()
        fits = tuple(
            self.from_columns(outcomes.impute_rows(rows, value), predictor_names) for value in values
        )
        return replace(self, missing_count=len(rows), imputed_fits=fits)

    @cached_property
    def _orthonormal_design(self) -> tuple[Floats, Floats]:
        """The design with orthonormal columns, and the map from its coefficients to the original ones.

        Fitting that design makes the tolerances independent of the predictors' units.
        """
        design = np.column_stack([np.ones(len(self.tasks)), self.predictors])
        norms = np.linalg.norm(design, axis=0)
        norms[norms == 0] = 1
        left, singular_values, right = np.linalg.svd(design / norms, full_matrices=False)
        is_kept, scale = singular_values > 1e-10, math.sqrt(len(design))
        return left[:, is_kept] * scale, right[is_kept].T / singular_values[is_kept] * scale / norms[:, None]

    @cached_property
    def estimable(self) -> bool:
        """Whether the maximum-likelihood solution is unique and finite."""
        if not 0 < self.outcomes.sum() < len(self.tasks):
            return False
        design = self._orthonormal_design[0]
        if design.shape[1] <= self.predictors.shape[1] or self._solution is None:
            return False
        if np.abs(design @ self._solution).max() < SEPARATION_LOG_ODDS:
            return True
        # The outcomes are completely or quasi-separated if some direction agrees with all of them.
        signed_design = np.unique(np.where(self.outcomes[:, None], design, -design).round(12), axis=0)
        optimum = scipy.optimize.linprog(
            -signed_design.sum(axis=0), -signed_design, np.zeros(len(signed_design)), bounds=(-1, 1)
        )
        return bool(-optimum.fun < 1e-6)

    @cached_property
    def _solution(self) -> Floats | None:
        """Solved by Newton's method here, because statsmodels is too slow for the fits that `power` runs."""
        design = self._orthonormal_design[0]
        solution = np.zeros(design.shape[1])
        for _ in range(MAX_ITERATIONS):
            probabilities = scipy.special.expit(design @ solution)
            gradient = design.T @ (self.outcomes - probabilities)
            try:
                step = np.linalg.solve(_compute_information(design, probabilities), gradient)
            except np.linalg.LinAlgError:
                return None
            solution += step
            if np.abs(step).max() < 1e-8:
                return solution
        return None

    @cached_property
    def _log_odds(self) -> Floats:
        assert self._solution is not None
        return self._orthonormal_design[0] @ self._solution

    @cached_property
    def parameters(self) -> Floats:
        assert self._solution is not None
        return self._orthonormal_design[1] @ self._solution

    def compute_sensitivity(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the fitted probabilities, and the derivative of a contrast by each task's outcome."""
        design, to_original = self._orthonormal_design
        probabilities = scipy.special.expit(self._log_odds)
        information = _compute_information(design, probabilities)
        return probabilities, design @ np.linalg.solve(information, weights @ to_original)

    @property
    def _log_likelihoods(self) -> Floats:
        return np.asarray(scipy.special.log_expit(np.where(self.outcomes, self._log_odds, -self._log_odds)))

    @property
    def _aic(self) -> float:
        return float(2 * len(self.parameters) - 2 * self._log_likelihoods.sum())

    def _get_unit_vector(self, index: int) -> Floats:
        size = self.predictors.shape[1] + 1
        if not -size <= index < size:
            raise RecordError(f"Invalid coefficient index {index}; expected 0 (the intercept) to {size - 1}")
        return np.asarray(np.eye(size)[index])

    def _estimate_contrast(self, name: str, weights: Floats, transform: Any = np.positive) -> Estimate:
        def estimate_on(fit: Logistic) -> Estimate:
            return Estimate.from_sample(
                name, LogisticContrast(fit.tasks, fit, weights, transform, clusters=fit.clusters)
            )

        if not self.missing_count:
            return estimate_on(self)
        bounds = MissingBounds.create_unbounded(self.missing_count)
        if self.imputed_fits and self.imputed_fits[0].estimable:
            all_false, all_true = self.imputed_fits
            is_increasing = all_false.compute_sensitivity(weights)[1] > 0
            lower_bound, upper_bound = (
                estimate_on(
                    replace(all_false, outcomes=np.where(mask, all_true.outcomes, all_false.outcomes))
                )
                for mask in (~is_increasing, is_increasing)
            )
            bounds = MissingBounds(self.missing_count, lower_bound, upper_bound)
        return replace(estimate_on(self), missing=bounds)

    def _estimate_fit_statistic(
        self, name: str, value: float | None, basis: UnpairedInterval | None = None
    ) -> Estimate:
        estimate = Estimate(name, value, basis=basis)
        total_count = len(self.tasks) + self.missing_count
        return replace(estimate, missing=bound_if_negligible(estimate, self.missing_count, total_count))

    def coefficient(self, name: str, index: int) -> Estimate:
        """Estimate one coefficient.

        Args:
            name: The name shown in the report.
            index: 0 for the intercept, then the predictors in order.

        Returns:
            The estimate.
        """
        return self._estimate_contrast(name, self._get_unit_vector(index))

    def odds_ratio(self, name: str, *, per: float = 1) -> Estimate:
        """Estimate the odds ratio of the first predictor.

        Args:
            name: The name shown in the report.
            per: The increase in the predictor. -1 gives the reciprocal.

        Returns:
            The estimate.
        """
        return self._estimate_contrast(name, per * self._get_unit_vector(1), np.exp)

    def predict(self, name: str, *predictors: float) -> Estimate:
        """Estimate the probability of success.

        Args:
            name: The name shown in the report.
            *predictors: One value for each predictor.

        Returns:
            The estimate.
        """
        if len(predictors) != (expected_count := self.predictors.shape[1]):
            raise RecordError(f"{name!r} got {len(predictors)} predictor values; expected {expected_count}")
        return self._estimate_contrast(name, np.array([1, *predictors], float), scipy.special.expit)

    def aic(self, name: str) -> Estimate:
        """Compute Akaike's information criterion.

        Args:
            name: The name shown in the report.

        Returns:
            An exact estimate, with no interval.
        """
        return self._estimate_fit_statistic(name, self._aic if self.estimable else None)

    def aic_gain(self, name: str, simpler: Logistic) -> Estimate:
        """Estimate how much lower this fit's AIC is than another's.

        Args:
            name: The name shown in the report.
            simpler: A fit to the same tasks.

        Returns:
            The estimate.
        """
        self._validate_same_outcomes(name, simpler)
        if not (self.estimable and simpler.estimable):
            return Estimate(name, None)
        gain, extra_count = simpler._aic - self._aic, len(self.parameters) - len(simpler.parameters)

        def compute_nested_interval(confidence: float) -> Endpoints:
            tails, noncentrality = [(1 - confidence) / 2, (1 + confidence) / 2], gain + 2 * extra_count
            low, high = scipy.stats.ncx2.ppf(tails, extra_count, max(noncentrality, 1e-9)) - 2 * extra_count
            return min(low, gain), high

        def compute_vuong_interval(confidence: float) -> Endpoints:
            gains = self.sum_by_unit(2 * (self._log_likelihoods - simpler._log_likelihoods))
            if len(gains) < 2:
                return NO_INTERVAL
            low, high = intervals.compute_student_interval(gains * len(gains), confidence)
            return min(low - 2 * extra_count, gain - 1), max(high - 2 * extra_count, gain + 1)

        basis = UnpairedInterval("vuong", compute_vuong_interval, len(self.tasks))
        if self._is_extension_of(simpler) and not self.is_clustered:
            basis = UnpairedInterval("noncentral chi-square", compute_nested_interval, len(self.tasks))
        return self._estimate_fit_statistic(name, gain, basis)

    def likelihood_ratio_p(self, name: str, simpler: Logistic) -> Estimate:
        """Run a likelihood-ratio test.

        Args:
            name: The name shown in the report.
            simpler: A fit to the same tasks that is nested in this one.

        Returns:
            The p-value, as an exact estimate.
        """
        self._validate_same_outcomes(name, simpler)
        if not (self.estimable and simpler.estimable):
            return Estimate(name, None)
        if not self._is_extension_of(simpler):
            raise RecordError(f"Invalid `simpler` for {name!r}; expected a fit that is nested in this one")
        extra_count = len(self.parameters) - len(simpler.parameters)
        # With clusters the statistic is divided by the largest possible design effect.
        design_effect = (np.bincount(self.unit_indices) ** 2).sum() / len(self.tasks)
        statistic = (simpler._aic - self._aic + 2 * extra_count) / design_effect
        return self._estimate_fit_statistic(name, float(scipy.stats.chi2.sf(statistic, extra_count)))

    def _is_extension_of(self, simpler: Logistic) -> bool:
        design, simpler_design = self._orthonormal_design[0], simpler._orthonormal_design[0]
        projection = design @ (design.T @ simpler_design) / len(design)
        return design.shape[1] > simpler_design.shape[1] and np.allclose(
            projection, simpler_design, atol=1e-6
        )

    def _validate_same_outcomes(self, name: str, other: Logistic) -> None:
        if not (np.array_equal(self.tasks, other.tasks) and np.array_equal(self.outcomes, other.outcomes)):
            raise RecordError(
                f"{name!r} compares fits to {len(self.tasks)} and {len(other.tasks)} tasks;"
                " expected the same tasks and outcomes in both"
            )


def _compute_information(design: Floats, probabilities: Floats) -> Floats:
    return np.asarray((design.T * (probabilities * (1 - probabilities))) @ design)


@dataclass(frozen=True, eq=False)
class LogisticContrast(Sample):
    """An increasing function of a weighted sum of a fit's coefficients."""

    fit: Logistic
    weights: Floats
    transform: Callable[[Any], Any]

    method = "wald"

    def _evaluate_at_offset(self, offset: float) -> float:
        with np.errstate(over="ignore"):
            return float(self.transform(self.weights @ self.fit.parameters + offset))

    @cached_property
    def value(self) -> Number | None:
        return self._evaluate_at_offset(0) if self.fit.estimable else None

    @property
    def influence(self) -> Floats:
        probabilities, sensitivity = self.fit.compute_sensitivity(self.weights)
        slope = (self._evaluate_at_offset(1e-6) - self._evaluate_at_offset(-1e-6)) / 2e-6
        return np.asarray(slope * sensitivity * (self.fit.outcomes - probabilities))

    def compute_interval(self, confidence: float) -> Endpoints:
        probabilities, sensitivity = self.fit.compute_sensitivity(self.weights)
        error = math.sqrt(sensitivity**2 @ (probabilities * (1 - probabilities)))
        half_width = intervals.compute_normal_quantile(confidence) * error
        if self.is_clustered:  # the cluster-robust interval, unless it is the narrower
            if self.unit_count <= len(self.weights):
                return NO_INTERVAL
            scores = self.compute_pseudo_values(0, sensitivity * (self.fit.outcomes - probabilities))
            t = intervals.compute_t_quantile(self.unit_count, self.adjust_confidence(confidence))
            half_width = max(
                half_width, t * math.sqrt(scores @ scores / len(scores) / (len(scores) - len(self.weights)))
            )
        return self._evaluate_at_offset(-half_width), self._evaluate_at_offset(half_width)

    def select_tasks(self, mask: Mask) -> LogisticContrast:
        fit = self.fit._replace_tasks(
            mask, outcomes=self.fit.outcomes[mask], predictors=self.fit.predictors[mask]
        )
        return self._replace_tasks(mask, fit=fit)
