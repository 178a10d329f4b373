"""Simulates whole studies: resamples the tasks, draws the results, and runs the rules at each look."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from depthwall.errors import DepthwallError
from prereg.statistics.clusters import compute_cluster_indices
from prereg.statistics.column_store import (
    Column,
    Indices,
    Levels,
    compute_offsets,
    factorize_values,
    to_object_array,
)
from prereg.statistics.records import Records
from prereg.statistics.simulation import EvidenceTemplate, NoiseSource, Simulation
from prereg.verdicts.alpha_spending import Look, plan_look_sizes
from prereg.verdicts.decision import RuleResult
from prereg.verdicts.status import Verdict

MIN_LOOK_FRACTION = 0.2


@dataclass(frozen=True)
class SimulatedRule[Key: Hashable]:
    evidence: Sequence[Key]
    run: Callable[[Mapping[Key, Records], Look | None], RuleResult]


class MissingAssumptionError(DepthwallError):
    """A rule reads a column that was not simulated, so its power cannot be estimated."""


class StudyOutcome(NamedTuple):
    confirmed_ids: set[str]
    used_fraction: float
    """The proportion of the tasks that was used before the stop."""


class _Resample(NamedTuple):
    tasks: Indices
    """The template task behind each simulated task."""
    units: Indices
    """The number of each simulated task's sampling unit, in ascending order."""


def _gather_segments(order: Indices, lengths: Indices, selected_segments: Indices) -> tuple[Indices, Indices]:
    """Concatenate segments of `order`. Also return each element's index in `selected_segments`."""
    selection_indices = np.repeat(np.arange(len(selected_segments)), lengths[selected_segments])
    shifts = compute_offsets(lengths)[selected_segments] - compute_offsets(lengths[selected_segments])
    return order[np.arange(len(selection_indices)) + shifts[selection_indices]], selection_indices


@cache
def _create_id_levels(count: int) -> Levels:
    return Levels(to_object_array([f"task {index}" for index in range(count)]))


@dataclass(eq=False)
class StudySimulator[Key: Hashable]:
    """The evidence that some rules read together. A resampled task brings its rows in each of them."""

    templates: Mapping[Key, EvidenceTemplate]
    correlation: float = 0
    cluster_correlation: float = 0
    default_rates: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        evidence = [template.evidence for template in self.templates.values()]
        self.tasks = list(dict.fromkeys(task for part in evidence for task in part.records.columns["task"]))
        self.is_sequential = any(part.is_sequential for part in evidence)
        self._units = compute_cluster_indices(to_object_array(self._get_task_cells("cluster")))
        self._unit_sizes, self._task_order = np.bincount(self._units), np.argsort(self._units, kind="stable")
        self.is_clustered = len(self._unit_sizes) < len(self.tasks)
        strata_names = dict.fromkeys(name for part in evidence for name in part.strata)
        strata = factorize_values(
            list(zip(*map(self._get_task_cells, strata_names), [0] * len(self.tasks), strict=True))
        )
        unit_strata = strata[self._task_order[compute_offsets(self._unit_sizes)]]
        self._units_by_stratum = [
            np.flatnonzero(unit_strata == stratum) for stratum in np.unique(unit_strata)
        ]
        self._rows_by_task = {key: self._index_rows(t.evidence.records) for key, t in self.templates.items()}
        self._has_computed_rows = not all(template.is_model_row.all() for template in self.templates.values())
        self._registered_layout = self._build_layout(
            _Resample(self._task_order, self._units[self._task_order]), True
        )

    def _get_task_cells(self, name: str) -> list[Any]:
        cells: dict[str, Any] = {}
        for records in (template.evidence.records for template in self.templates.values()):
            if records.has(name):
                cells |= {task: values[0] for task, values in records.by_task(name).items()}
        return list(map(cells.get, self.tasks))

    def _index_rows(self, records: Records) -> tuple[Indices, Indices]:
        """Return the rows sorted by task, and the number of rows of each task."""
        task_indices = factorize_values([*self.tasks, *records.columns["task"]])[len(self.tasks) :]
        return np.argsort(task_indices, kind="stable"), np.bincount(task_indices, minlength=len(self.tasks))

    @cached_property
    def _assumed_means(self) -> dict[str, tuple[Any, bool]]:
        """For each measure: its means in the model's rows, and whether it is a bool."""
        parts: dict[str, list[Any]] = {}
        for template in self.templates.values():
            for measure, (mean, deviation) in template.distributions.items():
                mask = template.is_model_row & ~np.isnan(mean)
                parts.setdefault(measure, []).append(np.stack([mean[mask], deviation[mask]]))
        pairs = {measure: np.concatenate(arrays, axis=1) for measure, arrays in parts.items()}
        return {
            measure: (pair[0], bool(np.isnan(pair[1]).all())) for measure, pair in pairs.items() if pair.size
        }

    @cached_property
    def pooled_means(self) -> dict[str, float]:
        """The overall mean of each measure for which an effect is assumed."""
        return {
            measure: float(means.mean())
            for measure, (means, _) in self._assumed_means.items()
            if np.ptp(means)
        }

    @cached_property
    def assumed_effect(self) -> float:
        """The range of the assumed means, for the first measure that has an effect."""
        return next((float(np.ptp(self._assumed_means[measure][0])) for measure in self.pooled_means), 0)

    @cached_property
    def _mean_ranges(self) -> dict[str, tuple[float, float, bool]]:
        return {name: (m.min(), m.max(), is_boolean) for name, (m, is_boolean) in self._assumed_means.items()}

    @cached_property
    def max_effect_scale(self) -> float:
        """The largest factor on the effects that keeps every rate between 0 and 1."""
        limits = [100.0]
        for measure, center in self.pooled_means.items():
            low, high, is_boolean = self._mean_ranges[measure]
            if is_boolean:
                limits += [center / (center - low), (1 - center) / (high - center)]
        return min(limits)

    def _compute_task_sharing(self, effect_scale: float) -> dict[str, float]:
        """Two bools that share a draw correlate less than fully if their rates differ, so they share more."""
        probabilities = {}
        for measure, (low, high, is_boolean) in self._mean_ranges.items():
            center = self.pooled_means.get(measure, low)
            low, high = (center + effect_scale * (mean - center) for mean in (low, high))
            is_attenuated = is_boolean and 0 < low < high < 1
            attenuation = math.sqrt(low * (1 - high) / (high * (1 - low))) if is_attenuated else 1
            probabilities[measure] = self.correlation / attenuation
        return probabilities

    def _count_units(self, size_scale: float) -> list[int]:
        return [max(1, round(len(units) * size_scale)) for units in self._units_by_stratum]

    def count_tasks(self, size_scale: float) -> int:
        return round(sum(self._count_units(size_scale)) * len(self.tasks) / max(len(self._unit_sizes), 1))

    def _draw_resample(self, size_scale: float, rng: np.random.Generator) -> _Resample:
        strata = zip(self._units_by_stratum, self._count_units(size_scale), strict=True)
        units = np.concatenate(
            [np.empty(0, np.intp), *(rng.choice(members, count) for members, count in strata)]
        )
        if self.is_sequential and len(self._units_by_stratum) > 1:
            rng.shuffle(units)
        return _Resample(*_gather_segments(self._task_order, self._unit_sizes, units))

    def _build_layout(
        self, resample: _Resample, keeps_ids: bool = False
    ) -> tuple[Indices, dict[Key, tuple[Indices, dict[str, Column]]]]:
        """Return each simulated task's unit and, for each evidence, its template rows and id columns."""
        levels = _create_id_levels(
            1 << len(resample.tasks).bit_length() if self.is_clustered else len(resample.tasks)
        )
        task_levels = Levels(to_object_array(self.tasks)[resample.tasks]) if keeps_ids else levels
        layouts = {}
        for key, (row_order, row_counts) in self._rows_by_task.items():
            rows, task_indices = _gather_segments(row_order, row_counts, resample.tasks)
            id_columns = {"task": Column(task_levels, task_indices)}
            if self.is_clustered or "cluster" in self.templates[key].evidence.records.table:
                id_columns["cluster"] = Column(levels, resample.units[task_indices])
            layouts[key] = rows, id_columns
        return resample.units, layouts

    def simulate_study(
        self,
        rules: Mapping[str, SimulatedRule[Key]],
        rng: np.random.Generator,
        size_scale: float = 1,
        effect_scale: float = 1,
    ) -> StudyOutcome:
        """Run the rules on one simulated study. A sequential one stops when all of them are settled."""
        # Tasks are resampled only to vary their number, their order or their computed results.
        is_registered = size_scale == 1 and not (self._has_computed_rows or self.is_sequential)
        units, layouts = (
            self._registered_layout
            if is_registered
            else self._build_layout(self._draw_resample(size_scale, rng))
        )
        cluster_correlation = self.cluster_correlation if self.is_clustered else 0
        unit_start_indices = compute_offsets(np.bincount(units))[units]
        noise = NoiseSource(
            rng, unit_start_indices, self._compute_task_sharing(effect_scale), cluster_correlation
        )
        simulations = {
            key: self.templates[key].simulate_run(rows, id_columns, noise, effect_scale, self.pooled_means)
            for key, (rows, id_columns) in layouts.items()
        }
        for simulation in simulations.values():
            self.default_rates |= simulation.default_rates
        unit_count = int(units.max(initial=0)) + 1
        sizes = plan_look_sizes(unit_count) if self.is_sequential else (unit_count,)
        # Only the planned scenario reports its use of tasks, and the early looks hardly affect a verdict.
        min_size = 0 if size_scale == effect_scale == 1 else MIN_LOOK_FRACTION * unit_count
        for index, size in ((index, size) for index, size in enumerate(sizes) if size >= min_size):
            task_count = np.searchsorted(units, size)
            records = {key: self._select_prefix(key, s.records, task_count) for key, s in simulations.items()}
            look = Look(sizes, index) if self.is_sequential else None
            results = {id: rule.run(records, look) for id, rule in rules.items()}
            if all(result.is_settled for result in results.values()):
                break
        for id, result in results.items():
            _reject_placeholder_reads(id, result, list(simulations.values()))
        confirmed_ids = {id for id, result in results.items() if result.verdict is Verdict.CONFIRMED}
        return StudyOutcome(confirmed_ids, size / unit_count)

    def _select_prefix(self, key: Key, records: Records, task_count: Any) -> Records:
        if not self.templates[key].evidence.is_sequential:
            return records
        return Records(
            records.table, records.row_indices[: np.searchsorted(records.table["task"].codes, task_count)]
        )


def _reject_placeholder_reads(id: str, result: RuleResult, simulations: Sequence[Simulation]) -> None:
    for records, column in result.recorder.reads:
        for simulation in (s for s in simulations if records.table is s.records.table):
            is_placeholder = simulation.find_placeholders(column)
            # A read of no rows is a filter, which inspects all of them.
            read_records = records if len(records) else simulation.records
            if is_placeholder.any() and (mask := is_placeholder[read_records.row_indices]).any():
                raise MissingAssumptionError(
                    _describe_missing_assumption(id, column, read_records.take(mask))
                )
    if result.verdict is Verdict.ERROR and result.errors:
        raise DepthwallError(
            f"{id} failed on simulated records: {result.list_notes()[0]};"
            f" expected the rule to reach a verdict"
        )


def _describe_missing_assumption(id: str, column: str, rows: Records) -> str:
    conditions = ", ".join(map(str, dict.fromkeys(rows.columns["condition"])))
    problem = (
        f"{id} reads `{column}`, which depends on the model, and no rate is assumed for it in {conditions}."
    )
    if column == "success":
        return f"{problem} A bare `--assume RATE` covers all remaining rows"
    if isinstance(rows.columns[column][0], str):
        return f"{problem} It is text, so give the evidence a `simulate` function that fills it"
    return (
        f"{problem} Add `--assume measure={column}:RATE`, or `--assume measure={column}:MEAN~SD` for a number"
    )
