"""The token-level server backend against a loopback server that injects faults."""

import json
import math
import threading

import pytest

from model_arms.backends.openai.client import Client
from model_arms.errors import ModelError, Unavailable
from model_arms.generation.model_source import resolve_model_source
from model_arms.generation.tokenizer import PretrainedTokenizer
from model_arms.model import ModelSpec, open_model
from model_arms.questions import LikelihoodTarget, Question
from tests.support.chat_server import LoopbackServer, override_choice
from tests.support.tiny_models import save_tokenizer

QUESTIONS = [Question(f"Task {number}", seed=0) for number in range(6)]
READOUT = Question("Which?", seed=0, labels=("A", "B"))


class CompletionsServer(LoopbackServer):
    """Answers as vLLM does, and has no chat endpoint."""

    def __init__(self, tokenizer):
        self.tokenizer, self.text = tokenizer, "Hi"
        super().__init__(id="served", max_model_len=900)

    def build_response(self, body):
        tokens = [*self.tokenizer.encode(self.text), *self.tokenizer.stop_ids][: body["max_tokens"]]
        logprobs = {f"token_id:{token}": math.log(0.125) for token in body.get("logprob_token_ids", [])}
        override_choice = {
            "text": self.text,
            "token_ids": tokens,
            "finish_reason": "stop" if tokens[-1] in self.tokenizer.stop_ids else "length",
            "logprobs": {"top_logprobs": [logprobs]} if logprobs else None,
        }
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(tokens)}
        return {"choices": [override_choice], "usage": usage}


@pytest.fixture
def server(tiny_model_directory, store, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = CompletionsServer(PretrainedTokenizer(resolve_model_source(str(tiny_model_directory()), store)))
    yield server
    server.stop()


@pytest.fixture
def connect(server, tiny_model_directory, store):
    models = []

    def connect(target=server, **engine_args):
        engine_args = {"attempts": 3, "first_wait": 0.001, **engine_args}
        url = f"http://127.0.0.1:{target.server_port}"
        models.append(
            open_model(ModelSpec("served", None, url, str(tiny_model_directory()), engine_args), store)
        )
        return models[-1]

    yield connect
    for model in models:
        model.close()


def build_logprobs(*candidates):
    """As llama.cpp lists them."""
    top = [{"token": text, "id": token, "logprob": math.log(p)} for text, token, p in candidates]
    return {"content": [{"token": "", "top_logprobs": top}]}


FAULTS = {
    "429": lambda *_: (429, "slow down"),
    "500": lambda *_: (500, "oops"),
    "dropped connection": lambda *_: (None, ""),
    "truncated body": lambda body, reply: (200, json.dumps(reply)[:40]),
    "html": lambda *_: (200, "<html>"),
    "error text with 200": lambda *_: (200, {"error": "busy"}),
    "no choices": lambda body, reply: reply.update(choices=[]),
    "no text": override_choice(text=None),
    "aborted": override_choice(finish_reason="abort"),
    "unknown tokens": override_choice(token_ids=[1, 2, 10**6]),
    "lost tokens": override_choice(token_ids=[1]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_retries_transient_fault_and_raises_on_persistent_fault(server, connect, fault):
    model = connect()
    model.ensure_loaded()
    server.intercept = FAULTS[fault]
    with pytest.raises(ModelError, match="failed 3 times"):
        model.ask(QUESTIONS[:1])
    assert model.cost(QUESTIONS).stored == 0

    def fail_two_requests(body, reply):
        return FAULTS[fault](body, reply) if [b for *_, b in server.requests].count(body) <= 2 else None

    server.requests.clear()
    server.intercept = fail_two_requests
    assert [reply.answer for reply in model.ask(QUESTIONS)] == ["Hi"] * 6
    assert len(server.requests) == 18


def test_backoff_is_exponential_and_honours_retry_after(server, connect, monkeypatch):
    waits = []
    monkeypatch.setattr(Client, "_wait_unless_closed", lambda self, seconds: waits.append(seconds))
    responses = [(503, ""), (503, ""), (503, ""), (429, "", [("Retry-After", "30")])]
    server.intercept = lambda *_: responses.pop(0) if responses else None
    connect(attempts=5, first_wait=1).ensure_loaded()
    assert [int(wait) for wait in waits] == [1, 2, 4, 30]


def test_sends_requests_concurrently(server, connect):
    model, barrier = connect(concurrency=3), threading.Barrier(3, timeout=60)
    model.ensure_loaded()
    server.intercept = lambda *_: barrier.wait() and None
    assert len(model.ask(QUESTIONS)) == 6
    assert not barrier.broken


def test_resumes_on_another_url_after_server_failure(server, connect):
    model = connect(concurrency=1)
    server.intercept = lambda *_: server.stop() if len(server.requests) == 1 + 4 else None
    with pytest.raises(ModelError, match="failed 3 times"):
        model.ask(QUESTIONS)
    with pytest.raises(ModelError, match=r"failed 3 times.*--offline"):
        connect().ask(QUESTIONS[:4])

    second = CompletionsServer(server.tokenizer)
    model = connect(second)
    model.ask(QUESTIONS)
    second.stop()
    assert model.calls == 2


@pytest.mark.parametrize(
    ("intercept", "message"),
    [
        (lambda body, reply: reply["usage"].update(prompt_tokens=9), "read 9 tokens of a prompt of 15"),
        (override_choice(finish_reason="length"), "stopped at 3 of 256 tokens, after a prompt of 15"),
    ],
)
def test_truncation_with_status_200_raises_with_lengths(server, connect, intercept, message):
    model = connect()
    model.ensure_loaded()
    server.intercept = intercept
    with pytest.raises(ModelError, match=message):
        model.ask(QUESTIONS)
    assert model.cost(QUESTIONS).stored == 0


@pytest.mark.parametrize(
    ("intercept", "message"),
    [
        (lambda *_: (400, "prompt must be a string"), "token ids as the prompt.*must be a string"),
        (lambda body, reply: reply.pop("usage") and None, "usage: Field required"),
        (override_choice(text="Bonjour"), "--tokenizer"),
        (override_choice(token_ids=None, logprobs=build_logprobs(("Bonjour", 40, 0.5))), "--tokenizer"),
    ],
)
def test_probe_reports_unsupported_feature(server, connect, intercept, message):
    server.intercept = intercept
    with pytest.raises(ModelError, match=message):
        connect().ensure_loaded("readout")


def test_validates_served_name_and_context_length(server, connect):
    with pytest.raises(ModelError, match="length is 900"):
        connect().ask([Question("", seed=0, answer_budget=900)])
    server.models = (200, {"data": [{"id": "other"}]})
    with pytest.raises(ModelError, match="serves other, not served"):
        connect().ensure_loaded()


def test_thinking_works_without_vllm_extensions(server, connect):
    server.models, server.text = (404, ""), "So.</think>Hi"
    server.intercept = override_choice(token_ids=None, logprobs=None)
    (reply,) = connect().ask([Question("?", seed=0, thinking="native", thinking_budget=64)])
    assert (reply.thinking_tokens, reply.forced, reply.ended) == (3, False, "stop")
    assert server.tokenizer.decode(server.requests[-1][-1]["prompt"]).endswith("<think>\nSo.</think>\n\n")


def test_omitted_label_has_no_probability(server, connect):
    model = connect()
    model.ensure_loaded("readout")
    server.intercept = override_choice(logprobs={"top_logprobs": [{"token_id:5": math.nan}]})
    with pytest.raises(ModelError, match="malformed response"):
        model.ask([READOUT])
    logprobs = {f"token_id:{token}": math.log(0.25) for token in server.tokenizer.get_label_token_ids("B")}
    server.intercept = override_choice(logprobs={"top_logprobs": [logprobs]})
    (reply,) = model.ask([READOUT])
    assert (reply.labels, reply.answer) == ({"A": None, "B": 0.5}, "B")


@pytest.mark.parametrize(
    ("intercept", "message"),
    [
        (override_choice(logprobs=None), "no usable top_logprobs"),
        (override_choice(logprobs={"content": [{"token": "A", "logprob": -1}]}), "no usable"),
        (override_choice(logprobs={"top_logprobs": [{"A": 0, "B": 0}]}), "no usable"),
        (lambda body, _: "logprobs" in body and (400, "unknown field"), "top_logprobs.*unknown field"),
    ],
)
def test_only_readouts_are_unavailable_without_logprobs(server, connect, intercept, message):
    server.intercept, model = intercept, connect()
    with pytest.raises(Unavailable, match=message):
        model.ask([READOUT])
    assert model.ask(QUESTIONS[:1])[0].answer == "Hi"


@pytest.mark.parametrize("returns_token_ids", [True, False])
def test_falls_back_to_top_logprobs(server, connect, returns_token_ids):
    weights = {" B": 0.5, "B": 0.125, "C": 0.25}
    logprobs = {"top_logprobs": [{text: math.log(p) for text, p in weights.items()}]}
    if returns_token_ids:
        logprobs = build_logprobs(*((text, *server.tokenizer.encode(text), p) for text, p in weights.items()))
    server.intercept = override_choice(logprobs=logprobs)
    (reply,) = connect().ask([READOUT])
    assert (reply.labels, reply.answer) == ({"A": None, "B": pytest.approx(0.625)}, "B")
    assert "only the 3 likeliest" in connect().provenance()["unhonoured"][0]


def test_identity_matches_released_stores(connect):
    model = connect()
    revision = model.provenance()["tokenizer_revision"]
    expected = f'{{"backend": "openai", "model": "served", "tokenizer_revision": "{revision}"}}'
    assert model.provider.create_plan(READOUT)._identity == expected


LIKELIHOOD = Question("abc", seed=0, likelihood=LikelihoodTarget(("d", "ef")))


def echo_logprobs(scale=1.0, first=(None,)):
    """Return an interceptor that gives the token at index i the log-probability -scale * i."""

    def intercept(body, reply):
        if body.get("echo"):
            logprobs = [*first, *(-scale * index for index in range(1, len(body["prompt"]) + 1))]
            reply["choices"][0]["logprobs"] = {"token_logprobs": logprobs}

    return intercept


def test_likelihoods_come_from_echoed_logprobs_and_change_with_weights(server, connect):
    server.intercept = echo_logprobs()
    assert connect().ask([LIKELIHOOD])[0].likelihoods == (("d", -3, 1), ("ef", -7, 2))
    server.intercept = echo_logprobs(scale=2)
    assert connect().ask([LIKELIHOOD])[0].likelihoods == (("d", -6, 1), ("ef", -14, 2))


@pytest.mark.parametrize(
    "intercept",
    [
        pytest.param(lambda body, reply: None, id="echo ignored"),
        pytest.param(lambda body, reply: (400, "no echo") if body.get("echo") else None, id="echo rejected"),
        pytest.param(echo_logprobs(first=()), id="first token omitted"),
        pytest.param(echo_logprobs(first=(None, -1.0)), id="BOS token added"),
    ],
)
def test_likelihoods_are_unavailable_without_aligned_logprobs(server, connect, intercept):
    server.intercept = intercept
    with pytest.raises(Unavailable, match="echo and logprobs"):
        connect().ask([LIKELIHOOD])


def test_served_base_model_uses_token_ids_for_likelihoods(server, store, tmp_path):
    save_tokenizer(tmp_path / "base", template=None)
    server.intercept, server.models = echo_logprobs(), (200, {"data": [{"id": str(tmp_path / "base")}]})
    spec = ModelSpec(str(tmp_path / "base"), server=f"http://127.0.0.1:{server.server_port}")
    with open_model(spec, store) as model:
        assert model.ask([LIKELIHOOD])[0].likelihoods[0].logprob == -3
