"""One operation applied to one state, in compiled code."""

from typing import Any

from oracle.kernels.heap import PEAK_BYTES
from oracle.kernels.jit import entry, inline, kernel
from oracle.kernels.pointers import (
    Cells,
    Words,
    as_cells,
    as_struct,
    call_formula,
    call_host,
    offset_pointer,
    struct,
)
from oracle.kernels.vectors import copy_cells, count_below, count_equal, gather_cells
from substrates.domains import MAGNITUDE_LIMIT

ROW_WIDTH = 72
"""Capacity for the longest state and a cell for its length, in whole vectors."""
STEP_FAILED = -1
MAX_EQUIVALENCE_LENGTH = 16
"""Equivalent picks are precomputed below this length."""
MAX_FILTER_MAGNITUDE = 2048
"""The filters that keep a value are precomputed below this magnitude."""
UNKNOWN_RESULT = 0
"""In the table of a `TransitionTable`, a step that has not been run yet."""

# What an operation does. The first five are compiled from their expressions.
MAP, KEEP, SCAN, PAIRS, ASSIGN, CHUNKS, PICK, MAP_LETTERS, KEEP_LETTERS = range(9)
SORT_UP, SORT_DOWN, UNIQUE, DEDUP, OPAQUE, NUMBERED = range(9, 15)

# The cells of the `shared` array, which a search shares with Python. It begins with the memory counters.
MACHINE_ADDRESS, HOST_CALLBACK, STOP_REASON, TRIES_ALL_OPS, VISIT_COUNT, TABLE_ADDRESS, MESSAGE_OFFSET = (
    range(PEAK_BYTES + 1, PEAK_BYTES + 8)
)
SCRATCH_OFFSET, SHARED_SIZE = MESSAGE_OFFSET + ROW_WIDTH, MESSAGE_OFFSET + 3 * ROW_WIDTH
STOPPED_BY_HOST, OUT_OF_MEMORY = 1, 2  # the values of STOP_REASON, which is 0 while the search runs
POLL_REQUEST = -1


@struct
class Machine:
    """A substrate as arrays, each indexed by operation first."""

    op_count: int
    kinds: Words
    tables: Cells  # PICK: for each length, the result's length and its positions. *_LETTERS: by letter.
    lengths: Cells  # for each input length, the shortest and the longest result
    rule_count: int
    rules: Words  # (result position, known input, unknown input, relation); see `goals`
    relations: Words
    filter_residues: Words  # KEEP: the residues that it may keep, and those that it may drop
    equivalent_ops: Words  # this and the next are described in `oracle.equivalences`
    keeping_filters: Words
    predicates_by_value: Words  # and these two in `oracle.predicates`
    implications: Words
    offsets: Words  # what it adds to each item, if it turns a total into a total; see `oracle.equivalences`
    formulas: int  # the address of the generated function
    goal_budget_per_visit: int  # a goal of n items costs n + 8
    permuted_letter_count: int  # the alphabet's size where `letter_sets` applies, and otherwise 0
    max_length: int
    can_grow: int  # whether any result can be longer than its input


@inline
def get_result_lengths(machine: Machine, op: int, length: int) -> tuple[int, int]:
    """The shortest and the longest."""
    lengths = offset_pointer(machine.lengths, 2 * (op * ROW_WIDTH + length))
    return lengths[0], lengths[1]


@inline
def _sort_values(values: Cells, length: int, result: Cells, sign: int, keys: Cells) -> int:
    # Placing by rank takes more comparisons than insertion, but no branch that can be mispredicted.
    for i in range(length):
        keys[i] = sign * values[i] * 64 + i
    for i in range(length):
        result[count_below(keys, length, keys[i])] = values[i]
    return length


@inline
def _remove_duplicates(values: Cells, length: int, result: Cells) -> int:
    kept_count = 0
    for i in range(length):
        result[kept_count] = values[i]
        kept_count += not count_equal(values, i, values[i])
    return kept_count


@inline
def _remove_adjacent_duplicates(values: Cells, length: int, result: Cells) -> int:
    kept_count, previous_value = 0, MAGNITUDE_LIMIT
    for i in range(length):
        value = values[i]
        result[kept_count] = value
        kept_count, previous_value = kept_count + (value != previous_value), value
    return kept_count


@kernel
def _call_python(shared: Words, op: int, values: Cells, length: int, result: Cells) -> int:
    shared[MESSAGE_OFFSET] = length
    for i in range(length):
        shared[MESSAGE_OFFSET + 1 + i] = values[i]
    result_length: int = call_host(shared[HOST_CALLBACK], op)
    for i in range(result_length):
        result[i] = shared[MESSAGE_OFFSET + 1 + i]
    return result_length


@inline
def _look_up_transition(shared: Words, op: int, op_count: int, number: int, result: Cells) -> int:
    entry_index = number * op_count + op
    if as_cells(shared[TABLE_ADDRESS])[entry_index] == UNKNOWN_RESULT:
        shared[MESSAGE_OFFSET] = number
        call_host(shared[HOST_CALLBACK], op)
    result[0] = as_cells(shared[TABLE_ADDRESS])[entry_index]  # still unknown if the host has stopped
    return 1 if result[0] > UNKNOWN_RESULT else STEP_FAILED


@inline
def apply_op(machine: Machine, shared: Words, op: int, values: Cells, length: int, result: Cells) -> int:
    """Write the result and return its length, or STEP_FAILED."""
    kind = machine.kinds[op]
    result_length: int = 0
    if kind <= CHUNKS:
        result_length = call_formula(machine.formulas, op, values, length, result)
    elif kind == PICK:
        positions = offset_pointer(machine.tables, (op * ROW_WIDTH + length) * ROW_WIDTH)
        result_length = positions[0]
        gather_cells(values, offset_pointer(positions, 1), result, result_length)
    elif kind == MAP_LETTERS:
        letters, result_length = offset_pointer(machine.tables, op * ROW_WIDTH * ROW_WIDTH), length
        for i in range(length):
            result[i] = letters[values[i]]
    elif kind == KEEP_LETTERS:
        letters = offset_pointer(machine.tables, op * ROW_WIDTH * ROW_WIDTH)
        for i in range(length):
            value = values[i]
            result[result_length] = value
            result_length += letters[value] != STEP_FAILED
    elif kind <= SORT_DOWN:
        result_length = _sort_values(
            values,
            length,
            result,
            1 if kind == SORT_UP else -1,
            as_cells(offset_pointer(shared, MESSAGE_OFFSET)),
        )
    elif kind == UNIQUE:
        result_length = _remove_duplicates(values, length, result)
    elif kind == DEDUP:
        result_length = _remove_adjacent_duplicates(values, length, result)
    elif kind == NUMBERED:
        result_length = _look_up_transition(shared, op, machine.op_count, values[0], result)
    else:
        result_length = _call_python(shared, op, values, length, result)
    return result_length


@inline
def get_equivalent_ops(machine: Machine, op: int, values: Cells, n: int) -> int:
    """The operations that are known to do to this state what `op` does."""
    equivalent_ops: int = machine.equivalent_ops[min(n, MAX_EQUIVALENCE_LENGTH) * machine.op_count + op]
    if machine.kinds[op] != KEEP:
        return equivalent_ops
    equivalent_filters: int = machine.keeping_filters[2 * MAX_FILTER_MAGNITUDE]
    for i in range(n):
        if abs(values[i]) >= MAX_FILTER_MAGNITUDE:
            return equivalent_ops
        keeping_filters = machine.keeping_filters[values[i] + MAX_FILTER_MAGNITUDE]
        # Select the filters that agree with `op`: those that keep the value, or those that do not.
        equivalent_filters &= keeping_filters ^ ((keeping_filters >> (op & 63) & 1) - 1)
    return equivalent_filters


@kernel
def _run_on_state(shared: Words, pipeline: Words, depth: int, state: Cells) -> None:
    machine, n = as_struct(Machine, shared[MACHINE_ADDRESS]), int(state[0])
    values, result = (
        as_cells(offset_pointer(shared, SCRATCH_OFFSET)),
        as_cells(offset_pointer(shared, SCRATCH_OFFSET + ROW_WIDTH)),
    )
    copy_cells(offset_pointer(state, 1), values, n)
    for step in range(depth):
        if n != STEP_FAILED:
            n = apply_op(machine, shared, pipeline[step], values, n, result)
            values, result = result, values
    state[0] = n
    for i in range(ROW_WIDTH - 1):
        state[i + 1] = values[i] if i < n else 0


@entry
def run_pipeline(shared: Any, pipeline: Any, states: Any) -> None:
    """Take each state through one pipeline, in place. A row is a length or -1, the items, and zeros."""
    for index in range(len(states)):
        _run_on_state(
            offset_pointer(shared, 0),
            offset_pointer(pipeline, 0),
            len(pipeline),
            offset_pointer(states, index * ROW_WIDTH),
        )
