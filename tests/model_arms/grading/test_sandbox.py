"""Confinement of generated programs. Each operation targets a file or server that the test created."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from model_arms.errors import SandboxError
from model_arms.grading import Grader
from model_arms.grading import sandbox as sandbox_module
from model_arms.grading.sandbox import Sandbox
from model_arms.grading.sandbox_server import PRELOADED_MODULES
from substrates.tasks import Example, Task
from tests.support.shared import ROOT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's view of processes")
GRADING_SCRIPT = """
from model_arms.grading import Grader
from substrates.tasks import Example, Task
with Grader() as grader:
    print(grader.grade(Task(0, (Example([1], [1]),)), "def transform(xs): return xs").outcome)
"""


def define_transform(body):
    return "import ctypes, os, socket, sys\ndef transform(xs):\n" + textwrap.indent(body, "    ")


def summarize_run(run):
    return run.outputs, run.failure


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "numpy"])
def sandbox(request):
    with closing(Sandbox(numpy=request.param)) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def unconfined():
    with closing(Sandbox(unconfined=True)) as sandbox:
        yield sandbox


@pytest.fixture
def short_timeout_sandbox():
    with closing(Sandbox(timeout=1)) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    "operation",
    [
        "open({file!r}).read()",
        "open({file!r}, 'w').write('changed')",
        "open({file!r} + '.new', 'x')",
        "os.remove({file!r})",
        "os.chmod({file!r}, 0o777)",
        "os.stat({file!r})",
        "os.listdir(os.path.dirname({file!r}))",
        "assert ctypes.CDLL(None).unlink({file!r}.encode()) == 0",
        "socket.socket().connect(('127.0.0.1', {port}))",
        "os.fork() or os._exit(0)",
        "os.posix_spawn(sys.executable, [sys.executable, '-c', ''], dict())",
        "os.kill(os.getppid(), 0)",
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (1, 1))",
    ],
)
def test_denies_operations_that_work_unconfined(sandbox, unconfined, tmp_path, operation):
    file = tmp_path / "mine"
    file.write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = define_transform(
            operation.format(file=str(file), port=listener.getsockname()[1]) + "\nreturn xs"
        )
        assert summarize_run(sandbox.call_transform(code, [[1]])) == ((None,), "crashed")
        assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "private")
        assert summarize_run(unconfined.call_transform(code, [[1]])) == (([1],), None)


def test_clears_environment_and_inherited_descriptors(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    body = """
writable = [fd for fd in range(4, 256) if ctypes.CDLL(None).write(fd, b"x", 1) == 1]
return repr([dict(os.environ), ctypes.CDLL(None).getenv(b"OPENAI_API_KEY"), writable])
"""
    with (tmp_path / "open").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        with closing(Sandbox()) as sandbox:
            assert sandbox.call_transform(define_transform(body), [""]).outputs == ("[{}, 0, []]",)


def test_expected_outputs_are_not_in_child_memory():
    task = Task(0, (Example([1], [31415, 92653]),))
    body = """
import gc
gc.unfreeze()
return next((x for x in gc.get_objects() if type(x) is list and x[:1] == [31415] and len(x) == 2), [])
"""
    with Grader() as grader:
        assert grader.grade(task, define_transform("return [31415, 92653]")).solved
        assert grader.grade(task, define_transform(body)).outputs == ([],)
        assert grader.grade(
            task, "known = [31415, 92653]\n" + define_transform(body)
        ).solved  # the search works


def test_isolates_programs_from_each_other(sandbox):
    patching_code = define_transform("import builtins, math\nbuiltins.sorted = math.floor = None\nreturn xs")
    assert sandbox.call_transform(patching_code, [[1]]).failure is None
    plain_code = define_transform("import math\nreturn sorted(map(math.floor, xs))")
    assert summarize_run(sandbox.call_transform(plain_code, [[2, 1]])) == (([1, 2],), None)


@pytest.mark.parametrize("fd", [0, 1, 2, 3])
def test_bounds_output_size(sandbox, fd):
    run = sandbox.call_transform(
        define_transform(f"for _ in range(2000):\n    os.write({fd}, b'[' * 99999)\nreturn xs"), [[1]]
    )
    assert summarize_run(run) == (((None,), "crashed") if fd == 3 else (([1],), None))
    assert summarize_run(sandbox.call_transform(define_transform("return xs"), [[1]])) == (([1],), None)


def test_preloaded_modules_work(sandbox):
    body = f"""
import {", ".join(PRELOADED_MODULES.split())}
@dataclasses.dataclass
class Pair:
    left: typing.List[int]
Point = collections.namedtuple("Point", "x")
top = collections.Counter(xs).most_common(1)[0][0]
return [Point(top).x, *copy.deepcopy(Pair(xs)).left, statistics.median(xs), len(re.findall(r"\\w", "añ"))]
"""
    assert summarize_run(sandbox.call_transform(define_transform(body), [[3, 3, 1]])) == (
        ([3, 3, 3, 1, 3, 2],),
        None,
    )


def test_hash_and_random_seeds_are_fixed(sandbox):
    code = define_transform("import random\nreturn [hash('a'), random.getrandbits(60)]")
    with closing(Sandbox()) as other_sandbox:
        first_run = other_sandbox.call_transform(code, [[]])
    assert first_run.failure is None
    assert sandbox.call_transform(code, [[]]) == sandbox.call_transform(code, [[]]) == first_run


@linux_only
@pytest.mark.parametrize("blocking_statement", ["while xs: pass", "xs and __import__('time').sleep(999)"])
def test_timeout_keeps_earlier_results(short_timeout_sandbox, blocking_statement):
    assert summarize_run(
        short_timeout_sandbox.call_transform(
            define_transform(blocking_statement + "\nreturn xs"), [[], [1], []]
        )
    ) == (([], None, None), "out_of_time")


@linux_only
def test_cpu_contention_does_not_count_toward_timeout(short_timeout_sandbox):
    cpu_set = {min(os.sched_getaffinity(0))}
    busy_processes = [
        subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True) for _ in range(3)
    ]
    body = """
import time
start = time.monotonic()
while time.process_time() < 0.5: pass
return [round(1000 * (time.monotonic() - start))]
"""
    try:
        for process in (short_timeout_sandbox._server, *busy_processes):
            os.sched_setaffinity(process.pid, cpu_set)
        run = short_timeout_sandbox.call_transform(define_transform(body), [[]])
    finally:
        for busy_process in busy_processes:
            busy_process.kill()
            busy_process.wait()
    assert run.failure is None
    assert run.outputs[0][0] > 1000  # the wall time exceeded the timeout


@linux_only
@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [
        ("RLIMIT_AS", 1 << 30, "solved"),
        ("RLIMIT_AS", 200 << 20, "SandboxError: the sandbox could not be set up: the hard RLIMIT_AS"),
        ("RLIMIT_CPU", 2, "SandboxError: the sandbox could not be set up: the hard RLIMIT_CPU"),
        ("RLIMIT_DATA", 200 << 20, "SandboxError: the sandbox could not be set up: the hard RLIMIT_DATA"),
        ("RLIMIT_NOFILE", 32, "solved"),
    ],
)
def test_rejects_insufficient_hard_rlimit(limit, value, expected):
    code = f"import resource; resource.setrlimit(resource.{limit}, ({value}, {value}))" + GRADING_SCRIPT
    process = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert expected in (process.stdout + process.stderr).splitlines()[-1]


def test_needs_no_writable_directory(tmp_path):
    for package in ("depthwall", "model_arms", "substrates"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    existing_paths = set(tmp_path.rglob("*"))
    environment = {**os.environ, "HOME": os.devnull, "TMPDIR": os.devnull}
    command = [sys.executable, "-B", "-c", GRADING_SCRIPT]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "solved\n"
    assert set(tmp_path.rglob("*")) == existing_paths


@pytest.mark.parametrize(
    ("confinement", "message"),
    [
        ("lambda: None", "would let generated code open a file"),
        ("lambda: os.close(999)", "could not be set up"),
    ],
)
def test_rejects_ineffective_confinement(monkeypatch, confinement, message):
    patch = (
        f"import os; from depthwall import confinement; confinement.confine_to_computation = {confinement}"
    )
    script = sandbox_module._SERVER_SCRIPT.replace("sys.path.pop()", patch)
    monkeypatch.setattr(sandbox_module, "_SERVER_SCRIPT", script)
    with pytest.raises(SandboxError, match=f"{message}.*--unconfined"):
        Grader()
    with closing(Sandbox(unconfined=True)) as sandbox:
        assert summarize_run(sandbox.call_transform(define_transform("return xs"), [[1]])) == (([1],), None)


def test_external_kill_raises_sandbox_error(unconfined):
    with pytest.raises(SandboxError, match="killed from outside"):
        unconfined.call_transform(define_transform(f"os.kill(os.getpid(), {int(signal.SIGKILL)})"), [[1]])
    with closing(Sandbox()) as sandbox:
        sandbox._server.kill()
        sandbox._server.wait()
        with pytest.raises(SandboxError, match="stopped"):
            sandbox.call_transform(define_transform("return xs"), [[1]])
