"""The packed engine on a CUDA device, against uncached forward passes on the CPU in float32."""

from collections import deque

import pytest
import torch

from model_arms.backends.transformers import packed
from model_arms.backends.transformers.engine_selection import create_engine
from model_arms.backends.transformers.packed import PackedEngine
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.errors import ModelError
from model_arms.generation.backend import Request
from model_arms.questions import THINKING_SAMPLING
from tests.support.engine_checks import (
    assert_engine_matches,
    assert_mixed_workload_matches,
    build_family_requests,
    build_prefix_tree_requests,
    limit_batch_tokens,
    record_batch_sizes,
)
from tests.support.tiny_models import load_model, save_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def load_on_both_devices(directory):
    return load_model(directory), load_model(directory).cuda()


@pytest.mark.parametrize("architecture", packed.MODEL_TYPES)
def test_each_model_type_matches_cpu(tiny_model_directory, architecture):
    reference, model = load_on_both_devices(tiny_model_directory(architecture))
    engine = create_engine(model)
    assert isinstance(engine, PackedEngine)
    assert_engine_matches(engine, reference, build_family_requests(), tolerance=2e-3)


@pytest.mark.parametrize("cache_bytes", [None, 800_000])
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen3_5_text"])
def test_mixed_workload_matches_cpu(tiny_model_directory, architecture, cache_bytes):
    reference, model = load_on_both_devices(tiny_model_directory(architecture))
    assert_mixed_workload_matches(PackedEngine(model, cache_bytes=cache_bytes), reference)


@pytest.mark.parametrize("max_sequences", [1, 2, 8, 64])
@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text"])
def test_forked_prefixes_match_cpu(tiny_model_directory, architecture, max_sequences):
    reference, model = load_on_both_devices(tiny_model_directory(architecture))
    engine = PackedEngine(model, max_sequences)
    for seed in range(12):
        assert_engine_matches(engine, reference, build_prefix_tree_requests(seed))


@pytest.mark.parametrize("architecture", ["smollm3", "qwen3_5_text"])
def test_decoding_replays_graphs_and_matches_cpu(tiny_model_directory, architecture):
    reference, model = load_on_both_devices(tiny_model_directory(architecture))
    engine = PackedEngine(model)
    batch_sizes = record_batch_sizes(model)  # a replay calls no hook
    requests = [Request(range(seed // 3, 80), 40 + seed, THINKING_SAMPLING, seed) for seed in range(24)]
    assert_engine_matches(engine, reference, requests)
    assert len(batch_sizes) < 10


def test_dynamic_rotary_embedding_runs_without_graphs(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    save_model(tmp_path, "phi3", head_dim=8, rope_parameters=rope, original_max_position_embeddings=32)
    reference, model = load_on_both_devices(tmp_path)
    requests = [Request(range(length), 6, THINKING_SAMPLING) for length in (40, 20)]
    assert_engine_matches(create_engine(model), reference, requests)


@pytest.mark.parametrize(
    ("architecture", "head_dim", "dtype"),
    [
        ("qwen3", 80, "float16"),
        ("qwen3", 256, "bfloat16"),
        ("qwen3", 512, "float32"),
        ("qwen3_5_text", 16, "bfloat16"),
    ],
)
def test_head_sizes_and_dtypes_match_cpu(tmp_path, architecture, head_dim, dtype):
    linear_sizes = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    save_model(tmp_path, architecture, head_dim=head_dim, initializer_range=0.1, **linear_sizes)
    reference, model = load_model(tmp_path), load_model(tmp_path, dtype).cuda()
    requests = [Request(range(150), continuation=range(option, option + 5)) for option in range(4)]
    tolerance = 1e-3 if dtype == "float32" else 0.1
    assert_engine_matches(PackedEngine(model), reference, requests, tolerance)


def test_recovers_from_out_of_memory_and_releases_its_pools(tiny_model_directory):
    reference, model = load_on_both_devices(tiny_model_directory("qwen3_5_text"))
    engine = PackedEngine(model)
    limit_batch_tokens(model, 16)
    assert_engine_matches(
        engine, reference, [Request([seed, 1, 2], 4, THINKING_SAMPLING, seed) for seed in range(24)]
    )
    assert torch.cuda.memory_allocated() < 1 << 30


def test_request_larger_than_cache_is_an_error(tiny_model_directory):
    engine = PackedEngine(load_model(tiny_model_directory()).cuda(), cache_bytes=100_000)
    with pytest.raises(ModelError, match="Out of memory with a batch of one request"):
        list(engine.run(deque([Request(list(range(250)) * 4)])))


def test_unlisted_architecture_uses_padded_batches(tiny_model_directory):
    reference, model = load_on_both_devices(tiny_model_directory("mixtral"))
    engine = create_engine(model)
    assert isinstance(engine, PaddedEngine)
    assert_engine_matches(engine, reference, build_family_requests())
