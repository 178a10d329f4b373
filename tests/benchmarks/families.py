"""The fraction of the CPU's peak FLOPS that each model family reaches on Phase 1's prompts.

Every family gets random weights of the same shapes. The layer count and the vocabulary are reduced in
proportion. Only the packed engine's linear layers count as useful work; attention counts as overhead.

python -m tests.benchmarks.families
python -m tests.benchmarks.families --size 4B --families llama qwen3_5_text --padded
"""

import argparse
import random
import time
from collections import deque

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from model_arms.backends.transformers.backend import TransformersSettings
from model_arms.backends.transformers.packed import PackedEngine
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.generation.backend import Request
from model_arms.questions import DIRECT_SAMPLING
from model_arms.spec import DEFAULT_MODEL
from tests.benchmarks.backends import SAMPLES, build_phase1_prompts

FAMILIES = ("llama", "qwen3", "smollm3", "mistral", "phi3", "gemma3_text", "qwen3_5_text")
SHAPE_FIELDS = ("num_hidden_layers", "vocab_size", "hidden_size", "intermediate_size")
SHAPE_FIELDS += ("num_attention_heads", "num_key_value_heads", "head_dim")
SHAPE_FIELDS += ("linear_num_key_heads", "linear_num_value_heads")
SIZES = {
    "360M": (8, 12288, 960, 2560, 15, 5, 64, 8, 8),  # a quarter of SmolLM2-360M
    "4B": (4, 31040, 2560, 9216, 16, 4, 256, 16, 32),  # an eighth of Qwen3.5-4B
}


def measure_matmul_flops(dtype, size=2048):
    """Return the best FLOPS of a large square product, with plain or prepacked weights."""
    matrix = torch.randn(size, size, dtype=dtype)
    prepacked_matrix = torch.ops.mkldnn._reorder_linear_weight(matrix, size)
    implementations = (
        lambda: matrix @ matrix.T,
        lambda: torch.ops.mkldnn._linear_pointwise(matrix, prepacked_matrix, None, "none", [], ""),
    )
    return 2 * size**3 / min(measure_seconds(multiply) for multiply in implementations for _ in range(6))


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def build_phase1_requests(tasks, vocabulary_size):
    """Replies are as long as SmolLM2-360M's to these prompts, 26 tokens on average."""
    tokenizer, lengths = AutoTokenizer.from_pretrained(DEFAULT_MODEL), random.Random(0)
    prompts = [
        [token % vocabulary_size for token in tokenizer.encode(text)] for text in build_phase1_prompts(tasks)
    ]
    return [
        Request(prompt, lengths.randint(12, 40), DIRECT_SAMPLING, seed)
        for prompt in prompts
        for seed in range(SAMPLES + 1)
    ]


def build_random_model(family, shape, dtype):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **shape, bos_token_id=None, eos_token_id=None, pad_token_id=None)
    return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def measure_packed_engine(model, requests):
    """Return the elapsed seconds and the floating-point operations of the linear layers."""
    flop_counts = []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(
                lambda layer, _, output: flop_counts.append(2 * layer.in_features * output.numel())
            )
    engine = PackedEngine(model)
    return measure_seconds(lambda: list(engine.run(deque(requests)))), sum(flop_counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=SIZES, default="360M")
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--padded", action="store_true", help="also time the padded engine")
    arguments = parser.parse_args()
    shape = dict(zip(SHAPE_FIELDS, SIZES[arguments.size], strict=True))
    requests = build_phase1_requests(arguments.tasks, shape["vocab_size"])
    dtype = getattr(torch, TransformersSettings(device="cpu").dtype)
    peak_flops = measure_matmul_flops(dtype)
    print(f"matrix rate in {dtype}, {torch.get_num_threads()} threads: {peak_flops / 1e9:.0f} GFLOPS")
    for family in arguments.families:
        elapsed, flop_count = measure_packed_engine(build_random_model(family, shape, dtype), requests)
        print(f"{family:13} packed {elapsed:6.1f} s  {flop_count / elapsed / peak_flops:.0%}", flush=True)
        if arguments.padded:
            results = PaddedEngine(build_random_model(family, shape, dtype), 32).run(deque(requests))
            elapsed = measure_seconds(lambda results=results: list(results))
            print(f"{family:13} padded {elapsed:6.1f} s  {flop_count / elapsed / peak_flops:.0%}", flush=True)


if __name__ == "__main__":
    main()
