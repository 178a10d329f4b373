"""Estimates each rule's probability of being confirmed, by running it on simulated studies.

Other sizes are found by halving or doubling, up to 16 times the registered size. For speed, a size's
simulation ends early if its power is far from the target, and scenarios other than the assumed one skip the
looks before a fifth of the items. The smallest effect is accurate to about a tenth.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from depthwall.errors import DepthwallError
from depthwall.progress import track_progress
from prereg.statistics.assumptions import Assumption
from prereg.statistics.simulation import DryRunEvidence, EvidenceTemplate, NoiseSource
from prereg.statistics.study_simulator import MissingAssumptionError, SimulatedRule, StudySimulator

LARGER_SCALES = (2, 4, 8, 16)
SMALLER_SCALES = (0.5, 0.25, 0.125)
EARLY_STOP_INTERVAL = 10
EARLY_STOP_ERRORS = 3.5
"""The simulation of another size ends once its power is this many standard errors from the target."""
EFFECT_SEARCH_GAIN = 1.3
"""The reciprocal of the slope of power against the logarithm of the effect, near 80% power."""


@dataclass(frozen=True)
class PowerSettings:
    assumptions: Sequence[Assumption]
    simulation_count: int = 200
    target: float = 0.8
    correlation: float = 0
    """The correlation between one task's results in different conditions or models."""
    cluster_correlation: float = 0

    @property
    def search_count(self) -> int:
        """The number of simulations for each other size, and for the smallest effect."""
        return math.ceil(self.simulation_count / 2)


class PowerEstimate(NamedTuple):
    task_count: int
    confirmed_count: int
    simulation_count: int
    used_fraction: float
    """The mean proportion of the tasks that is used before a sequential design stops."""

    @property
    def probability(self) -> float:
        return self.confirmed_count / self.simulation_count


@dataclass
class PowerCurve:
    registered: PowerEstimate
    no_effect: PowerEstimate
    """At the registered size, with all of the model's rows at the mean of the assumed rates."""
    default_rates: Mapping[str, float]
    """The rates that the study's own `simulate` supplied."""
    call_count: int
    max_cost: float | None
    is_clustered: bool
    smallest_effect: float | None = None
    """The range of the assumed means at which the registered size reaches the target power."""
    other_sizes: list[PowerEstimate] = field(default_factory=list)
    """Successive halvings or doublings of the size, until the target is crossed."""

    def get_next_scale(self, target: float) -> float | None:
        is_sufficient = self.registered.probability >= target
        scales, attempt_count = SMALLER_SCALES if is_sufficient else LARGER_SCALES, len(self.other_sizes)
        last_probability = (self.other_sizes[-1] if attempt_count else self.registered).probability
        # If four times the size hardly raises the power, sixteen times will not reach the target.
        is_futile = attempt_count >= 2 and last_probability < min(
            self.registered.probability + 0.1, target - 0.25
        )
        if (last_probability >= target) != is_sufficient or is_futile or attempt_count == len(scales):
            return None
        return scales[attempt_count]


def _estimate_power[Key: Hashable](
    simulator: StudySimulator[Key],
    rules: Mapping[str, SimulatedRule[Key]],
    settings: PowerSettings,
    size_scale: float = 1,
    effect_scale: float = 1,
) -> dict[str, PowerEstimate]:
    """The rules share their simulated studies."""
    rng, active_rules, target = np.random.default_rng(0), dict(rules), settings.target
    confirmed_counts, run_counts, used_fractions = Counter[str](), Counter[str](), []
    max_count = settings.simulation_count if size_scale == 1 else settings.search_count
    for count in track_progress(range(max_count), max_count):
        if size_scale != 1 and count and count % EARLY_STOP_INTERVAL == 0:
            tolerance = EARLY_STOP_ERRORS * math.sqrt(max(target * (1 - target), 0.1) / count)
            active_rules = {
                id: rule
                for id, rule in active_rules.items()
                if abs(confirmed_counts[id] / count - target) < tolerance
            }
        if not active_rules:
            break
        outcome = simulator.simulate_study(active_rules, rng, size_scale, effect_scale)
        run_counts.update(active_rules.keys())
        confirmed_counts.update(outcome.confirmed_ids)
        used_fractions.append(outcome.used_fraction)
    task_count, used_fraction = simulator.count_tasks(size_scale), float(np.mean(used_fractions))
    return {
        id: PowerEstimate(task_count, confirmed_counts[id], run_counts[id], used_fraction) for id in rules
    }


def _find_smallest_effect[Key: Hashable](
    simulator: StudySimulator[Key], rule: Mapping[str, SimulatedRule[Key]], settings: PowerSettings
) -> float | None:
    """Search by stochastic approximation (Robbins and Monro), with Kesten's step sizes."""
    rng, max_scale = np.random.default_rng(1), simulator.max_effect_scale
    scale, reversal_count, was_confirmed, failures_at_maximum = min(1, max_scale), 0, None, 0
    for _ in range(settings.search_count):
        is_confirmed = bool(simulator.simulate_study(rule, rng, effect_scale=scale).confirmed_ids)
        reversal_count += was_confirmed not in (None, is_confirmed)
        failures_at_maximum += scale == max_scale and not is_confirmed
        if failures_at_maximum == EARLY_STOP_INTERVAL:
            return None
        step = EFFECT_SEARCH_GAIN / (1 + 3 * reversal_count) * (settings.target - is_confirmed)
        scale, was_confirmed = min(scale * math.exp(step), max_scale), is_confirmed
    return scale * simulator.assumed_effect


def _compute_curves[Key: Hashable](
    simulator: StudySimulator[Key], rules: Mapping[str, SimulatedRule[Key]], settings: PowerSettings
) -> dict[str, PowerCurve]:
    registered = no_effect = _estimate_power(simulator, rules, settings)
    if simulator.pooled_means:
        no_effect = _estimate_power(simulator, rules, settings, effect_scale=0)
    evidence = [template.evidence for template in simulator.templates.values()]
    costs = [part.max_cost for part in evidence if part.call_count]
    max_cost = sum(filter(None, costs)) if costs and None not in costs else None
    call_count, curves = sum(part.call_count for part in evidence), {}
    for id, rule in rules.items():
        curves[id] = PowerCurve(
            registered[id],
            no_effect[id],
            simulator.default_rates,
            call_count,
            max_cost,
            simulator.is_clustered,
        )
        if simulator.pooled_means and no_effect[id].probability < settings.target:
            curves[id].smallest_effect = _find_smallest_effect(simulator, {id: rule}, settings)
    for scale in (*SMALLER_SCALES, *LARGER_SCALES):
        pending_rules = {
            id: rule for id, rule in rules.items() if curves[id].get_next_scale(settings.target) == scale
        }
        for id, estimate in (
            _estimate_power(simulator, pending_rules, settings, scale).items() if pending_rules else ()
        ):
            curves[id].other_sizes.append(estimate)
    return curves


def _reject_unused_assumptions(
    assumptions: Sequence[Assumption], templates: Sequence[EvidenceTemplate]
) -> None:
    """An assumption that has no effect is probably misspelled."""
    measures = {"success"}
    for template in templates:
        records = template.evidence.records
        noise = NoiseSource(np.random.default_rng(0), np.arange(len(records.table["task"].levels.values)))
        measures |= template.simulate_run(records.row_indices, {}, noise).requested_measures
    for assumption in assumptions:
        if assumption.measure not in measures:
            raise DepthwallError(
                f"--assume {assumption.text} names a measure that no evidence has; expected a column"
            )
        if assumption.filters and not any(assumption.match_rows(t.evidence.records).any() for t in templates):
            raise DepthwallError(
                f"--assume {assumption.text} covers no record; expected filters that match a row"
            )


def compute_power_curves[Key: Hashable](
    rules: Mapping[str, SimulatedRule[Key]], evidence: Mapping[Key, DryRunEvidence], settings: PowerSettings
) -> dict[str, PowerCurve | MissingAssumptionError]:
    """Return each rule's power, or an error that names the assumption that it lacks."""
    templates = {
        key: EvidenceTemplate.from_assumptions(part, settings.assumptions) for key, part in evidence.items()
    }
    _reject_unused_assumptions(settings.assumptions, list(templates.values()))
    simulators = {
        keys: StudySimulator(
            {key: templates[key] for key in keys}, settings.correlation, settings.cluster_correlation
        )
        for keys in dict.fromkeys(tuple(rule.evidence) for rule in rules.values())
    }
    rules_by_evidence: dict[tuple[Key, ...], dict[str, SimulatedRule[Key]]] = {}
    curves: dict[str, PowerCurve | MissingAssumptionError] = {}
    for id, rule in rules.items():
        try:
            simulators[tuple(rule.evidence)].simulate_study({id: rule}, np.random.default_rng(0))
            rules_by_evidence.setdefault(tuple(rule.evidence), {})[id] = rule
        except MissingAssumptionError as error:
            curves[id] = error
    if curves and not rules_by_evidence:
        raise MissingAssumptionError("\n".join(map(str, curves.values())))
    for keys, group in rules_by_evidence.items():
        curves |= _compute_curves(simulators[keys], group, settings)
    return {id: curves[id] for id in rules}
