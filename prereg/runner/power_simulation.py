"""Prepares a study for `depthwall power`: dry-run records to resample, and rules to run on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from depthwall.errors import DepthwallError
from model_arms.questions import Question, Reply
from prereg.evaluation.cases import BoundEvidence, Case
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.executors import DryRunExecutor, create_placeholder_reply
from prereg.evaluation.queries import ModelChoice
from prereg.evaluation.state import EvaluationState
from prereg.runner.run import Run
from prereg.runner.study_run import StudyRun
from prereg.statistics.power import PowerCurve, PowerSettings, compute_power_curves
from prereg.statistics.records import Records, Row
from prereg.statistics.simulation import DryRunEvidence
from prereg.statistics.study_simulator import MissingAssumptionError, SimulatedRule
from prereg.verdicts.alpha_spending import Look
from prereg.verdicts.decision import RuleResult

SIMULATION_SEED = "power"
"""Not the study's seed, so that the computed rows reveal nothing about the registered run."""
MAX_CONTRAST_TASKS = 1000
_KEY_COLUMNS = {"task", "condition", "sample", "model", "cluster", "asked"}


def _create_contrasting_replies(model: ModelChoice, questions: Sequence[Question]) -> list[Reply]:
    """Differ from the placeholders in every field, which exposes the columns that depend on replies."""
    replies = []
    for question in questions:
        placeholder, label_count = create_placeholder_reply(question), len(question.labels)
        replies.append(
            replace(
                placeholder,
                answer=question.labels[-1] if label_count else "1",
                labels={label: (index + 1) / label_count**3 for index, label in enumerate(question.labels)},
                forced=True,
                thinking_tokens=placeholder.thinking_tokens + 1,
                ended="length" if placeholder.ended == "stop" else placeholder.ended,
            )
        )
    return replies


def _index_first_rows(rows: Sequence[Row]) -> dict[tuple[object, ...], Row]:
    return {(row["task"], row["condition"], row.get("sample")): row for row in reversed(rows)}


def _find_reply_columns(
    state: EvaluationState, rows: Sequence[Row], contrast_rows: Sequence[Row]
) -> set[str]:
    """Return the columns that changed with the replies, and constant ones, which real replies may vary."""
    columns, contrast_index = {"success", *state.reply_columns}, _index_first_rows(contrast_rows)
    for key, row in _index_first_rows(rows).items():
        if other := contrast_index.get(key):
            columns.update(name for name, cell in row.items() if other.get(name) != cell)
    tasks = (registered.task for registered in state.tasks.values())
    task_columns = set[str]().union(
        *(getattr(task, "record_columns", None) or task.columns for task in tasks)
    )
    for name in set[str]().union(*rows) - task_columns - columns - _KEY_COLUMNS:
        cells = {row[name] for row in rows if name in row}
        if len(cells) == 1 and not isinstance(min(cells), str):
            columns.add(name)
    return columns - _KEY_COLUMNS


def _estimate_max_cost(evaluator: Evaluator, executor: DryRunExecutor) -> float | None:
    """Return an upper bound in dollars, or None unless every model is on a reachable server with a price."""
    total = 0.0
    for (_, name), queries in executor.queries.items():
        if not executor.models[name].spec.server:
            return None
        try:
            model = evaluator.pool.get(executor.models[name], evaluator.open_store())
            cost_bound = model.cost({query.question for query in queries}).dollars
        except DepthwallError:
            return None
        if cost_bound is None:
            return None
        total += cost_bound.pending_cost + cost_bound.stored_cost
    return total


def _dry_run_evidence(evaluator: Evaluator, bound: BoundEvidence) -> DryRunEvidence:
    executor, evidence = DryRunExecutor(), bound.evidence
    state, rows = evaluator.dry_run(bound, executor, run_measure_jobs=True, seed=SIMULATION_SEED)
    if state.logs:
        raise DepthwallError(
            f"Evidence {bound.key} reads `lab.results`; expected evidence that `power` can simulate"
        )
    conditions = {condition for condition, _ in executor.queries}
    has_only_derived_rows = bool(conditions) and not any(
        row["condition"] in conditions or "reply" in row for row in rows
    )
    for row in rows:
        is_from_model = row["condition"] in conditions or "reply" in row or bool(row.get("asked"))
        row["asked"] = has_only_derived_rows or is_from_model
        row.pop("missing", None)  # a judge finds no grade in a placeholder
    reply_columns: set[str] = set()
    if model_rows := [row for row in rows if row["asked"]]:
        run_contrast = partial(
            evaluator.dry_run,
            bound,
            DryRunExecutor(_create_contrasting_replies),
            run_measure_jobs=True,
            seed=SIMULATION_SEED,
        )
        try:
            _, contrast_rows = run_contrast(task_limit=MAX_CONTRAST_TASKS)
        except Exception:  # the evidence may require all of its items
            _, contrast_rows = run_contrast()
        reply_columns = _find_reply_columns(state, model_rows, contrast_rows)
    records = Records.of(rows)
    return DryRunEvidence(
        records,
        reply_columns & records.columns.keys(),
        evidence.strata,
        evidence.simulate,
        evidence.sequential,
        call_count=sum(map(len, executor.queries.values())),
        max_cost=_estimate_max_cost(evaluator, executor),
    )


def _create_simulated_rule(study: StudyRun, case: Case) -> SimulatedRule[BoundEvidence]:
    runner = study.create_rule_runner(case)

    def run_rule(records: Mapping[BoundEvidence, Records], look: Look | None) -> RuleResult:
        recorder = study.create_recorder(case)
        recorder.look = look
        errors = runner.run_rule({bound.evidence.name: part for bound, part in records.items()}, recorder)
        return RuleResult(recorder, errors)

    return SimulatedRule(case.evidence, run_rule)


def simulate_power(
    run: Run, cases: Iterable[Case], settings: PowerSettings
) -> dict[str, PowerCurve | MissingAssumptionError]:
    rules: dict[str, SimulatedRule[BoundEvidence]] = {}
    evidence: dict[BoundEvidence, DryRunEvidence] = {}
    for case in (case for case in cases if not case.prediction.exploratory):
        study = run.studies[case.directory]
        rules[case.id] = _create_simulated_rule(study, case)
        for bound in (bound for bound in case.evidence if bound not in evidence):
            evidence[bound] = _dry_run_evidence(study.evaluator, bound)
    return compute_power_curves(rules, evidence, settings)
