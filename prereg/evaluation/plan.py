"""What a dry run reveals about an evidence function."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthwall.seeds import digest
from prereg.evaluation.design import describe_design, is_free_text
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.queries import ModelChoice
from prereg.evaluation.sequential import SamplingPlan
from prereg.evaluation.state import EvaluationState
from prereg.statistics.records import Records
from prereg.verdicts.alpha_spending import plan_look_sizes


@dataclass(frozen=True)
class EvidencePlan:
    """The result of a dry run."""

    design: dict[str, Any]
    records: Records
    fingerprints: dict[str, str]
    traces: dict[str, tuple[str, ...]]
    """The identifying hashes of each task that a live run would give a result."""
    models: dict[str | None, ModelChoice]
    data_files: set[Path]
    """The item files and logs, whose contents are locked in parsed form."""
    existing_logs: list[Path]
    evaluated_models: set[str | None]
    """The keys of `models`, without those that only judge."""
    log_producers: set[str]
    has_free_text: bool
    """Some reply is text that the study's own code may score."""
    is_complete: bool
    """`records` are final, because the evidence uses neither a model nor `lab.measure`."""
    calls_measure: bool
    follows_variation: bool
    sampling: SamplingPlan | None = None
    """Set for sequential evidence."""


def build_plan(state: EvaluationState, executor: DryRunExecutor, records: Records) -> EvidencePlan:
    """Summarize a finished dry run."""
    design = describe_design(state, executor)
    used_task_ids, sampling = {*state.used_task_ids, *records.columns["task"]}, None
    if state.sampler:
        call_count = sum(len({query.question for query in part}) for part in executor.queries.values())
        sampling = state.sampler.build_plan(state.evidence, used_task_ids, records, call_count)
        design["sequential"] = {
            "look_sizes": list(plan_look_sizes(sampling.unit_count)),
            "strata": list(state.sampler.strata),
            "order_sha256": digest(list(sampling.unit_ranks)),
        }
    traces = state.get_task_traces(used_task_ids) | {"": state.measured_traces}
    return EvidencePlan(
        design=design,
        records=records,
        fingerprints={task: registered.fingerprint for task, registered in state.tasks.items()},
        traces={task: tuple(task_traces) for task, task_traces in traces.items()},
        models=executor.models,
        data_files={*state.item_files, *state.logs},
        existing_logs=[log for log in state.logs if log.exists()],
        evaluated_models={
            name for condition, name in executor.queries if condition not in state.judge_conditions
        },
        log_producers=state.log_producers,
        has_free_text=any(is_free_text(queries[0].question) for queries in executor.queries.values()),
        is_complete=len(records) > 0 and not (executor.queries or state.calls_measure),
        calls_measure=state.calls_measure,
        follows_variation=state.follows_variation,
        sampling=sampling,
    )
