"""Checks that a sequential run stopped where its design says."""

from prereg.evaluation.cases import BoundEvidence
from prereg.runner.sequential_run import SequentialRun
from prereg.runner.study_run import StudyRun
from prereg.runner.verification.result import MismatchError, VerificationResult
from prereg.statistics.records import Records
from prereg.verdicts.alpha_spending import Look


def check_stop(study: StudyRun, bound: BoundEvidence, result: VerificationResult) -> None:
    """Repeat the looks on prefixes of the reported records."""
    reported_trace = study.evidence[bound.key].sequential
    if not study.is_sequential(bound):
        if reported_trace:
            raise MismatchError(
                f"the report has looks for {bound.key}; expected none, as it is not sequential"
            )
        return
    if reported_trace is None or not reported_trace.looks:
        raise MismatchError(f"the report has no looks for {bound.key}; expected some, as it is sequential")

    def get_look_records(member: BoundEvidence, look: Look) -> Records:
        if look.index >= len(reported_trace.looks):
            raise MismatchError(
                f"{bound.key} stopped at {reported_trace.items:,} items; expected a later look"
            )
        return Records.of(study.get_sampling_plan(member).select_rows(study.get_records(member), look))

    # A prediction that was written after the run is neither in its lock nor in its looks.
    cases = [
        case
        for case in study.cases
        if study.checker.get_terms(case) or case.id in reported_trace.looks[0].verdicts
    ]
    run = SequentialRun(study, bound, cases, get_look_records)
    run.run_looks()
    # `check_reply_content` checks the hashes. A run with no predictions reads no records at its looks.
    replies_hashes = [look.replies_hash for look in reported_trace.looks] + [None] * run.last_look.index
    expected_trace, records = run.build_trace(bound, replies_hashes), study.get_records(bound)
    if (
        len(get_look_records(bound, run.last_look)) != len(records)
        or expected_trace.items != reported_trace.items
    ):
        raise MismatchError(
            f"{bound.key} has records past the stop; its design stops at {expected_trace.items:,} items"
        )
    if expected_trace != reported_trace:
        raise MismatchError(
            f"the looks of {bound.key} differ from the looks recomputed from its records; expected"
            f" {[look.verdicts for look in expected_trace.looks]!r:.200}"
        )
    result.checked_parts.append(
        f"{bound.key} stopped where its design says, at {expected_trace.items:,} items"
    )
