"""Runs one study: checks each prediction's preconditions, supplies its records, and decides its verdict."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from depthwall.errors import DepthwallError
from prereg.document import EvidenceResult, PredictionResult
from prereg.evaluation.cases import BoundEvidence, Case, find_gates
from prereg.evaluation.executors import load_replies
from prereg.evaluation.lab import LOG_FINGERPRINT_PREFIX
from prereg.evaluation.legacy_records import convert_legacy_records
from prereg.evaluation.sequential import SamplingPlan
from prereg.figure import Figure
from prereg.lock.checker import AMEND_HINT, LockChecker
from prereg.lock.fingerprint import describe_comparisons, hash_column, list_read_columns
from prereg.lock.registration_status import RegistrationResolver, set_registration
from prereg.lock.run_log import RuleOutcome
from prereg.runner.results import build_prediction_result, create_empty_result
from prereg.runner.rule_runner import RuleRunner
from prereg.runner.rule_source import collect_rule_source
from prereg.runner.sequential_run import SequentialEvaluator, count_cut_off, describe_early_stop
from prereg.statistics.records import Records
from prereg.verdicts.decision import RuleResult, describe_error
from prereg.verdicts.recorder import AssertionRecorder, get_family_confidence, get_recorder, use_recorder
from prereg.verdicts.rewriting import AssertionInstrumenter
from prereg.verdicts.status import DecisionRule, Registration, Verdict


class GateNotConfirmedError(Exception):
    """A gate was not confirmed."""


@dataclass(eq=False)
class StudyRun:
    name: str
    project_root: Path
    checker: LockChecker
    get_reported_evidence: Callable[[BoundEvidence], EvidenceResult] | None = None
    """While a report is verified, this supplies its evidence, and no model is asked."""
    reported_rules: dict[str, DecisionRule] = field(default_factory=dict)
    """While a report is verified, the rules that it names. An unlocked prediction is checked under these."""
    is_legacy_report: bool = False
    """The report that is verified has format 1 or 2, whose verdicts left out missing samples."""
    results: dict[str, PredictionResult] = field(default_factory=dict)
    evidence: dict[str, EvidenceResult] = field(default_factory=dict)
    _records: dict[str, Records] = field(default_factory=dict)

    outcomes: dict[str, RuleOutcome] = field(default_factory=dict)
    _column_hashes: dict[tuple[str, str, int], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.evaluator, self.options = self.checker.evaluator, self.checker.evaluator.options
        self._sequential_evaluator = SequentialEvaluator(self, self.evaluator)
        self.resolver = RegistrationResolver(
            self.checker,
            self.evidence,
            lambda evidence: load_replies(self.evaluator.open_store(), evidence),
        )

    @property
    def cases(self) -> Sequence[Case]:
        return self.checker.cases

    def find_removed_predictions(self) -> dict[str, PredictionResult]:
        """A prediction that was locked and then removed is an error, even if it is not selected."""
        return {
            id: PredictionResult(
                statement=terms.statement,
                verdict=Verdict.ERROR,
                notes=[f"{id} is locked, but was removed: {AMEND_HINT}"],
                study=self.name,
            )
            for id, terms in self.checker.lock.active_terms.items()
            if not self.checker.list_cases(id)
        }

    def list_unselected_predictions(self) -> dict[str, str]:
        """Return the statement of each locked case that has no result in this run."""
        cases = (case for case in self.checker.cases if case.id not in self.results)
        return {case.id: terms.statement for case in cases if (terms := self.checker.get_terms(case))}

    def collect_figures(self) -> dict[str, Figure]:
        return {name: figure for result in self.evidence.values() for name, figure in result.figures.items()}

    def create_recorder(self, case: Case) -> AssertionRecorder:
        family = self.checker.get_family(case)
        rule, confidence = self.get_decision_rule(case), get_family_confidence(family[1] if family else 1)
        omits_missing = self.is_legacy_report and rule == "point_estimate"
        return AssertionRecorder(rule, confidence, omits_missing=omits_missing)

    def create_rule_runner(self, case: Case) -> RuleRunner:
        return RuleRunner(case, self.checker.source.list_loaded_modules())

    def is_sequential(self, bound: BoundEvidence) -> bool:
        return bound.evidence.sequential and not self.options.published

    def get_sampling_plan(self, bound: BoundEvidence) -> SamplingPlan:
        sampling = self.evaluator.get_plan(bound).sampling
        assert sampling is not None
        return sampling

    def get_lock_time(self, case: Case) -> float:
        if not self.checker.get_terms(case):
            return math.inf
        origin = self.checker.lock.get_origin(case.prediction.id)
        return origin.unix_time if origin.stops_independently else math.inf

    def get_decision_rule(self, case: Case) -> DecisionRule:
        rule = self.checker.get_decision_rule(case)
        return rule if self.checker.get_terms(case) else self.reported_rules.get(case.id, rule)

    @contextmanager
    def observe_assertions(self, case: Case, recorder: AssertionRecorder) -> Iterator[None]:
        with (
            use_recorder(recorder),
            AssertionInstrumenter(case.function, self.checker.source.list_loaded_modules()),
        ):
            yield

    def list_stopping_cases(self, selected_cases: Collection[Case]) -> list[Case]:
        """Return the locked cases whose rules may decide when a live run of `selected_cases` stops."""
        cases = [case for case in self.cases if any(map(self.is_sequential, case.evidence))]
        if self.get_reported_evidence or len(cases) < 2 or not any(case in selected_cases for case in cases):
            return []
        return list(filter(self.checker.get_terms, cases))

    def check_lock(self, case: Case) -> None:
        self.checker.check_case(case)

    def check_preconditions(self, case: Case) -> None:
        """Raise if the prediction must not run. This precedes every model call."""
        self.check_lock(case)
        self.resolver.edit_checker.check_locked_source(case)
        if not case.prediction.exploratory and not self.checker.source.has_assertion(case):
            raise DepthwallError(f"{case.id} has no assert; expected a rule, or an exploratory prediction")
        variation = self.evaluator.variation
        if variation and not self.checker.is_varied(case):
            raise DepthwallError(f"{case.id} would ignore {variation}; expected only one of the two")
        # A replay checks one prediction, whose gate may have been amended since.
        for gate in find_gates(case, self.checker.cases) if self.checker.is_enforced else ():
            verdict = self.results[gate.id].verdict if gate.id in self.results else Verdict.ERROR
            if verdict not in (Verdict.CONFIRMED, Verdict.SMOKE):
                for bound in case.evidence if self.options.published else ():
                    with suppress(DepthwallError):  # its records exist, so their figures are reported
                        self.get_records(bound)
                raise GateNotConfirmedError(f"{gate.id} was not confirmed ({verdict})")

    def get_records(self, bound: BoundEvidence) -> Records:
        if bound.key not in self._records:
            evaluator = self._sequential_evaluator if self.is_sequential(bound) else self.evaluator
            self.evidence[bound.key] = (self.get_reported_evidence or evaluator.evaluate_evidence)(bound)
            if self.get_reported_evidence and not self.checker.lock.entries:  # the report then decides
                self.evaluator.legacy_records = self.evidence[bound.key].legacy_records
            records = Records.from_columns(self.evidence[bound.key].records)
            self._records[bound.key] = replace(records, evidence_key=bound.key)
        return self._records[bound.key]

    def get_case_records(self, case: Case, bound: BoundEvidence) -> Records:
        records, evidence = self.get_records(bound), self._get_case_evidence(case, bound)
        if evidence.sequential:  # the look sets the level of the rule's intervals
            get_recorder().look = evidence.sequential.last_look
        if evidence is not self.evidence[bound.key]:
            records = replace(Records.from_columns(evidence.records), evidence_key=bound.key)
        return self.prepare_records(case, bound, records)

    def _get_case_evidence(self, case: Case, bound: BoundEvidence) -> EvidenceResult:
        """Return evaluated evidence as it was at the look at which the prediction stopped."""
        evidence = self.evidence[bound.key]
        if (
            not evidence.sequential
            or (trace := evidence.sequential.restrict_to(case.id)) is evidence.sequential
        ):
            return evidence
        records = Records.of(
            self.get_sampling_plan(bound).select_rows(self.get_records(bound), trace.last_look)
        )
        columns = {name: cells.tolist() for name, cells in records.columns.items()}
        return evidence.model_copy(
            update={"sequential": trace, "records": columns, "cut_off": count_cut_off([records])}
        )

    def prepare_records(self, case: Case, bound: BoundEvidence, records: Records) -> Records:
        """Apply the record rules of the case, and drop the few items whose results preceded its lock."""
        if self.get_decision_rule(case) == "interval":
            records = convert_legacy_records(records)
        if not (excluded_tasks := self.resolver.find_prior_results(case, bound).excluded_tasks):
            return records
        mask = [task not in excluded_tasks for task in records.columns["task"]]
        columns = {name: cells[mask] for name, cells in records.columns.items()}
        return replace(Records.from_columns(columns), evidence_key=records.evidence_key)

    def decide_verdict(
        self, case: Case, recorder: AssertionRecorder, errors: Sequence[BaseException]
    ) -> PredictionResult:
        try:
            result = self._build_result(case, recorder, errors)
        except Exception as error:  # computing an interval or checking the lock can fail
            result = create_empty_result(case, Verdict.ERROR, [describe_error(error)])
        result.study, result.decision_rule = self.name, self.get_decision_rule(case)
        result.rule = collect_rule_source(case.function, case.directory)
        self.results[case.id] = result
        return result

    def _build_result(
        self, case: Case, recorder: AssertionRecorder, errors: Sequence[BaseException]
    ) -> PredictionResult:
        evidence = [
            self._get_case_evidence(case, bound) for bound in case.evidence if bound.key in self.evidence
        ]
        if errors and isinstance(errors[0], GateNotConfirmedError):
            result, evidence = create_empty_result(case, Verdict.STOPPED, [str(errors[0])]), []
        else:
            result = build_prediction_result(case, self._build_rule_result(case, recorder, errors, evidence))
        if result.verdict is Verdict.ERROR:
            return result
        if result.verdict is not Verdict.STOPPED and len(evidence) == len(case.evidence):
            _check_task_id_formats(evidence)
            _check_task_ids(evidence)
            result.notes += describe_early_stop(evidence)
            if self.checker.get_terms(case):
                self.outcomes[case.id] = self._describe_outcome(case, result.verdict, recorder)
        reads_own_model = any(
            "model" not in records.columns or None in records.columns["model"]
            for records, column in recorder.reads
            if column != "model"
        )
        self.resolver.resolve_registration(case, result, self.outcomes.get(case.id), reads_own_model)
        self._inherit_gate_registration(case, result)
        return result

    def _describe_outcome(self, case: Case, verdict: Verdict, recorder: AssertionRecorder) -> RuleOutcome:
        hashes = {}
        for bound in case.evidence:
            records = self._get_case_evidence(case, bound).records
            for column in sorted(list_read_columns(recorder) & records.keys()):
                if (key := (bound.key, column, len(records[column]))) not in self._column_hashes:
                    self._column_hashes[key] = hash_column(records, column)
                hashes[f"{self.checker.get_locked_key(case, bound)}.{column}"] = self._column_hashes[key]
        return RuleOutcome(verdict=verdict, comparisons=describe_comparisons(recorder), records=hashes)

    def _build_rule_result(
        self,
        case: Case,
        recorder: AssertionRecorder,
        errors: Sequence[BaseException],
        evidence: Sequence[EvidenceResult],
    ) -> RuleResult:
        return RuleResult(
            recorder,
            list(errors),
            exploratory=case.prediction.exploratory,
            smoke=self.options.smoke,
            published=bool(self.options.published),
            cut_off=[counts for result in evidence for counts in result.cut_off],
            unavailable={name: reason for result in evidence for name, reason in result.unavailable.items()},
            conditions=frozenset().union(*(result.records["condition"] for result in evidence)),
        )

    def _inherit_gate_registration(self, case: Case, result: PredictionResult) -> None:
        """A gate decides whether there is a verdict at all, so the verdict inherits a weaker registration."""
        for gate in find_gates(case, self.checker.cases):
            registration = self.results[gate.id].registration if gate.id in self.results else None
            if result.registration is Registration.REGISTERED and registration not in (
                None,
                result.registration,
            ):
                assert registration
                set_registration(result, registration, f"its gate {gate.id} is {registration}")


def _check_task_id_formats(evidence: Sequence[EvidenceResult]) -> None:
    """pandas writes the id 1 as 1.0 if its column has an empty cell."""
    ids = set[str]().union(*(result.tasks for result in evidence))
    decimal_ids = {id for id in ids if "." in id}
    if all(id.endswith(".0") for id in decimal_ids) and (
        integer_ids := {id[:-2] for id in decimal_ids} & ids
    ):
        raise DepthwallError(
            f"the column `task` has both {min(integer_ids)} and {min(integer_ids)}.0, which would not be"
            " paired; expected one format for the ids in every file"
        )


def _check_task_ids(evidence: Sequence[EvidenceResult]) -> None:
    """Estimates are paired by id, across evidence functions too."""
    fingerprints: dict[str, str] = {}
    for evidence_result in evidence if len(evidence) > 1 else ():
        for task, fingerprint in evidence_result.tasks.items():
            if (
                not fingerprint.startswith(LOG_FINGERPRINT_PREFIX)
                and fingerprints.setdefault(task, fingerprint) != fingerprint
            ):
                raise DepthwallError(
                    f"the id {task} in the column `task` is two different tasks in two evidence functions;"
                    " expected ids that are unique across their files"
                )
