"""A substrate's plans, predicates and equivalences, as the arrays that the kernels read."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oracle import equivalences, predicates
from oracle.codegen import compile_formulas
from oracle.kernels import steps
from oracle.kernels.goals import ANY_RESIDUE, NO_RULE
from oracle.kernels.pointers import pack_struct
from oracle.kernels.steps import ROW_WIDTH, Machine
from oracle.kernels.vectors import MODULUS
from oracle.plans import EMPTY_LENGTH_RANGE, OperationPlan, plan_operations
from substrates import Letters, Pipeline, Substrate

GOAL_BUDGET_PER_VISIT = 8
"""See `Machine`. It affects only speed."""


class CompiledSubstrate:
    """A `Machine`, and the arrays that it points into."""

    def __init__(
        self, names: tuple[str, ...], kinds: NDArray[np.int64], **fields: int | NDArray[Any]
    ) -> None:
        self.names, self.kinds = names, kinds
        self.calls_python = bool(kinds.max() >= steps.OPAQUE)
        self.is_numbered = bool(kinds[0] == steps.NUMBERED)
        """Every operation is NUMBERED, and a state is one number; see `oracle.call_cache`."""
        self._fields, self._words = fields, pack_struct(Machine, kinds=kinds, **fields)
        self.address = self._words.ctypes.data

    def get_op_indices(self, pipeline: Pipeline) -> NDArray[np.int64]:
        return np.array([self.names.index(name) for name in pipeline], np.int64)


def _count_permuted_letters(substrate: Substrate, plans: Sequence[OperationPlan]) -> int:
    """Return the alphabet's size if every operation only selects letters or permutes them, and else 0."""
    if not isinstance(substrate.domain, Letters) or len(substrate.domain.alphabet) >= 64:
        return 0
    has_other_operation = any(
        plan.kind >= steps.OPAQUE
        or (plan.kind == steps.MAP_LETTERS and len(set(plan.table)) < len(plan.table))
        for plan in plans
    )
    return 0 if has_other_operation else len(substrate.domain.alphabet)


@cache
def get_machine(substrate: Substrate) -> CompiledSubstrate:
    operations = list(substrate.operations.values())
    plans = plan_operations(substrate)
    tables = np.zeros((len(plans), ROW_WIDTH * ROW_WIDTH), np.int32)
    lengths = np.full((len(plans), ROW_WIDTH, 2), EMPTY_LENGTH_RANGE, np.int32)
    rules = np.full((len(plans), max(1, *(len(plan.rules) for plan in plans)), 4), (NO_RULE, 0, 0, 0))
    relations = [np.full((MODULUS, MODULUS), ANY_RESIDUE)]
    for op, plan in enumerate(plans):
        tables[op, : len(plan.table)] = plan.table
        lengths[op, : len(plan.lengths)] = plan.lengths
        for index, (*positions, relation) in enumerate(plan.rules):
            rules[op, index] = (*positions, len(relations))
            relations.append(relation)
    compiled_operations = [
        op if plan.kind <= steps.CHUNKS else None for op, plan in zip(operations, plans, strict=True)
    ]
    return CompiledSubstrate(
        tuple(substrate.operations),
        op_count=len(plans),
        kinds=np.array([plan.kind for plan in plans]),
        tables=tables,
        lengths=lengths,
        rule_count=rules.shape[1],
        rules=rules,
        relations=np.array(relations),
        filter_residues=np.array([plan.filter_residues for plan in plans]),
        equivalent_ops=equivalences.find_equivalent_ops(plans),
        keeping_filters=equivalences.find_keeping_filters(operations, plans),
        predicates_by_value=predicates.PREDICATES_BY_VALUE,
        implications=np.array(list(map(predicates.build_implication_table, plans)), np.uint64),
        offsets=np.array(list(map(equivalences.get_total_offset, plans))),
        formulas=compile_formulas(compiled_operations),
        goal_budget_per_visit=GOAL_BUDGET_PER_VISIT,
        permuted_letter_count=_count_permuted_letters(substrate, plans),
        max_length=len(plans[0].lengths) - 1,
        can_grow=any(
            max_result_length > n for plan in plans for n, (_, max_result_length) in enumerate(plan.lengths)
        ),
    )
