"""The state of one call of an evidence function: its inputs, and the tasks and design that it registers."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from depthwall.errors import DepthwallError
from model_arms.questions import Question
from model_arms.store import Store
from prereg.datasets.items import Item
from prereg.evaluation.item_cache import ItemCache
from prereg.evaluation.options import RunOptions
from prereg.evaluation.queries import Executor, ModelChoice, get_task_id
from prereg.evaluation.sequential import TaskSampler
from prereg.importers.cache import ImportCache
from prereg.statistics.records import Row


class ExecutionMode(Enum):
    DRY_RUN = auto()
    LIVE = auto()
    REPLAY = auto()


class RegisteredTask(NamedTuple):
    task: Any
    fingerprint: str
    """Its key in the store. Two runs can be paired only where these agree."""
    content: object
    """Identifies the task independently of its id."""
    as_row: Callable[[Any], Mapping[str, Any]]


def compute_trace(*parts: object) -> str:
    """Return a short hash that identifies a task independently of its id and its condition's name."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def _serialize_item(item: Item) -> dict[str, Any]:
    return {"id": item.id, "cells": item.cells}


def describe_item(item: Any) -> RegisteredTask:
    if not isinstance(item, Item):
        raise DepthwallError(f"Invalid task {item!r:.60}; expected an item of `lab.items`")
    return RegisteredTask(item, item.fingerprint, sorted(map(str, item.cells.values())), _serialize_item)


@dataclass
class EvaluationState:
    evidence: str
    directory: Path
    store: Store
    seed: int | str
    options: RunOptions
    mode: ExecutionMode
    executor: Executor
    resolve_model: Callable[[str | None, Mapping[str, Any]], ModelChoice]
    import_cache: ImportCache
    item_cache: ItemCache
    legacy_records: bool = False
    """See `EvidenceResult.legacy_records`."""
    run_measure_jobs: bool | None = None
    task_limit: int | None = None
    """A dry run that only inspects columns takes at most this many tasks from each source."""
    sampler: TaskSampler | None = None
    """Set for sequential evidence."""
    describe_task: Callable[[Any], RegisteredTask] = describe_item

    tasks: dict[str, RegisteredTask] = field(default_factory=dict)
    traces: dict[str, set[str]] = field(default_factory=dict)
    """For each task id, the hashes that identify it besides its fingerprint."""
    design: dict[str, list[Any]] = field(default_factory=dict)
    """The readable parts of the design, by kind, such as item files, scorers and logs."""
    item_files: set[Path] = field(default_factory=set)
    logs: dict[Path, float | None] = field(default_factory=dict)
    """The imported logs, each with its start time."""
    log_producers: set[str] = field(default_factory=set)
    """The producers of the logs that exist, as `exposure_log` names them."""
    rewritten_logs: list[str] = field(default_factory=list)
    logged_tasks: dict[str, str] = field(default_factory=dict)
    used_task_ids: set[str] = field(default_factory=set)
    """The ids of the tasks that were asked about or measured."""
    measured_traces: set[str] = field(default_factory=set)
    """The traces of the plain values that `lab.measure` was given."""
    prompt_hashes: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each condition, the hash of each task's first prompt."""
    unavailable_reasons: Mapping[str, str] = field(default_factory=dict)
    """For each condition that the model cannot answer, the reason."""
    is_scoring: bool = False
    """A scorer is running, so requests are a judge's."""
    judge_conditions: set[str] = field(default_factory=set)
    calls_measure: bool = False
    skipped_measure_jobs: bool = False
    holds_model: bool = False
    uses_randomness: bool = False
    follows_variation: bool = False
    """The evidence follows a command-line option that varies the design."""
    reply_columns: set[str] = field(default_factory=set)
    """The columns that are known to depend on a reply."""

    def should_run_measure_jobs(self) -> bool:
        """A dry run computes no results, unless a model's prompts may depend on them."""
        if self.run_measure_jobs is not None:
            return self.run_measure_jobs
        return self.mode is not ExecutionMode.DRY_RUN or self.holds_model

    def select_tasks[Task](
        self, load_tasks: Callable[[], list[Task]], cache_key: Hashable = None
    ) -> list[Task]:
        """Return the loaded tasks or, in sequential evidence, the current look's share of them."""
        tasks = self.sampler.select_tasks(load_tasks, cache_key) if self.sampler else load_tasks()
        return tasks[:: 1 + len(tasks) // self.task_limit] if self.task_limit else tasks

    def compute_rows[Input](
        self,
        scope: Hashable,
        inputs: Sequence[Input],
        compute_input_rows: Callable[[Sequence[Input]], Iterable[Sequence[Row]]],
    ) -> list[Row]:
        """Concatenate the rows of each input, reusing those of earlier looks."""
        if self.sampler and self.sampler.look:
            return self.sampler.compute_rows(scope, inputs, compute_input_rows)
        return [row for rows in compute_input_rows(inputs) for row in rows]

    def register_tasks(self, tasks: Iterable[Any]) -> None:
        for task in tasks:
            task_id = str(get_task_id(task))
            existing_task = self.tasks.get(task_id)
            if existing_task is not None and existing_task.task is task:
                continue
            registered = self.describe_task(task)
            if existing_task is None:
                self.tasks[task_id] = registered
                self.traces.setdefault(task_id, set()).add(compute_trace(registered.content))
            elif existing_task.fingerprint != registered.fingerprint:
                raise DepthwallError(
                    f"The id {task_id!r} belongs to two different tasks; expected ids that are unique"
                    " across the item files and task sets of one evidence function"
                )

    def register_prompt(self, condition: str, task_id: str, question: Question) -> None:
        """A judge's prompt describes a reply, so it does not identify the task."""
        self.used_task_ids.add(task_id)
        if self.is_scoring:
            self.judge_conditions.add(condition)
            return
        prompt_hash = compute_trace(question.transcript)
        self.traces[task_id].add(prompt_hash)
        # Items may differ only in their system messages.
        self.prompt_hashes.setdefault(condition, {}).setdefault(
            task_id, prompt_hash + (question.system or "")
        )

    def record_design(self, kind: str, part: object) -> None:
        self.design.setdefault(kind, []).append(part)

    def get_task_traces(self, tasks: Iterable[str]) -> dict[str, set[str]]:
        """An unregistered task is identified by its id, and by the seed if the evidence uses randomness."""
        seed = self.seed if self.uses_randomness else None
        return {task: self.traces.get(task) or {compute_trace(seed, task)} for task in tasks}

    def store_tasks(self, ids: Iterable[str]) -> None:
        registered_tasks = (self.tasks[task] for task in ids if task in self.tasks)
        texts = {
            registered.fingerprint: json.dumps(registered.as_row(registered.task), default=str)
            for registered in registered_tasks
        }
        self.store.put_many("task", texts)
