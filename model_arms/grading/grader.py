"""Grades replies: extracts the program, runs it in the sandbox, and compares its outputs outside it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from model_arms.grading.extraction import ExtractedProgram, extract_program
from model_arms.grading.reasons import format_reason
from model_arms.grading.sandbox import MAX_VALUE_BYTES
from model_arms.grading.sandbox_pool import SandboxPool, map_in_threads
from substrates.tasks import Example, Task, is_list_or_text
from substrates.values import Value, same


class Outcome(StrEnum):
    SOLVED = "solved"
    WRONG = "wrong"
    NO_CODE = "no_code"
    CUT_OFF = "cut_off"
    CRASHED = "crashed"
    OUT_OF_TIME = "out_of_time"
    OUT_OF_MEMORY = "out_of_memory"


@dataclass(frozen=True)
class Grade:
    outcome: Outcome
    solved: bool
    """Correct on every visible and hidden example."""
    visible_pass: bool
    runnable: bool
    """It returned a value of the task's output type for every visible input."""
    outputs: tuple[Value, ...]
    """Its outputs on the visible inputs, with None for each that is not of that type."""
    reason: str = ""
    """Why it is not solved, as one printable line. It may quote a hidden example."""


class Grader:
    """Grades `transform` programs. Threads may share one; a pickled or forked copy starts its own sandboxes.

    Args:
        unconfined: Run programs with resource limits only.

    Raises:
        SandboxError: This system cannot confine a program.
    """

    def __init__(self, unconfined: bool = False) -> None:
        self._pool = SandboxPool(unconfined)
        with self._pool.acquire_sandbox():  # fails before any reply is paid for
            pass

    def grade(self, task: Task, text: str, cut_off: bool = False) -> Grade:
        """Grade one reply.

        Args:
            task: The task, with its visible and hidden examples.
            text: The reply.
            cut_off: Whether the reply reached its token limit.

        Returns:
            The grade.
        """
        return self._grade_program(task, extract_program(text, cut_off))

    def grade_all(self, replies: Iterable[tuple[Task, str, bool]], workers: int | None = None) -> list[Grade]:
        """Grade `(task, text, cut_off)` triples in order. A program runs once for each task that has it."""
        keys, jobs = [], {}
        for task, text, cut_off in replies:
            program = extract_program(text, cut_off)
            keys.append((id(task), program))
            jobs[keys[-1]] = task, program
        grades = map_in_threads(lambda job: self._grade_program(*job), jobs.values(), workers)
        grades_by_key = dict(zip(jobs, grades, strict=True))
        return [grades_by_key[key] for key in keys]

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _grade_program(self, task: Task, program: ExtractedProgram) -> Grade:
        visible_count = len(task.visible)
        if program.code is None:
            outcome = Outcome.CUT_OFF if program.is_truncated else Outcome.NO_CODE
            return Grade(
                outcome, False, False, False, (None,) * visible_count, _explain_missing_code(program)
            )
        examples = (*task.visible, *task.hidden)
        inputs = [example.input for example in examples]
        with self._pool.acquire_sandbox(numpy="numpy" in program.code) as sandbox:
            run = sandbox.call_transform(program.code, inputs, _compute_output_limit(examples))
        matches = [
            result.kind == "value" and same(result.value, example.output)
            for result, example in zip(run.results, examples, strict=True)
        ]
        if all(matches):
            outcome, reason = Outcome.SOLVED, ""
        elif program.is_truncated:
            outcome, reason = Outcome.CUT_OFF, "the reply was cut off before the end of its program"
        else:
            outcome = Outcome(run.failure or "wrong")
            kinds = [result.kind for result in run.results]
            index = kinds.index(run.failure) if run.failure else matches.index(False)
            reason = format_reason(examples[index], run.results[index], is_hidden=index >= visible_count)

        has_output_type, visible_results = _get_type_predicate(examples), run.results[:visible_count]
        valid_flags = [result.kind == "value" and has_output_type(result.value) for result in visible_results]
        outputs = tuple(
            value if is_valid else None for value, is_valid in zip(run.outputs, valid_flags, strict=False)
        )
        return Grade(outcome, all(matches), all(matches[:visible_count]), all(valid_flags), outputs, reason)


def _explain_missing_code(program: ExtractedProgram) -> str:
    if program.ends_in_thought:
        return "the thought never closed"
    if program.is_truncated:
        return "the reply was cut off before it defined transform"
    return "the answer does not define transform"


def _compute_output_limit(examples: Iterable[Example]) -> int:
    """Return a size that fits every correct output. The program can read it, so it is a power of two."""
    max_length = max((len(json.dumps(example.output)) for example in examples), default=0)
    return max(MAX_VALUE_BYTES, 1 << max_length.bit_length())


def _get_type_predicate(examples: tuple[Example, ...]) -> Callable[[Value], bool]:
    """Return the test for a runnable program's output. A function without `return` gives None."""
    if all(is_list_or_text(example.output) for example in examples):
        return is_list_or_text
    expects_null = any(example.output is None for example in examples)
    return lambda value: expects_null or value is not None
