"""Compares one run of a prediction with the earlier runs in the run log."""

import math
from collections.abc import Callable, Mapping

from depthwall.seeds import digest
from depthwall.versions import VERSION
from model_arms.questions import Reply
from prereg.document import EvidenceResult, LoggedRun, PredictionResult
from prereg.evaluation.cases import Case
from prereg.evaluation.exposure_log import describe_producer
from prereg.evaluation.legacy_records import UNGRADED_COLUMN
from prereg.lock.checker import LockChecker
from prereg.lock.run_log import RuleOutcome, RunLogRow
from prereg.verdicts.status import Registration, Verdict

MAX_LISTED_RUNS = 5
_NO_REPLIES_HASH = digest([])[:32]


class RunHistory:
    def __init__(
        self,
        checker: LockChecker,
        case: Case,
        evidence: Mapping[str, EvidenceResult],
        load_replies: Callable[[EvidenceResult], list[Reply] | None],
        time: str,
        result: PredictionResult,
        outcome: RuleOutcome,
    ) -> None:
        self._checker, self._case, self._load_replies = checker, case, load_replies
        self._evidence = {bound: evidence[bound.key] for bound in case.evidence}
        self._plans = {bound: checker.evaluator.get_plan(bound) for bound in case.evidence}
        self._calls_measure = any(plan.calls_measure for plan in self._plans.values())
        self.row = row = self._create_row(time, result, outcome)
        self._earlier_runs = [run for run in checker.run_log.list_rows(case.id) if run.time < time]
        terms = checker.get_terms(case)
        self.comparable_runs = [
            run
            for run in self._earlier_runs
            if run.entry == row.entry and ((terms and terms.model) or run.has_models_of(row))
        ]
        self._same_input_runs = [
            run for run in self.comparable_runs if (run.replies, run.depthwall) == (row.replies, VERSION)
        ]
        self.is_repeat = any(
            run.outcome == outcome and run.registration is not Registration.POST_HOC
            for run in self._same_input_runs
        )

    def find_rewritten_results(self) -> str | None:
        """The same inputs must give the same results, and a later log must keep an earlier one's tasks."""
        for run in [] if self._calls_measure else self._same_input_runs[:1]:
            if difference := self.row.outcome.describe_difference(run.outcome):
                return f"the same inputs gave {difference} on {run.time[:10]}"
        if all(plan.design.get("results") for plan in self._plans.values()):
            run_log = self._checker.run_log
            traces = run_log.get_traces(self.row)
            for run in self._earlier_runs:
                if run.entry == self.row.entry and traces < run_log.get_traces(run):
                    return f"its results lack tasks that the run of {run.time[:10]} had"
        return None

    def find_replicated_run(self) -> str | None:
        """Return a description of the run that this one repeats on new replies, if there is one."""
        runs = [run for run in self.comparable_runs if run.registration is not Registration.REPLICATION]
        for run in runs:
            if not self._completes_run(run):
                description = f"the first run under this lock, on {run.time[:10]}, was {run.verdict}"
                return description if run.replies != self.row.replies else None
        for run in [] if runs else self._checker.run_log.list_study_rows():
            if self._has_read_other_replies(run):
                return f"{run.id} was run on other replies to the same requests, on {run.time[:10]}"
        return None

    def _has_read_other_replies(self, run: RunLogRow) -> bool:
        """Whether `run`, of any prediction, read this case's evidence before its present replies existed."""
        checker, row = self._checker, self.row
        lock_time = checker.lock.get_origin(self._case.prediction.id).time
        if not (lock_time < run.time < row.time and run.replies != row.replies and run.has_models_of(row)):
            return False
        read_keys = {name.rpartition(".")[0] for name in run.outcome.records}
        return bool(checker.run_log.get_traces(run) & checker.run_log.get_traces(row)) and any(
            evidence.tokens.replies and run.unix_time < (evidence.first_gathered or 0)
            for bound, evidence in self._evidence.items()
            if checker.get_locked_key(self._case, bound) in read_keys
        )

    def add_earlier_runs(self, result: PredictionResult) -> None:
        """A run that only repeats another, on the same replies, is listed once."""
        runs = [*reversed(self._earlier_runs), self.row]
        distinct_runs = {(run.entry, *run.models, run.replies, run.verdict): run for run in runs}
        runs = sorted(
            (run for run in distinct_runs.values() if run is not self.row), key=lambda run: run.time
        )
        result.earlier_runs = [
            LoggedRun(time=run.time, models=run.models, verdict=run.verdict) for run in runs
        ]
        for run in runs[-MAX_LISTED_RUNS:]:
            release = f", under depthwall {run.depthwall}" if run.depthwall != VERSION else ""
            result.notes.append(f"earlier run: {run}{release}")
        if len(runs) > MAX_LISTED_RUNS:
            result.notes.append(f"{len(runs) - MAX_LISTED_RUNS:,} more earlier runs are in the run log")

    def _completes_run(self, run: RunLogRow) -> bool:
        """Whether this run fills in the missing samples of the earlier `run`, which is no replication."""
        sha256 = run.usable_replies and self._hash_usable_replies(run.unix_time)
        if run.usable_replies and sha256 is None:  # `verify` has no replies, and relies on the run log
            registrations = {row.time: row.registration for row in self._checker.run_log.list_rows(run.id)}
            return registrations.get(self.row.time) is Registration.REGISTERED
        if sha256 and sha256 == run.usable_replies:
            return True
        # With its samples filled in, a sequential run may stop before it uses all the earlier replies.
        if sha256 and any(bound.evidence.sequential for bound in self._evidence):
            keeps_replies = sha256 != _NO_REPLIES_HASH
        else:
            keeps_replies = not sha256
        return keeps_replies and run.missing > 0 and run.verdict is Verdict.INCONCLUSIVE

    def _hash_usable_replies(self, max_time: float) -> str | None:
        """Hash the replies up to `max_time` that are not missing. None if `verify` has no replies."""
        replies = [reply for result in self._evidence.values() for reply in self._load_replies(result) or []]
        keys = {(reply.created, reply.id) for reply in replies if not reply.missing_reason}
        return digest(sorted(key for key in keys if key[0] <= max_time))[:32] if replies else None

    def _create_row(self, time: str, result: PredictionResult, outcome: RuleOutcome) -> RunLogRow:
        items: dict[str, list[str]] = {}
        inputs = sorted(str(evidence.get_replies_hash(self._case.id)) for evidence in self._evidence.values())
        has_missing = False
        for bound, evidence in self._evidence.items():
            tasks, traces = {"", *evidence.records["task"]}, self._plans[bound].traces
            address = self._checker.run_log.add_traces(
                {key for task in tasks for key in traces.get(task, ())}
            )
            for producer in evidence.producers:
                items.setdefault(producer, []).append(address)
            has_missing |= any(any(evidence.records.get(name, ())) for name in ("missing", UNGRADED_COLUMN))
        if self._calls_measure:  # a measurement is not stored, so its results stand in for replies
            inputs += [outcome.verdict, *outcome.comparisons]
        return RunLogRow(
            time=time,
            models=sorted(filter(None, map(describe_producer, items))),
            verdict=result.verdict,
            id=self._case.id,
            entry=self._checker.lock.get_origin(self._case.prediction.id).sha256,
            depthwall=VERSION,
            registration=Registration.REGISTERED,
            missing=result.missing,
            replies=digest(inputs)[:32],
            usable_replies=self._hash_usable_replies(math.inf) if has_missing else None,
            outcome=outcome,
            items=items,
        )
