"""Device memory at fixed addresses, as CUDA graphs need: pages of keys and values, and recurrent states."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

PAGE_SLOTS = 64


class PooledIndex(int):
    """An index that returns to its pool when the last reference to it is dropped."""

    free_indices: list[int]

    def __del__(self) -> None:
        self.free_indices.append(int(self))


class TensorPool:
    """Tensors with `capacity` entries each, created on first use. An allocated index is valid in all of them.

    Index 0 is never allocated. It receives the keys of padding tokens, and is the all-zero recurrent state.
    """

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity, self._device = capacity, device
        self._free_indices = list(range(capacity, 0, -1))
        self._tensors: dict[object, Tensor] = {}

    def allocate_index(self) -> PooledIndex:
        if not self._free_indices:
            raise torch.OutOfMemoryError(f"Cache pool of capacity={self.capacity} has no free entry")
        index = PooledIndex(self._free_indices.pop())
        index.free_indices = self._free_indices
        return index

    def get_tensor(self, name: object, entry_shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = torch.zeros(
                self.capacity + 1, *entry_shape, dtype=dtype, device=self._device
            )
        return self._tensors[name]

    def get_entry_bytes(self) -> int:
        return sum(tensor[0].nbytes for tensor in self._tensors.values())


@dataclass
class PagedCache:
    """One group's page table. Forks share whole pages, which are never written again."""

    pool: TensorPool
    pages: list[PooledIndex] = field(default_factory=list)

    def allocate_slots(self, slot_count: int) -> None:
        while len(self.pages) * PAGE_SLOTS < slot_count:
            self.pages.append(self.pool.allocate_index())

    def fork(self, slot_count: int) -> PagedCache:
        self.allocate_slots(slot_count)  # the batch that fills them may not have run yet
        return PagedCache(self.pool, self.pages[: slot_count // PAGE_SLOTS])
