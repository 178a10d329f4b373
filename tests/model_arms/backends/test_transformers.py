"""The transformers backend: the contract on a real model, and each engine against the library's own path."""

import math
import shutil
from collections import Counter, deque
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.generation import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from model_arms.backends.transformers import packed, prepacked
from model_arms.backends.transformers.longrope import separate_longrope_lengths
from model_arms.backends.transformers.packed import PackedEngine
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.backends.transformers.sampling import sample_next_tokens, update_sequences
from model_arms.backends.transformers.sequence import Sequence
from model_arms.backends.transformers.unbatched import UnbatchedEngine
from model_arms.errors import ModelError
from model_arms.generation.backend import Request
from model_arms.model import ModelSpec, open_model
from model_arms.questions import DIRECT_SAMPLING, THINKING_SAMPLING, Question, Sampling
from model_arms.store import Store
from tests.support.backend_contract import MODEL, BackendContract
from tests.support.engine_checks import (
    assert_engine_matches,
    assert_matches_reference,
    assert_mixed_workload_matches,
    build_family_requests,
    build_prefix_tree_requests,
    limit_batch_tokens,
    record_batch_sizes,
)
from tests.support.tiny_models import load_model, save_model

FLOAT32 = {"device": "cpu", "dtype": "float32"}
BATCHING_ENGINES = [PackedEngine, PaddedEngine]


@pytest.mark.slow
class TestRealModel(BackendContract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, tmp_path_factory):
        spec = ModelSpec(MODEL, backend="transformers")
        with Store(tmp_path_factory.mktemp("store")) as store, open_model(spec, store) as model:
            yield model


@pytest.fixture
def load_two_copies(tiny_model_directory):
    return lambda architecture: [load_model(tiny_model_directory(architecture)) for _ in range(2)]


@pytest.mark.parametrize(
    ("architecture", "create_engine"),
    [
        pytest.param("llama", PackedEngine, id="packed"),
        pytest.param("mistral", PackedEngine, id="packed-sliding-window"),
        pytest.param("llama", partial(PackedEngine, max_sequences=3, cache_bytes=1), id="packed-small-cache"),
        pytest.param("qwen3_5_text", PackedEngine, id="packed-hybrid"),
        pytest.param(
            "qwen3_5_text", partial(PackedEngine, max_sequences=3, cache_bytes=1), id="hybrid-small"
        ),
        pytest.param("llama", partial(PaddedEngine, max_sequences=7), id="padded"),
        pytest.param("qwen3_5_text", PaddedEngine, id="padded-hybrid"),
        pytest.param("gemma4", PaddedEngine, id="padded-gemma4"),
        pytest.param("mistral3", PaddedEngine, id="padded-mistral3"),
    ],
)
def test_batched_results_equal_uncached_forward_passes(load_two_copies, architecture, create_engine):
    reference, model = load_two_copies(architecture)
    assert_mixed_workload_matches(create_engine(model), reference)


@pytest.mark.parametrize("architecture", sorted(set(packed.MODEL_TYPES) - {"llama"}))
def test_packed_engine_matches_library_for_each_model_type(load_two_copies, architecture, monkeypatch):
    monkeypatch.setattr(prepacked, "is_prepacking_faster", torch.backends.mkldnn.is_available)  # on any CPU
    reference, model = load_two_copies(architecture)
    assert packed.is_supported(model)
    assert_engine_matches(PackedEngine(model), reference, build_family_requests(), tolerance=1e-3)


def test_unbatched_engine_ignores_checkpoint_generation_defaults(load_two_copies):
    reference, model = load_two_copies("llama")
    model.generation_config.update(repetition_penalty=5.0, eos_token_id=list(range(256)))
    assert_engine_matches(UnbatchedEngine(model), reference, build_family_requests(), tolerance=1e-3)


@pytest.mark.parametrize("create_engine", [*BATCHING_ENGINES, UnbatchedEngine])
@pytest.mark.parametrize("architecture", ["phi", "gemma2"], ids=["bias", "softcap"])
def test_readout_and_likelihood_logits_are_float32_in_bfloat16_model(
    tiny_model_directory, architecture, create_engine
):
    model = load_model(tiny_model_directory(architecture), "bfloat16")
    head = model.get_output_embeddings()
    head.register_forward_pre_hook(lambda _, inputs: torch.ones_like(inputs[0]))
    with torch.no_grad():
        head.weight[:2] = 0
        head.weight[:2, 0] = 4
        head.weight[1, 1] = 0.01  # bfloat16 has no value between 4 and 4.03
    readout = Request([5, 6], label_ids=(0, 1))
    engine = create_engine(model)
    probabilities = dict(engine.run(deque([Request([5, 6], 2), readout])))[readout].probabilities
    logits = head.weight[:2].float().sum(-1)
    if architecture == "gemma2":
        logits = (logits / 5).tanh() * 5
    expected_log_ratio = pytest.approx((logits[1] - logits[0]).item(), rel=0.01)
    assert math.log(probabilities[1] / probabilities[0]) == expected_log_ratio
    for _, completion in engine.run(deque(Request([5], continuation=[0, 1] * count) for count in (1, 17))):
        assert completion.logprobs[1] - completion.logprobs[0] == expected_log_ratio


@pytest.mark.parametrize("create_engine", BATCHING_ENGINES)
def test_longrope_reply_is_independent_of_batch(tmp_path, create_engine):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    save_model(tmp_path, "phi3", head_dim=8, rope_parameters=rope, original_max_position_embeddings=32)
    reference, model = load_model(tmp_path), load_model(tmp_path)
    requests = [Request(range(length), label_ids=(3, 70)) for length in (60, 32, 33, 10)]
    requests += [Request(range(length), 6, THINKING_SAMPLING) for length in (40, 20)]
    requests += [Request(range(30), continuation=range(length)) for length in (3, 4)]
    crossing_request = Request(range(30), 6, THINKING_SAMPLING)
    engine = separate_longrope_lengths(create_engine(model), model)
    completions = dict(engine.run(deque([*requests, crossing_request])))
    for request in requests:
        assert_matches_reference(reference, request, completions[request], tolerance=1e-3)
    assert list(engine.run(deque([crossing_request]))) == [(crossing_request, completions[crossing_request])]


@pytest.mark.parametrize("create_engine", BATCHING_ENGINES)
def test_on_token_is_called_before_completion_is_yielded(tiny_model_directory, create_engine):
    events = []
    request = Request([1, 2], 3, on_token=lambda: events.append("token"))
    for _ in create_engine(load_model(tiny_model_directory())).run(deque([request])):
        events.append("reply")
    assert events == ["token", "token", "token", "reply"]


@pytest.mark.parametrize("create_engine", BATCHING_ENGINES)
def test_out_of_memory_halves_batch_and_keeps_results(load_two_copies, create_engine):
    reference, model = load_two_copies("qwen3_5_text")
    limit_batch_tokens(model, 10)
    engine = create_engine(model)
    requests = [Request([token, 1, 2], 1 + token % 4, THINKING_SAMPLING, token) for token in range(12)]
    assert_engine_matches(engine, reference, requests)
    with pytest.raises(ModelError, match="Out of memory with a batch of one request"):
        list(engine.run(deque([Request(range(11))])))


@pytest.mark.parametrize(("seed", "max_sequences"), list(enumerate([1, 2, 8, 64])))
def test_hybrid_reuses_correct_checkpoint_in_prefix_tree(load_two_copies, seed, max_sequences):
    reference, model = load_two_copies("qwen3_5_text")
    assert_engine_matches(PackedEngine(model, max_sequences), reference, build_prefix_tree_requests(seed))


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_common_prefix_is_computed_once_across_groups(load_two_copies, architecture):
    reference, model = load_two_copies(architecture)
    batch_sizes = record_batch_sizes(model)
    prompts = [[*range(100), *range(first, first + 120)] for first in (110, 111, 112)]
    requests = [Request(prompt, label_ids=(3, label)) for prompt in prompts for label in range(4, 20)]
    completions = dict(PackedEngine(model).run(deque(requests)))
    assert sum(batch_sizes) == 100 + 3 * 120 + 5  # each group but the first repeats one token
    for request in requests[::8]:
        assert_matches_reference(reference, request, completions[request], tolerance=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_few_shot_prefix_and_item_context_are_computed_once_for_all_options(
    tiny_model_directory, architecture
):
    model = load_model(tiny_model_directory(architecture))
    batch_sizes = record_batch_sizes(model)
    contexts = [[*range(200), *range(item, item + 100)] for item in range(3)]
    requests = [Request(context, continuation=[option] * 5) for context in contexts for option in range(4)]
    assert len(list(PackedEngine(model).run(deque(requests)))) == 12
    assert sum(batch_sizes) == 200 + 3 * (100 + 4 * 4) + 2


def test_recurrent_states_count_towards_cache_bytes(tiny_model_directory):
    def get_max_batch_size(cache_bytes):
        model = load_model(tiny_model_directory("qwen3_5_text"))
        batch_sizes = record_batch_sizes(model)
        queue = deque(Request([token], max_tokens=6) for token in range(6))
        assert len(list(PackedEngine(model, cache_bytes=cache_bytes).run(queue))) == 6
        return max(batch_sizes)

    # For a group of one sequence, in float32.
    key_value_bytes, state_bytes = 7 * 2 * 2 * 16 * 4, 2 * (4 * 8 * 8 + 3 * 64) * 4
    assert (get_max_batch_size(2 * (key_value_bytes + state_bytes)), get_max_batch_size(1 << 30)) == (2, 6)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_follow_up_reuses_cache_of_its_thought(tiny_model_directory, architecture):
    model = load_model(tiny_model_directory(architecture))
    batch_sizes = record_batch_sizes(model)
    queue = deque(Request([*range(200), last_token], max_tokens=5) for last_token in range(16))
    for request, thought in PackedEngine(model).run(queue):
        if not request.label_ids:
            queue.appendleft(Request([*request.tokens, *thought.tokens, 9], label_ids=(1,)))
    assert sum(batch_sizes) == 200 + 1 + 16 * (1 + 5 + 1)  # the second group repeats the prefix's last token


@pytest.mark.parametrize(
    "sampling", [THINKING_SAMPLING, DIRECT_SAMPLING, Sampling(1.5, 1.0, 100), Sampling(1.0, 0.9, 10**30)]
)
def test_sample_frequencies_match_library_logits_warpers(sampling):
    logits = warped_logits = torch.randn(1, 100, generator=torch.Generator().manual_seed(0))
    for warper in (
        TemperatureLogitsWarper(sampling.temperature),
        TopKLogitsWarper(sampling.top_k),
        TopPLogitsWarper(sampling.top_p),
    ):
        warped_logits = warper(None, warped_logits)
    expected = {token: p for token, p in enumerate(warped_logits.softmax(-1)[0].tolist()) if p}
    sequences = [Sequence(Request([0], 1, sampling, seed)) for seed in range(10_000)]
    counts = Counter(sample_next_tokens(sequences, logits.expand(len(sequences), -1)))
    frequencies = {token: count / len(sequences) for token, count in counts.items()}
    assert frequencies == pytest.approx(expected, abs=0.015)


def test_smallest_temperature_is_greedy():
    sequence = Sequence(Request([0], 1, Sampling(5e-324, 1.0, 3)))
    assert sample_next_tokens([sequence], torch.tensor([[1.0, 3.0, 2.0]])) == [1]


@pytest.mark.parametrize("options", [{}, {"label_ids": (0,)}, {"continuation": (0,)}])
def test_rejects_nan_logits(options):
    with pytest.raises(ModelError, match="not finite"):
        update_sequences([Sequence(Request([0], **options))], torch.tensor([[1.0, torch.nan, 2.0]]))


def test_thinking_replies_are_reproducible_on_qwen35(tiny_model_directory, tmp_path):
    spec = ModelSpec(str(tiny_model_directory("qwen3_5_text")), backend="transformers", engine_args=FLOAT32)
    question = Question("Sort it.", seed=1, thinking="native", thinking_budget=40, answer_budget=3)
    questions = [replace(question, sample=sample) for sample in range(24)]
    questions += [replace(question, labels=("A", "B")), replace(question, thinking="off")]
    runs = []
    for name in ("first", "second"):
        with Store(tmp_path / name) as store, open_model(spec, store) as model:
            assert model.provenance()["thinking_mode"]
            runs.append([replace(reply, created=0) for reply in model.ask(questions)])
    assert runs[0] == runs[1]

    *replies, readout, direct = runs[0]
    assert {reply.forced for reply in replies} == {True, False}
    assert len({reply.thought for reply in replies}) == 24
    for reply in replies:
        assert reply.forced == (reply.thinking_tokens == 40)
        assert "</think>" not in reply.thought
        assert reply.sampled_tokens > reply.thinking_tokens
    assert readout.thought == replies[0].thought
    assert 0 < readout.mass < 1
    assert (direct.thought, direct.thinking_tokens) == ("", 0)


def test_rejects_checkpoint_with_missing_weights(tiny_model_directory, tmp_path, store):
    directory = shutil.copytree(tiny_model_directory(), tmp_path / "model")
    weights = load_file(tiny_model_directory() / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, directory / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(ModelError, match=r"lacks 1 weights, including model\.layers\.1"):
        open_model(ModelSpec(str(directory), backend="transformers"), store).ensure_loaded()
