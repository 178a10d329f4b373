"""Records what a rule compares, asserts, reads and reports while it runs."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from prereg.verdicts.alpha_spending import Look
from prereg.verdicts.status import DecisionRule

type Operator = Literal["and", "or", "not"]
type Range = tuple[Fraction | float, Fraction | float]
DEFAULT_CONFIDENCE = 0.95
ROUNDING_TOLERANCE = 1e-12
RELATIONS = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}


class Inconclusive(Exception):
    """Raise this in a rule when the quantity in question cannot be estimated."""


@runtime_checkable
class EstimateProtocol(Protocol):
    """The part of `Estimate` that a verdict depends on."""

    @property
    def name(self) -> str: ...

    @property
    def point(self) -> Fraction | float | None: ...

    @property
    def interval(self) -> tuple[float, float] | None: ...

    @property
    def sampled(self) -> bool: ...

    @property
    def task_count(self) -> int: ...

    @property
    def missing_count(self) -> int: ...

    def compute_range(self, confidence: float | None) -> Range | None: ...


class BooleanFormula:
    """A Boolean expression over comparisons, which is decided after the rule has run.

    Converting it to a Python bool gives its value at the point estimates. The verdict then requires that
    value to be established too.
    """

    holds: bool | None
    """Its value at the point estimates, or None if an estimate has no value."""

    def iterate_leaves(self) -> Iterator[BooleanFormula]:
        yield self

    def __bool__(self) -> bool:
        recorder = get_recorder()
        recorder.record_comparisons(self, require_values=True)
        recorder.branches.append(self)
        return bool(self.holds)

    # These let a formula stand in for the bool that `not`, `all` or `any` would have returned.
    def __index__(self) -> int:
        return int(bool(self))

    def __add__(self, other: Any) -> Any:
        return int(self) + other

    __radd__ = __add__

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, BooleanFormula | int) and bool(self) == bool(other))

    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class Comparison(BooleanFormula):
    """A comparison of an estimate with a threshold."""

    estimate: EstimateProtocol
    relation: str
    threshold: Fraction | float
    holds: bool | None

    @property
    def fragile(self) -> bool:
        """Whether the interval includes the threshold, or the sample is too small to have one."""
        if self.estimate.interval is None:
            return self.holds is not None and self.estimate.sampled
        low, high = self.estimate.interval
        return low - ROUNDING_TOLERANCE <= self.threshold <= high + ROUNDING_TOLERANCE


@dataclass(frozen=True, eq=False)
class PlainValue(BooleanFormula):
    """The truth value of an ordinary Python expression."""

    holds: bool
    follows_raw_missing_read: bool = field(default_factory=lambda: get_recorder().has_raw_missing_read)


@dataclass(frozen=True, eq=False)
class Compound(BooleanFormula):
    operator: Operator
    operands: tuple[BooleanFormula, ...]

    @property
    def holds(self) -> bool | None:  # type: ignore[override]
        values = [operand.holds for operand in self.operands]
        if self.operator == "not":
            return None if values[0] is None else not values[0]
        dominant_value = self.operator == "or"
        return dominant_value if dominant_value in values else None if None in values else not dominant_value

    def iterate_leaves(self) -> Iterator[BooleanFormula]:
        for operand in self.operands:
            yield from operand.iterate_leaves()


class RecordedAssertion(NamedTuple):
    formula: BooleanFormula
    source: str
    branch_count: int
    """The number of branches that the rule had taken before it."""


@dataclass
class AssertionRecorder:
    decision_rule: DecisionRule | None = None
    """None outside a rule."""
    confidence: float = DEFAULT_CONFIDENCE
    """The level of the whole design, before any adjustment for sequential looks."""
    look: Look | None = None
    force_truth: Callable[[Comparison], bool] | None = None
    """Overrides the outcome of each comparison, so that a lock can explore the rule's branches."""
    comparisons: dict[Comparison, None] = field(default_factory=dict)
    controls: list[Comparison] = field(default_factory=list)
    figures: list[EstimateProtocol] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    assertions: list[RecordedAssertion] = field(default_factory=list)
    branches: list[BooleanFormula] = field(default_factory=list)
    """The formulas that were converted to a bool, as by `if`."""
    selection_count: int = 1
    """The number of candidates among which `max` or `min` chose by their point estimates."""
    selections: list[tuple[str, Any, list[Any]]] = field(default_factory=list)
    """For each such choice: the function's name, its result and the candidates."""
    has_continued_past_failure: bool = False
    """Whether plain Python would have left the rule at an earlier assertion."""
    empty_loop_count: int = 0
    value_read_count: int = 0
    reads: list[tuple[Any, str]] = field(default_factory=list)
    """Each `Records` that was read, with the column."""
    omits_missing: bool = False
    """Leave out missing samples without bounding them, as a report of format 1 or 2 did."""
    missing_rows: set[tuple[int, int]] = field(default_factory=set)
    has_raw_missing_read: bool = False
    """Whether data with missing samples has left the `Records` and `Estimate` API."""
    incomplete_tasks: dict[str, None] = field(default_factory=dict)
    """The tasks with a missing sample in the cells that have left it."""
    clusters: dict[str, Any] = field(default_factory=dict)
    """The cluster of each task in the cells that have left it."""

    @property
    def is_interim(self) -> bool:
        return self.look is not None and not self.look.is_final

    @property
    def missing_count(self) -> int:
        return len(self.missing_rows)

    @property
    def has_failed_assertion(self) -> bool:
        """Whether an assertion does not hold at the point estimates."""
        return not all(assertion.formula.holds for assertion in self.assertions)

    def get_confidence(self, alternative_count: float = 1) -> float:
        """Return the level of an interval, if the error rate is divided among several comparisons."""
        confidence = (
            self.confidence if alternative_count == 1 else 1 - (1 - self.confidence) / alternative_count
        )
        return self.look.adjust_confidence(confidence) if self.look else confidence

    def uses_interval(self, leaf: BooleanFormula) -> bool:
        if self.decision_rule != "interval" or not isinstance(leaf, Comparison):
            return False
        return leaf.estimate.sampled and leaf.relation not in ("==", "!=")

    def is_exact(self, formula: BooleanFormula) -> bool:
        """Whether the formula's value at the point estimates is final."""
        return not self.is_interim and not any(map(self._is_uncertain, formula.iterate_leaves()))

    def _is_uncertain(self, leaf: BooleanFormula) -> bool:
        if isinstance(leaf, Comparison):
            return leaf.holds is None or leaf.estimate.missing_count > 0 or self.uses_interval(leaf)
        return isinstance(leaf, PlainValue) and leaf.follows_raw_missing_read

    def record_comparisons(self, formula: BooleanFormula, *, require_values: bool = False) -> None:
        comparisons = [leaf for leaf in formula.iterate_leaves() if isinstance(leaf, Comparison)]
        self.comparisons |= dict.fromkeys(comparisons)
        for comparison in comparisons if require_values or self.decision_rule != "interval" else ():
            if comparison.holds is None:
                raise Inconclusive(f"{comparison.estimate.name} cannot be estimated")

    def record_assertion(self, formula: BooleanFormula, source: str) -> None:
        self.record_comparisons(formula)
        self.assertions.append(RecordedAssertion(formula, source, len(self.branches)))

    def record_missing(self, table: object, row_indices: Iterable[int]) -> None:
        self.missing_rows.update((id(table), row_index) for row_index in row_indices)


_ACTIVE_RECORDER: ContextVar[AssertionRecorder | None] = ContextVar("recorder", default=None)


@contextmanager
def use_recorder(recorder: AssertionRecorder) -> Iterator[AssertionRecorder]:
    token = _ACTIVE_RECORDER.set(recorder)
    try:
        yield recorder
    finally:
        _ACTIVE_RECORDER.reset(token)


def get_recorder() -> AssertionRecorder:
    """Return the active recorder or, outside a rule, a temporary one."""
    return _ACTIVE_RECORDER.get() or AssertionRecorder()


def get_family_confidence(size: int) -> float:
    """Return the level at which `size` predictions' intervals hold jointly at 95%, by Bonferroni's bound."""
    return 1 - (1 - DEFAULT_CONFIDENCE) / size if size > 1 else DEFAULT_CONFIDENCE


def every(*comparisons: BooleanFormula) -> BooleanFormula:
    """Combine comparisons with `and`, and show all of them in the report.

    Args:
        *comparisons: Comparisons of estimates.

    Returns:
        A formula to assert. It is refuted if any comparison is, and confirmed only if all are.
    """
    for comparison in comparisons:
        if not isinstance(comparison, BooleanFormula):
            raise TypeError(
                f"every() got {comparison!r:.60}; expected comparisons of estimates, one per argument"
            )
    if not comparisons:
        raise ValueError("every() got no argument, so it tests nothing; expected at least one comparison")
    conjunction = Compound("and", comparisons)
    get_recorder().record_comparisons(conjunction)
    return conjunction


def control(clause: Comparison) -> None:
    """Require a precondition of the verdict. Unless it is established, the prediction is inconclusive.

    Args:
        clause: A comparison of an estimate.
    """
    if not isinstance(clause, Comparison):
        raise TypeError(f"control() got {clause!r:.60}; expected one comparison of an estimate")
    get_recorder().controls.append(clause)


def report(*estimates: EstimateProtocol) -> None:
    """Show figures beside the verdict, without affecting it.

    Args:
        *estimates: The estimates to show.
    """
    for estimate in estimates:
        if not hasattr(estimate, "sampled"):
            raise TypeError(f"report() got {estimate!r:.60}; expected estimates, one per argument")
    get_recorder().figures.extend(estimates)
