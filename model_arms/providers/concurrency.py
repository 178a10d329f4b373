"""Concurrent requests on threads."""

from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from threading import Thread


def map_concurrently[Job, Output](
    function: Callable[[Job], Output], queue: deque[Job], concurrency: int
) -> Iterator[tuple[Job, Output]]:
    """Yield each job with its output, in order of completion. The caller may extend `queue` between yields.

    After a failure, the jobs in flight are still yielded, because they are paid for. Then it is raised.
    """
    jobs: SimpleQueue[tuple[Job] | None] = SimpleQueue()
    outcomes: SimpleQueue[tuple[Job, Output] | BaseException] = SimpleQueue()

    def run_jobs() -> None:
        for (job,) in iter(jobs.get, None):
            try:
                outcomes.put((job, function(job)))
            except BaseException as error:
                outcomes.put(error)

    thread_count = in_flight_count = 0
    failure: BaseException | None = None
    try:
        while in_flight_count or (queue and failure is None):
            while queue and failure is None and in_flight_count < concurrency:
                jobs.put((queue.popleft(),))
                in_flight_count += 1
                if thread_count < in_flight_count:
                    thread_count += 1
                    # An executor's threads are joined at exit, so an interrupted run would wait for them.
                    Thread(target=run_jobs, daemon=True).start()
            outcome = outcomes.get()
            in_flight_count -= 1
            if not isinstance(outcome, BaseException):
                yield outcome
            elif failure is None:
                failure = outcome
    finally:
        for _ in range(thread_count):
            jobs.put(None)
    if failure is not None:
        raise failure
