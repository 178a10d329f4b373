"""What each predicate about an operation's result implies of its input. See `oracle.kernels.predicates`."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from oracle.expressions import WORD_LIMIT, compute_range, find_variables, to_linear_form
from oracle.kernels import steps
from oracle.kernels.predicates import (
    ADJACENT_EQUAL,
    HAS_ASCENT,
    HAS_DESCENT,
    HAS_DUPLICATES,
    HAS_TWO_ASCENTS,
    HAS_TWO_DESCENTS,
    IS_UNSATISFIABLE,
    ORDER_PREDICATE_COUNT,
    VALUE_CLAMP,
)
from oracle.plans import OperationPlan
from substrates.domains import MAGNITUDE_LIMIT

Implications = dict[int, int]
Ranges = NDArray[np.int64]
"""Rows of a least and a greatest value."""

_RANGES = [
    *((value, value) for value in range(-21, 26)),
    *((lower_bound, WORD_LIMIT) for lower_bound in (1, 5, 10, 26, VALUE_CLAMP)),
    *((-WORD_LIMIT, -lower_bound) for lower_bound in (1, 5, 10, 22, VALUE_CLAMP)),
]
VALUE_PREDICATES = {limits: 1 << bit for bit, limits in enumerate(_RANGES, ORDER_PREDICATE_COUNT)}
"""Each says that some item lies in its range."""
HAS_ZERO = VALUE_PREDICATES[0, 0]
HAS_POSITIVE = VALUE_PREDICATES[1, WORD_LIMIT]
HAS_NEGATIVE = VALUE_PREDICATES[-WORD_LIMIT, -1]
UNCLAMPED_VALUES = range(1 - VALUE_CLAMP, VALUE_CLAMP)
LOW_RANGE, HIGH_RANGE = (-MAGNITUDE_LIMIT, -VALUE_CLAMP), (VALUE_CLAMP, MAGNITUDE_LIMIT)
VALUE_CLASSES = np.array([LOW_RANGE, *((value, value) for value in UNCLAMPED_VALUES), HIGH_RANGE])
"""The values that predicates cannot tell apart."""
EMPTY_RANGE = (WORD_LIMIT + 1, -WORD_LIMIT - 1)


def _find_overlaps(ranges: Ranges) -> NDArray[np.bool_]:
    """For each predicate of a value, which of `ranges` overlap its range."""
    lower_bound, upper_bound = np.array(_RANGES).T[:, :, None]
    return np.asarray((ranges[:, 0] <= upper_bound) & (ranges[:, 1] >= lower_bound))


PREDICATES_BY_VALUE = np.array(list(VALUE_PREDICATES.values()), np.uint64) @ _find_overlaps(VALUE_CLASSES)
"""For each class of values, the predicates that one of them gives."""


def _preserve_predicates(*predicates: int) -> Implications:
    return {predicate: predicate for predicate in predicates}


def _derive_value_implications(images: Iterable[Ranges]) -> Implications:
    """An image maps value classes to ranges. A predicate implies what all its source classes satisfy."""
    sources = np.logical_or.reduce([_find_overlaps(image) for image in images])
    implied_masks = np.bitwise_and.reduce(np.where(sources, PREDICATES_BY_VALUE, ~np.uint64(0)), axis=1)
    return dict(zip(VALUE_PREDICATES.values(), implied_masks.tolist(), strict=True))


def _compute_image(formula: ast.expr) -> Ranges:
    names = find_variables(formula)
    if len(names) != 1:
        return np.full_like(VALUE_CLASSES, (-WORD_LIMIT, WORD_LIMIT))
    results = map(eval(f"lambda {names.pop()}: {ast.unparse(formula)}"), UNCLAMPED_VALUES)
    return np.array(
        [
            compute_range(formula, LOW_RANGE),
            *((result, result) for result in results),
            compute_range(formula, HIGH_RANGE),
        ]
    )


def _compute_letter_image(table: Sequence[int]) -> Ranges:
    image = np.full_like(VALUE_CLASSES, EMPTY_RANGE)
    for letter, result in enumerate(table):
        if result != steps.STEP_FAILED:
            image[VALUE_CLAMP + min(letter, VALUE_CLAMP)] = (
                (result, result) if letter < VALUE_CLAMP else (0, len(table))
            )
    return image


def _derive_order_implications(sequences: Sequence[Sequence[int]]) -> Implications:
    """For the positions that a pick takes from each length, or the values that a map gives in order."""
    deltas = [
        [next_value - previous_value for previous_value, next_value in pairwise(sequence)]
        for sequence in sequences
    ]
    descents = max(sum(delta < 0 for delta in row) for row in deltas)
    order = (
        _preserve_predicates(HAS_DUPLICATES)
        if all(len(set(sequence)) == len(sequence) for sequence in sequences)
        else {}
    )
    if descents == 0:
        return order | _preserve_predicates(HAS_ASCENT, HAS_TWO_ASCENTS, HAS_DESCENT, HAS_TWO_DESCENTS)
    if all(delta <= 0 for row in deltas for delta in row):
        return order | {
            HAS_ASCENT: HAS_DESCENT,
            HAS_TWO_ASCENTS: HAS_TWO_DESCENTS,
            HAS_DESCENT: HAS_ASCENT,
            HAS_TWO_DESCENTS: HAS_TWO_ASCENTS,
        }
    return order | ({HAS_TWO_ASCENTS: HAS_ASCENT, HAS_TWO_DESCENTS: HAS_DESCENT} if descents == 1 else {})


def _derive_map_implications(values: Sequence[int]) -> Implications:
    order = _derive_order_implications([values])
    return order | _preserve_predicates(ADJACENT_EQUAL) if HAS_DUPLICATES in order else order


def _derive_implications(plan: OperationPlan) -> Iterator[Implications]:
    values = _preserve_predicates(*VALUE_PREDICATES.values())
    subsequence = _preserve_predicates(
        HAS_ASCENT, HAS_TWO_ASCENTS, HAS_DESCENT, HAS_TWO_DESCENTS, HAS_DUPLICATES
    )
    terms = dict(to_linear_form(plan.formulas[0])) if plan.formulas else {}
    match plan.kind:
        case steps.MAP | steps.ASSIGN:
            yield _derive_value_implications(map(_compute_image, plan.formulas))
            if plan.kind == steps.MAP and terms.keys() <= {"x", "1"}:
                yield _derive_map_implications([0, terms.get("x", 0)])
        case steps.MAP_LETTERS:
            yield from (
                _derive_value_implications([_compute_letter_image(plan.table)]),
                _derive_map_implications(plan.table),
            )
        case steps.KEEP:
            may_keep = _compute_image(plan.formulas[0]).any(axis=1, keepdims=True)
            yield from (
                _derive_value_implications([np.where(may_keep, VALUE_CLASSES, EMPTY_RANGE)]),
                values,
                subsequence,
            )
        case steps.KEEP_LETTERS:
            yield from (_derive_value_implications([_compute_letter_image(plan.table)]), subsequence)
        case steps.PICK:
            position_lists = [plan.get_positions(n) or [] for n in range(len(plan.lengths))]
            yield from (values, _derive_order_implications(position_lists))
            if all(
                abs(next_value - previous_value) == 1
                for row in position_lists
                for previous_value, next_value in pairwise(row)
            ):
                yield _preserve_predicates(ADJACENT_EQUAL)
        case steps.SORT_UP | steps.SORT_DOWN:
            yield (
                values
                | _preserve_predicates(HAS_DUPLICATES)
                | {HAS_DESCENT if plan.kind == steps.SORT_UP else HAS_ASCENT: IS_UNSATISFIABLE}
            )
        case steps.UNIQUE | steps.DEDUP:
            yield (
                values
                | subsequence
                | {HAS_DUPLICATES if plan.kind == steps.UNIQUE else ADJACENT_EQUAL: IS_UNSATISFIABLE}
            )
        case steps.PAIRS if terms == {"right": 1, "left": -1}:
            yield {
                HAS_POSITIVE: HAS_ASCENT,
                HAS_NEGATIVE: HAS_DESCENT,
                HAS_ZERO: ADJACENT_EQUAL | HAS_DUPLICATES,
            }
        case steps.SCAN if terms == {"max(total, x)": 1}:
            yield values | {HAS_DESCENT: IS_UNSATISFIABLE, HAS_ASCENT: HAS_ASCENT}
        case steps.SCAN if terms == {"total": 1, "x": 1}:
            yield _preserve_predicates(HAS_POSITIVE, HAS_NEGATIVE) | {
                HAS_ASCENT: HAS_POSITIVE,
                HAS_DESCENT: HAS_NEGATIVE,
                ADJACENT_EQUAL: HAS_ZERO,
            }
        case steps.CHUNKS if all(min_length == n for n, (min_length, _) in enumerate(plan.lengths)):
            yield values | subsequence | _preserve_predicates(ADJACENT_EQUAL)
        case steps.CHUNKS if terms == {"total": 1, "x": 1}:
            yield _preserve_predicates(HAS_POSITIVE, HAS_NEGATIVE)


def build_implication_table(plan: OperationPlan) -> list[int]:
    """For each of the 64 predicates, those that must then hold before the operation."""
    table = [0] * 64
    for implications in _derive_implications(plan):
        for predicate, implied_mask in implications.items():
            table[predicate.bit_length() - 1] |= implied_mask
    return table
