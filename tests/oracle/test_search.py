"""The search against plain enumeration."""

import math
import os
import random
import signal
import threading
from collections import Counter
from functools import cache, partial
from itertools import pairwise
from operator import attrgetter
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from oracle import Budget, Search, Undecided, solve
from oracle.groups import GroupRanking
from oracle.kernels import predicates
from oracle.kernels.steps import OPAQUE
from oracle.machine import get_machine
from oracle.plans import plan_operations
from oracle.predicates import VALUE_PREDICATES, build_implication_table
from substrates import (
    Assign,
    Chunks,
    DepthwallError,
    Distinct,
    Example,
    Function,
    Integers,
    Keep,
    Letters,
    Map,
    OperationError,
    Pairs,
    Pick,
    Registers,
    Scan,
    Sort,
    Substrate,
    Task,
    load_substrate,
    skeleton_of,
)
from substrates.loading import PUBLISHED_SUBSTRATES
from tests.support import reference
from tests.support.strategies import values

LIST16 = load_substrate("list16")
# Expressions that compile come as one block, so that the draws share one compiled module.
COMPILED_TYPES = [
    Map("half", "", "x // 2"),
    Map("clamp", "", "min(max(x, -k), k)", k=(3,)),
    Map("collatz", "", "x // 2 if x % 2 == 0 else 3 * x + 1"),
    Map("mod7", "", "abs(x - 1) % k", k=(7, -4)),
    Keep("thirds", "", "x % 3 != 1"),
    Scan("product", "", "total * x"),
    Pairs("sums", "", "abs(left) + 2 * right"),
    Chunks("peaks", "", "max(total, x)", k=(2,)),
]
INTERPRETED_TYPES = [
    Map("cube", "", "x ** 3"),
    Pick("twice", "", "xs + xs[::-1]"),
    Pick("ends", "", "xs[:1] + xs[-1:]"),
    Pick("peeks", "", "xs[1:] if xs and xs[0] == 1 else xs"),
    Sort("down", "", descending=True),
    Distinct("unique", ""),
    Distinct("runs", "", adjacent=True),
    Function("count", "", lambda xs: [*xs, len(set(xs))]),
    Function("in_place", "", lambda xs, k: xs.insert(0, k) or xs, k=(1,)),
]
LETTERS = [
    Map("flip", "", "x.swapcase()"),
    Map("stutter", "", "x * 2 if x == 'a' else x"),
    Keep("upper", "", "x.isupper()"),
    Pick("tail", "", "xs[1:]"),
    Pick("suffix", "", "xs + 'b'"),
    Sort("sort", ""),
    Distinct("unique", ""),
    Scan("peak", "", "max(total, x)"),
]
TWO_REGISTERS = Substrate(
    "pair",
    Registers("xy"),
    [
        Assign("mix", "", "x * y, x - y"),
        Assign("zero", "", "0, abs(x)"),
        Map("up", "", "x + 1"),
        Sort("sort", ""),
        Pick("swap", "", "xs[::-1]"),
        Function("top", "", lambda xs: [max(xs), xs[0]]),
    ],
)


def sample_types(types):
    return st.lists(st.sampled_from(types), min_size=2, max_size=5, unique_by=id)


composed_substrates = st.one_of(
    sample_types(INTERPRETED_TYPES).map(lambda types: Substrate("own", Integers(), types)),
    st.lists(st.sampled_from(INTERPRETED_TYPES), min_size=2, max_size=2, unique_by=id).map(
        lambda types: Substrate("own", Integers(), COMPILED_TYPES + types)
    ),
    st.tuples(sample_types(LETTERS), st.sampled_from(["abcABC", "ABCabc"])).map(
        lambda sampled: Substrate("own", Letters(inputs=sampled[1], alphabet=sampled[1]), sampled[0])
    ),
    st.just(TWO_REGISTERS),
)


def draw_examples(data, substrate, apply_operation, depth):
    pipeline = [
        data.draw(st.sampled_from(substrate.choices[data.draw(st.sampled_from(substrate.type_names))]))
        for _ in range(depth)
    ]
    inputs = data.draw(st.lists(values(substrate.domain), min_size=1, max_size=3))
    outputs = [reference.run(apply_operation, pipeline, value) for value in inputs]
    # Where the pipeline fails, any output will do: nothing that fails may be reported as a fit.
    return [
        Example(input_value, input_value if output is None else output)
        for input_value, output in zip(inputs, outputs, strict=True)
    ]


@cache
def get_eager_machine(substrate):
    with mock.patch("oracle.machine.GOAL_BUDGET_PER_VISIT", 2000):
        return get_machine.__wrapped__(substrate)


def find_fits(data, substrate, examples, depth):
    """A small search would work out few goals, so half of them are made to work out many."""
    with mock.patch("oracle.host.get_machine", data.draw(st.sampled_from([get_eager_machine, get_machine]))):
        return Search(substrate, examples).fits(depth)


def compute_predicates(items):
    rise_count, fall_count = (sum(sign * a < sign * b for a, b in pairwise(items)) for sign in (1, -1))
    conditions = {
        predicates.HAS_ASCENT: rise_count,
        predicates.HAS_TWO_ASCENTS: rise_count > 1,
        predicates.HAS_DESCENT: fall_count,
        predicates.HAS_TWO_DESCENTS: fall_count > 1,
        predicates.ADJACENT_EQUAL: rise_count + fall_count < len(items) - 1,
        predicates.HAS_DUPLICATES: len(set(items)) < len(items),
        **{
            predicate: any(low <= item <= high for item in items)
            for (low, high), predicate in VALUE_PREDICATES.items()
        },
    }
    return sum(predicate for predicate, holds in conditions.items() if holds)


def enumerate_by_layers(apply_operation, operations, examples, depth):
    """Enumeration that applies each operation once to each distinct tuple of states."""
    layer = {
        repr([input_value for input_value, _ in examples]): (
            [input_value for input_value, _ in examples],
            [()],
        )
    }
    for left in range(depth, 0, -1):
        next_layer = {}
        for states, prefixes in layer.values():
            for name in operations:
                if left == 1 and apply_operation(name, states[0]) != examples[0].output:
                    continue
                results = [apply_operation(name, state) for state in states]
                if None not in results:
                    next_layer.setdefault(repr(results), (results, []))[1].extend(
                        (*p, name) for p in prefixes
                    )
        layer = next_layer
    return layer.get(repr([expected for _, expected in examples]), (None, []))[1]


@pytest.mark.parametrize("name", PUBLISHED_SUBSTRATES)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_built_in_substrates_match_the_reference(name, data):
    substrate, apply_operation = PUBLISHED_SUBSTRATES[name], partial(reference.step, name)
    depth = data.draw(st.sampled_from([3, 3, 2, 1]))
    examples = draw_examples(data, substrate, apply_operation, depth)
    fits = find_fits(data, substrate, examples, depth)
    expected = enumerate_by_layers(apply_operation, substrate.operations, examples, depth)
    assert sorted(fits) == sorted(expected)
    assert fits.count == len(expected)
    assert fits.skeletons() == sorted(set(map(skeleton_of, expected)))


@settings(max_examples=settings().max_examples)
@given(substrate=composed_substrates, data=st.data())
def test_composed_substrates_match_enumeration(substrate, data):
    def apply_operation(name, value):
        return substrate.operations[name](value)

    depth = data.draw(st.sampled_from([4, 2] if len(substrate.operations) > 6 else [6, 3]))
    examples = draw_examples(data, substrate, apply_operation, depth)
    expected = enumerate_by_layers(apply_operation, substrate.operations, examples, depth)
    assert sorted(find_fits(data, substrate, examples, depth)) == sorted(expected)


@pytest.mark.parametrize(
    ("expression", "letter_count"),
    [("chr((ord(x) - 97) * (k + 1) % 13 + 97)", 13), ("min(x, chr(100 + k))", 0)],
    ids=["permutation", "not injective"],
)
def test_letter_set_pruning_matches_enumeration(expression, letter_count):
    """Five permutations give more sets than `MAX_LETTER_SETS` within four steps."""
    types = [
        Map("shift", "", "chr((ord(x) - 97 + k) % 13 + 97)", k=(1, 5)),
        Map("relabel", "", expression, k=(1, 2, 4)),
        Pick("tail", "", "xs[1:]"),
        Keep("late", "", "x > 'c'"),
    ]
    substrate, rng = Substrate("own", Letters(alphabet="abcdefghijklm"), types), random.Random(0)
    assert get_machine(substrate)._fields["permuted_letter_count"] == letter_count

    @cache
    def apply_operation(name, value):
        return substrate.operations[name](value)

    for _ in range(10):
        value, pipeline = substrate.domain.draw(rng), rng.choices(list(substrate.operations), k=5)
        examples = [Example(value, substrate.run(pipeline, value))]
        expected = enumerate_by_layers(apply_operation, substrate.operations, examples, 5)
        assert sorted(Search(substrate, examples).fits(5)) == sorted(expected)


@pytest.mark.parametrize("name", PUBLISHED_SUBSTRATES)
@given(data=st.data())
def test_pruning_preserves_target_pipeline(name, data):
    """Deeper than enumeration can go, where the search looks furthest back."""
    substrate, apply_operation = PUBLISHED_SUBSTRATES[name], partial(reference.step, name)
    pipeline = data.draw(st.lists(st.sampled_from(list(substrate.operations)), min_size=4, max_size=4))
    input_value = data.draw(values(substrate.domain))
    expected = reference.run(apply_operation, pipeline, input_value)
    assume(expected is not None)
    fits = find_fits(data, substrate, [Example(input_value, expected)], len(pipeline))
    node = fits.graph.root
    for step in pipeline:
        edges = dict(fits.graph.get_edges(node))
        assert fits.names.index(step) in edges
        node = edges[fits.names.index(step)]


@settings(max_examples=20)
@given(data=st.data())
def test_groups_are_behaviours_on_the_unlabelled_inputs(data):
    apply_operation = partial(reference.step, "list16")
    examples = draw_examples(data, LIST16, apply_operation, 2)
    inputs = data.draw(st.lists(values(LIST16.domain), min_size=1, max_size=3))
    by_behaviour = {}
    for pipeline in reference.enumerate_fits(apply_operation, LIST16.operations, examples, 2):
        by_behaviour.setdefault(
            repr([reference.run(apply_operation, pipeline, value) for value in inputs]), []
        ).append(pipeline)
    search = Search(LIST16, examples)
    groups = search.group_fits(search.fits(2, inputs))
    assert Counter((group.weight, group.first_pipeline) for group in groups) == Counter(
        (len(members), min(members)) for members in by_behaviour.values()
    )


@pytest.mark.parametrize(("max_groups", "sums_weights"), [(1, True), (20, True), (1, False), (10**6, True)])
def test_group_pruning_preserves_top_groups(monkeypatch, max_groups, sums_weights):
    def sort_by_rank(groups):
        return sorted(groups, key=lambda group: (-score(group), group.first_pipeline))

    score = attrgetter("weight" if sums_weights else "max_weight")
    search, factors = Search(LIST16, [Example([3, -1, 2], [0])]), [1 + op % 3 for op in range(32)]
    fits = search.fits(3, [[2, 2], *LIST16.domain.sample_inputs("groups", 5)])
    all_groups = sort_by_rank(search.group_fits(fits, GroupRanking(factors)))
    monkeypatch.setattr("oracle.groups.MIN_FITS_FOR_PRUNING", 0)
    monkeypatch.setattr("oracle.groups.PRUNING_MARGIN", 1.2)  # too little, so that it has to try again
    expected = [group for group in all_groups if score(group) >= score(all_groups[:max_groups][-1])]
    assert sort_by_rank(search.group_fits(fits, GroupRanking(factors, max_groups, sums_weights))) == expected


@settings(max_examples=settings().max_examples // 4)
@given(substrate=st.sampled_from(list(PUBLISHED_SUBSTRATES.values())) | composed_substrates, data=st.data())
def test_predicate_implications_are_sound(substrate, data):
    domain = substrate.domain
    value = domain.freeze_value(data.draw(values(domain)))
    input_predicates = compute_predicates(domain.encode_items(value))
    for operation, table in zip(
        substrate.operations.values(), map(build_implication_table, plan_operations(substrate)), strict=True
    ):
        result = operation.apply_step(value)
        output_predicates = 0 if result is None else compute_predicates(domain.encode_items(result))
        assert not any(table[bit] & ~input_predicates for bit in range(64) if output_predicates >> bit & 1), (
            operation.name
        )


def test_only_uncompilable_operations_are_interpreted():
    substrate = Substrate("own", Integers(), COMPILED_TYPES + INTERPRETED_TYPES[:2])
    kinds = dict(zip(substrate.operations, get_machine(substrate).kinds, strict=True))
    assert [name for name, kind in kinds.items() if kind == OPAQUE] == ["cube"]
    assert not any(OPAQUE in get_machine(built_in).kinds for built_in in PUBLISHED_SUBSTRATES.values())


def test_supports_more_than_64_operations():
    substrate = Substrate(
        "wide", Integers(), [Map("add", "", "x + k", k=range(1, 151)), Pick("reverse", "", "xs[::-1]")]
    )
    fits = Search(substrate, [Example([1, 5], [205, 201])]).fits(3)
    assert fits.count == 3 * 101  # 50 + 150 to 150 + 50, with the reversal in any place


def test_millions_of_fits_are_counted_without_being_listed():
    assert Search(LIST16, [Example([], [])]).fits(7).count == 32**7


def test_the_identity_is_the_shortest_fit():
    assert list(Search(LIST16, [Example([2, 1], [2, 1])]).find_shortest_fits()) == [()]


UNSOLVABLE_EXAMPLES = [Example([9, -7, 4, 1, -3, 8, 2, -6], [101, 7, -55, 13])]


@pytest.mark.parametrize(
    ("budget", "reason"), [(Budget(seconds=0.05), "time"), (Budget(gigabytes=0.002), "memory")]
)
def test_exceeding_budget_raises_undecided(budget, reason):
    with pytest.raises(Undecided) as excinfo:
        Search(
            LIST16, [*UNSOLVABLE_EXAMPLES, Example(UNSOLVABLE_EXAMPLES[0].input, [1, 2])], budget
        ).find_shortest_fits(12)
    assert excinfo.value.reason == reason
    assert excinfo.value.exhausted_depth == excinfo.value.depth - 1 >= 3


def test_selection_timeout_preserves_fit_count(monkeypatch):
    task = Task("t", (Example([1, 2, 3, 4], [1]),), depth=3)
    count = solve(LIST16, task).fits.count
    monkeypatch.setattr("oracle.groups.time", SimpleNamespace(monotonic=lambda: math.inf))
    solution = solve(LIST16, task)
    assert (solution.fits.count, solution.selected) == (count, None)
    assert str(solution.undecided) == "undecided: out of time at depth 3"


def test_keyboard_interrupt_propagates(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    search = Search(LIST16, UNSOLVABLE_EXAMPLES)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        search.fits(10)


def test_reports_operation_exception_during_search():
    substrate = Substrate(
        "own", Integers(), [Pick("tail", "", "xs[1:]"), Function("head", "", lambda xs: [xs[0]])]
    )
    with pytest.raises(OperationError, match=r"head raised IndexError.* on \[\]"):
        Search(substrate, [Example([1, 2], [7])]).fits(4)


def test_rejects_depth_above_limit():
    with pytest.raises(DepthwallError, match="0 to 12"):
        Search(LIST16, UNSOLVABLE_EXAMPLES).fits(13)
