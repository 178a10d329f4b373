"""Pruning: which operations can still take a state to the output.

Goals are expensive to compute. Each table counts its visits, and computes an operation's goals only once the
visits amortize that cost.
"""

from oracle.kernels.goals import count_guesses, create_goal_table, create_output_goal, pull_back_goals
from oracle.kernels.heap import allocate_structs, allocate_words, free_block
from oracle.kernels.index import GoalIndex, build_index, find_matching_ops
from oracle.kernels.intern_table import InternTable
from oracle.kernels.jit import inline, kernel
from oracle.kernels.letter_sets import LetterSets, create_letter_sets
from oracle.kernels.pointers import Cells, Words, get_address, offset_pointer, struct
from oracle.kernels.steps import OPAQUE, ROW_WIDTH, Machine, get_result_lengths

ALL_OPS = -1
"""Sets of operations are words in which operation i has bit i % 64."""
UNCACHED_INDEX_DEPTH = 3
"""With this many steps left, an index is too large for the cache."""


@struct
class GoalTable:
    """What is known of the states of one length, with one number of steps left."""

    goals: InternTable  # each with a mask of its operations as payload
    is_op_computed: Words  # for each operation, whether all of its goals are there
    is_complete: int  # whether that holds for every operation
    max_cost: int  # the largest cost limit so far for one operation's goals
    indexed_ops: int  # the operations that the index covers
    index: GoalIndex
    visit_count: int
    hit_count: int  # the visits that found a viable operation
    visits_at_refresh: int  # the visit count when the index was last refreshed


@struct
class Pruner:
    """The goal tables for one output."""

    machine: Machine
    output: Cells
    max_length: int  # of any state
    last_ops: int  # the operations that may come last
    tables: GoalTable  # by steps left, then by length
    letter_sets: LetterSets  # null unless `machine.permuted_letter_count` is set


@inline
def _get_table(pruner: Pruner, steps_left: int, n: int) -> GoalTable:
    table: GoalTable = offset_pointer(pruner.tables, steps_left * (pruner.max_length + 1) + n)
    return table


@inline
def _get_max_state_length(machine: Machine, example: Cells) -> int:
    return machine.max_length if machine.can_grow else example[0]


@kernel
def _can_be_last(machine: Machine, op: int, example: Cells) -> bool:
    for n in range(_get_max_state_length(machine, example), -1, -1):
        min_length, max_length = get_result_lengths(machine, op, n)
        if min_length <= example[ROW_WIDTH] <= max_length:
            return True
    return False


@kernel
def find_possible_last_ops(machine: Machine, examples: Cells, count: int) -> int:
    """The operations that can give every output its length."""
    possible_ops = 0
    for op in range(machine.op_count):
        example = 0
        while example < count and _can_be_last(
            machine, op, offset_pointer(examples, 2 * example * ROW_WIDTH)
        ):
            example += 1
        possible_ops |= (example == count) << (op & 63)
    return possible_ops


@kernel
def create_pruner(
    owner: Words, machine: Machine, example: Cells, depth: int, last_ops: int, predicates: int
) -> Pruner:
    """An example is the row of its input, and then that of its output."""
    pruner: Pruner = allocate_structs(owner, Pruner, 1)
    output, max_length = offset_pointer(example, ROW_WIDTH), _get_max_state_length(machine, example)
    pruner.machine, pruner.output, pruner.max_length, pruner.last_ops = machine, output, max_length, last_ops
    if machine.permuted_letter_count:
        pruner.letter_sets = create_letter_sets(pruner, machine, output, depth)
    pruner.tables = allocate_structs(pruner, GoalTable, (depth + 1) * (max_length + 1))
    for n in range(max_length + 1):
        _get_table(pruner, 0, n).is_complete = 1
    if output[0] <= max_length:
        _get_table(pruner, 0, output[0]).goals = create_output_goal(pruner, output, predicates)
    return pruner


@inline
def _count_goals(table: GoalTable) -> int:
    return table.goals.size if get_address(table.goals) else 0


@kernel
def _compute_goals(pruner: Pruner, steps_left: int, n: int, max_cost: int) -> bool:
    """Compute the goals of each operation that costs at most `max_cost`. Return whether all are computed."""
    machine, table = pruner.machine, _get_table(pruner, steps_left, n)
    if table.is_complete or max_cost <= table.max_cost:
        return table.is_complete != 0
    if not table.max_cost:
        table.is_op_computed = allocate_words(pruner, machine.op_count)
    table.max_cost, table.is_complete = max_cost, 1
    for op in range(machine.op_count):
        if table.is_op_computed[op] or (steps_left == 1 and not pruner.last_ops >> (op & 63) & 1):
            table.is_op_computed[op] = 1
            continue
        min_length, max_length = get_result_lengths(machine, op, n)
        max_length = min(max_length, pruner.max_length)
        cost = 0 if machine.kinds[op] < OPAQUE else max_cost + 1  # Python operations have no goals
        for m in range(max_length, min_length - 1, -1):
            next_table = _get_table(pruner, steps_left - 1, m)
            if cost > max_cost or not (
                next_table.is_complete or _compute_goals(pruner, steps_left - 1, m, max_cost)
            ):
                cost = max_cost + 1
                break
            cost += _count_goals(next_table) * count_guesses(machine, op, m, n) * (n + 8)
        if cost > max_cost:
            table.is_complete = 0
            continue
        table.is_op_computed[op] = 1
        if cost and not get_address(table.goals):
            table.goals = create_goal_table(pruner, n)
        for m in range(min_length, max_length + 1 if cost else 0):
            if _count_goals(_get_table(pruner, steps_left - 1, m)):
                pull_back_goals(machine, op, _get_table(pruner, steps_left - 1, m).goals, m, table.goals, n)
    return table.is_complete != 0


@kernel
def _refresh_index(pruner: Pruner, steps_left: int, n: int) -> None:
    table = _get_table(pruner, steps_left, n)
    table.visits_at_refresh = table.visit_count
    _compute_goals(pruner, steps_left, n, table.visit_count * pruner.machine.goal_budget_per_visit)
    indexed_ops = ALL_OPS
    for op in range(pruner.machine.op_count):
        indexed_ops &= ~((1 - table.is_op_computed[op]) << (op & 63))
    if indexed_ops != table.indexed_ops and _count_goals(table):
        if get_address(table.index):
            free_block(table.index)
        table.index = build_index(pruner, table.goals, n)
    table.indexed_ops = indexed_ops


@kernel
def get_viable_ops(pruner: Pruner, steps_left: int, values: Cells, n: int) -> int:
    """The operations that may take this state to the output in `steps_left` steps. No other can."""
    table = _get_table(pruner, steps_left, n)
    table.visit_count += 1
    if table.visit_count > 3 * table.visits_at_refresh + 3:
        _refresh_index(pruner, steps_left, n)
    ops = ~table.indexed_ops | (find_matching_ops(table.index, values, n) if get_address(table.index) else 0)
    table.hit_count += ops != 0
    return ops


@inline
def is_selective(pruner: Pruner, steps_left: int, n: int) -> bool:
    """Whether `get_viable_ops` rejects most states, at less than the cost of memoizing them."""
    table = _get_table(pruner, steps_left, n)
    return 4 * table.hit_count <= table.visit_count and (
        steps_left < UNCACHED_INDEX_DEPTH or not table.hit_count
    )
