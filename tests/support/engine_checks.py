"""Compares an engine's completions with uncached forward passes of the same model on a CPU."""

import random
from collections import deque
from dataclasses import replace

import pytest
import torch

from model_arms.backends.transformers.sampling import update_sequences
from model_arms.backends.transformers.sequence import Sequence
from model_arms.generation.backend import Request
from model_arms.questions import THINKING_SAMPLING


@torch.no_grad()
def assert_matches_reference(reference_model, request, completion, tolerance=1e-2):
    output_tokens = request.continuation or completion.tokens
    tokens = torch.tensor([[*request.tokens, *output_tokens[:-1]]])
    logits = reference_model(tokens, use_cache=False).logits[0, len(request.tokens) - 1 :]
    if request.continuation:
        expected_logprobs = logits.log_softmax(-1)[range(len(logits)), list(output_tokens)].tolist()
        assert completion.logprobs == pytest.approx(expected_logprobs, abs=tolerance)
        return
    sequence = Sequence(request)
    *earlier_results, expected = (update_sequences([sequence], row[None])[0] for row in logits)
    assert not any(earlier_results)
    assert completion.tokens == expected.tokens
    assert completion.probabilities == pytest.approx(expected.probabilities, rel=tolerance)


def assert_engine_matches(engine, reference_model, requests, tolerance=1e-2):
    completions = dict(engine.run(deque(requests)))
    assert completions.keys() == set(requests)
    for request, completion in completions.items():
        assert_matches_reference(reference_model, request, completion, tolerance)


def build_family_requests():
    """Return a few requests of each kind, with prompts longer than the tiny models' sliding windows."""
    prefix = list(range(70))
    prompts = [prefix, [*prefix, *range(100, 130)], [*prefix, 9], [*prefix[:20], *range(140, 200)]]
    requests = [Request(prompt, 4, THINKING_SAMPLING, seed) for seed, prompt in enumerate(prompts[:3])]
    requests += [Request(prompt, label_ids=(3, 70, 200)) for prompt in prompts[1:]]
    return requests + [Request(prefix, continuation=tokens) for tokens in ([5], [6, 7, 8])]


def build_prefix_tree_requests(seed):
    generator = random.Random(seed)
    prompts = [[1]]
    for _ in range(16):
        prefix = generator.choice(prompts[-3:])[: generator.choice([2, 70, 200])]
        prompts.append(prefix + [generator.randrange(256) for _ in range(generator.choice([0, 1, 2, 80]))])
    return [
        Request(prompt, generator.randint(1, 4), THINKING_SAMPLING, index)
        for index, prompt in enumerate(prompts)
    ]


def assert_mixed_workload_matches(engine, reference_model):
    """Run repeated, nested and unrelated prompts as generations, readouts, likelihoods and follow-ups."""
    generator = random.Random(0)

    def sample_tokens(count):
        return [generator.randrange(256) for _ in range(count)]

    prefix = sample_tokens(122)  # generation crosses a block boundary at 128
    prompts = [prefix] * 10 + [prefix + sample_tokens(count) for count in (3, 0, 9)]
    prompts += [prefix[:90], prefix[:60] + sample_tokens(220), sample_tokens(1), sample_tokens(40)]
    stop_ids = frozenset(range(0, 256, 16))
    requests = [
        Request(prompt, generator.randint(1, 9), THINKING_SAMPLING, seed, stop_ids)
        for seed, prompt in enumerate(prompts)
    ]
    requests += [Request(prompt, label_ids=(3, 70, 200)) for prompt in prompts[9:]]
    requests += [
        Request(prompt, continuation=sample_tokens(count)) for prompt in prompts[11:14] for count in (3, 1)
    ]
    requests.append(Request([1], continuation=sample_tokens(520)))  # scored in two chunks
    queue, completions = deque(requests), {}
    for request, completion in engine.run(queue):
        completions[request] = completion
        if request in requests[:16:3]:  # as an answer follows its thought
            follow_up = replace(request, tokens=[*request.tokens, *completion.tokens, 7, 8], max_tokens=3)
            queue.appendleft(replace(follow_up, label_ids=(5, 6)) if request.seed % 2 else follow_up)
    assert len(completions) == len(requests) + 6
    for request, completion in completions.items():
        assert_matches_reference(reference_model, request, completion)


def record_batch_sizes(model):
    """Return a list that receives the token count of each forward pass."""
    sizes = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].numel()))
    return sizes


def limit_batch_tokens(model, max_tokens):
    """Make the model run out of memory in its second layer for any forward pass of over `max_tokens`."""

    def check_size(_, inputs):
        if inputs[0].shape[:2].numel() > max_tokens:
            raise torch.OutOfMemoryError("simulated")

    model.model.layers[1].mlp.register_forward_pre_hook(check_size)
