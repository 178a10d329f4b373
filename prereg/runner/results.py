"""Converts the outcome of a rule to a `PredictionResult`."""

from collections.abc import Iterable, Sequence
from typing import cast

from prereg.document import Check, PredictionResult
from prereg.document.check import LogicNode
from prereg.document.definition import Definition
from prereg.evaluation.cases import Case
from prereg.figure import Figure
from prereg.statistics.estimates import Estimate
from prereg.verdicts.decision import RuleResult, project_item_count
from prereg.verdicts.recorder import BooleanFormula, Comparison, Compound, EstimateProtocol, Range
from prereg.verdicts.status import Verdict


def create_empty_result(case: Case, verdict: Verdict, notes: Sequence[str]) -> PredictionResult:
    return PredictionResult(
        statement=case.prediction.statement,
        verdict=verdict,
        needs=list(case.prediction.needs),
        notes=list(notes),
        evidence=[bound.key for bound in case.evidence],
        family=case.prediction.family,
    )


def build_prediction_result(case: Case, rule_result: RuleResult) -> PredictionResult:
    result = create_empty_result(case, rule_result.verdict, rule_result.list_notes())
    if rule_result.has_read_unavailable_condition:  # its figures would describe placeholders
        return result
    recorder = rule_result.recorder
    choices = {
        selected_estimate.derivation: candidates
        for _, selected_estimate, candidates in recorder.selections
        if all(isinstance(candidate, Estimate) for candidate in candidates)
    }

    def add_figure(estimate: EstimateProtocol) -> str:
        name, figure = estimate.name, Figure.from_estimate(cast(Estimate, estimate))
        while result.figures.setdefault(name, figure) != figure:
            name += "'"
        result.definitions[name] = Definition.from_estimate(cast(Estimate, estimate), choices)
        return name

    def build_checks(comparisons: Iterable[Comparison]) -> list[Check]:
        return [_build_check(rule_result, c, add_figure(c.estimate)) for c in comparisons]

    result.checks, result.controls = build_checks(recorder.comparisons), build_checks(recorder.controls)
    for estimate in recorder.figures:
        add_figure(estimate)
    # Any other use of a point estimate may have determined which comparisons were made.
    if not recorder.value_read_count or 0 < len(choices) == len(recorder.selections):
        result.logic = _build_logic(rule_result)
    result.fragile, result.items_needed = rule_result.fragile, rule_result.items_needed
    result.confidence, result.missing = recorder.get_confidence(), rule_result.missing_count
    if cut_off_counts := rule_result.cut_off_read:
        result.cut_off = (
            sum(counts.cut_off_count for counts in cut_off_counts),
            sum(counts.replies for counts in cut_off_counts),
        )
    return result


def _build_check(rule_result: RuleResult, comparison: Comparison, figure_name: str) -> Check:
    evaluator, estimate = rule_result.get_evaluator(comparison), comparison.estimate
    check = Check(
        figure=figure_name,
        relation=comparison.relation,
        threshold=float(comparison.threshold),
        holds=evaluator.evaluate_leaf(comparison),
        fragile=comparison.fragile and rule_result.recorder.decision_rule != "interval",
    )
    if check.holds is None:
        check.items_needed = project_item_count(
            estimate.task_count, evaluator.project_size_factor(comparison)
        )
    if estimate.missing_count or rule_result.recorder.uses_interval(comparison):
        deciding_range = evaluator.get_deciding_range(comparison)
        if deciding_range and deciding_range != estimate.interval:
            check.interval = round_interval(deciding_range)
    return check


def round_interval(endpoints: Range) -> tuple[float, float]:
    """Round to six digits, so that `verify` can compare the result exactly on another platform."""
    low, high = (float(f"{float(endpoint):.6g}") for endpoint in endpoints)
    return low, high


def _build_logic(rule_result: RuleResult) -> LogicNode | None:
    recorder, claim = rule_result.recorder, rule_result.claim.formula
    if recorder.branches or not all(isinstance(leaf, Comparison) for leaf in claim.iterate_leaves()):
        return None
    indices: dict[BooleanFormula, int] = {
        comparison: index for index, comparison in enumerate(recorder.comparisons)
    }

    def convert_compound(compound: Compound) -> LogicNode:
        operands = [convert_compound(f) if isinstance(f, Compound) else indices[f] for f in compound.operands]
        return LogicNode(operator=compound.operator, operands=operands)

    return convert_compound(cast(Compound, claim))
