"""How an estimate was computed, so that a report can describe it without parsing its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

type Operation = Literal["statistic", "difference", "lower_bound", "upper_bound", "constant", "custom"]
type Selection = tuple[Mapping[str, Any], ...]
"""The arguments of each `where` call, in order."""


@dataclass(frozen=True, eq=False)
class Derivation:
    operation: Operation = "custom"
    operands: tuple[Any, ...] = ()
    """The `Estimate` objects from which it was derived."""
    statistic: str | None = None
    """The `Records` method: `rate`, `share`, `mean`, `median` or `pass@k`."""
    column: str | None = None
    selection: Selection | None = None
    """None if the rows were not chosen by `where` alone."""
    default_name: str | None = None
    """The estimate's name before any call of `named`."""
    evidence: str | None = None
    shared_task_count: int | None = None
    """For a difference, the number of tasks to which both sides were restricted, if they were."""
