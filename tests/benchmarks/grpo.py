"""A few steps of TRL's GRPOTrainer on a real model, rewarded by the grader. It needs `pip install trl`.

python -m tests.benchmarks.grpo
"""

import argparse
import json
import tempfile
from pathlib import Path

from datasets import Dataset, load_dataset
from trl import GRPOConfig, GRPOTrainer

from model_arms.grading import Grader
from prereg.induction import reward, training_rows
from substrates import Example, Task

# So small a model solves almost no real task, and a group with equal rewards gives no gradient.
TASK = Task(
    "sort",
    visible=tuple(Example(xs, sorted(xs)) for xs in ([3, 1, 2], [5, -2, 7, 7, 1])),
    hidden=tuple(Example(xs, sorted(xs)) for xs in ([9, 8, -7, 6], [1, 0, 0, 1, 1])),
    substrate="list16",
)
PROMPT = "Write a Python function `transform(xs)` that returns the list xs sorted. Give only the code."


def datasets(directory):
    """The two ways in: `training_rows` with chat prompts, and the file's own columns with plain ones."""
    path = directory / "tasks.jsonl"
    path.write_text(json.dumps(TASK.as_row()) + "\n")
    chat = [{"role": "user", "content": PROMPT}]
    yield "chat", Dataset.from_list([row | {"prompt": chat} for row in training_rows(path)])
    columns = load_dataset("json", data_files=str(path), split="train", cache_dir=str(directory))
    plain = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    yield "plain", columns.add_column("prompt", [plain])


def train(model, dataset, steps, directory, grader):
    solved = []

    def check(completions, **columns):
        """A second reward, of no weight, that records what the grader says of the same completions."""
        texts = [text if isinstance(text, str) else text[0]["content"] for text in completions]
        solved.append([grader.grade(TASK, text).solved for text in texts])
        return [0.0] * len(texts)

    config = GRPOConfig(
        output_dir=str(directory),
        max_steps=steps,
        per_device_train_batch_size=8,
        num_generations=8,
        max_completion_length=32,
        temperature=0.8,
        reward_weights=[1.0, 0.0],
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(model=model, reward_funcs=[reward, check], args=config, train_dataset=dataset)
    trainer.train()
    log_entries = [entry for entry in trainer.state.log_history if "rewards/reward/mean" in entry]
    assert [entry["rewards/reward/mean"] for entry in log_entries] == [
        sum(step) / len(step) for step in solved
    ]
    assert len(log_entries) == steps
    return [
        (sum(step), len(step), entry["grad_norm"]) for step, entry in zip(solved, log_entries, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Grader() as grader:
        for name, dataset in datasets(Path(directory)):
            for rewarded_count, sample_count, norm in train(
                options.model, dataset, options.steps, directory, grader
            ):
                print(f"{name}: {rewarded_count} of {sample_count} rewarded, gradient norm {norm:.2f}")


if __name__ == "__main__":
    main()
