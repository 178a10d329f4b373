"""Pruning by the set of letters in a state, where each operation only selects letters or permutes them.

No such operation recovers a letter. So a state can reach the output only if it holds all of the output's
letters, as they were before some sequence of the remaining steps' permutations. A set of letters is a word.
"""

from oracle.kernels.heap import allocate_structs, allocate_words
from oracle.kernels.jit import inline, kernel
from oracle.kernels.pointers import Cells, Words, offset_pointer, struct
from oracle.kernels.steps import MAP_LETTERS, ROW_WIDTH, Machine

MAX_LETTER_SETS = 64


@struct
class LetterSets:
    """A state with k steps left must contain one of the first `counts[k]` of the `masks`."""

    masks: Words
    counts: Words


@inline
def _get_letter_mask(letters: Cells, n: int) -> int:
    mask = 0
    for i in range(n):
        mask |= 1 << letters[i]
    return mask


@inline
def _add_mask(masks: Words, count: int, mask: int) -> int:
    """Return the new count. On overflow the last mask becomes the empty set, which every state contains."""
    for index in range(count):
        if masks[index] == mask:
            return count
    if count == MAX_LETTER_SETS:
        masks[count - 1] = 0
        return count
    masks[count] = mask
    return count + 1


@kernel
def create_letter_sets(owner: Words, machine: Machine, output: Cells, depth: int) -> LetterSets:
    sets: LetterSets = allocate_structs(owner, LetterSets, 1)
    sets.masks, sets.counts = allocate_words(sets, MAX_LETTER_SETS), allocate_words(sets, depth + 1)
    sets.masks[0], sets.counts[0], count, index = (
        _get_letter_mask(offset_pointer(output, 1), output[0]),
        1,
        1,
        0,
    )
    for steps_left in range(1, depth + 1):
        while index < sets.counts[steps_left - 1]:
            for op in range(machine.op_count):
                if machine.kinds[op] == MAP_LETTERS:
                    table, preimage = offset_pointer(machine.tables, op * ROW_WIDTH * ROW_WIDTH), 0
                    for letter in range(machine.permuted_letter_count):
                        preimage |= (sets.masks[index] >> table[letter] & 1) << letter
                    count = _add_mask(sets.masks, count, preimage)
            index += 1
        sets.counts[steps_left] = count
    return sets


@inline
def has_required_letters(sets: LetterSets, steps_left: int, letters: Cells, n: int) -> bool:
    absent_letters, match_count = ~_get_letter_mask(letters, n), 0
    for index in range(sets.counts[steps_left]):
        match_count += not sets.masks[index] & absent_letters
    return match_count > 0
