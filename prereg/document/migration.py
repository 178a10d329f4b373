"""Convert reports of formats 1 and 2. Only the loader that calls it reads the format.

Every later field has a default, so an old report validates as it is, and is completed here.
Format 1 had the charts of its four studies built in. `format1.json` keeps them as data, and never changes.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

from prereg.document.report import RunReport
from prereg.document.study import StudyResult
from prereg.presentation import Chart, Presentation, Table
from prereg.verdicts.status import Registration

_USER_STUDY = "study"
"""The name given to a user's study, since format 1 stored no study names."""


def migrate_format1_report(report: RunReport) -> None:
    """Fill in, in place, what a report of format 1 did not record."""
    provenance, reference, format1_data = report.provenance, report.reference, _load_format1_data()
    report.legacy_intervals = True
    provenance.options = _rebuild_options(report)
    if report.studies:  # a bundle holds a report that was already completed
        return
    for id, result in report.predictions.items():
        result.study = _find_study(id, result.statement)
        if result.registration is Registration.REGISTERED:
            evidence = filter(None, map(report.evidence.get, result.evidence))
            has_model = any(evidence_result.tokens.replies for evidence_result in evidence)
            result.not_locked = list_format1_lock_gaps(id, result.statement, has_model)
        if result.study != _USER_STUDY:
            reference.label, reference.credit = format1_data["label"], format1_data["credit"]
            reference.faults[id] = format1_data["faults"].get(id, [])
    for name in dict.fromkeys(result.study for result in report.predictions.values()):
        report.studies[name] = StudyResult(
            folder="." if name == _USER_STUDY else name,
            lock_hash=provenance.lock_hash,
            seed=provenance.seeds.get("run"),
            page=_build_presentation(name).build_page(report.get_study_figures(name)),
        )
    for evidence_result in report.evidence.values():
        evidence_result.per_task = _compute_task_aurocs(evidence_result.records)


@cache
def _load_format1_data() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("format1.json").read_bytes()))


def _find_study(id: str, statement: str) -> str:
    for name, study in _load_format1_data()["studies"].items():
        if study["statements"].get(id.partition("[")[0]) == statement:
            return str(name)
    return _USER_STUDY


def _build_presentation(name: str) -> Presentation:
    """A user's study got every built-in chart for which it had figures."""
    format1_data = _load_format1_data()
    sources = (
        list(format1_data["studies"].values()) if name == _USER_STUDY else [format1_data["studies"][name]]
    )
    texts = {} if name == _USER_STUDY else {key: sources[0][key] for key in ("question", "headline", "terms")}
    return Presentation(
        charts=[Chart(**chart) for study in sources for chart in study["charts"]],
        tables=[Table(**table) for study in sources for table in study["tables"]],
        cells=format1_data["cells"],
        **texts,
    )


def list_format1_chart_names() -> list[str]:
    return [chart.name for chart in _build_presentation(_USER_STUDY).charts]


def list_format1_lock_gaps(id: str, statement: str, has_model: bool) -> list[str]:
    """Return the inputs of a prediction that a lock of format 1 did not cover."""
    gaps = ["files and environment variables", "module-level code that the rule does not name"]
    if _find_study(id, statement) != _USER_STUDY:
        gaps.append("the scoring code of built-in studies")
    if has_model:
        gaps += ["the model", "prompts asked after measuring"]
    return gaps


def _rebuild_options(report: RunReport) -> list[str]:
    provenance = report.provenance
    options = ["-k", " or ".join(dict.fromkeys(id.partition("[")[0] for id in report.predictions))]
    if provenance.published:
        return [*options, "--published", "DIR"]
    if provenance.model:
        options += ["--model", "@".join(filter(None, [provenance.model, provenance.revision]))]
    options += [argument for seed in provenance.seeds.values() for argument in ("--seed", str(seed))]
    return [*options, "--smoke"] if provenance.smoke else options


def _compute_task_aurocs(records: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, float]]:
    """Format 1 compared scorers by their AUROC within each task and length."""
    column_names = ("condition", "task", "length", "score", "live")
    if not all(name in records for name in column_names):
        return {}
    from prereg.statistics.significance import auroc

    strata: dict[tuple[Any, ...], list[tuple[float, bool]]] = {}
    for condition, task, length, score, live in zip(*(records[name] for name in column_names), strict=True):
        if isinstance(score, int | float) and isinstance(live, bool):
            strata.setdefault((condition, task, length), []).append((score, live))
    aurocs: dict[str, dict[str, list[Any]]] = {}
    for (condition, task, _), rows in strata.items():
        area = auroc([score for score, _ in rows], [live for _, live in rows])
        if area is not None:
            aurocs.setdefault(f"{condition} AUROC", {}).setdefault(task, []).append(area)
    return {
        name: {task: float(mean(areas)) for task, areas in tasks.items()} for name, tasks in aurocs.items()
    }
