"""Assign each record to a cell: a group of tasks, such as a level, in which outcomes are counted."""

from collections.abc import Sequence
from typing import Any

from prereg.document import EvidenceResult, RunReport
from prereg.presentation import FIELD_PATTERN
from prereg.render.formatting import format_identifier

DEFAULT_CELL = "all"
MAX_INFERRED_CELLS = 24
MAX_DECLARED_CELLS = 240
_NON_CELL_COLUMNS = {
    *("task", "condition", "sample", "model", "reply", "outcome", "success", "missing", "cluster"),
    *("score", "thinking_tokens", "answer", "chosen_index", "token_count", "byte_count"),
}


def assign_cells(report: RunReport) -> dict[str, list[str]]:
    """Return the cell of each row, for each evidence that has replies."""
    templates = {
        key: study.page.cells
        for name, study in report.studies.items()
        for key in report.get_study_evidence(name)
    }
    return {
        key: _apply_templates(result, templates.get(key) or _infer_templates(result))
        for key, result in report.evidence.items()
        if "reply" in result.records
    }


def _apply_templates(evidence: EvidenceResult, templates: Sequence[str]) -> list[str]:
    cells = [DEFAULT_CELL] * len(evidence.get_column("task"))
    for template in reversed(templates):
        columns = [name for name, _ in FIELD_PATTERN.findall(template)]
        keys = list(zip(*map(evidence.get_column, columns), strict=True))
        labels = {key: _fill_template(template, key) for key in set(keys) if None not in key}
        if keys and len(labels) <= MAX_DECLARED_CELLS:
            cells = [labels.get(key, cell) for key, cell in zip(keys, cells, strict=True)]
    return cells


def _fill_template(template: str, values: Sequence[Any]) -> str:
    remaining_values = iter(values)
    return FIELD_PATTERN.sub(lambda _: str(next(remaining_values)), template)


def _infer_templates(evidence: EvidenceResult) -> list[str]:
    """Use the first column that partitions the tasks into a few groups."""
    rows = [row for row, reply in enumerate(evidence.get_column("reply")) if reply]
    tasks = [evidence.records["task"][row] for row in rows]
    task_count = len(set(tasks))
    for name, column in evidence.records.items():
        values = [column[row] for row in rows]
        if name in _NON_CELL_COLUMNS or not set(map(type, values)) <= {str, int}:
            continue
        if column == evidence.records.get("cluster"):
            continue
        has_few_values = 2 <= len(set(values)) <= min(MAX_INFERRED_CELLS, task_count / 3)
        is_constant_per_task = len(set(zip(tasks, values, strict=True))) == task_count
        if has_few_values and is_constant_per_task and FIELD_PATTERN.fullmatch(f"{{{name}}}"):
            return [f"{format_identifier(name)} {{{name}}}"]
    return []
