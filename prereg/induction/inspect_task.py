"""A task file as an Inspect task, graded in depthwall's sandbox."""

import json

from anyio import to_thread
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import TaskState, generate

from prereg.induction.rewards import get_shared_grader, training_rows
from substrates.files import parse_task


@task
def induction(tasks: str, substrate: str | None = None) -> Task:
    """The model sees a task's visible examples, and writes `transform`."""
    samples = [
        Sample(
            input=row["prompt"],
            target=row["task"],
            id=row["task_id"],
            metadata={name: row[name] for name in ("substrate", "depth") if row[name] is not None},
        )
        for row in training_rows(tasks, substrate, chat=False)
    ]
    return Task(dataset=samples, solver=generate(), scorer=solved())


@scorer(metrics=[accuracy(), stderr()])
def solved() -> Scorer:
    """The target is the whole task, so a log can be scored again without its file."""
    grader = get_shared_grader()  # a system that cannot confine code is refused before any reply is paid for

    async def score(state: TaskState, target: Target) -> Score:
        output = state.output
        cut_off = bool(output.choices) and output.stop_reason in ("max_tokens", "model_length")
        induction_task = parse_task(json.loads(target.text))
        grade = await to_thread.run_sync(grader.grade, induction_task, output.completion, cut_off)
        return Score(
            value=CORRECT if grade.solved else INCORRECT,
            explanation=grade.reason,
            metadata={"outcome": grade.outcome.value},
        )

    return score
