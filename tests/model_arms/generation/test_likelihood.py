"""Likelihood questions on tiny models, against uncached forward passes."""

from dataclasses import replace

import pytest
import torch

from model_arms.errors import ContextLengthError, ModelError, Unavailable
from model_arms.model import Model, ModelSpec, open_model
from model_arms.providers.function_provider import FunctionProvider
from model_arms.questions import LikelihoodTarget, Question, Reply
from tests.support.scripted_backend import scripted_model
from tests.support.tiny_models import PLAIN, load_model, save_model, save_tokenizer

CONTEXT_LENGTH = 16


class TinyModel:
    """A model with one token per byte and a short context."""

    def __init__(self, directory, store, architecture="llama", template=None, adds_bos=False):
        self.tokenizer = save_tokenizer(directory, template, adds_bos)
        save_model(directory, architecture, tokenizer=self.tokenizer, max_position_embeddings=CONTEXT_LENGTH)
        self.reference = load_model(directory)
        spec = ModelSpec(str(directory), "transformers", engine_args={"device": "cpu", "dtype": "float32"})
        self.model = open_model(spec, store)

    def score(self, prompt, *continuations, chat=False):
        (reply,) = self.model.ask([Question(prompt, 0, likelihood=LikelihoodTarget(continuations, chat))])
        assert Reply.from_json(reply.to_json()) == reply
        return [(likelihood.logprob, likelihood.token_count) for likelihood in reply.likelihoods]

    @torch.no_grad()
    def compute_logprob(self, context, continuation):
        context_ids, ids = (
            self.tokenizer.encode(text, add_special_tokens=False) for text in (context, continuation)
        )
        logits = self.reference(torch.tensor([context_ids + ids[:-1]])).logits[0, -len(ids) :]
        return logits.log_softmax(-1)[range(len(ids)), ids].sum().item()


@pytest.mark.parametrize(
    ("options", "prompt", "context", "moved_text"),
    [
        ({"architecture": "gpt2"}, "ab", "ab", ""),
        ({"architecture": "mixtral"}, "ab \n", "ab", " \n"),
        ({"adds_bos": True}, "ab", "<s>ab", ""),
        ({"adds_bos": True}, "<s>ab", "<s>ab", ""),
        ({"adds_bos": True, "template": PLAIN}, "ab", "<s><|user|>ab<|end|><|assistant|>", ""),
    ],
)
def test_continuation_logprobs_match_forward_pass(tmp_path, store, options, prompt, context, moved_text):
    tiny_model = TinyModel(tmp_path / "model", store, **options)
    continuations = ("c", "def", "c")
    assert tiny_model.score(prompt, *continuations, chat="template" in options) == [
        (
            pytest.approx(tiny_model.compute_logprob(context, moved_text + text), abs=1e-3),
            len(moved_text + text),
        )
        for text in continuations
    ]


@pytest.mark.parametrize("options", [{"architecture": "gpt2"}, {"adds_bos": True}])
def test_text_longer_than_context_is_scored_in_windows(tmp_path, store, options):
    tiny_model = TinyModel(tmp_path / "model", store, **options)
    text = "abcdefghijklmnopqrstuvwxyz0123456789"
    windows = [("<s>", text[:16]), (text[15], text[16:32]), (text[19:32], text[32:])]
    expected = sum(tiny_model.compute_logprob(*window) for window in windows)
    assert tiny_model.score(text) == [(pytest.approx(expected, abs=1e-3), 36)]


def test_continuation_that_merges_with_prompt_is_scored_whole(store):
    model = scripted_model(store, lambda prompt, seed: "xy")  # four bytes per token
    (reply,) = model.ask([Question("abcde", 0, likelihood=LikelihoodTarget((" xy", " wxyz")))])
    assert reply.likelihoods == ((" xy", -1, 1), (" wxyz", -10, 2))


def test_rejects_continuation_beyond_context_length(tmp_path, store):
    tiny_model = TinyModel(tmp_path / "model", store, "gpt2")
    assert tiny_model.score("a" * 15, "bc")[0][1] == 2
    with pytest.raises(ContextLengthError, match="15 tokens and a continuation of 3 need 17 tokens"):
        tiny_model.score("a" * 15, "b", "bcd")


def test_base_model_rejects_generation_chat_and_empty_continuation(tmp_path, store):
    tiny_model = TinyModel(tmp_path / "model", store)
    with pytest.raises(ModelError, match=r"no chat template.*score_text"):
        tiny_model.model.ask([Question("ab", 0)])
    with pytest.raises(ModelError, match="no chat template"):
        tiny_model.score("ab", "c", chat=True)
    with pytest.raises(ModelError, match="continuation '' adds 0"):
        tiny_model.score("ab", "")


def test_store_key_depends_on_target_and_not_on_seed(tmp_path, store):
    model = TinyModel(tmp_path / "model", store, template=PLAIN).model
    question = Question("ab", 0, likelihood=LikelihoodTarget(("c", "de")))
    assert model.cost([question]).prefill_tokens == model.ask([question])[0].prefill_tokens == 7
    targets = [
        LikelihoodTarget(("de", "c")),
        LikelihoodTarget(("c", "de"), chat=True),
        LikelihoodTarget(),
        None,
    ]
    cost = model.cost(
        [replace(question, seed=1), *(replace(question, likelihood=target) for target in targets)]
    )
    assert (cost.stored, cost.calls) == (1, 4)


def test_thinking_mode_is_reported_only_after_generation(store):
    model = scripted_model(store, lambda prompt, seed: "c")
    model.ask([Question("ab", 0, likelihood=LikelihoodTarget(("c",)))])
    assert model.provenance()["thinking_mode"] is None
    model.ask([Question("ab", 0)])
    assert model.provenance()["thinking_mode"] is False


def test_provider_without_likelihoods_does_not_reuse_generated_reply(store):
    model = Model.from_provider(FunctionProvider(lambda messages: "text", name="f", version="1"), store)
    model.ask([Question("ab", 0)])
    with pytest.raises(Unavailable, match="likelihood"):
        model.ask([Question("ab", 0, likelihood=LikelihoodTarget())])
