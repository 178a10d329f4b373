"""Calls one study's evidence functions: as a dry run, live, or as a replay of a transcript."""

import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from model_arms.questions import Reply
from model_arms.store import Store
from prereg.document import EvidenceResult
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.clusters import merge_duplicate_prompts
from prereg.evaluation.executors import DryRunExecutor, LiveExecutor, ReplayExecutor
from prereg.evaluation.exposure_log import ExposureLog
from prereg.evaluation.item_cache import ItemCache
from prereg.evaluation.lab import BaseLab
from prereg.evaluation.legacy_records import add_cluster_column
from prereg.evaluation.live_result import finish_live_evaluation
from prereg.evaluation.model_pool import ModelPool
from prereg.evaluation.model_resolver import ModelResolver
from prereg.evaluation.options import RunOptions
from prereg.evaluation.plan import EvidencePlan, build_plan
from prereg.evaluation.queries import Executor
from prereg.evaluation.resource_limits import keep_reported_limits
from prereg.evaluation.sequential import CachingExecutor, LookSequence, TaskSampler
from prereg.evaluation.state import EvaluationState, ExecutionMode
from prereg.importers.cache import ImportCache
from prereg.statistics.records import Records, Row
from prereg.study import Study
from prereg.verdicts.recorder import AssertionRecorder, use_recorder

type ResultBuilder = Callable[[Records], EvidenceResult]
"""Ends a live evaluation, given its final records."""


@contextmanager
def _reduce_gc_frequency() -> Iterator[None]:
    """Rows accumulate and none is garbage, so the default threshold would scan them repeatedly."""
    default_threshold = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*default_threshold)


@dataclass(eq=False)
class Evaluator:
    directory: Path
    study: Study
    options: RunOptions
    open_store: Callable[[], Store]
    pool: ModelPool
    create_lab: Callable[[EvaluationState], BaseLab]
    model_resolver: ModelResolver
    variation: str | None = None
    """The command-line option, if any, with which a plugin varies the design."""
    legacy_records: bool = False
    """See `EvidenceResult.legacy_records`."""
    data_files: set[Path] = field(default_factory=set)
    """The item files and logs that live evaluation has read."""
    _import_cache: ImportCache = field(default_factory=ImportCache)
    _item_cache: ItemCache = field(default_factory=ItemCache)
    _plans: dict[BoundEvidence, EvidencePlan | Exception] = field(default_factory=dict)
    _results: dict[BoundEvidence, EvidenceResult | Exception] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.study.seed if self.options.seed is None else self.options.seed

    @property
    def task_seed(self) -> int | str:
        # A smoke run draws different tasks, so that it reveals no registered result.
        return f"smoke{self.seed}" if self.options.smoke else self.seed

    def dry_run(
        self,
        bound: BoundEvidence,
        executor: DryRunExecutor,
        *,
        run_measure_jobs: bool | None = None,
        seed: int | str | None = None,
        task_limit: int | None = None,
    ) -> tuple[EvaluationState, list[Row]]:
        """Call the evidence without calling any model.

        Args:
            bound: The evidence and its parameters.
            executor: Records the queries, and supplies placeholder or synthetic replies.
            run_measure_jobs: Whether `lab.measure` runs its jobs. By default it does only in evidence that
                holds a model, whose prompts may depend on them.
            seed: Replaces the run's seed.
            task_limit: The maximum number of tasks from each source.

        Returns:
            The state of the call, and the rows that the evidence returned.
        """
        state = self._create_state(bound, ExecutionMode.DRY_RUN, executor, seed)
        state.run_measure_jobs, state.task_limit = run_measure_jobs, task_limit
        if bound.evidence.sequential:
            state.sampler = TaskSampler(state.seed, bound.evidence.strata)
        try:
            rows = self._call_evidence(bound, state)
        except Exception:
            if run_measure_jobs is not None or not state.skipped_measure_jobs:
                raise
        else:
            if run_measure_jobs is not None or not (state.skipped_measure_jobs and state.holds_model):
                return state, rows
        # The evidence needed the skipped rows, or went on to a model whose prompts may depend on them.
        executor.queries.clear()
        return self.dry_run(bound, executor, run_measure_jobs=True, seed=seed, task_limit=task_limit)

    def get_plan(self, bound: BoundEvidence) -> EvidencePlan:
        return _call_cached(self._plans, bound, self._build_plan)

    def evaluate_evidence(self, bound: BoundEvidence) -> EvidenceResult:
        return _call_cached(self._results, bound, self._evaluate_live)

    def start_looks(self, bound: BoundEvidence) -> tuple[LookSequence, ResultBuilder]:
        """Begin the live evaluation of sequential evidence."""
        state, build_result = self._start_live(bound)
        return self._create_looks(bound, state), build_result

    def replay_evidence(
        self, bound: BoundEvidence, replies: Sequence[Reply], reported_evidence: EvidenceResult
    ) -> Records:
        """Return the records that result from scoring the `replies` of `reported_evidence` again."""
        state = self._create_state(
            bound, ExecutionMode.REPLAY, ReplayExecutor(replies, reported_evidence.unavailable)
        )
        state.unavailable_reasons = reported_evidence.unavailable
        if bound.evidence.sequential and reported_evidence.sequential:
            records = self._create_looks(bound, state).advance_to_look(reported_evidence.sequential.last_look)
        else:
            records = Records.of(self._call_evidence(bound, state))
        return keep_reported_limits(records, reported_evidence.records)

    def _create_state(
        self, bound: BoundEvidence, mode: ExecutionMode, executor: Executor, seed: int | str | None = None
    ) -> EvaluationState:
        return EvaluationState(
            evidence=bound.key,
            directory=self.directory,
            store=self.open_store(),
            seed=self.task_seed if seed is None else seed,
            options=self.options,
            mode=mode,
            executor=executor,
            resolve_model=self.model_resolver.resolve_model,
            import_cache=self._import_cache,
            item_cache=self._item_cache,
            legacy_records=self.legacy_records,
        )

    def _create_looks(self, bound: BoundEvidence, state: EvaluationState) -> LookSequence:
        executor, state.executor = state.executor, CachingExecutor(state.executor)
        get_replies_hash = executor.get_replies_hash if isinstance(executor, LiveExecutor) else lambda: None
        state.sampler = TaskSampler(state.seed, bound.evidence.strata, self.get_plan(bound).sampling)
        return LookSequence(
            bound.key, state.sampler, lambda: self._call_evidence(bound, state), get_replies_hash
        )

    @_reduce_gc_frequency()
    def _call_evidence(self, bound: BoundEvidence, state: EvaluationState) -> list[Row]:
        reads_published = self.options.published and state.mode is ExecutionMode.LIVE
        function = (reads_published and bound.evidence.published) or bound.evidence.function
        lab = self.create_lab(state)
        fixtures: dict[str, Any] = {"lab": lab}
        if "model" in inspect.signature(function).parameters:
            fixtures["model"] = lab._create_model_handle(state.resolve_model(None, {}))
        # A separate recorder keeps the evidence's assertions out of the rule's.
        with use_recorder(AssertionRecorder()):
            try:
                rows = bound.call_function(function, **fixtures)
                if rows is None:
                    raise DepthwallError(f"Evidence {bound.key} returned None; expected rows")
                rows = list(rows)
            except AssertionError as error:
                raise DepthwallError(f"An assertion in evidence {bound.key} failed: {error}") from error
        clustered_rows = merge_duplicate_prompts(rows, state.prompt_hashes)
        rows = add_cluster_column(rows, clustered_rows) if self.legacy_records else clustered_rows
        # An unavailable condition got placeholder replies, whose grades no rule may read.
        for index, row in enumerate(rows if state.unavailable_reasons else ()):
            if row["condition"] in state.unavailable_reasons:
                rows[index] = dict.fromkeys(row) | {"task": row["task"], "condition": row["condition"]}
        return rows

    def _build_plan(self, bound: BoundEvidence) -> EvidencePlan:
        executor = DryRunExecutor()
        state, rows = self.dry_run(bound, executor)
        return build_plan(state, executor, Records.of(rows))

    def _evaluate_live(self, bound: BoundEvidence) -> EvidenceResult:
        state, build_result = self._start_live(bound)
        return build_result(Records.of(self._call_evidence(bound, state)))

    def _start_live(self, bound: BoundEvidence) -> tuple[EvaluationState, ResultBuilder]:
        executor = LiveExecutor(self.pool, self.open_store())
        state = self._create_state(bound, ExecutionMode.LIVE, executor)
        exposure_log = ExposureLog(state)
        executor.on_replies, state.unavailable_reasons = (
            exposure_log.record_queries,
            executor.unavailable_reasons,
        )

        def build_result(records: Records) -> EvidenceResult:
            self.data_files.update(state.item_files, state.logs)
            plan = self._plans.get(bound)
            if executor.models and isinstance(plan, EvidencePlan) and not plan.models:
                raise DepthwallError(
                    f"Evidence {bound.key} calls a model, but not in its dry run, so its prompts cannot be"
                    " locked; expected a call of `lab.model` before `lab.measure`"
                )
            return finish_live_evaluation(bound, state, executor, exposure_log, records)

        return state, build_result


def _call_cached[Result](
    cache: dict[BoundEvidence, Result | Exception],
    bound: BoundEvidence,
    compute_result: Callable[[BoundEvidence], Result],
) -> Result:
    """An exception is cached too, and raised again for each prediction."""
    if bound not in cache:
        try:
            with _reduce_gc_frequency():
                cache[bound] = compute_result(bound)
        except Exception as error:
            cache[bound] = error
    result = cache[bound]
    if isinstance(result, Exception):
        raise result
    return result
