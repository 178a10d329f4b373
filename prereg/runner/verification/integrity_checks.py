"""Checks the parts of a report that no verdict depends on, but that its readers rely on."""

from collections.abc import Sequence
from itertools import accumulate

from model_arms.questions import Reply
from prereg.document import EvidenceResult, PredictionResult, RunReport
from prereg.evaluation.executors import hash_reply_content
from prereg.evaluation.exposure_log import get_model_producer
from prereg.runner.study_run import StudyRun
from prereg.runner.verification.result import MismatchError, VerificationResult
from prereg.runs.redaction import strip_locations


def check_legacy_flags(report: RunReport, study: StudyRun, result: VerificationResult) -> None:
    """These flags relax other checks, so they are valid only under a lock of an earlier release, or none."""
    terms = [entry.terms for entry in study.checker.lock.entries if entry.terms]
    is_legacy = report.legacy_intervals or any(
        evidence.legacy_records or evidence.replies_hash is None for evidence in study.evidence.values()
    )
    if is_legacy and terms and not any(entry_terms.legacy for entry_terms in terms):
        raise MismatchError(
            "the report claims to be from an earlier release than its lock; expected `legacy_intervals` and"
            " `legacy_records` to be false, and a `replies_hash`"
        )
    if report.legacy_intervals:
        result.unchecked_parts.append(
            "the intervals and marks of a format 1 report, whose methods were replaced"
        )


def check_reply_content(key: str, evidence: EvidenceResult, replies: Sequence[Reply] | None) -> None:
    """Detect an edit that leaves the grade unchanged. The run log covers `replies_hash` itself."""
    if replies and evidence.replies_hash is not None:
        content_hashes = map(hash_reply_content, {reply.id: reply for reply in replies}.values())
        prefix_hashes = [f"{total:x}" for total in accumulate(content_hashes, initial=0)]
        look_hashes = (
            {look.replies_hash for look in evidence.sequential.looks} if evidence.sequential else set()
        )
        if prefix_hashes[-1] != evidence.replies_hash or look_hashes - {None, *prefix_hashes}:
            raise MismatchError(
                f"the replies of {key} were edited: their hash is {prefix_hashes[-1]}; expected its"
                f" `replies_hash` {evidence.replies_hash}, and those of any looks"
            )


def check_model_names(report: RunReport, key: str, evidence: EvidenceResult) -> None:
    """The run log covers `producers`, and the page shows `provenance.model`."""
    displayed_names = {strip_locations(name) for name in (report.provenance.model or "").split(", ")}
    names = [name for name, _ in evidence.models.values()]
    for name in names:
        if not set(map(strip_locations, name.split(", "))) <= displayed_names:
            raise MismatchError(
                f"{key} used the model {name!r}; expected the report's {report.provenance.model!r}"
            )
    prefixes = tuple(get_model_producer(name, None) for name in names)  # a judge is a model, but no producer
    if (
        names
        and evidence.producers
        and not any(producer.startswith(prefixes) for producer in evidence.producers)
    ):
        raise MismatchError(
            f"{key} names the models {names}; expected those of its results, {evidence.producers}"
        )


def note_changed_text(
    report: RunReport, study_name: str, study: StudyRun, result: VerificationResult
) -> None:
    """A later edit of the study's wording is harmless, so a difference is no failure."""
    if any(evidence.legacy_records for evidence in study.evidence.values()):
        return
    page = report.studies[study_name].page
    expected_page = study.evaluator.study.build_page(study.collect_figures())
    if page.model_dump(exclude={"problem"}) != expected_page.model_dump(exclude={"problem"}):
        result.unchecked_parts.append(
            f"the page of {study_name}, whose text or charts differ from the study's"
        )
    for id, recomputed_result in study.results.items():
        if id in report.predictions and _format_rule(report.predictions[id]) != _format_rule(
            recomputed_result
        ):
            result.notes.append(f"The rule's source that the report shows for {id} differs from the study's.")


def _format_rule(prediction: PredictionResult) -> list[str]:
    return list(map(strip_locations, prediction.rule))
