"""Builds a run's report from its studies' results."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.versions import get_versions
from prereg import document
from prereg.document import (
    REPORT_FORMAT,
    EvidenceResult,
    PredictionResult,
    Provenance,
    Reference,
    RunReport,
    TokenCounts,
)
from prereg.evaluation.cases import Case
from prereg.runner.results import create_empty_result
from prereg.runner.run import Run
from prereg.runner.study_run import StudyRun
from prereg.verdicts.status import Verdict


def build_run_report(
    run: Run, selected_cases: Sequence[Case], start_time: float, options: list[str]
) -> RunReport:
    results: dict[str, PredictionResult] = {}
    for case in selected_cases:
        study = run.studies[case.directory]
        notes = ["it was selected, but gave no verdict"]
        results[case.id] = study.results.get(case.id) or create_empty_result(case, Verdict.ERROR, notes)
        results[case.id].study = study.name
    studies = list(run.studies.values())
    for study in studies:
        results |= study.find_removed_predictions()
    evidence = {key: evidence_result for study in studies for key, evidence_result in study.evidence.items()}
    return RunReport(
        format=REPORT_FORMAT,
        provenance=_build_provenance(run, evidence, start_time, options),
        predictions=results,
        evidence=evidence,
        amendments=[amendment for study in studies for amendment in study.checker.lock.amendments],
        reference=_build_reference(studies),
        studies={study.name: _describe_study(study, run.working_directory) for study in studies},
    )


def _describe_study(study: StudyRun, working_directory: Path) -> document.StudyResult:
    evaluator, root = study.evaluator, study.project_root
    data_files = sorted(path for path in evaluator.data_files if path.is_relative_to(root))
    is_in_project = working_directory.is_relative_to(root.parent)
    relative_path = _get_relative_path(evaluator.directory, working_directory) if is_in_project else None
    return document.StudyResult(
        folder=_get_relative_path(evaluator.directory, study.project_root) or evaluator.directory.name,
        lock_hash=study.checker.lock.sha256,
        not_run=study.list_unselected_predictions(),
        seed=evaluator.seed,
        page=evaluator.study.build_page(study.collect_figures()),
        data_files=[path.relative_to(evaluator.directory, walk_up=True).as_posix() for path in data_files],
        path_from_working_directory=relative_path or ".",
    )


def _get_relative_path(path: Path, root: Path) -> str | None:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else None


def _build_reference(studies: Sequence[StudyRun]) -> Reference:
    """Return the published verdicts and figures that correspond to this run's."""
    reference = Reference()
    for study in studies:
        published = study.evaluator.study.published
        if published is None:
            continue
        figures = set(study.collect_figures()).union(*(result.figures for result in study.results.values()))
        reference.label, reference.credit = published.model, published.credit
        for fault, ids in published.faults.items():
            for id in study.results.keys() & ids.split():
                reference.faults.setdefault(id, []).append(fault)
        if published.reference and published.reference.exists():
            try:
                stored_reference = Reference.model_validate_json(published.reference.read_bytes())
            except ValueError as error:
                raise DepthwallError(
                    f"Invalid reference={published.reference}; expected the output of `depthwall reference`"
                ) from error
            reference.verdicts |= {
                id: verdict for id, verdict in stored_reference.verdicts.items() if id in study.results
            }
            reference.figures |= {
                name: figure for name, figure in stored_reference.figures.items() if name in figures
            }
    reference.faults = dict(sorted(reference.faults.items()))
    return reference


def _join_values(models: Sequence[dict[str, Any]], key: str) -> str | None:
    return (
        ", ".join(dict.fromkeys(str(provenance[key]) for provenance in models if provenance.get(key))) or None
    )


def _build_provenance(
    run: Run, evidence: dict[str, EvidenceResult], start_time: float, options: list[str]
) -> Provenance:
    studies, opened_models = list(run.studies.values()), list(run.pool.open_models.values())
    models = [model.provenance() for model in opened_models]
    if run.options.published:
        published_runs = [study.evaluator.study.published for study in studies]
        models = [
            {"model": earlier_run.model, "backend": "published records"}
            for earlier_run in published_runs
            if earlier_run
        ][:1]
    summary_keys = ("model", "revision", "backend", "versions")
    details = (
        {key: value for key, value in models[0].items() if key not in summary_keys}
        if len(models) == 1
        else {}
    )
    seeds = {study.name: study.evaluator.task_seed for study in studies}
    if len(set(seeds.values())) == 1:
        seeds = {"run": studies[0].evaluator.task_seed}
    root = studies[0].project_root
    totals = {
        name: sum(getattr(evidence_result.tokens, name) for evidence_result in evidence.values())
        for name in TokenCounts.model_fields
    }
    return Provenance(
        model=_join_values(models, "model"),
        revision=_join_values(models, "revision"),
        backend=_join_values(models, "backend"),
        details=details,
        versions=get_versions()
        | {
            name: version for provenance in models for name, version in provenance.get("versions", {}).items()
        },
        seeds={} if run.options.published else seeds,
        lock_hash=" ".join(filter(None, (study.checker.lock.sha256 for study in studies))) or None,
        smoke=run.options.smoke,
        published=bool(run.options.published),
        store=None if run.options.published else _get_relative_path(run.get_store_directory(root), root),
        started=datetime.fromtimestamp(start_time, UTC).isoformat(timespec="seconds"),
        seconds=round(time.time() - start_time, 1),
        model_calls=sum(model.calls for model in opened_models),
        model_loads=sum(model.loads for model in opened_models),
        tokens=TokenCounts(**totals),
        models=[] if run.options.published else models,
        options=options,
    )
