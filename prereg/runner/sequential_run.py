"""The stopping side of a sequential design: runs the rules at each look, until all are decided or futile."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple, Protocol

from depthwall.errors import DepthwallError
from depthwall.text import escape_unprintable
from prereg.document import EvidenceResult
from prereg.document.sequential import LookCheck, LookResult, SequentialTrace, StopReason
from prereg.evaluation.cases import BoundEvidence, Case, find_gates
from prereg.evaluation.evaluator import Evaluator, ResultBuilder
from prereg.evaluation.sequential import LookSequence, SamplingPlan
from prereg.figure import Figure, format_number
from prereg.runner.results import round_interval
from prereg.runner.rule_runner import RuleRunner
from prereg.statistics.records import Records
from prereg.verdicts.alpha_spending import Look, plan_look_sizes
from prereg.verdicts.decision import RuleResult
from prereg.verdicts.recorder import AssertionRecorder, use_recorder
from prereg.verdicts.status import CutOff, Verdict

MAX_CHECKS_IN_PROGRESS = 2


class SequentialStudy(Protocol):
    """The part of `StudyRun` that a sequential run uses."""

    @property
    def cases(self) -> Sequence[Case]: ...

    def create_recorder(self, case: Case) -> AssertionRecorder: ...

    def create_rule_runner(self, case: Case) -> RuleRunner: ...

    def get_records(self, bound: BoundEvidence) -> Records: ...

    def get_case_records(self, case: Case, bound: BoundEvidence) -> Records: ...

    def prepare_records(self, case: Case, bound: BoundEvidence, records: Records) -> Records: ...

    def get_sampling_plan(self, bound: BoundEvidence) -> SamplingPlan: ...

    def get_lock_time(self, case: Case) -> float: ...

    def check_lock(self, case: Case) -> None: ...


class _Outcome(NamedTuple):
    verdict: Verdict
    is_settled: bool
    """Whether further looks are of no use to this prediction."""
    checks: list[LookCheck] = []  # noqa: RUF012 (never mutated)


def _find_linked_evidence(
    bound: BoundEvidence, cases: Sequence[Case]
) -> tuple[list[BoundEvidence], list[Case]]:
    """Return the sequential evidence that must advance together with `bound`, and its predictions."""
    members, dependent_cases = [bound], set()
    for member in members:  # grows during the loop
        for case in cases:
            if member in case.evidence and not case.prediction.exploratory:
                dependent_cases.add(case)
                members += [
                    other for other in case.evidence if other.evidence.sequential and other not in members
                ]
    return members, [case for case in cases if case in dependent_cases]


@dataclass(eq=False)
class SequentialRun:
    """The looks of the evidence functions that share predictions. It does not depend on the selection.

    A prediction stops when all that were locked no later than it are settled, so adding one moves no stop.
    """

    study: SequentialStudy
    bound: BoundEvidence
    candidate_cases: Sequence[Case]
    get_look_records: Callable[[BoundEvidence, Look], Records]
    report_progress: Callable[[str], None] = lambda line: None
    _looks: list[tuple[Look, dict[str, _Outcome]]] = field(default_factory=list)
    _final_outcomes: dict[Case, _Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.members, self.cases = _find_linked_evidence(self.bound, self.candidate_cases)
        self._get_runner = cache(self.study.create_rule_runner)
        self._get_outcome = cache(self._compute_outcome)
        for case in self.cases:
            if self.study.create_recorder(case).decision_rule != "interval":
                raise DepthwallError(
                    f'{case.id} has decision_rule="point_estimate" and reads sequential evidence;'
                    ' expected "interval", since a point estimate gives no rule for stopping'
                )
            self._get_runner(case)

    @property
    def last_look(self) -> Look:
        return self._looks[-1][0]

    def run_looks(self) -> None:
        sizes = plan_look_sizes(max(self.study.get_sampling_plan(bound).unit_count for bound in self.members))
        lock_times = {case: self.study.get_lock_time(case) for case in self.cases}
        for index in range(len(sizes)):
            look = Look(sizes, index)
            outcomes = {
                case: self._get_outcome(case, look) for case in self.cases if case not in self._final_outcomes
            }
            self._looks.append((look, {case.id: outcome for case, outcome in outcomes.items()}))
            if outcomes and len(sizes) > 1:
                self.report_progress(self._format_progress(*self._looks[-1]))
            unsettled_times = [lock_times[case] for case in outcomes if not outcomes[case].is_settled]
            if outcomes and not unsettled_times:
                return
            self._final_outcomes |= {
                case: outcomes[case] for case in outcomes if lock_times[case] < min(unsettled_times)
            }

    def build_trace(self, bound: BoundEvidence, replies_hashes: Sequence[str | None]) -> SequentialTrace:
        plan, (last_look, last_outcomes) = self.study.get_sampling_plan(bound), self._looks[-1]
        is_futile = any(outcome.verdict is Verdict.INCONCLUSIVE for outcome in last_outcomes.values())
        stop_reason: StopReason = "exhausted" if last_look.is_final else "futile" if is_futile else "decided"
        looks = [
            LookResult(
                items=plan.count_items(look),
                verdicts={id: outcome.verdict for id, outcome in outcomes.items()},
                checks={id: outcome.checks for id, outcome in outcomes.items() if outcome.checks},
                replies_hash=replies_hashes[look.index],
            )
            for look, outcomes in self._looks
        ]
        return SequentialTrace(
            look_sizes=last_look.sizes,
            planned_items=len(plan.used_task_ids),
            planned_calls=plan.call_count,
            looks=looks,
            stop_reason=stop_reason,
        )

    def _compute_outcome(self, case: Case, look: Look) -> _Outcome:
        """`case` may also be a gate that reads none of this run's evidence."""
        gates = [
            self._final_outcomes.get(gate) or self._get_outcome(gate, look)
            for gate in find_gates(case, self.study.cases)
        ]
        if blocking_gates := [gate for gate in gates if gate.verdict is not Verdict.CONFIRMED]:
            return _Outcome(Verdict.STOPPED, any(gate.is_settled for gate in blocking_gates))
        recorder = self.study.create_recorder(case)
        with use_recorder(recorder):  # another sequential run's evidence sets the recorder's look
            records = {
                bound.evidence.name: self.study.prepare_records(
                    case, bound, self.get_look_records(bound, look)
                )
                if bound in self.members
                else self.study.get_case_records(case, bound)
                for bound in case.evidence
            }
        if case in self.cases:
            recorder.look = look
        result = RuleResult(
            recorder,
            self._get_runner(case).run_rule(records, recorder),
            exploratory=case.prediction.exploratory,
            cut_off=count_cut_off(records.values()),
            conditions=frozenset().union(*(part.columns["condition"] for part in records.values())),
        )
        return _Outcome(result.verdict, case not in self.cases or result.is_settled, _list_checks(result))

    def _format_progress(self, look: Look, outcomes: Mapping[str, _Outcome]) -> str:
        plan, parts = self.study.get_sampling_plan(self.bound), []
        for id, outcome in outcomes.items():
            checks = [
                f"{Figure(value=check.value, interval=check.interval)}"
                f" {check.relation} {format_number(check.threshold)}"
                for check in outcome.checks[:MAX_CHECKS_IN_PROGRESS]
            ]
            status = outcome.verdict if outcome.is_settled else "undecided"
            parts.append(f"{id} {', '.join(checks)}".rstrip() + f": {status}")
        item_counts = f"{plan.count_items(look):,} of {len(plan.used_task_ids):,} items"
        return escape_unprintable(
            f"{self.bound.key}, look {look.index + 1}, {item_counts}: {'; '.join(parts)}"
        )


def _list_checks(result: RuleResult) -> list[LookCheck]:
    checks = []
    for comparison in result.recorder.comparisons:
        deciding_range = result.get_evaluator(comparison).get_deciding_range(comparison)
        point = comparison.estimate.point
        checks.append(
            LookCheck(
                figure=comparison.estimate.name,
                relation=comparison.relation,
                threshold=float(comparison.threshold),
                value=None if point is None else round_interval((point, point))[0],
                interval=deciding_range and round_interval(deciding_range),
            )
        )
    return checks


def count_cut_off(evidence: Iterable[Records]) -> list[CutOff]:
    """Count from the records and not from the replies, so that `verify` can repeat it for any look."""
    counts = Counter[tuple[str, str | None, bool]]()
    for records in evidence:
        if records.has("cut_off") and any(columns := records.columns["cut_off"]):
            models = records.columns["model"] if records.has("model") else [None] * len(records)
            counts.update(zip(records.columns["condition"], models, columns, strict=True))
    return [
        CutOff(condition, model, count, count + counts[condition, model, False])
        for (condition, model, is_cut_off), count in counts.items()
        if is_cut_off
    ]


def describe_early_stop(evidence: Sequence[EvidenceResult]) -> list[str]:
    """Return the notes that a prediction gets from its sequential evidence."""
    traces = [(result.sequential, result.tokens.replies) for result in evidence if result.sequential]
    if not traces or (trace := traces[0][0]).stop_reason == "exhausted":
        return []
    planned_calls, call_count = (
        sum(other_trace.planned_calls for other_trace, _ in traces),
        sum(count for _, count in traces),
    )
    note = f"stopped early, at {trace.items:,} of {trace.planned_items:,} items"
    if planned_calls > call_count:
        note += f", which saved {planned_calls - call_count:,} of {planned_calls:,} model calls"
    if trace.stop_reason == "futile":
        return [f"{note}: the remaining items could hardly have decided what is inconclusive"]
    return [f"{note}; an estimate at an early stop tends to be too large (too far from its threshold)"]


@dataclass(eq=False)
class SequentialEvaluator:
    """Evaluates one study's sequential evidence live. Each set of linked evidence has one run."""

    study: SequentialStudy
    evaluator: Evaluator
    _runs: dict[BoundEvidence, SequentialRun | Exception] = field(default_factory=dict)
    _evaluations: dict[BoundEvidence, tuple[LookSequence, ResultBuilder]] = field(default_factory=dict)

    def evaluate_evidence(self, bound: BoundEvidence) -> EvidenceResult:
        if bound not in self._runs:
            self._run_looks(bound)
        if isinstance(run := self._runs[bound], Exception):
            raise run
        records = self._get_look_records(bound, run.last_look)
        looks, build_result = self._evaluations.pop(bound)
        result = build_result(records)
        result.sequential = run.build_trace(bound, looks.replies_hashes)
        return result

    def _run_looks(self, bound: BoundEvidence) -> None:
        progress = partial(print, file=self.evaluator.pool.progress, flush=True)
        run = SequentialRun(self.study, bound, self.study.cases, self._get_look_records, progress)
        self._runs |= dict.fromkeys(
            run.members,
            DepthwallError(
                f"A prediction on the evidence {bound.key} has a gate whose own sequential evidence"
                f" waits for {bound.key}; expected gates that do not lead back to it"
            ),
        )
        try:
            for case in run.cases:  # each rule decides when the others stop
                self.study.check_lock(case)
            run.run_looks()
        except Exception as error:  # it is raised again for each prediction
            self._runs |= dict.fromkeys(run.members, error)
            raise
        self._runs |= dict.fromkeys(run.members, run)
        for member in run.members:  # `verify` needs all the records that determined the stop
            if member != bound and member in self._evaluations:
                self.study.get_records(member)

    def _get_look_records(self, bound: BoundEvidence, look: Look) -> Records:
        if bound not in self._evaluations:
            self._evaluations[bound] = self.evaluator.start_looks(bound)
        return self._evaluations[bound][0].advance_to_look(look)
