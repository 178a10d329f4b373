"""The kernels' memory. Every block is charged to the budget, and is freed with the block that owns it."""

from typing import Any

from numba import types

from oracle.kernels.jit import kernel
from oracle.kernels.pointers import WORDS, Words, as_cells, as_words, get_address, instruction, offset_pointer
from oracle.kernels.vectors import LANES, copy_cells

HEADER_WORDS = 6
# The words before a block: its owner's next block, the word that points to it, the first block that it owns,
# its size, and the account that it is charged to.
NEXT_BLOCK, BACK_POINTER, FIRST_CHILD, BLOCK_BYTES, ACCOUNT_ADDRESS = range(-5, 0)
# The cells of an account. HOST_BYTES is what Python has allocated for the search.
MEMORY_LIMIT, ALLOCATED_BYTES, HOST_BYTES, PEAK_BYTES = range(4)

_calloc = types.ExternalFunction("calloc", types.int64(types.int64, types.int64))
_free = types.ExternalFunction("free", types.none(WORDS))


@kernel
def check_memory_limit(account: Words, size: int) -> None:
    total = account[ALLOCATED_BYTES] + account[HOST_BYTES] + size
    account[PEAK_BYTES] = max(account[PEAK_BYTES], total)
    if total > account[MEMORY_LIMIT]:
        raise MemoryError


@kernel
def allocate_root(account: Words, size: int) -> Words:
    """A block that nothing owns."""
    check_memory_limit(account, 8 * size)
    start = _calloc(HEADER_WORDS + size + LANES, 8)  # vectors may pass the end
    if not start:
        raise MemoryError
    account[ALLOCATED_BYTES] += 8 * size
    block = offset_pointer(as_words(start), HEADER_WORDS)
    block[BLOCK_BYTES], block[ACCOUNT_ADDRESS] = 8 * size, get_address(account)
    return block


@kernel
def allocate_words(owner: Words, size: int) -> Words:
    """`size` words, all zero."""
    block = allocate_root(as_words(owner[ACCOUNT_ADDRESS]), size)
    block[NEXT_BLOCK], block[BACK_POINTER] = (
        owner[FIRST_CHILD],
        get_address(offset_pointer(owner, FIRST_CHILD)),
    )
    if block[NEXT_BLOCK]:
        as_words(block[NEXT_BLOCK])[BACK_POINTER] = get_address(offset_pointer(block, NEXT_BLOCK))
    owner[FIRST_CHILD] = get_address(block)
    return block


@kernel
def free_block(block: Words) -> None:
    while block[FIRST_CHILD]:
        free_block(as_words(block[FIRST_CHILD]))
    if block[BACK_POINTER]:
        as_words(block[BACK_POINTER])[0] = block[NEXT_BLOCK]
    if block[NEXT_BLOCK]:
        as_words(block[NEXT_BLOCK])[BACK_POINTER] = block[BACK_POINTER]
    as_words(block[ACCOUNT_ADDRESS])[ALLOCATED_BYTES] -= block[BLOCK_BYTES]
    _free(offset_pointer(block, -HEADER_WORDS))


@kernel
def reallocate_words(owner: Words, block: Words, size: int) -> Words:
    """The block or, if it has fewer words than `size`, a longer copy in its place."""
    if 8 * size <= block[BLOCK_BYTES]:
        return block
    new_block = allocate_words(owner, size)
    copy_cells(as_cells(block), as_cells(new_block), block[BLOCK_BYTES] >> 2)
    free_block(block)
    return new_block


@instruction
def allocate_structs(_typing: Any, owner: Any, layout: Any, count: Any) -> Any:
    """The first of `count` structs, all zero."""

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        size = builder.mul(args[2], args[2].type(len(layout.instance_type.fields)))
        return context.get_function(allocate_words, WORDS(WORDS, types.int64))(builder, [args[0], size])

    return layout.instance_type(owner, layout, types.int64), emit_code
