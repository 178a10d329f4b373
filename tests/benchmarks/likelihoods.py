"""Likelihoods beside lm-evaluation-harness's `hf` backend: agreement and speed, in float32.

pip install lm-eval
python -m tests.benchmarks.likelihoods [--model openai-community/gpt2]

The questions are 5-shot, with four options of several tokens. Loading is not timed on either side.
The exit status is 1 if any log-likelihood differs by more than 0.01.
"""

import argparse
import random
import sys
import tempfile
import time

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from model_arms.model import ModelSpec, open_model
from model_arms.questions import LikelihoodTarget, Question
from model_arms.store import Store

TOLERANCE = 0.01
SHOT_COUNT = 5
OBJECTS = ("pencils", "glass marbles", "old stamps", "library books", "ripe apples")


def build_item(generator):
    """Return a question and its four options, the correct one first."""
    start, change, name = generator.randint(20, 90), generator.randint(4, 19), generator.choice(OBJECTS)
    question = f"Question: A shop has {start} {name} and sells {change} of them. How many remain?\nAnswer:"
    return question, [f" {start - change + error} {name} remain" for error in (0, 1, -2, 10)]


def build_questions(item_count):
    generator = random.Random(0)
    shots = "".join(
        f"{question}{options[0]}\n\n"
        for question, options in (build_item(generator) for _ in range(SHOT_COUNT))
    )
    items = [build_item(generator) for _ in range(item_count)]
    return [Question(shots + text, 0, likelihood=LikelihoodTarget(tuple(options))) for text, options in items]


def score_with_harness(harness, questions):
    arguments = [
        (question.prompt, text) for question in questions for text in question.likelihood.continuations
    ]
    results = harness.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in arguments], True)
    return [logprob for logprob, _ in results]


def score_with_depthwall(model, questions):
    return [likelihood.logprob for reply in model.ask(questions) for likelihood in reply.likelihoods]


def measure_seconds(score, scorer, questions, clock):
    score(scorer, [Question("Warm", 0, likelihood=LikelihoodTarget((" up now",)))])
    start = clock()
    logprobs = score(scorer, questions)
    return clock() - start, logprobs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", type=int, default=12)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 4, 16], help="for the harness")
    parser.add_argument("--text-repeats", type=int, default=1, help="length of the text that is scored whole")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    questions = build_questions(arguments.items)
    text = questions[0].prompt * arguments.text_repeats
    spec = ModelSpec(arguments.model, "transformers", engine_args={"dtype": "float32"})
    with (
        tempfile.TemporaryDirectory() as directory,
        Store(directory) as store,
        open_model(spec, store) as model,
    ):
        seconds, logprobs = measure_seconds(score_with_depthwall, model, questions, clock)
        logprobs += score_with_depthwall(model, [Question(text, 0, likelihood=LikelihoodTarget())])
        device = model.provenance()["device"]
    print(f"{arguments.model} on {device}, {len(questions)} items\ndepthwall               {seconds:6.1f} s")

    harness_seconds = []
    for batch_size in arguments.batch_sizes:
        harness = HFLM(arguments.model, dtype="float32", device=device, batch_size=batch_size)
        elapsed_seconds, expected = measure_seconds(score_with_harness, harness, questions, clock)
        harness_seconds.append(elapsed_seconds)
        print(f"lm-eval, batch size {batch_size:3} {elapsed_seconds:6.1f} s", flush=True)
    expected += harness.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, (text,), 0)], True)
    *differences, text_difference = (
        abs(actual_logprob - expected_logprob)
        for actual_logprob, expected_logprob in zip(logprobs, expected, strict=True)
    )
    print(f"{min(harness_seconds) / seconds:.1f} times as fast as the best batch size")
    print(f"largest difference: {max(differences):.5f} for an option, {text_difference:.5f} for the text")
    sys.exit(1 if max(*differences, text_difference) > TOLERANCE else 0)


if __name__ == "__main__":
    main()
