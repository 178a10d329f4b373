"""Checks reported records against the study's items, its files and the stored replies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from model_arms.questions import Reply
from prereg.document import EvidenceResult
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.evaluator import Evaluator
from prereg.runner.verification.result import MismatchError, VerificationResult
from prereg.statistics.records import Records

_SAMPLE_KEY_COLUMNS = ("task", "condition", "model", "sample")


def check_records(
    evaluator: Evaluator,
    bound: BoundEvidence,
    reported_evidence: EvidenceResult,
    replies: Sequence[Reply] | None,
    result: VerificationResult,
) -> None:
    """Recompute the records as far as possible. `replies` is None if they are not available."""
    key, records = bound.key, Records.from_columns(reported_evidence.records)
    subject = f"the {len(records):,} records of {key}"
    if evaluator.options.published:
        result.unchecked_parts.append(f"{subject}, which were read from published files")
        return
    plan = evaluator.get_plan(bound)
    for task_id, fingerprint in plan.fingerprints.items():
        if reported_evidence.tasks.get(task_id) != fingerprint:
            raise MismatchError(f"the items of {key} differ at task {task_id}; expected the study's items")
    planned_records = plan.records
    if plan.sampling and reported_evidence.sequential:
        planned_records = Records.of(
            plan.sampling.select_rows(plan.records, reported_evidence.sequential.last_look)
        )
    if replies:
        recomputed_records = evaluator.replay_evidence(bound, replies, reported_evidence)
        if plan.calls_measure:  # its rows may hold timings, so a difference there is no failure
            (records, measured_records), (recomputed_records, remeasured_records) = map(
                _split_by_reply, (records, recomputed_records)
            )
            if difference := _describe_difference(
                key, measured_records, remeasured_records, "running `lab.measure` again"
            ):
                result.unchecked_parts.append(
                    f"{len(measured_records):,} records without a reply, since {difference}"
                )
        if difference := _describe_difference(key, records, recomputed_records, "grading its replies again"):
            raise MismatchError(difference)
        # Earlier releases recorded fewer columns.
        absent_columns = (
            []
            if reported_evidence.legacy_records
            else recomputed_records.columns.keys() - records.columns.keys()
        )
        if absent_columns:
            raise MismatchError(
                f"the records of {key} lack the columns {sorted(absent_columns)}"
                "; expected every column that the evidence records"
            )
        if any("scores" in (reply.metadata or {}) for reply in replies):
            result.checked_parts.append(f"{subject} match the {len(replies):,} replies that Inspect scored")
            result.unchecked_parts.append(f"the scores of {key}, since Inspect's scorers are not run again")
            return
        result.checked_parts.append(
            f"the {len(replies):,} replies of {key} were graded again, and give its records"
        )
    elif plan.is_complete:
        if difference := _describe_difference(key, records, planned_records, "reading the study's files"):
            raise MismatchError(difference)
        result.checked_parts.append(f"{subject} were recomputed from the study's files")
    elif absent_keys := _get_sample_keys(_split_by_reply(planned_records)[0]) - _get_sample_keys(records):
        task_id, condition, *_ = min(absent_keys, key=str)
        raise MismatchError(
            f"{key} lacks {len(absent_keys):,} records of its design, such as task {task_id} in {condition}"
            "; expected a record for each sample"
        )
    elif plan.calls_measure and not reported_evidence.tokens.replies:
        result.unchecked_parts.append(f"{subject}, since `lab.measure` jobs are not run again")
    else:
        source = "replies are" if plan.models else "source is"
        result.unchecked_parts.append(f"{subject}, since their {source} not available")


def _get_column(records: Records, name: str) -> list[Any]:
    return list(records.columns[name]) if records.has(name) else [None] * len(records)


def _split_by_reply(records: Records) -> tuple[Records, Records]:
    """Return the records that have a reply, and the others."""
    has_reply = np.array([reply is not None for reply in _get_column(records, "reply")], dtype=bool)
    return records.take(np.flatnonzero(has_reply)), records.take(np.flatnonzero(~has_reply))


def _get_sample_keys(records: Records) -> set[tuple[Any, ...]]:
    return set(zip(*(_get_column(records, name) for name in _SAMPLE_KEY_COLUMNS), strict=True))


def _describe_difference(
    key: str, reported_records: Records, recomputed_records: Records, source: str
) -> str | None:
    if len(reported_records) != len(recomputed_records):
        return (
            f"{key} has {len(reported_records):,} records, where {source} gives {len(recomputed_records):,}"
        )
    for name in reported_records.columns:
        cell_pairs = zip(
            _get_column(reported_records, name), _get_column(recomputed_records, name), strict=True
        )
        for index, (value, expected) in enumerate(cell_pairs):
            if value != expected and repr(value) != repr(expected):  # NaN differs from itself
                task_id, condition = (
                    reported_records.columns[column][index] for column in ("task", "condition")
                )
                return (
                    f"in {key}, `{name}` of task {task_id} in {condition} is {value!r:.80},"
                    f" where {source} gives {expected!r:.80}"
                )
    return None
