"""`map` over several processes."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from depthwall.errors import DepthwallError

CHUNKS_PER_WORKER = 16
MAX_SPARE_CORES = 8
"""Each process may use a job's whole memory budget."""
TIMED_INPUT_COUNT, MIN_PARALLEL_SECONDS = 8, 0.3

_worker_state: dict[str, Any] = {}


def _initialize_worker(job: Callable[[Any], Any], inputs: Sequence[Any]) -> None:
    _worker_state.update(job=job, inputs=inputs)


def _run_chunk(indices: range) -> list[Any]:
    return [_worker_state["job"](_worker_state["inputs"][index]) for index in indices]


def count_spare_cores() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_SPARE_CORES) if sys.platform == "linux" else 1


def map_parallel_if_slow[Input, Result](
    job: Callable[[Input], Result], inputs: Sequence[Input], worker_count: int
) -> list[Result]:
    """Time the first few inputs, and fork only if the others would take long enough."""
    start_time = time.perf_counter()
    results, remaining_inputs = (
        [job(value) for value in inputs[:TIMED_INPUT_COUNT]],
        inputs[TIMED_INPUT_COUNT:],
    )
    is_slow = (time.perf_counter() - start_time) / TIMED_INPUT_COUNT * len(
        remaining_inputs
    ) > MIN_PARALLEL_SECONDS
    return results + map_parallel(job, remaining_inputs, worker_count if is_slow else 1)


def map_parallel[Input, Result](
    job: Callable[[Input], Result], inputs: Sequence[Input], worker_count: int
) -> list[Result]:
    """The workers are forked, so the job may be any function. Where forking is unsafe, there are none."""
    if worker_count < 2 or len(inputs) < 3 or sys.platform != "linux":
        return [job(value) for value in inputs]
    results = [job(inputs[0])]  # before the fork, so that whatever it loads is loaded once
    remaining_inputs = range(1, len(inputs))
    chunk_size = max(1, len(remaining_inputs) // (CHUNKS_PER_WORKER * worker_count))
    chunks = [
        remaining_inputs[start : start + chunk_size] for start in range(0, len(remaining_inputs), chunk_size)
    ]
    with ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("fork"), _initialize_worker, (job, inputs)
    ) as pool:
        try:
            for chunk_results in pool.map(_run_chunk, chunks):
                results += chunk_results
        except BrokenExecutor as error:
            raise DepthwallError(
                f"A worker process was killed, perhaps for lack of memory; expected all {worker_count} to"
                " finish. Try a smaller -n"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)
    return results
