"""What can be proved of an expression: that it is safe to compile, its bounds, residues and terms."""

import ast
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oracle.kernels.vectors import MODULUS

Residues = NDArray[np.int64]
LinearForm = frozenset[tuple[str, int]]
"""Terms and their coefficients. A term is "1", a name, or the text of something that is not linear."""
WORD_LIMIT = 2**62
RING_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
ORDER_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
COMPARISONS: tuple[type[ast.AST], ...] = (ast.Eq, ast.NotEq, *ORDER_OPERATORS)


class NotCompilableError(Exception):
    """Machine arithmetic might differ from Python's here, or Python might raise."""


def _get_constant(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=value) if type(value) is int:
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand) if (value := _get_constant(operand)) is not None:
            return -value
    return None


def bound_magnitude(node: ast.expr, bounds: Mapping[str, int]) -> int:
    """A bound on an integer expression, given bounds on its names. No part of it may overflow or raise."""
    match node:
        case _ if (value := _get_constant(node)) is not None:
            bound = abs(value)
        case ast.Name(id=name) if name in bounds:
            bound = bounds[name]
        case (
            ast.UnaryOp(op=ast.USub(), operand=operand)
            | ast.Call(func=ast.Name(id="abs"), args=[operand], keywords=[])
        ):
            bound = bound_magnitude(operand, bounds)
        case ast.Call(func=ast.Name(id="min" | "max"), args=[_, _, *_] as args, keywords=[]):
            bound = max(bound_magnitude(arg, bounds) for arg in args)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            bound = bound_magnitude(left, bounds) + bound_magnitude(right, bounds)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            bound = bound_magnitude(left, bounds) * bound_magnitude(right, bounds)
        case ast.BinOp(left=left, op=ast.Pow(), right=right) if _get_constant(right) == 2:
            bound = bound_magnitude(left, bounds) ** 2
        case ast.BinOp(left=left, op=ast.Mod() | ast.FloorDiv(), right=right) if _get_constant(right):
            bound = max(bound_magnitude(left, bounds), bound_magnitude(right, bounds))
        case ast.IfExp(test=test, body=body, orelse=else_branch):
            check_condition(test, bounds)
            bound = max(bound_magnitude(body, bounds), bound_magnitude(else_branch, bounds))
        case _:
            raise NotCompilableError
    if bound >= WORD_LIMIT:
        raise NotCompilableError
    return bound


def check_condition(node: ast.expr, bounds: Mapping[str, int]) -> None:
    match node:
        case ast.Compare(left=left, ops=ops, comparators=comparators) if all(
            isinstance(op, COMPARISONS) for op in ops
        ):
            for side in (left, *comparators):
                bound_magnitude(side, bounds)
        case ast.BoolOp(values=parts):
            for part in parts:
                check_condition(part, bounds)
        case ast.UnaryOp(op=ast.Not(), operand=part):
            check_condition(part, bounds)
        case _:
            bound_magnitude(node, bounds)


def _compute_remainders(node: ast.expr, inputs: Mapping[str, Residues]) -> list[Residues] | None:
    """The values, not just the residues, of `e % d` for a divisor d of the modulus."""
    match node:
        case ast.BinOp(left=left, op=ast.Mod(), right=right) if (
            divisor := _get_constant(right)
        ) and MODULUS % divisor == 0:
            options = compute_residues(left, inputs)
            return options and [option % divisor for option in options]
    return None


def compute_residues(node: ast.expr, inputs: Mapping[str, Residues]) -> list[Residues] | None:
    """The residues that the expression may take, given those of its names; None if it may take any."""
    options = _compute_remainders(node, inputs)
    match node:
        case _ if (value := _get_constant(node)) is not None:
            options = [np.array(value % MODULUS)]
        case ast.Name(id=name):
            options = [inputs[name]]
        case ast.UnaryOp(op=ast.USub(), operand=operand) if inner_residues := compute_residues(
            operand, inputs
        ):
            options = [-option for option in inner_residues]
        case ast.Call(func=ast.Name(id="abs"), args=[operand]) if inner_residues := compute_residues(
            operand, inputs
        ):
            options = [sign * option for option in inner_residues for sign in (1, -1)]
        case ast.Call(args=branches):
            options = _merge_branch_residues(branches, inputs)
        case ast.IfExp(body=body, orelse=else_branch):
            options = _merge_branch_residues([body, else_branch], inputs)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in RING_OPERATORS:
            left_operands, right_operands = compute_residues(left, inputs), compute_residues(right, inputs)
            options = (
                left_operands
                and right_operands
                and [
                    RING_OPERATORS[type(op)](left_operand, right_operand)
                    for left_operand in left_operands
                    for right_operand in right_operands
                ]
            )
    return [option % MODULUS for option in options] if options and len(options) <= MODULUS else None


def _merge_branch_residues(branches: list[ast.expr], inputs: Mapping[str, Residues]) -> list[Residues] | None:
    inner_residues = [compute_residues(branch, inputs) for branch in branches]
    return [option for options in inner_residues for option in options or ()] if all(inner_residues) else None


def evaluate_on_residues(
    node: ast.expr, inputs: Mapping[str, Residues]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each residue, whether a condition may be true there, and whether it may be false."""
    match node:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
            values, expected = _compute_remainders(left, inputs), _get_constant(right)
            if values and expected is not None:
                truth_values = np.array(
                    [
                        np.broadcast_to((value == expected) == isinstance(op, ast.Eq), MODULUS)
                        for value in values
                    ]
                )
                return np.logical_or.reduce(truth_values), np.logical_or.reduce(~truth_values)
    return np.ones(MODULUS, bool), np.ones(MODULUS, bool)


def _combine_linear_forms(*parts: tuple[int, LinearForm]) -> LinearForm:
    total: Counter[str] = Counter()
    for factor, terms in parts:
        for term, coefficient in terms:
            total[term] += factor * coefficient
    return frozenset(item for item in total.items() if item[1])


def to_linear_form(node: ast.expr) -> LinearForm:
    """A normal form: expressions that have the same one are equal."""
    match node:
        case _ if (value := _get_constant(node)) is not None:
            return _combine_linear_forms((value, frozenset([("1", 1)])))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _combine_linear_forms((-1, to_linear_form(operand)))
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as op, right=right):
            return _combine_linear_forms(
                (1, to_linear_form(left)), (1 if isinstance(op, ast.Add) else -1, to_linear_form(right))
            )
        case ast.BinOp(left=left, op=ast.Mult(), right=right) if (value := _get_constant(left)) is not None:
            return _combine_linear_forms((value, to_linear_form(right)))
        case ast.BinOp(left=left, op=ast.Mult(), right=right) if (value := _get_constant(right)) is not None:
            return _combine_linear_forms((value, to_linear_form(left)))
    return frozenset([(ast.unparse(node), 1)])


def find_variables(node: ast.expr) -> set[str]:
    """The variables that an expression mentions."""
    callees = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and part not in callees}


def compute_range(node: ast.expr, input_range: tuple[int, int]) -> tuple[int, int]:
    """Bounds on a compilable expression of one name, given those of the name. A bool counts as 0 or 1."""
    match node:
        case _ if (value := _get_constant(node)) is not None:
            return value, value
        case ast.Name():
            return input_range
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            low, high = compute_range(operand, input_range)
            return -high, -low
        case ast.Call(func=ast.Name(id="abs"), args=[operand]):
            low, high = compute_range(operand, input_range)
            return max(low, -high, 0), max(-low, high)
        case ast.BinOp(op=ast.Mod(), right=right) if (divisor := _get_constant(right) or 0) > 0:
            return 0, divisor - 1
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            if extreme_at_corners := (RING_OPERATORS | ORDER_OPERATORS).get(type(op)):
                corners = list(
                    starmap(
                        extreme_at_corners,
                        product(compute_range(left, input_range), compute_range(right, input_range)),
                    )
                )
                return max(min(corners), -WORD_LIMIT), min(max(corners), WORD_LIMIT)
    return -WORD_LIMIT, WORD_LIMIT
