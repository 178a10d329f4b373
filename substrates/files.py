"""Task files. A bad line becomes a `Problem`, and the other lines are still read."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, Field, StrictStr, ValidationError

from depthwall.errors import DepthwallError
from depthwall.jsonl import Problem, format_validation_error, narrow_integer, parse_row, read_lines
from substrates.tasks import TASK_FORMAT, Example, Task, is_list_or_text
from substrates.values import Value, find_error

SPLITS = ("visible", "hidden", "label_probe")


class _ExampleRow(TypedDict):
    input: Any
    output: Any


class _TaskRow(BaseModel):
    format: Annotated[int, Field(le=TASK_FORMAT)] | None = None
    task_id: StrictStr | int | None = None
    visible: Annotated[list[_ExampleRow], Field(min_length=1)]
    hidden: list[_ExampleRow] | None = None
    label_probe: list[_ExampleRow] | None = None
    depth: Annotated[int, Field(ge=0)] | None = None
    target_ops: tuple[str, ...] | None = None
    substrate: str | None = None
    receipt: dict[str, Any] | None = None


def _iterate_located_values(task: Task) -> Iterator[tuple[str, Value]]:
    for split in SPLITS:
        for index, example in enumerate(getattr(task, split)):
            yield f"{split}[{index}].input", example.input
            yield f"{split}[{index}].output", example.output


def find_format_1_error(task: Task) -> str | None:
    """Where a task first holds something other than a string or a list of integers, or None."""
    if task.format == 1:
        return None
    location, value = next(
        (location, value) for location, value in _iterate_located_values(task) if not is_list_or_text(value)
    )
    if not isinstance(value, list):
        return f"{location}: should be a list of integers or a string, found {value!r:.40}"
    index = next(index for index, item in enumerate(value) if type(item) is not int)
    return f"{location}[{index}]: should be an integer, found {value[index]!r:.40}"


def _narrow_integers(task: Task) -> Task:
    def narrow_value(value: Value) -> Value:
        return list(map(narrow_integer, value)) if isinstance(value, list) else value

    splits: dict[str, Any] = {
        split: tuple(
            Example(narrow_value(input_value), narrow_value(expected))
            for input_value, expected in getattr(task, split)
        )
        for split in SPLITS
    }
    return replace(task, **splits)


def _validate_values(task: Task, exact: bool | None) -> Task:
    if task.format == 1:
        return task
    if not exact:
        narrowed_task = _narrow_integers(task)
        cause = find_format_1_error(narrowed_task)
        if cause is None:
            return narrowed_task
        if exact is not None:
            raise DepthwallError(cause)
    for location, value in _iterate_located_values(task):
        if cause := find_error(value):
            raise DepthwallError(f"{location} {cause}")
    return task


def parse_task(row: dict[str, Any], default_id: str | int = 1, exact: bool | None = None) -> Task:
    """`exact` says whether values are any JSON, as written, or else those of format 1.

    By default the row's format decides. A row that states none is of format 1 if it can be.
    """
    try:
        task_row = _TaskRow.model_validate(row)
    except ValidationError as error:
        raise DepthwallError(format_validation_error(error)) from None
    visible, hidden, label_probe = (
        tuple([Example(example["input"], example["output"]) for example in split or ()])
        for split in (task_row.visible, task_row.hidden, task_row.label_probe)
    )
    task = Task(
        task_id=default_id if task_row.task_id is None else task_row.task_id,
        visible=visible,
        hidden=hidden,
        label_probe=label_probe,
        depth=task_row.depth,
        target_ops=task_row.target_ops,
        substrate=task_row.substrate,
        receipt=task_row.receipt,
    )
    if exact is None and task_row.format is not None:
        exact = task_row.format > 1
    return _validate_values(task, exact)


def parse_task_line(path: Path, number: int, line: bytes, exact: bool | None = None) -> Task | Problem:
    row = parse_row(path, number, line, exact=True)
    if isinstance(row, Problem):
        return row
    try:
        return parse_task(row, number, exact)
    except DepthwallError as error:
        return Problem(path, number, str(error), narrow_integer(row.get("task_id", number)))


def read_tasks(path: str | Path, exact: bool | None = None) -> Iterator[Task | Problem]:
    return (parse_task_line(Path(path), number, line, exact) for number, line in read_lines(Path(path)))


def load_tasks(path: str | Path) -> list[Task]:
    """Return every task of the file at `path`. An invalid line raises `DepthwallError`."""
    tasks = []
    for task in read_tasks(path):
        if isinstance(task, Problem):
            raise DepthwallError(str(task))
        tasks.append(task)
    return tasks


def is_generated(path: Path) -> bool:
    """Whether `depthwall tasks` could have written every line, so that the file is safe to overwrite."""
    generated_keys = {*_TaskRow.model_fields, "prompt", "task"}
    try:
        for number, line in read_lines(path):
            row = parse_row(path, number, line, exact=True)
            if isinstance(row, Problem) or not {"format", "receipt"} <= row.keys() <= generated_keys:
                return False
    except DepthwallError:
        return False
    return True
