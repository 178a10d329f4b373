"""An intern table of integer rows. It stores states, goals and graph nodes."""

from oracle.kernels.heap import allocate_structs, allocate_words, free_block, reallocate_words
from oracle.kernels.jit import inline, kernel
from oracle.kernels.pointers import Cells, Words, as_cells, as_words, offset_pointer, struct
from oracle.kernels.vectors import copy_cells, hash_row, prefetch_address, rows_equal

MIN_CAPACITY = 32
FAST_GROWTH_LIMIT = 4096
"""Below this size an array grows fourfold, and from then on twofold."""
ID_BITS = 0xFFFFFFFF


@struct
class InternTable:
    cells: Cells
    starts: Words  # row i is cells[starts[i]:starts[i + 1]]
    slots: Words  # open addressing: a row's hash above its id + 1; zero is free
    size: int
    capacity: int  # in rows; there are twice as many slots
    cell_capacity: int  # in cells
    max_width: int  # there is always capacity for one more row of this width
    payload_width: int  # trailing cells of each row that are not part of its key


@kernel
def create_intern_table(owner: Words, max_width: int, payload_width: int) -> InternTable:
    table: InternTable = allocate_structs(owner, InternTable, 1)
    table.capacity = MIN_CAPACITY
    table.cell_capacity = 4 * (max_width + payload_width)
    table.max_width = max_width + payload_width
    table.payload_width = payload_width
    table.cells = as_cells(allocate_words(table, table.cell_capacity // 2))
    table.slots = allocate_words(table, 2 * table.capacity)
    table.starts = allocate_words(table, table.capacity + 1)
    return table


@inline
def get_row(table: InternTable, index: int) -> tuple[Cells, int]:
    start = table.starts[index]
    return offset_pointer(table.cells, start), table.starts[index + 1] - start


@inline
def get_next_row(table: InternTable) -> Cells:
    """Where the next row is written, before `intern_row` takes it."""
    return offset_pointer(table.cells, table.starts[table.size])


@kernel
def _grow_table(table: InternTable) -> None:
    if table.starts[table.size] + table.max_width > table.cell_capacity:
        table.cell_capacity *= 4 if table.cell_capacity < FAST_GROWTH_LIMIT else 2
        table.cells = as_cells(reallocate_words(table, as_words(table.cells), table.cell_capacity // 2))
    if table.size == table.capacity:
        slot_count = 2 * table.capacity
        table.capacity *= 4 if table.capacity < FAST_GROWTH_LIMIT else 2
        table.starts = reallocate_words(table, table.starts, table.capacity + 1)
        slots, mask = allocate_words(table, 2 * table.capacity), 2 * table.capacity - 1
        for old_slot in range(slot_count):
            entry = table.slots[old_slot]
            if entry:
                slot = (entry >> 32) & mask
                while slots[slot]:
                    slot = (slot + 1) & mask
                slots[slot] = entry
        free_block(table.slots)
        table.slots = slots


@inline
def prefetch_slot(table: InternTable, hash_: int) -> None:
    """Begin to fetch what `intern_hashed_row` will read first."""
    prefetch_address(offset_pointer(table.slots, hash_ & (2 * table.capacity - 1)))


@inline
def intern_hashed_row(table: InternTable, row: Cells, width: int, hash_: int) -> int:
    """The id of a row, which is kept only if it is new. The rows may move."""
    tag = hash_ << 32
    slots, mask = table.slots, 2 * table.capacity - 1
    slot = (tag >> 32) & mask
    while slots[slot]:
        if slots[slot] & ~ID_BITS == tag:
            index: int = (slots[slot] & ID_BITS) - 1
            stored_row, stored_width = get_row(table, index)
            # Hashes can collide, so the rows are compared too.
            if stored_width == width + table.payload_width and rows_equal(stored_row, row, width):
                return index
        slot = (slot + 1) & mask
    index = table.size
    copy_cells(row, get_next_row(table), width)
    table.size = index + 1
    slots[slot], table.starts[index + 1] = tag | table.size, table.starts[index] + width + table.payload_width
    if table.size == table.capacity or table.starts[table.size] + table.max_width > table.cell_capacity:
        _grow_table(table)
    return index


@kernel
def intern_row(table: InternTable, width: int) -> int:
    """Intern the row that was written at `get_next_row`."""
    return intern_hashed_row(table, get_next_row(table), width, hash_row(get_next_row(table), width))


@kernel
def clear_table(table: InternTable) -> None:
    """The slots keep only the size that was needed, so that to clear few rows costs little."""
    while table.capacity > max(MIN_CAPACITY, 2 * table.size):
        table.capacity >>= 1
    table.size = 0
    for slot in range(2 * table.capacity):
        table.slots[slot] = 0
