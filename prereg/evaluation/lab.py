"""The `lab` that evidence receives: items, models, sizes, randomness, computation and imported results."""

import os
import random
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from depthwall.errors import DepthwallError
from depthwall.seeds import digest, stream
from model_arms.providers.message_provider import DEFAULT_CONCURRENCY
from model_arms.spec import ModelSpec
from prereg.datasets.items import Item, Source, read_items
from prereg.evaluation.exposure_log import list_log_producers
from prereg.evaluation.model_handle import ModelHandle
from prereg.evaluation.queries import ModelChoice
from prereg.evaluation.state import EvaluationState, ExecutionMode, compute_trace
from prereg.evaluation.workers import map_parallel
from prereg.evaluation.wrapped_functions import WrappedFunctionProvider
from prereg.importers import ImportOptions
from prereg.importers.paths import resolve_log_paths
from prereg.importers.task_ids import TaskIdRegistry
from prereg.statistics.records import Row

SMOKE_ITEM_COUNT = 4
MIN_IDENTIFYING_LENGTH = 12
LOG_FINGERPRINT_PREFIX = "log:"
"""Marks the fingerprint of a task that is known only from another tool's log."""


class BaseLab:
    def __init__(self, state: EvaluationState) -> None:
        self._state = state
        self._task_id_registry = TaskIdRegistry()
        self._wrapped_functions: dict[str, WrappedFunctionProvider] = {}
        self._inspect_rows: dict[str, Row] = {}
        self.directory = state.directory
        self.seed = state.seed
        self.smoke = state.options.smoke
        self.published = state.options.published
        """The directory that was given with --published."""

    def size[Size](self, registered: Size, *, smoke: Size) -> Size:
        """Choose a size.

        Args:
            registered: The size in a full run.
            smoke: The size under --smoke.

        Returns:
            The size for this run.
        """
        return smoke if self.smoke else registered

    def random(self, *names: object) -> random.Random:
        """Create a seeded random number generator.

        Args:
            *names: Distinguish this stream from the study's others.

        Returns:
            A generator that depends only on the run's seed and `names`.
        """
        self._state.uses_randomness = True
        return stream(self.seed, *names)

    def items(self, source: Source, id: str = "id", cluster: str | None = None) -> list[Item]:
        """Load a dataset, and add it to the design.

        Args:
            source: A file, relative to the study's directory, or any iterable of mappings.
            id: The column that identifies an item. Without one, items are numbered from 1.
            cluster: The column whose equal values mark items that are not independent.

        Returns:
            The items; under --smoke, the first four. Sequential evidence gets the current look's share.
        """
        cache_key = (os.fspath(source), id, cluster) if isinstance(source, str | os.PathLike) else None
        return self._state.select_tasks(lambda: self._load_items(source, id, cluster), cache_key)

    def _load_items(self, source: Source, id: str, cluster: str | None) -> list[Item]:
        state, name = self._state, None
        if isinstance(source, str | os.PathLike):
            name = Path(source).name
            state.item_files.add((state.directory / source).resolve())
            items = state.item_cache.read_items(state.directory / Path(source).expanduser(), id, cluster)
        else:
            items = read_items(source, id, state.directory, cluster)
        identifying_columns = _find_identifying_columns(items)
        if self.smoke:
            items = items[:SMOKE_ITEM_COUNT]
        if state.task_limit:  # only its records are used, and not its design
            return items
        state.register_tasks(items)
        for item in items:  # a later lock recognises the item even if other columns change
            cells = [item.cells[column] for column in identifying_columns]
            state.traces[item.id].update(compute_trace([cell]) for cell in cells if cell != item.id)
        columns = list(dict.fromkeys(column for item in items for column in item.cells))
        state.record_design(
            "items", {"file": name, "count": len(items), "columns": columns} | _describe_cluster(cluster)
        )
        return items

    def model(self, name: str, server: str | None = None, **model_options: Any) -> ModelHandle:
        """Use a model other than the run's default one.

        Args:
            name: A Hub name, a directory, or a server's name for the model.
            server: The URL of an OpenAI-compatible server.
            **route: Other fields of `ModelSpec`: `backend`, `tokenizer`, `engine_args`, `api_key_env`,
                `version`, `extra_body` and `price`.

        Returns:
            An object that is used like `model`. Its records have `name` in the column `model`.
        """
        if server is not None:
            model_options["server"] = server
        return self._create_model_handle(self._state.resolve_model(name, model_options))

    def wrap_function(
        self,
        function: Callable[[list[dict[str, str]]], Any],
        version: str,
        name: str | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> ModelHandle:
        """Use a system of your own, such as a retrieval pipeline or an agent, as a model.

        Args:
            function: Takes a list of `{"role", "content"}` messages and returns text. It may be async.
            version: Identifies the system's behaviour. Stored replies are reused until it changes.
            name: The value of `model` in the records; by default the function's name.
            concurrency: The maximum number of concurrent calls.

        Returns:
            An object that is used like `model`.
        """
        provider = WrappedFunctionProvider(function, name, version, concurrency, self._state.evidence)
        first = self._wrapped_functions.setdefault(provider.name, provider)
        if (first.function, first.version) != (function, version):
            raise DepthwallError(
                f"lab.wrap_function got two functions or versions named {provider.name!r};"
                " expected a distinct name= for each"
            )
        self._state.record_design("functions", {"name": provider.name, "version": version})
        return self._create_model_handle(ModelChoice(provider.name, ModelSpec(provider.identity), provider))

    def run_inspect_task(
        self,
        task: Any,
        model: str,
        condition: str | None = None,
        *,
        score: str | None = None,
        cluster: str | None = None,
        version: str | None = None,
        **options: Any,
    ) -> list[Row]:
        """Run an Inspect task on the samples that have no stored result.

        Args:
            task: An Inspect `Task`, a `@task` function or its registered name.
            model: An Inspect model name, such as "openai/gpt-5".
            condition: The name of the condition in the records; by default the task's name.
            score: The score to read, if the task has several.
            cluster: The metadata field whose equal values mark samples that are not independent.
            version: Identifies the model's weights. Stored results are reused until it changes.
            **options: Arguments of `inspect_ai.eval`, such as `temperature` or `model_args`.

        Returns:
            The records that `lab.results` would read from the task's log.
        """
        if find_spec("inspect_ai") is None:
            raise DepthwallError(
                "lab.run_inspect_task cannot import inspect_ai; expected it to be installed:"
                " pip install 'depthwall[inspect]'"
            )
        from prereg.evaluation.inspect_tasks.runner import InspectTaskRunner

        runner = InspectTaskRunner(self._state, task, model, version, options)
        items = self.items(runner.load_item_rows(self._inspect_rows), cluster=cluster)
        return runner.run(condition or runner.task.name, items, score)

    def results(
        self,
        path: str | os.PathLike[str],
        condition: str | None = None,
        score: str | None = None,
        filter: str | None = None,
        cluster: str | None = None,
        reducer: str | None = None,
    ) -> list[Row]:
        """Import another tool's results.

        Args:
            path: An Inspect log, lm-evaluation-harness's samples or a table. It may contain `*`.
            condition: The name of the condition in the records.
            score: The scorer, metric or column to read, if there are several.
            filter: The lm-evaluation-harness filter to read, if there are several.
            cluster: The field whose equal values mark tasks that are not independent.
            reducer: The reducer of Inspect's epochs, if there are several. "mean" gives one record per epoch.

        Returns:
            One record for each sample.
        """
        state = self._state
        options = ImportOptions(condition, score, filter, cluster, reducer, Path(path).name)
        log_paths = resolve_log_paths(state.directory, Path(path))
        display_path = Path(path).name if Path(path).is_absolute() else Path(path).as_posix()
        state.record_design(
            "results",
            {"file": display_path, "condition": condition, "score": score, "filter": filter}
            | _describe_cluster(cluster)
            | ({"reducer": reducer} if reducer else {}),
        )
        state.logs |= dict.fromkeys(log_paths)
        if not log_paths[0].exists():
            if state.mode is ExecutionMode.DRY_RUN:  # a study is locked before its log exists
                return []
            raise DepthwallError(
                f"There are no results at path={display_path!r} yet; expected a finished log or table"
            )
        results = state.import_cache.read(log_paths, options)
        results = self._task_id_registry.disambiguate_ids(results)
        state.logs |= dict.fromkeys([*log_paths, *results.summary_paths], results.started)
        state.prompt_hashes[LOG_FINGERPRINT_PREFIX + display_path] = results.prompt_hashes
        for task, fingerprint in results.fingerprints.items():
            state.logged_tasks.setdefault(task, LOG_FINGERPRINT_PREFIX + fingerprint)
            state.traces.setdefault(task, set()).add(LOG_FINGERPRINT_PREFIX + fingerprint)
        outcomes = digest([(row["task"], row.get("success"), row.get("score")) for row in results.rows])
        state.log_producers |= list_log_producers(state, display_path, outcomes, results.model)
        if state.mode is ExecutionMode.LIVE:
            key = digest(
                display_path, condition, score, filter or reducer, results.model, results.fingerprints
            )
            # An earlier release shared the key between a project's studies.
            study_key = f"{state.directory.name}/{key}"
            if (state.store.get("log", key) or state.store.put("log", study_key, outcomes)) != outcomes:
                state.rewritten_logs.append(display_path)
        return results.rows

    def measure[Input](self, job: Callable[[Input], Iterable[Row]], items: Sequence[Input]) -> list[Row]:
        """Run a computation that needs no model, on the processes of `-n`.

        Args:
            job: Returns the rows for one item.
            items: The inputs.

        Returns:
            All the rows, in order. In a dry run of evidence that uses no model, there are none.
        """
        state, items = self._state, list(items)
        state.calls_measure = True
        seed = self.seed if state.uses_randomness else None
        task_ids_by_object = {id(registered.task): task for task, registered in state.tasks.items()}
        state.measured_traces.update(compute_trace(seed, item) for item in items if _is_plain_value(item))
        if all(id(item) in task_ids_by_object for item in items):
            state.used_task_ids.update(task_ids_by_object[id(item)] for item in items)
        else:  # the job may use any registered task
            state.used_task_ids.update(state.tasks)
        if not state.should_run_measure_jobs():
            state.skipped_measure_jobs = True
            return []
        return state.compute_rows(
            getattr(job, "__qualname__", "job"),
            items,
            lambda inputs: map_parallel(lambda item: list(job(item)), inputs, state.options.workers),
        )

    def _create_model_handle(self, choice: ModelChoice) -> ModelHandle:
        return ModelHandle(self._state, choice)


def _find_identifying_columns(items: Sequence[Item]) -> list[str]:
    """Return the columns of long text that is unique to each item, such as questions."""
    identifying_columns = []
    for column in items[0].cells if len(items) > 1 else []:
        cells = (item.cells.get(column) for item in items)
        texts = {cell for cell in cells if isinstance(cell, str)}
        if len(texts) == len(items) and sum(map(len, texts)) >= MIN_IDENTIFYING_LENGTH * len(items):
            identifying_columns.append(column)
    return identifying_columns


def _describe_cluster(cluster: str | None) -> dict[str, str]:
    """The key is absent by default, so that existing locks still match."""
    return {} if cluster is None else {"cluster": cluster}


def _is_plain_value(item: object) -> bool:
    return isinstance(item, str | int | float | dict)
