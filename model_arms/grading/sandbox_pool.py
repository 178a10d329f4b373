"""Reuses sandboxes across jobs, threads and forks."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from model_arms.grading.sandbox import MEMORY_BYTES, TIMEOUT_SECONDS, Sandbox

MAX_DEFAULT_WORKERS = 8


class SandboxPool:
    """Threads may share a pool. A pickled or forked copy starts its own sandboxes."""

    def __init__(
        self, unconfined: bool = False, timeout: int = TIMEOUT_SECONDS, memory_bytes: int = MEMORY_BYTES
    ) -> None:
        self._unconfined, self._timeout, self._memory_bytes = unconfined, timeout, memory_bytes
        self._idle_by_numpy: dict[bool, list[Sandbox]] = {False: [], True: []}
        weakref.finalize(self, _close_sandboxes, self._idle_by_numpy)

    @contextmanager
    def acquire_sandbox(self, numpy: bool = False) -> Iterator[Sandbox]:
        idle_sandboxes = self._idle_by_numpy[numpy]
        sandbox = _pop_sandbox(idle_sandboxes) or Sandbox(
            self._unconfined, numpy, self._timeout, self._memory_bytes
        )
        try:
            yield sandbox
        except BaseException:
            sandbox.close()  # it may be in the middle of a job
            raise
        idle_sandboxes.append(sandbox)

    def close(self) -> None:
        _close_sandboxes(self._idle_by_numpy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._unconfined, self._timeout, self._memory_bytes)


def map_in_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], worker_count: int | None = None
) -> list[Result]:
    """Run jobs that wait for a sandbox, by default on one thread per core."""
    with ThreadPoolExecutor(
        worker_count or min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS)
    ) as executor:
        return list(executor.map(function, jobs))


def _pop_sandbox(idle_sandboxes: list[Sandbox]) -> Sandbox | None:
    """`pop` is atomic, so there is no lock for a fork to inherit."""
    while True:
        try:
            sandbox = idle_sandboxes.pop()
        except IndexError:
            return None
        if not sandbox.is_inherited:
            return sandbox
        sandbox.close()


def _close_sandboxes(idle_by_numpy: dict[bool, list[Sandbox]]) -> None:
    for idle_sandboxes in idle_by_numpy.values():
        while sandbox := _pop_sandbox(idle_sandboxes):
            sandbox.close()
