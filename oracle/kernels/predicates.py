"""What all of the examples together say of their states, some steps before the outputs.

A *predicate* is something that is true of at least one example's state, such as that it holds a 7 or is not
sorted. A set of them is a word. See `oracle.predicates` for how they pass through each operation.
"""

from oracle.kernels.bits import find_lowest_bit
from oracle.kernels.jit import inline, kernel
from oracle.kernels.pointers import Cells, offset_pointer
from oracle.kernels.steps import ROW_WIDTH, Machine

# Some neighbours ascend, descend or are equal. Two items anywhere are equal. No state can be as required.
ORDER_PREDICATE_COUNT = 7
(
    HAS_ASCENT,
    HAS_TWO_ASCENTS,
    HAS_DESCENT,
    HAS_TWO_DESCENTS,
    ADJACENT_EQUAL,
    HAS_DUPLICATES,
    IS_UNSATISFIABLE,
) = (1 << i for i in range(ORDER_PREDICATE_COUNT))
VALUE_CLAMP = 100
"""The other predicates test values, clamped to this magnitude."""


@kernel
def compute_output_predicates(machine: Machine, examples: Cells, count: int) -> int:
    """Those of the outputs."""
    predicates = 0
    for example in range(count):
        output, order = offset_pointer(examples, (2 * example + 1) * ROW_WIDTH), 0
        for i in range(1, output[0] + 1):
            predicates |= machine.predicates_by_value[
                VALUE_CLAMP + max(-VALUE_CLAMP, min(VALUE_CLAMP, output[i]))
            ]
            for j in range(1, i):
                predicates |= HAS_DUPLICATES if output[j] == output[i] else 0
            if i > 1 and output[i - 1] < output[i]:
                order |= HAS_TWO_ASCENTS if order & HAS_ASCENT else HAS_ASCENT
            elif i > 1 and output[i - 1] > output[i]:
                order |= HAS_TWO_DESCENTS if order & HAS_DESCENT else HAS_DESCENT
            elif i > 1:
                order |= ADJACENT_EQUAL
        predicates |= order
    return predicates


@inline
def get_implied_predicates(machine: Machine, op: int, predicates: int) -> int:
    """The predicates before `op`, given those after it."""
    input_predicates = 0
    while predicates:
        input_predicates |= machine.implications[64 * op + find_lowest_bit(predicates)]
        predicates &= predicates - 1
    return input_predicates
