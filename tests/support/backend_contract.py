"""Tests for every backend, on a real model. Subclass `BackendContract` and give it a `model` fixture."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest

from model_arms.errors import ModelError
from model_arms.questions import LikelihoodTarget, Question
from prereg.document import load_report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Tell me a long story about a lighthouse."
READOUTS = [
    Question("Which is a fruit?\nA. chair\nB. apple\nReply with one letter.", seed=0, labels=("A", "B")),
    Question("Which is a colour?\nA. red\nB. dog\nReply with one letter.", seed=0, labels=("A", "B")),
    # More labels than a list of top log-probabilities holds.
    Question("Pick a letter from A to W.", seed=0, labels=tuple("ABCDEFGHIJKLMNOPQRSTUVW")),
]


# The second prompt's trailing space belongs to its continuations. The last question scores its own text.
LIKELIHOODS = [
    Question("The capital of France is", 0, likelihood=LikelihoodTarget((" Paris", " a city on the Seine"))),
    Question("Two and two make ", 0, likelihood=LikelihoodTarget(("four", "a hundred"))),
    Question("Caf\u00e9s open at seven.\n", 0, likelihood=LikelihoodTarget()),
]


@cache
def load_reference_model():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32
    )


@cache
def compute_reference_likelihood(prompt, continuation):
    """Return the log-likelihood and token count from the library's own loss, in float32."""
    import torch

    tokenizer, model = load_reference_model()
    tokens, context_length = tokenizer.encode(prompt + continuation), len(tokenizer.encode(prompt.rstrip()))
    if not continuation:
        tokens, context_length = [tokenizer.bos_token_id, *tokens], 1
    labels = [-100] * context_length + tokens[context_length:]
    with torch.no_grad():
        mean_loss = model(torch.tensor([tokens]), labels=torch.tensor([labels])).loss.item()
    return -mean_loss * (len(tokens) - context_length), len(tokens) - context_length


@cache
def compute_reference_readouts():
    """Return the label probabilities from plain float32 forward passes of the library."""
    import torch

    tokenizer, model = load_reference_model()
    results = []
    for question in READOUTS:
        chat = [{"role": "user", "content": question.prompt}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + "Answer:"
        with torch.no_grad():
            probabilities = model(**tokenizer(text, return_tensors="pt")).logits[0, -1].softmax(-1)
        results.append(
            {
                label: sum(probabilities[tokenizer.encode(s)].item() for s in (label, " " + label))
                for label in question.labels
            }
        )
    return results


def run_small_study(directory, *options):
    """Scaffold and run a study from the command line. Return its report's provenance."""
    (directory / "sums.csv").write_text("question,answer\nWhat is 2 + 3?,5\nWhat is 4 + 4?,8\n")
    new = ["-c", "from prereg.cli.main import main; main()", "new", "sums", "--items", "sums.csv"]
    run = ["-m", "pytest", "sums", "--smoke", "--answer-budget", "4", "--store", "store", *options]
    for arguments in (new, [*run, "--json-report-file", "run.json"]):
        subprocess.run([sys.executable, *arguments], cwd=directory, check=True)
    provenance = load_report(directory / "run.json").provenance
    assert provenance.model_calls >= 2
    return provenance


class BackendContract:
    def test_greedy_answer_ends_at_stop_token(self, model):
        (reply,) = model.ask([Question("What is the capital of France?", seed=0, greedy=True)])
        assert "Paris" in reply.answer
        assert "<|im_end|>" not in reply.answer
        assert (reply.ended, reply.thought, reply.prefill_tokens) == ("stop", "", 37)

    def test_answer_stops_at_token_budget(self, model):
        (reply,) = model.ask([Question(STORY, seed=0, greedy=True, answer_budget=18)])
        assert (reply.ended, reply.sampled_tokens) == ("length", 18)

    def test_samples_differ_and_are_reproducible(self, model):
        questions = [Question(STORY, seed=5, sample=sample, answer_budget=12) for sample in range(8)]
        first = [reply.answer for reply in model.ask(questions)]
        # Asking for code changes the key and not the samples, so these miss the store.
        calls = model.calls
        repeated = [reply.answer for reply in model.ask([replace(q, code=True) for q in questions])]
        assert model.calls == calls + 8
        assert len(set(first)) >= 5
        # A warm prefix cache or another batch changes half-precision rounding, which can change a sample.
        assert sum(a == b for a, b in zip(first, repeated, strict=True)) >= 5

    def test_code_reply_ends_at_closing_fence(self, model):
        prompt = "Write a Python function `def transform(xs):` that returns xs sorted. Then explain it."
        (reply,) = model.ask([Question(prompt, seed=0, greedy=True, code=True)])
        assert "def transform" in reply.answer
        assert reply.answer.endswith("```")
        assert reply.answer.count("```") == 2
        assert reply.ended == "stop"

    def test_thought_is_truncated_at_budget_and_answered(self, model):
        question = Question(STORY, seed=0, greedy=True, thinking="always", thinking_budget=6, answer_budget=4)
        answer_reply, readout_reply = model.ask([question, replace(question, labels=("A", "B"))])
        assert (answer_reply.forced, answer_reply.thinking_tokens, answer_reply.sampled_tokens) == (
            True,
            6,
            10,
        )
        assert answer_reply.thought
        assert (readout_reply.thought, readout_reply.sampled_tokens, readout_reply.ended) == (
            answer_reply.thought,
            7,
            "readout",
        )
        assert 0 < readout_reply.mass <= 1

    def test_label_probabilities_match_library(self, model):
        replies = model.ask(READOUTS)
        for reply, expected in zip(replies, compute_reference_readouts(), strict=True):
            assert reply.labels == pytest.approx(expected, abs=0.05)
            assert reply.labels == pytest.approx(expected, rel=0.5)  # the unlikely labels too
        assert replies[0].mass > 0.5

    def test_likelihoods_match_library_loss(self, model):
        tolerance = 0.5 if model.provenance()["dtype"] == "bfloat16" else 0.01
        replies = model.ask(LIKELIHOODS)
        assert [len(reply.likelihoods) for reply in replies] == [2, 2, 1]
        for question, reply in zip(LIKELIHOODS, replies, strict=True):
            for continuation, logprob, token_count in reply.likelihoods:
                expected_logprob, expected_count = compute_reference_likelihood(question.prompt, continuation)
                assert logprob == pytest.approx(expected_logprob, abs=tolerance)
                assert token_count == expected_count

    def test_context_length_error_names_token_counts(self, model):
        with pytest.raises(ModelError, match=r"37 tokens and a budget of 9000 .* context length is 8192"):
            model.ask([Question("What is the capital of France?", seed=0, answer_budget=9000)])

    def test_model_is_loaded_once(self, model):
        model.ask([Question("Hello", seed=0, answer_budget=1)])
        model.ask([Question("Goodbye", seed=0, answer_budget=1)])
        assert model.loads == 1
