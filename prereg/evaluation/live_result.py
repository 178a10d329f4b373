"""Completes a live evaluation: stores its tasks and transcript, and builds its `EvidenceResult`."""

import json

from depthwall.seeds import digest
from prereg.document import EvidenceResult
from prereg.document.definition import Definition
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.executors import LiveExecutor
from prereg.evaluation.exposure_log import ExposureLog
from prereg.evaluation.state import EvaluationState
from prereg.figure import Figure
from prereg.statistics.estimates import Estimate
from prereg.statistics.records import Records
from prereg.study import Evidence
from prereg.verdicts.recorder import AssertionRecorder, use_recorder


def finish_live_evaluation(
    bound: BoundEvidence,
    state: EvaluationState,
    executor: LiveExecutor,
    exposure_log: ExposureLog,
    records: Records,
) -> EvidenceResult:
    used_task_ids = {*state.used_task_ids, *records.columns["task"]}
    if not state.options.published:
        exposure_log.record_results(used_task_ids)
    state.store_tasks(used_task_ids)
    state.traces.clear()  # frees memory before the report is built
    transcript = digest(executor.transcript) if executor.transcript else None
    if transcript:
        state.store.put("transcript", transcript, json.dumps(executor.transcript))
    timestamps = [executor.first_reply, exposure_log.get_first_time(), *state.logs.values()]
    estimates = compute_estimates(bound, records)
    return EvidenceResult(
        figures={estimate.name: Figure.from_estimate(estimate) for estimate in estimates},
        definitions={
            estimate.name: Definition.from_estimate(estimate)
            for estimate in estimates
            if estimate.derivation.operation != "custom"
        },
        per_task=_compute_per_task_measures(bound.evidence, records),
        records={name: cells.tolist() for name, cells in records.columns.items()},
        tasks=state.logged_tasks | {task: registered.fingerprint for task, registered in state.tasks.items()},
        tokens=executor.tokens,
        first_gathered=min(filter(None, timestamps), default=None),
        unavailable=executor.unavailable_reasons,
        transcript=transcript,
        cut_off=[counts for counts in executor.cut_off if counts.condition not in state.judge_conditions],
        legacy_records=state.legacy_records,
        traces=exposure_log.sample_traces(),
        producers=exposure_log.producers,
        replies_hash=executor.get_replies_hash(),
        rewritten=state.rewritten_logs,
        models={
            name or "": (provenance["model"], provenance.get("revision"))
            for name, provenance in executor.models.items()
        },
    )


def compute_estimates(bound: BoundEvidence, records: Records) -> list[Estimate]:
    if bound.evidence.figures is None or not len(records):
        return []
    with use_recorder(AssertionRecorder()):
        return list(bound.call_function(bound.evidence.figures, records=records))


def _compute_per_task_measures(evidence: Evidence, records: Records) -> dict[str, dict[str, float]]:
    if evidence.per_task is None or not len(records):
        return {}
    with use_recorder(AssertionRecorder()):
        measures = evidence.per_task(records)
    return {name: {task: float(value) for task, value in values.items()} for name, values in measures.items()}
