"""Tiny tasks that Inspect runs with its mock model, so that the logs under test are ones that it wrote."""

from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, includes, scorer
from inspect_ai.solver import generate


def generate_output(messages, *_ignored):
    if "0" in messages[-1].text:
        raise RuntimeError("the server crashed")
    output = ModelOutput.from_content("mockllm/model", "It is 4.")
    output.usage = ModelUsage()  # or Inspect would download a tokenizer to count with
    return output


@scorer(metrics=[])
def rubric():
    async def score(state, target):
        if target.text == "4":
            return Score(value={"grade": "C", "f1": 0.25, "tone": "warm"})
        return Score(value={"grade": "P", "f1": None, "tone": "cold"})

    return score


@scorer(metrics=[accuracy()])
def first_epoch_only():
    async def score(state, target):
        return Score(value="C" if state.epoch == 1 and target.text == "4" else "I")

    return score


def make_samples(with_ids=True):
    sums = [
        ("right", "2 + 2?", "4", "easy"),
        ("wrong", "2 + 3?", "5", "hard"),
        ("broken", "1 + 0?", "1", "hard"),
    ]
    return [
        Sample(
            question,
            target=key,
            id=id if with_ids else None,
            metadata={"level": level, "task": "add", "notes": [1]},
        )
        for id, question, key, level in sums
    ]


def write_logs(directory):
    def run_task(dataset, scorers, **options):
        task = inspect_ai.Task(dataset, solver=generate(), scorer=scorers, name="sums")
        model = get_model("mockllm/model", custom_outputs=generate_output)
        (log,) = inspect_ai.eval(
            task, model=model, log_dir=str(directory), display="none", ctl_server=False, **options
        )
        return Path(log.location)

    return {
        "sums.eval": run_task(make_samples(), includes(), epochs=2, fail_on_error=False),
        "sums.json": run_task(make_samples(), includes(), epochs=2, fail_on_error=False, log_format="json"),
        "several": run_task(make_samples(with_ids=False), [includes(), rubric()], limit=2),
        "pass_at_4": run_task(
            make_samples(), first_epoch_only(), epochs=inspect_ai.Epochs(4, "pass_at_4"), fail_on_error=False
        ),
        "aborted": run_task(make_samples(), includes()),
    }
