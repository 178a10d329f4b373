"""The chat backend, on a scripted server that has the behaviours and faults of real ones."""

import subprocess
import sys
import threading
from dataclasses import replace
from itertools import batched

import pytest

from model_arms.errors import ModelError, Unavailable
from model_arms.questions import Question
from tests.model_arms.backends.openai.test_completions_server import FAULTS, CompletionsServer
from tests.support.chat_server import THOUGHT, build_sampled_token, override_choice, reject_fields
from tests.support.shared import ROOT

QUESTION = Question("Sort it.", seed=7)
QUESTIONS = [replace(QUESTION, sample=sample) for sample in range(6)]
THINKING_QUESTION = replace(QUESTION, thinking="native", thinking_budget=20, answer_budget=10)
READOUT = Question("Which?", seed=0, labels=("A", "B", "C"))
CODE_REPLY = "```python\ndef transform(xs):\n    return xs\n```"


def respond_at_length(prompt, seed):
    return "hmm " * 999


def join_warnings(model):
    return " ".join(model.provenance()["unhonoured"])


def test_sends_messages_and_default_sampling_settings(serve, connect):
    server = serve()
    model = connect(server)
    replies = model.ask([replace(question, system="Be brief.") for question in QUESTIONS])
    assert {(reply.answer, reply.ended, reply.prefill_tokens) for reply in replies} == {("Done.", "stop", 12)}
    assert server.study_requests[0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Sort it."},
    ]
    assert (
        server.study_requests[0].items()
        >= {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "max_tokens": 256}.items()
    )
    assert len({body["seed"] for body in server.study_requests}) == model.calls == 6
    provenance = model.provenance()
    assert (provenance["backend"], provenance["thinking_mode"], provenance["unhonoured"]) == (
        "chat",
        False,
        [],
    )


def test_each_question_field_changes_the_key(serve, connect):
    model = connect(serve(thinking="on request"))
    changes = [{}, {"prompt": "?"}, {"seed": 8}, {"sample": 1}, {"greedy": True}, {"thinking": "off"}]
    changes += [{"thinking_budget": 21}, {"answer_budget": 11}, {"code": True}, {"system": ""}, {"top_k": 5}]
    model.ask([replace(THINKING_QUESTION, **change) for change in changes])
    assert model.calls == len(changes)


def test_cost_contacts_no_server(serve, connect):
    server = serve()
    cost = connect(server).cost([QUESTION, QUESTION, THINKING_QUESTION])
    assert (cost.calls, cost.max_sampled_tokens, server.listing_count, server.requests) == (
        2,
        256 + 30,
        0,
        [],
    )
    assert 20 < cost.prefill_tokens < 60


def test_prefers_token_ids_and_keys_replies_by_backend(serve, connect, enter_context, tiny_model_directory):
    from model_arms.generation.model_source import ModelSource
    from model_arms.generation.tokenizer import PretrainedTokenizer

    options = {"name": "served", "tokenizer": str(tiny_model_directory())}
    chat_only = serve(name="served")
    model = connect(chat_only, **options)
    assert (model.ask([QUESTION])[0].answer, model.provenance()["backend"]) == ("Done.", "chat")
    assert connect(chat_only, **options).cost([QUESTION]).stored == 1
    with pytest.raises(ModelError, match=r"--backend chat.*token ids"):
        connect(chat_only, backend="openai", **options).ask([QUESTION])

    accepts_token_ids = enter_context(
        CompletionsServer(PretrainedTokenizer(ModelSource(str(tiny_model_directory()), None, "tiny", "")))
    )
    model = connect(accepts_token_ids, **options)
    assert (model.ask([QUESTION])[0].answer, model.provenance()["backend"]) == ("Hi", "openai")


def test_imports_neither_torch_nor_transformers(serve, tmp_path):
    code = f"""
import sys
from model_arms.model import ModelSpec, open_model
from model_arms.questions import Question
from model_arms.store import Store
model = open_model(ModelSpec("scripted", server={serve().url!r}), Store({str(tmp_path)!r}))
print(model.ask([Question("?", 0)])[0].answer, {{"torch", "transformers"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "Done. set()\n"


def test_omits_and_reports_rejected_fields(serve, connect):
    server = serve()
    server.intercept = reject_fields("max_tokens", "top_k", "temperature", "min_p", "chat_template_kwargs")
    model = connect(server)
    assert model.ask([QUESTION])[0].answer == "Done."
    assert server.study_requests[-1].items() >= {"max_completion_tokens": 256, "top_p": 0.8}.items()
    assert [sentence.split(",")[0] for sentence in model.provenance()["unhonoured"]] == [
        "It was not checked whether the server applies top_p",
        "The server refuses temperature",
        "The server refuses top_k",
    ]


@pytest.mark.parametrize("name", ["temperature", "top_p", "top_k", "seed"])
def test_reports_ignored_field(serve, connect, name):
    model = connect(serve(ignored_fields=[name]))
    model.ask([QUESTION])
    assert model.provenance()["unhonoured"] == [f"The server takes {name} and ignores it."]


@pytest.mark.parametrize(
    ("options", "intercept", "sentence"),
    [
        ({"ignored_fields": ["max_tokens"]}, None, "past their token budget"),
        ({}, lambda body, reply: reply["usage"].update(completion_tokens=3), "before their token budget"),
        ({}, lambda body, reply: reply.update(usage=None), "does not count tokens"),
        ({}, lambda body, reply: reply["usage"].update(prompt_tokens=1), "does not count tokens"),
        ({}, override_choice(message={"content": "Always this."}), "one reply to three seeds"),
    ],
)
def test_reports_protocol_deviations(serve, connect, options, intercept, sentence):
    server = serve(respond_at_length, **options)
    server.intercept = intercept or server.intercept
    model = connect(server)
    model.ask([QUESTION])
    assert sentence in join_warnings(model)


CONTENT_PARTS = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
    {"type": "text", "text": "Yes"},
]


@pytest.mark.parametrize(
    ("intercept", "answer", "ended"),
    [
        (override_choice(message={"content": None, "refusal": "I cannot."}), "", "refused"),
        (override_choice(finish_reason="content_filter"), "", "refused"),
        (lambda *_: (400, {"error": {"code": "content_filter"}}), "", "refused"),
        (override_choice(message={"content": None}), "", "empty"),
        (override_choice(message={"content": " \n", "reasoning": "Hm"}), "", "empty"),
        (override_choice(message={"content": "<think>Hm"}), "", "length"),
        (override_choice(message={"content": CONTENT_PARTS}), "Yes", "stop"),
        (override_choice(message={"content": "half \ud83d"}), "half \ud83d", "stop"),
        (
            override_choice(message={"content": CODE_REPLY + " And so"}, finish_reason="length"),
            CODE_REPLY,
            "stop",
        ),
    ],
)
def test_maps_each_response_to_a_stop_reason(serve, connect, intercept, answer, ended):
    server = serve()
    model = connect(server)
    model.ensure_loaded()
    server.intercept = intercept
    (reply,) = model.ask([replace(QUESTION, code=True)])
    assert (reply.answer, reply.ended, reply.cut_off) == (answer, ended, ended == "length")


@pytest.mark.parametrize("reasoning", ["reasoning", "reasoning_content", "inline", "opened by the template"])
def test_separates_thought_and_enforces_its_budget(serve, connect, reasoning):
    server = serve(thinking="on request", reasoning=reasoning)
    model = connect(server)
    direct, thought = model.ask([QUESTION, THINKING_QUESTION])
    assert (direct.thought, thought.thought, thought.answer, thought.forced) == ("", THOUGHT, "Done.", False)
    assert (len(server.study_requests), model.provenance()["thinking_mode"]) == (2, True)

    server.think = respond_at_length
    long_readout = replace(THINKING_QUESTION, prompt="Which?", labels=READOUT.labels)
    (readout_reply,), (answer_reply,) = (
        model.ask([long_readout]),
        model.ask([replace(long_readout, labels=())]),
    )
    assert (readout_reply.forced, readout_reply.thinking_tokens, readout_reply.answer) == (True, 20, "B")
    assert (answer_reply.forced, answer_reply.thought.split(), answer_reply.ended) == (
        True,
        ["hmm"] * 20,
        "stop",
    )
    assert len(server.study_requests) == 2 + 3
    assert answer_reply.thought in server.study_requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    "options", [{"thinking": "always"}, {"thinking": "on request", "reasoning": "hidden"}]
)
def test_hidden_or_mandatory_thought_shares_budget_with_answer(serve, connect, options):
    server = serve(**options)
    model = connect(server)
    (reply,) = model.ask([THINKING_QUESTION])
    assert (reply.answer, reply.thinking_tokens, server.study_requests[-1]["max_tokens"]) == ("Done.", 6, 30)
    server.think = respond_at_length
    (reply,) = model.ask([replace(THINKING_QUESTION, sample=1)])
    assert (reply.answer, reply.cut_off) == ("", True)
    assert "shared the sum" in join_warnings(model)


def test_always_thinking_model_gets_thinking_budget_and_no_readouts(serve, connect):
    model = connect(serve(thinking="always"))
    assert model.ask([replace(QUESTION, answer_budget=2)])[0].answer == "Done."
    assert "cannot be switched off" in join_warnings(model)
    with pytest.raises(Unavailable, match="thinks first"):
        model.ask([READOUT])


def test_prompts_reasoning_only_for_thinking_always(serve, connect):
    native, always = connect(serve()).ask([THINKING_QUESTION, replace(THINKING_QUESTION, thinking="always")])
    assert (native.thought, always.thought, always.answer, always.forced) == ("", THOUGHT, "Done.", False)


@pytest.mark.parametrize("continues", [True, False])
def test_readout_sums_spellings_with_or_without_continuation(serve, connect, continues):
    server = serve(continues=continues)
    model = connect(server)
    (reply,) = model.ask([READOUT])
    assert reply.labels == pytest.approx({"A": 0.25, "B": 0.625, "C": None})
    assert (server.study_requests[-1]["messages"][-1]["content"] == "Answer:") == continues
    assert ("does not continue" in join_warnings(model)) != continues


def test_readout_skips_prefix_and_blocked_readout_is_missing(serve, connect):
    server = serve()
    model = connect(server)
    model.ensure_loaded("readout")
    prefix_tokens = [build_sampled_token(token, {token: 0.9, "A": 0.1}) for token in ("**", "Answer", ":**")]
    server.intercept = override_choice(
        logprobs={"content": [*prefix_tokens, build_sampled_token(" C", {" C": 0.75, " A": 0.25})]}
    )
    assert model.ask([READOUT])[0].answer == "C"
    improbable_prefix = build_sampled_token("**", {"**": 0.1, "A": 0.9})
    server.intercept = override_choice(
        logprobs={"content": [improbable_prefix, build_sampled_token("C", {"C": 1})]}
    )
    assert model.ask([replace(READOUT, sample=2)])[0].answer == "A"
    server.intercept = override_choice(logprobs=None)
    with pytest.raises(ModelError, match="omitted"):
        model.ask([replace(READOUT, sample=1)])
    server.intercept = override_choice(finish_reason="content_filter")
    (reply,) = model.ask([replace(READOUT, sample=1)])
    assert (reply.answer, reply.ended, reply.mass) == ("", "refused", 0)


@pytest.mark.parametrize("status", [None, 400, 500])
def test_only_readouts_are_unavailable_without_logprobs(serve, connect, status):
    server = serve(logprobs=False)
    server.intercept = lambda body, reply: status and "logprobs" in body and (status, "no such field")
    model = connect(server)
    with pytest.raises(Unavailable, match="logprobs"):
        model.ask([QUESTION, READOUT])
    requests = len(server.requests)
    with pytest.raises(Unavailable):
        model.ask([READOUT])
    assert (len(server.requests), server.study_requests) == (requests, [])
    assert model.ask([QUESTION])[0].answer == "Done."


@pytest.mark.parametrize(("word_count", "reply_words"), [(101, 1), (150, 1), (5000, 1), (60, 50)])
def test_silent_truncation_raises_and_stores_nothing(serve, connect, word_count, reply_words):
    server = serve(lambda *_: "word", context=100)
    model = connect(server)
    assert model.ask([Question("word " * 80, seed=0)])[0].answer == "word"
    server.respond = lambda *_: "word " * reply_words
    long_readout = [Question("word " * word_count, seed=0)]
    with pytest.raises(ModelError, match=r"truncate.* 100 tokens.*longer context"):
        model.ask(long_readout)
    assert model.cost(long_readout).stored == 0


def test_reply_truncated_by_context_raises(serve, connect):
    server = serve()
    server.models[1]["data"][0]["meta"] = {"n_ctx": 200}
    model = connect(server)
    model.ensure_loaded()
    server.intercept = override_choice(finish_reason="length")
    with pytest.raises(ModelError, match=r"1 of 256 tokens.*length is 200"):
        model.ask([QUESTION])


def test_accepts_unlisted_name_only_if_server_validates_names(serve, connect):
    server = serve()
    with pytest.raises(ModelError, match="serves scripted, not alias"):
        connect(server, "alias").ask([QUESTION])
    server.intercept = lambda body, reply: body["model"] != "alias" and (404, "no such model")
    assert connect(server, "alias").ask([QUESTION])[0].answer == "Done."
    with pytest.raises(ModelError, match="serves scripted, not typo"):
        connect(server, "typo").ask([QUESTION])


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"no text", "unknown tokens", "lost tokens"}))
def test_retries_transient_fault_and_raises_on_persistent_fault(serve, connect, fault):
    server = serve()
    model = connect(server)
    model.ask([QUESTION])
    server.intercept = FAULTS[fault]
    with pytest.raises(ModelError, match="failed 3 times"):
        model.ask(QUESTIONS[:2])
    server.requests.clear()
    server.intercept = lambda body, reply: (
        FAULTS[fault](body, reply) if server.study_requests.count(body) <= 2 else None
    )
    assert [reply.answer for reply in model.ask(QUESTIONS)] == ["Done."] * 6
    assert len(server.study_requests) == 15


def test_stores_in_flight_replies_after_a_failure(serve, connect):
    server, failure_event = serve(), threading.Event()
    model = connect(server)
    model.ask([QUESTION])

    def fail_first_request(body, reply):
        if body["messages"][0]["content"] == "Bad":
            threading.Timer(0.05, failure_event.set).start()
            return 400, "no"
        failure_event.wait(30)

    server.intercept = fail_first_request
    with pytest.raises(ModelError, match="HTTP 400"):
        model.ask([Question("Bad", seed=0), *QUESTIONS])
    assert model.cost(QUESTIONS).stored == 6


def test_supports_server_with_minimum_token_budget(serve, connect):
    server = serve()
    server.intercept = lambda body, reply: body.get("max_tokens", 0) < 16 and (400, "at least 16")
    model = connect(server)
    assert [reply.answer for reply in model.ask([QUESTION, READOUT])] == ["Done.", "B"]
    assert "refuses" not in join_warnings(model)


@pytest.mark.parametrize(("owner", "concurrency"), [("library", None), ("vllm", 3)])
def test_sends_samples_of_a_prompt_sequentially_and_prompts_concurrently(serve, connect, owner, concurrency):
    server = serve(owner=owner)
    model = connect(server, concurrency=concurrency)
    model.ask([replace(QUESTION, prompt="A longer prompt, for the truncation check.")])
    barrier, prompts = threading.Barrier(concurrency or 1, timeout=60), []

    def record_prompt(body, reply):
        prompts.append(body["messages"][0]["content"])
        barrier.wait()

    server.intercept = record_prompt
    model.ask([Question(prompt, seed=0, sample=sample) for sample in range(2) for prompt in "abc"])
    rounds = ["".join(sorted(batch)) for batch in batched(prompts, 3, strict=True)]
    assert rounds == (["abc", "abc"] if concurrency else ["aab", "bcc"])
