"""The interpreter and the exported Python, against the reference."""

import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrates import DepthwallError, Integers, Letters, as_python, load_substrate
from substrates.loading import PUBLISHED_SUBSTRATES
from tests.support import reference
from tests.support.strategies import values


def test_substrate_sizes_match_protocol():
    sizes = {
        name: (len(substrate.types), len(substrate.operations))
        for name, substrate in PUBLISHED_SUBSTRATES.items()
    }
    assert sizes == {"list16": (16, 32), "list23": (23, 63), "string": (13, 25), "register": (12, 20)}
    non_destructive_names = (
        "reverse sort_asc sort_desc square negate add_k mul_k rotate_k running_sum adjacent_diff"
    )
    assert {kind.name for kind in PUBLISHED_SUBSTRATES["list23"].types if not kind.destructive} == set(
        non_destructive_names.split()
    )


@pytest.mark.parametrize("name", PUBLISHED_SUBSTRATES)
@settings(max_examples=50)
@given(data=st.data())
def test_every_operation_matches_the_reference(name, data):
    value = data.draw(values(PUBLISHED_SUBSTRATES[name].domain))
    for operation in PUBLISHED_SUBSTRATES[name].operations.values():
        assert operation(value) == reference.step(name, operation.name, value), operation.name


@pytest.mark.parametrize("name", PUBLISHED_SUBSTRATES)
@settings(max_examples=50)
@given(data=st.data())
def test_exported_python_matches_reference(name, data):
    substrate, scope = PUBLISHED_SUBSTRATES[name], {}
    pipeline = data.draw(st.lists(st.sampled_from(list(substrate.operations)), max_size=4))
    value = data.draw(values(substrate.domain))
    exec(as_python(substrate, pipeline), scope)
    assert reference.run(partial(reference.step, name), pipeline, value) in (None, scope["transform"](value))


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ("Function('head', '', lambda xs: [xs[0]])", r"own.py:3: operation head raised IndexError.* on \[\]"),
        ("Map('half', '', 'x / 2')", "half turned .* which is not a list of integers"),
        ("Map('typo', '', 'y + 1')", "typo raised NameError"),
        ("Map('open', '', 'x +')", "open raised SyntaxError"),
        ("Function('noise', '', lambda xs: [random.randrange(99)])", "noise gave two results"),
        ("Sort('sort', ''), Sort('sort', '')", "defines sort twice"),
        ("Sort('my sort', '')", "not a Python identifier"),
        ("Missing()", "own.py:3: NameError"),
    ],
)
def test_rejects_invalid_substrate_on_load(tmp_path, types, message):
    path = tmp_path / "own.py"
    path.write_text(
        f"import random\nfrom substrates import *\nsubstrate = Substrate('own', Integers(), [{types}])\n"
    )
    with pytest.raises(DepthwallError, match=message):
        load_substrate(path)


def test_exported_python_sorts_imports_and_simplifies_signs():
    source = as_python(load_substrate("list16"), ("add_k(-3)", "running_sum", "adjacent_diff"))
    assert source.startswith("from itertools import accumulate\nfrom itertools import pairwise\n\ndef")
    assert "[x - 3 for x in xs]" in source


def test_letters_are_drawn_from_the_alphabet():
    def sample_letters(domain):
        return "".join(sorted(set("".join(domain.sample_inputs("letters", 100)))))

    assert sample_letters(Letters(alphabet="ACGT")) == "ACGT"
    assert sample_letters(Letters(alphabet=reference.ALPHABET)) == reference.ALPHABET
    assert sample_letters(Letters(alphabet="ACGT", inputs="AC")) == "AC"
    assert sample_letters(Letters()) == reference.ALPHABET[:16]


@pytest.mark.parametrize(
    ("result", "validated_result"),
    [
        ([], ()),
        ([10**7 - 1, 1 - 10**7], (10**7 - 1, 1 - 10**7)),
        ([0, 10**7], None),
        ([0, -(10**7)], None),
        ([0] * 64, (0,) * 64),
        ([0] * 65, None),
    ],
)
def test_validate_result_enforces_bounds(result, validated_result):
    assert Integers().validate_result(result) == validated_result


@pytest.mark.parametrize("result", [[1, True], [1, 2.0], [10**7, "a"], [None] * 65, (1, 2), None])
def test_validate_result_raises_on_wrong_type(result):
    with pytest.raises(DepthwallError, match="is not a list of integers"):
        Integers().validate_result(result)


@pytest.mark.parametrize("value", [[], [-3], [1, -20, 300], None])
def test_a_prompt_shows_a_list_as_json(value):
    assert Integers().format_value(value) == json.dumps(value)
