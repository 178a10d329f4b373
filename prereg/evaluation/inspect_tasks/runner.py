"""Runs an Inspect task as a condition: each epoch of each sample is one request."""

from collections.abc import Mapping, Sequence
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.util import registry_create

from depthwall.errors import DepthwallError
from depthwall.seeds import digest
from model_arms.spec import ModelSpec
from prereg.datasets.items import Item
from prereg.datasets.prompts import Ask
from prereg.evaluation.inspect_tasks import records
from prereg.evaluation.inspect_tasks.description import build_item_rows, describe_settings, to_plain_data
from prereg.evaluation.inspect_tasks.provider import InspectProvider
from prereg.evaluation.model_handle import ModelHandle
from prereg.evaluation.queries import ModelChoice
from prereg.evaluation.state import EvaluationState, ExecutionMode
from prereg.statistics.records import Row

LOG_DIRECTORY = "inspect-logs"
RESERVED_OPTIONS = frozenset(
    {"limit", "sample_id", "sample_shuffle", "epochs", "solver", "task_args", "fail_on_error", "run_samples"}
    | {"log_dir", "log_format", "log_samples", "log_header_only"}
)


class InspectTaskRunner(ModelHandle):
    def __init__(
        self, state: EvaluationState, task: Any, model: str, version: str | None, options: Mapping[str, Any]
    ) -> None:
        if not isinstance(model, str):
            raise DepthwallError(f"Invalid model={model!r:.60}; expected a name such as 'openai/gpt-5'")
        if reserved_keys := sorted(options.keys() & RESERVED_OPTIONS):
            raise DepthwallError(
                f"lab.run_inspect_task does not take {reserved_keys}; expected such settings in the Task"
            )
        self.task = _resolve_task(task)
        self._options, self._samples = options, _index_samples(self.task)
        log_directory = state.store.directory.absolute() / LOG_DIRECTORY
        self._provider = InspectProvider(self.task, model, version, options, log_directory, {})
        super().__init__(
            state, ModelChoice(model, ModelSpec(digest("inspect", model, version)), self._provider)
        )

    def load_item_rows(self, earlier_rows: dict[str, Row]) -> list[Row]:
        """Return the samples as rows. Ids that `earlier_rows` uses for other samples get the task's name."""
        rows = build_item_rows(self._samples)
        if any(earlier_rows.get(row["id"], row) != row for row in rows):
            self._samples = {f"{self.task.name}/{key}": sample for key, sample in self._samples.items()}
            rows = build_item_rows(self._samples)
        earlier_rows.update({row["id"]: row for row in rows})
        return rows

    def run(self, condition: str, items: Sequence[Item], score_name: str | None) -> list[Row]:
        state, task, epoch_count = self._state, self.task, self.task.epochs or 1
        settings, reducer = describe_settings(task, self._options), records.get_reducer(task)
        grading_settings = {"score": score_name, "epochs": epoch_count, "reducer": to_plain_data(reducer)}
        model = {"model": self._provider.model, "model_version": self._provider.version}
        state.record_design(
            "inspect_tasks", {"condition": condition, **model, **settings, **grading_settings}
        )

        settings_hash = digest(settings)
        asks = [
            Ask(item, _format_input(self._samples[item.id]), settings_hash + item.fingerprint)
            for item in items
        ]
        max_tokens = self._options.get("max_tokens") or task.config.max_tokens
        queries = self._build_queries(condition, asks, epoch_count, answer_budget=max_tokens)
        self._provider.samples_by_seed |= {
            query.question.seed: self._samples[query.ask.task.id] for query in queries
        }
        # Agent tasks often share an instruction, and differ in their target, files or metadata.
        state.prompt_hashes[condition] = state.prompt_hashes.get(condition, {}) | {
            item.id: digest(item.cells | {"id": None}) for item in items
        }
        replies = self._execute_queries(queries)

        step = epoch_count if reducer else 1  # a reduced record refers to its sample's first epoch
        if state.mode is ExecutionMode.DRY_RUN:
            grades: list[Row] = [{"success": False, "score": 0.0}] * (len(replies) // step)
        else:
            grades = records.grade_replies(task, replies, score_name)
        grades = [
            grade | {"reason": records.describe_grade(reply)}
            for grade, reply in zip(grades, replies[::step], strict=True)
        ]
        return self._assemble_records(queries[::step], replies[::step], grades)


def _resolve_task(task: Any) -> Task:
    if isinstance(task, str):
        try:
            task = registry_create("task", task)
        except LookupError as error:
            raise DepthwallError(
                f"Inspect has no task {task!r}; expected a registered task's name: {error}"
            ) from error
    elif callable(task):
        task = task()
    if not isinstance(task, Task):
        raise DepthwallError(f"Invalid task={task!r:.60}; expected an Inspect Task, its function or its name")
    if not task.scorer or task.sample_source or task.early_stopping:
        raise DepthwallError(
            f"Inspect task {task.name!r} is unsupported; expected a scorer, fixed samples, no early_stopping"
        )
    return task


def _index_samples(task: Task) -> dict[str, Sample]:
    """Inspect numbers samples that have no id from 1, and must keep those numbers for a subset."""
    samples: dict[str, Sample] = {}
    for number, sample in enumerate(task.dataset, start=1):
        sample_copy = sample.model_copy(update={"id": number}) if sample.id is None else sample
        if samples.setdefault(str(sample_copy.id), sample_copy) is not sample_copy:
            raise DepthwallError(
                f"Inspect task {task.name!r} repeats the sample id {sample_copy.id!r}; expected unique ids"
            )
    return samples


def _format_input(sample: Sample) -> str:
    if isinstance(sample.input, str):
        return sample.input
    return "\n\n".join(f"{message.role}: {message.text}" for message in sample.input)
