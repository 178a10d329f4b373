"""Grades a file of replies against a file of tasks, in memory that does not grow with either."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.jsonl import Problem, read_lines, read_rows
from model_arms.grading.grader import Grader
from substrates.files import parse_task_line
from substrates.tasks import Task

_BATCH_SIZE = 256


def grade_file(
    tasks_path: str | Path, replies_path: str | Path, workers: int | None = None, unconfined: bool = False
) -> Iterator[dict[str, Any] | Problem]:
    """Grade a file of replies.

    Args:
        tasks_path: A JSON Lines file of tasks.
        replies_path: A JSON Lines file with `task_id`, `reply` and optionally `cut_off`.
        workers: The number of sandboxes. By default, one per core, up to 8.
        unconfined: Run programs with resource limits only.

    Returns:
        The task file's problems, then a result or a problem for each reply, in order.
    """
    replies_path = Path(replies_path)
    with Grader(unconfined) as grader, closing(_TaskIndex(Path(tasks_path))) as tasks:
        yield from tasks.load_tasks()
        jobs = (
            row if isinstance(row, Problem) else _parse_reply_row(tasks, replies_path, *row)
            for row in read_rows(replies_path)
        )
        while batch := list(islice(jobs, _BATCH_SIZE)):
            grades = iter(grader.grade_all((job for job in batch if not isinstance(job, Problem)), workers))
            for job in batch:
                if isinstance(job, Problem):
                    yield job
                    continue
                grade = next(grades)
                yield {
                    "task_id": job[0].task_id,
                    "solved": grade.solved,
                    "outcome": grade.outcome.value,
                    "reason": grade.reason,
                }


class _TaskIndex:
    """A file's lines by task id, in a temporary database, as replies may come in any order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.find_task = lru_cache(_BATCH_SIZE)(self._query_task)
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript("CREATE TABLE lines (id, number, line); CREATE INDEX ids ON lines (id)")

    def load_tasks(self) -> Iterator[Problem]:
        for number, line in read_lines(self.path):
            task = parse_task_line(self.path, number, line)
            if isinstance(task, Problem):
                yield task
                continue
            try:
                self._database.execute(
                    "INSERT INTO lines VALUES (?, ?, ?)", (json.dumps(task.task_id), number, line)
                )
            except sqlite3.OperationalError as error:
                raise DepthwallError(
                    f"{self.path} could not be indexed ({error}); set TMPDIR to a directory with free space"
                ) from error

    def close(self) -> None:
        self._database.close()

    def _query_task(self, task_id: str | int) -> Task | str:
        """Return the task with this id, or an error message if the id is absent or duplicated."""
        query = "SELECT count(*), number, line FROM lines WHERE id = ?"
        count, number, line = self._database.execute(query, [json.dumps(task_id)]).fetchone()
        if count != 1:
            return f"{self.path} has {count or 'no'} tasks with the id {task_id!r}"
        task = parse_task_line(self.path, number, line)
        assert isinstance(task, Task)
        return task


def _parse_reply_row(
    tasks: _TaskIndex, path: Path, line: int, row: dict[str, Any]
) -> tuple[Task, str, bool] | Problem:
    task_id = row.get("task_id")
    if isinstance(task_id, bool) or not isinstance(task_id, str | int):
        return Problem(path, line, f"task_id is {task_id!r:.60}; expected a string or an integer")
    task, cut_off = tasks.find_task(task_id), row.get("cut_off", False)
    if isinstance(task, str):
        cause = task
    elif not isinstance(row.get("reply"), str):
        cause = f"reply is {row.get('reply')!r:.60}; expected a string"
    elif not isinstance(cut_off, bool):
        cause = f"cut_off is {cut_off!r:.60}; expected true or false"
    else:
        return task, row["reply"], cut_off
    return Problem(path, line, cause, task_id)
