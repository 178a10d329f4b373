"""The sampling side of a sequential design: which tasks each look has, and reuse of earlier looks' work."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.seeds import derive_seed, stream
from model_arms.questions import Reply
from prereg.datasets.items import Item
from prereg.evaluation.queries import Executor, ModelChoice, Query, get_task_id
from prereg.statistics.records import Records, Row
from prereg.verdicts.alpha_spending import Look


def _get_id(task: Any) -> str:
    return str(get_task_id(task))


def _get_columns(task: Any) -> Mapping[str, Any]:
    return task.cells | {"cluster": task.cluster} if isinstance(task, Item) else task.record_columns


def shuffle_units(
    sources: Sequence[Sequence[Any]], seed: int | str, strata: Sequence[str], records: Records | None = None
) -> list[list[str]]:
    """Order the sampling units so that every prefix has each source and each stratum in proportion.

    Args:
        sources: The tasks of each call of `lab.items` or `lab.tasks`.
        seed: The run's seed.
        strata: The columns that define a stratum.
        records: Dry-run records, which add derived columns and the clusters of identical prompts.

    Returns:
        The task ids of each unit, which is a cluster or a single task.
    """
    names = ("cluster", *strata)
    recorded_values = {name: records.by_task(name) if records and records.has(name) else {} for name in names}
    units: dict[str, list[str]] = {}
    units_by_stratum: dict[Hashable, list[str]] = defaultdict(list)
    for source_index, tasks in enumerate(sources):
        for task in tasks:
            task_id, columns = _get_id(task), _get_columns(task)
            cluster, *levels = (recorded_values[name].get(task_id, [columns.get(name)])[0] for name in names)
            label = task_id if cluster is None else str(cluster)
            if label not in units:
                units_by_stratum[source_index, repr(levels)].append(label)
            units.setdefault(label, []).append(task_id)
    positions: dict[str, float] = {}
    for labels in units_by_stratum.values():
        labels.sort(key=lambda label: derive_seed(seed, "sequential", label))
        offset = stream(seed, "sequential offset", labels[0]).random()
        positions |= {label: (rank + offset) / len(labels) for rank, label in enumerate(labels)}
    return [units[label] for label in sorted(units, key=positions.__getitem__)]


@dataclass(frozen=True)
class SamplingPlan:
    """The order in which a sequential evidence function receives its tasks."""

    unit_ranks: Mapping[str, int]
    """For each sampled task, in shuffled order, the number of used units before its own."""
    used_task_ids: Collection[str]
    unit_count: int
    call_count: int

    def get_rank_limit(self, look: Look) -> int:
        return math.ceil(self.unit_count * look.sizes[look.index] / max(look.sizes[-1], 1))

    def count_items(self, look: Look) -> int:
        limit = self.get_rank_limit(look)
        return sum(self.unit_ranks[id] < limit for id in self.used_task_ids)

    def select_rows(self, rows: Iterable[Row], look: Look) -> list[Row]:
        """Drop the rows of tasks that belong to a later look."""
        limit = self.get_rank_limit(look)
        return [row for row in rows if self.unit_ranks.get(str(row.get("task")), -1) < limit]


@dataclass
class TaskSampler:
    """Gives a dry run every task in shuffled order, and a look its prefix of that order."""

    seed: int | str
    strata: Sequence[str]
    plan: SamplingPlan | None = None
    look: Look | None = None
    _sources: list[list[Any]] = field(default_factory=list)
    _source_cache: dict[Hashable, list[Any]] = field(default_factory=dict)
    _dry_run_ranks: dict[str, int] = field(default_factory=dict)
    _row_cache: dict[Hashable, Sequence[Row]] = field(default_factory=dict)
    _occurrences: Counter[Hashable] = field(default_factory=Counter)

    def start_look(self, look: Look) -> None:
        self.look = look
        self._occurrences.clear()

    def select_tasks[Task](
        self, load_tasks: Callable[[], list[Task]], cache_key: Hashable = None
    ) -> list[Task]:
        """Return this look's share of the tasks. With `cache_key`, `load_tasks` is called once."""
        if cache_key is None or cache_key not in self._source_cache:
            self._source_cache[cache_key] = load_tasks()
        tasks = self._source_cache[cache_key]
        if self.plan is None or self.look is None:
            if new_tasks := [task for task in tasks if _get_id(task) not in self._dry_run_ranks]:
                self._sources.append(new_tasks)
                units = shuffle_units([new_tasks], self.seed, self.strata)
                self._dry_run_ranks |= {id: rank for rank, unit in enumerate(units) for id in unit}
            return sorted(tasks, key=lambda task: self._dry_run_ranks[_get_id(task)])
        ranks, limit = self.plan.unit_ranks, self.plan.get_rank_limit(self.look)
        tasks_by_id = {_get_id(task): task for task in tasks}
        if ranks.keys().isdisjoint(tasks_by_id):  # such as few-shot examples
            return [tasks_by_id[id] for unit in shuffle_units([tasks], self.seed, self.strata) for id in unit]
        return [tasks_by_id[id] for id, rank in ranks.items() if rank < limit and id in tasks_by_id]

    def build_plan(
        self, evidence: str, used_task_ids: Collection[str], records: Records, call_count: int
    ) -> SamplingPlan:
        """Call this after a dry run. A source none of whose tasks is asked about is not sampled."""
        sources = [tasks for tasks in self._sources if any(_get_id(task) in used_task_ids for task in tasks)]
        if not sources:
            raise DepthwallError(
                f"Evidence {evidence} has sequential=True, but no record's `task` is the id of a task from"
                " `lab.items`, `lab.tasks` or `lab.run_inspect_task`; expected tasks that can be sampled"
            )
        for name in self.strata:
            if not (
                records.has(name) or any(name in _get_columns(task) for tasks in sources for task in tasks)
            ):
                raise DepthwallError(
                    f"Unknown column {name!r} in the strata of {evidence}; expected a column of its items"
                )
        units = shuffle_units(sources, self.seed, self.strata, records)
        # A unit that the evidence filters out does not count towards a look, and enters with the next one.
        is_used = [any(id in used_task_ids for id in unit) for unit in units]
        unit_count = sum(is_used)
        ranks = (min(rank, unit_count - 1) for rank in accumulate(is_used[:-1], initial=0))
        unit_ranks = {id: rank for rank, unit in zip(ranks, units, strict=True) for id in unit}
        return SamplingPlan(unit_ranks, frozenset(used_task_ids) & unit_ranks.keys(), unit_count, call_count)

    def compute_rows[Input](
        self,
        scope: Hashable,
        inputs: Sequence[Input],
        compute_input_rows: Callable[[Sequence[Input]], Iterable[Sequence[Row]]],
    ) -> list[Row]:
        """Return the rows of all inputs, computing only those of inputs that no earlier look had."""
        keys: list[Hashable] = []
        for value in inputs:
            key = scope, _get_input_key(value)
            self._occurrences[key] += 1
            keys.append((key, self._occurrences[key]))
        uncached_inputs = {
            key: value for key, value in zip(keys, inputs, strict=True) if key not in self._row_cache
        }
        self._row_cache |= zip(
            uncached_inputs, compute_input_rows(list(uncached_inputs.values())), strict=True
        )
        return [dict(row) for key in keys for row in self._row_cache[key]]


def _get_input_key(value: Any) -> Hashable:
    """Identify an input across looks. A value that cannot be identified gets a key that never recurs."""
    if isinstance(value, Item) or hasattr(value, "task_id"):
        return "task", _get_id(value)
    if isinstance(value, dict):
        return "dict", _get_input_key(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_get_input_key, value))
    return repr(value) if isinstance(value, str | int | float | None) else object()


@dataclass
class CachingExecutor:
    """Executes each query once in a run, so that a missing reply is not asked again at the next look."""

    executor: Executor
    _replies: dict[Hashable, Reply] = field(default_factory=dict)

    def execute_queries(self, model: ModelChoice, queries: Sequence[Query]) -> list[Reply]:
        keys = [(model.name, query.condition, _get_id(query.ask.task), query.question) for query in queries]
        uncached_inputs = {
            key: query for key, query in zip(keys, queries, strict=True) if key not in self._replies
        }
        if uncached_inputs:
            self._replies |= zip(
                uncached_inputs,
                self.executor.execute_queries(model, list(uncached_inputs.values())),
                strict=True,
            )
        return [self._replies[key] for key in keys]


@dataclass
class LookSequence:
    """Calls an evidence function for each look in turn, with one state."""

    evidence: str
    sampler: TaskSampler
    call_evidence: Callable[[], list[Row]]
    get_replies_hash: Callable[[], str | None]
    replies_hashes: list[str | None] = field(default_factory=list)
    """The value of `get_replies_hash` after each look."""
    _records: Records | None = None
    _unsampled_row_count: int | None = None

    def advance_to_look(self, look: Look) -> Records:
        """Return the records at `look`, after making any earlier looks that are outstanding."""
        plan, previous_look = self.sampler.plan, self.sampler.look
        assert plan is not None
        for index in range(previous_look.index + 1 if previous_look else 0, look.index + 1):
            self.sampler.start_look(current_look := Look(look.sizes, index))
            rows = plan.select_rows(self.call_evidence(), current_look)
            unsampled_rows = [row for row in rows if str(row.get("task")) not in plan.unit_ranks]
            if self._unsampled_row_count not in (None, len(unsampled_rows)):
                raise DepthwallError(
                    f"Evidence {self.evidence} is sequential, and returned more records of unknown tasks"
                    f" at look {index + 1}; expected `task` to be the id of the item that a record describes"
                )
            self._unsampled_row_count, self._records = len(unsampled_rows), Records.of(rows)
            self.replies_hashes.append(self.get_replies_hash())
        assert self._records is not None
        return self._records
