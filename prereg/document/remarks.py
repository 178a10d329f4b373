"""Caveats about a whole run. The terminal and every page show them beside the verdicts."""

from collections.abc import Iterator
from typing import Any

from model_arms.pricing import format_cost
from prereg.document.report import RunReport
from prereg.document.study import Amendment


def list_remarks(report: RunReport) -> list[str]:
    return [
        *_describe_run(report),
        *_describe_models(report),
        *_describe_evidence(report),
        *_describe_locks(report),
    ]


def _describe_run(report: RunReport) -> Iterator[str]:
    provenance = report.provenance
    if provenance.smoke:
        yield "This was a smoke run. It tests the software, and its figures are not results."
    if provenance.published:
        credit = f" Credit: {report.reference.credit}" if report.reference.credit else ""
        yield f"These verdicts come from the published records of {provenance.model}.{credit}"
    if report.legacy_intervals:
        yield "This report was written in format 1, whose intervals can be too narrow near 0 and 1."


def _describe_models(report: RunReport) -> Iterator[str]:
    provenance = report.provenance
    models = provenance.models or [{"model": provenance.model, **provenance.details}]
    if names := [str(model.get("model")) for model in models if model.get("thinking_mode") is False]:
        subject = f"{', '.join(names)} have" if len(names) > 1 else f"{names[0]} has"
        yield f"{subject} no thinking mode, and so answered directly unless a condition required a thought."
    for model in models:
        for sentence in [
            *(model.get("notes") or []),
            *(model.get("unhonoured") or []),
            *_describe_cost(model),
        ]:
            yield f"{model.get('model')}: {sentence}"


def _describe_cost(model: dict[str, Any]) -> Iterator[str]:
    if cost := model.get("cost"):
        yield (
            f"This run spent {format_cost(cost['spent'])}, at {cost['price']}. The replies that it used, "
            f"stored ones included, cost {format_cost(cost['replies'])}."
        )


def _describe_evidence(report: RunReport) -> Iterator[str]:
    for key, result in report.evidence.items():
        for condition, reason in result.unavailable.items():
            yield f"{key}: {condition} was not asked: {reason}"


def _describe_locks(report: RunReport) -> Iterator[str]:
    ids_by_gap: dict[str, list[str]] = {}
    for id, result in report.predictions.items():
        if result.not_locked:
            ids_by_gap.setdefault("; ".join(result.not_locked), []).append(id)
    for gap, ids in ids_by_gap.items():
        yield f"{', '.join(ids)}: first locked in an older format, which did not cover: {gap}."
    if not_run := [
        id for study in report.studies.values() for id in study.not_run if id not in report.predictions
    ]:
        yield f"Locked, but not run: {', '.join(not_run)}."
    groups: dict[str, list[Amendment]] = {}
    for amendment in report.amendments:
        groups.setdefault(str(amendment).removeprefix(amendment.id), []).append(amendment)
    for text, amendments in groups.items():
        ids = list(dict.fromkeys(amendment.id for amendment in amendments))
        yield ", ".join(ids) + (text.replace(" was ", " were ", 1) if len(ids) > 1 else text)
