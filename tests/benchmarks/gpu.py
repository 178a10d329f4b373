"""The CUDA tests, then the packed engine's throughput beside padded batches and transformers' own batching.

python -m tests.benchmarks.gpu

The models have random weights in the shapes of SmolLM3-3B and Qwen3.5-4B, so nothing large is downloaded.
Every reply runs to its token budget, which is the best case for static batches.
"""

import argparse
import gc
import json
import subprocess
import sys
import time
from collections import deque
from functools import partial
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from model_arms.backends.transformers.packed import PackedEngine
from model_arms.backends.transformers.padded import PaddedEngine
from model_arms.generation.backend import Request
from model_arms.questions import DIRECT_SAMPLING

CUDA_TESTS = ["tests/model_arms/backends/test_cuda.py", "tests/model_arms/backends/test_devices.py"]
SAMPLES_PER_PROMPT = 7
COMMON_SHAPE = {"num_attention_heads": 16, "num_key_value_heads": 4, "tie_word_embeddings": True}
MODEL_SHAPES = {
    "smollm3": {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36},
    "qwen3_5_text": {"hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32},
}
GENERATION_OPTIONS = {"do_sample": True, "pad_token_id": 0, **vars(DIRECT_SAMPLING)}


def load_prompts(task_count, cache_path):
    """Return Phase 1's prompts as token ids. With `cache_path`, later runs need no tokenizer."""
    if cache_path and cache_path.exists():
        return json.loads(cache_path.read_text())[:task_count]
    from tests.benchmarks.backends import build_phase1_prompts

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    conversations = [[{"role": "user", "content": text}] for text in build_phase1_prompts(task_count)]
    prompts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True, return_dict=False)
    if cache_path:
        cache_path.write_text(json.dumps(prompts))
    return prompts


def build_model(model_type):
    config = AutoConfig.for_model(model_type, **COMMON_SHAPE, **MODEL_SHAPES[model_type], eos_token_id=None)
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def run_engine(engine, prompts, max_tokens):
    queue = deque(Request(prompt, max_tokens, DIRECT_SAMPLING, seed) for seed, prompt in enumerate(prompts))
    return sum(len(completion.tokens) for _, completion in engine.run(queue))


def run_generate(model, prompts, max_tokens):
    width = max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts], device="cuda")
    mask = torch.tensor(
        [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device="cuda"
    )
    output = model.generate(tokens, attention_mask=mask, max_new_tokens=max_tokens, **GENERATION_OPTIONS)
    return output[:, width:].numel()


def run_generate_batch(model, prompts, max_tokens):
    config = GenerationConfig(max_new_tokens=max_tokens, eos_token_id=-1, **GENERATION_OPTIONS)
    outputs = model.generate_batch(prompts, config)
    return sum(len(output.generated_tokens) for output in outputs.values())


def measure_throughput(name, run, prompts, max_tokens):
    """Print the sampled tokens per second after a warm-up, or the error that stopped `run`."""
    try:
        run(prompts[:14], 4)
        start = time.perf_counter()
        token_count = run(prompts, max_tokens)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        print(f"  {name:26}{len(prompts):5} requests {seconds:6.1f} s {token_count / seconds:7.0f} tokens/s")
    except Exception as error:
        print(f"  {name:26}{type(error).__name__}: {str(error)[:150]}")
    gc.collect()
    torch.cuda.empty_cache()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    methods = ["padded", "generate", "generate_batch", "packed"]
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--models", nargs="+", choices=MODEL_SHAPES, default=list(MODEL_SHAPES))
    parser.add_argument("--tasks", type=int, default=128)
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[224, 448, 896], help="for generate")
    parser.add_argument("--prompt-cache", type=Path, help="JSON file of token ids, written if it is absent")
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    task_prompts = sorted(load_prompts(arguments.tasks, arguments.prompt_cache))
    prompts = [prompt for prompt in task_prompts for _ in range(SAMPLES_PER_PROMPT)]
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device")
    if not arguments.skip_tests:
        subprocess.run([sys.executable, "-m", "pytest", *CUDA_TESTS], check=True)
    print(f"{torch.cuda.get_device_name()}, prompts of {sum(map(len, prompts)) // len(prompts)} tokens")
    measure = partial(measure_throughput, max_tokens=arguments.max_tokens)
    for model_type in arguments.models:
        print(model_type)
        model = build_model(model_type)
        if "padded" in arguments.methods:
            measure("padded, 32 sequences", partial(run_engine, PaddedEngine(model, 32)), prompts[:32])
        # cuDNN's attention builds a plan for each new length, which would slow the peers' decoding.
        torch.backends.cuda.enable_cudnn_sdp(False)
        if "generate" in arguments.methods:
            for batch_size in arguments.batch_sizes:
                measure("generate, one batch", partial(run_generate, model), prompts[:batch_size])
        if "generate_batch" in arguments.methods:
            measure("generate_batch", partial(run_generate_batch, model), prompts)
        if "packed" in arguments.methods:  # last, because it replaces the model's attention
            measure("packed", partial(run_engine, PackedEngine(model)), prompts)
        torch.backends.cuda.enable_cudnn_sdp(True)
        del model


if __name__ == "__main__":
    main()
