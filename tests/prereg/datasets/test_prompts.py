"""Prompts that are rendered from items."""

import pytest

from depthwall.errors import DepthwallError
from prereg.datasets.items import read_items
from prereg.datasets.prompts import render_prompt

ITEM = read_items(
    [{"q": "Is {x} {0}?", "my text": "a", "v.1": 0.5, "2": ["p", "r"], "hint": None, "no": ""}]
)[0]


@pytest.mark.parametrize(
    ("prompt", "text", "values"),
    [
        ("{q} \\boxed{{}}", "Is {x} {0}? \\boxed{}", ["Is {x} {0}?"]),
        ("{my text!r} {v.1:.2f} {2[1]}{no}", "'a' 0.50 r", ["a", 0.5, "r", ""]),
        (lambda item: item["my text"] + item.get("absent", "!"), "a!", ["a"]),
        (lambda item: f"{item['my text']}{item['hint'] or ''} or None", "a or None", ["a", None]),
        (lambda item: item.cells["my text"], "a", list(ITEM.values())),
    ],
)
def test_render_prompt_returns_text_and_accessed_cells(prompt, text, values):
    assert render_prompt(prompt, ITEM) == (text, values)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{q} {hint}", "item 1: the prompt reads 'hint', which is null"),
        (lambda item: f"{item['q']} {item['hint']}", "item 1: the prompt shows 'hint', which is null"),
        ("Answer this: {no}", "item 1: every cell that the prompt reads is empty"),
        ("{q} in \\boxed{}", "write it twice"),
        ('{q} as {"answer": 1}', "write it twice"),
        ("{q} }", "write it twice"),
        ("{q.upper}", "not a column; expected one of 'q'"),
        ("{2[5]}", "item 1: the prompt reads '2"),
        ("{q:d}", "item 1: the prompt cannot format 'q'"),
        ("q", "write '{q}'"),
        (lambda item: [item["q"]], "item 1: the prompt returned"),
        (lambda item: 1 / 0, "item 1: the prompt raised ZeroDivisionError"),
    ],
)
def test_invalid_prompt_error_names_the_cause(prompt, message):
    with pytest.raises(DepthwallError, match=message):
        render_prompt(prompt, ITEM)
