"""Working backward: what must a state look like, a few steps before the output?

A *goal* gives, for each position, the set of residues modulo 60 that may stand there, as the bits of one
word. (Sums, products and remainders by 2 to 6 all respect that modulus.) It also has *required sets*, of
which one member must occur somewhere (all that is known before a sort or a filter), and the set of the
items' total. Pulling the output back through an operation gives goals for one step earlier.
Goals are necessary conditions only: they say which operations are viable.
"""

from oracle.kernels.bits import count_bits, find_lowest_bit
from oracle.kernels.intern_table import InternTable, create_intern_table, get_next_row, get_row, intern_row
from oracle.kernels.jit import inline, kernel
from oracle.kernels.pointers import Cells, Words, as_words, offset_pointer
from oracle.kernels.predicates import IS_UNSATISFIABLE, get_implied_predicates
from oracle.kernels.steps import (
    ASSIGN,
    CHUNKS,
    DEDUP,
    KEEP,
    KEEP_LETTERS,
    MAP,
    MAP_LETTERS,
    PAIRS,
    PICK,
    ROW_WIDTH,
    SCAN,
    SORT_DOWN,
    SORT_UP,
    UNIQUE,
    Machine,
    get_result_lengths,
)
from oracle.kernels.vectors import MODULUS

ANY_RESIDUE = (1 << MODULUS) - 1
UNARY_INPUT = 1
"""The `known_residues` side of a relation that has only one input."""
NO_RULE = -1
REQUIRED_SETS = 3
NO_REQUIREMENT = -1
NOT_LINEAR = -1
TOTAL_FIELD, OPS_FIELD, PREDICATES_FIELD = range(REQUIRED_SETS, REQUIRED_SETS + 3)
"""After a goal's positions come its required sets, its total, and a payload of operations and predicates."""


@inline
def _solve_relation(relation: Words, known_residues: int, result: int) -> int:
    """The residues of one input that can give `result`, when the other input is among `known_residues`."""
    if count_bits(known_residues) == 1 and count_bits(result) == 1:
        return int(relation[find_lowest_bit(known_residues) * MODULUS + find_lowest_bit(result)])
    if result == ANY_RESIDUE or count_bits(known_residues) * count_bits(result) > MODULUS:
        return ANY_RESIDUE
    input_residues = 0
    while known_residues:
        by_result = offset_pointer(relation, find_lowest_bit(known_residues) * MODULUS)
        known_residues &= known_residues - 1
        remaining_results = result
        while remaining_results:
            input_residues |= by_result[find_lowest_bit(remaining_results)]
            remaining_results &= remaining_results - 1
    return input_residues


@inline
def _get_relation(machine: Machine, op: int, rule: int) -> Words:
    return offset_pointer(
        machine.relations, machine.rules[4 * (op * machine.rule_count + rule) + 3] * MODULUS * MODULUS
    )


@inline
def _union_residues(goal: Words, first_index: int, last_index: int) -> int:
    residues = 0
    for i in range(first_index, last_index + 1):
        residues |= goal[i]
    return residues


@inline
def _add_required_set(required_sets: Words, residues: int) -> None:
    """Keep the smallest sets, in an order that lets equal goals look equal."""
    if residues == ANY_RESIDUE:
        return
    for i in range(REQUIRED_SETS):
        size_order = count_bits(required_sets[i]) - count_bits(residues) or required_sets[i] - residues
        if not size_order:
            return
        if size_order > 0:
            required_sets[i], residues = residues, required_sets[i]


@inline
def _pull_back_required_sets(
    machine: Machine, op: int, goal: Words, m: int, required_sets: Words, n: int
) -> bool:
    kind = machine.kinds[op]
    for i in range(REQUIRED_SETS):
        required_sets[i] = NO_REQUIREMENT
    if kind in (SCAN, PAIRS, CHUNKS, ASSIGN):
        return True
    for i in range(REQUIRED_SETS):
        residues = goal[m + i]
        if residues == NO_REQUIREMENT:
            break
        if kind in (MAP, MAP_LETTERS):
            residues = _solve_relation(_get_relation(machine, op, 0), UNARY_INPUT, residues)
        if not residues:
            return False
        _add_required_set(required_sets, residues)
    if kind in (SORT_UP, SORT_DOWN) or (kind != PICK and n > m):  # where the items were is not known
        for i in range(m):
            _add_required_set(required_sets, goal[i])
    return True


@inline
def _rotate_residues(residues: int, shift: int) -> int:
    """Each of the residues, plus `shift`."""
    shift %= MODULUS
    return (residues << shift | residues >> (MODULUS - shift)) & ANY_RESIDUE


@inline
def _pull_back_total(machine: Machine, op: int, goal: Words, m: int, n: int) -> int:
    """The total is tracked only before a chunk sum, which loses every other constraint."""
    kind, offset = machine.kinds[op], machine.offsets[op]
    total: int = goal[m + TOTAL_FIELD]
    if offset == NOT_LINEAR or (kind != CHUNKS and n != m):
        return ANY_RESIDUE
    if kind == MAP and total != ANY_RESIDUE:
        return _solve_relation(
            _get_relation(machine, op, 0), UNARY_INPUT, _rotate_residues(total, (1 - n) * offset)
        )
    if kind == CHUNKS and n != m and total == ANY_RESIDUE:
        total = 1
        for i in range(m):
            total = (
                _rotate_residues(total, find_lowest_bit(goal[i])) if count_bits(goal[i]) == 1 else ANY_RESIDUE
            )
    return total


@inline
def _get_last_chunk_size(machine: Machine, op: int, n: int) -> int:
    """How many of n items it holds."""
    size = 1
    while size < n and get_result_lengths(machine, op, n - size)[0] == get_result_lengths(machine, op, n)[0]:
        size += 1
    return size


@inline
def _pull_back_goal(
    machine: Machine, op: int, goal: Words, m: int, input_goal: Words, n: int, guessed_residue: int
) -> bool:
    """Narrow `input_goal`, of length n, to the preimage of `goal`, of length m. False if it is empty."""
    kind = machine.kinds[op]
    relation = _get_relation(machine, op, 0)
    for i in range(n):
        input_goal[i] = ANY_RESIDUE
    if kind == PICK:
        positions = offset_pointer(machine.tables, (op * ROW_WIDTH + n) * ROW_WIDTH + 1)
        for i in range(m):
            input_goal[positions[i]] &= goal[i]
    elif kind in (MAP, MAP_LETTERS, SCAN):
        for i in range(n):
            known_residues = goal[i - 1] if kind == SCAN and i else UNARY_INPUT
            input_goal[i] = (
                goal[0] if kind == SCAN and not i else _solve_relation(relation, known_residues, goal[i])
            )
            if not input_goal[i]:
                return False
    elif kind == PAIRS:
        for i in range(m):
            if goal[i] != ANY_RESIDUE:
                if guessed_residue:  # the first constrained value is guessed, and the others follow from it
                    input_goal[i], guessed_residue = guessed_residue, 0
                input_goal[i + 1] = _solve_relation(relation, input_goal[i], goal[i])
    elif kind == ASSIGN:
        for rule in range(machine.rule_count):
            rule_fields = offset_pointer(machine.rules, 4 * (op * machine.rule_count + rule))
            position, known_position, target = rule_fields[0], rule_fields[1], rule_fields[2]
            if position != NO_RULE:
                known_residues = UNARY_INPUT if known_position == NO_RULE else input_goal[known_position]
                input_goal[target] &= _solve_relation(
                    _get_relation(machine, op, rule), known_residues, goal[position]
                )
    elif kind in (SORT_UP, SORT_DOWN):
        residues = _union_residues(goal, 0, m - 1)
        for i in range(n):
            input_goal[i] = residues
    elif kind == CHUNKS and n == m:  # every chunk is a single value
        for i in range(n):
            input_goal[i] = goal[i]
    elif kind == CHUNKS and _get_last_chunk_size(machine, op, n) == 1:
        input_goal[n - 1] = goal[m - 1]
    elif kind == CHUNKS and _get_last_chunk_size(machine, op, n) == 2 and goal[m - 1] != ANY_RESIDUE:
        input_goal[n - 2] = guessed_residue
        input_goal[n - 1] = _solve_relation(relation, guessed_residue, goal[m - 1])
    elif kind in (KEEP, KEEP_LETTERS, UNIQUE, DEDUP):
        may_keep = machine.filter_residues[2 * op]
        may_drop = machine.filter_residues[2 * op + 1] if n > m else 0
        prefix_union = 0
        for i in range(n):
            prefix_union |= goal[i] if i < m else 0
            from_start = i <= n - m or (kind == UNIQUE and n > m)
            input_goal[i] = (
                prefix_union if from_start else _union_residues(goal, i - (n - m), min(i, m - 1))
            ) & may_keep | may_drop
    for i in range(n):
        if not input_goal[i]:
            return False
    input_goal[n + TOTAL_FIELD] = _pull_back_total(machine, op, goal, m, n)
    return input_goal[n + TOTAL_FIELD] != 0 and _pull_back_required_sets(
        machine, op, goal, m, offset_pointer(input_goal, n), n
    )


@inline
def create_goal_table(owner: Words, n: int) -> InternTable:
    return create_intern_table(owner, 2 * (n + OPS_FIELD), 4)


@kernel
def create_output_goal(owner: Words, output: Cells, predicates: int) -> InternTable:
    m = output[0]
    goals = create_goal_table(owner, m)
    goal = as_words(get_next_row(goals))
    for i in range(m + REQUIRED_SETS):
        goal[i] = 1 << (output[i + 1] % MODULUS) if i < m else NO_REQUIREMENT
    goal[m + TOTAL_FIELD], goal[m + PREDICATES_FIELD] = ANY_RESIDUE, predicates
    intern_row(goals, 2 * (m + OPS_FIELD))
    return goals


@inline
def count_guesses(machine: Machine, op: int, m: int, n: int) -> int:
    """Where two values give one, each residue of the first gives a sharp goal, in place of one empty goal."""
    kind = machine.kinds[op]
    return (
        MODULUS
        if m and (kind == PAIRS or (kind == CHUNKS and _get_last_chunk_size(machine, op, n) == 2))
        else 1
    )


@kernel
def pull_back_goals(
    machine: Machine, op: int, next_goals: InternTable, m: int, goals: InternTable, n: int
) -> None:
    """Add to `goals`, of length n, every way into those of `next_goals`, and note that `op` takes it."""
    count, output_predicates, predicates = count_guesses(machine, op, m, n), 0, 0
    for index in range(next_goals.size):
        goal = as_words(get_row(next_goals, index)[0])
        if goal[m + PREDICATES_FIELD] != output_predicates:
            output_predicates = goal[m + PREDICATES_FIELD]
            predicates = get_implied_predicates(machine, op, output_predicates)
        for guess in range(0 if predicates & IS_UNSATISFIABLE else count):
            input_goal = as_words(get_next_row(goals))
            if _pull_back_goal(machine, op, goal, m, input_goal, n, 1 << guess):
                input_goal[n + OPS_FIELD], input_goal[n + PREDICATES_FIELD] = 0, predicates
                stored_goal = as_words(get_row(goals, intern_row(goals, 2 * (n + OPS_FIELD)))[0])
                stored_goal[n + OPS_FIELD] |= 1 << (op & 63)
                stored_goal[n + PREDICATES_FIELD] &= (
                    predicates  # only what holds for every way on from the goal
                )
