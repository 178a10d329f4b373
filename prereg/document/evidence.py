"""The records and figures of one evidence function."""

import json
import math
from typing import Any

from pydantic import BaseModel, field_serializer, field_validator

from prereg.document.definition import Definition
from prereg.document.sequential import SequentialTrace
from prereg.figure import Figure, Real
from prereg.verdicts.status import CutOff


class TokenCounts(BaseModel):
    """Logical counts: the whole prompt of every pass, whether or not it was cached or already stored."""

    replies: int = 0
    prefill: int = 0
    sampled: int = 0


class EvidenceResult(BaseModel):
    figures: dict[str, Figure]
    definitions: dict[str, Definition] = {}
    """The structure of those figures that were computed by methods of `Records`."""
    records: dict[str, list[Any]]
    """The records by column. The `reply` column holds store keys."""
    tasks: dict[str, str]
    """Each task's fingerprint, which is its store key."""
    tokens: TokenCounts
    first_gathered: float | None
    unavailable: dict[str, str] = {}
    """The conditions that the model does not support, each with the reason. They have no records."""
    transcript: str | None = None
    """The store key of the ordered list of every reply that was used."""
    cut_off: list[CutOff] = []
    """For each condition and model with replies: the number that were cut off, and the total."""
    models: dict[str, tuple[str, str | None]] = {}
    """The name and revision of each model, by its alias in the study. The run's own model has no alias."""
    rewritten: list[str] = []
    """The imported logs that held different results for the same items when they were first read."""
    traces: list[str] = []
    """Hashes by which a later lock recognises some of these tasks."""
    producers: list[str] = []
    """The models or imported tables against which these results count."""
    replies_hash: str | None = None
    """A hash of the content of the replies, by which the run log tells a repeated run from a new one."""
    sequential: SequentialTrace | None = None
    per_task: dict[str, dict[str, Real]] = {}
    """The measures that `compare` pairs in addition to success, each with its value on each task."""
    legacy_records: bool = True
    """The records follow the rules of formats 1 and 2, under which their study was locked or run: missing and
    cut-off replies are scored like any others, and identical prompts form no cluster."""

    @field_serializer("records", when_used="json")
    def _serialize_records(self, records: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {name: _encode_cells(cells) for name, cells in records.items()}

    @field_validator("records")
    @classmethod
    def _parse_records(cls, records: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if len(lengths := {len(cells) for cells in records.values()}) > 1:
            raise ValueError(f"the columns differ in length: {sorted(lengths)}; expected one length")
        return {name: _decode_cells(cells) for name, cells in records.items()}

    def get_replies_hash(self, prediction_id: str) -> str | None:
        """Return `replies_hash` as it was at the look at which a prediction stopped."""
        trace = self.sequential and self.sequential.restrict_to(prediction_id)
        return trace.looks[-1].replies_hash if trace and trace is not self.sequential else self.replies_hash

    def get_column(self, name: str) -> list[Any]:
        """Return a column of the records, or all None if they have no such column."""
        return self.records.get(name) or [None] * len(next(iter(self.records.values()), []))


def make_reason_key(evidence: str, task: str, condition: str, reply: str) -> str:
    """Return the store key of a grade's reason. Reasons can quote hidden examples, so reports hold none."""
    return json.dumps([evidence, task, condition, reply])


def _encode_cells(cells: list[Any]) -> list[Any]:
    """Encode a non-finite float as `{"number": "inf"}`, since a bare string would be read as text."""
    if float not in set(map(type, cells)):
        return cells
    return [
        {"number": str(cell)} if type(cell) is float and not math.isfinite(cell) else cell for cell in cells
    ]


def _decode_cells(cells: list[Any]) -> list[Any]:
    if dict not in set(map(type, cells)):
        return cells
    return [float(cell.get("number", "")) if type(cell) is dict else cell for cell in cells]
