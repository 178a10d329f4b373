"""The records of a run that have a reply, and the texts that the store holds for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

from depthwall.errors import DepthwallError
from model_arms.questions import Reply
from model_arms.store import Store
from prereg.document import RunReport, make_reason_key

LOOKUP_BATCH_SIZE = 500
_RECORD_COLUMNS = ("task", "condition", "model", "reply", "outcome", "success", "score", "missing", "cut_off")


class ReplyRecord(NamedTuple):
    evidence: str
    row: int
    task: str
    condition: str
    model: str | None
    reply_key: str
    outcome: str
    success: bool | None
    is_missing: bool
    is_cut_off: bool

    @property
    def reason_key(self) -> str:
        return make_reason_key(self.evidence, self.task, self.condition, self.reply_key)


@dataclass(frozen=True)
class LoadedReply:
    record: ReplyRecord
    cells: dict[str, Any]
    """Every column of the record."""
    reply: Reply | None
    """None if the store does not have it."""
    reason: str | None


def list_reply_records(report: RunReport) -> list[ReplyRecord]:
    records = []
    for evidence, result in report.evidence.items():
        for row, cells in enumerate(zip(*map(result.get_column, _RECORD_COLUMNS), strict=True)):
            task, condition, model, reply_key, outcome, success, score, missing, cut_off = cells
            if reply_key:
                record = ReplyRecord(
                    evidence=evidence,
                    row=row,
                    task=str(task),
                    condition=str(condition),
                    model=None if model is None else str(model),
                    reply_key=str(reply_key),
                    outcome=_infer_outcome(missing, success, score) if outcome is None else str(outcome),
                    success=None if success is None else bool(success),
                    is_missing=bool(missing),
                    is_cut_off=bool(cut_off) or outcome == "cut_off",
                )
                records.append(record)
    return records


def _infer_outcome(missing: Any, success: Any, score: Any) -> str:
    if missing:
        return "missing"
    if success is not None:
        return "solved" if success else "wrong"
    return "not_graded" if score is None else "scored"


def load_replies(report: RunReport, store: Store, records: Iterable[ReplyRecord]) -> Iterator[LoadedReply]:
    for batch in batched(records, LOOKUP_BATCH_SIZE, strict=False):
        try:
            replies = store.get_replies(record.reply_key for record in batch)
        except (TypeError, ValueError) as error:
            raise DepthwallError(
                f"A stored reply is corrupt in {store.directory}; expected a reply as JSON: {error}"
            ) from error
        reasons = store.get_many("reason", (record.reason_key for record in batch))
        for record in batch:
            columns = report.evidence[record.evidence].records
            cells = {name: column[record.row] for name, column in columns.items()}
            yield LoadedReply(
                record, cells, replies.get(record.reply_key), reasons.get(record.reason_key) or None
            )
