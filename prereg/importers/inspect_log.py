"""Reads Inspect's logs through Inspect's own reader."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthwall.errors import DepthwallError
from prereg.datasets.items import compute_fingerprint
from prereg.datasets.label_columns import extract_labels
from prereg.datasets.tables import build_table, to_plain_value
from prereg.importers import ImportedResults, ImportOptions
from prereg.importers.scores import build_missing_columns, build_score_columns, parse_score, select_name

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.scorer import Score

GRADE_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partial, incorrect, no answer
TRANSCRIPT_FIELDS = {"messages", "events", "store", "attachments"}
JSON_LOG_HEADER = re.compile(rb'\s*\{\s*"version"\s*:\s*\d+\s*,.*?"eval"\s*:\s*\{', re.DOTALL)
MEAN_REDUCER = "mean"


def is_inspect_log(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".eval"
    with path.open("rb") as file:
        return JSON_LOG_HEADER.match(file.read(1000)) is not None


def read_inspect_log(path: Path, options: ImportOptions) -> ImportedResults:
    log = _load_finished_log(path, TRANSCRIPT_FIELDS)
    if any(sample.started_at is None for sample in log.samples or []):  # older logs date only their events
        log = _load_finished_log(path, TRANSCRIPT_FIELDS - {"events"})
    return convert_inspect_log(log, str(path), options)


def convert_inspect_log(log: EvalLog, source: str, options: ImportOptions) -> ImportedResults:
    """Convert a finished log to one record per epoch, or per sample if its reducer is not the mean."""
    samples = log.samples or []
    sample_scores = [_flatten_scores(sample.scores or {}) for sample in samples]
    score_name = select_name(
        source, "score", (name for scores in sample_scores for name in scores), options.score
    )
    labels = extract_labels(
        build_table((sample.metadata for sample in samples), source), cluster=options.cluster
    )
    labels_by_task = {str(sample.id): label for sample, label in zip(samples, labels, strict=True)}
    # Each entry is a task, its epoch from 0, its score's raw value, and the reason that it is missing.
    entries: list[tuple[str, int, Any, str | None]] = [
        (str(sample.id), sample.epoch - 1, scores.get(score_name), _get_missing_reason(sample))
        for sample, scores in zip(samples, sample_scores, strict=True)
    ]
    entries += [(task, epoch, None, "not in the log") for task, epoch in _list_unlogged_samples(log)]
    entries = [
        (task, epoch, None if reason else value, reason or ("not scored" if value is None else None))
        for task, epoch, value, reason in entries
    ]
    reducer = _select_reducer(log, source, options.reducer)
    if reducer != MEAN_REDUCER:
        # A reduction over fewer epochs than planned measures something else, so it is missing too.
        reasons = {task: reason for task, _, _, reason in entries if reason}
        reduced_values = _read_reduced_values(log, source, reducer, score_name)
        entries = [
            (task, 0, None if task in reasons else reduced_values.get(task), reasons.get(task))
            for task in dict.fromkeys(task for task, *_ in entries)
        ]

    scores = [
        GRADE_SCORES[value]
        if _is_grade(value)
        else parse_score(value, f"{source}, sample {task}, score {score_name!r}")
        for task, _, value, _ in entries
    ]
    are_grades = all(_is_grade(value) for _, _, value, _ in entries if value is not None)
    shared_columns = {"condition": options.condition or log.eval.task, "model": log.eval.model}
    labels_by_sample = {
        (str(sample.id), sample.epoch - 1): label for sample, label in zip(samples, labels, strict=True)
    }
    rows = []
    for (task, epoch, _, reason), columns in zip(
        entries, build_score_columns(scores, are_grades), strict=True
    ):
        if columns["score"] is None:
            columns = build_missing_columns(reason or "not scored")
        label = labels_by_sample.get((task, epoch)) or labels_by_task.get(task, {})
        rows.append({"task": task, **shared_columns, "sample": epoch, **label, **columns})

    fingerprints = {str(sample.id): _compute_question_fingerprint(sample) for sample in samples}
    # Agent tasks often share an instruction, and differ in their target, files or setup.
    prompt_hashes = {
        str(sample.id): compute_fingerprint(
            fingerprints[str(sample.id)], [sample.target, sample.files, sample.setup, str(sample.sandbox)]
        )
        for sample in samples
    }
    if len(set(prompt_hashes.values())) == 1:  # the solver builds each prompt from the sample's metadata
        prompt_hashes = {}
    fingerprints |= {
        task: compute_fingerprint(task, None) for task, *_ in entries if task not in fingerprints
    }
    return ImportedResults(rows, _get_start_time(log), fingerprints, log.eval.model, prompt_hashes)


def _load_finished_log(path: Path, excluded_fields: set[str]) -> EvalLog:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError as error:
        raise DepthwallError(
            f"{path} is an Inspect log; pip install 'depthwall[inspect]' to read it"
        ) from error
    try:
        log = read_eval_log(
            path.absolute(),
            format="eval" if path.suffix.lower() == ".eval" else "json",
            exclude_fields=excluded_fields,
        )
    except Exception as error:  # zip, zstd, JSON and pydantic each raise their own type
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise DepthwallError(
            f"{path}: Inspect cannot read it; it may be unfinished ({cause:.200})"
        ) from error
    if log.status != "success":
        raise DepthwallError(
            f"{path} is unfinished (its status is {log.status!r}); wait for it, or use `inspect eval-retry`"
        )
    if not log.samples:
        raise DepthwallError(f"{path} holds no samples; run it again without --no-log-samples")
    return log


def _get_start_time(log: EvalLog) -> float:
    """`inspect eval-retry` copies finished samples into a new log, so they can be older than it."""
    times = [datetime.fromisoformat(log.eval.created)]
    for sample in log.samples or []:
        if sample.started_at:
            times.append(datetime.fromisoformat(sample.started_at))
        times += [event.timestamp for event in sample.events[:1]]
    return min(time.timestamp() for time in times)


def _select_reducer(log: EvalLog, source: str, requested_name: str | None) -> str:
    """The mean is always available, because it is the mean of the epochs' own records."""
    reducers = log.eval.config.epochs_reducer or [MEAN_REDUCER]
    if requested_name == MEAN_REDUCER or (requested_name is None and (log.eval.config.epochs or 1) == 1):
        return MEAN_REDUCER
    return select_name(source, "reducer", reducers, requested_name)


def _read_reduced_values(log: EvalLog, source: str, reducer: str, score_name: str) -> dict[str, Any]:
    reductions = [reduction for reduction in log.reductions or [] if reduction.reducer == reducer]
    if not reductions:
        raise DepthwallError(
            f"{source} holds no scores for its reducer {reducer!r}; pass reducer='mean' to read each epoch"
        )
    return {
        str(score.sample_id): values[score_name]
        for reduction in reductions
        for score in reduction.samples
        if score_name in (values := _flatten_scores({reduction.scorer: score}))
    }


def _flatten_scores(scores: Mapping[str, Score]) -> dict[str, Any]:
    """Return each score's value by name. A dictionary value gives one score, `scorer.key`, per key."""
    values: dict[str, Any] = {}
    for scorer, score in scores.items():
        if isinstance(score.value, Mapping):
            values |= {f"{scorer}.{key}": to_plain_value(value) for key, value in score.value.items()}
        elif to_plain_value(score.value) is not None:
            values[scorer] = score.value
    return values


def _is_grade(value: Any) -> bool:
    return isinstance(value, str) and value in GRADE_SCORES


def _get_missing_reason(sample: EvalSample) -> str | None:
    if sample.error is not None:
        return sample.error.message or "failed to run"
    if sample.invalidation is not None:
        return "invalidated"
    is_blocked = any(choice.stop_reason == "content_filter" for choice in sample.output.choices[:1])
    return "blocked" if is_blocked else None


def _list_unlogged_samples(log: EvalLog) -> list[tuple[str, int]]:
    """Return the samples that were planned and never logged, as when a run stops early."""
    logged_samples = {(str(sample.id), sample.epoch - 1) for sample in log.samples or []}
    epochs = range(log.eval.config.epochs or 1)
    planned_samples = [(str(task), epoch) for task in log.eval.dataset.sample_ids or [] for epoch in epochs]
    return [pair for pair in planned_samples if pair not in logged_samples]


def _compute_question_fingerprint(sample: EvalSample) -> str:
    """Exclude the id, target and option order, so that changing them hides no earlier exposure."""
    prompt = sample.input if isinstance(sample.input, str) else [message.text for message in sample.input]
    return compute_fingerprint("", [prompt, sorted(sample.choices or [])])
