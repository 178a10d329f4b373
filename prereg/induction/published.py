"""Reads an earlier run's published files, for the `published` function of an evidence."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.jsonl import Problem, read_rows
from prereg.induction.lab import Lab
from prereg.statistics.records import Row
from substrates import Task, load_tasks


@dataclass(frozen=True)
class Experiment:
    lab: Lab
    directory: str
    """Relative to the directory that was given with --published."""

    def path(self, file: str) -> Path:
        assert self.lab.published
        if not (self.lab.published / self.directory).is_dir():
            raise DepthwallError(
                f"--published: {self.lab.published} has no directory {self.directory}"
                "; expected the root of the published data"
            )
        return self.lab.published / self.directory / file

    def rows(self, file: str) -> Iterator[Row]:
        for result in read_rows(self.path(file)):
            if isinstance(result, Problem):
                raise DepthwallError(str(result))
            yield result[1]

    def document(self, file: str) -> Any:
        try:
            return json.loads(self.path(file).read_bytes())
        except (OSError, ValueError) as error:
            raise DepthwallError(f"{self.path(file)}: {error}; expected a published JSON file") from error

    def tasks(self, file: str, prefix: str = "") -> dict[str | int, Task]:
        """Return the tasks by their published ids. `prefix` distinguishes sets that all number from 0."""
        published = load_tasks(self.path(file))
        tasks = {task.task_id: replace(task, task_id=f"{prefix}{task.task_id}") for task in published}
        self.lab.adopt(tasks.values())
        return tasks


def reader[**Arguments](
    read_function: Callable[Arguments, Iterable[Row]],
) -> Callable[Arguments, list[Row]]:
    """Decorate a `published` function, so that a missing field gives a clear error.

    Args:
        read_function: Returns or yields rows.

    Returns:
        A function that returns those rows as a list.
    """

    @wraps(read_function)
    def read_checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> list[Row]:
        try:
            return list(read_function(*args, **kwargs))
        except KeyError as error:
            raise DepthwallError(
                f"The published files that `{read_function.__name__}` reads lack the field or task {error}"
                "; expected the unmodified files"
            ) from error

    return read_checked


def samples(record: Row, count: int, **success_counts: int) -> list[Row]:
    """Expand counts of successes into one row for each sample. No figure depends on their order.

    Args:
        record: The columns that the rows share.
        count: The number of samples.
        **success_counts: For each boolean column, the number of samples in which it is true.

    Returns:
        `count` rows.
    """
    return [
        record | {"sample": index} | {name: index < total for name, total in success_counts.items()}
        for index in range(count)
    ]
