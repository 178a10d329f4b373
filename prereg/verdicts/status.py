"""Verdicts, registration statuses and decision rules."""

from collections.abc import Collection
from enum import StrEnum
from typing import Literal, NamedTuple

DecisionRule = Literal["interval", "point_estimate"]


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    STOPPED = "stopped"
    EXPLORATORY = "exploratory"
    SMOKE = "smoke"
    ERROR = "error"


class Registration(StrEnum):
    REGISTERED = "registered"
    REPLICATION = "replication"
    POST_HOC = "post hoc"
    UNLOCKED = "unlocked"
    OFF_DESIGN = "off design"


class CutOff(NamedTuple):
    """The number of a condition's replies that reached their token budget."""

    condition: str
    model: str | None
    cut_off_count: int
    replies: int


def get_exit_status(verdicts: Collection[Verdict]) -> int:
    statuses = {Verdict.ERROR: 3, Verdict.REFUTED: 1, Verdict.INCONCLUSIVE: 7, Verdict.STOPPED: 7}
    return next((status for verdict, status in statuses.items() if verdict in verdicts), 0)
