"""The contract on a real vLLM engine and a real `vllm serve`. They skip where vLLM is not installed."""

import os
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec

import httpx
import pytest

from model_arms.model import ModelSpec, open_model
from model_arms.store import Store
from tests.support.backend_contract import MODEL, READOUTS, BackendContract, run_small_study
from tests.support.shared import skip_or_fail

pytestmark = pytest.mark.slow
# In bfloat16, vLLM selects AMX kernels on a CPU that has AMX, and the build that CI uses has only AVX2 ones.
FLOAT32 = {"dtype": "float32"}


@pytest.fixture(scope="module", autouse=True)
def require_vllm():
    if find_spec("vllm") is None:
        skip_or_fail("vLLM is not installed")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--enforce-eager", "--no-enable-chunked-prefill"]
    command += ["--kv-cache-memory-bytes", str(1 << 30), "--dtype", "float32"]
    log = tmp_path_factory.mktemp("serve") / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()[-4000:]
            try:
                httpx.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                break
            except httpx.HTTPError:
                time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class TestEngine(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, store):
        with open_model(ModelSpec(MODEL, backend="vllm", engine_args=FLOAT32), store) as model:
            yield model


class TestServer(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, store, server):
        with open_model(ModelSpec(MODEL, server=server), store) as model:
            yield model


def test_label_probabilities_agree_across_backends(store, server):
    readouts = []
    local_specs = [ModelSpec(MODEL, backend, engine_args=FLOAT32) for backend in ("vllm", "transformers")]
    for spec in (*local_specs, ModelSpec(MODEL, server=server)):
        with open_model(spec, store) as model:
            readouts.append([p for reply in model.ask(READOUTS) for p in reply.labels.values()])
    max_difference = max(max(values) - min(values) for values in zip(*readouts, strict=True))
    print(f"largest difference between backends: {max_difference:.4f}")
    assert max_difference <= 0.05


@pytest.mark.parametrize("backend", ["vllm", "openai"])
def test_scaffolded_study_runs(backend, request, tmp_path):
    is_served = backend == "openai"
    options = (
        ["--server", request.getfixturevalue("server")] if is_served else ["--engine-arg", "dtype=float32"]
    )
    assert run_small_study(tmp_path, "--model", MODEL, "--backend", backend, *options).backend == backend
