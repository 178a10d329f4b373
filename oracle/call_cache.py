"""Caches for operations that run in Python, so that none is called twice on one value."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from oracle.kernels.steps import STEP_FAILED, UNKNOWN_RESULT
from substrates import Substrate
from substrates.domains import FrozenValue
from substrates.substrate import Operation

BYTES_PER_VALUE = 200
"""The approximate overhead of an interned value, besides its items."""
BYTES_PER_RESULT = 700
"""The approximate size of a cached call on a list of a dozen items."""


class CallCache:
    """An LRU cache for substrates that mix Python operations with compiled ones."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes

    @cached_property
    def apply_step(self) -> Any:
        return lru_cache(maxsize=int(self._max_bytes / BYTES_PER_RESULT))(Operation.apply_step)

    def get_memory_bytes(self) -> int:
        return int(self.apply_step.cache_info().currsize) * BYTES_PER_RESULT


class TransitionTable:
    """A number for each distinct value, and `table[number, op]`, the number of the result.

    The kernels read the table directly. An entry is STEP_FAILED where the step fails, and 0 until it is run.
    """

    def __init__(self, substrate: Substrate) -> None:
        self._operations = list(substrate.operations.values())
        self._columns = {operation: op for op, operation in enumerate(self._operations)}
        self._values: list[FrozenValue] = [""]  # no value has the number UNKNOWN_RESULT
        self._numbers: dict[FrozenValue | None, int] = {None: STEP_FAILED}
        self._item_bytes = self._measured_count = 0
        self.table = np.zeros((64, len(self._operations)), np.int32)
        self.address = self.table.ctypes.data

    def get_memory_bytes(self) -> int:
        new_values, self._measured_count = self._values[self._measured_count :], len(self._values)
        self._item_bytes += sum(value.__sizeof__() for value in new_values)
        return self._item_bytes + len(self._values) * BYTES_PER_VALUE + self.table.nbytes

    def intern_value(self, value: FrozenValue) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._values)
            self._values.append(value)
            self._ensure_capacity()
        return self._numbers[value]

    def fill_row(self, number: int, ops: Iterable[int]) -> None:
        """Fill in some of one value's row. Nearly all of a search's time in Python is spent here."""
        values, numbers, operations = self._values, self._numbers, self._operations
        value, row = values[number], self.table[number].tolist()
        try:
            for op in ops:
                if row[op] == UNKNOWN_RESULT:
                    result, new_number = operations[op].apply_step(value), len(values)
                    row[op] = numbers.setdefault(result, new_number)
                    if row[op] == new_number:
                        values.append(result)  # type: ignore[arg-type]  # None has a number already
        finally:
            self._ensure_capacity()
            self.table[number] = row

    def apply_step(self, operation: Operation, value: FrozenValue) -> FrozenValue | None:
        """`Operation.apply_step`, from the table where possible."""
        number, op = self.intern_value(value), self._columns[operation]
        if self.table.item(number, op) == UNKNOWN_RESULT:
            self.fill_row(number, [op])
        result: int = self.table.item(number, op)
        return None if result == STEP_FAILED else self._values[result]

    def count_reachable(self, number: int, depth: int) -> int:
        """How many distinct values lie `depth` steps from this one."""
        layer = {number}
        for _ in range(depth):
            for member in layer:
                self.fill_row(member, range(len(self._operations)))
            layer = set(self.table[list(layer)].ravel().tolist()) - {STEP_FAILED}
        return len(layer)

    def _ensure_capacity(self) -> None:
        if len(self._values) > len(self.table):
            resized_table = np.zeros((2 * len(self._values), len(self._operations)), np.int32)
            resized_table[: len(self.table)] = self.table
            self.table, self.address = resized_table, resized_table.ctypes.data
