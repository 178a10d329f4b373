"""An execution plan for each operation, derived from its shape."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from depthwall.errors import OperationError
from oracle.expressions import (
    NotCompilableError,
    bound_magnitude,
    check_condition,
    compute_residues,
    evaluate_on_residues,
)
from oracle.kernels import steps
from oracle.kernels.goals import ANY_RESIDUE, NO_RULE
from oracle.kernels.steps import ROW_WIDTH, STEP_FAILED
from oracle.kernels.vectors import MODULUS
from substrates.domains import MAGNITUDE_LIMIT, Letters, Registers, Sequences
from substrates.shapes import (
    Assign,
    Chunks,
    Distinct,
    Formula,
    Keep,
    Map,
    Pairs,
    Pick,
    Scan,
    Sort,
    parse_expression,
)
from substrates.substrate import STATEMENT_GLOBALS, Operation, Substrate

Relation = NDArray[np.int64]
"""For each residue of a known input and of the result, the set of residues of the unknown input."""
ALL_RESIDUES = np.arange(MODULUS)
EMPTY_LENGTH_RANGE = (1, 0)


@dataclass
class OperationPlan:
    """The execution plan of one operation. See `Machine`."""

    kind: int
    lengths: list[tuple[int, int]]
    table: list[int] = field(default_factory=list)
    rules: list[tuple[int, int, int, Relation]] = field(default_factory=list)
    filter_residues: tuple[int, int] = (ANY_RESIDUE, 0)
    formulas: list[ast.expr] = field(default_factory=list)
    """Its expression or, for an assignment, one for each register."""

    def get_positions(self, length: int) -> list[int] | None:
        """Those that a PICK takes, or None if it fails."""
        count, start = self.table[length * ROW_WIDTH], length * ROW_WIDTH + 1
        return None if count == STEP_FAILED else self.table[start : start + count]


def _list_lengths(domain: Sequences) -> range:
    return range(domain.max_length + 1)


def _list_preserved_lengths(domain: Sequences) -> list[tuple[int, int]]:
    return [(n, n) for n in _list_lengths(domain)]


def _to_residue_mask(members: NDArray[np.int64]) -> int:
    return sum(1 << residue for residue in {int(member) % MODULUS for member in members})


def _build_relation(expression: str, unknown_input: str, known_input: str = "") -> Relation:
    rows, columns = np.indices((MODULUS, MODULUS))
    options = compute_residues(parse_expression(expression), {known_input: rows, unknown_input: columns})
    relation = np.full((MODULUS, MODULUS), 0 if options else ANY_RESIDUE)
    for option in options or ():
        np.bitwise_or.at(relation, (rows, np.broadcast_to(option, rows.shape)), 1 << columns)
    return relation


def _as_single_rule(relation: Relation) -> list[tuple[int, int, int, Relation]]:
    return [(NO_RULE, NO_RULE, NO_RULE, relation)]


@dataclass(eq=False)
class _OpaqueItem:
    """An item that can be moved but not examined, which proves that a `Pick` goes by position alone."""

    position: int

    def _reject_access(self, *_: object) -> NoReturn:
        raise NotCompilableError

    __eq__ = __bool__ = __hash__ = __repr__ = _reject_access


def _plan_pick(kind: Pick, k: int | None, domain: Sequences) -> OperationPlan:
    plan = OperationPlan(steps.PICK, [])
    items = [_OpaqueItem(position) for position in _list_lengths(domain)]
    pick = eval(f"lambda xs: {kind.format_result(k)}", dict(STATEMENT_GLOBALS))
    for n in _list_lengths(domain):
        try:
            selected_items = pick(items[:n])
            positions = [item.position for item in selected_items]
        except Exception as error:
            raise NotCompilableError from error
        if type(selected_items) is not list:
            raise NotCompilableError
        is_too_long = len(positions) > domain.max_length
        row = [STEP_FAILED] if is_too_long else [len(positions), *positions]
        plan.table += row + [0] * (ROW_WIDTH - len(row))
        plan.lengths.append(EMPTY_LENGTH_RANGE if is_too_long else (len(positions), len(positions)))
    return plan


def _plan_letters(operation: Operation, domain: Letters) -> OperationPlan:
    try:
        results = [domain.encode_items(operation.apply_step(letter) or "") for letter in domain.alphabet]
    except OperationError as error:
        raise NotCompilableError from error
    if len(results) > ROW_WIDTH * ROW_WIDTH:
        raise NotCompilableError
    table = np.array([result[0] if result else STEP_FAILED for result in results])
    if isinstance(operation.type, Keep):
        filter_residues = (
            _to_residue_mask(np.flatnonzero(table != STEP_FAILED)),
            _to_residue_mask(np.flatnonzero(table == STEP_FAILED)),
        )
        return OperationPlan(
            steps.KEEP_LETTERS,
            [(0, n) for n in _list_lengths(domain)],
            table.tolist(),
            filter_residues=filter_residues,
        )
    if any(len(result) != 1 for result in results):
        raise NotCompilableError
    relation = np.zeros((MODULUS, MODULUS), np.int64)
    np.bitwise_or.at(relation[0], table % MODULUS, 1 << (np.arange(len(table)) % MODULUS))
    return OperationPlan(
        steps.MAP_LETTERS, _list_preserved_lengths(domain), table.tolist(), _as_single_rule(relation)
    )


def _plan_assign(kind: Assign, k: int | None, domain: Registers) -> OperationPlan:
    names = list(domain.names)
    if len(kind.list_parts(k)) != len(names):
        raise NotCompilableError
    unary_rules, binary_rules = [], []
    for position, part in enumerate(kind.list_parts(k)):
        bound_magnitude(parse_expression(part), dict.fromkeys(names, MAGNITUDE_LIMIT))
        referenced_names = {
            node.id for node in ast.walk(parse_expression(part)) if isinstance(node, ast.Name)
        }
        register_indices = [index for index, name in enumerate(names) if name in referenced_names]
        if len(register_indices) == 1:
            unary_rules.append(
                (position, NO_RULE, register_indices[0], _build_relation(part, names[register_indices[0]]))
            )
        elif len(register_indices) == 2:
            for known_input, unknown_input in (register_indices, register_indices[::-1]):
                binary_rules.append(
                    (
                        position,
                        known_input,
                        unknown_input,
                        _build_relation(part, names[unknown_input], names[known_input]),
                    )
                )
    formulas = list(map(parse_expression, kind.list_parts(k)))
    return OperationPlan(
        steps.ASSIGN, _list_preserved_lengths(domain), rules=unary_rules + binary_rules, formulas=formulas
    )


def _plan_formula(kind: Formula, k: int | None, domain: Sequences) -> OperationPlan:
    expression, limit = kind.bind_parameter(k), MAGNITUDE_LIMIT
    tree = parse_expression(expression)
    match kind:
        case Map():
            bound_magnitude(tree, {"x": limit})
            return OperationPlan(
                steps.MAP,
                _list_preserved_lengths(domain),
                rules=_as_single_rule(_build_relation(expression, "x")),
            )
        case Keep():
            check_condition(tree, {"x": limit})
            retained_residues, dropped_residues = (
                _to_residue_mask(ALL_RESIDUES[where])
                for where in evaluate_on_residues(tree, {"x": ALL_RESIDUES})
            )
            return OperationPlan(
                steps.KEEP,
                [(0, n) for n in _list_lengths(domain)],
                filter_residues=(retained_residues, dropped_residues),
            )
        case Scan():
            bound_magnitude(tree, {"total": limit, "x": limit})
            return OperationPlan(
                steps.SCAN,
                _list_preserved_lengths(domain),
                rules=_as_single_rule(_build_relation(expression, "x", "total")),
            )
        case Pairs():
            bound_magnitude(tree, {"left": limit, "right": limit})
            lengths = [(max(n - 1, 0),) * 2 for n in _list_lengths(domain)]
            return OperationPlan(
                steps.PAIRS, lengths, rules=_as_single_rule(_build_relation(expression, "right", "left"))
            )
        case Chunks() if k is not None and k > 0:
            total = limit
            for _ in range(min(k, domain.max_length)):
                total = max(total, bound_magnitude(tree, {"total": total, "x": limit}))
            lengths = [(-(-n // k),) * 2 for n in _list_lengths(domain)]
            return OperationPlan(
                steps.CHUNKS, lengths, rules=_as_single_rule(_build_relation(expression, "x", "total"))
            )
    raise NotCompilableError


def _plan_by_shape(operation: Operation, domain: Sequences) -> OperationPlan:
    kind, k = operation.type, operation.k
    match kind:
        case Pick():
            return _plan_pick(kind, k, domain)
        case Sort() if not isinstance(domain, Letters) or sorted(domain.alphabet) == list(domain.alphabet):
            return OperationPlan(
                steps.SORT_DOWN if kind.descending else steps.SORT_UP, _list_preserved_lengths(domain)
            )
        case Distinct():
            return OperationPlan(
                steps.DEDUP if kind.adjacent else steps.UNIQUE,
                [(min(n, 1), n) for n in _list_lengths(domain)],
            )
        case Map() | Keep() if isinstance(domain, Letters):
            return _plan_letters(operation, domain)
        case Assign() if isinstance(domain, Registers):
            return _plan_assign(kind, k, domain)
        case Formula() if not isinstance(domain, Letters):
            return replace(
                _plan_formula(kind, k, domain), formulas=[parse_expression(kind.bind_parameter(k))]
            )
    raise NotCompilableError


def _plan_operation(operation: Operation, domain: Sequences) -> OperationPlan:
    """Compile the operation if its shape allows that, and otherwise call the interpreter."""
    max_length, is_fixed_length = domain.max_length, isinstance(domain, Registers)
    with suppress(NotCompilableError):
        plan = _plan_by_shape(operation, domain)
        if not is_fixed_length or plan.lengths[max_length] == (max_length, max_length):
            return plan
    return OperationPlan(
        steps.OPAQUE, [(max_length if is_fixed_length else 0, max_length)] * (max_length + 1)
    )


def plan_operations(substrate: Substrate) -> list[OperationPlan]:
    """If nothing compiles, the kernels need not see inside a value, and its number stands for it."""
    if isinstance(substrate.domain, Sequences):
        plans = [_plan_operation(operation, substrate.domain) for operation in substrate.operations.values()]
        if any(plan.kind != steps.OPAQUE for plan in plans):
            return plans
    return [OperationPlan(steps.NUMBERED, [EMPTY_LENGTH_RANGE, (1, 1)])] * len(substrate.operations)
