"""Runs generated code in a confined process. The code gets inputs, and never the expected outputs."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from depthwall.forks import create_fork_safe_lock
from model_arms.errors import SandboxError

TIMEOUT_SECONDS = 2
MEMORY_BYTES = 256 << 20
MAX_VALUE_BYTES = 16 << 10
_MAX_JSON_DEPTH = 32
_PACKAGE_ROOT = str(Path(__file__).parents[2])
_SERVER_SCRIPT = """import json, sys
sys.path.append(sys.argv[1])
from model_arms.grading.sandbox_server import serve_jobs
sys.path.pop()
serve_jobs(*json.loads(sys.argv[2]))"""
_DECODER = json.JSONDecoder(parse_constant=int)  # which rejects NaN and Infinity
_STARTUP_LOCK = create_fork_safe_lock()  # a fork would inherit the pipes whose closing `Popen` waits for
_SINGLE_THREAD_VARIABLES = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "OMP", "MKL")}

type Failure = Literal["crashed", "out_of_time", "out_of_memory"]
_FAILURES_BY_SEVERITY: tuple[Failure, ...] = ("out_of_memory", "out_of_time", "crashed")

# Each new sandbox runs this, since a system may accept a policy without enforcing it.
_SELF_TEST = """
import os, socket
def transform(operation):
    try:
        eval(operation)
    except (PermissionError, MemoryError):
        return "denied"
"""
_UNCONFINED_HINT = "Grade on a system that can confine code, or pass --unconfined on a disposable one"


@dataclass(frozen=True)
class CallResult:
    """The result of one call of generated code."""

    kind: Literal["value", "invalid", "failed"] | Failure
    """`invalid` is a return value that is not JSON, and `failed` is a failed unit test."""
    value: Any = None
    detail: str = ""
    """The invalid value's description, or the exception. It is untrusted text."""


@dataclass(frozen=True)
class ProgramRun:
    results: tuple[CallResult, ...]

    @property
    def outputs(self) -> tuple[Any, ...]:
        """None for each call that returned no value."""
        return tuple(result.value for result in self.results)

    @property
    def failure(self) -> Failure | None:
        kinds = {result.kind for result in self.results}
        return next((failure for failure in _FAILURES_BY_SEVERITY if failure in kinds), None)


class Sandbox:
    """One fork server, which runs one program at a time. With NumPy it starts and forks more slowly."""

    def __init__(
        self,
        unconfined: bool = False,
        numpy: bool = False,
        timeout: int = TIMEOUT_SECONDS,
        memory_bytes: int = MEMORY_BYTES,
    ) -> None:
        if not hasattr(os, "fork"):
            raise SandboxError(
                f"generated code cannot be run on {sys.platform}; expected Linux, macOS or WSL"
            )
        settings = [timeout, memory_bytes, not unconfined, _find_numpy_directory() if numpy else None]
        # Some builds of Python need this variable to start. The server clears it before any program runs.
        environment = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        self._owner_pid = os.getpid()
        with _STARTUP_LOCK:
            self._control_socket, server_socket = socket.socketpair()
            with server_socket:
                self._server = subprocess.Popen(
                    # Not -I, which would ignore the hash seed.
                    [
                        sys.executable,
                        "-SsPB",
                        "-Xutf8",
                        "-c",
                        _SERVER_SCRIPT,
                        _PACKAGE_ROOT,
                        json.dumps(settings),
                    ],
                    stdin=server_socket.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    cwd="/",
                    env={
                        **environment,
                        **_SINGLE_THREAD_VARIABLES,
                        "PYTHONHASHSEED": "0",
                        "LD_BIND_NOW": "1",
                    },
                    start_new_session=True,
                )
        try:
            if not unconfined:
                self._check_confinement(memory_bytes)
        except BaseException:
            self.close()
            raise

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that started the server, and so must not use it."""
        return os.getpid() != self._owner_pid

    def call_transform(
        self, code: str, inputs: Sequence[Any], max_bytes: int = MAX_VALUE_BYTES
    ) -> ProgramRun:
        """Call `transform` on each input, without file access. A result of `max_bytes` or more is invalid."""
        return self._run_job("call_transform", [code, inputs, max_bytes], len(inputs), max_bytes)

    def run_tests(self, prefix: str, code: str, tests: str) -> CallResult:
        """Run the sources with the standard library and an empty directory. The kind `value` is a pass."""
        token = secrets.token_hex(16)
        with TemporaryDirectory(prefix="depthwall-", ignore_cleanup_errors=True) as directory:
            [result] = self._run_job(
                "run_tests", [prefix, code, tests, token], 1, MAX_VALUE_BYTES, directory
            ).results
        return CallResult("crashed") if result.kind == "value" and result.value != token else result

    def close(self) -> None:
        self._control_socket.close()
        if self.is_inherited and self._server.stderr:
            self._server.stderr.close()
            self._server.poll()  # finds that the server is not this process's child, so `Popen` drops it
        self._stop_server()

    def _run_job(
        self, name: str, arguments: list[Any], result_count: int, max_bytes: int, directory: str | None = None
    ) -> ProgramRun:
        try:
            job = json.dumps([name, arguments, directory])
            output, termination = self._send_job(job, 2 * max_bytes * (result_count + 1))
        except OSError as error:
            raise SandboxError(
                f"the sandbox stopped during {name}: {self._stop_server() or error}"
            ) from error
        setup_status, *lines = output.split(b"\n")
        if termination == b"k":
            raise SandboxError(
                f"a program ({name}) was killed from outside the sandbox; expected it to exit or time out."
                f" The machine may be out of memory"
            )
        if setup_status != b"ready":
            hint = "Raise it with ulimit" if b"RLIMIT" in setup_status else _UNCONFINED_HINT
            raise SandboxError(
                f"the sandbox could not be set up: {setup_status.decode() or 'it crashed'}. {hint}"
            )
        results = [_parse_result(line) for line in lines[:-1][:result_count]]  # the last is empty or partial
        unreached_result = CallResult("out_of_time" if termination == b"t" else "crashed")
        return ProgramRun((*results, *[unreached_result] * (result_count - len(results))))

    def _send_job(self, job: str, max_output_bytes: int) -> tuple[bytes, bytes]:
        """Return the child's output, and the server's code for how the child ended."""
        job_socket, child_socket = socket.socketpair()
        with job_socket, job_socket.makefile("rb") as output_file:
            with child_socket:
                socket.send_fds(self._control_socket, [b"."], [child_socket.fileno()])
            job_socket.sendall(job.encode())
            job_socket.shutdown(socket.SHUT_WR)
            output = output_file.read(max_output_bytes)
            # This stops further output, even if a fork has a copy of the socket.
            with contextlib.suppress(OSError):
                job_socket.shutdown(socket.SHUT_RDWR)
        if not (termination := self._control_socket.recv(1)):
            raise ConnectionError(f"fork server {self._server.pid} exited; expected a termination code")
        return output, termination

    def _stop_server(self) -> str:
        """Kill the server, and return the last line of its standard error."""
        if self._server.stderr is None or self._server.stderr.closed:
            return ""
        self._server.kill()
        return self._server.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]

    def _check_confinement(self, memory_bytes: int) -> None:
        operations = {
            "open a file": "os.open(os.devnull, os.O_RDONLY)",
            "start a process": "os.fork() or os._exit(0)",
            "use the network": "socket.socket().bind(('127.0.0.1', 0))",
            "allocate unlimited memory": f"bytes({2 * memory_bytes})",
        }
        outputs = self.call_transform(_SELF_TEST, list(operations.values())).outputs
        for description, output in zip(operations, outputs, strict=True):
            if output != "denied":
                raise SandboxError(f"this system would let generated code {description}. {_UNCONFINED_HINT}")


def _find_numpy_directory() -> str:
    spec = find_spec("numpy")
    if spec is None or spec.origin is None:
        raise SandboxError("a program imports NumPy, which is not installed; install numpy")
    return str(Path(spec.origin).parents[1])


def _parse_result(line: bytes) -> CallResult:
    """Only JSON leaves the sandbox, so a program cannot override the comparison of its output."""
    message: Any = None
    with contextlib.suppress(ValueError, RecursionError):
        message = _DECODER.decode(line.decode())
    container_count = line.count(b"[") + line.count(b"{")
    match message:
        case ["value", value] if container_count < _MAX_JSON_DEPTH or not _is_too_deep(value):
            return CallResult("value", value)
        case ["invalid" | "failed" | "crashed" | "out_of_memory" as kind, str(detail)]:
            return CallResult(kind, detail=detail)
    return CallResult("invalid", detail="a value that is too large or too deep")


def _is_too_deep(value: Any) -> bool:
    """No task has such a value, and it could overflow the stack of the code that stores it."""
    level: list[Any] = [value]
    for _ in range(_MAX_JSON_DEPTH + 1):
        containers = [part for part in level if type(part) is list]
        containers += [list(part.values()) for part in level if type(part) is dict]
        level = [item for container in containers for item in container]
        if not level:
            return False
    return True
