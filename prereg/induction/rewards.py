"""Tasks as a training set, and the grader as a reward function for TRL."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, time
from functools import cache
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.jsonl import narrow_integer
from model_arms import prompts
from model_arms.dialects import detect_trailing_opener
from model_arms.grading import Grader
from substrates import Substrate, Task, load_substrate, load_tasks
from substrates.files import parse_task
from substrates.loading import resolve_task_substrate
from substrates.values import same

Completion = str | Sequence[Mapping[str, Any]]
_LOADING_HINT = "Load the file with prereg.induction.training_rows, which keeps every value as it is"


def training_rows(
    path: str | Path, substrate: str | Path | Substrate | None = None, chat: bool = True
) -> list[dict[str, Any]]:
    """Load a task file as a training set.

    Args:
        path: A task file.
        substrate: The tasks' substrate, if it is not a built-in one.
        chat: Whether each prompt is a list of messages or a string.

    Returns:
        A row for each task. Its `task` is JSON text, so that no table coerces the values.
    """
    explicit_substrate = None if substrate is None else load_substrate(substrate)
    rows = []
    for task in load_tasks(path):
        try:
            prompt = prompts.bare(explicit_substrate or resolve_task_substrate(task), task)
        except DepthwallError as error:
            cause = str(error).replace("--substrate", "substrate=")
            raise DepthwallError(f"{path}: task {task.task_id}: {cause}") from None
        rows.append(
            {
                "prompt": [{"role": "user", "content": prompt}] if chat else prompt,
                "task_id": str(task.task_id),
                "substrate": task.substrate,
                "depth": task.depth,
                "task": json.dumps(task.as_row()),
            }
        )
    if not rows:
        raise DepthwallError(f"{path} is empty; expected at least one task")
    return rows


@cache
def get_shared_grader() -> Grader:
    """Started on first use. In a forked worker it starts sandboxes of its own."""
    return Grader()


def reward(completions: Sequence[Completion], **columns: Any) -> list[float]:
    """Grade completions in the sandbox.

    Args:
        completions: Strings, or lists of messages.
        **columns: The columns of `training_rows` or of a task file, with one entry for each completion.

    Returns:
        1.0 for each completion that is correct on every visible and hidden example, and otherwise 0.0.
    """
    rows = _transpose_columns(columns, len(completions))
    texts = [
        _get_thought_opener(row.get("prompts")) + _get_completion_text(completion)
        for row, completion in zip(rows, completions, strict=True)
    ]
    tasks = [_parse_row_task(row, index) for index, row in enumerate(rows)]
    grades = get_shared_grader().grade_all(
        (task, text, False) for task, text in zip(tasks, texts, strict=True)
    )
    for row, task, text, grade in zip(rows, tasks, texts, grades, strict=True):
        if not grade.solved and not _has_task_json(row):
            _check_type_coercion(task, text)
    return [float(grade.solved) for grade in grades]


def _transpose_columns(columns: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Other keyword arguments, such as TRL's state, are ignored."""
    if "task" not in columns and "visible" not in columns:
        raise DepthwallError(
            f"reward got the columns {list(columns)}; expected the column `task`, or a task file's `visible`"
            " and `hidden`. Set remove_unused_columns=False"
        )
    names = [
        name for name in ("prompts", "task", "task_id", "format", "visible", "hidden") if name in columns
    ]
    names = [name for name in names if columns[name] is not None]
    for name in names:
        if len(columns[name]) != count:
            raise DepthwallError(
                f"the column {name} has {len(columns[name])} entries for {count} completions"
                "; expected one entry for each completion"
            )
    return [{name: columns[name][index] for name in names} for index in range(count)]


def _get_completion_text(completion: Any) -> str:
    """Of a conversation, return the assistant's last message, without its reasoning field."""
    if isinstance(completion, str):
        return completion
    if not isinstance(completion, Sequence) or not all(
        isinstance(message, Mapping) for message in completion
    ):
        raise DepthwallError(
            f"Invalid completion {completion!r:.60}; expected a string or a list of messages"
        )
    messages = [message for message in completion if message.get("role", "assistant") == "assistant"]
    content = messages[-1].get("content") if messages else None
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def _get_thought_opener(prompt: object) -> str:
    """A prompt that ends by opening a thought makes the completion's start a thought."""
    dialect = detect_trailing_opener(prompt) if isinstance(prompt, str) else None
    return dialect.opener if dialect else ""


def _has_task_json(row: Mapping[str, Any]) -> bool:
    """`task` may also be a user's own label, beside a task file's columns."""
    return isinstance(row.get("task"), str) and row["task"].startswith("{")


def _parse_row_task(row: Mapping[str, Any], index: int) -> Task:
    name = f"task {row['task_id']}" if "task_id" in row else f"row {index}"
    try:
        if _has_task_json(row):
            return parse_task(json.loads(row["task"]))
        fields = {key: row.get(key) for key in ("task_id", "format", "visible", "hidden")}
        return parse_task(_map_recursively(_format_date, fields))
    except (DepthwallError, json.JSONDecodeError) as error:
        raise DepthwallError(f"{name}: {error}. {_LOADING_HINT}") from None


def _check_type_coercion(task: Task, text: str) -> None:
    """A table turns 1 into 1.0 beside other floats, and gives a dictionary its neighbours' keys."""
    row = task.as_row()
    narrowed_row = _map_recursively(_undo_type_widening, row)
    if same(row, narrowed_row):
        return
    if get_shared_grader().grade(parse_task(narrowed_row), text).solved:
        raise DepthwallError(
            f"task {task.task_id}: the reward depends on whether its file has 1 or 1.0, or a null or no key, "
            f"which a table's columns do not preserve; expected a `task` column. {_LOADING_HINT}"
        )


def _map_recursively(transform: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        value = [_map_recursively(transform, item) for item in value]
    elif isinstance(value, dict):
        value = {key: _map_recursively(transform, item) for key, item in value.items()}
    return transform(value)


def _format_date(value: Any) -> Any:
    """Arrow makes timestamps of a column of ISO dates. One with a time of day has several spellings."""
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    return value


def _undo_type_widening(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() != {"input", "output"}:
        return {key: item for key, item in value.items() if item is not None}
    return narrow_integer(value)
