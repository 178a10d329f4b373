"""Real Ollama and llama.cpp servers, which both serve SmolLM2-135M-Instruct as "small".

They skip unless DEPTHWALL_OLLAMA and DEPTHWALL_LLAMA_SERVER hold the servers' URLs. The test of swapped
weights starts its own llama-server, and needs DEPTHWALL_GGUF, the path of any small GGUF chat model.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import pytest

from model_arms.backends.openai.chat_plan import LABEL_REQUEST
from model_arms.errors import ModelError
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from model_arms.store import Store
from tests.support.backend_contract import MODEL, READOUTS, STORY, run_small_study
from tests.support.shared import skip_or_fail

pytestmark = pytest.mark.slow

# Ollama drops the template's own system message, so the same text reaches the weights only with one given.
WITH_SYSTEM = [replace(question, system="You are a helpful assistant.") for question in READOUTS]
SETUPS = {
    "ollama": ("DEPTHWALL_OLLAMA", None),
    "llama.cpp": ("DEPTHWALL_LLAMA_SERVER", None),
    "llama.cpp with token ids": ("DEPTHWALL_LLAMA_SERVER", MODEL),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(scope="module", params=SETUPS)
def setup(request):
    return request.param


@pytest.fixture(scope="module")
def model(setup, store):
    variable, tokenizer = SETUPS[setup]
    if not os.environ.get(variable):
        skip_or_fail(f"set {variable} to the URL of a server that has {MODEL} as 'small'")
    with open_model(ModelSpec("small", server=os.environ[variable], tokenizer=tokenizer), store) as model:
        yield model


def read_out_on_transformers(store, has_cue):
    """Return the local readouts for the same text that the server received."""
    questions = WITH_SYSTEM
    with pytest.MonkeyPatch.context() as patch:
        if not has_cue:
            patch.setattr("model_arms.generation.plan.READOUT_CUE", "")
            questions = [replace(question, prompt=question.prompt + LABEL_REQUEST) for question in questions]
        with open_model(ModelSpec(MODEL, "transformers", engine_args={"dtype": "float32"}), store) as model:
            return model.ask(questions)


def test_selects_backend_and_returns_greedy_answer(setup, model):
    question = Question("What is the capital of France?", seed=0, greedy=True, answer_budget=12)
    (reply,) = model.ask([question])
    assert "Paris" in reply.answer
    assert model.calls == 1  # although the store holds the other setups' replies
    provenance = model.provenance()
    assert (provenance["backend"], provenance["thinking_mode"]) == (
        "openai" if SETUPS[setup][1] else "chat",
        False,
    )
    assert provenance["unhonoured"] == (
        ["The server takes top_k and ignores it."] if setup == "ollama" else []
    )


def test_samples_differ_and_stop_at_their_budget(model):
    replies = model.ask([Question(STORY, seed=5, sample=sample, answer_budget=12) for sample in range(4)])
    assert len({reply.answer for reply in replies}) > 1
    assert {(reply.cut_off, reply.sampled_tokens) for reply in replies} == {(True, 12)}


def test_force_closes_thought_at_budget_and_answers(model):
    question = Question(STORY, seed=0, greedy=True, thinking="always", thinking_budget=6, answer_budget=4)
    (reply,) = model.ask([question])
    assert (reply.forced, reply.thinking_tokens, reply.sampled_tokens) == (True, 6, 10)


def test_label_probabilities_match_transformers(setup, model, store):
    served_replies = model.ask(WITH_SYSTEM)
    has_cue = not any("does not continue" in sentence for sentence in model.provenance()["unhonoured"])
    assert has_cue == (setup != "ollama")
    pairs = [
        (reply.labels[label], expected)
        for reply, local in zip(served_replies, read_out_on_transformers(store, has_cue), strict=True)
        for label, expected in local.labels.items()
    ]
    max_difference = max(abs((actual or 0.0) - expected) for actual, expected in pairs)
    listed_count = sum(actual is not None for actual, _ in pairs)
    print(f"{setup}: {listed_count} of {len(pairs)} labels listed, largest difference {max_difference:.4f}")
    assert max_difference <= 0.05
    assert served_replies[0].mass > 0.1


@pytest.mark.parametrize("setup", ["llama.cpp", "llama.cpp with token ids"], indirect=True)
def test_rejects_prompt_longer_than_context(model):
    with pytest.raises(ModelError, match="context"):
        model.ask([Question("word " * 9000, seed=0)])


@pytest.mark.parametrize("setup", ["ollama"], indirect=True)
@pytest.mark.usefixtures("model")
def test_study_runs_with_only_server_and_model_options(setup, tmp_path):
    server = os.environ[SETUPS[setup][0]]
    assert run_small_study(tmp_path, "--server", server, "--model", "small").backend == "chat"


@contextmanager
def run_llama_server(weights, port):
    options = f"--alias small --host 127.0.0.1 --port {port} -np 1 -t 1 -c 256".split()
    with subprocess.Popen(["llama-server", "-m", weights, *options], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until_healthy(process, port)
            yield
        finally:
            process.terminate()


def wait_until_healthy(process, port):
    while process.poll() is None:
        with suppress(httpx.TransportError):
            if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail(f"llama-server exited with status {process.returncode}")


def test_detects_swapped_weights_with_same_name_size_and_url(tmp_path):
    if not (os.environ.get("DEPTHWALL_GGUF") and shutil.which("llama-server")):
        skip_or_fail("set DEPTHWALL_GGUF to a GGUF file, and put llama-server on PATH")
    original_path, modified_path = os.environ["DEPTHWALL_GGUF"], tmp_path / "modified.gguf"
    shutil.copy(original_path, modified_path)
    with modified_path.open("r+b") as file:  # zero a twentieth of the file, in its last layers
        file.seek(modified_path.stat().st_size * 9 // 10)
        file.write(bytes(modified_path.stat().st_size // 20))
    with socket.create_server(("127.0.0.1", 0)) as reserved_socket:
        port = reserved_socket.getsockname()[1]
    spec = ModelSpec("small", server=f"http://127.0.0.1:{port}/v1")
    questions = [Question(STORY, seed, answer_budget=4) for seed in range(4)]
    call_counts = []
    for weights in (original_path, modified_path, original_path):
        with run_llama_server(weights, port), Store(tmp_path) as store, open_model(spec, store) as model:
            model.ask(questions)
            call_counts.append(model.calls)
    assert call_counts == [4, 4, 0]
