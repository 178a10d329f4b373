"""The runtime half of assertion rewriting: the methods that a study's rewritten functions call."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from depthwall.errors import DepthwallError
from prereg.verdicts.recorder import (
    AssertionRecorder,
    BooleanFormula,
    Comparison,
    Compound,
    EstimateProtocol,
    Operator,
    PlainValue,
    get_recorder,
)


class RefutedError(AssertionError):
    """An exact assertion of the rule failed."""


class HelperCheckError(AssertionError, DepthwallError):
    """A plain assertion outside the rule failed, which is an error and not a refutation."""


class UnreachableError(DepthwallError):
    """The rule raised after a failed assertion, in code that plain Python would not have reached."""


def is_rule_code(code: CodeType, rule: CodeType) -> bool:
    """Whether `code` is the rule's own body, or a function or comprehension nested in it."""
    is_nested = code.co_qualname.startswith(f"{rule.co_qualname}.<locals>")
    return code.co_filename == rule.co_filename and (is_nested or code.co_qualname == rule.co_qualname)


def classify_error(error: BaseException, rule: CodeType, recorder: AssertionRecorder) -> BaseException:
    """Convert an exception from a rule to the type that gives its meaning for the verdict."""
    if isinstance(error, RefutedError):
        return error
    if recorder.has_continued_past_failure:
        return UnreachableError(f"after an assertion that does not hold, the rule raised {error!r}")
    # `raise AssertionError` and `pytest.fail` in the rule's own body are failed assertions.
    if type(error) is AssertionError or type(error).__name__ == "Failed":
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        user_frames = [f for f in frames if not f.f_globals.get("__name__", "").startswith("_pytest")]
        if user_frames and is_rule_code(user_frames[-1].f_code, rule):
            recorder.record_assertion(PlainValue(False), str(error).partition("\n")[0])
            return RefutedError(str(error))
    return error


def _format_location(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_boolean(value: object) -> bool:
    return isinstance(value, BooleanFormula) or type(value).__name__ == "bool"  # also NumPy's


def _describe_always_true(value: object) -> str | None:
    """Describe a value that Python treats as true without testing the conditions in it."""
    if isinstance(value, Iterator):
        return "a generator or a list of comparisons"
    if inspect.isroutine(value):
        return "a function that was not called"
    if isinstance(value, list | tuple | set | frozenset | Mapping) or type(value) is type({}.values()):
        members: Any = value.values() if isinstance(value, Mapping) else value
        for member in members:
            if _is_boolean(member) or isinstance(member, EstimateProtocol) or _describe_always_true(member):
                return f"a {type(value).__name__} of conditions"
    return None


def _validate_testable(value: object, location: str) -> object:
    if description := _describe_always_true(value):
        raise DepthwallError(f"{location} asserts {description}, which tests nothing; use every() or all()")
    return value


def _to_formula(value: object) -> BooleanFormula:
    return value if isinstance(value, BooleanFormula) else PlainValue(bool(value))


class AssertionObserver:
    """Called by rewritten code. Its methods inspect the calling frame to locate the assertion."""

    def __init__(self, rule: CodeType) -> None:
        self._rule = rule
        self._failed_formula: BooleanFormula | None = None

    def start_assertion(self) -> tuple[int, int]:
        recorder = get_recorder()
        return len(recorder.branches), recorder.empty_loop_count

    def validate_operand(self, value: object) -> object:
        return (
            value
            if isinstance(value, BooleanFormula)
            else _validate_testable(value, _format_location(sys._getframe(1)))
        )

    def check_assertion(
        self, start: tuple[int, int], value: object, source: str, is_constant: bool, has_negation: bool
    ) -> bool:
        """Record the assertion. Return whether the function continues, which it does unless it is refuted."""
        recorder, formula = get_recorder(), _to_formula(value)
        recorder.record_comparisons(formula)
        tested_formulas = [
            *recorder.branches[start[0] :],
            *(f for f in formula.iterate_leaves() if isinstance(f, Comparison)),
        ]
        is_in_rule = is_rule_code(sys._getframe(1).f_code, self._rule)
        if formula.holds:
            if tested_formulas or (is_in_rule and not is_constant and recorder.empty_loop_count == start[1]):
                recorder.record_assertion(formula, source)
            return True
        is_claim = is_in_rule or (
            bool(tested_formulas) and (has_negation or not all(f.holds for f in tested_formulas))
        )
        self._failed_formula = formula if is_claim else None
        if is_claim and not recorder.is_exact(formula):
            # A later assertion may refute the rule, and their number sets the confidence level.
            recorder.record_assertion(formula, source)
            recorder.has_continued_past_failure = True
            return True
        return False

    def create_failure(self, source: str, message: object = None) -> AssertionError:
        description = source if message is None else f"{source} ({message})"
        if self._failed_formula is None:
            location = _format_location(sys._getframe(1))
            return HelperCheckError(f"a check outside the rule failed at {location}: {description}")
        get_recorder().record_assertion(self._failed_formula, description)
        return RefutedError(description)

    def needs_right_operand(self, operator: Operator, left: object) -> bool:
        """Short-circuit `and` and `or` as Python does, except on a comparison that may be undecided."""
        if isinstance(left, BooleanFormula):
            recorder = get_recorder()
            recorder.record_comparisons(left)
            return not recorder.is_exact(left) or left.holds == (operator == "and")
        return bool(left) == (operator == "and")

    def combine_operands(self, operator: Operator, left: object, right: object) -> object:
        if not (isinstance(left, BooleanFormula) or isinstance(right, BooleanFormula)):
            return right
        if not (_is_boolean(left) and _is_boolean(right)):  # the operator selects a value
            return (left and right) if operator == "and" else (left or right)
        is_chain = isinstance(left, Compound) and left.operator == operator
        operands = left.operands if isinstance(left, Compound) and is_chain else (_to_formula(left),)
        return Compound(operator, (*operands, _to_formula(right)))

    def negate_value(self, value: object) -> object:
        return Compound("not", (value,)) if isinstance(value, BooleanFormula) else not value

    def call_quantifier(self, quantifier: Callable[[Any], Any], items: Any, is_deferred: bool) -> Any:
        """Call `all` or `any`. If `is_deferred`, comparisons among the items give a formula."""
        location = _format_location(sys._getframe(1))
        if quantifier is not all and quantifier is not any:
            if isinstance(items, Iterator):  # NumPy treats it as one object, which is true
                raise DepthwallError(f"{location} passes a generator to {quantifier!r}; expected a list")
            return quantifier(items)
        if isinstance(items, Mapping) and _describe_always_true(items):
            raise DepthwallError(f"{location} tests the keys of a dictionary; expected its .values()")
        values = (_validate_testable(item, location) for item in self.track_loop(items))
        if not is_deferred:
            return quantifier(values)
        operator: Operator = "and" if quantifier is all else "or"
        formulas, plain_values = [], set()
        for value in values:
            formulas.append(value) if isinstance(value, BooleanFormula) else plain_values.add(bool(value))
            if not self.needs_right_operand(operator, value):
                break
        if not formulas:
            return quantifier(plain_values)
        return Compound(operator, (*formulas, *map(PlainValue, sorted(plain_values))))

    def call_selector(self, selector: Any, *arguments: Any, **keywords: Any) -> Any:
        """Call `max` or `min`, and record whether it chose among estimates by their values."""
        if selector is not max and selector is not min:
            return selector(*arguments, **keywords)
        candidates, recorder = list(arguments[0] if len(arguments) == 1 else arguments), get_recorder()
        read_count = recorder.value_read_count
        result = selector(candidates, **keywords)
        if recorder.value_read_count > read_count:
            recorder.selection_count *= len(candidates)
            recorder.selections.append((selector.__name__, result, candidates))
        return result

    def validate_discarded(self, value: object) -> None:
        if any(
            isinstance(member, BooleanFormula)
            for member in (value if isinstance(value, list | tuple) else [value])
        ):
            location = _format_location(sys._getframe(1))
            raise DepthwallError(f"{location} makes a comparison and discards it; expected an assert")

    def validate_returned(self, value: object) -> object:
        frame = sys._getframe(1)
        if value is not None and frame.f_code.co_qualname == self._rule.co_qualname:
            raise DepthwallError(f"{_format_location(frame)} returns a value from a rule; expected an assert")
        return value

    def reject_assertion(self, problem: str) -> None:
        raise DepthwallError(f"{_format_location(sys._getframe(1))} {problem}")

    def track_array(self, values: Any) -> Any:
        if getattr(values, "size", None) == 0:
            get_recorder().empty_loop_count += 1
        return values

    def track_loop(self, items: Iterable[Any]) -> Iterator[Any]:
        is_empty = True
        for item in items:
            is_empty = False
            yield item
        if is_empty:
            get_recorder().empty_loop_count += 1
