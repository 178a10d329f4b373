"""Runs the locked source of an edited study on a run's replies, in a child process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from model_arms.questions import Reply
from prereg.document import EvidenceResult
from prereg.evaluation.options import RunOptions
from prereg.evaluation.source_files import SourceFiles
from prereg.lock.entries import Terms
from prereg.lock.lockfile import Lock
from prereg.lock.run_log import RuleOutcome
from prereg.lock.snapshot import Edits, create_overlay, load_sources

WORKER_MODULE = "prereg.cli.replay_worker"
MIRRORED_PARENT_COUNT = 3


@dataclass(frozen=True)
class PytestSettings:
    """The parts of a pytest invocation that a study can read."""

    plugins: list[str]
    options: dict[str, Any]
    """The values of the options that conftest.py files and their plugins add."""
    environment: dict[str, str]
    """The environment before any of the study's code ran."""
    get_option: Callable[[str], object]


@dataclass
class ReplayRequest:
    case_ids: list[str]
    evidence: dict[str, tuple[EvidenceResult, list[Reply] | None]]
    """Each evidence result with its replies. Without replies, its records are used as they are."""
    lock: Lock
    options: RunOptions
    plugins: list[str]
    plugin_options: dict[str, Any]
    is_dry_run: bool
    """Only import the locked source and plan its evidence."""


type ReplayResult = dict[str, RuleOutcome | str | None]
"""By case id: the outcome, an error message, or None for a dry run that succeeded."""


def replay_locked_source(
    request: ReplayRequest, terms: Terms, edits: Edits, source: SourceFiles, environment: dict[str, str]
) -> ReplayResult:
    """The child sees the locked sources, no changed data file, and everything else as it is now."""
    directory = source.directory
    ancestors = [] if source.is_built_in else directory.parents[:MIRRORED_PARENT_COUNT]
    root = Path(os.path.commonpath([*source.roots, *ancestors]))
    files = edits | load_sources(terms, request.lock, directory)
    with TemporaryDirectory(prefix="depthwall-") as name:
        overlay, exchange_path = Path(name, "overlay", root.name).resolve(), Path(name, "exchange.pickle")

        def relocate(path: Path) -> Path:
            is_mirrored = path.is_relative_to(root) and any(file.is_relative_to(path) for file in files)
            return overlay / path.relative_to(root) if is_mirrored else path

        create_overlay(root, overlay, files)
        exchange_path.write_bytes(pickle.dumps(request))
        environment = {key: value for key, value in environment.items() if not key.startswith("PYTEST_XDIST")}
        environment["PYTHONPATH"] = os.pathsep.join(str(relocate(Path(path).resolve())) for path in sys.path)
        if error := _run_worker([relocate(directory), exchange_path], relocate(Path.cwd()), environment):
            result: ReplayResult = dict.fromkeys(request.case_ids, error)
        else:
            result = pickle.loads(exchange_path.read_bytes())
    errors = {id: error.replace(str(overlay), "") for id, error in result.items() if isinstance(error, str)}
    return result | errors


def _run_worker(arguments: list[Path], directory: Path, environment: dict[str, str]) -> str | None:
    """Return the last line of the worker's output if it failed."""
    command = [sys.executable, "-P", "-m", WORKER_MODULE, *map(str, arguments)]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True)
    last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_line or f"exit status {process.returncode}") if process.returncode else None
