"""The search on any JSON value, against plain enumeration that shares no code with it."""

import copy
import json
from collections import Counter
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracle import Budget, Search, Undecided, generate_tasks, solve
from oracle.budget import SELECTOR_NAMES
from oracle.selectors import SELECTORS
from substrates import (
    Example,
    Function,
    Integers,
    NotApplicable,
    Sort,
    Substrate,
    Task,
    Values,
    load_substrate,
)
from tests.support.strategies import json_values


def restrict_types(*kinds):
    def guard_function(function):
        def guarded_function(value):
            if type(value) not in kinds:
                raise NotApplicable
            return function(value)

        return guarded_function

    return guard_function


FUNCTIONS = {
    "wrap": lambda value: [value],
    "pair": lambda value: {"b": value, "a": 1},
    "truth": bool,
    "kind": lambda value: type(value).__name__,
    "nothing": lambda value: None if value else 1.0,
    "as_float": restrict_types(int, bool)(float),
    "as_int": restrict_types(float, bool)(int),
    "negate": restrict_types(int, float)(lambda number: -number),
    "length": restrict_types(list, dict, str)(len),
    "pop": restrict_types(list)(lambda items: items.pop() if items else None),
    "push": restrict_types(list)(lambda items: items.append(True) or items),
    "items": restrict_types(dict)(lambda record: [record[key] for key in sorted(record)]),
}
FAILED_STEP = "fails"


def to_json(value):
    return json.dumps(value, sort_keys=True)


def run_reference(pipeline, value):
    """The output's text."""
    try:
        for name in pipeline:
            value = FUNCTIONS[name](copy.deepcopy(value))
    except NotApplicable:
        return FAILED_STEP
    return to_json(value)


@settings(max_examples=settings().max_examples * 3 // 4)
@given(data=st.data())
def test_fits_and_groups_match_enumeration(data):
    depth, size = data.draw(st.sampled_from([(3, 6), (4, 4), (5, 3), (1, 12), (2, 8)]))
    names = data.draw(st.permutations(list(FUNCTIONS)))[:size]
    substrate = Substrate(
        "own", Values(lambda rng: 0), [Function(name, "", FUNCTIONS[name]) for name in names]
    )
    target = data.draw(st.lists(st.sampled_from(names), min_size=depth, max_size=depth))
    examples = []
    for value in data.draw(st.lists(json_values, min_size=1, max_size=3)):
        output = run_reference(target, value)
        examples.append(Example(value, None if output == FAILED_STEP else json.loads(output)))
    unlabelled_inputs = data.draw(st.lists(json_values, max_size=2))

    def enumerate_fits(depth):
        return [
            pipeline
            for pipeline in product(names, repeat=depth)
            if all(
                run_reference(pipeline, input_value) == to_json(expected)
                for input_value, expected in examples
            )
        ]

    search, expected = Search(substrate, examples), enumerate_fits(depth)
    fits = search.fits(depth, unlabelled_inputs)
    assert list(fits) == expected
    by_behaviour = Counter(
        tuple(run_reference(fit, value) for value in unlabelled_inputs) for fit in expected
    )
    assert sorted(group.weight for group in search.group_fits(fits)) == sorted(by_behaviour.values())
    assert list(search.find_shortest_fits(depth)) == next(
        filter(None, map(enumerate_fits, range(depth))), expected
    )


def test_distinguishes_int_float_and_bool():
    names = ["truth", "as_float", "as_int"]
    substrate = Substrate(
        "own", Values(lambda rng: 0), [Function(name, "", FUNCTIONS[name]) for name in names]
    )
    actual = [
        list(Search(substrate, [Example(1, expected)]).find_shortest_fits()) for expected in (1, 1.0, True)
    ]
    assert actual == [[()], [("as_float",)], [("truth",)]]


@pytest.mark.parametrize("selector", SELECTOR_NAMES)
@pytest.mark.parametrize(
    ("domain", "compiled_types"),
    [(Values(Integers().draw), []), (Integers(), []), (Integers(), [Sort("sort", "")])],
    ids=["values", "functions", "mixed"],
)
def test_no_operation_is_called_twice_on_one_value(domain, compiled_types, selector):
    calls = Counter()

    def count_calls(name, function):
        return Function(name, "", lambda xs: calls.update([(name, *xs)]) or function(xs))

    functions = {"flip": lambda xs: xs[::-1], "tail": lambda xs: xs[1:], "up": lambda xs: [x + 1 for x in xs]}
    substrate = Substrate(
        "own", domain, [*map(count_calls, functions, functions.values(), strict=True), *compiled_types]
    )
    examples = (Example([1, 2, 1], [3]), Example([4, 4, 4], [6]))
    for depth in (None, 5):
        calls.clear()
        assert solve(substrate, Task("t", examples, depth=depth), selector=selector).selected
        assert max(calls.values()) == 1


def test_selector_names_match_cli_choices():
    assert sorted(SELECTORS) == sorted(SELECTOR_NAMES)


@pytest.mark.parametrize(
    ("budget", "reason"), [(Budget(seconds=0.05), "time"), (Budget(gigabytes=0.002), "memory")]
)
def test_budget_applies_to_python_operations(budget, reason):
    grid = load_substrate("grid")
    with pytest.raises(Undecided) as excinfo:
        Search(grid, [Example([[1, 2, 0], [0, 3, 1], [2, 0, 0]], [[7]])], budget).find_shortest_fits(12)
    assert excinfo.value.reason == reason
    assert excinfo.value.exhausted_depth == excinfo.value.depth - 1


def test_cache_eviction_does_not_change_fits():
    push_operation = Function("push", "", lambda xs, k: [*xs[-4:], k], k=range(5))
    substrate = Substrate("own", Integers(), [push_operation, Sort("sort", "")])
    examples = [Example([9], [0, 1, 2, 3, 4])]
    assert list(Search(substrate, examples, Budget(gigabytes=0.0005)).fits(6)) == list(
        Search(substrate, examples).fits(6)
    )


@pytest.mark.parametrize("name", ["grid", "text"])
def test_no_shorter_pipeline_fits_a_task_with_a_receipt(name):
    substrate = load_substrate(name)
    for task in generate_tasks(substrate, depth=3, count=4):
        assert substrate.fits(task.target, task.examples)
        for depth in range(3):
            assert not any(
                substrate.fits(fit, task.examples) for fit in product(substrate.operations, repeat=depth)
            )
