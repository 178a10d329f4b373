"""One ordered map for this process, for local workers and for a Dask cluster."""

import multiprocessing
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice

from depthwall.errors import DepthwallError
from oracle.compilation import compile_kernels

CHUNK_SECONDS = 0.1
"""Long enough to hide the cost of sending a chunk, short enough to keep the workers evenly busy."""
PENDING_CHUNKS_PER_WORKER = 8


def _run_chunk[Item, Result](job: Callable[[Item], Result], chunk: list[Item]) -> tuple[list[Result], float]:
    start_time = time.perf_counter()
    return [job(item) for item in chunk], time.perf_counter() - start_time


@contextmanager
def _connect_cluster(scheduler: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client
    except ImportError as error:
        raise DepthwallError("--scheduler needs Dask: install depthwall with its `dask` extra") from error
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise DepthwallError(
            f"Cannot connect to a Dask scheduler at {scheduler}: {error};"
            f" expected --scheduler tcp://HOST:PORT of a running one"
        ) from error
    with client:
        yield client.get_executor(pure=False), max(1, sum(client.nthreads().values()))  # type: ignore[no-untyped-call]


@contextmanager
def _start_process_pool(workers: int) -> Iterator[tuple[Executor, int]]:
    compile_kernels()  # once, before the workers start; forked ones need not even load them
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    )
    try:
        yield pool, workers
    except BrokenExecutor as error:
        raise DepthwallError(
            f"A worker died, possibly out of memory; try fewer than --workers {workers}"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_order[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], workers: int = 1, scheduler: str | None = None
) -> Iterator[Result]:
    """`map`, with a bounded amount of work in flight."""
    if scheduler is None and workers == 1:
        yield from map(job, items)
        return
    remaining_items, chunk_size = iter(items), 1
    pending_chunks: deque[Future[tuple[list[Result], float]]] = deque()
    executor_context = _connect_cluster(scheduler) if scheduler else _start_process_pool(workers)
    with executor_context as (executor, worker_count):
        while True:
            while len(pending_chunks) < PENDING_CHUNKS_PER_WORKER * worker_count and (
                chunk := list(islice(remaining_items, chunk_size))
            ):
                pending_chunks.append(executor.submit(_run_chunk, job, chunk))
            if not pending_chunks:
                return
            results, seconds = pending_chunks.popleft().result()
            chunk_size = max(1, min(2 * chunk_size, int(CHUNK_SECONDS * len(results) / max(seconds, 1e-6))))
            yield from results
