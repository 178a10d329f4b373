"""Converts the stored replies of an Inspect task to the records that `lab.results` gives for its log."""

from collections.abc import Sequence
from itertools import batched

from inspect_ai import Task
from inspect_ai.log import EvalConfig, EvalDataset, EvalLog, EvalSample, EvalSpec
from inspect_ai.scorer import Score, ScoreReducer
from inspect_ai.util import registry_info

from depthwall.errors import DepthwallError
from model_arms.questions import Reply
from prereg.importers import ImportOptions
from prereg.importers.inspect_log import MEAN_REDUCER, convert_inspect_log
from prereg.statistics.records import Row

_LOG_TIME = "2000-01-01T00:00:00+00:00"  # required by Inspect's schema, and not used


def get_reducer(task: Task) -> ScoreReducer | None:
    """Return the task's epoch reducer, or None for the mean, which keeps one record for each epoch."""
    if not task.epochs_reducer or (task.epochs or 1) == 1:
        return None
    names = [registry_info(reducer).name.rpartition("/")[2] for reducer in task.epochs_reducer]
    if len(names) > 1:
        raise DepthwallError(f"Inspect task {task.name!r} has the epoch reducers {names}; expected one")
    return None if names == [MEAN_REDUCER] else task.epochs_reducer[0]


def grade_replies(task: Task, replies: Sequence[Reply], score_name: str | None) -> list[Row]:
    """Return the grade columns of each reply or, if the task has a reducer, of each sample's epochs."""
    reducer = get_reducer(task)
    groups = list(batched(replies, (task.epochs or 1) if reducer else 1, strict=True))
    reasons = [next(filter(None, (reply.missing_reason for reply in group)), None) for group in groups]
    samples = [
        EvalSample(
            id=index, epoch=1, input="", target="", scores={} if reason else _reduce_scores(group, reducer)
        )
        for index, (group, reason) in enumerate(zip(groups, reasons, strict=True), start=1)
    ]
    rows: list[Row] = [{"missing": "not scored"}] * len(samples)
    if any(sample.scores for sample in samples):
        spec = EvalSpec(
            created=_LOG_TIME, task=task.name, dataset=EvalDataset(), model="", config=EvalConfig()
        )
        source, options = f"Inspect task {task.name!r}", ImportOptions(score=score_name)
        rows = convert_inspect_log(EvalLog(eval=spec, samples=samples), source, options).rows
    return [
        {"success": None, "score": None, "missing": reason or row["missing"]}
        if "missing" in row
        else {name: row[name] for name in ("success", "score") if name in row}
        for row, reason in zip(rows, reasons, strict=True)
    ]


def describe_grade(reply: Reply) -> str:
    """Return the traceback of a failed sample, or else each score with its explanation."""
    scores = _read_scores(reply).items()
    lines = [f"{name}: {score.value}. {score.explanation or ''}".strip() for name, score in scores]
    return reply.error or "\n".join(lines)


def _reduce_scores(epochs: Sequence[Reply], reducer: ScoreReducer | None) -> dict[str, Score]:
    first, *remaining_epochs = map(_read_scores, epochs)
    if reducer is None:
        return first
    names = [name for name in first if all(name in scores for scores in remaining_epochs)]
    return {name: reducer([scores[name] for scores in (first, *remaining_epochs)]) for name in names}


def _read_scores(reply: Reply) -> dict[str, Score]:
    stored_scores = (reply.metadata or {}).get("scores", {})
    return {name: Score(**score) for name, score in stored_scores.items() if score.get("value") is not None}
