"""A depth-first traversal of a graph on one input, which builds a new graph.

A graph is an `InternTable`. A node's row lists its edges as (operation, child) pairs, children precede their
parents, and the last node is the root. A leaf's row is (LEAF_MARKER, a number that sets it apart).
A node is created only if a path through it reaches the output, and nodes with equal edges are merged.
"""

from oracle.kernels.bits import find_lowest_bit
from oracle.kernels.heap import MEMORY_LIMIT, allocate_structs, allocate_words, check_memory_limit
from oracle.kernels.intern_table import (
    InternTable,
    clear_table,
    create_intern_table,
    get_next_row,
    get_row,
    intern_hashed_row,
    intern_row,
    prefetch_slot,
)
from oracle.kernels.jit import inline, kernel
from oracle.kernels.letter_sets import has_required_letters
from oracle.kernels.pointers import Cells, Words, as_cells, call_host, get_address, offset_pointer, struct
from oracle.kernels.pruning import ALL_OPS, Pruner, get_viable_ops, is_selective
from oracle.kernels.steps import (
    HOST_CALLBACK,
    POLL_REQUEST,
    STEP_FAILED,
    STOP_REASON,
    TRIES_ALL_OPS,
    VISIT_COUNT,
    Machine,
    apply_op,
    get_equivalent_ops,
)
from oracle.kernels.vectors import LANES, copy_cells, hash_row, rows_equal

LEAF_MARKER = -1
DEAD_NODE = -1
NOT_COMPUTED = 0
"""Replaces the viable operations where checking for a duplicate state first is faster."""
POLL_INTERVAL = 2048
"""The number of states visited between two checks of the deadline."""
MEMO_CAPACITY = 512
"""The number of memoized states, times 8 for each step left. Duplicates occur close together, and a state
with few steps left is faster to revisit than to fetch after a cache miss."""
BYTES_PER_STATE = 1000
"""Budget per memoized state. It far exceeds a state's size, so the memo uses a small part of the budget."""


@struct
class Transition:
    """An edge that a state has taken."""

    op: int
    equivalent_ops: int  # the operations that do the same here
    state: Cells  # where it leads: an old node, then the values. Once a step has failed, ~node and no values
    n: int
    viable_ops: int  # the operations worth trying from there, or NOT_COMPUTED
    hash_: int


@struct
class Level:
    """What a traversal keeps for one number of steps left."""

    states: InternTable  # each with its new node as payload
    max_states: int  # the capacity of the memo
    steps: Transition  # those of the state that is being followed
    nodes: Cells  # by operation, where they have led, or DEAD_NODE


@struct
class Traversal:
    machine: Machine
    shared: Words
    input_graph: InternTable
    output_graph: InternTable
    levels: Level
    is_filtering: int  # if not, there is no output to reach, and each output gets a leaf
    is_first: int  # whether the old graph holds every pipeline
    pruner: Pruner


@kernel
def _check_budget(shared: Words) -> None:
    check_memory_limit(shared, 0)
    if shared[STOP_REASON]:
        raise TimeoutError


@inline
def _find_next_op(ops: int, start: int) -> int:
    """The first member of a non-empty set of operations that is not below `start`."""
    remaining_ops = ops >> (start & 63)
    skipped_count: int = (
        find_lowest_bit(remaining_ops) if remaining_ops else 64 - (start & 63) + find_lowest_bit(ops)
    )
    return start + skipped_count


@kernel
def add_leaf(graph: InternTable, number: int) -> int:
    get_next_row(graph)[0], get_next_row(graph)[1] = LEAF_MARKER, number
    return intern_row(graph, 2)


@inline
def _apply_ops(traversal: Traversal, steps_left: int, state: Cells, n: int, ops: int) -> int:
    """Apply those of `ops` that the state's old node has. Returns how many steps that gave."""
    machine, shared, steps = (
        traversal.machine,
        traversal.shared,
        offset_pointer(traversal.levels, steps_left).steps,
    )
    has_failed, values = state[0] < 0, offset_pointer(state, 1)
    edges, width = get_row(traversal.input_graph, ~state[0] if has_failed else state[0])
    shared[TRIES_ALL_OPS] = has_all_ops = width == 2 * machine.op_count
    count, edge = 0, -1
    while ops:
        edge = _find_next_op(ops, edge + 1) if has_all_ops else edge + 1
        if 2 * edge >= width:
            break
        op, child, step = edges[2 * edge], edges[2 * edge + 1], offset_pointer(steps, count)
        if not ops >> (op & 63) & 1:
            continue
        step.op = op
        step.equivalent_ops = get_equivalent_ops(machine, op, values, n) & ops if traversal.is_first else 0
        ops &= ~step.equivalent_ops
        m = (
            STEP_FAILED
            if has_failed
            else apply_op(machine, shared, op, values, n, offset_pointer(step.state, 1))
        )
        step.state[0], step.n = ~child if m == STEP_FAILED else child, max(m, 0)
        count += m != STEP_FAILED or not traversal.is_filtering
    return count


@inline
def _prune_transitions(traversal: Traversal, steps_left: int, count: int) -> int:
    """Move the transitions that survive the cheap checks to the front, and return their count."""
    steps, kept_count = offset_pointer(traversal.levels, steps_left).steps, 0
    checks_letters = traversal.is_filtering and traversal.machine.permuted_letter_count
    for index in range(count):
        step, viable_ops = offset_pointer(steps, index), ALL_OPS
        values, n = offset_pointer(step.state, 1), step.n
        if traversal.is_filtering and steps_left == 1:
            if n != traversal.pruner.output[0] or not rows_equal(
                values, offset_pointer(traversal.pruner.output, 1), n
            ):
                continue
        elif traversal.is_filtering and is_selective(traversal.pruner, steps_left - 1, n):
            viable_ops = get_viable_ops(traversal.pruner, steps_left - 1, values, n)
            if not viable_ops:
                continue
        elif checks_letters and not has_required_letters(
            traversal.pruner.letter_sets, steps_left - 1, values, n
        ):
            continue
        elif traversal.is_filtering:
            viable_ops = NOT_COMPUTED
        destination = offset_pointer(steps, kept_count)
        destination.state, step.state = step.state, destination.state
        destination.op = step.op
        destination.equivalent_ops = step.equivalent_ops
        destination.n = n
        destination.viable_ops = viable_ops
        destination.hash_ = hash_row(destination.state, n + 1)
        prefetch_slot(offset_pointer(traversal.levels, steps_left - 1).states, destination.hash_)
        kept_count += 1
    return kept_count


@inline
def _add_edges(level: Level, step: Transition, node: int) -> None:
    level.nodes[step.op], equivalent_ops = node, step.equivalent_ops
    while equivalent_ops:
        level.nodes[find_lowest_bit(equivalent_ops)] = node
        equivalent_ops &= equivalent_ops - 1


@kernel
def _intern_node(traversal: Traversal, level: Level) -> int:
    """The new node that has the level's edges, which are then reset."""
    edges, width = get_next_row(traversal.output_graph), 0
    for op in range(traversal.machine.op_count):
        edges[width], edges[width + 1] = op, level.nodes[op]
        width += 2 * (level.nodes[op] != DEAD_NODE)
        level.nodes[op] = DEAD_NODE
    return intern_row(traversal.output_graph, width)


@kernel
def _visit_state(traversal: Traversal, steps_left: int, state: Cells, n: int, ops: int) -> int:
    """The new node for a state of n values, trying only `ops`, or DEAD_NODE.

    Each stage takes all of the state's steps at once, so that their memory latencies overlap.
    """
    traversal.shared[VISIT_COUNT] += 1
    if not traversal.shared[VISIT_COUNT] & (POLL_INTERVAL - 1):
        call_host(traversal.shared[HOST_CALLBACK], POLL_REQUEST)
        _check_budget(traversal.shared)
    level = offset_pointer(traversal.levels, steps_left)
    next_level = offset_pointer(traversal.levels, steps_left - 1)
    has_edges = False
    transition_count = _apply_ops(traversal, steps_left, state, n, ops)
    for index in range(_prune_transitions(traversal, steps_left, transition_count)):
        step, next_id = offset_pointer(level.steps, index), next_level.states.size
        state_id = intern_hashed_row(next_level.states, step.state, step.n + 1, step.hash_)
        payload = offset_pointer(get_row(next_level.states, state_id)[0], step.n + 1)
        if state_id == next_id and steps_left == 1:
            payload[0] = add_leaf(traversal.output_graph, state_id)
        elif state_id == next_id:
            viable_ops = step.viable_ops
            if viable_ops == NOT_COMPUTED:
                viable_ops = get_viable_ops(
                    traversal.pruner, steps_left - 1, offset_pointer(step.state, 1), step.n
                )
            payload[0] = (
                _visit_state(traversal, steps_left - 1, step.state, step.n, viable_ops)
                if viable_ops
                else DEAD_NODE
            )
        if payload[0] != DEAD_NODE:
            _add_edges(level, step, payload[0])
            has_edges = True
        if next_level.states.size == next_level.max_states:
            clear_table(next_level.states)
    return _intern_node(traversal, level) if has_edges else DEAD_NODE


@kernel
def create_traversal(owner: Words, machine: Machine, shared: Words, max_depth: int) -> Traversal:
    """A traversal is reusable for any number of inputs."""
    traversal: Traversal = allocate_structs(owner, Traversal, 1)
    traversal.machine = machine
    traversal.shared = shared
    traversal.levels = allocate_structs(traversal, Level, max_depth + 1)
    op_count, cell_capacity = machine.op_count, machine.max_length + 1 + LANES
    for steps_left in range(max_depth + 1):
        level = offset_pointer(traversal.levels, steps_left)
        states = as_cells(allocate_words(traversal, op_count * cell_capacity // 2))
        level.steps = allocate_structs(traversal, Transition, op_count)
        level.nodes = as_cells(allocate_words(traversal, op_count))
        level.states = create_intern_table(traversal, machine.max_length + 1, 1)
        if steps_left:  # outputs are never evicted, since they identify the leaves
            level.max_states = min(
                (MEMO_CAPACITY << 3 * steps_left) - 1, shared[MEMORY_LIMIT] // BYTES_PER_STATE + 1
            )
        for op in range(op_count):
            offset_pointer(level.steps, op).state, level.nodes[op] = (
                offset_pointer(states, op * cell_capacity),
                DEAD_NODE,
            )
    return traversal


@kernel
def traverse_graph(
    traversal: Traversal, graph: InternTable, depth: int, input_value: Cells, pruner: Pruner, is_first: bool
) -> InternTable:
    """The paths from `input_value` to the pruner's output. With no pruner, all paths, by output."""
    traversal.input_graph = graph
    traversal.output_graph = create_intern_table(traversal, 2 * traversal.machine.op_count + 2, 0)
    traversal.pruner, traversal.is_filtering, traversal.is_first = pruner, get_address(pruner) != 0, is_first
    state = get_next_row(offset_pointer(traversal.levels, depth).states)
    copy_cells(input_value, state, input_value[0] + 1)
    state[0] = graph.size - 1
    _visit_state(traversal, depth, state, input_value[0], ALL_OPS)
    _check_budget(traversal.shared)
    for steps_left in range(depth):
        clear_table(offset_pointer(traversal.levels, steps_left).states)
    return traversal.output_graph
