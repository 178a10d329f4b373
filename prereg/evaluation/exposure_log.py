"""Records in the store which items have results, from which producer, and since when.

A producer is a model (`name@revision`), an imported table that names no model, or `NO_MODEL`.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import count
from typing import Any

from depthwall.seeds import digest
from model_arms.store import Store
from prereg.evaluation.queries import Query, get_task_id
from prereg.evaluation.state import EvaluationState, compute_trace

NO_MODEL = ""
TABLE_PREFIX = "table "
UNKNOWN_PRODUCER = "*"
"""Earlier releases did not record the producer, so their results count against every model."""
MAX_REPORT_TRACES = 256
_MIN_HASH_LENGTH = 40


def get_model_producer(model: str, revision: str | None) -> str:
    return f"{model}@{revision or ''}"


def list_log_producers(state: EvaluationState, path: str, content_hash: str, model: str | None) -> set[str]:
    """A table that names no model is identified by its path, its evidence and its content, not its ids."""
    if model:
        return {get_model_producer(model, None)}
    study = state.directory.name
    return {
        TABLE_PREFIX + compute_trace(*key)
        for key in ((study, path), (study, None, state.evidence), (content_hash,))
    }


def is_same_producer(first: str, second: str) -> bool:
    """A commit or content hash identifies a model under any name. A version does so only with the name."""
    (name, _, revision), (other_name, _, other_revision) = first.rpartition("@"), second.rpartition("@")
    if name and other_name:
        is_same_name = name == other_name or len(revision) >= _MIN_HASH_LENGTH
        return (
            revision == other_revision and is_same_name if revision and other_revision else name == other_name
        )
    return first == second or UNKNOWN_PRODUCER in (first, second)


def describe_producer(producer: str) -> str:
    """Return a model's display name, or "" if the producer is not a model."""
    name, _, revision = producer.rpartition("@")
    if len(revision) >= _MIN_HASH_LENGTH:
        revision = revision.removeprefix("sha256:")[:12]
    return f"{name} at {revision}" if name and revision else name


def load_exposures(
    store: Store,
    evidence: str,
    seed: int | str,
    traces: Mapping[str, Collection[str]],
    fingerprints: Mapping[str, str],
) -> Iterator[tuple[str, set[str]]]:
    """Yield each producer with those of the tasks' traces for which it has results in `store`."""
    all_traces, logged_traces = set[str]().union(*traces.values()), set[str]()
    for producer in [UNKNOWN_PRODUCER, *_list_producers(store)]:
        seen_traces = set(store.get_many(_get_kind(producer), all_traces))
        logged_traces |= seen_traces
        yield producer, seen_traces
    # The first release stored no traces: only the tasks, or the name of evidence that had none.
    stored_tasks = store.get_many("task", fingerprints.values())
    for task, task_traces in traces.items():
        if fingerprints.get(task) in stored_tasks and logged_traces.isdisjoint(task_traces):
            yield UNKNOWN_PRODUCER, set(task_traces)
    if not fingerprints and _load_format1_times(store, evidence, seed, []):
        yield UNKNOWN_PRODUCER, all_traces


class ExposureLog:
    """The exposures of one live evaluation."""

    def __init__(self, state: EvaluationState) -> None:
        self._state = state
        self._traces: dict[str, set[str]] = {}
        self._times: set[str] = set()

    @property
    def producers(self) -> list[str]:
        return sorted(self._traces)

    def get_first_time(self) -> float | None:
        """Return when one of the producers first had a result on one of these items."""
        state, times = self._state, set(self._times)
        if not state.item_files:
            fingerprints = [task.fingerprint for task in state.tasks.values()]
            times.update(_load_format1_times(state.store, state.evidence, state.seed, fingerprints))
        return min(map(float, times), default=None)

    def record_queries(self, provenance: Mapping[str, Any], queries: Sequence[Query]) -> None:
        """A judge's replies are grades, which do not count against the judge."""
        tasks = {
            str(get_task_id(query.ask.task))
            for query in queries
            if query.condition not in self._state.judge_conditions
        }
        if tasks:
            self._record_tasks(get_model_producer(provenance["model"], provenance.get("revision")), tasks)

    def _record_tasks(self, producer: str, tasks: Iterable[str], other_traces: Iterable[str] = ()) -> None:
        store, recorded_traces = self._state.store, self._traces.setdefault(producer, set())
        traces = sorted(
            set(other_traces).union(*self._state.get_task_traces(tasks).values()) - recorded_traces
        )
        if not recorded_traces:  # `put` keeps the first value, so concurrent runs claim different indices
            next(index for index in count() if store.put("producer", str(index), producer) == producer)
        recorded_traces.update(traces)
        self._times.update(
            store.put_many(_get_kind(producer), dict.fromkeys(traces, repr(time.time()))).values()
        )
        self._times.update(store.get_many(_get_kind(UNKNOWN_PRODUCER), traces).values())

    def record_results(self, tasks: Collection[str]) -> None:
        """Record the results that came from no model call: imported logs, or computation."""
        for producer in self._state.log_producers or ([] if self._traces else [NO_MODEL]):
            self._record_tasks(producer, tasks, self._state.measured_traces)

    def sample_traces(self) -> list[str]:
        return nsmallest(MAX_REPORT_TRACES, set[str]().union(*self._traces.values()))


def _get_kind(producer: str) -> str:
    return "seen" if producer == UNKNOWN_PRODUCER else f"seen by {digest(producer)[:12]}"


def _list_producers(store: Store) -> Iterator[str]:
    for index in count():
        if (producer := store.get("producer", str(index))) is None:
            return
        yield producer


def _load_format1_times(store: Store, evidence: str, seed: int | str, fingerprints: list[str]) -> list[str]:
    keys = [digest(evidence, seed, fingerprint) for fingerprint in fingerprints or [""]]
    return list(store.get_many("first seen", keys).values())
