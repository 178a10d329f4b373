"""A non-terminating program reaches its time limit or its memory limit first, depending on the machine."""

from collections.abc import Mapping, Sequence
from typing import Any

from prereg.statistics.records import Records

_LIMIT_OUTCOMES = ("out_of_time", "out_of_memory")


def keep_reported_limits(records: Records, reported_columns: Mapping[str, Sequence[Any]]) -> Records:
    """Return regraded `records` with the reported outcome wherever both exceeded a limit."""
    reported_outcomes = reported_columns.get("outcome", ())
    if not records.has("outcome") or len(reported_outcomes) != len(records):
        return records
    outcomes = [
        reported if reported in _LIMIT_OUTCOMES and regraded in _LIMIT_OUTCOMES else regraded
        for reported, regraded in zip(reported_outcomes, records.columns["outcome"], strict=True)
    ]
    return Records.from_columns({**records.columns, "outcome": outcomes})
