"""Filters for the page's list of replies: the links that set them, and the fields that they match."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from depthwall.text import escape_unprintable
from prereg.document.definition import Definition
from prereg.render.reply_index import Arm, IndexedReply
from prereg.render.reply_section import DisplayedTask, ReplySection, list_statuses
from prereg.render.run_groups import RunGroup
from prereg.render.tables import FigureCell
from prereg.render.view_model import FigureSource
from prereg.runs.replies import ReplyRecord

type _CellKey = tuple[str, str, str]
_CELL_FIELDS = ("model", "condition", "cell")


def encode_filter(**fields: object) -> str:
    """Values are made printable, as in `get_task_fields`, since HTML does not preserve every character."""
    return urlencode({name: escape_unprintable(value) for name, value in fields.items()})


def _normalize_name(text: str) -> str:
    return re.sub("[ _]", "", text).lower()


class ReplyLinker:
    """Figures are registered as they are linked, so the page must render its links before its replies."""

    def __init__(self, section: ReplySection, groups: Sequence[RunGroup]) -> None:
        self._section, self._has_several_groups = section, len(groups) > 1
        group_by_run = {run: group for group in groups for run in group.runs}
        self._replies: dict[tuple[RunGroup, str], list[IndexedReply]] = {}
        self._records_by_cell: dict[tuple[RunGroup, str], dict[_CellKey, list[ReplyRecord]]] = {}
        for reply in section.replies:
            key = group_by_run[reply.run], reply.arm.evidence
            cell_key = reply.arm.model, reply.arm.condition, reply.cell
            self._records_by_cell.setdefault(key, {}).setdefault(cell_key, []).append(reply.record)
            if reply.id in section.loaded_replies:
                self._replies.setdefault(key, []).append(reply)
        self._figures: dict[str, set[int]] = {}
        self._column_indexes: dict[tuple[RunGroup, str, str], dict[str, set[int]]] = {}

    def get_figure_filter(self, source: FigureSource | None, **fields: str) -> str | None:
        """Return the filter for the replies behind a figure, or None if they are unknown or not shown."""
        if source is None:
            return None
        if source.definition and (ids := self._select_replies(source, source.definition)):
            label = f"{source.name} ({source.group.title})" if self._has_several_groups else source.name
            while self._figures.setdefault(escape_unprintable(label), ids) != ids:
                label += "'"
            return encode_filter(figure=label, **fields)
        return None

    def _select_replies(self, source: FigureSource, definition: Definition) -> set[int]:
        if definition.operands:
            operands = [operand for operand in definition.operands if operand.operation != "constant"]
            selections = [self._select_replies(source, operand) for operand in operands]
            return set().union(*selections) if all(selections) else set()
        if definition.selection is None:
            return set()
        keys = [definition.evidence] if definition.evidence else source.evidence
        if len(keys) != 1:
            return set()
        replies, excluded_tasks = self._replies.get((source.group, keys[0]), []), set(source.excluded_tasks)
        ids = {reply.id for reply in replies if reply.record.task not in excluded_tasks}
        for column, values in definition.selection.items():
            index = self._get_column_index(source.group, keys[0], column)
            ids &= set().union(*(index.get(value, ()) for value in values))
        return ids

    def _get_column_index(self, group: RunGroup, evidence: str, column: str) -> dict[str, set[int]]:
        if (group, evidence, column) not in self._column_indexes:
            index = self._column_indexes[group, evidence, column] = {}
            for reply in self._replies.get((group, evidence), []):
                index.setdefault(str(self._section.loaded_replies[reply.id].cells.get(column)), set()).add(
                    reply.id
                )
        return self._column_indexes[group, evidence, column]

    def get_cell_filter(self, cell: FigureCell) -> str | None:
        return self.get_figure_filter(cell.source) or self._infer_filter(cell)

    def _infer_filter(self, cell: FigureCell) -> str | None:
        """Infer a filter from the cell's headings and name. Accept it only if it gives the same counts."""
        figure, source, headings = cell
        if not (figure and source and len(source.evidence) == 1):
            return None
        if (source_key := (source.group, source.evidence[0])) not in self._replies:
            return None
        records_by_cell, fields = self._records_by_cell[source_key], {}
        labels = set(map(_normalize_name, [*headings, *source.name.split(".")]))
        for field, values in zip(_CELL_FIELDS, map(set, zip(*records_by_cell, strict=True)), strict=True):
            matches = [value for value in values if _normalize_name(value) in labels]
            if field == "model" and not matches:  # a label such as "360M" is one word of a model's name
                matches = [
                    value
                    for value in values
                    if len(values) == 1 or labels & set(re.split("[-/ ]", value.lower()))
                ]
            if len(matches) == 1:
                fields[field] = matches[0]
        records = [
            record
            for key, cell_records in records_by_cell.items()
            if fields.items() <= set(zip(_CELL_FIELDS, key, strict=True))
            for record in cell_records
            if record.success is not None
        ]
        solved_tasks = [record.task for record in records if record.success]
        sample_counts = len(solved_tasks), len(records)
        task_counts = len(set(solved_tasks)), len({record.task for record in records})
        is_match = figure.counts in (sample_counts, task_counts)
        return encode_filter(evidence=source.evidence[0], **fields) if is_match else None

    def get_arm_filter(self, arm: Arm, **fields: str) -> str:
        return encode_filter(**arm._asdict(), **fields)

    def get_disagreement_filter(self, better_arm: Arm, worse_arm: Arm) -> str:
        return encode_filter(
            better=self._section.arm_labels[better_arm], worse=self._section.arm_labels[worse_arm]
        )

    @cached_property
    def _figures_by_reply(self) -> dict[int, list[str]]:
        labels: dict[int, list[str]] = {}
        for label, ids in self._figures.items():
            for id in ids:
                labels.setdefault(id, []).append(label)
        return labels

    def list_options(self) -> dict[str, list[str]]:
        """Return the values of each drop-down filter."""
        replies, arms = self._section.displayed_replies, list(self._section.arm_labels.values())
        values = {
            "show": ["disagreements"] * bool(self._section.disagreement_count)
            + list(self._section.status_counts),
            "model": [reply.arm.model for reply in replies],
            "evidence": [reply.arm.evidence for reply in replies],
            "condition": [reply.arm.condition for reply in replies],
            "cell": [reply.cell for reply in replies],
            "outcome": [reply.record.outcome for reply in replies],
            "better": arms if self._section.disagreement_count else [],
            "worse": arms if self._section.disagreement_count else [],
            "figure": list(self._figures),
        }
        return {
            name: list(map(escape_unprintable, dict.fromkeys(options))) for name, options in values.items()
        }

    def get_task_fields(self, displayed_task: DisplayedTask) -> dict[str, Any]:
        """Return what the script needs to filter a task without building its markup."""
        labels = self._section.arm_labels
        return {
            "task": escape_unprintable(displayed_task.task.task),
            "rates": [
                [escape_unprintable(labels[arm]), rate]
                for arm, rate in displayed_task.task.success_rates.items()
            ],
            "replies": list(self._list_reply_fields(displayed_task)),
        }

    def _list_reply_fields(self, displayed_task: DisplayedTask) -> Iterator[dict[str, Any]]:
        for arm, replies in displayed_task.columns.items():
            for reply, _ in replies:
                fields = arm._asdict() | {"arm": self._section.arm_labels[arm], "cell": reply.cell}
                fields |= {"outcome": reply.record.outcome, "reply": str(reply.id)}
                yield {name: escape_unprintable(value) for name, value in fields.items()} | {
                    "show": list_statuses(reply),
                    "figure": self._figures_by_reply.get(reply.id, []),
                }
