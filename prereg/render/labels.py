"""Readable labels for figures, such as "360M minus 135M, on hard".

They are built from a figure's `Definition`. A figure without one keeps its name.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

from prereg.document import PredictionResult, RunReport
from prereg.document.definition import Definition
from prereg.render.formatting import format_identifier, join_words

type Filters = Mapping[str, list[str]]

BOUND_OPERATIONS = ("lower_bound", "upper_bound")
_LETTER = re.compile(r"[^\W\d_]")
_SUBJECT_COLUMNS = ("evidence", "model", "condition")
_SUCCESS_MEASURES = {"share": "success rate", "rate": "solve rate"}


def _count_common_prefix(sequences: list[list[str]]) -> int:
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sequences, strict=False))))


def shorten_model_names(names: Iterable[str]) -> dict[str, str]:
    """Drop the words that all names share, provided that what remains still identifies each model."""
    basenames = {name: name.rpartition("/")[2] for name in names}
    tokens = [re.split(r"([-_: ])", basename) for basename in basenames.values()]
    prefix_length = _count_common_prefix(tokens)
    suffix_length = _count_common_prefix([parts[::-1] for parts in tokens])
    remainders = [
        "".join(parts[prefix_length : len(parts) - suffix_length]).strip("-_: ") for parts in tokens
    ]
    for candidates in (remainders, list(basenames.values())):
        if len(set(candidates)) == len(candidates) and all(map(_LETTER.search, candidates)):
            return dict(zip(basenames, candidates, strict=True))
    return {name: name for name in basenames}


def describe_measure(definition: Definition) -> str:
    statistic, column = definition.statistic or "", format_identifier(definition.column)
    if definition.column == "success" and statistic in _SUCCESS_MEASURES:
        return _SUCCESS_MEASURES[statistic]
    templates = {"share": "“{}” rate", "rate": "“{}” rate by task", "mean": "mean {}", "median": "median {}"}
    return templates[statistic].format(column) if statistic in templates else statistic


def describe_choice(definition: Definition) -> str:
    """Say how a figure ranks among its candidates. The key of `max` or `min` need not be their value."""
    values = {candidate.name: candidate.figure.value for candidate in definition.candidates}
    known_values = [value for value in values.values() if value is not None]
    ranks: dict[float | None, str] = {
        min(known_values, default=0): "the lowest",
        max(known_values, default=0): "the highest",
    }
    return ranks.get(values.get(definition.name), "one")


def is_proportion(definition: Definition) -> bool:
    """Whether the figure is a proportion, or is derived from proportions alone."""
    if definition.operands:
        return all(
            is_proportion(operand) for operand in definition.operands if operand.operation != "constant"
        )
    return definition.operation == "statistic" and definition.statistic not in ("mean", "median")


def strip_bound(definition: Definition) -> Definition:
    return strip_bound(definition.operands[0]) if definition.operation in BOUND_OPERATIONS else definition


class Contrast(NamedTuple):
    """The two sides of a difference, with what they have in common factored out."""

    left: str
    right: str
    measure: str = ""
    """Empty if the labels of the sides include their measures."""
    scope: str = ""


class FigureLabeler:
    def __init__(self, prediction: PredictionResult, report: RunReport | None = None) -> None:
        evidence = filter(None, map(report.evidence.get, prediction.evidence)) if report else []
        models = {str(name) for result in evidence for name in set(result.records.get("model", ())) - {None}}
        models.update(*map(_list_models, prediction.definitions.values()))
        self._short_names = shorten_model_names(sorted(models))
        self._definitions = prediction.definitions
        self._includes_evidence_key = len(prediction.evidence) > 1
        labels = {name: self.format_label(definition) for name, definition in self._definitions.items()}
        label_counts = Counter(labels.values())
        self._labels = {name: label for name, label in labels.items() if label_counts[label] == 1}

    def get_label(self, name: str) -> str:
        """Return the short label of a figure, or the long one where the short one would be ambiguous."""
        return self._labels.get(name) or self.get_long_label(name)

    def get_long_label(self, name: str) -> str:
        definition = self._definitions.get(name)
        return self.format_label(definition, is_long=True) if definition else name

    def replace_names(self, text: str) -> str:
        """Replace each generated figure name in a note with its label. One word could be ordinary prose."""
        names = [
            name for name, definition in self._definitions.items() if not definition.is_named and " " in name
        ]
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return (
            re.sub(rf"(?<!\w)(?:{pattern})(?!\w)", lambda match: self.get_label(match[0]), text)
            if names
            else text
        )

    def format_label(self, definition: Definition, is_long: bool = False) -> str:
        if definition.candidates:
            return f"{describe_choice(definition)} of {len(definition.candidates)} candidates"
        if definition.is_named:
            return definition.name
        if definition.operation in BOUND_OPERATIONS:
            operand = self._format_operand(definition.operands[0], is_long)
            return f"{format_identifier(definition.operation)} of {operand}"
        if contrast := self.get_contrast(definition, is_long):
            is_implied = not is_long and contrast.measure in _SUCCESS_MEASURES.values()
            measure = f"{contrast.measure} of " if contrast.measure and not is_implied else ""
            return ", ".join(
                filter(None, [f"{measure}{contrast.left} minus {contrast.right}", contrast.scope])
            )
        if (filters := _get_filters(definition)) is None:
            is_subset = definition.operation == "statistic" and definition.evidence
            return definition.name + (", on selected records" if is_subset else "")
        subject = self._format_subject(filters)
        measure = describe_measure(definition) + (f" of {subject}" if subject else "")
        return ", ".join(filter(None, [measure, _format_scope(filters, is_long)]))

    def get_contrast(self, definition: Definition, is_long: bool = False) -> Contrast | None:
        """Return the sides of a difference, or None for any other figure."""
        if definition.operation != "difference":
            return None
        left, right = definition.operands
        left_filters, right_filters = _get_filters(left), _get_filters(right)
        if (
            left_filters is None
            or right_filters is None
            or left_filters == right_filters
            or describe_measure(left) != describe_measure(right)
        ):
            return Contrast(self._format_operand(left, is_long), self._format_operand(right, is_long))
        shared_filters = {
            column: values for column, values in left_filters.items() if right_filters.get(column) == values
        }
        left_label, right_label = (
            self._format_side(
                {column: values for column, values in filters.items() if column not in shared_filters}
            )
            for filters in (left_filters, right_filters)
        )
        subject = self._format_subject(shared_filters)
        scope = ", ".join(
            filter(None, [subject and f"for {subject}", _format_scope(shared_filters, is_long)])
        )
        return Contrast(left_label, right_label, describe_measure(left), scope)

    def _format_operand(self, operand: Definition, is_long: bool) -> str:
        label = self.format_label(operand, is_long)
        return (
            f"({label})"
            if not (operand.is_named or operand.candidates) and (operand.operands or ", " in label)
            else label
        )

    def _format_subject(self, filters: Filters) -> str:
        names = {"model": self._short_names}
        return " ".join(
            "/".join(names.get(column, {}).get(value, value) for value in filters[column])
            for column in _SUBJECT_COLUMNS
            if column in filters and (column != "evidence" or self._includes_evidence_key)
        )

    def _format_side(self, filters: Filters) -> str:
        subject, values = self._format_subject(filters), _format_values(filters)
        label = " on ".join(filter(None, [subject, values])) or "all"
        return f"({label})" if ", " in label else label


def _list_models(definition: Definition) -> set[str]:
    children = map(_list_models, definition.operands + definition.candidates)
    return set((definition.selection or {}).get("model", ())).union(*children)


def _get_filters(definition: Definition) -> Filters | None:
    """Return the rows of an unnamed statistic of records, or None for any other figure."""
    is_statistic = definition.operation == "statistic" and not definition.candidates
    if definition.is_named or not is_statistic or definition.selection is None:
        return None
    return ({"evidence": [definition.evidence]} if definition.evidence else {}) | definition.selection


def _format_values(filters: Filters) -> str:
    return ", ".join(
        _format_filter(format_identifier(column), values)
        for column, values in filters.items()
        if column not in _SUBJECT_COLUMNS
    )


def _format_filter(column: str, values: list[str]) -> str:
    """A word stands for itself, as in "hard". Any other value needs its column, as in "depth 3"."""
    if values in (["True"], ["False"]):
        return column if values == ["True"] else f"not {column}"
    is_word = all(value[:2].isalpha() and len(value) > 2 for value in values)
    needs_column = not is_word or {"True", "False", "None", "yes"} & set(values)
    return (f"{column} " if needs_column else "") + "/".join(values)


def _format_scope(filters: Filters, is_long: bool) -> str:
    if not is_long:
        return (values := _format_values(filters)) and f"on {values}"
    clauses = [
        f"{format_identifier(column)} is {join_words(values, 'or')}"
        for column, values in filters.items()
        if column not in _SUBJECT_COLUMNS
    ]
    return f"where {join_words(clauses)}" if clauses else ""
