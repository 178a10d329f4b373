"""Grades programs, and caches the grades in the store."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

import model_arms
from depthwall.seeds import digest
from model_arms.grading import Grade, Grader, Outcome
from model_arms.questions import Reply
from prereg.evaluation.state import EvaluationState, ExecutionMode
from substrates import Task, values

_OTHER_GRADER_FILES = ("dialects.py", "generation/code_blocks.py", "generation/python_statements.py")


@cache
def _compute_grader_version() -> str:
    """A change to the grader's source invalidates the cached grades."""
    package_directory = Path(model_arms.__file__).parent
    files = sorted(package_directory.glob("grading/*.py")) + [
        package_directory / name for name in _OTHER_GRADER_FILES
    ]
    files.append(Path(values.__file__))
    return digest([file.read_text(encoding="utf-8") for file in files])


def _create_placeholder_grade(task: Task, reply: Reply) -> Grade:
    """In a dry run, an empty reply is wrong and any other is correct."""
    if reply.answer:
        return Grade(Outcome.SOLVED, True, True, True, tuple(output for _, output in task.visible))
    return Grade(Outcome.WRONG, False, False, True, (None,) * len(task.visible))


def _parse_grade(text: str) -> Grade:
    fields = json.loads(text)
    return Grade(**fields | {"outcome": Outcome(fields["outcome"]), "outputs": tuple(fields["outputs"])})


def grade_programs(
    state: EvaluationState, grader: Callable[[], Grader], task_replies: Sequence[tuple[Task, Reply]]
) -> list[Grade]:
    if state.mode is ExecutionMode.DRY_RUN:
        return [_create_placeholder_grade(task, reply) for task, reply in task_replies]
    jobs = [(task, reply.answer, reply.ended == "length") for task, reply in task_replies]
    keys = [
        digest(_compute_grader_version(), state.tasks[str(task.task_id)].fingerprint, answer, cut_off)
        for task, answer, cut_off in jobs
    ]
    if state.mode is ExecutionMode.REPLAY:  # verification trusts no cached grade
        distinct_jobs = dict(zip(keys, jobs, strict=True))
        grades = dict(zip(distinct_jobs, grader().grade_all(distinct_jobs.values()), strict=True))
        return [grades[key] for key in keys]
    texts = state.store.get_many("grade", keys)
    missing_jobs = {key: job for key, job in zip(keys, jobs, strict=True) if key not in texts}
    if missing_jobs:
        new_texts = [json.dumps(asdict(grade)) for grade in grader().grade_all(missing_jobs.values())]
        texts |= state.store.put_many("grade", dict(zip(missing_jobs, new_texts, strict=True)))
    return [_parse_grade(texts[key]) for key in keys]
