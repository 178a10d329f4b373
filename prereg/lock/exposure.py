"""Finds the items whose results existed before a prediction was locked."""

import inspect
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from depthwall.bytecode import walk_code_objects
from depthwall.errors import DepthwallError
from depthwall.publishing import list_publishable_files
from model_arms.store import Store
from prereg.document import EvidenceResult, load_report
from prereg.evaluation import paths
from prereg.evaluation.exposure_log import (
    MAX_REPORT_TRACES,
    TABLE_PREFIX,
    UNKNOWN_PRODUCER,
    get_model_producer,
    load_exposures,
)
from prereg.evaluation.library_files import is_library
from prereg.evaluation.plan import EvidencePlan
from prereg.evaluation.source_files import SourceFiles
from prereg.lock.entries import Entry
from prereg.lock.run_log import RunLog, RunLogRow

type Exposures = dict[str, set[str]]
"""For each producer of results, such as a model, the traces of the items for which it has results."""


def list_seen_tasks(plan: EvidencePlan, traces: set[str]) -> set[str]:
    return {task for task, task_traces in plan.traces.items() if not traces.isdisjoint(task_traces)}


def describe_seen_tasks(tasks: set[str], key: str) -> str:
    count = "some" if "" in tasks else f"{len(tasks):,}"
    return f"results existed for {count} of the items of {key}"


def is_excludable(seen_tasks: set[str], plan: EvidencePlan) -> bool:
    """Whether under a tenth of the items were seen. The task "" stands for plain inputs of `lab.measure`."""
    return "" not in seen_tasks and 10 * len(seen_tasks) < len(plan.traces.keys() - {""})


def load_recorded_exposures(
    run_log: RunLog, entry: Entry | None = None, id: str | None = None, later_rows: Iterable[RunLogRow] = ()
) -> Exposures:
    """Return what the run log and its lock had recorded when `entry` was written, or by now.

    A table that names no model counts against the case `id` that read it, whatever its name is now.
    """
    exposures: Exposures = defaultdict(set)
    lock, rows = run_log.lock, [row for row in run_log.rows if not entry or row.time < entry.time]
    for ancestor in lock.list_ancestors([entry.sha256] if entry else lock.heads):
        for producer, address in ancestor.seen.items():
            exposures[producer].update(lock.parts[address])
    case_times = {row.time for row in run_log.list_rows(id)} if id else ()
    addresses = {
        (UNKNOWN_PRODUCER if name.startswith(TABLE_PREFIX) and row.time in case_times else name, address)
        for row in [*rows, *later_rows]
        for name in row.items
        for address in row.items[name]
    }
    for producer, address in addresses:
        exposures[producer].update(run_log.traces.get(address, ()))
    return exposures


class ExposureFinder:
    """Searches the lock, the run log, the study's stores and its reports."""

    def __init__(self, project_root: Path, run_log: RunLog) -> None:
        self._roots = paths.list_enclosing_roots(project_root)
        self._recorded_exposures = load_recorded_exposures(run_log)

    def find_exposures(self, key: str, plan: EvidencePlan) -> Exposures:
        """The result has every trace of each seen item, so an item that is reworded later is still seen."""
        all_traces, seed = set[str]().union(*plan.traces.values()), plan.design["seed"]
        exposures: Exposures = defaultdict(set)
        exposures |= {producer: traces & all_traces for producer, traces in self._recorded_exposures.items()}
        directories = [directory for root in self._roots for directory in paths.list_store_directories(root)]
        for directory in filter(Store.exists, directories):
            with Store(directory) as store:
                for producer, traces in load_exposures(store, key, seed, plan.traces, plan.fingerprints):
                    exposures[producer] |= traces
        for evidence in self._reported_evidence:
            fingerprints = set(map(evidence.tasks.get, evidence.records["task"]))
            tasks = [task for task in plan.traces if plan.fingerprints.get(task, "") in fingerprints]
            traces = all_traces.intersection(evidence.traces)
            if not tasks and 10 * len(traces) >= len(evidence.traces) == MAX_REPORT_TRACES:
                traces = all_traces  # the report holds only a sample of its traces
            models = [get_model_producer(*model) for model in evidence.models.values()]
            for producer in evidence.producers or models or [UNKNOWN_PRODUCER]:
                exposures[producer].update(traces, *(plan.traces[task] for task in tasks))
        for producer in plan.log_producers:
            exposures[producer] |= all_traces
        return {
            producer: traces.union(*(plan.traces[task] for task in list_seen_tasks(plan, traces) if task))
            for producer, traces in exposures.items()
            if traces
        }

    @cached_property
    def _reported_evidence(self) -> list[EvidenceResult]:
        directories = [self._roots[0], *(root / paths.REPORTS_DIRECTORY for root in self._roots)]
        evidence: list[EvidenceResult] = []
        for path in (path for directory in directories for path in directory.glob("*.json")):
            with suppress(DepthwallError):  # not a report
                report = load_report(path)
                evidence += [] if report.provenance.published else report.evidence.values()
        return evidence


def reads_data_file(function: Callable[..., Any], tasks: Iterable[str], source: SourceFiles) -> bool:
    """Return whether evidence names a data file, or its study names one that holds all its `tasks`."""
    data_files = [path for path in list_publishable_files(source.directory) if path.suffix != ".py"]
    for name in _list_constants(function, set()):
        if os.path.isfile(source.directory / name) or any(path.name == name for path in data_files):  # noqa: PTH113
            return True
    code = b"\n".join(source.contents.values())
    named_files = [path for path in data_files if path.name.encode() in code]
    words = set(re.findall(rb"\w+", " ".join(tasks).encode()))
    return any(words <= set(re.findall(rb"\w+", path.read_bytes())) for path in named_files)


def _list_constants(value: Any, visited: set[object]) -> Iterator[str]:
    """Yield the strings and paths in a function, and in the globals and local helpers that it refers to."""
    value = getattr(value, "__wrapped__", value) if callable(value) else value
    if isinstance(value, str | Path):
        yield str(value)
    elif inspect.isfunction(value) and value not in visited and not is_library(value.__code__.co_filename):
        visited.add(value)
        for code in walk_code_objects(value.__code__):
            for member in (*code.co_consts, *map(value.__globals__.get, set(code.co_names) - {"__file__"})):
                yield from _list_constants(member, visited)
