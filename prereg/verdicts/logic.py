"""Three-valued evaluation of a rule's formulas: true, false, or undecided by the data."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import scipy

from prereg.verdicts.recorder import (
    RELATIONS,
    AssertionRecorder,
    BooleanFormula,
    Comparison,
    Compound,
    PlainValue,
    Range,
)

POWER_QUANTILE = 0.8416
"""The normal quantile of 80%, the power at which the number of items needed is projected."""
FUTILITY_QUANTILE = 1.645
"""The normal quantile of 95%. An outcome is out of reach if its predictive probability is under 5%."""
_max_float: Callable[[Iterable[float]], float] = max
_min_float: Callable[[Iterable[float]], float] = min


def fold_formula[Result](
    formula: BooleanFormula,
    target: bool,
    evaluate_leaf: Callable[[BooleanFormula, bool], Result],
    combine_required: Callable[[Iterable[Result]], Result],
    combine_alternatives: Callable[[Iterable[Result]], Result],
) -> Result:
    """Reduce a formula according to what its having the value `target` requires of its leaves."""
    if not isinstance(formula, Compound):
        return evaluate_leaf(formula, target)
    requires_all = (formula.operator == "and") == target
    target ^= formula.operator == "not"
    results = [
        fold_formula(operand, target, evaluate_leaf, combine_required, combine_alternatives)
        for operand in formula.operands
    ]
    return combine_required(results) if requires_all else combine_alternatives(results)


def _has_value(comparison: Comparison, values: Range | None, target: bool) -> bool:
    """Whether the comparison has the value `target` over the whole range."""
    if values is None:
        return False
    (low, high), relation, threshold = values, RELATIONS[comparison.relation], comparison.threshold
    if isinstance(low, float) and isinstance(high, float):  # an interval, which is not exact anyway
        threshold = float(threshold)
    return all(relation(value, threshold) == target for value in (low, high, min(max(threshold, low), high)))


@dataclass(eq=False)
class FormulaEvaluator:
    """Decides one formula, such as the conjunction of a rule's assertions."""

    recorder: AssertionRecorder
    formula: BooleanFormula
    is_control: bool = False

    def __post_init__(self) -> None:
        self._compute_range: Callable[[Comparison, float | None], Range | None] = cache(
            lambda comparison, confidence: comparison.estimate.compute_range(confidence)
        )

    @cached_property
    def _alternative_counts(self) -> dict[bool, float]:
        """For each value, the number of separate ways in which sampling error could produce it."""

        def count_leaf(leaf: BooleanFormula, _: bool) -> float:
            return self.recorder.uses_interval(leaf)

        counts = {
            target: fold_formula(self.formula, target, count_leaf, _max_float, math.fsum)
            for target in (True, False)
        }
        return {target: max(count * self.recorder.selection_count, 1) for target, count in counts.items()}

    def _get_range(self, comparison: Comparison, target: bool) -> Range | None:
        confidence = self.recorder.get_confidence(self._alternative_counts[target])
        return self._compute_range(
            comparison, confidence if self.recorder.uses_interval(comparison) else None
        )

    def _is_leaf_established(self, leaf: BooleanFormula, leaf_target: bool, target: bool) -> bool:
        # Later items can change an exact value, and repeated looks at a p-value would inflate its error.
        if self.recorder.is_interim and not (self.is_control or self.recorder.uses_interval(leaf)):
            return False
        if isinstance(leaf, Comparison):
            return _has_value(leaf, self._get_range(leaf, target), leaf_target)
        return (
            isinstance(leaf, PlainValue) and leaf.holds == leaf_target and not leaf.follows_raw_missing_read
        )

    def _is_established(self, target: bool) -> bool:
        return fold_formula(
            self.formula, target, lambda leaf, value: self._is_leaf_established(leaf, value, target), all, any
        )

    @cached_property
    def value(self) -> bool | None:
        return next((target for target in (True, False) if self._is_established(target)), None)

    @cached_property
    def leaf_targets(self) -> dict[BooleanFormula, bool]:
        """For each leaf, the value that counts towards making the formula true."""
        targets: dict[BooleanFormula, bool] = {}
        fold_formula(self.formula, True, targets.setdefault, all, any)
        return targets

    def evaluate_leaf(self, leaf: BooleanFormula) -> bool | None:
        for value in (True, False):
            if self._is_leaf_established(leaf, value, value == self.leaf_targets[leaf]):
                return value
        return None

    def get_deciding_range(self, comparison: Comparison) -> Range | None:
        """Return the range whose lower and upper ends are those that the two outcomes are tested with."""
        lower_end_target = comparison.relation.startswith(">") == self.leaf_targets[comparison]
        lower_range, upper_range = (
            self._get_range(comparison, target) for target in (lower_end_target, not lower_end_target)
        )
        return (lower_range[0], upper_range[1]) if lower_range and upper_range else None

    def _measure_leaf(
        self, leaf: BooleanFormula, leaf_target: bool, target: bool
    ) -> tuple[float, float] | None:
        """Return the distance by which the point passes the threshold, and the estimate's standard error."""
        if not (isinstance(leaf, Comparison) and self.recorder.uses_interval(leaf)):
            return None
        points, interval = self._compute_range(leaf, None), self._get_range(leaf, target)
        if points is None or interval is None:
            return None
        end, sign = (0, 1) if leaf.relation.startswith(">") == leaf_target else (1, -1)
        quantile = _compute_quantile(self.recorder.get_confidence(self._alternative_counts[target]))
        point = float(points[end])
        return sign * (point - float(leaf.threshold)), abs(point - float(interval[end])) / quantile

    def _project_leaf(self, leaf: BooleanFormula, leaf_target: bool, target: bool) -> float:
        if self._is_leaf_established(leaf, leaf_target, target):
            return 1
        margin, error = self._measure_leaf(leaf, leaf_target, target) or (-1, 0)
        if margin < 0 or not error:
            return math.inf
        quantile = _compute_quantile(self.recorder.get_confidence(self._alternative_counts[target]))
        # An estimate that equals its threshold is assumed to be one standard error from it.
        return ((quantile + POWER_QUANTILE) * error / (margin or error)) ** 2

    def project_size_factor(self, leaf: BooleanFormula | None = None) -> float:
        """Return the factor on the sample size that would probably decide the formula, or one of its leaves.

        It is infinite if more items would not help, as when missing samples could reverse the outcome.
        """
        if leaf is not None:
            return min(self._project_leaf(leaf, v, v == self.leaf_targets[leaf]) for v in (True, False))
        return min(map(self._project_formula, (True, False)))

    def _project_formula(self, target: bool) -> float:
        return fold_formula(
            self.formula,
            target,
            lambda leaf, value: self._project_leaf(leaf, value, target),
            _max_float,
            _min_float,
        )

    def is_reachable(self, target: bool) -> bool:
        """Whether the remaining items of a sequential design could plausibly establish this value."""
        look = self.recorder.look
        assert look is not None
        alpha = (1 - self.recorder.confidence) / self._alternative_counts[target]
        final_quantile = _compute_quantile(look.final_look.adjust_confidence(1 - alpha))
        error_margin = FUTILITY_QUANTILE * math.sqrt(1 - look.fraction) - final_quantile * math.sqrt(
            look.fraction
        )

        def is_leaf_reachable(leaf: BooleanFormula, leaf_target: bool) -> bool:
            measurement = self._measure_leaf(leaf, leaf_target, target)
            return measurement is None or measurement[0] + error_margin * measurement[1] >= 0

        return fold_formula(self.formula, target, is_leaf_reachable, all, any)


def _compute_quantile(confidence: float) -> float:
    return float(scipy.special.ndtri((1 + confidence) / 2))
