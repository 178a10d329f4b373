"""The records that evidence makes from synthetic replies. They change with a scorer or its answer key."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from depthwall.seeds import digest
from model_arms.questions import Reply, StopReason
from prereg.evaluation.cases import BoundEvidence
from prereg.evaluation.design import is_free_text
from prereg.evaluation.evaluator import Evaluator
from prereg.evaluation.executors import DryRunExecutor
from prereg.evaluation.plan import EvidencePlan
from prereg.evaluation.queries import ModelChoice, Query
from prereg.lock.entries import ReplyScheme
from prereg.lock.fingerprint import hash_column
from prereg.statistics.records import Records

LATEST_SCHEME: ReplyScheme = 2
MAX_TASK_COUNT = 500
"""The design hashes every item, so a sample of each source is enough to exercise the scorer."""
_REPEATED_TASK_COUNT = 64
_STOP_REASONS: dict[int, StopReason] = {0: "length", 1: "refused"}
"""By the seed modulo 11. Other replies stop normally."""
_COMMON_ANSWERS = ("A", "B", "C", "D", "yes", "no", "1", "2", "42")
_PLAIN_ANSWER = re.compile(r"[A-Za-z]{1,20}|\d{1,12}")
_PLACEHOLDER_COLUMNS = {
    "cluster",
    "cut_off",
    "forced",
    "logprob",
    "mass",
    "missing",
    "outcome",
    "thinking_tokens",
}
"""In a dry run these depend on depthwall's placeholder replies, and not on the study."""


@dataclass
class _SyntheticExecutor(DryRunExecutor):
    """Answers with a short cell of the item, which may be its answer key, or with a common answer."""

    varies_stop_reason: bool = False

    def execute_queries(self, model: ModelChoice, queries: Sequence[Query]) -> list[Reply]:
        replies = super().execute_queries(model, queries)
        for index, (_, ask, question) in enumerate(queries):
            if is_free_text(question):
                cells = map(str, getattr(ask.task, "cells", {}).values())
                seed = question.seed + question.sample
                answers = sorted(filter(_PLAIN_ANSWER.fullmatch, cells))
                answers.append(_COMMON_ANSWERS[seed // 100 % len(_COMMON_ANSWERS)])
                stop_reason = _STOP_REASONS.get(seed % 11, "stop") if self.varies_stop_reason else "stop"
                answer = answers[seed % len(answers)]
                replies[index] = replace(replies[index], answer=answer, ended=stop_reason)
        return replies


def score_synthetic_replies(evaluator: Evaluator, bound: BoundEvidence, scheme: ReplyScheme) -> Records:
    """Evidence need not work on a sample or on such replies, so each scheme falls back to a simpler one."""
    plan = evaluator.get_plan(bound)
    if scheme == 2 and plan.has_free_text:
        with suppress(Exception):
            executor = _SyntheticExecutor(varies_stop_reason=True)
            return Records.of(evaluator.dry_run(bound, executor, task_limit=MAX_TASK_COUNT)[1])
    if plan.has_free_text or _has_computed_records(plan):
        with suppress(Exception):
            return Records.of(evaluator.dry_run(bound, _SyntheticExecutor())[1])
    return plan.records


def hash_scores(
    plan: EvidencePlan, records: Records, columns: Collection[str], scheme: ReplyScheme
) -> dict[str, str]:
    """Hash `columns` of the synthetic `records`. The plan's records add the tasks that a sample omits."""
    hashes = _hash_columns(plan, records, columns)
    if scheme == 1 or records is plan.records:
        return hashes
    plan_hashes = _hash_columns(plan, plan.records, columns)
    return {name: digest(sha256, plan_hashes.get(name))[:32] for name, sha256 in hashes.items()}


def find_random_columns(evaluator: Evaluator, bound: BoundEvidence) -> set[str]:
    """Return the columns that vary on the placeholder reply, as when a scorer guesses for an empty answer."""
    if (plan := evaluator.get_plan(bound)).has_free_text:
        with suppress(Exception):
            hashes = set[tuple[str, str]]()
            for _ in range(2):
                _, rows = evaluator.dry_run(bound, DryRunExecutor(), task_limit=_REPEATED_TASK_COUNT)
                hashes ^= set(_hash_columns(plan, Records.of(rows), plan.records.columns).items())
            return {name for name, _ in hashes}
    return set()


def _hash_columns(plan: EvidencePlan, records: Records, columns: Collection[str]) -> dict[str, str]:
    cells = {name: records.columns[name] for name in {"task", "condition", *columns} & records.columns.keys()}
    if plan.models:  # other rows are measurements or imported results
        columns = set(columns) - _PLACEHOLDER_COLUMNS
        conditions = {fields["condition"] for fields in plan.design["conditions"]}
        mask = [condition in conditions for condition in cells["condition"]]
        cells = {name: values[mask] for name, values in cells.items()}
    elif not _has_computed_records(plan):
        return {}
    cell_lists = {name: list(values) for name, values in cells.items()}
    return {name: hash_column(cell_lists, name) for name in sorted(columns) if name in cells}


def _has_computed_records(plan: EvidencePlan) -> bool:
    return plan.is_complete and not plan.design.get("results")
