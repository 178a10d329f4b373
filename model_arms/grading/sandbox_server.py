"""The sandbox's fork server: a clean interpreter that forks one confined child for each job.

It imports only the standard library, and NumPy on request. It never reads a job or a result itself, so a
child cannot find an earlier program's outputs in the memory that it inherits.
"""

import contextlib
import ctypes
import gc
import importlib
import io
import json
import os
import random
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from depthwall import confinement
from model_arms.grading.sandbox_jobs import JOB_FUNCTIONS, call_transform

# A program without file access can import only these, and what they import.
PRELOADED_MODULES = """abc array bisect cmath collections collections.abc contextlib copy dataclasses datetime
decimal enum fractions functools graphlib heapq itertools json math numbers operator pprint queue random re
statistics string struct sys textwrap time typing unicodedata warnings encodings.ascii encodings.latin_1
base64 calendar difflib _strptime"""
# NumPy imports these on first use, which would be too late.
NUMPY_MODULES = """numpy numpy.char numpy.fft numpy.lib.stride_tricks numpy.linalg numpy.ma numpy.polynomial
numpy.random numpy.rec numpy.strings numpy.typing"""

_JOB_DESCRIPTOR = 3
_TICK_SECONDS = 0.1
_WARMUP_COUNT = 10
_WARMUP_ARGUMENTS = json.dumps(["def transform(xs): return [x + 1 for x in sorted(xs)]", [[1, 2]] * 4, 100])
_MAX_FILE_BYTES = 64 << 20


def _get_address_space_bytes() -> int:
    """The memory limit is added to this, so that all of it is available to the program."""
    if sys.platform == "linux":
        with io.FileIO("/proc/self/statm") as file:
            return int(file.read().split()[0]) * resource.getpagesize()
    else:
        with os.popen(f"/bin/ps -o vsz= -p {os.getpid()}") as output:
            return int(output.read()) * 1024


def _close_inherited_files(job_descriptor: int) -> None:
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):  # 0 is the server's control socket
        os.dup2(null_descriptor, descriptor)
    os.closerange(_JOB_DESCRIPTOR + 1, max(job_descriptor, null_descriptor) + 1)


def _set_resource_limits(limits: dict[str, tuple[int, int]]) -> None:
    for name, limit in limits.items():
        kind = getattr(resource, name)
        if 0 <= (hard_limit := resource.getrlimit(kind)[1]) < limit[1]:  # it would change the grades
            raise OSError(f"the hard {name} is {hard_limit}; expected at least {limit[1]}")
        resource.setrlimit(kind, limit)


def _run_child(job_descriptor: int, restrict_process: Callable[[str | None], None]) -> NoReturn:
    """Write `ready` or the setup error, then one line per result, so that a hang loses no earlier result."""
    dumps, write, exit_process = json.dumps, os.write, os._exit  # the program may rebind them
    try:
        os.dup2(job_descriptor, _JOB_DESCRIPTOR)
        with io.FileIO(_JOB_DESCRIPTOR, closefd=False) as file:
            job_name, arguments, working_directory = json.loads(file.read())
        try:
            _close_inherited_files(job_descriptor)
            restrict_process(working_directory)
        except OSError as error:
            write(_JOB_DESCRIPTOR, f"{error}\n".encode())
            exit_process(0)
        random.seed(0)
        write(_JOB_DESCRIPTOR, b"ready\n")
        try:
            for result in JOB_FUNCTIONS[job_name](*arguments):
                write(_JOB_DESCRIPTOR, dumps(result).encode() + b"\n")
        except MemoryError:
            write(_JOB_DESCRIPTOR, b'["out_of_memory", ""]\n')
    finally:
        exit_process(0)


def _get_sleep_fraction(pid: int) -> float:
    """Return the fraction of a tick that counts as sleep. Waiting for a busy CPU does not count."""
    try:
        with io.FileIO(f"/proc/{pid}/stat") as file:
            return float(file.read().rpartition(b")")[2].split()[0] == b"S")
    except OSError:
        return 1 / 30  # the state is unknown, so allow thirty times the limit


class _ChildMonitor:
    """The CPU limit cannot stop a program that sleeps, so sleep time has the same limit."""

    def __init__(self, timeout: int) -> None:
        self._timeout, self._pid, self._sleep_seconds = timeout, 0, 0.0
        signal.signal(signal.SIGALRM, self._handle_tick)

    def wait_for_child(self, pid: int) -> bytes:
        """Return `t` if the child timed out, `k` if another process killed it, and `e` if it exited."""
        self._pid, self._sleep_seconds = pid, 0.0
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
        _, status, usage = os.wait4(pid, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal_number, cpu_seconds = -os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        if signal_number == signal.SIGXCPU or max(self._sleep_seconds, cpu_seconds - 0.5) > self._timeout:
            return b"t"
        return b"k" if signal_number in (signal.SIGKILL, signal.SIGTERM) else b"e"

    def _handle_tick(self, *_: object) -> None:
        self._sleep_seconds += _TICK_SECONDS * _get_sleep_fraction(self._pid)
        if self._sleep_seconds > self._timeout:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


def _import_numpy(site_directory: str) -> None:
    sys.path.append(site_directory)
    for name in NUMPY_MODULES.split():
        importlib.import_module(name)
    sys.path.remove(site_directory)
    sys.modules["numpy"].random.seed(0)


def serve_jobs(timeout: int, memory_bytes: int, is_confined: bool, numpy_directory: str | None) -> None:
    """For each socket received on standard input, run its job, and reply with how the child ended."""
    for name in PRELOADED_MODULES.split():
        importlib.import_module(name)
    readable_paths = confinement.list_interpreter_paths()
    if numpy_directory:
        _import_numpy(numpy_directory)
        readable_paths.append(f"{numpy_directory}/numpy")
    memory_limit = (_get_address_space_bytes() + memory_bytes,) * 2
    limits: dict[str, Any] = {
        "RLIMIT_CORE": (0, 0),
        "RLIMIT_CPU": (timeout, timeout + 1),
        "RLIMIT_AS": memory_limit,
        "RLIMIT_DATA": memory_limit,
    }

    def restrict_process(working_directory: str | None) -> None:
        _set_resource_limits(limits)
        if working_directory:
            _set_resource_limits({"RLIMIT_FSIZE": (_MAX_FILE_BYTES, _MAX_FILE_BYTES)})
            os.chdir(working_directory)
            os.environ.update(HOME=working_directory, TMPDIR=working_directory)
            if is_confined:
                confinement.confine_to_paths(readable_paths, [working_directory])
        elif is_confined:
            confinement.confine_to_computation()

    os.environ.clear()
    sys.argv[:] = ["program"]
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)
    control, monitor = socket.socket(fileno=0), _ChildMonitor(timeout)
    # A child's cost is mostly page faults, so whatever is initialised on first use is initialised here.
    for _ in range(_WARMUP_COUNT):
        json.dumps(list(call_transform(*json.loads(_WARMUP_ARGUMENTS))))
    if is_confined:
        confinement.prepare_for_forks()
    fork = ctypes.PyDLL(None).fork  # `os.fork` also resets locks and threads, and this process has one thread
    gc.freeze()  # otherwise a child's first collection would copy every page
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if (pid := fork()) < 0:
            raise OSError(f"fork returned {pid}; expected a process id. Memory or processes may be exhausted")
        if pid == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            _run_child(descriptors[0], restrict_process)
        termination = monitor.wait_for_child(pid)
        # Closing would not end the stream if the grader's process forked while it held this socket.
        with socket.socket(fileno=descriptors[0]) as job_socket, contextlib.suppress(OSError):
            job_socket.shutdown(socket.SHUT_RDWR)
        control.sendall(termination)
