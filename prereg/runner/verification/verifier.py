"""Runs every check on one study of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from model_arms.questions import Reply
from model_arms.store import Store
from prereg.document import EvidenceResult, PredictionResult, RunReport
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.executors import load_replies
from prereg.evaluation.live_result import compute_estimates
from prereg.figure import Figure
from prereg.lock.lockfile import RUN_LOG_FILE_NAME
from prereg.lock.run_log import RunLog
from prereg.runner.study_run import StudyRun
from prereg.runner.verification import integrity_checks, lock_checks
from prereg.runner.verification.prediction_checks import check_figures, check_prediction
from prereg.runner.verification.record_checks import check_records
from prereg.runner.verification.result import MismatchError, VerificationResult
from prereg.runner.verification.stop_checks import check_stop
from prereg.statistics.missing import count_missing_grades
from prereg.verdicts.decision import describe_error


@dataclass
class StudyVerifier:
    """Call `attach_to_study` before the study's predictions run, and `check_results` after."""

    report: RunReport
    study_name: str
    store_directory: Path
    timestamp_roots: Path | None
    result: VerificationResult
    _replies: dict[str, list[Reply] | None] = field(default_factory=dict)

    @property
    def predictions(self) -> dict[str, PredictionResult]:
        return self.report.get_study_predictions(self.study_name)

    def attach_to_study(self, study: StudyRun) -> None:
        """Make the study decide its verdicts from the report's records, under the lock of that run."""
        study.get_reported_evidence = self._get_reported_evidence
        study.resolver.load_replies = self._load_replies
        start_time = self.report.provenance.started
        study.resolver.reported_times = {
            id: prediction.logged or start_time for id, prediction in self.predictions.items()
        }
        study.reported_rules = {id: result.decision_rule for id, result in self.predictions.items()}
        evidence = self.report.evidence.values()
        study.is_legacy_report = bool(evidence) and all(result.replies_hash is None for result in evidence)
        if study.checker.source.is_built_in:
            study.checker.run_log = RunLog([self.store_directory / RUN_LOG_FILE_NAME], study.checker.lock)
        with self.result.record_failure(self.study_name):
            lock_checks.rewind_lock(study.checker.lock, self.report.studies[self.study_name].lock_hash)

    def check_results(self, studies: Sequence[StudyRun]) -> None:
        recomputed_results: dict[str, PredictionResult] = {}
        evidence_errors: dict[str, Exception] = {}
        for study in studies:
            recomputed_results |= study.results | study.find_removed_predictions()
            with self.result.record_failure(self.study_name):
                self._check_lock(study)
                integrity_checks.check_legacy_flags(self.report, study, self.result)
                integrity_checks.note_changed_text(self.report, self.study_name, study, self.result)
            bound_by_key = {bound.key: bound for case in study.checker.cases for bound in case.evidence}
            for key in list(study.evidence):
                try:
                    self._check_evidence(study, bound_by_key[key])
                except Exception as error:  # the study's code can raise anything
                    evidence_errors[key] = error
        for id, reported_result in self.predictions.items():
            with self.result.record_failure(id):
                if id not in recomputed_results:
                    raise MismatchError(
                        f"the study has no prediction with this id; expected one of {[*recomputed_results]}"
                    )
                study = next(study for study in studies if study.name == recomputed_results[id].study)
                lock_checks.check_run_log(study, id, reported_result, recomputed_results[id], self.result)
                check_prediction(reported_result, recomputed_results[id], self.report.legacy_intervals)
                if errors := [
                    evidence_errors[key] for key in recomputed_results[id].evidence if key in evidence_errors
                ]:
                    raise MismatchError(describe_error(errors[0]))
                registration = f" ({reported_result.registration})" if reported_result.registration else ""
                self.result.checked_parts.append(
                    f"{id}: {reported_result.verdict}{registration} follows from the records"
                )

    def _check_lock(self, study: StudyRun) -> None:
        lock_checks.note_omitted_predictions(study.checker.lock, self.predictions, self.result)
        lock_checks.check_timestamps(study.checker.lock, self.report, self.timestamp_roots, self.result)

    def _check_evidence(self, study: StudyRun, bound: BoundEvidence) -> None:
        evidence = study.evidence[bound.key]
        if not self.report.legacy_intervals:
            estimates = compute_estimates(bound, study.get_records(bound))
            figures = {estimate.name: Figure.from_estimate(estimate) for estimate in estimates}
            check_figures(evidence.figures, figures)
        check_records(study.evaluator, bound, evidence, self._replies[bound.key], self.result)
        integrity_checks.check_reply_content(bound.key, evidence, self._replies[bound.key])
        integrity_checks.check_model_names(self.report, bound.key, evidence)
        check_stop(study, bound, self.result)
        if study.is_legacy_report and (missing_count := count_missing_grades(study.get_records(bound).table)):
            self.result.notes.append(
                f"{bound.key} has {missing_count:,} records with no grade, which this older report left out."
                " A new run bounds them, so its verdicts may be inconclusive."
            )

    def _get_reported_evidence(self, bound: BoundEvidence) -> EvidenceResult:
        if bound.key not in self.report.evidence:
            raise MismatchError(
                f"the report has no records of {bound.key}"
                "; expected records for each evidence that the rule reads"
            )
        evidence = self.report.evidence[bound.key]
        replies = self._replies[bound.key] = self._load_replies(evidence)
        times = [evidence.first_gathered, *(reply.created for reply in replies or [])]
        return evidence.model_copy(update={"first_gathered": min(filter(None, times), default=None)})

    def _load_replies(self, evidence: EvidenceResult) -> list[Reply] | None:
        with Store(self.store_directory) as store:
            return load_replies(store, evidence)
