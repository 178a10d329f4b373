"""Decides the registration of a verdict from the lock, the run log and a replay of the locked source."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from model_arms.questions import Reply
from prereg.document import EvidenceResult, PredictionResult
from prereg.document.migration import list_format1_lock_gaps
from prereg.evaluation.cases import BoundEvidence, Case
from prereg.evaluation.exposure_log import NO_MODEL, describe_producer, get_model_producer, is_same_producer
from prereg.lock.checker import LockChecker
from prereg.lock.edit_check import EditChecker
from prereg.lock.entries import Entry, Terms
from prereg.lock.exposure import describe_seen_tasks, is_excludable, list_seen_tasks, load_recorded_exposures
from prereg.lock.run_history import RunHistory
from prereg.lock.run_log import RuleOutcome, RunLogRow
from prereg.verdicts.status import Registration


@dataclass
class PriorResults:
    """The results on one evidence function's items that existed when a prediction was locked."""

    excluded_tasks: set[str] = field(default_factory=set)
    post_hoc_reason: str | None = None
    has_known_baseline: bool = False
    disclosures: list[str] = field(default_factory=list)


@dataclass(eq=False)
class RegistrationResolver:
    checker: LockChecker
    evidence: Mapping[str, EvidenceResult]
    load_replies: Callable[[EvidenceResult], list[Reply] | None]
    reported_times: dict[str, str] | None = None
    """Set while a report is verified: the time of each of its runs. Nothing is then logged."""
    rows_by_id: dict[str, RunLogRow] = field(default_factory=dict)
    """The row for each verdict, which `verify` compares with the logged one."""

    def find_prior_results(
        self, case: Case, bound: BoundEvidence, entry: Entry | None = None
    ) -> PriorResults:
        """`entry` is a neutral amendment. By default it is the entry that dates the prediction."""
        checker, prior, terms = self.checker, PriorResults(), self.checker.get_terms(case)
        if not terms or checker.evaluator.options.published or checker.is_off_design(case):
            return prior
        origin, plan = checker.lock.get_origin(case.prediction.id), checker.evaluator.get_plan(bound)
        # A merge or a checkout can put a version in force after another one has been judged.
        other_version_rows = checker.run_log.list_other_version_rows(
            case.id, origin, (self.reported_times or {}).get(case.id)
        )
        exposures = load_recorded_exposures(checker.run_log, entry or origin, case.id, other_version_rows)
        seen_tasks = {name: tasks for name in exposures if (tasks := list_seen_tasks(plan, exposures[name]))}
        exposed_tasks = set[str]()
        if evidence := self.evidence.get(bound.key):
            # A gate for CI compares each new model with a baseline whose results are known.
            candidate = "" in evidence.models and not terms.model and get_model_producer(*evidence.models[""])
            run_producers = evidence.producers or [NO_MODEL]
            for producer, tasks in seen_tasks.items():
                is_evaluated = any(is_same_producer(producer, name) for name in run_producers)
                if is_evaluated and (not candidate or is_same_producer(producer, candidate)):
                    exposed_tasks |= tasks
                elif name := describe_producer(producer):
                    prior.has_known_baseline |= is_evaluated
                    prior.disclosures.append(
                        f"{name} had results on {len(tasks):,} of the items of {bound.key} before the lock"
                    )
        excluded_tasks = exposed_tasks
        if bound.evidence.sequential:  # its looks precede knowing which models ran
            task_sets = [tasks for tasks in seen_tasks.values() if is_excludable(tasks, plan)]
            excluded_tasks = set[str]().union(*task_sets)
        if excluded_tasks and not origin.post_hoc and is_excludable(excluded_tasks, plan):
            prior.excluded_tasks = excluded_tasks
        if exposed_tasks - prior.excluded_tasks:
            moment = "when it replaced another version" if other_version_rows else "when it was locked"
            prior.post_hoc_reason = f"{moment}, {describe_seen_tasks(exposed_tasks, bound.key)}"
        return prior

    def resolve_registration(
        self, case: Case, result: PredictionResult, outcome: RuleOutcome | None, reads_own_model: bool
    ) -> None:
        """Set the registration of `result`, and log the run. `outcome` is None if the rule did not run."""
        checker, terms = self.checker, self.checker.get_terms(case)
        bounds = case.evidence if outcome else []
        if checker.evaluator.options.published:
            set_registration(result, Registration.POST_HOC, "the records were published before the lock")
        elif terms is None:
            set_registration(result, Registration.UNLOCKED)
        elif checker.is_off_design(case):
            set_registration(result, Registration.OFF_DESIGN)
        elif reason := _check_models(terms, [self.evidence[bound.key] for bound in bounds], result):
            set_registration(result, Registration.OFF_DESIGN, reason)
        else:
            priors = {bound.key: self.find_prior_results(case, bound) for bound in bounds}
            result_times = [self._get_first_result_time(key, prior) for key, prior in priors.items()]
            first_result_time = min(result_times, default=math.inf)
            entry = self._select_entry(case, result, first_result_time)
            reason = self._find_post_hoc_reason(entry, priors, first_result_time, reads_own_model)
            set_registration(result, Registration.POST_HOC if reason else Registration.REGISTERED, reason)
            result.locked, result.timestamp = entry.time, checker.lock.find_timestamp_time(entry)
            excluded_tasks = {task for prior in priors.values() for task in prior.excluded_tasks}
            result.excluded_tasks = sorted(excluded_tasks)
            note = f"items left out, because they had results before the lock: {len(excluded_tasks):,}"
            result.notes += [note] if excluded_tasks else []
            result.notes += dict.fromkeys(note for prior in priors.values() for note in prior.disclosures)
            if outcome and checker.is_enforced:
                self._check_and_log_run(case, result, outcome)

    def _select_entry(self, case: Case, result: PredictionResult, first_result_time: float) -> Entry:
        """Return the entry that dates a verdict. For format 1 it is the upgrade, if that came first."""
        entry, *later_entries = self.checker.lock.list_equivalent_entries(case.prediction.id)
        if entry.terms and entry.terms.is_partial:
            upgrade = next(iter(later_entries), None)
            if upgrade and not upgrade.post_hoc and first_result_time > upgrade.unix_time:
                return upgrade
            result.not_locked = list_format1_lock_gaps(case.id, case.prediction.statement, result.any_model)
        return entry

    def _find_post_hoc_reason(
        self, entry: Entry, priors: dict[str, PriorResults], first_result_time: float, reads_own_model: bool
    ) -> str | None:
        if entry.post_hoc:
            return f"when it was locked, {entry.post_hoc}"
        if reason := next(filter(None, (prior.post_hoc_reason for prior in priors.values())), None):
            return reason
        if any(prior.has_known_baseline for prior in priors.values()) and not reads_own_model:
            return "when it was locked, results existed for every model that the rule reads"
        if rewritten_logs := [name for key in priors for name in self.evidence[key].rewritten]:
            return f"{rewritten_logs[0]} has changed since it was first judged"
        if first_result_time <= entry.unix_time:
            time = datetime.fromtimestamp(first_result_time, UTC).isoformat(timespec="seconds")
            return f"its first result, of {time}, is older than its lock entry"
        return None

    def _get_first_result_time(self, key: str, prior: PriorResults) -> float:
        """Return the time of the first result that counts against the prediction."""
        evidence = self.evidence[key]
        # A judge's stored grade of an identical response may be older than the lock.
        has_judge = 0 < len(evidence.producers) < len(evidence.models)
        if not (prior.excluded_tasks or prior.has_known_baseline or has_judge):
            return evidence.first_gathered or math.inf
        reply_ids = {
            id
            for id, task, model in zip(*map(evidence.get_column, ("reply", "task", "model")), strict=True)
            if task not in prior.excluded_tasks and not (prior.has_known_baseline and model)
        }
        replies = self.load_replies(evidence) or []
        return min((reply.created for reply in replies if reply.id in reply_ids), default=math.inf)

    def _check_and_log_run(self, case: Case, result: PredictionResult, outcome: RuleOutcome) -> None:
        is_live = self.reported_times is None
        time = (self.reported_times or {}).get(case.id) or datetime.now(UTC).isoformat()
        history = RunHistory(self.checker, case, self.evidence, self.load_replies, time, result, outcome)
        row = self.rows_by_id[case.id] = history.row

        def precedes_results(entry: Entry) -> bool:
            priors = {bound.key: self.find_prior_results(case, bound, entry) for bound in case.evidence}
            times = [self._get_first_result_time(key, prior) for key, prior in priors.items()]
            times += [run.unix_time for run in history.comparable_runs]
            has_results = any(prior.post_hoc_reason for prior in priors.values())
            return not has_results and all(entry.unix_time < result_time for result_time in times)

        if failure := self.edit_checker.check_edits(
            case, result, outcome, history.is_repeat, precedes_results
        ):
            reason: str | None = f"it was amended after its first result, and {failure}"
            set_registration(result, Registration.POST_HOC, reason)
        if result.registration is Registration.REGISTERED:
            if reason := history.find_rewritten_results():
                set_registration(result, Registration.POST_HOC, reason)
            elif reason := history.find_replicated_run():
                set_registration(result, Registration.REPLICATION, reason)
        history.add_earlier_runs(result)
        result.logged, row.registration = row.time, result.registration or row.registration
        if is_live:
            result.notes += self.checker.run_log.append_row(row)

    @cached_property
    def edit_checker(self) -> EditChecker:
        return EditChecker(self.checker, self.evidence, self.load_replies, self.reported_times is None)


def set_registration(result: PredictionResult, registration: Registration, reason: str | None = None) -> None:
    result.registration, result.registration_reason = registration, reason
    result.notes += [reason] if reason else []


def _check_models(terms: Terms, evidence: Sequence[EvidenceResult], result: PredictionResult) -> str | None:
    """Return why the run's models are off design, if they are."""
    pins = terms.named_models | ({"": terms.model} if terms.model else {})
    for alias, (name, revision) in dict.fromkeys(pair for part in evidence for pair in part.models.items()):
        pin, producer = pins.get(alias), get_model_producer(name, revision)
        if pin is None:
            result.any_model = True
        elif not is_same_producer(pin.producer, producer) or (pin.version and not revision):
            locked_name, actual_name = map(describe_producer, (pin.producer, producer))
            return f"the lock names {locked_name}, and this run used {actual_name}"
        elif not ((pin.revision or pin.version) and revision):
            result.notes.append(f"{name} is locked by its name alone, since its weights are not known")
    return None
