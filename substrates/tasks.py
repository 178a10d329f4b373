"""A task: examples of an unknown pipeline, and what is known about that pipeline."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from substrates.values import Value as Value

type Pipeline = tuple[str, ...]
"""Concrete operations, applied left to right: ``("sort_asc", "add_k(2)")``."""
type Skeleton = tuple[str, ...]
"""Operation types: ``("sort_asc", "add_k")``."""

TASK_FORMAT = 2
"""Format 1 holds strings and lists of integers, and reads 4.0 as 4. Format 2 holds any JSON, as written."""


def is_list_or_text(*values: Any) -> bool:
    """Whether format 1 can hold each of the values."""
    lists = [value for value in values if type(value) is not str]
    return {*map(type, lists)} <= {list} and {*map(type, chain.from_iterable(lists))} <= {int}


class Example(NamedTuple):
    input: Value
    output: Value


def skeleton_of(pipeline: Pipeline) -> Skeleton:
    return tuple(name.partition("(")[0] for name in pipeline)


@dataclass(frozen=True)
class Task:
    task_id: str | int
    visible: tuple[Example, ...]
    hidden: tuple[Example, ...] = ()
    label_probe: tuple[Example, ...] = ()
    depth: int | None = None
    target_ops: Pipeline | None = None
    substrate: str | None = None
    receipt: dict[str, Any] | None = None

    @property
    def record_columns(self) -> dict[str, Any]:
        """The columns that each record about this task has."""
        return {"depth": self.depth}

    @property
    def examples(self) -> tuple[Example, ...]:
        return self.visible + self.label_probe + self.hidden

    @property
    def target(self) -> Pipeline:
        """The true pipeline, for callers that cannot do without it."""
        if self.target_ops is None:
            raise ValueError(f"task {self.task_id} has no target_ops; expected a list of operation names")
        return self.target_ops

    @property
    def format(self) -> int:
        """The oldest format that holds the task."""
        return 1 if is_list_or_text(*chain.from_iterable(self.examples)) else TASK_FORMAT

    def as_row(self) -> dict[str, Any]:
        """The task as one line of a task file."""
        splits = {"visible": self.visible, "label_probe": self.label_probe, "hidden": self.hidden}
        row = {
            "format": self.format,
            "task_id": self.task_id,
            "substrate": self.substrate,
            "depth": self.depth,
            "target_ops": None if self.target_ops is None else list(self.target_ops),
            **{name: [example._asdict() for example in split] or None for name, split in splits.items()},
            "receipt": self.receipt,
        }
        return {key: value for key, value in row.items() if value is not None}
