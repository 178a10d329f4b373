"""The verdict of one prediction, with the comparisons and figures behind it."""

from typing import Self

from pydantic import BaseModel, model_validator

from prereg.document.check import Check, LogicNode
from prereg.document.definition import Definition
from prereg.figure import Figure
from prereg.verdicts.status import DecisionRule, Registration, Verdict


class LoggedRun(BaseModel):
    """A verdict in a study's run log."""

    time: str
    models: list[str]
    verdict: Verdict

    def __str__(self) -> str:
        return f"{self.verdict} on {self.time[:10]} ({', '.join(self.models) or 'no model'})"


class PredictionResult(BaseModel):
    statement: str
    verdict: Verdict
    decision_rule: DecisionRule = "point_estimate"
    items_needed: int | None = None
    """For an inconclusive verdict, the number of items that would probably decide it."""
    logic: LogicNode | None = None
    """How the rule combines its checks. Null if it also depends on a branch or a plain Python value."""
    fragile: bool = False
    registration: Registration | None = None
    needs: list[str] = []
    checks: list[Check] = []
    controls: list[Check] = []
    figures: dict[str, Figure] = {}
    definitions: dict[str, Definition] = {}
    """The structure of each of `figures`."""
    notes: list[str] = []
    evidence: list[str] = []
    study: str = ""
    """The key of its study in the report's `studies`."""
    rule: list[str] = []
    """The source lines of its rule."""
    family: str | None = None
    confidence: float = 0.95
    """The confidence level of its intervals, which is higher in a family."""
    cut_off: tuple[int, int] | None = None
    """The number of cut-off replies among those that the rule read, and the total."""
    missing: int = 0
    """The number of samples that the rule would have read, but which have no grade."""
    locked: str | None = None
    """The time of its lock entry, by the author's clock."""
    timestamp: str | None = None
    """The earliest time that a timestamp authority certified for that entry."""
    any_model: bool = False
    """Whether it ran on a model although its lock names none."""
    registration_reason: str | None = None
    """Why it is post hoc, a replication or off design. `notes` repeats it."""
    logged: str | None = None
    """The time of its row in the run log."""
    earlier_runs: list[LoggedRun] = []
    """Its earlier runs on other replies, on any model."""
    excluded_tasks: list[str] = []
    """The tasks that its verdict leaves out, because they had results before the lock."""
    source_diff: list[str] = []
    """The unified diff from the locked source to the one that ran."""
    not_locked: list[str] = []
    """The inputs that its lock, being of an older format, did not cover."""

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        for check in self.checks + self.controls:
            if check.figure not in self.figures:
                raise ValueError(
                    f"a check names {check.figure!r}, which is not among the figures"
                    "; expected a key of `figures`"
                )
        for index in self.logic.list_indices() if self.logic else []:
            if index not in range(len(self.checks)):
                raise ValueError(f"logic has the index {index}; expected one below {len(self.checks)}")
        return self

    @property
    def marks(self) -> list[str]:
        """The qualifiers that are shown beside the verdict in every output."""
        marks = ["fragile"] if self.fragile else []
        if self.registration:
            marks.append(self.registration.value)
        if self.any_model:
            marks.append("any model")
        if self.cut_off:
            marks.append("{:,} of {:,} replies cut off".format(*self.cut_off))
        if self.missing:
            marks.append(f"{self.missing:,} missing")
        return marks

    @property
    def other_figures(self) -> dict[str, Figure]:
        """The figures that no check or control compares."""
        checked_names = {check.figure for check in self.checks + self.controls}
        return {name: figure for name, figure in self.figures.items() if name not in checked_names}
