"""Compares mathematical answers with math-verify, in a worker process.

SymPy can run without bound on a short expression, and math-verify's own timeout is wall-clock and works only
on the main thread. The worker is instead killed by a CPU timer, so a busy machine does not change a grade.
"""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from depthwall.errors import DepthwallError
from depthwall.forks import create_fork_safe_lock

TIMEOUT_SECONDS = 5
_MEMORY_BYTES = 4 << 30
_WORKER_SCRIPT = f"""import sys
sys.path.append({str(Path(__file__).parents[2])!r})
from model_arms.grading.math_equivalence import serve_comparisons
serve_comparisons()"""
_WORKER_LOCK = create_fork_safe_lock()


class MathComparison(NamedTuple):
    outcome: Literal["solved", "wrong", "no_answer", "out_of_time"]
    answer: str = ""
    """The expression that was taken from the reply."""


def compare_answer(key: str, candidates: list[str], timeout: float = TIMEOUT_SECONDS) -> MathComparison:
    """Compare the LaTeX `key` with the first of the `candidates` in which math-verify finds an expression."""
    with _WORKER_LOCK:
        worker = _start_worker(os.getpid())
        assert worker.stdin and worker.stdout
        response = ""
        try:
            with suppress(BrokenPipeError):
                print(json.dumps([key, candidates, timeout]), file=worker.stdin, flush=True)
                response = worker.stdout.readline()
        finally:
            if not response:  # also after an interrupt, which would leave a response unread
                _start_worker.cache_clear()
                _stop_worker(worker)
    if response:
        return MathComparison(*json.loads(response))
    if worker.returncode != -signal.SIGPROF:
        raise DepthwallError(
            f"the math-verify worker exited with status {worker.returncode} on the key {key!r:.60};"
            f" expected a result"
        )
    return MathComparison("out_of_time")


@cache
def _start_worker(parent_pid: int) -> subprocess.Popen[str]:
    """`parent_pid` is the cache key, so that a forked process starts its own worker."""
    if os.name != "posix":
        raise DepthwallError(f"scorers.match_math cannot run on {sys.platform}; expected Linux, macOS or WSL")
    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "0"},
        start_new_session=True,
    )
    atexit.register(_stop_worker, worker)
    return worker


def _stop_worker(worker: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), worker:  # closes the pipes and waits
        worker.kill()


def serve_comparisons() -> None:
    """The worker's loop. It exits when its standard input closes."""
    import resource

    from math_verify import parse, verify

    logging.disable(logging.WARNING)  # math-verify warns that its own timeouts are off
    with suppress(ValueError, OSError):  # a lower limit is in force, or macOS rejects it
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))

    @lru_cache(maxsize=1024)
    def parse_text(text: str) -> list[Any]:
        return list(parse(text, parsing_timeout=None))

    for line in sys.stdin:
        key, candidates, timeout = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, timeout)
        comparison = MathComparison("no_answer")
        if answer := next(filter(None, map(parse_text, candidates)), None):
            is_equal = verify(parse_text(key), answer, allow_set_relation_comp=True, timeout_seconds=None)
            comparison = MathComparison("solved" if is_equal else "wrong", str(answer[-1]))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(comparison), flush=True)
