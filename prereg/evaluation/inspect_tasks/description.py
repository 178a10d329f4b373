"""Describes an Inspect task as plain data, which is the same in every process and on every machine."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageBase, Model
from inspect_ai.util import registry_info
from pydantic import BaseModel

from depthwall.publishing import is_secret_name
from prereg.evaluation.inspect_tasks.code_hash import hash_study_code

TASK_SETTINGS = (
    *("version", "setup", "solver", "scorer", "model_roles", "approval", "score_on_error"),
    *("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit"),
)
OPERATIONAL_SETTINGS = frozenset(
    {"model_base_url", "display", "timeout", "max_retries", "retry_on_error", "max_connections"}
    | {"max_samples", "max_sandboxes", "max_subprocesses", "log_level", "log_buffer", "extra_headers"}
)
"""They concern only how the task is run, so they are neither locked nor part of a store key."""


def describe_settings(task: Task, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return everything but the samples that can change the result of `task` under `eval(**options)`."""
    settings = {name: getattr(task, name) for name in TASK_SETTINGS}
    for name, values in {"config": task.config.model_dump(exclude_none=True), "options": options}.items():
        settings[name] = {key: value for key, value in values.items() if key not in OPERATIONAL_SETTINGS}
    description = {name: plain for name, value in settings.items() if (plain := to_plain_data(value))}
    if task.sandbox:
        description["sandbox"] = [task.sandbox.type, _describe_file(task.sandbox.config)]
    if code_hash := hash_study_code(settings):
        description["code_sha256"] = code_hash
    return description


def build_item_rows(samples: Mapping[str, Sample]) -> list[dict[str, Any]]:
    """Return a row for `lab.items` from each sample, by id. Its metadata become columns."""
    rows = []
    for sample_id, sample in samples.items():
        files = {name: _describe_file(source) for name, source in (sample.files or {}).items()}
        sandbox = sample.sandbox and [sample.sandbox.type, _describe_file(sample.sandbox.config)]
        cells = {"input": sample.input, "target": sample.target, "choices": sample.choices}
        cells |= {"files": files, "setup": _describe_file(sample.setup), "sandbox": sandbox}  # type: ignore[dict-item]
        row = {"id": sample_id} | {name: to_plain_data(cell) for name, cell in cells.items() if cell}
        for name, value in (sample.metadata or {}).items():
            row[f"metadata.{name}" if name == "id" or name in cells else name] = to_plain_data(
                value, keeps_all=True
            )
        rows.append(row)
    return rows


def _describe_file(source: object) -> Any:
    """Inspect takes either a file's content or its path, and an absolute path differs between machines."""
    if isinstance(source, str) and Path(source).is_absolute() and os.path.isfile(source):  # noqa: PTH113
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return to_plain_data(source)


def to_plain_data(value: Any, keeps_all: bool = False) -> Any:
    """Convert to JSON data. Unless `keeps_all`, credentials and message ids are dropped."""
    match value:
        case str() | int() | float() | None:
            return value
        case Model():
            return {"model": str(value), "config": to_plain_data(value.config)}
        case ChatMessageBase():  # its id is random
            return value.model_dump(mode="json", exclude_none=True, exclude={"id"})
        case BaseModel():
            return to_plain_data(value.model_dump(exclude_none=True), keeps_all)
        case Mapping():
            return {
                str(name): to_plain_data(member, keeps_all)
                for name, member in value.items()
                if keeps_all or not _is_excluded(str(name), value)
            }
        case set() | frozenset():
            return sorted((to_plain_data(member, keeps_all) for member in value), key=repr)
        case Sequence():  # a chain of solvers too
            return [to_plain_data(member, keeps_all) for member in value]
    if hasattr(value, "__registry_params__"):
        return {"name": registry_info(value).name, "params": to_plain_data(value.__registry_params__)}
    if hasattr(value, "tolist"):
        return to_plain_data(value.tolist(), keeps_all)
    return getattr(value, "__name__", type(value).__name__)


def _is_excluded(name: str, mapping: Mapping[str, Any]) -> bool:
    is_credential = is_secret_name(name) and name != "key"  # a scorer's `key` usually names a field
    return is_credential or name == "base_url" or (name == "id" and "role" in mapping)
