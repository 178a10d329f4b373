"""Our backends against plain calls of their libraries, and against other engines, on Phase 1's prompts.

python -m tests.benchmarks.backends transformers
python -m tests.benchmarks.backends vllm
python -m tests.benchmarks.backends peers --server URL --served NAME...
python -m tests.benchmarks.backends peers --vllm
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from itertools import product

import torch

from depthwall.seeds import derive_seed
from model_arms import prompts
from model_arms.backends.loading import prepare_model
from model_arms.backends.transformers.backend import TransformersSettings, load_weights
from model_arms.generation.model_source import resolve_model_source
from model_arms.model import Model, ModelSpec, open_model
from model_arms.questions import ANSWER_BUDGET_DIRECT, DIRECT_SAMPLING, GREEDY_SAMPLING, Question
from model_arms.spec import DEFAULT_MODEL
from model_arms.store import Store
from oracle import generate_tasks
from substrates import load_substrate

SAMPLES = 6
LONG_REPLY_REQUEST = " Before the code, explain your reasoning at length, in several paragraphs."


def build_phase1_prompts(count):
    """As in the grid: list23, 10 visible examples, spread over depths 1 to 5."""
    substrate = load_substrate("list23")
    by_depth = [
        list(generate_tasks(substrate, depth=depth, count=-(-count // 5), seed=0, visible=10, hidden=8))
        for depth in range(1, 6)
    ]
    return [prompts.bare(substrate, by_depth[index % 5][index // 5]) for index in range(count)]


def build_phase1_questions(texts, **options):
    return [
        Question(text, seed, sample, greedy=sample == SAMPLES, **options)
        for seed, text in enumerate(texts)
        for sample in range(SAMPLES + 1)
    ]


def measure_seconds(function):
    start = time.perf_counter()
    tokens = function()
    return time.perf_counter() - start, tokens


def ask_in_new_store(prepared_model, backend, questions):
    """Through everything that a study uses: templates, the backend, and a fresh store on disk."""
    with tempfile.TemporaryDirectory() as directory, Store(directory) as store:
        model = Model(
            store,
            prepared_model.tokenizer,
            lambda: backend,
            prepared_model.identity,
            prepared_model.provenance,
        )
        return sum(reply.sampled_tokens for reply in model.ask(questions))


def compare_transformers(name, texts, store):
    prepared_model = prepare_model(ModelSpec(name, backend="transformers"), store)
    backend, tokenizer = prepared_model.load(), prepared_model.tokenizer
    library = load_weights(resolve_model_source(name, store), TransformersSettings())

    def generate(texts, budget):
        sampled = 0
        for text in texts:
            prompt = torch.tensor([tokenizer.encode(tokenizer.render(text, False))], device=library.device)
            for options in ({}, {"num_return_sequences": SAMPLES, **vars(DIRECT_SAMPLING)}):
                rows = library.generate(
                    prompt,
                    attention_mask=torch.ones_like(prompt),
                    max_new_tokens=budget,
                    do_sample=bool(options),
                    **options,
                )
                for row in rows[:, prompt.shape[1] :].tolist():
                    sampled += next((i + 1 for i, t in enumerate(row) if t in tokenizer.stop_ids), len(row))
        return sampled

    torch.manual_seed(0)
    generate(["Warm up."], 2)
    ask_in_new_store(prepared_model, backend, build_phase1_questions(["Warm up."], answer_budget=2))
    depthwall_seconds, depthwall_token_count = measure_seconds(
        lambda: ask_in_new_store(prepared_model, backend, build_phase1_questions(texts, code=True))
    )
    library_seconds, library_token_count = measure_seconds(lambda: generate(texts, ANSWER_BUDGET_DIRECT))
    print(f"{prepared_model.provenance['dtype']} on {prepared_model.provenance['device']}")
    print(f"model.generate  {library_seconds:7.1f} s  {library_token_count} tokens sampled")
    print(f"depthwall       {depthwall_seconds:7.1f} s  {depthwall_token_count} tokens sampled")
    print(f"{library_seconds / depthwall_seconds:.1f} times as fast")


def compare_vllm(name, texts, store, budget=32, rounds=4):
    """One engine and the same seeds on both sides. Neither stops at the code's end, so the work is equal."""
    from vllm import SamplingParams

    prepared_model = prepare_model(ModelSpec(name, backend="vllm"), store)
    backend = prepared_model.load()
    questions = build_phase1_questions(texts, answer_budget=budget)

    def call_library():
        chats = [[{"role": "user", "content": question.prompt}] for question in questions]
        params = [
            SamplingParams(
                **vars(GREEDY_SAMPLING if q.greedy else DIRECT_SAMPLING),
                max_tokens=budget,
                seed=derive_seed(q.seed, q.sample, "answer"),
            )
            for q in questions
        ]
        outputs = backend.llm.chat(chats, params, use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    sides = {
        "LLM.chat": call_library,
        "depthwall": lambda: ask_in_new_store(prepared_model, backend, questions),
    }
    seconds = {side: [] for side in sides}
    for round_index in range(1 + rounds):  # the first warms up
        for side in sorted(sides, reverse=round_index % 2):
            backend.llm.reset_prefix_cache()
            elapsed, tokens = measure_seconds(sides[side])
            if round_index:
                seconds[side].append(elapsed)
                print(f"{side:10} {elapsed:6.2f} s  {tokens} tokens sampled")
    backend.close()
    ratio = statistics.median(seconds["depthwall"]) / statistics.median(seconds["LLM.chat"])
    print(f"overhead, by medians: {ratio - 1:+.1%}")


def compare_peers(specs, texts, budget):
    """Each peer gets the same text, and a request for a reply long enough to reach `budget`."""
    rates = {}
    for index, (name, spec) in enumerate(specs.items()):
        # Ollama drops the template's system message. The number keeps one variant's cache from the next.
        options = {"system": f"{index}. You are a helpful assistant."}
        questions = build_phase1_questions(
            [text + LONG_REPLY_REQUEST for text in texts], answer_budget=budget, **options
        )
        with (
            tempfile.TemporaryDirectory() as directory,
            Store(directory) as store,
            open_model(spec, store) as model,
        ):
            # As long as a real request, so that loading and the truncation check are not timed.
            model.ask([replace(questions[0], system="Warm up.", answer_budget=2)])
            start = time.perf_counter()
            replies = model.ask(questions)
            seconds = time.perf_counter() - start
        token_count = sum(reply.sampled_tokens for reply in replies)
        rates[name] = token_count / seconds
        mean_length = token_count / len(replies)
        print(
            f"{name:30} {seconds:7.1f} s  {mean_length:5.1f} tokens a reply  {rates[name]:6.1f} a second",
            flush=True,
        )
        if mean_length < 0.95 * budget:
            print(f"  Not comparable: expected {budget} tokens a reply. Lower --budget.")
    depthwall_rate = rates.pop("transformers")
    if rates:
        fastest_peer = max(rates, key=rates.get)
        print(
            f"{depthwall_rate / rates[fastest_peer]:.1f} times the rate of the fastest peer, {fastest_peer}"
        )


def build_peer_specs(arguments):
    specs = {"transformers": ModelSpec(arguments.model, backend="transformers")}
    for name, concurrency in product(arguments.served, arguments.concurrency):
        engine_args = {"concurrency": concurrency}
        specs[f"{name}, {concurrency} at a time"] = ModelSpec(
            name, server=arguments.server, engine_args=engine_args
        )
    if arguments.vllm:
        specs["vllm"] = ModelSpec(arguments.model, backend="vllm")
    return specs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "comparison", choices=("transformers", "vllm", "peers"), nargs="?", default="transformers"
    )
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tasks", type=int, default=10)
    parser.add_argument("--server", help="the URL of the peers' server")
    parser.add_argument("--served", nargs="+", default=(), help="the server's names for copies of the model")
    parser.add_argument(
        "--concurrency", nargs="+", type=int, default=(1, 8), help="the values to try for each served name"
    )
    parser.add_argument("--budget", type=int, default=32, help="the length of each peer's replies, in tokens")
    parser.add_argument("--vllm", action="store_true", help="add vLLM to the peers")
    arguments = parser.parse_args()
    print(f"{arguments.model}: {arguments.tasks} tasks, 1 greedy and {SAMPLES} sampled answers each")
    with tempfile.TemporaryDirectory() as directory, Store(directory) as store:
        texts = build_phase1_prompts(arguments.tasks)
        if arguments.comparison == "peers":
            compare_peers(build_peer_specs(arguments), texts, arguments.budget)
        elif arguments.comparison == "vllm":
            compare_vllm(arguments.model, texts, store)
        else:
            compare_transformers(arguments.model, texts, store)


if __name__ == "__main__":
    main()
