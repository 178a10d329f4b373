"""Facts derived from operation shapes: which operations are equivalent, and how each changes a sum.

A set of operations is a 64-bit mask. A substrate with more operations gets no equivalences.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from oracle.expressions import to_linear_form
from oracle.kernels import steps
from oracle.kernels.goals import NOT_LINEAR
from oracle.kernels.steps import MAX_EQUIVALENCE_LENGTH, MAX_FILTER_MAGNITUDE
from oracle.kernels.vectors import MODULUS
from oracle.plans import OperationPlan
from substrates.substrate import Operation

OperationSets = NDArray[np.uint64]
MAX_OPS = 64


def _get_effect_key(plan: OperationPlan, n: int) -> Hashable | None:
    """A key that two operations share only if they are equivalent on `n` items."""
    if plan.kind == steps.PICK and n < min(MAX_EQUIVALENCE_LENGTH, len(plan.lengths)):
        return plan.kind, repr(plan.get_positions(n))
    if plan.kind in (steps.MAP, steps.ASSIGN):
        return plan.kind, *map(to_linear_form, plan.formulas)
    return None


def find_equivalent_ops(plans: Sequence[OperationPlan]) -> OperationSets:
    """The equivalent operations, by length and operation. The last row covers all greater lengths."""
    sets = np.zeros((MAX_EQUIVALENCE_LENGTH + 1, len(plans)), np.uint64)
    for n in range(MAX_EQUIVALENCE_LENGTH + 1 if len(plans) <= MAX_OPS else 0):
        effects = [_get_effect_key(plan, n) or op for op, plan in enumerate(plans)]
        for op, effect in enumerate(effects):
            sets[n, op] = sum(
                1 << equivalent_op
                for equivalent_op, other_effect in enumerate(effects)
                if other_effect == effect
            )
    return sets


def find_keeping_filters(operations: Sequence[Operation], plans: Sequence[OperationPlan]) -> OperationSets:
    """For each integer of small magnitude, the filters that keep it. The last entry has every filter."""
    sets = np.zeros(2 * MAX_FILTER_MAGNITUDE + 1, np.uint64)
    for op, plan in enumerate(plans if len(plans) <= MAX_OPS else ()):
        if plan.kind == steps.KEEP:
            retained_values = operations[op].function(range(-MAX_FILTER_MAGNITUDE, MAX_FILTER_MAGNITUDE))
            sets[np.array([*retained_values, MAX_FILTER_MAGNITUDE]) + MAX_FILTER_MAGNITUDE] |= np.uint64(
                1 << op
            )
    return sets


def get_total_offset(plan: OperationPlan) -> int:
    """The constant added to each item, or NOT_LINEAR if the input's sum does not determine the result's.

    Except for chunks, this applies only to results that are as long as their input.
    """
    terms = dict(to_linear_form(plan.formulas[0])) if plan.formulas else {}
    match plan.kind:
        case steps.MAP if terms.keys() <= {"x", "1"}:
            return terms.get("1", 0) % MODULUS
        case steps.CHUNKS if terms == {"total": 1, "x": 1}:
            return 0
        case steps.PICK:
            position_lists = [plan.get_positions(n) or [] for n in range(len(plan.lengths))]
            return 0 if all(len(set(row)) == len(row) for row in position_lists) else NOT_LINEAR
        case steps.KEEP | steps.SORT_UP | steps.SORT_DOWN | steps.UNIQUE | steps.DEDUP:
            return 0
    return NOT_LINEAR
