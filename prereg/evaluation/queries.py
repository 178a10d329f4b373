"""The requests that evidence makes, and the interface of the executors that answer them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from model_arms.providers.provider import Provider
from model_arms.questions import Question, Reply
from model_arms.spec import ModelSpec
from prereg.datasets.items import Item
from prereg.datasets.prompts import Ask
from prereg.statistics.records import Row


class Query(NamedTuple):
    """An `Ask` with its condition and its complete `Question`."""

    condition: str
    ask: Ask
    question: Question


class ModelChoice(NamedTuple):
    name: str | None
    """The name that the study gave it, or None for the run's default model."""
    spec: ModelSpec
    provider: Provider[Any] | None = None
    """Set if the evidence built the model itself, from a function or an Inspect task.
    `spec.name` is then a hash that identifies it."""


class Executor(Protocol):
    """Answers queries in one execution mode: dry run, live or replay."""

    def execute_queries(self, model: ModelChoice, queries: Sequence[Query]) -> list[Reply]: ...


def get_task_id(task: Any) -> str | int:
    return task.id if isinstance(task, Item) else task.task_id


def row(task: Any, condition: str, **columns: Any) -> Row:
    """Create a record.

    Args:
        task: An item of `lab.items`, or another kind of task with `task_id` and `record_columns`.
        condition: The name of the condition.
        **columns: The results, such as `success`.

    Returns:
        A dictionary with `task`, `condition`, `sample` and `columns`.
    """
    if isinstance(task, Item):
        task_columns = {} if task.cluster is None else {"cluster": task.cluster}
    else:
        task_columns = task.record_columns
    return {"task": str(get_task_id(task)), "condition": condition, "sample": 0, **task_columns, **columns}
