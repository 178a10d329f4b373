"""Converts replies to graded records."""

from collections.abc import Sequence
from contextlib import suppress

from depthwall.errors import DepthwallError
from model_arms.dialects import strip_thought
from model_arms.questions import Reply
from prereg.datasets.items import Item
from prereg.document import make_reason_key
from prereg.evaluation.executors import PLACEHOLDER_REPLY_ID
from prereg.evaluation.legacy_records import CUT_OFF, UNGRADED_COLUMN
from prereg.evaluation.queries import Query
from prereg.evaluation.state import EvaluationState, ExecutionMode
from prereg.scorers.protocol import (
    BatchScorer,
    Response,
    Scorer,
    ScoringContext,
    score_columns,
    score_responses,
)
from prereg.statistics.records import Row

CUT_OFF_REASON = "the reply reached its token budget, so it was not graded"
ONE_TOKEN_TEXT = " of"
_MISSING_GRADE = {"success": None, "score": None}


def create_scoring_context(state: EvaluationState) -> ScoringContext:
    return ScoringContext(
        is_dry_run=state.mode is ExecutionMode.DRY_RUN,
        grade_cache=state.store if state.mode is ExecutionMode.LIVE else None,
        unconfined=state.options.unconfined,
    )


def grade_replies(
    state: EvaluationState,
    model_name: str | None,
    scorer: Scorer,
    queries: Sequence[Query],
    replies: Sequence[Reply],
) -> list[Row]:
    """Return the grade columns of each reply, which may include `reason`. Equal grades may share a row."""
    responses = {}
    for index, (query, reply) in enumerate(zip(queries, replies, strict=True)):
        if state.legacy_records or not (reply.missing_reason or reply.cut_off):
            text = strip_thought(reply.answer) or ""
            if isinstance(scorer, BatchScorer) and reply.id == PLACEHOLDER_REPLY_ID and not text:
                text = _create_placeholder_response(state, query, model_name)
            responses[index] = Response(query.ask.task, text, query.condition, query.question.sample)
    state.is_scoring = True
    try:
        scores = score_responses(scorer, list(responses.values()), create_scoring_context(state))
    finally:
        state.is_scoring = False
    grades = dict(zip(responses, scores, strict=True))
    for index, reply in enumerate(replies if state.legacy_records else ()):
        if reply.missing_reason or reply.cut_off:
            grades[index] = grades[index] | {UNGRADED_COLUMN: reply.missing_reason or CUT_OFF}
    return [
        grades[index] if index in grades else _create_ungraded_columns(scorer, query.ask.task, reply)
        for index, (query, reply) in enumerate(zip(queries, replies, strict=True))
    ]


def _create_placeholder_response(state: EvaluationState, query: Query, model_name: str | None) -> str:
    """It is unique, so that a dry run counts every request to a judge."""
    condition, ask, question = query
    text = f"<response {question.sample} of {model_name or 'the model'} to item {ask.task.id} in {condition}>"
    if state.options.estimates_cost:  # an upper bound needs the longest response
        text += ONE_TOKEN_TEXT * question.get_answer_budget(question.thinking != "off")
    return text


def _create_ungraded_columns(scorer: Scorer, item: Item, reply: Reply) -> Row:
    """A cut-off reply is a failure. It has no numeric score, so under a numeric scorer it is missing."""
    columns: Row = dict.fromkeys(_list_scorer_columns(scorer, item))
    if reply.missing_reason:
        return columns | _MISSING_GRADE | {"missing": reply.missing_reason, "reason": reply.error}
    columns |= {"outcome": "cut_off", "reason": CUT_OFF_REASON}
    if "success" in columns and "missing" not in columns:
        return columns | {"success": False}
    return columns | _MISSING_GRADE | {"missing": "cut_off"}


def _list_scorer_columns(scorer: Scorer, item: Item) -> list[str]:
    if isinstance(scorer, BatchScorer):
        return [scorer.grade_column]
    with suppress(DepthwallError):
        return list(score_columns(scorer, item, ""))
    return []


def store_reasons(state: EvaluationState, rows: Sequence[Row], reasons: Sequence[object]) -> None:
    """Reasons can quote hidden examples, so they go to the store and not into the records."""
    if state.mode is ExecutionMode.LIVE:
        keys = (make_reason_key(state.evidence, row["task"], row["condition"], row["reply"]) for row in rows)
        texts = {key: str(reason) for key, reason in zip(keys, reasons, strict=True) if reason}
        state.store.replace_many("reason", texts)
