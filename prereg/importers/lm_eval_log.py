"""Reads lm-evaluation-harness's `samples_TASK_DATE.jsonl` files, and the results file beside them."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from depthwall import jsonl
from depthwall.errors import DepthwallError
from prereg.datasets.items import compute_fingerprint
from prereg.datasets.label_columns import extract_labels
from prereg.datasets.tables import build_table, format_names
from prereg.importers import ImportedResults, ImportOptions
from prereg.importers.lm_eval_metrics import list_metrics, make_aggregation_error, read_metric
from prereg.importers.scores import build_missing_columns, build_score_columns, parse_score, select_name

FILE_NAME = re.compile(
    r"samples_(?P<task>.+)_(?P<date>(?P<second>\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d)(\.\d+)?)"
)
TRANSCRIPT_FIELDS = {"arguments", "resps", "filtered_resps"}
NON_METRIC_FIELDS = {"doc_id", "doc", "target", "filter", "doc_hash", "prompt_hash", "target_hash"}


class HarnessSummary(BaseModel):
    """The fields that are read from `results_DATE.json`."""

    date: float | None = None
    name: str | None = Field(default=None, alias="model_name")
    results: dict[str, dict[str, Any]] = {}
    configs: dict[str, dict[str, Any]] = {}
    group_subtasks: dict[str, list[str]] = {}
    sample_counts: dict[str, dict[str, float]] = Field(default={}, alias="n-samples")

    def count_documents(self, task: str) -> int:
        scored_count = self.results.get(task, {}).get("sample_len")
        return int(scored_count or self.sample_counts.get(task, {}).get("effective", 0))

    def list_filters(self, task: str) -> list[str]:
        """Return the task's filters, in the order in which the harness applies and logs them."""
        filters = [entry["name"] for entry in self.configs.get(task, {}).get("filter_list") or []]
        keys = (key.partition(",")[2] for key in self.results.get(task, {}) if "," in key)
        return filters or list(dict.fromkeys(keys))

    def list_subtasks(self, group: str) -> set[str]:
        """Return the leaf tasks of `group`, which may contain other groups."""
        children = [child for child in self.group_subtasks.get(group, []) if child != group]
        return {task for child in children for task in self.list_subtasks(child)} or {group}

    def find_group(self, tasks: set[str]) -> str | None:
        """Return the smallest group of several tasks that contains all of `tasks`."""
        groups = {group: self.list_subtasks(group) for group in self.group_subtasks}
        matches = [group for group, subtasks in groups.items() if len(subtasks) > 1 and tasks <= subtasks]
        return min(matches, key=lambda group: len(groups[group]), default=None)

    def get_aggregation(self, task: str, metric: str) -> str | None:
        metric_list = self.configs.get(task, {}).get("metric_list") or []
        return next(
            (entry.get("aggregation") for entry in metric_list if entry.get("metric") == metric), None
        )


@dataclass(frozen=True)
class SamplesFile:
    """One harness task's samples under one filter, each with its line number."""

    path: Path
    task: str
    summary_path: Path | None
    summary: HarnessSummary
    started: float
    filter: str
    samples: list[tuple[int, dict[str, Any]]]


def is_lm_eval_log(path: Path) -> bool:
    if path.suffix.lower() != ".jsonl":
        return False
    first_entry = next(jsonl.read_rows(path), None)
    return isinstance(first_entry, tuple) and first_entry[1].keys() >= {"doc_id", "filtered_resps"}


def read_lm_eval_logs(paths: Sequence[Path], options: ImportOptions) -> ImportedResults:
    """Read one harness task, or pool several. The ids of pooled tasks and of a group's tasks get a prefix."""
    files = [_read_samples_file(path, options.filter) for path in paths]
    first_file, source = files[0], str(paths[0])
    group = first_file.summary.find_group({file.task for file in files})
    if len(files) > 1:
        _validate_pool(files)
    if "*" in options.name_pattern:
        _reject_absent_files(files, options.name_pattern)
    is_qualified = len(files) > 1 or group is not None
    samples = [(file, sample) for file in files for _, sample in file.samples]
    names = [metric for _, sample in samples for metric in list_metrics(sample)]
    metric = select_name(source, "score", names, options.score)
    scores = [score for file in files for score in _read_scores(file, metric)]
    labels = extract_labels(
        build_table((sample["doc"] for _, sample in samples), source), cluster=options.cluster
    )
    common_name = os.path.commonprefix([file.task for file in files]).rstrip("_")  # noqa: RUF071
    default_condition = first_file.task if len(files) == 1 else group or common_name or "pooled"
    shared_columns = {"condition": options.condition or default_condition, "sample": 0}
    if first_file.summary.name:
        shared_columns["model"] = first_file.summary.name

    rows, fingerprints, prompt_hashes = [], {}, {}
    for (file, sample), columns, label in zip(samples, build_score_columns(scores), labels, strict=True):
        task = f"{file.task}/{sample['doc_id']}" if is_qualified else str(sample["doc_id"])
        if columns["score"] is None:
            columns = build_missing_columns("not scored")
        subtask = {"subtask": file.task} if is_qualified else {}
        rows.append({"task": task, **shared_columns, **subtask, **label, **columns})
        document = sample["doc"]
        fingerprints[task] = (
            compute_fingerprint("", document) if document else compute_fingerprint(task, None)
        )
        if sample["arguments_hash"]:
            prompt_hashes[task] = sample["arguments_hash"]
    summary_paths = tuple({file.summary_path for file in files if file.summary_path})
    started = min(file.started for file in files)
    namespace = None if is_qualified else first_file.task
    return ImportedResults(
        rows, started, fingerprints, first_file.summary.name, prompt_hashes, namespace, summary_paths
    )


def _validate_pool(files: list[SamplesFile]) -> None:
    tasks = Counter(file.task for file in files)
    ((task, file_count),) = tasks.most_common(1)
    if file_count > 1:
        raise DepthwallError(f"the path matches {file_count} files of the task {task!r}; expected one run")
    for parameter, values in (
        ("model", {file.summary.name for file in files}),
        ("filter", {file.filter for file in files}),
    ):
        if len(values) > 1:
            names = format_names(sorted(values, key=str))
            raise DepthwallError(f"the path matches files of several {parameter}s, {names}; expected one")


def _reject_absent_files(files: list[SamplesFile], name_pattern: str) -> None:
    """Raise if the run wrote a file that the pattern would match, and that file is gone."""
    first_file, tasks = files[0], {file.task for file in files}
    absent_tasks = [
        task
        for task in first_file.summary.sample_counts.keys() - tasks
        if fnmatchcase(first_file.path.name.replace(f"_{first_file.task}_", f"_{task}_", 1), name_pattern)
    ]
    if absent_tasks:
        raise DepthwallError(
            f"{first_file.path.parent} has no samples file for {format_names(sorted(absent_tasks)):.200}, "
            f"which the run wrote and {name_pattern!r} matches; restore the files, or narrow the pattern"
        )


def _read_samples_file(path: Path, requested_filter: str | None) -> SamplesFile:
    name = FILE_NAME.fullmatch(path.stem)
    task = name["task"] if name else path.stem
    summary_path = min(path.parent.glob(f"*_{name['date']}.json"), default=None) if name else None
    summary = _read_summary(summary_path)
    samples = list(_read_samples(path, summary.list_filters(task)))
    if all(sample["filter"] == "unnamed_1" for _, sample in samples):
        samples = [(line, sample | {"filter": "none"}) for line, sample in samples]  # the harness's default
    counts = Counter(dict.fromkeys(summary.list_filters(task), 0))
    counts.update(sample["filter"] for _, sample in samples)
    selected_filter = select_name(path, "filter", counts, requested_filter)
    expected_count = max(summary.count_documents(task), *counts.values())
    if (count := min(counts.values())) < expected_count:
        raise DepthwallError(f"{path} is unfinished: it has {count} of {expected_count} documents")
    samples = [(line, sample) for line, sample in samples if sample["filter"] == selected_filter]
    return SamplesFile(
        path, task, summary_path, summary, summary.date or _get_end_time(path, name), selected_filter, samples
    )


def _read_samples(path: Path, filters: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Logs from 2024 name no filter: a document's nth line belongs to the nth of `filters`."""
    occurrences: Counter[tuple[str, str | None]] = Counter()
    for entry in jsonl.read_rows(path):
        if isinstance(entry, jsonl.Problem):  # skipping the line could change a verdict
            raise DepthwallError(str(entry))
        line, row = entry
        if "doc_id" not in row:
            raise DepthwallError(
                f"{path}:{line}: this line has no doc_id; expected a sample written by --log_samples"
            )
        key = (str(row["doc_id"]), row.get("filter"))
        index = occurrences[key]
        occurrences[key] += 1
        if index and ("filter" in row or 0 < len(filters) <= index):
            raise DepthwallError(f"{path}:{line}: duplicate doc_id {key[0]}; expected one run per file")
        sample = {name: value for name, value in row.items() if name not in TRANSCRIPT_FIELDS}
        defaults: dict[str, Any] = {
            "filter": filters[index] if filters else f"unnamed_{index + 1}",
            "doc": {},
            "metrics": [name for name in sample if name not in NON_METRIC_FIELDS],
            "arguments_hash": row.get("arguments") and compute_fingerprint("", row["arguments"]),
        }
        yield line, defaults | sample


def _read_scores(file: SamplesFile, metric: str) -> list[float | None]:
    scores = []
    for line, sample in file.samples:
        location = f"{file.path}:{line}"
        scores.append(parse_score(read_metric(sample, metric, location), f"{location}, score {metric!r}"))
    # A task can define any aggregation, so compare the mean with the figure that the harness reported.
    aggregate = file.summary.results.get(file.task, {}).get(f"{metric},{file.filter}")
    values = [score for score in scores if score is not None]
    is_custom = file.summary.get_aggregation(file.task, metric) not in (None, "mean", "nanmean")
    if is_custom and values and isinstance(aggregate, int | float):
        mean = fmean(values)
        if not math.isclose(mean, aggregate, rel_tol=1e-3, abs_tol=1e-6):
            raise make_aggregation_error(
                file.path, metric, f"the harness reports {aggregate:g}, and the mean is {mean:g}"
            )
    return scores


def _read_summary(path: Path | None) -> HarnessSummary:
    try:
        return HarnessSummary.model_validate(json.loads(path.read_bytes()) if path else {})
    except ValueError as error:
        cause = jsonl.format_validation_error(error) if isinstance(error, ValidationError) else error
        raise DepthwallError(
            f"{path}: not lm-evaluation-harness's results ({cause}); expected a results_*.json file"
        ) from error


def _get_end_time(path: Path, name: re.Match[str] | None) -> float:
    """The file name holds the run's end in local time. Unlike the modification time, it survives a copy."""
    modification_time = path.stat().st_mtime
    if name is None:
        return modification_time
    return min(
        modification_time,
        datetime.strptime(name["second"].replace(":", "-"), "%Y-%m-%dT%H-%M-%S").timestamp(),
    )
