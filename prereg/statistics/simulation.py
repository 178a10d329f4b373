"""Simulated runs: a dry run's records, with random draws in the columns that depend on replies."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from prereg.statistics.assumptions import Assumption, is_model_row
from prereg.statistics.column_store import Column, Indices, LazyMapping, Mask, compute_offsets
from prereg.statistics.intervals import Floats
from prereg.statistics.records import Records


@dataclass(frozen=True)
class DryRunEvidence:
    records: Records
    """The column `asked` is true in the rows that come from a model."""
    reply_columns: Collection[str]
    """The columns that depend on replies. In a model's rows they hold placeholders."""
    strata: Sequence[str] = ()
    simulate: Callable[[Simulation], None] | None = None
    is_sequential: bool = False
    call_count: int = 0
    max_cost: float | None = None


class Distribution(NamedTuple):
    """One entry per row. The mean is NaN where nothing is assumed, and the deviation for a bool."""

    mean: Floats
    deviation: Floats

    @classmethod
    def create_empty(cls, row_count: int) -> Distribution:
        return cls(*np.full((2, row_count), np.nan))


@dataclass
class NoiseSource:
    """The random draws of one simulated study, with its correlations. All its evidence shares one."""

    rng: np.random.Generator
    cluster_leaders: Indices
    """For each task, the index of the first task in its cluster."""
    task_sharing: Mapping[str, float] = field(default_factory=dict)
    """For each measure, the probability that all of a task's conditions and models share one draw."""
    cluster_correlation: float = 0
    _task_draws: dict[str, tuple[Floats, Mask, Indices]] = field(default_factory=dict)

    def draw_uniform(self, measure: str, tasks: Indices, question_numbers: Indices) -> Floats:
        """Return one draw per row, which is the same for the samples of one question."""
        rng, task_count = self.rng, len(self.cluster_leaders)
        if measure not in self._task_draws:
            sources = np.arange(task_count)
            if self.cluster_correlation:
                is_identical = (rng.random(task_count) < self.cluster_correlation)[self.cluster_leaders]
                sources = np.where(is_identical, self.cluster_leaders, sources)
            is_shared = rng.random(task_count) < self.task_sharing.get(measure, 0)
            self._task_draws[measure] = rng.random(task_count), is_shared, sources
        shared_draws, is_shared, sources = self._task_draws[measure]
        draws = rng.random((int(question_numbers.max(initial=0)) + 1, task_count))
        return np.asarray(np.where(is_shared, shared_draws, draws)[question_numbers, sources[tasks]])


@dataclass(frozen=True, eq=False)
class EvidenceTemplate:
    """A dry run's records, whose tasks represent those that a run might draw, with the assumptions."""

    evidence: DryRunEvidence
    distributions: Mapping[str, Distribution]

    @classmethod
    def from_assumptions(
        cls, evidence: DryRunEvidence, assumptions: Sequence[Assumption]
    ) -> EvidenceTemplate:
        """The assumption with more filters takes precedence, and then the later one."""
        records, distributions = evidence.records, dict[str, Distribution]()
        for assumption in sorted(assumptions, key=lambda assumption: len(assumption.filters)):
            mean, deviation = distributions.setdefault(
                assumption.measure, Distribution.create_empty(len(records))
            )
            mask = assumption.match_rows(records)
            mean[mask] = assumption.mean
            deviation[mask] = np.nan if assumption.deviation is None else assumption.deviation
        return cls(evidence, distributions)

    @cached_property
    def is_model_row(self) -> Mask:
        return is_model_row(self.evidence.records)

    @cached_property
    def presence_masks(self) -> Mapping[str, Mask]:
        """For each column, the rows that would have a value in a real run."""
        masks = {}
        for name, (levels, codes) in self.evidence.records.table.items():
            is_present = ~levels.is_none[codes]
            is_unplaced = name in self.evidence.reply_columns and not (is_present & self.is_model_row).any()
            masks[name] = is_present | self.is_model_row if is_unplaced else is_present
        return masks

    @cached_property
    def question_numbers(self) -> Indices:
        """For each row, the number of the question of its task that it is a sample of."""
        table, ignored_columns = self.evidence.records.table, {"task", "sample", *self.evidence.reply_columns}
        tasks = keys = table["task"].codes
        for name in (name for name in table if name not in ignored_columns):
            combined_keys = keys * len(table[name].levels.values) + table[name].codes
            keys = np.unique(combined_keys, return_inverse=True)[1]
        first_rows = np.unique(keys, return_index=True)[1]
        return np.asarray(keys - compute_offsets(np.bincount(tasks[first_rows]))[tasks])

    def simulate_run(
        self,
        row_indices: Indices,
        id_columns: Mapping[str, Column],
        noise: NoiseSource,
        effect_scale: float = 1,
        pooled_means: Mapping[str, float] | None = None,
    ) -> Simulation:
        """Simulate these rows under new ids, with the assumed effects multiplied by `effect_scale`."""
        source, distributions = self.evidence.records.table, {}

        @cache
        def resample_column(name: str) -> Column:
            return id_columns.get(name) or Column(source[name].levels, source[name].codes[row_indices])

        for measure, (mean, deviation) in self.distributions.items():
            if effect_scale != 1 and pooled_means and measure in pooled_means:
                scaled_mean = pooled_means[measure] + effect_scale * (mean - pooled_means[measure])
                mean = np.where(self.is_model_row, scaled_mean, mean)
            distributions[measure] = Distribution(mean[row_indices], deviation[row_indices])
        records = Records(LazyMapping(source, resample_column), np.arange(len(row_indices)))
        simulation = Simulation(records, noise.rng, self, row_indices, noise, distributions)
        for measure in (measure for measure in distributions if measure in source):
            simulation.write_cells(measure, simulation.draw(measure), ~np.isnan(distributions[measure].mean))
        if self.evidence.simulate:
            self.evidence.simulate(simulation)
        return simulation


@dataclass
class Simulation:
    """One simulated run. In `records`, each column that has an assumption is already drawn."""

    records: Records
    rng: np.random.Generator
    _template: EvidenceTemplate
    _template_rows: Indices
    _noise: NoiseSource
    _distributions: Mapping[str, Distribution]
    _written_masks: dict[str, Mask] = field(default_factory=dict)
    requested_measures: set[str] = field(default_factory=set)
    default_rates: dict[str, float] = field(default_factory=dict)
    """The rates that the study supplied because the user gave none."""

    def _get_distribution(self, measure: str) -> Distribution:
        self.requested_measures.add(measure)
        return self._distributions.get(measure) or Distribution.create_empty(len(self.records))

    def chance(self, measure: str = "success", default: float = 0.0) -> Floats:
        """Get the assumed rates of a measure.

        Args:
            measure: The name that users give in `--assume measure=NAME:RATE`.
            default: The rate where none is assumed.

        Returns:
            One rate per row.
        """
        mean = self._get_distribution(measure).mean
        if measure != "success" and measure not in self._distributions:
            self.default_rates[measure] = default
        return np.where(np.isnan(mean), default, mean)

    def draw(self, measure: str, default: float = 0.0) -> NDArray[Any]:
        """Draw a measure at its assumed rates.

        Args:
            measure: The name that users give in `--assume measure=NAME:RATE`.
            default: The rate where none is assumed.

        Returns:
            One value per row. The samples of one task and condition share it.
        """
        mean, deviation = self.chance(measure, default), self._get_distribution(measure).deviation
        question_numbers = self._template.question_numbers[self._template_rows]
        draws = self._noise.draw_uniform(measure, self.records.table["task"].codes, question_numbers)
        if np.isnan(deviation).all():
            return np.asarray(draws < mean)
        return np.where(np.isnan(deviation), draws < mean, mean - deviation * scipy.special.ndtri(draws))

    def assume(self, column: str, rate: float) -> None:
        """Draw a Boolean column in the model's rows for which the user assumed nothing.

        Args:
            column: The name of a column.
            rate: The probability of true.
        """
        if column in self.records.table:
            self.write_cells(column, self.draw(column, rate), self.find_placeholders(column))

    def replace(self, column: str, values: NDArray[Any]) -> None:
        """Overwrite a column where a success rate is assumed, unless it has its own assumption.

        Args:
            column: The name of a column.
            values: One value per row.
        """
        if column not in self.records.table:
            return
        mask = ~np.isnan(self._get_distribution("success").mean)
        if column != "success":
            mask &= np.isnan(self._get_distribution(column).mean)
        self.write_cells(column, values, mask)

    def write_cells(self, column: str, values: NDArray[Any], mask: Mask) -> None:
        table, mask = self.records.table, mask & self._template.presence_masks[column][self._template_rows]
        if mask.all():
            new_column = Column.from_cells(column, values)
        else:
            new_column = table[column].replace_cells(mask, Column.from_cells(column, values[mask]))
        new_table = LazyMapping(table, lambda name: new_column if name == column else table[name])
        self.records = Records(new_table, self.records.row_indices)
        self._written_masks[column] = self._written_masks.get(column, False) | mask

    def find_placeholders(self, column: str) -> Mask:
        """Flag the rows in which the column still holds a dry run's placeholder."""
        template = self._template
        if column not in template.evidence.reply_columns or column not in self.records.table:
            return np.zeros(len(self.records), bool)
        mask = (template.is_model_row & template.presence_masks[column])[self._template_rows]
        return mask & ~self._written_masks[column] if column in self._written_masks else mask
