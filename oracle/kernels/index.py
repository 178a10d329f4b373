"""Goals of one length, laid out so that a state is tested against 512 of them at a time.

Each goal has a column, and each position and residue a row of bits: the goals that allow it. In a large
index similar goals are adjacent, and every row ends with a bit for each block of columns that has any set.
"""

from oracle.kernels.bits import count_bits, find_lowest_bit
from oracle.kernels.goals import ANY_RESIDUE, OPS_FIELD, PREDICATES_FIELD, TOTAL_FIELD
from oracle.kernels.heap import allocate_structs, allocate_words, free_block
from oracle.kernels.intern_table import InternTable, get_row
from oracle.kernels.jit import inline, kernel
from oracle.kernels.pointers import Cells, Words, as_cells, as_words, offset_pointer, struct
from oracle.kernels.vectors import (
    LANES,
    MODULUS,
    compute_residue_offsets,
    intersect_rows,
    intersect_with_union,
)

INDEXED_REQUIRED_SETS = 2
"""These have rows too, after the positions'. They are read only where many goals are left."""
MAX_SORT_KEY_RESIDUES = 8
"""Goals are sorted by their first position that allows at most this many residues."""


@struct
class GoalIndex:
    bits: Words
    words: int  # of columns, in a row
    stride: int  # from one row to the next
    tails: Words  # for each column, what follows the goal's positions
    offsets: Cells  # scratch space from here on
    goals: Words
    blocks: Words


@inline
def _get_sort_key(goal: Words, n: int) -> int:
    for i in range(n):
        if count_bits(goal[i]) <= MAX_SORT_KEY_RESIDUES:
            return 1 + i * MODULUS + int(find_lowest_bit(goal[i]))
    return 0


@kernel
def _assign_columns(owner: Words, goals: InternTable, n: int) -> Words:
    """Each goal's column, by a counting sort."""
    columns, starts = allocate_words(owner, goals.size), allocate_words(owner, n * MODULUS + 2)
    for goal in range(goals.size):
        columns[goal] = _get_sort_key(as_words(get_row(goals, goal)[0]), n)
        starts[columns[goal] + 1] += 1
    for key in range(n * MODULUS):
        starts[key + 1] += starts[key]
    for goal in range(goals.size):
        key = columns[goal]
        columns[goal] = starts[key]
        starts[key] += 1
    free_block(starts)
    return columns


@kernel
def _build_block_summary(index: GoalIndex, n: int) -> None:
    for row in range(n * MODULUS):
        bits = offset_pointer(index.bits, row * index.stride)
        for word in range(index.words):
            block = word // LANES
            bits[index.words + (block >> 6)] |= (bits[word] != 0) << (block & 63)


@kernel
def build_index(owner: Words, goals: InternTable, n: int) -> GoalIndex:
    index: GoalIndex = allocate_structs(owner, GoalIndex, 1)
    words = (goals.size + 63) >> 6
    is_large = words > 2 * LANES and n > 0
    stride = words + (words - 1) // (64 * LANES) + 1 if is_large else words
    sets = n + INDEXED_REQUIRED_SETS
    index.words, index.stride, index.bits = words, stride, allocate_words(index, sets * MODULUS * stride)
    index.tails = allocate_words(index, goals.size * PREDICATES_FIELD)
    index.goals = allocate_words(index, 2 * LANES + n)
    index.blocks, index.offsets = (
        offset_pointer(index.goals, LANES),
        as_cells(offset_pointer(index.goals, 2 * LANES)),
    )
    wildcards = allocate_words(index, sets * words)
    columns = _assign_columns(index, goals, n) if is_large else as_words(0)
    for number in range(goals.size):
        goal, column = as_words(get_row(goals, number)[0]), columns[number] if is_large else number
        for i in range(PREDICATES_FIELD):
            index.tails[column * PREDICATES_FIELD + i] = goal[n + i]
        word, bit = column >> 6, 1 << (column & 63)
        for i in range(sets):
            residues = goal[i] & ANY_RESIDUE
            if residues == ANY_RESIDUE:
                wildcards[i * words + word] |= bit
                continue
            while residues:
                index.bits[(i * MODULUS + find_lowest_bit(residues)) * stride + word] |= bit
                residues &= residues - 1
    for i in range(sets):
        for word in range(words):
            wildcard_bits = wildcards[i * words + word]
            for row in range(i * MODULUS, (i + 1) * MODULUS if wildcard_bits else 0):
                index.bits[row * stride + word] |= wildcard_bits
    if is_large:
        _build_block_summary(index, n)
    return index


@inline
def _intersect_lanes(index: GoalIndex, first_word: int, end_word: int, n: int, result: Words) -> int:
    """Intersect the state's rows from word `first_word` on. Flag the nonzero words before `end_word`."""
    lanes: int = intersect_rows(
        offset_pointer(index.bits, first_word), MODULUS * index.stride, index.offsets, n, result
    )
    return lanes & ((1 << min(end_word - first_word, LANES)) - 1)


@inline
def _match_block(index: GoalIndex, first_word: int, n: int, present_residues: int, total: int) -> int:
    ops, lanes = 0, _intersect_lanes(index, first_word, index.words, n, index.goals)
    if n and lanes and (count_bits(lanes) > 2 or count_bits(index.goals[find_lowest_bit(lanes)]) > 3):
        for required_set in range(n, n + INDEXED_REQUIRED_SETS):
            lanes &= intersect_with_union(
                offset_pointer(index.bits, required_set * MODULUS * index.stride + first_word),
                index.offsets,
                n,
                index.goals,
            )
    while lanes:
        goals, column = index.goals[find_lowest_bit(lanes)], 64 * (first_word + find_lowest_bit(lanes))
        lanes &= lanes - 1
        while goals:
            tail = offset_pointer(index.tails, PREDICATES_FIELD * (column + find_lowest_bit(goals)))
            meets_requirements = (
                (tail[0] & present_residues != 0)
                & (tail[1] & present_residues != 0)
                & (tail[2] & present_residues != 0)
            )
            ops |= tail[OPS_FIELD] & -(meets_requirements & tail[TOTAL_FIELD] >> total)
            goals &= goals - 1
    return ops


@kernel
def _match_large_index(index: GoalIndex, n: int, present_residues: int, total: int) -> int:
    ops = 0
    for first_word in range(index.words, index.stride, LANES):
        lanes = _intersect_lanes(index, first_word, index.stride, n, index.blocks)
        while lanes:
            blocks = index.blocks[find_lowest_bit(lanes)]
            block = 64 * (first_word - index.words + find_lowest_bit(lanes))
            lanes &= lanes - 1
            while blocks:
                ops |= _match_block(
                    index, LANES * (block + find_lowest_bit(blocks)), n, present_residues, total
                )
                blocks &= blocks - 1
    return ops


@inline
def find_matching_ops(index: GoalIndex, values: Cells, n: int) -> int:
    """The operations of the goals that a state meets."""
    present_residues, total = compute_residue_offsets(values, n, index.stride, index.offsets)
    present_residues, total = (
        present_residues | 1 << MODULUS,
        total % MODULUS,
    )  # even an empty state meets NO_REQUIREMENT
    if index.stride > index.words:
        return _match_large_index(index, n, present_residues, total)
    ops = 0
    for first_word in range(0, index.words, LANES):
        ops |= _match_block(index, first_word, n, present_residues, total)
    return ops
