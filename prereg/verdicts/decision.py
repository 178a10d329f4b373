"""Derives a verdict from the record of one run of a rule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from depthwall.errors import DepthwallError
from prereg.verdicts.assertions import RefutedError, UnreachableError
from prereg.verdicts.logic import FormulaEvaluator
from prereg.verdicts.recorder import AssertionRecorder, Comparison, Compound, Inconclusive, PlainValue
from prereg.verdicts.status import CutOff, Verdict


def describe_error(error: BaseException) -> str:
    if isinstance(error, DepthwallError | Inconclusive):
        return str(error)
    return f"{type(error).__name__}: {error}"


def project_item_count(item_count: int, factor: float) -> int | None:
    """Multiply, and round up to two significant digits."""
    if math.isinf(factor) or not item_count:
        return None
    step = 10 ** max(0, math.floor(math.log10(item_count * factor)) - 1)
    return int(math.ceil(item_count * factor / step) * step)


@dataclass
class RuleResult:
    """One run of a rule, with the facts about its records that affect the verdict."""

    recorder: AssertionRecorder
    errors: list[BaseException] = field(default_factory=list)
    """The exceptions that it raised. Each subtest can raise one."""
    exploratory: bool = False
    smoke: bool = False
    published: bool = False
    cut_off: Sequence[CutOff] = ()
    unavailable: Mapping[str, str] = field(default_factory=dict)
    conditions: frozenset[str] = frozenset()
    """Every condition in the records."""

    @cached_property
    def branches(self) -> list[FormulaEvaluator]:
        return [FormulaEvaluator(self.recorder, branch) for branch in self.recorder.branches]

    @cached_property
    def controls(self) -> list[FormulaEvaluator]:
        return [
            FormulaEvaluator(self.recorder, control, is_control=True) for control in self.recorder.controls
        ]

    @cached_property
    def _undecided_branch(self) -> int | None:
        return next(
            (i for i, branch in enumerate(self.branches) if branch.value != branch.formula.holds), None
        )

    @cached_property
    def claim(self) -> FormulaEvaluator:
        """The conjunction of the assertions, up to the first branch that the data does not decide."""
        limit = math.inf if self._undecided_branch is None else self._undecided_branch
        formulas = [formula for formula, _, branch_count in self.recorder.assertions if branch_count <= limit]
        return FormulaEvaluator(self.recorder, Compound("and", tuple(formulas or [PlainValue(True, False)])))

    def get_evaluator(self, comparison: Comparison) -> FormulaEvaluator:
        evaluators = (self.claim, *self.branches, *self.controls)
        default = FormulaEvaluator(self.recorder, comparison)
        return next((evaluator for evaluator in evaluators if comparison in evaluator.leaf_targets), default)

    @cached_property
    def verdict(self) -> Verdict:
        if self._list_errors():
            return Verdict.ERROR
        if self.smoke:
            return Verdict.SMOKE
        if self._list_failed_preconditions():
            return Verdict.INCONCLUSIVE
        if self.exploratory:
            return Verdict.ERROR if self.recorder.has_failed_assertion else Verdict.EXPLORATORY
        if self.claim.value is False:
            return Verdict.REFUTED
        if self._undecided_branch is not None or self.claim.value is None:
            return Verdict.INCONCLUSIVE
        recorder = self.recorder
        is_vacuous = not recorder.assertions or (recorder.empty_loop_count and not recorder.comparisons)
        return Verdict.ERROR if is_vacuous else Verdict.CONFIRMED

    def list_notes(self) -> list[str]:
        """Return the notes that explain the verdict."""
        recorder = self.recorder
        if errors := self._list_errors():
            return errors[:1]
        if self.verdict is Verdict.ERROR and self.exploratory:
            return ["an assertion failed in an exploratory prediction; expected it to have no rule"]
        if self.verdict is Verdict.ERROR:
            cause = (
                "a loop was empty" if recorder.empty_loop_count else "none was reached, or each is a constant"
            )
            return [f"no assertion of the rule tested anything: {cause}"]
        notes = self._list_failed_preconditions()
        # Published records may lack a column that a control reads, and cannot be regenerated.
        notes += [
            f"control not recorded: {control.estimate.name}"
            for control in recorder.controls
            if self.published and control.holds is None
        ]
        if self.verdict is Verdict.REFUTED and all(comparison.holds for comparison in recorder.comparisons):
            notes.append(next(source for formula, source, _ in recorder.assertions if not formula.holds))
        if self.verdict is Verdict.INCONCLUSIVE:
            notes += self._explain_undecided()
        notes += [str(error) for error in self.errors if isinstance(error, UnreachableError)]
        return list(dict.fromkeys([*notes, *recorder.notes]))

    @property
    def fragile(self) -> bool:
        """Whether a verdict by the point estimate lies within sampling error of the opposite one."""
        is_confirmed = self.verdict is Verdict.CONFIRMED
        if self.recorder.decision_rule == "interval" or not (is_confirmed or self.verdict is Verdict.REFUTED):
            return False
        flags = [c.fragile for c in self.recorder.comparisons if c.holds is is_confirmed]
        return any(flags) if is_confirmed else bool(flags) and all(flags)

    @cached_property
    def _undecided_evaluators(self) -> list[FormulaEvaluator]:
        branches = [] if self._undecided_branch is None else [self.branches[self._undecided_branch]]
        return [e for e in (self.claim, *branches, *self.controls) if e.value is None or e in branches]

    @cached_property
    def item_count(self) -> int:
        """The number of tasks in the largest evidence that the rule read."""
        return max(
            (len(records.table["task"].levels.values) for records, _ in self.recorder.reads), default=0
        )

    @property
    def items_needed(self) -> int | None:
        if self.verdict is not Verdict.INCONCLUSIVE or not self._undecided_evaluators:
            return None
        if self._list_mostly_cut_off() or any(control.value is False for control in self.controls):
            return None  # more items would not help
        item_count = self.item_count or max(
            (c.estimate.task_count for c in self.recorder.comparisons), default=0
        )
        return project_item_count(
            item_count, max(e.project_size_factor() for e in self._undecided_evaluators)
        )

    @property
    def is_settled(self) -> bool:
        """Whether a sequential design has decided the rule, or its remaining items could hardly do so."""
        if self.verdict in (Verdict.CONFIRMED, Verdict.REFUTED) or not self.recorder.is_interim:
            return True
        if self.verdict is not Verdict.INCONCLUSIVE or self.errors:
            return False
        if not all(control.is_reachable(True) for control in self.controls):
            return True
        if self._undecided_branch is None:
            return not (self.claim.is_reachable(True) or self.claim.is_reachable(False))
        branch = self.branches[self._undecided_branch]
        return not (branch.is_reachable(True) or branch.is_reachable(False) or self.claim.is_reachable(False))

    def _explain_undecided(self) -> Iterator[str]:
        for evaluator in self._undecided_evaluators:
            for leaf in evaluator.leaf_targets:
                if evaluator.evaluate_leaf(leaf) is None and (cause := self._find_cause(evaluator, leaf)):
                    yield cause
        if self._undecided_branch is not None:
            yield (
                "the rule branches on a comparison that the data does not decide, in an `if`, `max` or `min`;"
                " `all` and `any` need no branch"
            )
        if items_needed := self.items_needed:
            yield f"an interval includes its threshold; about {items_needed:,} items would probably decide it"

    def _find_cause(self, evaluator: FormulaEvaluator, leaf: object) -> str | None:
        """Explain why a leaf is undecided, unless the cause is ordinary sampling error."""
        if not isinstance(leaf, Comparison):
            if not (isinstance(leaf, PlainValue) and leaf.follows_raw_missing_read):
                return None
            return (
                f"a plain assertion may depend on missing samples ({self.missing_count:,}); compare estimates"
            )
        estimate = leaf.estimate
        if leaf.holds is None:
            return None if evaluator.is_control else f"{estimate.name} cannot be estimated"
        if estimate.missing_count and estimate.compute_range(None) is None:
            return (
                f"{estimate.name} cannot be bounded, as it has missing samples ({estimate.missing_count:,})"
            )
        if estimate.missing_count:
            return (
                f"missing samples ({estimate.missing_count:,}) could change the outcome for {estimate.name}"
            )
        if self.recorder.uses_interval(leaf) and estimate.interval is None:
            return f"{estimate.name} has no interval: it has too few tasks or clusters, or an infinite value"
        return None

    @property
    def has_read_unavailable_condition(self) -> bool:
        return any(map(self._is_condition_read, self.unavailable))

    @cached_property
    def cut_off_read(self) -> list[CutOff]:
        return [count for count in self.cut_off if self._is_condition_read(count.condition, count.model)]

    @cached_property
    def _records_read(self) -> list[Any]:
        return list(dict.fromkeys(records for records, _ in self.recorder.reads))

    @cached_property
    def missing_count(self) -> int:
        """The number of missing samples among the rows that the rule read."""
        missing_rows, samples = self.recorder.missing_rows, set[tuple[object, ...]]()
        for records in self._records_read:
            table = records.table
            rows = [row for table_id, row in missing_rows if table_id == id(table)]
            if "missing" in table:
                rows += records.row_indices[~table["missing"].is_none(records.row_indices)].tolist()
            # Several rows can describe one sample.
            names = [name for name in ("task", "condition", "model", "sample") if name in table]
            keys = zip(*(table[name].get_cells(rows) for name in names), strict=True)
            samples.update((id(table), *key) for key in keys)
        return len(samples)

    @cached_property
    def _arms_read(self) -> set[tuple[str, str | None]]:
        """Each (condition, model) that the rule read."""
        arms: set[tuple[str, str | None]] = set()
        for records in self._records_read:
            conditions = records.columns["condition"]
            models = records.columns.get("model", [None] * len(conditions))
            arms.update(zip(conditions, models, strict=True))
        return arms

    def _is_condition_read(self, condition: str, model: str | None = None) -> bool:
        if condition not in self.conditions:  # its replies are in records under other condition names
            return True
        return any(name == condition and model in (None, arm_model) for name, arm_model in self._arms_read)

    def _list_errors(self) -> list[str]:
        messages = [
            f"the condition {condition} could not be asked: {reason}"
            for condition, reason in self.unavailable.items()
            if self._is_condition_read(condition)
        ]
        expected_errors = RefutedError | UnreachableError | Inconclusive
        return messages + [
            describe_error(error) for error in self.errors if not isinstance(error, expected_errors)
        ]

    def _list_failed_preconditions(self) -> list[str]:
        """Return each reason why neither confirmed nor refuted would be valid."""
        reasons = [
            f"control {'undecided' if evaluator.value is None and control.holds is not None else 'failed'}:"
            f" {control.estimate.name}"
            for control, evaluator in zip(self.recorder.controls, self.controls, strict=True)
            if not evaluator.value and not (self.published and control.holds is None)
        ]
        reasons += [str(error) for error in self.errors if isinstance(error, Inconclusive)]
        return reasons + self._list_mostly_cut_off()

    def _list_mostly_cut_off(self) -> list[str]:
        reasons = []
        has_read_cut_off = any(
            column == "cut_off" or "outcome=cut_off" in records.label
            for records, column in self.recorder.reads
        )
        if self.cut_off and not self.exploratory and not has_read_cut_off:
            for condition, model, cut_off_count, reply_count in self.cut_off_read:
                if 2 * cut_off_count > reply_count:
                    arm = f"{condition} on {model}" if model else condition
                    reasons.append(
                        f"{cut_off_count:,} of the {reply_count:,} replies in {arm} ran into their budget"
                    )
        return reasons
