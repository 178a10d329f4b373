"""Converts the logs of other evaluation tools to records."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ImportOptions:
    """The arguments of `lab.results`. `name_pattern` is the last component of its path."""

    condition: str | None = None
    score: str | None = None
    filter: str | None = None
    cluster: str | None = None
    reducer: str | None = None
    name_pattern: str = ""


@dataclass(frozen=True)
class ImportedResults:
    """The content of one log.

    Attributes:
        rows: One record per sample.
        started: When the earliest sample started, in Unix time.
        fingerprints: For each task, a hash of its question, or of its id if the log has no question.
        model: The model's name, if the log has exactly one.
        prompt_hashes: For each task whose prompt is known, a hash that is equal for duplicates.
        namespace: The scope in which the task ids are unique, if other logs reuse them for other questions.
        summary_paths: The files beside the log that were also read, which a bundle must include.
    """

    rows: list[dict[str, Any]]
    started: float | None
    fingerprints: dict[str, str]
    model: str | None
    prompt_hashes: dict[str, str] = field(default_factory=dict)
    namespace: str | None = None
    summary_paths: tuple[Path, ...] = ()
