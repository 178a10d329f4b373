"""The Python side of a search: it encodes values for the kernels and handles their callbacks."""

import ctypes
import struct
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from oracle.budget import Budget
from oracle.call_cache import CallCache, TransitionTable
from oracle.kernels import heap, steps
from oracle.kernels.steps import MESSAGE_OFFSET, POLL_REQUEST, ROW_WIDTH, STEP_FAILED, STOP_REASON
from oracle.machine import get_machine
from substrates import Substrate
from substrates.domains import FrozenValue, Sequences
from substrates.substrate import Operation

SharedState = NDArray[np.int64]
CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
ROW_PACKERS = [
    struct.Struct(f"{length + 1}i{4 * (ROW_WIDTH - 1 - length)}x").pack for length in range(ROW_WIDTH)
]
MAX_MEMORY_BYTES = 16 << 30
"""Nodes are numbered in 32 bits, which this much memory cannot overflow."""


class KernelHost:
    """A state is a value's items. Where no operation could be compiled, it is just the value's number."""

    def __init__(
        self, substrate: Substrate, budget: Budget, call_cache: CallCache | TransitionTable | None
    ) -> None:
        self.deadline = time.monotonic() + budget.seconds
        self.errors: list[BaseException] = []
        self._shared_array = shared = np.zeros(steps.SHARED_SIZE, np.int64)
        shared[steps.MACHINE_ADDRESS] = get_machine(substrate).address
        shared[heap.MEMORY_LIMIT] = limit = min(budget.gigabytes * 1e9, MAX_MEMORY_BYTES)
        if call_cache is None:
            call_cache = (
                TransitionTable(substrate) if get_machine(substrate).is_numbered else CallCache(limit / 4)
            )
        self.call_cache = call_cache
        self._encode_items: Callable[[FrozenValue], Sequence[int]]
        if isinstance(call_cache, TransitionTable):
            self._encode_items = lambda frozen_value: [call_cache.intern_value(frozen_value)]
            handle_request = partial(_fill_table, range(len(substrate.operations)), call_cache, shared)
        else:
            assert isinstance(substrate.domain, Sequences)
            self._encode_items = substrate.domain.encode_items
            handle_request = partial(
                _run_step, substrate.domain, list(substrate.operations.values()), call_cache, shared
            )
        server = _serve_requests(handle_request, shared, self.deadline, self.errors)
        next(server)
        self._callback = CALLBACK_TYPE(server.send)
        shared[steps.HOST_CALLBACK] = ctypes.c_void_p.from_buffer(self._callback).value or 0

    @property
    def shared(self) -> SharedState:
        """The array shared with the kernels. Read it for each call, since the table moves as it grows."""
        if isinstance(self.call_cache, TransitionTable):
            self._shared_array[steps.TABLE_ADDRESS] = self.call_cache.address
        return self._shared_array

    def encode_values(self, values: Iterable[FrozenValue]) -> NDArray[np.int32]:
        return encode_states(map(self._encode_items, values))


def encode_states(states: Iterable[Sequence[int]]) -> NDArray[np.int32]:
    """One row a state: its length, its items, and zeros."""
    rows = [ROW_PACKERS[len(items)](len(items), *items) for items in states]
    return np.frombuffer(bytearray().join(rows), np.int32).reshape(-1, ROW_WIDTH)


def _fill_table(all_ops: range, call_cache: TransitionTable, shared: SharedState, op: int) -> int:
    """Where the search is about to try every operation on a value, one callback fills the row."""
    if op != POLL_REQUEST:
        call_cache.fill_row(shared.item(MESSAGE_OFFSET), all_ops if shared[steps.TRIES_ALL_OPS] else [op])
    shared[steps.TABLE_ADDRESS], shared[heap.HOST_BYTES] = call_cache.address, call_cache.get_memory_bytes()
    if shared[heap.HOST_BYTES] > shared[heap.MEMORY_LIMIT]:
        shared[STOP_REASON] = steps.OUT_OF_MEMORY
    return 0


def _run_step(
    domain: Sequences, operations: list[Operation], call_cache: CallCache, shared: SharedState, op: int
) -> int:
    if op == POLL_REQUEST:
        shared[heap.HOST_BYTES] = call_cache.get_memory_bytes()
        return 0
    items = shared[MESSAGE_OFFSET + 1 : MESSAGE_OFFSET + 1 + shared.item(MESSAGE_OFFSET)].tolist()
    result = call_cache.apply_step(operations[op], domain.decode_items(items))
    if result is None:
        return STEP_FAILED
    shared[MESSAGE_OFFSET + 1 : MESSAGE_OFFSET + 1 + len(result)] = domain.encode_items(result)
    return len(result)


def _serve_requests(
    handle_request: Callable[[int], int], shared: SharedState, deadline: float, errors: list[BaseException]
) -> Generator[int, int]:
    """Handle callbacks until time or memory runs out, or an exception is raised.

    ctypes swallows what a callback raises. A generator resumes inside its `try`, so even an interrupt that
    arrived while the kernel ran is caught here.
    """
    try:
        request = yield 0
        while time.monotonic() < deadline and not shared.item(STOP_REASON):
            request = yield handle_request(request)
    except GeneratorExit:
        return
    except BaseException as error:
        errors.append(error)
    shared[STOP_REASON] = shared[STOP_REASON] or steps.STOPPED_BY_HOST
    while True:
        yield STEP_FAILED
