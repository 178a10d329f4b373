"""Domains of any JSON value: what they refuse, how they are stored, and the two built-in ones."""

import json
from collections import Counter
from datetime import date

import numpy as np
import pytest
from hypothesis import given

from model_arms import prompts
from substrates import (
    DepthwallError,
    Example,
    Function,
    Substrate,
    Task,
    Values,
    as_python,
    load_substrate,
    same,
)
from substrates.files import parse_task
from substrates.values import (
    MAX_NESTING,
    find_error,
    find_size_error,
    find_type_error,
    pack_value,
    to_canonical_json,
    unpack_value,
)
from tests.support.strategies import json_values

GRID, TEXT = load_substrate("grid"), load_substrate("text")


def make_nested(depth, width=1):
    value = 0
    for _ in range(depth):
        value = [value] * width
    return value


def make_cyclic():
    value = {"items": []}
    value["items"] += [value, value]
    return value


NON_JSON_FACTORIES = {
    "cyclic": make_cyclic,
    "set": lambda: [{1}],
    "NaN": lambda: [None, float("nan")],
    "key 1": lambda: {1: 2},
    "numpy.int64": lambda: [np.int64(1)],
    "datetime.date": lambda: date(2020, 1, 1),
    "bytes": lambda: b"x",
    "surrogate": lambda: "\ud800",
}
OVERSIZED_VALUES = [
    lambda: "é" * 2048,
    lambda: [0] * 10**6,
    lambda: [[0] * 10**5] * 10**5,
    lambda: make_nested(30, width=2),
    lambda: make_nested(MAX_NESTING + 1),
    lambda: make_nested(2000),
    lambda: [2**53],
    lambda: 10**5000,
    lambda: [float("inf")],
    lambda: {"k" * 5000: 1},
]


def make_constant_substrate(make_value):
    return Substrate("own", Values(lambda rng: 0), [Function("make_value", "", lambda _: make_value())])


def test_same_distinguishes_types_and_ignores_key_order():
    assert len({to_canonical_json([value]) for value in (1, 1.0, True, "1")}) == 4
    assert not same({"a": [1]}, {"a": [1.0]}) and not same(0, False)
    assert same({"a": 1, "b": None}, {"b": None, "a": 1})


@given(json_values, json_values)
def test_pack_round_trips_and_agrees_with_same(left, right):
    assert find_error(left) is find_type_error(left) is find_size_error(left) is None
    assert same(unpack_value(pack_value(left)), left)
    assert (pack_value(left) == pack_value(right)) == same(left, right)


@pytest.mark.parametrize("cause", NON_JSON_FACTORIES)
def test_non_json_value_error_names_cause(cause):
    make_value = NON_JSON_FACTORIES[cause]
    with pytest.raises(DepthwallError, match=f"draws an input that .*{cause}"):
        Values(lambda rng: make_value()).sample_inputs("", 1)
    with pytest.raises(DepthwallError, match=f"make_value turned 0 into .* which .*{cause}"):
        make_constant_substrate(make_value).run(("make_value",), 0)
    with pytest.raises(DepthwallError, match=rf"visible\[0\].output .*{cause}"):
        parse_task({"format": 2, "visible": [{"input": 0, "output": make_value()}]})


@pytest.mark.parametrize("make_value", OVERSIZED_VALUES)
def test_oversized_input_is_rejected_and_oversized_result_fails_step(make_value):
    with pytest.raises(DepthwallError, match=r"draws an input that .*(limit|infinite)"):
        Values(lambda rng: make_value()).sample_inputs("", 1)
    assert make_constant_substrate(make_value).outcome(("make_value",), 0) is None


def test_values_at_limits_are_valid():
    for value in (
        make_nested(MAX_NESTING),
        "x" * 4094,
        2**53 - 1,
        [[9] * 30] * 30,
        Counter("aab"),
        (None, (1,)),
    ):
        assert make_constant_substrate(lambda value=value: value).outcome(("make_value",), 0) is not None


@given(json_values, json_values)
def test_task_round_trips_through_json(input_value, expected):
    task = Task("t", (Example(input_value, expected),))
    assert same(list(parse_task(json.loads(json.dumps(task.as_row()))).visible[0]), [input_value, expected])


def test_floats_are_narrowed_only_in_integer_lists():
    def parse_value(value, **fields):
        return to_canonical_json(
            parse_task({"visible": [{"input": value, "output": []}], **fields}).visible[0].input
        )

    assert [parse_value([4.0]), parse_value([4.0], format=1), parse_value([4.0], format=2)] == [
        "[4]",
        "[4]",
        "[4.0]",
    ]
    assert parse_value([4.0, 0.5]) == "[4.0,0.5]"


def load_custom_substrate(tmp_path, *types, draw="lambda rng: [rng.randrange(9), 3]", name="own.py"):
    header = "import random, re\nfrom substrates import *\n"
    helpers = (
        "def total(xs):\n    return [sum(xs), len(xs)]\n"
        "def adder(n):\n    def add(xs):\n        return [x + n for x in xs]\n    return add\n"
        "def odd(xs):\n    if len(xs) % 2:\n        raise NotApplicable\n    return xs + [1]\n"
    )
    path = tmp_path / name
    path.write_text(f"{header}{helpers}substrate = Substrate('own', Values({draw}), [{', '.join(types)}])\n")
    return load_substrate(path)


@pytest.mark.parametrize(
    ("operation", "draw", "message"),
    [
        ("Function('flip', '', lambda xs: xs.reverse())", "lambda rng: [1, 2]", "flip .* returns nothing"),
        ("Function('sum', '', sum)", "lambda rng: [1, 2]", "sum raised TypeError.* on 3.* NotApplicable"),
        ("Function('id', '', list)", "lambda rng: [random.random()]", "different inputs for one seed"),
        ("Function('id', '', list)", "lambda: []", "drawing an input raised TypeError"),
        ("Map('up', '', 'x + 1')", "lambda rng: [1]", "must be a Function"),
    ],
)
def test_rejects_invalid_substrate_on_load(tmp_path, operation, draw, message):
    with pytest.raises(DepthwallError, match=message):
        load_custom_substrate(tmp_path, operation, draw=draw)


def test_exported_python_is_self_contained(tmp_path):
    substrate = load_custom_substrate(
        tmp_path,
        "Function('sum', '', total)",
        "Function('one', '', adder(1)), Function('ten', '', adder(10))",
        "Function('flip', '', lambda xs: tuple(xs[::-1])), Function('odd', '', odd)",
        "Function('keys', '', lambda xs: [*{'b': xs[0], 'a': xs[-1]}.values()])",
        "*[Function(f'times{n}', '', lambda xs, n=n: [x * n for x in xs]) for n in (2, 3)]",
        "Function('sorted', '', sorted)",
    )
    pipeline, scope = tuple(substrate.operations), {}
    source = as_python(substrate, pipeline)
    exec(source, scope)
    assert scope["transform"]([5, 3]) == substrate.run(pipeline, [5, 3]) == [6, 78]
    assert "substrates" not in source


def test_definition_depends_on_source_but_not_path(tmp_path):
    def compute_definition(name, operation="Function('up', '', adder(1))", **draw):
        return load_custom_substrate(tmp_path, operation, name=name, **draw).definition

    assert compute_definition("a.py") == compute_definition("b.py")
    edited_definitions = [
        compute_definition("c.py", "Function('up', '', lambda xs: [x + 1 for x in xs if x != 999])"),
        compute_definition("d.py", draw="lambda rng: [rng.randrange(9), 3 or 4]"),
    ]
    assert len({compute_definition("a.py"), *edited_definitions, GRID.definition, TEXT.definition}) == 5


def test_prompts_do_not_escape_unicode():
    prompt = prompts.bare(TEXT, Task("t", (Example("José", "JOSÉ"),)))
    assert "takes a string and returns another." in prompt and '"José" -> "JOSÉ"' in prompt


def test_grid_operations_give_expected_boards():
    board = [[0, 0, 0], [1, 2, 0], [0, 3, 0]]
    expected = {
        "flip_vertical": "030 120 000",
        "flip_horizontal": "000 021 030",
        "transpose": "010 023 000",
        "turn_k(1)": "010 320 000",
        "turn_k(2)": "030 021 000",
        "roll_rows": "120 030 000",
        "roll_columns": "000 201 300",
        "cycle_colours": "000 230 010",
        "mirror": "000000 120021 030030",
        "recolour_k(3)": "000 120 010",
        "erase_k(2)": "000 100 030",
        "crop": "12 03",
        "drop_top": "120 030",
        "fall": "000 020 130",
        "slide_right": "000 012 003",
    }
    for name, rows in expected.items():
        assert GRID.run((name,), board) == [list(map(int, row)) for row in rows.split()], name
    assert GRID.run(("crop",), [[0]]) is None


def test_text_operations_give_expected_strings():
    expected = {
        "swap_case": " aDA LEE, ab-07",
        "reverse_words": "AB-07 lee, Ada",
        "rotate_words": "lee, AB-07 Ada",
        "underscore": "_Ada_lee,_AB-07",
        "bracket": "( Ada lee, AB-07)",
        "upper": " ADA LEE, AB-07",
        "lower": " ada lee, ab-07",
        "title": " Ada Lee, Ab-07",
        "trim": "Ada lee, AB-07",
        "word_k(2)": "lee,",
        "drop_word": "lee, AB-07",
        "split_fields": "Ada lee AB 07",
        "slash": " Ada lee, AB/07",
        "mask_digits": " Ada lee, AB-##",
        "abbreviate_k(1)": "A l A",
        "head_k(6)": " Ada l",
    }
    assert {name: TEXT.run((name,), " Ada lee, AB-07") for name in expected} == expected
    assert TEXT.run(("word_k(2)",), "one") is None
